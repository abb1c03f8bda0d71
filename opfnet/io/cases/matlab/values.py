"""MATLAB's arrays, as far as case files use them: operators, indexing and concatenation.

A value is a two-dimensional array of floats or booleans, one of objects (a cell array), a str, a dict (a struct) or a
function. Whatever MATLAB would reject, or is not covered here, raises ValueError.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opfnet.grid.tables import Array

MAX_CELLS = 50_000_000
EVERY = slice(None)  #: the subscript `:`


def is_cell(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def cell(items: Iterable[Any], shape: tuple[int, ...] = (1, -1)) -> Array:
    return np.fromiter(items, object).reshape(shape)


def matrix(value: Any) -> Array:
    if isinstance(value, str | dict | slice) or is_cell(value) or callable(value):
        kind = {str: "text", np.ndarray: "a cell array", dict: "a struct", slice: "':'"}.get(type(value), "a function")
        raise ValueError(f"expected numbers, got {kind}")
    return value if isinstance(value, np.ndarray) and value.ndim == 2 else np.atleast_2d(value)


def array_of(value: Any) -> Array:
    """Numbers or a cell array."""
    return value if is_cell(value) else matrix(value)


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text in quotes")
    return value


def is_true(value: Any) -> bool:
    return bool(matrix(value).size and matrix(value).all())


def scalar(value: Any) -> float:
    if matrix(value).size != 1:
        raise ValueError(f"expected one number, got {_size(matrix(value))}")
    return float(matrix(value).item())


def binary(operator: str, left: Any, right: Any) -> Array:
    a, b = matrix(left).astype(float, copy=False), matrix(right).astype(float, copy=False)
    if a.size != 1 or b.size != 1:
        if operator == "*" and a.size != 1 and b.size != 1:
            if a.shape[1] != len(b):
                raise ValueError(f"cannot multiply {_size(a)} by {_size(b)}; for element by element, write .*")
            allowed(*a.shape, max(b.shape[1], 1))
            allowed(len(a), b.shape[1])
            return a @ b
        if operator == "^" or (operator == "/" and b.size != 1):
            raise ValueError(f"matrix algebra is not supported; for element by element, write .{operator}")
        if any(m != n and 1 not in (m, n) for m, n in zip(a.shape, b.shape, strict=True)):
            raise ValueError(f"expected equal sizes on both sides of {operator}, got {_size(a)} and {_size(b)}")
        allowed(*np.broadcast_shapes(a.shape, b.shape))
    return OPERATORS[operator.lstrip(".")](a, b)


def span(*ends: Any) -> Array:
    """first:last or first:step:last."""
    first, step, last = (scalar(end) for end in (ends if len(ends) != 2 else (ends[0], 1, ends[1])))
    count = allowed(max((last - first) / step + 1 + 1e-10, 0) // 1 if step else 0)[0]
    return first + step * np.arange(count)[None]


def join(parts: Sequence[Any], axis: int) -> Any:
    """Concatenate, leaving out empty parts."""
    if len(parts) == 1:
        return parts[0]
    if any(isinstance(part, str) or is_cell(part) for part in parts):
        parts = [part for part in parts if not isinstance(part, np.ndarray) or part.size] or [cell([], (0, 0))]
        if not any(map(is_cell, parts)) and (axis or len(parts) == 1):
            allowed(sum(len(text(part)) for part in parts))
            return "".join(parts)
        # Rows of text, too, become cells: case files use them only as lists of names.
        parts = [part if is_cell(part) else cell([part]) for part in parts]
    arrays = [array_of(part) for part in parts]
    filled = [part for part in arrays if part.size] or arrays[:1] or [np.zeros((0, 0))]
    allowed(sum(part.size for part in filled))
    for part in filled:
        if part.shape[1 - axis] != filled[0].shape[1 - axis]:
            noun = "rows" if axis else "columns"
            raise ValueError(f"expected {filled[0].shape[1 - axis]} {noun} as before, got {part.shape[1 - axis]}")
    return np.concatenate(filled, axis)


def pick(value: Any, subscripts: Sequence[Any]) -> Array:
    """value(subscripts)"""
    array = array_of(value)
    if spot := _one_element(array, subscripts):
        return array[spot].copy()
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


def put(value: Any, subscripts: Sequence[Any], new: Any, in_place: bool = False) -> Array:
    """The array after value(subscripts) = new, which may grow it or, where `new` is [], delete rows or columns.

    It is a copy, unless `in_place` allows otherwise.
    """
    array = array_of(value)
    new = cell([new]) if is_cell(array) and isinstance(new, str) else array_of(new)
    if is_cell(array) != is_cell(new) and array.size and new.size:
        raise ValueError("expected cell arrays on both sides of =, or on neither")
    if in_place and new.size == 1 and (spot := _one_element(array, subscripts)):
        array[spot] = new
        return array
    if len(subscripts) == 1:
        if new.shape == (0, 0) and min(array.shape) == 1:
            return put(array, [EVERY, subscripts[0]] if len(array) == 1 else [subscripts[0], EVERY], new)
        if min(array.shape) <= 1:
            return put(array, [1, subscripts[0]] if len(array) <= 1 else [subscripts[0], 1], new, in_place)
        flat = put(array.reshape(-1, 1, order="F"), [subscripts[0], 1], new)
        return flat.reshape(array.shape, order="F")
    if array.shape == (0, 0) and new.size and len(subscripts) == 2:  # a colon takes its length from the right side
        lengths = new.shape if min(new.shape) > 1 or all(each is EVERY for each in subscripts) else (new.size,) * 2
        subscripts = [span(1, n) if each is EVERY else each for each, n in zip(subscripts, lengths, strict=True)]
    rows, columns = _positions(array, subscripts)
    if new.shape == (0, 0) and any(subscript is EVERY for subscript in subscripts):
        return np.delete(array, rows, 0) if subscripts[1] is EVERY else np.delete(array, columns, 1)
    wanted = (len(rows), len(columns))
    if new.size != 1 and [n for n in new.shape if n != 1] != [n for n in wanted if n != 1]:
        raise ValueError(f"expected {wanted[0]}x{wanted[1]} numbers on the right of =, got {_size(new)}")
    shape = allowed(*np.maximum(array.shape, (rows.max(initial=-1) + 1, columns.max(initial=-1) + 1)))
    if not in_place or shape != array.shape:
        kind = new.dtype if is_cell(new) else array.dtype  # a mask stays a mask, whatever is put into it
        old, array = array, np.full(shape, "" if kind.hasobject else 0, kind)
        array[: old.shape[0], : old.shape[1]] = old
    array[np.ix_(rows, columns)] = new if new.size == 1 else new.reshape(wanted)
    return array


def _one_element(array: Array, subscripts: Sequence[Any]) -> tuple[slice, slice] | None:
    """Loops mostly name single elements, which need none of the general checks."""
    if not all(isinstance(each, np.ndarray) and each.size == 1 and each.dtype == float for each in subscripts):
        return None
    index = [each.item() - 1 for each in subscripts]
    if len(index) == 1 and len(array):
        index = list(divmod(index[0], len(array))[::-1])
    if len(index) != 2 or not all(0 <= k < n and k % 1 == 0 for k, n in zip(index, array.shape, strict=True)):
        return None
    row, column = map(int, index)
    return slice(row, row + 1), slice(column, column + 1)


def _positions(array: Array, subscripts: Sequence[Any]) -> list[Array]:
    if len(subscripts) != 2:
        raise ValueError(f"expected one or two subscripts, got {len(subscripts)}")
    positions = []
    for subscript, length in zip(subscripts, array.shape, strict=True):
        index = np.ones(length, bool) if subscript is EVERY else matrix(subscript).ravel(order="F")
        if index.dtype != bool and not ((index >= 1) & (index <= MAX_CELLS) & (index % 1 == 0)).all():
            raise ValueError("expected positive whole numbers as indices")
        positions.append(np.flatnonzero(index) if index.dtype == bool else index.astype(int) - 1)
    allowed(*map(len, positions))
    return positions


def allowed(*shape: float) -> tuple[int, ...]:
    if not (min(shape) >= 0 and max(*shape, math.prod(shape)) <= MAX_CELLS):
        raise ValueError(f"expected an array of 0 to {MAX_CELLS:,} numbers")
    return tuple(int(length) for length in shape)


def _size(array: Array) -> str:
    return "x".join(map(str, array.shape))


OPERATORS: dict[str, np.ufunc] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power, "min": np.fmin, "max": np.fmax,
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal, "~=": np.not_equal,
    "!=": np.not_equal, "&": np.logical_and, "|": np.logical_or, "xor": np.logical_xor, "mod": np.mod, "rem": np.fmod,
    "atan2": np.atan2, "hypot": np.hypot,
}  # fmt: skip
