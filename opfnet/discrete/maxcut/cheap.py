"""What a node learns before its SDP: the McCormick LP bound, and the one-row QCP estimate."""

import numpy as np
from numpy.typing import NDArray

from opfnet.discrete.maxcut.sdp import careful, dot, f32, fast, sign_of


@careful
def _maximum_flow(capacity: NDArray, source: int, sink: int) -> float:
    """Edmonds and Karp's method. It uses up `capacity`."""
    flow, queue, parent = 0.0, np.empty(len(capacity), np.int64), np.empty(len(capacity), np.int64)
    while True:
        parent[:] = -1
        queue[0], parent[source], head, tail = source, source, 0, 1
        while head < tail and parent[sink] < 0:
            for v in range(len(capacity)):
                if parent[v] < 0 and capacity[queue[head], v] > 0:
                    parent[v], queue[tail] = queue[head], v
                    tail += 1
            head += 1
        if parent[sink] < 0:
            return flow
        amount, v = np.inf, sink
        while v != source:
            amount, v = min(amount, capacity[parent[v], v]), parent[v]
        flow, v = flow + amount, sink
        while v != source:
            capacity[parent[v], v] -= amount
            capacity[v, parent[v]] += amount
            v = parent[v]


@careful
def mccormick_bound(weights: NDArray, offset: float, reference: int, target: float) -> float:
    """The optimum of the McCormick LP whose variables say which vertices are cut from `reference`.

    It is a minimum cut between the two signed copies of `reference`, and exact for whole weights. Where the LP's point
    x = 1/2 already reaches `target`, solving cannot prune, and the weaker bound of the empty flow is returned.
    """
    n, every_edge, at_reference = len(weights), offset, 0.0
    for i in range(n):
        at_reference += abs(weights[reference, i]) / 2
        for j in range(i):
            every_edge += abs(weights[i, j]) / 2
    if every_edge - at_reference >= target:
        return every_edge
    capacity = np.zeros((2 * n, 2 * n))
    for a in range(2 * n):
        for j in range(n):
            weight = weights[a >> 1, j]
            capacity[a, 2 * j + ((a & 1) ^ (weight > 0))] = abs(weight)
    return every_edge - _maximum_flow(capacity, 2 * reference, 2 * reference + 1) / 2


@fast
def _row_constraints(vectors: NDArray, triangles: NDArray, row: int) -> tuple[NDArray, NDArray]:
    """The triangles through `row`, as normals·v + constants >= 0 on its vector v."""
    normals, constants, m = np.empty((len(triangles), len(vectors)), f32), np.ones(len(triangles), f32), 0
    for t in range(len(triangles)):
        for corner in range(3):
            if triangles[t, corner] >> 1 == row:
                a, b, c = triangles[t, corner], triangles[t, (corner + 1) % 3], triangles[t, (corner + 2) % 3]
                for k in range(len(vectors)):
                    normals[m, k] = sign_of(a, b) * vectors[k, b >> 1] + sign_of(a, c) * vectors[k, c >> 1]
                    constants[m] += sign_of(b, c) * vectors[k, b >> 1] * vectors[k, c >> 1]
                m += 1
    return normals[:m], constants[:m]


@fast
def update_row(cost: NDArray, vectors: NDArray, triangles: NDArray, row: int, sweeps: int) -> float:
    """Re-optimise one column of `vectors` in place, the others fixed, and return the QCP's value of <cost, X>.

    The QCP maximises gain·v over |v| <= 1 and the triangles through the row. Its dual, the least
    |gain + Σ price·normal| + Σ price·constant over prices >= 0, is minimised exactly in one price at a time.
    That can stall, above the optimum, where the best v is shorter than 1.
    """
    normals, constants = _row_constraints(vectors, triangles, row)
    vectors[:, row] = 0
    products = np.dot(vectors, cost)
    pull, prices = np.empty(len(vectors), f32), np.zeros(len(constants))
    for k in range(len(vectors)):
        pull[k] = 2 * products[k, row]
    value = dot(products.ravel(), vectors.ravel())
    for _ in range(sweeps):
        for t in range(len(constants)):
            normal, constant = normals[t], constants[t]
            length, along = dot(normal, normal), dot(normal, pull)
            if length - constant**2 > 1e-6:  # otherwise the ball implies the triangle
                across = max(dot(pull, pull) * length - along**2, 0.0)
                change = max(-prices[t], -(along + constant * np.sqrt(across / (length - constant**2))) / length)
                prices[t] += change
                value += change * constant
                for k in range(len(pull)):
                    pull[k] += change * normal[k]
    norm = np.sqrt(dot(pull, pull))
    for k in range(len(pull)):
        vectors[k, row] = pull[k] / norm if norm > 1e-9 else k == 0
    return value + norm
