"""A user's matrix: its checks, and its entries as whole multiples of a unit, so that the search adds exactly."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opfnet.support.errors import InputError

MAX_VERTICES = 2000
MAX_WEIGHT = 1e300  # every sum stays finite
WHOLE_BITS = 49  # of the sum of all multiples, which leaves room for a QUBO's graph and for quarters
ROUNDING = 2.0**-52


class Multiples(NamedTuple):
    """Entries = (whole·unit + remainders)·2^exponent, and `error` bounds the sum of the remainders' sizes."""

    whole: NDArray
    unit: float
    exponent: int
    error: float

    def bound(self, value: float, steps: float) -> float:
        """Bound every sum of entries, given that none exceeds by more than `steps` units the one rounded to `value`."""
        if not self.error and self.unit == 1:
            return value + math.ldexp(steps, self.exponent)
        slack = math.ldexp((steps * self.unit + self.error) * (1 + 4 * ROUNDING), self.exponent)
        return math.nextafter(math.nextafter(value + slack, math.inf), math.inf)


def square_matrix(name: str, given: Any) -> NDArray:
    """A dense float64 copy of an array, a nested list, a DataFrame or a SciPy sparse matrix."""
    try:
        matrix = given if hasattr(given, "toarray") else np.asarray(given)
    except ValueError as error:
        raise InputError(f"{name}: expected a square matrix, got rows of different lengths") from error
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{name}: expected a matrix of real numbers, got {type(given).__name__} of {matrix.dtype}")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not 0 < matrix.shape[0] <= MAX_VERTICES:
        raise InputError(f"{name}: expected a square matrix of 1 to {MAX_VERTICES:,} rows, got shape {matrix.shape}")
    dense = np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, float)
    for i, j in np.argwhere(~(np.abs(dense) <= MAX_WEIGHT))[:1]:
        raise InputError(f"{name}[{i}, {j}]: expected a number of size at most {MAX_WEIGHT:g}, got {dense[i, j]}")
    return dense


def multiples(matrix: NDArray) -> Multiples:
    """Use the entries' common unit if they have one, as 0.1 and 0.25 do. Otherwise round them to 2⁻⁴⁹ of their sum."""
    exponent = math.frexp(np.abs(matrix).sum())[1] - WHOLE_BITS
    scaled = np.ldexp(matrix, -exponent)
    sizes = np.unique(np.abs(scaled[matrix != 0]))
    if (sizes >= 1).all() and (sizes == np.rint(sizes)).all():
        return Multiples(scaled, 1.0, exponent, 0.0)
    unit = next(_common_units(sizes), 1.0)
    whole = np.rint(scaled / unit)
    remainders = np.abs(scaled - whole * unit).sum()
    return Multiples(whole, unit, exponent, float(remainders * (1 + 1e-6) + ROUNDING * 2.0**WHOLE_BITS))


def _common_units(sizes: NDArray) -> Iterator[float]:
    """Units that divide the sorted `sizes` but for rounding, among the first 10,000 fractions of the smallest."""

    def divide(some: NDArray, units: NDArray) -> NDArray:
        ratios = some / units[:, None]
        return (np.abs(ratios - np.rint(ratios)) <= 4 * ROUNDING * ratios).all(axis=1)

    units = sizes[0] / np.arange(1, 10_001)
    units = units[units >= 1024]  # any finer unit would divide by chance
    for unit in units[divide(sizes[:32], units)][:8]:
        if divide(sizes, unit[None])[0]:
            yield float(unit)
