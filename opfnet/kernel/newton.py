"""The two passes of an iteration: the KKT matrix at the next iterate, and a Newton step with its factors."""

from __future__ import annotations

import math

from opfnet.kernel.lanes import inlined, larger, quad, select
from opfnet.kernel.limits import Aim, Move
from opfnet.kernel.memory import Work
from opfnet.kernel.nodes import assemble_nodes, follow_nodes, measure_nodes, push_nodes
from opfnet.kernel.packs import pack_blocks, pack_steps, unpack_steps
from opfnet.kernel.problem import Problem, Settings, assemble_terms, follow_terms, push_terms, solve
from opfnet.kernel.units import assemble_units, couple_units, follow_units, push_units


@inlined
def assemble(problem: Problem, settings: Settings, work: Work, any_fresh: bool) -> None:
    """Take the last step, build the residuals and the matrix, and leave the iterate's measures in the control."""
    control = work.control[0]
    steps = control.primal_step, control.dual_step
    barrier = control.barrier = select(control.fresh > 0, settings.barrier, control.barrier)
    zero = 0.0 * control.fresh
    move = Move(*steps, control.fresh, any_fresh, barrier, settings.floor, settings.least_kept, settings.dormant_below)
    control.curb, control.is_elastic = zero - settings.curb, zero + (1.0 if settings.elastic_price < math.inf else 0.0)
    control.gap = control.primal = control.dual = control.turnover = control.dormant = zero
    for index in problem.graph.schedule.fill:
        block = work.blocks[index]
        block.u.all = block.v.all = block.p.all = block.q.all = quad(zero, zero, zero, zero)
    assemble_nodes(problem, settings, work, move)
    assemble_units(problem, work, move)
    assemble_terms(problem, work, move)
    pack_blocks(problem, work)
    couple_units(problem, work)
    measure_nodes(problem, work)


@inlined
def newton_step(problem: Problem, work: Work) -> None:
    """Step towards the control's `target`. Leave there the longest step lengths, and the gap that they would give."""
    control = work.control[0]
    aim = Aim(control.target, control.damping, control.curb)
    push_nodes(problem, work, aim)
    push_units(problem, work, aim)
    push_terms(problem, work, aim)
    pack_steps(problem, work)
    solve(problem, work)
    unpack_steps(problem, work)
    reach = follow_units(problem, work, aim, follow_nodes(problem, work, aim, 0.0 * control.fresh))
    reach = follow_terms(problem, work, aim, reach)
    control.primal_step, control.dual_step = 1 / reach.primal, 1 / reach.dual
    primal, dual = 1 / larger(reach.primal, 1.0), 1 / larger(reach.dual, 1.0)
    control.affine = control.gap + primal * reach.z_ds + dual * (reach.s_dz + primal * reach.ds_dz)
