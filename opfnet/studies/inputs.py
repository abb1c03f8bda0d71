"""Arguments that several studies take."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import pandas as pd

from opfnet.errors import InputError
from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array, Table
from opfnet.io.tables import read_table


def as_scenarios(name: str, given: Any, case: Case, quantity: str, over_time: bool = True) -> Scenarios:
    """From Scenarios, the path of a table, or a DataFrame or array of `quantity`. They are not yet aligned.

    A Series is one element's profile or, if not `over_time`, one scenario.
    """
    if isinstance(given, str | os.PathLike):
        return read_table(given, case, quantity)
    if isinstance(given, pd.Series) and over_time:
        if given.name is None:
            raise InputError(f"{name}: expected a Series that is named by an id, as in series.rename(5), got no name")
        given = given.to_frame()
    if isinstance(given, pd.Series | pd.DataFrame | np.ndarray):
        return Scenarios(**{quantity: given})  # type: ignore[arg-type]
    if not isinstance(given, Scenarios):
        raise InputError(f"{name}: expected Scenarios, a DataFrame or the path of a table, got {type(given).__name__}")
    return given


def rows_of(name: str, ids: Any, table: Table) -> Array:
    """The distinct rows, in rising order, that the argument `name` lists."""
    try:
        return np.unique(table.rows_of(ids))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
