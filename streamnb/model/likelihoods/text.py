"""Words or other tokens: each occurrence of w has P(w|c) = (n_cw + α) / (T_c + α|V|)."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from streamnb.fields.parsing import BadValues, parse_each
from streamnb.fields.paths import Event, cells_of
from streamnb.model.classes import Classes, Labels
from streamnb.model.families.base import Evidence
from streamnb.model.families.frequencies import Frequencies, FrequenciesSpec
from streamnb.model.tables.arrays import Floats, Ints, log
from streamnb.model.tables.counts import PSEUDO, Counts
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.table import Table
from streamnb.model.tables.vocabulary import distinct
from streamnb.model.tokens.characters import Tokenizer
from streamnb.model.tokens.tokenizer import prepare, tokenize


class Spec(FrequenciesSpec):
    """The options of a text."""

    counted_by = frozenset({"tokenizer", "ngrams", "event_model", "case_sensitive"})
    offers = ("words", "pairs", "runs", "length")

    tokenizer: Tokenizer = "words"
    ngrams: Annotated[int, Field(ge=1, le=8)] = 1
    event_model: Literal["multinomial", "binary", "bernoulli", "positional"] = "multinomial"
    unseen: Literal["skip", "smooth"] = "skip"
    case_sensitive: bool = False
    max_vocabulary: Annotated[int, Field(ge=1)] | None = None

    def key(self, value: Any) -> bytes:
        return prepare(value, self.case_sensitive)

    @property
    def smooths_unseen(self) -> bool:
        return self.unseen == "smooth"

    @property
    def limit(self) -> int:
        return self.max_vocabulary or 2_000_000

    @property
    def stands_alone(self) -> bool:
        return True

    def needs_replica(self, *, forgets: bool) -> str | None:
        if self.event_model == "bernoulli":
            return 'event_model = "bernoulli"'
        return "max_vocabulary" if self.max_vocabulary else "model.half_life" if forgets else None

    @model_validator(mode="after")
    def _check_event_model(self) -> Self:
        if self.p and self.event_model in ("bernoulli", "positional"):
            raise ValueError(f'a table for p does not go with event_model = "{self.event_model}"')
        if self.ngrams > 1 and self.event_model == "positional":
            raise ValueError('ngrams does not go with event_model = "positional"')
        return self


class Text(Frequencies[Spec]):
    """The multinomial event model, and the binary one, which takes a token once in an event."""

    format_1 = False
    """Whether it was begun in format 1, and so goes on spelling and cutting text as that did."""

    def keep_to(self, *, format_1: bool) -> None:
        if format_1 != self.format_1:
            self.format_1, case_sensitive = format_1, self.spec.case_sensitive
            given = (self.spec.p or {}).items()
            self._shares = {prepare(word, case_sensitive, format_1): p for word, p in given}

    def read(self, events: Sequence[Event], fields: list[str], problems: BadValues) -> Keys:
        spec, parse = self.spec, prepare
        if spec.case_sensitive or self.format_1:  # Else without `partial`, which costs a tenth.
            parse = partial(prepare, case_sensitive=spec.case_sensitive, format_1=self.format_1)
        texts = parse_each(cells_of(events, fields), parse, fields[0], problems)
        keys = tokenize(texts, spec.tokenizer, spec.ngrams, self.format_1)
        return distinct(keys) if spec.event_model in ("binary", "bernoulli") else keys

    def terms(self, column: Keys) -> tuple[Keys, Floats]:
        return column, self.per_token(column)

    def per_token(self, keys: Keys) -> Floats:
        """(tokens, slots): what each token adds to its event's log-likelihood."""
        return self.score_as_bag(keys.apart()).log_likelihood[:, 0]

    def score_as_bag(self, keys: Keys) -> Evidence:
        """The multinomial evidence, whatever the event model."""
        return super().score(keys)

    def sample(self, slots: Ints, random: np.random.Generator) -> Keys | None:
        """Texts of the mean length, their tokens drawn one by one."""
        rows = self.counts.filled()
        if not len(rows):
            return None
        owners, classes, counts = self.counts.nonzero(rows)
        length = min(max(round(counts.sum() / self.classes.weights.sum()), 1), 200)
        alpha = self.alpha if self.spec.alpha is None else self.spec.alpha
        drawn = np.empty((len(slots), length), np.int64)
        for slot in np.unique(slots).tolist():
            shares = np.bincount(owners, counts * (classes == slot), len(rows)) + alpha + 1e-12
            shape = (int((slots == slot).sum()), length)
            drawn[slots == slot] = random.choice(rows, shape, p=shares / shares.sum())
        tokens = self.counts.vocabulary.keys(drawn.ravel())
        return Keys(tokens.data, tokens.spans, tokens.offsets[::length].copy(), drawn[:, :1] >= 0)


