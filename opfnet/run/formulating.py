"""A convex model of one scenario as CVXPY expressions, for the user's own constraints, integers and objective."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from opfnet.grid.answers import Answers, Point
from opfnet.grid.batch import make_batch, one_scenario, require_live
from opfnet.grid.case import Case, minimising_losses
from opfnet.grid.controls import with_controls
from opfnet.grid.network import network_of, require_hard_limits
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios, reactive_demand
from opfnet.grid.tables import Array, Table
from opfnet.methods.convex.approximations import PublishedQcac
from opfnet.methods.convex.conic import choose_model
from opfnet.methods.convex.convergence import has_converged
from opfnet.methods.convex.driver import MAX_ROUNDS, choose
from opfnet.methods.convex.extended import Additions, ExtendedJob, Limits
from opfnet.methods.convex.lifted import require_no_constant_current
from opfnet.methods.convex.solvers import require_solver
from opfnet.methods.prediction import Predictor
from opfnet.methods.registry import METHODS, names_of
from opfnet.results.solution import Solution
from opfnet.run.dispatching import require_no_controls
from opfnet.run.solving import solve
from opfnet.run.starting import given_start
from opfnet.support.errors import InputError, require_choice, require_count, require_number, require_options


def formulate(
    case: Case,
    scenario: Scenarios | None = None,
    method: str = "qcac",
    *,
    model: Predictor | None = None,
    start: Any = None,
    **options: Any,
) -> Formulation:
    """The convex model of the case, or of one scenario of it, to add to and then solve.

    method: "qcac", "tangent", "soc" or "sdp".
    model, start: the base point of "qcac" and "tangent", as in `solve`.
    options: `solver`, `penalty` and `split`, as in `solve`.
    """
    method = require_choice("method", method, names_of("is_extensible"))
    return Formulation(require_case(case), scenario, method, model, start, options)


class Formulation:
    """Each quantity is a method that takes one of the case's ids, a list of them, or nothing for all rows in order.

    It returns a CVXPY expression, whose `value` is set by a solve, as are those of the user's own variables.
    """

    def __init__(
        self, case: Case, scenario: Scenarios | None, method: str, model: Predictor | None, start: Any, options: dict
    ) -> None:
        require_no_constant_current(case)
        facts = METHODS[method]
        require_options(
            f"formulate with method {method!r}", options, [name for name in facts.options if name != "rounds"]
        )
        self._solver = require_solver(options.get("solver", "clarabel"))
        convex = choose(method, 1, **options)
        self._kind, self._penalty = choose_model(method, convex.split), convex.penalty
        self._has_costs = case.has_costs or bool(network_of(case).injections.cost.any())
        require_hard_limits(case, f"method {method!r}")
        require_no_controls(case, f"method {method!r}")
        case = with_controls(case, ())
        self.case, self.method = case if self._has_costs else case.built(minimising_losses), method
        self.scenario = one_scenario(case, scenario)
        self._batch, self._node = make_batch(self.case, self.scenario), network_of(case).node
        self._base = given_start(self.case, method, model, start, 1, self._batch)
        if model is not None and facts.needs_base:
            self._base = model.predict_batch(self._batch)[0]

        sizes = {"dispatch": network_of(case).injections.dispatch.shape[0], "w": case.n_bus, "flow": 4 * case.n_branch}
        sizes["va"] = case.n_bus if facts.needs_base and self._kind is not PublishedQcac else 0
        placeholders = {name: cp.Variable(size, name=name) for name, size in sizes.items() if size}
        placeholders["cost"] = cp.Variable(name="cost")
        self._additions = Additions(placeholders, cp.Constant(np.zeros(2 * case.n_bus)), [], None, None)
        self._injections: list[tuple[Array, cp.Expression]] = []  #: entries of (pd, qd), and MW or MVAr
        self._sign = 1.0
        self._last: tuple[Answers, float] | None = None  #: the last solution, and the scale of its objective
        self.value = math.nan  #: of the objective at the last solution
        self.bound = math.nan  #: "soc" and "sdp": a value of the objective that no AC solution betters
        self.rounds = 0  #: that the last solve took
        self.converged = False  #: it ended at a point that another round would not change
        self.timed_out = False  #: the last solve was cut short by its time limit

    # Quantities

    @property
    def cost(self) -> cp.Expression:
        """$/h of the dispatch, or MW if losses are the objective. It is convex: minimise it or limit it from above."""
        if not self._has_costs:
            raise InputError(f"{self.case.name} has no generator costs: call minimize or maximize with an objective")
        return self._additions.placeholders["cost"]

    def pg(self, generators: Any = None) -> cp.Expression:
        """MW."""
        return self._power("dispatch", 0, self.case.generators, generators)

    def qg(self, generators: Any = None) -> cp.Expression:
        """MVAr."""
        return self._power("dispatch", 1, self.case.generators, generators)

    def w(self, buses: Any = None) -> cp.Expression:
        """The squared voltage magnitude, p.u."""
        return self._additions.placeholders["w"][self._node[self._live_rows(buses)]]

    def va(self, buses: Any = None) -> cp.Expression:
        """Degrees."""
        if "va" not in self._additions.placeholders:
            raise InputError("va: expected method 'tangent' or 'qcac' with its default split; no other has angles")
        return np.degrees(1) * self._additions.placeholders["va"][self._node[self._live_rows(buses)]]

    def p_from(self, branches: Any = None) -> cp.Expression:
        """MW into a branch at its from end."""
        return self._power("flow", 0, self.case.branches, branches)

    def p_to(self, branches: Any = None) -> cp.Expression:
        return self._power("flow", 1, self.case.branches, branches)

    def q_from(self, branches: Any = None) -> cp.Expression:
        """MVAr into a branch at its from end."""
        return self._power("flow", 2, self.case.branches, branches)

    def q_to(self, branches: Any = None) -> cp.Expression:
        return self._power("flow", 3, self.case.branches, branches)

    def _power(self, name: str, block: int, table: Table, ids: Any) -> cp.Expression:
        rows = block * len(table) + _rows(table, ids)
        return self.case.base_mva * self._additions.placeholders[name][rows]

    def _live_rows(self, buses: Any) -> Array:
        rows = _rows(self.case.buses, buses)
        if buses is not None:
            require_live(self.case, self._batch, rows)
        return rows

    # Additions

    def add(self, *constraints: Any) -> None:
        """Add CVXPY constraints, singly or in lists."""
        flat = [c for given in constraints for c in (given if isinstance(given, list | tuple) else [given])]
        for constraint in flat:
            if not isinstance(constraint, cp.Constraint):
                raise InputError(f"add: expected CVXPY constraints, got {constraint!r}")
            if not constraint.is_dcp():
                raise InputError(f"add: expected a constraint that is convex by CVXPY's rules, got {constraint}")
        self._additions.constraints.extend(flat)

    def inject(self, buses: Any, p: Any = 0.0, q: Any = 0.0) -> None:
        """Feed `p` MW and `q` MVAr into each of `buses`: numbers or affine expressions, negative for a load."""
        rows, n_bus = np.atleast_1d(_rows(self.case.buses, buses)), self.case.n_bus
        require_live(self.case, self._batch, rows)
        amounts = [_affine("p", p, len(rows)), _affine("q", q, len(rows))]
        injected = self._additions.injected
        for first, amount in zip((0, n_bus), amounts, strict=True):
            into = sparse.eye_array(2 * n_bus, format="csc")[:, first + self._node[rows]]
            injected = injected + into @ amount / self.case.base_mva
            self._injections.append((first + rows, amount))
        self._additions = self._additions._replace(injected=injected)

    def minimize(self, objective: cp.Expression, *, price: float | None = None) -> None:
        """Replace the objective, which is `cost` at first.

        price: about what one MW is worth in the objective's units. It scales the penalties of "qcac" and "tangent",
            and by default is found by solving the tangent model.
        """
        self._aim(objective, 1.0, price)

    def maximize(self, objective: cp.Expression, *, price: float | None = None) -> None:
        """As `minimize`, for a concave objective."""
        self._aim(objective, -1.0, price)

    def _aim(self, objective: Any, sign: float, price: float | None) -> None:
        if not (isinstance(objective, cp.Expression) and objective.is_scalar() and (sign * objective).is_convex()):
            shape = "convex" if sign > 0 else "concave"
            raise InputError(f"objective: expected a scalar CVXPY expression that is {shape}, got {objective!r}")
        worth = None if price is None else require_number("price", price, 1e-12) * self.case.base_mva
        self._additions = self._additions._replace(objective=sign * cp.sum(objective), worth=worth)
        self._sign, self._last = sign, None

    # Solving

    def solve(self, *, rounds: int | None = None, time_limit: float | None = None, gap: float = 1e-4) -> Solution:
        """Solve the model. Injections become part of the demand in the solution's case or scenario.

        rounds: how often "qcac" and "tangent" convexify, each time around the last solution. By default until the
            dispatch, the cost and the duals have converged; the status is "failed" if they never do.
        time_limit: seconds after which SCIP returns its best integers so far, and no further round starts.
        gap: the relative gap at which SCIP stops.
        """
        additions, rounds = self._additions, None if rounds is None else require_count("rounds", rounds, 1, MAX_ROUNDS)
        return self._run(additions, self._base, rounds, additions.objective is None, time_limit, gap)

    def refine(self, *, time_limit: float | None = None, gap: float = 1e-4) -> Solution:
        """One more round, around the last solution."""
        if self._last is None or self._base is None:
            raise InputError("refine: expected an earlier solution of this objective by 'qcac' or 'tangent', got none")
        before, worth = self._last
        solution = self._run(self._additions._replace(worth=worth), before.point, 1, True, time_limit, gap)
        self.converged = bool(
            self.rounds and has_converged(network_of(self.case), before, solution.answers, self._penalty)
        )
        return solution

    def _run(
        self,
        additions: Additions,
        base: Point | None,
        rounds: int | None,
        priced: bool,
        time_limit: float | None,
        gap: float,
    ) -> Solution:
        objective = self.cost if additions.objective is None else additions.objective
        seconds = math.inf if time_limit is None else require_number("time_limit", time_limit)
        limits = Limits(seconds, require_number("gap", gap))
        job = ExtendedJob(self.case, self._batch, additions, self._solver, self._penalty, limits)
        solution = Solution(self.case, self.scenario, self.method, job.run(self._kind, base, rounds, priced))
        self.value, self.bound, self.timed_out = math.nan, self._sign * job.bound, job.timed_out
        self.rounds, self.converged = job.rounds, job.converged
        if not np.all(solution.solved):
            return self._explained(solution)
        self.value, self._last = self._sign * float(np.asarray(objective.value)), (solution.answers, job.worth)
        if not self._has_costs:
            solution.answers.cost[:] = np.nan
        return self._with_injections(solution)

    def _explained(self, solution: Solution) -> Solution:
        """Where the grid cannot serve its load whatever the constraints, the exact solver says what is unserved."""
        if self._injections or self.timed_out:
            return solution
        exact = solve(self.case, self.scenario)
        return replace(solution, answers=exact.answers) if np.all(exact.status == "infeasible") else solution

    def _with_injections(self, solution: Solution) -> Solution:
        if not self._injections:
            return solution
        case, given = self.case, {} if self.scenario is None else self.scenario.given()
        demand = np.r_[given.get("pd", case.pd[None]), given.get("qd", reactive_demand(case, given.get("pd")))]
        for entries, amount in self._injections:
            np.subtract.at(demand.reshape(-1), entries, np.asarray(amount.value))
        if self.scenario is None:
            return replace(solution, case=case.replace(buses=case.buses.replace(pd=demand[0], qd=demand[1])))
        return replace(solution, scenarios=replace(self.scenario, pd=demand[:1], qd=demand[1:]))

    def __repr__(self) -> str:
        return f"<Formulation of {self.case.name} by {self.method}: {len(self._additions.constraints)} own constraints>"


def _rows(table: Table, ids: Any) -> Array:
    """All for None."""
    rows = np.arange(len(table)) if ids is None else table.rows_of(ids)
    if not rows.size:
        raise InputError(f"expected at least one {table.noun}, got none")
    return rows


def _affine(name: str, amount: Any, size: int) -> cp.Expression:
    """A vector of `size` entries. A scalar holds for each."""
    if not isinstance(amount, cp.Expression):
        numbers = np.asarray(amount)
        if numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all():
            raise InputError(f"inject: expected finite numbers or one CVXPY expression as {name}, got {amount!r}")
        amount = cp.Constant(numbers)
    if not amount.is_affine() or amount.shape not in ((), (1,), (size,)):
        raise InputError(f"inject: expected {name} to be affine, with 1 or {size} entries, got {amount!r}")
    return amount + np.zeros(size)
