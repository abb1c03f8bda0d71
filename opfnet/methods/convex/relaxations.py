"""The second-order cone and the chordal semidefinite relaxation. Their costs are lower bounds."""

from __future__ import annotations

import heapq
from itertools import combinations
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from opfnet.grid.answers import Status
from opfnet.grid.tables import Array
from opfnet.methods.convex.memory import free_memory
from opfnet.methods.convex.model import Lifted, squares_below, stack
from opfnet.support.errors import InputError

FILL_STIFFNESS = 2.0  #: of two buses that share a clique and no branch
SDP_BYTES = 100  #: for each entry of the cliques' dense blocks; measured peaks are about 80
MAX_SDP_BYTES = 8e9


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


class Sdp(Soc):
    """V·V* is positive semidefinite on each maximal clique of a chordal extension of the grid."""

    def add_cones(self, pairs: Array | slice = slice(None)) -> None:
        equations, n_bus = self.equations, self.network.n_bus
        edges = list(zip(equations.pair_from.tolist(), equations.pair_to.tolist(), strict=True))
        position = {edge: k for k, edge in enumerate(edges)}
        cliques = maximal_cliques(n_bus, edges)
        self._require_memory(cliques)
        if bridges := [position[clique[0], clique[1]] for clique in cliques if len(clique) == 2]:
            super().add_cones(np.array(bridges))
        for clique in cliques:
            for edge in combinations(clique, 2):
                position.setdefault(edge, len(position))
        c, s, stiffness = self.c, self.s, self.stiffness
        if len(position) > len(edges):
            i, j = np.array(list(position)[len(edges) :]).T
            stiffness = np.r_[stiffness, np.full(len(i), FILL_STIFFNESS)]
            c_fill, s_fill = self.products(i, j, stiffness[len(edges) :])
            c, s = stack(c, c_fill), stack(s, s_fill)
        lifted = stack(self.w, c, s)
        for size in sorted({len(clique) for clique in cliques} - {1, 2}):
            blocks = [_block(clique, position, stiffness, n_bus) for clique in cliques if len(clique) == size]
            matrices = cp.reshape(sparse.vstack(blocks) @ lifted, (len(blocks), 2 * size, 2 * size), order="C")
            self.constraints[f"cliques_of_{size}"] = cp.PSD(matrices)

    def _require_memory(self, cliques: list[list[int]]) -> None:
        """A clique of k buses has k(2k + 1) variables, and the solver holds a dense block of them."""
        needed, free = SDP_BYTES * sum((len(clique) * (2 * len(clique) + 1)) ** 2 for clique in cliques), free_memory()
        if needed > min(free, MAX_SDP_BYTES):
            limit = (
                f"the limit is {MAX_SDP_BYTES / 1e9:.3g} GB"
                if needed > MAX_SDP_BYTES
                else f"{free / 1e9:.3g} GB are free"
            )
            raise InputError(
                f"{self.case.name} is too large for method 'sdp': it needs about {needed / 1e9:.3g} GB of memory, "
                f"and {limit}; 'soc' also gives a bound"
            )
        self.memory = needed


def pair_cone(w_from: Any, w_to: Any, c: Any, s: Any, stiffness: Array) -> cp.SOC:
    """c² + s² <= w_from·w_to, written in the sum and the scaled difference of the two voltages."""
    terms = [cp.multiply(stiffness, s), cp.multiply(stiffness / 2, w_from - w_to)]
    return squares_below(terms, cp.multiply(stiffness**2, w_from + w_to - 2 * c), (w_from + w_to + 2 * c) / 4)


def maximal_cliques(n: int, edges: list[tuple[int, int]]) -> list[list[int]]:
    """The sorted maximal cliques of the chordal graph that elimination by minimum degree gives."""
    neighbours: list[set[int]] = [set() for _ in range(n)]
    for i, j in edges:
        neighbours[i].add(j)
        neighbours[j].add(i)
    queue = sorted((len(around), node) for node, around in enumerate(neighbours))
    cliques: list[list[int]] = []
    holding: list[list[set[int]]] = [[] for _ in range(n)]
    done = [False] * n
    while queue:
        degree, node = heapq.heappop(queue)
        around = neighbours[node]
        if done[node] or degree != len(around):
            continue
        done[node], clique = True, around | {node}
        if not any(clique <= earlier for earlier in holding[node]):
            cliques.append(sorted(clique))
            for other in around:
                holding[other].append(clique)
        for other in around:
            neighbours[other] = (neighbours[other] | around) - {node, other}
            heapq.heappush(queue, (len(neighbours[other]), other))
    return cliques


def _block(clique: list[int], position: dict[tuple[int, int], int], stiffness: Array, n_bus: int) -> sparse.csr_array:
    """The map from (w, c, s) to the flattened real form [[C, -S], [S, C]] of a clique's matrix C + jS.

    The entries of V·V* are all close to 1, and the physics lies in their differences. So the matrix is taken of
    one voltage and the scaled differences along the clique's stiffest spanning tree, which is the same constraint.
    """
    size = len(clique)
    upper = np.triu_indices(size, 1)
    pairs = np.array([position[edge] for edge in combinations(clique, 2)])
    weights = np.zeros((size, size))
    weights[upper] = -stiffness[pairs]
    tree = sparse.coo_array(minimum_spanning_tree(weights))
    unit = np.eye(size)
    basis = np.vstack([unit[0], tree.data[:, None] * (unit[tree.row] - unit[tree.col])])
    outer = np.einsum("ai,bj->ijab", basis, basis)
    real = np.concatenate([outer[np.diag_indices(size)], outer[upper] + outer[upper[::-1]]])
    imaginary = outer[upper] - outer[upper[::-1]]
    dense = np.concatenate([np.kron(np.eye(2), real), np.kron([[0, -1], [1, 0]], imaginary)]).reshape(size**2, -1)
    variable, entry = np.nonzero(dense)
    columns = np.r_[clique, n_bus + pairs, n_bus + len(position) + pairs]
    shape = dense.shape[1], n_bus + 2 * len(position)
    return sparse.csr_array((dense[variable, entry], (entry, columns[variable])), shape=shape)
