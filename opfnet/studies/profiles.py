"""The inputs of a time series: loads, renewable availability and the length of each step."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opfnet.errors import InputError
from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios, nominal
from opfnet.grid.tables import Array
from opfnet.studies.inputs import as_scenarios, rows_of

REGULAR = 0.75  #: the share of steps that must be equally long; the others are taken for gaps or changes of the clock


def combine(
    case: Case, loads: Any, availability: Any, per_unit: bool | None, renewables: Any
) -> tuple[Scenarios, Array]:
    """The checked scenarios, and the rows of the units whose unused power is curtailment."""
    if loads is None and availability is None:
        raise InputError("expected loads, availability or both, got neither")
    if availability is None:
        if per_unit:
            raise InputError("per_unit: expected it with availability, got none")
        scenarios = as_scenarios("loads", loads, case, "pd").aligned(case)
        rows = _limited(case, scenarios)
    else:
        scenarios = _available(case, as_scenarios("availability", availability, case, "pg_max"), per_unit)
        rows = _limited(case, scenarios)
        if loads is not None:
            scenarios = _merge(case, as_scenarios("loads", loads, case, "pd").aligned(case), scenarios, rows)
    if renewables is not None:
        rows = rows_of("renewables", renewables, case.generators)
    if len(rows) and scenarios.pg_max is not None and scenarios.pg_min is None:
        # A unit's own minimum cannot hold while there is less wind or sun than that.
        scarce = np.isin(np.arange(case.n_gen), rows) & (scenarios.pg_max < case.generators.pg_min)
        if scarce.any():
            floor = np.where(scarce, np.maximum(scenarios.pg_max, 0), case.generators.pg_min)
            scenarios = replace(scenarios, pg_min=floor)
    return check_scenarios(case, scenarios), rows


def step_hours(hours: Any, scenarios: Scenarios) -> Array:
    """(n,) how long each row lasts: as given, else as its timestamps say, else an hour."""
    n = len(scenarios)
    if hours is None:
        return np.full(n, _spacing(pd.Index([] if scenarios.index is None else scenarios.index)))
    values = np.asarray(hours)
    if (
        values.dtype.kind not in "iuf"
        or values.shape not in ((), (n,))
        or not (np.isfinite(values) & (values > 0)).all()
    ):
        raise InputError(f"hours: expected a positive number, or one for each of {n:,} rows, got {str(hours)[:60]}")
    return np.broadcast_to(values, n).astype(float)


def _limited(case: Case, scenarios: Scenarios) -> Array:
    """The rows of the units whose pg_max is not always the case's."""
    return np.flatnonzero(scenarios.pg_max is not None and (scenarios.pg_max != case.generators.pg_max).any(axis=0))


def _available(case: Case, given: Scenarios, per_unit: bool | None) -> Scenarios:
    if list(given.given()) != ["pg_max"]:
        raise InputError(f"availability: expected only the power that units can give, got {', '.join(given.given())}")
    if not len(given):
        raise InputError("availability: expected at least one row, got none")
    aligned, units, named = given.aligned(case), case.generators, given.labels.get("pg_max")
    rows = np.arange(len(units)) if named is None or len(named) == len(units) else rows_of("availability", named, units)
    values, capacity = aligned.pg_max[:, rows], units.pg_max[rows]
    most = np.where(np.isfinite(capacity), 1.5, -1) if per_unit else np.finfo(float).max
    if (bad := (values < 0) | (values > most)).any():
        row, column = np.argwhere(bad)[0]
        expected = "a share from 0 to 1 of a finite pg_max" if per_unit else "a finite number of MW, 0 or more"
        where = f"availability of generator {units.id[rows[column]]} in row {row + 1}"
        raise InputError(f"{where}: expected {expected}, got {values[row, column]:g}")
    if per_unit is None and 0 < values.max(initial=0) <= 1.05 and capacity.max() > 2:
        raise InputError(
            "availability: all values are at most 1, so they may be shares of capacity or MW. "
            "Say which with per_unit=True or False (--per-unit or --mw)"
        )
    pg_max = aligned.pg_max.copy()
    pg_max[:, rows] = values * capacity if per_unit else values
    return replace(aligned, pg_max=pg_max)


def _merge(case: Case, loads: Scenarios, available: Scenarios, rows: Array) -> Scenarios:
    if len(loads) != len(available):
        raise InputError(f"availability: expected {len(loads):,} rows, as the loads have, got {len(available):,}")
    ours, theirs = (None if part.index is None else pd.Index(part.index) for part in (loads, available))
    order = np.arange(len(loads))
    if ours is None or (ours.dtype.kind == "i" and ours.equals(pd.RangeIndex(len(ours)))):
        loads = replace(loads, index=ours if theirs is None else theirs)
    elif not (theirs is None or theirs.equals(ours) or theirs.equals(pd.RangeIndex(len(ours)))):
        order = theirs.get_indexer(ours) if theirs.is_unique else np.full(len(ours), -1)
        if (order < 0).any():
            raise InputError(f"availability: expected the times of the loads, got no row for {ours[np.argmin(order)]}")
    pg_max = np.array(np.broadcast_to(loads.given().get("pg_max", nominal(case, "pg_max")), available.pg_max.shape))
    for unit in case.generators.id[np.intersect1d(rows, _limited(case, loads))]:
        raise InputError(f"generator {unit}: expected its pg_max in the loads or in availability, got it in both")
    pg_max[:, rows] = available.pg_max[order][:, rows]
    return replace(loads, pg_max=pg_max)


def _spacing(index: pd.Index) -> float:
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if index.dtype.kind in "mM":
        steps = np.diff(index.sort_values().to_numpy(f"{index.dtype.kind}8[s]")).astype(float) / 3600
    elif index.dtype.kind == "O":  # times of day, or dates that can be read in two ways
        clock = index.astype(str).str.extract(r"(\d{1,2}):(\d\d)").astype(float)
        steps = np.diff(clock[0] + clock[1] / 60) % 24
    else:
        return 1.0
    lengths, counts = np.unique(steps[steps > 0].round(9), return_counts=True)
    if not len(lengths):
        return 1.0
    if counts.max() < REGULAR * counts.sum():
        raise InputError(
            f"the times are from {lengths[0]:g} to {lengths[-1]:g} hours apart: "
            "say how long a row lasts with hours= (--hours)"
        )
    return float(lengths[counts.argmax()])
