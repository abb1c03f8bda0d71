"""The method "ac": the kernel, more starts where it is in doubt, and a reason for every verdict."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import Batch, shed_ratio
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE, check
from opfnet.grid.network import network_of
from opfnet.grid.scaling import on_fitting_base
from opfnet.grid.tables import Array
from opfnet.methods.ac.attempts import PREDICTED, RECOVERY, WARM, Attempts
from opfnet.methods.ac.restarts import restart
from opfnet.support.errors import require_number

if TYPE_CHECKING:
    from opfnet.kernel.gpu.card import Card

DIVERGED = 100.0  #: times the price of elastic power; a limit with a higher dual cannot hold at any dispatch
LOOSEST = 0.1  #: p.u.; the largest tolerance
PLAINLY = 1e-3  #: p.u. or radians; one that is broken by more needs no second opinion


@on_fitting_base
def solve_exactly(
    case: Case,
    batch: Batch,
    answers: Answers,
    start: Point | None,
    width: int,
    card: Card | None = None,
    *,
    predicted: bool = False,
    tolerance: float | None = None,
    any_optimum: bool = False,
) -> None:
    """Fill blank `answers`. `start` has one row, or a row for each scenario, and may be `predicted` by a model.

    With a `tolerance`, an answer whose violation is no larger, and whose cost is about right, is "approximate".
    With `any_optimum`, only a scenario that would be called infeasible gets more starts.
    """
    tolerance = 0.0 if tolerance is None else require_number("tolerance", tolerance, FEASIBLE, LOOSEST)
    attempts, began = Attempts(case, batch, answers, width, card), time.perf_counter()
    undecided = attempts.decide(start, PREDICTED if predicted else WARM, tolerance)
    restart(attempts, any_optimum)
    answers.time[:] *= (time.perf_counter() - began) / answers.time.sum()
    for row in undecided:
        began, spent = time.perf_counter(), answers.time[row]
        _last_resorts(attempts, row)
        answers.time[row] = spent + time.perf_counter() - began
    _add_stranded(batch, answers)


def _last_resorts(attempts: Attempts, row: int) -> None:
    """Decide a scenario on which the kernel stalled. Ipopt also takes cubic costs, which the kernel does not know."""
    from opfnet.methods.ipopt import solve_with_ipopt

    case, network, rows = attempts.case, attempts.network, slice(row, row + 1)
    batch, answers = attempts.batch.take(rows), attempts.answers.take(rows)
    iterations, found = answers.iterations[0], Answers.blank(network, 1)
    lifted = _hopeless(answers.point, DIVERGED * RECOVERY[-1].elastic_price * attempts.trace.cost_scale[row])
    if not (any(lifted) and attempts.unexplained(rows)[0] > PLAINLY):
        solve_with_ipopt(case, batch, found)
        iterations += found.iterations[0]
    if found.status[0] != Status.OPTIMAL and any(lifted):
        found = _without(case, batch, lifted, attempts.width)
        iterations += found.iterations[0]
    elif found.status[0] == Status.INFEASIBLE:  # the kernel's last iterate may still show what is missing
        attempts.judge(np.array([row]), RECOVERY[-1])
        found = answers if answers.status[0] == Status.INFEASIBLE else Answers.blank(network, 1)
    answers.put(slice(None), found)
    answers.iterations[0] = iterations


def _hopeless(point: Point, diverged: float) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The branches whose rating, and those whose angle limits, have the highest of the duals that ran away."""
    duals = np.nan_to_num([point.rating_dual.reshape(2, -1).max(axis=0, initial=0), np.abs(point.angle_dual[0])])
    ratings, angles = (tuple(np.flatnonzero(mask).tolist()) for mask in duals > max(diverged, duals.max(initial=0) / 2))
    return ratings, angles


def _without(case: Case, batch: Batch, lifted: tuple[tuple[int, ...], ...], width: int) -> Answers:
    """The answer once those limits are lifted. It is infeasible if it breaks them."""
    found = Answers.blank(network_of(case), 1)
    rating = np.where(np.tile(np.isin(np.arange(case.n_branch), lifted[0]), 2), np.inf, batch.rating)
    eased = batch._replace(stranded=0 * batch.stranded, rating=rating)
    solve_exactly(case.built(_without_angles, lifted[1]) if lifted[1] else case, eased, found, None, width)
    verdict = check(network_of(case), batch, found.point)
    if found.status[0] == Status.OPTIMAL and verdict.violation[0] > FEASIBLE:
        _call_infeasible(found, np.ones(1, bool))
    found.violation[:] = verdict.violation
    return found


def _without_angles(case: Case, rows: tuple[int, ...]) -> Case:
    branches, lifted = case.branches, np.isin(np.arange(case.n_branch), rows)
    lower, upper = np.where(lifted, -np.inf, branches.angle_min), np.where(lifted, np.inf, branches.angle_max)
    return case.replace(branches=branches.replace(angle_min=lower, angle_max=upper))


def _call_infeasible(answers: Answers, chosen: Array) -> None:
    """The duals of an optimum are prices, and say nothing of the load that cannot be served."""
    for duals in answers.point.duals():
        duals[chosen & ~answers.is_infeasible()] = 0.0
    answers.status[chosen] = Status.INFEASIBLE


def _add_stranded(batch: Batch, answers: Answers) -> None:
    """Demand that is cut off from every generator is unserved, whatever the rest of the grid does."""
    if batch.reference.min() >= 0:
        return
    stranded = np.broadcast_to(batch.stranded, answers.imbalance.shape)
    cut_off = ((stranded != 0).any(axis=1) | (batch.reference.max(axis=1) < 0)) & (answers.status != Status.FAILED)
    _call_infeasible(answers, cut_off)
    pd, qd = np.hsplit(stranded[cut_off], 2)
    answers.shed[cut_off] += np.maximum(pd, 0)
    answers.imbalance[cut_off] += np.hstack([np.minimum(pd, 0), np.where(shed_ratio(pd, qd) == 0, qd, 0)])
    answers.violation[cut_off] = np.maximum(answers.violation, np.abs(stranded).max(axis=1))[cut_off]
