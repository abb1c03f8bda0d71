"""A primal-dual interior-point method for cone programs whose semidefinite blocks are Hermitian.

A general solver takes a block of k buses in its real form and factorises a dense matrix of order k(2k + 1) for it.
Here it stays complex, of k² numbers, and is eliminated before the factorisation. An inequality is a block of order 1
and a second-order cone one of order 2. The steps are Mehrotra's predictor and corrector in the HKM direction.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
import qdldl
from scipy import sparse

from opfnet.grid.tables import Array
from opfnet.methods.convex import blocks
from opfnet.methods.convex.compiler import ConeData, Cones
from opfnet.support.parallel import checkpoint

MAX_ITERATIONS = 100
TOLERANCE = 1e-8  #: of the relative gap and the scaled constraints
ACCEPTED = 1e-6  #: the same, once rounding ends the progress
PROOF = 1e4  #: duals prove infeasibility if they exclude every point up to this many times the size of the iterate
REGULARISATION = 1e-10
REFINEMENTS = 4
REFINED = 1e-10  #: a residual of Newton's equations that needs no refinement
SHARES = 0.95, 0.99  #: of the way to the boundary, after the shortest and after a full predictor


class Found(NamedTuple):
    """In the terms of Clarabel's solution."""

    status: str
    iterations: int
    x: Array
    z: Array


class Iterate(NamedTuple):
    x: Array
    y: Array  #: duals of the equations
    s: Array  #: the blocks
    z: Array  #: their duals


def solve(data: ConeData, cones: Cones) -> Found:
    """The status is "Solved", "PrimalInfeasible" or, if neither could be shown, "InsufficientProgress".

    The duals always lie inside their cones, so they give a bound however inexact they are.
    """
    newton = Newton(data, cones)
    best = point = newton.start()
    least = np.inf
    for iteration in range(MAX_ITERATIONS + 1):
        checkpoint()
        error, is_infeasible = newton.measure(point)
        if is_infeasible:
            return Found("PrimalInfeasible", iteration, point.x, newton.duals(point))
        if has_improved := error < least:
            best, least = point, error
        if least < (TOLERANCE if has_improved else ACCEPTED) or (following := newton.step(point)) is None:
            break
        point = following
    return Found("Solved" if least < ACCEPTED else "InsufficientProgress", iteration, best.x, newton.duals(best))


