"""A revised demand, from a table or from numbers."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from opfnet.discrete.commitment.instance import MAX_MW, Instance, require_series
from opfnet.grid.tables import Array
from opfnet.io.sources import reading
from opfnet.io.tables.files import SUFFIXES, read_keyed_sheet
from opfnet.io.tables.labels import parts_of, readings_of, refuse_repeats, row_labels
from opfnet.io.tables.sheet import Sheet
from opfnet.io.tables.summaries import EXPECTED, summary_row
from opfnet.io.tables.times import role_of
from opfnet.io.tables.units import in_mega
from opfnet.io.tables.words import as_words
from opfnet.support.errors import InputError, require_count

_DEMAND = re.compile(r"((new|revised|total|system) )?(demand|load|pd)( forecast)?( (in )?[kmg]?wh?)?|mw")


def read_demand(source: Any, day: Instance, start: int = 0) -> Array:
    """MW for the whole day, from a file or numbers that cover all of it, or the periods from `start` on."""
    start = require_count("start", start, 0, day.periods - 1)
    if not isinstance(source, str | os.PathLike):
        return _whole_day(source, day, start)
    with reading(source, SUFFIXES) as path:
        return _whole_day(_series(read_keyed_sheet(path, _names_demand, "demand"), day.periods), day, start)


def _whole_day(values: Any, day: Instance, start: int) -> Array:
    left = day.periods - start
    if isinstance(values, pd.Series) and values.index.dtype.kind == "M":
        values = values.sort_index(kind="stable")
    if not isinstance(values, Sequence | np.ndarray | pd.Series) or not np.iterable(values):
        raise InputError(f"demand: expected a file or a series of MW, got {type(values).__name__}")
    given = list(values)
    if len(given) not in (day.periods, left):
        rest = f", or the {left} after the first {start}" if start else ", or a start that says how many have passed"
        raise InputError(f"demand: expected all {day.periods} periods{rest}, got {len(given)}")
    return require_series("demand", [*day.demand[: day.periods - len(given)], *given], day.periods)


def _names_demand(header: str) -> Any:
    return _DEMAND.fullmatch(as_words(header))


def _series(sheet: Sheet, periods: int) -> Array:
    """In the order of the periods, if the table numbers or dates them."""
    column = sheet.only([k for k, header in enumerate(sheet.header) if _names_demand(header)], "demand")
    values = in_mega(sheet, column, "p")
    sheet.require(column, (values >= 0) & (values <= MAX_MW), f"expected 0 to {MAX_MW:,.0f} MW")
    keys = [k for k, header in enumerate(sheet.header) if role_of(header) and not header.startswith("Unnamed")]
    places, labels = row_labels(sheet, keys) if keys else (np.arange(len(values)), pd.RangeIndex(len(values)))
    if (row := summary_row(parts_of(labels[places]), values[:, None])) is not None:
        raise sheet.refusal(row, [*keys, column][0], EXPECTED)
    if not keys:
        return values
    refuse_repeats(sheet, places, "period", keys, labels, places)
    lines = [labels] if labels.dtype.kind in "ifM" else readings_of(labels)
    # Of the two readings of a date such as 01/02/2030, only one makes the next day follow without a gap.
    even = [line for line in lines if _gap(line.sort_values()) is None]
    if lines and not even:
        k = _gap(lines[0].sort_values())
        earlier, later = labels[lines[0].argsort()][[k, k + 1]]
        raise InputError(f"expected evenly spaced periods, got {later} after {earlier}")
    if labels.dtype.kind == "i" and len(labels) < periods and labels[-1] not in (periods - 1, periods):
        raise InputError(f"expected periods up to the last of the day's {periods}, got up to {labels[-1]}")
    return values[(even[0][places] if even else places).argsort()]


def _gap(rising: pd.Index) -> Any:
    """The position of the first label that a gap follows, or None."""
    steps = np.diff(rising if rising.dtype.kind in "if" else rising.asi8)
    return next(iter(np.flatnonzero(steps > 1.001 * steps.min())), None) if len(steps) else None
