"""The functions of MATLAB that a case file may call. One with several outputs returns a tuple."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from opfnet.grid.tables import Array
from opfnet.io.cases.matlab.values import (
    EVERY,
    OPERATORS,
    allowed,
    array_of,
    binary,
    cell,
    is_cell,
    is_true,
    join,
    matrix,
    pick,
    scalar,
    text,
)

#: Statements that only show or save something, MATPOWER's among them. Their arguments are not even evaluated.
WITHOUT_EFFECT = frozenset(
    "addpath beep case_info clc clf close diary disp display drawnow echo fflush figure format fprintf hold more "  # noqa: SIM905
    "pause printf printpf puts rundcopf rundcpf runopf runpf save savecase tic toc warning who whos".split()
)
_FORMAT = re.compile(r"(%[-+ 0#]*\d{0,3}(?:\.\d{1,3})?[difeEgGsu]|%%)")


def _dimensions(value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        return (1, len(value)) if value else (0, 0)
    return (1, 1) if isinstance(value, dict) else array_of(value).shape


def _size(value: Any, axis: Any = EVERY) -> Array:
    return pick(np.array([_dimensions(value)], float), [1, axis])


def _lengths(*lengths: Any) -> tuple[int, ...]:
    shape = [float(length) for given in lengths for length in matrix(given).ravel()[:3]] or [1.0]
    rows, columns = shape * 2 if len(shape) == 1 else shape
    return allowed(rows, columns)


def _filled(value: Any, *lengths: Any) -> Array:
    return np.full(_lengths(*lengths), value, object if isinstance(value, str) else None)


def _each(function: Callable[[Array], Array]) -> Callable[[Any], Array]:
    return lambda value: function(matrix(value).astype(float))


def _round(value: Any, digits: Any = 0) -> Array:
    scaled = matrix(value) * np.power(10.0, scalar(digits))
    return np.trunc(scaled + np.copysign(0.5, scaled)) / np.power(10.0, scalar(digits))


def _along(value: Any, dimension: Any = None) -> tuple[Array, int]:
    """An array, and the axis that MATLAB works along: by default the first that is longer than 1."""
    array = matrix(value)
    if dimension is not None:
        if scalar(dimension) not in (1, 2):
            raise ValueError("expected the dimension 1 or 2")
        return array, int(scalar(dimension)) - 1
    return array.reshape(0, 1) if array.shape == (0, 0) else array, int(len(array) == 1)


def _reduced(function: Callable[..., Array], value: Any, dimension: Any = None) -> Array:
    array, axis = _along(value, dimension)
    return function(array.astype(float), axis=axis, keepdims=True)


def _extreme(name: str, value: Any, other: Any = None, dimension: Any = None) -> Any:
    if other is not None and dimension is None:
        return binary(name, value, other)
    if not matrix(value).size:
        return np.zeros((0, 0)), np.zeros((0, 0))
    extreme = _reduced(OPERATORS[name].reduce, value, dimension)
    return extreme, _reduced(np.argmax, matrix(value) == extreme, dimension) + 1.0


def _like(vector: Array, *models: Any) -> Array:
    """A row if the models are rows, else a column."""
    return vector[None] if all(len(array_of(model)) == 1 for model in models) else vector[:, None]


def _find(value: Any, most: Any = np.inf, side: Any = "first") -> Array:
    found = np.flatnonzero(matrix(value).T) + 1.0
    place = np.arange(len(found))[:: -1 if text(side) == "last" else 1]
    return _like(found[place < scalar(most)], value)


def _find_subscripts(value: Any) -> tuple[Array, ...]:
    return tuple(_like(index + 1.0, value) for index in np.nonzero(matrix(value).T)[::-1])


def _sort(value: Any, direction: Any = "ascend") -> tuple[Array, Array]:
    array, axis = _along(value)
    order = np.argsort(array * (-1.0 if text(direction) == "descend" else 1.0), axis, kind="stable")
    return np.take_along_axis(array, order, axis), order + 1.0


def _sort_rows(value: Any, columns: Any = None) -> tuple[Array, Array]:
    keys = matrix(value) if columns is None else pick(value, [EVERY, abs(matrix(columns))]) * np.sign(columns).ravel()
    order = np.lexsort(keys.T[::-1])
    return matrix(value)[order], order[:, None] + 1.0


def _set(function: Callable[..., Array], a: Any, b: Any) -> Array:
    models = [a] if function is np.setdiff1d else [each for each in (a, b) if matrix(each).size]
    return _like(function(matrix(a), matrix(b)), *models)


def _items(value: Any) -> Array:
    return cell([value]) if isinstance(value, str) else array_of(value)


def _is_member(value: Any, pool: Any, mode: Any = None) -> tuple[Array, Array]:
    if mode is None:
        shape, (keys, known) = _items(value).shape, (_items(each).ravel("F").tolist() for each in (value, pool))
    elif text(mode) == "rows":
        shape, (keys, known) = (len(matrix(value)), 1), (list(map(tuple, matrix(x).tolist())) for x in (value, pool))
    else:
        raise TypeError
    first = {key: k + 1.0 for k, key in reversed(list(enumerate(known)))}
    places = np.reshape([first.get(key, 0.0) for key in keys], shape, order="F")
    return places > 0, places


def _is_equal(a: Any, b: Any) -> Array:
    return matrix(np.array_equal(a if isinstance(a, str) else matrix(a), b if isinstance(b, str) else matrix(b)))


def _repeat(value: Any, *lengths: Any) -> Array:
    allowed(*np.multiply(_lengths(*lengths), array_of(value).shape))
    return np.tile(array_of(value), _lengths(*lengths))


def _reshape(value: Any, *lengths: Any) -> Array:
    shape = [int(length) for given in lengths for length in (matrix(given).ravel() if matrix(given).size else [-1])]
    rows, columns = shape
    return array_of(value).reshape((rows, columns), order="F")


def _on_texts(function: Callable[..., Any], kind: type, *texts: Any) -> Any:
    """Apply to texts, or to the elements of cell arrays of them."""
    if not any(map(is_cell, texts)):
        return function(*texts) if kind is object else matrix(function(*texts))
    allowed(*np.broadcast_shapes(*(_items(each).shape for each in texts)))
    return np.frompyfunc(function, len(texts), 1)(*map(_items, texts)).astype(kind)


def _same_text(fold: Callable[[str], str], a: Any, b: Any) -> bool:
    return isinstance(a, str) and isinstance(b, str) and fold(a) == fold(b)


def _strcat(*parts: Any) -> Any:
    parts = tuple(part.rstrip() if isinstance(part, str) else part for part in parts)
    return _on_texts(lambda *texts: join(texts, 1), object, *parts)


def _num2str(value: Any, form: Any = None) -> str:
    if form is not None:
        return _sprintf(form, value)
    if isinstance(value, str):
        return value
    number = scalar(value)
    digits = len(f"{abs(number) // 1:.0f}") + 4
    return f"{number:.{digits}g}"


def _sprintf(form: Any, *arguments: Any) -> str:
    """The format is used again until the arguments are spent."""
    items = [item for each in arguments for item in ([each] if isinstance(each, str) else matrix(each).ravel("F"))]
    pieces = _FORMAT.split(text(form).replace("\\n", "\n").replace("\\t", "\t"))
    fields = sum(piece != "%%" for piece in pieces[1::2])
    allowed(1000 + len(form) + max((len(item) for item in items if isinstance(item, str)), default=0), len(items))
    out, used = [], 0
    for k, piece in cycle(enumerate(pieces)):
        if k % 2 == 0 or piece == "%%":
            out.append("%" if k % 2 else piece)
        elif used == len(items):
            break
        else:
            whole = not isinstance(items[used], str) and items[used] % 1 == 0
            out.append((piece[:-1] + "g" if piece[-1] in "diu" and not whole else piece) % items[used])
            used += 1
        if k == len(pieces) - 1 and (used == len(items) or not fields):
            break
    return "".join(out)


def _char(value: Any) -> Any:
    if isinstance(value, str) or is_cell(value):
        return value
    codes = matrix(value).ravel()
    if not ((codes >= 0) & (codes <= 0x10FFFF)).all():
        raise ValueError("expected character codes")
    return "".join(map(chr, codes.astype(int)))


def _struct(*pairs: Any) -> dict[str, Any]:
    if len(pairs) % 2 or any(is_cell(value) and value.size != 1 for value in pairs[1::2]):
        raise ValueError("expected struct(name, value, ...); arrays of structs are not supported")
    return {
        text(key): each.item() if is_cell(each) else each for key, each in zip(pairs[::2], pairs[1::2], strict=True)
    }


def _without_fields(struct: Any, names: Any) -> dict[str, Any]:
    dropped = set(map(text, _items(names).flat))
    if not isinstance(struct, dict) or not dropped <= struct.keys():
        raise ValueError(f"expected a struct with the fields {', '.join(sorted(dropped))}")
    return {name: value for name, value in struct.items() if name not in dropped}


def _mapped(function: Any, array: Any, option: Any = "UniformOutput", uniform: Any = True) -> Array:
    """cellfun and arrayfun"""
    if text(option).lower() != "uniformoutput":
        raise TypeError
    shape = array_of(array).shape
    results = [function(item if is_cell(array) else matrix(item)) for item in array.flat]
    return np.reshape([matrix(each).item() for each in results], shape) if is_true(uniform) else cell(results, shape)


def _error(*message: Any) -> None:
    raise ValueError(f"the file stops with an error: {' '.join(part for part in message if isinstance(part, str))!r}")


def _assert(condition: Any, *message: Any) -> tuple[()]:
    if not is_true(condition):
        _error(*message or ["assertion failed"])
    return ()


def _of_size(measure: Callable[[tuple[int, ...]], Any]) -> Callable[[Any], Array]:
    return lambda value: matrix(measure(_dimensions(value)))


_ELEMENTWISE = "abs acos asin atan ceil cos deg2rad exp floor isfinite isinf isnan log log10 rad2deg sign sin sqrt tan"
_CONSTANTS = {"Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan, "pi": np.pi, "eps": 2.0**-52}
_FILLERS = {"zeros": 0.0, "ones": 1.0, "true": True, "false": False, "cell": ""}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _each(getattr(np, name)) for name in _ELEMENTWISE.split()},
    **{name: partial(_filled, value) for name, value in (_CONSTANTS | _FILLERS).items()},
    **{name: partial(_reduced, getattr(np, name)) for name in ("sum", "prod", "any", "all")},
    **{name: partial(_extreme, name) for name in ("min", "max")},
    **{name: partial(binary, name) for name in ("mod", "rem", "atan2", "hypot", "xor")},
    **{name: partial(binary, sign) for name, sign in (("and", "&"), ("or", "|"), ("power", ".^"))},
    **{name: partial(_set, getattr(np, f"{name}1d")) for name in ("setdiff", "intersect", "union")},
    "unique": lambda value: _like(np.unique(matrix(value)), value),
    "sind": _each(lambda angle: np.sin(np.radians(angle))),
    "cosd": _each(lambda angle: np.cos(np.radians(angle))),
    "tand": _each(lambda angle: np.tan(np.radians(angle))),
    "acosd": _each(lambda value: np.degrees(np.acos(value))),
    "fix": _each(np.trunc),
    "not": _each(np.logical_not),
    "logical": _each(lambda array: array != 0),
    "double": _each(np.copy),
    "round": _round,
    "mean": partial(_reduced, lambda array, axis, keepdims: array.sum(axis, keepdims=keepdims) / array.shape[axis]),
    "cumsum": lambda value, dimension=None: np.cumsum(*_along(value, dimension), dtype=float),
    "nnz": lambda value: matrix(float(np.count_nonzero(matrix(value)))),
    "linspace": lambda first, last, n=100: np.linspace(scalar(first), scalar(last), allowed(scalar(n))[0])[None],
    "find": _find,
    "sort": _sort,
    "sortrows": _sort_rows,
    "ismember": _is_member,
    "isequal": _is_equal,
    "size": _size,
    "length": _of_size(lambda shape: float(max(shape) if min(shape) else 0)),
    "numel": _of_size(lambda shape: float(np.prod(shape))),
    "isempty": _of_size(lambda shape: not min(shape)),
    "repmat": _repeat,
    "reshape": _reshape,
    "transpose": lambda value: array_of(value).T,
    "horzcat": lambda *parts: join(parts, 1),
    "vertcat": lambda *parts: join(parts, 0),
    "deal": lambda *parts: parts,
    "struct": _struct,
    "isfield": lambda struct, name: matrix(isinstance(struct, dict) and text(name) in struct),
    "rmfield": _without_fields,
    "cellfun": _mapped,
    "arrayfun": _mapped,
    "num2cell": lambda value: cell(map(matrix, matrix(value).flat), matrix(value).shape),
    "cellstr": _items,
    "char": _char,
    "num2str": _num2str,
    "sprintf": _sprintf,
    "strcat": _strcat,
    "fullfile": lambda *parts: "/".join(map(text, parts)),
    "strcmp": partial(_on_texts, partial(_same_text, str), bool),
    "strcmpi": partial(_on_texts, partial(_same_text, str.lower), bool),
    "contains": partial(_on_texts, lambda whole, part: text(part) in text(whole), bool),
    "strtrim": partial(_on_texts, str.strip, object),
    "upper": partial(_on_texts, str.upper, object),
    "lower": partial(_on_texts, str.lower, object),
    "error": _error,
    "assert": _assert,
}
#: Functions whose first output is another when more are asked for.
WITH_SEVERAL_OUTPUTS: dict[str, Callable[..., Any]] = {
    "size": lambda value: tuple(matrix(float(length)) for length in _dimensions(value)),
    "find": _find_subscripts,
}
