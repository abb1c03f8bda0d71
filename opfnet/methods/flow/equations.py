"""The balances and their Jacobian, for all lanes at once.

The power into a branch is own·|V|² + m, with m = mutual·V·conj(V'). Turning V by an angle multiplies m by j, and
raising either magnitude by a share adds that share of m. So m, and its sum at a node, give the whole Jacobian.
"""

from __future__ import annotations

from opfnet.kernel.lanes import Real, cos_sin, inlined, larger, select
from opfnet.kernel.memory import Record
from opfnet.methods.flow.blocks import Square, entries, put
from opfnet.methods.flow.layout import HELD, Array, Grid, Work


@inlined
def _zero(work: Work) -> Real:
    scenario = work.progress[0].scenario
    return select(scenario > scenario, scenario, 0.0)


@inlined
def sum_own(grid: Grid, work: Work) -> None:
    """What each node draws for each |V|², with its branches as they are switched."""
    balances, zero = work.balances, _zero(work)
    for k in range(len(balances)):
        balances[k].own_p = zero + grid.nodes[k].shunt_p
        balances[k].own_q = grid.nodes[k].shunt_q - balances[k].switched
    for b in range(len(grid.branches)):
        branch, switch = grid.branches[b], work.switches[b]
        near, far = balances[branch.near], balances[branch.far]
        near.own_p += switch.near * branch.own_near_p
        near.own_q += switch.near * branch.own_near_q
        far.own_p += switch.far * branch.own_far_p
        far.own_q += switch.far * branch.own_far_q


@inlined
def _mutual(branch: Record, switch: Record, near: Record, far: Record) -> Square:
    """P and Q of m at the near end, and at the far end."""
    c, s = near.e * far.e + near.f * far.f, near.f * far.e - near.e * far.f
    c, s = c * switch.turn_e - s * switch.turn_f, c * switch.turn_f + s * switch.turn_e
    return (
        c * branch.mutual_near_p - s * branch.mutual_near_q, c * branch.mutual_near_q + s * branch.mutual_near_p,
        c * branch.mutual_far_p + s * branch.mutual_far_q, c * branch.mutual_far_q - s * branch.mutual_far_p,
    )  # fmt: skip


@inlined
def _counted(balance: Record) -> tuple[Real, Real]:
    return select(balance.hold_va < HELD, balance.miss_p, 0.0), select(balance.hold_vm < HELD, balance.miss_q, 0.0)


@inlined
def evaluate(grid: Grid, work: Work) -> None:
    """The power that is missing at each node; its sum of squares, and the worst in tolerances."""
    points, zero = work.points, _zero(work)
    for k in range(len(points)):
        point = points[k]
        cos, sin = cos_sin(point.va)
        point.e, point.f, point.mutual_p, point.mutual_q = point.vm * cos, point.vm * sin, zero, zero
    for b in range(len(grid.branches)):
        branch = grid.branches[b]
        near, far = points[branch.near], points[branch.far]
        near_p, near_q, far_p, far_q = _mutual(branch, work.switches[b], near, far)
        near.mutual_p += near_p
        near.mutual_q += near_q
        far.mutual_p += far_p
        far.mutual_q += far_q
    worst = norm = zero
    for k in range(len(points)):
        node, point, balance = grid.nodes[k], points[k], work.balances[k]
        balance.miss_p = balance.demand_p + point.mutual_p + point.vm * (node.current_p + point.vm * balance.own_p)
        balance.miss_q = balance.demand_q + point.mutual_q + point.vm * (node.current_q + point.vm * balance.own_q)
        p, q = _counted(balance)
        worst, norm = larger(larger(abs(p), abs(q)) * node.per_tolerance, worst), norm + (p * p + q * q)
    work.progress[0].worst, work.progress[0].norm = worst, norm


