"""An event as a reviewer reads it, with what weighed most marked in place."""

import heapq
import json
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any

import regex
from msgspec import Struct

from streamnb.fields.paths import lookup
from streamnb.model.analysis.explanation import Explanation
from streamnb.model.likelihoods.text import Text
from streamnb.model.model import Model
from streamnb.model.terms.words import RUN
from streamnb.model.tokens.tokenizer import prepare

_UNSPACED = r"[\p{lb=SA}\p{lb=ID}\p{lb=CJ}\p{lb=AK}\p{Hangul}]"
_PIECES = {
    "characters": regex.compile(r"\X"),
    "whitespace": regex.compile(r"\S+|\s+"),
    "words": regex.compile(rf"[[\w\p{{DI}}]--{_UNSPACED}]+|\s+|\X", regex.V1),
}
_MOST_MARKS, _MOST_PIECES, _MOST_FIELDS = 8, 5_000, 200
_LEAST_SHARE = 0.05


class Field(Struct):
    """One field of an event. A positive share speaks for the predicted class."""

    name: str
    pieces: list[tuple[str, float]]
    """Its value as text, in order, each piece with its share; 0 for one that is not marked."""
    share: float = 0.0


def fields_of(event: Mapping[str, Any], model: Model, why: Explanation | None) -> list[Field]:
    """The fields that features read come first. Without `why`, nothing is marked."""
    read = {field: lookup(event, field) for field in model.spec.feature_fields}
    values, fields = {**read, **dict(islice(_leaves(event), _MOST_FIELDS))}, {}
    for name, value in (pair for pair in values.items() if pair[1] is not None):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        fields[name] = Field(name, [(text, 0.0)])
    texts = {name: one for one in model.likelihoods if isinstance(one, Text) for name in one.specs}
    for part in (part for part in why.contributions if part.source == "feature") if why else ():
        feature = part.feature or ""
        for field in filter(None, map(fields.get, model.spec.features[feature].reads(feature))):
            field.share += _finite(part.share)
            if part.tokens and len(field.pieces) == 1:
                shares = {t.token: _finite(t.share) / t.count for t in part.tokens if t.token}
                field.pieces = _marked(field.pieces[0][0], shares, texts[feature])
    return list(fields.values())


def _leaves(event: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in event.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{path}{key}.")
        elif value is not None:
            yield f"{path}{key}", value


def _finite(share: float) -> float:
    """Without smoothing a share may be infinite, which JSON cannot say."""
    return min(max(share, -1e6), 1e6) if share == share else 0.0


def _marked(text: str, shares: dict[str, float], feature: Text) -> list[tuple[str, float]]:
    """Each word has its own share, that of the runs within it, and half of each pair's."""
    spec = feature.spec
    found = _PIECES.get(spec.tokenizer, _PIECES["words"]).finditer(text)
    pieces = [match[0] for match in islice(found, _MOST_PIECES)]
    spelt = (prepare(piece, spec.case_sensitive, feature.format_1).decode() for piece in pieces)
    words = [(place, word) for place, word in enumerate(spelt) if word]
    weighed = dict[int, float]()
    for (before, earlier), (place, word) in zip([(-1, "^"), *words], words, strict=False):
        runs = (f"…{f' {word} '[at : at + RUN]}…" for at in range(min(len(word) + 3 - RUN, 50)))
        joined = shares.get(earlier + word, 0) if before == place - 1 else 0
        pair = shares.get(f"{earlier} {word}", 0) + joined
        weighed[place] = sum(shares.get(token, 0) for token in (word, *runs)) + pair / 2
        if before >= 0:
            weighed[before] += pair / 2
    most = heapq.nlargest(_MOST_MARKS, weighed, key=lambda place: abs(weighed[place]))
    marks = {place: weighed[place] for place in most if abs(weighed[place]) >= _LEAST_SHARE}
    pieces.append(text[sum(map(len, pieces)) :])
    groups = groupby(enumerate(pieces), lambda pair: marks.get(pair[0], 0.0))
    return [("".join(piece for _, piece in group), share) for share, group in groups]
