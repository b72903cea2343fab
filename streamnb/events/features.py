"""What a batch means to one model: each record's feature values, and the part that it plays."""

import numpy as np
from msgspec import Struct

from streamnb import limits
from streamnb.errors import quote
from streamnb.events.batch import Batch
from streamnb.events.rejects import Rejects
from streamnb.fields.parsing import BadValues, Problems, by_event
from streamnb.fields.paths import Event
from streamnb.model.inputs import Inputs
from streamnb.model.model import Model
from streamnb.model.tables.aliases import Aliases
from streamnb.model.tables.scopes import scope_of

_ADVICE = "add a [feedback] section to the config"


class Features(Struct, frozen=True):
    """A batch's inputs, and its records by their part. Each record is in just one of the five."""

    inputs: Inputs
    events: list[Event]
    """What the inputs were read from: the batch's events, less the values that are ignored."""
    ignored: dict[int, list[str]]
    """By record: the fields whose bad values were taken as missing."""
    unlabelled: list[int]
    """Events that ask for a prediction."""
    labelled: list[int]
    """Events that come with their label."""
    feedback: list[int]
    """Records that only speak of an id: its label, a retraction, or the decision served."""
    skipped: list[int]
    rejects: Rejects
    labels: list[str]
    """Each record's class as it is now named. It is empty for no label, and for a dropped class."""
    revision: int
    """How many changes the classes had then been through."""


def read_features(batch: Batch, model: Model) -> Features:
    """Read and tokenise every value, and refuse the records that the model cannot use."""
    labels, rejects = batch.labels, Rejects(batch.rejects)
    current = _current_labels(batch, model.classes.aliases)
    events, inputs, ignored, problems = _read(batch, model)
    rejects.add("bad_value", by_event(problems))
    rejects.add("unknown_label", _by_record(current, model.classes.undeclared(current)))

    fieldless, only_labels = model.fieldless(events), set[int]()
    if batch.has_ledger:
        bare = np.flatnonzero(~model.present(inputs).any(axis=1)).tolist()
        only_labels = batch.retractions | batch.decisions.keys()
        only_labels.update(i for i in bare if labels[i] and i not in batch.nameless)
        nameless = batch.retractions & batch.nameless
        rejects.add("bad_value", dict.fromkeys(nameless, "a retraction needs the id of its event"))
        nameless = batch.feedback & batch.nameless
        rejects.add("bad_value", dict.fromkeys(nameless, "feedback needs the id of its event"))
    else:
        off = dict.fromkeys(batch.retractions, f"to retract labels, {_ADVICE}")
        for index in fieldless.keys() - off.keys():
            if labels[index]:
                off[index] = f"{fieldless[index]}; to label earlier events by id, {_ADVICE}"
        rejects.add("feedback_off", off)
    rejects.add("no_features", {i: fieldless[i] for i in fieldless.keys() - only_labels})

    unusable = by_event(model.loss.unusable(inputs.amounts))
    asking = [i for i in unusable.keys() - only_labels if not labels[i]]
    rejects.add("bad_value", {i: unusable[i] for i in asking})
    refused = batch.skipped | rejects.keys()
    accepted = [one for i, one in enumerate(current) if i not in refused] if refused else current
    surplus = {label: no_room_for(label) for label in model.classes.surplus(accepted)}
    rejects.add("unknown_label", _by_record(current, surplus))
    rejects = Rejects({i: batch.damaged.get(i, rejects[i]) for i in rejects.keys() - batch.skipped})

    # Each record's part is its place among the five, and most are one of the first two.
    role, parts = [1 if label else 0 for label in labels], [list[int]() for _ in range(5)]
    for part, records in enumerate((only_labels, batch.skipped, rejects), 2):
        for record in records:
            role[record] = part
    for record, part in enumerate(role):
        parts[part].append(record)
    unlabelled, labelled, statements, skipped, _ = parts
    ignored = {record: fields for record, fields in ignored.items() if role[record] < 3}
    roles = unlabelled, labelled, statements, skipped, rejects
    return Features(inputs, events, ignored, *roles, current, len(model.classes.aliases))


def _current_labels(batch: Batch, aliases: Aliases) -> list[str]:
    changed = {label for label in set(batch.labels) if label in aliases} if aliases else ()
    if not changed:
        return batch.labels
    labels, records = list(batch.labels), batch.records
    for i in (i for i, label in enumerate(labels) if label in changed):
        tenant = scope_of(batch.tenants[i]) if batch.tenants and batch.tenants[i] else ""
        labels[i] = aliases.current(labels[i], tenant, records.origins[i], records.timestamps[i])
    return labels


def _read(
    batch: Batch, model: Model
) -> tuple[list[Event], Inputs, dict[int, list[str]], BadValues]:
    """See `Features` for the first three. Last come the bad values that are not ignored."""
    problems = dict(batch.bad_values)
    events = list(model.with_vectors(batch.events)) if model.meanings else batch.events
    inputs = model.read(events, problems)
    ignored: dict[int, list[str]] = {}
    for record, field in (one for one in problems if one[0] in batch.lenient):
        ignored.setdefault(record, []).append(field)
    if ignored:
        events = list(events)
        problems = {at: why for at, why in batch.bad_values.items() if at[0] not in ignored}
        for record, fields in ignored.items():
            events[record] = {**events[record], **dict.fromkeys(fields)}
        inputs = model.read(events, problems)
    if batch.weights:
        inputs = inputs.weighted([batch.weights.get(record, 1.0) for record in range(len(events))])
    return events, inputs, ignored, problems


def no_room_for(label: str) -> str:
    return (
        f"{quote(label)} would be a new class, and a model has at most {limits.CLASSES:,}; "
        "`streamnb classes drop` makes room"
    )


def _by_record(labels: list[str], problems: dict[str, str]) -> Problems:
    return {i: problems[y] for i, y in enumerate(labels) if y in problems} if problems else {}
