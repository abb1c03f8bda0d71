"""The terms of a pair of buses in a convex model, with the pair's own variables condensed into the buses' blocks.

A pair's flows are linear in four local variables, which a Quad holds in this order: the swing Δ, the relative changes
of w at the near and the far end, and the drop ξ. With u = w / w₀,

    c + js = (c₀ + j·s₀)·((u_near + u_far - ξ) / 2 + jΔ)

In an approximation Δ is the change of the angle across the pair. In a relaxation it is a variable of the pair's own.
"""

from __future__ import annotations

from typing import NamedTuple

from opfnet.kernel.lanes import Quad, Real, inlined, larger, parts, quad, total
from opfnet.kernel.limits import Aim, Move, Reach, advance, follow, push
from opfnet.kernel.memory import Record, Work
from opfnet.kernel.nodes import diagonal
from opfnet.kernel.problem import Problem

#: For each p.u. of admittance squared, on the diagonal of a pair's variable. It caps what condensing adds.
STIFFNESS = 1e-7


class Local(NamedTuple):
    """The gradient of the Lagrangian, and the columns of its Hessian with the limits condensed."""

    gradient: Quad
    swing: Quad
    near: Quad
    far: Quad
    drop: Quad


class Lifted(NamedTuple):
    """w at one end, and c + js from that end to the other, with their gradients."""

    w: Real
    c: Real
    s: Real
    by_w: Quad
    by_c: Quad
    by_s: Quad


class Flow(NamedTuple):
    p: Real
    q: Real
    by_p: Quad
    by_q: Quad


@inlined
def swing_of(problem: Problem, pair: Record, near: Record, far: Record) -> Real:
    return pair.swing + problem.turns * (near.x.u - far.x.u - pair.angle)


@inlined
def lift(problem: Problem, pair: Record, near: Record, far: Record) -> tuple[Lifted, Lifted]:
    """As seen from the near end, and from the far one."""
    u_near, u_far, zero = near.x.v * near.per_base, far.x.v * far.per_base, 0.0 * pair.on
    real, swing = 0.5 * (u_near + u_far - pair.drop), swing_of(problem, pair, near, far)
    by_real, by_swing = quad(zero, 0.5 * u_near, 0.5 * u_far, -0.5), quad(1.0, zero, zero, zero)
    c, s = pair.c * real - pair.s * swing, pair.s * real + pair.c * swing
    by_c, by_s = pair.c * by_real - pair.s * by_swing, pair.s * by_real + pair.c * by_swing
    return (
        Lifted(near.x.v, c, s, quad(zero, near.x.v, zero, zero), by_c, by_s),
        Lifted(far.x.v, c, -s, quad(zero, zero, far.x.v, zero), by_c, -by_s),
    )


@inlined
def flow_of(data: Record, at: Lifted, on: Real) -> Flow:
    own_p, own_q, mutual_p, mutual_q = on * data.own_p, on * data.own_q, on * data.mutual_p, on * data.mutual_q
    return Flow(
        own_p * at.w + mutual_p * at.c - mutual_q * at.s,
        own_q * at.w + mutual_q * at.c + mutual_p * at.s,
        own_p * at.by_w + mutual_p * at.by_c - mutual_q * at.by_s,
        own_q * at.by_w + mutual_q * at.by_c + mutual_p * at.by_s,
    )


@inlined
def _bent(local: Local, pull: Quad, weight: Real, direction: Quad) -> Local:
    """Add `pull` to the gradient, and weight·direction·directionᵀ to the Hessian."""
    a, b, c, d = parts(weight * direction)
    return Local(
        local.gradient + pull,
        local.swing + a * direction,
        local.near + b * direction,
        local.far + c * direction,
        local.drop + d * direction,
    )


@inlined
def _limit(control: Record, local: Local, limit: Record, h: Real, slope: Quad, move: Move) -> tuple[Local, Real]:
    """Advance and condense a limit. Also return its dual."""
    z, weight, product = advance(limit, h, move)
    control.gap, control.primal = control.gap + product, larger(h, control.primal)
    return _bent(local, z * slope, weight, slope), z


