"""`streamnb labels`: the labelled events that are kept, to learn or evaluate again."""

from contextlib import closing
from datetime import UTC, datetime
from operator import itemgetter

from msgspec import Raw
from msgspec.json import encode

from streamnb.cli.options import ConfigFile, TenantOption, reads_config, tenant_of
from streamnb.cli.printing import counted, print_json, say
from streamnb.ledger.rewriting import pages
from streamnb.stores import open_store
from streamnb.transports.files.output import refuse_overwrite


@reads_config
def command(config_file: ConfigFile, tenant: TenantOption = None) -> None:
    config = config_file.load()
    config.require_ledger("labels are remembered")
    refuse_overwrite("-", [config_file.path, *config.store_files])
    tenant, names, lines = tenant_of(config, tenant), config.events, {}
    label, labeler = _plain(names.label, "label"), _plain(names.labeler, "labeler")
    with closing(open_store(config, create=False)) as store:
        for page in pages(store, config, tenant) if store.head() else ():
            for key, entry in page.items():
                if entry.counted and entry.fields and (said := entry.latest()):
                    event = {names.id: entry.id, **entry.event, label: entry.counted}
                    event |= {labeler: said.labeler} if said.labeler else {}
                    event[names.labeled_at] = datetime.fromtimestamp(said.at, UTC)
                    if names.time and entry.happened:
                        event[names.time] = datetime.fromtimestamp(entry.happened, UTC)
                    event |= (
                        {names.weight: entry.counted_weight} if entry.counted_weight != 1 else {}
                    )
                    lines[key] = entry.tick, encode(event)
    print_json(Raw(line) for _, line in sorted(lines.values(), key=itemgetter(0)))
    say(f"{counted(len(lines), 'labelled event')} in the ledger.")


def _plain(field: object, otherwise: str) -> str:
    """A constant or a map cannot be written back, so such a column takes its usual name."""
    return field if isinstance(field, str) else otherwise
