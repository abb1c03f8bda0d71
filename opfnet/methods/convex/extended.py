"""Solving a convex model together with a user's own constraints, injections, integers and objective.

The user writes in placeholders. Each solve puts one model's expressions in their place, so the same additions serve
every model and every round.
"""

from __future__ import annotations

import time
import warnings
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from opfnet.grid.answers import DUALS, ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.convex.approximations import Approximation, ElasticQcac, PublishedQcac, Qcac, Tangent
from opfnet.methods.convex.conic import Job, is_solved
from opfnet.methods.convex.convergence import converge, has_converged
from opfnet.methods.convex.costs import price_levels
from opfnet.methods.convex.integers import choose_integers, is_integer
from opfnet.methods.convex.model import ConvexModel, Lifted
from opfnet.methods.convex.program import SETTINGS, ConeData, Outcome, Values
from opfnet.methods.convex.solvers import CVXPY_LOCK, SOLVERS, assign, calling, outcome_of, pose
from opfnet.methods.convex.weights import Penalty
from opfnet.support.errors import InputError
from opfnet.support.parallel import progress_bar

LEAST_WORTH = 0.1  #: of an objective's value for each p.u. of demand; the scale of one that puts no price on power
CALIBRATIONS = 3
MOST_SEARCHES = 10  #: for integers, in a solve that runs until it has converged


class Additions(NamedTuple):
    placeholders: dict[str, cp.Variable]  #: by the names of `_expressions`
    injected: cp.Expression  #: (2 n_bus,) p.u. into the P and then the Q balances
    constraints: list[cp.Constraint]
    objective: cp.Expression | None  #: to minimise in place of the cost
    worth: float | None  #: of one p.u. of power in the objective's units; None to find it out


class Limits(NamedTuple):
    seconds: float
    gap: float


class Round(NamedTuple):
    """What a convex solve gives beside its answers."""

    values: dict[cp.Variable, Any]  #: of the user's variables, and of the duals of the user's constraints
    goal: float  #: the scaled objective


