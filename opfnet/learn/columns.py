"""A solution as the named columns of a data set, in the units of Solution, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import QUANTITIES, Scenarios
from opfnet.grid.tables import Array
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError

Columns = dict[str, Array]
Block = dict[str, Columns]  #: some rows of each group

DISPATCH = ("pg", "qg", "dc_line_p", "dc_line_q_from", "dc_line_q_to")
ROW_PRICES = ("capability_price", "interface_price", "row_price")  #: in the order of the rows
INPUTS = (*QUANTITIES, "repriced")  #: the columns that `to_scenarios` reads
#: The groups of a data set, and the statuses of the scenarios in each.
GROUPS = {
    "solved": (Status.OPTIMAL, Status.APPROXIMATE),
    "infeasible": (Status.INFEASIBLE,),
    "failed": (Status.FAILED,),
}


def to_groups(solution: Solution, first_draw: int = 0) -> Block:
    """Sort the scenarios into groups. `draw` numbers them as they came."""
    assert solution.scenarios is not None
    if solution.case.controls:
        raise InputError("a data set holds no taps or shifts: expected a solution without controls=")
    units, groups = solution.case.generators, {}
    repriced = solution.scenarios.marks("cost_linear", units) & units.is_piecewise
    for group, statuses in GROUPS.items():
        rows = np.flatnonzero(np.isin(solution.answers.status, statuses))
        columns = {name: values[rows] for name, values in solution.scenarios.given().items()}
        if repriced.any():
            columns["repriced"] = np.tile(repriced, (len(rows), 1))
        if len(rows) and group != "failed":
            part = solution if len(rows) == len(solution) else solution[rows]
            columns |= _solved(part) if group == "solved" else _infeasible(part)
        groups[group] = columns | {"draw": first_draw + rows}
    return groups


def _solved(solution: Solution) -> Columns:
    point, base, n_branch = solution.answers.point, solution.case.base_mva, solution.case.n_branch
    rows = network_of(solution.case).rows
    duals = {name: getattr(solution, name) for name in ("price", "price_q", "vm_price", "angle_price")} | {
        "rating_price_from": point.rating_dual[:, :n_branch] / base,
        "rating_price_to": point.rating_dual[:, n_branch:] / base,
        "capability_price": point.row_dual[:, rows.of("generators")] / base,
    }
    if len(rows.of("interfaces")):
        duals["interface_price"] = point.row_dual[:, rows.of("interfaces")] / base
    if len(others := _other_rows(solution.case)):
        duals["row_price"] = point.row_dual[:, others] / base
    primal = {name: getattr(solution, name) for name in ("cost", "vm", "va", *DISPATCH)}
    if (reserve := point.injection[:, network_of(solution.case).injections.reserves]).size:
        primal["reserve"] = reserve * base
    return primal | {name: values.astype(np.float32) for name, values in duals.items()}


def _other_rows(case: Case) -> Array:
    """Those after the capability curves and the interfaces."""
    return np.flatnonzero(~np.isin(network_of(case).rows.table, ("generators", "interfaces")))


def _infeasible(solution: Solution) -> Columns:
    return {"unserved": solution.unserved.astype(np.float32), "served_cost": solution.served_cost}


def to_scenarios(case: Case, columns: Mapping[str, Array]) -> Scenarios:
    """Stored switches say what was solved, so True holds also for an element that the case has out of service."""
    given: dict[str, Any] = {name: columns[name] for name in QUANTITIES if name in columns}
    switched = {name: getattr(case, QUANTITIES[name]) for name in given if name.endswith("_on")}
    named = {name: table.id[~table.in_service] for name, table in switched.items() if not table.in_service.all()}
    if "repriced" in columns:
        named["cost_linear"] = case.generators.id[columns["repriced"].any(axis=0)]
    return Scenarios(**given, named=named)


def with_demand_of_version_1(case: Case, columns: Columns) -> Columns:
    """Version 1 was solved with MVAr that change their sign with the MW. Where that matters, they are spelled out."""
    factor = np.divide(columns["pd"], case.pd, out=np.ones(columns["pd"].shape), where=case.pd != 0)
    return columns | {"qd": case.qd * factor} if (factor < 0).any() else columns


def to_point(case: Case, columns: Mapping[str, Array]) -> Point:
    base = case.base_mva
    names = (*DISPATCH, "reserve") if "reserve" in columns else DISPATCH
    quantities = np.hstack([-columns[name] if name == "dc_line_p" else columns[name] for name in names])
    quantities[:, case.n_gen + np.flatnonzero(~np.isnan(case.generators.q_per_p))] = 0

    def joined(*names: str) -> Array:
        return np.hstack([columns[name] for name in names], dtype=float)

    return Point(
        va=np.radians(columns["va"]),
        vm=columns["vm"],
        injection=network_of(case).injections.split(quantities / base),
        price=joined("price", "price_q") * base,
        vm_dual=joined("vm_price"),
        rating_dual=joined("rating_price_from", "rating_price_to") * base,
        angle_dual=np.degrees(joined("angle_price")),
        row_dual=joined(*(name for name in ROW_PRICES if name in columns)) * base,
        setting=np.zeros((len(quantities), 0)),
    )


def to_solution(case: Case, columns: Mapping[str, Array]) -> Solution:
    """The solved group as a Solution. It is checked anew, and is optimal only where the checker agrees."""
    scenarios, network = to_scenarios(case, columns), network_of(case)
    answers = Answers.blank(network, len(scenarios))
    answers.point.put(slice(None), to_point(case, columns))
    point = answers.point._replace(price=np.nan_to_num(answers.point.price))  # a dead bus has none
    verdict = check(network, make_batch(case, scenarios), point, answers.flow)
    answers.status[:] = np.where(verdict.optimal, Status.OPTIMAL, Status.APPROXIMATE)
    answers.cost[:], answers.violation[:] = columns["cost"], verdict.violation
    answers.shed[:] = answers.imbalance[:] = 0.0
    return Solution(case, scenarios, "ac", answers)
