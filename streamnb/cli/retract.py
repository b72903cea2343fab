"""`streamnb retract`: undo one labeler."""

from typing import Annotated

import typer

from streamnb.cli.commanding import fail_on, issue
from streamnb.cli.options import ConfigFile, DryRunOption, TenantOption, reads_config, tenant_of
from streamnb.cli.printing import counted
from streamnb.errors import ConfigError, InputError, nearest, quote
from streamnb.fields.values import moment
from streamnb.ledger.commands import Command
from streamnb.ledger.undoing import past_keeping, untraced


@reads_config
def command(
    config_file: ConfigFile,
    labeler: Annotated[str, typer.Option(metavar="NAME", help="Whose labels to withdraw.")],
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those labelled from then (ISO 8601).")
    ] = None,
    dry_run: DryRunOption = False,
    tenant: TenantOption = None,
) -> None:
    config = config_file.load()
    config.require_ledger("labels can be withdrawn")
    tenant = tenant_of(config, tenant)
    if not labeler.strip():
        raise ConfigError("--labeler: give a name")
    try:
        start = moment(since)
    except InputError as error:
        raise ConfigError(f"--since: {error}") from None
    if start is None and since is not None:  # That would withdraw the labels of all time.
        raise ConfigError("--since is blank; give a time, or leave it out")
    order = Command.retract(config, labeler, start, tenant or "")
    done, problems = issue(config_file, config, order, dry_run=dry_run)

    verb, changes = "Would withdraw" if dry_run else "Withdrew", done.changes
    print(f"{verb} {counted(done.statements, 'statement')} by {quote(labeler)}.")
    if changes:
        print(f"  {counted(changes['retracted'], 'label')} removed")
        print(f"  {counted(done.restored, 'label')} of others brought back")
        print(f"  {changes['repeated'] + changes['waiting']:,} with no effect on the counts")
        if done.requeued:
            print(f"  {counted(done.requeued, 'event')} back in the review queue")
    elif (closest := nearest(labeler, done.labelers)) and closest != labeler:
        print(f"The nearest labeler in the ledger is {quote(closest)}.")
    beyond = [past_keeping(done.receipts)] if done.receipts else []
    fail_on([*beyond, *([untraced(done.untraced)] if done.untraced else []), *problems])
