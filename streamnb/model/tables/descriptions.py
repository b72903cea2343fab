"""The descriptions that tenants give their own classes: see `[tenants.descriptions]`."""

from collections import defaultdict
from collections.abc import Mapping

from streamnb.model.tables.arrays import Bytes
from streamnb.model.tables.classes import Classes
from streamnb.model.tables.scopes import WIDTH, scope_of


class OwnDescriptions:
    """Says which classes each tenant has described, and how."""

    def __init__(self, classes: Classes, by_tenant: Mapping[str, Mapping[str, str]]) -> None:
        self._classes = classes
        self._texts = {scope_of(name): texts for name, texts in by_tenant.items() if texts}

    def __bool__(self) -> bool:
        return bool(self._texts)

    def events_by_tenant(self, scopes: Bytes) -> dict[str, list[int]]:
        """By scope, the events of each tenant that has any description."""
        found, joined = defaultdict[str, list[int]](list), scopes.tobytes().decode()
        for event in range(len(scopes) if self else 0):
            if (scope := joined[event * WIDTH : (event + 1) * WIDTH]) in self._texts:
                found[scope].append(event)
        return found

    def by_slot(self, scope: str) -> dict[int, str]:
        """A tenant's. Each goes with its class through a rename or a merge, and ends at a drop."""
        classes = self._classes
        now = (
            (classes.aliases.current(name, scope), text)
            for name, text in self._texts[scope].items()
        )
        return {slot: text for name, text in now if name and (slot := classes.slot(name)) >= 0}
