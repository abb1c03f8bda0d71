"""The bipartite graph of a node's LP (Gasse et al., 2019), with features of the candidates' tableau rows.

No feature changes when the objective or a row is multiplied by a positive number.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from opfnet.discrete.branching.native import AT_UPPER, BASIC, INFINITY, Columns, Relaxation, Rows, read_inverse
from opfnet.discrete.branching.node import Node
from opfnet.support.compiling import cached

VARIABLE_FEATURES = (
    *("integral", "basic", "at_upper", "has_lower", "has_upper", "above_lower", "below_upper", "fraction"),
    *("cost", "reduced_cost", "age", "to_incumbent", "to_mean_incumbent"),
)
CONSTRAINT_FEATURES = ("tight", "equality", "slack", "closeness", "dual", "age", "size", "basic_size", "shared_dual")
_SIDED = ("distance", "pseudocost", "count", "first_pivot", "reach", "ease_near", "ease_mid", "ease_far")
_PLAIN = (*(f"{name}_{side}" for name in _SIDED for side in ("down", "up")), "inverse_norm")
CANDIDATE_FEATURES = (*_PLAIN, *(f"mean_{name}" for name in _PLAIN), "gap", "in_tableau")

#: Of the dense tableau. In a larger LP only the most fractional candidates get their rows.
MAX_CELLS = 2_000_000
_TINY = 1e-7


class Graph(NamedTuple):
    """Columns that are fixed at the node are left out. Rows are turned so that their nearer side is the lower one."""

    variables: np.ndarray  #: (variables, VARIABLE_FEATURES)
    constraints: np.ndarray  #: (constraints, CONSTRAINT_FEATURES)
    edges: csr_array  #: (variables, constraints), the coefficients over the largest of their row
    candidates: np.ndarray  #: the variable of each action
    candidate_features: np.ndarray  #: (actions, CANDIDATE_FEATURES)


def graph(node: Node) -> Graph:
    lp, fractions = node.relaxation, node.fractions
    room = max(MAX_CELLS // sum(lp.matrix.shape), 16)
    chosen = np.argsort(np.abs(fractions - 0.5), kind="stable")[:room]
    return from_relaxation(lp, chosen, read_inverse(node.model, node.positions[chosen]))


def from_relaxation(lp: Relaxation, chosen: np.ndarray, inverse: np.ndarray) -> Graph:
    """`inverse` has a row of the inverse basis for each of the `chosen` candidates."""
    entries, rows = _turned(lp.rows, _Matrix(lp.matrix.data, lp.matrix.indices, lp.matrix.indptr))
    matrix = _Matrix(entries, lp.matrix.indices, lp.matrix.indptr)
    moves, prices = _tableau(lp.columns, rows, matrix, inverse)
    unit = _typical(prices)
    variables, constraints = _variables(lp.columns, unit), _constraints(lp.columns, rows, matrix, unit)
    effort = _effort(moves, prices / unit, inverse, rows)
    extra = _candidates(lp.columns, lp.candidates, chosen, effort, unit, lp.gap)
    return Graph(variables, constraints, csr_array(matrix, lp.matrix.shape), lp.candidates, extra)


class _Matrix(NamedTuple):
    """By columns."""

    entries: np.ndarray
    rows: np.ndarray
    starts: np.ndarray


class _Turned(NamedTuple):
    """Rows after their division by `divisor`."""

    divisor: np.ndarray
    slack: np.ndarray
    dual: np.ndarray
    tight: np.ndarray  # not basic
    equality: np.ndarray
    age: np.ndarray


_compiled = partial(cached, fastmath={"reassoc", "contract"})


@_compiled
def _turned(rows: Rows, matrix: _Matrix) -> tuple[np.ndarray, _Turned]:
    largest = np.zeros(len(rows.dual))
    for k, i in enumerate(matrix.rows):
        largest[i] = max(largest[i], abs(matrix.entries[k]))
    largest[largest == 0] = 1
    above, below, equality = rows.activity - rows.lower, rows.upper - rows.activity, rows.lower == rows.upper
    divisor = np.where(np.where(equality, rows.dual < 0, below < above), -largest, largest)
    slack = np.maximum(np.minimum(above, below), 0) / largest
    entries = (matrix.entries / divisor[matrix.rows]).astype(np.float32)
    return entries, _Turned(divisor, slack, np.abs(rows.dual) * largest, rows.basis != BASIC, equality, rows.age)


@_compiled
def _tableau(columns: Columns, rows: _Turned, matrix: _Matrix, inverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each edge out of the LP's vertex: how the candidates move along it, at length 1, and what that costs."""
    n_edges, width = len(columns.cost) + len(rows.dual), len(inverse)
    moves, prices, n = np.zeros((n_edges, width), np.float32), np.empty(n_edges), 0
    response = np.empty((len(rows.dual), width), np.float32)  # to a unit of a row's slack
    for i in np.flatnonzero(rows.tight):
        for c in range(width):
            response[i, c] = inverse[c, i] * rows.divisor[i]
        if not rows.equality[i]:
            moves[n] = response[i]
            n += _normalise(moves[n], prices, n, rows.dual[i])
    for j in np.flatnonzero(columns.basis != BASIC):
        move, sign = moves[n], np.float32(1 if columns.basis[j] == AT_UPPER else -1)
        for k in range(matrix.starts[j], matrix.starts[j + 1]):
            if rows.tight[matrix.rows[k]]:
                entry, row = sign * matrix.entries[k], response[matrix.rows[k]]
                for c in range(width):
                    move[c] += entry * row[c]
        n += _normalise(move, prices, n, abs(columns.reduced_cost[j]))
    return moves[:n], prices[:n]