@inlined
def assemble(grid: Grid, work: Work, held_vm: float) -> None:
    """The Jacobian at the point last evaluated. `held_vm` is HELD for a step in the angles alone, else 0."""
    blocks, points, zero = work.blocks, work.points, _zero(work)
    nothing = zero, zero, zero, zero
    for at in grid.schedule.fill:
        put(blocks[at].lower, nothing)
        put(blocks[at].upper, nothing)
    for b in range(len(grid.branches)):
        branch = grid.branches[b]
        block = blocks[branch.block]
        near_p, near_q, far_p, far_q = _mutual(branch, work.switches[b], points[branch.near], points[branch.far])
        if not branch.is_first:
            (near_q0, near_p0, _, _), (far_q0, far_p0, _, _) = entries(block.lower), entries(block.upper)
            near_p, near_q, far_p, far_q = near_p + near_p0, near_q + near_q0, far_p + far_p0, far_q + far_q0
        put(block.lower, (near_q, near_p, -near_p, near_q))
        put(block.upper, (far_q, far_p, -far_p, far_q))
    for k in range(len(points)):
        node, point, balance = grid.nodes[k], points[k], work.balances[k]
        pv = point.mutual_p + point.vm * (node.current_p + 2 * point.vm * balance.own_p)
        qv = point.mutual_q + point.vm * (node.current_q + 2 * point.vm * balance.own_q)
        diagonal = balance.hold_va - point.mutual_q, pv, point.mutual_p, qv + balance.hold_vm + held_vm
        put(blocks[grid.schedule.start[k]].lower, diagonal)
    for t in range(1, len(grid.ties)):
        block, tie = blocks[grid.ties[t].block], work.ties[t]
        of_bus, of_controller = (block.upper, block.lower) if grid.ties[t].is_flipped else (block.lower, block.upper)
        of_bus.qa, of_controller.pv = -tie.share, tie.sense


@inlined
def set_right_sides(work: Work, both: bool) -> None:
    zero = _zero(work)
    for k in range(len(work.steps)):
        step = work.steps[k]
        p, q = _counted(work.balances[k])
        step.a, step.v = -p, -q
        if both:
            step.shared_a, step.shared_v = step.share, zero


@inlined
def finish_step(work: Work, both: bool) -> None:
    """Add the pickup's part. Find the widest relative step of a magnitude, and make those steps absolute."""
    widest, more = _zero(work), work.progress[0].pickup_step
    for k in range(len(work.steps)):
        step = work.steps[k]
        if both:
            step.a, step.v = step.a + more * step.shared_a, step.v + more * step.shared_v
        widest = larger(abs(step.v), widest)
        step.v *= work.points[k].vm
    work.progress[0].widest = widest


@inlined
def move(work: Work) -> None:
    """Each lane goes its share `move` of the step. One that stays may have NaN there."""
    share = work.progress[0].move
    for k in range(len(work.steps)):
        point, step = work.points[k], work.steps[k]
        point.va = select(abs(share) > 0, point.va + share * step.a, point.va)
        point.vm = select(abs(share) > 0, point.vm + share * step.v, point.vm)


@inlined
def store_flows(grid: Grid, work: Work, flow: Array) -> None:
    """Of one lane."""
    n = len(grid.slot)
    p_from, p_to, q_from, q_to = flow[:n], flow[n : 2 * n], flow[2 * n : 3 * n], flow[3 * n :]
    for at in range(n):
        branch, switch = grid.branches[at], work.switches[at]
        b, near, far = branch.source, work.points[branch.near], work.points[branch.far]
        near_p, near_q, far_p, far_q = _mutual(branch, switch, near, far)
        at_near, at_far = switch.near * near.vm * near.vm, switch.far * far.vm * far.vm
        near_p, near_q = near_p + at_near * branch.own_near_p, near_q + at_near * branch.own_near_q
        far_p, far_q = far_p + at_far * branch.own_far_p, far_q + at_far * branch.own_far_q
        p_from[b], p_to[b] = (near_p, far_p) if branch.starts_near else (far_p, near_p)
        q_from[b], q_to[b] = (near_q, far_q) if branch.starts_near else (far_q, near_q)
