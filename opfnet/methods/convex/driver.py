"""Solving a batch with a convex method: on the kernel where it can, else by a conic solver, for one round or more."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of, require_hard_limits
from opfnet.grid.scaling import on_fitting_base
from opfnet.grid.tables import Array
from opfnet.methods.convex.convergence import converge
from opfnet.methods.convex.on_kernel import KernelSolve, can_solve
from opfnet.methods.convex.weights import Penalty, is_priced
from opfnet.methods.verdicts import ask_exact
from opfnet.support.errors import InputError, require_choice, require_count, require_number

SOLVERS = ("block", "clarabel", "mosek", "scs")
SPLITS = ("rotating", "published")
MAX_ROUNDS = 1000
AUTO_LEEWAY = 100.0  #: times the step at which duals have converged too; the cost is flat there


class Convex(NamedTuple):
    """A method with its checked options."""

    method: str
    solver: str
    rounds: int | None  #: None goes on until the answer is AC-feasible
    penalty: float
    split: str
    width: int  #: lanes of the kernel


def choose(
    method: str, width: int, solver: Any = None, rounds: Any = 1, penalty: Any = None, split: Any = "rotating"
) -> Convex:
    """`penalty` multiplies the default weights of the slacks."""
    split = require_choice("split", split, SPLITS)
    is_conic = split == "published"
    solver = SOLVERS[is_conic] if solver is None else require_choice("solver", solver, SOLVERS[is_conic:])
    if solver != "block":
        from opfnet.methods.convex.solvers import require_solver

        require_solver(solver)
    if isinstance(rounds, str):
        rounds = None if require_choice("rounds, if no number", rounds, ["auto"]) else rounds
    else:
        rounds = require_count("rounds", rounds, 1, MAX_ROUNDS)
    return Convex(
        method, solver, rounds, 1.0 if penalty is None else require_number("penalty", penalty, 1e-6, 1e6), split, width
    )


@on_fitting_base
def solve_convex(case: Case, batch: Batch, answers: Answers, base: Point | None, convex: Convex) -> None:
    """Fill blank `answers`. Threads may call this at once.

    `base` has one row or a row for each scenario; "qcac" and "tangent" need its voltages and use its prices.
    """
    require_hard_limits(case, f"method {convex.method!r}")
    if convex.method not in ("qcac", "tangent"):
        return _one_round(case, batch, answers, None, convex, 1.0)
    if base is None:
        raise InputError(f"method {convex.method!r}: expected a base point, got none")
    _one_round(case, batch, answers, base, convex, 1.0)

    def next_round(rows: Array, last: Answers, damping: Array | float) -> Answers:
        found = Answers.blank(network_of(case), len(rows))
        # The published split also penalises what neighbours do in common, and so creeps. All splits have one limit.
        later = convex if convex.rounds else convex._replace(split="rotating")
        _one_round(case, batch.take(rows), found, last.point, later, damping)
        found.iterations[:] = answers.iterations[rows] = answers.iterations[rows] + found.iterations
        found.time[:] = answers.time[rows] = answers.time[rows] + found.time
        return found

    rows = np.flatnonzero(answers.status == Status.APPROXIMATE) if convex.rounds != 1 else np.arange(0)
    if convex.rounds is None:
        converged = converge(network_of(case), answers, next_round, convex.penalty, AUTO_LEEWAY)
        rows = rows[~converged[rows]]
        answers.status[rows] = Status.FAILED
        ask_exact(case, batch, answers, rows, convex.width)
    for _ in range((convex.rounds or 1) - 1):
        if len(rows):
            found = next_round(rows, answers.take(rows), 1.0)
            solved = found.status == Status.APPROXIMATE
            rows = rows[solved]
            answers.put(rows, found.take(solved))


def _one_round(
    case: Case, batch: Batch, answers: Answers, base: Point | None, convex: Convex, damping: Array | float
) -> None:
    damping, answers.time[:] = np.broadcast_to(damping, batch.n), 0.0
    answers.status[np.broadcast_to(batch.reference.max(axis=1) < 0, batch.n)] = Status.INFEASIBLE  # no generator runs
    if on_kernel := convex.solver == "block" and convex.method != "sdp":  # which has a block solver of its own
        rows = np.flatnonzero(can_solve(case, batch, convex.method) & (answers.status == Status.FAILED))
        if len(rows) == batch.n:
            _on_kernel(case, batch, answers, base, convex, damping)
        elif len(rows):
            part = answers.take(rows)
            _on_kernel(case, batch.take(rows), part, base and base.of(rows), convex, damping[rows])
            answers.put(rows, part)
    for k in np.flatnonzero(answers.status == Status.FAILED):
        from opfnet.methods.convex.conic import Job, choose_model

        one, solver = slice(k, k + 1), "clarabel" if on_kernel else convex.solver
        job = Job(case, batch.take(one), answers.take(one), solver, Penalty(convex.penalty, damping[k]))
        job.iterations, job.time, kind = (
            answers.iterations[k],
            answers.time[k],
            choose_model(convex.method, convex.split),
        )
        job.finish(job.attempt(kind, None) if base is None else job.convexify(kind, base.of(one)))


def _on_kernel(case: Case, batch: Batch, answers: Answers, base: Point | None, convex: Convex, damping: Array) -> None:
    began, penalty = time.perf_counter(), Penalty(convex.penalty, damping)
    if convex.method == "qcac" and base is not None and not (priced := is_priced(base, batch)).all():
        # The weights of the slacks come from prices, and the tangent model gives them cheaply.
        rows, base = np.flatnonzero(~priced), base.take(np.arange(batch.n) % len(base.va))
        found = Answers.blank(network_of(case), len(rows))
        tangent = KernelSolve(case, batch.take(rows), found, "tangent", convex.width)
        failed = tangent.carefully(tangent.first(base.take(rows), penalty._replace(damping=damping[rows])))
        answers.iterations[rows] += found.iterations
        found.clear(failed)
        base.put(rows, found.point._replace(va=base.va[rows], vm=base.vm[rows]))
    solve = KernelSolve(case, batch, answers, convex.method, convex.width)
    rows = solve.first(base, penalty)
    if base is not None and len(rows):  # most often the scenario is infeasible, which the exact solver shows soonest
        rows = rows[ask_exact(case, batch, answers, rows, convex.width) != Status.INFEASIBLE]
    solve.carefully(rows)
    _blank(answers, np.flatnonzero((answers.status == Status.INFEASIBLE) & np.isnan(answers.shed[:, 0])))
    answers.time[:] = (time.perf_counter() - began) * (answers.iterations + 1) / (answers.iterations + 1).sum()


def _blank(answers: Answers, rows: Array) -> None:
    """The last iterate of a problem without a solution means nothing."""
    iterations = answers.iterations[rows]
    answers.clear(rows)
    answers.status[rows], answers.engine[rows], answers.iterations[rows] = (
        Status.INFEASIBLE,
        ENGINES.index("block"),
        iterations,
    )


def certify(case: Case, batch: Batch, answers: Answers, width: int) -> None:
    """Give each scenario the SOC relaxation's bound: infinite where that proves it infeasible."""
    relaxed = Answers.blank(network_of(case), batch.n)
    solve_convex(case, batch, relaxed, None, choose("soc", width))
    is_cut_off = batch.stranded.any(axis=1)
    answers.bound[:] = np.where(relaxed.status == Status.BOUND, relaxed.cost, -np.inf)
    answers.bound[(relaxed.is_infeasible() | is_cut_off) & (answers.status != Status.OPTIMAL)] = np.inf
    answers.time[:] += relaxed.time
