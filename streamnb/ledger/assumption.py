"""Labels that never come: at the end of its window, an event is labelled by its decision."""

from streamnb.config.sections import FeedbackSection
from streamnb.ledger.commands import Commands
from streamnb.ledger.digests import owner_of
from streamnb.ledger.entry import ASSUMED, Entry, Statement
from streamnb.ledger.expiry import Expiry
from streamnb.ledger.recount import Recount
from streamnb.ledger.served import recall
from streamnb.ledger.unsent import Claim
from streamnb.model.decisions import predict
from streamnb.model.verdicts import actions_taken, judged
from streamnb.monitoring.protocol import Report
from streamnb.replica.replica import Replica
from streamnb.replica.writer import Writer


def assume(
    writer: Writer, expiry: Expiry, bounds: FeedbackSection, commands: Commands, claim: Claim
) -> Report:
    """Make the expiry's edit and count the assumed labels, in one write, and so exactly once."""
    replica, entries, recount = writer.replica, expiry.entries, Recount(writer.replica)
    decided = [key for key in expiry.ended if entries[key].served is not None]
    for key, decision in zip(
        decided, _decisions(replica, [entries[k] for k in decided]), strict=True
    ):
        if label := bounds.assume.get(decision):
            (entry := entries[key]).add(Statement(expiry.ended[key], label, ASSUMED))
            tenant = owner_of(entry, replica.config).tenant
            if not any(command.strike(entry, tenant) for command in commands.retractions):
                recount.change(key, entries[key])
    changes, _ = recount.changes()
    edit = expiry.edit(claim) | commands.guard
    if not changes.labels:
        replica.store.advance({}, edit | entries.rows())
        return Report()
    with writer.transaction(*changes.all_inputs()):
        clock = replica.model.classes.clock
        recount.applied(changes, evaluations := writer.apply(changes))
        writer.commit(edit | entries.rows(clock))
    verdicts = judged(replica.model, changes, evaluations)
    return Report(verdicts=verdicts, assumed_labels=len(changes.labels))


def _decisions(replica: Replica, entries: list[Entry]) -> list[str]:
    """Those that were served. One that a crash kept from being stored is made again."""
    model = replica.model
    inputs = model.read([entry.fields or {} for entry in entries], {})
    served = {at: entry.served for at, entry in enumerate(entries) if entry.served is not None}
    decisions: dict[int, str | None] = {}
    for made in recall(replica.store, model, served, inputs.amounts).evaluations:
        decisions |= zip(made.changes, actions_taken(model, made.predictions), strict=True)
    if lost := [place for place in served if place not in decisions]:
        replica.sync(inputs := inputs.take(lost))
        decisions |= zip(lost, actions_taken(model, predict(model, inputs)), strict=True)
    return [decisions[place] or "" for place in served]
