"""A served decision and its review, which the model, the ledger and the journal all speak of."""

from typing import Annotated, Literal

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


class Referral(Struct, omit_defaults=True):
    """Why an event goes to review."""

    why: Literal["decision", "novel", "audit"]
    regret: float
    is_owed: bool = False
    """Its decision is the review itself, so nothing else has dealt with the event."""
    chance: float = 1.0
    """If it was drawn by lot: that which it had of finding room."""

    @property
    def is_audit(self) -> bool:
        return self.why == "audit"
