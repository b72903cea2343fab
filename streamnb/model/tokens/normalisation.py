"""One form for all the ways in which a word may be typed, in any script."""

import unicodedata
from collections.abc import Callable
from functools import cache, partial

import regex

from streamnb.fields.values import fold

_nfkc = partial(unicodedata.normalize, "NFKC")

_OPTIONAL = regex.compile(
    r"""
    \p{Default_Ignorable_Code_Point}  # Characters that show nothing.
    | \p{Joining_Type=Join_Causing}  # Strokes that only stretch a word.
    # The vowel marks of the scripts that mostly leave them out.
    | [\p{Mn}&&[\p{Block=Arabic}\p{Script=Arabic}\p{Script=Hebrew}\p{Script=Syriac}]]
    """,
    regex.VERBOSE | regex.V1,
)
_SAME_LETTER = str.maketrans("ٱىیېۍکڪةۃہھە", "اييييككههههه")
"""Keyboards for Arabic, Persian and Urdu give these for one another. Unicode does not say so."""
_MOST_KEPT = 100_000


class _Replacements(dict[int, str]):
    """What each character becomes, worked out when it is first met."""

    def __init__(self, *, case_sensitive: bool) -> None:
        self._case_sensitive = case_sensitive

    def __missing__(self, code: int) -> str:
        # Going by the capital makes the dotless i of Turkish the same as any other.
        text = _nfkc(chr(code)) if self._case_sensitive else fold(fold(chr(code)).upper())
        text = _OPTIONAL.sub("", unicodedata.normalize("NFD", text)).translate(_SAME_LETTER)
        text = "".join(str(unicodedata.decimal(char, char)) for char in _nfkc(text))
        if len(self) < _MOST_KEPT:
            self[code] = text
        return text


@cache
def normaliser(*, case_sensitive: bool, format_1: bool = False) -> Callable[[str], str]:
    """The function that gives a text its one form. Format 1 knew only NFKC and case.

    >>> normalise = normaliser(case_sensitive=False)
    >>> normalise("İNDİRİM"), normalise("fr\\u200bee"), normalise("٤٢")
    ('indirim', 'free', '42')
    """
    if format_1:
        return _nfkc if case_sensitive else fold
    replacements = _Replacements(case_sensitive=case_sensitive)

    def normalise(text: str) -> str:
        # The capital İ folds to an i with a second dot.
        return unicodedata.normalize("NFC", text.translate(replacements).replace("i\u0307", "i"))

    return normalise
