"""Learning each row of a file once, however the file is sorted, trimmed or extended afterwards.

Each row that is taken in leaves a receipt. It is keyed by the file's path and by the row's id or,
where that does not name one row, by its values and by how many rows like it came before.
"""

import re
import secrets
import struct
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_64_hexdigest, xxh3_128_digest

from streamnb.config import Config
from streamnb.errors import InputError
from streamnb.events.batch import Batch
from streamnb.events.codec import Codec
from streamnb.events.features import Features
from streamnb.events.shape import batch_of
from streamnb.fields.paths import Event, field_values
from streamnb.fields.values import fold
from streamnb.ledger.entry import KEY_BYTES, encode
from streamnb.model.tables.arrays import Ints
from streamnb.positions import Row
from streamnb.stores.protocol import Edit, Rows, Store
from streamnb.transports.protocol import Run

ROWS, FILES = "file-rows", "files"

_RECEIPT = struct.Struct(">8sd")
"""The digest of a row's values, and when it was loaded."""
_HASHES = np.dtype(
    [("values", "V8"), ("id", "V8"), ("first_id", "V8"), ("features", "<u4"), ("kind", "<u4")]
)
_NO_ID = bytes(8)
_INDEX_COLUMNS = {"", "unnamed: 0"}
"""As pandas writes them. They number the rows anew when a file is sorted."""
_NUMBER = re.compile(r"-?\d{1,15}([.,]\d{1,20})?([eE][-+]?\d\d?)?", re.ASCII)
_RESTART_ROWS = 10


class Sifted(NamedTuple):
    """A batch's rows, held against their receipts."""

    edit: Edit
    loaded_at: dict[int, float]
    """For each row that the store has or now gets."""
    known: int = 0
    changed: int = 0
    """Rows whose id was learned with other values, which only a ledger could put right."""


def sift(store: Store, batch: Batch, features: Features) -> Sifted:
    """Pass over the rows that have a receipt, and give one to the others."""
    records, receipts, loaded_at, known, changed = batch.records, Rows(), {}, [], 0
    if not any(records.rows):
        return Sifted(Edit(), {})
    taken = features.labelled + (features.feedback + features.unlabelled) * batch.has_ledger
    rows = {i: row for i in sorted(taken) if (row := records.rows[i])}
    keys = [key for row in rows.values() for key in (row.key, row.other_key) if key]
    stored, new = store.rows(ROWS, keys), set(records.unlearned(list(rows)))
    for record, (digest, key, other_key) in rows.items():
        found, at = receipts.get(key) or stored[key], records.timestamps[record]
        if not found.startswith(digest) and (other := stored.get(other_key, b"")).startswith(
            digest
        ):
            found = other
        if found.startswith(digest):
            known.append(record)
            loaded_at[record] = _RECEIPT.unpack(found)[1]
        elif found and not (batch.has_ledger and _RECEIPT.unpack(found)[1] < at):
            known.append(record)
            changed += not batch.has_ledger
        else:  # One that is below a position was learned before rows had receipts, or elsewhere.
            loaded_at[record] = at if record in new else 0.0
            receipts[key] = _RECEIPT.pack(digest, loaded_at[record])
    records.pass_over(known)
    edit = Edit({ROWS: {key: stored[key] for key in receipts}}, rows={ROWS: receipts})
    return Sifted(edit if receipts else Edit(), loaded_at, len(known) - changed, changed)


class _Path(msgspec.Struct):
    """What is stored of a path."""

    columns: list[str] = []
    """Those of its first load. A column that is added later does not make its rows new."""
    id: str = ""
    scoped_ids: bool = False
    """This and the last: how that load read ids. Its rows are still known by those."""
    journalled: float = 0.0
    """The journal has every row that was loaded by then."""


