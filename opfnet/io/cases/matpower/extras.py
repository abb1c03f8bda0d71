"""The field mpc.opfnet: each column of a case that MATPOWER's tables do not give back as it is.

`mpc.opfnet.TABLE.COLUMN` holds the case's own values. `mpc.opfnet.plain.TABLE.COLUMN` holds what the tables gave when
the file was written, unless that is the column's default. So a later edit of the tables is seen, and never overruled.
`mpc.opfnet.rows.TABLE` counts the table's rows and has a checksum of their buses, by which moved rows are seen.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.columns import Array, Column, Label, Table
from opfnet.grid.editing import padded
from opfnet.grid.tables import TABLES
from opfnet.grid.validation import refuse
from opfnet.io.cases.matlab.values import text
from opfnet.support.errors import InputError, require_choice

FIELD = "opfnet"
VERSION = 2  #: 1 had no reserves, emission caps, constraints or soft limits
_KEYS = {
    "buses": ["id"],
    "generators": ["bus"],
    "branches": ["bus_from", "bus_to"],
    "dc_lines": ["bus_from", "bus_to"],
    "interfaces": ["id"],
}
_WAY_OUT = f"to read the tables alone, as MATPOWER does, add mpc = rmfield(mpc, '{FIELD}')"


def beyond(case: Case, plain: Case) -> dict[str, Any]:
    """What turns `plain`, which the tables alone give, into `case`. Empty if they are the same."""
    own: dict[str, Any] = {"objective": case.objective} if case.objective != plain.objective else {}
    given: dict[str, Any] = {}
    for name, table in case.tables().items():
        for column, spec in table.specs().items() if len(table) else ():
            ours, theirs = getattr(table, column), getattr(getattr(plain, name), column)
            if ours.shape != theirs.shape or _unequal(ours, theirs, spec).any():
                own.setdefault(name, {})[column] = _stored(ours, spec)
                if name in _KEYS and _unequal(theirs, _default(column, spec, len(theirs)), spec).any():
                    given.setdefault(name, {})[column] = _stored(theirs, spec)
    rows = {name: _fingerprint(getattr(plain, name), name, len(getattr(plain, name))) for name in _KEYS}
    return own and {"version": VERSION, **own, "plain": given, "rows": rows}


def restored(plain: Case, extras: Any) -> Case:
    """Rows that were appended to the tables since stay as the tables have them."""
    try:
        if (version := np.ravel(extras["version"]).tolist()) not in ([1], [VERSION]):
            raise InputError(f"expected version {VERSION} or earlier, got {version[0]}: a newer opfnet wrote this file")
        counts = {name: _rows_written(getattr(plain, name), name, extras["rows"][name]) for name in _KEYS}
        parts: dict[str, Any] = {}
        for name in TABLES.keys() & extras.keys():
            table, own = getattr(plain, name), extras[name]
            if name in _KEYS:
                parts[name] = _merged(table, counts[name], own, extras.get("plain", {}).get(name, {}))
            elif len(table):
                raise InputError(f"expected {name} either here or in mpc.{name}, got both")
            else:
                n = np.size(own["id"])
                parts[name] = table.replace(**dict.fromkeys(table.specs()) | _loaded(own, table, n))
        objective = require_choice("objective", extras.get("objective", "cost"), ("cost", "losses"))
    except InputError as error:
        raise InputError(f"mpc.{FIELD}: {error}; {_WAY_OUT}") from error
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"mpc.{FIELD}: expected it as write_case wrote it ({error!r:.80}); {_WAY_OUT}") from error
    return plain.replace(**parts, objective=objective)


def _fingerprint(table: Table, name: str, n: int) -> Array:
    keys = " ".join(str(key) for column in _KEYS[name] for key in getattr(table, column)[:n].tolist())
    return np.array([[n, zlib.crc32(keys.encode())]])


def _rows_written(table: Table, name: str, fingerprint: Array) -> int:
    n = int(fingerprint[0, 0])
    if not 0 <= n <= len(table) or not np.array_equal(_fingerprint(table, name, n), fingerprint):
        raise InputError(f"it describes {n} {name} by their rows, and some have since been deleted or moved")
    return n


def _merged(table: Table, n: int, own: Mapping[str, Any], given: Mapping[str, Any]) -> Table:
    columns, written = _loaded(own, table, n), _loaded(given, table, n)
    for column, ours in columns.items():
        spec, now = table.specs()[column], getattr(table, column)
        then = written.get(column, _default(column, spec, n))
        is_edited = _unequal(now[:n], then, spec)
        if spec.is_identity:
            unedited = f"{column} as it was written, since it stands in for another value"
            refuse(table, is_edited & _unequal(ours, then, spec), unedited)
        if is_edited.any() or len(now) > n:
            ours, now = padded([ours, now], spec)
            columns[column] = merged = now.astype(object if spec.dtype in (Label, str) else now.dtype)
            merged[:n][~is_edited] = ours[~is_edited]
    return table.replace(**columns)


def _default(column: str, spec: Column, n: int) -> Array:
    if column == "id":
        return np.arange(1, n + 1)
    value = np.asarray(np.full((1,) * (spec.ndim - 1), np.nan) if spec.default is None else spec.default)
    return np.broadcast_to(value, (n, *value.shape))


def _unequal(a: Array, b: Array, spec: Column) -> Array:
    """(n,) Conversions of units may cost the last digit."""
    if spec.dtype in (Label, str):
        return a.astype(str) != b.astype(str)
    a, b = padded([a.astype(float), b.astype(float)], spec)
    return ~np.isclose(a, b, 1e-13, 0, equal_nan=True).all(axis=tuple(range(1, spec.ndim)))


def _stored(values: Array, spec: Column) -> Array:
    """Rows are counted from 1, with 0 for none. Long whole numbers would not survive as floats."""
    if spec.dtype is Label and values.dtype.kind != "U" and abs(values).max(initial=0) >= 2**53:
        raise InputError(f"expected ids below 2**53 for an .m file, got {abs(values).max()}")
    return values + 1 if spec.rows_in else values


def _loaded(fields: Mapping[str, Any], table: Table, n: int) -> dict[str, Array]:
    columns = {}
    for column, value in fields.items():
        spec, values = table.specs()[column], np.asarray(value)
        entry = (-1 if values.size else 0, *np.shape(spec.default)[1:])
        values = values.reshape(n, *entry[: spec.ndim - 1])
        if values.dtype == object and spec.dtype in (Label, str):
            values = np.array(list(map(text, values)), str)
        elif spec.dtype in (Label, int) and not ((abs(values) < 2**53) & (values == np.floor(values))).all():
            raise ValueError(f"{column} holds a number that is not whole")
        values = values if values.dtype.kind == "U" else values.astype(int if spec.dtype is Label else spec.dtype)
        columns[column] = values - 1 if spec.rows_in else values
    return columns
