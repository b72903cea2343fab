"""`streamnb explain`: why the stored model predicts what it does."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from streamnb.cli.options import ConfigFile, JsonOption, TenantOption, reads_config, tenant_of
from streamnb.cli.printing import counted, print_json, print_lines, say, table
from streamnb.cli.reading import progress_bar, reads_files
from streamnb.errors import StreamnbError
from streamnb.events.codec import Codec
from streamnb.events.shape import batch_of
from streamnb.model.analysis.explanation import Explanation
from streamnb.replica.replica import Replica, untrained
from streamnb.stores import open_store
from streamnb.transports.files import ReadOptions, read_runs
from streamnb.transports.files.output import refuse_overwrite
from streamnb.worker.explaining import explain_batch
from streamnb.worker.messages import Prediction

_BATCH = 200
_SHOWN = 8
"""Tokens of a feature, and actions."""
_BAR = 16


@reads_files
@reads_config
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Events; - for stdin.")],
    reading: ReadOptions,
    config_file: ConfigFile,
    as_json: JsonOption = False,
    tenant: TenantOption = None,
) -> None:
    config = config_file.load().for_files(reading.topic)
    refuse_overwrite("-", [file, config_file.path, *config.store_files])
    tenant, outcomes = tenant_of(config, tenant), Counter[str]()
    with closing(open_store(config, create=False)) as store, progress_bar(prints=True) as progress:
        if store.head() is None:
            raise untrained(config, store)
        replica, codec = Replica(config, store), Codec(config)
        for run in read_runs(file, reading, config, _BATCH, progress):
            run.tenants = [tenant] * len(run.values)
            explained, rejects = explain_batch(batch_of([run], codec, time.time()), replica)
            for index, reject in sorted(rejects.items()):
                say(f"Record {run.offsets[index]} is rejected ({reject.reason}): {reject.message}")
            others, pairs = len(run.values) - len(explained) - len(rejects), explained.values()
            outcomes.update(explained=len(explained), rejected=len(rejects), feedback=others)
            if as_json:
                print_json(pair.merged() for pair in pairs)
            else:
                print_lines(line for pair in pairs for line in _described(*pair))
    if outcomes["feedback"]:
        say(f"Skipped {counted(outcomes['feedback'], 'record')} of feedback, with no features.")
    if 0 < outcomes["rejected"] == outcomes.total():
        raise StreamnbError("every record was rejected")


def _described(prediction: Prediction, why: Explanation) -> Iterator[str]:
    winner, chances = prediction.predicted, prediction.probabilities
    status = " (warming up)" if prediction.status == "warming_up" else ""
    if winner is None or why.against is None or why.log_odds is None:
        yield f"{prediction.id}: fewer than two classes are known, so there is nothing to weigh."
        return
    rivals = f"{winner} {chances[winner]:.2%} against {why.against} {chances[why.against]:.2%}"
    yield f"{prediction.id}: {rivals}{status}"
    shares = [*_shares(why), (f"log odds of {winner}", why.log_odds)]
    longest = max((abs(share) for _, share in shares if math.isfinite(share)), default=0) or 1
    rows = ((f"  {name}", f"{share:+.3f}", _bar(share / longest)) for name, share in shares)
    yield from table(rows, "<><")
    least = sorted(prediction.risks.items(), key=lambda item: item[1])[:_SHOWN]
    risks = ", ".join(f"{action} {risk:.4g}" for action, risk in least)
    more = ", …" if len(prediction.risks) > _SHOWN else ""
    yield f"  Decision: {prediction.decision}. Risks: {risks}{more}"
    yield ""


def _shares(why: Explanation) -> Iterator[tuple[str, float]]:
    for part in why.contributions:
        yield part.feature or part.source, part.share
        if part.own:
            yield "  (the tenant's own)", part.own
        tokens = part.tokens or []
        for token in tokens[:_SHOWN]:
            times = f" ×{token.count:,}" if token.count > 1 else ""
            untold = "absent tokens" if part.source == "feature" else "all at once"
            name = untold if token.token is None else f'"{token.token}"{times}'
            yield f"  {name}", token.share
        if rest := tokens[_SHOWN:]:
            yield f"  {len(rest):,} more", sum(token.share for token in rest)


def _bar(share: float) -> str:
    """Plus signs for the winner, and minus signs for the runner-up."""
    return "+-"[share < 0] * (round(_BAR * abs(share)) if math.isfinite(share) else _BAR)
