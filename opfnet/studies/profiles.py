"""The inputs of a time series: loads, renewable availability and the length of each step."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np

from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios, nominal
from opfnet.grid.tables import Array
from opfnet.io.tables.files import is_text
from opfnet.io.tables.periods import period_hours
from opfnet.io.tables.scenarios import MAX_SHARE, Profile
from opfnet.io.tables.stated import Stated
from opfnet.studies.inputs import as_profile, named_rows, rows_of
from opfnet.studies.joining import in_step, index_of, joined, part_of, tables_of
from opfnet.support.errors import InputError


def combine(
    case: Case,
    loads: Any,
    availability: Any,
    per_unit: bool | None,
    renewables: Any,
    during: Any = None,
    **reading: Any,
) -> tuple[Scenarios, Array]:
    """The checked scenarios, and the rows of the units whose unused power is curtailment.

    `loads` and `availability` are a table or a list of tables each, and `loads` may be a folder that has both.
    `reading` has the options of `read_scenarios`. Each holds for those of the tables that it can apply to.
    """
    loads, availability = tables_of(loads, availability)
    if not loads and not availability:
        raise InputError("expected loads, availability or both, got neither")
    if not availability and per_unit:
        raise InputError("per_unit: expected it with availability, got none")
    for_loads, for_availability = _stated(Stated(**reading), loads, availability, per_unit)
    if loads:
        parts = [_read("loads", table, case, "pd", for_loads).scenarios for table in loads]
        scenarios = joined("loads", case, loads, parts).aligned(case)
        rows = offered = _limited(case, scenarios)
        # A plain array that scales the whole fleet says nothing about the units that are off.
        if "pg_max" not in scenarios.named and len(rows) == np.count_nonzero(case.generators.pg_max):
            offered = rows[:0]
    if availability:
        profiles = (_read("availability", table, case, "pg_max", for_availability) for table in availability)
        given = joined("availability", case, availability, [_available(case, each, per_unit) for each in profiles])
        available = given.aligned(case)
        rows = _limited(case, available)
        named = named_rows("availability", given, case, "pg_max") if "pg_max" in available.named else rows
        offered = np.union1d(offered, named) if loads else named
        scenarios = _merge(case, scenarios, available, rows) if loads else available
    _require_running(case, scenarios, offered)
    if renewables is not None:
        rows = rows_of("renewables", renewables, case.generators)
    return check_scenarios(case, _with_floors(case, part_of(scenarios, during), rows)), rows


def _read(name: str, table: Any, case: Case, quantity: str, stated: Stated) -> Profile:
    is_file = isinstance(table, str | os.PathLike)
    stated = stated if is_file and is_text(table) else replace(stated, sep=None, encoding=None)
    return as_profile(name, table, case, quantity, stated)


def _with_floors(case: Case, scenarios: Scenarios, rows: Array) -> Scenarios:
    """A unit's own minimum cannot hold while there is less wind, sun or water than that."""
    units = case.generators
    if scenarios.pg_max is None or (scenarios.pg_min is not None and "pg_min" not in scenarios.named):
        return scenarios
    is_free = np.isin(np.arange(case.n_gen), rows) & ~scenarios.marks("pg_min", units)
    if not (scarce := is_free & (scenarios.pg_max < units.pg_min)).any():
        return scenarios
    usual = scenarios.given().get("pg_min", units.pg_min)
    return replace(scenarios, pg_min=np.where(scarce, np.maximum(scenarios.pg_max, 0), usual))


def step_hours(hours: Any, scenarios: Scenarios) -> Array:
    """(n,) how long each row lasts: as given, else as its timestamps say, else an hour."""
    n = len(scenarios)
    if hours is None:
        try:
            lengths = None if scenarios.index is None or not n else period_hours(index_of(scenarios))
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


def _stated(stated: Stated, loads: list[Any], availability: list[Any], per_unit: bool | None) -> tuple[Stated, Stated]:
    """What the user states, for the loads and for the availability."""
    files = [given for given in loads + availability if isinstance(given, str | os.PathLike)]
    texts = list(filter(is_text, files))
    for option, applies in (("sep", texts), ("encoding", texts), ("decimal", files)):
        if getattr(stated, option) is not None and not applies:
            raise InputError(f"{option}: expected it with the path of a text table, got none")
    is_share = stated.power is not None and stated.power.kind == "share"
    if is_share and per_unit is False:
        raise InputError(f"per_unit: expected True or nothing with unit={stated.unit!r}, got False")
    if is_share and availability:
        return replace(stated, unit=None), stated
    if per_unit and stated.power and not loads:
        raise InputError(f"unit: expected none for shares (per_unit=True), got {stated.unit!r}")
    return stated, replace(stated, unit="p.u.") if per_unit else stated


def _available(case: Case, profile: Profile, per_unit: bool | None) -> Scenarios:
    """One table's scenarios, once they are checked."""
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
    return given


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


def _merge(case: Case, loads: Scenarios, available: Scenarios, rows: Array) -> Scenarios:
    index, order = in_step("availability", index_of(loads), len(loads), available, "the loads")
    pg_max = np.array(np.broadcast_to(loads.given().get("pg_max", nominal(case, "pg_max")), available.pg_max.shape))
    for unit in case.generators.id[np.intersect1d(rows, _limited(case, loads))]:
        raise InputError(f"generator {unit}: expected its pg_max in the loads or in availability, got it in both")
    pg_max[:, rows] = available.pg_max[order][:, rows]
    return replace(loads, index=index, pg_max=pg_max)
