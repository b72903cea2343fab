"""Phrases that a system has stamped on texts by their class, as in "[Routed to queue 7]".

An honest keyword may be as sure a sign of its class. But people use it in only some of their
texts, with ever different words around it, and among other keywords. A stamp is always there, or
always the same, or the only sure sign in the whole file.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S|\n")
_MARKUP, _CODE = re.compile(r"[][{}<>#*|=:@_【】\n]"), re.compile(r"[a-z]\d|\d[a-z]")
_EDGE = ""
"""Stands before the first token of a text, and after the last."""
_ROWS, _ROWS_A_CLASS, _CHARACTERS = 3_000, 300, 1_000
"""It reads so many texts, and so much from each end of a long one."""
_LEAST_SHARE, _LEAST_ROWS = 0.2, 8
_STRAYS = 0.08
"""For each use in its own classes, a stamp has at most so many in the others."""
_STANDS_OUT, _FEWEST_WORDS = 5, 500
"""A lone stamp is so many times as common as any other sure sign, among so many words."""
_SLOT_MISTAKES = 0.3
"""As a share of the mistakes of always guessing the commonest class."""
_LONG, _LONGEST = 5, 12
"""In tokens. People seldom agree on a phrase of the first length."""

_Key = tuple[str, ...]


class _Text(NamedTuple):
    """One text, cut into tokens."""

    text: str
    tokens: list[str]
    keys: set[_Key]
    """Its tokens, and its pairs of adjacent ones."""


class Stamp(NamedTuple):
    """A phrase, and the share of a class's texts that have it."""

    phrase: str
    name: str
    share: float


def stamps(rows: Sequence[tuple[str, str]]) -> list[Stamp]:
    """From texts and their classes: the stamp of each class that has one."""
    texts = _by_class(rows)
    return (_phrases(texts) or _slot(texts)) if len(texts) > 1 else []


def lookup_mistakes(pairs: Sequence[tuple[Any, Any]]) -> int:
    """Those of guessing by each first item its commonest second. Its first use counts as one."""
    groups = defaultdict[Any, list[int]](list)
    for (key, _), count in Counter(pairs).items():
        groups[key].append(count)
    return sum(sum(group) - max(group) + 1 for group in groups.values())


def _phrases(texts: dict[str, list[_Text]]) -> list[Stamp]:
    counts = {name: Counter(key for one in own for key in one.keys) for name, own in texts.items()}
    signs = _signs(texts, counts)
    stands_out = _stand_out(texts, counts, signs)
    # Keywords give the label away only if they leave next to no row in doubt.
    owners = Counter(key for own in signs.values() for _, key in own)
    best = {
        name: max((share for share, key in own if owners[key] == 1), default=0)
        for name, own in signs.items()
    }
    covered = sum(share * len(texts[name]) for name, share in best.items())
    is_total = covered >= 0.97 * sum(map(len, texts.values()))
    found = []
    for name in sorted(signs):
        for share, key in signs[name][:_LONGEST]:
            phrase, example = _phrase(key, [one for one in texts[name] if key in one.keys])
            if _is_stamp(phrase) or stands_out or (is_total and share >= 0.9):
                found.append(Stamp(_as_written(phrase, example), name, share))
                break
    return found


def _signs(
    texts: dict[str, list[_Text]], counts: dict[str, Counter[_Key]]
) -> dict[str, list[tuple[float, _Key]]]:
    """By class: the keys that are common in it and rare in most others, the commonest first."""
    owners = defaultdict[_Key, list[str]](list)
    for name, own in counts.items():
        least = max(_LEAST_SHARE * len(texts[name]), _LEAST_ROWS)
        for key in sorted(key for key, count in own.items() if count >= least):
            owners[key].append(name)
    signs = defaultdict[str, list[tuple[float, _Key]]](list)
    for key, names in owners.items():
        uses, others = (sum(counts[c][key] for c in some) for some in (names, texts.keys() - names))
        rest = sum(len(texts[name]) for name in texts.keys() - names)
        expected = rest * uses / sum(len(texts[name]) for name in names)
        if len(names) <= len(texts) / 2 and others + 1 <= _STRAYS * min(uses, expected):
            for name in names:
                signs[name].append((counts[name][key] / len(texts[name]), key))
    return {
        name: sorted(own, key=lambda one: (-one[0], len(one[1]))) for name, own in signs.items()
    }


