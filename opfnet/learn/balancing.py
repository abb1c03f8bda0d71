"""Newton steps of a power flow after a prediction. They give a network the physics of outages that it has not seen.

Units that are inside their ranges take up what is missing, each by a droop: P falls as the angle of its bus rises, and
Q as the magnitude does. The droop in P is so weak that only the common angle of an island answers to it, so the units
share the island's mismatch by their weights. No bus needs a role, and the matrix keeps the pattern of Ybus.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.kernel.factor import Schedule
from opfnet.kernel.lanes import cos_sin, inlined
from opfnet.kernel.memory import Record
from opfnet.kernel.ordering import order
from opfnet.learn.inputs import row_of
from opfnet.methods.flow.blocks import factor, solve
from opfnet.support.compiling import cached

BALANCE = ("outages", "all", "none")  #: the predictions that a model may balance
STEPS = 2
P_DROOP = 1e-4  #: p.u. for each radian, and each p.u. of room
Q_DROOP = 50.0  #: a unit uses up its room as its voltage moves by 2%
AT_A_LIMIT = 0.003  #: the weight of a unit at a limit, relative to one in the middle of its range
BALANCED = 1e-3  #: p.u.; no step is taken from a smaller mismatch
LONGEST = 0.25  #: of a step in a magnitude

_SQUARE = np.dtype([(name, float) for name in ("pa", "pv", "qa", "qv")])
_BLOCK = np.dtype([("lower", _SQUARE), ("upper", _SQUARE)])
_STEP = np.dtype([(name, float) for name in ("a", "v", "shared_a", "shared_v")])


class Pattern(NamedTuple):
    """A grid as the steps read it. Its indices are unsigned, which spares compiled code the test for negative ones."""

    schedule: Schedule
    node: Array  #: (n_bus,) the place of each bus in the elimination
    ends: Array  #: (n_branch, 2) buses; the first is eliminated later, so its balance is the row of the lower block
    own: Array  #: (n_branch, 2)
    mutual: Array
    block: Array  #: (n_branch,)
    shunt: Array
    current: Array
    supply: tuple[Array, Array, Array]  #: balances, injections and shares
    units: Array  #: (n_unit, 3) the injection, the bus, and 1 for Q, of those that feed one balance alone


class Work(NamedTuple):
    """The power flow's `factor` and `solve` read the first two."""

    blocks: Array
    steps: Array  #: by node: what its balances have to spare, and then its step
    voltage: Array
    droop: Array  #: (n_unit,)


