"""What part each Unicode character plays under each tokenizer."""

import unicodedata
from typing import Literal

import numpy as np
import regex

from streamnb.model.tables.arrays import Bytes

Tokenizer = Literal["words", "symbols", "whitespace", "characters"]

UNSORTED = 0
"""Not looked up yet: sorting all of Unicode at the start would take a second."""
GAP = 1
WORD = 2
"""A run of these is a token."""
SINGLE = 3
"""A token by itself."""
PAIRED = 4
"""A token by itself, and another together with a PAIRED character just before it."""
MARK = 5
"""Belongs to the character before it, and plays that one's part."""

_BLOCK = 256
_CJK = (
    (0x1100, 0x11FF),  # Hangul jamo
    (0x3005, 0x3007),  # Iteration and closing marks, and the ideographic zero
    (0x3040, 0x318F),  # Kana, bopomofo and compatibility jamo
    (0x31A0, 0x31FF),  # Their extensions
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xAC00, 0xD7FF),  # Hangul syllables
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
)


_UNSPACED = regex.compile(r"[\p{lb=SA}\p{lb=ID}\p{lb=AK}\p{lb=AS}]")
"""By their Line_Break property, the scripts that put no space between words. Format 1 knew only
those above."""


_tables: dict[tuple[Tokenizer, bool], Bytes] = {}


def parts(tokenizer: Tokenizer, format_1: bool) -> Bytes:
    """The part of every code point, as far as they are sorted."""
    if (key := (tokenizer, format_1)) in _tables:
        return _tables[key]
    # `functools.cache` may give two threads that come at once a table each, and this cannot.
    return _tables.setdefault(key, np.zeros(0x110000, np.uint8))


def sort_block(tokenizer: Tokenizer, format_1: bool, code: int) -> None:
    """Look up a code point and its neighbours."""
    codes = range(code - code % _BLOCK, code - code % _BLOCK + _BLOCK)
    found = [_part(tokenizer, format_1, chr(code)) for code in codes]
    parts(tokenizer, format_1)[codes.start : codes.stop] = found


def _part(tokenizer: Tokenizer, format_1: bool, char: str) -> int:
    category = unicodedata.category(char)
    if char.isspace():
        return SINGLE if tokenizer == "characters" else GAP
    if tokenizer == "whitespace":
        return WORD
    if tokenizer == "characters":
        return SINGLE
    if category[0] == "M":
        return MARK
    if category[0] in "LN" or char == "_":
        unspaced = not format_1 and category != "Nd" and _UNSPACED.match(char)
        return PAIRED if unspaced or any(low <= ord(char) <= high for low, high in _CJK) else WORD
    return SINGLE if tokenizer == "symbols" and category[0] in "PS" else GAP
