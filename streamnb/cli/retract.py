"""`streamnb retract`: undo one labeler."""

from contextlib import closing
from datetime import UTC, datetime
from typing import Annotated

import typer

from streamnb.cli.options import ConfigFile, DryRunOption, TenantOption, reads_config, tenant_of
from streamnb.cli.printing import counted, say
from streamnb.config import Config
from streamnb.errors import ConfigError, InputError, nearest, quote
from streamnb.fields.values import canonical, moment
from streamnb.inference.render import toml_string
from streamnb.ledger.retraction import retract
from streamnb.stores import open_store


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
    with closing(open_store(config, create=not dry_run)) as store:
        done = retract(config, store, labeler, start, dry_run, tenant or "")

    verb, changes = "Would withdraw" if dry_run else "Withdrew", done.changes
    print(f"{verb} {counted(changes.total(), 'statement')} by {quote(labeler)}.")
    if changes:
        print(f"  {counted(changes['retracted'], 'label')} removed")
        restored = changes["corrected"] + changes["learned"]
        print(f"  {counted(restored, 'label')} of others brought back")
        print(f"  {changes['repeated'] + changes['waiting']:,} with no effect on the counts")
    elif (closest := nearest(labeler, done.labelers)) and closest != labeler:
        print(f"The nearest labeler in the ledger is {quote(closest)}.")
    if done.oldest is None:
        print("The ledger is empty, so no label is within reach.")
    else:
        oldest = datetime.fromtimestamp(done.oldest, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        print(f"The window reaches back to events first seen at {oldest}; older labels stay.")
    if changes:
        _advise(config, None if tenant or since else labeler)


def _advise(config: Config, labeler: str | None) -> None:
    """On standard error, since programs read the lines above."""
    blocked = config.feedback.blocked_labelers if config.feedback else []
    if labeler and canonical(labeler) not in map(canonical, blocked):
        say("A replay or a new model would learn those labels again, unless [feedback] has:")
        say(f"blocked_labelers = [{', '.join(map(toml_string, [*blocked, labeler]))}]")
