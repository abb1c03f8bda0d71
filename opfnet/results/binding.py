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


def binding(solution: Solution) -> pd.DataFrame:
    """`price` is in $/h and `relief` in MW of unserved load, for each unit of easing, such as a MVA or a t/h."""
    infeasible, is_soft = solution.answers.is_infeasible(), has_soft_limits(solution.case)
    parts, is_named = [], any((table.name != "").any() for table in solution.case.tables().values())
    for limit in binding_limits(solution):
        table, row = limit.table, limit.row
        price, relief = (np.where(infeasible[limit.scenario] == flag, limit.value, np.nan) for flag in (False, True))
        columns = {"element": table.noun, "id": table.id[row].astype(object)}
        columns |= ({"name": table.name[row]} if is_named else {}) | {"limit": limit.name}
        columns |= {"price": price, "relief": relief} | ({"excess": limit.excess} if is_soft else {})
        parts.append(pd.DataFrame(columns, index=limit.scenario))
    frame = pd.concat(parts).sort_index(kind="stable")
    if solution.scenarios is None:
        return frame.reset_index(drop=True)
    return frame.set_index(scenario_index(solution)[frame.index])


def binding_limits(solution: Solution) -> Iterator[Binding]:
    infeasible, base = solution.answers.is_infeasible()[:, None], solution.case.base_mva
    for kind in (*_of_network(solution), *_of_units(solution), *_of_sums(solution), *_of_reserves(solution)):
        # The duals of an infeasible scenario are in p.u. of unserved load.
        value = kind.dual / kind.unit * np.where(infeasible, base, 1)
        excess = np.where((infeasible | kind.is_soft) & (kind.room < -BROKEN), -kind.room, 0)
        found = scenario, at = np.nonzero(((kind.room < NEAR) & (value > 1e-3)) | (excess > 0))
        unit, size, is_soft = (np.broadcast_to(each, value.shape)[found] for each in (*kind[2:4], kind.is_soft))
        row = at if kind.elements is None else kind.elements[at]
        size = unit * np.abs(np.nan_to_num(size))
        yield Binding(kind.table, kind.name, scenario, row, value[found], size, unit * excess[found], is_soft)


def _of_network(solution: Solution) -> Iterator[_Kind]:
    case, network, point, batch = solution.case, solution._network, solution.answers.point, solution.batch
    base, branches, degrees = case.base_mva, case.branches, 180 / np.pi
    unused, soft = 1 - solution._end_loading.max(axis=1), np.isfinite(network.overload_penalty)
    spare = np.where(unused < -BROKEN, -np.atleast_2d(solution.overload) / base, unused > 1 - AT_RATING / 100)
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
