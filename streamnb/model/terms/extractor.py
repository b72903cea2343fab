"""A batch's numbers and tokens, each made once however many terms use it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from streamnb.fields.parsing import BadValues, parse_each, read_numbers
from streamnb.fields.paths import Event, cells_of
from streamnb.model.tables.arrays import Floats
from streamnb.model.tables.keys import Keys
from streamnb.model.tokens.characters import Tokenizer
from streamnb.model.tokens.tokenizer import prepare, tokenize, without_symbols

NO_FIELD = "\ud800"
"""In the place of a field, has its feature read as missing: no event's text can hold this."""


class Extractor:
    """Reads the fields of some events, and notes in `problems` each value that it refuses."""

    def __init__(self, events: Sequence[Event], problems: BadValues, *, derives: bool) -> None:
        """With `derives`, terms share fields, and a text's words come from its symbols' tokens."""
        self.events, self.problems, self._derives = events, problems, derives
        self._tokens: dict[tuple[object, ...], Keys] = {}
        self._numbers: Floats | None = None
        self._columns: dict[tuple[str, ...], Floats] = {}
        self._places: dict[str, int] = {}

    def numbers(self, fields: list[str]) -> Floats:
        """(events, fields), with NaN for a missing number. The caller must not change it."""
        if not self._derives:
            return read_numbers(self.events, fields, self.problems)
        if (key := tuple(fields)) not in self._columns:
            self._columns[key] = self._read_numbers(fields)
        return self._columns[key]

    def _read_numbers(self, fields: list[str]) -> Floats:
        if new := [field for field in dict.fromkeys(fields) if field not in self._places]:
            self._places.update(zip(new, range(len(self._places), 1 << 30), strict=False))
            read = read_numbers(self.events, new, self.problems)
            self._numbers = read if self._numbers is None else np.hstack([self._numbers, read])
            if new == fields:
                return read
        assert self._numbers is not None, "a term reads at least one field"
        return self._numbers.take([self._places[field] for field in fields], axis=1)

    def tokens(
        self, field: str, tokenizer: Tokenizer, case_sensitive: bool, format_1: bool = False
    ) -> Keys:
        if tokenizer == "words" and self._derives and not format_1:
            return without_symbols(self.tokens(field, "symbols", case_sensitive))
        if (key := (field, tokenizer, case_sensitive, format_1)) not in self._tokens:
            parse = prepare
            if case_sensitive or format_1:  # `partial` costs a tenth, so the default goes without.
                parse = partial(prepare, case_sensitive=case_sensitive, format_1=format_1)
            texts = parse_each(cells_of(self.events, [field]), parse, field, self.problems)
            self._tokens[key] = tokenize(texts, tokenizer, format_1)
        return self._tokens[key]
