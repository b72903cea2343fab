"""A batch's numbers, categories and tokens, each made once however many terms use it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from streamnb.fields.parsing import BadValues, CachedParser, parse_cells, parse_each, read_numbers
from streamnb.fields.paths import Event, cells_of, field_values
from streamnb.model.tables.arrays import Floats, Ints
from streamnb.model.tables.keys import Keys
from streamnb.model.tokens.characters import Tokenizer
from streamnb.model.tokens.mail import cleaned
from streamnb.model.tokens.tokenizer import prepare, tokenize, without_symbols

NO_FIELD = "\ud800"
"""In the place of a field, has its feature read as missing: no event's text can hold this."""


class Sources:
    """The fields of a term that takes numbers and categories together."""

    def __init__(self, features: list[Any]) -> None:
        """`features` has, for each field, the options of a feature that reads it."""
        self.numbers = [at for at, one in enumerate(features) if one.numeric]
        self.categories = [at for at, one in enumerate(features) if not one.numeric]
        self.parsers = [CachedParser(partial(_code, features[at])) for at in self.categories]
        self.rules = repr([features[at] for at in self.categories])


def _code(spec: Any, value: object) -> int:
    return xxh3_64_intdigest(key) >> 2 | 1 if (key := spec.key(value)) else 0


class Extractor:
    """Reads the fields of some events, and notes in `problems` each value that it refuses."""

    def __init__(self, events: Sequence[Event], problems: BadValues, *, derives: bool) -> None:
        """With `derives`, a text's words are taken from the tokens that include its symbols."""
        self.events, self.problems, self._derives = events, problems, derives
        self._tokens: dict[tuple[object, ...], Keys] = {}
        self._numbers: dict[tuple[str, ...], Floats] = {}
        self._cells: dict[tuple[str, ...], list[Any]] = {}
        self._codes: dict[tuple[str, ...], Ints] = {}

    def cells(self, fields: list[str]) -> list[Any]:
        """As `cells_of` gives them. The caller must not change them."""
        if (key := tuple(fields)) not in self._cells:
            self._cells[key] = cells_of(self.events, fields)
        return self._cells[key]

    def numbers(self, fields: list[str]) -> Floats:
        """(events, fields), with NaN for a missing number. The caller must not change it."""
        if (key := tuple(fields)) not in self._numbers:
            known = next((one for one in self._numbers if set(one).issuperset(key)), None)
            if known is None:
                self._numbers[key] = read_numbers(self.events, fields, self.problems)
            else:
                self._numbers[key] = self._numbers[known].take([*map(known.index, key)], axis=1)
        return self._numbers[key]

    def mixed(self, fields: list[str], sources: Sources) -> tuple[Floats, Ints]:
        """The numbers among these fields, and a code for each category, which is 0 if missing."""
        own = [fields[at] for at in sources.categories]
        if (key := (sources.rules, *own)) not in self._codes:
            codes = parse_cells(self.cells(own), sources.parsers, own, {})
            self._codes[key] = np.array(codes, np.int64).reshape(len(self.events), len(own))
        return self.numbers([fields[at] for at in sources.numbers]), self._codes[key]

    def tokens(
        self,
        field: str,
        tokenizer: Tokenizer,
        case_sensitive: bool,
        clean: str | None,
        format_1: bool = False,
    ) -> Keys:
        if tokenizer == "words" and self._derives and not format_1:
            return without_symbols(self.tokens(field, "symbols", case_sensitive, clean))
        if (key := (field, tokenizer, case_sensitive, clean, format_1)) not in self._tokens:
            parse = prepare
            if case_sensitive or format_1:  # `partial` costs a tenth, so the default goes without.
                parse = partial(prepare, case_sensitive=case_sensitive, format_1=format_1)
            values = cleaned(field_values(self.events, field), clean)
            texts = parse_each(values, parse, field, self.problems)
            self._tokens[key] = tokenize(texts, tokenizer, format_1)
        return self._tokens[key]
