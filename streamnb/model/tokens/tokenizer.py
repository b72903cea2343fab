"""Cuts a batch of texts into tokens."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from streamnb.errors import InputError
from streamnb.fields.values import as_text, kind, native, utf8
from streamnb.limits import TOKEN_BYTES
from streamnb.model.tables.arrays import Bools, Bytes, Ints, grown, inline, kernel
from streamnb.model.tables.keys import END, Keys, join
from streamnb.model.tokens import characters
from streamnb.model.tokens.characters import GAP, MARK, PAIRED, SINGLE, UNSORTED, WORD, Tokenizer
from streamnb.model.tokens.normalisation import normaliser

READY = 0xFE
"""Starts each token of a ready list. UTF-8 never holds this byte."""
_SPACE = ord(" ")
_DONE, _FULL = -1, -2


def prepare(value: object, case_sensitive: bool = False, format_1: bool = False) -> bytes:
    """A field's value in the form that `tokenize` takes; empty if it is missing.

    Ready tokens are normalised as text is, but the rules of format 1 take them as they are.
    """
    if isinstance(value, str):
        text = value.strip()
        if text.isascii():
            return text.encode() if case_sensitive else text.encode().lower()
        return utf8(normaliser(case_sensitive=case_sensitive, format_1=format_1)(text))
    if isinstance(value := native(value), list | tuple):
        if not all(isinstance(token, str) for token in value):
            value = [token if isinstance(token, str) else as_text(token) for token in value]
        if not format_1:
            value = map(normaliser(case_sensitive=case_sensitive), value)
        return bytes((READY,)).join([b"", *map(utf8, value)])
    if value is None or value != value:
        return b""
    if isinstance(value, Real) and not isinstance(value, bool):
        return as_text(value).encode()
    raise InputError(f"expected text or a list of tokens, not {kind(value)}")


def tokenize(
    texts: Sequence[bytes], tokenizer: Tokenizer = "words", format_1: bool = False
) -> Keys:
    """The tokens of each prepared text.

    >>> tokens = tokenize([prepare("Straße, 很好!")]).to_bytes()
    >>> [token.decode() for token in tokens]
    ['strasse', '很', '好', '很好']
    """
    data = join(texts)
    spans = np.empty((len(data) // 2 + 8, 2), np.int64)
    offsets = np.zeros(len(texts) + 1, np.int64)
    present = np.empty((len(texts), 1), np.bool_)
    event, start, known = 0, 0, characters.parts(tokenizer, format_1)
    while True:
        event, start, why = _scan(data, known, spans, offsets, present, event, start)
        if event == len(texts):
            return Keys(data, spans[: offsets[-1]], offsets, present)
        if why == _FULL:
            spans = grown(spans, len(data) + 8, 2)
        else:
            for code in map(ord, set(texts[event].decode())):
                if known[code] == UNSORTED:
                    characters.sort_block(tokenizer, format_1, code)


def without_symbols(tokens: Keys) -> Keys:
    """What the tokenizer `words` would have given, from the tokens of `symbols`."""
    parts = characters.parts("symbols", False)
    cut = _without_singles(tokens.data, tokens.spans, tokens.offsets, parts)
    return Keys(tokens.data, *cut, tokens.present)


def with_ngrams(tokens: Keys, most: int) -> Keys:
    """Each text's tokens, and then its runs of up to so many."""
    if most == 1:
        return tokens
    return Keys(*_with_ngrams(tokens.data, tokens.spans, tokens.offsets, most), tokens.present)


@inline
def _decode(data: Bytes, at: int) -> tuple[int, int]:
    """The UTF-8 code point that starts at `at`, and where the next one starts."""
    code: Any = np.int64(data[at])
    if code < 0x80:
        return code, at + 1
    length = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    code &= 0x7F >> length
    for following in range(at + 1, at + length):
        code = code << 6 | np.int64(data[following]) & 0x3F
    return code, at + length


@inline
def _emit(spans: Ints, count: int, start: int, end: int) -> int:
    spans[count, 0], spans[count, 1] = start, end
    return count + (0 < end - start <= TOKEN_BYTES)


