"""Convex models around a base point: QCAC in two splits, and the tangent model. docs/convex.md derives them."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from opfnet.convex.model import Lifted, squares_below
from opfnet.convex.program import Values
from opfnet.convex.relaxations import pair_cone
from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.case import Array

IDLE_LOADING = 0.7  #: a rating that the base point uses less of is left out until a solution breaks it
IDLE_ANGLE = 0.1  #: likewise an angle limit that is further away, in radians

T = dict(
    floor=0.1,
    neg=2.0,
    spread=0.5,
    loop=0.5,
    hard=1e3,
    bus=0.5,
    blind=2.0,
    mode="l1",
    stiff=1.0,
    rho=300,
    tfloor=0.1,
    own=0.0,
)

QUICK = {"iterative_refinement_enable": False, "tol_gap_abs": 1e-6, "tol_gap_rel": 1e-6, "tol_feas": 1e-6}


class Approximation(Lifted):
    """A model in deviations from base voltages."""

    attempts = (QUICK | {f"reduced_{name}": 1e-6 for name in QUICK if name.startswith("tol")}, *Lifted.attempts)

    def values(self, scenario: Batch, base: Point | None = None, penalty: float = 1.0) -> Values:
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

    def around(self, values: Values, base: Point, penalty: float) -> Values:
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
        return {name: mask[rows[name]] for name, mask in far.items() if name in rows}


class Rotating(Approximation):
    """Each pair in its own frame: u = w / w0 for a bus, and z = (c + js) / (c0 + j·s0) for a pair.

    Both are 1 at the base point, and neither sees a rotation that the two ends have in common.
    """

    def lift(self) -> tuple[Any, Any, Any]:
        n_bus, n_pair = self.network.n_bus, self.equations.n_pair
        self.rise = cp.Variable(n_bus, name="rise")  #: u - 1
        self.add_angles(self.parameter("va", n_bus))
        self.penalty = self.parameter("rise_weight", n_bus, nonneg=True) @ cp.square(self.rise)
        w = cp.multiply(self.parameter("w", n_bus), 1 + self.rise)
        if not n_pair:
            return w, np.zeros(0), np.zeros(0)
        real, imaginary = self.relative_products(
            1 + self.rise[self.equations.pair_from], 1 + self.rise[self.equations.pair_to]
        )
        c, s = self.parameter("c", n_pair), self.parameter("s", n_pair)
        return w, cp.multiply(c, real) - cp.multiply(s, imaginary), cp.multiply(s, real) + cp.multiply(c, imaginary)

    def relative_products(self, u_from: Any, u_to: Any) -> tuple[Any, Any]:
        """The real and imaginary parts of z."""
        raise NotImplementedError

    def multipliers(self, values: Values, base: Point) -> tuple[Array, Array, Array]:
        """What the base point's prices charge for a pair's drop and for its twist, and how far that may be off."""
        network, equations, level = self.network, self.equations, values["level"]
        i, j, n_bus = equations.pair_from, equations.pair_to, network.n_bus
        if np.isnan(base.price[:n_bus][self.live]).any():
            return np.zeros(len(i)), np.zeros(len(i)), T["blind"] * self.admittance
        price, p_q = np.nan_to_num(base.price) / level, values["flow"].reshape(2, -1)
        pressure = np.maximum(np.nan_to_num(base.rating_dual), 0) / level / np.maximum(np.hypot(*p_q), 1e-9)
        gradient = price @ equations.balance + (pressure * p_q).ravel() @ equations.flow
        of_c, of_s = gradient[n_bus:].reshape(2, -1)
        of_z = (of_c + 1j * of_s) * (values["c"] - 1j * values["s"])
        size = np.hypot(*price.reshape(2, -1))
        reactive = np.abs(price[n_bus:])
        doubt = T["floor"] + T["spread"] * (reactive[i] + reactive[j]) / 2 + T["own"] * (size[i] + size[j]) / 2
        return -of_z.real / 2, of_z.imag, doubt * self.admittance

    def on_buses(self, weights: Array) -> Array:
        return weights @ abs(self.across)


class Qcac(Rotating):
    """The SOC cone, its concave side linearised with a slack, and likewise the angle of each pair."""

    def relative_products(self, u_from: Any, u_to: Any) -> tuple[Any, Any]:
        n_pair, stiffness = self.equations.n_pair, T["stiff"] * np.sqrt(np.maximum(self.admittance, 1))
        self.drop = cp.multiply(stiffness**-2, cp.Variable(n_pair, name="drop"))
        real, imaginary = (u_from + u_to - self.drop) / 2, self.across @ self.turn
        if T["mode"] == "quad":
            twist = cp.Variable(n_pair, name="twist")
            imaginary = imaginary + cp.multiply((T["hard"] * self.admittance) ** -0.5, twist)
            self.penalty += cp.sum_squares(twist)
        elif T["mode"] == "l1":
            twist = cp.Variable(n_pair, name="twist")
            imaginary = imaginary + cp.multiply(1 / self.admittance, twist)
            self.penalty += T["hard"] * cp.norm1(twist)
        self.constraints["cone"] = pair_cone(u_from, u_to, real, imaginary, stiffness)
        self.penalty += self.parameter("drop_weight", n_pair) @ self.drop
        return real, imaginary

    def around(self, values: Values, base: Point, penalty: float) -> Values:
        of_drop, of_twist, doubt = self.multipliers(values, base)
        drop = np.maximum(doubt - np.where(of_drop < 0, T["neg"], 0.5) * of_drop, 0.1 * doubt) + T["loop"] * np.abs(
            of_twist
        )
        return {"drop_weight": penalty * drop, "rise_weight": penalty * T["bus"] * self.on_buses(np.abs(of_twist))}


class Tangent(Rotating):
    """z is linear in the voltages, and the change of each pair's voltage difference is penalised."""

    def relative_products(self, u_from: Any, u_to: Any) -> tuple[Any, Any]:
        weight, swing = self.parameter("drop_weight", self.equations.n_pair, nonneg=True), self.across @ self.turn
        self.penalty += weight @ cp.square(swing) + weight @ cp.square(self.across @ self.rise / 2)
        return (u_from + u_to) / 2, swing

    def around(self, values: Values, base: Point, penalty: float) -> Values:
        of_drop, of_twist, doubt = self.multipliers(values, base)
        drop = np.maximum(of_drop, 0) + T["tfloor"] * doubt + T["loop"] * np.abs(of_twist)
        return {"drop_weight": penalty * drop, "rise_weight": penalty * T["bus"] * self.on_buses(np.abs(of_twist))}


