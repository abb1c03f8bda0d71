"""One lane at a time: take a scenario in, let its units respond, and give the result out.

The units of an island pick up one amount between them, which is an unknown of Newton's method. A spring on the
anchor's angle makes the Jacobian regular, and the amount is the one that leaves the spring slack.
A bus that is held from afar has a controller: a node whose "angle" is the reactive power that its units add.
"""

from __future__ import annotations

import numpy as np

from opfnet.kernel.lanes import inlined
from opfnet.kernel.memory import Record
from opfnet.methods.flow.equations import store_flows
from opfnet.methods.flow.layout import CONVERGED, HELD, RUNNING, SHORT, Grid, Inputs, Outputs, Work

DROOP = 1e-7  #: a controller's pivot, which would be 0. It is in the Jacobian only, so the voltage is held exactly.
MOST_RETURNS = 3  #: to a voltage; units that leave it once more stay at their limit
TRACE = 1e-6  #: of a typical load; so little is no reason to switch, or to call an island short


@inlined
def _at(values: np.ndarray, k: int) -> int:
    return min(k, len(values) - 1)


@inlined
def scenario_of(work: Work, a: Inputs) -> Inputs:
    """The lane's own row of each array. The functions below take that."""
    k = int(work.progress[0].scenario)
    return Inputs(
        a.load[k], a.branch_on[_at(a.branch_on, k)], a.turn[_at(a.turn, k)], a.switched[_at(a.switched, k)],
        a.anchor[_at(a.anchor, k)], a.is_swing[_at(a.is_swing, k)], a.value[_at(a.value, k)], a.rise[_at(a.rise, k)],
        a.fall[_at(a.fall, k)], a.group[_at(a.group, k)], a.weight[_at(a.weight, k)], a.target[_at(a.target, k)],
        a.is_limited[_at(a.is_limited, k)], a.va[_at(a.va, k)], a.vm[_at(a.vm, k)], a.regime[_at(a.regime, k)],
    )  # fmt: skip


@inlined
def switch_branches(grid: Grid, work: Work, inputs: Inputs, before: np.ndarray, is_fresh: bool) -> None:
    """`before` are the branches that were on in this lane, unless it `is_fresh`."""
    on, turn = inputs.branch_on, inputs.turn
    for b in range(len(on)):
        if is_fresh or on[b] != before[b]:
            switch = work.switches[grid.slot[b]]
            switch.turn_e = switch.near = switch.far = 1.0 * on[b]
            switch.turn_f = 0.0
    for node in grid.banks:
        work.balances[node].switched = 0.0
    for c in range(len(grid.banks)):
        work.balances[grid.banks[c]].switched += inputs.switched[c]
    for c in range(len(turn)):
        b = grid.controlled[c]
        if on[b]:
            switch, e, f = work.switches[grid.slot[b]], turn[c].real, turn[c].imag
            if grid.branches[grid.slot[b]].starts_near:
                switch.turn_e, switch.turn_f, switch.near = e, f, e * e + f * f
            else:
                switch.turn_e, switch.turn_f, switch.far = e, -f, e * e + f * f


@inlined
def load(grid: Grid, work: Work, inputs: Inputs) -> None:
    demand, anchor, is_swing = inputs.load, inputs.anchor, inputs.is_swing
    va, vm, n_bus = inputs.va, inputs.vm, len(grid.position)
    progress = work.progress[0]
    progress.outcome, progress.iterations, progress.shares, progress.pickup_step = RUNNING, 0, 0, 0.0
    for k in range(len(grid.nodes)):
        i, point, balance = grid.nodes[k].bus, work.points[k], work.balances[k]
        top = anchor[i] if i < n_bus else -1
        if top < 0:
            point.va, point.vm, balance.hold_va, balance.hold_vm = 0.0, 1.0, HELD, HELD
            balance.demand_p = balance.demand_q = 0.0
            continue
        balance.demand_p, balance.demand_q = demand[i], demand[n_bus + i]
        point.va, point.vm = va[i] - va[top] + grid.nodes[grid.position[top]].va_reference, vm[i]
        balance.hold_va = balance.hold_vm = 0.0
        if is_swing[i]:
            point.va, balance.hold_va = grid.nodes[k].va_reference, HELD
        elif top == i:
            balance.hold_va, progress.anchor, progress.shares = grid.nodes[k].stiffness, k, progress.shares + 1
    _load_units(grid, work, inputs)


@inlined
def _load_units(grid: Grid, work: Work, inputs: Inputs) -> None:
    value, group, regime = inputs.value, inputs.group, inputs.regime
    rise, fall, target = inputs.rise, inputs.fall, inputs.target
    weight, is_limited = inputs.weight, inputs.is_limited
    for j in range(len(value)):
        quantity = grid.quantities[j]
        work.given[j].x = 0.0
        _give(grid, work, j, value[j])
        work.steps[quantity.node].share = work.steps[quantity.second].share = 0.0
        if group[j] >= 0 and quantity.is_active:
            area = work.areas[grid.position[group[j]]]
            area.leader, area.first, area.pickup, area.step, area.weight = j, j, 0.0, 0.0, 0.0
        elif group[j] >= 0:
            hold = work.holds[grid.position[group[j]]]
            hold.leader, hold.target, hold.rise, hold.fall, hold.regime, hold.returns = j, target[j], 0, 0, 0, 0
    for j in range(len(value)):
        if group[j] < 0:
            continue
        k = grid.position[group[j]]
        if grid.quantities[j].is_active:
            area = work.areas[k]
            area.first, area.weight = min(area.first, j), area.weight + abs(weight[j])
            continue
        hold = work.holds[k]
        hold.rise += rise[j]
        hold.fall += fall[j]
        if hold.leader == j:
            _enter(grid, work, k, regime[j] * is_limited[j])


