"""Branch ends taken one at a time: those of a branch whose tap or shift is set or whose rating is soft, and each flow
that a row limits.

The voltage behind a tap is V_from·v·exp(-j·u), with the u and v of the branch's own node. So the derivatives in those
are those in the from end's angle and magnitude, but for what a limit on current owes to the bus's own voltage.
"""

from __future__ import annotations

from opfnet.kernel.lanes import Real, inlined, larger, quad
from opfnet.kernel.limits import Aim, Move, Reach, follow, push
from opfnet.kernel.memory import Record, Work
from opfnet.kernel.nodes import couple, diagonal
from opfnet.kernel.problem import Problem
from opfnet.methods.ac.branches import Terms, add_corner, beyond, flow_terms, rating_terms, stiffening


@inlined
def assemble_ends(problem: Problem, work: Work, move: Move) -> None:
    control = work.control[0]
    for k in range(len(work.ends)):
        end, data = work.ends[k], problem.ends[k]
        own, prices = work.nodes[data.end.node], work.nodes[data.priced].x
        stretch = work.nodes[data.stretch].x.v if data.is_soft else 1.0 + 0.0 * own.x.v
        of_current = data.limits_current * (own.x.v * own.x.v)
        allowed = of_current * stretch, (1 - data.limits_current) * stretch, 1 / stretch
        t = flow_terms(data.end, prices, _lifted(work, data, end.on))
        h = beyond(t, end.rating.per_rating, allowed)
        more, product = rating_terms(t, end.rating, h, allowed, 1.0, move)
        t = _together(t, more)
        control.gap, control.primal = control.gap + product, larger(h, control.primal)
        spring = stiffening(control.shift, t.t, t.a)
        _add_buses(problem, work, data, t, spring)
        if data.is_controlled:
            _add_control(problem, work, end, data, t, spring, 2 * allowed[0])
        if data.is_soft:
            _add_stretch(problem, work, end, data, allowed)


@inlined
def _together(t: Terms, more: Terms) -> Terms:
    return Terms(
        t.p, t.q, t.mutual_p, t.mutual_q, t.p_by_own, t.q_by_own, t.a + more.a, t.o + more.o, t.t + more.t,
        t.aa + more.aa, t.ao + more.ao, t.at + more.at, t.oo + more.oo, t.ot + more.ot, t.tt + more.tt,
    )  # fmt: skip


@inlined
def _lifted(work: Work, data: Record, on: Real) -> tuple[Real, Real, Real]:
    own, other = work.nodes[data.end.node], work.nodes[data.other]
    w = on * own.x.v * own.x.v
    c, s = on * (own.real * other.real + own.imag * other.imag), on * (own.imag * other.real - own.real * other.imag)
    if data.is_controlled:
        node = work.nodes[data.control]
        imag = _shift_sign(data) * node.imag
        c, s = c * node.real - s * imag, s * node.real + c * imag
        if data.is_from:
            w = w * node.x.v * node.x.v
    return w, c, s


@inlined
def _shift_sign(data: Record) -> float:
    """How the shift enters the angle from this end to the other."""
    return -1.0 if data.is_from else 1.0


@inlined
def _add_buses(problem: Problem, work: Work, data: Record, t: Terms, spring: Real) -> None:
    own, other, priced = work.nodes[data.end.node], work.nodes[data.other], work.nodes[data.priced]
    zero, aa, q = 0.0 * spring, t.aa + spring, data.feeds_q
    own.residual.all += quad(t.a, t.o, zero, zero)
    other.residual.all += quad(-t.a, t.t, zero, zero)
    priced.residual.all += quad(zero, zero, t.p, q * t.q)
    add_corner(diagonal(problem, work, data.end.node), aa, t.ao, t.oo + spring)
    add_corner(diagonal(problem, work, data.other), aa, -t.at, t.tt + spring)
    couple(work, data.own_other, (-aa, -t.ao, zero, zero), (t.at, t.ot - spring, zero, zero))
    couple(work, data.priced_own, (zero, zero, -t.mutual_q, q * t.mutual_p), (zero, zero, t.p_by_own, q * t.q_by_own))
    couple(work, data.priced_other, (zero, zero, t.mutual_q, -q * t.mutual_p), (zero, zero, t.mutual_p, q * t.mutual_q))


