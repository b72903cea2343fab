"""A decision as it was served, which the model, the ledger and the journal all speak of."""

from typing import Annotated

from msgspec import Meta, Struct


class Choice(Struct, array_like=True, frozen=True):
    """The decision that an event was served, and how it came about."""

    decision: str | None
    propensity: Annotated[float, Meta(ge=1e-6, le=1)] = 1.0
    """The chance that it had of getting this decision."""
    instead_of: str | None = None
    """If it was explored: the action of least risk."""

    @property
    def intended(self) -> str | None:
        return self.instead_of or self.decision
