"""All that is known of one id: what came in, what was decided, and who has said what since."""

from typing import Any, Literal

from msgspec import Struct

from streamnb.config import Config
from streamnb.fields.values import iso_time
from streamnb.ledger.digests import name_of, owner_of
from streamnb.ledger.entry import ENTRIES, Entry, Statement, decode_entry, keys_of
from streamnb.ledger.served import as_served
from streamnb.ledger.upgrade import old_entry
from streamnb.model.tables.aliases import CHANGES, Aliases
from streamnb.model.tables.classes import read_classes
from streamnb.model.tables.scopes import scope_of
from streamnb.model.tables.stored import SUMMARY
from streamnb.stores.protocol import Store

UNKNOWN = "no event with this id is in the ledger; it has not come, or its window has ended"


class Said(Struct):
    """A statement, and what has become of it."""

    labeler: str | None
    label: str | None
    """Null for a retraction."""
    labeled_at: str
    state: Literal["holds", "overruled", "replaced", "retracted", "undo"]
    """Another labeler overrules it, the same one replaces it, and the command retracts it."""


class History(Struct):
    """The answer to "why was this decided so?"."""

    id: str
    state: Literal["labelled", "unlabelled", "awaited", "receipt", "erased"]
    """An id is awaited if only its feedback has come."""
    event: dict[str, Any] | None
    """Its configured fields."""
    received_at: str | None
    served: dict[str, Any] | None
    """The prediction as it went out. Without `output.reasons`, its reasons are the three largest
    features, since finding the words takes ten times as long as a prediction. It is null for an
    event that came labelled, was met only in a replay or as a shadow, or predates format 3."""
    statements: list[Said]
    label: str | None
    """The one that is in the counts."""


def history(config: Config, store: Store, given: str, tenant: str | None) -> History | None:
    """None if the ledger does not know the id, or knows it as another tenant's."""
    [key] = keys_of([name := name_of(config, given, tenant)])
    tables = store.read({ENTRIES: [key], "classes": [SUMMARY], CHANGES: [SUMMARY]})[1]
    entry = decode_entry(row) if (row := tables[ENTRIES][key]) else old_entry(store, name)
    if entry is None:
        return None
    if tenant and not entry.erased and owner_of(entry, config).tenant != scope_of(tenant):
        return None
    names, aliases = read_classes(tables["classes"]).names, Aliases(tables[CHANGES][SUMMARY])
    if served := as_served(store, names, aliases, entry):
        served = {"id": given} | served
    said = sorted(entry.statements, key=lambda one: one.at)
    statements = [
        Said(s.labeler or None, s.label or None, iso_time(s.at), _fate(s, entry)) for s in said
    ]
    at = iso_time(entry.at) if entry.at else None
    return History(
        given,
        _state(entry),
        entry.fields and entry.event,
        at,
        served,
        statements,
        entry.counted or None,
    )


def _state(entry: Entry) -> Any:
    if entry.is_closed:
        return "erased" if entry.erased else "receipt"
    return "awaited" if entry.is_waiting else "labelled" if entry.counted else "unlabelled"


def _fate(said: Statement, entry: Entry) -> Any:
    if said.struck or said.withdraws:
        return "retracted" if said.struck else "undo"
    if not any(said is one for one in entry.standing()):
        return "replaced"
    return "holds" if said is entry.latest() else "overruled"
