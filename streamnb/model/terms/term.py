"""What every term does: read its fields, count them in tables, and give evidence for each class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamnb.model.shares import Tokens
from streamnb.model.tables.arrays import Bools, Bytes, Floats, Ints, kernel
from streamnb.model.tables.classes import Classes
from streamnb.model.tables.descriptions import OwnDescriptions
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.scoped import Added, Counted, Values
from streamnb.model.tables.scopes import Scope
from streamnb.model.tables.stored import Wanted
from streamnb.model.terms.extractor import Extractor
from streamnb.options import FeatureSpec

Column = TypeVar("Column", bound=Keys | NDArray[Any])
"""The values of a term's fields in a batch."""
Spec = TypeVar("Spec", bound=FeatureSpec)
_Derived = TypeVar("_Derived")

MOST_KEYS = 1_000_000
"""In one derived term's table. Past that, the rarest are removed."""
TEXTBOOK = "textbook"
"""The kind of the output that a feature has if options shape its likelihood."""
WIDEST_GAP = 50.0
"""Between two classes, in evidence that is a log probability as it stands."""

_NO_MASK = np.empty((0, 0), np.bool_)


@dataclass
class Context:
    """What all the terms of a model have in common."""

    classes: Classes
    alpha: float
    weighed: bool
    feature_of: Callable[[Any], Any]
    """Gives the options of the feature that has a fingerprint."""
    shares: bool = True
    """False if nothing may pass between tenants."""
    as_stored: Callable[[], bool] = bool
    """Whether the weights are still those of format 2, which were fitted with outliers left in."""
    own_descriptions: OwnDescriptions = field(init=False)

    @property
    def usual(self) -> Values:
        """The values whose moments the head's evidence goes by."""
        return "all" if self.as_stored() else "usual"


class Evidence(Struct, gc=False):
    """What a term says of each event's class."""

    logs: Floats
    """(events, outputs, slots): log-likelihoods up to a constant; zeros for a missing value."""
    lookups: Ints | None = None
    """(features, 2): the tokens or values that were looked up, and those that no class had seen."""


class Output(NamedTuple):
    """One column of evidence, which the head gives a weight."""

    owner: str
    kind: str
    """Outputs of one kind are expected to deserve similar weights."""
    role: Literal["base", "feature", "derived", "extra", "tenant", "meaning"] = "derived"
    """Decides the weight that it has before any label has spoken: see `regression.Layout`."""


class DerivedSpec(FeatureSpec):
    """What a term counts that the config only implies. Users never write these: see `plan`."""

    type: str = "view"
    kind: str
    owner: str
    """The feature that it is derived from, or else a title for what several say together."""
    sources: list[dict[str, Any]] = []
    """For each field that it reads, the fingerprint of a feature that reads it the same way."""
    half_life: int = 0
    limit: int = MOST_KEYS

    def reads(self, name: str) -> list[str]:
        """One that has no source names a field all the same, so that it can be read as missing."""
        return [source["fields"][0] for source in self.sources] or ["*"]

    def fingerprint(self, name: str) -> dict[str, Any]:
        return self.model_dump(include={"type", "kind", "owner", "sources", "half_life"})


