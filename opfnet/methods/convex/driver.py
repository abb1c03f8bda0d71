"""Solving a batch with a convex model: choosing and keeping the model, and the rounds around a base point."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Callable

import numpy as np

from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.scaling import on_fitting_base
from opfnet.methods.convex.approximations import Approximation, ElasticQcac, PublishedQcac, Qcac, Tangent, is_priced
from opfnet.methods.convex.dc import Dc
from opfnet.methods.convex.memory import reserved
from opfnet.methods.convex.model import ConvexModel, Layout, Penalty
from opfnet.methods.convex.program import Outcome, Values
from opfnet.methods.convex.relaxations import Soc
from opfnet.methods.convex.sdp import Sdp
from opfnet.methods.convex.solvers import CVXPY_LOCK, pose, require_solver, solve_posed
from opfnet.support.errors import InputError, require_choice, require_count, require_number
from opfnet.support.parallel import checkpoint

MODELS: dict[str, type[ConvexModel]] = {"qcac": Qcac, "tangent": Tangent, "soc": Soc, "sdp": Sdp, "dc": Dc}
SPLITS: dict[str, type[ConvexModel]] = {"rotating": Qcac, "published": PublishedQcac}
MAX_ROUNDS = 1000
KEPT_MODELS = 32  #: for each case; the least recently used goes first

Solve = Callable[[Values], Outcome]


@on_fitting_base
def solve_convex(
    case: Case,
    batch: Batch,
    answers: Answers,
    base: Point | None = None,
    *,
    method: str,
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
    kind, penalty = choose_model(method, split, penalty)
    solver, rounds = require_solver(solver), require_count("rounds", rounds, 1, MAX_ROUNDS)
    if not issubclass(kind, Approximation):
        base = None
    elif base is None:
        raise InputError(f"method {method!r}: expected a base point, got none")
    for k in range(batch.n):
        rows = slice(k, k + 1)
        job = Job(case, batch.take(rows), answers.take(rows), solver, penalty)
        if (job.layout.reference < 0).all():  # no generator runs
            answers.status[k] = Status.INFEASIBLE
        elif base is None:
            job.finish(job.attempt(kind, None))
        else:
            job.finish(job.convexify(kind, base.take(slice(1) if len(base.va) == 1 else rows), rounds))


def choose_model(method: str, split: str, penalty: float | None) -> tuple[type[ConvexModel], float]:
    """The model that the options name, and the checked factor on its weights."""
    kind = MODELS[method]
    kind = SPLITS[require_choice("split", split, SPLITS)] if kind is Qcac else kind
    return kind, 1.0 if penalty is None else require_number("penalty", penalty, 1e-6, 1e6)


class Job:
    """One scenario. It may take several convex solves, whose iterations and times add up."""

    def __init__(self, case: Case, batch: Batch, answers: Answers, solver: str, penalty: float) -> None:
        self.case, self.batch, self.answers, self.solver = case, batch, answers, solver
        self.penalty = Penalty(penalty)
        self.scenario = batch.row(0)
        self.layout = Layout.of(self.scenario)
        self.iterations, self.time = 0, 0.0

    def convexify(self, kind: type[ConvexModel], base: Point, rounds: int) -> Answers:
        """The last of `rounds` solutions, each around the one before."""
        if kind is Qcac and not is_priced(base, self.layout.reference >= 0):
            # The weights of the slacks come from prices, and the tangent model gives them cheaply.
            priced = self.attempt(Tangent, base).point
            base = priced._replace(va=base.va, vm=base.vm)
        found = self.attempt(kind, base)
        if not is_solved(found) and kind is not PublishedQcac:
            # The angles may just be too far from this base point. Slacks on them lead to a better one.
            found = self.attempt(ElasticQcac, base)
            if is_solved(found):
                found = self.attempt(kind, found.point._replace(price=np.full_like(base.price, np.nan)))
        for _ in range(rounds - 1):
            if not (is_solved(found) and is_solved(following := self.attempt(kind, found.point))):
                break
            found = following
        return found

    def attempt(self, kind: type[ConvexModel], base: Point | None) -> Answers:
        checkpoint()
        model, solve = prepared(self.case, kind, self.layout, self.solver)
        with reserved(model.memory):
            began = time.perf_counter()
            values = self.values(model, base)
            outcome, found = solve(values), Answers.blank(model.network, 1)
        found.status[:] = outcome.status
        if is_solved(found):
            model.write(outcome, self.batch, values, found)
        self.iterations += outcome.iterations
        self.time += time.perf_counter() - began
        return found

    def values(self, model: ConvexModel, base: Point | None) -> Values:
        return model.values(self.scenario, base and Point(*(field[0] for field in base)), self.penalty)

    def finish(self, found: Answers) -> None:
        found.engine[:], found.iterations[:], found.time[:] = ENGINES.index(self.solver), self.iterations, self.time
        self.answers.put(slice(None), found)


def is_solved(found: Answers) -> bool:
    return found.status[0] == Status.APPROXIMATE


def prepared(case: Case, kind: type[ConvexModel], layout: Layout, solver: str) -> tuple[ConvexModel, Solve]:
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


def _no_models(case: Case) -> OrderedDict[tuple, tuple[ConvexModel, Solve]]:
    return OrderedDict()


def _solver_of(model: ConvexModel, solver: str) -> Solve:
    if solver == "clarabel":
        program = model.program
        return lambda values: program.solve(values, model.idle(values), model.attempts)
    problem = pose(model)
    return lambda values: solve_posed(model, problem, values, solver)
