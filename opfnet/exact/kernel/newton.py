"""One Newton step with the factored matrix: right-hand side, solve, and what the step does to the limits."""

from __future__ import annotations

from opfnet.exact.kernel.factor import solve
from opfnet.exact.kernel.lanes import inlined, larger, largest, parts, quad, total
from opfnet.exact.kernel.limits import Aim, Reach, follow, push
from opfnet.exact.kernel.memory import Work
from opfnet.exact.kernel.model import Model


@inlined
def newton_step(model: Model, work: Work) -> None:
    """Step towards the control's `target`. Leave there the longest step lengths, and the gap that they would give."""
    control = work.control[0]
    aim = Aim(control.target, control.damping)
    _right_hand_side(model, work, aim)
    solve(model.schedule, work)
    reach = _follow_limits(model, work, aim)
    control.primal_step, control.dual_step = 1 / reach.primal, 1 / reach.dual
    primal, dual = 1 / larger(reach.primal, 1.0), 1 / larger(reach.dual, 1.0)
    control.affine = control.gap + primal * reach.z_ds + dual * (reach.s_dz + primal * reach.ds_dz)


@inlined
def _right_hand_side(model: Model, work: Work, aim: Aim) -> None:
    for i in range(len(work.buses)):
        bus = work.buses[i]
        short_p, short_q, excess_p, excess_q = parts(push(bus.elastic, aim))
        by_range = (push(bus.low, aim) - push(bus.high, aim)) * bus.x.vm
        bus.step.all = quad(0.0, by_range, short_p - excess_p, short_q - excess_q) - bus.residual.all
    for j in range(len(work.units)):
        unit, data = work.units[j], model.units[j]
        step = unit.step = (push(unit.low, aim) - push(unit.high, aim) - unit.residual) * unit.inverse
        work.buses[data.bus].step.p += data.p * step
        work.buses[data.bus].step.q += unit.q * step
        if data.share != 0:
            work.buses[data.other].step.p += data.share * step
    for b in range(len(work.branches)):
        branch, data = work.branches[b], model.branches[b]
        near, far = work.buses[data.near.bus].step, work.buses[data.far.bus].step
        at_near, at_far = push(branch.near.limit, aim), push(branch.far.limit, aim)
        by_angle = at_near * branch.near.by_angle - at_far * branch.far.by_angle
        near.va -= by_angle
        far.va += by_angle
        near.vm -= at_near * branch.near.by_own + at_far * branch.far.by_other
        far.vm -= at_far * branch.far.by_own + at_near * branch.near.by_other
    for k in range(len(work.angles)):
        angle, data = work.angles[k], model.angles[k]
        by_angle = angle.on * (push(angle.high, aim) - push(angle.low, aim))
        work.buses[data.near].step.va -= by_angle
        work.buses[data.far].step.va += by_angle


@inlined
def _follow_limits(model: Model, work: Work, aim: Aim) -> Reach:
    control = work.control[0]
    zero = moved = 0.0 * control.fresh
    zeros = quad(zero, zero, zero, zero)
    reach, elastic = Reach(zero + 0.5, zero + 0.5, zero, zero, zero), Reach(zeros, zeros, zeros, zeros, zeros)
    for i in range(len(work.buses)):
        bus = work.buses[i]
        change = bus.step.vm * bus.x.vm
        reach = follow(bus.high, change, aim, follow(bus.low, -change, aim, reach))
        elastic = follow(bus.elastic, quad(bus.step.p, bus.step.q, -bus.step.p, -bus.step.q), aim, elastic)
    for j in range(len(work.units)):
        unit, data = work.units[j], model.units[j]
        earned = data.p * work.buses[data.bus].step.p + unit.q * work.buses[data.bus].step.q
        if data.share != 0:
            earned += data.share * work.buses[data.other].step.p
        change = unit.step = unit.step + earned * unit.inverse
        reach = follow(unit.high, change, aim, follow(unit.low, -change, aim, reach))
    for b in range(len(work.branches)):
        branch, data = work.branches[b], model.branches[b]
        near, far = work.buses[data.near.bus].step, work.buses[data.far.bus].step
        turn = near.va - far.va
        at_near = branch.near.by_angle * turn + branch.near.by_own * near.vm + branch.near.by_other * far.vm
        at_far = branch.far.by_own * far.vm + branch.far.by_other * near.vm - branch.far.by_angle * turn
        reach = follow(branch.far.limit, at_far, aim, follow(branch.near.limit, at_near, aim, reach))
        moved = larger(larger(abs(turn) * branch.on, larger(abs(near.vm), abs(far.vm))), moved)
    for k in range(len(work.angles)):
        angle, data = work.angles[k], model.angles[k]
        change = angle.on * (work.buses[data.near].step.va - work.buses[data.far].step.va)
        reach = follow(angle.high, change, aim, follow(angle.low, -change, aim, reach))
    control.length = moved
    # The elastic limits are on prices, so their slacks are dual and their duals primal.
    return Reach(
        larger(largest(elastic.dual), reach.primal),
        larger(largest(elastic.primal), reach.dual),
        reach.z_ds + total(elastic.s_dz),
        reach.s_dz + total(elastic.z_ds),
        reach.ds_dz + total(elastic.ds_dz),
    )
