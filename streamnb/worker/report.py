"""What the monitor is told of a batch, and of how things stand."""

from collections import Counter

from streamnb.events.batch import Batch
from streamnb.events.features import Features
from streamnb.ledger.commands import Commands
from streamnb.ledger.labelers import opinion_of
from streamnb.ledger.plan import Plan
from streamnb.ledger.queues import Totals
from streamnb.ledger.scoring import Scored
from streamnb.model.learning import Evaluation
from streamnb.model.model import Model
from streamnb.model.terms.frequencies import Frequencies
from streamnb.model.verdicts import judged
from streamnb.monitoring.protocol import Report, State
from streamnb.replica.replica import Replica
from streamnb.transports.protocol import SourceStatus


def report_on(
    model: Model,
    batch: Batch,
    features: Features,
    plan: Plan,
    evaluations: list[Evaluation],
    published: list[Scored],
) -> Report:
    scored = [record for part in published for record in part.records]
    rejected = batch.records.unpublished(sorted(features.rejects))
    outcomes = Counter(plan.outcomes.values())
    outcomes["scored"], outcomes["rejected"] = len(scored), len(rejected)
    outcomes["skipped"] += len(batch.records.unpublished(features.skipped))
    # The journal's word of a decision is about an event, and is not one more of them.
    outcomes["replayed"] = len(batch.events) - len(batch.decisions) - outcomes.total()
    ignoring = batch.records.unpublished(list(features.ignored))
    present = model.present(features.inputs)
    missing = [0] * present.shape[1] if present.all() else (~present[scored]).sum(axis=0).tolist()
    return Report(
        +outcomes,
        rejects=[(batch.records.places[i], features.rejects[i]) for i in rejected],
        predictions=[part.predictions for part in published if part.records],
        missing=dict(zip(model.features, missing, strict=True)) if scored else {},
        verdicts=judged(model, plan.changes, evaluations),
        ignored=Counter(field for record in ignoring for field in features.ignored[record]),
        opinions=[
            opinion_of(said, entry, model.classes.clock)
            for said, entry in plan.statements
            if said.label and entry.guess
        ],
        edited_events=plan.edits,
        label_delays=plan.label_delays,
        future_labels=len(batch.records.unlearned(batch.future_labels)),
        future_records=len(batch.records.unlearned(list(batch.records.misdated | batch.postdated))),
        undated_events=sum(not batch.happened[i] for i in scored) if batch.happened else 0,
    )


def state_of(replica: Replica, commands: Commands, source: SourceStatus) -> State:
    classes, sizes, pruned = replica.model.classes, dict[str, int](), dict[str, int]()
    for likelihood in replica.model.likelihoods:
        if isinstance(likelihood, Frequencies):
            sizes |= zip(likelihood.specs, map(int, likelihood.counts.shared.sizes), strict=True)
            pruned |= zip(likelihood.specs, map(int, likelihood.counts.shared.pruned), strict=True)
    (used, limit), tenants = replica.store.memory(), replica.model.tenants
    window = Totals.read(replica.store) if replica.config.feedback else Totals.of({})
    gauges = {"model_labels": classes.held(), "vocabulary_size": sizes, "vocabulary_pruned": pruned}
    totals = {
        "model_version": classes.version,
        "ledger_size": window.size,
        "kept_events": window.kept,
        "receipts": window.receipts,
        "pending_commands": len(commands.started),
        "waiting_feedback": window.waiting,
        "store_used_bytes": used,
        "store_limit_bytes": limit,
        "tenants": tenants.count if tenants else 0,
        "tenant_overflow_labels": tenants.turned_away if tenants else 0,
    }
    if source.streams:
        gauges["missing_topic"] = {
            name: name in source.missing_topics for name in ("journal", "commands")
        }
    return State(replica.epoch, source.lag, source.throttled_seconds, totals, gauges, source.waits)
