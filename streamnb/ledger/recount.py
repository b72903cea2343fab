"""Working out the label changes that bring the counts in line with what entries now say."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from streamnb import limits
from streamnb.ledger.digests import owner_of
from streamnb.ledger.editing import Entries
from streamnb.ledger.entry import Entry, Statement
from streamnb.ledger.served import recall
from streamnb.model.inputs import Inputs
from streamnb.model.learning import Changes, Evaluation, Removals
from streamnb.model.tables.classes import class_key
from streamnb.monitoring.protocol import Outcome
from streamnb.replica.replica import Replica
from streamnb.replica.writer import Writer
from streamnb.stores.protocol import Edit


class _Counted(NamedTuple):
    """A label as it went into the counts, and the change that takes it out."""

    change: int
    fields: dict[str, Any]
    label: str
    tick: int
    at: float
    weight: float
    term_weight: float


class Recount:
    """Collects changes, and marks each entry as it will be once they are applied."""

    def __init__(self, replica: Replica, coming: Iterable[str] = ()) -> None:
        """`coming` are labels for whose classes room must be kept."""
        self._replica, classes = replica, replica.model.classes
        self._declared = classes.declared
        self._aliases, self._revision = classes.aliases, len(classes.aliases)
        self._classes = classes.keys().union(map(class_key, filter(None, set(coming))))
        self.labels: list[str] = []
        self._entries: list[Entry] = []
        self._times: list[float] = []
        self._keys: list[bytes] = []
        self._sources: list[int | dict[str, Any]] = []
        self._removed: dict[str, list[_Counted]] = defaultdict(list)
        self._served: dict[int, int | bytes] = {}
        self._judged: set[int] = set()
        """The changes whose entries have had a label before."""
        self._barriers: list[int] = []
        self._added = 0
        self._weights: list[float] = []
        self._term_weights: list[float] = []

    def admits(self, label: str) -> bool:
        """Whether a label's class can be counted. If it is a new one, this takes its room."""
        if not self._declared and len(self._classes) < limits.CLASSES:
            self._classes.add(class_key(label))
        return class_key(label) in self._classes

    def follow(self, entry: Entry) -> bool:
        """Have an entry call the classes by their present names. Returns whether any has changed.

        A dropped class's label stays `counted`, since it has yet to be taken out of the counts.
        """
        if not self._revision or entry.revision > self._revision:  # The commit will be refused.
            return False
        aliases, config = self._aliases, self._replica.config
        tenant = owner_of(entry, config).tenant if aliases.has_tenants else ""
        before = entry.counted, entry.guess, [said.label for said in entry.statements]
        moved = aliases.moved(entry.counted, tenant, entry.revision, entry.tick)
        entry.counted = moved if entry.receipt else moved or entry.counted
        entry.guess = aliases.moved(entry.guess, tenant, entry.revision)
        entry.revision = self._revision
        for said in entry.statements:
            said.follow(aliases, tenant)
        return before != (entry.counted, entry.guess, [said.label for said in entry.statements])

    def outcome(self, entry: Entry) -> Outcome:
        """What the entry's statements call for."""
        if entry.fields is None:
            return "waiting"
        label, weight = self._wanted(entry)
        is_as_counted = not label or weight == entry.counted_weight
        if class_key(label) == class_key(entry.counted) and is_as_counted:
            return "repeated"
        return "corrected" if label and entry.counted else "learned" if label else "retracted"

    def settle(self, key: bytes, entry: Entry) -> None:
        """Make whatever change the entry's statements call for."""
        if self.outcome(entry) not in ("waiting", "repeated"):
            self.change(key, entry)

    def change(
        self,
        key: bytes,
        entry: Entry,
        record: int | None = None,
        after: int = 0,
        old_fields: dict[str, Any] | None = None,
    ) -> int:
        """Take out what the entry has in the counts, and put in what it should. Returns the change.

        `record` is where the batch has the entry's fields, if it does. So many changes as `after`
        must be applied first. `old_fields` are those that were counted, if they have changed.
        """
        change, fields = len(self.labels), entry.fields or {}
        (label, weight), said = self._wanted(entry), entry.latest()
        if after > (self._barriers[-1] if self._barriers else 0):
            self._barriers.append(change)
        if entry.counted:
            counted = fields if old_fields is None else old_fields
            how = entry.tick, entry.counted_at, entry.counted_weight, entry.term_weight
            self._removed[entry.feature_set].append(_Counted(change, counted, entry.counted, *how))
        if entry.tick:
            self._judged.add(change)
        elif entry.served is not None:
            self._served[change] = entry.served
        self.labels.append(label)
        self._keys.append(key)
        self._entries.append(entry)
        self._sources.append((fields if label else {}) if record is None else record)
        is_served = entry.is_decided and self._replica.config.is_closed_loop
        entry.pending |= is_served and not entry.kept
        entry.counted, entry.counted_weight = label, weight
        entry.counted_at = entry.happened or (said.at if said else 0.0)
        entry.term_weight = self._term_weight(entry, said) if said and label else 1.0
        self._weights.append(entry.counted_weight)
        self._term_weights.append(entry.term_weight)
        self._times.append(entry.counted_at)
        if label:
            self._added += 1
            entry.tick = -self._added
            entry.feature_set = self._replica.schema.feature_set
        return change

    def changes(self, batch: Inputs | None = None) -> Changes:
        """All that was collected."""
        model, schema, config = self._replica.model, self._replica.schema, self._replica.config
        inputs = self._inputs(batch).weighted(self._weights, self._term_weights)
        changes = Changes(inputs, self.labels, self._times, self._keys, barriers=self._barriers)
        changes.revision = self._revision
        changes.retired = schema.retired(self._removed)
        for feature_set, counted in self._removed.items():
            own, events, labels, ticks, at, *weights = map(list[Any], zip(*counted, strict=True))
            old = schema.read_as_counted(events, feature_set, changes.retired).weighted(*weights)
            changes.removals.append(Removals(own, old, labels, ticks, at))
        changes.served = recall(self._replica.store, model, self._served, inputs.amounts)
        changes.judged = self._judged.union(*(one.changes for one in changes.served))
        if config.feedback and config.feedback.assume:
            changes.come_in_runs = True
            changes.unsettled = {at for at, entry in enumerate(self._entries) if entry.pending}
            for one in changes.served:  # The model that served it may have known next to nothing.
                one.predictions.evidence = None
        return changes

    def commit(self, writer: Writer, entries: Entries, edit: Edit) -> None:
        """Apply what was collected, in one write with these entries and this edit."""
        changes = self.changes()
        with writer.transaction(*changes.all_inputs()):
            clock = self._replica.model.classes.clock
            self.applied(changes, writer.apply(changes))
            writer.commit(edit | entries.rows(clock))

    def applied(self, changes: Changes, evaluations: list[Evaluation]) -> None:
        """Note in the entries what only applying the changes could tell."""
        for entry, at in zip(self._entries, changes.times, strict=True):
            entry.counted_at = at
        for own, made in ((one.changes, one.predictions) for one in evaluations):
            confidences = made.probabilities.max(axis=1, initial=0).round(6).tolist()
            for change, guess, confidence in zip(own, made.predicted, confidences, strict=True):
                if change not in self._judged:
                    entry = self._entries[change]
                    entry.guess, entry.confidence = self._aliases.current(guess or ""), confidence

    def _wanted(self, entry: Entry) -> tuple[str, float]:
        """The label that should be in the counts, if any, and its weight."""
        self.follow(entry)
        if (said := entry.latest()) and said.label:
            weight = self._weight(entry, said)
            if weight and self.admits(said.label):
                return said.label, weight
        return "", 1.0

    def _weight(self, entry: Entry, said: Statement) -> float:
        """What was given, over the chance of the decision without which no label would come."""
        weight, choice, config = said.weight or entry.weight, entry.decided, self._replica.config
        if choice is None or choice.propensity == 1:
            return weight
        others = config.explore.actions if config.explore else {}
        other = choice.decision if choice.instead_of else others.get(choice.decision or "")
        comes_either_way = config.brings_label(choice.intended) and config.brings_label(other)
        return weight if comes_either_way else min(weight / choice.propensity, limits.WEIGHT)

    def _term_weight(self, entry: Entry, said: Statement) -> float:
        """A label that bears out the decision which exploring replaced counts once in the terms.

        They know its lesson already, and many copies of one event would teach them its accidents.
        The head has the whole weight, and so keeps the probabilities right.
        """
        choice, model = entry.decided, self._replica.model
        if not (choice and choice.instead_of and model.context.weighed):
            return entry.counted_weight
        amounts = model.read_costs([entry.fields or {}] * 2, {}).amounts
        truths = model.classes.normalised([entry.counted] * 2)
        replaced, explored = model.loss.incurred(
            [choice.instead_of, choice.decision], truths, amounts
        )
        return (said.weight or entry.weight) if replaced <= explored else entry.counted_weight

    def _inputs(self, batch: Inputs | None) -> Inputs:
        """A row for each change. What the batch has read is not read again."""
        sources = self._sources
        records = [source for source in sources if isinstance(source, int)]
        if batch is not None and len(records) == len(sources):
            return batch.take(records)
        model, events = self._replica.model, [s for s in sources if not isinstance(s, int)]
        for fields, encoded in zip(events, model.with_vectors(events), strict=True):
            fields.update(encoded)  # Its entry may be from before the model had this encoder.
        stored = model.read(events, {})
        if batch is None or not records:
            return stored
        of_batch, of_store = iter(range(len(records))), iter(range(len(records), len(sources)))
        order = [next(of_batch if isinstance(source, int) else of_store) for source in sources]
        return batch.take(records).followed_by(stored).take(order)
