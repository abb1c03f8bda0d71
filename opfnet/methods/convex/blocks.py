"""Compiled arithmetic on block-diagonal Hermitian matrices.

Such a matrix is a real vector: block after block, each as Re H + Im H by rows. The symmetric and the antisymmetric
part keep the two apart, and the dot product of two vectors is the trace of the product of their matrices.
`sizes` is the order of each block.
"""

from __future__ import annotations

import numpy as np

from opfnet.grid.tables import Array
from opfnet.support.compiling import cached

SHORTER = 0.97  #: factor by which a step is cut until it stays inside the cone
LEAST_STEP = 1e-4


@cached
def unpack(vector: Array, start: int, size: int, block: Array) -> None:
    for i in range(size):
        for j in range(size):
            here, across = vector[start + i * size + j], vector[start + j * size + i]
            block[i, j] = complex((here + across) / 2, (here - across) / 2)


@cached
def pack(block: Array, start: int, size: int, vector: Array) -> None:
    """Store the Hermitian part of `block`."""
    for i in range(size):
        for j in range(size):
            entry = block[i, j] + block[j, i].conjugate()
            vector[start + i * size + j] = (entry.real + entry.imag) / 2


@cached
def multiply(left: Array, right: Array, size: int, product: Array) -> None:
    for i in range(size):
        for j in range(size):
            total = 0j
            for k in range(size):
                total += left[i, k] * right[k, j]
            product[i, j] = total


@cached
def factorise(block: Array, size: int) -> bool:
    """Put Cholesky's factor in the lower triangle. False unless the block is positive definite."""
    for i in range(size):
        for j in range(i + 1):
            total = block[i, j]
            for k in range(j):
                total -= block[i, k] * block[j, k].conjugate()
            if j < i:
                block[i, j] = total * (1 / block[j, j].real)
            elif total.real > 0:
                block[i, i] = np.sqrt(total.real)
            else:
                return False
    return True


@cached
def scratch(sizes: Array) -> Array:
    return np.zeros((sizes.max(), sizes.max()), np.complex128)


@cached
def inverse(sizes: Array, matrix: Array) -> Array:
    """Of a positive definite matrix."""
    result, factor, lower, upper, start = np.empty_like(matrix), scratch(sizes), scratch(sizes), scratch(sizes), 0
    for size in sizes:
        unpack(matrix, start, size, factor)
        factorise(factor, size)
        for i in range(size):
            for j in range(i + 1):
                total = 1 + 0j if i == j else 0j
                for k in range(j, i):
                    total -= factor[i, k] * lower[k, j]
                lower[i, j] = total * (1 / factor[i, i].real)
                upper[j, i] = lower[i, j].conjugate()
        multiply(upper, lower, size, factor)
        pack(factor, start, size, result)
        start += size * size
    return result


@cached
def product(sizes: Array, left: Array, middle: Array, right: Array) -> Array:
    """The Hermitian part of left·middle·right."""
    result, first, second, both, start = np.empty_like(left), scratch(sizes), scratch(sizes), scratch(sizes), 0
    for size in sizes:
        if size == 1:
            result[start] = left[start] * middle[start] * right[start]
        else:
            unpack(left, start, size, first)
            unpack(middle, start, size, second)
            multiply(first, second, size, both)
            unpack(right, start, size, second)
            multiply(both, second, size, first)
            pack(first, start, size, result)
        start += size * size
    return result


@cached
def step_length(sizes: Array, matrix: Array, change: Array, length: float) -> float:
    """Nearly the longest step up to `length` after which the matrix is positive definite, or 0."""
    block, moved, start = scratch(sizes), np.empty(sizes.max() ** 2), 0
    for size in sizes:
        while True:
            for entry in range(size * size):
                moved[entry] = matrix[start + entry] + length * change[start + entry]
            unpack(moved, 0, size, block)
            if factorise(block, size):
                break
            length *= SHORTER
            if length < LEAST_STEP:
                return 0.0
        start += size * size
    return length


@cached
def product_row(left: Array, right: Array, size: int, a: int, b: int, row: Array) -> None:
    """Row (a, b) of the matrix of the linear map that `product` is of its middle factor."""
    for c in range(size):
        for d in range(size):
            straight = left[b, d] * right[c, a] + left[a, c] * right[d, b]
            crossed = left[a, d] * right[c, b] - left[b, c] * right[d, a]
            row[c * size + d] = (straight.real + crossed.imag) / 2


Sparse = tuple[Array, Array, Array]  #: indptr, indices and data


@cached
def add_normal_matrix(sizes: Array, left: Array, right: Array, g: Sparse, touched: Sparse, total: Sparse) -> None:
    """Add G'·M·G to the upper triangle `total`, by columns, where M is the map of `product_row`.

    `g` is by rows, and `touched` has a row of sorted columns of G for each block.
    """
    (g_starts, g_columns, g_values), (starts, columns, _), (total_starts, total_rows, total_values) = g, touched, total
    widest, entries = np.diff(starts).max(), sizes.max() ** 2
    first, second, local = scratch(sizes), scratch(sizes), np.empty(len(total_starts), np.int64)
    row, half, normal = np.empty(entries), np.empty((widest, entries)), np.empty((widest, widest))
    start = 0
    for block, size in enumerate(sizes):
        own, width, height = starts[block], starts[block + 1] - starts[block], size * size
        unpack(left, start, size, first)
        unpack(right, start, size, second)
        for j in range(width):
            local[columns[own + j]], half[j, :height], normal[j, :width] = j, 0, 0
        for r in range(height):
            product_row(first, second, size, r // size, r % size, row)
            for at in range(g_starts[start + r], g_starts[start + r + 1]):
                j, value = local[g_columns[at]], g_values[at]
                for entry in range(height):
                    half[j, entry] += value * row[entry]
        for r in range(height):
            for at in range(g_starts[start + r], g_starts[start + r + 1]):
                j, value = local[g_columns[at]], g_values[at]
                for i in range(j + 1):
                    normal[j, i] += value * half[i, r]
        for j in range(width):
            at = total_starts[columns[own + j]]
            for i in range(j + 1):
                while total_rows[at] != columns[own + i]:
                    at += 1
                total_values[at] += normal[j, i]
        start += height
