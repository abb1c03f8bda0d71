"""A mixed-integer linear programme as plain data, and a way to write one in whole arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from opfnet.grid.tables import Array

ABSENT = -1  #: in an array of columns, a variable that does not exist and counts as 0
Term = tuple[Any, Array]  #: coefficients, and the columns that they multiply


@dataclass(frozen=True, eq=False)
class Mip:
    """Minimise cost @ x + offset over row_lower <= matrix @ x <= row_upper, lower <= x <= upper, x[integer] whole."""

    cost: Array
    matrix: sparse.csr_array
    row_lower: Array
    row_upper: Array
    lower: Array
    upper: Array
    integer: Array
    offset: float
    columns: dict[str, Array]  #: of each kind of variable, with periods on the last axis; -1 where there is none

    def values(self, name: str, x: Array) -> Array:
        """One kind of variable of a solution."""
        return np.append(x, 0.0)[self.columns[name]]

    def with_rows(self, matrix: sparse.csr_array, lower: Array, upper: Array) -> Mip:
        sides = np.r_[self.row_lower, lower], np.r_[self.row_upper, upper]
        return replace(self, matrix=sparse.vstack([self.matrix, matrix], "csr"), row_lower=sides[0], row_upper=sides[1])

    def with_soft_rows(self, matrix: sparse.csr_array, lower: Array, price: float) -> Mip:
        """Rows that may fall short of `lower` at a price, by new variables after the others."""
        n, empty = len(lower), sparse.csr_array((len(self.row_lower), len(lower)))
        more: dict[str, Any] = {"cost": price, "lower": 0.0, "upper": np.inf, "integer": False}
        more = {name: np.r_[getattr(self, name), np.full(n, value)] for name, value in more.items()}
        wider = replace(self, matrix=sparse.hstack([self.matrix, empty], "csr"), **more)
        return wider.with_rows(sparse.hstack([matrix, sparse.eye_array(n)], "csr"), lower, np.full(n, np.inf))


class Builder:
    def __init__(self) -> None:
        self.columns: dict[str, Array] = {}
        self._variables: list[Array] = []
        self._sides: list[Array] = []
        self._entries: list[tuple[Array, Array, Array]] = []
        self._n_columns = self._n_rows = 0

    def add(
        self, name: str, where: Array, cost: Any = 0, lower: Any = 0, upper: Any = np.inf, integer: Any = False
    ) -> Array:
        """A variable wherever `where` holds. Return their columns, in its shape."""
        self.columns[name] = _numbered(where, self._n_columns)
        self._variables.append(_picked(where, cost, lower, upper, integer))
        self._n_columns += self._variables[-1].shape[1]
        return self.columns[name]

    def require(self, where: Array, *terms: Term, lower: Any = -np.inf, upper: Any = 0) -> None:
        """A row wherever `where` holds. A term is summed over the leading axes that it has beyond those of `where`."""
        rows = _numbered(where, self._n_rows)
        self._sides.append(_picked(where, lower, upper))
        self._n_rows += self._sides[-1].shape[1]
        for coefficient, columns in terms:
            kept = where & (columns != ABSENT) & (coefficient != 0)
            row, column, value = _picked(kept, rows, columns, coefficient)
            self._entries.append((row, column, value))

    def build(self, offset: float = 0.0) -> Mip:
        cost, lower, upper, integer = np.hstack(self._variables)
        row, column, value = map(np.concatenate, zip(*self._entries, strict=True))
        at = row.astype(np.int32), column.astype(np.int32)
        matrix = sparse.csr_array((value, at), shape=(self._n_rows, self._n_columns))
        matrix.data[np.abs(matrix.data) < 1e-9] = 0
        matrix.eliminate_zeros()
        row_lower, row_upper = np.hstack(self._sides)
        return Mip(cost, matrix, row_lower, row_upper, lower, upper, integer > 0, offset, self.columns)


def shifted(columns: Array, lag: Any) -> Array:
    """The columns of `lag` periods earlier. An array of lags makes a new first axis."""
    periods = columns.shape[-1]
    source = np.arange(periods) - np.asarray(lag)[..., None]
    padded = np.concatenate([columns, np.full((*columns.shape[:-1], 1), ABSENT)], axis=-1)
    taken = padded[..., np.where((source >= 0) & (source < periods), source, periods)]
    return np.moveaxis(taken, -2, 0) if np.ndim(lag) else taken


def _numbered(where: Array, first: int) -> Array:
    return np.where(where, first - 1 + np.cumsum(where).reshape(where.shape), ABSENT)


def _picked(where: Array, *values: Any) -> Array:
    """(values, true entries of `where`)."""
    spread = np.empty((len(values), *where.shape))
    for k, value in enumerate(values):
        spread[k] = value
    return spread.reshape(len(values), -1).compress(where.ravel(), axis=1)
