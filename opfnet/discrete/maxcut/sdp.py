"""The SDP relaxation with triangle inequalities: X = V Vᵀ, improved by an augmented Lagrangian, then certified.

A node maximises offset - xᵀWx/4 over x in {-1, 1}ⁿ. A triangle is three signed vertices, each coded as
2·vertex + (1 if negated), largest first. It states 1 + X_ab + X_ac + X_bc >= 0 for the signed vertices a, b, c.
The search for multipliers runs in float32. Only `certify` needs to be right, and it is for any multipliers.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from opfnet.support.compiling import cached

fast = partial(cached, fastmath=True)
#: Sums may be reordered, which the error bounds allow. NaN keeps its meaning.
careful = partial(cached, fastmath={"reassoc", "contract"})

f32 = np.float32
LEAST_VIOLATION = 0.02
INDEX_BITS = 2047  # the low bits of a violation that `_worst_third` overwrites with a vertex


@fast
def sign_of(a: int, b: int) -> np.float32:
    """The product of the signs of two signed vertices."""
    return f32(1 - 2 * ((a ^ b) & 1))


@fast
def dot(a: NDArray, b: NDArray) -> np.float32:
    total = f32(0)
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@fast
def _sides(triangles: NDArray, n: int) -> tuple[NDArray, NDArray]:
    """Where the sides of each triangle lie in a flat n x n matrix (below the diagonal, then above), and their signs."""
    places = np.empty((len(triangles), 6), np.uint32)
    signs = np.empty((len(triangles), 3), f32)
    for t in range(len(triangles)):
        for side in range(3):
            a, b = triangles[t, side], triangles[t, (side + 1) % 3]
            places[t, side] = (a >> 1) * n + (b >> 1)
            places[t, side + 3] = (b >> 1) * n + (a >> 1)
            signs[t, side] = sign_of(a, b)
    return places, signs


@fast
def _price(x: NDArray, places: NDArray, signs: NDArray, old: NDArray, penalty: float, new: NDArray) -> None:
    """The augmented Lagrangian's multipliers at the flat matrix `x`."""
    for t in range(len(old)):
        slack = f32(1) + signs[t, 0] * x[places[t, 0]] + signs[t, 1] * x[places[t, 1]] + signs[t, 2] * x[places[t, 2]]
        new[t] = max(f32(0), old[t] - f32(penalty) * slack)


@fast
def _lagrangian(cost: NDArray, places: NDArray, signs: NDArray, multipliers: NDArray, out: NDArray) -> None:
    """The flat cost matrix plus the priced triangles."""
    for place in range(len(cost)):
        out[place] = cost[place]
    for t in range(len(multipliers)):
        half = f32(0.5) * multipliers[t]
        for side in range(3):
            total = out[places[t, side]] + half * signs[t, side]
            out[places[t, side]] = total
            out[places[t, side + 3]] = total


@fast
def _project(vectors: NDArray, gradient: NDArray, diagonal: NDArray) -> None:
    """Remove each vertex's own direction from its gradient (both are columns). The amounts are the diagonal's duals."""
    diagonal[:] = 0
    for k in range(len(vectors)):
        for i in range(len(diagonal)):
            diagonal[i] += gradient[k, i] * vectors[k, i]
    for k in range(len(vectors)):
        for i in range(len(diagonal)):
            gradient[k, i] -= diagonal[i] * vectors[k, i]


@fast
def _step_length(gradient: NDArray, before: NDArray, length: np.float32, iteration: int) -> np.float32:
    """Barzilai and Borwein's short step, from the flat gradients after and before a step of this length."""
    along, squared = f32(0), f32(0)
    for i in range(len(gradient)):
        change = before[i] - gradient[i]
        along += before[i] * change
        squared += change * change
    return f32(length) * min(along / squared, f32(20)) if along > f32(1e-20) and iteration else f32(length)


@fast
def _advance(vectors: NDArray, gradient: NDArray, length: np.float32, norms: NDArray) -> None:
    """Step, and return to the unit spheres."""
    norms[:] = 1e-30
    for k in range(len(vectors)):
        for i in range(len(norms)):
            vectors[k, i] += f32(length) * gradient[k, i]
            norms[i] += vectors[k, i] * vectors[k, i]
    for i in range(len(norms)):
        norms[i] = f32(1) / np.sqrt(norms[i])
    for k in range(len(vectors)):
        for i in range(len(norms)):
            vectors[k, i] *= norms[i]


@fast
def revive(vectors: NDArray, least: float) -> None:
    """Stretch each row's part outside the span of the rows before it to the length `least`, in place.

    Ascent flattens V to the rank of the current solution, and a flat V cannot follow when new triangles raise the rank.
    """
    basis, norms = vectors.copy(), np.empty(vectors.shape[1], f32)
    stretch = np.zeros(vectors.shape, f32)
    for k in range(len(basis)):
        for earlier in range(k):
            along = dot(basis[k], basis[earlier])
            for i in range(len(norms)):
                basis[k, i] -= along * basis[earlier, i]
        length = np.sqrt(dot(basis[k], basis[k])) + f32(1e-12)
        for i in range(len(norms)):
            basis[k, i] /= length
            stretch[k, i] = max(f32(least) - length, f32(0)) * basis[k, i]
    _advance(vectors, stretch, f32(1), norms)


