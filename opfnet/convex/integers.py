"""Mixed-integer problems, solved by SCIP."""

from __future__ import annotations

import warnings
from importlib.util import find_spec
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from opfnet.errors import InputError
from opfnet.grid.answers import Status
from opfnet.grid.case import Array

#: SCIP's heuristics that call Ipopt take most of its time here, and Clarabel polishes the answer anyway.
SETTINGS = {"nlp/disable": True, "separating/aggregation/freq": -1}


class Choice(NamedTuple):
    """What SCIP found. `status` is APPROXIMATE for any solution."""

    status: Status
    integers: dict[cp.Variable, Array]
    bound: float  #: a value that the objective cannot go below
    timed_out: bool


def is_integer(variable: cp.Variable) -> bool:
    return bool(variable.attributes["boolean"] or variable.attributes["integer"])


def require_scip() -> None:
    if find_spec("pyscipopt") is None:
        raise InputError("integer variables need the solver SCIP: pip install 'opfnet[discrete]'")


def choose_integers(problem: cp.Problem, seconds: float, gap: float) -> Choice:
    """Search until the relative `gap` is closed or the time is up."""
    require_scip()
    try:
        data, chain, inverse = problem.get_problem_data(cp.SCIP, ignore_dpp=True)
    except cp.SolverError as error:
        raise InputError("with integers, expected linear, quadratic and second-order cone terms only") from error
    limits = {"limits/time": min(seconds, 1e20), "limits/gap": gap}
    found = chain.solve_via_data(problem, data, solver_opts={"scip_params": SETTINGS | limits})
    verdict, scip = found["scip_status"], found["model"]
    if verdict == "userinterrupt":  # SCIP takes Ctrl-C for itself
        raise KeyboardInterrupt
    if "primal" not in found or verdict in ("unbounded", "inforunbd"):
        status = Status.INFEASIBLE if verdict == "infeasible" else Status.FAILED
        return Choice(status, {}, np.nan, verdict == "timelimit")
    with warnings.catch_warnings(action="ignore"):
        problem.unpack_results(found, chain, inverse)
    integers = {variable: _rounded(variable) for variable in problem.variables() if is_integer(variable)}
    bound = scip.getDualbound() + inverse[-1]["offset"]
    return Choice(Status.APPROXIMATE, integers, bound if bound > -1e19 else -np.inf, verdict == "timelimit")


def _rounded(variable: cp.Variable) -> Array:
    """A variable may be whole in some of its entries only."""
    value = np.asarray(variable.value)
    return np.where(np.abs(value - value.round()) < 1e-5, value.round(), value) + 0.0
