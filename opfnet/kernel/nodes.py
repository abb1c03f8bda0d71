"""The nodes' part of each pass: the range of v, and balances that may be elastic.

What appears in a balance or vanishes from it, at the elastic price, is the dual of a limit on that balance's price.
So for those four limits slacks are dual and duals are primal.
"""

from __future__ import annotations

import math

from opfnet.kernel.lanes import Real, in_any_lane, inlined, larger, largest, parts, quad, total
from opfnet.kernel.limits import (
    Aim,
    Move,
    Reach,
    advance,
    advance_range,
    follow,
    follow_range,
    push,
    push_range,
    start_range,
)
from opfnet.kernel.memory import Record, Work
from opfnet.kernel.problem import Problem, Settings, at_node

NARROW = 1e-9  #: what has less room than this is fixed
HELD = 1e20  #: on the diagonal, it keeps an unknown where it is
REGULAR = 1e-9  #: on the diagonal, it keeps a pivot that nothing else touches


@inlined
def diagonal(problem: Problem, work: Work, i: int) -> Record:
    """The block of node `i`, of which the lower triangle counts."""
    return work.blocks[problem.graph.schedule.start[i]]


@inlined
def couple(work: Work, link: Record, by_u: tuple, by_v: tuple) -> None:
    """Add to a linked block the derivatives of its first node's four residuals in the second node's u and v."""
    block = work.blocks[link.block]
    if link.is_flipped:
        block.u.all += quad(by_u[0], by_v[0], 0.0, 0.0)
        block.v.all += quad(by_u[1], by_v[1], 0.0, 0.0)
        block.p.all += quad(by_u[2], by_v[2], 0.0, 0.0)
        block.q.all += quad(by_u[3], by_v[3], 0.0, 0.0)
    else:
        block.u.all += quad(by_u[0], by_u[1], by_u[2], by_u[3])
        block.v.all += quad(by_v[0], by_v[1], by_v[2], by_v[3])


@inlined
def start_node(work: Work, i: int, settings: Settings, price_p: float, price_q: float) -> None:
    """In one lane. The problem sets u and `u_free`, and calls `start_v`."""
    node, ceiling = work.nodes[i], 0.9 * settings.elastic_price
    node.x.p, node.x.q = min(max(price_p, -ceiling), ceiling), min(max(price_q, -ceiling), ceiling)
    node.step.u = node.step.v = node.step.p = node.step.q = 0.0
    if ceiling < math.inf:
        amounts = work.elastic[i].z
        amounts.first = amounts.second = amounts.third = amounts.fourth = settings.elastic_start


@inlined
def start_v(node: Record, v: float, lower: float, upper: float, dual: float) -> None:
    """In one lane. A v that is fixed gets limits that are out of the way."""
    free = upper - lower > NARROW
    node.v_free, node.x.v = free, v if free else 0.5 * (lower + upper)
    node.v_min, node.v_max = (lower, upper) if free else (lower - 1, upper + 1)
    start_range(node, dual if free else 0.0)


@inlined
def v_dual(node: Record) -> float:
    """In one lane, the dual of v's range. That of a fixed v is whatever its gradient leaves."""
    return node.high.z - node.low.z - (1 - node.v_free) * node.residual.v / node.x.v


@inlined
def shortfall(work: Work, i: int) -> tuple[float, float]:
    """In one lane, what each balance lacks; negative is an excess."""
    if not work.control[0].is_elastic:
        return 0.0, 0.0
    amounts = work.elastic[i].z
    return amounts.first - amounts.third, amounts.second - amounts.fourth


