"""New and changed rows of a case's tables, given as users know them: by id or name, and never by position."""

from __future__ import annotations

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from opfnet.grid.columns import Array, Column, Label, Table
from opfnet.grid.groups import with_members
from opfnet.grid.limit_tables import Groups, Weighted
from opfnet.support.errors import InputError

#: Words for several columns at once, with the share of the value that each gets.
SHORTHANDS = {
    "rating": {"rating_from": 1.0, "rating_to": 1.0},
    "b": {"b_from": 0.5, "b_to": 0.5},
}
COST_TERMS = {"cost_constant": 0, "cost_linear": 1, "cost_quadratic": 2}
#: A cost is a polynomial or a curve, so giving one takes the other away.
ALTERNATIVES = {"cost": "cost_points", "cost_points": "cost", "q_cost": "q_cost_points", "q_cost_points": "q_cost"}


def edited(tables: Mapping[str, Table], name: str, keys: Any, given: dict[str, Any]) -> Table:
    table = tables[name]
    rows = np.arange(len(table)) if keys is None else np.atleast_1d(table.rows_of(keys))
    if not given:
        raise InputError(f"expected a column of the {name} to change, got none")
    if len(np.unique(rows)) < len(rows):
        raise InputError(f"expected each {table.noun} once, got {table.id[np.bincount(rows).argmax()]} more often")
    return _with_values(table, rows, _columns(tables, name, rows, given))


def extended(tables: Mapping[str, Table], name: str, ids: Any, given: dict[str, Any]) -> Table:
    table, specs = tables[name], tables[name].specs()
    ids = _new_ids(table, ids, given)
    rows = len(table) + np.arange(len(ids))
    columns = _columns(tables, name, rows, given) | {"id": ids}
    if missing := [column for column, spec in specs.items() if spec.default is None and column not in columns]:
        raise InputError(f"a new {table.noun} needs {', '.join(missing)}")
    defaults = {column: _for_rows(column, spec.default, spec, len(ids)) for column, spec in specs.items()}
    return _with_values(table, rows, defaults | columns)


def _new_ids(table: Table, ids: Any, given: dict[str, Any]) -> Array:
    """Those given, or else the next free numbers: as many as a column of single values has entries."""
    if ids is not None:
        ids = np.atleast_1d(np.array(ids, object))
        for id_ in ids[np.isin(ids.astype(str), table.id.astype(str))]:
            raise InputError(f"expected a new id, but there is a {table.noun} {id_} already")
        if len(set(ids.astype(str))) < len(ids):
            raise InputError(f"expected a different id for each new {table.noun}, got {ids.tolist()}")
        return ids
    specs = table.specs()
    single = (value for column, value in given.items() if column not in specs or specs[column].ndim == 1)
    n = max((np.size(value) for value in single), default=1)
    last = max((int(id_) for id_ in table.id.astype(str).tolist() if id_.isdecimal()), default=0)
    return last + 1 + np.arange(n)


def _columns(tables: Mapping[str, Table], name: str, rows: Array, given: dict[str, Any]) -> dict[str, Array]:
    """For each column that changes, its entries in `rows`."""
    table, specs = tables[name], tables[name].specs()
    words = [word for word, parts in SHORTHANDS.items() if parts.keys() <= specs.keys()]
    known = [*specs, *words, *(COST_TERMS if "cost" in specs else ())]
    given = _weights_apart(table.weighted, given) if isinstance(table, Weighted) else given
    columns: dict[str, Array] = {}
    for word in sorted(given, key=lambda word: word in COST_TERMS):
        if word not in known or word == "id":
            hint = " or ".join(get_close_matches(word, known[1:], 2)) or ", ".join(known[1:])
            raise InputError(f"expected a column of the {name}, such as {hint}, got {word}=")
        spec = specs.get(word, Column(None, float, 1, None, False))
        value = _in_order(table, rows, given[word])
        value = value if spec.rows_in is None else _rows_in(tables[spec.rows_in], value)
        values = _for_rows(word, value, spec, len(rows))
        if word in COST_TERMS:
            columns["cost"] = columns["cost"] if "cost" in columns else _present_cost(table, rows)
            columns["cost"][:, COST_TERMS[word]] = values
            continue
        for column, share in SHORTHANDS.get(word, {word: None}).items():
            if column in columns:
                raise InputError(f"expected one value of {column}, got it twice: by {', '.join(given)}")
            columns[column] = values if share is None else share * values
    for column in ALTERNATIVES.keys() & columns.keys():
        other = ALTERNATIVES[column]
        columns.setdefault(other, _for_rows(other, specs[other].default, specs[other], len(rows)))
    if isinstance(table, Weighted):
        return _with_weights(table, rows, columns)
    if isinstance(table, Groups):
        return with_members(tables, table.noun, columns, int(np.sum(rows >= len(table))))
    return columns


