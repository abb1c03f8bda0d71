"""The exact optima of a batch, and their derivatives between any two maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opfnet.grid.tables import Array
from opfnet.kernel.limits import PROXIMAL
from opfnet.kernel.problem import Settings, Trace
from opfnet.methods.gradients.active_set import factor_at, polish, state_of
from opfnet.methods.gradients.products import Map, Product, map_of, multiply, stacked
from opfnet.methods.gradients.system import System, groups

FELT = 1e-9  #: p.u.; what answers less to a weak limit does so by rounding
KINKED = 1e-4  #: of a derivative, or of a hundredth of the largest; its two sides may differ by no more
MOST_KINKS = 16  #: weak limits of one scenario that are moved one at a time


class Optimum:
    """For any problem of the kernel. `inputs` and `outputs` are those of its `load` and its `store`."""

    def __init__(self, system: System, n: int, inputs: Any, outputs: Any, scratch: Any) -> None:
        """`scratch` is like `outputs`, and takes what is stored on the way back to an optimum."""
        self.system, self.inputs, self.outputs, self.scratch = system, inputs, outputs, scratch
        self.scale, self.cost_weight = np.ones((n, 1)), np.ones(n)  #: the unit of cost, and the setting that gave it
        self.is_exact, self.state = np.zeros(n, bool), np.ones((n, len(system.ridge)))
        self.is_weak = np.zeros((n, len(system.ridge) - system.first_limit), bool)

    def reach(self, rows: Array, settings: Settings) -> Array:
        """Solve with these settings and polish. Return the rows that did not get there."""
        trace = Trace.blank(len(self.state))
        with self.system.lanes(self.inputs, self.outputs, trace) as lanes:
            for group in groups(rows):
                lanes.solve(group, settings)
                self.is_exact[group] = polish(lanes)
                self.state[group], self.is_weak[group] = state_of(lanes)
        self.scale[rows, 0], self.cost_weight[rows] = trace.cost_scale[rows], settings.cost_weight
        failed = rows[~self.is_exact[rows]]
        self.state[failed], self.is_weak[failed] = 1.0, False
        return failed

    def carry(self, into: Map, vectors: Array, out: Map) -> Array:
        """(n, k, out.size) from `vectors` (n or 1, k, into.size). NaN for a scenario without an exact optimum.

        With an input and a field, these are changes. With a field and an input, they are gradients.
        At a kink they are those of the side on which its limit binds.
        """
        return self._multiply([(into, vectors, out)])[0]

    def matrix(self, first: Map, second: Map) -> Array:
        """(n, first.size, second.size) by one solve for each of the first. NaN unless both sides agree on an entry."""
        weak = self._weak_limits()
        wanted = [(first, np.eye(first.size)[None], second), self._probe(stacked([first, second]))]
        found, singular, response = self._multiply(
            [*wanted, (weak, np.eye(weak.size)[None], stacked([first, second, weak]))]
        )
        is_loose = np.isnan(singular)
        found[is_loose[:, 0, : first.size, None] | is_loose[:, :, first.size :]] = np.nan
        if weak.size:
            # Letting a limit go changes the inverse by the outer product of its column, over its own entry.
            felt = np.where(np.abs(response) <= FELT * stacked([first, second, weak]).sizes()[:, None], 0, response)
            at_first, at_second, _ = np.split(np.abs(np.nan_to_num(felt)), [first.size, -weak.size], axis=2)
            own = np.abs(np.diagonal(response[:, :, -weak.size :], axis1=1, axis2=2))
            jump = (at_first / np.where(own > 0, own, 1.0)[:, :, None]).transpose(0, 2, 1) @ at_second
            sizes = np.nan_to_num(np.abs(found))
            found[jump > KINKED * np.maximum(sizes, 0.01 * sizes.max(axis=(1, 2), keepdims=True))] = np.nan
        return found

    def is_loose(self, quantities: Map) -> Array:
        """(n, size) which fields the optimum leaves open, or which inputs can break it up."""
        return np.isnan(self._multiply([self._probe(quantities)])[0][:, 0])

    def _multiply(self, wanted: Sequence[tuple[Map, Array, Map]]) -> list[Array]:
        products = [Product.blank(*each, len(self.state)) for each in wanted]
        with self.system.lanes(self.inputs, self.scratch, Trace.blank(len(self.state))) as lanes:
            for weight in np.unique(self.cost_weight[self.is_exact]).tolist():
                for group in groups(np.flatnonzero(self.is_exact & (self.cost_weight == weight))):
                    multiply(lanes, factor_at(lanes, group, self.state, weight), products)
        return [product.results for product in products]

    def _probe(self, quantities: Map) -> tuple[Map, Array, Map]:
        """Random residuals, whose solution grows without end along whatever the optimum leaves free."""
        free = np.flatnonzero(np.abs(self.system.ridge) > 1e-10)  # a balance that is empty leaves its price free
        random = np.random.default_rng(0).normal(size=len(free))
        return map_of(1, (0, free, PROXIMAL * random)), np.ones((1, 1, 1)), quantities

    def _weak_limits(self) -> Map:
        """The first quantity moves each scenario's first weak limit, and so on."""
        row, limit = np.nonzero(self.is_weak)
        turn = np.arange(len(row)) - np.searchsorted(row, row)
        (turn_of, limit_of), entry = np.unique([turn % MOST_KINKS, limit], axis=1, return_inverse=True)
        weight = np.zeros((len(self.state), len(turn_of)))
        weight[row, entry.ravel()] = np.sqrt(1 + turn)
        return Map(int(turn_of.max(initial=-1)) + 1, turn_of, self.system.first_limit + limit_of, weight)