@_compiled
def _normalise(move: np.ndarray, prices: np.ndarray, n: int, price: float) -> bool:
    """Whether the edge moves a candidate at all. If not, its place is cleared for the next."""
    length = np.sqrt(np.sum(move * move))
    move *= 1 / length if length > 1e-5 else 0
    prices[n] = price / length
    return length > 1e-5


@_compiled
def _typical(prices: np.ndarray) -> float:
    """The unit of all costs at the node."""
    positive = prices[prices > _TINY]
    return np.median(positive) if len(positive) else 1.0


@_compiled
def _effort(moves: np.ndarray, prices: np.ndarray, inverse: np.ndarray, rows: _Turned) -> np.ndarray:
    """(11, candidates): how easily the edges move each one down and up, and the length of its row of the inverse.

    "first_pivot" is the reciprocal of Driebeck's penalty. The "ease" sums count dearer edges too, by three weights.
    """
    effort = np.zeros((11, len(inverse)), np.float32)
    for n, price in enumerate(prices):
        first = np.float32(1 / (price + 1e-3))
        near, mid, far = np.float32((price + 0.1) ** -2), np.float32((price + 0.5) ** -2), np.float32((price + 3) ** -2)
        for side, sign in enumerate((np.float32(-1), np.float32(1))):
            for c in range(len(inverse)):
                step = max(sign * moves[n, c], np.float32(0))
                effort[side, c] = max(effort[side, c], step * first)
                effort[2 + side, c] += step
                effort[4 + side, c] += step * step * near
                effort[6 + side, c] += step * step * mid
                effort[8 + side, c] += step * step * far
    for c in range(len(inverse)):
        for i in range(len(rows.divisor)):
            effort[10, c] += (inverse[c, i] * rows.divisor[i]) ** 2
    return effort


@_compiled
def _squashed(x: float) -> float:
    return np.sign(x) * np.log(1 + min(abs(x), 1e4))


@_compiled
def _variables(columns: Columns, unit: float) -> np.ndarray:
    features = np.empty((len(columns.cost), 13), np.float32)
    for j, value in enumerate(columns.value):
        has_lower, has_upper = columns.lower[j] > -INFINITY, columns.upper[j] < INFINITY
        features[j] = (
            columns.integral[j],
            1.0 * (columns.basis[j] == BASIC),
            1.0 * (columns.basis[j] == AT_UPPER),
            1.0 * has_lower,
            1.0 * has_upper,
            _squashed(has_lower * (value - columns.lower[j])),
            _squashed(has_upper * (columns.upper[j] - value)),
            columns.integral[j] * abs(value - np.rint(value)),
            _squashed(columns.cost[j] / unit),
            _squashed(abs(columns.reduced_cost[j]) / unit),
            columns.age[j] / (columns.age[j] + 5),
            _squashed(columns.incumbent[j] - value),
            _squashed(columns.mean_incumbent[j] - value),
        )
    return features


@_compiled
def _constraints(columns: Columns, rows: _Turned, matrix: _Matrix, unit: float) -> np.ndarray:
    size, basic_size = np.zeros(len(rows.dual)), np.zeros(len(rows.dual))
    for j, basis in enumerate(columns.basis):
        for k in range(matrix.starts[j], matrix.starts[j + 1]):
            size[matrix.rows[k]] += abs(matrix.entries[k])
            basic_size[matrix.rows[k]] += abs(matrix.entries[k]) * (basis == BASIC)
    features = np.empty((len(size), 9), np.float32)
    for i, slack in enumerate(rows.slack):
        features[i] = (
            1.0 * rows.tight[i],
            1.0 * rows.equality[i],
            slack / (slack + 1),
            (0.3 / (slack + 0.3)) ** 2,
            _squashed(rows.dual[i] / unit),
            rows.age[i] / (rows.age[i] + 5),
            size[i] / (size[i] + 10),
            1 / (basic_size[i] + 1),
            _squashed(rows.dual[i] / unit / (basic_size[i] + 0.1)),
        )
    return features


@_compiled
def _candidates(
    columns: Columns, candidates: np.ndarray, chosen: np.ndarray, effort: np.ndarray, unit: float, gap: float
) -> np.ndarray:
    """Logarithms, less their mean over the candidates in the tableau; then those means."""
    features = np.zeros((len(candidates), 36), np.float32)
    for c, k in enumerate(chosen):
        j = candidates[k]
        fraction = columns.value[j] % 1
        features[k, :2] = fraction, 1 - fraction
        features[k, 2:4] = columns.pseudocost_down[j] / unit, columns.pseudocost_up[j] / unit
        features[k, 4:6] = 1 + columns.count_down[j], 1 + columns.count_up[j]
        features[k, 6:17] = effort[:, c]
    logs = np.log(np.minimum(features[chosen, :17], np.float32(1e6)) + np.float32(1e-3))
    means = logs.sum(axis=0) / len(chosen)
    features[chosen, :17] = logs - means
    features[:, 17:34] = means
    features[:, 34] = np.log(min(max(gap / unit, 1e-3), 1e3))
    features[chosen, 35] = 1
    return features
