"""The classes, how many labels each has, and the clock that labels drive."""

import math
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any, cast

import msgspec
import numpy as np

from streamnb import limits
from streamnb.errors import InputError, UndeclaredClassError, quote, unknown
from streamnb.fields.parsing import CachedParser
from streamnb.fields.values import canonical, label_text
from streamnb.model.tables.aliases import CHANGES, Aliases, ClassChange
from streamnb.model.tables.arrays import Floats, Ints, grown, kernel
from streamnb.model.tables.clock import Clock
from streamnb.model.tables.stored import SUMMARY, Rows, Tables

RESIDUE = 1e-9
"""What is left after a subtraction is rounding error, and so zero, below this share."""

MOST_HALVINGS = 600
"""So that a very old label has a weight above zero, which merging moments divides by."""
_NO_TICKS, _NO_WEIGHTS = np.empty(0, np.int64), np.empty(0)

class_key = lru_cache(maxsize=4 * limits.CLASSES)(canonical)


Labels = Floats
"""Labels to add or take away, with a row for each event."""
CLASS, WEIGHT, TICK = range(3)
"""Its columns: the class's slot; what the label is worth now, negative to take it away; and the
clock when it was first counted."""


class ClassesRow(msgspec.Struct):
    """The classes as a store keeps them."""

    version: int = 0
    clock: int = 0
    names: list[str] = []
    labels: list[int] = []
    weights: list[float] = []
    latest: int = 0
    timing: Clock = msgspec.field(default_factory=Clock)


def read_classes(rows: Rows) -> ClassesRow:
    return msgspec.json.decode(rows.get(SUMMARY) or b"{}", type=ClassesRow)


