"""A time series chunk by chunk: each chunk is checked and digested where it was solved, and then added up."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Answers
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import network_of, sum_columns
from opfnet.grid.tables import Array
from opfnet.methods.linked.solver import Course
from opfnet.methods.registry import METHODS
from opfnet.methods.verdicts import gross_violation
from opfnet.results.frames import AT_RATING, NEAR
from opfnet.results.reasons import explain, listed
from opfnet.results.solution import Solution
from opfnet.run.solving import solve
from opfnet.studies.linking import profile
from opfnet.studies.rolling import Piece
from opfnet.studies.shortfalls import shortfalls

WIDE = ("price", "pg", "loading")  #: kept for each period and element
PRICED = ("revenue", "rating_price", "payment", "paying")  #: summed over the periods that have prices
SUMMED = ("demand", "unserved", "short", "pg", "cost", "available", "curtailed", "congested", *PRICED)
AVERAGED = ("price", "pg", "loading")
RANGED = ("price", "vm", "loading")
RELIEVING = 0.05  #: MW of a shortfall that one more MW or MWh must relieve for a link to be blamed


class Digest(NamedTuple):
    periods: dict[str, Array]  #: columns, with a row for each period of the chunk
    values: dict[str, Array]  #: (periods, elements) what is added up over time
    answers: Answers | None
    rows: Array | None = None  #: of the input; by default those after the last chunk's
    course: Course | None = None


def digest(renewables: Array, keep: bool, chunk: Solution) -> Digest:
    """`renewables` are rows of the generator table. With `keep`, the digest holds the whole answers too."""
    solution, exact = _checked(chunk)
    values, decided = _by_element(solution, renewables), solution.status != "failed"
    price, weights = values["price"], np.where(np.isnan(values["price"]), 0, np.maximum(values["demand"], 0))
    results = {
        "cost": solution.served_cost,
        "load": values["demand"].sum(axis=1),
        "generation": solution.pg.sum(axis=1),
        "losses": (solution.p_from + solution.p_to).sum(axis=1),
        "price": ratio((np.nan_to_num(price) * weights).sum(axis=1), weights.sum(axis=1)),
        "price_min": np.fmin.reduce(price, axis=1),
        "price_max": np.fmax.reduce(price, axis=1),
        "congested_branches": values["congested"].sum(axis=1),
        "available": values["available"].sum(axis=1),
        "curtailed": values["curtailed"].sum(axis=1),
        **shortfalls(solution),
    }
    network = network_of(chunk.case)
    if np.isfinite(np.r_[network.overload_penalty, network.voltage_penalty]).any():
        results["penalty"] = solution.penalty
    if not METHODS[chunk.method].is_exact:
        results |= {"exact_cost": exact.served_cost, "violation": np.where(solution.solved, solution.violation, np.nan)}
    if not decided.all():
        results |= {name: np.where(decided, results[name], np.nan) for name in results.keys() - {"load", "available"}}
    texts = dict.fromkeys(("cause", "reason"), np.full(len(solution), "", object))
    if not solution.solved.all():
        texts = {name: values.to_numpy(object) for name, values in explain(solution).items()}
    periods = {"status": solution.status, **results, **texts}
    return Digest(periods, values, solution.answers if keep else None)


def digest_linked(renewables: Array, keep: bool, stores: Array, piece: Piece) -> Digest:
    """`stores` are the rows of the storage table that the course is of."""
    part, solution, course = digest(renewables, keep, piece.solution), piece.solution, piece.course
    case, short = solution.case, np.flatnonzero(solution.answers.is_infeasible())
    held = np.abs(course.ramp_dual[short]).max(axis=1) > RELIEVING
    causes, reasons = (part.periods[name].copy() for name in ("cause", "reason"))
    if (by_ramps := held.any(axis=1)).any():
        alone = solve(case, solution[short[by_ramps]].scenarios, workers=1, progress=False)
        causes[short[by_ramps][alone.solved]] = "ramp"
    for row, units in zip(short, held, strict=True):
        others = (
            ("ramp", case.generators, np.flatnonzero(units)),
            ("energy", case.storage, stores[np.abs(course.worth[row]) > RELIEVING]),
        )
        named = [f"the {limit} of {listed(of.noun, of.called(rows))}" for limit, of, rows in others if len(rows)]
        reasons[row] += f" Other periods limit it through {' and '.join(named)}." * bool(named)
    return part._replace(
        periods=part.periods | {"cause": causes, "reason": reasons, "relieves": course.relieves},
        rows=piece.rows,
        course=course,
    )


def _checked(chunk: Solution) -> tuple[Solution, Solution]:
    """The chunk with the verdicts of the exact problem, and that problem's solution.

    An approximation or a bound cannot tell whether the load can be served, so its answer stands only where it can.
    """
    method = METHODS[chunk.method]
    if method.is_exact:
        return chunk, chunk
    exact = solve(chunk.case, chunk.scenarios, workers=1, progress=False)
    is_gross = method.approximates_ac & (chunk.violation > gross_violation(chunk.case, chunk.batch))
    answers, overruled = chunk.answers.take(np.arange(len(chunk))), ~(chunk.solved & exact.solved) | is_gross
    answers.put(overruled, exact.answers.take(overruled))
    answers.shed[:], answers.imbalance[:] = exact.answers.shed, exact.answers.imbalance
    return replace(chunk, answers=answers), exact


def _by_element(solution: Solution, renewables: Array) -> dict[str, Array]:
    case, scenarios, branches = solution.case, solution.scenarios, solution.case.branches
    assert scenarios is not None
    blank = np.where(solution.status == "failed", np.nan, 1)[:, None]
    pg, loading, price = solution.pg * blank, solution.loading * blank, solution.price
    angle = solution.va[:, branches.bus_from] - solution.va[:, branches.bus_to]
    at_angle = np.minimum(branches.angle_max - angle, angle - branches.angle_min) < np.degrees(NEAR)
    on = profile(case, scenarios, "generator_on") & case.buses.in_service[case.generators.bus]
    available = np.where(on, profile(case, scenarios, "pg_max"), 0.0)[:, renewables]
    unused, unserved = available - pg[:, renewables], solution.unserved
    vm, demand = solution.vm * blank, profile(case, scenarios, "pd")
    if case.buses.pd_current.any():
        demand = demand + case.buses.pd_current * np.nan_to_num(vm, nan=1)
    demand = demand * case.buses.in_service
    paying = np.where(np.isnan(price), 0, np.maximum(demand, 0))
    return {
        "demand": demand,
        "paying": paying,
        "payment": paying * np.nan_to_num(price),
        "cost": _unit_costs(solution) * blank,
        "unserved": unserved,
        "short": np.where(np.isnan(unserved), np.nan, unserved > FEASIBLE * case.base_mva),
        "price": price,
        "vm": vm,
        "pg": pg,
        "revenue": np.where(pg == 0, 0, pg * price[:, case.generators.bus]),
        "available": available,
        # An interior point stops a hair short of a limit.
        "curtailed": np.where(unused < 10 * FEASIBLE * case.base_mva, 0.0, unused),
        "loading": loading,
        "congested": (loading >= AT_RATING) | (at_angle & solution.batch.branch_on),
        "rating_price": solution.rating_price,
    }


def _unit_costs(solution: Solution) -> Array:
    """(n, n_gen) $/h of each unit's active and reactive power."""
    injections, cost, n_gen = network_of(solution.case).injections, solution.batch.cost, solution.case.n_gen
    entries = np.polynomial.polynomial.polyval(solution.answers.point.injection, np.moveaxis(cost, 2, 0), tensor=False)
    quantities = sum_columns(entries, injections.quantity, injections.dispatch.shape[0])
    return quantities[:, :n_gen] + quantities[:, n_gen : 2 * n_gen]


