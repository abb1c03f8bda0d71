"""Put a scenario into one lane of the workspace, and take its answer out. Here `work` is the view of that lane."""

from __future__ import annotations

import math
from typing import Any

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.kernel.lanes import inlined
from opfnet.kernel.memory import Record, Work
from opfnet.kernel.nodes import NARROW, shortfall, start_node, start_v, v_dual
from opfnet.kernel.problem import Problem, Settings
from opfnet.methods.angles import limit_angle, load_angles, store_angles
from opfnet.methods.dispatch import dearest, load_rating, load_units, plain_dual, row_of, store_units

SOFT_RANGE = 0.5  #: p.u. beyond a soft range, at which a voltage does stop
MOST_STRETCH = 1e3  #: times a soft rating, likewise
AT_LIMIT = 1e-4
SETTING_DUAL = 0.2  #: in the kernel's units of cost


def load(problem: Problem, settings: Settings, inputs: tuple[Batch, Point], k: int, work: Work) -> None:
    batch, start = inputs
    work.control[0].cost_scale = dearest(batch, k) / settings.cost_weight
    for i in range(len(work.nodes)):
        _load_node(problem, settings, batch, start, k, work, i)
    load_units(problem, settings, batch, start, k, work)
    on, rated, at = row_of(batch.branch_on, k), row_of(batch.rating, k), row_of(start.va, k)
    per_cost = 1 / work.control[0].cost_scale
    for b in range(len(work.branches)):
        switch, branch, data = work.switches[b], work.branches[b], problem.branches[b]
        switch.on = batch.branch_on[on, data.source]
        for end, source in ((branch.near, data.near.source), (branch.far, data.far.source)):
            load_rating(end, batch.rating[rated, source], switch.on * per_cost * start.rating_dual[at, source])
        switch.per_near, switch.per_far = branch.near.per_rating, branch.far.per_rating
        switch.awake = max(branch.near.limit.z, branch.far.limit.z) > settings.barrier
        if not switch.awake:  # or what it wakes with would depend on the other lanes
            branch.near.limit.z = branch.far.limit.z = 0.0
    for e in range(len(work.ends)):
        lone, data = work.ends[e], problem.ends[e]
        lone.on, source = batch.branch_on[on, data.branch], data.end.source
        rating = batch.rating[rated, source] if data.feeds_q else math.inf
        load_rating(lone.rating, rating, lone.on * per_cost * start.rating_dual[at, source])
    load_angles(problem, batch, start, k, work)
    _load_shifts(problem, batch, k, work)
    _load_soft(problem, batch, start, k, work)


@inlined
def _load_node(problem: Problem, settings: Settings, batch: Batch, start: Point, k: int, work: Work, i: int) -> None:
    node, at, per_cost = work.nodes[i], row_of(start.va, k), 1 / work.control[0].cost_scale
    source, n_bus, n_row = int(problem.graph.nodes[i].source), start.va.shape[1], start.row_dual.shape[1]
    node.live = node.u_free = node.pd = node.qd = node.x.u = price_p = price_q = range_dual = 0.0
    v = lowest = highest = 1.0
    tap, n_tap = source - n_bus - n_row, _count_taps(problem)
    if source < n_bus:
        reference = batch.reference[row_of(batch.reference, k), source]
        origin = reference if reference >= 0 else source
        node.live, node.u_free = reference >= 0, origin != source
        node.pd, node.qd = batch.load[k, source], batch.load[k, n_bus + source]
        node.x.u = start.va[at, source] - start.va[at, origin] + problem.va_reference[origin]
        v, range_dual = start.vm[at, source], node.live * start.vm_dual[at, source]
        lowest, highest = batch.vm_min[row_of(batch.vm_min, k), source], batch.vm_max[row_of(batch.vm_max, k), source]
        price_p, price_q = node.live * start.price[at, source], node.live * start.price[at, n_bus + source]
    elif tap < 0:
        price_p = start.row_dual[at, source - n_bus]
    elif tap < n_tap:
        nominal, (lower, upper) = problem.nominal[tap], _setting_range(batch, k, tap)
        v, lowest, highest = nominal / start.setting[at, tap], nominal / upper, nominal / lower
        lower, upper = _setting_range(batch, k, n_tap + tap)
        node.u_free = upper - lower > NARROW
        node.x.u = min(max(start.setting[at, n_tap + tap], lower), upper) - problem.nominal[n_tap + tap]
    elif tap < n_tap + len(problem.steps):
        steps, (lower, upper) = problem.steps[tap - n_tap], _setting_range(batch, k, n_tap + tap)
        v, lowest, highest = 1 + start.setting[at, n_tap + tap] / steps, 1 + lower / steps, 1 + upper / steps
    if tap >= 0:  # a start has no dual for a setting, and without one it would be pushed off its limit
        range_dual = SETTING_DUAL / per_cost * (1.0 * (v > highest - AT_LIMIT) - 1.0 * (v < lowest + AT_LIMIT))
    start_node(work, i, settings, price_p * per_cost, price_q * per_cost)
    start_v(node, v, lowest, highest, range_dual * per_cost)


@inlined
def _count_taps(problem: Problem) -> int:
    return (len(problem.nominal) - len(problem.steps)) // 2