class Classes:
    """Each class has a slot, its column in every table, given in the order of first sight."""

    scoped = False
    """Whether every table also keeps each tenant's part."""
    is_strict = True
    """Whether loading refuses labels of a class that the config leaves out."""
    version: int
    """The label changes applied."""
    clock: int
    """The labels ever counted."""
    now: int
    """What weights decay by: that clock, or for a half-life in time the latest label's, in ms."""
    slots: int
    names: list[str]
    labels: Ints
    """By slot: the labels held, and then what they weigh, by their own weights and by decay."""
    weights: Floats
    order: Ints
    """The slots of the classes that there are now, as they are listed; and then their names."""
    listed: list[str]
    _slots: dict[str, int]
    _stored_as: dict[str, str]
    """The present names of the classes that the config still calls by a former one."""
    _held: dict[str, int]
    """The slots of recent labels as they were spelt, for classes that are known to have labels."""

    def __init__(
        self,
        declared: Sequence[str],
        min_labels: int,
        half_life: float | timedelta | None,
        described: Iterable[str] = (),
    ) -> None:
        self.min_labels = min_labels
        self.declared = {class_key(name): name for name in declared}
        self._described = {class_key(name): name for name in described}
        """These are there before their first label, and their description counts as one."""
        self.is_timed = isinstance(half_life, timedelta)
        if isinstance(half_life, timedelta):
            half_life = half_life / timedelta(milliseconds=1)
        self.rate = 1 / half_life if half_life else 0.0
        """Halvings of a label's weight for each step of `now`."""
        self.read = CachedParser(self._read)
        self.aliases, self._has_new_aliases = Aliases(), False
        self.load({"classes": {}})

    @property
    def rate_in_labels(self) -> float:
        """Halvings for each label. In a steady stream, the weights add up to a half-life / ln 2."""
        return 1 / max(float(self.weights.sum()) * math.log(2), 1) if self.is_timed else self.rate

    @property
    def warming_up(self) -> bool:
        return bool(
            np.count_nonzero((self.labels + self.descriptions)[self.order] >= self.min_labels) < 2
        )

    @property
    def descriptions(self) -> Any:
        """By slot: whether its class has one."""
        return (
            np.array([class_key(name) in self._described for name in self.names])
            if self._described
            else 0
        )

    @property
    def stored_names(self) -> list[str]:
        """By slot. They are `names`, unless the config has yet to follow a rename."""
        if not self._stored_as:
            return self.names
        return [self._stored_as.get(name, name) for name in self.names]

    def held(self) -> dict[str, int]:
        """The labels of each listed class."""
        return dict(zip(self.listed, self.labels[self.order].tolist(), strict=True))

    def _read(self, label: object) -> str:
        """A label as text; empty if there is none."""
        name = label_text(label)
        for problem in self.undeclared([name]).values():
            raise InputError(problem)
        return name

    def undeclared(self, labels: Sequence[str]) -> dict[str, str]:
        """Those of these labels that the config leaves out, each with a message that says so."""
        return {
            label: unknown(label, "a declared class", self.declared.values())
            for label in (set(labels) if self.declared else ())
            if label and class_key(self._as_listed(label)) not in self.declared
        }

    def surplus(self, labels: Sequence[str]) -> set[str]:
        """Those of these labels that there is no room for."""
        if len(self.listed) + len(labels) <= limits.CLASSES:
            return set()
        known = self.keys()
        for label in dict.fromkeys(labels):
            if label and len(known) < limits.CLASSES:
                known.add(class_key(label))
        return {label for label in set(labels) if label and class_key(label) not in known}

    def keys(self) -> set[str]:
        """Those of the classes that are listed or have labels."""
        names, slots = self.stored_names, np.flatnonzero(self.labels).tolist()
        return {class_key(names[slot]) for slot in {*self.order.tolist(), *slots}}

    def slot(self, label: str) -> int:
        """The slot of a label's class, or −1 if it has none."""
        return self._slots.get(class_key(label), -1)

    def slots_of(self, labels: Sequence[str]) -> Ints:
        slots = {label: self.slot(label) for label in set(labels)}
        return np.array([slots[label] for label in labels], np.int64)

    def normalised(self, labels: Sequence[str]) -> list[str]:
        """Each label as its class is written."""
        names = {one: self.names[slot] for one in set(labels) if (slot := self.slot(one)) >= 0}
        return [names.get(label, label) for label in labels]

    def settle(self, times: Sequence[float]) -> list[float]:
        """The times at which to `add` labels that were given at these, and later to remove them."""
        if not self.is_timed:
            return list(times)
        return self._timing.settle(times, self.now / 1000, 1 / self.rate / 1000, self.clock)

    def add(
        self, labels: Sequence[str], times: Sequence[float] = (), weights: Floats | None = None
    ) -> Labels:
        """Count labels, each one tick after the last. Only a half-life in time needs `times`."""
        try:
            slots = np.array([*map(self._held.__getitem__, labels)], np.int64)
        except KeyError:
            slots = self._slots_for(labels)
        self.clock += len(labels)
        before, stamps = self.now, self._stamps(times) if self.is_timed else _NO_TICKS
        self.now = int(stamps.max(initial=before)) if self.is_timed else self.clock
        if self.rate:
            self.weights *= 2.0 ** ((before - self.now) * self.rate)
        return self._count(slots, _NO_TICKS, stamps, weights)

    def remove(
        self,
        labels: Sequence[str],
        ticks: Sequence[int],
        times: Sequence[float],
        weights: Floats | None = None,
    ) -> Labels:
        """Take away what is left of labels that were counted at these ticks and times."""
        slots = np.array([self._slots[class_key(label)] for label in labels], np.int64)
        removed = self._count(slots, np.array(ticks, np.int64), self._stamps(times), weights)
        self.weights[(self.weights < 0) | (self.labels == 0)] = 0
        self._arrange()
        return removed

    def add_totals(self, labels: Ints, weights: Floats) -> None:
        """Add so many labels of each slot, or erase them. A class left empty loses its name."""
        self.labels += labels
        self.weights = np.where(self.labels > 0, np.maximum(self.weights + weights, 0), 0)
        self.version += int(np.abs(labels).sum())
        unused = np.flatnonzero(self.labels + self.descriptions == 0)
        for slot in unused if not self.declared else ():
            del self._slots[class_key(self.names[slot])]
            self.names[slot] = f"(erased {self.version} {slot})"
        self._changed = True
        self._arrange()

    def slot_for(self, name: str) -> int:
        """The slot of a class, which is given one if it has none."""
        return int(self._slots_for([name])[0])

    def rename(self, slot: int, name: str) -> None:
        """Give a slot another name, which it takes from any empty slot that has it."""
        names = list(self.stored_names)
        if (other := self.slot(name)) >= 0 and class_key(names[other]) == class_key(name):
            names[other] = f"(unused {other})"
        names[slot] = name
        self.version += int(self.labels[slot])
        self._name_slots(names)
        self._changed = True
        self._list_known()

    def move(self, source: int, target: int | None, labels: int, weight: float) -> None:
        """Give so many of one slot's labels to another, or with None to none."""
        for slot, sign in ((source, -1), (target, 1))[: 1 + (target is not None)]:
            self.labels[slot] += sign * labels
            left = float(self.weights[slot]) + sign * weight
            self.weights[slot] = max(left, 0) if self.labels[slot] else 0
        self.version += int(labels)
        self._changed = True
        self._arrange()

    def record(self, changes: list[ClassChange]) -> None:
        """Take these as all the changes that the classes have been through."""
        self.aliases, self._has_new_aliases = Aliases(msgspec.json.encode(changes)), True
        self._name_slots(self.stored_names)
        self._changed = True
        self._list_known()

    def refuse_undeclared(self, leaving: Iterable[str] = ()) -> None:
        """Raise if there are labels of a class that is neither declared nor about to leave."""
        if not self.declared:
            return
        allowed = self.declared.keys() | set(map(class_key, leaving))
        for name, count in zip(self.names, self.labels.tolist(), strict=True):
            if count and class_key(name) not in allowed:
                raise UndeclaredClassError(
                    f"the stored model has {count:,} labels of the class {quote(name)}, which the "
                    "config leaves out; put it back, or change the model with `streamnb classes "
                    "rename`, `merge` or `drop`"
                )

    def _as_listed(self, label: str) -> str:
        return self.names[slot] if self._stored_as and (slot := self.slot(label)) >= 0 else label

    def _stamps(self, times: Sequence[float]) -> Ints:
        return (np.array(times) * 1000).astype(np.int64) if self.is_timed else _NO_TICKS

    def _count(self, slots: Ints, ticks: Ints, stamps: Ints, weights: Floats | None) -> Labels:
        counted, clocks = np.empty((len(slots), 3)), (self.clock, self.now, self.rate)
        given = ticks, stamps, _NO_WEIGHTS if weights is None else weights
        held = _tally((self.labels, self.weights), slots, given, clocks, counted)
        self.version += len(slots)
        self._changed = True
        if len(self.order) < held or (self._described and not self.declared):
            self._arrange()
        return counted

    def _slots_for(self, labels: Sequence[str]) -> Ints:
        slots: dict[str, int] = {}
        for label in (distinct := dict.fromkeys(labels)):
            slot = self.slot(label)
            if slot < 0:
                slot = self._open_slot(label, coming=distinct)
            elif not (self.labels[slot] or self.declared or slot in slots.values()):
                self.names[slot] = label
            slots[label] = slot
        if len(self._held) < 4 * limits.CLASSES:
            self._held |= slots
        return np.array([slots[label] for label in labels], np.int64)

    def _open_slot(self, name: str, coming: Iterable[str]) -> int:
        slot = self.slots
        if slot >= limits.CLASSES:  # Classes that have left keep their slots until then.
            free = set(np.flatnonzero(self.labels + self.descriptions == 0).tolist()) - set(
                map(self.slot, coming)
            )
            slot = min(free, default=slot)
        if slot == self.slots:
            self.names.append(name)
            self.slots += 1
            self.labels, self.weights = grown(self.labels, slot + 1), grown(self.weights, slot + 1)
        self._slots.pop(class_key(self.names[slot]), None)
        self._slots[class_key(name)] = slot
        self.names[slot] = name
        self._changed = True
        return slot

    def _arrange(self) -> None:
        counted = sorted(
            np.flatnonzero(self.labels + self.descriptions).tolist(), key=self.names.__getitem__
        )
        order = [self._slots[key] for key in self.declared] or counted
        self.order = np.array(order, np.int64)
        self.listed, self._held = [self.names[slot] for slot in order], {}

    def load(self, tables: Tables) -> None:
        if CHANGES in tables and (changes := tables[CHANGES][SUMMARY]) != self.aliases.row:
            self.aliases = Aliases(changes)
        if "classes" not in tables:
            return
        row = read_classes(tables["classes"])
        self.version, self.clock, self._timing = row.version, row.clock, row.timing
        self.now = row.latest if self.is_timed else row.clock
        self.labels = np.array(row.labels, np.int64)
        self.weights = np.array(row.weights, np.float64)
        self._changed, self.slots = False, len(row.names)
        self._name_slots(row.names)
        self._list_known()
        if self.is_strict:
            self.refuse_undeclared()

    def _name_slots(self, names: list[str]) -> None:
        self.names = [self.declared.get(class_key(name), name) for name in names]
        self._slots = {class_key(name): slot for slot, name in enumerate(names)}
        self._stored_as, self._held = {}, {}

    def _list_known(self) -> None:
        """Give a slot to each class that the config names.

        Workers may be running when one is renamed. Their costs go by the former name, as do those
        who read their answers, so they keep to it until they are started with the new config.
        """
        for key, name in (known := self.declared or self._described).items():
            if key in self._slots:
                continue
            now = self.aliases.current(name)
            if not now or class_key(now) in known or self._as_listed(now) in self._stored_as:
                now = name
            if (slot := self.slot(now)) < 0:
                slot = self._open_slot(now, coming=known)
            if now != name:
                self._stored_as[name] = self.names[slot]
                self.names[slot], self._slots[key] = name, slot
        self._arrange()

    def emptied(self) -> Tables:
        """The same classes at the same time, with no labels, as a store would keep them."""
        return self._rows(0, [0] * self.slots, [0.0] * self.slots)

    def changes(self) -> Tables:
        changed, self._changed = self._changed, False
        has_new_aliases, self._has_new_aliases = self._has_new_aliases, False
        rows = self.whole_rows() if changed else {}
        return rows if has_new_aliases else {name: rows[name] for name in rows if name != CHANGES}

    def whole_rows(self) -> Tables:
        aliases = {CHANGES: {SUMMARY: self.aliases.row}} if self.aliases else {}
        return self._rows(self.version, self.labels.tolist(), self.weights.tolist()) | aliases

    def _rows(self, version: int, labels: list[int], weights: list[float]) -> Tables:
        timed = self.now * self.is_timed, self._timing
        row = ClassesRow(version, self.clock, self.stored_names, labels, weights, *timed)
        return {"classes": {SUMMARY: msgspec.json.encode(row)}}


