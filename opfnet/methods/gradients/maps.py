"""How the fields of a Point follow from the unknowns, and how those of a Batch enter the residuals, in per unit."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from opfnet.grid.answers import Answers
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.kernel.nodes import HELD, NARROW
from opfnet.methods.gradients.optimum import Optimum
from opfnet.methods.gradients.products import Map, map_of, stacked


class Maps:
    """For any problem whose nodes and units are those of `methods.dispatch`. `answers` are polished."""

    power = 1  #: a bus's v is its magnitude to this power

    def __init__(self, case: Case, batch: Batch, answers: Answers, optimum: Optimum) -> None:
        self.case, self.batch, self.answers, self.optimum = case, batch, answers, optimum
        self.network, self.system, self.point = network_of(case), optimum.system, answers.point
        graph, slots = self.system.problem.graph, self.system.slots
        self.nodes, self.units = (  # in the problem's own order
            getattr(slots, name)[np.argsort(getattr(graph, name)["source"])] for name in ("nodes", "units")
        )
        self.scale, self.n_bus = optimum.scale, case.n_bus
        self.is_live = batch.reference >= 0

    def of(self, slots: Array, weight: Any = 1.0) -> Map:
        """One quantity for each of some unknowns."""
        return map_of(len(slots), (np.arange(len(slots)), self.system.unknown(slots), weight))

    def value(self, slots: Array) -> Array:
        return self.optimum.state[:, self.system.unknown(slots)]

    @cached_property
    def buses(self) -> Array:
        return self.nodes[: self.n_bus]

    @cached_property
    def entries(self) -> Array:
        return self.units[: len(self.network.injections)]

    def va(self) -> Map:
        return self.of(self.buses["x"]["u"])

    def vm(self) -> Map:
        return self.of(self.buses["x"]["v"], self.point.vm / self.power)

    def injection(self) -> Map:
        return self.of(self.entries["x"])

    def price(self) -> Map:
        return self.load().times(self.scale)

    def row_dual(self) -> Map:
        return self.of(self.nodes["x"]["p"][self.n_bus :][: len(self.network.rows)], self.scale)

    def cost(self) -> Map:
        return map_of(1, (0, self.system.unknown(self.entries["x"]), self.marginal))

    @cached_property
    def marginal(self) -> Array:
        return self.batch.cost[:, :, 1] + 2 * self.batch.cost[:, :, 2] * self.point.injection

    def cost_gradient(self, entering: Map) -> Array | None:
        """(n, size) if the cost is the problem's objective, so that its gradient takes no solve."""
        return None

    def load(self) -> Map:
        return stacked([self.of(self.buses["x"][balance], self.is_live) for balance in ("p", "q")])

    def coefficient(self, power: int) -> Map:
        """Of the injections' costs."""
        return self.of(self.entries["x"], power * self.point.injection ** (power - 1) / self.scale)

    @cached_property
    def unit_duals(self) -> Array:
        """(n, n_unit) what the prices leave after the marginal cost of each injection, and of each row's slack."""
        network, point = self.network, self.point
        earned = point.price @ network.injections.supply - point.row_dual @ network.rows.of_injections
        return np.hstack([earned - self.marginal, point.row_dual])

    def bound(self, side: int) -> Map:
        """The upper (1) or lower (-1) limits of the injections, and then of the rows."""
        batch, span = self.batch, np.empty(self.unit_duals.shape)
        span[:, : len(self.entries)] = batch.upper - batch.lower
        span[:, len(self.entries) :] = batch.row_upper - batch.row_lower
        return self._range(self.units, side, span, self.unit_duals)

    def vm_bound(self, side: int) -> Map:
        batch = self.batch
        span, slope = batch.vm_max - batch.vm_min, self.power * self.point.vm ** (self.power - 1)
        return self._range(self.buses, side, span, self.point.vm_dual, self.point.vm**self.power).times(slope)

    def _range(self, records: Array, side: int, span: Array, dual: Array, v: Any = None) -> Map:
        """Where a range is a single value, that moves with the end against which it presses."""
        each, unknown = np.arange(len(records)), self.system.unknown
        is_held = (span <= NARROW) & (side * dual > 0)
        value, weight = (records["x"], -HELD * is_held) if v is None else (records["x"]["v"], -HELD * is_held / v)
        limit = records["high" if side > 0 else "low"]["z"]
        return map_of(len(each), (each, unknown(limit), -side), (each, unknown(value), weight))

    def rated_ends(self) -> list[tuple[Array, Array]]:
        """The duals of the hard ratings, with their places among all ends."""
        branches, data = self.system.slots.branches, self.system.problem.branches
        return [(branches[end]["limit"]["z"], data[end]["source"].astype(int)) for end in ("near", "far")]

    def rating(self) -> Map:
        """Of the logarithm of each branch's ratings. A limit on current is |S|² <= rating²·|V|²."""
        network, unknown, terms = self.network, self.system.unknown, []
        for duals, source in self.rated_ends():
            branch, bus = source % network.n_branch, network.ends.ravel()[source]
            at = np.flatnonzero(network.limits_current[branch])
            allowed = np.where(network.limits_current[branch], self.point.vm[:, bus] ** 2, 1.0)
            by_v = -4 / self.power * allowed[:, at] * self.value(duals[at])
            terms += [
                (branch, unknown(duals), -2 * allowed),
                (branch[at], unknown(self.buses["x"]["v"][bus[at]]), by_v),
            ]
        return map_of(network.n_branch, *terms)

    def overload_charge(self) -> Array:
        """(n or 1, n_branch) $/h for an overload as large as the rating; 0 where that is hard or missing."""
        charge = self.network.overload_penalty * self.batch.rating.reshape(len(self.batch.rating), 2, -1).min(axis=1)
        return np.where(np.isfinite(charge), charge, 0.0)