@inlined
def assemble_pairs(problem: Problem, work: Work, move: Move) -> None:
    control = work.control[0]
    zero = 0.0 * move.fresh
    zeros = quad(zero, zero, zero, zero)
    for k in range(len(work.pairs)):
        pair, data = work.pairs[k], problem.pairs[k]
        near, far = work.nodes[data.near], work.nodes[data.far]
        pair.drop += move.primal * pair.drop_step
        pair.swing += move.primal * pair.swing_step
        from_near, from_far = lift(problem, pair, near, far)
        local = _cone(problem, control, pair, data, near, far, move, Local(zeros, zeros, zeros, zeros, zeros))
        into_near = into_far = Flow(zero, zero, zeros, zeros)
        for b in range(data.first_branch, data.last_branch):
            branch, given = work.branches[b], problem.branches[b]
            flow = flow_of(given.near, from_near, branch.on)
            local = _rating(control, local, branch.near, given.limits_current, from_near, flow, move)
            into_near = _sum(into_near, flow)
            flow = flow_of(given.far, from_far, branch.on)
            local = _rating(control, local, branch.far, given.limits_current, from_far, flow, move)
            into_far = _sum(into_far, flow)
        for c in range(data.first_cut, data.last_cut):
            cut = problem.cuts[c]
            value = cut.swing * pair.swing + cut.near * near.x.v + cut.far * far.x.v + cut.drop * pair.drop
            h = pair.on * (value + cut.constant + 1) - 1
            local, _ = _limit(control, local, work.cuts[c], h, _cut_slope(cut, pair, near, far), move)
        _scatter(problem, work, pair, data, local, into_near, into_far)


@inlined
def _sum(a: Flow, b: Flow) -> Flow:
    return Flow(a.p + b.p, a.q + b.q, a.by_p + b.by_p, a.by_q + b.by_q)


@inlined
def _cut_slope(cut: Record, pair: Record, near: Record, far: Record) -> Quad:
    return pair.on * quad(cut.swing, cut.near * near.x.v, cut.far * far.x.v, cut.drop)


@inlined
def _cone(
    problem: Problem, control: Record, pair: Record, data: Record, near: Record, far: Record, move: Move, local: Local
) -> Local:
    """The cone |z|² <= u_near·u_far is (Δ² + rise²) / mean <= ξ, which is smooth and convex, and the penalty on ξ.

    Here rise = (u_near - u_far) / 2 and mean = (u_near + u_far) / 2 - ξ / 4. Without drops, Δ² + rise² is penalised.
    """
    u_near, u_far, zero, drops = near.x.v * near.per_base, far.x.v * far.per_base, 0.0 * pair.on, problem.drops
    swing, rise = swing_of(problem, pair, near, far), 0.5 * (u_near - u_far)
    per_mean = 1 / larger(drops * (0.5 * (u_near + u_far) - 0.25 * pair.drop - 1) + 1, 0.01)
    by_mean, by_drop = drops * quad(zero, 0.5 * u_near, 0.5 * u_far, -0.25), quad(zero, zero, zero, 1.0)
    by_swing, by_rise = quad(1.0, zero, zero, zero), quad(zero, 0.5 * u_near, -0.5 * u_far, zero)
    swing, rise = swing * per_mean, rise * per_mean
    by_square = 2 * (swing * by_swing + rise * by_rise) - (swing * swing + rise * rise) * by_mean
    square, holds = (swing * swing + rise * rise) / per_mean, drops * pair.on

    slope = pair.slope.all = holds * data.scale * (by_square - by_drop)
    local, z = _limit(control, local, pair.cone, holds * (data.scale * (square - pair.drop) + 1) - 1, slope, move)
    of_square = (1 - drops) * pair.weight
    bend = 2 * per_mean * (holds * data.scale * z + of_square)
    local = _bent(local, of_square * by_square, bend, by_swing - swing * by_mean)
    local = _bent(local, (pair.weight + 2 * pair.excess * pair.drop) * by_drop, bend, by_rise - rise * by_mean)
    return Local(local.gradient, local.swing, local.near, local.far, local.drop + 2 * pair.excess * by_drop)


