"""The units' part of each pass. A unit is condensed into the prices' corner of its nodes' blocks."""

from __future__ import annotations

import math

from opfnet.kernel.lanes import Real, inlined, larger
from opfnet.kernel.limits import Aim, Move, Reach, advance_range, follow_range, push_range, start_range
from opfnet.kernel.memory import Record, Work
from opfnet.kernel.nodes import NARROW, REGULAR, diagonal
from opfnet.kernel.problem import Problem


@inlined
def start_unit(problem: Problem, work: Work, j: int, x: float, lower: float, upper: float, far: float) -> None:
    """In one lane, once the nodes are started and the unit has its cost and `q`.

    `x` may be NaN, and a bound beyond `far` is taken to be there.
    """
    unit = work.units[j]
    lower, upper = max(lower, min(-far, upper - far)), min(upper, max(far, lower + far))
    if math.isnan(x):
        x = 0.5 * (lower + upper) if upper - lower < 0.5 * far else min(max(0.0, lower + 1), upper - 1)
    free = upper - lower > NARROW
    unit.x, unit.step, unit.free = min(max(x, lower), upper), 0.0, free
    # A fixed unit gets limits that are out of the way.
    unit.lower, unit.upper = (lower, upper) if free else (lower - 1, upper + 1)
    earned = _earned(problem, work, problem.graph.units[j], unit)
    start_range(unit, free * (earned - unit.linear - 2 * unit.quadratic * unit.x))


@inlined
def _earned(problem: Problem, work: Work, data: Record, unit: Record) -> Real:
    prices = work.nodes[data.node].x
    earned = data.p * prices.p + unit.q * prices.q
    for f in range(data.first_feed, data.last_feed):
        earned += problem.graph.feeds[f].share * work.nodes[problem.graph.feeds[f].node].x.p
    return earned


@inlined
def assemble_units(problem: Problem, work: Work, move: Move) -> None:
    control, graph = work.control[0], problem.graph
    gap, primal, dual, turnover = control.gap, control.primal, control.dual, control.turnover
    unexplained = 0.0 * move.fresh
    for j in range(len(work.units)):
        unit, data = work.units[j], graph.units[j]
        node, block = work.nodes[data.node], diagonal(problem, work, data.node)
        x = unit.x = unit.x + move.primal * unit.step
        pull, weight, product, broken = advance_range(unit, unit.lower - x, x - unit.upper, move)
        # A concave cost keeps its gradient but not its curvature, which would spoil the count of negative pivots.
        inverse = unit.inverse = unit.free / (2 * larger(unit.quadratic, 0.0) + weight + REGULAR)
        node.residual.p -= data.p * x
        node.residual.q -= unit.q * x
        block.p.p -= data.p * data.p * inverse
        block.p.q -= data.p * unit.q * inverse
        block.q.q -= unit.q * unit.q * inverse
        for f in range(data.first_feed, data.last_feed):
            work.nodes[graph.feeds[f].node].residual.p -= graph.feeds[f].share * x
        unit.residual = unit.free * (unit.linear + 2 * unit.quadratic * x - _earned(problem, work, data, unit) + pull)
        gap, primal = gap + product, larger(broken, primal)
        dual, unexplained = larger(abs(unit.residual), dual), unexplained + abs(unit.residual)
        turnover += abs(unit.constant + (unit.linear + unit.quadratic * x) * x)
    control.gap, control.primal, control.dual, control.turnover = gap, primal, dual, turnover
    control.unexplained = unexplained


@inlined
def couple_units(problem: Problem, work: Work) -> None:
    """Join the nodes that one unit feeds. This comes after the problem's terms, which may set the same blocks."""
    for k in range(len(problem.graph.couplings)):
        data = problem.graph.couplings[k]
        block, inverse = work.blocks[data.block], work.units[data.unit].inverse
        block.p.p -= data.pp * inverse
        block.p.q -= data.pq * inverse
        block.q.p -= data.qp * inverse


@inlined
def push_units(problem: Problem, work: Work, aim: Aim) -> None:
    graph = problem.graph
    for j in range(len(work.units)):
        unit, data = work.units[j], graph.units[j]
        step = unit.step = (push_range(unit, aim) - unit.residual) * unit.inverse
        work.nodes[data.node].step.p += data.p * step
        work.nodes[data.node].step.q += unit.q * step
        for f in range(data.first_feed, data.last_feed):
            work.nodes[graph.feeds[f].node].step.p += graph.feeds[f].share * step


@inlined
def follow_units(problem: Problem, work: Work, aim: Aim, reach: Reach) -> Reach:
    graph = problem.graph
    for j in range(len(work.units)):
        unit, data = work.units[j], graph.units[j]
        earned = data.p * work.nodes[data.node].step.p + unit.q * work.nodes[data.node].step.q
        for f in range(data.first_feed, data.last_feed):
            earned += graph.feeds[f].share * work.nodes[graph.feeds[f].node].step.p
        change = unit.step = unit.step + earned * unit.inverse
        reach = follow_range(unit, change, aim, reach)
    return reach