class _OwnRate:
    """The classes, for a table that decays at a rate of its own and by the label."""

    def __init__(self, classes: Classes, rate: float) -> None:
        self._classes, self.rate = classes, rate

    def __getattr__(self, name: str) -> object:
        return getattr(self._classes, "clock" if name == "now" else name)


def with_rate(classes: Classes, rate: float) -> Classes:
    return cast(Classes, _OwnRate(classes, rate))


@kernel
def _tally(sums: tuple[Ints, Floats], slots: Ints, given: Any, clocks: Any, into: Labels) -> int:
    """Take away labels that were counted at `ticks`; with none, add them up to the `clock`.

    Their age is told by `stamps`, or with none by their ticks. Returns how many classes have
    labels.
    """
    ticks, stamps, weights = given
    (labels, totals), (clock, now, rate), sign = sums, clocks, -1 if len(ticks) else 1
    for event, slot in enumerate(slots):
        tick = ticks[event] if len(ticks) else clock + 1 - len(slots) + event
        age = now - (stamps[event] if len(stamps) else tick)
        weight = sign * 2.0 ** -min(age * rate, MOST_HALVINGS) if rate else sign
        weight *= weights[event] if len(weights) else 1.0
        into[event, CLASS], into[event, WEIGHT], into[event, TICK] = slot, weight, tick
        labels[slot] += sign
        totals[slot] += weight
    return int(np.count_nonzero(labels))