@inlined
def _give(grid: Grid, work: Work, j: int, output: float) -> None:
    quantity, more = grid.quantities[j], output - work.given[j].x
    work.given[j].x = output
    if not quantity.is_active:
        work.balances[quantity.node].demand_q -= more
        return
    work.balances[quantity.node].demand_p -= more
    if quantity.second_is_active:
        work.balances[quantity.second].demand_p -= more * quantity.second_share
    else:
        work.balances[quantity.second].demand_q -= more * quantity.second_share


@inlined
def _at_limit(hold: Record) -> float:
    """What the units of a bus add to their values once they have let go of its voltage."""
    return hold.rise if hold.regime > 0 else -hold.fall if hold.regime < 0 else 0.0


@inlined
def _enter(grid: Grid, work: Work, k: int, regime: float) -> None:
    """Have the units that answer for node `k` hold its voltage, or stand at a limit."""
    hold, before = work.holds[k], _at_limit(work.holds[k])
    hold.regime = regime
    if grid.nodes[k].tie:
        controller = grid.nodes[k].controller
        work.balances[controller].hold_va = HELD if regime else DROOP
        if regime:
            work.points[controller].va = _at_limit(hold) / grid.size
        return
    work.balances[k].demand_q -= _at_limit(hold) - before
    work.balances[k].hold_vm = 0.0 if regime else HELD
    if not regime:
        work.points[k].vm = hold.target


@inlined
def _added(grid: Grid, work: Work, k: int) -> float:
    """The reactive power that the units which answer for node `k` give beyond their values."""
    if grid.nodes[k].tie:
        return work.points[grid.nodes[k].controller].va * grid.size
    return _at_limit(work.holds[k]) if work.holds[k].regime else work.balances[k].miss_q


@inlined
def _part(hold: Record, added: float, rise: float, fall: float) -> float:
    """A unit's share of `added`. By its room, so that all reach their limits together."""
    return rise / hold.rise if added > 0 else fall / hold.fall


@inlined
def control_remotely(grid: Grid, work: Work, inputs: Inputs) -> None:
    value, group = inputs.value, inputs.group
    rise, fall = inputs.rise, inputs.fall
    for t in range(len(work.ties)):
        work.ties[t].share = work.ties[t].sense = 0.0
    for j in range(len(value)):
        quantity, k = grid.quantities[j], grid.position[group[j]]
        if group[j] < 0 or quantity.is_active or not grid.nodes[k].tie:
            continue
        node, hold, added = grid.nodes[k], work.holds[k], _added(grid, work, k)
        part = _part(hold, added, rise[j], fall[j])
        _give(grid, work, j, value[j] + part * added)
        work.ties[node.tie if quantity.node == k else quantity.tie].share += part * grid.size
        work.ties[node.tie].sense = work.points[k].vm
        work.balances[node.controller].demand_p = work.points[k].vm - hold.target


@inlined
def _room(area: Record, weight: float, rise: float, fall: float) -> float:
    return rise if (area.pickup > 0) == (weight > 0) else fall


@inlined
def share_pickup(grid: Grid, work: Work, inputs: Inputs) -> None:
    """Raise each area's level until its units give the pickup. What none has room for, they all give past it."""
    value, group, weight = inputs.value, inputs.group, inputs.weight
    rise, fall = inputs.rise, inputs.fall
    for j in range(len(value)):
        if weight[j]:
            work.areas[grid.position[group[j]]].level = 0.0
            work.steps[grid.quantities[j].node].share = work.steps[grid.quantities[j].second].share = 0.0
    rising = True
    while rising:
        rising = False
        for j in range(len(value)):
            if not weight[j]:
                continue
            area = work.areas[grid.position[group[j]]]
            if area.first == j:
                area.made = area.slope = 0.0
            wanted, room = area.level * abs(weight[j]), _room(area, weight[j], rise[j], fall[j])
            area.made += min(wanted, room)
            area.slope += abs(weight[j]) * (wanted < room)
            if area.leader == j:
                gap = abs(area.pickup) - area.made
                if area.slope > 0 and gap > 1e-12 * area.made:
                    area.level, rising = area.level + gap / area.slope, True
    for j in range(len(value)):
        if not weight[j]:
            continue
        quantity, area = grid.quantities[j], work.areas[grid.position[group[j]]]
        wanted, room = area.level * abs(weight[j]), _room(area, weight[j], rise[j], fall[j])
        part = weight[j] * (wanted < room) / area.slope if area.slope > 0 else weight[j] / area.weight
        moved = np.copysign(min(wanted, room), weight[j]) + part * (abs(area.pickup) - area.made)
        _give(grid, work, j, value[j] + (moved if area.pickup > 0 else -moved))
        if weight[j] > 0:
            work.steps[quantity.node].share += part
        else:
            work.steps[quantity.second].share += part * quantity.second_share