@inline
def _cut(data: Bytes, at: int, parts: Bytes, edges: Ints, edge: int) -> tuple[int, int, int]:
    """Write where each token of one text starts and ends.

    Returns the next free edge, where it stopped, and why: _DONE, _FULL or an unsorted code point.
    """
    previous = GAP
    before = -1  # Where the PAIRED character before the previous one starts, if there is one.
    while edge + 6 <= len(edges):
        last = data[at] == END
        code, following = (_DONE, at) if last else _decode(data, at)
        part = GAP if last else parts[np.uint64(code)]
        if part == UNSORTED:
            return edge, at, code
        if part != MARK:
            if max(previous, part) > WORD and previous != GAP:  # A token ends with no gap.
                start, edges[edge] = edges[edge - 1], at
                edge += 1
                if before >= 0:
                    edges[edge], edges[edge + 1] = before, at
                    edge += 2
                before, previous = start if previous == part == PAIRED else -1, GAP
            # With no branch, since the processor cannot foresee where a word ends.
            edges[np.uint64(edge)] = at
            edge += part != previous
            previous = part
        if last:
            return edge, at, _DONE
        at = following
    return edge, at, _FULL


@inline
def _cut_ready(data: Bytes, at: int, edges: Ints, edge: int) -> tuple[int, int, int]:
    while data[at] != END and edge + 2 <= len(edges):
        edges[edge] = at = at + 1
        while data[at] < READY:
            at += 1
        edges[edge + 1] = at
        edge += 2
    return edge, at, _DONE if data[at] == END else _FULL


@kernel
def _scan(
    data: Bytes, parts: Bytes, spans: Ints, offsets: Ints, present: Bools, first: int, at: int
) -> tuple[int, int, int]:
    """Write the spans of the tokens, from the event `first`, whose text starts at `at`.

    Returns the first event that is not done, where it starts, and why it is not, as `_cut` does.
    """
    edges = spans.reshape(-1)
    for event in range(first, len(offsets) - 1):
        count, present[event, 0] = offsets[event], data[at] != END
        if data[at] == READY:
            edge, end, why = _cut_ready(data, at, edges, 2 * count)
        else:
            edge, end, why = _cut(data, at, parts, edges, 2 * count)
        if why != _DONE:
            return event, at, why
        for token in range(count, edge // 2):  # Leave out the empty and the overlong.
            count = _emit(spans, count, spans[token, 0], spans[token, 1])
        offsets[event + 1], at = count, end + 1
    return len(offsets) - 1, at, _DONE


@kernel
def _without_singles(data: Bytes, spans: Ints, offsets: Ints, parts: Bytes) -> tuple[Ints, Ints]:
    kept, ends, count = np.empty(spans.shape, np.int64), np.zeros(len(offsets), np.int64), 0
    for event in range(len(offsets) - 1):
        for token in range(offsets[event], offsets[event + 1]):
            start = kept[count, 0] = spans[token, 0]
            kept[count, 1] = spans[token, 1]
            count += data[start - 1] == READY or parts[_decode(data, start)[0]] != SINGLE
        ends[event + 1] = count
    return kept[:count], ends


@kernel
def _with_ngrams(data: Bytes, spans: Ints, offsets: Ints, most: int) -> tuple[Bytes, Ints, Ints]:
    """Write the tokens out with a space after each, so that every n-gram is a span."""
    spaced = np.empty((spans[:, 1] - spans[:, 0] + 1).sum(), np.uint8)
    starts = np.zeros(len(spans) + 1, np.int64)
    for token in range(len(spans)):
        size = starts[token]
        for at in range(spans[token, 0], spans[token, 1]):
            spaced[size] = data[at]
            size += 1
        spaced[size] = _SPACE
        starts[token + 1] = size + 1
    grams = np.empty((len(spans) * most, 2), np.int64)
    gram_offsets = np.zeros(len(offsets), np.int64)
    count = 0
    for event in range(len(offsets) - 1):
        for length in range(1, most + 1):
            for token in range(offsets[event], offsets[event + 1] - length + 1):
                count = _emit(grams, count, starts[token], starts[token + length] - 1)
        gram_offsets[event + 1] = count
    return spaced, grams[:count], gram_offsets
