"""A solution as DataFrames under the user's own ids."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.errors import InvalidIndexError

from opfnet.grid.case import Case
from opfnet.grid.controls import OF_BRANCHES
from opfnet.grid.limit_tables import DIRECTIONS, Groups
from opfnet.grid.scenarios import nominal, reactive_demand
from opfnet.grid.tables import Array, Table
from opfnet.methods.steps import has_steps
from opfnet.support.errors import InputError

if TYPE_CHECKING:
    from opfnet.results.solution import Solution

NEAR = 1e-4  #: p.u. or radians; a limit with more room than this does not bind
AT_RATING = 99.9  #: percent
DESCRIPTIONS = ("name", "area", "area_name", "zone", "zone_name", "fuel")


class Listing(NamedTuple):
    """A table with a row for each scenario and element."""

    table: Table
    inputs: dict[str, Array]  #: (elements,) or (n, elements)
    fields: tuple[str, ...]  #: of the solution

    def numbers(self, solution: Solution) -> dict[str, Array]:
        return self.inputs | {name: getattr(solution, name) for name in self.fields}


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


def is_certified(solution: Solution) -> bool:
    return not np.isnan(solution.answers.bound).all()


def summary(solution: Solution) -> pd.DataFrame:
    return pd.DataFrame(summary_columns(solution, is_certified(solution)), index=scenario_index(solution))


def summary_columns(solution: Solution, certified: bool) -> dict[str, Array]:
    columns = {name: np.atleast_1d(getattr(solution, name)) for name in ("status", "cost", "served_cost")}
    columns["unserved"] = np.atleast_2d(solution.unserved).sum(axis=1)
    columns["surplus"] = np.maximum(np.atleast_2d(solution.surplus), 0).sum(axis=1)
    for name in ("penalty",) * has_soft_limits(solution.case) + ("reserve_cost",) * bool(len(solution.case.reserves)):
        columns[name] = np.atleast_1d(getattr(solution, name))
    for name in (
        "violation",
        "iterations",
        "engine",
        "time",
        "extrapolating",
        *("bound", "gap", "proved") * certified,
        *("continuous_cost",) * has_steps(solution.case),
    ):
        columns[name] = np.atleast_1d(getattr(solution, name))
    return columns


def buses(solution: Solution) -> Listing:
    case, given = solution.case, _given(solution, "pd", "qd")
    demand = {"pd": given.get("pd", nominal(case, "pd")), "qd": given.get("qd", reactive_demand(case, given.get("pd")))}
    names: tuple[str, ...] = ("vm", "va", "price", "price_q", "vm_price", "unserved", "surplus", "surplus_q")
    names += ("vm_excess",) * _is_soft(case.buses.voltage_penalty)
    return Listing(case.buses, demand | _given(solution, "vm_min", "vm_max"), names)


def generators(solution: Solution) -> Listing:
    case = solution.case
    where = {"bus": case.buses.id[case.generators.bus]}
    held = (f"reserve_{direction}" for direction in DIRECTIONS if direction in case.reserves.direction)
    names = "pg", "qg", "pg_price", "qg_price", *held, *("emissions",) * bool(len(case.emission_caps))
    return Listing(case.generators, where, names)


def branches(solution: Solution) -> Listing:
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
        *("tap", "shift") * bool(OF_BRANCHES.keys() & case.controls),
        *("overload",) * _is_soft(case.branches.overload_penalty),
    )
    return Listing(case.branches, where | _given(solution, "rating"), names)


def dc_lines(solution: Solution) -> Listing:
    case = solution.case
    where = {end: case.buses.id[getattr(case.dc_lines, end)] for end in ("bus_from", "bus_to")}
    return Listing(case.dc_lines, where, ("dc_line_p", "dc_line_q_from", "dc_line_q_to"))


def interfaces(solution: Solution) -> Listing:
    limits = _given(solution, "interface_min", "interface_max")
    return Listing(solution.case.interfaces, limits, ("interface_p", "interface_price"))


def emission_caps(solution: Solution) -> Listing:
    caps = solution.case.emission_caps
    return Listing(caps, {"limit": caps.limit}, ("emission_total", "emission_price"))


def constraints(solution: Solution) -> Listing:
    table = solution.case.constraints
    limits = {"lower": table.lower, "upper": table.upper}
    return Listing(table, limits, ("constraint_value", "constraint_price"))


def reserves(solution: Solution) -> Listing:
    table = solution.case.reserves
    asked = {"direction": table.direction, "requirement": table.requirement}
    return Listing(table, asked, ("reserve_held", "reserve_price"))


def shunts(solution: Solution) -> Listing:
    """`q` is the MVAr that a bank injects at its bus's voltage."""
    case, banks = solution.case, solution.case.shunts
    q = banks.mvar * solution.shunt_position * np.atleast_2d(solution.vm)[:, banks.bus] ** 2 * banks.in_service
    return Listing(banks, {"bus": case.buses.id[banks.bus], "q": q}, ("shunt_position",))


def has_soft_limits(case: Case) -> bool:
    return _is_soft(case.branches.overload_penalty) or _is_soft(case.buses.voltage_penalty)


def _is_soft(penalty: Array) -> bool:
    return bool(np.isfinite(penalty).any())


def _given(solution: Solution, *names: str) -> dict[str, Array]:
    """Those of these quantities that the scenarios set."""
    given = {} if solution.scenarios is None else solution.scenarios.given()
    return {name: given[name] for name in names if name in given}


def descriptions(table: Table) -> dict[str, Array]:
    """The columns by which an owner knows the rows. One that tells nothing, such as a lone area 1, is left out."""
    names = DESCRIPTIONS[:1] if isinstance(table, Groups) else DESCRIPTIONS
    present = {name: getattr(table, name) for name in names if name in table.specs()}
    return {
        name: values
        for name, values in present.items()
        if (values != ("" if values.dtype.kind == "U" else values[:1])).any()
    }


def listing(solution: Solution, name: str) -> Listing:
    return globals()[name](solution)


def frame(solution: Solution, name: str) -> pd.DataFrame:
    return _frame(solution, *listing(solution, name))


def _frame(solution: Solution, table: Table, inputs: dict[str, Array], names: tuple[str, ...]) -> pd.DataFrame:
    index = pd.Index(table.id, name=table.noun)
    if solution.scenarios is not None:
        index = pd.MultiIndex.from_product([scenario_index(solution), index])
    columns, shape = Listing(table, inputs, names).numbers(solution), (len(solution), len(table))
    numbers = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
    # Categories keep a year of names as small as a column of numbers.
    rows = np.tile(np.arange(len(table)), len(solution)) if (described := descriptions(table)) else None
    texts = {name: pd.Categorical(values) for name, values in described.items() if values.dtype.kind == "U"}
    return pd.DataFrame({name: values[rows] for name, values in (described | texts).items()} | numbers, index)
