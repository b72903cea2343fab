"""The digests by which commands and receipts name events, labelers, tenants and subjects."""

from functools import lru_cache
from typing import NamedTuple

from streamnb.config import Config
from streamnb.events.batch import scoped_id
from streamnb.fields.digests import digest, field_digest, text_or_empty
from streamnb.fields.paths import Event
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


@lru_cache(maxsize=4_096)
def labeler_digest(labeler: str) -> str:
    return digest(class_key(labeler))


def owner_of(entry: Entry, config: Config) -> Owner:
    if entry.receipt:
        return Owner(entry.receipt.tenant, entry.receipt.subject)
    if entry.fields is None:
        return Owner(tenant_digest(entry.tenant), "")
    tenant = text_or_empty(entry.fields.get(config.tenants.field)) if config.tenants else ""
    return Owner(tenant_digest(tenant), subject_digest(entry.fields, config))


def receipt_for(entry: Entry, config: Config) -> Receipt:
    said = entry.latest() or Statement(entry.counted_at)
    return Receipt(round(said.at, 3), labeler_digest(said.labeler), *owner_of(entry, config))


def subject_digest(event: Event, config: Config) -> str | None:
    return field_digest(event, config.feedback.subject if config.feedback else None)


def tenant_digest(tenant: str) -> str:
    return tenant and scope_of(tenant)
