"""Products with the inverse of the KKT matrix, whose factors are in the lanes.

The matrix is symmetric, so a change that is carried forward and a gradient that is carried back are the same solve.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from opfnet.grid.network import sum_columns
from opfnet.grid.tables import Array
from opfnet.kernel.entry import source_digest
from opfnet.kernel.lanes import OPTIONS, inlined
from opfnet.kernel.memory import all_lanes
from opfnet.kernel.newton import newton_step
from opfnet.kernel.nodes import HELD
from opfnet.methods.gradients.system import WIDTH, Lanes, Slots
from opfnet.support.compiling import cached

SETTLED = 1e-6  #: of a solution; refinement ends with a smaller correction
MOST_REFINEMENTS = 60


class Map(NamedTuple):
    """A sparse matrix for each scenario, between some quantities and the unknowns.

    For a field it gives the change from a step. For an input it gives the change of the residuals.
    """

    size: int  #: the number of quantities
    quantity: Array  #: (n_entry,)
    unknown: Array  #: (n_entry,)
    weight: Array  #: (n or 1, n_entry)

    def through(self, matrix: Any) -> Map:
        """For the sums of quantities that the rows of a sparse `matrix` give."""
        entries = matrix.tocsc()[:, self.quantity]
        ours = np.repeat(np.arange(len(self.quantity)), np.diff(entries.indptr))
        return Map(matrix.shape[0], entries.indices, self.unknown[ours], self.weight[:, ours] * entries.data)

    def picked(self, quantities: Array) -> Map:
        """For some of the quantities, in any order and as often as they are named."""
        order = np.argsort(self.quantity, kind="stable")
        first, last = (np.searchsorted(self.quantity[order], quantities, side) for side in ("left", "right"))
        quantity = np.repeat(np.arange(len(quantities)), last - first)
        ours = order[np.arange(len(quantity)) + (last - np.cumsum(last - first))[quantity]]
        return Map(len(quantities), quantity, self.unknown[ours], self.weight[:, ours])

    def times(self, factor: Array | float) -> Map:
        """`factor` is a number, or has a column for each quantity or for all."""
        factor = np.atleast_2d(factor)
        return self._replace(weight=self.weight * (factor if factor.shape[1] == 1 else factor[:, self.quantity]))

    def sizes(self) -> Array:
        """(n or 1, size) how large each quantity is where the unknowns are about 1."""
        weights = np.abs(self.weight)
        return sum_columns(np.where(weights > 1e-6 * HELD, weights / HELD, weights), self.quantity, self.size)


def picking(columns: Any, width: int) -> sparse.csr_array:
    """The matrix whose rows pick these columns."""
    columns = np.asarray(columns, int)
    return sparse.csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)), (len(columns), width))


def map_of(size: int, *terms: tuple[Any, Array, Any]) -> Map:
    """From terms of (quantities, unknowns, weights)."""
    n = max(len(np.atleast_2d(weight)) for _, _, weight in terms)
    return Map(
        size,
        np.concatenate([np.broadcast_to(quantity, unknown.shape) for quantity, unknown, _ in terms], dtype=np.int64),
        np.concatenate([unknown for _, unknown, _ in terms], dtype=np.int64),
        np.hstack([np.broadcast_to(weight, (n, len(unknown))) for _, unknown, weight in terms], dtype=float).copy("C"),
    )


def summed(maps: Sequence[Map]) -> Map:
    return map_of(maps[0].size, *(each[1:] for each in maps))


def stacked(maps: Sequence[Map]) -> Map:
    """The quantities of each after those of the last."""
    starts = np.cumsum([0, *(each.size for each in maps)])
    return map_of(
        int(starts[-1]), *((m.quantity + at, m.unknown, m.weight) for m, at in zip(maps, starts[:-1], strict=True))
    )


class Product(NamedTuple):
    """results = -out·K⁻¹·intoᵀ·vectors. A result is NaN if it grows without end, as K is singular."""

    into: Map
    vectors: Array  #: (n or 1, k, into.size)
    out: Map
    results: Array  #: (n, k, out.size)

    @classmethod
    def blank(cls, into: Map, vectors: Array, out: Map, n: int) -> Product:
        results = np.full((n, vectors.shape[1], out.size), np.nan)
        return cls(summed([into]), np.require(vectors, float, ["C", "W"]), summed([out]), results)


def multiply(lanes: Lanes, ridge: Array, products: Sequence[Product]) -> None:
    """Fill the results of the scenarios in the lanes."""
    system, memory = lanes.system, lanes.memory
    lanes.control["target"][:] = lanes.control["damping"][:] = 0.0
    solve, scratch = _solver(system.problem.__class__), np.empty((3, *ridge.shape))
    arguments = system.problem, lanes.work, memory, system.unknowns, ridge, scratch, np.empty((3, WIDTH))
    for product in products:
        solve(*arguments, product, np.empty((2, product.out.size)), lanes.rows)


@cache
def _solver(kind: type) -> Callable:
    digest = source_digest(kind)

    def solve(
        problem: Any, work: Any, memory: Array, unknowns: Slots, ridge: Array, scratch: Array, sizes: Array,
        product: Product, spare: Array, rows: Array,
    ) -> None:  # fmt: skip
        """The factors are those of K + ridge, so each solve takes the ridge's share of the last back out."""
        for k in range(product.vectors.shape[1] if digest else 0):
            _begin(product, k, rows, scratch)
            for done in range(MOST_REFINEMENTS):
                for i in range(len(ridge)):
                    for lane in range(WIDTH):
                        memory[unknowns.residual[i], lane] = scratch[0, i, lane] - ridge[i, lane] * scratch[1, i, lane]
                newton_step(problem, all_lanes(work))
                if _settles(memory, unknowns.step, scratch, sizes, done):
                    break
            for lane in range(WIDTH):
                _finish(product, k, rows[lane], scratch, sizes, lane, spare)

    solve.__name__ = solve.__qualname__ = f"{kind.__name__}_{WIDTH}"  # as for the kernel
    return cached(solve, **OPTIONS)


