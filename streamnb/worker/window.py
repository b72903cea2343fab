"""The ledger's totals: the one small row of it that every worker keeps at hand."""

import msgspec

from streamnb.model.stored import SUMMARY, Rows


class WindowRow(msgspec.Struct):
    size: int = 0
    """Ids remembered."""
    waiting: int = 0
    """Those of them that have feedback but no event yet."""
    first: int = 0
    """Groups of arrivals are numbered from `first` up to `next`."""
    next: int = 0
    oldest: float = 0.0
    """When the first group came."""
    feature_sets: list[list[str]] = []
    """Each set of features under which labels were counted."""
    unsent: dict[str, float] = {}
    """Parcels of dead letters that are not known to be published, with when each was claimed."""


class Window:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.load({SUMMARY: b""})

    def load(self, rows: Rows) -> None:
        self.row = msgspec.json.decode(rows[SUMMARY] or b"{}", type=WindowRow)
        self._stored = msgspec.json.encode(self.row)

    def changes(self) -> Rows:
        before, self._stored = self._stored, msgspec.json.encode(self.row)
        return {} if self._stored == before else {SUMMARY: self._stored}
