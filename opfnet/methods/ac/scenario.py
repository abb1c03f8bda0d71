"""Put a scenario into one lane of the workspace, and take its answer out. Here `work` is the view of that lane."""

from __future__ import annotations

from typing import Any

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.kernel.lanes import inlined
from opfnet.kernel.limits import start_range
from opfnet.kernel.memory import Record, Work
from opfnet.kernel.nodes import shortfall, start_node
from opfnet.kernel.problem import Problem, Settings
from opfnet.methods.angles import load_angles, store_angles
from opfnet.methods.dispatch import dearest, load_units, plain_dual, row_of, squared_dual, store_units


def load(problem: Problem, settings: Settings, inputs: tuple[Batch, Point], k: int, work: Work) -> None:
    batch, start = inputs
    work.control[0].cost_scale = dearest(batch, k) / settings.cost_weight
    for i in range(len(work.nodes)):
        _load_node(problem, settings, batch, start, k, work, i)
    load_units(problem, settings, batch, start, k, work)
    on, at, per_cost = row_of(batch.branch_on, k), row_of(start.va, k), 1 / work.control[0].cost_scale
    for b in range(len(work.branches)):
        branch, data = work.branches[b], problem.branches[b]
        branch.on = batch.branch_on[on, data.source]
        _load_rating(branch.near, data.near, branch.on * per_cost, start, at)
        _load_rating(branch.far, data.far, branch.on * per_cost, start, at)
    for e in range(len(work.ends)):
        end, data = work.ends[e], problem.ends[e]
        end.on = batch.branch_on[on, data.branch]
        _load_rating(end.rating, data.end, end.on * per_cost, start, at)
    load_angles(problem, batch, start, k, work)


@inlined
def _load_node(problem: Problem, settings: Settings, batch: Batch, start: Point, k: int, work: Work, i: int) -> None:
    node, data, at, per_cost = (
        work.nodes[i],
        problem.graph.nodes[i],
        row_of(start.va, k),
        1 / work.control[0].cost_scale,
    )
    source, n_bus, n_row = int(data.source), start.va.shape[1], start.row_dual.shape[1]
    node.live = node.u_free = node.pd = node.qd = node.x.u = price_p = price_q = range_dual = 0.0
    if source < n_bus:
        reference = batch.reference[row_of(batch.reference, k), source]
        origin = reference if reference >= 0 else source
        node.live, node.u_free = reference >= 0, origin != source
        node.pd, node.qd = batch.load[k, source], batch.load[k, n_bus + source]
        node.x.u = start.va[at, source] - start.va[at, origin] + problem.va_reference[origin]
        node.x.v, range_dual = start.vm[at, source], node.live * start.vm_dual[at, source]
        price_p, price_q = node.live * start.price[at, source], node.live * start.price[at, n_bus + source]
    elif source < n_bus + n_row:
        price_p = start.row_dual[at, source - n_bus]
    else:
        tap = source - n_bus - n_row
        shift = tap + len(problem.shifts)
        node.u_free, node.x.v = problem.shifts[tap], problem.nominal[tap] / start.setting[at, tap]
        node.x.u = node.u_free * (start.setting[at, shift] - problem.nominal[shift])
    if data.v_held:
        node.x.v, range_dual = 0.5 * (data.v_min + data.v_max), 0.0
    start_node(node, settings, price_p * per_cost, price_q * per_cost)
    start_range(node, range_dual * per_cost)


@inlined
def _load_rating(end: Record, data: Record, per_cost: float, start: Point, at: int) -> None:
    end.limit.z = squared_dual(data, start.rating_dual[at, data.source] * per_cost)


def store(problem: Problem, work: Work, found: Any, k: int) -> None:
    point = found.point
    for i in range(len(work.nodes)):
        _store_node(problem, work, found, k, i)
    store_units(problem, work, found, k)
    for at in range(point.rating_dual.shape[1]):
        point.rating_dual[k, at] = 0.0
    for b in range(len(work.branches)):
        branch, data = work.branches[b], problem.branches[b]
        for end, end_data in ((branch.near, data.near), (branch.far, data.far)):
            point.rating_dual[k, end_data.source] = branch.on * _rating_dual(work, end, end_data, data.limits_current)
    for e in range(len(work.ends)):
        lone, data = work.ends[e], problem.ends[e]
        point.rating_dual[k, data.end.source] += lone.on * _rating_dual(
            work, lone.rating, data.end, data.limits_current
        )
    store_angles(problem, work, point, k)


@inlined
def _store_node(problem: Problem, work: Work, found: Any, k: int, i: int) -> None:
    node, data, point, scale = work.nodes[i], problem.graph.nodes[i], found.point, work.control[0].cost_scale
    source, n_bus, n_row = int(data.source), point.va.shape[1], point.row_dual.shape[1]
    if source < n_bus:
        point.va[k, source], point.vm[k, source] = node.x.u, node.x.v
        point.price[k, source], point.price[k, n_bus + source] = node.x.p * scale, node.x.q * scale
        unexplained = node.residual.v / node.x.v if data.v_held else 0.0
        point.vm_dual[k, source] = (node.high.z - node.low.z - unexplained) * scale
        found.imbalance[k, source], found.imbalance[k, n_bus + source] = shortfall(node)
        found.shed[k, source] = 0.0
    elif source < n_bus + n_row:
        point.row_dual[k, source - n_bus] = node.x.p * scale
    else:
        tap = source - n_bus - n_row
        shift = tap + len(problem.shifts)
        point.setting[k, tap] = problem.nominal[tap] / node.x.v
        point.setting[k, shift] = problem.nominal[shift] + node.u_free * node.x.u


@inlined
def _rating_dual(work: Work, end: Record, data: Record, limits_current: float) -> float:
    allowed = work.nodes[data.node].x.v ** 2 if limits_current else 1.0
    return plain_dual(data, end.limit, allowed) * work.control[0].cost_scale