def _weights_apart(weighted: dict[str, str], given: dict[str, Any]) -> dict[str, Any]:
    """Members may come with their weights: as a dict or a Series by id, or as a list of these with one for each row."""
    given = dict(given)
    for members, weights in weighted.items():
        value: Any = given.get(members)
        each = value if isinstance(value, list) else [value]
        if each and all(hasattr(entry, "items") for entry in each):
            if weights in given:
                raise InputError(f"expected the weights of {members} once, got them with the ids and as {weights}=")
            given[members] = [[key for key, _ in entry.items()] for entry in each]
            given[weights] = [[weight for _, weight in entry.items()] for entry in each]
    return given


def _with_weights(table: Weighted, rows: Array, columns: dict[str, Array]) -> dict[str, Array]:
    """New members weigh 1. Weights are fitted here, as too few would pass for zeros once padded to other rows."""
    for name, weights in table.weighted.items():
        if name in columns:
            columns[weights] = table.fitted(name, columns[name], columns.get(weights, np.ones((1, 1))))
        elif weights in columns:
            members = np.pad(getattr(table, name), ((0, len(rows)), (0, 0)), constant_values=-1)[rows]
            width = (members >= 0).sum(axis=1).max(initial=0)
            columns[weights] = table.fitted(name, members[:, :width], columns[weights])
    return columns


def _in_order(table: Table, rows: Array, value: Any) -> Any:
    """A Series whose labels are those of the changed rows is matched by them."""
    if hasattr(value, "to_frame") and rows.max(initial=-1) < len(table):
        found = [table.find(label) for label in value.index]
        if set(found) == set(rows.tolist()):
            return value.to_numpy()[[found.index(row) for row in rows]]
    return value


def _rows_in(table: Table, keys: Any) -> Any:
    if np.iterable(keys) and not isinstance(keys, str):
        return [_rows_in(table, key) for key in keys]
    return -1 if keys is None else int(table.rows_of(keys))


def _present_cost(table: Table, rows: Array) -> Array:
    cost = table.columns()["cost"]
    return np.vstack([cost, np.zeros((len(rows), cost.shape[1]))])[rows]


def _for_rows(name: str, value: Any, spec: Column, n: int) -> Array:
    """One entry for all rows, or one for each."""
    if value is None:
        if spec.default is None:
            return np.zeros((n,) + (0,) * (spec.ndim - 1))
        value = spec.default
    try:
        if spec.ndim > 1 and isinstance(value, list) and value and np.ndim(value[0]) == spec.ndim - 1:
            value = np.concatenate(padded([np.array([entry]) for entry in value], spec))
        values = np.asarray(value, object if spec.dtype is Label else None)
        if spec.dtype in (int, bool) and not np.all(values.astype(spec.dtype) == values):
            raise ValueError("each must be True or False" if spec.dtype is bool else "each must be a whole number")
        values = values if spec.dtype is Label else values.astype(spec.dtype)
        entry = values.shape[max(values.ndim - spec.ndim + 1, 0) :]
        return np.broadcast_to(values, (n, *(1,) * (spec.ndim - 1 - len(entry)), *entry)).copy()
    except (TypeError, ValueError) as error:
        expected = f"one value or one for each of {n} rows" if n > 1 else "one value"
        raise InputError(f"{name}: expected {expected}, got {str(value)[:60]} ({error})") from error


def _with_values(table: Table, rows: Array, changes: dict[str, Array]) -> Table:
    """Rows past the end are new."""
    n, columns = max(len(table), rows.max(initial=-1) + 1), {}
    for name, values in changes.items():
        spec = table.specs()[name]
        old, values = padded([getattr(table, name), values], spec)
        column = np.empty((n, *old.shape[1:]), object if spec.dtype in (Label, str) else old.dtype)
        column[: len(old)], column[rows] = old, values
        columns[name] = column
    return table.replace(**columns)


def padded(parts: list[Array], spec: Column) -> list[Array]:
    """All as wide as the widest."""
    if spec.ndim == 1:
        return parts
    width, filler = max(part.shape[1] for part in parts), np.nan if spec.ndim == 3 else -1 if spec.rows_in else 0
    parts = [part if spec.rows_in else part.astype(float) for part in parts]
    widths = [[(0, 0), (0, width - part.shape[1]), (0, 0)][: spec.ndim] for part in parts]
    return [np.pad(part, pads, constant_values=filler) for part, pads in zip(parts, widths, strict=True)]
