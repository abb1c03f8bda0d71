"""Arguments that several studies take."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.scenarios import QUANTITIES, Scenarios, nominal
from opfnet.grid.tables import Array, Table
from opfnet.io.tables.columns import table_of, unknown
from opfnet.io.tables.headings import row_of
from opfnet.io.tables.labels import as_index, parts_of
from opfnet.io.tables.regions import Regions, regions_in
from opfnet.io.tables.scenarios import Block, Profile, as_power, read_table
from opfnet.io.tables.stated import UNSTATED, Stated
from opfnet.io.tables.summaries import EXPECTED, summary_row
from opfnet.io.tables.times import role_of
from opfnet.io.tables.units import STATED, Measure
from opfnet.support.errors import InputError


def as_scenarios(name: str, given: Any, case: Case, quantity: str, over_time: bool = True) -> Scenarios:
    """From Scenarios, the path of a table, or a DataFrame or array of `quantity`. They are not yet aligned.

    A Series is one element's profile or, if not `over_time`, one scenario.
    """
    if isinstance(given, pd.Series) and not over_time:
        return Scenarios(**{quantity: given})  # type: ignore[arg-type]
    return as_profile(name, given, case, quantity, UNSTATED).scenarios


def as_profile(name: str, given: Any, case: Case, quantity: str, stated: Stated) -> Profile:
    """As `as_scenarios` over time, with what the user has stated about the table."""
    if isinstance(given, str | os.PathLike):
        return read_table(given, case, quantity, stated)
    if isinstance(given, pd.Series):
        if given.name is None:
            raise InputError(f"{name}: expected a Series that is named by an id, as in series.rename(5), got no name")
        given = given.to_frame()
    if isinstance(given, pd.DataFrame):
        given = _from_frame(name, given, case, quantity)
    elif isinstance(given, np.ndarray):
        given = Scenarios(**{quantity: given})  # type: ignore[arg-type]
    elif not isinstance(given, Scenarios):
        raise InputError(f"{name}: expected Scenarios, a DataFrame or the path of a table, got {type(given).__name__}")
    elif stated.power and stated.power.kind != "share":
        raise InputError(f"unit: expected it with a table or a DataFrame, as {name} are Scenarios, which hold MW")
    if isinstance(given.index, pd.MultiIndex) and len(given):
        given = replace(given, index=as_index(parts_of(given.index)))
    if stated.power is None or getattr(given, quantity) is None:
        return Profile(given, False)
    measure = Measure(*stated.power, STATED)
    if measure.kind not in (("p", "share") if quantity == "pg_max" else ("p",)):
        raise InputError(f"unit: expected one of active power for {name}, such as kW, got {measure.text}")
    rows = named_rows(name, given, case, quantity)
    values = getattr(given.aligned(case), quantity)[:, rows] * measure.scale
    index = None if given.index is None else pd.Index(given.index)
    power = as_power(case, index, Block(quantity, rows.tolist(), values, measure))
    labels = given.labels | {quantity: table_of(case, quantity).id[rows]}
    return Profile(replace(given, labels=labels, **{quantity: power}), True)  # type: ignore[arg-type]


def named_rows(name: str, given: Scenarios, case: Case, quantity: str) -> Array:
    """The rows of the case's table that scenarios give a quantity for."""
    table = table_of(case, quantity)
    named = given.labels.get(quantity, given.named.get(quantity))
    return np.arange(len(table)) if named is None or len(named) == len(table) else rows_of(name, named, table)


def _from_frame(name: str, frame: pd.DataFrame, case: Case, quantity: str) -> Scenarios:
    """As `read_csv` leaves it, a frame has its times in columns."""
    table = table_of(case, quantity)
    times = [
        label for label in frame.columns if isinstance(label, str) and role_of(label) and table.find(label) is None
    ]
    if times:
        frame = frame.set_index(times, append=frame.index.names != [None] or frame.index.dtype.kind not in "iu")
    if quantity == "pd" and (regions := regions_in(case, list(map(str, frame.columns)))):
        frame = _by_bus(name, frame, regions)
    scenarios = Scenarios(**{quantity: frame})  # type: ignore[arg-type]
    if len(frame) and (row := summary_row(parts_of(frame.index), getattr(scenarios, quantity))) is not None:
        raise InputError(f"{name}: row {frame.index[row]!r}: {EXPECTED}")
    return scenarios


def _by_bus(name: str, frame: pd.DataFrame, regions: Regions) -> pd.DataFrame:
    rows: list[Any] = [row_of(regions.table, str(label)) for label in frame.columns]
    for k, (row, label) in enumerate(zip(rows, frame.columns, strict=True)):
        if row is None or row in rows[:k]:
            raise InputError(f"{name}: {unknown(regions.case, regions.table)}, each once, got the column {label!r}")
    buses, values = regions.spread("pd", rows, Scenarios(pd=frame).pd)
    return pd.DataFrame(values, frame.index, regions.case.buses.id[buses])


def widened(scenarios: Scenarios, case: Case) -> Scenarios:
    """Aligned scenarios for a case with more generators, which keep their own values."""
    wider: dict[str, Any] = {
        name: np.c_[values, np.tile(nominal(case, name)[values.shape[1] :], (len(values), 1))]
        for name, values in scenarios.given().items()
        if QUANTITIES[name] == "generators"
    }
    return replace(scenarios, **wider)


def without_costs(case: Case, scenarios: Scenarios) -> Scenarios:
    """For a study that has an objective of its own."""
    pd_ = np.tile(case.pd, (len(scenarios), 1)) if scenarios.pd is None else scenarios.pd
    named = {name: ids for name, ids in scenarios.named.items() if name != "cost_linear"}
    return replace(scenarios, pd=pd_, cost_linear=None, cost_quadratic=None, named=named)


def rows_of(name: str, ids: Any, table: Table) -> Array:
    """The distinct rows, in rising order, that the argument `name` lists."""
    try:
        return np.unique(table.rows_of(ids))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
