"""The limits that bind in a solution, and what easing each would gain."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.limit_tables import DIRECTIONS
from opfnet.grid.tables import Array, Table
from opfnet.results.frames import AT_RATING, NEAR, has_soft_limits, scenario_index
from opfnet.results.state import BROKEN

if TYPE_CHECKING:
    from opfnet.results.solution import Solution

VOLTAGE_RANGE = 0.2  #: p.u.; a voltage limit can be eased only on this scale, not on that of the voltage
#: By table of limits on sums, the names of its lower and its upper limit.
SIDES = {
    "interfaces": ("p_min", "p_max"),
    "emission_caps": (None, "limit"),
    "constraints": ("lower", "upper"),
    "reserves": ("requirement", None),
}


class Binding(NamedTuple):
    """Where one kind of limit binds, in the order of the scenarios."""

    table: Table
    name: str
    scenario: Array  #: positions
    row: Array  #: in `table`
    value: Array  #: the price or, in an infeasible scenario, the relief
    size: Array  #: the quantity that sits at the limit, in the limit's unit
    excess: Array  #: in that unit; above 0 for a soft limit that is passed, or a hard one that no shedding can keep
    is_soft: Array


class _Kind(NamedTuple):
    """One kind of limit in per unit. The arrays broadcast to (n, elements)."""

    table: Table
    name: str
    unit: Array | float  #: of the limit, in one p.u.
    size: Array | float
    room: Array
    dual: Array
    elements: Array | None = None  #: their rows in `table`, unless they are all
    is_soft: Array | bool = False


class Coded(NamedTuple):
    """A column with few different values."""

    values: Array
    codes: Array


def binding(solution: Solution) -> pd.DataFrame:
    """`price` is in $/h and `relief` in MW of unserved load, for each unit of easing, such as a MVA or a t/h."""
    scenario, columns = binding_columns(solution, object)
    plain = {name: each.values[each.codes] if isinstance(each, Coded) else each for name, each in columns.items()}
    return pd.DataFrame(plain, None if solution.scenarios is None else scenario_index(solution)[scenario])


def binding_columns(solution: Solution, id_type: type) -> tuple[Array, dict[str, Array | Coded]]:
    """The position of each row's scenario, and the columns."""
    limits = list(binding_limits(solution))
    order = np.argsort(np.concatenate([limit.scenario for limit in limits]), kind="stable")
    scenario, row, value, excess = (
        np.concatenate([getattr(limit, name) for limit in limits])[order]
        for name in ("scenario", "row", "value", "excess")
    )
    kind = np.repeat(np.arange(len(limits)), [len(limit.row) for limit in limits])[order]
    tables = list(dict.fromkeys(limit.table for limit in limits))
    first = dict(zip(tables, np.cumsum([0, *map(len, tables)]), strict=False))
    element = np.array([first[limit.table] for limit in limits])[kind] + row
    columns: dict[str, Array | Coded] = {
        "element": Coded(np.array([limit.table.noun for limit in limits], object), kind),
        "id": Coded(np.concatenate([table.id.astype(id_type) for table in tables]), element),
    }
    if any((table.name != "").any() for table in solution.case.tables().values()):
        columns["name"] = Coded(np.concatenate([table.name for table in tables]), element)
    columns["limit"] = Coded(np.array([limit.name for limit in limits], object), kind)
    infeasible = solution.answers.is_infeasible()[scenario]
    columns |= {"price": np.where(infeasible, np.nan, value), "relief": np.where(infeasible, value, np.nan)}
    return scenario, columns | ({"excess": excess} if has_soft_limits(solution.case) else {})


def binding_limits(solution: Solution) -> Iterator[Binding]:
    infeasible, base = solution.answers.is_infeasible(), solution.case.base_mva
    for kind in (*_of_network(solution), *_of_units(solution), *_of_sums(solution), *_of_reserves(solution)):
        shape = len(solution), kind.dual.shape[1]
        near = scenario, at = np.divmod(np.flatnonzero(np.broadcast_to(kind.room < NEAR, shape)), shape[1])
        unit, size, room, dual, is_soft = (np.broadcast_to(each, shape)[near] for each in (*kind[2:6], kind.is_soft))
        # The duals of an infeasible scenario are in p.u. of unserved load.
        value = dual / unit * np.where(infeasible[scenario], base, 1)
        excess = np.where((infeasible[scenario] | is_soft) & (room < -BROKEN), -room, 0)
        row, found = at if kind.elements is None else kind.elements[at], (value > 1e-3) | (excess > 0)
        columns = scenario, row, value, unit * np.abs(np.nan_to_num(size)), unit * excess, is_soft
        yield Binding(kind.table, kind.name, *(values[found] for values in columns))