@fast
def ascend(
    cost: NDArray, vectors: NDArray, triangles: NDArray, multipliers: NDArray, penalty: float, steps: int
) -> tuple[NDArray, NDArray, float, float]:
    """Move `vectors` (rank, n) uphill, then update `multipliers`, both in place.

    Returns X, the duals of its diagonal, the dual objective (not yet a bound) and the primal one, in `cost`'s units.
    """
    n = len(cost)
    places, signs = _sides(triangles, n)
    x, matrix = np.empty((n, n), f32), np.empty((n, n), f32)
    gradient, before = np.zeros(vectors.shape, f32), np.zeros(vectors.shape, f32)
    diagonal, norms, new = np.empty(n, f32), np.empty(n, f32), np.empty(len(multipliers), f32)
    length = f32(0.02)
    for step in range(steps + 1):
        np.dot(vectors.T, vectors, x)
        _price(x.ravel(), places, signs, multipliers, penalty, new)
        _lagrangian(cost.ravel(), places, signs, new, matrix.ravel())
        np.dot(vectors, matrix, gradient)
        _project(vectors, gradient, diagonal)
        if step < steps:
            length = _step_length(gradient.ravel(), before.ravel(), length, step)
            _advance(vectors, gradient, length, norms)
            gradient, before = before, gradient
    dual, primal = 0.0, 0.0
    for t in range(len(new)):
        multipliers[t] = new[t]
        dual += new[t]
    for i in range(n):
        dual += diagonal[i]
        for j in range(n):
            primal += cost[i, j] * x[i, j]
    return x, diagonal, dual, primal


@fast
def _worst_third(x: NDArray, i: int, j: int) -> tuple[np.float64, np.int32]:
    """The largest violation of a triangle (i, j, k) with k < j, and its k. One integer maximum finds both, in SIMD."""
    a, worst = x[i, j], np.int32(0)
    for k in range(j):
        b, c = x[i, k], x[j, k]
        excess = max(abs(b + c) - a, abs(b - c) + a)
        worst = max(worst, np.int32(np.int32(np.int32(excess * f32(65536)) << 11) | np.int32(k)))
    return (worst >> 11) / 65536 - 1, worst & INDEX_BITS


@fast
def separate(x: NDArray, triangles: NDArray, multipliers: NDArray, most: int) -> tuple[NDArray, NDArray]:
    """Drop the triangles without a price, and add about `most` of the most violated ones."""
    n, m = len(x), 0
    pool, prices = np.empty((len(triangles) + most, 3), np.int16), np.zeros(len(triangles) + most, f32)
    held = np.zeros((n, n), np.int64)  # a bit for the third vertex; a collision only delays a triangle
    for t in range(len(triangles)):
        if multipliers[t] > 0:
            pool[m, 0], pool[m, 1], pool[m, 2] = triangles[t, 0], triangles[t, 1], triangles[t, 2]
            held[pool[m, 0] >> 1, pool[m, 1] >> 1] |= 1 << ((pool[m, 2] >> 1) & 63)
            prices[m] = multipliers[t]
            m += 1
    grade, third, counts = np.zeros((n, n), np.uint8), np.empty((n, n), np.int16), np.zeros(256, np.int64)
    for i in range(n):
        for j in range(1, i):
            violation, k = _worst_third(x, i, j)
            if violation > LEAST_VIOLATION and not (held[i, j] >> (k & 63)) & 1:
                grade[i, j], third[i, j] = min(int(violation * 400), 255), k
                counts[grade[i, j]] += 1
    least, taken = 255, counts[255]
    while least > 1 and taken < most:
        least -= 1
        taken += counts[least]
    for i in range(n):
        for j in range(1, i):
            if grade[i, j] >= least and m < len(pool):
                k = third[i, j]
                a, b, c = x[i, j], x[i, k], x[j, k]
                opposed = abs(b - c) + a > abs(b + c) - a
                pool[m, 0], pool[m, 1], pool[m, 2] = 2 * i, 2 * j + opposed, 2 * k + ((b - c if opposed else b + c) > 0)
                m += 1
    return pool[:m], prices[:m]


@careful
def _factors(matrix: NDArray) -> bool:
    """Whether Cholesky's method runs to its end on the lower triangle, which it overwrites."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            known = 0.0
            for k in range(j):
                known += matrix[i, k] * matrix[j, k]
            rest = matrix[i, j] - known
            if j == i and not rest > 0:
                return False
            matrix[i, j] = np.sqrt(rest) if j == i else rest / matrix[j, j]
    return True


@careful
def certify(
    weights: NDArray,
    offset: float,
    triangles: NDArray,
    multipliers: NDArray,
    diagonal: NDArray,
    scale: float,
    shift: float,
) -> float:
    """A bound on the node from any duals, or infinity if `shift`, spread over the diagonal, leaves them infeasible.

    The duals are in units of `scale`. docs/maxcut.md derives the margin, which covers every rounding error here.
    """
    n = len(weights)
    slack, bound, size = np.empty((n, n)), offset, abs(offset) + 1
    for i in range(n):
        for j in range(i):
            slack[i, j] = weights[i, j] / 4
            size += abs(weights[i, j])
        slack[i, i] = scale * diagonal[i] + shift / n
        bound += slack[i, i]
        size += abs(slack[i, i])
    for t in range(len(triangles)):
        price = scale * multipliers[t] if multipliers[t] > 0 else 0.0
        bound += price
        size += 4 * price
        for side in range(3):
            a, b = triangles[t, side], triangles[t, (side + 1) % 3]
            slack[max(a, b) >> 1, min(a, b) >> 1] -= price / 2 * sign_of(a, b)
    margin = 2.0**-51 * ((n + 2) ** 2 + len(triangles)) * size
    return bound + margin if margin < np.inf and _factors(slack) else np.inf
