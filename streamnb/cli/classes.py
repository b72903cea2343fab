"""`streamnb classes`: list the classes, or rename, merge or drop some."""

from collections.abc import Iterator
from typing import Annotated

import typer

from streamnb.cli.options import AsJson, DryRun, Setup, Tenant
from streamnb.cli.printing import print_result, say, table
from streamnb.cli.undoing import fail_on, issue
from streamnb.config.mentions import keys_naming, lines_naming
from streamnb.errors import ConfigError, counted, quote, unknown
from streamnb.ledger.classes import Listing, list_classes
from streamnb.ledger.commands import Command
from streamnb.model.relabelling import Action, Relabelling

_FORMS: dict[Action, str] = {"rename": "OLD NEW", "merge": "OLD... INTO", "drop": "OLD..."}
_USAGE = " | ".join(f"{action} {names}" for action, names in _FORMS.items())
_MOST_NAMED = 5


def classes(
    setup: Setup,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar=f"[{_USAGE}]", help="The change to make. Without one, it lists."),
    ] = None,
    as_json: AsJson = False,
    dry_run: DryRun = False,
    tenant: Tenant = None,
) -> None:
    config = setup.config
    tenant = setup.tenant(tenant)
    if not words:
        with setup.store() as store:
            listing = list_classes(config, store, tenant)
        print_result(listing, _listed(listing), as_json=as_json)
        return
    order = Command.change_classes(config, *_parsed(words), tenant or "")
    found, problems = issue(setup, order, dry_run=dry_run)
    change = found.relabelling
    assert change
    advice = list(_edits(setup, order))
    print_result(change, [_told(change, tenant, dry_run=dry_run), *advice], as_json=as_json)
    for line in advice if as_json else ():
        say(line)
    fail_on(problems)


def _parsed(words: list[str]) -> tuple[Action, list[str], str]:
    given, *names = words
    if (action := next((one for one in _FORMS if one == given), None)) is None:
        raise ConfigError(unknown(given, "a change of classes", _FORMS))
    old, new = (names, "") if action == "drop" else (names[:-1], "".join(names[-1:]))
    if not old or (action == "rename" and len(old) > 1):
        raise ConfigError(f"give `classes {action} {_FORMS[action]}`; quote a name with spaces")
    return action, old, new


def _listed(listing: Listing) -> Iterator[str]:
    total = sum(one.labels for one in listing.classes) or 1
    rows = [
        (one.name, f"{one.labels:,}", f"{one.labels / total:.1%}", ", ".join(one.aliases))
        for one in listing.classes
    ]
    heads = "class", "labels", "share", "aliases" * any(one.aliases for one in listing.classes)
    yield from table([heads, *rows], "<>><") if rows else ["There are no classes yet."]
    if listing.dropped:
        yield f"Dropped: {_named(listing.dropped)}."


def _told(change: Relabelling, tenant: str | None, *, dry_run: bool) -> str:
    if not change.old:
        return "That change has been made already."
    if change.old == {change.new: 0}:
        return f"{quote(change.new)} {'would be' if dry_run else 'is'} free for a new class."
    done = {"rename": "Renamed", "merge": "Merged", "drop": "Dropped"}[change.action]
    verb, labels = f"Would {change.action}" if dry_run else done, sum(change.old.values())
    what = f"{verb} {_named(list(change.old))} ({counted(labels, 'label')})"
    if change.action == "merge":
        what += f" into {quote(change.new)}, making {change.labels:,}"
    elif change.action == "rename":
        what += f" to {quote(change.new)}"
    return f"{what} for {quote(tenant)}." if tenant else f"{what}."


def _edits(setup: Setup, order: Command) -> Iterator[str]:
    if not (keys := keys_naming(setup.config, old := order.leaving)):
        return
    edit = f"write {quote(order.new)} for" if order.kind == "rename" else "take out"
    yield f"In the config, {edit} {_named(old)}, and then restart the workers and servers:"
    text = setup.path.read_text(encoding="utf-8-sig")
    found = lines_naming(text, keys, old)
    rows = [(f"  {setup.path}:{number}", ".".join(key)) for key, number in found]
    rows += [("  the environment", ".".join(key)) for key in keys if key not in dict(found)]
    yield from table(rows, "<<")


def _named(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(quote, names[:_MOST_NAMED])) + more
