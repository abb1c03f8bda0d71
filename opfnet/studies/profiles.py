"""The inputs of a time series: loads, renewable availability and the length of each step."""

from __future__ import annotations

import os
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios, nominal
from opfnet.grid.tables import Array
from opfnet.io.tables.files import is_text
from opfnet.io.tables.labels import readings_of
from opfnet.io.tables.periods import period_hours
from opfnet.io.tables.scenarios import MAX_SHARE, Profile
from opfnet.io.tables.stated import Stated
from opfnet.studies.inputs import as_profile, named_rows, rows_of
from opfnet.support.errors import InputError


def combine(
    case: Case, loads: Any, availability: Any, per_unit: bool | None, renewables: Any, **reading: Any
) -> tuple[Scenarios, Array]:
    """The checked scenarios, and the rows of the units whose unused power is curtailment.

    `reading` has the options of `read_scenarios`. Each holds for those of the two tables that it can apply to.
    """
    if loads is None and availability is None:
        raise InputError("expected loads, availability or both, got neither")
    if availability is None and per_unit:
        raise InputError("per_unit: expected it with availability, got none")
    for_loads, for_availability = _stated(Stated(**reading), loads, availability, per_unit)
    if loads is not None:
        scenarios = as_profile("loads", loads, case, "pd", for_loads).scenarios.aligned(case)
        rows = offered = _limited(case, scenarios)
        # A plain array that scales the whole fleet says nothing about the units that are off.
        if "pg_max" not in scenarios.named and len(rows) == np.count_nonzero(case.generators.pg_max):
            offered = rows[:0]
    if availability is not None:
        profile = as_profile("availability", availability, case, "pg_max", for_availability)
        available, named = _available(case, profile, per_unit)
        rows = _limited(case, available)
        named = named if "pg_max" in available.named else rows
        offered = named if loads is None else np.union1d(offered, named)
        scenarios = available if loads is None else _merge(case, scenarios, available, rows)
    _require_running(case, scenarios, offered)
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
        try:
            lengths = None if scenarios.index is None or not n else period_hours(_index(scenarios))
        except InputError as error:
            raise InputError(f"{error}: say how long a row lasts with hours= (--hours)") from error
        return np.ones(n) if lengths is None else lengths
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


def _index(scenarios: Scenarios) -> Any:
    index = scenarios.index
    return index if index is None or isinstance(index, pd.Index) else pd.Index(index)


def _stated(stated: Stated, loads: Any, availability: Any, per_unit: bool | None) -> tuple[Stated, Stated]:
    """What the user states, for the loads and for the availability."""
    files = [isinstance(given, str | os.PathLike) for given in (loads, availability)]
    texts = [is_file and is_text(given) for is_file, given in zip(files, (loads, availability), strict=True)]
    for option, applies in (("sep", texts), ("encoding", texts), ("decimal", files)):
        if getattr(stated, option) is not None and not any(applies):
            raise InputError(f"{option}: expected it with the path of a text table, got none")
    for_loads, for_availability = (stated if text else replace(stated, sep=None, encoding=None) for text in texts)
    is_share = stated.power is not None and stated.power.kind == "share"
    if is_share and per_unit is False:
        raise InputError(f"per_unit: expected True or nothing with unit={stated.unit!r}, got False")
    if is_share and availability is not None:
        return replace(for_loads, unit=None), for_availability
    if per_unit and stated.power and loads is None:
        raise InputError(f"unit: expected none for shares (per_unit=True), got {stated.unit!r}")
    return for_loads, replace(for_availability, unit="p.u.") if per_unit else for_availability


def _available(case: Case, profile: Profile, per_unit: bool | None) -> tuple[Scenarios, Array]:
    """Aligned, and the rows of the units that it names."""
    given = profile.scenarios
    if list(given.given()) != ["pg_max"]:
        raise InputError(f"availability: expected only the power that units can give, got {', '.join(given.given())}")
    if not len(given):
        raise InputError("availability: expected at least one row, got none")
    aligned, units, rows = given.aligned(case), case.generators, named_rows("availability", given, case, "pg_max")
    values = aligned.pg_max[:, rows]
    for row, column in np.argwhere((values < 0) | np.isinf(values))[:1]:
        where = f"availability of generator {units.id[rows[column]]} in row {row + 1}"
        raise InputError(f"{where}: expected a finite number of MW, 0 or more, got {values[row, column]:g}")
    if per_unit is None and not profile.has_units and _may_be_shares(values, units.pg_max[rows]):
        raise InputError(
            "availability: the values are so small that they may be shares of capacity or MW. "
            "Say which with per_unit=True or False (--per-unit or --mw)"
        )
    return aligned, rows


