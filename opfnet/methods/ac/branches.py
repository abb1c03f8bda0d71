"""The terms of branches whose tap and shift are fixed, which are most of the work.

The unknown for a magnitude is its relative change, dvm / vm, which makes every derivative of a flow a term of the flow.
A branch's ratings are dormant, with no slack and no dual, until its flow first comes near one of them.
"""

from __future__ import annotations

from typing import NamedTuple

from opfnet.kernel.lanes import Real, in_any_lane, inlined, larger, quad, select
from opfnet.kernel.limits import Aim, Move, Reach, advance, follow, push
from opfnet.kernel.memory import Record, Work
from opfnet.kernel.nodes import diagonal
from opfnet.kernel.problem import Problem

DORMANT_CURVATURE = 6.0  #: times the barrier, over the rating squared
WAKING_FLOOR = 0.2  #: the least slack of a rating that wakes


class Terms(NamedTuple):
    """What one branch end adds, in the angle difference (a), its own magnitude (o) and the other end's (t)."""

    p: Real  #: the flow
    q: Real
    mutual_p: Real  #: its derivative in t, and, turned by 90°, in a
    mutual_q: Real
    p_by_own: Real
    q_by_own: Real
    a: Real  #: the gradient of the Lagrangian
    o: Real
    t: Real
    aa: Real  #: its Hessian
    ao: Real
    at: Real
    oo: Real
    ot: Real
    tt: Real


@inlined
def assemble_branches(problem: Problem, work: Work, move: Move) -> None:
    control = work.control[0]
    gap, primal, zero = control.gap, control.primal, 0.0 * move.fresh
    n_awake = longest = zero
    for b in range(len(work.branches)):
        switch, data = work.switches[b], problem.branches[b]
        near, far, on = work.nodes[data.near.node], work.nodes[data.far.node], switch.on
        c, s = on * (near.real * far.real + near.imag * far.imag), on * (near.imag * far.real - near.real * far.imag)
        w_near, w_far = near.x.v * near.x.v, far.x.v * far.x.v
        n, f = flow_terms(data.near, near.x, (on * w_near, c, s)), flow_terms(data.far, far.x, (on * w_far, c, -s))

        at_near, at_far = _hard(data, w_near), _hard(data, w_far)
        h_near, h_far = beyond(n, switch.per_near, at_near), beyond(f, switch.per_far, at_far)
        h, was_awake = larger(h_near, h_far), switch.awake
        awake = switch.awake = select(h > move.dormant_below, 1.0, was_awake)
        primal, n_awake = larger(h, primal), n_awake + awake
        # Without the curvature of its rating's barrier, nothing would hold back the flow of a stiff branch.
        in_its_place = (1 - awake) * switch.per_near * (n.mutual_p * n.mutual_p + n.mutual_q * n.mutual_q)
        spring = DORMANT_CURVATURE * move.barrier * in_its_place
        _scatter(problem, work, data, n, f, spring + stiffening(control.shift, n.t + f.t, n.a - f.a))
        # Added afterwards, the zeros of a dormant lane change none of its digits, whatever the other lanes hold.
        if in_any_lane(awake > 0):
            branch, own = work.branches[b], _waking(move, was_awake)
            of_near, near_gap = rating_terms(n, branch.near, h_near, at_near, awake, own)
            of_far, far_gap = rating_terms(f, branch.far, h_far, at_far, awake, own)
            _add_ratings(problem, work, data, of_near, of_far, control.shift)
            gap += near_gap + far_gap
        longest = larger(larger(on * abs(near.step.u - far.step.u), abs(near.step.v - far.step.v)), longest)
    control.gap, control.primal = gap, primal
    control.dormant += 2 * (len(work.branches) - n_awake)
    control.length = select(move.primal > 0, move.primal * longest, control.length)


@inlined
def _waking(move: Move, was_awake: Real) -> Move:
    """A rating that wakes starts as all limits do in a fresh lane, but at the barrier that has been reached."""
    starts, floor = larger(1 - was_awake, move.fresh), select(move.fresh > 0, move.floor, WAKING_FLOOR)
    return Move(move.primal, move.dual, starts, in_any_lane(starts > 0), move.barrier, floor, *move[6:])


