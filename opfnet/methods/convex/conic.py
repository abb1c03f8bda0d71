"""One round of one scenario by a conic solver, with the CVXPY models that a case keeps."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Callable

import numpy as np

from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch, with_limits_of
from opfnet.grid.case import Case
from opfnet.methods.convex.approximations import ElasticQcac, PublishedQcac, Qcac, Tangent
from opfnet.methods.convex.dc import Dc
from opfnet.methods.convex.memory import reserved
from opfnet.methods.convex.model import ConvexModel, Layout
from opfnet.methods.convex.program import Outcome, Values
from opfnet.methods.convex.relaxations import Soc
from opfnet.methods.convex.sdp import Sdp
from opfnet.methods.convex.solvers import CVXPY_LOCK, pose, solve_posed
from opfnet.methods.convex.weights import Penalty, is_priced
from opfnet.support.parallel import checkpoint

MODELS: dict[str, type[ConvexModel]] = {"qcac": Qcac, "tangent": Tangent, "soc": Soc, "sdp": Sdp, "dc": Dc}
KEPT_MODELS = 32  #: for each case; the least recently used goes first

Solve = Callable[[Values], Outcome]


def choose_model(method: str, split: str) -> type[ConvexModel]:
    return PublishedQcac if (method, split) == ("qcac", "published") else MODELS[method]


class Job:
    """One scenario. It may take several convex solves, whose iterations and times add up."""

    def __init__(self, case: Case, batch: Batch, answers: Answers, solver: str, penalty: Penalty) -> None:
        self.case, self.batch, self.answers, self.solver = with_limits_of(case, batch), batch, answers, solver
        self.penalty = penalty
        self.scenario = batch.row(0)
        self.layout = Layout.of(self.scenario)
        self.iterations, self.time, self.engine = 0, 0.0, solver

    def convexify(self, kind: type[ConvexModel], base: Point) -> Answers:
        """One round around `base`."""
        if kind is Qcac and not is_priced(base, self.batch)[0]:
            # The weights of the slacks come from prices, and the tangent model gives them cheaply.
            priced = self.attempt(Tangent, base).point
            base = priced._replace(va=base.va, vm=base.vm)
        found = self.attempt(kind, base)
        if not is_solved(found) and kind is not PublishedQcac:
            # The angles may just be too far from this base point. Slacks on them lead to a better one.
            found = self.attempt(ElasticQcac, base)
            if is_solved(found):
                found = self.attempt(kind, found.point._replace(price=np.full_like(base.price, np.nan)))
        return found

    def attempt(self, kind: type[ConvexModel], base: Point | None) -> Answers:
        checkpoint()
        began = time.perf_counter()
        model, solve = prepared(self.case, kind, self.layout, self.solver)
        with reserved(model.memory):
            values = model.values(self.batch, base, self.penalty)
            outcome, found = solve(values), Answers.blank(model.network, 1)
        found.status[:] = outcome.status
        if is_solved(found):
            model.write(outcome, self.batch, values, found)
        self.engine = outcome.engine or self.solver
        self.iterations += outcome.iterations
        self.time += time.perf_counter() - began
        return found

    def finish(self, found: Answers) -> None:
        found.engine[:], found.iterations[:], found.time[:] = ENGINES.index(self.engine), self.iterations, self.time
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
    if solver in ("block", "clarabel"):
        program = model.program
        return lambda values: program.solve(values, model.idle(values), model.attempts, solver)
    problem = pose(model)
    return lambda values: solve_posed(model, problem, values, solver)
