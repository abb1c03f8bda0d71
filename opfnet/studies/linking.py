"""What links one period of a time series to the next: stored energy and ramps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import sum_columns
from opfnet.grid.scenarios import Scenarios, nominal, reactive_demand
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.support.errors import InputError


def profile(case: Case, scenarios: Scenarios, name: str) -> Array:
    """(n, columns) a read-only view of a quantity in each period, whether or not the scenarios set it."""
    values = scenarios.given().get(name, nominal(case, name))
    return np.broadcast_to(values, (len(scenarios), values.shape[-1]))


@dataclass(frozen=True, eq=False)
class Linking:
    """Its arrays are in the order of time."""

    order: Array  #: (n,) the rows of the input
    hours: Array  #: (n,) how long each period lasts
    stores: Array  #: the rows of the storage table that the study runs
    q_range: Array  #: (2, n_store) MVAr
    energy_start: Array  #: (n_store,) MWh
    moves: Array  #: (n + 1, n_gen) MW by which a unit may move into each period; infinite where no ramp can bind

    @property
    def kinds(self) -> list[str]:
        """What there is of "storage" and "ramps"."""
        return ["storage"] * bool(len(self.stores)) + ["ramps"] * bool(np.isfinite(self.moves).any())

    def without_storage(self) -> Linking:
        return replace(self, stores=self.stores[:0], q_range=self.q_range[:, :0], energy_start=self.energy_start[:0])

    def apart(self) -> Linking:
        return replace(self.without_storage(), moves=np.broadcast_to(np.inf, self.moves.shape))


def find_links(case: Case, scenarios: Scenarios, hours: Array, linked: bool) -> Linking:
    order, between = timeline(scenarios, hours)
    stores, table = _active_stores(case, scenarios), case.storage
    if linked and len(stores):
        for at in np.flatnonzero(hours[order[:-1]] > 1.001 * between)[:1]:
            raise InputError(
                f"hours: expected the lengths of the periods, as storage counts its energy by them, got "
                f"{hours[order[at]]:g} for {scenarios.index[order[at]]}, which the next follows after {between[at]:g}"
            )
    q_range = np.stack([table.qg_min, table.qg_max])[:, stores]
    moves = _moves(case, scenarios, order, between)
    return Linking(order, hours[order], stores, q_range, energy_start(case)[stores], moves)


def energy_start(case: Case) -> Array:
    """(n_storage,) MWh: as given, or else half full."""
    stores = case.storage
    return np.where(
        np.isnan(stores.energy_start), np.maximum(stores.energy / 2, stores.energy_min), stores.energy_start
    )


def solvable(case: Case) -> Case:
    """The case without the reactive power of its storage, which a period on its own does not have."""
    stores = case.storage
    if not ((stores.generator < 0) & ((stores.qg_min != 0) | (stores.qg_max != 0))).any():
        return case
    return case.built(_without_reactive_storage)


def _without_reactive_storage(case: Case) -> Case:
    return case.replace(storage=case.storage.replace(qg_min=0.0, qg_max=0.0))


def with_idle(case: Case, scenarios: Scenarios, stores: Array) -> Scenarios:
    """The scenarios in which the generators that stand for these stores have no active power."""
    units = np.isin(np.arange(case.n_gen), case.storage.generator[stores])
    if not units.any():
        return scenarios
    limits = {name: np.where(units, 0.0, profile(case, scenarios, name)) for name in ("pg_min", "pg_max")}
    return replace(scenarios, **limits)  # type: ignore[arg-type]


def with_storage(case: Case, scenarios: Scenarios, stores: Array, output: Array, q: Array) -> Scenarios:
    """The scenarios whose demand is less what these stores give, (n, n_store), unless a generator stands for them."""
    if not (own := case.storage.generator[stores] < 0).any():
        return scenarios
    p, q = (sum_columns(values[:, own], case.storage.bus[stores[own]], case.n_bus) for values in (output, q))
    qd = reactive_demand(case, scenarios.pd) if scenarios.qd is None else scenarios.qd
    return replace(scenarios, pd=profile(case, scenarios, "pd") - p, qd=qd - q)


def timeline(scenarios: Scenarios, hours: Array) -> tuple[Array, Array]:
    """The rows in the order of time, and the hours from the start of each to that of the next."""
    index = None if scenarios.index is None else pd.Index(scenarios.index)
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if index is None or index.dtype.kind not in "mM" or not index.is_unique or index.hasnans:
        return np.arange(len(hours)), hours[:-1]
    order = index.argsort()
    return order, np.asarray((index[order[1:]] - index[order[:-1]]) / pd.Timedelta(hours=1))


def _active_stores(case: Case, scenarios: Scenarios) -> Array:
    """Those that can do something. One whose generator follows a schedule in the input is left to it."""
    stores, units = case.storage, case.generators
    is_active = stores.in_service & ((stores.qg_min != 0) | (stores.qg_max != 0) | (stores.power > 0))
    for row in np.flatnonzero(stores.generator >= 0):
        unit = stores.generator[row]
        low, high, on = (profile(case, scenarios, name)[:, unit] for name in ("pg_min", "pg_max", "generator_on"))
        is_scheduled = (low == high).all() and ((low != units.pg_min[unit]) | (high != units.pg_max[unit])).any()
        is_active[row] = not is_scheduled and (on & ((low != 0) | (high != 0))).any()
        id_, who = units.id[unit].item(), f"{stores.noun} {stores.called([row])[0]}"
        remedy = f'or take it out with case.edit("generators", {id_!r}, in_service=False)'
        if is_active[row] and not stores.in_service[row]:
            raise InputError(f"{who} is out of service, but its generator {id_} is not. Put it into service, {remedy}")
        if is_active[row] and ((units.pg_min[unit] > 0) & (low > 0) | (units.pg_max[unit] < 0) & (high < 0)).all():
            raise InputError(
                f"{who}: expected a range of power that includes 0, as it cannot keep to {units.pg_min[unit]:g} to "
                f"{units.pg_max[unit]:g} MW for ever. Widen the pg_min and pg_max of generator {id_} (in pandapower, "
                f"make it controllable), give its schedule as equal pg_min and pg_max in the loads, {remedy}"
            )
    is_active &= case.buses.in_service[stores.bus]
    for name in ("power", "energy", "energy_min"):
        refuse(stores, is_active & ~np.isfinite(getattr(stores, name)), f"a finite {name}", name)
    start = energy_start(case)
    outside = (start < stores.energy_min) | (start > stores.energy)
    refuse(stores, is_active & outside, "a start within its range", "energy_min", "energy_start", "energy")
    is_shared = (stores.generator >= 0) & (np.bincount(1 + stores.generator, is_active)[1 + stores.generator] > 1)
    refuse(stores, is_active & is_shared, "a generator of its own")
    return np.flatnonzero(is_active)


def _moves(case: Case, scenarios: Scenarios, order: Array, between: Array) -> Array:
    """A unit that is switched on or off does not ramp, and nor does one whose limits leave it no choice."""
    ramp, n = case.generators.ramp, len(order)
    units = np.flatnonzero(np.isfinite(ramp) & case.buses.in_service[case.generators.bus])
    if not len(units):
        return np.broadcast_to(np.inf, (n + 1, case.n_gen))
    low, high, on = (profile(case, scenarios, name)[order][:, units] for name in ("pg_min", "pg_max", "generator_on"))
    allowed, widest = ramp[units] * between[:, None], np.maximum(high[1:] - low[:-1], high[:-1] - low[1:])
    has_choice = (low < high)[1:] | (low < high)[:-1]
    allowed[~(on[1:] & on[:-1] & has_choice & (allowed < widest))] = np.inf
    pushed = low.max(axis=0) > high.min(axis=0)
    if pushed.any():
        allowed[:, pushed] = _reachable(low[:, pushed], high[:, pushed], allowed[:, pushed])
    moves = np.full((n + 1, case.n_gen), np.inf)
    moves[1:-1, units] = allowed
    return moves


def _reachable(low: Array, high: Array, allowed: Array) -> Array:
    """`allowed`, but infinite where no earlier output could reach the next period's limits."""
    least, most = low[0], high[0]
    for k, move in enumerate(allowed, 1):
        move[(least - move > high[k]) | (most + move < low[k])] = np.inf
        least, most = np.maximum(least - move, low[k]), np.minimum(most + move, high[k])
    return allowed


def ramp_excess(case: Case, scenarios: Scenarios, hours: Array, pg: Array) -> tuple[Array, Array, Array]:
    """By how many MW the dispatch `pg` moves faster than the units' ramps.

    Returns the sum over the units (n,) on the way into each period, NaN beside one without a dispatch, and for each
    unit (n_gen,) the number of breaks and the largest. A unit that is switched on or off does not ramp.
    """
    order, between = timeline(scenarios, hours)
    units = np.flatnonzero(np.isfinite(case.generators.ramp))
    on, pg = (values[:, units][order] for values in (profile(case, scenarios, "generator_on"), pg))
    excess = np.abs(np.diff(pg, axis=0)) - case.generators.ramp[units] * between[:, None]
    excess[~(on[1:] & on[:-1]) | (excess < 10 * FEASIBLE * case.base_mva)] = 0
    by_period, breaks, largest = np.zeros(len(hours)), np.zeros(case.n_gen, int), np.zeros(case.n_gen)
    by_period[order[1:]] = excess.sum(axis=1)
    breaks[units], largest[units] = (excess > 0).sum(axis=0), np.fmax.reduce(excess, initial=0)
    return by_period, breaks, largest
