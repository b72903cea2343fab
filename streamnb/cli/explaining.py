"""`explain` and `inspect`: why the stored model predicts what it does, and what it has learned."""

import math
import time
from collections import Counter
from collections.abc import Iterator

from streamnb.cli.options import AsJson, Events, Setup, Tenant
from streamnb.cli.printing import (
    print_json_lines,
    print_lines,
    print_result,
    progress_bar,
    say,
    table,
)
from streamnb.errors import StreamnbError, counted, quote
from streamnb.events.codec import Codec
from streamnb.events.shape import batch_of
from streamnb.model.analysis.explanation import Explanation
from streamnb.model.analysis.information import FeatureSummary, Overview, overview
from streamnb.replica.replica import Replica, stored_model, untrained
from streamnb.transports.files import ReadOptions, read_runs
from streamnb.transports.files.output import refuse_overwrite
from streamnb.worker.explaining import explain_batch
from streamnb.worker.messages import Prediction

_BATCH = 200
_SHOWN = 8
"""Tokens of a feature, and actions."""
_BAR = 16


def explain(
    file: Events, reading: ReadOptions, setup: Setup, as_json: AsJson = False, tenant: Tenant = None
) -> None:
    config = setup.config.for_files(reading.topic)
    refuse_overwrite("-", [file, *setup.files])
    tenant, outcomes = setup.tenant(tenant), Counter[str]()
    with setup.store() as store, progress_bar(prints=True) as progress:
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
                print_json_lines(pair.merged() for pair in pairs)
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


def inspect(setup: Setup, as_json: AsJson = False, tenant: Tenant = None) -> None:
    tenant, replica = setup.tenant(tenant), stored_model(setup.config)
    told = overview(replica.model, replica.epoch, tenant)
    print_result(told, _overview(told, tenant), as_json=as_json)
    if replica.head is None:
        say(f"{replica.store.name} holds no such model yet; `streamnb run` starts it.")


def _overview(told: Overview, tenant: str | None) -> Iterator[str]:
    labels = f"{counted(sum(told.classes.values()), 'label')} ({told.status})"
    yield f"The model {told.model} is at version {told.model_version:,}, with {labels}."
    if tenant:
        yield f"These are the own labels of {quote(tenant)}."
    elif told.tenants is not None:
        yield f"This is what its {counted(told.tenants, 'tenant')} share."
    if any(told.classes.values()):
        yield from _tables(told.classes, told.features, told.class_entropy)
        if told.weights:
            rows = ((one.feature or "", one.view, f"{one.weight:+.3f}") for one in told.weights)
            yield from ("", *table([("feature", "term", "weight"), *rows], "<<>"))


def _tables(
    classes: dict[str, int], features: dict[str, FeatureSummary], bits: float
) -> Iterator[str]:
    labels = sum(classes.values())
    shares = ((name, f"{count:,}", f"{count / labels:.1%}") for name, count in classes.items())
    yield ""
    yield from table([("class", "labels", "share"), *shares], "<>>")
    rows = [("feature", "type", "size", "bits", "")]
    for name, feature in features.items():
        told = feature.mutual_information
        bar = "█" * round(20 * (told or 0) / (bits or 1))
        figure = "-" if told is None else f"{told:.3f}"
        rows.append((name, feature.type, f"{feature.size:,}", figure, bar))
    yield ""
    yield from table(rows, "<<>><")
    yield f"Bits are mutual information with the class, of which there are {bits:.3f} to tell."
    if old := [name for name, feature in features.items() if feature.text_rules]:
        yield (
            f"Trained in format 1, and still cut into tokens by its rules: {', '.join(old)}. "
            "A feature with a new name gets today's."
        )
    for name, feature in features.items():
        if feature.top_tokens:
            tokens = ((label, ", ".join(top)) for label, top in feature.top_tokens.items())
            yield ""
            yield from table([("class", f"top tokens of {name}"), *tokens], "<<")
