"""The changes that the classes have been through, and so the class that a label now stands for."""

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache

import msgspec

from streamnb import limits
from streamnb.fields.values import canonical
from streamnb.positions import Origin, precedes

CHANGES = "class-changes"
"""The stored table, whose one row lists them in their order."""

_key_of = lru_cache(maxsize=4 * limits.CLASSES)(canonical)


class ClassChange(msgspec.Struct, omit_defaults=True, dict=True):
    """The labels of some classes go to another, as in a rename or a merge, or are dropped."""

    old: list[str]
    new: str = ""
    """Empty for a drop."""
    tenant: str = ""
    """The scope of the one tenant whose labels it is about, if it is not about all."""
    id: str = ""
    until: float = 0.0
    ends: dict[str, int] = {}
    """This and the last tell the records that came before it, as a command's do."""
    first_tick: int = 0
    """The tenant's labels from before this tick are in no table of its own, and were not moved."""
    is_pending: bool = False
    """Whether the ledger has yet to follow it."""

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(map(_key_of, self.old))


class Aliases:
    """What the changes so far make of each name. A new change makes a new one of these."""

    def __init__(self, row: bytes = b"") -> None:
        self.row = row
        self.changes = msgspec.json.decode(row or b"[]", type=list[ClassChange])
        self.has_tenants = any(change.tenant for change in self.changes)
        self._old = {key for change in self.changes for key in change.keys}

    def __len__(self) -> int:
        return len(self.changes)

    def __contains__(self, name: str) -> bool:
        """Whether any change was about a class of this name."""
        return _key_of(name) in self._old

    def current(
        self, label: str, tenant: str = "", origin: Origin | None = None, at: float = math.inf
    ) -> str:
        """The class that a label stands for, or nothing if that was dropped.

        A later change may give an old name to another class. Then the name means one class in the
        records before that change and another after it, which `origin` and `at` tell apart.
        """
        name = label
        for change in self._of(tenant) if label in self else ():
            takes_name = _key_of(label) == _key_of(change.new)
            if _key_of(name) in change.keys or (
                takes_name and not precedes(origin, at, change.ends, change.until)
            ):
                name = change.new
        return name

    def moved(self, name: str, tenant: str, revision: int, tick: int = 0) -> str:
        """Where the changes after the first `revision` have put a label that was counted then."""
        for change in self._of(tenant, revision) if name in self else ():
            if _key_of(name) in change.keys and not 0 < tick < change.first_tick:
                name = change.new
        return name

    def former(self, tenant: str = "") -> dict[str, str]:
        """Each name that no longer is a class's own, with what `current` makes of it."""
        names = {_key_of(name): name for change in self._of(tenant) for name in change.old}
        current = {name: self.current(name, tenant) for name in names.values()}
        return {name: now for name, now in current.items() if _key_of(name) != _key_of(now)}

    def _of(self, tenant: str, start: int = 0) -> Iterator[ClassChange]:
        return (change for change in self.changes[start:] if change.tenant in ("", tenant))
