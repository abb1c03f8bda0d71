"""The second-order cone relaxation. Its cost is a lower bound."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from opfnet.grid.answers import Status
from opfnet.grid.tables import Array
from opfnet.methods.convex.model import Lifted, squares_below


class Soc(Lifted):
    """c² + s² <= w_from·w_to, with the bounds and cuts that follow from the limits on voltages and angles."""

    status = Status.BOUND

    def lift(self) -> tuple[Any, Any, Any]:
        self.w = 1 + cp.Variable(self.network.n_bus, name="w")
        if not self.equations.n_pair:
            return self.w, np.zeros(0), np.zeros(0)
        self.c, self.s = self.products(self.equations.pair_from, self.equations.pair_to, self.stiffness)
        self.add_cones()
        self.add_cuts()
        return self.w, self.c, self.s

    def products(self, i: Array, j: Array, stiffness: Array) -> tuple[Any, Any]:
        """c and s for pairs of buses. The variable behind c is |V_i - V_j|², as c itself is w up to a rounding."""
        drop = cp.multiply(stiffness**-2, cp.Variable(len(i), name="drop"))
        return (self.w[i] + self.w[j] - drop) / 2, cp.multiply(1 / stiffness, cp.Variable(len(i), name="s"))

    def add_cones(self, pairs: Array | slice = slice(None)) -> None:
        w_from, w_to = self.w[self.equations.pair_from[pairs]], self.w[self.equations.pair_to[pairs]]
        self.constraints["cone"] = pair_cone(w_from, w_to, self.c[pairs], self.s[pairs], self.stiffness[pairs])

    def add_cuts(self) -> None:
        """The box around c + js, the angle limits and the two lifted nonlinear cuts, as PowerModels has them.

        A range of angles that is wider than 180 degrees, or open on one side, has the whole disc as its hull.
        """
        network, equations = self.network, self.equations
        narrow = equations.angle_max - equations.angle_min <= np.pi
        if not narrow.any():
            return
        self.add_sectors(narrow, narrow)
        at = np.flatnonzero(narrow)
        i, j, c, s = equations.pair_from[at], equations.pair_to[at], self.c[at], self.s[at]
        low, high = equations.angle_min[at], equations.angle_max[at]
        middle, half = (high + low) / 2, (high - low) / 2
        least, most = (vm[i] * vm[j] for vm in (network.vm_min, network.vm_max))
        # Of the box, the cone and the sector imply the outer sides. These are the sides that face the origin.
        for name, value, axis in (("c", c, 0), ("s", s, np.pi / 2), ("minus_s", -s, -np.pi / 2)):
            nearest = np.minimum(np.cos(low - axis), np.cos(high - axis))
            faces = (nearest > 0) & (half < np.pi / 2)
            self.add_range(f"box_{name}", value, np.where(faces, least * nearest, -np.inf), np.full(len(at), np.inf))
        sum_i, sum_j = ((network.vm_min + network.vm_max)[end] for end in (i, j))
        along = cp.multiply(sum_i * sum_j * np.cos(middle), c) + cp.multiply(sum_i * sum_j * np.sin(middle), s)
        for name, vm, sign in (("cut_high", network.vm_max, 1), ("cut_low", network.vm_min, -1)):
            chord = cp.multiply(vm[j] * sum_j, self.w[i]) + cp.multiply(vm[i] * sum_i, self.w[j])
            corner = sign * vm[i] * vm[j] * (least - most)
            self.constraints[name] = along >= cp.multiply(np.cos(half), chord + corner)


def pair_cone(w_from: Any, w_to: Any, c: Any, s: Any, stiffness: Array) -> cp.SOC:
    """c² + s² <= w_from·w_to, written in the sum and the scaled difference of the two voltages."""
    terms = [cp.multiply(stiffness, s), cp.multiply(stiffness / 2, w_from - w_to)]
    return squares_below(terms, cp.multiply(stiffness**2, w_from + w_to - 2 * c), (w_from + w_to + 2 * c) / 4)
