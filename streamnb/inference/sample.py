"""One pass over a file: every class, and an even sample of the records."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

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


@dataclass
class Sample:
    """Some of a file's events, from which `init` infers the types."""

    events: list[dict[str, Any]] = field(default_factory=list)
    """In the file's order."""
    numbers: list[int] = field(default_factory=list)
    """Each sampled event's number in the file."""
    records: int = 0
    bad: int = 0
    first_problem: str = ""
    labels: LabelsSeen = field(default_factory=LabelsSeen)
    """The whole file's, in canonical form."""
    spellings: dict[str, str] = field(default_factory=dict)

    def count_labels(self, values: list[object], label: str) -> None:
        names = list(map(class_of, values))
        self.labels.add([name for name in names if name])
        for name, value in zip(names, values, strict=True):
            if name and name not in self.spellings:
                self.spellings[name] = label_text(value)
        if len(self.spellings) > limits.CLASSES:
            raise InputError(
                f"{quote(label)} has more than {limits.CLASSES:,} different values, which is "
                "too many classes; pass --label the field that holds the class"
            )


def class_of(value: object) -> str:
    with suppress(InputError):
        return canonical(label_text(value))
    return ""


def draw(batches: Iterable[Records], label: str) -> Sample:
    sample, kept = Sample(), Reservoir[bytes](SAMPLE_RECORDS, SAMPLE_BYTES)
    for records in batches:
        given = []
        for index, value in enumerate(records.values):
            sample.records += 1
            problem = records.problems.get(index)
            event = None if problem or len(value) > limits.EVENT_BYTES else parse_object(value)
            if event is None:
                sample.bad += 1
                problem = problem or f"record {sample.records} is too long or not a JSON object"
                sample.first_problem = sample.first_problem or problem
                continue
            given.append(lookup(event, label))
            if isinstance(given[-1], list) and len(set(map(class_of, given[-1])) - {""}) > 1:
                sample.bad += 1
                problem = f"record {sample.records} has several labels, and an event takes one"
                sample.first_problem = sample.first_problem or problem
            kept.offer(sample.records, str(given[-1]), len(value), value)
        sample.count_labels(given, label)
    for number, value in kept.in_order():
        sample.numbers.append(number)
        sample.events.append(parse_object(value) or {})
    return sample
