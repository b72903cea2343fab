"""Words or other tokens: each occurrence of w has P(w|c) = (n_cw + α) / (T_c + α|V|)."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from streamnb.model.shares import Tokens, odds
from streamnb.model.tables.arrays import Bytes, Floats, Ints, log
from streamnb.model.tables.counts import Lookup
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.scoped import Added, Counted, ScopedCounts, Values
from streamnb.model.tables.scopes import Scope
from streamnb.model.tables.stored import Wanted
from streamnb.model.tables.vocabulary import distinct
from streamnb.model.terms.extractor import Extractor
from streamnb.model.terms.frequencies import KEYS, MASS, PSEUDO, Frequencies, FrequenciesSpec
from streamnb.model.terms.lift import Rule
from streamnb.model.terms.term import Context, Evidence
from streamnb.model.tokens.characters import Tokenizer
from streamnb.model.tokens.tokenizer import prepare, with_ngrams


class Spec(FrequenciesSpec):
    """The options of a text."""

    counted_by = frozenset({"tokenizer", "ngrams", "event_model", "case_sensitive", "clean"})
    offers = ("words", "pairs", "runs", "length")

    tokenizer: Tokenizer = "words"
    """`"words"` takes runs of letters and digits. In scripts with no spaces, and in Korean, it
    takes each character and each pair. `"symbols"` also takes punctuation and emoji."""
    ngrams: Annotated[int, Field(ge=1, le=8)] = 1
    """Count runs of up to this many tokens."""
    event_model: Literal["multinomial", "binary", "bernoulli", "positional"] = "multinomial"
    """`"binary"` takes each token once in an event, `"bernoulli"` also counts its absence, and
    `"positional"` counts it apart at each position."""
    unseen: Literal["skip", "smooth"] = "skip"
    """`"smooth"` scores an unknown token as one more, which was counted zero times."""
    case_sensitive: bool = False
    max_vocabulary: Annotated[int, Field(ge=1)] | None = None
    """Past so many tokens, the rarest go. Default: 2,000,000. A derived term keeps at most
    1,000,000."""
    encoder: Annotated[str, Field(min_length=1)] | None = None
    """A name on the Hugging Face hub, or a folder. It has `model_quantized.onnx` or `model.onnx`,
    at the top or in `onnx/`; `tokenizer.json`; `tokenizer_config.json`; and any
    `1_Pooling/config.json`. A text is cut at its `model_max_length`, and at 20,000 characters."""
    clean: Literal["email"] | None = None
    """Decode MIME words, and drop quoted history, unless the text is all history."""

    def fingerprint(self, name: str) -> dict[str, Any]:
        """`clean` is there only if it is set, as in the stores that were written without it."""
        return {key: kept for key, kept in super().fingerprint(name).items() if kept is not None}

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

    def is_shaped(self, alpha: float) -> bool:
        return self.event_model in ("bernoulli", "positional") or super().is_shaped(alpha)


class Text(Frequencies[Spec]):
    """The multinomial event model, and the binary one, which takes a token once in an event."""

    kind, rule = "tokens", Rule(1.0, several=True)
    format_1 = False
    """Whether it was begun in format 1, and so goes on normalising and cutting text as that did."""

    def keep_to(self, *, format_1: bool) -> None:
        if format_1 != self.format_1:
            self.format_1, case_sensitive = format_1, self.spec.case_sensitive
            given = (self.spec.p or {}).items()
            self._shares = {prepare(word, case_sensitive, format_1): p for word, p in given}

    def read(self, batch: Extractor, fields: list[str]) -> Keys:
        spec = self.spec
        keys = batch.tokens(
            fields[0], spec.tokenizer, spec.case_sensitive, spec.clean, self.format_1
        )
        keys = with_ngrams(keys, spec.ngrams)
        return distinct(keys) if spec.event_model in ("binary", "bernoulli") else keys

    def per_token(self, column: Keys, scope: Scope | None) -> Floats:
        return self.score_as_bag(column.apart(), scope and scope.take(column.events())).logs[:, 0]

    def _bag(self, keys: Keys, scope: Scope | None) -> Lookup:
        return self.counts.read(keys, scope, self.boost(scope))

    def score_as_bag(self, keys: Keys, scope: Scope | None) -> Evidence:
        """The multinomial evidence, whatever the event model."""
        return super().score(keys, scope)

    def tokens(
        self, column: Keys, scope: Scope | None, rivals: Ints, weights: Floats
    ) -> Iterator[tuple[str, Tokens]]:
        [name], events = self.specs, column.events()
        shares = self._lift.shares(column, scope, rivals, weights)
        if self._shaped:  # The tokens share the squashed output as they share the textbook's.
            logs = self.score(column, scope).logs
            squashed = self.evidence(column, scope).logs[:, 1]
            with np.errstate(divide="ignore", invalid="ignore"):
                factors = weights[:, 1] * odds(squashed, rivals) / odds(logs[:, 0], rivals)
                parts = odds(self.per_token(column, scope), rivals[events]) * factors[events]
            shares += np.where(np.isfinite(parts), parts, 0)
        yield name, Tokens(column, events, shares)

    def sample(self, slots: Ints, random: np.random.Generator) -> Keys | None:
        """Texts of the mean length, their tokens drawn one by one."""
        rows = (table := self.counts.shared).filled()
        if not len(rows):
            return None
        owners, classes, counts = table.at(rows).nonzero()
        length = min(max(round(counts.sum() / self.classes.weights.sum()), 1), 200)
        alpha = self.context.alpha if self.spec.alpha is None else self.spec.alpha
        drawn = np.empty((len(slots), length), np.int64)
        for slot in np.unique(slots).tolist():
            shares = np.bincount(owners, counts * (classes == slot), len(rows)) + alpha + 1e-12
            shape = (int((slots == slot).sum()), length)
            drawn[slots == slot] = random.choice(rows, shape, p=shares / shares.sum())
        tokens = table.vocabulary.keys(drawn.ravel())
        return Keys(tokens.data, tokens.spans, tokens.offsets[::length].copy(), drawn[:, :1] >= 0)


class Bernoulli(Text):
    """Every known token is there or not: P(w|c) = (events with w + α) / (m_c + 2α)."""

    def make_tables(self) -> Counted:
        self._events = ScopedCounts(self.classes, "events", dict.fromkeys(self.specs))
        self._baseline: tuple[object, Floats] | None = None
        return [*super().make_tables(), self._events]

    def learn(self, column: Keys, added: Added) -> None:
        super().learn(column, added)
        self._events.add(_one_each(column), added)

    def needs(self, column: Keys, scopes: Bytes | None) -> Wanted:
        """Enough to learn. Scoring needs the whole table, which the config sees to."""
        return {**super().needs(column, scopes), **self._events.wanted(_one_each(column), scopes)}

    def score(self, column: Keys, scope: Scope | None, values: Values = "all") -> Evidence:
        # Start from a text with no known token, and trade each absence for a presence.
        gains, counts = self._gains(column, scope)
        parts = _sum_by_event(gains, column)
        if scope is None:
            parts += self._all_absent(None)
        else:
            _, first, groups = np.unique(scope.tenants, True, True, axis=0)
            for group, event in enumerate(first):
                parts[groups.ravel() == group] += self._all_absent(scope.take(event[None]))
        logs = np.where(parts[:, :, 1] > 0, -np.inf, parts[:, :, 0])
        return Evidence(np.where(column.present, logs, 0)[:, None], _lookups(counts))

    def per_token(self, column: Keys, scope: Scope | None) -> Floats:
        gains, _ = self._gains(column, scope)
        return np.where(gains[:, :, 1] > 0, -np.inf, gains[:, :, 0])

    @property
    def _mass(self) -> float:
        """The pseudo-counts of presence and absence together."""
        alpha = self.context.alpha if self.spec.alpha is None else self.spec.alpha
        return 2 * alpha if self.spec.m is None else self.spec.m

    def _log(self, counts: Floats, pseudo: Floats | float, events: Floats) -> Floats:
        """log P of what happened in `counts` of so many events, with a last axis of two.

        Without smoothing a probability can be 0, and −∞ cannot be traded back. So a log is a
        finite part and a number of zero factors.
        """
        shares, totals = np.full(counts.shape, 0.5), events + self._mass
        np.divide(np.maximum(counts, 0) + pseudo, totals, shares, where=totals > 0)
        return np.stack([np.log(np.where(shares > 0, shares, 1)), shares == 0], axis=-1)

    def _held(self, events: int, scope: Scope | None) -> Floats:
        """(events, slots): m_c."""
        keys = Keys.of([b"all"]).repeated(events)
        return self._events.read(keys, scope, self.boost(scope)).dense()

    def _gains(self, keys: Keys, scope: Scope | None) -> tuple[Floats, Floats]:
        counts = self._bag(keys, scope).dense()
        held, mass = self._held(len(keys.present), scope)[keys.events()], self._mass
        listed = self.own_pseudo(keys)[:, None] if self._shares else np.full((1, 1), -1.0)
        pseudo = np.where(listed >= 0, listed, mass / 2)
        there = self._log(counts, pseudo, held)
        absent = self._log(held - counts, mass - pseudo, held)
        known = (counts.sum(axis=1, keepdims=True) > 0) | (listed >= 0)
        unseen = there if self.spec.smooths_unseen else 0
        return np.where(known[:, :, None], there - absent, unseen), counts

    def _all_absent(self, scope: Scope | None) -> Floats:
        """(slots, 2). Every label changes m_c, and so every factor: it takes a pass over all."""
        table, half, slots = self.counts.shared, self._mass / 2, self.classes.slots
        state = table.revision + self._events.shared.revision, slots
        if scope is None and self._baseline and self._baseline[0] == state:
            return self._baseline[1]
        [held], rows = self._held(1, scope), np.arange(table.vocabulary.size)
        keys = table.vocabulary.keys(rows).repeated(1) if scope else None
        found = self._bag(keys, scope) if keys else table.at(rows)
        owners, classes, counts = found.nonzero()
        logs = self._log(held[classes] - counts, half, held[classes])
        total: Any = np.stack([np.bincount(classes, part, slots) for part in logs.T], axis=1)
        known = np.count_nonzero(np.diff(owners, prepend=-1))
        uncounted = known - np.bincount(classes, None, slots)
        total = total.astype(np.float64) + uncounted[:, None] * self._log(held, half, held)
        if self._shares:  # A listed token has its own pseudo-count, and is known even if unseen.
            counts = self._bag(keys := self.listed_keys(1), scope).dense()
            pseudo = 2 * half - self.own_pseudo(keys)[:, None]
            total += self._log(held - counts, pseudo, held).sum(axis=0)
            total -= self._log(held - counts[counts.any(axis=1)], half, held).sum(axis=0)
        if scope is None:
            self._baseline = state, total
        return np.asarray(total)


class Positional(Text):
    """A distribution for each position i: P(w|c, i) = (n_ciw + α) / (T_ci + α|V|)."""

    def make_tables(self) -> Counted:
        limits = dict.fromkeys(self.specs, self.spec.limit)
        self._by_place = [ScopedCounts(self.classes, role, limits) for role in ("placed", "places")]
        return [*super().make_tables(), *self._by_place]

    def learn(self, column: Keys, added: Added) -> None:
        super().learn(column, added)
        for table, keys in zip(self._by_place, _with_places(column), strict=True):
            table.add(keys, added)

    def needs(self, column: Keys, scopes: Bytes | None) -> Wanted:
        wanted = dict(super().needs(column, scopes))
        for table, keys in zip(self._by_place, _with_places(column), strict=True):
            wanted |= table.wanted(keys, scopes)
        return wanted

    def score(self, column: Keys, scope: Scope | None, values: Values = "all") -> Evidence:
        logs = _sum_by_event(self.per_token(column, scope), column)
        return Evidence(logs[:, None], _lookups(self._bag(column, scope).dense()))

    def per_token(self, column: Keys, scope: Scope | None) -> Floats:
        smoothing = self.smoothing(bag := self._bag(column, scope), scope)
        smoothing = smoothing[column.events() % max(len(smoothing), 1), :, None]
        pairs = zip(self._by_place, _with_places(column), strict=True)
        counts, totals = (t.read(keys, scope, self.boost(scope)).dense() for t, keys in pairs)
        listed = self.own_pseudo(column)[:, None] if self._shares else np.full((1, 1), -1.0)
        counts += np.where(listed >= 0, listed, smoothing[:, PSEUDO])
        totals += smoothing[:, MASS]
        shares = np.divide(counts, totals, 0 * totals + 1 / smoothing[:, KEYS], where=totals > 0)
        known = bag.dense().any(axis=1, keepdims=True) | (listed >= 0) | self.spec.smooths_unseen
        return np.where(known, log(shares), 0)


def _one_each(keys: Keys) -> Keys:
    """The same key for each event that has a text."""
    return Keys.of([b"all" * there for there in keys.present.ravel().tolist()])


def _with_places(keys: Keys) -> tuple[Keys, Keys]:
    """Each token with its position, as in `3 word`; and that position alone.

    An n-gram starts where its first token does, and so has that token's position.
    """
    events = keys.events()
    ranks = np.unique(events << 40 | keys.spans[:, 0], return_inverse=True)[1]
    places = [b"%d" % position for position in (ranks - ranks[keys.offsets[events]]).tolist()]
    placed = list(map(b" ".join, zip(places, keys.to_bytes(), strict=True)))
    return keys.replaced(placed), keys.replaced(places)


def _sum_by_event(per_token: Floats, keys: Keys) -> Floats:
    sums = np.zeros((len(keys.present), *per_token.shape[1:]))
    np.add.at(sums, keys.events(), per_token)
    return sums


def _lookups(counts: Floats) -> Ints:
    return np.array([[len(counts), (~counts.any(axis=1)).sum()]])


def Likelihood(specs: dict[str, Spec], context: Context) -> Text:
    [spec] = specs.values()
    event_model = {"bernoulli": Bernoulli, "positional": Positional}.get(spec.event_model, Text)
    return event_model(specs, context)
