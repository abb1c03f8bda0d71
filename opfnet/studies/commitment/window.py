"""The MIP of some periods without its network: units, stores and their costs. Powers are in MW."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from opfnet.grid.batch import make_batch
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.mip.builder import ABSENT, Builder, Mip, shifted
from opfnet.methods.mip.commitment import INSTANT, Costs, Horizon, add_units
from opfnet.methods.mip.units import Units
from opfnet.studies.commitment.fleet import Fleet, State, production_cost

PIECES = 6  #: of a cost that is curved
STRAIGHT = 1e-5  #: a smaller change of slope, relative to the slope, is rounding
WEAR = 1e-7  #: of the price of a shortfall; it keeps a store from cycling where energy is free
CUTS = 16  #: that the AC network may add to one period
SLACKS = "shortfall", "surplus", "excess", "unmet", "emptier"


class Window:
    """The outputs are the case's quantities and then its reserves. The reactive ones have no variables."""

    def __init__(self, fleet: Fleet, periods: slice, state: State | None, ramps: bool = True) -> None:
        self.fleet, self.periods, self.state, case = fleet, periods, state, fleet.case
        self.hours, self.scenarios = fleet.hours[periods], fleet.scenarios[periods]
        self.n, self.batch = len(self.hours), make_batch(case, self.scenarios)
        self.injections, clock = network_of(case).injections, fleet.clock[periods.start : periods.stop + 1]
        before = None if state is None else clock[0] - fleet.clock[periods.start - 1]
        self.horizon = Horizon(clock - clock[0], before)
        self.ramp = case.generators.ramp if ramps else np.full(case.n_gen, np.inf)
        n_quantity, n_gen, n_line = self.injections.dispatch.shape[0], case.n_gen, len(case.dc_lines)
        #: (n_output,) the first injection of each
        self.entries = np.r_[:n_quantity, self.injections.reserves]
        self.is_active = np.isin(self.entries, np.r_[:n_gen, 2 * n_gen : 2 * n_gen + n_line, self.injections.reserves])
        #: (n_output, n) the limits of a unit that runs
        self.lower, self.upper = (self.outputs_of(limit) for limit in (self.batch.lower, self.batch.upper))
        most = 2 * case.base_mva * np.abs(self.batch.load).sum(axis=1).max() + fleet.stores.power.sum() + 1
        self.low = np.maximum(self.lower, np.minimum(self.upper, -most)) * self.is_active[:, None]
        self.high = np.minimum(self.upper, np.maximum(self.lower, most)) * self.is_active[:, None]
        self.available = (fleet.profile("generator_on", periods) & case.buses.in_service[case.generators.bus]).T

    @cached_property
    def mip(self) -> Mip:
        model, units = Builder(), self.fleet.units
        is_switched = np.isin(np.arange(len(self.low)), units)[:, None]
        points, cost, slopes = self._curves
        is_bent = (np.diff(points)[:, 1:] > 0).any(axis=1, keepdims=True) & ~is_switched
        where = np.broadcast_to(self.is_active[:, None], self.low.shape)
        output = model.add("output", where, slopes[0] * ~(is_switched | is_bent), self.low * ~is_switched, self.high)
        self._switched(model, output)
        widths = np.diff(points).T[:, :, None]
        pieces = model.add("segments", where & is_bent & (widths > 0), slopes, upper=widths)
        model.require(where & is_bent, (1, output), (-1, pieces), lower=points[:, :1], upper=points[:, :1])
        self._ramps(model, output[: len(self.ramp)])
        self._stores(model, output[self.fleet.stores.generator])
        self._slacks(model)
        fixed = cost[0] - slopes[0] * points[:, :1] * ~is_bent
        return model.build((fixed * ~is_switched).sum())

    @cached_property
    def dear(self) -> float:
        """$ for a MW that is missing for one period. It pays for the start of any unit."""
        units, (_, cost, slopes) = self.fleet.case.generators, self._curves
        runs = cost[0, self.fleet.units].max(axis=1) * np.maximum(units.min_up[self.fleet.units] / self.hours.min(), 1)
        starts = (units.start_cost + units.stop_cost)[self.fleet.units]
        return max((runs + starts).max(initial=0), 100 * np.abs(slopes).max(), 1)

    @cached_property
    def moves(self) -> tuple[Array, Array]:
        """(n_gen, n) the most that each unit may rise into each period, and fall. Its limits outrank its ramp."""
        fleet, rows = self.fleet, np.maximum(np.arange(self.periods.start - 1, self.periods.stop), 0)
        low, high, on = (fleet.profile(name, rows).T for name in ("pg_min", "pg_max", "generator_on"))
        ramp = np.where(on[:, 1:] & on[:, :-1] & self.horizon.follows, self.ramp[:, None] * self.horizon.steps, np.inf)
        rise, fall = np.diff(np.nan_to_num(low)), -np.diff(np.nan_to_num(high))
        return np.maximum(ramp, rise), np.maximum(ramp, fall)

    @property
    def mean_costs(self) -> Array:
        """(n_output, n) $/MWh at the top of each range."""
        points, cost, _ = self._curves
        return cost[-1] / self.hours / np.where(points[:, -1:] > 0, points[:, -1:], np.inf)

    def profile(self, name: str) -> Array:
        """(columns, n) a quantity of the scenarios."""
        return self.fleet.profile(name, self.periods).T

    def outputs_of(self, entries: Array) -> Array:
        """(n_output, n) from injections in per unit."""
        values = self.fleet.case.base_mva * np.c_[self.injections.totals(entries), entries[:, self.injections.reserves]]
        return np.array(np.broadcast_to(values, (self.n, values.shape[1])).T)

    @cached_property
    def _curves(self) -> tuple[Array, Array, Array]:
        """MW (n_output, points), and by output and period $ at those points and $ a MW between them."""
        case, injections, n_output = self.fleet.case, self.injections, len(self.low)
        runs = np.r_[self.available, np.ones((n_output - case.n_gen, self.n), bool)]
        low = np.where(runs.any(axis=1), np.where(runs, self.low, np.inf).min(axis=1), 0)[:, None]
        high = np.maximum(self.high.max(axis=1)[:, None], low)
        later, cost = np.arange(injections.dispatch.shape[0], injections.reserves.start), self.batch.cost
        owner = injections.quantity[later]
        earlier = np.where(np.diff(owner, prepend=-1) == 0, later - 1, owner)
        is_kink = (np.abs(cost[:, later, 1] - cost[:, earlier, 1]) > STRAIGHT * np.abs(cost[:, later, 1])).any(axis=0)
        owner, at = owner[is_kink], case.base_mva * injections.segment_start[later[is_kink]]
        place = np.arange(len(owner)) - np.searchsorted(owner, owner)
        is_curved = cost[:, self.entries, 2:].any(axis=(0, 2))
        inner = np.full((n_output, max(place.max(initial=-1) + 1, (PIECES - 1) * is_curved.any())), np.inf)
        inner[owner, place] = np.where(at > low[owner, 0], at, np.inf)
        if is_curved.any():
            inner[is_curved, : PIECES - 1] = (low + (high - low) * np.arange(1, PIECES) / PIECES)[is_curved]
        points = np.sort(np.c_[low, np.minimum(inner, high), high])
        values = (production_cost(case, cost, points.T) * self.hours[:, None, None]).transpose(1, 2, 0)
        widths = np.diff(points).T[:, :, None]
        return points, values, np.diff(values, axis=0) / np.where(widths > 0, widths, np.inf)

    def _switched(self, model: Builder, outputs: Array) -> None:
        rows, table, (points, cost, slopes) = self.fleet.units, self.fleet.case.generators, self._curves
        costs = Costs(cost[0, rows], slopes[:, rows], table.stop_cost[rows, None])
        free = model.add("free", np.ones((len(rows), 1), bool), lower=1, upper=1)
        holders, held = self.injections.holders, np.full((2, len(table), self.n), ABSENT)
        held[1 * (holders.sign < 0), holders.unit] = outputs[self.injections.dispatch.shape[0] :]
        output, (up, down) = outputs[rows], held[:, rows]
        x = add_units(model, self._units(), free, self.horizon, costs, up >= 0)
        model.require(up >= 0, (1, up), (-1, x.reserve), lower=0)
        model.require(down >= 0, (1, down), (-1, output), (self.low[rows], x.on))
        model.require(output >= 0, (1, output), (-points[rows, :1], x.on), (-1, x.pieces), lower=0)
        model.require(self.low[rows] > points[rows, :1], (self.low[rows], x.on), (-1, output))
        model.require(~self.available[rows], (1, x.on))
        model.require(self._too_late, (1, x.start))

    def _units(self) -> Units:
        fleet, rows, table, points = self.fleet, self.fleet.units, self.fleet.case.generators, self._curves[0]
        state, span = self.state, points[rows, -1] - points[rows, 0]
        was_on = np.zeros(len(rows), bool) if state is None else state.on & self.available[rows, 0]
        ramp = np.minimum(self.ramp[rows], span / np.diff(fleet.clock).min())
        edge = np.clip(np.where(np.isinf(self.ramp[rows]), np.inf, fleet.edge), points[rows, 0], points[rows, -1])
        return Units(
            name=table.name[rows],
            must_run=np.zeros(len(rows), bool),
            ramp_up=ramp,
            ramp_down=ramp,
            start_limit=edge,
            stop_limit=edge,
            min_up=np.maximum(table.min_up[rows], 2 * INSTANT),
            min_down=np.maximum(table.min_down[rows], 2 * INSTANT),
            on_before=was_on,
            pg_before=points[rows, 0] if state is None else state.pg[rows].clip(points[rows, 0], points[rows, -1]),
            periods_before=np.full(len(rows), np.inf) if state is None else state.age * (was_on == state.on),
            curve_pg=points[rows],
            curve_cost=self._curves[1][:, rows, 0].T,
            start_lag=np.zeros((len(rows), 1)),
            start_cost=table.start_cost[rows, None],
        )

    @property
    def _too_late(self) -> Array:
        """(n_unit, n) where an outage would cut a run short of its minimum time, in this window or after it."""
        fleet, begins = self.fleet, self.fleet.clock[self.periods]
        min_up = fleet.case.generators.min_up[fleet.units]
        ahead = slice(self.periods.start, np.searchsorted(fleet.clock[:-1], begins[-1] + min_up.max(initial=0)) + 1)
        out = np.where(fleet.profile("generator_on", ahead)[:, fleet.units].T, np.inf, fleet.clock[:-1][ahead])
        next_outage = np.minimum.accumulate(out[:, ::-1], axis=1)[:, ::-1][:, : self.n]
        return next_outage - begins + INSTANT < min_up[:, None]

    def _slacks(self, model: Builder) -> None:
        """Each row of the network can give way, so that every period has a commitment."""
        case, reference = self.fleet.case, self.batch.reference
        n_reference = (reference == np.arange(case.n_bus)).sum(axis=1).max()
        for name in ("shortfall", "surplus"):
            model.add(name, np.ones((n_reference, self.n), bool), self.dear)
        penalty = np.r_[case.branches.overload_penalty, np.full(len(network_of(case).rows), np.inf)]
        model.add("excess", np.ones((len(penalty), self.n), bool), np.minimum(np.outer(penalty, self.hours), self.dear))
        model.add("unmet", np.ones((CUTS, self.n), bool), 100 * self.dear)

    def _ramps(self, model: Builder, output: Array) -> None:
        """Of the units that are not switched."""
        (rise, fall), n_gen = self.moves, len(output)
        low, high = self.low[:n_gen], self.high[:n_gen]
        before = np.zeros((n_gen, 1)) if self.state is None else self.state.pg[:, None]
        can_bind = (rise < high - np.c_[before, low[:, :-1]]) | (fall < np.c_[before, high[:, :-1]] - low)
        can_bind[self.fleet.units] = False
        known = before * (np.arange(self.n) == 0)
        model.require(can_bind, (1, output), (-1, shifted(output, 1)), lower=known - fall, upper=known + rise)

    def _stores(self, model: Builder, output: Array) -> None:
        """`charging` need be whole only where a store would charge and discharge at once."""
        stores, always, t = self.fleet.stores, output >= 0, np.arange(self.n)
        power, efficiency = stores.power[:, None], stores.efficiency[:, None]
        charge, discharge = (model.add(name, always, WEAR * self.dear, 0, power) for name in ("charge", "discharge"))
        energy = model.add("energy", always, 0, stores.energy_min[:, None], stores.energy[:, None])
        charging = model.add("charging", always, upper=1)
        model.require(always, (1, output), (1, charge), (-1, discharge), lower=0)
        model.require(always, (1, charge), (-power, charging))
        model.require(always, (1, discharge), (power, charging), upper=power)
        before = (stores.energy_start if self.state is None else self.state.energy)[:, None] * (t == 0)
        flow = (-self.hours * efficiency, charge), (self.hours / efficiency, discharge)
        model.require(always, (1, energy), (-1, shifted(energy, 1)), *flow, lower=before, upper=before)
        emptier = model.add("emptier", always[:, -1:], self.dear * max(2 / self.hours.min(), 1))
        model.require(
            always[:, -1:], (1, energy[:, -1:]), (1, emptier), lower=stores.energy_start[:, None], upper=np.inf
        )
