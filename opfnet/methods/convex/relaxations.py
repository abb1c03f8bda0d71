"""The second-order cone relaxation. Its cost is a lower bound."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from opfnet.grid.answers import Status
from opfnet.grid.tables import Array
from opfnet.methods.convex.cuts import cuts_of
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
        cuts = cuts_of(self.network, self.equations)
        if len(cuts.pair):
            i, j = self.pair_ends[:, cuts.pair]
            terms = self.c[cuts.pair], self.s[cuts.pair], self.w[i], self.w[j]
            weights = cuts.of_c, cuts.of_s, cuts.of_from, cuts.of_to
            along: Any = sum(map(cp.multiply, weights, terms))
            self.constraints["cuts"] = along >= cuts.least


def pair_cone(w_from: Any, w_to: Any, c: Any, s: Any, stiffness: Array) -> cp.SOC:
    """c² + s² <= w_from·w_to, written in the sum and the scaled difference of the two voltages."""
    terms = [cp.multiply(stiffness, s), cp.multiply(stiffness / 2, w_from - w_to)]
    return squares_below(terms, cp.multiply(stiffness**2, w_from + w_to - 2 * c), (w_from + w_to + 2 * c) / 4)
