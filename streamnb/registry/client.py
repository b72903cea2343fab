"""A Confluent-compatible schema registry, over its REST API. `web` says why no library asks it."""

import re
import ssl
from typing import Any, NamedTuple
from urllib.parse import quote as in_path
from urllib.parse import unquote, urlsplit
from uuid import UUID

import msgspec

from streamnb import web
from streamnb.config.servers import RegistrySection
from streamnb.errors import ConfigError, InputError, RegistryUnavailableError, printable, quote

_NOT_FOUND = (40401, 40402, 40403)
"""The registry's codes for an unknown subject, version and id. Any other 404 is a wrong URL."""
_MOST_REFERENCES = 1_000


class Schema(NamedTuple):
    """A schema's text, and that of each schema that it refers to."""

    format: str
    text: str
    references: dict[str, str]
    """By name. Each comes after those that it refers to itself."""


class Registry:
    """Fetches and registers schemas. Only an answer that a schema is unknown is taken as final."""

    def __init__(self, section: RegistrySection) -> None:
        url = urlsplit(section.url.get_secret_value())
        self._host = url.netloc.rpartition("@")[2]
        self._base = f"{url.scheme}://{self._host}{url.path.rstrip('/')}"
        self._section, self._url = section, url
        self._credentials()
        if url.scheme != "https" and (section.ssl_ca_file or section.ssl_cert_file):
            raise ConfigError("registry: http:// uses no certificates; begin url with https://")

    def schema(self, given: bytes, subject: str) -> Schema:
        """By its id or GUID. Raises InputError if the registry does not know it."""
        name = UUID(bytes=given) if len(given) == 16 else int.from_bytes(given)
        unknown = f"the registry does not know the schema id {name}"
        if isinstance(name, UUID):
            found = self._get(unknown, f"/schemas/guids/{name}")
        elif name >= 1 << 31:  # Ids are signed, and a registry fails on a larger one.
            raise InputError(unknown)
        else:  # The subject picks the context, but a producer may name its subjects otherwise.
            path = f"/schemas/ids/{name}"
            found = self._get(unknown, f"{path}?subject={in_path(subject)}", path)
        schema = Schema(found.get("schemaType", "AVRO").lower(), found["schema"], {})
        self._add_references(found, schema.references, set())
        return schema

    def register(self, subject: str, avro: dict[str, Any]) -> int:
        """The id of an Avro schema under this subject, where it is added if it is new."""
        body = msgspec.json.encode({"schema": msgspec.json.encode(avro).decode()})
        status, reply = self._ask(f"/subjects/{subject}/versions", body)
        if status in (409, 422):
            raise ConfigError(
                f"output.format: the registry refuses the predictions' schema for {subject}: "
                f"{quote(reply.get('message'), 300)}; use a predictions_topic of their own"
            )
        if status != 200 or "id" not in reply:
            raise self._refusal(status)
        return int(reply["id"])

    def _add_references(self, found: dict[str, Any], texts: dict[str, str], met: set[str]) -> None:
        context = re.match(r"(:\.[^:]*:)?", found.get("subject") or "")[0]  # type: ignore[index]
        for reference in found.get("references") or ():
            name, subject, version = (reference[key] for key in ("name", "subject", "version"))
            if name not in met and len(met) < _MOST_REFERENCES:
                met.add(name)
                subject = in_path(subject if subject.startswith(":.") else context + subject, "")
                # A subject that was deleted softly still serves the messages that use it.
                path = f"/subjects/{subject}/versions/{version}?deleted=true"
                inner = self._get(f"the registry lacks the reference {quote(name)}", path)
                self._add_references(inner, texts, met)
                texts[name] = inner["schema"]

    def _get(self, unknown: str, *paths: str) -> dict[str, Any]:
        for status, reply in map(self._ask, paths):
            if status == 200 and "schema" in reply:
                return reply
            if status != 404 or reply.get("error_code") not in _NOT_FOUND:
                raise self._refusal(status)
        raise InputError(unknown)

    def _ask(self, path: str, posted: bytes | None = None) -> tuple[int, dict[str, Any]]:
        body = ("application/vnd.schemaregistry.v1+json", posted) if posted else None
        try:
            return web.ask(self._base + path, *self._credentials(), body)
        except (OSError, ConfigError) as error:
            raise RegistryUnavailableError(
                f"the schema registry at {self._host} does not answer: {printable(str(error))}"
            ) from None

    def _credentials(self) -> tuple[ssl.SSLContext, tuple[str, str] | None]:
        """They are read for each request, since their files may be rotated."""
        user = self._section.username or unquote(self._url.username or "")
        password = self._section.secret("password") or unquote(self._url.password or "")
        return self._section.tls("registry"), (user, password) if user or password else None

    def _refusal(self, status: int) -> RegistryUnavailableError:
        advice = "username and password" if status in (401, 403) else "url"
        return RegistryUnavailableError(
            f"the schema registry at {self._host} answers {status} with no schema; "
            f"check it, and registry.{advice}"
        )
