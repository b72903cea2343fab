"""`streamnb retract`: undo one labeler."""

from contextlib import closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from streamnb.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    DryRunOption,
    StoreOption,
    TenantOption,
    configure,
    counted,
    say,
    tenant_of,
)
from streamnb.errors import ConfigError, InputError, nearest, quote

if TYPE_CHECKING:
    from streamnb.config import Config


def command(
    labeler: Annotated[str, typer.Option(metavar="NAME", help="Whose labels to withdraw.")],
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those labelled from then (ISO 8601).")
    ] = None,
    dry_run: DryRunOption = False,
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
    if done.statements:
        _advise(config, None if tenant or since else labeler)


def _advise(config: "Config", labeler: str | None) -> None:
    """On standard error, since programs read the lines above."""
    from streamnb.fields.values import canonical
    from streamnb.inference.render import toml_string

    blocked = config.feedback.blocked_labelers if config.feedback else []
    if labeler and canonical(labeler) not in map(canonical, blocked):
        say("A replay or a new model would learn those labels again, unless [feedback] has:")
        say(f"blocked_labelers = [{', '.join(map(toml_string, [*blocked, labeler]))}]")
