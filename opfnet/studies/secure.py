"""The cheapest dispatch that keeps its limits after each of a list of outages."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opfnet.grid.answers import Answers
from opfnet.grid.batch import case_of
from opfnet.grid.case import Case, without_limits_on_sums
from opfnet.grid.network import network_of
from opfnet.grid.sampling import require_case
from opfnet.grid.tables import Array
from opfnet.results.solution import Solution
from opfnet.run.solving import solve
from opfnet.studies.inputs import as_scenarios
from opfnet.studies.limits import require_no_steps, with_hard_limits, with_limits
from opfnet.studies.outages import KINDS, chosen_outages
from opfnet.studies.screening_limits import emergency_limits
from opfnet.studies.secure_outages import Outcomes
from opfnet.studies.secure_report import SecureDispatch, Terms
from opfnet.studies.secure_search import Search
from opfnet.support.errors import InputError, require_number
from opfnet.support.parallel import count_workers, progress_bar


def secure_dispatch(
    case: Case,
    scenario: Any = None,
    *,
    branches: Any = None,
    generators: Any = None,
    dc_lines: Any = None,
    outages: Any = None,
    rating: str | float = "A",
    vm_margin: float = 0.0,
    redispatch: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> SecureDispatch:
    """The cheapest dispatch that survives each outage. Those that no dispatch survives are named, and left out.

    scenario: the state before the outages, as Scenarios or a table with one row. By default the case's own.
    branches, generators, dc_lines: ids or names to take out, or "all". Without any outage, all that is in service.
    outages: of several elements at once, as for `screen`.
    rating: the ratings after an outage: "A", "B", "C" or a factor on the normal ones.
    vm_margin: p.u. by which voltages may then leave their normal range.
    redispatch: MW by which each unit may be moved after an outage: one number, one for each generator, or a mapping
        by id or name. By default none may: the units only share the imbalance and hold their voltages.
    """
    require_no_steps(require_case(case), "secure_dispatch")
    case = case_of(case, None if scenario is None else as_scenarios("scenario", scenario, case, "pd", over_time=False))
    case, assumed = with_limits(case)
    chosen = chosen_outages(case, dict(zip(KINDS, (branches, generators, dc_lines), strict=True)), outages)
    terms = Terms(list(chosen), emergency_limits(case, rating, vm_margin), assumed)
    eased, reach = case.built(_eased, rating, vm_margin), _reach(case, redispatch)
    outcomes, plain = Outcomes(eased, list(chosen.values()), reach, count_workers(workers)), solve(case)
    search = Search(case, outcomes, plain.answers)
    if not plain.solved:
        return SecureDispatch(plain, plain, terms, search)
    with progress_bar("secure dispatch", None, progress, " rounds") as advance:
        search.run(advance)
    return SecureDispatch(_solution(case, search), plain, terms, search)


@dataclass(frozen=True, eq=False, repr=False)
class SecuredSolution(Solution):
    """The cuts are no part of its case, but what they take from a unit's earnings is no price of the unit's limits."""

    with_cuts: Solution

    @cached_property
    def _unit_duals(self) -> Array:
        return self.with_cuts._unit_duals


def _solution(case: Case, search: Search) -> Solution:
    point = search.answers.point
    own: Answers = search.answers._replace(
        point=point._replace(row_dual=point.row_dual[:, : len(network_of(case).rows)])
    )
    return SecuredSolution(case, None, "ac", own, Solution(search.joined, None, "ac", search.answers))


def _reach(case: Case, redispatch: Any) -> Array | None:
    """p.u. for each generator, or None if none may move."""
    if redispatch is None:
        return None
    units, reach = case.generators, np.zeros(case.n_gen)
    if hasattr(redispatch, "items"):
        given: list[tuple[Any, Any]] = [(units.rows_of(key), value) for key, value in redispatch.items()]
    elif np.ndim(redispatch) == 0:
        given = [(slice(None), redispatch)]
    elif np.shape(redispatch) == reach.shape:
        given = list(enumerate(redispatch))
    else:
        raise InputError(f"redispatch: expected one number or {case.n_gen}, got the shape {np.shape(redispatch)}")
    for rows, value in given:
        if isinstance(value, bool | np.bool_):
            raise InputError(f"redispatch: expected MW, got {value}")
        reach[rows] = value if value == np.inf else require_number("redispatch", value)
    return reach / case.base_mva if reach.any() else None


def _eased(case: Case, rating: str | float, vm_margin: float) -> Case:
    """The case with the limits that hold after an outage, which are those that `screen` checks."""
    buses, (rating_from, rating_to) = case.buses, emergency_limits(case, rating, vm_margin).rating * case.base_mva
    eased = without_limits_on_sums(case).replace(
        buses=buses.replace(vm_min=buses.vm_min - vm_margin, vm_max=buses.vm_max + vm_margin),
        branches=case.branches.replace(rating_from=rating_from, rating_to=rating_to, angle_min=None, angle_max=None),
    )
    return with_hard_limits(eased)
