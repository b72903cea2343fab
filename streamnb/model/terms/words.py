"""The terms derived from a text: its words, pairs of adjacent words, runs and length."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamnb.model.tables.arrays import Bytes, Ints, inline, kernel
from streamnb.model.tables.keys import END, WORD, Keys, copy
from streamnb.model.tables.vocabulary import distinct
from streamnb.model.terms.extractor import NO_FIELD, Extractor
from streamnb.model.terms.lift import CountedKeys, Rule
from streamnb.model.terms.term import DerivedSpec
from streamnb.model.tokens.tokenizer import READY

WORDS, PAIRS, RUNS, LENGTH = range(4)
RUN, MOST_RUNS = 4, 500
"""The characters in a run, and the runs that are taken from the start of a text."""

_SPACE, _FIRST, _LAST, _ZERO = b" ^$0"
_RULES = {
    "words": Rule(5.0, several=True, peak=True),
    "pairs": Rule(1.0, several=True, peak=True),  # Most pairs are rare, so they get less smoothing.
    "runs": Rule(2.0, several=True),
    "length": Rule(5.0),
}
_RUN_SHOWN = "…%b…".encode()


class Words(CountedKeys):
    """One text's terms. Each counts a key once in an event, and symbols and emoji are words too."""

    kinds = {"words": WORDS, "pairs": PAIRS, "runs": RUNS, "length": LENGTH}
    of_text = True

    def rule(self, spec: DerivedSpec) -> Rule:
        return _RULES[spec.kind]

    def named(self, spec: DerivedSpec, keys: Keys) -> Keys:
        if spec.kind == "runs":
            return Keys.of([_RUN_SHOWN % run for run in keys.to_bytes()])
        return Keys.of([b"(length)"] * len(keys.spans)) if spec.kind == "length" else keys

    def read(self, batch: Extractor, fields: list[str]) -> Keys:
        [source], field = self.spec.sources, min(fields, key=NO_FIELD.__eq__)
        tokenizer: Any = "symbols" if source["tokenizer"] == "words" else source["tokenizer"]
        cut = batch.tokens(field, tokenizer, source["case_sensitive"], source.get("clean"))
        pairs = zip(self.specs.values(), fields, strict=True)
        kinds = np.array([-1 if own == NO_FIELD else self.kinds[spec.kind] for spec, own in pairs])
        text, events = np.maximum(cut.data, _SPACE), len(cut.present)  # Tabs and line ends go.
        # NumPy asks for large pages, whose first use costs less than that of a kernel's arrays.
        most = 2 * len(cut.spans) + min(len(text), events * MOST_RUNS) + 2 * events
        size = 3 * (cut.spans[:, 1] - cut.spans[:, 0]).sum() + RUN * (len(text) + events) + 4 * most
        data, spans = np.empty(size + WORD, np.uint8), np.empty((most, 2), np.int64)
        offsets = _write_keys(text, cut.spans, cut.offsets, kinds, data, spans)
        return distinct(Keys(data, spans, offsets, cut.present & (kinds >= 0)), in_place=True)


class _Out(NamedTuple):
    """Where keys are written."""

    data: Bytes
    spans: Ints
    prefix: int
    """The byte that each begins with, or −1 for none."""


@inline
def _begin(out: _Out, count: int) -> int:
    """Start a key where the last one ended. Returns where its text goes."""
    out.spans[np.uint64(count), 0] = at = out.spans[np.uint64(count - 1), 1] if count else 0
    out.data[np.uint64(at)] = out.prefix & END
    return int(at + (out.prefix >= 0))


@inline
def _next(data: Bytes, at: int) -> int:
    """Where the character after the one at `at` starts."""
    at += 1
    while data[np.uint64(at)] & 0xC0 == 0x80:
        at += 1
    return at


@inline
def _words(data: Bytes, tokens: Ints, out: _Out, count: int) -> int:
    for token in range(len(tokens)):
        at = _begin(out, count + token)
        out.spans[count + token, 1] = copy(data, tokens[token, 0], tokens[token, 1], out.data, at)
    return count + len(tokens)


@inline
def _pairs(data: Bytes, tokens: Ints, out: _Out, count: int) -> int:
    """The first word is paired with `^`, and the last with `$`."""
    for token in range(len(tokens) + 1):
        at = _begin(out, count + token)
        for word in (token - 1, token):
            if 0 <= word < len(tokens):
                at = copy(data, tokens[word, 0], tokens[word, 1], out.data, at)
            else:
                out.data[at], at = _FIRST if word < 0 else _LAST, at + 1
            out.data[at], at = _SPACE, at + 1
        out.spans[count + token, 1] = at - 1
    return count + len(tokens) + 1


@inline
def _runs(text: Bytes, padded: Bytes, out: _Out, count: int) -> int:
    """Of the text with a space on each side."""
    stop = copy(text, 0, min(len(text), 4 * (MOST_RUNS + RUN)), padded, 1)
    padded[0] = padded[stop] = padded[stop + 1] = _SPACE
    head = tail = 0
    for characters in range(1, MOST_RUNS + RUN):
        if tail > stop:
            break
        tail = _next(padded, tail)
        if characters >= RUN:
            out.spans[np.uint64(count), 1] = copy(padded, head, tail, out.data, _begin(out, count))
            head, count = _next(padded, head), count + 1
    return count


@inline
def _length(text: Bytes, out: _Out, count: int) -> int:
    at, band = _begin(out, count), math.frexp(float(len(text)) ** 2)[1]
    out.data[at], out.data[at + 1] = _ZERO + band // 10, _ZERO + band % 10
    out.spans[count, 1] = at + 2
    return count + 1


@kernel
def _write_keys(
    data: Bytes, tokens: Ints, offsets: Ints, kinds: Ints, written: Bytes, spans: Ints
) -> Ints:
    """Write out the keys of each kind for each text, as `Keys` has them. Returns the offsets."""
    events, start, count = len(offsets) - 1, 0, 0
    ends = np.zeros(events * len(kinds) + 1, np.int64)
    padded = np.empty(4 * (MOST_RUNS + RUN) + 2 * WORD, np.uint8)
    for event in range(events):
        own = tokens[offsets[event] : offsets[event + 1]]
        end = own[-1, 1] if len(own) else start
        while data[end] != END:
            end += 1
        for feature, kind in enumerate(kinds):
            out = _Out(written, spans, feature if len(kinds) > 1 else -1)
            if kind == WORDS:
                count = _words(data, own, out, count)
            elif kind == PAIRS and len(own):
                count = _pairs(data, own, out, count)
            elif kind == RUNS and data[start] != READY:
                count = _runs(data[start:end], padded, out, count)
            elif kind == LENGTH and end > start:
                count = _length(data[start:end], out, count)
            ends[event * len(kinds) + feature + 1] = count
        start = end + 1
    return ends
