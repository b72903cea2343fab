"""`streamnb erase`: remove a tenant."""

from contextlib import closing
from typing import Annotated

import typer

from streamnb.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    StoreOption,
    configure,
    counted,
    tenant_of,
)
from streamnb.errors import StreamnbError, quote


def command(
    tenant: Annotated[str, typer.Option(metavar="NAME", help="Whose counts and events to remove.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    config_path: ConfigOption = DEFAULT_CONFIG,
    store_url: StoreOption = None,
) -> None:
    """Remove a tenant from its own model, the shared one and the ledger. Workers may go on."""
    from streamnb.ledger.erasure import erase_tenant
    from streamnb.stores import open_store

    config = configure(config_path, store_url)
    tenant = tenant_of(config, tenant) or ""
    with closing(open_store(config, create=not dry_run)) as store:
        done = erase_tenant(config, store, tenant, dry_run=dry_run)
    what = f"{counted(done.labels, 'label')} and {counted(done.ids, 'remembered id')}"
    print(f"{'Would erase' if dry_run else 'Erased'} {what} of {quote(tenant)}.")
    if done.labels and config.model.calibrate:
        print("Calibration starts afresh.")
    print("Topics, earlier snapshots and Redis's own files on disk are out of reach.")
    if not done.is_complete:
        raise StreamnbError("its events keep coming; stop them, and run this again")
