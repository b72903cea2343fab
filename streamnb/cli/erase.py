"""`streamnb erase`: forget some events, or a whole tenant."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from streamnb.cli.options import ConfigFile, DryRunOption, reads_config, tenant_of
from streamnb.cli.printing import counted, print_lines
from streamnb.errors import ConfigError, InputError, StreamnbError, quote
from streamnb.events.batch import scoped_id
from streamnb.ledger.erasure import erase_ids, erase_tenant
from streamnb.stores import open_store


@reads_config
def command(
    config_file: ConfigFile,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="An event to forget; may repeat.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--ids", metavar="FILE", help="Those, one a line; - for stdin.")
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose those ids are; alone, all of it.")
    ] = None,
    dry_run: DryRunOption = False,
) -> None:
    config = config_file.load()
    tenant, by_id = tenant_of(config, tenant), bool(ids or file)
    if not (by_id or tenant):
        raise ConfigError("say what to erase: --id ID, --ids FILE or --tenant NAME")
    if by_id:
        config.require_ledger("events are remembered by id")
    given = dict.fromkeys([*(ids or ()), *(_read_ids(file) if file else ())])
    scope = tenant if tenant and config.tenants and config.tenants.scoped_ids else ""
    with closing(open_store(config, create=not dry_run)) as store:
        if by_id:
            names = [scoped_id(scope, one.encode(errors="surrogateescape")) for one in given]
            done = erase_ids(config, store, names, dry_run=dry_run)
        else:
            done = erase_tenant(config, store, tenant or "", dry_run=dry_run)

    what = f"{counted(done.labels, 'label')} and {counted(done.ids, 'remembered id')}"
    whose = f" of {quote(tenant)}" if tenant else ""
    lines = [f"{'Would erase' if dry_run else 'Erased'} {what}{whose}."]
    if (unknown := len(given) - done.ids) > 0:
        lines.append(
            f"Not in the ledger: {counted(unknown, 'id')}. "
            "A label that is past the window stays in the counts, with nothing to tie it to its id."
        )
    print_lines([*lines, "Topics, earlier snapshots and Redis's own files are out of reach."])
    if not done.is_complete:
        raise StreamnbError("its events keep coming; stop them, and run this again")


def _read_ids(file: Path) -> list[str]:
    try:
        data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        return list(filter(None, map(str.strip, data.decode("utf-8-sig").splitlines())))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{file} is not UTF-8; save it as that, with one id a line") from None
