"""Put a scenario into one lane of the workspace, and take its answer out. Here `work` is the view of that lane."""

from __future__ import annotations

import math

from opfnet.exact.kernel.lanes import inlined
from opfnet.exact.kernel.memory import Record, Work
from opfnet.exact.kernel.model import Model, Settings
from opfnet.grid.answers import Answers, Point
from opfnet.grid.batch import Batch, shed_ratio
from opfnet.grid.tables import Array

FAR = 1e4  #: p.u.; stands in for an infinite bound
NARROW = 1e-9  #: p.u.; a unit with less room than this is fixed

inlined(shed_ratio)


@inlined
def load(model: Model, settings: Settings, batch: Batch, start: Point, k: int, work: Work) -> None:
    control = work.control[0]
    control.scenario, control.fresh, control.iterations, control.factorisations = k, 1.0, 0.0, 0.0
    control.primal_step = control.dual_step = control.shift = control.last_shift = control.moved = 0.0
    control.rejected, control.best, control.best_at = 0.0, math.inf, 0.0
    control.cost_scale = _dearest(batch, k) / settings.cost_weight
    _load_buses(model, settings, batch, start, k, work)
    _load_units(model, settings, batch, start, k, work)
    on, at, per_cost = _row(batch.branch_on, k), _row(start.va, k), 1 / control.cost_scale
    switched = batch.branch_on
    for b in range(len(work.branches)):
        branch, data = work.branches[b], model.branches[b]
        branch.on = switched[on, data.row]
        branch.near.limit.z = branch.on * start.rating_dual[at, data.near.dual_row] * per_cost * _half_rating(data.near)
        branch.far.limit.z = branch.on * start.rating_dual[at, data.far.dual_row] * per_cost * _half_rating(data.far)
    for a in range(len(work.angles)):
        angle, data = work.angles[a], model.angles[a]
        angle.on = switched[on, data.row]
        _set_duals(angle, angle.on * data.sign * start.angle_dual[at, data.row] * per_cost)


@inlined
def _row(values: Array, k: int) -> int:
    return min(k, len(values) - 1)


@inlined
def _half_rating(end: Record) -> float:
    return 0.5 / math.sqrt(end.per_rating) if end.per_rating > 0 else 0.0


@inlined
def _set_duals(element: Record, dual: float) -> None:
    element.low.z, element.high.z = max(-dual, 0.0), max(dual, 0.0)


@inlined
def _dearest(batch: Batch, k: int) -> float:
    """The largest marginal cost of any unit that can move."""
    at, bounds = _row(batch.cost, k), _row(batch.lower, k)
    dearest = 0.0
    for j in range(batch.cost.shape[1]):
        lower, upper = batch.lower[bounds, j], batch.upper[_row(batch.upper, k), j]
        if upper - lower > NARROW:
            reach = max(abs(lower) if lower > -FAR else 1.0, abs(upper) if upper < FAR else 1.0)
            dearest = max(dearest, abs(batch.cost[at, j, 1]) + 2 * abs(batch.cost[at, j, 2]) * reach)
    return dearest if dearest > 0 else 1.0


@inlined
def _load_buses(model: Model, settings: Settings, batch: Batch, start: Point, k: int, work: Work) -> None:
    n_bus, at, islands = len(work.buses), _row(start.va, k), _row(batch.reference, k)
    per_cost, ceiling = 1 / work.control[0].cost_scale, 0.9 * settings.elastic_price
    for i in range(n_bus):
        bus, data = work.buses[i], model.buses[i]
        reference = batch.reference[islands, data.row]
        bus.live, bus.va_free = reference >= 0, reference >= 0 and reference != data.row
        bus.pd, bus.qd = batch.load[k, data.row], batch.load[k, n_bus + data.row]
        origin = reference if reference >= 0 else data.row + 0
        bus.x.va = start.va[at, data.row] - start.va[at, origin] + model.va_reference[origin]
        bus.x.vm = 0.5 * (data.vm_min + data.vm_max) if data.vm_held else start.vm[at, data.row]
        bus.x.p = bus.live * min(max(start.price[at, data.row] * per_cost, -ceiling), ceiling)
        bus.x.q = bus.live * min(max(start.price[at, n_bus + data.row] * per_cost, -ceiling), ceiling)
        bus.step.va = bus.step.vm = bus.step.p = bus.step.q = 0.0
        _set_duals(bus, 0.0 if data.vm_held else bus.live * start.vm_dual[at, data.row] * per_cost)
        amounts = bus.elastic.z
        amounts.first = amounts.second = amounts.third = amounts.fourth = settings.elastic_start