class Bernoulli(Text):
    """Every known token is there or not: P(w|c) = (events with w + α) / (m_c + 2α)."""

    def make_tables(self) -> list[Table]:
        self._events = Counts(self.classes, "events", dict.fromkeys(self.specs))
        self._baseline: tuple[tuple[int, int], Floats] | None = None
        return [*super().make_tables(), self._events]

    def learn(self, column: Keys, labels: Labels) -> None:
        super().learn(column, labels)
        self._events.add(
            Keys.of([b"all" * there for there in column.present.ravel().tolist()]), labels
        )

    def needs(self, column: Keys) -> Wanted:
        """Enough to learn. Scoring needs the whole table, which the config sees to."""
        return {**super().needs(column), **self._events.wanted([b"all"])}

    def score(self, column: Keys) -> Evidence:
        counts = self.counts.of_keys(column)
        # Start from a text with no known token, and trade each absence for a presence.
        parts = _sum_by_event(self._gains(counts), column) + self._all_absent()
        logs = np.where(parts[:, :, 1] > 0, -np.inf, parts[:, :, 0])
        return Evidence(np.where(column.present, logs, 0)[:, None], _lookups(counts))

    def per_token(self, keys: Keys) -> Floats:
        gains = self._gains(self.counts.of_keys(keys))
        return np.where(gains[:, :, 1] > 0, -np.inf, gains[:, :, 0])

    def _log(self, counts: Floats, events: Floats) -> Floats:
        """log P of what happened in `counts` of so many events, with a last axis of two.

        Without smoothing a probability can be 0, and −∞ cannot be traded back. So a log is a
        finite part and a number of zero factors.
        """
        alpha = self.smoothing()[0, PSEUDO] if self.spec.m is None else self.spec.m / 2
        shares = np.full(counts.shape, 0.5)
        np.divide(
            np.maximum(counts, 0) + alpha, events + 2 * alpha, shares, where=events + alpha > 0
        )
        return np.stack([np.log(np.where(shares > 0, shares, 1)), shares == 0], axis=-1)

    def _gains(self, counts: Floats) -> Floats:
        [events] = self._events.totals()
        there, absent = self._log(counts, events), self._log(events - counts, events)
        unseen = there if self.spec.smooths_unseen else 0
        return np.where(counts.sum(axis=1)[:, None, None] > 0, there - absent, unseen)

    def _all_absent(self) -> Floats:
        """(slots, 2). Every label changes m_c, and so every term: this is a pass over the table."""
        state = (self.counts.revision + self._events.revision, self.classes.slots)
        if self._baseline is None or self._baseline[0] != state:
            [events] = self._events.totals()
            _, slots, counts = self.counts.nonzero(np.arange(self.counts.vocabulary.size))
            logs = self._log(events[slots] - counts, events[slots])
            counted = [np.bincount(slots, part, len(events)) for part in logs.T]
            uncounted = self.counts.sizes[0] - np.bincount(slots, minlength=len(events))
            total = np.stack(counted, axis=1) + uncounted[:, None] * self._log(events, events)
            self._baseline = state, total
        return self._baseline[1]


class Positional(Text):
    """A distribution for each position i: P(w|c, i) = (n_ciw + α) / (T_ci + α|V|)."""

    def make_tables(self) -> list[Table]:
        limits = dict.fromkeys(self.specs, self.spec.limit)
        self._placed = Counts(self.classes, "placed", limits)
        self._places = Counts(self.classes, "places", limits)
        return [*super().make_tables(), self._placed, self._places]

    def learn(self, column: Keys, labels: Labels) -> None:
        tables = (self.counts, self._placed, self._places)
        for table, keys in zip(tables, (column, *_with_places(column)), strict=True):
            table.add(keys, labels)

    def score(self, column: Keys) -> Evidence:
        logs = _sum_by_event(self.per_token(column), column)
        return Evidence(logs[:, None], _lookups(self.counts.of_keys(column)))

    def needs(self, column: Keys) -> Wanted:
        placed, places = (keys.to_bytes() for keys in _with_places(column))
        return {
            **super().needs(column),
            **self._placed.wanted(placed),
            **self._places.wanted(places),
        }

    def per_token(self, keys: Keys) -> Floats:
        [(size, pseudo, mass, _)] = self.smoothing()
        placed, places = _with_places(keys)
        totals = self._places.of_keys(places) + mass
        shares = np.full(totals.shape, 1 / size)
        np.divide(self._placed.of_keys(placed) + pseudo, totals, out=shares, where=totals > 0)
        known = (self.counts.of_keys(keys).sum(axis=1) > 0) | self.spec.smooths_unseen
        return np.where(known[:, None], log(shares), 0)


def _with_places(keys: Keys) -> tuple[Keys, Keys]:
    """Each token with its position, as in `3 word`; and that position alone."""
    positions = np.arange(len(keys.spans)) - keys.offsets[keys.events()]
    places = [b"%d" % position for position in positions.tolist()]
    placed = list(map(b" ".join, zip(places, keys.to_bytes(), strict=True)))
    return keys.respelt(placed), keys.respelt(places)


def _sum_by_event(per_token: Floats, keys: Keys) -> Floats:
    sums = np.zeros((len(keys.present), *per_token.shape[1:]))
    np.add.at(sums, keys.events(), per_token)
    return sums


def _lookups(counts: Floats) -> Ints:
    return np.array([[len(counts), (~counts.any(axis=1)).sum()]])


def Likelihood(specs: dict[str, Spec], classes: Classes, alpha: float) -> Text:
    [spec] = specs.values()
    event_model = {"bernoulli": Bernoulli, "positional": Positional}.get(spec.event_model, Text)
    return event_model(specs, classes, alpha)