@inlined
def _add_control(problem: Problem, work: Work, end: Record, data: Record, t: Terms, spring: Real, owed: Real) -> None:
    """`owed` is the derivative of a current limit's allowance in the bus's magnitude. The tap's column is k.

    The tap and the magnitude enter as a product, whose own mixed derivative is the gradient in the tap. That is left
    out: it makes the Hessian indefinite far from an optimum, and at one it is 0 or the tap is at a limit.
    """
    rating, zero, sign, aa, q = end.rating, 0.0 * spring, _shift_sign(data), t.aa + spring, data.feeds_q
    if data.is_from:
        z, weighted = rating.limit.z * owed, rating.limit.z * rating.limit.inverse * owed
        k, end.by_tap, p_by_tap, q_by_tap = t.o + z, rating.by_own + owed, t.p_by_own, t.q_by_own
        ka, kt = t.ao + weighted * rating.by_angle, t.ot - spring + weighted * rating.by_other
        ko = t.oo + spring + z + weighted * rating.by_own
        kk = ko + weighted * end.by_tap
    else:
        k, end.by_tap, p_by_tap, q_by_tap = t.t, rating.by_other, t.mutual_p, t.mutual_q
        ka, ko, kk = t.at, t.ot - spring, t.tt + spring
        kt = kk
    work.nodes[data.control].residual.all += quad(sign * t.a, k, zero, zero)
    add_corner(diagonal(problem, work, data.control), aa, sign * ka, kk)
    couple(work, data.own_control, (sign * aa, sign * t.ao, zero, zero), (ka, ko, zero, zero))
    couple(work, data.other_control, (-sign * aa, sign * t.at, zero, zero), (-ka, kt, zero, zero))
    by_shift = zero, zero, -sign * t.mutual_q, sign * q * t.mutual_p
    couple(work, data.priced_control, by_shift, (zero, zero, p_by_tap, q * q_by_tap))


@inlined
def _add_stretch(problem: Problem, work: Work, end: Record, data: Record, allowed: tuple) -> None:
    """A soft rating is multiplied by the v of a node that costs money. As |S|² / (rating²·v) - v <= 0 it is convex."""
    rating, z, whole = end.rating, end.rating.limit.z, allowed[0] + allowed[1]
    slope = end.by_stretch = -rating.limit.h - 2 * whole
    weighted, zero = z * rating.limit.inverse * slope - z, 0.0 * z
    nothing, by_angle = (zero, zero, zero, zero), weighted * rating.by_angle
    work.nodes[data.stretch].residual.v += z * slope
    diagonal(problem, work, data.stretch).v.v += (weighted + z) * slope + 2 * z * (rating.limit.h + whole)
    couple(work, data.own_stretch, nothing, (by_angle, weighted * rating.by_own - 4 * z * allowed[0], zero, zero))
    couple(work, data.other_stretch, nothing, (-by_angle, weighted * rating.by_other, zero, zero))
    if data.is_controlled:
        couple(work, data.control_stretch, nothing, (_shift_sign(data) * by_angle, weighted * end.by_tap, zero, zero))


@inlined
def push_ends(problem: Problem, work: Work, aim: Aim) -> None:
    for k in range(len(work.ends)):
        end, data = work.ends[k], problem.ends[k]
        rating, own, other = end.rating, work.nodes[data.end.node].step, work.nodes[data.other].step
        pushed = push(rating.limit, aim)
        own.u, own.v = own.u - pushed * rating.by_angle, own.v - pushed * rating.by_own
        other.u, other.v = other.u + pushed * rating.by_angle, other.v - pushed * rating.by_other
        if data.is_controlled:
            step = work.nodes[data.control].step
            step.u, step.v = step.u - _shift_sign(data) * pushed * rating.by_angle, step.v - pushed * end.by_tap
        if data.is_soft:
            work.nodes[data.stretch].step.v -= pushed * end.by_stretch


@inlined
def follow_ends(problem: Problem, work: Work, aim: Aim, reach: Reach) -> Reach:
    for k in range(len(work.ends)):
        end, data = work.ends[k], problem.ends[k]
        rating, own, other = end.rating, work.nodes[data.end.node].step, work.nodes[data.other].step
        change = rating.by_angle * (own.u - other.u) + rating.by_own * own.v + rating.by_other * other.v
        if data.is_controlled:
            step = work.nodes[data.control].step
            change += _shift_sign(data) * rating.by_angle * step.u + end.by_tap * step.v
        if data.is_soft:
            change += end.by_stretch * work.nodes[data.stretch].step.v
        reach = follow(rating.limit, change, aim, reach)
    return reach
