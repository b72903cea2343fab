"""`streamnb history`: what came in under an id, what was decided and why, and who said what."""

from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Any

import typer
from msgspec.json import encode

from streamnb.cli.options import ConfigFile, JsonOption, TenantOption, reads_config, tenant_of
from streamnb.cli.printing import print_json, print_lines, table
from streamnb.errors import StreamnbError, quote
from streamnb.ledger.history import UNKNOWN, History, history
from streamnb.stores import open_store

_STATES = {
    "labelled": "is counted as {label}",
    "unlabelled": "has no label",
    "awaited": "has feedback, but the event has not come",
    "receipt": "is counted as {label}, and its event is no longer kept",
    "erased": "is erased",
}


@reads_config
def command(
    config_file: ConfigFile,
    given: Annotated[str, typer.Option("--id", metavar="ID", help="The event's id.")],
    as_json: JsonOption = False,
    tenant: TenantOption = None,
) -> None:
    config = config_file.load()
    config.require_ledger("events are remembered by id")
    with closing(open_store(config, create=False)) as store:
        found = history(config, store, given, tenant_of(config, tenant))
    if found is None:
        raise StreamnbError(f"{quote(given)}: {UNKNOWN}")
    if as_json:
        print_json([found], indent=2)
    else:
        print_lines(_lines(found))


def _lines(found: History) -> Iterator[str]:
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
