"""The order in which nodes are eliminated, and the blocks that this fills."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import qdldl
from scipy import sparse
from scipy.sparse.csgraph import depth_first_order

from opfnet.kernel.factor import Schedule
from opfnet.support.compiling import cached

Array = np.ndarray

SLOTS = 2, 0, 1, 3  #: of u, v, p and q, for the rows of a pack


class Ordering(NamedTuple):
    position: Array  #: (n,) of each node in the elimination
    start: Array  #: as in a Schedule
    row: Array
    keys: Array  #: (n_block,) column·n + row, which rises
    host: Array  #: (n,) the node in whose blocks each node's price p is eliminated: itself, unless it is a guest
    slot: Array  #: (n,) which of the host's four unknowns stands for that price

    def block(self, a: Array, b: Array) -> Array:
        """Between the nodes at two positions."""
        return np.searchsorted(self.keys, np.minimum(a, b) * len(self.position) + np.maximum(a, b))

    def schedule(self, written: Array) -> Schedule:
        """Blocks other than the diagonal and the `written` ones are cleared before each assembly."""
        cleared = np.ones(len(self.row), bool)
        cleared[self.start[:-1]] = cleared[written] = False
        parts = self.start, self.row, _targets(self.start, self.row), np.flatnonzero(cleared)
        return Schedule(*(values.astype(np.uint32) for values in parts))


def order(edges: Array, n: int, packs: Array | None = None) -> Ordering:
    """For `n` nodes and the `edges` (2, any) between them.

    A row has only one unknown, so the rows in each of `packs` (any, 4), padded with -1, share the blocks of the first.
    QDLDL finds a minimum-degree order and its fill as it factors a Laplacian of the same graph.
    """
    host, slot = np.arange(n), np.full(n, SLOTS[0])
    if packs is not None and len(packs):
        pack, place = np.nonzero(packs >= 0)
        host[packs[pack, place]], slot[packs[pack, place]] = packs[pack, 0], np.take(SLOTS, place)
        edges = host[edges]
    edges = edges[:, edges[0] != edges[1]]
    graph = sparse.csc_array((np.ones(edges.shape[1]), tuple(edges)), shape=(n, n))
    graph = graph + graph.T
    lower, _, chosen = qdldl.Solver(sparse.csc_array(sparse.diags_array(graph.sum(axis=0) + 1.0) - graph)).factors()
    # Finishing each subtree of the elimination before the next leaves the fill as it is, and keeps the work in cache.
    nodes, heights = np.arange(n), np.diff(lower.indptr)
    parent = np.where(heights > 0, np.r_[lower.indices, 0][lower.indptr[:-1]], n)
    tree = sparse.csr_array((np.ones(n), (parent, nodes)), shape=(n + 1, n + 1))
    moved = np.argsort(depth_first_order(tree, n, return_predecessors=False)[:0:-1])
    rows, columns = moved[np.r_[nodes, lower.indices]], moved[np.r_[nodes, np.repeat(nodes, heights)]]
    pattern = sparse.csc_array((np.ones(len(rows)), (rows, columns)), shape=(n, n))
    pattern.sort_indices()
    start, row = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64)
    return Ordering(moved[np.argsort(chosen)], start, row, np.repeat(nodes, np.diff(start)) * n + row, host, slot)


@cached
def _targets(start: Array, row: Array) -> Array:
    """The block that each pair of blocks in a column updates."""
    size = 0
    for k in range(len(start) - 1):
        size += (start[k + 1] - start[k]) * (start[k + 1] - start[k] - 1) // 2
    target, done = np.empty(size, np.uint32), 0
    for k in range(len(start) - 1):
        first, below = start[k] + 1, start[k + 1] - start[k] - 1
        for b in range(below):
            at = start[row[first + b]]
            for a in range(b, below):
                while row[at] != row[first + a]:
                    at += 1
                target[done + a * (a + 1) // 2 + b] = at
        done += below * (below + 1) // 2
    return target