@inlined
def assemble_nodes(problem: Problem, settings: Settings, work: Work, move: Move) -> None:
    """Move the nodes, and begin their residuals and diagonal blocks."""
    control = work.control[0]
    gap, primal, zero = control.gap, control.primal, 0.0 * move.fresh
    elastic = quad(zero, zero, zero, zero)
    swapped = Move(move.dual, move.primal, *move[2:])
    is_elastic = in_any_lane(control.is_elastic > 0)
    for i in range(len(work.nodes)):
        node, data, block = work.nodes[i], problem.graph.nodes[i], diagonal(problem, work, i)
        node.x.all += node.step.all * quad(move.primal, move.primal * node.x.v, move.dual, move.dual)
        _, v, price_p, price_q = parts(node.x.all)
        drawn = at_node(problem, data, node)

        pull = weight = product = broken = zero
        if not data.v_held:
            pull, weight, product, broken = advance_range(node, node.v_min - v, v - node.v_max, move)
        gap, primal = gap + product, larger(broken, primal)
        drawn_p, drawn_q, soft_p, soft_q = drawn.p, drawn.q, zero + data.softness, zero + data.softness
        if is_elastic:
            beyond = quad(price_p, price_q, -price_p, -price_q) - settings.elastic_price
            amounts, weights, products = advance(work.elastic[i], beyond, swapped)
            (short_p, short_q, excess_p, excess_q), (give_p, give_q, take_p, take_q) = parts(amounts), parts(weights)
            drawn_p, drawn_q = drawn_p + (excess_p - short_p), drawn_q + (excess_q - short_q)
            soft_p, soft_q = soft_p + (give_p + take_p), soft_q + (give_q + take_q)
            gap, elastic = gap + total(products), elastic + amounts

        by_v = drawn.slope + pull * v
        node.residual.all = quad(zero, by_v, drawn_p, drawn_q)
        ridge = 0.02 * control.shift + REGULAR
        curvature = drawn.curvature + weight * (v * v) + ridge + HELD * (1 - node.v_free)
        block.u.all = quad(ridge + HELD * (1 - node.u_free), zero, zero, zero)
        block.v.all = quad(zero, curvature, drawn.p_by_v, drawn.q_by_v)
        block.p.all = quad(zero, zero, -soft_p, zero)
        block.q.all = quad(zero, zero, zero, -soft_q)
    control.gap, control.primal, control.elastic = gap, primal, total(elastic)
    control.dormant += 0.0 if is_elastic else 4.0 * len(work.nodes)


@inlined
def measure_nodes(problem: Problem, work: Work) -> None:
    """Add the finished residuals to the control's `primal` and `dual`, and find the highest `price`."""
    control = work.control[0]
    zero = 0.0 * control.fresh
    worst, dearest = quad(control.dual, zero, control.primal, zero), quad(zero, zero, zero, zero)
    for i in range(len(work.nodes)):
        node = work.nodes[i]
        worst = larger(abs(node.residual.all) * quad(node.u_free, node.v_free, 1.0, 1.0), worst)
        dearest = larger(abs(node.x.all), dearest)
    in_u, in_v, in_p, in_q = parts(worst)
    control.dual, control.primal = larger(in_u, in_v), larger(in_p, in_q)
    control.price = largest(dearest * quad(0.0, 0.0, 1.0 + zero, 1.0))


@inlined
def push_nodes(problem: Problem, work: Work, aim: Aim) -> None:
    """Begin the right-hand side."""
    is_elastic = in_any_lane(work.control[0].is_elastic > 0)
    for i in range(len(work.nodes)):
        node = work.nodes[i]
        by_range = 0.0 * aim.target if problem.graph.nodes[i].v_held else push_range(node, aim) * node.x.v
        node.step.all = quad(0.0, by_range, 0.0, 0.0) - node.residual.all
        if is_elastic:
            short_p, short_q, excess_p, excess_q = parts(push(work.elastic[i], aim))
            node.step.all += quad(0.0, 0.0, short_p - excess_p, short_q - excess_q)


@inlined
def follow_nodes(problem: Problem, work: Work, aim: Aim, zero: Real) -> Reach:
    zeros, is_elastic = quad(zero, zero, zero, zero), in_any_lane(work.control[0].is_elastic > 0)
    reach, elastic = Reach(zero + 0.5, zero + 0.5, zero, zero, zero), Reach(zeros, zeros, zeros, zeros, zeros)
    for i in range(len(work.nodes)):
        node = work.nodes[i]
        if not problem.graph.nodes[i].v_held:
            reach = follow_range(node, node.step.v * node.x.v, aim, reach)
        if is_elastic:
            change = quad(node.step.p, node.step.q, -node.step.p, -node.step.q)
            elastic = follow(work.elastic[i], change, aim, elastic)
    return Reach(
        larger(largest(elastic.dual), reach.primal),
        larger(largest(elastic.primal), reach.dual),
        reach.z_ds + total(elastic.s_dz),
        reach.s_dz + total(elastic.z_ds),
        reach.ds_dz + total(elastic.ds_dz),
    )
