"""One pass over a file: every class, and an even sample of the records."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from streamnb import limits
from streamnb.checks.reservoir import Reservoir
from streamnb.errors import InputError, quote
from streamnb.fields.labels_seen import LabelsSeen
from streamnb.fields.paths import lookup
from streamnb.fields.values import canonical, label_text
from streamnb.transports.files.fields import parse_object
from streamnb.transports.files.records import Records

SAMPLE_RECORDS = 5_000
SAMPLE_BYTES = 8 << 20


class Sample:
    """Some of a file's events, from which `init` infers the types."""

    def __init__(self, batches: Iterable[Records], label: str) -> None:
        self.label, self.records, self.bad, self.first_problem = label, 0, 0, ""
        self.labels, self.spellings = LabelsSeen(), dict[str, str]()
        """The whole file's labels in canonical form, and how each was first written."""
        self._kept = Reservoir[bytes](SAMPLE_RECORDS, SAMPLE_BYTES)
        for records in batches:
            self._count(list(self._labels_of(records)))
        kept = self._kept.in_order()
        self.events = [parse_object(value) or {} for _, value in kept]
        self.numbers = [number for number, _ in kept]
        """Each sampled event's number in the file, whose order they keep."""

    def _labels_of(self, records: Records) -> Iterator[object]:
        """Each record is offered to the sample on the way."""
        for index, value in enumerate(records.values):
            self.records += 1
            problem = records.problems.get(index)
            event = None if problem or len(value) > limits.EVENT_BYTES else parse_object(value)
            if event is None:
                self._reject(problem or f"record {self.records} is too long or not a JSON object")
                continue
            yield (given := lookup(event, self.label))
            if isinstance(given, list) and len(set(map(class_of, given)) - {""}) > 1:
                self._reject(f"record {self.records} has several labels, and an event takes one")
            self._kept.offer(self.records, str(given), len(value), value)

    def _reject(self, problem: str) -> None:
        self.bad, self.first_problem = self.bad + 1, self.first_problem or problem

    def _count(self, labels: list[object]) -> None:
        names = list(map(class_of, labels))
        self.labels.add([name for name in names if name])
        for name, value in zip(names, labels, strict=True):
            if name and name not in self.spellings:
                self.spellings[name] = label_text(value)
        if len(self.spellings) > limits.CLASSES:
            raise InputError(
                f"{quote(self.label)} has more than {limits.CLASSES:,} different values, which is "
                "too many classes; pass --label the field that holds the class"
            )


def class_of(value: object) -> str:
    with suppress(InputError):
        return canonical(label_text(value))
    return ""
