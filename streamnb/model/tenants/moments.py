"""Each tenant's moments, merged with s observations that have the shared mean and variance."""

from typing import Any

import numpy as np

from streamnb.model.classes import Labels
from streamnb.model.families.base import Evidence
from streamnb.model.families.normal import Fit, Normal
from streamnb.model.likelihoods import gaussian, poisson
from streamnb.model.tables.arrays import Bytes, Floats, Ints
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.moments import Merged, Moments
from streamnb.model.tenants.scopes import WIDTH, rows_of, scoped

Numeric = Normal[Any] | poisson.Likelihood

_MOST_ROWS = 1 << 18
"""Events times the shared table's cells that are scored at once, which bounds the memory."""


class TenantMoments:
    """The tenants' part of one likelihood's moments."""

    def __init__(self, shared: Numeric) -> None:
        self._shared, table = shared, shared.moments
        self._moments = Moments(shared.classes, shared.specs, table.fields, "tenant-moments")
        self.tables = [self._moments]

    def learn(self, column: Floats, labels: Labels, scopes: Bytes) -> None:
        self._moments.add(column, labels, scopes)

    def score(self, column: Floats, scopes: Bytes, strength: float) -> Evidence:
        """With a `strength` of 0, each tenant is alone."""
        shared, events, features = self._shared, len(column), len(self._shared.specs)
        if events > 1 and events * shared.moments.matrix.used > _MOST_ROWS:
            halves = np.array_split(np.arange(events), 2)
            logs = [self.score(column[h], scopes[h], strength).log_likelihood for h in halves]
            return Evidence(np.concatenate(logs))
        if not events:
            return shared.score(column)
        tenants, of_event = np.unique(scopes.view(f"S{WIDTH}").ravel(), return_inverse=True)
        own = self._merged(tenants.view(np.uint8).reshape(-1, WIDTH))
        if isinstance(shared, poisson.Likelihood):
            return Evidence(poisson.log_chances(column, _rates(shared, own, strength)[of_event]))
        fit = _blended(own, shared.fit(), strength) if strength else shared.fit_to(own)
        if isinstance(shared, gaussian.Likelihood):  # Each event's features pass for further ones.
            each = _part(fit, (of_event[:, None] * features + np.arange(features)).ravel())
            found = shared.log_density(column.reshape(1, -1), each)
            return Evidence(found.reshape(events, features, -1 if found.size else 0))
        found = np.empty((events, 1, shared.classes.slots))
        for tenant in range(len(tenants)):
            some = of_event == tenant
            found[some] = shared.log_density(column[some], _part(fit, np.array([tenant])))
        return Evidence(found)

    def copy(self, tenant: str, into: Numeric, sign: int) -> None:
        """Add a tenant's moments to another likelihood's, or take them away."""
        rows, keys = rows_of(self._moments, tenant)
        into.moments.add_groups(keys, self._moments.matrix.get(rows), sign)

    def erase(self, tenant: str) -> None:
        table, (rows, _) = self._moments, rows_of(self._moments, tenant)
        table.add_groups(table.vocabulary.keys(rows), table.matrix.get(rows), -1)

    def _merged(self, scopes: Bytes) -> Merged:
        """A tenant's rows are among those of the shared table, so just those are looked for."""
        table = self._shared.moments
        keys = table.vocabulary.keys(np.arange(size := table.vocabulary.size))
        spans, offsets = np.tile(keys.spans, (len(scopes), 1)), np.arange(len(scopes) + 1) * size
        each = Keys(keys.data, spans, offsets, np.ones((len(scopes), 1), np.bool_))
        rows = self._moments.vocabulary.find(scoped(table, each, scopes))
        return table.merged_in(self._moments, rows.reshape(len(scopes), size))


def _part(fit: Fit, features: Ints) -> Fit:
    return Fit(*(part[features] for part in fit))


def _rates(shared: poisson.Likelihood, own: Merged, strength: float) -> Floats:
    """(tenants, features, slots)"""
    weights, means = (part.reshape(-1, len(shared.specs), *part.shape[1:]) for part in own[:2])
    if not strength:
        return shared.rates(weights, means)
    held, usual = weights[:, :, :-1], shared.rates(*shared.moments.merged()[:2])
    rates: Floats = (held * means[:, :, :-1, 0] + strength * usual) / (held + strength)
    return rates


def _blended(own: Merged, shared: Fit, strength: float) -> Fit:
    origins, scales, means, covariances = _part(
        shared, np.arange(len(own.means)) % len(shared.means)
    )
    units, held = np.where(scales > 0, scales, np.inf)[:, None], own.weights[:, :-1, None]
    gaps = (own.means[:, :-1] - origins[:, None] + own.remainders[:, :-1]) / units - means
    gaps, share = np.where(held > 0, gaps, 0), held / (held + strength)
    within = own.products[:, :-1] / units[..., None] / units[..., None, :]
    between = gaps[..., None] * gaps[..., None, :] * (share * strength)[..., None]
    merged = (within + strength * covariances + between) / (held + strength)[..., None]
    return Fit(origins, scales, means + share * gaps, merged)
