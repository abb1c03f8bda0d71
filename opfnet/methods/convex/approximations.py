"""Convex models around a base point: QCAC in two splits, and the tangent model. docs/convex.md derives them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.tables import Array
from opfnet.methods.convex.model import DEFAULT_PENALTY, Lifted, Penalty, squares_below, weighted
from opfnet.methods.convex.program import Values
from opfnet.methods.convex.relaxations import pair_cone

IDLE_LOADING = 0.7  #: a rating that the base point uses less of is left out until a solution breaks it
IDLE_ANGLE = 0.1  #: likewise an angle limit that is further away, in radians

# Weights in price levels. Those of drops and twists are for each p.u. of a pair's admittance.
DROP_WEIGHT = 0.1
UNPRICED_DROP_WEIGHT = 0.7  #: where the base point has no prices to say which pairs need more
TWIST_WEIGHT = 1000.0
MARGIN = 4.0  #: a pair that gains from a loose cone pays this many times its predicted gain
EXCESS_WEIGHT = 2.5  #: of the square of the power in a drop, over the mean demand of a bus
RISE_WEIGHT = 0.1  #: of (u - 1)², times that demand
PUBLISHED_WEIGHT = 300.0
LEAST_DEMAND = 1e-3  #: p.u.

TOLERANCES = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-6)
#: The models are scaled already, and far less exact than 1e-6. A solve that stalls is run again with more care.
QUICK = {
    **TOLERANCES,
    **{f"reduced_{name}": value for name, value in TOLERANCES.items()},
    "iterative_refinement_enable": False,
    "equilibrate_enable": False,
}


class Approximation(Lifted):
    """A model in deviations from base voltages."""

    attempts = (QUICK, *Lifted.attempts)

    def values(self, scenario: Batch, base: Point | None = None, penalty: Penalty = DEFAULT_PENALTY) -> Values:
        assert base is not None
        values, network = super().values(scenario), self.network
        vm = np.clip(np.nan_to_num(base.vm, nan=1), np.maximum(network.vm_min, 0.1), network.vm_max)
        va = np.nan_to_num(base.va)
        if np.abs(self.across @ va).max(initial=0) > np.pi:
            va = self.fit_angles(np.exp(1j * (self.across @ va)))
        va = np.where(self.held, network.va_reference, va + (network.va_reference - va)[self.layout.reference])
        voltage = vm * np.exp(1j * va)
        lifted = self.equations.lift(voltage)
        w, c, s = np.split(lifted, [network.n_bus, network.n_bus + self.equations.n_pair])
        values |= {"va": va, "voltage": voltage, "w": w, "c": c, "s": s, "flow": self.equations.flow @ lifted}
        return values | self.around(values, base, penalty)

    def around(self, values: Values, base: Point, penalty: Penalty) -> Values:
        """The parameters of this model's own blocks."""
        raise NotImplementedError

    def idle(self, values: Values) -> Values:
        network, rows = self.network, self.rows
        loading = np.hypot(*values["flow"].reshape(2, -1)) / network.rating.ravel()
        angle = np.subtract(*values["va"][network.ends])
        far = {
            "rating": loading < IDLE_LOADING,
            "current": loading < IDLE_LOADING,
            "angle_min": angle > network.angle_min + IDLE_ANGLE,
            "angle_max": angle < network.angle_max - IDLE_ANGLE,
        }
        return super().idle(values) | {name: mask[rows[name]] for name, mask in far.items() if name in rows}