class ExtendedJob(Job):
    """Prices of an own objective are kept times `level / worth`, so that the models weigh them as they do costs."""

    def __init__(
        self, case: Case, batch: Batch, additions: Additions, solver: str, penalty: float, limits: Limits
    ) -> None:
        super().__init__(case, batch, Answers.blank(network_of(case), 1), solver, Penalty(penalty))
        self.additions, self.gap = additions, limits.gap
        self.deadline = time.perf_counter() + limits.seconds
        self.level = price_levels(case, batch)[0]
        self.worth = additions.worth or self.level
        own = [additions.injected, *additions.constraints]
        own += [] if additions.objective is None else [additions.objective]
        self.variables = {v.id: v for part in (*own, *additions.placeholders.values()) for v in part.variables()}
        self.has_integers = any(map(is_integer, self.variables.values()))
        self.timed_out = self.refuted = self.converged = False
        self.rounds = 0
        self.bound = np.nan  #: of the last solution, in the objective's units
        self.last = Round({}, np.nan)
        self.fixed: dict[cp.Variable, Any] = {}  #: values of the integers, while they are not searched for

    def run(self, kind: type[ConvexModel], base: Point | None, rounds: int | None, priced: bool) -> Answers:
        """Solve for `rounds` rounds or, with None, until converged. The user's variables get their values.

        `priced` says that the duals of `base` are those of this objective.
        """
        with CVXPY_LOCK:
            if (self.layout.reference < 0).all() or self.scenario.stranded.any():
                found, self.refuted = self.answers, True
            elif base is None:
                found = self.attempt(kind, None)
                self.rounds, self.converged = 1, is_solved(found) and not self.timed_out
            else:
                base = self._with_prices(kind, base, priced)
                with progress_bar("formulate", rounds, False if rounds == 1 else None, " rounds") as self.advance:
                    found = self._for_rounds(kind, base, rounds) if rounds else self._until_converged(kind, base)
            solved = is_solved(found) and (self.converged or self.timed_out or rounds is not None)
            found = found if solved else Answers.blank(network_of(self.case), 1)
            duals = [dual for constraint in self.additions.constraints for dual in constraint.dual_variables]
            for variable in (*self.variables.values(), *duals):
                variable.save_value(self.last.values.get(variable) if solved else None)
        self.finish(found._replace(point=_scaled(found.point, self.worth / self.level)))
        if self.has_integers:
            self.answers.engine[:] = ENGINES.index("scip")
        if not solved:
            self.answers.status[:], self.bound = Status.INFEASIBLE if self.refuted else Status.FAILED, np.nan
        elif self.additions.objective is None and np.isfinite(self.bound):
            self.answers.status[:], self.answers.cost[:] = Status.BOUND, self.bound
        return self.answers

    def _round(self, kind: type[ConvexModel], base: Point, damping: float = 1.0) -> Answers:
        self.penalty, last = self.penalty._replace(damping=damping), self.last
        found = self.convexify(kind, base)
        self.rounds += is_solved(found)
        self.advance(1)
        self.last = self.last if is_solved(found) else last  # not that of a model with slacks on the way
        return found

    def _for_rounds(self, kind: type[ConvexModel], base: Point, rounds: int) -> Answers:
        network, found = network_of(self.case), self._round(kind, base)
        while is_solved(found) and self.rounds < rounds and is_solved(following := self._round(kind, found.point)):
            found, before = following, found
            self.converged = bool(has_converged(network, before, found, self.penalty.factor)[0])
        return found

    def _until_converged(self, kind: type[ConvexModel], base: Point) -> Answers:
        """A search for integers is dear, so they stay fixed while the rest converges, and are then chosen again.

        That ends when a choice comes up for the second time. The answer is the best one that converged.
        """
        found, tried, finished = self._round(kind, base), set(), []
        # The published split also penalises what neighbours do in common, and so creeps. All splits have one limit.
        later = Qcac if kind is PublishedQcac else kind

        def next_round(rows: Array, found: Answers, damping: Array) -> Answers:
            return self._round(later, found.point, damping[0])

        for _ in range(MOST_SEARCHES):
            if not is_solved(found):
                break
            self.fixed = {v: self.last.values[v] for v in self.variables.values() if is_integer(v)}
            if (choice := tuple(tuple(np.ravel(value)) for value in self.fixed.values())) in tried:
                break
            tried.add(choice)
            converged = bool(converge(network_of(self.case), found, next_round, self.penalty.factor)[0])
            finished.append((converged, self.last, found))
            if self.timed_out or not self.has_integers:
                break
            self.fixed = {}
            found = self._round(later, found.point)
        if finished:
            self.converged, self.last, found = min(finished, key=lambda each: (not each[0], each[1].goal))
        return found

    def _with_prices(self, kind: type[ConvexModel], base: Point, priced: bool) -> Point:
        """The weights of the slacks follow from prices, so an own objective needs its own, and their scale."""
        if priced:
            return _scaled(base, self.level / self.worth)
        base = _scaled(base, np.nan)
        if self.additions.worth is not None:
            return base
        for _ in range(CALIBRATIONS):
            found = self.attempt(Tangent, base)
            if not is_solved(found) and not is_solved(found := self.attempt(ElasticQcac, base)):
                break
            prices = np.nanmean(np.hypot(*found.point.price.reshape(2, -1))) / self.level
            demand = max(np.abs(self.scenario.load).sum(), 1e-3)
            factor = max(prices, LEAST_WORTH * abs(self.last.goal) / demand) or 1.0
            self.worth *= factor
            if 0.2 < factor < 5:
                priced_base = _scaled(found.point, 1 / factor)._replace(va=base.va, vm=base.vm)
                return priced_base if kind is Qcac else base
        return base

    def attempt(self, kind: type[ConvexModel], base: Point | None) -> Answers:
        model = kind(self.case, self.layout)
        assert isinstance(model, Lifted)
        began, found = time.perf_counter(), Answers.blank(model.network, 1)
        values, expressions = model.values(self.batch, base, self.penalty), _expressions(model, self.level)
        assign(model, values)
        swaps = {variable: expressions[name] for name, variable in self.additions.placeholders.items()}
        outcome = self._solve(model, swaps)
        # Only these two are no relaxations, so that they may lack a solution where the grid has one.
        self.refuted |= outcome.status == Status.INFEASIBLE and kind not in (Qcac, Tangent) and not self.fixed
        found.status[:] = outcome.status
        if is_solved(found):
            self._write(model, outcome, values, found)
        self.iterations += outcome.iterations
        self.time += time.perf_counter() - began
        return found

    def _write(self, model: ConvexModel, outcome: Outcome, values: Values, found: Answers) -> None:
        for variable, value in self.last.values.items():
            variable.save_value(value)
        batch = self.batch._replace(load=self.batch.load - self.additions.injected.value)
        model.write(outcome._replace(bound=np.nan), batch, values, found)  # `run` says whether it bounds the cost
        self.bound = np.nan if isinstance(model, Approximation) else outcome.bound * self.worth

    def _solve(self, model: Lifted, swaps: dict[cp.Variable, Any]) -> Outcome:
        """Integers are chosen first. With those fixed, the conic solver gives an accurate point and its prices."""
        balance, bound, integers = model.constraints["balance"], np.inf, self.fixed
        if self.has_integers and not self.fixed:
            problem = self._pose(model, balance, swaps)[0]
            choice = choose_integers(problem, self.deadline, self.gap)
            self.timed_out |= choice.timed_out
            if choice.status != Status.APPROXIMATE:
                return Outcome(choice.status, 0, {}, {})
            integers, bound = choice.integers, choice.bound
        elif time.perf_counter() > self.deadline:
            self.timed_out = True
            return Outcome(Status.FAILED, 0, {}, {})
        swaps = swaps | {variable: cp.Constant(value) for variable, value in integers.items()}
        problem, constraints, goal = self._pose(model, balance, swaps)
        verdict, dual_bound = _solve_conic(problem, self.solver, model.attempts[-2:])
        if verdict not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            proven = verdict == cp.INFEASIBLE and not self.has_integers
            return Outcome(Status.INFEASIBLE if proven else Status.FAILED, 0, {}, {})
        values = {variable: swaps.get(variable, variable).value for variable in self.variables.values()}
        for theirs, ours in zip(self.additions.constraints, constraints, strict=True):
            for dual, scaled in zip(theirs.dual_variables, ours.dual_variables, strict=True):
                values[dual] = None if scaled.value is None else scaled.value * self.worth
        self.last = Round(values, float(np.asarray(goal.value)))
        outcome = outcome_of(model, problem, problem.solver_stats.num_iters or 0)
        return outcome._replace(bound=float(np.minimum(bound, dual_bound)))

    def _pose(
        self, model: ConvexModel, balance: Any, swaps: dict[cp.Variable, Any]
    ) -> tuple[cp.Problem, list[cp.Constraint], cp.Expression]:
        """The problem, and in it the user's constraints and the scaled objective."""
        additions, by_id = self.additions, {id(variable): swap for variable, swap in swaps.items()}
        injected = additions.injected.tree_copy(by_id)[model.rows["balance"]]
        model.constraints["balance"] = balance.expr - injected == 0
        constraints = [constraint.tree_copy(by_id) for constraint in additions.constraints]
        goal = model.cost if additions.objective is None else additions.objective.tree_copy(by_id) / self.worth
        problem = pose(model, constraints, goal)
        if not problem.is_dcp():
            raise InputError("cost is convex: expected it to be minimised or limited from above, got another use")
        return problem, constraints, goal


