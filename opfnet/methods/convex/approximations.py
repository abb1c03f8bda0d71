"""Convex models around a base point: QCAC in two splits, and the tangent model. docs/convex.md derives them."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.methods.convex.model import Lifted, squares_below, weighted
from opfnet.methods.convex.program import Values
from opfnet.methods.convex.relaxations import pair_cone
from opfnet.methods.convex.weights import DEFAULT_PENALTY, Base, Penalty, base_of

IDLE_LOADING = 0.7  #: a rating that the base point uses less of is left out until a solution breaks it
IDLE_ANGLE = 0.1  #: likewise an angle limit that is further away, in radians

TWIST_WEIGHT = 1000.0  #: in price levels, for each p.u. of a pair's admittance
PUBLISHED_WEIGHT = 300.0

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

    has_drop = True

    def values(self, batch: Batch, base: Point | None = None, penalty: Penalty = DEFAULT_PENALTY) -> Values:
        assert base is not None
        around = Base(*(values[0] for values in base_of(self.case, batch, base, self.has_drop, penalty)))
        voltage, w, c, s = around.vm * np.exp(1j * around.va), around.vm**2, around.c[self.pairs], around.s[self.pairs]
        values = super().values(batch) | {"va": around.va, "w": w, "c": c, "s": s}
        return values | {
            "flow": self.equations.flow @ np.r_[w, c, s],
            "drop_weight": around.drop_weight[self.pairs],
            "excess_weight": np.full(len(c), around.excess_weight),
            "rise_weight": np.full(len(w), around.rise_weight),
            "e": voltage.real,
            "f": voltage.imag,
            "weight": np.array([PUBLISHED_WEIGHT * penalty.factor * penalty.damping]).ravel(),
        }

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

    has_drop = False

    def relative_products(self, u_from: Any, u_to: Any) -> tuple[Any, Any]:
        weight, swing = self.parameter("drop_weight", self.equations.n_pair, nonneg=True), self.across @ self.turn
        self.penalty += weighted(weight, cp.square(swing)) + weighted(weight, cp.square(self.across @ self.rise / 2))
        return (u_from + u_to) / 2, swing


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