class Rotating(Approximation):
    """Each pair in its own frame: u = w / w0 for a bus, and z = (c + js) / (c0 + j·s0) for a pair.

    Both are 1 at the base point, and neither sees a rotation that the two ends have in common.
    """

    def lift(self) -> tuple[Any, Any, Any]:
        n_bus, n_pair = self.network.n_bus, self.equations.n_pair
        self.rise = cp.Variable(n_bus, name="rise")  #: u - 1
        self.add_angles(self.parameter("va", n_bus))
        self.penalty = weighted(self.parameter("rise_weight", n_bus, nonneg=True), cp.square(self.rise))
        w = cp.multiply(self.parameter("w", n_bus), 1 + self.rise)
        if not n_pair:
            return w, np.zeros(0), np.zeros(0)
        real, imaginary = self.relative_products(*(1 + self.rise[end] for end in self.pair_ends))
        c, s = self.parameter("c", n_pair), self.parameter("s", n_pair)
        return w, cp.multiply(c, real) - cp.multiply(s, imaginary), cp.multiply(s, real) + cp.multiply(c, imaginary)

    def relative_products(self, u_from: Any, u_to: Any) -> tuple[Any, Any]:
        """The real and imaginary parts of z."""
        raise NotImplementedError

    def around(self, values: Values, base: Point, penalty: Penalty) -> Values:
        n_bus, admittance = self.network.n_bus, self.admittance
        factor, damping = penalty
        if not is_priced(base, self.live):
            weight = damping * UNPRICED_DROP_WEIGHT * admittance
        else:
            price = np.nan_to_num(base.price) / values["level"]
            # A drop draws reactive power, whose price is the least certain part of a prediction.
            reactive = np.abs(price[n_bus + self.pair_ends]).mean(axis=0)
            of_drop = self.price_of_drop(values, price, np.nan_to_num(base.rating_dual) / values["level"])
            weight = damping * (DROP_WEIGHT + reactive) * admittance + self.curvature(of_drop)
        demand = max(np.hypot(*values["load"].reshape(2, -1)).mean(), LEAST_DEMAND)
        return {
            "drop_weight": factor * weight,
            "excess_weight": np.full(len(weight), factor * EXCESS_WEIGHT / demand),
            "rise_weight": np.full(n_bus, factor * damping * RISE_WEIGHT * demand),
        }

    def price_of_drop(self, values: Values, price: Array, rating_dual: Array) -> Array:
        """(n_pair,) the slope of the Lagrangian in each drop, which lowers Re z by half as much."""
        equations, p_q = self.equations, values["flow"].reshape(2, -1)
        pressure = np.maximum(rating_dual, 0) / np.maximum(np.hypot(*p_q), 1e-9)
        gradient = self._pricing @ np.r_[price, (pressure * p_q).ravel()]
        of_c, of_s = gradient.reshape(2, equations.n_pair)
        return -(of_c * values["c"] + of_s * values["s"]) / 2

    def curvature(self, price_of_drop: Array) -> Array:
        """What the price of a drop adds to its weight."""
        raise NotImplementedError

    @cached_property
    def _pricing(self) -> sparse.csr_array:
        both = sparse.vstack([self.equations.balance, self.equations.flow], format="csr")
        return sparse.csr_array(both[:, self.network.n_bus :].T)


class Qcac(Rotating):
    """|z|² = u_from·u_to as a difference of convex functions: the cone, and the tangent of its concave side.

    That tangent is u_from + u_to - 2 Re z <= drop. The slack is penalised, so that this holds with equality.
    The other equation, arg z = the change of the pair's angle, is linearised: Im z stands for arg z. That errs to
    either side by the square of the step, so the model is neither a relaxation nor a restriction of the AC problem.
    """

    def relative_products(self, u_from: Any, u_to: Any) -> tuple[Any, Any]:
        n_pair, stiffness = self.equations.n_pair, self.stiffness
        self.drop = cp.multiply(stiffness**-2, cp.Variable(n_pair, name="drop"))
        real, imaginary = (u_from + u_to - self.drop) / 2, self.across @ self.turn + self.twist()
        self.constraints["cone"] = pair_cone(u_from, u_to, real, imaginary, stiffness)
        self.penalty += weighted(self.parameter("drop_weight", n_pair), self.drop)
        # Near the edge of feasibility prices soar past any prediction. The square keeps a cone from opening far then.
        excess = cp.square(cp.multiply(self.admittance, self.drop))
        self.penalty += weighted(self.parameter("excess_weight", n_pair, nonneg=True), excess)
        return real, imaginary

    def twist(self) -> Any:
        """The slack between Im z and the change of a pair's angle."""
        return 0

    def curvature(self, price_of_drop: Array) -> Array:
        """A drop that costs money is kept on its cone by the model's own losses. One that pays must be outweighed."""
        return MARGIN * np.maximum(-price_of_drop, 0)


