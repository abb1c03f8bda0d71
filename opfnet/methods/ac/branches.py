"""The terms of branches whose tap and shift are fixed, which are most of the work.

The unknown for a magnitude is its relative change, dvm / vm, which makes every derivative of a flow a term of the flow.
"""

from __future__ import annotations

from typing import NamedTuple

from opfnet.kernel.lanes import Real, inlined, larger, quad
from opfnet.kernel.limits import Aim, Move, Reach, advance, follow, push
from opfnet.kernel.memory import Record, Work
from opfnet.kernel.nodes import diagonal
from opfnet.kernel.problem import Problem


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
    aa: Real  #: its Hessian, with the rating condensed
    ao: Real
    at: Real
    oo: Real
    ot: Real
    tt: Real
    h: Real  #: the rating
    product: Real


@inlined
def assemble_branches(problem: Problem, work: Work, move: Move) -> None:
    control = work.control[0]
    gap, primal, zero = control.gap, control.primal, 0.0 * move.fresh
    for b in range(len(work.branches)):
        branch, data = work.branches[b], problem.branches[b]
        near, far = work.nodes[data.near.node], work.nodes[data.far.node]
        c = branch.on * (near.real * far.real + near.imag * far.imag)
        s = branch.on * (near.imag * far.real - near.real * far.imag)
        w_near, w_far = near.x.v * near.x.v, far.x.v * far.x.v
        n = end_terms(branch.near, data.near, near.x, (branch.on * w_near, c, s), _hard(data, w_near), move)
        f = end_terms(branch.far, data.far, far.x, (branch.on * w_far, c, -s), _hard(data, w_far), move)
        gap += n.product + f.product
        primal = larger(larger(n.h, f.h), primal)

        spring = stiffening(control.shift, n.t + f.t, n.a - f.a)
        angle, by_near, by_far = n.aa + f.aa + spring, n.ao - f.at, n.at - f.ao
        near.residual.all += quad(n.a - f.a, n.o + f.t, n.p, n.q)
        far.residual.all += quad(f.a - n.a, f.o + n.t, f.p, f.q)
        _add_diagonal(diagonal(problem, work, data.near.node), n, angle, by_near, n.oo + f.tt + spring)
        _add_diagonal(diagonal(problem, work, data.far.node), f, angle, -by_far, f.oo + n.tt + spring)
        block = work.blocks[data.block]
        by_va, by_vm = (
            quad(-angle, -by_near, n.mutual_q, -n.mutual_p),
            quad(by_far, n.ot + f.ot - spring, n.mutual_p, n.mutual_q),
        )
        by_p, by_q = quad(f.mutual_q, f.mutual_p, zero, zero), quad(-f.mutual_p, f.mutual_q, zero, zero)
        if not data.is_first:
            by_va, by_vm, by_p, by_q = (
                by_va + block.u.all,
                by_vm + block.v.all,
                by_p + block.p.all,
                by_q + block.q.all,
            )
        block.u.all, block.v.all, block.p.all, block.q.all = by_va, by_vm, by_p, by_q
    control.gap, control.primal = gap, primal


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
def end_terms(end: Record, data: Record, prices: Record, lifted: tuple, allowed: tuple, move: Move) -> Terms:
    """`lifted` is |V|² and the two parts of V·conj(V′), all 0 if the branch is off.

    The rating is h = |S|² / rating² - 1, with the bus's |V|² in place of the 1 if it limits the current.
    `allowed` is that term, as the part that grows with |V|² and the part that does not, and then a factor on |S|².
    """
    w, c, s = lifted
    own_p, own_q = data.own_p * w, data.own_q * w
    mutual_p, mutual_q = data.mutual_p * c - data.mutual_q * s, data.mutual_q * c + data.mutual_p * s
    p, q = own_p + mutual_p, own_q + mutual_q
    p_by_own, q_by_own = p + own_p, q + own_q

    allowance, per_rating = allowed[0], end.per_rating * allowed[2]
    h = (p * p + q * q) * per_rating - allowance - allowed[1]
    z, weight, product = advance(end.limit, h, move)
    slope_p, slope_q = 2 * per_rating * p, 2 * per_rating * q
    by_angle = end.by_angle = slope_q * mutual_p - slope_p * mutual_q
    by_own = end.by_own = slope_p * p_by_own + slope_q * q_by_own - 2 * allowance
    by_other = end.by_other = slope_p * mutual_p + slope_q * mutual_q

    value_p, value_q = prices.p + z * slope_p, prices.q + z * slope_q
    along, across = value_p * mutual_p + value_q * mutual_q, value_q * mutual_p - value_p * mutual_q
    own = 2 * (value_p * own_p + value_q * own_q - z * allowance)
    bend = 2 * per_rating * z
    round_ = bend * (mutual_p * mutual_p + mutual_q * mutual_q)
    weighted_angle, weighted_own = weight * by_angle, weight * by_own
    return Terms(
        p, q, mutual_p, mutual_q, p_by_own, q_by_own, across, own + along, along,
        round_ - along + weighted_angle * by_angle,
        across + bend * (mutual_p * q_by_own - mutual_q * p_by_own) + weighted_angle * by_own,
        across + weighted_angle * by_other,
        own + bend * (p_by_own * p_by_own + q_by_own * q_by_own) + weighted_own * by_own,
        along + bend * (mutual_p * p_by_own + mutual_q * q_by_own) + weighted_own * by_other,
        round_ + weight * by_other * by_other,
        h, product,
    )  # fmt: skip


@inlined
def push_branches(problem: Problem, work: Work, aim: Aim) -> None:
    for b in range(len(work.branches)):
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
    control = work.control[0]
    moved = 0.0 * control.fresh
    for b in range(len(work.branches)):
        branch, data = work.branches[b], problem.branches[b]
        near, far = work.nodes[data.near.node].step, work.nodes[data.far.node].step
        turn = near.u - far.u
        at_near = branch.near.by_angle * turn + branch.near.by_own * near.v + branch.near.by_other * far.v
        at_far = branch.far.by_own * far.v + branch.far.by_other * near.v - branch.far.by_angle * turn
        reach = follow(branch.far.limit, at_far, aim, follow(branch.near.limit, at_near, aim, reach))
        moved = larger(larger(abs(turn) * branch.on, larger(abs(near.v), abs(far.v))), moved)
    control.length = moved
    return reach
