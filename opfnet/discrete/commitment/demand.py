"""A revised demand, from a table or from numbers."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from opfnet.discrete.commitment.instance import MAX_MW, Instance, require_series
from opfnet.errors import InputError, require_count
from opfnet.grid.tables import Array
from opfnet.io.sheets import SUFFIXES, Sheet, read_keyed_sheet
from opfnet.io.sources import reading
from opfnet.io.tables import as_words, is_label, row_labels

_DEMAND = re.compile(r"((new|revised|total|system) )?(demand|load|pd)( forecast)?( (in )?(?P<unit>[kmg]w))?|mw")
_MW = {"kw": 1e-3, "gw": 1e3}


def read_demand(source: Any, day: Instance, start: int = 0) -> Array:
    """MW for the whole day, from a file or numbers that cover all of it, or the periods from `start` on."""
    start = require_count("start", start, 0, day.periods - 1)
    if not isinstance(source, str | os.PathLike):
        return _whole_day(source, day, start)
    with reading(source, SUFFIXES) as path:
        return _whole_day(_series(read_keyed_sheet(path, _names_demand, "demand"), day.periods), day, start)


def _whole_day(values: Any, day: Instance, start: int) -> Array:
    left = day.periods - start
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
    values = _MW.get(_names_demand(sheet.header[column])["unit"], 1.0) * sheet.numbers([column])[:, 0]
    sheet.require(column, (values >= 0) & (values <= MAX_MW), f"expected 0 to {MAX_MW:,.0f} MW")
    keys = [k for k, header in enumerate(sheet.header) if header and is_label(header)]
    if not keys:
        return values
    places, labels = row_labels(sheet, keys)
    sheet.require(keys[-1], ~pd.Index(places).duplicated(), "expected each period once")
    if labels.dtype.kind in "ifM" and len(steps := labels[1:] - labels[:-1]):
        for k in np.flatnonzero(steps > 1.001 * steps.min())[:1]:
            raise InputError(f"expected evenly spaced periods, got {labels[k + 1]} after {labels[k]}")
    if labels.dtype.kind == "i" and len(labels) < periods and labels[-1] not in (periods - 1, periods):
        raise InputError(f"expected periods up to the last of the day's {periods}, got up to {labels[-1]}")
    return values[np.argsort(places)]