class FileRows:
    """Looks through a file before it is loaded, and then gives each of its rows its keys."""

    def __init__(self, config: Config, store: Store, path: Path | None) -> None:
        """A pipe has no `path`, and each of its rows is new."""
        name = bytes(path.resolve()) if path else secrets.token_bytes(16)
        self.name, self._store, self._is_pipe = xxh3_64_hexdigest(name), store, path is None
        row = store.row(FILES, self.name.encode())
        self._stored = msgspec.json.decode(row or b"{}", type=_Path)
        self.journalled = self._stored.journalled
        self._config, self._codec, self._is_first = config, Codec(config), not self._stored.columns
        self._hashes: list[Any] = []
        self._rows: Any = np.empty(0, _HASHES)
        self._alike, self._is_shared = np.empty(0, np.int64), np.empty(0, np.bool_)

    def look(self, values: list[bytes]) -> None:
        """Take in the file's next records."""
        shape = self._config.events.model_copy(update={"role": "any"})
        run = Run(place="", offsets=range(len(values)), values=values, end=0, shape=shape)
        batch, stored = batch_of([run], self._codec, time.time()), self._stored
        names = {
            fold(key): key for key in set().union(*batch.events) if fold(key) not in _INDEX_COLUMNS
        }
        features = self._config.feature_fields
        # With none of the earlier columns, all rows would seem alike. It is another file.
        if not self._hashes and (earlier := {*stored.columns} - {*map(fold, shape.fields)}):
            self._is_first |= earlier.isdisjoint(names) and not names.keys() <= {*stored.columns}
        if self._is_first:
            stored.columns = sorted({*(stored.columns if self._hashes else ()), *names})
            stored.id, stored.scoped_ids = shape.id, batch.ids_are_scoped
        hashes = np.zeros(len(values), _HASHES)
        # A row that gets a label, by a new column or by a mended config, is not the row it was.
        compared = {*stored.columns, *map(fold, filter(None, (shape.label_field, shape.retract)))}
        columns = [(name, names[name]) for name in compared & names.keys()]
        written = enumerate(_written(event, columns) for event in batch.events)
        hashes["values"] = [xxh3_64_digest(one, batch.is_statement(i)) for i, one in written]
        hashes["id"] = _id_hashes(batch)
        if (shape.id, batch.ids_are_scoped) != (stored.id, stored.scoped_ids):
            run.shape = shape.model_copy(update={"id": stored.id})
            first = batch_of([run], self._codec, time.time())
            hashes["first_id"] = _id_hashes(replace(first, ids_are_scoped=stored.scoped_ids))
        rows = list(zip(*(field_values(batch.events, field) for field in features), strict=True))
        hashes["features"] = [hash(repr(row)) & 0xFFFFFFFF for row in rows]
        kinds = (
            (not label, *(not cell for cell in row))
            for label, row in zip(batch.labels, rows, strict=True)
        )
        hashes["kind"] = [hash(kind) & 0xFFFFFFFF for kind in kinds]
        self._hashes.append(hashes)

    def finish(self, shown: str) -> None:
        """At the file's end: refuse ids that restart, and number the rows that are alike."""
        self._rows, self._hashes = np.concatenate([self._rows, *self._hashes]), []
        self._alike = _earlier(self._rows["values"].view("<u8"))[1]
        ids = self._rows["id"].view("<u8")
        before = np.where(ids == 0, -1, _earlier(ids)[0])
        self._is_shared = before >= 0
        self._is_shared[before[before >= 0]] = True
        follows = (before[1:] == before[:-1] + 1) & (before[:-1] >= 0)
        edges = np.flatnonzero(np.diff(follows, prepend=False, append=False)).reshape(-1, 2)
        least = min(_RESTART_ROWS, max(3, len(ids) // 3))
        for start, last in edges[edges[:, 1] - edges[:, 0] >= least - 1].tolist():
            ours, theirs = self._rows[start : last + 1], self._rows[before[start : last + 1]]
            others = (ours["features"] != theirs["features"]) & (ours["kind"] == theirs["kind"])
            if before[last] < start and others.mean() > 0.5:
                raise InputError(
                    f"{shown}: the ids restart: records {start + 1:,} to {last + 1:,} have the ids "
                    f"of records {before[start] + 1:,} to {before[last] + 1:,}, with other values. "
                    "Give each its own, or set events.id to another field; nothing was loaded"
                )

    def save(self, *, journalled: float = 0.0) -> None:
        self._stored.journalled = max(self._stored.journalled, journalled)
        if not self._is_pipe:
            self._store.advance({}, Edit(rows={FILES: {self.name.encode(): encode(self._stored)}}))

    def of(self, offsets: Sequence[int]) -> list[Row]:
        """The rows of these consecutive records."""
        if self._is_pipe:
            return [Row(_NO_ID, self._key(b"%d" % offset)) for offset in offsets]
        part, rows = slice(offsets[0] - 1, offsets[-1]), []
        hashes = (self._rows[name] for name in ("values", "id", "first_id"))
        columns = (one[part].tolist() for one in (*hashes, self._alike, self._is_shared))
        for values, given, first_id, alike, is_shared in zip(*columns, strict=True):
            keys = [self._key(b"%b%d" % (values, alike)), b""]
            if given != _NO_ID and not alike:
                keys.insert(is_shared, self._key(given))
            if first_id != _NO_ID and not alike:
                keys[1] = self._key(first_id)
            rows.append(Row(values, *keys[:2]))
        return rows

    def _key(self, name: bytes) -> bytes:
        return xxh3_128_digest(self.name.encode() + name)[:KEY_BYTES]


def _id_hashes(batch: Batch) -> list[bytes]:
    # pandas writes a column of whole numbers so, once it has an empty cell.
    names = enumerate(name.removesuffix(b".0") for name in batch.names(range(len(batch.ids))))
    return [_NO_ID if record in batch.nameless else xxh3_64_digest(name) for record, name in names]


def _written(event: Event, columns: list[tuple[str, str]]) -> bytes:
    """A row's values, however a spreadsheet has written its numbers again."""
    cells = {}
    for name, key in columns:
        if isinstance(cell := event.get(key), str) and _NUMBER.fullmatch(cell):
            cell = float(cell.replace(",", "."))
        if cell is not None and cell != "":
            cells[name] = cell
    try:
        return msgspec.json.encode(cells, order="sorted")
    except UnicodeError:
        return ascii(cells).encode()


def _earlier(hashes: Any) -> tuple[Ints, Ints]:
    """For each: where the same was last seen before it, or -1; and how often it was."""
    order, places = np.argsort(hashes, kind="stable"), np.arange(len(hashes))
    is_again = np.append(False, np.diff(hashes[order]) == 0)[: len(hashes)]
    before, count = np.empty_like(order), np.empty_like(order)
    before[order] = np.where(is_again, np.roll(order, 1), -1)
    count[order] = places - np.maximum.accumulate(np.where(is_again, 0, places))
    return before, count
