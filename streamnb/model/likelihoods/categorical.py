"""One of a set of values: P(v|c) = (n_cv + α) / (m_c + αK)."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from streamnb.errors import InputError, nearest, quote
from streamnb.model.frequencies import FrequenciesSpec, OneKey
from streamnb.model.options import Name
from streamnb.model.values import canonical


class Spec(FrequenciesSpec):
    counted_by = frozenset({"case_sensitive"})

    values: Annotated[list[Name], Field(min_length=1)] | None = None
    unseen: Literal["skip", "smooth"] = "skip"
    case_sensitive: bool = False
    max_vocabulary: Annotated[int, Field(ge=1)] | None = None

    @cached_property
    def allowed(self) -> set[str]:
        return {canonical(value, case_sensitive=self.case_sensitive) for value in self.values or ()}

    def key(self, value: Any) -> bytes:
        text = canonical(value, case_sensitive=self.case_sensitive)
        if text and self.values and text not in self.allowed:
            raise InputError(
                f"{quote(value)} is not a declared value; "
                f"the nearest is {quote(nearest(text, self.values))}"
            )
        return text.encode()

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


class Feature(OneKey[Spec]):
    pass
