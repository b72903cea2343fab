"""Words or other tokens: each occurrence of w has P(w|c) = (n_cw + α) / (T_c + α|V|)."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from streamnb.model.arrays import Floats, Ints, log
from streamnb.model.characters import Tokenizer
from streamnb.model.classes import Classes, Labels
from streamnb.model.counts import Counts
from streamnb.model.feature import Evidence
from streamnb.model.frequencies import Frequencies, FrequenciesSpec
from streamnb.model.keys import Keys
from streamnb.model.parsing import Problems, parse_each
from streamnb.model.table import Table
from streamnb.model.tokenizer import distinct, prepare, ready, tokenize
from streamnb.model.values import Fields


class Spec(FrequenciesSpec):
    counted_by = frozenset({"tokenizer", "ngrams", "event_model", "case_sensitive"})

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

    def read(self, fields: Fields, problems: Problems) -> list[bytes]:
        parse = self.spec.key if self.spec.case_sensitive else prepare
        return parse_each(fields[self.field], parse, self.field, problems)

    def keys(self, column: list[bytes]) -> Keys:
        keys = tokenize(column, self.spec.tokenizer, self.spec.ngrams)
        return distinct(keys) if self.spec.event_model in ("binary", "bernoulli") else keys

    def terms(self, column: list[bytes]) -> tuple[list[str], Ints, Floats]:
        keys = self.keys(column)
        return [key.decode() for key in keys.to_bytes()], keys.events(), self.per_token(keys)

    def per_token(self, keys: Keys) -> Floats:
        """(tokens, slots): what each token adds to its event's log-likelihood."""
        return self.score_keys(keys.apart()).log_likelihood

    def sample(self, slots: Ints, random: np.random.Generator) -> list[bytes] | None:
        """Texts of the mean length, their tokens drawn one by one."""
        rows = self.counts.filled()
        if not len(rows):
            return None
        counts = self.counts.of_rows(rows)
        length = min(max(round(counts.sum() / self.classes.weights.sum()), 1), 200)
        drawn = np.empty((len(slots), length), np.int64)
        for slot in np.unique(slots).tolist():
            shares = counts[:, slot] + self.alpha + 1e-12
            shape = (int((slots == slot).sum()), length)
            drawn[slots == slot] = random.choice(rows, shape, p=shares / shares.sum())
        return [ready(self.counts.vocabulary.keys(text).to_bytes()) for text in drawn]


class Bernoulli(Text):
    """Every known token is there or not: P(w|c) = (events with w + α) / (m_c + 2α)."""

    def make_tables(self) -> dict[str, Table]:
        self._events = Counts(self.classes)
        self._baseline: tuple[tuple[int, int], Floats] | None = None
        return super().make_tables() | {"events": self._events}

    def learn(self, column: list[bytes], labels: Labels) -> None:
        super().learn(column, labels)
        self._events.add(Keys.of([text and b"all" for text in column]), labels)

    def score(self, column: list[bytes]) -> Evidence:
        keys = self.keys(column)
        counts = self.counts.of_keys(keys)
        # Start from a text with no known token, and trade each absence for a presence.
        parts = _sum_by_event(self._gains(counts), keys) + self._all_absent()
        logs = np.where(parts[:, :, 1] > 0, -np.inf, parts[:, :, 0])
        logs[~self.present(column)] = 0
        return Evidence(logs, len(counts), int((~counts.any(axis=1)).sum()))

    def per_token(self, keys: Keys) -> Floats:
        gains = self._gains(self.counts.of_keys(keys))
        return np.where(gains[:, :, 1] > 0, -np.inf, gains[:, :, 0])

    def _logs(self, counts: Floats) -> tuple[Floats, Floats]:
        """log P of presence and of absence, each as (tokens, slots, 2).

        Without smoothing a probability can be 0, and −∞ cannot be traded back. So a log is a
        finite part and a number of zero factors.
        """
        alpha = self.alpha if self.spec.m is None else self.spec.m / 2
        events = self._events.totals()
        shares = np.stack([counts, np.maximum(events - counts, 0)]) + alpha
        shares = np.divide(
            shares, events + 2 * alpha, out=np.full(shares.shape, 0.5), where=events + alpha > 0
        )
        logs = np.stack([np.log(np.where(shares > 0, shares, 1)), shares == 0], axis=-1)
        return logs[0], logs[1]

    def _gains(self, counts: Floats) -> Floats:
        there, absent = self._logs(counts)
        unseen = there if self.spec.smooths_unseen else 0
        return np.where(counts.sum(axis=1)[:, None, None] > 0, there - absent, unseen)

    def _all_absent(self) -> Floats:
        state = (self.counts.revision + self._events.revision, self.classes.slots)
        if self._baseline is None or self._baseline[0] != state:
            counts = self.counts.of_rows(self.counts.filled())
            self._baseline = state, self._logs(counts[counts.any(axis=1)])[1].sum(axis=0)
        return self._baseline[1]


class Positional(Text):
    """A distribution for each position i: P(w|c, i) = (n_ciw + α) / (T_ci + α|V|)."""

    def make_tables(self) -> dict[str, Table]:
        self._placed = Counts(self.classes, self.spec.limit)
        self._places = Counts(self.classes, self.spec.limit)
        return super().make_tables() | {"placed": self._placed, "places": self._places}

    def learn(self, column: list[bytes], labels: Labels) -> None:
        keys = self.keys(column)
        tables = (self.counts, self._placed, self._places)
        for table, its_keys in zip(tables, (keys, *_with_places(keys)), strict=True):
            table.add(its_keys, labels)

    def score(self, column: list[bytes]) -> Evidence:
        keys = self.keys(column)
        unseen = int((~self.counts.of_keys(keys).any(axis=1)).sum())
        return Evidence(_sum_by_event(self.per_token(keys), keys), len(keys.spans), unseen)

    def needs(self, column: list[bytes]) -> dict[str, list[bytes] | None]:
        placed, places = _with_places(self.keys(column))
        return super().needs(column) | {"placed": placed.to_bytes(), "places": places.to_bytes()}

    def per_token(self, keys: Keys) -> Floats:
        size, pseudo, mass = self.smoothing(keys)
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
    return Keys(*Keys.of(placed)[:2], keys.offsets), Keys(*Keys.of(places)[:2], keys.offsets)


def _sum_by_event(per_token: Floats, keys: Keys) -> Floats:
    sums = np.zeros((len(keys.offsets) - 1, *per_token.shape[1:]))
    np.add.at(sums, keys.events(), per_token)
    return sums


def Feature(name: str, spec: Spec, classes: Classes, alpha: float) -> Text:
    event_model = {"bernoulli": Bernoulli, "positional": Positional}.get(spec.event_model, Text)
    return event_model(name, spec, classes, alpha)