@inlined
def _rating(
    control: Record, local: Local, end: Record, limits_current: float, at: Lifted, flow: Flow, move: Move
) -> Local:
    """h = |S|² / rating² - 1, with w in place of the 1 if it limits the current."""
    h = (flow.p * flow.p + flow.q * flow.q) * end.per_rating - limits_current * at.w - (1 - limits_current)
    slope = end.slope.all = 2 * end.per_rating * (flow.p * flow.by_p + flow.q * flow.by_q) - limits_current * at.by_w
    local, z = _limit(control, local, end.limit, h, slope, move)
    bend, nothing = 2 * end.per_rating * z, quad(0.0, 0.0, 0.0, 0.0)
    return _bent(_bent(local, nothing, bend, flow.by_p), nothing, bend, flow.by_q)


@inlined
def _scatter(problem: Problem, work: Work, pair: Record, data: Record, local: Local, n: Flow, f: Flow) -> None:
    """Add the pair to the residuals and blocks of its buses. A column (near, far) is what it holds for each bus."""
    control, near, far, turns = work.control[0], work.nodes[data.near], work.nodes[data.far], problem.turns
    priced = near.x.p * n.by_p + near.x.q * n.by_q + far.x.p * f.by_p + far.x.q * f.by_q
    g_swing, g_near, g_far, g_drop = parts(local.gradient + priced)
    near.residual.all += quad(turns * g_swing, g_near, n.p, n.q)
    far.residual.all += quad(-turns * g_swing, g_far, f.p, f.q)
    pair.drop_residual, pair.swing_residual = problem.drops * g_drop, (1 - turns) * g_swing
    control.dual = larger(larger(abs(pair.drop_residual), abs(pair.swing_residual)) * data.per_size, control.dual)

    ss, sn, sf, sd = parts(local.swing)
    _, nn, nf, nd = parts(local.near)
    _, _, ff, fd = parts(local.far)
    np_s, np_n, np_f, np_d = parts(n.by_p)
    nq_s, nq_n, nq_f, nq_d = parts(n.by_q)
    fp_s, fp_n, fp_f, fp_d = parts(f.by_p)
    fq_s, fq_n, fq_f, fq_d = parts(f.by_q)
    zero, t = 0.0 * ss, turns
    at_near, at_far, block = (
        diagonal(problem, work, data.near),
        diagonal(problem, work, data.far),
        work.blocks[data.block],
    )
    at_near.u.all += t * quad(ss, sn, np_s, nq_s)
    at_near.v.all += quad(zero, nn, np_n, nq_n)
    at_far.u.all += t * quad(ss, -sf, -fp_s, -fq_s)
    at_far.v.all += quad(zero, ff, fp_f, fq_f)
    block.u.all, block.v.all = -t * quad(ss, sn, np_s, nq_s), quad(t * sf, nf, np_f, nq_f)
    block.p.all, block.q.all = quad(t * fp_s, fp_n, zero, zero), quad(t * fq_s, fq_n, zero, zero)

    ridge = data.ridge + 0.02 * control.shift
    drop_near, drop_far = quad(t * sd, nd, np_d, nq_d), quad(-t * sd, fd, fp_d, fq_d)
    if problem.drops:
        pair.per_drop = 1 / (parts(local.drop)[3] + ridge)
        _condense(at_near, at_far, block, pair.of_drop, drop_near, drop_far, pair.per_drop)
    if not turns:
        share = pair.share = sd * pair.per_drop
        pair.per_swing = 1 / (larger(ss - share * sd, 0.0) + ridge)
        swing_near, swing_far = (
            quad(zero, sn, np_s, nq_s) - share * drop_near,
            quad(zero, sf, fp_s, fq_s) - share * drop_far,
        )
        _condense(at_near, at_far, block, pair.of_swing, swing_near, swing_far, pair.per_swing)


