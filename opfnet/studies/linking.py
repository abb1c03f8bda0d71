"""What links one period to the next, which a time series does not model: stored energy and ramps."""

from __future__ import annotations

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.scenarios import Scenarios, nominal
from opfnet.grid.tables import Array
from opfnet.support.errors import InputError


def profile(case: Case, scenarios: Scenarios, name: str) -> Array:
    """(n, columns) a read-only view of a quantity in each period, whether or not the scenarios set it."""
    values = scenarios.given().get(name, nominal(case, name))
    return np.broadcast_to(values, (len(scenarios), values.shape[-1]))


def refuse_storage(case: Case, scenarios: Scenarios) -> None:
    """On its own, each period would find the store full. One that is idle or follows a given schedule may stay."""
    stores, units = case.storage, case.generators
    for row in np.flatnonzero((stores.in_service | (stores.generator >= 0)) & case.buses.in_service[stores.bus]):
        unit, id_ = stores.generator[row], stores.id[row].item()
        remedy = f'case.edit("storage", {id_!r}, in_service=False)'
        if unit < 0:
            moves = stores.power[row] > 0 and not stores.energy[row] <= stores.energy_min[row]
        else:
            low, high, on = (profile(case, scenarios, name)[:, unit] for name in ("pg_min", "pg_max", "generator_on"))
            scheduled = (low == high).all() and ((low != units.pg_min[unit]) | (high != units.pg_max[unit])).any()
            moves = not scheduled and (on & ((low != 0) | (high != 0))).any()
            remedy = (
                f'case.edit("generators", {units.id[unit].item()!r}, in_service=False), '
                "or give its schedule as equal pg_min and pg_max in the loads"
            )
        if moves:
            name = f" ({stores.name[row]})" if stores.name[row] else ""
            raise InputError(
                f"{stores.noun} {id_!r}{name}: expected none in service, since a time series dispatches each period "
                f"on its own and cannot keep count of stored energy. Take it out in its file or with {remedy}"
            )


def ramp_excess(case: Case, scenarios: Scenarios, hours: Array, pg: Array) -> tuple[Array, Array, Array]:
    """By how many MW the dispatch `pg` moves faster than the units' ramps.

    Returns the sum over the units (n,) on the way into each period, NaN beside one without a dispatch, and for each
    unit (n_gen,) the number of breaks and the largest. A unit that is switched on or off does not ramp.
    """
    index = pd.Index(np.arange(len(hours)) if scenarios.index is None else scenarios.index)
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    order, between = np.arange(len(hours)), hours[:-1]
    if index.dtype.kind in "mM" and index.is_unique and not index.hasnans:
        order = index.argsort()
        between = np.asarray((index[order[1:]] - index[order[:-1]]) / pd.Timedelta(hours=1))
    by_period, breaks, largest = np.zeros(len(hours)), np.zeros(case.n_gen, int), np.zeros(case.n_gen)
    ramps, running = case.generators.ramp, profile(case, scenarios, "generator_on")
    for unit in np.flatnonzero(np.isfinite(ramps)):
        on, excess = running[order, unit], np.abs(np.diff(pg[order, unit])) - ramps[unit] * between
        excess[~(on[1:] & on[:-1]) | (excess < 10 * FEASIBLE * case.base_mva)] = 0
        by_period[order[1:]] += excess
        breaks[unit], largest[unit] = (excess > 0).sum(), np.fmax.reduce(excess, initial=0)
    return by_period, breaks, largest