@inlined
def _scatter(problem: Problem, work: Work, data: Record, n: Terms, f: Terms, spring: Real) -> None:
    """Add the terms of the near and the far end to the residuals and the blocks."""
    angle, by_near, by_far, zero = n.aa + f.aa + spring, n.ao - f.at, n.at - f.ao, 0.0 * spring
    work.nodes[data.near.node].residual.all += quad(n.a - f.a, n.o + f.t, n.p, n.q)
    work.nodes[data.far.node].residual.all += quad(f.a - n.a, f.o + n.t, f.p, f.q)
    _add_diagonal(diagonal(problem, work, data.near.node), n, angle, by_near, n.oo + f.tt + spring)
    _add_diagonal(diagonal(problem, work, data.far.node), f, angle, -by_far, f.oo + n.tt + spring)
    block = work.blocks[data.block]
    by_va = quad(-angle, -by_near, n.mutual_q, -n.mutual_p)
    by_vm = quad(by_far, n.ot + f.ot - spring, n.mutual_p, n.mutual_q)
    by_p, by_q = quad(f.mutual_q, f.mutual_p, zero, zero), quad(-f.mutual_p, f.mutual_q, zero, zero)
    if not data.is_first:
        by_va, by_vm, by_p, by_q = by_va + block.u.all, by_vm + block.v.all, by_p + block.p.all, by_q + block.q.all
    block.u.all, block.v.all, block.p.all, block.q.all = by_va, by_vm, by_p, by_q


@inlined
def _add_ratings(problem: Problem, work: Work, data: Record, n: Terms, f: Terms, shift: Real) -> None:
    spring, block, zero = stiffening(shift, n.t + f.t, n.a - f.a), work.blocks[data.block], 0.0 * shift
    angle, by_near, by_far = n.aa + f.aa + spring, n.ao - f.at, n.at - f.ao
    work.nodes[data.near.node].residual.all += quad(n.a - f.a, n.o + f.t, zero, zero)
    work.nodes[data.far.node].residual.all += quad(f.a - n.a, f.o + n.t, zero, zero)
    add_corner(diagonal(problem, work, data.near.node), angle, by_near, n.oo + f.tt + spring)
    add_corner(diagonal(problem, work, data.far.node), angle, -by_far, f.oo + n.tt + spring)
    block.u.all -= quad(angle, by_near, zero, zero)
    block.v.all += quad(by_far, n.ot + f.ot - spring, zero, zero)


@inlined
def add_corner(block: Record, uu: Real, uv: Real, vv: Real) -> None:
    block.u.all += quad(uu, uv, 0.0, 0.0)
    block.v.all += quad(0.0, vv, 0.0, 0.0)


@inlined
def stiffening(shift: Real, along: Real, across: Real) -> Real:
    """Negative prices make losses a gain, and the Hessian concave.

    The shift stiffens such branches most, where one on the diagonal alone would hold back the whole grid.
    """
    return shift * (50 * larger(along, 0.0) + 10 * abs(across))


@inlined
def _add_diagonal(block: Record, end: Terms, aa: Real, ao: Real, oo: Real) -> None:
    block.u.all += quad(aa, ao, -end.mutual_q, end.mutual_p)
    block.v.all += quad(0.0, oo, end.p_by_own, end.q_by_own)


@inlined
def _hard(data: Record, at_bus: Real) -> tuple[Real, float, float]:
    return data.limits_current * at_bus, 1 - data.limits_current, 1.0


@inlined
def flow_terms(data: Record, prices: Record, lifted: tuple) -> Terms:
    """`lifted` is |V|² and the two parts of V·conj(V′), all 0 if the branch is off."""
    w, c, s = lifted
    own_p, own_q = data.own_p * w, data.own_q * w
    mutual_p, mutual_q = data.mutual_p * c - data.mutual_q * s, data.mutual_q * c + data.mutual_p * s
    p, q = own_p + mutual_p, own_q + mutual_q
    along, across = prices.p * mutual_p + prices.q * mutual_q, prices.q * mutual_p - prices.p * mutual_q
    own = 2 * (prices.p * own_p + prices.q * own_q)
    return Terms(
        p, q, mutual_p, mutual_q, p + own_p, q + own_q, across, own + along, along,
        -along, across, across, own, along, 0.0 * w,
    )  # fmt: skip


