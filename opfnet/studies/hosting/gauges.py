"""Every limit that a new unit can break, in one form: |value| <= bound · level.

Value and level are linear in flows and voltages, so they are nearly linear in the unit's size. A rating's value is the
complex power, and its level the voltage if it limits the current. Any other value is real, and the level is 1.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of, sum_columns
from opfnet.grid.tables import Array
from opfnet.methods.flow.layout import Outputs

OFFSET = 1e3  #: added to a real value and its bound, so that it is never negative
UNBOUNDED = 1e6  #: the bound of a limit in a period in which it does not apply
VOLTAGE = 0.1  #: p.u. that weigh as much as a whole rating, or a radian
ROUNDING = 1e-6  #: of a rating; a state on a limit, such as a voltage that is held there, does not break it


class Limit(NamedTuple):
    name: str
    table: str = ""
    row: int = -1  #: in that table


class Reading(NamedTuple):
    value: Array  #: (n, n_limit) complex
    level: Array  #: (n, n_limit)

    def take(self, rows: Array | slice | np.integer) -> Reading:
        return Reading(self.value[rows], self.level[rows])

    def excess(self, bound: Array) -> Array:
        return np.abs(self.value) - bound * self.level


class Gauges:
    """The limits that apply in any period of a batch. `supply` marks the units whose `export`, in MW, is limited."""

    def __init__(self, case: Case, batch: Batch, supply: Array, export: float) -> None:
        network = self.network = network_of(case)
        rows, live, on = network.rows, batch.reference >= 0, batch.branch_on
        self.supply = np.flatnonzero(supply)
        self.stations, self.station_of = np.unique(network.node[case.generators.bus[supply]], return_inverse=True)
        self.load = np.abs(batch.load).sum(axis=1).max() or 1.0
        has_flows, branches, buses = np.diff(rows.of_flows.indptr) > 0, np.arange(case.n_branch), np.arange(case.n_bus)
        kinds: list[tuple[str, Any, Array, Array, Any]] = [
            ("rating", "branches", np.tile(branches, 2), np.tile(on, 2), batch.rating),
            ("vm_max", "buses", buses, live, batch.vm_max / VOLTAGE),
            ("vm_min", "buses", buses, live, -batch.vm_min / VOLTAGE),
            ("angle_max", "branches", branches, on, network.angle_max),
            ("angle_min", "branches", branches, on, -network.angle_min),
            ("upper", rows.table, rows.element, has_flows, batch.row_upper / self.load),
            ("lower", rows.table, rows.element, has_flows, -batch.row_lower / self.load),
            ("export", "buses", self.stations, live[:, self.stations], export / case.base_mva / self.load),
        ]
        self.limits: list[Limit] = []
        self.columns: dict[str, Array] = {}
        bounds = []
        for name, table, elements, applies, limit in kinds:
            bound = np.broadcast_to(np.where(applies, limit, np.inf), (batch.n, len(elements)))
            kept = self.columns[name] = np.flatnonzero(np.isfinite(bound).any(axis=0))
            tables = np.broadcast_to(table, len(elements))[kept].tolist()
            self.limits += map(Limit, [name] * len(kept), tables, elements[kept].tolist())
            bounds.append(bound[:, kept])
        self.rating = np.maximum(bounds[0].min(axis=0), 1e-9)
        bounds = [bounds[0] / self.rating, *(bound + OFFSET for bound in bounds[1:])]
        self.bound = np.minimum(np.hstack(bounds), UNBOUNDED)  #: (n, n_limit)

    def read(self, state: Outputs) -> Reading:
        network, at, n_rated = self.network, self.columns, len(self.rating)
        va, vm, flow = (_tamed(values) for values in (state.va, state.vm, state.flow))
        value, level = np.empty((len(vm), len(self.limits)), complex), np.ones((len(vm), len(self.limits)))
        p, q = np.hsplit(flow, 2)
        value.real[:, :n_rated], value.imag[:, :n_rated] = (part[:, at["rating"]] / self.rating for part in (p, q))
        of_current = np.flatnonzero(np.tile(network.limits_current, 2)[at["rating"]])
        level[:, of_current] = vm[:, network.ends.ravel()[at["rating"][of_current]]]
        angle, sums = va[:, network.ends[0]] - va[:, network.ends[1]], flow[:, :0]
        if len(at["upper"]) + len(at["lower"]):
            sums = network.rows.values(network.injections.split(_tamed(state.quantities)), flow, vm) / self.load
        supplied = sum_columns(_tamed(state.quantities[:, self.supply]), self.station_of, len(self.stations))
        real = {"vm_max": vm / VOLTAGE, "vm_min": -vm / VOLTAGE, "angle_max": angle, "angle_min": -angle}
        real |= {"upper": sums, "lower": -sums, "export": -supplied / self.load}
        value[:, n_rated:] = OFFSET + np.hstack([values[:, at[name]] for name, values in real.items()])
        return Reading(value, level)


def _tamed(values: Array) -> Array:
    """A flow that diverges, and a dead bus, may hold anything."""
    return np.where(np.abs(values) < 1e12, values, 0.0)


def to_limit(now: Reading, before: Reading, step: Array, bound: Array) -> Array:
    """(n,) by how much a unit that has grown by `step` since `before` can grow on that line until it meets a limit.

    It is negative where a limit is broken now.
    """
    per_size = 1 / np.where(step == 0, np.inf, step)[:, None]
    slope, growth = (now.value - before.value) * per_size, bound * (now.level - before.level) * per_size
    size, room = np.abs(now.value), bound * now.level
    a = slope.real**2 + slope.imag**2 - growth**2
    b = now.value.real * slope.real + now.value.imag * slope.imag - room * growth
    c = (size - room) * (size + room)
    with np.errstate(invalid="ignore", divide="ignore"):
        rise = b + np.sqrt(b * b - a * c)
        ahead = np.where(rise > 0, -c / rise, np.where(c > 0, -np.inf, np.inf))
    return ahead.min(axis=1, initial=np.inf)
