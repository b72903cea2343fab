"""One of a set of values: P(v|c) = (n_cv + α) / (m_c + αK)."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from streamnb.errors import unknown
from streamnb.fields.parsing import BadValues
from streamnb.fields.values import canonical
from streamnb.model.tables.scoped import Counted
from streamnb.model.terms.frequencies import FrequenciesSpec, OneKey
from streamnb.options import Name


class Spec(FrequenciesSpec):
    """The options of a category."""

    counted_by = frozenset({"case_sensitive"})

    values: Annotated[list[Name], Field(min_length=1)] | None = None
    """Any other value is rejected. Default: those that are seen."""
    unseen: Literal["skip", "smooth"] = "skip"
    case_sensitive: bool = False
    max_vocabulary: Annotated[int, Field(ge=1)] | None = None
    """Past so many values, the rarest go. Default: 100,000."""

    @cached_property
    def allowed(self) -> set[str]:
        return {canonical(value, case_sensitive=self.case_sensitive) for value in self.values or ()}

    def key(self, value: Any) -> bytes:
        return canonical(value, case_sensitive=self.case_sensitive).encode()

    def refusal(self, key: bytes) -> str | None:
        """Why a value is not allowed, if it is not."""
        if not self.values or (text := key.decode()) in self.allowed:
            return None
        return unknown(text, "a declared value", self.values)

    @model_validator(mode="after")
    def _check_shares_are_declared(self) -> Self:
        for refusal in filter(None, map(self.refusal, self.shares())):
            raise ValueError(refusal)
        return self

    def declared(self) -> int | None:
        return len(self.allowed) or None

    @property
    def smooths_unseen(self) -> bool:
        return self.unseen == "smooth"

    @property
    def limit(self) -> int | None:
        """By default, enough for any real category, and a bound if the field is really an id."""
        return None if self.values else self.max_vocabulary or 100_000

    def needs_replica(self, *, forgets: bool) -> str | None:
        if self.max_vocabulary:
            return "max_vocabulary"
        return "model.half_life and no declared values" if forgets and not self.values else None


class Likelihood(OneKey[Spec]):
    """Counts how often each class came with each value."""

    def make_tables(self) -> Counted:
        specs = enumerate(self.specs.values())
        self._restricted = [(place, spec) for place, spec in specs if spec.values]
        return super().make_tables()

    def check(self, keys: list[bytes], problems: BadValues) -> None:
        # A refused value keeps its key, so that a label that was counted before `values` left the
        # value out can still be undone.
        for place, spec in self._restricted:
            own, cut = keys[place :: len(self.fields)], len(self.counts.shared.prefixes[place])
            refusals = {key: why for key in set(own) if key and (why := spec.refusal(key[cut:]))}
            for index, key in enumerate(own) if refusals else ():
                if key in refusals:
                    problems.setdefault((index, self.fields[place]), refusals[key])
