"""From any method's dispatch to the nearest one that the AC equations allow."""

from __future__ import annotations

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE, check
from opfnet.grid.network import network_of
from opfnet.grid.reserves import fill_reserves
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.methods.ac.attempts import CONCAVE, chunk_size
from opfnet.methods.ac.solver import solve_exactly
from opfnet.results.solution import Solution
from opfnet.run.pipeline import Chunk, Pipeline, Workers
from opfnet.support.errors import InputError

TIE_BREAK = 1e-4  #: the highest penalty for a p.u., beside a squared distance in p.u.; it moves a unit by half as much


def repair(solution: Solution, *, workers: int | None = None, progress: bool | None = None) -> Solution:
    """The AC-feasible point whose pg is nearest to that of `solution`, in the sum of squares.

    Its status is "approximate", as it is feasible but not the cheapest; an optimum is returned as it is.
    Scenarios without a dispatch stay infeasible or failed.
    """
    if not isinstance(solution, Solution):
        raise InputError(f"repair: expected a Solution from opfnet.solve, got {type(solution).__name__}")
    case, scenarios, source, n = solution.case, solution.scenarios, solution.answers, len(solution)
    pg = np.atleast_2d(solution.pg) / case.base_mva
    broken = np.atleast_1d(solution.solved) & (source.status != Status.OPTIMAL)

    def fill(chunk: Chunk, batch: Batch, answers: Answers) -> None:
        answers.put(slice(None), source.take(chunk.rows))
        todo = np.flatnonzero(broken[chunk.rows])
        if len(todo):
            chosen = None if chunk.scenarios is None else chunk.scenarios[todo]
            answers.put(todo, _nearest(case, chosen, batch.take(todo), pg[chunk.rows][todo], lanes_for(n)))

    method, threads = f"{solution.method}, repaired", Workers(workers, progress=progress)
    return Pipeline(case, method, fill, [scenarios], n, None, chunk_size(case), threads).gather()


def _nearest(case: Case, scenarios: Scenarios | None, batch: Batch, pg: Array, width: int) -> Answers:
    plain, network = case.built(_for_distances), network_of(case)
    limits = batch if plain is case else make_batch(plain, scenarios)
    distance = np.zeros((batch.n, limits.lower.shape[1], 3))
    distance[:, : case.n_gen] = np.stack([pg**2, -2 * pg, np.ones_like(pg)], axis=2)
    found = Answers.blank(network_of(plain), batch.n)
    # The prices of a distance have either sign, so concavity is no hint of a nearer dispatch.
    solve_exactly(plain, limits._replace(cost=distance), found, None, width, any_optimum=True)
    _by_way_of_the_optimum(plain, limits, distance, found, width)

    answers = found._replace(point=found.point._replace(injection=network.injections.split(found.point.injection)))
    fill_reserves(network, batch, answers.point.injection)
    for duals in answers.point.duals():
        duals[:] = np.nan
    answers.cost[:], violation = check(network, batch, answers.point)[:2]
    reached = found.status == Status.OPTIMAL
    answers.status[reached] = np.where(violation <= FEASIBLE, Status.APPROXIMATE, Status.FAILED)[reached]
    return answers


def _by_way_of_the_optimum(case: Case, batch: Batch, distance: Array, found: Answers, width: int) -> None:
    """Where feasible points are hard to find, the scenario's own costs may lead to one, from which to start again."""
    network, rows = network_of(case), np.flatnonzero(found.is_infeasible())
    rows = rows[check(network, batch.take(rows), found.point.take(rows)).concavity > CONCAVE] if len(rows) else rows
    if not len(rows):
        return
    cheapest = Answers.blank(network, len(rows))
    solve_exactly(case, batch.take(rows), cheapest, None, width, any_optimum=True)
    for k in np.flatnonzero(cheapest.status == Status.OPTIMAL):
        nearest, start = Answers.blank(network, 1), cheapest.take(slice(k, k + 1))
        solve_exactly(
            case, batch._replace(cost=distance).take(rows[[k]]), nearest, start.point, width, any_optimum=True
        )
        found.put(rows[[k]], nearest if nearest.status[0] == Status.OPTIMAL else start)


def _for_distances(case: Case) -> Case:
    """A point beyond a soft limit is feasible, so penalties only choose among points that are as near."""
    plain, network = _without_segments(case), network_of(case)
    penalties = np.r_[network.overload_penalty, network.voltage_penalty]
    if not (highest := penalties[np.isfinite(penalties)].max(initial=0)):
        return plain
    buses, branches, share = case.buses, case.branches, TIE_BREAK / highest
    return plain.replace(
        buses=buses.replace(voltage_penalty=share * buses.voltage_penalty),
        branches=branches.replace(overload_penalty=share * branches.overload_penalty),
    )


def _without_segments(case: Case) -> Case:
    """The case with one injection for each quantity, so that the distance in pg is separable."""
    injections = network_of(case).injections
    if injections.reserves.start == injections.dispatch.shape[0]:
        return case
    none = np.zeros((0, 2))
    generators = case.generators.replace(cost_points=none, q_cost_points=none)
    return case.replace(generators=generators, dc_lines=case.dc_lines.replace(cost_points=none))
