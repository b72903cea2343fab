"""The codec: from a record's bytes to an object, or to the reason that it holds none."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from operator import contains
from typing import NamedTuple

import msgspec
import numpy as np

from streamnb import limits
from streamnb.config import Config, EventsSection
from streamnb.errors import InputError
from streamnb.events import connect
from streamnb.events.records import Records
from streamnb.events.rejects import Reject, Rejects
from streamnb.fields.paths import Event
from streamnb.fields.values import kind
from streamnb.registry.framing import KEY_HEADER, VALUE_HEADER, Transcoder, is_framed

_decode = msgspec.json.Decoder(dict).decode
_UNDECODABLE = (msgspec.DecodeError, ValueError)
"""Bytes that are not UTF-8 raise the second."""
_SMALL_BYTES = 16_384
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)


class Decoded(NamedTuple):
    """What the records hold."""

    events: list[Event]
    """Empty where the record is rejected."""
    keys: dict[int, object]
    """Those that a shape reads."""
    rejects: Rejects
    damaged: Rejects
    """Records with something in them that is not text, which matters only in a field that is read.
    It is kept as lone surrogates, which every reader of values refuses."""


class Codec:
    """Decodes each record in the format of its topic."""

    def __init__(self, config: Config) -> None:
        self.config, self._transcoder = config, Transcoder(config)
        self._fields = [*config.kept_fields, *config.output.copied]

    def decode(self, records: Records) -> Decoded:
        """Raises UnavailableError if it needs a schema, and the registry cannot say."""
        unreadable = {i: Reject("malformed", why) for i, why in records.unreadable.items()}
        decoded, values = Decoded([], {}, Rejects(unreadable), Rejects()), list(records.values)
        stretches = records.by_shape(self.config)
        for shape, stretch in stretches:
            self._transcode(records, shape, stretch, values, decoded)
        events = _objects(values, decoded.rejects, decoded.damaged)
        may_be_wrapped = any(map(contains, events, repeat("payload")))
        for shape, stretch in stretches if may_be_wrapped else ():
            # Under a root, a field named `payload` is a column of the row.
            outermost = [shape.root] if shape.root else [*shape.fields, *self._fields]
            keeps_wrapper = _is_inside(tuple(connect.PARTS), *outermost)
            for index in stretch:
                try:
                    event = connect.unwrapped(events[index], keeps_wrapper=keeps_wrapper)
                    if event is None:  # Connect writes a null so, where it has a schema.
                        events[index] = {"__deleted": True}
                    elif isinstance(event, dict):
                        events[index] = event
                except InputError as error:
                    decoded.rejects.setdefault(index, Reject("malformed", str(error)))
        return decoded._replace(events=events)

    def _transcode(
        self,
        records: Records,
        shape: EventsSection,
        stretch: range,
        values: list[bytes],
        decoded: Decoded,
    ) -> None:
        """Turn the framed ones among the values into JSON, and read the keys that are needed."""
        is_json, reads_key = shape.format == "json", self._reads(shape, "$key")
        # The least of the values begins as a frame does if any does.
        if is_json and not reads_key and min(values, default=b"") >= b"\2":
            return
        keeps_wrapper = reads_key and self._reads(shape, "$key.payload")
        for index in stretch:
            value, key, topic = values[index], records.keys[index], records.topics[index]
            headers = dict(records.headers[index] or ())
            try:
                if value and len(value) <= limits.EVENT_BYTES:
                    framed = value if is_json else (headers.get(VALUE_HEADER) or b"") + value
                    if not is_json or is_framed(framed):
                        subject = f"{topic}-value"
                        values[index] = self._transcoder.to_json(framed, subject, shape.format)
                if key and (reads_key if value else shape.on_delete == "erase"):
                    found = self._key((headers.get(KEY_HEADER) or b"") + key, topic)
                    decoded.keys[index] = connect.unwrapped(found, keeps_wrapper=keeps_wrapper)
            except InputError as error:
                decoded.rejects.setdefault(index, Reject("malformed", str(error)))

    def _key(self, key: bytes, topic: str) -> object:
        """A key is plain text, unless it is framed, or is an object or a string in JSON."""
        try:
            if is_framed(key):
                return msgspec.json.decode(self._transcoder.to_json(key, f"{topic}-key", None))
            return msgspec.json.decode(key) if key[0] in b'{"' else key.decode()
        except (*_UNDECODABLE, RecursionError) as error:
            raise InputError(f"the key cannot be read: {error}") from None

    def _reads(self, shape: EventsSection, name: str) -> bool:
        """Whether the config has this field, or one inside it."""
        return _is_inside((name,), *shape.fields, *self._fields)


@lru_cache(maxsize=256)
def _is_inside(names: tuple[str, ...], *fields: str) -> bool:
    return any(f"{field}.".startswith(f"{name}.") for field in fields for name in names)


def _objects(values: list[bytes], rejects: Rejects, damaged: Rejects) -> list[Event]:
    for index in _large_or_bracketed(values):
        if reject := _past_limits(values[index]):
            rejects.setdefault(index, reject)
    if not rejects:
        with suppress(*_UNDECODABLE):
            return list(map(_decode, values))
    objects: list[Event] = []
    for index, value in enumerate(values):
        try:
            objects.append({} if index in rejects else _decode(value))
        except _UNDECODABLE:
            event, reject = _decode_slowly(value)
            objects.append(event or {})
            if reject:
                (rejects if event is None else damaged)[index] = reject
    return objects


def _large_or_bracketed(values: list[bytes]) -> list[int]:
    """The few records that could be past a limit."""
    joined = b"".join(values)
    if len(joined) < _SMALL_BYTES and joined.count(b"{") + joined.count(b"[") <= limits.NESTING:
        return []
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    data = np.frombuffer(joined, np.uint8)
    opening = np.flatnonzero(data | 0x20 == ord("{"))  # One bit sets [ apart from {.
    ends = lengths.cumsum()
    brackets = opening.searchsorted(ends) - opening.searchsorted(ends - lengths)
    return np.flatnonzero((lengths > limits.EVENT_BYTES) | (brackets > limits.NESTING)).tolist()


def _past_limits(value: bytes) -> Reject | None:
    if len(value) > limits.EVENT_BYTES:
        return Reject("too_large", f"the event is larger than {limits.EVENT_BYTES >> 20} MiB")
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(value):
        depth += (match[0] in b"[{") - (match[0] in b"]}")
        if depth > limits.NESTING:
            return Reject("too_large", f"the event is nested over {limits.NESTING} levels deep")
    return None


def _decode_slowly(value: bytes) -> tuple[Event | None, Reject | None]:
    """Take NaN, as Python and pandas write it, and a byte-order mark; and say what is wrong."""
    if not value.strip():
        return None, Reject("malformed", "the record is empty or null; expected a JSON object")
    damage = None
    try:
        value.decode()
    except UnicodeDecodeError as error:
        where = f"byte {error.start + 1} is 0x{error.object[error.start]:02x}"
        why = f"the record is not UTF-8 ({where}); for a file, see --encoding"
        damage = Reject("not_utf8", why)
    try:
        parsed = json.loads(value.decode("utf-8-sig", "surrogateescape"), parse_int=_whole)
        msgspec.json.encode(parsed)
    except UnicodeEncodeError:
        why = "the record escapes half of a surrogate pair, which is not text"
        damage = damage or Reject("not_utf8", why)
    except (ValueError, RecursionError) as error:
        return None, damage or Reject("malformed", f"the record is not valid JSON: {error}")
    if not isinstance(parsed, dict):
        return None, damage or Reject("malformed", f"expected a JSON object, not {kind(parsed)}")
    return parsed, damage


def _whole(digits: str) -> int | float:
    """Python refuses an integer of thousands of digits, which must not reject the other fields."""
    return int(digits) if len(digits) < 1_000 else float(digits)