class Newton:
    """Minimise x'Px/2 + q'x subject to Ex = d and Gx + s = h, with s positive semidefinite."""

    def __init__(self, data: ConeData, cones: Cones) -> None:
        self.sizes = np.r_[np.ones(cones.nonneg), np.full(len(cones.soc), 2), np.array(cones.psd) // 2].astype(int)
        self.block_of = np.repeat(np.arange(len(self.sizes)), self.sizes**2)
        self.to_blocks = _as_blocks(cones)
        a = -(self.to_blocks @ data.minus_a)
        # A linear row is scaled to a largest coefficient of 1. The models scale their cones themselves.
        largest = np.zeros(a.shape[0])
        np.maximum.at(largest, row_of := np.repeat(np.arange(a.shape[0]), np.diff(a.indptr)), np.abs(a.data))
        self.scale = 1 / np.where((largest > 0) & (np.arange(a.shape[0]) < cones.zero + cones.nonneg), largest, 1)
        a.data *= self.scale[row_of]
        self.e, self.g = a[: cones.zero], a[cones.zero :]
        self.e_t, self.g_t = self.e.T.tocsr(), self.g.T.tocsr()
        self.d, self.h = np.split(self.scale * (self.to_blocks @ data.b), [cones.zero])
        self.p, self.q, self.offset = sparse.csr_array(data.p + sparse.triu(data.p, 1).T), data.q, data.offset

        entries = np.ones(self.g.nnz), (np.repeat(self.block_of, np.diff(self.g.indptr)), self.g.indices)
        self.touched = sparse.csr_array(entries, shape=(len(self.sizes), len(self.q)))
        # The imaginary part holds a place for each entry that a step adds to.
        top = data.p + REGULARISATION * sparse.eye_array(len(self.q)) + 1j * sparse.triu(self.touched.T @ self.touched)
        corner = -REGULARISATION * sparse.eye_array(cones.zero)
        whole = sparse.block_array([[top, self.e_t], [None, corner]], format="csc").sorted_indices()
        self.constant = whole.data.real.copy()
        self.matrix = sparse.csc_array((self.constant.copy(), whole.indices, whole.indptr))
        self.factors: qdldl.Solver | None = None

    def start(self) -> Iterate:
        """Multiples of the identity as large as the data. From a smaller start the steps stay short."""
        within = np.arange(len(self.h)) - np.searchsorted(self.block_of, self.block_of)
        identity = within % (self.sizes[self.block_of] + 1) == 0
        s, z = (np.abs(data).max(initial=1) * identity for data in (np.r_[self.d, self.h], self.q))
        return Iterate(np.zeros(len(self.q)), np.zeros(len(self.d)), s, z)

    def duals(self, point: Iterate) -> Array:
        """Of the rows of the cone program."""
        return (self.scale * np.r_[point.y, point.z]) @ self.to_blocks

    def measure(self, point: Iterate) -> tuple[float, bool]:
        """The error of a point, and whether its duals prove that there is no solution. Keeps the residuals."""
        x, y, s, z = point
        curvature, pull = self.p @ x, self.e_t @ y + self.g_t @ z
        self.residuals = -(curvature + self.q + pull), self.d - self.e @ x, self.h - self.g @ x - s
        reach, support = 1 + np.abs(x), self.d @ y + self.h @ z
        cost = self.offset + self.q @ x + curvature @ x / 2
        # The second term is the allowance that `ConeData.dual_bound` takes off.
        gap = abs(self.q @ x + curvature @ x + support) + np.abs(self.residuals[0]) @ reach
        broken = np.abs(np.concatenate(self.residuals[1:])).max()
        return np.maximum(gap / max(abs(cost), 1), broken), bool(PROOF * np.abs(pull) @ reach < -support)

    def step(self, point: Iterate) -> Iterate | None:
        """The point after the one last measured, or None if rounding leaves no step."""
        x, y, s, z = point
        s_inverse = blocks.inverse(self.sizes, s)
        if not self._factorise(z, s_inverse):
            return None
        predictor = self._direction(z, s_inverse, -z, 0)
        primal, dual = self._step_lengths(point, predictor, 1.0)
        shrinking = (s + primal * predictor.s) @ (z + dual * predictor.z) / (s @ z)
        barrier = min(shrinking, 1) ** 2 * (s @ z) / self.sizes.sum()
        target = barrier * s_inverse - z - blocks.product(self.sizes, predictor.z, predictor.s, s_inverse)
        change = self._direction(z, s_inverse, target, REFINEMENTS)
        primal, dual = self._step_lengths(point, change, float(np.interp(min(primal, dual), (0, 1), SHARES)))
        if not min(primal, dual):
            return None
        return Iterate(x + primal * change.x, y + dual * change.y, s + primal * change.s, z + dual * change.z)

    def _step_lengths(self, point: Iterate, change: Iterate, share: float) -> list[float]:
        sides = (point.s, change.s), (point.z, change.z)
        return [share * blocks.step_length(self.sizes, *side, 1 / share) for side in sides]

    def _factorise(self, z: Array, s_inverse: Array) -> bool:
        self.matrix.data[:] = self.constant
        blocks.add_normal_matrix(self.sizes, z, s_inverse, *map(_arrays, (self.g, self.touched, self.matrix)))
        try:
            if self.factors is None:
                self.factors = qdldl.Solver(self.matrix, upper=True)
            else:
                self.factors.update(self.matrix, upper=True)
        except RuntimeError:  # a pivot of 0
            return False
        return True

    def _direction(self, z: Array, s_inverse: Array, target: Array, refinements: int) -> Iterate:
        """Newton's step, in which dz = target - z·ds·s⁻¹. Refinement undoes the regularisation and the rounding."""
        assert self.factors is not None
        (slope, unbalanced, ds), n = self.residuals, len(self.q)
        dx, dy, dz = np.zeros(n), np.zeros(len(self.d)), target - blocks.product(self.sizes, z, ds, s_inverse)
        for refinement in range(1 + refinements):
            left = np.concatenate([slope - self.p @ dx - self.e_t @ dy - self.g_t @ dz, unbalanced - self.e @ dx])
            if refinement and np.abs(left).max() < REFINED:
                break
            more = self.factors.solve(left)
            moved = self.g @ more[:n]
            dx, dy, ds = dx + more[:n], dy + more[n:], ds - moved
            dz = dz + blocks.product(self.sizes, z, moved, s_inverse)
        return Iterate(dx, dy, ds, dz)


def _arrays(matrix: sparse.csr_array | sparse.csc_array) -> blocks.Sparse:
    """With one type of index, so that the code is compiled once."""
    return matrix.indptr.astype(np.int64, copy=False), matrix.indices.astype(np.int64, copy=False), matrix.data


@lru_cache(maxsize=8)
def _as_blocks(cones: Cones) -> sparse.csr_array:
    """The map from the rows of a cone program to its equations and blocks."""
    parts = [sparse.eye_array(cones.zero + cones.nonneg)]
    for sizes, as_block in ((cones.soc, _from_cone), (cones.psd, _from_real_form)):
        parts += [sparse.kron(sparse.eye_array(len(list(run))), as_block(size), "coo") for size, run in groupby(sizes)]
    return sparse.block_diag(parts, format="csr")


def _from_cone(size: int) -> sparse.coo_array:
    """A second-order cone (t, a, b, c) is the block [[t + a, b + jc], [b - jc, t - a]]. No model has a larger one."""
    return sparse.coo_array(np.array([[1.0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, -1], [1, -1, 0, 0]])[:, np.arange(size)])


def _from_real_form(order: int) -> sparse.csr_array:
    """The rows are the upper triangle of [[C, -S], [S, C]] by columns, with √2 on what is off the diagonal."""
    size, (i, j) = order // 2, np.indices((order, order))
    low, high = np.minimum(i, j), np.maximum(i, j)
    # C and S are each the mean of their two copies.
    weights = np.where(i == j, 1, np.sqrt(0.5)) * np.where((i < size) & (j >= size), -0.5, 0.5)
    positions = (i % size * size + j % size).ravel(), (high * (high + 1) // 2 + low).ravel()
    return sparse.csr_array((weights.ravel(), positions))
