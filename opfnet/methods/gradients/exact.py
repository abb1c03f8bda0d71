"""Derivatives of the AC problem."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import Batch, has_own_limits
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.scaling import fitting_case, scaled_batch, scaled_point
from opfnet.grid.tables import Array
from opfnet.kernel.nodes import HELD
from opfnet.methods.ac.analysis import build_problem, own_nodes
from opfnet.methods.ac.problem import Found
from opfnet.methods.convex.costs import shifted_cost
from opfnet.methods.dispatch import dearest
from opfnet.methods.gradients.active_set import CLOSER, NO_PRICE
from opfnet.methods.gradients.maps import Maps
from opfnet.methods.gradients.optimum import Optimum
from opfnet.methods.gradients.products import Map, map_of, picking, stacked, summed
from opfnet.methods.gradients.system import System

SIDES = {"high": 1, "low": -1}
#: For a point that the first settings leave short of its optimum.
AGAIN = CLOSER._replace(barrier=1e-6, floor=1e-3, least_kept=0.02, leeway=1e-5, max_iterations=40, patience=6)


class ExactMaps(Maps):
    """The optima near `start`, in the `rows` of a batch. A row that has none there keeps its start."""

    def __init__(self, case: Case, batch: Batch, start: Point, rows: Array) -> None:
        network = network_of(case)
        start = Point(*(np.require(values, float, ["C", "W"]) for values in start))
        answers, spare = Answers.blank(network, batch.n), Answers.allocate(network, batch.n)
        found, scratch = (Found(each.point, each.shed, each.imbalance) for each in (answers, spare))
        system = case.built(_system, bool(has_own_limits(case, batch).any()))
        posed = _to_second_order(batch, start.injection)
        optimum = Optimum(system, batch.n, (posed, start), found, scratch)
        for weight, some in _by_price_level(batch, start, rows):
            left = optimum.reach(some, CLOSER._replace(cost_weight=weight))
            optimum.reach(left, AGAIN._replace(cost_weight=weight))
        verdict = check(network, batch, answers.point, answers.flow)
        optimum.is_exact &= verdict.optimal
        if not optimum.is_exact.all():
            answers.point.put(~optimum.is_exact, start.take(~optimum.is_exact))
            verdict = check(network, batch, answers.point, answers.flow)
        answers.cost[:], answers.status[optimum.is_exact] = verdict.cost, Status.OPTIMAL
        super().__init__(case, posed, answers, optimum)
        self.own = own_nodes(network)

    def _of_nodes(self, nodes: Array, name: str) -> Array:
        return self.system.unknown(self.nodes["x"][name][nodes])

    @cached_property
    def flow(self) -> Map:
        """The power into an end is O + T, and only T sees the other end. Steps in magnitudes are relative."""
        network, controls, n_branch = self.network, self.network.controls, self.network.n_branch
        power = np.nan_to_num(self.answers.flow[:, : 2 * n_branch] + 1j * self.answers.flow[:, 2 * n_branch :])
        here, there, ends = network.ends.ravel(), network.ends[::-1].ravel(), np.arange(2 * n_branch)
        size = self.point.vm[:, here]
        size[:, controls.branch] *= controls.split(controls.nominal)[0] / controls.split(self.point.setting)[0]
        own = network.own.ravel() * size**2 * np.tile(self.batch.branch_on, 2)
        mutual, by_own = power - own, power + own
        terms = [(ends, here, "u", 1j * mutual), (ends, there, "u", -1j * mutual)]
        terms += [(ends, here, "v", by_own), (ends, there, "v", mutual)]
        node, start, end = self.own.control[controls.branch], controls.branch, n_branch + controls.branch
        terms += [(start, node, "u", -1j * mutual[:, start]), (start, node, "v", by_own[:, start])]
        terms += [(end, node, "u", 1j * mutual[:, end]), (end, node, "v", mutual[:, end])]
        return stacked(
            [
                map_of(2 * n_branch, *((at, self._of_nodes(nodes, name), part(by)) for at, nodes, name, by in terms))
                for part in (np.real, np.imag)
            ]
        )

    def setting(self) -> Map:
        controls, x = self.network.controls, self.nodes["x"]
        node, bank = self.own.control[controls.branch], x["v"][self.own.bank]
        taps, steps = controls.split(self.point.setting)[0], controls.split(controls.upper)[2]
        return stacked([self.of(x["v"][node], -taps), self.of(x["u"][node]), self.of(bank, steps * self.value(bank))])

    def vm_dual(self) -> Map:
        return summed([self.vm_bound(side) for side in (1, -1)]).times(-self.scale)

    def rating_dual(self) -> Map:
        """It is 2·z / rating, times |V|² where that limits the current."""
        network, unknown, data = self.network, self.system.unknown, self.system.problem.ends
        bus, of_current, rated = network.ends.ravel(), np.tile(network.limits_current, 2), data["feeds_q"] > 0
        weight = 2 * self.scale / self.batch.rating * np.where(of_current, self.point.vm[:, bus] ** 2, 1)
        ends = [*super().rated_ends(), self._lone_ends(rated)]
        by_vm = np.arange(len(bus)), unknown(self.buses["x"]["v"][bus]), 2 * of_current * self.point.rating_dual
        return map_of(len(bus), by_vm, *((at, unknown(duals), weight[:, at]) for duals, at in ends))

    def angle_dual(self) -> Map:
        data, angles = self.system.problem.angles, self.system.slots.angles
        weight = self.scale * data["far_share"]
        ends = ((data["branch"], self.system.unknown(angles[end]["z"]), side * weight) for end, side in SIDES.items())
        return map_of(self.network.n_branch, *ends)

    def rated_ends(self) -> list[tuple[Array, Array]]:
        data = self.system.problem.ends
        return [*super().rated_ends(), self._lone_ends((data["feeds_q"] > 0) & (data["is_soft"] == 0))]

    def _lone_ends(self, chosen: Array) -> tuple[Array, Array]:
        duals, source = self.system.slots.ends["rating"]["limit"]["z"], self.system.problem.ends["end"]["source"]
        return duals[chosen], source[chosen].astype(int)

    def rating(self) -> Map:
        """A soft rating is where its stretch begins to cost money."""
        soft = np.flatnonzero(self.own.stretch >= 0)
        begins = self.system.unknown(self.nodes["low"]["z"][self.own.stretch[soft]])
        return summed([super().rating(), map_of(self.network.n_branch, (soft, begins, 1.0))])

    def vm_bound(self, side: int) -> Map:
        data = self.system.problem.soft
        ours = data["weight"] == side
        duals = self.system.unknown(self.system.slots.soft["limit"]["z"][ours])
        return summed([super().vm_bound(side), map_of(self.n_bus, (data["source"][ours], duals, -side))])

    def cost_gradient(self, entering: Map) -> Array:
        """The adjoint solution of the cost is the duals themselves."""
        optimum, unknown = self.optimum, self.system.unknown
        duals = optimum.state * self.scale * (self.system.ridge < 0)
        duals[:, unknown(self.units["x"])] = self.unit_duals / HELD
        duals[:, unknown(self.buses["x"]["v"])] = self.point.vm_dual * self.point.vm / HELD
        found = (duals[:, entering.unknown] * entering.weight) @ picking(entering.quantity, entering.size)
        return np.where(optimum.is_exact[:, None], found, np.nan)


def tangents(case: Case, batch: Batch, point: Point, directions: Array) -> Point:
    """The change of each optimum in `point` along k `directions` of the load, (n or 1, k, 2 n_bus), in per unit.

    Each field is (n, k, width), and NaN for a scenario whose point is no optimum. At a kink it is that of one side.
    """
    fitting = fitting_case(case)
    factor = case.base_mva / fitting.base_mva
    maps = ExactMaps(fitting, scaled_batch(batch, factor), scaled_point(point, factor), np.arange(batch.n))
    fields = [getattr(maps, name)() for name in Point._fields]
    found = maps.optimum.carry(maps.load(), directions * factor, stacked(fields))
    return scaled_point(Point(*np.split(found, np.cumsum([each.size for each in fields])[:-1], axis=2)), 1 / factor)


def _by_price_level(batch: Batch, start: Point, rows: Array) -> list[tuple[float, Array]]:
    """Weights of the cost that make the prices about 1, with their rows. Else the kernel's ridges would be large."""
    prices = np.nan_to_num(np.abs(start.price[rows]) * np.tile(batch.take(rows).reference >= 0, 2)).max(axis=1)
    level = prices / dearest(batch, 0)
    weights = 100.0 ** -np.round(np.log10(np.where(level < NO_PRICE, 1.0, level)) / 2)
    return [(weight, rows[weights == weight]) for weight in np.unique(weights).tolist()]


def _system(case: Case, all_angles: bool) -> System:
    return System(case.built(build_problem, False, all_angles))


def _to_second_order(batch: Batch, injection: Array) -> Batch:
    """The kernel knows no higher powers of a cost, and a first derivative of the optimum needs none."""
    if not batch.cost[:, :, 3:].any():
        return batch
    origin, width = np.nan_to_num(injection).ravel(), batch.cost.shape[2]
    cost = shifted_cost(np.broadcast_to(batch.cost, (*injection.shape, width)).reshape(-1, width), origin)[:, :3]
    return batch._replace(cost=shifted_cost(cost, -origin).reshape(*injection.shape, 3))
