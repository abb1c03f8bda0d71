"""A case and its profile as a commitment sees them: which units are switched, which store energy, and the time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import QUANTITIES, Scenarios, nominal
from opfnet.grid.tables import Array, Storage
from opfnet.grid.validation import refuse


class State(NamedTuple):
    """What the past leaves to a window."""

    on: Array  #: (n_unit,)
    age: Array  #: (n_unit,) hours for which each has been on, or off
    pg: Array  #: (n_gen,) MW
    energy: Array  #: (n_store,) MWh


@dataclass(frozen=True, eq=False)
class Fleet:
    case: Case  #: with a generator for each storage unit
    scenarios: Scenarios  #: of that case, in the order of time
    order: Array  #: (n,) the row of the profile that each of them is
    hours: Array  #: (n,) how long each lasts
    clock: Array  #: (n + 1,) hours from the start of the first to that of each, and to the end
    units: Array  #: the rows of the generators that are switched
    edge: Array  #: (n_unit,) the most MW in the first period of a run, and in the last
    stores: Storage  #: those that move, each with its `generator` and its `energy_start`

    def profile(self, name: str, periods: slice | Array = slice(None)) -> Array:
        """(periods, columns) a quantity, whether or not the scenarios set it."""
        return _profile(self.case, self.scenarios, name)[periods]


def make_fleet(case: Case, scenarios: Scenarios, hours: Array, must_run: Array) -> Fleet:
    """A unit is switched if running costs it something or makes it give power, and its profile is no schedule."""
    order, clock = timeline(scenarios, hours)
    case, scenarios, stores = _with_stores(case, scenarios[order])
    units = case.generators
    low, high, on = (_profile(case, scenarios, name) for name in ("pg_min", "pg_max", "generator_on"))
    fixed = (low == high).all(axis=0)
    at_minimum = production_cost(case, network_of(case).injections.cost[None], np.maximum(low.max(axis=0), 0)[None])
    has_cost = (at_minimum[0, 0] > 0) | (units.start_cost > 0)
    scheduled = fixed & (~has_cost | (high != units.pg_max).any(axis=0))
    switched = on.any(axis=0) & (low >= 0).all(axis=0) & (has_cost | (low > 0).any(axis=0)) & ~scheduled
    switched[np.r_[must_run, stores.generator]] = False
    for name in ("min_up", "min_down", "start_cost", "stop_cost"):
        values = getattr(units, name)
        refuse(units, switched & ~(np.isfinite(values) & (values >= 0)), "a finite number, 0 or more", name)
    rows = np.flatnonzero(switched)
    edge = np.maximum(low[:, rows].max(axis=0), units.ramp[rows] * np.diff(clock).min())
    return Fleet(case, scenarios, order, hours[order], clock, rows, edge, stores)


def timeline(scenarios: Scenarios, hours: Array) -> tuple[Array, Array]:
    """The rows in the order of time, and the hours from the start of the first to that of each and to the end."""
    index = pd.Index(np.arange(len(hours)) if scenarios.index is None else scenarios.index)
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if index.dtype.kind not in "mM" or not index.is_unique or index.hasnans:
        return np.arange(len(hours)), np.r_[0, hours.cumsum()]
    order = index.argsort()
    begins = np.asarray((index[order] - index[order[0]]) / pd.Timedelta(hours=1))
    return order, np.r_[begins, begins[-1] + hours[order[-1]]]


def ceilings(on: Array, was_on: Array, edge: Array) -> Array:
    """(n_unit, n) `edge` in the first and the last period of each run, and no limit elsewhere."""
    is_inside = np.c_[was_on, on[:, :-1]] & np.c_[on[:, 1:], on[:, -1]]
    return np.where(on & ~is_inside, edge[:, None], np.inf)


def production_cost(case: Case, cost: Array, power: Array) -> Array:
    """(n, points, outputs) $/h, from a batch's `cost` and MW (points, outputs) of pg, or of all a window's outputs."""
    injections = network_of(case).injections
    parts = sparse.vstack(
        [injections.dispatch, sparse.eye_array(len(injections), format="csr")[injections.reserves]], "csr"
    )
    padded = np.pad(power / case.base_mva, [(0, 0), (0, parts.shape[0] - power.shape[1])])
    by_entry = np.einsum("ted,ked->tke", cost, injections.split(padded)[:, :, None] ** np.arange(cost.shape[2]))
    return (by_entry.reshape(-1, len(injections)) @ parts[: power.shape[1]].T).reshape(len(cost), *power.shape)


def _profile(case: Case, scenarios: Scenarios, name: str) -> Array:
    values = scenarios.given().get(name, nominal(case, name))
    return np.broadcast_to(values, (len(scenarios), values.shape[-1]))


def _with_stores(case: Case, scenarios: Scenarios) -> tuple[Case, Scenarios, Storage]:
    """A storage unit whose generator is off, or follows a schedule, is left to that."""
    stores, n_gen = case.storage, case.n_gen
    low, high, on = (_profile(case, scenarios, name) for name in ("pg_min", "pg_max", "generator_on"))
    has_own = stores.generator >= 0
    moves = np.where(has_own, np.r_[(on & (low < high)).any(axis=0), False][stores.generator], stores.in_service)
    moves &= case.buses.in_service[stores.bus]
    new, generator = moves & ~has_own, stores.generator.copy()
    generator[new] = n_gen + np.arange(new.sum())
    if new.any():
        limits = {"pg_min": -stores.power, "pg_max": stores.power, "qg_min": stores.qg_min, "qg_max": stores.qg_max}
        limits |= dict.fromkeys(("reserve_up_max", "reserve_down_max"), np.zeros(len(stores)))
        case = case.replace(storage=Storage.empty()).add(
            "generators", bus=case.buses.id[stores.bus[new]], **{name: values[new] for name, values in limits.items()}
        )
        wider = {
            name: np.c_[values, np.tile(nominal(case, name)[n_gen:], (len(values), 1))]
            for name, values in scenarios.given().items()
            if QUANTITIES[name] == "generators"
        }
        scenarios = replace(scenarios, **wider)  # type: ignore[arg-type]
    start = np.where(np.isnan(stores.energy_start), stores.energy / 2, stores.energy_start)
    columns = stores.columns() | {"generator": generator, "energy_start": np.maximum(start, stores.energy_min)}
    return case, scenarios, Storage(**{name: values[moves] for name, values in columns.items()})