class Term(ABC, Generic[Spec, Column]):
    """An extractor, tables and a formula. Like terms share one object, and so one pass."""

    kinds: ClassVar[Mapping[str, Any]] = {}
    """The kinds of `DerivedSpec` that it serves, each with what sets it apart."""

    def __init__(self, specs: dict[str, Spec], context: Context) -> None:
        self.specs, self.context, self.classes = specs, context, context.classes
        self.fields = [one for name, spec in specs.items() for one in spec.reads(name)]
        self._derived: tuple[object, Any] = None, None
        self.counted = self.make_tables()
        self.tables = [table for part in self.counted for table in part.tables]

    @cached_property
    def spec(self) -> Spec:
        """The first feature's options: all there are, for a type that stands alone."""
        return next(iter(self.specs.values()))

    @property
    def outputs(self) -> list[Output]:
        specs: Iterable[Any] = self.specs.values()
        return [Output(spec.owner, spec.kind) for spec in specs]

    def make_tables(self) -> Counted:
        return []

    def read(self, batch: Extractor, fields: list[str]) -> Column:
        """The values of its `fields`, which by default are numbers."""
        return batch.numbers(fields)  # type: ignore[return-value]

    def learn(self, column: Column, added: Added) -> None:
        """Count the values under their labels, or with negative weights take them away."""
        for table in self.counted:
            table.add(column, added)  # type: ignore[arg-type]

    @abstractmethod
    def evidence(self, column: Column, scope: Scope | None) -> Evidence:
        """What the head weighs: a column for each of `outputs`."""

    def tokens(
        self, column: Column, scope: Scope | None, rivals: Ints, weights: Floats
    ) -> Iterable[tuple[str, Tokens]]:
        """By owner, what each key adds to the log odds of its event's two rival slots.

        `weights` is (events, outputs).
        """
        return ()

    def needs(self, column: Column, scopes: Bytes | None) -> Wanted:
        """The stored rows that learning or scoring these values reads."""
        wanted: dict[str, Any] = {}
        for table in self.counted:
            wanted |= table.wanted(column, scopes)  # type: ignore[arg-type]
        return wanted

    def derive(self, merged: object, make: Callable[[], _Derived]) -> _Derived:
        """What `make` works out from a table's moments, kept for as long as those are the same."""
        if self._derived[0] is not merged:
            self._derived = merged, make()
        return self._derived[1]  # type: ignore[no-any-return]

    def squashed(self, logs: Floats, scope: Scope | None) -> Floats:
        """−log(1 + the gap to the best class), so that a badly shaped density cannot say much."""
        return -np.log1p(gaps(logs, self.classes, scope, 1e6))


class Likelihood(Term[Spec, Column], Generic[Spec, Column]):
    """The term of configured features, which also has the textbook's P(x|c)."""

    kind = "value"

    @abstractmethod
    def score(self, column: Column, scope: Scope | None, values: Values = "all") -> Evidence:
        """log P(x|c) for each feature, estimated from these of the labelled values."""

    def steadied(self, column: Column, scope: Scope | None) -> Evidence | None:
        """A form of its evidence that overstates less than `score`, if it has one."""
        return None

    @cached_property
    def _shaped(self) -> list[int]:
        """The features whose options change `score`, and would not change `steadied`."""
        if type(self).steadied is Likelihood.steadied:
            return []
        specs = enumerate(self.specs.values())
        return [place for place, spec in specs if spec.is_shaped(self.context.alpha)]

    @property
    def outputs(self) -> list[Output]:
        names = list(self.specs)
        shaped = (Output(names[place], TEXTBOOK) for place in self._shaped)
        return [*(Output(name, self.kind, "feature") for name in names), *shaped]

    def evidence(self, column: Column, scope: Scope | None) -> Evidence:
        if (steadied := self.steadied(column, scope)) and not self._shaped:
            return steadied
        squashed = self.squashed(self.score(column, scope, self.context.usual).logs, scope)
        if steadied is None:
            return Evidence(squashed)
        return Evidence(np.hstack([steadied.logs, squashed[:, self._shaped]]), steadied.lookups)

    def per_token(self, column: Column, scope: Scope | None) -> Floats | None:
        """If values have parts: as (parts, slots), what each adds to `score`."""
        return None

    def present(self, column: Column) -> Bools:
        """(events, features): where there is a value."""
        if isinstance(column, Keys):
            return column.present
        by_feature = (len(column), len(self.specs), len(self.fields) // len(self.specs))
        return np.asarray(~np.isnan(column).reshape(by_feature).all(axis=2))

    def sample(self, slots: Ints, random: np.random.Generator) -> Column | None:
        """Values as the model expects them of these classes, if it can say."""
        return None


def gaps(logs: Floats, classes: Classes, scope: Scope | None, widest: float) -> Floats:
    """How far each of (events, outputs, slots) lies below that of the best class, up to a limit."""
    known = _NO_MASK if scope is None or scope.known is None else scope.known
    return _gaps(np.ascontiguousarray(logs), classes.order, known, widest)


@kernel
def _gaps(logs: Floats, listed: Ints, known: Bools, widest: float) -> Floats:
    below = np.empty(logs.shape)
    for event, output in np.ndindex(logs.shape[:2]):
        best = -1e300
        for slot in listed:
            if not len(known) or known[event, slot]:
                best = max(best, logs[event, output, slot])
        for slot in range(logs.shape[2]):
            gap = best - max(logs[event, output, slot], -1e300)
            below[event, output, slot] = min(max(gap, 0.0), widest)
    return below