class PublishedQcac(Approximation):
    """The split of Constante-Flores and Li (arXiv 2501.05623), in rectangular voltages, with one weight on all slacks."""

    SCALE = 30.0  #: deviations of voltage times this are near 1

    def lift(self) -> tuple[Any, Any, Any]:
        network, equations, scale = self.network, self.equations, self.SCALE
        n_bus, n_pair, i, j = network.n_bus, equations.n_pair, equations.pair_from, equations.pair_to
        e0, f0, weight = self.parameter("e", n_bus), self.parameter("f", n_bus), self.parameter("weight", 1)
        e, f, slack = (cp.Variable(n_bus, name=name) for name in ("e", "f", "slack_w"))
        angle, held = network.va_reference, np.flatnonzero(self.held)
        self.constraints["reference"] = (cp.multiply(np.cos(angle), f) - cp.multiply(np.sin(angle), e))[held] == 0
        self.constraints["split_w"] = squares_below([e, f], slack, 1)
        self.penalty = cp.sum(weight) * cp.sum(slack) / scale**2
        w = self.parameter("w", n_bus) + 2 * (cp.multiply(e0, e) + cp.multiply(f0, f)) / scale + slack / scale**2
        if not n_pair:
            return w, np.zeros(0), np.zeros(0)

        def product(name: str, first: tuple[Any, ...], second: tuple[Any, ...]) -> Any:
            """The dot product of two plane vectors, each given as its base value and its deviation."""
            (x0, y0, x, y), (u0, v0, u, v) = first, second
            rest, slack = cp.Variable(n_pair, name=f"rest_{name}"), cp.Variable(n_pair, name=f"slack_{name}")
            self.constraints[f"split_{name}_below"] = squares_below([x + u, y + v], slack + 4 * rest, 1)
            self.constraints[f"split_{name}_above"] = squares_below([x - u, y - v], slack - 4 * rest, 1)
            self.penalty += cp.sum(weight) * cp.sum(slack) / scale**2
            tangent = cp.multiply(x0, u) + cp.multiply(y0, v) + cp.multiply(u0, x) + cp.multiply(v0, y)
            return self.parameter(name, n_pair) + tangent / scale + rest / scale**2

        at_from = e0[i], f0[i], e[i], f[i]
        self.c = product("c", at_from, (e0[j], f0[j], e[j], f[j]))
        self.s = product("s", at_from, (-f0[j], e0[j], -f[j], e[j]))
        self.add_sectors(np.abs(equations.angle_min) <= np.pi / 2, np.abs(equations.angle_max) <= np.pi / 2)
        return w, self.c, self.s

    def around(self, values: Values, base: Point, penalty: float) -> Values:
        return {"e": values["voltage"].real, "f": values["voltage"].imag, "weight": np.array([T["rho"] * penalty])}
