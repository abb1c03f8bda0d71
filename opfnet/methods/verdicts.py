"""The status of answers that the exact solver did not give: what the checker and that solver say of them."""

from __future__ import annotations

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.methods.ac.solver import solve_exactly
from opfnet.methods.registry import Method

GROSS = 0.1  #: of the demand; an approximation with a larger violation says nothing about the grid


def cross_examine(case: Case, method: Method, batch: Batch, answers: Answers, verify: bool) -> None:
    """Ask the exact solver what cannot be served where `method` found no solution.

    With `verify`, ask wherever the answer is not itself an AC solution, and fail those that are far from one.
    """
    refused = (answers.status == Status.INFEASIBLE) | batch.stranded.any(axis=1)
    rows = np.flatnonzero(refused | (verify & ~(answers.violation <= FEASIBLE)))
    if not len(rows):
        return
    exact = Answers.blank(network_of(case), len(rows))
    solve_exactly(case, batch.take(rows), exact, None, lanes_for(batch.n) if verify else 1)
    agreed = exact.status == Status.INFEASIBLE
    exact = exact._replace(engine=answers.engine[rows], iterations=answers.iterations[rows], time=answers.time[rows])
    answers.put(rows[agreed], exact.take(agreed))
    if not method.is_own_problem:
        answers.status[rows[refused[rows] & (exact.status == Status.OPTIMAL)]] = Status.FAILED
    if verify and not method.is_bound:
        is_unproven = np.isin(np.arange(batch.n), rows[exact.status == Status.FAILED])
        is_gross = method.approximates_ac & (answers.violation > gross_violation(case, batch))
        answers.status[(is_unproven | is_gross) & (answers.status != Status.INFEASIBLE)] = Status.FAILED


def gross_violation(case: Case, batch: Batch) -> Array:
    """(n,) p.u.: GROSS of all apparent demand, or the largest load if that is less. No load counts below nominal."""
    loads = np.maximum(np.hypot(*np.split(batch.load, 2, axis=1)), np.hypot(case.pd, case.qd) / case.base_mva)
    return np.maximum(np.minimum(GROSS * loads.sum(axis=1), loads.max(axis=1)), 1e3 * FEASIBLE)
