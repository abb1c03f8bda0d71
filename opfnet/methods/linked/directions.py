"""Whether a store charges or discharges, where doing both at once would pay."""

from __future__ import annotations

import numpy as np

from opfnet.grid.tables import Array

LEVELS = 240  #: of energy between which a schedule moves


def best_schedule(price: Array, hours: Array, power: Array, efficiency: float, start: float, bounds: Array) -> Array:
    """(n,) the rise of one store's energy in each period that earns most, if it does not move the prices.

    price: (n,) of a unit of power for the whole period.
    power: (2, n) the most that it can take and give.
    bounds: (2, n) of its energy at the end of each period.
    """
    levels = np.union1d(np.linspace(bounds[0].min(), bounds[1].max(), LEVELS + 1), [start, *bounds[:, -1]])
    rise = levels - levels[:, None]
    given = np.where(rise > 0, -rise / efficiency, -rise * efficiency)
    value, choices = np.zeros(len(levels)), np.empty((len(price), len(levels)), int)
    for k in reversed(range(len(price))):
        output = given / hours[k]
        is_allowed = (
            (-power[0, k] <= output) & (output <= power[1, k]) & (bounds[0, k] <= levels) & (levels <= bounds[1, k])
        )
        earned = np.where(is_allowed, price[k] * output + value, -np.inf)
        choices[k], value = earned.argmax(axis=1), earned.max(axis=1)
    path = [np.searchsorted(levels, start)]
    for choice in choices:
        path.append(choice[path[-1]])
    return np.diff(levels[path])
