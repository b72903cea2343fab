"""Handling many items at a time."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

import msgspec

_Item = TypeVar("_Item")
_encode_lines = msgspec.json.Encoder().encode_lines


def batched(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    """Lists of up to `size` items each, as `itertools` has it from Python 3.12 on."""
    remaining = iter(items)
    while some := list(islice(remaining, size)):
        yield some


def encode_each(items: Iterable[object]) -> list[bytes]:
    """Each item's JSON. One call for them all is quicker, since its buffer seldom has to grow."""
    return _encode_lines(items).split(b"\n")[:-1]
