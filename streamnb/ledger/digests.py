"""The digests by which commands and receipts name events, labelers, tenants and subjects."""

from base64 import urlsafe_b64encode
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from streamnb.config import Config
from streamnb.errors import InputError
from streamnb.events.batch import scoped_id
from streamnb.fields.paths import Event, lookup
from streamnb.fields.values import as_text
from streamnb.ledger.entry import Entry, Receipt, Statement, keys_of
from streamnb.model.tables.classes import class_key
from streamnb.model.tables.scopes import scope_of


class Owner(NamedTuple):
    """Whose an event is, in digests."""

    tenant: str
    subject: str | None
    """None if that was not kept."""


def key_of(config: Config, given: str, tenant: str | None) -> bytes:
    """The key of the entry that a user names by its id."""
    return keys_of([name_of(config, given, tenant)])[0]


def name_of(config: Config, given: str, tenant: str | None) -> bytes:
    scope = tenant if tenant and config.tenants and config.tenants.scoped_ids else ""
    return scoped_id(scope, given.encode(errors="surrogateescape"))


def digest(text: str) -> str:
    return text and urlsafe_b64encode(blake2b(text.encode(), digest_size=9).digest()).decode()


@lru_cache(maxsize=4_096)
def labeler_digest(labeler: str) -> str:
    return digest(class_key(labeler))


def owner_of(entry: Entry, config: Config) -> Owner:
    if entry.receipt:
        return Owner(entry.receipt.tenant, entry.receipt.subject)
    if entry.fields is None:
        return Owner(tenant_digest(entry.tenant), "")
    tenant = _text(entry.fields.get(config.tenants.field)) if config.tenants else ""
    return Owner(tenant_digest(tenant), subject_digest(entry.fields, config))


def receipt_for(entry: Entry, config: Config) -> Receipt:
    said = entry.latest() or Statement(entry.counted_at)
    return Receipt(round(said.at, 3), labeler_digest(said.labeler), *owner_of(entry, config))


def subject_digest(event: Event, config: Config) -> str | None:
    field = config.feedback and config.feedback.subject
    value = lookup(event, field, ...) if field else ...
    return None if value is ... else digest(_text(value))


def tenant_digest(tenant: str) -> str:
    return tenant and scope_of(tenant)


def _text(value: Any) -> str:
    with suppress(InputError):
        return as_text(value)
    return ""