def _may_be_shares(values: Array, capacity: Array) -> bool:
    peak = values.max(axis=0)
    # A few stray values do not make MW of a table in which large units hardly ever reach 2.
    of_large = values[:, capacity > 10 * MAX_SHARE]
    if of_large.any() and np.mean(of_large[of_large > 0] <= MAX_SHARE) >= 0.75:
        return True
    # Shares would overshoot a small unit many times.
    fits_small_units = ((peak > 0) & (capacity <= 0.5)).any() and (peak <= 1.05 * capacity).all()
    return bool(0 < peak.max(initial=0) <= MAX_SHARE and not fits_small_units)


def _require_running(case: Case, scenarios: Scenarios, rows: Array) -> None:
    """The power offered for these units would vanish from the study if the case has them off."""
    units = case.generators
    is_switched = scenarios.marks("generator_on", units)
    rows = rows[(scenarios.pg_max[:, rows] > 0).any(axis=0)] if len(rows) else rows
    for row in rows[~case.buses.in_service[units.bus[rows]]][:1]:
        raise InputError(
            f"generator {units.id[row]} has power available, but its bus {case.buses.id[units.bus[row]]} is out of "
            "service. Put the bus into service with case.edit, or leave the generator out"
        )
    if len(off := rows[~(units.in_service | is_switched)[rows]]):
        ids, name = units.id[off].tolist(), units.name[off[0]]
        others = f", as are {len(ids) - 1} more" if ids[1:] else ""
        raise InputError(
            f"generator {ids[0]}{f' ({name})' if name else ''} has power available, but is out of service in the case "
            f'(status 0){others}. Switch on with case.edit("generators", {ids if ids[1:] else ids[0]!r}, '
            "in_service=True) or a column generator_on in the loads, or leave it out"
        )


def _matching_rows(ours: pd.Index, theirs: pd.Index) -> Array:
    """For each of our labels the row of theirs, which may spell the same times in another way."""
    pairs = [(ours, theirs)]
    if not theirs.is_unique or (theirs.get_indexer(ours) < 0).any():
        pairs = [*product(readings_of(ours), readings_of(theirs)), *pairs]
    orders = [b.get_indexer(a) if b.is_unique else np.full(len(a), -1) for a, b in pairs]
    order = max(orders, key=lambda order: (order >= 0).sum())
    if (order < 0).any():
        raise InputError(f"availability: expected the times of the loads, got no row for {ours[np.argmin(order)]}")
    return order


def _merge(case: Case, loads: Scenarios, available: Scenarios, rows: Array) -> Scenarios:
    if len(loads) != len(available):
        raise InputError(f"availability: expected {len(loads):,} rows, as the loads have, got {len(available):,}")
    ours, theirs, order = _index(loads), _index(available), np.arange(len(loads))
    if _is_unlabelled(ours):
        keeps_ours = theirs is None or (ours is not None and _is_unlabelled(theirs) and theirs.name is None)
        loads = replace(loads, index=ours if keeps_ours else theirs)
    elif not (_is_unlabelled(theirs) or theirs.equals(ours)):
        order = _matching_rows(ours, theirs)
    pg_max = np.array(np.broadcast_to(loads.given().get("pg_max", nominal(case, "pg_max")), available.pg_max.shape))
    for unit in case.generators.id[np.intersect1d(rows, _limited(case, loads))]:
        raise InputError(f"generator {unit}: expected its pg_max in the loads or in availability, got it in both")
    pg_max[:, rows] = available.pg_max[order][:, rows]
    return replace(loads, pg_max=pg_max)


def _is_unlabelled(index: pd.Index | None) -> bool:
    return index is None or (index.dtype.kind == "i" and index.equals(pd.RangeIndex(len(index))))
