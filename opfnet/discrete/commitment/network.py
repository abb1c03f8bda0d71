"""A plan on a network: whether its running units can be dispatched in AC, and other units where they cannot."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from opfnet.discrete.commitment.instance import Instance
from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import Problem
from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.mip.highs import Highs
from opfnet.results.solution import Solution
from opfnet.studies.commitment.fleet import make_fleet
from opfnet.studies.commitment.review import Review, cuts_of, review_plan
from opfnet.studies.commitment.window import CUTS, Window
from opfnet.studies.limits import with_limits
from opfnet.support.errors import InputError

STOPPING = {"mip_rel_gap": 1e-3, "time_limit": 10.0}  #: of each MIP
HELPERS = 3  #: units of each cut that become candidates
UNMET = 100.0  #: MW of shortfall that a period without a dispatch is priced as


class Cuts(NamedTuple):
    """weights @ on[:, period] >= least, with the periods counted from the problem's start."""

    periods: Array
    weights: Array  #: (n_cut, n_unit)
    least: Array


class OnNetwork:
    """The day gives the units' active power, costs and ramps. The case gives their buses and their reactive power.

    `renewables` has the range (2, periods) of each renewable unit. Without it they share the day's sum by capacity.
    """

    def __init__(
        self, case: Case, day: Instance, demand: Array, start: int, renewables: dict[str, Array] | None
    ) -> None:
        table, units = case.generators, day.units
        self.rows = _rows(case, units.name.tolist())
        others, ranges = _renewables(case, day, self.rows, renewables)
        if not (total := case.pd[case.buses.in_service].sum()) > 0:
            raise InputError(f"case: expected some demand in {case.name}, by which its buses share that of the day")
        limits = np.zeros((2, day.periods, case.n_gen))
        limits[:, :, self.rows], limits[:, :, others] = np.stack([units.pg_min, units.pg_max])[:, None], ranges
        in_day, ramp = np.isin(np.arange(case.n_gen), np.r_[self.rows, others]), np.full(case.n_gen, np.inf)
        ramp[self.rows], points = np.maximum(units.ramp_up, units.ramp_down), np.full((case.n_gen, 2, 2), np.nan)
        # Any dispatch will do, so each unit's cost is a straight line.
        rise = (units.curve_cost[:, -1] - units.curve_cost[:, 0]) / np.maximum(units.pg_max - units.pg_min, 1)
        points[self.rows] = np.stack([np.c_[units.pg_min, units.curve_cost[:, 0]]] * 2, axis=1)
        points[self.rows, 1] += np.c_[np.ones(len(rise)), rise]
        generators = table.replace(
            pg_min=limits[0].min(axis=0),
            pg_max=limits[1].max(axis=0),
            cost=None,
            cost_points=points,
            ramp=ramp,
            in_service=in_day | (table.in_service & (table.pg_min == 0) & (table.pg_max == 0)),
        )
        case = case.replace(generators=generators, storage=case.storage.empty(), has_costs=True, objective="cost")
        pd, labels = np.outer(demand / total, case.pd), np.arange(1, day.periods + 1)
        scenarios = Scenarios(pd=pd, pg_min=limits[0], pg_max=limits[1], index=labels)[start:]
        fleet = make_fleet(with_limits(case)[0], scenarios, np.ones(len(scenarios)), others)
        fleet = replace(fleet, units=self.rows, edge=np.maximum(units.start_limit, units.stop_limit))
        self._window = Window(fleet, slice(0, len(scenarios)), None)

    def mended(self, problem: Problem, plan: Plan, likeliest: Array) -> tuple[Plan, Solution]:
        """The plan with the fewest periods that fail in AC, and its dispatch. It keeps the limit on units."""
        began, tried, cuts = time.perf_counter(), [(plan, self._review(problem, plan))], list[Cuts]()
        candidates = np.union1d(np.flatnonzero(plan.changed), likeliest)
        while problem.limit and len(cuts) < CUTS:
            last, found = tried[-1]
            cuts.append(cut := Cuts(*cuts_of(found, on := last.on[:, problem.start :])))
            if not len(cut.periods):
                break
            gains = cut.weights * np.where(on[:, cut.periods].T, -1, 1)
            best = np.argsort(-gains, kind="stable")[:, :HELPERS]
            candidates = np.union1d(candidates, best[np.take_along_axis(gains, best, 1) > 0])
            other = _replanned(problem, candidates, Cuts(*map(np.concatenate, zip(*cuts, strict=True))), last)
            if other is None or np.array_equal(other.on, last.on):
                break
            tried.append((other, self._review(problem, other)))
        best_plan, found = min(tried, key=lambda pair: (pair[1].failed.sum(), pair[1].missing.sum(), pair[0].cost))
        return replace(best_plan, seconds=plan.seconds + time.perf_counter() - began), found.solution

    def _review(self, problem: Problem, plan: Plan) -> Review:
        planned = np.array(self._window.profile("pg_max"))
        planned[self.rows] = plan.pg[:, problem.start :]
        return review_plan(self._window, plan.on[:, problem.start :], planned)


def _rows(case: Case, names: list[str]) -> Array:
    try:
        rows = case.generators.rows_of(names)
    except InputError as error:
        raise InputError(f"case: expected a generator for each unit of the day: {error}") from error
    if len(np.unique(rows)) < len(rows):
        raise InputError(f"case: expected one unit for generator {case.generators.id[np.bincount(rows).argmax()]}")
    return rows


def _renewables(case: Case, day: Instance, thermal: Array, ranges: dict[str, Array] | None) -> tuple[Array, Array]:
    """Their rows, and their ranges (2, periods, rows)."""
    table, whole = case.generators, np.stack([day.renewable_min, day.renewable_max])
    if ranges:
        rows = _rows(case, [*day.units.name.tolist(), *ranges])[len(thermal) :]
        return rows, np.stack(list(ranges.values()), axis=2)
    rows = np.setdiff1d(np.flatnonzero(table.in_service & (table.pg_max > 0) & whole.any()), thermal)
    if whole.any() and not 0 < table.pg_max[rows].sum() < np.inf:
        raise InputError(
            f"case: expected further units in service in {case.name}, with a finite pg_max, for the day's renewables"
        )
    return rows, whole[:, :, None] * table.pg_max[rows] / table.pg_max[rows].sum()


def _replanned(problem: Problem, candidates: Array, cuts: Cuts, hint: Plan) -> Plan | None:
    """A unit is on if it is planned so, or if it is not `free` and was declared so. A cut can give way at a price."""
    mip, n = problem.mip(candidates), len(cuts.least)
    declared = cuts.weights * problem.reference.on[:, problem.start + cuts.periods].T
    matrix, cut = sparse.lil_array((n, len(mip.cost))), np.arange(n)[:, None]
    matrix[cut, mip.columns["on"][:, cuts.periods].T] = cuts.weights[:, candidates]
    matrix[cut, mip.columns["free"].T] = -declared[:, candidates]
    price = UNMET * problem.reference.prices.energy
    solver = Highs(mip.with_soft_rows(matrix.tocsr(), cuts.least - declared.sum(axis=1), price), options=STOPPING)
    solver.start_from(*problem.states(mip, hint, candidates))
    x = solver.solve().x
    return None if x is None else problem.plan(mip, x, candidates)