@inlined
def beyond(t: Terms, per_rating: Real, allowed: tuple) -> Real:
    """The rating h = |S|² / rating² - 1, with the bus's |V|² in place of the 1 if it limits the current.

    `allowed` is that term, as the part that grows with |V|² and the part that does not, and then a factor on |S|².
    """
    return (t.p * t.p + t.q * t.q) * (per_rating * allowed[2]) - (allowed[0] + allowed[1])


@inlined
def rating_terms(t: Terms, end: Record, h: Real, allowed: tuple, awake: Real, move: Move) -> tuple[Terms, Real]:
    """Advance the rating of a flow `t`. Return what condensing it adds, and its s·z: both 0 unless it is `awake`."""
    z, weight, product = advance(end.limit, h, move)
    z, weight, twice = awake * z, awake * weight, 2 * end.per_rating * allowed[2]
    end.limit.z, end.limit.inverse = z, awake * end.limit.inverse
    slope_p, slope_q = twice * t.p, twice * t.q
    by_angle = end.by_angle = slope_q * t.mutual_p - slope_p * t.mutual_q
    by_own = end.by_own = slope_p * t.p_by_own + slope_q * t.q_by_own - 2 * allowed[0]
    by_other = end.by_other = slope_p * t.mutual_p + slope_q * t.mutual_q

    along, across, own, bend = z * by_other, z * by_angle, z * by_own, z * twice
    round_ = bend * (t.mutual_p * t.mutual_p + t.mutual_q * t.mutual_q)
    weighted_angle, weighted_own = weight * by_angle, weight * by_own
    return Terms(
        t.p, t.q, t.mutual_p, t.mutual_q, t.p_by_own, t.q_by_own, across, own, along,
        round_ - along + weighted_angle * by_angle,
        across + bend * (t.mutual_p * t.q_by_own - t.mutual_q * t.p_by_own) + weighted_angle * by_own,
        across + weighted_angle * by_other,
        own - along + bend * (t.p_by_own * t.p_by_own + t.q_by_own * t.q_by_own) + weighted_own * by_own,
        along + bend * (t.mutual_p * t.p_by_own + t.mutual_q * t.q_by_own) + weighted_own * by_other,
        round_ + weight * by_other * by_other,
    ), awake * product  # fmt: skip


@inlined
def push_branches(problem: Problem, work: Work, aim: Aim) -> None:
    for b in range(len(work.branches)):
        if in_any_lane(work.switches[b].awake > 0):
            branch, data = work.branches[b], problem.branches[b]
            near, far = work.nodes[data.near.node].step, work.nodes[data.far.node].step
            at_near, at_far = push(branch.near.limit, aim), push(branch.far.limit, aim)
            by_angle = at_near * branch.near.by_angle - at_far * branch.far.by_angle
            near.u -= by_angle
            far.u += by_angle
            near.v -= at_near * branch.near.by_own + at_far * branch.far.by_other
            far.v -= at_far * branch.far.by_own + at_near * branch.near.by_other


@inlined
def follow_branches(problem: Problem, work: Work, aim: Aim, reach: Reach) -> Reach:
    for b in range(len(work.branches)):
        if in_any_lane(work.switches[b].awake > 0):
            branch, data = work.branches[b], problem.branches[b]
            near, far = work.nodes[data.near.node].step, work.nodes[data.far.node].step
            turn = near.u - far.u
            at_near = branch.near.by_angle * turn + branch.near.by_own * near.v + branch.near.by_other * far.v
            at_far = branch.far.by_own * far.v + branch.far.by_other * near.v - branch.far.by_angle * turn
            reach = follow(branch.far.limit, at_far, aim, follow(branch.near.limit, at_near, aim, reach))
    return reach
