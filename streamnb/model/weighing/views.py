"""What every view is: a feature that the config implies, counted and undone like any other."""

from collections.abc import Mapping
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np

from streamnb.model.families.base import Column, Likelihood
from streamnb.model.tables.arrays import Floats, Ints
from streamnb.options import FeatureSpec

EVERY_LABEL = "*"
"""Stands for the field of a view that reads none."""
MOST_KEYS = 1_000_000
"""In one view. Past that, the rarest are removed."""

_WIDEST_GAP = 1e6


class ViewSpec(FeatureSpec):
    """What a view counts. Users never write these: see `plan`."""

    type: str = "view"
    kind: str
    owner: str
    """The feature whose view it is, or else a title for what several say together."""
    sources: list[dict[str, Any]] = []
    """For each field that it reads, the fingerprint of a feature that reads it the same way."""
    half_life: int = 0
    limit: int = MOST_KEYS

    def reads(self, name: str) -> list[str]:
        return [source["fields"][0] for source in self.sources] or [EVERY_LABEL]

    def fingerprint(self, name: str) -> dict[str, Any]:
        return self.model_dump(include={"type", "kind", "owner", "sources", "half_life"})


class Output(NamedTuple):
    """One column of evidence. Those of one kind are expected to deserve similar weights."""

    owner: str
    kind: str


class View(Likelihood[ViewSpec, Column], Generic[Column]):
    """Views that are served by one pass over a batch. `score` gives evidence for each output."""

    kinds: ClassVar[Mapping[str, Any]]
    """Those that it serves, each with what sets it apart."""

    @property
    def outputs(self) -> list[Output]:
        return [Output(spec.owner, spec.kind) for spec in self.specs.values()]


def squashed(logs: Floats, listed: Ints) -> Floats:
    """−log(1 + the gap to the best class), so that a badly shaped density cannot say too much."""
    finite = np.maximum(logs, -1e300)
    best = finite[:, :, listed].max(axis=2, keepdims=True, initial=-1e300)
    squashed: Floats = -np.log1p(np.clip(best - finite, 0, _WIDEST_GAP))
    return squashed
