"""Tables with a row for each device at a bus: switched shunts, and caps on PV."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.io.sources import damaged, reading
from opfnet.io.tables.files import SUFFIXES, read_keyed_sheet
from opfnet.io.tables.headings import key_columns, key_table, row_of
from opfnet.io.tables.sheet import Sheet
from opfnet.io.tables.units import in_mega
from opfnet.io.tables.words import as_words
from opfnet.support.errors import InputError

T = TypeVar("T")

MAX_STEPS = 1000

# A header is matched as lower-case words. "step" alone is no size: pandapower keeps the present position there.
_SIZE = r"(step ?size|size|step( in)? ?[mk]?var|[mk]?var( (per )?step)?)( (in )?[mk]?var)?"
_STEPS = r"((n|no|nr|num|number|max)( of)? ?)?steps|max step|step count|count"
_KIND = r"type|kind"
_SERVICE = r"in service|status"
_CAP = r"(pv )?(cap|capacity|limit|max|p ?max|pv|[gmk]?w)( (in )?[gmk]?w)?"


class Shunts(NamedTuple):
    bus: Array  #: (n_shunt,) row in the bus table
    mvar: Array  #: that one step injects at 1 p.u.; negative for a reactor
    steps: Array  #: the most that can be on


def read_shunts(source: Any, case: Case) -> Shunts:
    """From a file or DataFrame with the columns bus, mvar and steps, or from rows of those three."""
    return _read(source, "shunts", ["bus", "mvar", "steps"], partial(_shunts, case))


def read_caps(source: Any, case: Case) -> tuple[Array, Array]:
    """Rows of the bus table and MW, from a file or DataFrame with the columns bus and cap, or from MW by bus id."""
    return _read(source, "cap", ["bus", "cap"], partial(_caps, case))


def _read(source: Any, name: str, header: list[str], parse: Callable[[Sheet], T]) -> T:
    if isinstance(source, str | os.PathLike):
        with reading(source, SUFFIXES) as path:
            return parse(read_keyed_sheet(path, _is_bus, "buses"))
    try:
        return parse(_as_sheet(source, header))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _as_sheet(source: Any, header: list[str]) -> Sheet:
    with damaged(f"a file, a DataFrame, or rows of ({', '.join(header)})"):
        if isinstance(source, Mapping | pd.Series):
            source = [(bus, *np.atleast_1d(values)) for bus, values in source.items()]
        if not isinstance(source, pd.DataFrame):
            source = pd.DataFrame([tuple(row) for row in source], columns=header)
        frame = source.reset_index() if _is_bus(str(source.index.name)) else source
        columns = [
            pa.chunked_array([values.to_numpy(float) if values.dtype.kind == "f" else pa.array(list(map(str, values)))])
            for _, values in frame.items()
        ]
    if frame.empty:
        raise InputError("expected at least one row, got none")
    return Sheet("", list(map(str, frame.columns)), columns, np.arange(1, len(frame) + 1))


def _is_bus(header: str) -> bool:
    return key_table(header) == "buses"


def _columns(sheet: Sheet, pattern: str) -> list[int]:
    return [k for k, header in enumerate(sheet.header) if re.fullmatch(pattern, as_words(header))]


def _buses(case: Case, sheet: Sheet) -> tuple[int, Array]:
    """The column of buses, and their rows in the case."""
    column = sheet.only(
        key_columns(sheet.header, [k for k, header in enumerate(sheet.header) if _is_bus(header)]), "bus"
    )
    rows = [row_of(case.buses, cell) for cell in sheet.text(column).to_pylist()]
    sheet.require(column, [row is not None for row in rows], f"expected a bus of {case.name}")
    return column, np.array(rows)


def _shunts(case: Case, sheet: Sheet) -> Shunts:
    bus = _buses(case, sheet)[1]
    size, count = sheet.only(_columns(sheet, _SIZE), "mvar"), sheet.only(_columns(sheet, _STEPS), "steps")
    mvar, steps = in_mega(sheet, size, "q"), sheet.numbers([count])[:, 0]
    sheet.require(size, np.isfinite(mvar) & (mvar != 0), "expected the MVAr of one step, negative for a reactor")
    whole = (steps >= 0) & (steps <= MAX_STEPS) & (steps == steps.round())
    sheet.require(count, whole, f"expected a whole number from 0 to {MAX_STEPS:,}")
    for column in _columns(sheet, _KIND):
        kinds = [as_words(cell) for cell in sheet.text(column).to_pylist()]
        reactor, capacitor = (
            np.array([bool(re.search(word, kind)) for kind in kinds]) for word in ("react|ind", "cap")
        )
        sheet.require(column, reactor != capacitor, "expected capacitor or reactor")
        sheet.require(size, reactor | (mvar > 0), "expected a positive size for a capacitor")
        mvar = np.where(reactor, -np.abs(mvar), mvar)
    for column in _columns(sheet, _SERVICE):
        steps = steps * (sheet.numbers([column], switches=True)[:, 0] != 0)
    return Shunts(bus, mvar, steps.astype(int))


def _caps(case: Case, sheet: Sheet) -> tuple[Array, Array]:
    (key, bus), column = _buses(case, sheet), sheet.only(_columns(sheet, _CAP), "cap")
    sheet.require(key, ~pd.Index(bus).duplicated(), "expected each bus once")
    cap = in_mega(sheet, column, "p")
    sheet.require(column, np.isfinite(cap) & (cap >= 0), "expected a finite number of at least 0")
    return bus, cap
