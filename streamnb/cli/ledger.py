"""`labels`, `history` and `labelers`: what the ledger remembers."""

from collections.abc import Iterator
from datetime import UTC, datetime
from operator import itemgetter
from typing import Annotated, Any

from msgspec import Raw
from msgspec.json import encode

from streamnb.cli.options import AsJson, Setup, Tenant, option
from streamnb.cli.printing import print_json_lines, print_result, say, table
from streamnb.config import EventsSection
from streamnb.errors import StreamnbError, counted, quote
from streamnb.ledger.entry import Entry, Statement
from streamnb.ledger.history import UNKNOWN, History
from streamnb.ledger.history import history as history_of
from streamnb.ledger.labelers import Labeler, list_labelers
from streamnb.ledger.rewriting import pages
from streamnb.transports.files.output import refuse_overwrite

_STATES = {
    "labelled": "is counted as {label}",
    "unlabelled": "has no label",
    "awaited": "has feedback, but the event has not come",
    "receipt": "is counted as {label}, and its event is no longer kept",
    "erased": "is erased",
}
_HEADER = ["labeler", "statements", "as the model", "as others", "overruled", "", "classes"]
_CLASSES_SHOWN = 3


def labels(setup: Setup, tenant: Tenant = None) -> None:
    config = setup.config
    config.require_ledger("labels are remembered")
    refuse_overwrite("-", setup.files)
    tenant, lines = setup.tenant(tenant), {}
    with setup.store() as store:
        for page in pages(store, config, tenant) if store.head() else ():
            for key, entry in page.items():
                if entry.counted and entry.fields and (said := entry.latest()):
                    lines[key] = entry.tick, encode(_labelled(entry, said, config.events))
    print_json_lines(Raw(line) for _, line in sorted(lines.values(), key=itemgetter(0)))
    say(f"{counted(len(lines), 'labelled event')} in the ledger.")


def _labelled(entry: Entry, said: Statement, names: EventsSection) -> dict[str, Any]:
    # A constant or a map cannot be written back, so such a column takes its usual name.
    label = names.label if isinstance(names.label, str) else "label"
    event = {names.id: entry.id, **entry.event, label: entry.counted}
    if said.labeler:
        event[names.labeler if isinstance(names.labeler, str) else "labeler"] = said.labeler
    event[names.labeled_at] = datetime.fromtimestamp(said.at, UTC)
    if names.time and entry.happened:
        event[names.time] = datetime.fromtimestamp(entry.happened, UTC)
    if entry.counted_weight != 1:
        event[names.weight] = entry.counted_weight
    return event


def history(
    setup: Setup,
    given: Annotated[str, option("ID", "The event's id.", "--id")],
    as_json: AsJson = False,
    tenant: Tenant = None,
) -> None:
    setup.config.require_ledger("events are remembered by id")
    with setup.store() as store:
        found = history_of(setup.config, store, given, setup.tenant(tenant))
    if found is None:
        raise StreamnbError(f"{quote(given)}: {UNKNOWN}")
    print_result(found, _history(found), as_json=as_json)


def _history(found: History) -> Iterator[str]:
    yield f"{quote(found.id, 600)} {_STATES[found.state].format(label=found.label)}."
    if found.event is not None:
        yield from ("", f"Received at {found.received_at}" if found.received_at else "Received")
        yield from table((["", *_shown(*pair)] for pair in found.event.items()), "<<<")
    if found.served:
        yield from _decision(found.served)
    elif found.event is not None:
        yield from ("", "This model served no prediction of it.")
    if found.statements:
        yield from ("", "Statements")
        rows = (
            ["", s.labeled_at, s.labeler or "(unnamed)", s.label or "(no label)", s.state]
            for s in found.statements
        )
        yield from table(rows, "<<<<<")


def _decision(served: dict[str, Any]) -> Iterator[str]:
    yield from ("", f"Decided at {served['decided_at']}: {served['decision'] or 'no decision'}")
    chances = sorted(served["probabilities"].items(), key=lambda pair: -pair[1])[:5]
    risks = sorted(served["risks"].items(), key=lambda pair: pair[1])[:5]
    reasons = (
        (" ".join(filter(None, (one["feature"], one["token"]))), one["share"])
        for one in served["reasons"]
    )
    rows = {
        "model": f"{served['model']} at version {served['model_version']:,}",
        "config": served["config_hash"],
        "status": served["status"] + ", without the store" * ("stale" in served),
        "probabilities": ", ".join(f"{name} {chance:.3f}" for name, chance in chances),
        "risks": ", ".join(f"{name} {risk:.3g}" for name, risk in risks),
        "reasons": ", ".join(f"{name} {share or 0:+.2f}" for name, share in reasons),
    }
    yield from table((["", *pair] for pair in rows.items() if pair[1]), "<<<")


def _shown(field: str, value: object) -> tuple[str, str]:
    return field, value if isinstance(value, str) else encode(value).decode()


def labelers(setup: Setup, as_json: AsJson = False, tenant: Tenant = None) -> None:
    setup.config.require_ledger("labelers are known")
    tenant = setup.tenant(tenant)
    with setup.store() as store:
        found = list_labelers(setup.config, store, tenant)
    rows = [_HEADER, *map(_row, found)] if found else []
    print_result(found, table(rows, "<>>>><<"), as_json=as_json)
    if not (found or as_json):
        say("No label is in the ledger.")
    for one in (one for one in found if one.undo):
        say(
            f"{quote(one.labeler)} is suspect. To stop it, add it to feedback.blocked_labelers; "
            f"to undo it, run: {one.undo}"
        )


def _row(one: Labeler) -> list[str]:
    shares = (one.agrees_with_model, one.agrees_with_others)
    classes = [f"{name} {count:,}" for name, count in one.classes.items()]
    return [
        one.labeler or "(unnamed)",
        f"{one.statements:,}",
        *("-" if share is None else f"{share:.0%}" for share in shares),
        f"{one.overruled:,}",
        "suspect" * one.suspect,
        ", ".join(classes[:_CLASSES_SHOWN] + ["…"] * (len(classes) > _CLASSES_SHOWN)),
    ]