class Tally:
    """Sums, means and ranges over time, weighted by `hours`. Beside them it holds only WIDE, and answers if kept."""

    def __init__(self, case: Case, hours: Array, keep: bool) -> None:
        self.hours, self.done = hours, 0
        self.answers = Answers.allocate(network_of(case), len(hours)) if keep else None
        widths = case.n_bus, case.n_gen, case.n_branch
        # By column, so that a table is written without a copy of it.
        self.wide = {name: np.empty((len(hours), n), order="F") for name, n in zip(WIDE, widths, strict=True)}
        self.course: dict[str, Array] = {}  #: each field of a Course that is of the stores
        self._periods: list[dict[str, Array]] = []
        self._rows: list[Array] = []
        self.least: dict[str, Array] = {}
        self.most: dict[str, Array] = {}
        self._sums: dict[tuple[str, str], Array] = {}

    def add(self, part: Digest) -> None:
        first, self.done = self.done, self.done + len(part.periods["status"])
        rows = slice(first, self.done) if part.rows is None else part.rows
        hours, status, values = self.hours[rows], part.periods["status"], part.values
        self._periods.append(part.periods)
        self._rows.append(np.arange(first, self.done) if part.rows is None else part.rows)
        for name in ("output", "q", "energy") if part.course else ():
            ours = getattr(part.course, name)
            self.course.setdefault(name, np.empty((len(self.hours), ours.shape[1])))[rows] = ours
        if self.answers is not None and part.answers is not None:
            self.answers.put(rows, part.answers)
        for name in WIDE:
            self.wide[name][rows] = values[name]
        decided, has_prices = status != "failed", ~np.isnan(values["price"]).all(axis=1)
        for name in SUMMED:
            counted = has_prices if name in PRICED else decided
            self._add(name, "sum", hours[counted] @ values[name][counted])
            self._add(name, "hours", hours[counted].sum())
        for name in AVERAGED:
            known = ~np.isnan(values[name])
            self._add(name, "known sum", hours @ np.where(known, values[name], 0))
            self._add(name, "known hours", hours @ known)
        for name in RANGED:
            self.least[name] = np.fmin(self.least.get(name, np.nan), np.fmin.reduce(values[name]))
            self.most[name] = np.fmax(self.most.get(name, np.nan), np.fmax.reduce(values[name]))

    @cached_property
    def columns(self) -> dict[str, Array]:
        """Those of the periods, in the order of the input, once all are added."""
        order = np.argsort(np.concatenate(self._rows))
        return {name: np.concatenate([part[name] for part in self._periods])[order] for name in self._periods[0]}

    def sum(self, name: str) -> Array:
        """NaN where a period that counts has no value, or if none counts."""
        return np.where(self._sums[name, "hours"] > 0, self._sums[name, "sum"], np.nan)

    def mean(self, name: str) -> Array:
        """Over the periods that have a value."""
        return ratio(self._sums[name, "known sum"], self._sums[name, "known hours"])

    def _add(self, name: str, kind: str, amount: Array) -> None:
        self._sums[name, kind] = self._sums.get((name, kind), 0.0) + amount


def ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom > 0)
