"""Costs as the convex models take them: scaled by a price level, and written from an origin."""

from __future__ import annotations

from math import comb

import numpy as np

from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array


def price_level(case: Case, scenario: Batch) -> float:
    """$/h for each p.u. of the unit that meets the demand in merit order; never far below that of a typical unit."""
    active = (network_of(case).injections.row < case.n_bus) & (scenario.lower < scenario.upper)
    demand = scenario.load[: case.n_bus].sum()
    lower, upper = (
        np.clip(limit[active], -abs(demand) - 1, abs(demand) + 1) for limit in (scenario.lower, scenario.upper)
    )
    marginal = shifted_cost(scenario.cost[active], (lower + upper) / 2)[:, 1]
    if not marginal.any():
        return 1.0
    order = np.argsort(marginal)
    last = order[min(np.searchsorted(lower.sum() + np.cumsum((upper - lower)[order]), demand), len(order) - 1)]
    sizes = np.sort(np.abs(marginal[marginal != 0]))
    return float(max(abs(marginal[last]), sizes[len(sizes) // 2] / 2))


def shifted_cost(cost: Array, origin: Array) -> Array:
    """The coefficients of each polynomial in the distance from its `origin`."""
    shifted = cost.copy()
    for power in range(1, cost.shape[1]):
        for lower in range(power):
            shifted[:, lower] += comb(power, lower) * cost[:, power] * origin ** (power - lower)
    return shifted
