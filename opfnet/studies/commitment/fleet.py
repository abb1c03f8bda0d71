"""A case and its profile as a commitment sees them: which units are switched, which store energy, and the time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array, Storage
from opfnet.grid.validation import refuse
from opfnet.studies.inputs import widened
from opfnet.studies.linking import Linking, find_links, profile, timeline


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
        return profile(self.case, self.scenarios, name)[periods]


def make_fleet(case: Case, scenarios: Scenarios, hours: Array, must_run: Array) -> Fleet:
    """A unit is switched if running costs it something or makes it give power, and its profile is no schedule."""
    links = find_links(case, scenarios, hours, True)
    order, between = timeline(scenarios, hours)
    clock = np.r_[0, between, hours[order[-1]]].cumsum()
    case, scenarios, stores = _with_stores(case, scenarios[order], links)
    units = case.generators
    low, high, on = (profile(case, scenarios, name) for name in ("pg_min", "pg_max", "generator_on"))
    fixed = (low == high).all(axis=0)
    at_minimum = production_cost(case, network_of(case).injections.cost[None], np.maximum(low.max(axis=0), 0)[None])
    has_cost = (at_minimum[0, 0] > 0) | (units.start_cost > 0)
    scheduled = fixed & (~has_cost | (high != units.pg_max).any(axis=0))
    switched = on.any(axis=0) & (low >= 0).all(axis=0) & (has_cost | (low > 0).any(axis=0)) & ~scheduled
    is_idle = np.isin(np.arange(case.n_gen), must_run) & ~on.any(axis=0)
    refuse(units, is_idle, "a unit in service, as it is in must_run")
    switched[np.r_[must_run, stores.generator]] = False
    for name in ("min_up", "min_down", "start_cost", "stop_cost"):
        values = getattr(units, name)
        refuse(units, switched & ~(np.isfinite(values) & (values >= 0)), "a finite number, 0 or more", name)
    rows = np.flatnonzero(switched)
    edge = np.maximum(low[:, rows].max(axis=0), units.ramp[rows] * np.diff(clock).min())
    return Fleet(case, scenarios, order, hours[order], clock, rows, edge, stores)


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


def _with_stores(case: Case, scenarios: Scenarios, links: Linking) -> tuple[Case, Scenarios, Storage]:
    """Each storage unit that the study runs gets a generator, unless it has one."""
    columns = {name: values[links.stores] for name, values in case.storage.columns().items()}
    stores, n_gen = Storage(**columns | {"energy_start": links.energy_start}), case.n_gen
    if not (new := stores.generator < 0).any():
        return case, scenarios, stores
    limits = {"pg_min": -stores.power, "pg_max": stores.power, "qg_min": stores.qg_min, "qg_max": stores.qg_max}
    limits |= dict.fromkeys(("reserve_up_max", "reserve_down_max"), np.zeros(len(stores)))
    case = case.replace(storage=Storage.empty()).add(
        "generators", bus=case.buses.id[stores.bus[new]], **{name: values[new] for name, values in limits.items()}
    )
    rows = np.where(new, n_gen - 1 + new.cumsum(), stores.generator)
    return case, widened(scenarios, case), stores.replace(generator=rows)
