"""The codec: from a record's bytes to a JSON object, or to the reason that it holds none."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from streamnb import limits
from streamnb.events.rejects import Reject, Rejects
from streamnb.fields.values import Event, kind

_decode = msgspec.json.Decoder(dict).decode
_UNDECODABLE = (msgspec.DecodeError, ValueError)
"""Before msgspec 0.21 the first is not a ValueError. Bytes that are not UTF-8 raise the second."""
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)


class Decoded(NamedTuple):
    """Each record's object, which is empty where the record is rejected."""

    events: list[Event]
    rejects: Rejects


def decode(values: list[bytes], unreadable: Mapping[int, str] = {}) -> Decoded:
    """`unreadable` holds the records that their source could make nothing of."""
    rejects = Rejects({index: Reject("malformed", why) for index, why in unreadable.items()})
    return Decoded(_objects(values, rejects), rejects)


def _objects(values: list[bytes], rejects: Rejects) -> list[Event]:
    for index in _large_or_bracketed(values):
        if reject := _past_limits(values[index]):
            rejects[index] = reject
    if not rejects:
        with suppress(*_UNDECODABLE):
            return list(map(_decode, values))
    objects: list[Event] = []
    for index, value in enumerate(values):
        try:
            objects.append({} if index in rejects else _decode(value))
        except _UNDECODABLE:
            parsed = _decode_slowly(value)
            if isinstance(parsed, Reject):
                rejects[index] = parsed
            objects.append({} if isinstance(parsed, Reject) else parsed)
    return objects


def _large_or_bracketed(values: list[bytes]) -> list[int]:
    """The few records that could be past a limit."""
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    data = np.frombuffer(b"".join(values), np.uint8)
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


def _decode_slowly(value: bytes) -> Event | Reject:
    """Take NaN, as Python and pandas write it, and a byte-order mark; or say what is wrong."""
    if not value.strip():
        return Reject("malformed", "the record is empty or null; expected a JSON object")
    try:
        parsed = json.loads(value.decode("utf-8-sig"))
        msgspec.json.encode(parsed)
    except UnicodeDecodeError as error:
        where = f"byte {error.start + 1} is 0x{error.object[error.start]:02x}"
        return Reject("not_utf8", f"the record is not UTF-8 ({where}); for a file, see --encoding")
    except UnicodeEncodeError:
        return Reject("not_utf8", "the record escapes half of a surrogate pair, which is not text")
    except (ValueError, RecursionError) as error:
        return Reject("malformed", f"the record is not valid JSON: {error}")
    if not isinstance(parsed, dict):
        return Reject("malformed", f"expected a JSON object, not {kind(parsed)}")
    return parsed
