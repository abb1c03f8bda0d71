"""Costs as the convex models take them: scaled by a price level, and written from an origin."""

from __future__ import annotations

from math import comb

import numpy as np

from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.convex.pairs import row
from opfnet.support.compiling import cached

UNLIMITED = 1e3  #: p.u.; a limit beyond this is a file's way to say that there is none


def price_levels(case: Case, batch: Batch) -> Array:
    """(n,) $/h for each p.u. of the unit that meets the demand in merit order; never far below a typical unit's."""
    active = np.flatnonzero(network_of(case).injections.row < case.n_bus)
    return _levels(batch.load[:, : case.n_bus].sum(axis=1), batch.lower, batch.upper, batch.cost, active)


@cached
def _levels(demands: Array, lowers: Array, uppers: Array, costs: Array, active: Array) -> Array:
    levels, marginal, room = np.ones(len(demands)), np.empty(len(active)), np.empty(len(active))
    for k in range(len(demands)):
        cost, reach, supplied, n = row(costs, k), abs(demands[k]) + 1, 0.0, 0
        for j in active:
            lower, upper = row(lowers, k)[j], row(uppers, k)[j]
            if lower < upper:
                lower, upper, slope = min(max(lower, -reach), reach), min(max(upper, -reach), reach), 0.0
                for power in range(cost.shape[1] - 1, 0, -1):
                    slope = slope * 0.5 * (lower + upper) + power * cost[j, power]
                marginal[n], room[n], supplied, n = slope, upper - lower, supplied + lower, n + 1
        sizes = np.sort(np.abs(marginal[:n]))
        sizes = sizes[sizes > 0]
        if len(sizes):
            for last in np.argsort(marginal[:n]):
                supplied += room[last]
                if supplied >= demands[k]:
                    break
            levels[k] = max(abs(marginal[last]), 0.5 * sizes[len(sizes) // 2])
    return levels


def shifted_cost(cost: Array, origin: Array) -> Array:
    """The coefficients of each polynomial in the distance from its `origin`."""
    shifted = cost.copy()
    for power in range(1, cost.shape[1]):
        for lower in range(power):
            shifted[:, lower] += comb(power, lower) * cost[:, power] * origin ** (power - lower)
    return shifted
