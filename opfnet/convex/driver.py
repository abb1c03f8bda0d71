"""Solving a batch with a convex model: choosing and keeping the model, and the rounds around a base point."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Callable

import numpy as np

from opfnet.convex.approximations import Approximation, PublishedQcac, Qcac, Tangent
from opfnet.convex.dc import Dc
from opfnet.convex.model import Layout, Model
from opfnet.convex.program import Outcome, Values
from opfnet.convex.relaxations import Sdp, Soc
from opfnet.convex.solvers import CVXPY_LOCK, pose, require_solver, solve_posed
from opfnet.errors import InputError, require_choice, require_count, require_number
from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case

MODELS: dict[str, type[Model]] = {"qcac": Qcac, "tangent": Tangent, "soc": Soc, "sdp": Sdp, "dc": Dc}
SPLITS: dict[str, type[Model]] = {"rotating": Qcac, "published": PublishedQcac}
OPTIONS = {
    "qcac": ("solver", "rounds", "penalty", "split"),
    "tangent": ("solver", "rounds", "penalty"),
    "soc": ("solver",),
    "sdp": ("solver",),
    "dc": ("solver",),
}
KEPT_MODELS = 32  #: for each case; the least recently used goes first

Solve = Callable[[Values], Outcome]


def solve_convex(
    case: Case,
    batch: Batch,
    answers: Answers,
    method: str,
    base: Point | None = None,
    *,
    solver: str = "clarabel",
    rounds: int = 1,
    penalty: float | None = None,
    split: str = "rotating",
) -> None:
    """Fill blank `answers`. Threads may call this at once.

    `base` has one row or a row for each scenario; "qcac" and "tangent" need its voltages and use its prices.
    `rounds` convexifies again around each solution, `penalty` multiplies the default weights of the slacks,
    and `split` is "rotating" or "published".
    """
    kind = MODELS[require_choice("method", method, MODELS)]
    kind = SPLITS[require_choice("split", split, SPLITS)] if kind is Qcac else kind
    solver, rounds = require_solver(solver), require_count("rounds", rounds, 1, 1000)
    penalty = 1.0 if penalty is None else require_number("penalty", penalty, 1e-6, 1e6)
    if not issubclass(kind, Approximation):
        base, rounds = None, 1
    elif base is None:
        raise InputError(f"method {method!r}: expected a base point, got none")
    for k in range(batch.n):
        rows = slice(k, k + 1)
        start = None if base is None else base.take(slice(1) if len(base.va) == 1 else rows)
        _solve_one(case, batch.take(rows), answers.take(rows), kind, start, solver, rounds, penalty)


def _solve_one(
    case: Case, batch: Batch, answers: Answers, kind: type[Model], base: Point | None,
    solver: str, rounds: int, penalty: float,
) -> None:  # fmt: skip
    scenario = batch.row(0)
    model, solve = prepared(case, kind, Layout.of(scenario), solver)
    began = time.perf_counter()
    answers.engine[:] = ENGINES.index(solver)
    for round_ in range(rounds):
        values = model.values(scenario, base and Point(*(field[0] for field in base)), penalty)
        outcome = solve(values)
        answers.iterations[:] += outcome.iterations
        if outcome.status != Status.APPROXIMATE:
            if not round_:  # otherwise the round before stands
                answers.status[:] = outcome.status
            break
        model.write(outcome, batch, values, answers)
        base = answers.point
    answers.time[:] = time.perf_counter() - began
    if kind is Tangent and answers.status[0] == Status.INFEASIBLE:
        # An empty linearisation proves nothing about the grid, but an empty relaxation does.
        proof = Answers.blank(model.network, 1)
        _solve_one(case, batch, proof, Soc, None, solver, 1, 1.0)
        answers.time[:] += proof.time
        answers.status[:] = np.where(proof.status == Status.INFEASIBLE, Status.INFEASIBLE, Status.FAILED)


def prepared(case: Case, kind: type[Model], layout: Layout, solver: str) -> tuple[Model, Solve]:
    """A model and the function that solves it, compiled on first use."""
    key = (kind, solver, *(part.tobytes() for part in layout))
    with CVXPY_LOCK:
        kept = case.built(_no_models)
        if key not in kept:
            model = kind(case, layout)
            kept[key] = model, _solver_of(model, solver)
            if len(kept) > KEPT_MODELS:
                kept.popitem(last=False)
        kept.move_to_end(key)
        return kept[key]


def _no_models(case: Case) -> OrderedDict[tuple, tuple[Model, Solve]]:
    return OrderedDict()


def _solver_of(model: Model, solver: str) -> Solve:
    if solver == "clarabel":
        program = model.program
        return lambda values: program.solve(values, model.idle(values), model.attempts)
    problem = pose(model)
    return lambda values: solve_posed(model, problem, values, solver)
