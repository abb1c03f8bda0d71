"""The chordal semidefinite relaxation. Its cost is a lower bound."""

from __future__ import annotations

import heapq
from itertools import combinations

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from opfnet.grid.tables import Array
from opfnet.methods.convex.memory import free_memory
from opfnet.methods.convex.model import stack
from opfnet.methods.convex.relaxations import Soc
from opfnet.support.errors import InputError

FILL_STIFFNESS = 2.0  #: of two buses that share a clique and no branch
SDP_BYTES = 100  #: for each entry of the cliques' dense blocks; measured peaks are about 80
MAX_SDP_BYTES = 8e9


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
        """A clique of k buses has k(2k + 1) variables, and Clarabel holds a dense block of them.

        Our own solver needs less, but any scenario may fall back.
        """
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
