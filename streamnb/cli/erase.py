"""`streamnb erase`: forget some events, a subject or a whole tenant."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from streamnb.cli.commanding import fail_on, issue
from streamnb.cli.options import ConfigFile, DryRunOption, reads_config, tenant_of
from streamnb.cli.printing import counted, print_lines
from streamnb.errors import ConfigError, InputError, quote
from streamnb.ledger.commands import Command
from streamnb.ledger.queues import split
from streamnb.ledger.undoing import Survey, past_keeping, untraced


@reads_config
def command(
    config_file: ConfigFile,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="An event to forget; may repeat.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--ids", metavar="FILE", help="Those, one a line; - for stdin.")
    ] = None,
    subject: Annotated[
        str | None, typer.Option(metavar="VALUE", help="Every event with this feedback.subject.")
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose those are; alone, all of it.")
    ] = None,
    dry_run: DryRunOption = False,
) -> None:
    config = config_file.load()
    tenant, by_id = tenant_of(config, tenant), bool(ids or file)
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
    found, problems = issue(config_file, config, order, dry_run=dry_run)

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
        return list(filter(None, map(str.strip, data.decode("utf-8-sig").splitlines())))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{file} is not UTF-8; save it as that, with one id a line") from None
