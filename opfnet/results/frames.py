"""A solution as DataFrames under the user's own ids."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.errors import InvalidIndexError

from opfnet.grid.answers import Status
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.scenarios import nominal, reactive_demand
from opfnet.grid.tables import Array, Table
from opfnet.support.errors import InputError

if TYPE_CHECKING:
    from opfnet.results.solution import Solution

NEAR = 1e-4  #: p.u. or radians; a limit with more room than this does not bind
BROKEN = 10 * FEASIBLE
AT_RATING = 99.9  #: percent
DESCRIPTIONS = ("name", "area", "area_name", "zone", "zone_name", "fuel")


def scenario_index(solution: Solution) -> pd.Index:
    labels = None if solution.scenarios is None else solution.scenarios.index
    index = pd.RangeIndex(len(solution)) if labels is None else pd.Index(labels)
    return index.rename(index.name or "scenario")


def scenario_position(solution: Solution, scenario: Any) -> int:
    """A whole number is a position, as in `solution[3]`; anything else is a label."""
    if solution.scenarios is None:
        raise InputError(f"scenario: expected none, since this solution has no scenarios, got {scenario!r}")
    positions = np.arange(len(solution))
    try:
        found = positions[scenario if isinstance(scenario, Integral) else scenario_index(solution).get_loc(scenario)]
    except (LookupError, TypeError, ValueError, InvalidIndexError):
        found = positions[:0]
    if np.size(found) != 1:
        raise InputError(f"scenario: expected a position below {len(solution):,} or the label of one, got {scenario!r}")
    return found.item()


def summary(solution: Solution) -> pd.DataFrame:
    columns = {name: np.atleast_1d(getattr(solution, name)) for name in ("status", "cost", "served_cost")}
    columns["unserved"] = np.atleast_2d(solution.unserved).sum(axis=1)
    columns["surplus"] = np.maximum(np.atleast_2d(solution.surplus), 0).sum(axis=1)
    is_certified = not np.isnan(solution.answers.bound).all()
    for name in (
        "violation",
        "iterations",
        "engine",
        "time",
        "extrapolating",
        *("bound", "gap", "proved") * is_certified,
    ):
        columns[name] = np.atleast_1d(getattr(solution, name))
    return pd.DataFrame(columns, index=scenario_index(solution))


def buses(solution: Solution) -> pd.DataFrame:
    case, given = solution.case, {} if solution.scenarios is None else solution.scenarios.given()
    demand = {"pd": given.get("pd", nominal(case, "pd")), "qd": given.get("qd", reactive_demand(case, given.get("pd")))}
    names = ("vm", "va", "price", "price_q", "vm_price", "unserved", "surplus", "surplus_q")
    return _frame(solution, case.buses, demand, names)


def generators(solution: Solution) -> pd.DataFrame:
    case = solution.case
    where = {"bus": case.buses.id[case.generators.bus]}
    return _frame(solution, case.generators, where, ("pg", "qg", "pg_price", "qg_price"))


def branches(solution: Solution) -> pd.DataFrame:
    case = solution.case
    where = {end: case.buses.id[getattr(case.branches, end)] for end in ("bus_from", "bus_to")}
    names = (
        "p_from",
        "q_from",
        "p_to",
        "q_to",
        "loading",
        "rating_price",
        "angle_price",
        *("tap", "shift") * bool(case.controls),
    )
    return _frame(solution, case.branches, where, names)


def dc_lines(solution: Solution) -> pd.DataFrame:
    case = solution.case
    where = {end: case.buses.id[getattr(case.dc_lines, end)] for end in ("bus_from", "bus_to")}
    return _frame(solution, case.dc_lines, where, ("dc_line_p", "dc_line_q_from", "dc_line_q_to"))


def interfaces(solution: Solution) -> pd.DataFrame:
    return _frame(solution, solution.case.interfaces, {}, ("interface_p", "interface_price"))


def descriptions(table: Table) -> dict[str, Array]:
    """The columns by which an owner knows the rows. One that tells nothing, such as a lone area 1, is left out."""
    present = {name: getattr(table, name) for name in DESCRIPTIONS if name in table.specs()}
    return {
        name: values
        for name, values in present.items()
        if (values != ("" if values.dtype.kind == "U" else values[:1])).any()
    }


def _frame(solution: Solution, table: Table, inputs: dict[str, Array], names: tuple[str, ...]) -> pd.DataFrame:
    index = pd.Index(table.id, name=table.noun)
    if solution.scenarios is not None:
        index = pd.MultiIndex.from_product([scenario_index(solution), index])
    columns = inputs | {name: getattr(solution, name) for name in names}
    shape = (len(solution), len(table))
    numbers = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
    # Categories keep a year of names as small as a column of numbers.
    rows = np.tile(np.arange(len(table)), len(solution)) if (described := descriptions(table)) else None
    texts = {name: pd.Categorical(values) for name, values in described.items() if values.dtype.kind == "U"}
    return pd.DataFrame({name: values[rows] for name, values in (described | texts).items()} | numbers, index)


class Binding(NamedTuple):
    """Where one kind of limit binds, in the order of the scenarios."""

    table: Table
    name: str
    scenario: Array  #: positions
    row: Array  #: in `table`
    value: Array  #: the price or, in an infeasible scenario, the relief
    excess: Array  #: in the limit's unit; above 0 only in an infeasible scenario, where no shedding can keep the limit


def binding(solution: Solution) -> pd.DataFrame:
    """`price` is in $/h and `relief` in MW of unserved load, for each MVA, degree, p.u., MW or MVAr of easing."""
    infeasible = solution.answers.status == Status.INFEASIBLE
    parts, is_named = [], any((table.name != "").any() for table in solution.case.tables().values())
    for table, limit, scenario, row, value, _ in binding_limits(solution):
        price, relief = (np.where(infeasible[scenario] == flag, value, np.nan) for flag in (False, True))
        columns = {"element": table.noun, "id": table.id[row].astype(object)}
        columns |= ({"name": table.name[row]} if is_named else {}) | {"limit": limit}
        parts.append(pd.DataFrame(columns | {"price": price, "relief": relief}, index=scenario))
    frame = pd.concat(parts).sort_index(kind="stable")
    if solution.scenarios is None:
        return frame.reset_index(drop=True)
    return frame.set_index(scenario_index(solution)[frame.index])


def binding_limits(solution: Solution) -> Iterator[Binding]:
    infeasible, base = solution.answers.is_infeasible()[:, None], solution.case.base_mva
    for table, elements, limit, unit, room, dual in _limits(solution):
        # The duals of an infeasible scenario are in p.u. of unserved load.
        value, excess = dual / unit * np.where(infeasible, base, 1), np.where(infeasible & (room < -BROKEN), -room, 0)
        scenario, at = np.nonzero(((room < NEAR) & (value > 1e-3)) | (excess > 0))
        row = at if elements is None else elements[at]
        yield Binding(table, limit, scenario, row, value[scenario, at], unit * excess[scenario, at])


def _limits(solution: Solution) -> Iterator[tuple[Table, Array | None, str, float, Array, Array]]:
    """Each kind: its table and, unless they are all, its rows there; its name and unit; its room and dual in p.u."""
    case, network, point, batch = solution.case, solution._network, solution.answers.point, solution.batch
    base, n_gen, dispatch, rows = case.base_mva, case.n_gen, network.injections.dispatch, network.rows
    unused = 1 - solution._end_loading.max(axis=1)
    spare = np.where(unused < -BROKEN, -np.atleast_2d(solution.overload) / base, unused > 1 - AT_RATING / 100)
    yield case.branches, None, "rating", base, spare, solution._rating_dual
    angle = np.where(batch.branch_on, point.va[:, network.ends[0]] - point.va[:, network.ends[1]], np.nan)
    yield case.branches, None, "angle_max", 180 / np.pi, network.angle_max - angle, point.angle_dual
    yield case.branches, None, "angle_min", 180 / np.pi, angle - network.angle_min, -point.angle_dual
    vm = np.where(batch.reference >= 0, point.vm, np.nan)
    yield case.buses, None, "vm_max", 1.0, network.vm_max - vm, point.vm_dual
    yield case.buses, None, "vm_min", 1.0, vm - network.vm_min, -point.vm_dual
    below_top, above_bottom = (batch.upper - point.injection) @ dispatch.T, (point.injection - batch.lower) @ dispatch.T
    for name, part in (("pg", slice(n_gen)), ("qg", slice(n_gen, 2 * n_gen))):
        yield case.generators, None, f"{name}_max", base, below_top[:, part], solution._unit_duals[:, part]
        yield case.generators, None, f"{name}_min", base, above_bottom[:, part], -solution._unit_duals[:, part]
    if len(rows):
        values = rows.values(point.injection, solution.answers.flow)
        top, bottom = (batch.row_upper - values, point.row_dual), (values - batch.row_lower, -point.row_dual)
        for table, name, side in (
            ("generators", "capability", top),
            ("interfaces", "p_max", top),
            ("interfaces", "p_min", bottom),
        ):
            at = rows.of(table)
            yield getattr(case, table), rows.element[at], name, base, side[0][:, at], side[1][:, at]
