"""The checks that a case passes before any method sees it. Each names the first row at fault."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakSet

import numpy as np

from opfnet.grid.limit_tables import DIRECTIONS
from opfnet.support.errors import InputError, require_number

if TYPE_CHECKING:
    from opfnet.grid.case import Case
    from opfnet.grid.tables import Array, Branches, Buses, DcLines, Generators, Shunts, Storage, Table

MAX_BUSES = 1_000_000
BENT = 1e-4  #: a fall in the slope of a cost, relative to the slope, that is taken as it is


def validate(case: Case) -> None:
    require_number("base_mva", case.base_mva, 1e-9)
    if not 0 < case.n_bus <= MAX_BUSES:
        raise InputError(f"{case.name}: expected 1 to {MAX_BUSES:,} buses, got {case.n_bus:,}")
    for table in case.tables().values():
        _connected(case, table)
    for name, check in _CHECKS.items():
        if len(table := getattr(case, name)) and table not in _passed:
            check(table)
            _passed.add(table)
    _limits_on_sums(case)


def _buses(buses: Buses) -> None:
    repeated = np.ones(len(buses), bool)
    repeated[np.unique(buses.id, return_index=True)[1]] = False
    refuse(buses, repeated, "an id that no earlier bus has", "id")
    _finite(buses, "pd", "qd", "pd_current", "qd_current", "gs", "bs", "va", "vm_max")
    _ordered(buses, "vm_min", "vm_max")
    refuse(buses, buses.in_service & (buses.vm_max <= 0), "a positive upper voltage limit", "vm_max")
    refuse(buses, ~(buses.voltage_penalty > 0), "a positive price, or inf for hard limits", "voltage_penalty")


def _generators(generators: Generators) -> None:
    _finite(generators, "cost", "q_cost")
    _ordered(generators, "pg_min", "pg_max")
    _ordered(generators, "qg_min", "qg_max")
    _convex(generators, "cost_points")
    _convex(generators, "q_cost_points")
    refuse(generators, ~(generators.ramp >= 0), "a ramp of 0 or more", "ramp")
    _finite(generators, "emission_rate", "min_up", "min_down", "reserve_up_cost", "reserve_down_cost")
    _not_negative(generators, "min_up", "min_down")
    _not_negative(generators, "reserve_up_max", "reserve_down_max", "reserve_up_cost", "reserve_down_cost")


def _branches(branches: Branches) -> None:
    _finite(branches, "r", "x", "g_from", "b_from", "g_to", "b_to", "tap", "shift")
    _ordered(branches, "angle_min", "angle_max")
    on = branches.in_service
    refuse(branches, on & (branches.r == 0) & (branches.x == 0), "a non-zero impedance", "r", "x")
    refuse(branches, branches.tap <= 0, "a positive ratio", "tap")
    for rating in ("rating_from", "rating_to"):
        refuse(branches, ~(getattr(branches, rating) > 0), "a positive rating", rating)
    refuse(branches, ~(branches.overload_penalty > 0), "a positive price, or inf for a hard rating", "overload_penalty")
    refuse(branches, on & (branches.bus_from == branches.bus_to), "two different buses")
    for low, high in (("tap_min", "tap_max"), ("shift_min", "shift_max")):
        refuse(branches, getattr(branches, low) > getattr(branches, high), f"{low} at or below {high}", low, high)
    refuse(branches, branches.tap_min <= 0, "a positive ratio", "tap_min")


def _dc_lines(dc_lines: DcLines) -> None:
    _finite(dc_lines, "loss", "loss_share", "cost")
    for quantity in ("p", "q_from", "q_to"):
        _ordered(dc_lines, f"{quantity}_min", f"{quantity}_max")
    _convex(dc_lines, "cost_points")


def _shunts(shunts: Shunts) -> None:
    _finite(shunts, "mvar", "position")
    refuse(shunts, shunts.steps < 0, "0 or more steps", "steps")


def _storage(storage: Storage) -> None:
    for size in ("power", "energy"):
        refuse(storage, getattr(storage, size) < 0, "a size of 0 or more", size)
    refuse(storage, ~(storage.efficiency > 0) | (storage.efficiency > 1), "a share above 0, up to 1", "efficiency")
    _ordered(storage, "qg_min", "qg_max")


_CHECKS: dict[str, Callable] = {
    "buses": _buses, "generators": _generators, "branches": _branches, "dc_lines": _dc_lines, "shunts": _shunts,
    "storage": _storage,
}  # fmt: skip
_passed: WeakSet[Table] = WeakSet()  #: tables are immutable, and an edit shares all but one with the case before


def _limits_on_sums(case: Case) -> None:
    interfaces, constraints, caps, reserves = case.interfaces, case.constraints, case.emission_caps, case.reserves
    if len(interfaces):
        _finite(interfaces, "weights")
        _ordered(interfaces, "p_min", "p_max")
        refuse(interfaces, interfaces.branches.max(axis=1, initial=-1) < 0, "at least one branch")
    if len(constraints):
        _finite(constraints, *constraints.weighted.values())
        _ordered(constraints, "lower", "upper")
        refuse(constraints, ~constraints.counts(*constraints.weighted), f"a term in {', '.join(constraints.weighted)}")
    for groups in filter(len, (caps, reserves)):
        members = np.sort(groups.generators, axis=1)
        refuse(groups, members.max(axis=1, initial=-1) < 0, "at least one generator")
        refuse(groups, ((np.diff(members) == 0) & (members[:, 1:] >= 0)).any(axis=1), "each generator once")
    if len(caps):
        refuse(caps, ~(caps.limit > -np.inf), "a limit in t/h", "limit")
        hint = 'generators that emit: first give them rates in t/MWh, with case.edit("generators", emission_rate=...)'
        refuse(caps, caps.in_service & ~case.generators.emission_rate.any(), hint)
    if len(reserves):
        _finite(reserves, "requirement")
        _not_negative(reserves, "requirement")
        refuse(reserves, ~np.isin(reserves.direction, DIRECTIONS), "the direction 'up' or 'down'", "direction")


def refuse(table: Table, bad: Array, expected: str, *shown: str) -> None:
    """Raise for the first row in the mask `bad`, quoting its columns `shown`."""
    if bad.any():
        row = int(np.argmax(bad))
        got = ", ".join(f"{name} = {getattr(table, name)[row].tolist()}" for name in shown)
        raise InputError(f"{table.noun} {table.id[row]} (row {row + 1}): expected {expected}{got and ', got '}{got}")


def _finite(table: Table, *names: str) -> None:
    for name in names:
        if not (finite := np.isfinite(getattr(table, name))).all():
            refuse(table, ~finite.all(axis=tuple(range(1, finite.ndim))), "a finite number", name)


def _not_negative(table: Table, *names: str) -> None:
    for name in names:
        refuse(table, ~(getattr(table, name) >= 0), "0 or more", name)


def _ordered(table: Table, low: str, high: str) -> None:
    columns = table.columns()
    lower, upper = columns[low], columns[high]
    refuse(table, np.isnan(lower) | np.isnan(upper), "numbers as limits", low, high)
    empty = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
    refuse(table, columns["in_service"] & empty, f"{low} at or below {high}", low, high)


def _connected(case: Case, table: Table) -> None:
    for name, spec in type(table).specs().items():
        if spec.rows_in is not None and len(table):
            rows, other = getattr(table, name).reshape(len(table), -1), getattr(case, spec.rows_in)
            least = 0 if spec.default is None and spec.ndim == 1 else -1
            refuse(table, ((rows < least) | (rows >= len(other))).any(axis=1), f"a row of the {other.noun} table", name)


def _convex(table: Table, name: str) -> None:
    steps = np.diff(getattr(table, name), axis=1)
    refuse(table, (steps[:, :, 0] <= 0).any(axis=1), "cost points in order of rising power", name)
    slopes = steps[:, :, 1] / steps[:, :, 0]
    # Points that were rounded for printing leave a straight line slightly bent.
    falling = np.diff(slopes, axis=1) < -BENT * np.abs(slopes[:, 1:])
    refuse(table, table.columns()["in_service"] & falling.any(axis=1), "a convex piecewise cost", name)
