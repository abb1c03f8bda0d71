"""The exact optima of a batch, and their derivatives between any two maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opfnet.grid.tables import Array
from opfnet.kernel.problem import Settings, Trace
from opfnet.methods.gradients.active_set import factor_at, polish, state_of
from opfnet.methods.gradients.products import Map, Product, map_of, multiply, stacked
from opfnet.methods.gradients.system import System, groups

FELT = 1e-7  #: of the largest response to the weak limits; what answers less is not touched by them


class Optimum:
    """For any problem of the kernel. `inputs` and `outputs` are those of its `load` and its `store`."""

    def __init__(self, system: System, n: int, inputs: Any, outputs: Any, scratch: Any) -> None:
        """`scratch` is like `outputs`, and takes what is stored on the way back to an optimum."""
        self.system, self.inputs, self.outputs, self.scratch = system, inputs, outputs, scratch
        self.trace, self.is_exact = Trace.blank(n), np.zeros(n, bool)
        self.trace.cost_scale[:] = 1.0
        self.state = np.ones((n, len(system.ridge)))  #: the unknowns, with costs in units of `trace.cost_scale`
        self.is_weak = np.zeros((n, len(system.ridge) - system.first_limit), bool)

    def reach(self, rows: Array, settings: Settings) -> Array:
        """Solve with these settings and polish. Return the rows that did not get there."""
        with self.system.lanes(self.inputs, self.outputs, self.trace) as lanes:
            for group in groups(rows):
                lanes.solve(group, settings)
                self.is_exact[group] = polish(lanes)
                self.state[group], self.is_weak[group] = state_of(lanes)
        failed = rows[~self.is_exact[rows]]
        self.state[failed], self.is_weak[failed] = 1.0, False
        return failed

    def carry(self, into: Map, vectors: Array, out: Map, strictly: bool) -> Array:
        """(n, k, out.size) from `vectors` (n or 1, k, into.size). NaN for a scenario without an exact optimum.

        With an input and a field, these are changes. With a field and an input, they are gradients.
        `strictly` makes every result NaN that has no two-sided derivative; else it is that of one side.
        """
        n, both = len(self.state), stacked([into, out])
        products = [Product.blank(into, vectors, out, n)]
        if strictly:
            probes = self._probes()
            products += [Product.blank(probe, np.ones((1, 1, 1)), both, n) for probe in probes]
        self._multiply(products)
        results = products[0].results
        if strictly:
            is_used, (singular, *kinks) = vectors != 0, (product.results for product in products[1:])
            is_loose, is_loose_out = np.split(np.isnan(singular), [into.size], axis=2)
            is_undefined = (is_used & is_loose).any(axis=2, keepdims=True) | is_loose_out
            for response in kinks:
                is_felt, is_felt_out = np.split(_is_felt(both, response), [into.size], axis=2)
                is_undefined |= (is_used & is_felt).any(axis=2, keepdims=True) & is_felt_out
            results[is_undefined] = np.nan
        return results

    def _multiply(self, products: Sequence[Product]) -> None:
        with self.system.lanes(self.inputs, self.scratch, Trace.blank(len(self.state))) as lanes:
            for group in groups(np.flatnonzero(self.is_exact)):
                factor_at(lanes, group, self.state)
                multiply(lanes, products)

    def _probes(self) -> list[Map]:
        """Random residuals. The first grows along whatever the optimum leaves free, and a second moves weak limits."""
        system, ridge = self.system, self.system.ridge
        random = np.random.default_rng(0).uniform(0.5, 1.5, len(ridge)) * np.resize([1, -1, -1], len(ridge))
        weak = np.flatnonzero(self.is_weak.any(axis=0))
        probes = [map_of(1, (0, np.arange(len(ridge)), ridge * random * (np.abs(ridge) > 1e-10)))]
        if len(weak):
            probes.append(map_of(1, (0, system.first_limit + weak, self.is_weak[:, weak] * random[weak])))
        return probes


def _is_felt(quantities: Map, response: Array) -> Array:
    sizes = np.abs(response) / np.maximum(quantities.sizes(), 1e-300)[:, None]
    return ~(sizes <= FELT * np.maximum(np.nan_to_num(sizes).max(axis=2, keepdims=True), 1.0))
