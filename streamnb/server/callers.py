"""Whose a request is, and which of the ledger's events are that tenant's."""

from collections.abc import Collection

from starlette.requests import Request

from streamnb.config import Config
from streamnb.errors import InputError
from streamnb.fields.parsing import tenant_name
from streamnb.fields.values import mended
from streamnb.ledger.digests import owner_of, tenant_digest
from streamnb.ledger.entry import ENTRIES, decode_entries
from streamnb.server.replies import RefusedError
from streamnb.stores.protocol import Store


class Caller:
    """Who is asking. Every endpoint is given one, and must keep to its `tenant`."""

    def __init__(self, config: Config, request: Request) -> None:
        self._config, self.request = config, request
        self.tenant: str | None = None
        """The one tenant whose data the request may see and change. None stands for all."""
        if header := config.serve.tenant_header:
            self.tenant = _checked(self._required(header, "tenant"))
        elif config.tenants:
            self.tenant = _checked(request.query_params.get("tenant", "")) or None

    @property
    def tenant_of_events(self) -> str | None:
        """None if each event names its own, and empty if they have none."""
        field = self._config.tenants.field if self._config.tenants else ""
        if self._config.serve.tenant_header or not field.startswith("$header."):
            return self.tenant
        return _checked(self._header(field.removeprefix("$header."))) or self.tenant or ""

    @property
    def labeler(self) -> str | None:
        """Whom the proxy has signed in, if there is one."""
        if (header := self._config.serve.labeler_header) is None:
            return None
        return str(mended(self._required(header, "labeler")))

    def _required(self, header: str, what: str) -> str:
        if not (name := self._header(header)):
            raise RefusedError(403, "forbidden", f"the header {header} must name the {what}")
        return name

    def _header(self, name: str) -> str:
        # A proxy that appends its header would otherwise let the client's own come first.
        if len(values := set(self.request.headers.getlist(name))) > 1:
            raise RefusedError(403, "forbidden", f"the header {name} is given more than once")
        return "".join(values).encode("latin-1").decode(errors="surrogateescape").strip()


def _checked(tenant: str) -> str:
    try:
        return tenant_name(tenant)
    except InputError as error:
        raise RefusedError(422, "bad_value", f"the tenant: {error}") from None


class Owners:
    """Looks up whose the ledger's entries are. It is used on the store's thread."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store
        self._known: dict[bytes, str] = {}

    def foreign(self, tenant: str, keys: Collection[bytes]) -> set[bytes]:
        """Those of these keys whose entries are not this tenant's."""
        config, own = self._config, tenant_digest(tenant)
        # A scoped id never changes hands, so each item of the queue is read only once.
        known = self._known if config.tenants and config.tenants.scoped_ids else {}
        owners = {key: known[key] for key in keys if key in known}
        if new := [key for key in keys if key not in owners]:
            for key, entry in decode_entries(self._store.rows(ENTRIES, new)).items():
                if not entry.erased:
                    owners[key] = owner_of(entry, config).tenant
        self._known = owners
        return {key for key, owner in owners.items() if owner != own}
