"""The predictions that were served, kept to be judged when a label comes and looked up later.

They are stored in blocks, apart from the entries: an event is remembered before it is scored, and
a second write to each entry would cost as much as the first.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any

import msgspec
import numpy as np
from msgspec import structs
from xxhash import xxh32_intdigest

from streamnb import limits
from streamnb.events.records import Records
from streamnb.fields.values import iso_time
from streamnb.ledger.entry import Entry
from streamnb.model.learning import Evaluation
from streamnb.model.model import Model
from streamnb.model.predictions import Predictions
from streamnb.model.risk import first_least
from streamnb.model.shares import Reason
from streamnb.model.tables.aliases import Aliases
from streamnb.model.tables.arrays import Floats, Ints, log
from streamnb.model.tables.classes import class_key
from streamnb.replica.replica import Replica
from streamnb.stores.protocol import Edit, Rows, Store

SERVED = "served"
UNFILLED = b"\0"
"""A block whose events are remembered and not yet scored."""
MOST_IN_BLOCK = 128
"""An entry points to its prediction by its block's number times this, plus its place there."""

_REASONS = 3
"""Without `output.reasons`, so many features' shares are kept. Tokens' cost ten times a score."""
_BLOCK_BYTES = 4096
"""Roughly. Each late label reads a whole block."""


class Details(msgspec.Struct, array_like=True):
    """The rest of what went out with a block's predictions."""

    model: str
    model_epoch: str
    config_hash: str
    at: float
    actions: list[str]
    """Those that are not classes."""
    owners: list[str]
    rows: bytes
    """See `_details_type`."""
    reasons: list[list[Reason]] = []
    """For each event, under `output.reasons`."""
    classes_are_actions: bool = False
    novelties: list[float | None] = []
    """For each event, if the model has vectors."""

    @property
    def table(self) -> Any:
        """Its rows as an array."""
        return np.frombuffer(self.rows, _details_type(len(self.actions)))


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
    details: Details | None = None
    """None if they were only made in a replay, or by a shadow."""
    classes: list[int] = []
    """A digest of the name of each slot's class, by which to tell if another has taken it."""

    @property
    def table(self) -> Any:
        """Its rows as an array."""
        return np.frombuffer(self.rows, row_type(len(self.slots), self.has_logs, self.weights))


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


@cache
def _details_type(actions: int) -> np.dtype[Any]:
    shares = ("owners", "<u2", (_REASONS,)), ("shares", "<f4", (_REASONS,))
    flags = [(name, "?") for name in ("went_out", "warming_up", "hides_classes")]
    return np.dtype([*flags, ("risks", "<f8", (actions,)), *shares])


