"""A model's samples, and their way to and from a store's rows."""

from collections import defaultdict

import msgspec

from streamnb.model.regression import Layout
from streamnb.model.sample import Pair, Sample, State
from streamnb.model.tables.stored import SUMMARY, Tables

HEADS, PAIRS = "heads", "pairs"
"""The stored tables. The first one's summary holds the layouts."""

_decode_pair = msgspec.msgpack.Decoder(Pair).decode
_decode_state = msgspec.json.Decoder(State).decode
_encode_pair = msgspec.msgpack.Encoder().encode


class Samples(dict[str, Sample]):
    """Each head's sample, by that head's name."""

    def __init__(self) -> None:
        self.layouts: dict[str, Layout] = {}
        self.tracked = False
        """Whether `changes` will be called, so that they are worth noting."""
        self.head_of: dict[bytes, str] = {}
        self._changed: dict[str, set[bytes]] = defaultdict(set)

    def clear(self) -> None:
        super().clear()
        self.head_of, self._changed = {}, defaultdict(set)

    def put(self, head: str, pairs: dict[bytes, Pair]) -> None:
        self[head].pairs |= pairs
        self.head_of |= dict.fromkeys(pairs, head)
        self.note(PAIRS, *pairs)

    def drop(self, *keys: bytes) -> None:
        held = [key for key in keys if key in self.head_of]
        for key in held:
            self[self.head_of.pop(key)].pairs.pop(key)
        self.note(PAIRS, *held)

    def forget(self, head: str) -> None:
        """Drop a head, with its pairs."""
        if head in self:
            self.drop(*self[head].pairs)
            del self[head]
            self.note(HEADS, head.encode())

    def note(self, table: str, *keys: bytes) -> None:
        if self.tracked and keys:
            self._changed[table].update(keys)

    def load(self, tables: Tables) -> None:
        tracked, self.tracked = self.tracked, False
        for key, row in tables.get(HEADS, {}).items():
            if key == SUMMARY:
                self.layouts = msgspec.json.decode(row or b"{}", type=dict[str, Layout])
            elif row:
                state = _decode_state(row)
                self.setdefault(key.decode(), Sample(state)).state = state
            else:
                self.forget(key.decode())
        self.drop(*tables.get(PAIRS, ()))
        for key, row in (item for item in tables.get(PAIRS, {}).items() if item[1]):
            pair = _decode_pair(row)
            if pair.head not in self:  # A scan may meet a pair before its head.
                self[pair.head] = Sample(State(""))
            self[pair.head].pairs[key], self.head_of[key] = pair, pair.head
        self.tracked = tracked

    def changes(self) -> Tables:
        changed, self._changed = self._changed, defaultdict(set)
        return {table: {key: self._row(table, key) for key in changed[table]} for table in changed}

    def whole_rows(self) -> Tables:
        keys = {HEADS: [SUMMARY, *map(str.encode, self)], PAIRS: list(self.head_of)}
        return {table: {key: self._row(table, key) for key in keys[table]} for table in keys}

    def _row(self, table: str, key: bytes) -> bytes:
        if table == PAIRS:
            return _encode_pair(self[self.head_of[key]].pairs[key]) if key in self.head_of else b""
        if key == SUMMARY:
            return msgspec.json.encode(self.layouts) if self.layouts else b""
        return msgspec.json.encode(self[key.decode()].state) if key.decode() in self else b""
