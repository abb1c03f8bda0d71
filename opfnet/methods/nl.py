"""Any continuous Pyomo model, solved by CasADi's Ipopt by way of an AMPL .nl file."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import casadi
import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.common.errors import InfeasibleConstraintException
from pyomo.repn.plugins.nl_writer import NLWriter

from opfnet.grid.answers import Answers, Status
from opfnet.grid.checker import FEASIBLE
from opfnet.methods.ipopt import ONE_AT_A_TIME, STRICT, ipopt, run
from opfnet.support.errors import InputError

# The checker does not know the user's constraints, so Ipopt must not settle for breaking them.
# Values stay inside their bounds, since Pyomo refuses to fix a variable outside them.
OPTIONS = STRICT | {"acceptable_constr_viol_tol": FEASIBLE, "bound_relax_factor": 0.0}


def only_objective(model: pyo.Block) -> Any:
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1:
        names = ", ".join(objective.name for objective in objectives) or "none"
        raise InputError(f"model: expected one active objective, got {names}; deactivate() switches one off")
    return objectives[0]


def solve_nl(model: pyo.Block, answers: Answers, options: dict[str, Any]) -> ComponentMap | None:
    """Load the solution into the variables, and return the multiplier of each constraint and of each variable's bounds.

    A multiplier is what easing the limit would gain, and is positive at the top of a range.
    Without a solution the variables stay as they were.
    """
    only_objective(model)
    try:
        nlp, written = _translate(model)
    except InfeasibleConstraintException:  # fixed variables alone break a limit
        answers.status[0] = Status.INFEASIBLE
        return None
    for variable, lower, upper in zip(written.variables, nlp.x_lb, nlp.x_ub, strict=True):
        if not variable.is_continuous():
            raise InputError(f"{variable.name}: expected a continuous or fixed variable for Ipopt, got an integer one")
        if lower > upper:
            raise InputError(f"{variable.name}: expected a lower bound at or below the upper, got {variable.bounds}")
    problem = {"x": casadi.vertcat(*nlp.x), "f": nlp.f, "g": casadi.vertcat(*nlp.g)}
    inputs = {"x0": nlp.x_init, "lbx": nlp.x_lb, "ubx": nlp.x_ub, "lbg": nlp.g_lb, "ubg": nlp.g_ub}
    with ONE_AT_A_TIME:
        try:
            solver = ipopt(problem, OPTIONS | options, expand=True)
        except RuntimeError as error:
            raise InputError(f"options: expected some of Ipopt's, got {options} ({_cause(error)})") from error
        result = run(solver, answers, **{name: np.array(values) for name, values in inputs.items()})
    if result is None:
        return None
    of_x, of_g, (of_f,) = (np.array(factors, float) for factors in written.scaling or (1, 1, [1]))
    for variable, value in zip(written.variables, (result["x"] / of_x).tolist(), strict=True):
        variable.set_value(value, skip_validation=True)
    multipliers = (np.r_[result["lam_x"] * of_x, result["lam_g"] * of_g] / of_f).tolist()
    return ComponentMap(zip([*written.variables, *written.constraints], multipliers, strict=True))


def _translate(model: pyo.Block) -> tuple[casadi.NlpBuilder, Any]:
    """The problem, and Pyomo's account of the order of its variables and constraints."""
    nlp = casadi.NlpBuilder()
    with tempfile.TemporaryDirectory(prefix="opfnet-") as folder:
        path = Path(folder) / "model.nl"
        try:
            with path.open("w", newline="") as file:
                # Presolve would drop constraints, and their duals with them.
                written = NLWriter().write(
                    model, file, linear_presolve=False, scale_model=True, skip_trivial_constraints=True
                )
            nlp.import_nl(str(path))
        except (RuntimeError, ValueError) as error:
            raise InputError(f"model: expected smooth algebra that CasADi can read ({_cause(error)})") from error
    return nlp, written


def _cause(error: Exception) -> str:
    return str(error).strip().splitlines()[-1].rpartition(".cpp:")[2].lstrip("0123456789: ")