@inlined
def _condense(
    at_near: Record, at_far: Record, block: Record, kept: Record, near: Quad, far: Quad, inverse: Real
) -> None:
    """Eliminate a variable whose column is (near, far), and keep that column."""
    kept.near.all, kept.far.all = near, far
    _subtract(at_near, near, inverse * near)
    _subtract(at_far, far, inverse * far)
    _subtract(block, near, inverse * far)


@inlined
def _subtract(block: Record, rows: Quad, columns: Quad) -> None:
    u, v, p, q = parts(columns)
    block.u.all, block.v.all = block.u.all - u * rows, block.v.all - v * rows
    block.p.all, block.q.all = block.p.all - p * rows, block.q.all - q * rows


@inlined
def push_pairs(problem: Problem, work: Work, aim: Aim) -> None:
    """The steps of a pair's own variables are left as they would be if its buses did not move."""
    for k in range(len(work.pairs)):
        pair, data = work.pairs[k], problem.pairs[k]
        near, far = work.nodes[data.near], work.nodes[data.far]
        pushed = push(pair.cone, aim) * pair.slope.all
        for b in range(data.first_branch, data.last_branch):
            branch = work.branches[b]
            pushed += push(branch.near.limit, aim) * branch.near.slope.all
            pushed += push(branch.far.limit, aim) * branch.far.slope.all
        for c in range(data.first_cut, data.last_cut):
            pushed += push(work.cuts[c], aim) * _cut_slope(problem.cuts[c], pair, near, far)
        swing, at_near, at_far, drop = parts(pushed)
        zero, turn = 0.0 * swing, problem.turns * swing
        to_near, to_far = quad(turn, at_near, zero, zero), quad(-turn, at_far, zero, zero)
        drop += pair.drop_residual
        if problem.drops:
            step = pair.drop_step = -drop * pair.per_drop
            to_near, to_far = to_near + step * pair.of_drop.near.all, to_far + step * pair.of_drop.far.all
        if not problem.turns:
            step = pair.swing_step = (pair.share * drop - swing - pair.swing_residual) * pair.per_swing
            to_near, to_far = to_near + step * pair.of_swing.near.all, to_far + step * pair.of_swing.far.all
        near.step.all -= to_near
        far.step.all -= to_far


@inlined
def follow_pairs(problem: Problem, work: Work, aim: Aim, reach: Reach) -> Reach:
    for k in range(len(work.pairs)):
        pair, data = work.pairs[k], problem.pairs[k]
        near, far = work.nodes[data.near], work.nodes[data.far]
        swing = near.step.u - far.step.u
        if problem.drops:
            pair.drop_step -= pair.per_drop * _moved(pair.of_drop, near, far)
        if not problem.turns:
            swing = pair.swing_step = pair.swing_step - pair.per_swing * _moved(pair.of_swing, near, far)
            pair.drop_step -= pair.share * swing
        step = quad(swing, near.step.v, far.step.v, pair.drop_step)
        reach = follow(pair.cone, total(pair.slope.all * step), aim, reach)
        for b in range(data.first_branch, data.last_branch):
            branch = work.branches[b]
            reach = follow(branch.near.limit, total(branch.near.slope.all * step), aim, reach)
            reach = follow(branch.far.limit, total(branch.far.slope.all * step), aim, reach)
        for c in range(data.first_cut, data.last_cut):
            reach = follow(work.cuts[c], total(_cut_slope(problem.cuts[c], pair, near, far) * step), aim, reach)
    return reach


@inlined
def _moved(column: Record, near: Record, far: Record) -> Real:
    return total(column.near.all * near.step.all + column.far.all * far.step.all)