def _stand_out(
    texts: dict[str, list[_Text]],
    counts: dict[str, Counter[_Key]],
    signs: dict[str, list[tuple[float, _Key]]],
) -> bool:
    """Whether no word comes near the best signs, but for those that always go with them."""
    if not signs or min(map(len, texts.values())) < 5 * _LEAST_ROWS:
        return False
    everywhere, rows = sum(counts.values(), Counter[_Key]()), sum(map(len, texts.values()))
    if sum(len(key) == 1 for key in everywhere) < _FEWEST_WORDS:
        return False
    least = max(own[0][0] for own in signs.values()) / _STANDS_OUT
    for name, own in texts.items():
        best = signs[name][0][1] if name in signs else None
        stamped = _phrase(best, [one for one in own if best in one.keys])[0] if best else []
        for key, count in counts[name].items():
            share, elsewhere = count / len(own), (everywhere[key] - count) / (rows - len(own))
            is_sure = share >= max(least, 8 * elsewhere) and count >= _LEAST_ROWS
            if is_sure and len(key) == 1 and key[0] not in stamped:
                return False
    return True


def _slot(texts: dict[str, list[_Text]]) -> list[Stamp]:
    """A place in a header or footer that all texts share, where any of many tokens may stand."""
    rows = [(one, name) for name, own in texts.items() for one in own]
    guessed = len(rows) - max(map(len, texts.values()))
    for places in (range(1, _LONGEST), range(-2, -_LONGEST - 1, -1)):
        columns = [[(one.tokens[at:] or [_EDGE])[0] for one, _ in rows] for at in places]
        commonest = [Counter(column).most_common(1)[0] for column in columns]
        fixed = [token != _EDGE and count >= 0.9 * len(rows) for token, count in commonest]
        for at, column in enumerate(columns):
            pairs = [(token, name) for token, (_, name) in zip(column, rows, strict=True)]
            mistakes = lookup_mistakes(pairs) + _LEAST_ROWS
            if sum(fixed[max(at - 2, 0) : at + 3]) > 1 and mistakes <= _SLOT_MISTAKES * guessed:
                found: dict[str, Stamp] = {}
                for (token, name), count in Counter(pairs).most_common():
                    written = _as_written([token], rows[column.index(token)][0].text)
                    found.setdefault(token, Stamp(written, name, count / len(texts[name])))
                return list(found.values())
    return []


def _by_class(rows: Sequence[tuple[str, str]]) -> dict[str, list[_Text]]:
    """Each text once, since copies of one would agree on all its words."""
    given = defaultdict[str, list[str]](list)
    for text, label in dict.fromkeys(rows):
        given[label].append(text)
    each, chance = (
        min(max(_ROWS // (len(given) or 1), 3 * _LEAST_ROWS), _ROWS_A_CLASS),
        random.Random(0),
    )
    return {
        name: list(map(_cut, chance.sample(own, min(each, len(own)))))
        for name, own in given.items()
    }


def _cut(text: str) -> _Text:
    if len(text) > 2 * _CHARACTERS:
        text = f"{text[:_CHARACTERS]} {text[-_CHARACTERS:]}"
    tokens = [_EDGE, *_TOKEN.findall(text.lower()), _EDGE]
    return _Text(text, tokens, {*zip(tokens[1:-1]), *pairwise(tokens[1:-1])})


def _phrase(key: _Key, texts: list[_Text]) -> tuple[list[str], str]:
    """A key with the tokens around it on which nine texts in ten agree, and one of those texts."""
    uses = [(one, at) for one in texts for at in _places(key, one.tokens)]
    phrase = list(key)
    for step in (-1, 1):
        offset, end = (-1, 0) if step < 0 else (len(key), -1)
        while phrase[end] != _EDGE and len(phrase) < _LONGEST:
            [(token, count)] = Counter(one.tokens[at + offset] for one, at in uses).most_common(1)
            if count < 0.9 * len(texts):
                break
            uses = [(one, at) for one, at in uses if one.tokens[at + offset] == token]
            phrase, offset = [token, *phrase] if step < 0 else [*phrase, token], offset + step
    return phrase, uses[0][0].text


def _places(key: _Key, tokens: list[str]) -> Iterator[int]:
    starts = (at for at, token in enumerate(tokens) if token == key[0])
    return (at for at in starts if tuple(tokens[at : at + len(key)]) == key)


def _is_stamp(phrase: list[str]) -> bool:
    """Whether it is long, or has brackets, or has a code in a fixed place."""
    is_marked = any(map(_MARKUP.search, phrase))
    is_marked |= _EDGE in phrase and any(map(_CODE.search, phrase))
    length = sum(0.5 if re.match(f"[{_UNSPACED}]", token) else 1 for token in phrase)
    has_word = any(token.isalnum() or "_" in token for token in phrase)
    return has_word and (length >= _LONG or (is_marked and len(phrase) > 1))


def _as_written(phrase: list[str], text: str) -> str:
    written = re.search(r"\s*".join(map(re.escape, filter(str.strip, phrase))), text, re.IGNORECASE)
    shown = " ".join((written[0] if written else " ".join(phrase)).split())
    return shown.lstrip(".?!。 ") or shown
