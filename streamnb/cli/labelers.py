"""`streamnb labelers`: who has labelled, and whether any of them is suspect."""

from contextlib import closing

from streamnb.cli.options import ConfigFile, JsonOption, TenantOption, reads_config, tenant_of
from streamnb.cli.printing import print_json, print_lines, say, table
from streamnb.errors import quote
from streamnb.ledger.labelers import Labeler, list_labelers
from streamnb.stores import open_store

_HEADER = ["labeler", "statements", "as the model", "as others", "overruled", "", "classes"]
_CLASSES_SHOWN = 3


@reads_config
def command(
    config_file: ConfigFile, as_json: JsonOption = False, tenant: TenantOption = None
) -> None:
    config = config_file.load()
    config.require_ledger("labelers are known")
    tenant = tenant_of(config, tenant)
    with closing(open_store(config, create=False)) as store:
        labelers = list_labelers(config, store, tenant)
    if as_json:
        print_json([labelers], indent=2)
    elif labelers:
        print_lines(table([_HEADER, *map(_row, labelers)], "<>>>><<"))
    else:
        say("No label is in the ledger.")
    for one in (one for one in labelers if one.undo):
        say(
            f"{quote(one.labeler)} is suspect. To stop it, add it to feedback.blocked_labelers; "
            f"to undo it, run: {one.undo}"
        )


def _row(one: Labeler) -> list[str]:
    shares = (one.agrees_with_model, one.agrees_with_others)
    classes = [f"{name} {count:,}" for name, count in one.classes.items()]
    return [
        one.labeler or "(unnamed)",
        f"{one.statements:,}",
        *("-" if share is None else f"{share:.0%}" for share in shares),
        f"{one.overruled:,}",
        "suspect" * one.suspect,
        ", ".join(classes[:_CLASSES_SHOWN] + ["…"] * (len(classes) > _CLASSES_SHOWN)),
    ]
