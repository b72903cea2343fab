"""Labels that never come: an event that none has contradicted is labelled by its decision.

The real labels of an event's time come in long before its window ends. Were the assumed ones to
wait until then, the model would meet every new kind of event through its real labels alone. So
they are counted after the delay that real labels take on average, and a later one corrects them.
"""

from collections.abc import Iterator
from typing import NamedTuple

from streamnb.choice import Choice
from streamnb.config.sections import FeedbackSection
from streamnb.ledger.commands import Commands
from streamnb.ledger.digests import owner_of
from streamnb.ledger.editing import Entries
from streamnb.ledger.entry import ASSUMED, KEY_BYTES, Entry, Statement
from streamnb.ledger.expiry import MOST_ASSUMED, Expiry
from streamnb.ledger.queues import (
    ASSUMING,
    DELAY_MS,
    DELAYS,
    Group,
    decode_group,
    seconds_of,
    split,
)
from streamnb.ledger.recount import Recount
from streamnb.ledger.served import recall
from streamnb.ledger.unsent import Claim
from streamnb.model.decisions import predict
from streamnb.model.inputs import Inputs
from streamnb.model.learning import Evaluation
from streamnb.model.verdicts import judge
from streamnb.monitoring.estimates import Observed, estimate
from streamnb.monitoring.protocol import Report
from streamnb.replica.writer import Writer
from streamnb.stores.layout import COUNTERS
from streamnb.stores.protocol import Edit, Rows

_DOUBT = 3
"""The first real labels say little of the delay, so the mean takes in so many of zero."""


class Served(NamedTuple):
    """Some entries, what this model predicted of them, and the decisions that they really got."""

    inputs: Inputs
    evaluations: list[Evaluation]
    choices: list[Choice]


class Assumptions:
    """Gives events their assumed labels, each in one write with the counts, and so exactly once."""

    def __init__(self, writer: Writer, bounds: FeedbackSection, commands: Commands) -> None:
        self._writer, self._replica, self._store = writer, writer.replica, writer.replica.store
        self._bounds, self._commands = bounds, commands

    def noting(self, delays: list[float]) -> Edit:
        """The edit that adds these delays of real labels to their mean."""
        total = sum(min(delay, self._bounds.window) for delay in delays)
        return Edit(sums={DELAYS: len(delays), DELAY_MS: int(total * 1000)} if delays else {})

    def early(self, counters: Rows, now: float) -> Report | None:
        """Assume for the next events that have waited the usual delay; None if there are none."""
        if not (groups := dict(self._waited(counters, now))):
            return None
        self._commands.load()
        keys = [key for group in groups.values() for key in split(group.keys)]
        entries = Entries.read(self._store, keys)
        for key in (key for key, row in entries.stored.items() if row):
            entry = entries.open(key)
            # An explored event stands for many, so a wrong assumption would mislead as much.
            is_explored = entry.decided and entry.decided.instead_of
            if not entry.is_decided or not _is_open(entry) or entry.kept or is_explored:
                entries.leave(key)
        recount = Recount(self._replica)
        choices = self._served(list(entries.values())).choices
        for key, choice in zip(list(entries), choices, strict=True):
            self._assume(entries[key], choice, now)
            if recount.outcome(entries[key]) != "repeated":
                recount.change(key, entries[key])
        before = {ASSUMING.first: counters.get(ASSUMING.first, b"")}
        after = {ASSUMING.first: b"%d" % (max(groups) + 1)}
        edit = entries.edit(now) | Edit({COUNTERS: before}, rows={COUNTERS: after})
        self._write(recount, entries, edit)
        return Report(assumed_labels=len(recount.labels))

    def at_end(self, expiry: Expiry, claim: Claim) -> Report:
        """Make the expiry's edit, assume what is left, and judge each event by its final label."""
        self._commands.load()
        ended, recount = [expiry.entries[key] for key in expiry.ended], Recount(self._replica)
        served, report = self._served(ended), Report()
        for (key, at), entry, choice in zip(
            expiry.ended.items(), ended, served.choices, strict=True
        ):
            report.assumed_labels += (
                bool(at) and _is_open(entry) and self._assume(entry, choice, at)
            )
            if recount.outcome(entry) != "repeated":
                recount.change(key, entry)
        model, config = self._replica.model, self._replica.config
        inputs = served.inputs.weighted([entry.counted_weight for entry in ended])
        self._write(recount, expiry.entries, expiry.edit(claim))
        for one in served.evaluations:
            labelled = one.take([at for at, i in enumerate(one.changes) if ended[i].counted])
            if self._bounds.assume and (own := labelled.changes):
                labels = [ended[i].counted for i in own]
                report.verdicts.append(judge(model, labelled.predictions, labels, inputs.take(own)))
            # Without word of what was served, nothing shows which labels could have come.
            known = one.take(
                [at for at, i in enumerate(one.changes) if ended[i].own or ended[i].decided]
            )
            if own := known.changes:
                outcomes = [
                    Observed(served.choices[i], ended[i].counted, ended[i].weight, ended[i].own)
                    for i in own
                ]
                made = known.predictions
                made.decisions = [self._bounds.action_of(one) for one in made.decisions]
                report.estimates.append(
                    estimate(config, model, made, inputs.amounts[own], outcomes)
                )
        return report

    def _waited(self, counters: Rows, now: float) -> Iterator[tuple[int, Group]]:
        if not (self._bounds.assume and (count := int(counters.get(DELAYS) or 0))):
            return
        delay, keys = max(seconds_of(counters, DELAY_MS) / (count + _DOUBT), self._bounds.step), 0
        for number, row in ASSUMING.oldest_first(self._store, counters):
            if now - (group := decode_group(row)).at <= delay or keys >= MOST_ASSUMED:
                return
            keys += len(group.keys) // KEY_BYTES
            yield int(number), group

    def _assume(self, entry: Entry, choice: Choice, at: float) -> bool:
        if label := self._bounds.assumed_for(choice.decision):
            entry.add(Statement(at, label, ASSUMED))
            for command in self._commands.retractions:
                command.strike(entry, owner_of(entry, self._replica.config).tenant)
        return bool(label and entry.latest())

    def _write(self, recount: Recount, entries: Entries, edit: Edit) -> None:
        if recount.labels:
            recount.commit(self._writer, entries, edit | self._commands.guard)
        else:
            self._store.advance({}, edit | self._commands.guard | entries.rows())

    def _served(self, entries: list[Entry]) -> Served:
        """A prediction that a crash kept from being stored is made again."""
        model = self._replica.model
        inputs = model.read_costs(events := [entry.fields or {} for entry in entries], {})
        pointers = {
            at: entry.served for at, entry in enumerate(entries) if entry.served is not None
        }
        evaluations = recall(self._store, model, pointers, inputs.amounts)
        if lost := sorted(
            set(range(len(entries))).difference(*(one.changes for one in evaluations))
        ):
            self._replica.sync(own := model.read([events[at] for at in lost], {}))
            evaluations.append(Evaluation(lost, predict(model, own)))
        decisions = {
            at: self._bounds.action_of(decision)
            for one in evaluations
            for at, decision in zip(one.changes, one.predictions.decisions, strict=True)
        }
        choices = [entry.decided or Choice(decisions[at]) for at, entry in enumerate(entries)]
        return Served(inputs, evaluations, choices)


def _is_open(entry: Entry) -> bool:
    """Whether no statement holds, and nothing was ever assumed."""
    return not entry.latest() and all(said.labeler != ASSUMED for said in entry.statements)