@inlined
def add_pickup_to_step(grid: Grid, work: Work, inputs: Inputs) -> None:
    """Where only one island shares, as is usual, `finish_step` does it for all lanes at once."""
    anchor, is_swing, progress = inputs.anchor, inputs.is_swing, work.progress[0]
    if progress.shares == 1:
        k = int(progress.anchor)
        work.areas[k].step = progress.pickup_step = -work.steps[k].a / work.steps[k].shared_a
        return
    for i in range(len(anchor)):
        if anchor[i] == i:
            k = grid.position[i]
            work.areas[k].step = 0.0 if is_swing[i] else -work.steps[k].a / work.steps[k].shared_a
    for i in range(len(anchor)):
        if anchor[i] >= 0:
            k, more = grid.position[i], work.areas[grid.position[anchor[i]]].step
            step = work.steps[k]
            step.a, step.v = step.a + more * step.shared_a, step.v + more * step.shared_v
            if len(grid.controllers) and grid.nodes[k].tie:
                step = work.steps[grid.nodes[k].controller]
                step.a += more * step.shared_a


@inlined
def move_pickup(grid: Grid, work: Work, inputs: Inputs) -> None:
    group, weight = inputs.group, inputs.weight
    for j in range(len(group)):
        if weight[j]:
            area = work.areas[grid.position[group[j]]]
            if area.leader == j:
                area.pickup += work.progress[0].move * area.step


@inlined
def switch_regimes(grid: Grid, work: Work, inputs: Inputs, margin: float, counts: bool) -> bool:
    """Whether any units leave their voltage or return to it. `margin` is how far off the powers may be."""
    group, is_limited, changed = inputs.group, inputs.is_limited, False
    for j in range(len(group)):
        if not is_limited[j]:
            continue
        k = grid.position[group[j]]
        hold = work.holds[k]
        if hold.leader != j:
            continue
        if not hold.regime:
            added = _added(grid, work, k)
            regime = 1.0 * (added > hold.rise + margin) - 1.0 * (added < -hold.fall - margin)
        else:
            is_past = hold.regime * (work.points[k].vm - hold.target) * grid.nodes[k].stiffness > margin
            is_past &= hold.rise + hold.fall > TRACE * grid.size
            regime = 0.0 if is_past and hold.returns < MOST_RETURNS else hold.regime
        if regime != hold.regime:
            hold.returns += counts and regime == 0
            _enter(grid, work, k, regime)
            changed = True
    return changed


@inlined
def store(grid: Grid, work: Work, inputs: Inputs, outputs: Outputs) -> None:
    progress, n_bus = work.progress[0], len(grid.position)
    row = int(progress.scenario)
    va, vm, mismatch = outputs.va[row], outputs.vm[row], outputs.mismatch[row]
    for k in range(len(grid.nodes)):
        bus = grid.nodes[k].bus
        if bus < n_bus:
            va[bus], vm[bus] = work.points[k].va, work.points[k].vm
    if progress.outcome != CONVERGED:
        for i in range(n_bus):
            balance = work.balances[grid.position[i]]
            mismatch[i] = balance.miss_p if balance.hold_va < HELD else 0.0
            mismatch[n_bus + i] = balance.miss_q if balance.hold_vm < HELD else 0.0
    _store_units(grid, work, inputs, outputs, row)
    store_flows(grid, work, outputs.flow[row])
    outputs.outcome[row] = progress.outcome
    outputs.iterations[row] += progress.iterations


@inlined
def _store_units(grid: Grid, work: Work, inputs: Inputs, outputs: Outputs, row: int) -> None:
    value, group, weight = inputs.value, inputs.group, inputs.weight
    rise, fall, is_swing = inputs.rise, inputs.fall, inputs.is_swing
    for j in range(len(value)):
        output, regime, k = work.given[j].x, 0.0, grid.position[group[j]]
        if weight[j] and is_swing[group[j]]:
            output += work.balances[k].miss_p * weight[j] / work.areas[k].weight
        elif weight[j]:
            area = work.areas[k]
            is_full = area.level * abs(weight[j]) >= _room(area, weight[j], rise[j], fall[j])
            regime = np.sign(area.pickup * weight[j]) * is_full
            if not area.slope and abs(area.pickup) - area.made > TRACE * grid.size:
                within = min(max(output, value[j] - fall[j]), value[j] + rise[j])
                outputs.mismatch[row, grid.quantities[j].bus] += output - within
                output = within
                if work.progress[0].outcome == CONVERGED:
                    work.progress[0].outcome = SHORT
        elif group[j] >= 0:
            added, regime = _added(grid, work, k), work.holds[k].regime
            output = value[j] + added * _part(work.holds[k], added, rise[j], fall[j])
        outputs.quantities[row, j], outputs.regime[row, j] = output, regime