def _of_network(solution: Solution) -> Iterator[_Kind]:
    case, network, point, batch = solution.case, solution._network, solution.answers.point, solution.batch
    base, branches, degrees = case.base_mva, case.branches, 180 / np.pi
    loading, soft = np.atleast_2d(solution.loading), np.isfinite(network.overload_penalty)
    spare = 1.0 * (loading < AT_RATING)
    if (is_passed := loading > 100 * (1 + BROKEN)).any():
        spare[is_passed] = -np.atleast_2d(solution.overload)[is_passed] / base
    yield _Kind(branches, "rating", base, solution._rating.min(axis=1), spare, solution._rating_dual, is_soft=soft)
    angle = np.where(batch.branch_on, point.va[:, network.ends[0]] - point.va[:, network.ends[1]], np.nan)
    yield _Kind(branches, "angle_max", degrees, angle, network.angle_max - angle, point.angle_dual)
    yield _Kind(branches, "angle_min", degrees, angle, angle - network.angle_min, -point.angle_dual)
    vm, soft = np.where(batch.reference >= 0, point.vm, np.nan), np.isfinite(network.voltage_penalty)
    yield _Kind(case.buses, "vm_max", 1.0, VOLTAGE_RANGE, batch.vm_max - vm, point.vm_dual, is_soft=soft)
    yield _Kind(case.buses, "vm_min", 1.0, VOLTAGE_RANGE, vm - batch.vm_min, -point.vm_dual, is_soft=soft)


def _of_units(solution: Solution) -> Iterator[_Kind]:
    case, network, point, batch = solution.case, solution._network, solution.answers.point, solution.batch
    units, base, injections, rows = case.generators, case.base_mva, network.injections, network.rows
    pg, qg = (part / base for part in np.hsplit(solution._quantities[:, : 2 * case.n_gen], 2))
    rooms = (
        np.hsplit((room @ injections.dispatch.T)[:, : 2 * case.n_gen], 2)
        for room in (batch.upper - point.injection, point.injection - batch.lower)
    )
    (p_up, q_up), (p_down, q_down) = rooms
    holders, held = injections.holders, point.injection[:, injections.reserves]
    for room, at in ((p_up, holders.sign > 0), (p_down, holders.sign < 0)):
        room[:, holders.unit[at]] = np.maximum(room[:, holders.unit[at]] - held[:, at], 0)
    (top, bottom), of_q = solution._pg_duals, solution._unit_duals[:, case.n_gen : 2 * case.n_gen]
    yield _Kind(units, "pg_max", base, pg + p_up, p_up, top)
    yield _Kind(units, "pg_min", base, pg, p_down, -bottom)
    yield _Kind(units, "qg_max", base, qg, q_up, of_q)
    yield _Kind(units, "qg_min", base, qg, q_down, -of_q)
    if len(at := rows.of("generators")):
        room, curved = batch.row_upper[:, at] - point.injection @ rows.of_injections[at].T, rows.element[at]
        yield _Kind(units, "capability", base, np.hypot(pg, qg)[:, curved], room, point.row_dual[:, at], curved)


def _of_sums(solution: Solution) -> Iterator[_Kind]:
    case, rows, batch = solution.case, solution._network.rows, solution.batch
    for table, names in SIDES.items():
        if not len(at := rows.of(table)):
            continue
        elements, dual = rows.element[at], solution.answers.point.row_dual[:, at]
        unit = solution._sums(table).size[elements] * case.base_mva
        value = solution._sum(table)[:, elements] / unit
        for name, sign, limits in zip(names, (-1, 1), (batch.row_lower, batch.row_upper), strict=True):
            if name is not None:
                room = sign * (limits[:, at] - value)
                yield _Kind(getattr(case, table), name, unit, np.abs(value) + NEAR, room, sign * dual, elements)


def _of_reserves(solution: Solution) -> Iterator[_Kind]:
    """What each unit can deliver."""
    case, injections = solution.case, solution._network.injections
    holders, held = injections.holders, solution.answers.point.injection[:, injections.reserves]
    for direction, sign in zip(DIRECTIONS, (1, -1), strict=True):
        if (at := (holders.sign == sign) & (holders.most > 0)).any():
            most, profit = holders.most[at], solution._profit[:, injections.reserves][:, at]
            name = f"reserve_{direction}_max"
            yield _Kind(case.generators, name, case.base_mva, most, most - held[:, at], profit, holders.unit[at])