def _expressions(model: Lifted, level: float) -> dict[str, Any]:
    """What each placeholder stands for, in per unit and radians, and the cost in $/h."""
    return {
        "cost": model.cost * level,
        "dispatch": model.network.injections.dispatch @ model.injection,
        "w": model.w,
        "flow": model.equations.flow @ model.lifted if model.network.n_branch else None,
        "va": model.outputs.get("va"),
    }


def _solve_conic(problem: cp.Problem, solver: str, attempts: tuple[dict[str, Any], ...]) -> tuple[str, float]:
    """CVXPY's status and a lower bound, with the first of Clarabel's settings `attempts` that gives a verdict."""
    for options in [SETTINGS | attempt for attempt in attempts] if solver == "clarabel" else [dict(SOLVERS[solver])]:
        options.pop("verbose", None)
        try:
            with warnings.catch_warnings(action="ignore"), calling(solver):
                data, chain, inverse = problem.get_problem_data(solver.upper(), ignore_dpp=True, solver_opts=options)
                found = chain.solve_via_data(problem, data, solver_opts=options)
                problem.unpack_results(found, chain, inverse)
        except cp.SolverError:
            continue
        if solver == "clarabel" and problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            p = sparse.csc_array(sparse.triu(data.get("P", sparse.csc_array((len(found.x),) * 2))))
            cones = ConeData(p, data["c"], float(inverse[-1]["offset"]), -sparse.csc_array(data["A"]), data["b"])
            return problem.status, cones.dual_bound(np.array(found.x), np.array(found.z))
        if problem.status != cp.USER_LIMIT:
            return problem.status, problem.solution.opt_val if problem.status == cp.OPTIMAL else np.nan
    return cp.SOLVER_ERROR, np.nan


def _scaled(point: Point, factor: float) -> Point:
    """The point with its duals times `factor`."""
    return point._replace(**{name: getattr(point, name) * factor for name in DUALS})
