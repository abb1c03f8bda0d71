"""The power that an infeasible scenario lacks or cannot get rid of, as the studies' tables and headlines give it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array
from opfnet.results.solution import Solution

#: By column, its unit and what a headline calls it. `missing` is what is still short when all demand is shed.
SHORTFALLS = {
    "unserved": ("MW", "unserved"),
    "surplus": ("MW", "too much"),
    "surplus_q": ("MVAr", "too much"),
    "missing": ("MW", "missing"),
    "missing_q": ("MVAr", "missing"),
    "overload": ("MVA", "above ratings"),
}


def shortfalls(solution: Solution) -> dict[str, Array]:
    """(n,) each of SHORTFALLS over all buses. It is NaN without a verdict, or where any bus's amount is unknown."""
    amounts = solution.unserved, solution.surplus, solution.surplus_q, -solution.surplus, -solution.surplus_q
    sizes = *amounts, solution.overload
    return {
        name: np.where(solution.status == "failed", np.nan, np.maximum(values, 0).sum(axis=1) + 0.0)
        for name, values in zip(SHORTFALLS, sizes, strict=True)
    }


def occurring(table: pd.DataFrame) -> list[str]:
    """The columns of SHORTFALLS that hold an amount in some row."""
    return [name for name in SHORTFALLS if (table[name] > 0).any()]