class ElasticQcac(Qcac):
    """QCAC with a slack on the linearised angles too. It has a solution around any base point if the grid has one.

    The penalty is exact: while no loop of the grid is worth more than it, `Qcac` gives the same answer sooner.
    """

    def twist(self) -> Any:
        power = cp.Variable(self.equations.n_pair, name="twist")
        self.penalty += TWIST_WEIGHT * cp.norm1(power)
        return cp.multiply(1 / self.admittance, power)


class Tangent(Rotating):
    """z is linear in the voltages, and the change of each pair's voltage difference is penalised."""

    def relative_products(self, u_from: Any, u_to: Any) -> tuple[Any, Any]:
        weight, swing = self.parameter("drop_weight", self.equations.n_pair, nonneg=True), self.across @ self.turn
        self.penalty += weighted(weight, cp.square(swing)) + weighted(weight, cp.square(self.across @ self.rise / 2))
        return (u_from + u_to) / 2, swing

    def curvature(self, price_of_drop: Array) -> Array:
        """The model has no losses of second order, so the penalty stands for them."""
        return np.maximum(price_of_drop, 0)


class PublishedQcac(Approximation):
    """The split of Constante-Flores and Li (arXiv 2501.05623): rectangular voltages, one weight on all slacks."""

    SCALE = 30.0  #: deviations of voltage times this are near 1

    def lift(self) -> tuple[Any, Any, Any]:
        network, equations, scale = self.network, self.equations, self.SCALE
        n_bus, n_pair, i, j = network.n_bus, equations.n_pair, equations.pair_from, equations.pair_to
        e0, f0, weight = self.parameter("e", n_bus), self.parameter("f", n_bus), self.parameter("weight", 1)
        e, f, slack = (cp.Variable(n_bus, name=name) for name in ("e", "f", "slack_w"))
        angle, held = network.va_reference, np.flatnonzero(self.held)
        self.constraints["reference"] = (cp.multiply(np.cos(angle), f) - cp.multiply(np.sin(angle), e))[held] == 0
        self.constraints["split_w"] = squares_below([e, f], slack, 1)
        self.penalty = weighted(weight, cp.sum(slack, keepdims=True)) / scale**2
        w = self.parameter("w", n_bus) + 2 * (cp.multiply(e0, e) + cp.multiply(f0, f)) / scale + slack / scale**2
        if not n_pair:
            return w, np.zeros(0), np.zeros(0)

        def product(name: str, first: tuple[Any, ...], second: tuple[Any, ...]) -> Any:
            """The dot product of two plane vectors, each given as its base value and its deviation."""
            (x0, y0, x, y), (u0, v0, u, v) = first, second
            rest, slack = cp.Variable(n_pair, name=f"rest_{name}"), cp.Variable(n_pair, name=f"slack_{name}")
            self.constraints[f"split_{name}_below"] = squares_below([x + u, y + v], slack + 4 * rest, 1)
            self.constraints[f"split_{name}_above"] = squares_below([x - u, y - v], slack - 4 * rest, 1)
            self.penalty += weighted(weight, cp.sum(slack, keepdims=True)) / scale**2
            tangent = cp.multiply(x0, u) + cp.multiply(y0, v) + cp.multiply(u0, x) + cp.multiply(v0, y)
            return self.parameter(name, n_pair) + tangent / scale + rest / scale**2

        at_from = e0[i], f0[i], e[i], f[i]
        self.c = product("c", at_from, (e0[j], f0[j], e[j], f[j]))
        self.s = product("s", at_from, (-f0[j], e0[j], -f[j], e[j]))
        self.add_sectors(np.abs(equations.angle_min) <= np.pi / 2, np.abs(equations.angle_max) <= np.pi / 2)
        return w, self.c, self.s

    def around(self, values: Values, base: Point, penalty: Penalty) -> Values:
        return {
            "e": values["voltage"].real,
            "f": values["voltage"].imag,
            "weight": np.array([PUBLISHED_WEIGHT * penalty.factor * penalty.damping]),
        }


def is_priced(base: Point, live: Array) -> bool:
    return not np.isnan(base.price[..., np.tile(live, 2)]).any()