@inlined
def _setting_range(batch: Batch, k: int, at: int) -> tuple[float, float]:
    lowers, uppers = batch.setting_lower, batch.setting_upper
    return lowers[row_of(lowers, k), at], uppers[row_of(uppers, k), at]


@inlined
def _load_shifts(problem: Problem, batch: Batch, k: int, work: Work) -> None:
    """Their limits hold across an open branch too."""
    first = batch.vm_min.shape[1] + batch.row_lower.shape[1] - _count_taps(problem)
    for a in range(len(work.angles) if len(problem.nominal) else 0):
        if not problem.angles[a].far_share:
            node = problem.angles[a].near
            shift = int(problem.graph.nodes[node].source) - first
            nominal, (lower, upper) = problem.nominal[shift], _setting_range(batch, k, shift)
            limit_angle(work.angles[a], lower - nominal, upper - nominal, work.nodes[node].u_free)


@inlined
def _load_soft(problem: Problem, batch: Batch, start: Point, k: int, work: Work) -> None:
    """Once the nodes are loaded as if all limits were hard. A limit that is not there does not give way."""
    per_cost, rated, n_branch = 1 / work.control[0].cost_scale, row_of(batch.rating, k), batch.branch_on.shape[1]
    at = row_of(start.va, k)
    for c in range(len(work.charges)):
        data, size, most = problem.charges[c], 1.0, 2.0
        if data.is_branch:
            size = min(batch.rating[rated, data.source], batch.rating[rated, n_branch + data.source])
            size, most = (size, MOST_STRETCH) if size < math.inf else (0.0, 1.0)
            pressure = start.rating_dual[at, data.source] + start.rating_dual[at, n_branch + data.source]
        else:
            pressure = abs(start.vm_dual[at, data.source])
        work.charges[c].price = data.penalty * size * per_cost
        start_v(work.nodes[data.node], 1.0, 1.0, most, min(pressure - data.penalty, 0.0) * size * per_cost)
    for s in range(len(work.soft)):
        end, data = work.soft[s], problem.soft[s]
        lowest = batch.vm_min[row_of(batch.vm_min, k), data.source]
        highest = batch.vm_max[row_of(batch.vm_max, k), data.source]
        bus = work.nodes[data.bus]
        end.at = highest if data.weight > 0 else lowest
        end.limit.z = max(data.weight * bus.live * start.vm_dual[at, data.source], 0.0) * per_cost
        start_v(bus, start.vm[at, data.source], max(lowest - SOFT_RANGE, 0.0), highest + SOFT_RANGE, 0.0)


def store(problem: Problem, work: Work, found: Any, k: int) -> None:
    point, scale = found.point, work.control[0].cost_scale
    for i in range(len(work.nodes)):
        _store_node(problem, work, found, k, i)
    store_units(problem, work, found, k)
    for at in range(point.rating_dual.shape[1]):
        point.rating_dual[k, at] = 0.0
    for b in range(len(work.branches)):
        if work.switches[b].on and work.switches[b].awake:
            branch, data = work.branches[b], problem.branches[b]
            for end, of_end in ((branch.near, data.near), (branch.far, data.far)):
                point.rating_dual[k, of_end.source] = _rating_dual(work, end, of_end, data.limits_current, 1.0)
    for e in range(len(work.ends)):
        lone, data = work.ends[e], problem.ends[e]
        stretch = work.nodes[data.stretch].x.v if data.is_soft else 1.0
        dual = _rating_dual(work, lone.rating, data.end, data.limits_current, stretch)
        point.rating_dual[k, data.end.source] += lone.on * dual
    for s in range(len(work.soft)):
        point.vm_dual[k, problem.soft[s].source] += problem.soft[s].weight * work.soft[s].limit.z * scale
    store_angles(problem, work, point, k)


@inlined
def _store_node(problem: Problem, work: Work, found: Any, k: int, i: int) -> None:
    node, point, scale = work.nodes[i], found.point, work.control[0].cost_scale
    source, n_bus, n_row = int(problem.graph.nodes[i].source), point.va.shape[1], point.row_dual.shape[1]
    tap, n_tap = source - n_bus - n_row, _count_taps(problem)
    if source < n_bus:
        point.va[k, source], point.vm[k, source] = node.x.u, node.x.v
        point.price[k, source], point.price[k, n_bus + source] = node.x.p * scale, node.x.q * scale
        point.vm_dual[k, source] = v_dual(node) * scale
        found.imbalance[k, source], found.imbalance[k, n_bus + source] = shortfall(work, i)
        found.shed[k, source] = 0.0
    elif tap < 0:
        point.row_dual[k, source - n_bus] = node.x.p * scale
    elif tap < n_tap:
        point.setting[k, tap] = problem.nominal[tap] / node.x.v
        point.setting[k, n_tap + tap] = problem.nominal[n_tap + tap] + node.x.u
    elif tap < n_tap + len(problem.steps):
        point.setting[k, n_tap + tap] = (node.x.v - 1) * problem.steps[tap - n_tap]


@inlined
def _rating_dual(work: Work, end: Record, data: Record, limits_current: float, stretch: float) -> float:
    allowed = work.nodes[data.node].x.v ** 2 if limits_current else 1.0
    return plain_dual(end, allowed, stretch) * work.control[0].cost_scale
