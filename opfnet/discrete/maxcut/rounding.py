"""Finding cuts. Both functions return signs x and -xᵀWx/4, which is exact for whole weights."""

import numpy as np
from numpy.typing import NDArray

from opfnet.discrete.maxcut.sdp import careful


@careful
def _fields(weights: NDArray, x: NDArray) -> tuple[NDArray, float]:
    """W·x and the value of x. Flipping vertex i gains x[i]·field[i]."""
    field, value = np.zeros(len(x)), 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            field[i] += weights[i, j] * x[j]
        value -= x[i] * field[i] / 4
    return field, value


@careful
def _flip(weights: NDArray, x: NDArray, field: NDArray, i: int) -> float:
    gain, change = x[i] * field[i], -2 * x[i]
    x[i] += change
    for j in range(len(x)):
        field[j] += change * weights[i, j]
    return gain


@careful
def round_and_improve(weights: NDArray, heights: NDArray, moves: int) -> tuple[NDArray, float]:
    """Split the vertices by the sign of their height over a hyperplane, then make `moves` moves of tabu search."""
    n = len(weights)
    x, free_from = np.empty(n), np.zeros(n, np.int64)
    for i in range(n):
        x[i] = 1 if heights[i] > 0 else -1
    field, value = _fields(weights, x)
    best_x, best = x.copy(), value
    for move in range(moves):
        chosen, most = 0, -np.inf
        for i in range(n):
            gain = x[i] * field[i]
            if gain > most and (free_from[i] <= move or value + gain > best):
                chosen, most = i, gain
        value += _flip(weights, x, field, chosen)
        free_from[chosen] = move + 3 + (7 * move + chosen) % (2 + n // 6)  # a varying tenure breaks cycles
        if value > best:
            best_x, best = x.copy(), value
    return best_x, best


@careful
def best_of_all(weights: NDArray) -> tuple[NDArray, float]:
    """Visit every cut of a small graph, in Gray's order."""
    x = np.ones(len(weights))
    field, value = _fields(weights, x)
    best_x, best = x.copy(), value
    for code in range(1, 1 << (len(x) - 1)):
        i = 0
        while not (code >> i) & 1:
            i += 1
        value += _flip(weights, x, field, i)
        if value > best:
            best_x, best = x.copy(), value
    return best_x, best
