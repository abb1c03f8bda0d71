"""Solvers other than Clarabel, reached through CVXPY's own interfaces."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np

from opfnet.grid.answers import Status
from opfnet.methods.convex.model import ConvexModel
from opfnet.methods.convex.program import Outcome, Values
from opfnet.support.errors import InputError, require_choice

#: The options that make each solver as accurate as a bound needs.
SOLVERS: dict[str, dict[str, float]] = {"clarabel": {}, "mosek": {}, "scs": {"eps_abs": 1e-8, "eps_rel": 1e-8}}

COMPILED_BUSES = 1500  #: above this, CVXPY needs less memory to compile each scenario than all at once

#: CVXPY keeps global state while it compiles, and a problem holds the values of its last solve.
CVXPY_LOCK = threading.RLock()


def require_solver(solver: object) -> str:
    name = require_choice("solver", solver, SOLVERS)
    if name != "clarabel":
        _require_usable(name)
    return name


@cache
def _require_usable(name: str) -> None:
    if name.upper() not in cp.installed_solvers():
        raise InputError(f"solver {name.upper()} is not installed: run `pip install {name}`, or leave out `solver`")
    x = cp.Variable()
    try:
        with CVXPY_LOCK:
            cp.Problem(cp.Minimize(x), [x >= 1]).solve(solver=name.upper())
    except Exception as error:  # whatever stops so small a problem stops every other
        raise _unusable(name, error) from error


@contextmanager
def calling(solver: str) -> Iterator[None]:
    """MOSEK raises its own errors through CVXPY, at any solve: a licence can run out or its server be busy."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] != "mosek":  # the class exists only where MOSEK is installed
            raise
        raise _unusable(solver, error) from error


def _unusable(solver: str, error: Exception) -> InputError:
    reason = " ".join(str(error).split())
    state = "has no valid licence" if "licen" in reason.lower() else "does not run"
    return InputError(f"solver {solver.upper()} {state}; leave out `solver` to use Clarabel ({reason})")


def pose(
    model: ConvexModel, constraints: Iterable[cp.Constraint] = (), objective: cp.Expression | None = None
) -> cp.Problem:
    """The model as a CVXPY problem, with more constraints, and with `objective` in place of its cost if given."""
    goal = (model.cost if objective is None else objective) + model.penalty
    return cp.Problem(cp.Minimize(goal), [*model.constraints.values(), *constraints])


def solve_posed(model: ConvexModel, problem: cp.Problem, values: Values, solver: str) -> Outcome:
    """Solve a problem from `pose`. `ConvexModel.write` turns the outcome into answers."""
    with CVXPY_LOCK, warnings.catch_warnings(), calling(solver):
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        assign(model, values)
        compiling: dict[str, Any] = {"canon_backend": "COO", "ignore_dpp": model.network.n_bus > COMPILED_BUSES}
        try:
            problem.solve(solver=solver.upper(), warm_start=False, **compiling, **SOLVERS.get(solver, {}))
        except cp.SolverError:
            return Outcome(Status.FAILED, 0, {}, {})
        iterations = problem.solver_stats.num_iters or 0
        roughly = problem.status == cp.OPTIMAL_INACCURATE and model.status != Status.BOUND
        if problem.status != cp.OPTIMAL and not roughly:
            return Outcome(Status.INFEASIBLE if problem.status == cp.INFEASIBLE else Status.FAILED, iterations, {}, {})
        return outcome_of(model, problem, iterations)


def assign(model: ConvexModel, values: Values) -> None:
    for name, parameter in model.parameters.items():
        parameter.value = values[name]


def outcome_of(model: ConvexModel, problem: cp.Problem, iterations: int) -> Outcome:
    """What the variables and constraints of a model hold once `problem` has a solution."""
    outputs = {name: np.array(expression.value) for name, expression in model.outputs.items()}
    duals = {name: _dual(constraint) for name, constraint in model.constraints.items()}
    return Outcome(Status.APPROXIMATE, iterations, outputs, duals, problem.solution.opt_val)


def _dual(constraint: cp.Constraint) -> np.ndarray:
    """NaN for a problem with integers, which has none."""
    value = constraint.dual_variables[0].value
    return np.array(np.nan) if value is None else np.ravel(value)
