"""The blocks that all convex models share: dispatch, cost, balances and limits, in CVXPY and per unit.

A model is built for one `Layout`. Whatever else a scenario changes is a parameter, which `values` computes.
The objective is in units of the scenario's price level, so that prices are near 1 for the solver.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.equations import build_equations
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.convex.costs import UNLIMITED, price_levels, shifted_cost
from opfnet.methods.convex.lifted import require_no_constant_current
from opfnet.methods.convex.pairs import fit_angles, pairs_of
from opfnet.methods.convex.program import Outcome, Program, Values
from opfnet.methods.convex.weights import DEFAULT_PENALTY, Penalty
from opfnet.methods.verdicts import measure
from opfnet.support.errors import InputError


class Layout(NamedTuple):
    """What of a scenario decides the shape of a model."""

    branch_on: Array
    reference: Array
    has_lower: Array  #: (n_injection,)
    has_upper: Array
    has_row_lower: Array  #: (n_row,)
    has_row_upper: Array
    curved: Array  #: (n_injection,) the cost has a term above the square

    @classmethod
    def of(cls, scenario: Batch) -> Layout:
        limits = scenario.lower, scenario.upper, scenario.row_lower, scenario.row_upper
        lower, upper, row_lower, row_upper = map(np.isfinite, limits)
        curved = np.count_nonzero(scenario.cost[:, 3:], axis=1) > 0
        return cls(scenario.branch_on, scenario.reference, lower, upper, row_lower, row_upper, curved)


class ConvexModel:
    """Minimise `cost + penalty` subject to `constraints`. A subclass adds the network to the dispatch."""

    status: ClassVar[Status] = Status.APPROXIMATE
    #: Clarabel's settings, tried in turn until one gives a verdict.
    attempts: ClassVar[tuple[dict[str, Any], ...]] = ({}, {"static_regularization_constant": 1e-7})

    def __init__(self, case: Case, layout: Layout) -> None:
        self.case, self.network, self.layout = case, network_of(case), layout
        self.live = layout.reference >= 0
        self.held = ~self.live | (layout.reference == np.arange(case.n_bus))  #: buses whose angle is given
        self.equations = build_equations(self.network, layout.branch_on, self.live)
        self.parameters: dict[str, cp.Parameter] = {}
        self.constraints: dict[str, cp.Constraint] = {}
        self.outputs: dict[str, cp.Expression] = {}
        self.rows: Values = {}  #: the buses, branch ends or lines that the members of a constraint stand for
        self.penalty: cp.Expression = cp.Constant(0)
        self.memory = 0  #: bytes that one solve takes, where that is too much to ignore
        self.add_dispatch()
        self.add_network()

    @cached_property
    def program(self) -> Program:
        return Program(self.cost + self.penalty, self.constraints, self.outputs)

    def parameter(self, name: str, size: int, nonneg: bool = False) -> Any:
        if not size:
            return np.zeros(0)
        self.parameters[name] = cp.Parameter(size, name=name, nonneg=nonneg)
        return self.parameters[name]

    def add_network(self) -> None:
        raise NotImplementedError

    def add_dispatch(self) -> None:
        """The injections, their limits and their cost. A fixed one is a constant, so that its box has an inside."""
        layout, injections = self.layout, self.network.injections
        n = len(injections)
        step = cp.Variable(n, name="step")
        self.injection = self.parameter("origin", n) + cp.multiply(self.parameter("free", n), step)
        self.outputs["injection"] = self.injection
        floored, capped, curved = map(np.flatnonzero, (layout.has_lower, layout.has_upper, layout.curved))
        if len(floored):
            self.constraints["injection_min"] = step[floored] >= self.parameter("step_min", len(floored))
        if len(capped):
            self.constraints["injection_max"] = step[capped] <= self.parameter("step_max", len(capped))
        self.cost = cp.sum(self.parameter("cost_0", 1)) + weighted(self.parameter("cost_1", n), step)
        self.cost += weighted(self.parameter("cost_2", n, nonneg=True), cp.square(step))
        for power in range(3, injections.cost.shape[1] if len(curved) else 0):
            coefficient = self.parameter(f"cost_{power}", len(curved), nonneg=True)
            self.cost += weighted(coefficient, cp.power(step[curved], power))

    def add_balances(self, drawn: cp.Expression) -> None:
        """`drawn` is what branches and shunts take from each bus: P and then, if it is that long, Q."""
        rows = self.rows["balance"] = np.flatnonzero(np.tile(self.live, 2)[: drawn.size])
        supply = self.network.injections.supply[rows] @ self.injection
        self.constraints["balance"] = drawn[rows] + self.parameter("load", len(rows)) - supply == 0

    def add_rows(self, flow: Any) -> None:
        """`flow` is p_from, p_to, q_from and q_to of the branches, or as many of those as the model has."""
        rows = self.network.rows
        if not len(rows):
            return
        value = rows.of_injections @ self.injection
        value = value + rows.of_flows[:, : flow.size] @ flow if rows.of_flows.nnz else value
        for side, sign, holds in (("min", -1, self.layout.has_row_lower), ("max", 1, self.layout.has_row_upper)):
            at = self.rows[f"row_{side}"] = np.flatnonzero(holds)
            if len(at):
                self.constraints[f"row_{side}"] = sign * (value[at] - self.parameter(f"row_{side}", len(at))) <= 0

    def add_range(self, name: str, value: cp.Expression, lower: Array, upper: Array) -> None:
        """Keep `value` between limits that may be infinite or equal."""
        fixed = lower == upper
        sides = {"fixed": fixed, "min": np.isfinite(lower) & ~fixed, "max": np.isfinite(upper) & ~fixed}
        for side, mask in sides.items():
            if mask.any():
                rows = self.rows[f"{name}_{side}"] = np.flatnonzero(mask)
                excess = lower[rows] - value[rows] if side == "min" else value[rows] - upper[rows]
                self.constraints[f"{name}_{side}"] = excess == 0 if side == "fixed" else excess <= 0

    def add_angles(self, start: Any) -> None:
        """Bus angles `va`, which are `start` at the references, and the limits of the branches on them."""
        network, on = self.network, self.layout.branch_on
        self.turn = spread(~self.held, "turn")
        self.va = self.outputs["va"] = start + self.turn
        limits = np.where(on, network.angle_min, -np.inf), np.where(on, network.angle_max, np.inf)
        self.add_range("angle", difference(network.ends, network.n_bus) @ self.va, *limits)

    def values(self, batch: Batch, base: Point | None = None, penalty: Penalty = DEFAULT_PENALTY) -> Values:
        """The parameters for a batch of one and its base point, and the price `level`."""
        layout, scenario, level = self.layout, batch.row(0), price_levels(self.case, batch)[0]
        free = scenario.lower < scenario.upper
        # A higher power is convex only on one side, so such a cost is written from the lower limit.
        origin = np.where(~free | (layout.curved & layout.has_lower), scenario.lower, 0.0)
        cost = shifted_cost(scenario.cost, origin) / level
        cost[~free, 1:] = np.arange(1, cost.shape[1]) == 2  # holds the unused step at 0
        self._require_convex((cost[:, 2:] < 0).any(axis=1) | (layout.curved & ~layout.has_lower))
        return {
            "level": np.array(level),
            "origin": origin,
            "free": free * 1.0,
            "step_min": np.where(free, scenario.lower - origin, -1)[layout.has_lower],
            "step_max": np.where(free, scenario.upper - origin, 1)[layout.has_upper],
            "row_min": scenario.row_lower[layout.has_row_lower],
            "row_max": scenario.row_upper[layout.has_row_upper],
            "load": scenario.load[self.rows["balance"]],
            "cost_0": cost[:, :1].sum(axis=0),
            "cost_1": cost[:, 1],
            "cost_2": cost[:, 2],
            **{f"cost_{power}": cost[layout.curved, power] for power in range(3, cost.shape[1])},
        }

    def idle(self, values: Values) -> Values:
        """Masks of the members of inequalities that are unlikely to bind."""
        fixed = values["free"] == 0
        return {
            "injection_min": fixed[self.layout.has_lower] | (values["step_min"] < -UNLIMITED),
            "injection_max": fixed[self.layout.has_upper] | (values["step_max"] > UNLIMITED),
        }

    def write(self, outcome: Outcome, batch: Batch, values: Values, answers: Answers) -> None:
        """Fill the answers of a batch of one from a solution."""
        point, level = answers.point, float(values["level"])
        duals = {name: dual * level for name, dual in outcome.duals.items()}
        point.injection[:] = np.clip(outcome.outputs["injection"], batch.lower, batch.upper)
        point.price[0, self.rows["balance"]] = duals["balance"]
        point.row_dual[:] = self.range_dual("row", duals, len(self.network.rows))
        self.write_network(outcome.outputs, duals, batch, answers)
        answers.status[:] = Status.APPROXIMATE
        if self.status == Status.BOUND and not np.isnan(outcome.bound):
            answers.status[:], answers.cost[:] = Status.BOUND, outcome.bound * level

    def write_network(self, outputs: Values, duals: Values, batch: Batch, answers: Answers) -> None:
        """Fill in voltages, flows and their duals, and the cost and violation of the AC point that they imply."""
        raise NotImplementedError

    def range_dual(self, name: str, duals: Values, size: int) -> Array:
        """The duals of `add_range`: positive at the top and negative at the bottom."""
        total = np.zeros(size)
        for side, sign in (("fixed", 1), ("min", -1), ("max", 1)):
            if (key := f"{name}_{side}") in duals:
                total[self.rows[key]] += sign * duals[key]
        return total

    def _require_convex(self, concave: Array) -> None:
        if concave.any():
            quantity, units, lines = (
                self.network.injections.quantity[concave][0],
                self.case.generators,
                self.case.dc_lines,
            )
            owners = [f"generator {name}" for name in units.id] * 2 + [f"DC line {name}" for name in lines.id] * 3
            raise InputError(
                f"{owners[quantity]}: expected a polynomial cost that is convex term by term from its lower limit, "
                "as the convex methods need; method 'ac' takes any"
            )


class Lifted(ConvexModel):
    """The AC problem as a linear model of (w, c, s). A subclass says how those follow from voltages."""

    def add_network(self) -> None:
        require_no_constant_current(self.case)
        network, n_bus = self.network, self.network.n_bus
        self.w, self.c, self.s = self.lift()
        self.lifted = self.outputs["lifted"] = stack(self.w, self.c, self.s)
        self.add_balances(self.equations.balance @ self.lifted)
        self.add_range("w", self.lifted[:n_bus], network.vm_min**2, network.vm_max**2)
        self.add_ratings()
        self.add_rows(self.equations.flow @ self.lifted if network.rows.of_flows.nnz else None)

    def lift(self) -> tuple[Any, Any, Any]:
        """Make w, c and s, with the constraints that tie them together."""
        raise NotImplementedError

    def add_ratings(self) -> None:
        """|S| <= rating, or |S|² <= rating²·w where the rating is a current."""
        network, flow = self.network, self.equations.flow
        rated = (np.isfinite(network.rating) & self.layout.branch_on).ravel()
        is_current = np.tile(network.limits_current, 2)
        for name, mask in (("rating", rated & ~is_current), ("current", rated & is_current)):
            if not mask.any():
                continue
            rows = self.rows[name] = np.flatnonzero(mask)
            per_rating = sparse.diags_array(1 / network.rating.ravel()[rows])
            p, q = (per_rating @ flow[first + rows] @ self.lifted for first in (0, 2 * network.n_branch))
            if name == "rating":
                self.constraints[name] = cp.SOC(np.ones(len(rows)), cp.vstack([p, q]))
            else:
                self.constraints[name] = squares_below([p, q], self.w[network.ends.ravel()[rows]], 1)

    def add_sectors(self, from_below: Array, from_above: Array) -> None:
        """Angle limits as half planes of c + js, for the pairs in each mask."""
        equations = self.equations
        for name, mask, limit, sign in (
            ("sector_min", from_below, equations.angle_min, -1),
            ("sector_max", from_above, equations.angle_max, 1),
        ):
            if mask.any():
                at = np.flatnonzero(mask)
                beyond = cp.multiply(np.cos(limit[at]), self.s[at]) - cp.multiply(np.sin(limit[at]), self.c[at])
                self.constraints[name] = sign * beyond <= 0

    @cached_property
    def admittance(self) -> Array:
        """(n_pair,) the size of each pair's mutual admittance."""
        on = self.layout.branch_on
        return np.bincount(self.equations.pair[on], np.abs(self.network.mutual[0, on]), self.equations.n_pair)

    @property
    def stiffness(self) -> Array:
        """(n_pair,) a factor that brings the difference of a pair's voltages near 1."""
        return np.sqrt(np.maximum(self.admittance, 1))

    @cached_property
    def pair_ends(self) -> Array:
        return np.stack([self.equations.pair_from, self.equations.pair_to])

    @cached_property
    def across(self) -> sparse.csr_array:
        """(n_pair, n_bus) takes the to bus's value from the from bus's."""
        return difference(self.pair_ends, self.network.n_bus)

    @cached_property
    def pairs(self) -> Array:
        """(n_pair,) their places among the pairs of all branches."""
        return np.unique(pairs_of(self.case).of_branch[self.layout.branch_on])

    def write_network(self, outputs: Values, duals: Values, batch: Batch, answers: Answers) -> None:
        network, point, lifted = self.network, answers.point, outputs["lifted"]
        w, c, s = np.split(lifted, [network.n_bus, network.n_bus + self.equations.n_pair])
        vm = point.vm[0] = np.sqrt(np.maximum(w, 1e-12))
        across = np.zeros((1, pairs_of(self.case).ends.shape[1]))
        across[0, self.pairs] = np.arctan2(s, c)
        point.va[0] = outputs["va"] if "va" in outputs else fit_angles(self.case, batch, across)[0]
        answers.flow[0] = self.equations.flow @ lifted
        point.vm_dual[0] = 2 * vm * self.range_dual("w", duals, network.n_bus)
        point.rating_dual[0] = 0
        for name in duals.keys() & {"rating", "current"}:
            rows = self.rows[name]
            at_end = w[network.ends.ravel()[rows]]
            share = 1 if name == "rating" else 4 * at_end / (1 + at_end)
            point.rating_dual[0, rows] = duals[name] * share / network.rating.ravel()[rows]
        if "va" in outputs:
            point.angle_dual[0] = self.range_dual("angle", duals, network.n_branch)
        measure(self.network, batch, answers)


def weighted(weights: Any, terms: Any) -> cp.Expression:
    """The sum of the terms, each times a parameter, in the form that the compiler takes."""
    return cp.sum(cp.multiply(weights, terms))


def squares_below(terms: list[Any], first: Any, second: Any) -> cp.SOC:
    """The sum of the squares of `terms` is at most first·second, entry by entry."""
    return cp.SOC(first + second, cp.vstack([first - second, *(2 * term for term in terms)]))


def difference(ends: Array, width: int) -> sparse.csr_array:
    """The matrix that gives x[ends[0]] - x[ends[1]]."""
    pick = sparse.eye_array(width, format="csr")
    return pick[ends[0]] - pick[ends[1]]


def spread(mask: Array, name: str) -> cp.Expression:
    """A vector that is variable in `mask` and 0 elsewhere."""
    if not mask.any():
        return cp.Constant(np.zeros(len(mask)))
    return sparse.eye_array(len(mask), format="csc")[:, mask] @ cp.Variable(int(mask.sum()), name=name)


def stack(*parts: Any) -> cp.Expression:
    return cp.hstack([part for part in parts if part.size])
