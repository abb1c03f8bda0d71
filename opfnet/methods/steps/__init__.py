"""Controls in whole steps: any exact engine becomes one that keeps to them."""

from __future__ import annotations

import math
import sys
import time
from functools import partial

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.scaling import on_fitting_base
from opfnet.kernel.entry import lanes_for
from opfnet.methods.ac.attempts import COLD, RIGID, WARM, Attempts, for_size
from opfnet.methods.registry import Engine
from opfnet.methods.steps.positions import steps_of
from opfnet.methods.steps.search import Search

#: The share of the cost that a search may leave. Losses are a small part of the power that is generated.
GAPS = {"cost": 1e-4, "losses": 1e-5}


def has_steps(case: Case) -> bool:
    """Whether any of the case's `controls` has."""
    return bool(case.controls) and len(steps_of(case).column) > 0


def in_whole_steps(
    case: Case, engine: Engine, trial: Engine | None = None, gap: float | None = None, deadline: float = math.inf
) -> Engine:
    """`trial` solves candidates, by default on the kernel. At the `deadline`, by `perf_counter`, the best counts."""
    trial = trial or partial(_try_on_kernel, case)
    return partial(_solve, case, engine, trial, GAPS[case.objective] if gap is None else gap, deadline)


def held_batch(case: Case, batch: Batch, answers: Answers) -> Batch:
    """The batch of which answers are optima: the controls that were set in whole steps are held there."""
    if not (is_held := np.isfinite(answers.continuous_cost)[:, None]).any():
        return batch
    steps = steps_of(case)
    position = steps.positions(answers.point.setting).round()
    is_held = is_held & np.isfinite(position)
    return steps.within(batch, np.where(is_held, position, 0), np.where(is_held, position, steps.last))


def _solve(
    case: Case, engine: Engine, trial: Engine, gap: float, deadline: float,
    batch: Batch, answers: Answers, start: Point | None,
) -> None:  # fmt: skip
    """What continuous controls cannot serve keeps their verdict."""
    engine(batch, answers, start)
    rows = np.flatnonzero((answers.status == Status.OPTIMAL) | (answers.status == Status.APPROXIMATE))
    if not len(rows):
        return
    began, relaxed = time.perf_counter(), answers.take(rows)
    search = Search(case, batch.take(rows), relaxed, gap, deadline)
    trial = engine if batch.cost[:, :, 3:].any() else trial  # the kernel leaves cubic costs to its fallback
    search.round(trial, search.root)
    search.dive(trial)
    search.improve(trial)
    search.branch(trial, search.has_few_fractions() & np.isfinite(search.cost))
    found = search.best
    if len(lacking := np.flatnonzero(np.isinf(search.cost))):
        # Only the engine's verdicts count, and only on every branch of the tree.
        search.is_unsure[:] = False
        nearest = search.round(engine, search.root.take(lacking))
        search.is_unsure[search.branch(engine, lacking)] = True
        is_infeasible = np.isinf(search.cost[lacking]) & ~search.is_unsure[lacking]
        found.put(lacking[is_infeasible], nearest.take(is_infeasible))
    found.continuous_cost[:] = np.minimum(relaxed.cost, search.cost)
    found.iterations[:] = relaxed.iterations + search.iterations
    found.time[:] = relaxed.time + (time.perf_counter() - began) * found.iterations / max(found.iterations.sum(), 1)
    answers.put(rows, found)


@on_fitting_base
def _try_on_kernel(case: Case, batch: Batch, answers: Answers, start: Point) -> None:
    """A candidate without an optimum is dropped, so no time goes into a verdict on it."""
    attempts = Attempts(case, batch, answers, lanes_for(sys.maxsize))
    left = attempts.attempt(np.arange(batch.n), start, WARM._replace(**RIGID))
    attempts.attempt(left, attempts.cold, for_size(COLD, case))
