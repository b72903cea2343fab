"""What a batch means to one model: each record's feature values, and the part that it plays."""

import numpy as np
from msgspec import Struct

from streamnb import limits
from streamnb.errors import quote
from streamnb.events.batch import Batch
from streamnb.events.rejects import Rejects
from streamnb.fields.parsing import Problems
from streamnb.model.inputs import Inputs
from streamnb.model.naive_bayes import Model

_ADVICE = "add a [feedback] section to the config"


class Features(Struct, frozen=True):
    """A batch's inputs, and its records by their part. Each record is in just one of the four."""

    inputs: Inputs
    labelled: list[int]
    """Events that come with their label."""
    unlabelled: list[int]
    """Events that ask for a prediction."""
    feedback: list[int]
    """Records that only speak of an id's label. One with no label is a retraction."""
    rejects: Rejects


def read_features(batch: Batch, model: Model, *, feedback: bool) -> Features:
    """Read and tokenise every value, once, and refuse the records that the model cannot use."""
    problems: Problems = {}
    inputs, labels = model.read(batch.events, problems), batch.labels
    rejects = Rejects(batch.rejects)
    rejects.add("bad_value", problems)
    rejects.add("unknown_label", _by_record(labels, model.classes.undeclared(labels)))

    fieldless, only_labels = model.fieldless(batch.events), set[int]()
    if feedback:
        bare = np.flatnonzero(~model.present(inputs).any(axis=1)).tolist()
        only_labels = batch.retractions | {i for i in bare if labels[i] and i not in batch.nameless}
        nameless = batch.retractions & batch.nameless
        rejects.add("bad_value", dict.fromkeys(nameless, "a retraction needs the id of its event"))
    else:
        off = dict.fromkeys(batch.retractions, f"to retract labels, {_ADVICE}")
        for index in fieldless.keys() - off.keys():
            if labels[index]:
                off[index] = f"{fieldless[index]}; to label earlier events by id, {_ADVICE}"
        rejects.add("feedback_off", off)
    rejects.add("no_features", {i: fieldless[i] for i in fieldless.keys() - only_labels})

    unusable = model.loss.unusable(inputs.amounts)
    rejects.add(
        "bad_value", {i: unusable[i] for i in unusable.keys() - only_labels if not labels[i]}
    )
    accepted = [label for i, label in enumerate(labels) if i not in rejects] if rejects else labels
    surplus = {label: no_room_for(label) for label in model.classes.surplus(accepted)}
    rejects.add("unknown_label", _by_record(labels, surplus))

    role = np.fromiter(map(bool, labels), np.int8, len(labels))
    role[list(only_labels)], role[list(rejects)] = 2, 3
    unlabelled, labelled, statements = (np.flatnonzero(role == n).tolist() for n in range(3))
    return Features(inputs, labelled, unlabelled, statements, rejects)


def no_room_for(label: str) -> str:
    return f"{quote(label)} would be a new class, and a model has at most {limits.CLASSES:,}"


def _by_record(labels: list[str], problems: dict[str, str]) -> Problems:
    return {i: problems[y] for i, y in enumerate(labels) if y in problems} if problems else {}
