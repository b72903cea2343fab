"""`streamnb retract`: undo one labeler."""

from contextlib import closing
from datetime import UTC, datetime
from typing import Annotated

import typer

from streamnb.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    StoreOption,
    TenantOption,
    configure,
    counted,
    tenant_of,
)
from streamnb.errors import ConfigError, InputError, nearest, quote


def command(
    labeler: Annotated[str, typer.Option(metavar="NAME", help="Whose labels to withdraw.")],
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those labelled from then (ISO 8601).")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    tenant: TenantOption = None,
    config_path: ConfigOption = DEFAULT_CONFIG,
    store_url: StoreOption = None,
) -> None:
    """Withdraw one labeler's labels and keep all others. Workers may go on running."""
    from streamnb.fields.values import moment
    from streamnb.ledger.retraction import retract
    from streamnb.stores import open_store

    config = configure(config_path, store_url)
    if not config.feedback:
        raise ConfigError("labels can be withdrawn only if the config has a [feedback] section")
    tenant = tenant_of(config, tenant)
    if not labeler.strip():
        raise ConfigError("--labeler: give a name")
    try:
        start = moment(since)
    except InputError as error:
        raise ConfigError(f"--since: {error}") from None
    with closing(open_store(config, create=False) if dry_run else open_store(config)) as store:
        done = retract(config, store, labeler, start, dry_run=dry_run, tenant=tenant)

    verb = "Would withdraw" if dry_run else "Withdrew"
    print(f"{verb} {counted(done.statements, 'statement')} by {quote(labeler)}.")
    if done.statements:
        print(f"  {counted(done.changes['retracted'], 'label')} removed")
        print(f"  {counted(done.restored, 'label')} of others brought back")
        print(f"  {done.unchanged:,} with no effect on the counts")
    elif (closest := nearest(labeler, done.labelers)) and closest != labeler:
        print(f"The nearest labeler in the ledger is {quote(closest)}.")
    if done.oldest is None:
        print("The ledger is empty, so no label is within reach.")
    else:
        oldest = datetime.fromtimestamp(done.oldest, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        print(f"The window reaches back to events first seen at {oldest}; older labels stay.")