def block_size(model: Model) -> int:
    classes = len(model.classes.listed) or 1
    size = 30 + 8 * (classes + len(model.spec.loss or ())) + 2 * (classes - 1) * _weights(model)
    return min(max(_BLOCK_BYTES // size, 8), MOST_IN_BLOCK)


def _weights(model: Model) -> int:
    return len(model.head.layout.pooling) if model.has_head and model.forgets else 0


def to_blocks(
    replica: Replica, batch: Records, records: list[int], made: Predictions, size: int
) -> list[bytes]:
    """The predictions of these records, as blocks of `size` each."""
    model, times = replica.model, list(map(batch.timestamps.__getitem__, records))
    weights = _weights(model)
    decisions = dict.fromkeys([None, *made.decisions])  # The first is that of a blanked row.
    places = {decision: place for place, decision in enumerate(decisions)}
    rows, start = np.empty(len(made), row_type(len(made.slots), False, weights)), min(times)
    rows["seconds"] = np.array(times) - start
    rows["decision"] = list(map(places.__getitem__, made.decisions))
    rows["probabilities"] = made.probabilities
    if weights and made.evidence is not None:
        rows["evidence"] = made.evidence[:, 1:]
    shared = (made.model_version, made.slots.tolist(), False, list(places), start)
    block = Block(*shared, b"", weights, model.head.name)
    block.rows, block.details = rows.tobytes(), _details(replica, batch, records, made)
    names = model.classes.stored_names
    block.classes = [_digest(names[slot]) for slot in block.slots]
    return [encode_block(_part(block, first, first + size)) for first in range(0, len(rows), size)]


def leading_shares(made: Predictions) -> tuple[Ints, Floats]:
    """For each event, the owners of the largest shares of its log odds, and those shares."""
    shares = np.zeros((len(made), _REASONS))
    if made.shares is not None:
        shares = (
            np.hstack([made.shares, shares]) if made.shares.shape[1] < _REASONS else made.shares
        )
    owners = np.argsort(-np.abs(shares), axis=1, kind="stable")[:, :_REASONS]
    return owners, shares[np.arange(len(made))[:, None], owners]


def as_reasons(names: list[str], owners: list[int], shares: list[float]) -> list[Reason]:
    pairs = zip(owners, shares, strict=True)
    return [Reason(names[owner], None, round(share, 4)) for owner, share in pairs if share]


def _details(replica: Replica, batch: Records, records: list[int], made: Predictions) -> Any:
    config, published = replica.config, batch.unpublished(records)
    if not (published and batch.are_served_by(config)):
        return None
    actions = list(config.loss or ())
    rows = np.zeros(len(made), _details_type(len(actions)))
    rows["went_out"] = len(published) == len(records) or np.isin(records, published)
    rows["warming_up"], rows["hides_classes"] = made.warming_up, made.known is not None
    rows["risks"] = made.risks[:, len(made.actions) - len(actions) :]
    rows["owners"], rows["shares"] = leading_shares(made)
    about = config.model.name, replica.epoch, replica.config_hash, batch.now
    return Details(
        *about,
        actions,
        replica.model.owners,
        rows.tobytes(),
        made.reasons,
        config.classes_are_actions,
        made.novelties(),
    )


def _part(block: Block, start: int, stop: int) -> Block:
    part = structs.replace(block, rows=block.table[start:stop].tobytes())
    part.decisions = _own_decisions(part)
    if details := block.details:
        rows = details.table[start:stop]
        own = structs.replace(details, rows=rows.tobytes(), reasons=details.reasons[start:stop])
        own.novelties = details.novelties[start:stop]
        if stop - start == 1 and len(own.owners) > _REASONS:  # It need not name every feature.
            own.owners, rows = [own.owners[at] for at in rows["owners"][0]], rows.copy()
            rows["owners"] = range(_REASONS)
            own.rows = rows.tobytes()
        part.details = own
    return part


def _own_decisions(block: Block) -> list[str | None]:
    """Only those that its rows have, since another may name a class of a tenant that is erased."""
    used = set(block.table["decision"].tolist())
    return [name if place in used else None for place, name in enumerate(block.decisions)]


def _digest(name: str) -> int:
    return xxh32_intdigest(class_key(name).encode(errors="surrogatepass"))


def _taken_over(block: Block, names: list[str], aliases: Aliases) -> set[int]:
    """Those of its slots that now belong to another class. `names` are the classes' by slot."""
    if len(names) < limits.CLASSES:  # Until then, no slot is given a second time.
        return set()
    former = {_digest(old): old for change in aliases.changes for old in change.old}
    return {
        slot
        for slot, then in zip(block.slots, block.classes, strict=False)
        if then != (now := _digest(names[slot]))
        and not (then in former and _digest(aliases.moved(former[then], "", 0)) == now)
    }


def block_of(entry: Entry | None) -> bytes | None:
    """The key of the block that an entry points to, if it does."""
    at = entry.served if entry else None
    return b"%d" % (at // MOST_IN_BLOCK) if isinstance(at, int) else None


def _read_blocks(store: Store, pointers: Iterable[int | bytes | None]) -> Rows:
    numbers = {at // MOST_IN_BLOCK for at in pointers if isinstance(at, int)}
    return store.rows(SERVED, [b"%d" % number for number in numbers])


def _decoded(stored: Rows) -> dict[int, Block]:
    return {int(key): _decode(row) for key, row in stored.items() if row not in (b"", UNFILLED)}


def detach(store: Store, entries: Collection[Entry]) -> None:
    """Give these entries their predictions to hold themselves, as their blocks are about to go."""
    blocks = _decoded(_read_blocks(store, (entry.served for entry in entries)))
    for entry in entries:
        if isinstance(entry.served, int):
            number, place = divmod(entry.served, MOST_IN_BLOCK)
            block = blocks.get(number)
            is_wanted = block and block.details and not entry.answer
            entry.served = (
                encode_block(_part(block, place, place + 1)) if block and is_wanted else None
            )


def without(store: Store, pointers: list[int]) -> Edit:
    """The edit that blanks these predictions. A block that is still to be filled never will be."""
    blocks = _decoded(stored := _read_blocks(store, pointers))
    for number, place in (divmod(at, MOST_IN_BLOCK) for at in pointers):
        if block := blocks.get(number):
            block.rows = _blanked(block.table, place)
            block.decisions = _own_decisions(block)
            if details := block.details:
                details.rows = _blanked(details.table, place)
                details.reasons[place : place + 1] = [[]] if details.reasons else []
                details.novelties[place : place + 1] = [None] if details.novelties else []
    rows = {key: encode_block(blocks[int(key)]) if int(key) in blocks else b"" for key in stored}
    return Edit({SERVED: stored}, rows={SERVED: rows}) if stored else Edit()


def _blanked(rows: Any, place: int) -> bytes:
    return b"".join([rows[:place].tobytes(), bytes(rows.itemsize), rows[place + 1 :].tobytes()])


def as_served(
    store: Store, names: list[str], aliases: Aliases, entry: Entry
) -> dict[str, Any] | None:
    """An entry's prediction as it went out, if it did. `names` are the classes' by slot."""
    if entry.answer:
        return msgspec.json.decode(entry.answer, type=dict)
    detach(store, [entry := structs.replace(entry)])
    block = _decode(entry.served) if isinstance(entry.served, bytes) else None
    if not (block and (details := block.details)) or max(block.slots, default=-1) >= len(names):
        return None
    [row], [rest], gone = block.table, details.table, _taken_over(block, names, aliases)
    names = [f"(removed {slot})" if slot in gone else name for slot, name in enumerate(names)]
    pairs = zip(block.slots, row["probabilities"].tolist(), strict=True)
    chances = {names[slot]: chance for slot, chance in pairs if chance or not rest["hides_classes"]}
    risks = dict(zip(details.actions, rest["risks"].tolist(), strict=True))
    if details.classes_are_actions or not risks:
        risks = {name: 1 - chance for name, chance in chances.items()} | risks
    features = as_reasons(details.owners, rest["owners"].tolist(), rest["shares"].tolist())
    answer = {
        "status": "warming_up" if rest["warming_up"] else "ok",
        "predicted": first_least(list(chances), -np.array([list(chances.values())]))[0],
        "decision": block.decisions[row["decision"]],
        "probabilities": chances,
        "risks": risks,
        "model": details.model,
        "model_epoch": details.model_epoch,
        "model_version": block.model_version,
        "reasons": msgspec.to_builtins(details.reasons[0] if details.reasons else features),
        "decided_at": iso_time(details.at),
        "config_hash": details.config_hash,
    }
    if details.novelties:
        answer["novelty"] = details.novelties[0]
    if choice := entry.own and entry.decided:
        answer |= {"decision": choice.decision, "propensity": choice.propensity}
        answer |= {"explored": True, "instead_of": choice.instead_of} if choice.instead_of else {}
    return answer if rest["went_out"] else None


def recall(
    store: Store, model: Model, served: Mapping[int, int | bytes], amounts: Floats
) -> list[Evaluation]:
    """Fetch the predictions for some changes: by a pointer, or given as a block of one.

    A prediction is left out if it was never stored, as after a crash.
    """
    blocks = _decoded(_read_blocks(store, served.values()))
    alike: dict[tuple[Any, ...], list[tuple[int, Block, int]]] = defaultdict(list)
    for change, at in served.items():
        number, place = divmod(at, MOST_IN_BLOCK) if isinstance(at, int) else (-1, 0)
        if block := blocks.get(number) if isinstance(at, int) else _decode(at):
            kind = (block.has_logs, block.weights, block.layout == model.head.name)
            alike[*kind, *block.slots, *block.classes].append((change, block, place))

    recalled = []
    for (has_logs, weights, is_current, *_), found in alike.items():
        slots, classes = (first := found[0][1]).slots, model.classes
        is_lost = max(slots, default=-1) >= classes.slots  # The store has lost that class since.
        if is_lost or _taken_over(first, classes.stored_names, classes.aliases):
            continue
        size = (dtype := row_type(len(slots), has_logs, weights)).itemsize
        data = b"".join([block.rows[at * size : (at + 1) * size] for _, block, at in found])
        rows, changes = np.frombuffer(data, dtype), [change for change, *_ in found]
        blocks_of = [block for _, block, _ in found]
        decisions = [b.decisions[at] for b, at in zip(blocks_of, rows["decision"], strict=True)]
        made = _predictions(model, slots, rows, decisions, amounts[changes])
        if weights and slots and is_current:
            made.evidence = np.pad(rows["evidence"].astype(np.float32), [(0, 0), (1, 0), (0, 0)])
        recalled.append(Evaluation(changes, made))
    return recalled


def _as_now_named(
    model: Model, slots: list[int], probabilities: Floats, decisions: list[str | None]
) -> tuple[Floats, list[str | None]]:
    """So that a prediction from before a rename or a merge is not taken for a wrong one."""
    classes, probabilities = model.classes, probabilities.copy()
    for column, slot in enumerate(slots):
        now = classes.slot(classes.aliases.current(classes.stored_names[slot]))
        if now != slot and now in slots:
            probabilities[:, slots.index(now)] += probabilities[:, column]
            probabilities[:, column] = 0
    if model.spec.classes_are_actions:
        names = [classes.aliases.current(one or "") or one or "" for one in decisions]
        decisions = [name or None for name in classes.normalised(names)]
    return probabilities, decisions


def _predictions(
    model: Model, slots: list[int], rows: Any, decisions: list[str | None], amounts: Floats
) -> Predictions:
    classes, probabilities = [model.classes.names[slot] for slot in slots], rows["probabilities"]
    if model.classes.aliases:
        probabilities, decisions = _as_now_named(model, slots, probabilities, decisions)
    actions, weighed = [*classes, *model.loss.fixed], probabilities
    if not model.spec.classes_are_actions:  # Its columns are the classes of the present config.
        by_slot = np.zeros((len(rows), model.classes.slots))
        by_slot[:, slots] = probabilities
        actions, weighed = model.loss.actions, by_slot[:, model.classes.order]
    numbers = log(probabilities), probabilities, model.loss.risks(weighed, amounts)
    answers = first_least(classes, -probabilities), decisions, np.zeros(len(rows), np.bool_), 0
    return Predictions(classes, np.array(slots, np.int64), actions, *(numbers + answers))
