"""A node of the search: the graph with some vertices merged, and the SDP solution that it inherits.

Signed vertices are coded as in `sdp`. A merger gives, for each vertex, the signed vertex that it becomes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from opfnet.discrete.maxcut.sdp import careful, dot, f32, fast, sign_of


@dataclass(slots=True)
class Node:
    codes: NDArray  #: (n_vertex,) the signed vertex of this node that each vertex of the graph has become
    vectors: NDArray  #: (rank, n) unit columns
    triangles: NDArray  #: (m, 3)
    multipliers: NDArray  #: (m,) in units of `scale`
    scale: float = 1.0
    bound: float = np.inf  #: proved for every cut in the node
    estimate: float = np.inf  #: the last SDP value here or above, which proves nothing
    row: int = 0  #: the vertex that the last branching merged into
    n_same: int = 0  #: branchings that put two vertices on one side
    n_apart: int = 0
    n_skipped: int = 0  #: nodes since the last SDP, counting from the parent

    def merged(self, merger: NDArray) -> Node:
        codes, vectors, triangles, multipliers = _merge(
            merger, self.codes, self.vectors, self.triangles, self.multipliers
        )
        row = int(merger[self.row]) >> 1
        return replace(self, codes=codes, vectors=vectors, triangles=triangles, multipliers=multipliers, row=row)

    def child(self, i: int, j: int, apart: bool) -> Node:
        """The node in which j > i is on i's side, or `apart` from it."""
        merger = np.arange(0, 2 * self.vectors.shape[1], 2)
        merger[j:] -= 2
        merger[j] = 2 * i + apart
        node = self.merged(merger)
        node.row, node.n_same, node.n_apart = i, self.n_same + (not apart), self.n_apart + apart
        return node

    def sides(self, x: NDArray) -> NDArray:
        """The cut of the whole graph that the signs `x` of this node's vertices stand for."""
        return (x[self.codes >> 1] < 0) ^ (self.codes & 1).astype(bool)


@fast
def _merge(
    merger: NDArray, codes: NDArray, vectors: NDArray, triangles: NDArray, multipliers: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    new_codes, n = np.empty(len(codes), np.int64), 0
    for v in range(len(codes)):
        new_codes[v] = merger[codes[v] >> 1] ^ (codes[v] & 1)
        n = max(n, (new_codes[v] >> 1) + 1)
    new_vectors = np.empty((len(vectors), n), f32)
    for i in range(len(merger) - 1, -1, -1):  # the first vertex of a group lends its vector
        for k in range(len(vectors)):
            new_vectors[k, merger[i] >> 1] = sign_of(merger[i], 0) * vectors[k, i]
    kept, prices, m = np.empty(triangles.shape, np.int16), np.empty(len(triangles), f32), 0
    for t in range(len(triangles)):
        a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
        a, b, c = merger[a >> 1] ^ (a & 1), merger[b >> 1] ^ (b & 1), merger[c >> 1] ^ (c & 1)
        high, low = max(a, b, c), min(a, b, c)
        middle = a + b + c - high - low
        if multipliers[t] > 0 and high >> 1 > middle >> 1 > low >> 1:
            kept[m, 0], kept[m, 1], kept[m, 2], prices[m] = high, middle, low, multipliers[t]
            m += 1
    return new_codes, new_vectors, kept[:m], prices[:m]


@careful
def contract(graph: NDArray, codes: NDArray, n: int) -> tuple[NDArray, float]:
    """The weights W and the offset for which a cut of the node is worth offset - xᵀWx/4. Exact for whole weights."""
    rows, weights, offset = np.zeros((n, len(graph))), np.zeros((n, n)), 0.0
    for u in range(len(graph)):
        i, sign = codes[u] >> 1, sign_of(codes[u], 0)
        for v in range(len(graph)):
            rows[i, v] += sign * graph[u, v]
            offset += graph[u, v] / 4
    for v in range(len(graph)):
        j, sign = codes[v] >> 1, sign_of(codes[v], 0)
        for i in range(n):
            weights[j, i] += sign * rows[i, v]
    for i in range(n):
        offset -= weights[i, i] / 4
        weights[i, i] = 0
    return weights, offset


@careful
def forced_merger(weights: NDArray) -> tuple[NDArray, bool]:
    """Merge each vertex whose heaviest edge weighs as much as its others together: flipping it to suit never loses.

    Returns the merger, and whether it merges anything. A vertex takes part in one merger a call, or only receives.
    """
    n = len(weights)
    merger, receives, kept = np.full(n, -1), np.zeros(n, np.bool_), 0
    for i in range(n):
        total, squares = 0.0, 0.0
        for j in range(n):
            total += abs(weights[i, j])
            squares += weights[i, j] ** 2
        for j in range(n if 5 * squares >= total**2 and not receives[i] else 0):
            if j != i and merger[j] < 0 and 2 * abs(weights[i, j]) >= total:
                merger[i], receives[j] = 2 * j + (weights[i, j] > 0), True
                break
    result = np.empty(n, np.int64)
    for i in range(n):
        result[i] = 2 * kept
        kept += merger[i] < 0
    for i in range(n):
        if merger[i] >= 0:
            result[i] = result[merger[i] >> 1] + (merger[i] & 1)
    return result, kept < n


@fast
def branching_pair(vectors: NDArray, triangles: NDArray, multipliers: NDArray) -> tuple[int, int]:
    """Two vertices i < j whose relation the SDP leaves open, though they pay for many triangles and sway others."""
    n = vectors.shape[1]
    x, importance = np.empty((n, n), f32), np.full(n, 1e-3)
    np.dot(vectors.T, vectors, x)
    for t in range(len(triangles)):
        for corner in range(3):
            importance[triangles[t, corner] >> 1] += multipliers[t]
    best, pair = -1.0, (0, 1)
    for j in range(n):
        importance[j] *= dot(x[j], x[j])
        for i in range(j):
            score = (importance[i] + importance[j]) * (1.001 - x[i, j] ** 2)
            if score > best:
                best, pair = score, (i, j)
    return pair