@inlined
def _begin(product: Product, k: int, rows: Array, scratch: Array) -> None:
    """`scratch` holds the residuals, the solution and its last correction."""
    for i in range(scratch.shape[1]):
        for lane in range(WIDTH):
            scratch[0, i, lane] = scratch[1, i, lane] = scratch[2, i, lane] = 0.0
    into = product.into
    for lane in range(WIDTH):
        weighted, given = min(rows[lane], len(into.weight) - 1), min(rows[lane], len(product.vectors) - 1)
        for e in range(len(into.unknown)):
            scratch[0, into.unknown[e], lane] += into.weight[weighted, e] * product.vectors[given, k, into.quantity[e]]


@inlined
def _settles(memory: Array, steps: Array, scratch: Array, sizes: Array, done: int) -> bool:
    """Whether the corrections have died away or, along a singular direction, become steady.

    `sizes` gets the largest entries of the solution, of the correction, and of the change in that.
    """
    for lane in range(WIDTH):
        sizes[0, lane] = sizes[1, lane] = sizes[2, lane] = 0.0
    for i in range(len(steps)):
        for lane in range(WIDTH):
            found = memory[steps[i], lane]
            correction = found - scratch[1, i, lane]
            sizes[0, lane], sizes[1, lane] = max(sizes[0, lane], abs(found)), max(sizes[1, lane], abs(correction))
            sizes[2, lane] = max(sizes[2, lane], abs(correction - scratch[2, i, lane]))
            scratch[1, i, lane], scratch[2, i, lane] = found, correction
    is_open = False
    for lane in range(WIDTH):
        enough = SETTLED * sizes[0, lane]
        is_open |= sizes[1, lane] > enough and (done < 2 or sizes[2, lane] > 1e-2 * enough)
    return not is_open


@inlined
def _finish(product: Product, k: int, row: int, scratch: Array, sizes: Array, lane: int, spare: Array) -> None:
    out, results = product.out, product.results
    weighted, enough = min(row, len(out.weight) - 1), SETTLED * sizes[0, lane]
    for q in range(out.size):
        results[row, k, q] = spare[0, q] = spare[1, q] = 0.0
    for e in range(len(out.unknown)):
        q, weight = out.quantity[e], out.weight[weighted, e]
        results[row, k, q] += weight * scratch[1, out.unknown[e], lane]
        spare[0, q] += weight * scratch[2, out.unknown[e], lane]
        spare[1, q] += abs(weight) / (HELD if abs(weight) > 1e-6 * HELD else 1.0)
    for q in range(out.size):
        if abs(spare[0, q]) > 10 * enough * spare[1, q] + 1e-4 * abs(results[row, k, q]):
            results[row, k, q] = np.nan
