"""The predictions that were served, kept so that each can be judged when its label comes.

They are stored in blocks, apart from the entries: an event is remembered before it is scored, and
a second write to each entry would cost as much as the first.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamnb.model.learning import Evaluation
from streamnb.model.model import Model
from streamnb.model.predictions import Predictions
from streamnb.model.risk import first_least
from streamnb.model.tables.arrays import Floats, log
from streamnb.stores.protocol import Store

SERVED = "served"
UNFILLED = b"\0"
"""A block whose events are remembered and not yet scored."""
MOST_IN_BLOCK = 128
"""An entry points to its prediction by its block's number times this, plus its place there."""

_BLOCK_BYTES = 2048
"""Roughly. Each late label reads a whole block."""


class Block(msgspec.Struct, array_like=True):
    """The predictions of some events that were scored together."""

    model_version: int
    slots: list[int]
    has_logs: bool
    """Whether the log posterior is there too, as it was for the calibration of formats 1 and 2."""
    decisions: list[str | None]
    start: float
    rows: bytes
    """See `row_type`."""
    weights: int = 0
    """If the evidence was kept, how many numbers each class has in a row."""
    layout: str = ""
    """The head's name for those numbers."""


class Recalled(NamedTuple):
    """Served predictions, and when the event of each change was made."""

    evaluations: list[Evaluation]
    times: dict[int, float]


_decode = msgspec.msgpack.Decoder(Block).decode
encode_block = msgspec.msgpack.Encoder().encode


@cache
def row_type(classes: int, has_logs: bool, weights: int = 0) -> np.dtype[Any]:
    """Seconds from the block's start, the decision's place in its list, and the posterior.

    Last comes any evidence: each class's less the first's.
    """
    floats = [("probabilities", "<f8", (classes,)), ("logs", "<f8", (classes * has_logs,))]
    evidence = ("evidence", "<f2", (max(classes - 1, 0), weights))
    return np.dtype([("seconds", "<f4"), ("decision", "<u2"), *floats, evidence])


def block_size(model: Model) -> int:
    classes = len(model.classes.listed) or 1
    size = 8 * classes + 2 * (classes - 1) * _weights(model)
    return min(max(_BLOCK_BYTES // size, 8), MOST_IN_BLOCK)


def _weights(model: Model) -> int:
    return len(model.head.layout.pooling) if model.has_head and model.forgets else 0


def to_blocks(model: Model, made: Predictions, times: Sequence[float], size: int) -> list[bytes]:
    """Predictions as blocks of `size` each."""
    weights = _weights(model)
    places = {decision: place for place, decision in enumerate(set(made.decisions))}
    rows, start = np.empty(len(made), row_type(len(made.slots), False, weights)), min(times)
    rows["seconds"] = np.array(times) - start
    rows["decision"] = list(map(places.__getitem__, made.decisions))
    rows["probabilities"] = made.probabilities
    if weights and made.evidence is not None:
        rows["evidence"] = made.evidence[:, 1:]
    shared = (made.model_version, made.slots.tolist(), False, list(places), start)
    return [
        encode_block(Block(*shared, rows[first : first + size].tobytes(), weights, model.head.name))
        for first in range(0, len(rows), size)
    ]


def recall(
    store: Store, model: Model, served: Mapping[int, int | bytes], amounts: Floats
) -> Recalled:
    """Fetch the predictions for some changes: by a pointer, or given as a block of one.

    A prediction is left out if it was never stored, as after a crash.
    """
    keys = {b"%d" % (at // MOST_IN_BLOCK) for at in served.values() if isinstance(at, int)}
    stored = store.read({SERVED: list(keys)})[1][SERVED] if keys else {}
    blocks = {int(key): _decode(row) for key, row in stored.items() if row not in (b"", UNFILLED)}
    alike: dict[tuple[Any, ...], list[tuple[int, Block, int]]] = defaultdict(list)
    for change, at in served.items():
        number, place = divmod(at, MOST_IN_BLOCK) if isinstance(at, int) else (-1, 0)
        if block := blocks.get(number) if isinstance(at, int) else _decode(at):
            kind = (block.has_logs, block.weights, block.layout == model.head.name, *block.slots)
            alike[kind].append((change, block, place))

    recalled = Recalled([], {})
    for (has_logs, weights, is_current, *slots), found in alike.items():
        if max(slots, default=-1) >= model.classes.slots:  # The store has lost that class since.
            continue
        size = (dtype := row_type(len(slots), has_logs, weights)).itemsize
        data = b"".join([block.rows[at * size : (at + 1) * size] for _, block, at in found])
        rows, changes = np.frombuffer(data, dtype), [change for change, *_ in found]
        blocks_of = [block for _, block, _ in found]
        decisions = [b.decisions[at] for b, at in zip(blocks_of, rows["decision"], strict=True)]
        starts = np.array([block.start for block in blocks_of]) + rows["seconds"]
        recalled.times.update(zip(changes, starts.tolist(), strict=True))
        made = _predictions(model, slots, rows, decisions, amounts[changes])
        if weights and slots and is_current:
            made.evidence = np.pad(rows["evidence"].astype(np.float32), [(0, 0), (1, 0), (0, 0)])
        recalled.evaluations.append(Evaluation(changes, made))
    return recalled


def _predictions(
    model: Model, slots: list[int], rows: Any, decisions: list[str | None], amounts: Floats
) -> Predictions:
    classes, probabilities = [model.classes.names[slot] for slot in slots], rows["probabilities"]
    actions, weighed = classes, probabilities
    if model.spec.loss:  # Its columns are the classes of the present config.
        by_slot = np.zeros((len(rows), model.classes.slots))
        by_slot[:, slots] = probabilities
        actions, weighed = model.loss.actions, by_slot[:, model.classes.order]
    numbers = log(probabilities), probabilities, model.loss.risks(weighed, amounts)
    answers = first_least(classes, -probabilities), decisions, np.zeros(len(rows), np.bool_), 0
    return Predictions(classes, np.array(slots, np.int64), actions, *(numbers + answers))
