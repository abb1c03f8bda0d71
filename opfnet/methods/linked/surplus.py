"""Periods that have power to spare even on their own, which a window leaves out and solves apart.

Their prices are negative, so losses pay and the problem is concave. The shift that one of them needs would hold back
the steps of all periods. In the window the stores only get a small reward for what they take from such a period.
"""

from __future__ import annotations

import numpy as np

from opfnet.grid.answers import Answers
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.linked.window import Window

MARGIN = 1.2  #: times a period's surplus, which the stores may take from it
RELIEF = 1e-3  #: of the price of shedding; a store whose price is not so far below 0 cannot help


def crowded_periods(window: Window, apart: Answers) -> Array:
    """(n,) but for those whose answers break a ramp between them."""
    is_crowded = apart.is_infeasible() & (apart.imbalance.min(axis=1) < 0) & ~apart.shed.any(axis=1)
    clash = window.too_fast(apart.point.injection).any(axis=1) & np.r_[True, is_crowded] & np.r_[is_crowded, True]
    return is_crowded & ~clash[:-1] & ~clash[1:]


def room_for(window: Window, apart: Answers, crowded: Array) -> Array:
    """(n, n_store) the energy that each store may gain from its share of a surplus."""
    period = window.period
    power = period.charging(window.batch) * (period.prices(apart.point) < -RELIEF) * crowded[:, None]
    surplus = np.maximum(-apart.imbalance[:, : period.network.n_bus], 0).sum(axis=1, keepdims=True)
    share = MARGIN * surplus / np.maximum(power.sum(axis=1, keepdims=True), FEASIBLE)
    return np.where(crowded[:, None], power * np.where(surplus > 0, np.minimum(share, 1), 1) * window.kept, 0)


def raised(window: Window, apart: Answers, crowded: Array) -> Array | None:
    """The injections with units high enough in crowded periods to ramp from and to their neighbours' outputs.

    None if they are already. Such a period then has more to spare, and the others keep their load.
    """
    period, injections = window.period, network_of(window.period.case).injections
    pg = np.vstack([window.outside[:1], apart.point.injection @ period.output.T, window.outside[1:]])
    before, rows = pg[1:-1].copy(), 1 + np.flatnonzero(crowded)
    for row in rows:
        pg[row] = np.fmax(pg[row], pg[row - 1] - window.ramps[row - 1])
    for row in rows[::-1]:
        pg[row] = np.fmax(pg[row], pg[row + 1] - window.ramps[row])
    if not (pg[1:-1] > before + FEASIBLE).any():
        return None
    entries, of_pg = apart.point.injection.copy(), np.unique(period.output.indices)
    quantities = np.pad(pg[1:-1], ((0, 0), (0, injections.dispatch.shape[0] - pg.shape[1])))
    entries[:, of_pg] = injections.split(quantities)[:, of_pg]
    return np.clip(
        entries, window.given.lower, window.given.upper, where=np.isin(range(entries.shape[1]), of_pg), out=entries
    )


def concentrated(gain: Array, room: Array, crowded: Array) -> Array:
    """The same gain in each run of crowded periods, taken first where the least of it removes the surplus."""
    gain, edges = gain.copy(), np.flatnonzero(np.diff(crowded, prepend=False, append=False))
    for first, last in edges.reshape(-1, 2):
        order = first + np.argsort(room[first:last].sum(axis=1), kind="stable")
        filled = np.minimum(room[order].cumsum(axis=0), gain[first:last].sum(axis=0))
        gain[order] = np.diff(filled, axis=0, prepend=0)
    return gain
