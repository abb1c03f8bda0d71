"""Rows of sums, means or extremes, which people put below a table and which are no scenarios."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opfnet.grid.tables import Array
from opfnet.io.tables.times import role_of

_ALONE = r"(?i)^[^\pL\d]*({})[^\pL\d]*$"
_TOTALS = _ALONE.format(r"(grand |sub-?)?(totals?|sums?|summe|gesamt\w*|somme|suma|totale|totaal|σ)")
_STATISTICS = _ALONE.format("average|avg|mean|median|max(imum)?|min(imum)?|mittel(wert)?|durchschnitt|moyenne|media|ø")
_TIME = r"\d[:/]\d|\d[-.]\d+[-.]\d|\d{4}-\d\d|\d[-/., ]+\pL+[-/., ]+\d\d|^\pL+[-/., ]+\d+\W+\d{4}"
_NUMBER = r"^[-+]?[\d.,]+([eE][-+]?\d+)?$"
EXPECTED = "expected a scenario; delete the row of totals, means or extremes"
LAST = 10  #: rows at the end whose numbers are compared with those above


def summary_row(parts: pd.DataFrame, values: Array) -> int | None:
    """The first row that sums up others. `parts` has the columns of labels, if any, and `values` is (rows, columns).

    Among times, a label of another kind is enough. Names are free, so there the numbers must bear it out.
    """
    suspect = np.zeros(len(values), bool)
    for heading, column in parts.items():
        if column.dtype.kind in "iufmM":
            continue
        codes, texts = pd.factorize(column.astype(str))
        texts = pa.array(texts, pa.string())
        is_time, is_number, is_total, is_statistic = (
            np.asarray(pc.match_substring_regex(texts, pattern))[codes]
            for pattern in (_TIME, _NUMBER, _TOTALS, _STATISTICS)
        )
        if (is_time | is_number).all():
            continue
        role = role_of(str(heading))
        among_times = _prevails(is_time) and (role != "name" or is_time.sum() > 2)
        if among_times or (_prevails(is_number) and role not in ("name", "index", None)):
            return int(np.argmin(is_time | is_number))
        # Where names differ only in a number, as s1 and s2 do, any other name stands out.
        shapes = np.asarray(pc.replace_substring_regex(texts, r"\d+", "0").dictionary_encode().indices)
        is_odd = (shapes != shapes[0])[codes] & ((shapes == shapes[0]).sum() > 1)
        for row in np.flatnonzero(is_total | (is_statistic & is_odd))[:1]:
            return int(row)
        suspect |= is_odd | is_statistic
    for row in range(max(len(values) - LAST, 2), len(values)):
        above = values[:row]
        if suspect[row] and any(_equal(values[row], f(above, axis=0)) for f in (np.sum, np.mean, np.max, np.min)):
            return row
    # Whatever its label, a row that is the sum of many is no accident.
    above = values[:-1]
    terms = np.count_nonzero(above, axis=0)
    is_sum = terms.sum() >= 6 and terms.max() > 2 and _equal(values[-1], above.sum(axis=0))
    return len(above) if is_sum else None


def _prevails(marked: Array) -> bool:
    return bool(marked[0] or 2 * marked.sum() > len(marked))


def _equal(row: Array, statistic: Array) -> bool:
    """As far as the row's decimals show."""
    with np.errstate(invalid="ignore"):
        decimals = next((k for k in range(7) if np.allclose(row, row.round(k), rtol=1e-12, atol=0)), 7)
        error = np.minimum(0.51 * 10.0**-decimals, 0.01 * np.abs(row)) + 1e-9 * np.abs(row)
        return bool(row.any() and (np.abs(row - statistic) <= error).all())