def _pattern(case: Case) -> Pattern:
    network, n_bus = network_of(case), case.n_bus
    ordering = order(network.ends, n_bus)
    places, supply = ordering.position[network.ends], sparse.coo_array(network.injections.supply)
    is_flipped, blocks = places[0] < places[1], ordering.block(*places)
    ends, own, mutual = (
        np.ascontiguousarray(np.where(is_flipped, values[::-1], values).T)
        for values in (network.ends, network.own, network.mutual)
    )
    alone = np.bincount(supply.col)[supply.col] == 1
    units = np.c_[supply.col, supply.row % n_bus, supply.row // n_bus][alone]
    node, ends, blocks, units, balances, injections = (
        np.ascontiguousarray(values, np.uint32)
        for values in (ordering.position, ends, blocks, units, supply.row, supply.col)
    )
    entries = balances, injections, supply.data
    return Pattern(
        ordering.schedule(blocks), node, ends, own, mutual, blocks, network.shunt, network.current, entries, units
    )


def rows_to_balance(case: Case, batch: Batch, which: str) -> Array:
    """An outage is any branch or unit that is switched otherwise than in the case."""
    usual = make_batch(case)
    if which != "outages" or (batch.branch_on is usual.branch_on and batch.upper is usual.upper):
        return np.arange(batch.n if which == "all" else 0)
    is_idle, is_usually_idle = ((each.lower == 0) & (each.upper == 0) for each in (batch, usual))
    differs = (batch.branch_on != usual.branch_on).any(axis=1) | (is_idle != is_usually_idle).any(axis=1)
    return np.flatnonzero(np.broadcast_to(differs, batch.n))


def balance(case: Case, batch: Batch, state: tuple[Array, Array, Array], rows: Array, steps: int = STEPS) -> None:
    """Move `rows` of the state (va, vm, injection) towards the balances, in place and within the units' limits.

    A scenario keeps the state with the least mismatch, which may be the one that it came with.
    """
    if len(rows):
        pattern = case.built(_pattern)
        blocks, by_node = np.empty(len(pattern.schedule.row), _BLOCK), np.zeros(case.n_bus, _STEP)
        work = Work(blocks, by_node, np.empty(case.n_bus, complex), np.empty(len(pattern.units)))
        _balance(pattern, work, batch, *state, rows, steps)


@cached
def _balance(
    grid: Pattern, work: Any, batch: Batch, va: Array, vm: Array, made: Array, rows: Array, steps: int
) -> None:
    kept = np.empty(va.shape[1]), np.empty(va.shape[1]), np.empty(made.shape[1])
    for k in rows:
        on, reference = row_of(batch.branch_on, k), row_of(batch.reference, k)
        lower, upper, state, least = row_of(batch.lower, k), row_of(batch.upper, k), (va[k], vm[k], made[k]), np.inf
        for j in range(len(lower)):
            made[k, j] = min(max(made[k, j], lower[j]), upper[j])
        _copy(state, kept)
        for step in range(steps + 1):
            worst = _assemble(grid, work, batch.load[k], on, reference, state)
            if worst < least:
                least = worst
                _copy(state, kept)
            if step == steps or worst < BALANCED:
                break
            _add_droops(grid, work, made[k], lower, upper)
            factor(grid.schedule, work)
            solve(grid.schedule, work, False)
            _move(grid, work, reference, lower, upper, state)
        _copy(kept, state)


@cached
def _copy(state: tuple, into: tuple) -> None:
    for part in range(3):
        source, target = state[part], into[part]
        for j in range(len(source)):
            target[j] = source[j]


@cached
def _assemble(grid: Pattern, work: Work, load: Array, on: Array, reference: Array, state: tuple) -> float:
    """The Jacobian in the angles and the relative magnitudes, and the right-hand side. Return the worst mismatch."""
    (va, vm, made), (blocks, steps, voltage, _), start, n_bus = state, work, grid.schedule.start, len(reference)
    for at in range(len(blocks)):
        below, above = blocks[at].lower, blocks[at].upper
        below.pa = below.pv = below.qa = below.qv = above.pa = above.pv = above.qa = above.qv = 0.0
    for i in range(n_bus):
        cos, sin = cos_sin(va[i])
        voltage[i] = complex(vm[i] * cos, vm[i] * sin)
    for i in range(n_bus):
        by_shunt, by_current = grid.shunt[i] * (vm[i] * vm[i]), grid.current[i] * vm[i]
        spare, diagonal = steps[grid.node[i]], blocks[start[grid.node[i]]].lower
        spare.a, spare.v = -load[i] - (by_shunt + by_current).real, -load[n_bus + i] - (by_shunt + by_current).imag
        diagonal.pv, diagonal.qv = 2 * by_shunt.real + by_current.real, 2 * by_shunt.imag + by_current.imag
        if reference[i] < 0:
            spare.a = spare.v = diagonal.pv = 0.0
            diagonal.pa = diagonal.qv = 1.0
        elif reference[i] == i:  # for an island in which no unit can move
            diagonal.pa = 1e-6 * P_DROOP
    balances, injections, shares = grid.supply
    for at in range(len(shares)):
        if balances[at] < n_bus:
            steps[grid.node[balances[at]]].a += shares[at] * made[injections[at]]
        else:
            steps[grid.node[balances[at] - n_bus]].v += shares[at] * made[injections[at]]
    for b in range(len(on)):
        if on[b]:
            i, j, block = grid.ends[b, 0], grid.ends[b, 1], blocks[grid.block[b]]
            product, first, second = voltage[i] * voltage[j].conjugate(), grid.node[i], grid.node[j]
            near, far = grid.own[b, 0] * (vm[i] * vm[i]), grid.mutual[b, 0] * product
            _add_end(steps[first], blocks[start[first]].lower, block.lower, near, far)
            near, far = grid.own[b, 1] * (vm[j] * vm[j]), grid.mutual[b, 1] * product.conjugate()
            _add_end(steps[second], blocks[start[second]].lower, block.upper, near, far)
    worst = total = 0.0
    for i in range(n_bus):
        size = max(abs(steps[i].a), abs(steps[i].v))
        worst, total = max(worst, size), total + steps[i].a + steps[i].v
    return worst if np.isfinite(total) else np.inf


@inlined
def _add_end(spare: Record, diagonal: Record, other: Record, near: complex, far: complex) -> None:
    spare.a -= near.real + far.real
    spare.v -= near.imag + far.imag
    diagonal.pa -= far.imag
    diagonal.qa += far.real
    diagonal.pv += 2 * near.real + far.real
    diagonal.qv += 2 * near.imag + far.imag
    other.pa += far.imag
    other.qa -= far.real
    other.pv += far.real
    other.qv += far.imag


@cached
def _add_droops(grid: Pattern, work: Work, made: Array, lower: Array, upper: Array) -> None:
    spare = 0.0
    for i in range(len(work.steps)):
        spare += work.steps[i].a
    for u in range(len(grid.units)):
        j, node, is_q = grid.units[u, 0], grid.node[grid.units[u, 1]], grid.units[u, 2]
        up, down, diagonal = (
            min(upper[j] - made[j], 1.0),
            min(made[j] - lower[j], 1.0),
            work.blocks[grid.schedule.start[node]].lower,
        )
        if is_q:
            work.droop[u] = Q_DROOP * (min(up, down) + AT_A_LIMIT * max(up, down))
            diagonal.qv += work.droop[u]
        else:
            work.droop[u] = P_DROOP * (min(up, down) + AT_A_LIMIT * (down if spare > 0 else up))
            diagonal.pa += work.droop[u]


@cached
def _move(grid: Pattern, work: Work, reference: Array, lower: Array, upper: Array, state: tuple) -> None:
    (va, vm, made), steps, longest = state, work.steps, LONGEST
    for i in range(len(steps)):
        longest = max(longest, abs(steps[i].v))
    length = LONGEST / longest
    for i in range(len(va)):
        if reference[i] >= 0:
            step = steps[grid.node[i]]
            va[i] += length * (step.a - steps[grid.node[reference[i]]].a)
            vm[i] *= 1 + length * step.v
    for u in range(len(grid.units)):
        j, step = grid.units[u, 0], steps[grid.node[grid.units[u, 1]]]
        change = length * work.droop[u] * (step.v if grid.units[u, 2] else step.a)
        made[j] = min(max(made[j] - change, lower[j]), upper[j])