@inlined
def _load_units(model: Model, settings: Settings, batch: Batch, start: Point, k: int, work: Work) -> None:
    at, costs, per_cost = _row(start.va, k), _row(batch.cost, k), 1 / work.control[0].cost_scale
    for j in range(len(work.units)):
        unit, data = work.units[j], model.units[j]
        bus = work.buses[data.bus]
        if data.row < batch.lower.shape[1]:
            lower = max(batch.lower[_row(batch.lower, k), data.row], -FAR)
            upper = min(batch.upper[_row(batch.upper, k), data.row], FAR)
            unit.constant = batch.cost[costs, data.row, 0] * per_cost
            unit.linear = batch.cost[costs, data.row, 1] * per_cost
            unit.quadratic = batch.cost[costs, data.row, 2] * per_cost
            unit.q, x = data.q, start.injection[at, data.row]
        else:
            lower, upper = 0.0, max(bus.pd, 0.0)
            unit.constant, unit.linear, unit.quadratic = 0.0, settings.shed_price, 0.0
            unit.q, x = shed_ratio(bus.pd, bus.qd), min(settings.elastic_start, 0.5 * upper)
        if math.isnan(x):
            x = 0.5 * (lower + upper) if upper - lower < 0.5 * FAR else min(max(0.0, lower + 1), upper - 1)
        free = upper - lower > NARROW
        unit.x, unit.step, unit.free = min(max(x, lower), upper), 0.0, free
        # A fixed unit gets limits that are out of the way.
        unit.lower, unit.upper = (lower, upper) if free else (lower - 1, upper + 1)
        earned = data.p * bus.x.p + unit.q * bus.x.q + data.share * work.buses[data.other].x.p
        _set_duals(unit, free * (earned - unit.linear - 2 * unit.quadratic * unit.x))


@inlined
def store(model: Model, work: Work, answers: Answers) -> None:
    """The caller turns `cost` and `time` into what they mean: they get the unit of cost and the rounds spent."""
    control, point = work.control[0], answers.point
    k, n_bus, scale = int(control.scenario), len(work.buses), control.cost_scale
    answers.cost[k] = scale
    answers.time[k] += control.factorisations
    answers.iterations[k] += int(control.iterations)
    for i in range(n_bus):
        bus, data = work.buses[i], model.buses[i]
        point.va[k, data.row], point.vm[k, data.row] = bus.x.va, bus.x.vm
        point.price[k, data.row], point.price[k, n_bus + data.row] = bus.x.p * scale, bus.x.q * scale
        unexplained = bus.residual.vm / bus.x.vm if data.vm_held else 0.0
        point.vm_dual[k, data.row] = (bus.high.z - bus.low.z - unexplained) * scale
        amounts = bus.elastic.z
        answers.imbalance[k, data.row] = amounts.first - amounts.third
        answers.imbalance[k, n_bus + data.row] = amounts.second - amounts.fourth
        answers.shed[k, data.row] = 0.0
    for j in range(len(work.units)):
        unit, data = work.units[j], model.units[j]
        x = min(max(unit.x, unit.lower), unit.upper)
        if data.row < point.injection.shape[1]:
            point.injection[k, data.row] = x
        else:
            answers.shed[k, model.buses[data.bus].row] = x
    for b in range(point.angle_dual.shape[1]):
        point.angle_dual[k, b] = point.rating_dual[k, 2 * b] = point.rating_dual[k, 2 * b + 1] = 0.0
    for b in range(len(work.branches)):
        branch, data = work.branches[b], model.branches[b]
        for end, end_data in ((branch.near, data.near), (branch.far, data.far)):
            # From the dual of the squared limit to that of the limit itself.
            allowed = work.buses[end_data.bus].x.vm ** 2 if data.limits_current else 1.0
            per_dual = 2 * math.sqrt(end_data.per_rating * allowed * max(end.limit.h + allowed, 0.0))
            point.rating_dual[k, end_data.dual_row] = branch.on * end.limit.z * per_dual * scale
    for a in range(len(work.angles)):
        angle, data = work.angles[a], model.angles[a]
        point.angle_dual[k, data.row] = angle.on * data.sign * (angle.high.z - angle.low.z) * scale
