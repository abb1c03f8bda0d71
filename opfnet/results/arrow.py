"""The rows of result tables in Arrow's form, from a solution's arrays or from a DataFrame."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opfnet.grid.case import LIMITS
from opfnet.grid.tables import Array
from opfnet.results import frames
from opfnet.results.binding import Coded, binding_columns
from opfnet.results.layouts import solve_tables
from opfnet.results.solution import Solution

TEXT = "text"  #: among the types of columns, whose others are pandas' own
#: A spreadsheet would run such text, unless it is a plain number. Quotes in front make the escape reversible.
_FORMULA, _NUMBER = r"'*[-+=@\t\r]", r"^[-+][\d.]*%?$"


class Column(NamedTuple):
    cells: pa.Array
    type: str | None  #: what only Parquet keeps; None for floats

    def take(self, rows: Array) -> Column:
        return Column(self.cells.take(pa.array(rows, mask=rows < 0) if rows.min(initial=0) < 0 else rows), self.type)


class Rows(NamedTuple):
    table: pa.Table
    types: dict[str, str]  #: of the columns that do not hold floats

    @classmethod
    def of(cls, columns: Mapping[str, Column]) -> Rows:
        types = {name: each.type for name, each in columns.items() if each.type is not None}
        return cls(pa.table({name: each.cells for name, each in columns.items()}), types)


def result_rows(solution: Solution, format: str) -> Callable[[slice], dict[str, Rows]]:
    """A function that gives each table, by name, for some of the scenarios. Threads may share it."""
    case, labels = solution.case, _column(frames.scenario_index(solution), format)
    limited = (getattr(case, table) for table in ("buses", "generators", "branches", *LIMITS))
    id_type, certified = int if all(t.id.dtype.kind == "i" for t in limited) else str, frames.is_certified(solution)

    def tables(rows: slice) -> dict[str, Rows]:
        positions, found = np.arange(*rows.indices(len(solution))), {}
        part = solution if len(positions) == len(solution) else solution[rows]
        for name in solve_tables(case):
            columns: Mapping[str, Array | Coded]
            if name == "summary":
                scenario, columns = np.arange(len(part)), frames.summary_columns(part, certified)
            elif name == "binding":
                scenario, columns = binding_columns(part, id_type)
            else:
                scenario, columns = _element_columns(part, frames.listing(part, name))
            is_labelled = solution.scenarios is not None or name == "summary"
            first = {"scenario": labels.take(scenario + positions[:1])} if is_labelled else {}
            found[name] = Rows.of(first | {key: _column(values, format) for key, values in columns.items()})
        return found

    return tables


def _element_columns(solution: Solution, listing: frames.Listing) -> tuple[Array, dict[str, Array | Coded]]:
    table, n = listing.table, len(solution)
    columns = {_heading(table.noun): table.id} | frames.descriptions(table) | listing.numbers(solution)
    row, shape = np.tile(np.arange(len(table)), n), (n, len(table))
    return np.arange(n).repeat(len(table)), {
        name: Coded(values, row) if values.dtype.kind == "U" else np.broadcast_to(values, shape).ravel()
        for name, values in columns.items()
    }


def frame_rows(frame: pd.DataFrame, format: str) -> Rows:
    """The named levels of the index, and then the columns. Each distinct label is converted once."""
    index = frame.index if isinstance(frame.index, pd.MultiIndex) else pd.MultiIndex.from_arrays([frame.index])
    columns = {
        _heading(name): _column(level, format).take(codes)
        for name, level, codes in zip(index.names, index.levels, index.codes, strict=True)
        if name is not None
    }
    return Rows.of(columns | {str(name): _column(values, format) for name, values in frame.items()})


def _column(values: Array | Coded | pd.Index | pd.Series, format: str) -> Column:
    """NaN becomes an empty cell."""
    if isinstance(values, Coded):
        return _column(values.values, format).take(values.codes)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return _column(Coded(values.dtype.categories, pd.Categorical(values).codes), format)
    kind = values.dtype.kind
    if kind == "f":  # Arrow's own search for NaN takes longer than writing the column
        return Column(pa.array(values, from_pandas=bool(pd.isna(np.asarray(values)).any())), None)
    if kind not in "biumM":
        return Column(_text(values, format), TEXT)
    name = str(values.dtype)
    if isinstance(values.dtype, pd.DatetimeTZDtype):  # Arrow has a portable name for each library's zones
        name = f"datetime64[{values.dtype.unit}, {pa.array(values).type.tz}]"
    is_text = kind in "mM" and (format == "csv" or (format == "xlsx" and (kind == "m" or "," in name)))
    return Column(_text(values, format) if is_text else pa.array(values, from_pandas=True), name)


def _text(values: Array | pd.Index | pd.Series, format: str) -> pa.Array:
    text = pa.array(np.asarray(values.astype(str), object), pa.string(), mask=pd.isna(np.asarray(values)))
    return escaped(text) if format == "csv" else text


def _heading(level: str) -> str:
    return level.replace(" ", "_")


def escaped(text: pa.Array) -> pa.Array:
    quoted = pc.replace_substring_regex(text, f"^({_FORMULA})", r"'\1")
    return pc.if_else(pc.match_substring_regex(text, _NUMBER), text, quoted)


def unescaped(text: pd.Series) -> pd.Series:
    """Text of a CSV file as it was before it was made harmless."""
    return text.str.replace(f"^'({_FORMULA})", r"\1", regex=True) if text.str.startswith("'").any() else text


def from_text(text: pd.Series, kind: str) -> pd.Series:
    if kind.startswith("datetime"):
        return pd.to_datetime(text, format="ISO8601", utc="," in kind).astype(kind)
    return pd.to_timedelta(text).astype(kind) if kind.startswith("timedelta") else text
