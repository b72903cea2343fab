"""From a file to the id, features and classes that its config should have."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice

from streamnb.checks.check import Check
from streamnb.config import EventsSection
from streamnb.errors import InputError, nearest, quote
from streamnb.fields.labels_seen import doubts
from streamnb.fields.paths import field_values
from streamnb.fields.values import fold
from streamnb.inference.columns import Column, as_number, describe
from streamnb.inference.exports import find_label, is_bookkeeping
from streamnb.inference.notation import make_plain
from streamnb.inference.sample import Sample, class_of
from streamnb.inference.vetting import Vetting
from streamnb.transports.files import Progress, Reader, ReadOptions
from streamnb.transports.files.fields import Fields, leaves, parse_object
from streamnb.transports.files.paths import Location

_MOST_FIELDS = 2_000


@dataclass
class Proposal:
    """The config that `init` suggests, with its reasons."""

    file: str
    flags: str
    """The reading flags that later commands need as well."""
    records: int
    sampled: int
    label: str
    classes: dict[str, int]
    """With their counts, the commonest first."""
    id: str | None = None
    drifts: bool = False
    features: list[Column] = field(default_factory=list)
    left_out: list[Column] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)


def propose(
    path: Location, label: str | None, options: ReadOptions, progress: Progress | None = None
) -> Proposal:
    fields = Fields(required=[label] if label else [])
    with closing(Reader(path, options, fields, progress)) as reader:
        batches = reader.read()
        first = list(islice(batches, 2))  # The reader may refuse a short file at its end.
        events = (parse_object(value) for records in first for value in records.values)
        label = find_label(next(filter(None, events), {"label": None}), label)
        sample = Sample(chain(first, batches), label)
        proposal = _proposed(reader, sample, label, options)
        _vet(proposal, Vetting(sample, proposal.features), reader)
    return proposal


def _proposed(reader: Reader, sample: Sample, label: str, options: ReadOptions) -> Proposal:
    names = Counter(name for event in sample.events for name, _ in leaves(event) if name)
    try:
        _check_label(sample, label, list(names), is_table=reader.separator is not None)
        counts = sample.labels.counts.most_common()
        classes = {sample.spellings[name]: count for name, count in counts}
        proposal = Proposal(
            reader.name, options.flags(), sample.records, len(sample.events), label, classes
        )
        commonest = dict(names.most_common(_MOST_FIELDS))
        wanted = [name for name in names if name in commonest and name != label]
        wanted = [name for name in wanted if not is_bookkeeping(name, label, names)]
        proposal.warnings += make_plain(sample.events, wanted, options, reader.separator)
        columns = (describe(n, field_values(sample.events, n), sample.numbers) for n in wanted)
        _choose(proposal, list(columns))
    except InputError as error:
        raise InputError(f"{reader.name}: {error}") from None
    if len(names) > _MOST_FIELDS:
        proposal.warnings.append(f"only the {_MOST_FIELDS:,} commonest fields were looked at")
    if sample.bad:
        proposal.warnings.append(
            f"{sample.bad:,} record(s) will be rejected; the first: {sample.first_problem}"
        )
    proposal.warnings += doubts(classes)
    if len(classes) == 1:
        proposal.warnings.append("there is only one class, and a model needs two")
    elif len(classes) > max(10, sample.labels.counts.total() / 2):
        proposal.warnings.append(f"most values of {quote(label)} occur once, unlike a label's")
    return proposal


def _vet(proposal: Proposal, vetting: Vetting, reader: Reader) -> None:
    vetting.find_codes(proposal.features)
    proposal.checks += [*vetting.leaks(proposal.features), *vetting.order()]
    proposal.left_out += [column for column in proposal.features if column.leaks]
    proposal.features = [column for column in proposal.features if not column.leaks]
    proposal.checks += vetting.duplicates(proposal.features, reader)
    proposal.drifts = vetting.drifts


def _check_label(sample: Sample, label: str, names: list[str], *, is_table: bool) -> None:
    if not sample.events:
        raise InputError(
            f"no record can be read; {sample.first_problem}" if sample.bad else "it has no records"
        )
    if not sample.labels.counts and label not in names:
        raise InputError(
            f"no record has the field {quote(label)}; the nearest is {quote(nearest(label, names))}"
        )
    if not sample.labels.counts:
        raise InputError(f"no record has a label in {quote(label)}")
    if is_table and _lacks_header(sample, label, names):
        raise InputError(
            f"{quote(label)} is a label, so the first row seems to be data and not a header; "
            "name the columns with --columns"
        )


def _lacks_header(sample: Sample, label: str, names: list[str]) -> bool:
    """A yes-or-no column may well be named after one of its own values, so that is not enough."""
    as_label, others = sample.labels.counts[class_of(label)], [n for n in names if n != label]
    if as_label and any(_is_own_value(name, sample) for name in others):
        return True
    sentences = (len(name) > 40 or len(name.split()) > 2 for name in others)
    numbers = (as_number(name) is not None for name in names)
    is_common = as_label > max(1, sample.records / 20)
    return bool(as_label) and (any(sentences) or (is_common and any(numbers)))


def _is_own_value(name: str, sample: Sample) -> bool:
    cells = field_values(sample.events, name)
    return any(name in cell if isinstance(cell, list) else name == cell for cell in cells)


def _choose(proposal: Proposal, columns: list[Column]) -> None:
    """Take one column as the id, and sort the rest into features and those left out."""
    defaults = EventsSection()
    ids = [column for column in columns if column.name == defaults.id]
    ids += [column for column in columns if column.identifies and fold(column.name) == defaults.id]
    ids += [column for column in columns if column.identifies]
    proposal.id = ids[0].name if ids else None
    for column in columns:
        if column.name == proposal.id:
            continue
        if fold(column.name) in (defaults.retract, defaults.labeler, defaults.labeled_at):
            column = Column(column.name, None, "it describes the label")
        (proposal.features if column.type else proposal.left_out).append(column)
        proposal.warnings += [f"{quote(column.name)} {warning}" for warning in column.warnings]
    if not proposal.features:
        reasons = [f"{quote(column.name)}: {column.why}" for column in proposal.left_out[:5]]
        raise InputError(
            f"no field can be a feature ({'; '.join(reasons) or 'it has only a label or an id'})"
        )
