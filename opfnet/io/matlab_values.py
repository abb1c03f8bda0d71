"""MATLAB's arrays, as far as case files use them: operators, functions, indexing and concatenation.

A value is a two-dimensional array of floats or booleans, a str, a list (cell array) or a dict (struct).
None is ever changed in place. Whatever MATLAB would reject, or is not covered here, raises ValueError.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opfnet.grid.tables import Array

MAX_CELLS = 50_000_000
EVERY = slice(None)  #: the subscript `:`


def matrix(value: Any) -> Array:
    if isinstance(value, str | list | dict | slice):
        kind = {str: "text", list: "a cell array", dict: "a struct", slice: "':'"}[type(value)]
        raise ValueError(f"expected numbers, got {kind}")
    return np.atleast_2d(value)


def scalar(value: Any) -> float:
    if matrix(value).size != 1:
        raise ValueError(f"expected one number, got {_size(matrix(value))}")
    return float(matrix(value).item())


def binary(operator: str, left: Any, right: Any) -> Array:
    a, b = matrix(left).astype(float), matrix(right).astype(float)
    if not {"*": a.size == 1 or b.size == 1, "/": b.size == 1, "^": a.size == b.size == 1}.get(operator, True):
        raise ValueError(f"matrix algebra is not supported; for element by element, write .{operator}")
    if any(m != n and 1 not in (m, n) for m, n in zip(a.shape, b.shape, strict=True)):
        raise ValueError(f"expected equal sizes on both sides of {operator}, got {_size(a)} and {_size(b)}")
    _allowed(*np.broadcast_shapes(a.shape, b.shape))
    return _OPERATORS[operator.lstrip(".")](a, b)


def span(*ends: Any) -> Array:
    """first:last or first:step:last."""
    first, step, last = (scalar(end) for end in (ends if len(ends) != 2 else (ends[0], 1, ends[1])))
    count = _allowed(max((last - first) / step + 1 + 1e-10, 0) // 1 if step else 0)[0]
    return first + step * np.arange(count)[None]


def join(parts: Sequence[Any], axis: int) -> Any:
    """Concatenate, leaving out empty parts."""
    if parts and all(isinstance(part, list) for part in parts):
        _allowed(sum(map(len, parts)))
        return [item for part in parts for item in part]
    if len(parts) == 1:
        return parts[0]
    filled = [part for part in map(matrix, parts) if part.size] or [np.zeros((0, 0))]
    _allowed(sum(part.size for part in filled))
    for part in filled:
        if part.shape[1 - axis] != filled[0].shape[1 - axis]:
            noun = "rows" if axis else "columns"
            raise ValueError(f"expected {filled[0].shape[1 - axis]} {noun} as before, got {part.shape[1 - axis]}")
    return np.concatenate(filled, axis)


def pick(value: Any, subscripts: Sequence[Any]) -> Array:
    """value(subscripts)"""
    array = matrix(value)
    if len(subscripts) == 1:
        picked = pick(array.reshape(-1, 1, order="F"), [subscripts[0], 1])
        if subscripts[0] is EVERY:
            return picked
        if 1 in array.shape and array.size != 1:
            return picked.T if len(array) == 1 else picked
        shape = matrix(subscripts[0]).shape
        return picked.reshape(shape, order="F") if matrix(subscripts[0]).dtype != bool else picked
    rows, columns = _positions(array, subscripts)
    if rows.max(initial=-1) >= array.shape[0] or columns.max(initial=-1) >= array.shape[1]:
        raise ValueError(f"an index is outside the {_size(array)} array")
    return array[np.ix_(rows, columns)]


def put(value: Any, subscripts: Sequence[Any], new: Any) -> Array:
    """A copy after value(subscripts) = new, which may grow it or, where `new` is [], delete rows or columns."""
    array, new = matrix(value), matrix(new)
    if len(subscripts) == 1:
        if new.shape == (0, 0) and min(array.shape) == 1:
            return put(array, [EVERY, subscripts[0]] if len(array) == 1 else [subscripts[0], EVERY], new)
        if min(array.shape) <= 1:
            return put(array, [1, subscripts[0]] if len(array) <= 1 else [subscripts[0], 1], new)
        flat = put(array.reshape(-1, 1, order="F"), [subscripts[0], 1], new)
        return flat.reshape(array.shape, order="F")
    rows, columns = _positions(array, subscripts)
    if new.shape == (0, 0) and any(subscript is EVERY for subscript in subscripts):
        return np.delete(array, rows, 0) if subscripts[1] is EVERY else np.delete(array, columns, 1)
    wanted = (len(rows), len(columns))
    if new.size != 1 and [n for n in new.shape if n != 1] != [n for n in wanted if n != 1]:
        raise ValueError(f"expected {wanted[0]}x{wanted[1]} numbers on the right of =, got {_size(new)}")
    grown = np.zeros(_allowed(*np.maximum(array.shape, (rows.max(initial=-1) + 1, columns.max(initial=-1) + 1))))
    grown[: array.shape[0], : array.shape[1]] = array
    grown[np.ix_(rows, columns)] = new if new.size == 1 else new.reshape(wanted)
    return grown.astype(np.result_type(array, new), copy=False)


def _positions(array: Array, subscripts: Sequence[Any]) -> list[Array]:
    if len(subscripts) != 2:
        raise ValueError(f"expected one or two subscripts, got {len(subscripts)}")
    positions = []
    for subscript, length in zip(subscripts, array.shape, strict=True):
        index = np.ones(length, bool) if subscript is EVERY else matrix(subscript).ravel(order="F")
        if index.dtype != bool and not ((index >= 1) & (index <= MAX_CELLS) & (index % 1 == 0)).all():
            raise ValueError("expected positive whole numbers as indices")
        positions.append(np.flatnonzero(index) if index.dtype == bool else index.astype(int) - 1)
    _allowed(*map(len, positions))
    return positions


def _allowed(*shape: float) -> tuple[int, ...]:
    if not (min(shape) >= 0 and max(*shape, math.prod(shape)) <= MAX_CELLS):
        raise ValueError(f"expected an array of 0 to {MAX_CELLS:,} numbers")
    return tuple(int(length) for length in shape)


def _size(array: Array) -> str:
    return "x".join(map(str, array.shape))


def _filled(value: float, *lengths: Any) -> Array:
    shape = [float(length) for given in lengths for length in matrix(given).ravel()[:3]] or [1.0]
    rows, columns = shape * 2 if len(shape) == 1 else shape
    return np.full(_allowed(rows, columns), value)


def _each(function: Callable[[Array], Array]) -> Callable[[Any], Array]:
    return lambda value: function(matrix(value).astype(float))


def _reduced(function: Callable[..., Array], value: Any) -> Array:
    array = matrix(value)
    return function(array, axis=int(len(array) == 1), keepdims=True)


def _extreme(name: str, value: Any, other: Any = None) -> Array:
    return _reduced(_OPERATORS[name].reduce, value) if other is None else binary(name, value, other)


def _find(value: Any) -> Array:
    found = np.flatnonzero(matrix(value).T)[:, None] + 1.0
    return found.T if len(matrix(value)) == 1 else found


def _shape(value: Any, axis: Any = EVERY) -> Array:
    return pick(np.array([matrix(value).shape], float), [1, axis])


def _repeat(value: Any, rows: Any, columns: Any) -> Array:
    counts = _allowed(scalar(rows), scalar(columns))
    _allowed(*np.multiply(counts, matrix(value).shape))
    return np.tile(matrix(value), counts)


_OPERATORS: dict[str, np.ufunc] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power, "min": np.fmin, "max": np.fmax,
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal, "~=": np.not_equal,
    "&": np.logical_and, "&&": np.logical_and, "|": np.logical_or, "||": np.logical_or,
}  # fmt: skip
_ELEMENTWISE = "abs acos asin atan ceil cos exp floor isinf isnan log log10 sign sin sqrt tan"
_CONSTANTS = {"Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan, "pi": np.pi, "eps": 2.0**-52}
_FILLERS = {"zeros": 0.0, "ones": 1.0, "true": True, "false": False}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _each(getattr(np, name)) for name in _ELEMENTWISE.split()},
    **{name: partial(_filled, value) for name, value in (_CONSTANTS | _FILLERS).items()},
    **{name: partial(_reduced, getattr(np, name)) for name in ("sum", "any", "all")},
    **{name: partial(_extreme, name) for name in ("min", "max")},
    "round": _each(lambda array: np.trunc(array + np.copysign(0.5, array))),
    "find": _find,
    "size": _shape,
    "length": lambda value: matrix(float(max(matrix(value).shape) if matrix(value).size else 0)),
    "numel": lambda value: matrix(float(matrix(value).size)),
    "repmat": _repeat,
}
