"""The status of answers that the exact solver did not give: what the checker and that solver say of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE, check
from opfnet.grid.network import Network, network_of
from opfnet.grid.tables import Array
from opfnet.methods.ac.solver import solve_exactly

if TYPE_CHECKING:
    from opfnet.methods.registry import Method

GROSS = 0.1  #: of the demand; an approximation with a larger violation says nothing about the grid


def measure(network: Network, batch: Batch, answers: Answers) -> None:
    """Give answers the cost and the violation that their point has in the AC problem."""
    verdict = check(network, batch, answers.point)
    answers.cost[:], answers.violation[:] = verdict.cost, verdict.violation


def ask_exact(case: Case, batch: Batch, answers: Answers, rows: Array, width: int) -> Array:
    """The exact solver's status of `rows`. Those that are infeasible get its answer, which says why."""
    exact = Answers.blank(network_of(case), len(rows))
    if len(rows):
        solve_exactly(case, batch.take(rows), exact, None, width)
        answers.time[rows] += exact.time
        kept = {name: getattr(answers, name)[rows] for name in ("engine", "iterations", "time")}
        answers.put(rows[exact.is_infeasible()], exact._replace(**kept).take(exact.is_infeasible()))
    return exact.status


def cross_examine(case: Case, method: Method, batch: Batch, answers: Answers, verify: bool, width: int) -> None:
    """Ask the exact solver what cannot be served where `method` found no solution.

    With `verify`, ask wherever the answer is not itself an AC solution, and fail those that are far from one.
    """
    is_open = ~answers.is_infeasible() | np.isnan(answers.shed[:, 0])
    refused = answers.is_infeasible() | batch.stranded.any(axis=1)
    rows = np.flatnonzero(is_open & (refused | (verify & ~(answers.violation <= FEASIBLE))))
    if not len(rows):
        return
    status = ask_exact(case, batch, answers, rows, width)
    if not method.is_own_problem:
        answers.status[rows[refused[rows] & (status == Status.OPTIMAL)]] = Status.FAILED
    if verify and not method.is_bound:
        is_unproven = np.isin(np.arange(batch.n), rows[status == Status.FAILED])
        is_gross = method.approximates_ac & (answers.violation > gross_violation(case, batch))
        answers.status[(is_unproven | is_gross) & (answers.status != Status.INFEASIBLE)] = Status.FAILED


def gross_violation(case: Case, batch: Batch) -> Array:
    """(n,) p.u.: GROSS of all apparent demand, or the largest load if that is less. No load counts below nominal."""
    loads = np.maximum(np.hypot(*np.split(batch.load, 2, axis=1)), np.hypot(case.pd, case.qd) / case.base_mva)
    return np.maximum(np.minimum(GROSS * loads.sum(axis=1), loads.max(axis=1)), 1e3 * FEASIBLE)
