"""`retract` and `erase`: taking back labels, and forgetting events."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from streamnb.cli.options import DryRun, Setup, Tenant, option
from streamnb.cli.printing import print_lines, say
from streamnb.errors import ConfigError, InputError, StreamnbError, counted, nearest, quote
from streamnb.fields.values import moment
from streamnb.ledger import issuing
from streamnb.ledger.commands import Command
from streamnb.ledger.queues import split
from streamnb.ledger.undoing import Survey, past_keeping, untraced
from streamnb.positions import has_read_topics


def retract(
    setup: Setup,
    labeler: Annotated[str, option("NAME", "Whose labels to withdraw.")],
    since: Annotated[
        str | None, option("TIME", "Only those labelled from then (ISO 8601).")
    ] = None,
    dry_run: DryRun = False,
    tenant: Tenant = None,
) -> None:
    setup.config.require_ledger("labels can be withdrawn")
    tenant = setup.tenant(tenant)
    if not labeler.strip():
        raise ConfigError("--labeler: give a name")
    try:
        start = moment(since)
    except InputError as error:
        raise ConfigError(f"--since: {error}") from None
    if start is None and since is not None:  # That would withdraw the labels of all time.
        raise ConfigError("--since is blank; give a time, or leave it out")
    order = Command.retract(setup.config, labeler, start, tenant or "")
    done, problems = issue(setup, order, dry_run=dry_run)

    verb, changes = "Would withdraw" if dry_run else "Withdrew", done.changes
    lines = [f"{verb} {counted(done.statements, 'statement')} by {quote(labeler)}."]
    if changes:
        lines += [
            f"  {counted(changes['retracted'], 'label')} removed",
            f"  {counted(done.restored, 'label')} of others brought back",
            f"  {changes['repeated'] + changes['waiting']:,} with no effect on the counts",
        ]
        if done.requeued:
            lines.append(f"  {counted(done.requeued, 'event')} back in the review queue")
    elif (closest := nearest(labeler, done.labelers)) and closest != labeler:
        lines.append(f"The nearest labeler in the ledger is {quote(closest)}.")
    print_lines(lines)
    beyond = [past_keeping(done.receipts)] if done.receipts else []
    fail_on([*beyond, *([untraced(done.untraced)] if done.untraced else []), *problems])


def erase(
    setup: Setup,
    ids: Annotated[
        list[str] | None, option("ID", "An event to forget; may repeat.", "--id")
    ] = None,
    file: Annotated[Path | None, option("FILE", "Those, one a line; - for stdin.", "--ids")] = None,
    subject: Annotated[
        str | None, option("VALUE", "Every event with this feedback.subject.")
    ] = None,
    tenant: Annotated[str | None, option("NAME", "Whose those are; alone, all of it.")] = None,
    dry_run: DryRun = False,
) -> None:
    config = setup.config
    tenant, by_id = setup.tenant(tenant), bool(ids or file)
    if not (by_id or tenant or subject is not None):
        raise ConfigError(
            "say what to erase: --id ID, --ids FILE, --subject VALUE or --tenant NAME"
        )
    if by_id:
        config.require_ledger("events are remembered by id")
    if subject is not None and not (
        config.feedback and config.feedback.subject and subject.strip()
    ):
        raise ConfigError("--subject needs a value, and feedback.subject in the config")
    given = dict.fromkeys([*(ids or ()), *(_read_ids(file) if file else ())])
    if by_id and not (given or subject):
        print_lines(["There is no id in the file, so nothing is erased."])
        return
    order = Command.erase(config, list(given), subject or "", tenant or "")
    found, problems = issue(setup, order, dry_run=dry_run)

    labels = max(found.changes["retracted"], found.tenant_labels)
    what = f"{counted(labels, 'label')} and {counted(found.changes.total(), 'remembered id')}"
    whose = f" of {quote(tenant)}" if tenant else ""
    lines = [f"{'Would erase' if dry_run else 'Erased'} {what}{whose}."]
    if unknown := len(set(split(order.keys)).difference(found.keys)):
        lines.append(
            f"Not in the ledger: {counted(unknown, 'id')}. Should one come, it is not kept."
        )
    print_lines([*lines, "Topics, earlier snapshots and a server's own files keep what they have."])
    fail_on([*_beyond_reach(found, order, unknown), *problems])


def _beyond_reach(found: Survey, order: Command, unknown: int) -> Iterator[str]:
    # A tenant's own counts give all its labels back, unless it was past tenants.max.
    subtracted = max(found.tenant_labels - found.changes["retracted"], 0)
    if (stay := found.receipts - subtracted) > 0:
        yield past_keeping(stay)
    if found.unattributed:
        events = counted(found.unattributed, "event")
        yield f"not searched: {events} stored before feedback.subject was set"
    is_unsure = (
        found.turned_away and not found.tenant_labels
        if order.is_about_tenant
        else unknown or order.subject
    )
    if found.untraced and is_unsure:
        yield untraced(found.untraced)


def _read_ids(file: Path) -> list[str]:
    try:
        data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        # As text, it would also be split at separators such as U+2028, which an id may hold.
        return [one for line in data.splitlines() if (one := line.decode("utf-8-sig").strip())]
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{file} is not UTF-8; save it as that, with one id a line") from None


def issue(setup: Setup, command: Command, *, dry_run: bool) -> tuple[Survey, list[str]]:
    """As `issuing.issue`. A store that has never read a topic only gets a note of its problems."""
    with setup.store(create=not dry_run) as store:
        is_deployed = setup.is_deployed(store)
        found, problems = issuing.issue(
            setup.config, store, command, is_deployed=is_deployed, dry_run=dry_run
        )
        if problems and store.head() and not has_read_topics(store.positions()):
            say(f"Note: {'; '.join(problems)}.")
            return found, []
        return found, problems


def fail_on(problems: list[str]) -> None:
    if problems:
        raise StreamnbError("; ".join(problems))
