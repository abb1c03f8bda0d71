"""The DC model as a problem for the kernel. A bus's u is its angle; its v is held, and its Q balance is empty."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.answers import Answers, Point
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.kernel import narrow
from opfnet.kernel.graph import Graph, Units, build_graph, node_record, record, records
from opfnet.kernel.limits import Aim, Move, Reach, start_range
from opfnet.kernel.memory import BLOCK, CONTROL, FOUR_LIMITS, NODE, UNIT, Record
from opfnet.kernel.nodes import diagonal, start_node, start_v
from opfnet.kernel.problem import Drawn, Settings
from opfnet.methods import dispatch
from opfnet.methods.angles import (
    ANGLE_LIMITS,
    angles_of,
    assemble_angles,
    follow_angles,
    limit_angle,
    push_angles,
    store_angles,
)
from opfnet.methods.convex.costs import UNLIMITED
from opfnet.methods.convex.pairs import Pairs, pairs_of, row
from opfnet.methods.dispatch import dearest, load_units, row_of, store_units
from opfnet.support.compiling import cached

BUS = node_record("", "drawn va_reference")
#: p_from = susceptance·(va[start] - va[end] - shift)
LINE = record("source start end block", "susceptance shift")


class DcWork(NamedTuple):
    nodes: Any
    units: Any
    blocks: Any
    control: Any
    elastic: Any
    lines: Any
    angles: Any


class DcData(NamedTuple):
    graph: Graph
    lines: Array
    angles: Array  #: of each line. A scenario narrows them to the angles at which the line reaches its rating


class DcProblem(DcData):
    title = "DC solver"
    sources = (Path(__file__), *dispatch.SOURCES)
    layouts = DcWork((*NODE, "pd", "qd"), UNIT, BLOCK, CONTROL, FOUR_LIMITS, ("on",), ANGLE_LIMITS)

    factor, solve = narrow.factor, narrow.solve

    def sizes(self) -> tuple[int, ...]:
        return *self.graph.sizes(), len(self.lines), len(self.angles)

    def load(self, settings: Settings, inputs: tuple[Batch, Point], k: int, work: DcWork) -> None:
        batch, start = inputs
        control, n_bus = work.control[0], batch.reference.shape[1]
        control.cost_scale = dearest(batch, k) / settings.cost_weight
        for i in range(len(work.nodes)):
            node, data = work.nodes[i], self.graph.nodes[i]
            reference = batch.reference[row_of(batch.reference, k), data.source] if data.source < n_bus else -1
            node.pd = batch.load[k, data.source] + data.drawn if reference >= 0 else 0.0
            node.u_free, node.x.u = reference >= 0 and reference != data.source, data.va_reference
            start_v(node, 1.0, 1.0, 1.0, 0.0)
            start_node(work, i, settings, 0.0, 0.0)
        load_units(self, settings, batch, start, k, work)
        rated, n_branch = row_of(batch.rating, k), batch.branch_on.shape[1]
        for b in range(len(work.lines)):
            line, limits = self.lines[b], self.angles[b]
            on = work.lines[b].on = batch.branch_on[row_of(batch.branch_on, k), line.source]
            rating = min(batch.rating[rated, line.source], batch.rating[rated, n_branch + line.source])
            reach = rating / abs(line.susceptance)
            low, high = max(limits.lower, line.shift - reach), min(limits.upper, line.shift + reach)
            # In these units a branch's rating is ±1, however stiff the branch is.
            slope = max(2 / max(high - low, 1e-6), 1.0) if on and (low > -np.inf or high < np.inf) else 0.0
            limit_angle(work.angles[b], low, high, slope)
            start_range(work.angles[b], 0.0)

    def at_node(self, data: Record, node: Record) -> Drawn:
        zero = 0.0 * node.pd
        return Drawn(node.pd, zero, zero, zero, zero, zero)

    def assemble_terms(self, work: DcWork, move: Move) -> None:
        for b in range(len(work.lines)):
            data = self.lines[b]
            start, end, susceptance = work.nodes[data.start], work.nodes[data.end], work.lines[b].on * data.susceptance
            flow, pull = susceptance * (start.x.u - end.x.u - data.shift), susceptance * (start.x.p - end.x.p)
            start.residual.u, start.residual.p = start.residual.u + pull, start.residual.p + flow
            end.residual.u, end.residual.p = end.residual.u - pull, end.residual.p - flow
            diagonal(self, work, data.start).u.p += susceptance
            diagonal(self, work, data.end).u.p += susceptance
            work.blocks[data.block].u.p -= susceptance
            work.blocks[data.block].p.u -= susceptance
        assemble_angles(self, work, move)

    def push_terms(self, work: DcWork, aim: Aim) -> None:
        push_angles(self, work, aim)

    def follow_terms(self, work: DcWork, aim: Aim, reach: Reach) -> Reach:
        return follow_angles(self, work, aim, reach)

    def store(self, work: DcWork, found: Any, k: int) -> None:
        point, control, n_bus = found.point, work.control[0], found.point.va.shape[1]
        found.elastic[k] = control.elastic
        for i in range(len(work.nodes)):
            node, source = work.nodes[i], self.graph.nodes[i].source
            if source < n_bus:
                point.va[k, source], point.price[k, source] = node.x.u, node.x.p * control.cost_scale
            else:
                point.row_dual[k, source - n_bus] = node.x.p * control.cost_scale
        store_units(self, work, found, k)
        store_angles(self, work, point, k)


def require_dc(case: Case, branch_on: Array) -> None:
    branches, units = case.branches, case.generators
    refuse(branches, branch_on & (branches.x == 0), "a non-zero reactance, which method 'dc' needs", "x")
    priced = units.q_cost.any(axis=1) | np.nan_to_num(units.q_cost_points[:, :, 1]).any(axis=1)
    refuse(units, units.in_service & priced, "no reactive cost, as method 'dc' has no reactive power")
    reactive = case.constraints.counts("qg", "dc_line_q_from", "dc_line_q_to", "q_from", "q_to")
    refuse(case.constraints, case.constraints.in_service & reactive, "only MW, as method 'dc' has no reactive power")


def susceptances(case: Case) -> Array:
    x = case.branches.x * case.branches.tap
    return np.divide(1, x, out=np.zeros(case.n_branch), where=x != 0)


def _rated_angles(case: Case, batch: Batch) -> tuple[Array, Array]:
    """The angles at which each branch reaches its rating."""
    with np.errstate(divide="ignore"):
        reach = np.minimum(*np.hsplit(batch.rating, 2)) / np.abs(case.built(susceptances))
    return np.radians(case.branches.shift) - reach, np.radians(case.branches.shift) + reach


def build_dc(case: Case) -> DcProblem:
    network, ordering = network_of(case), case.built(dispatch.ordering_of)
    nodes = dispatch.nodes_of(network, BUS)
    nodes["v_held"] = True
    nodes["drawn"][: case.n_bus], nodes["va_reference"][: case.n_bus] = (
        (network.shunt + network.current).real,
        network.va_reference,
    )
    rows = np.flatnonzero(network.ends[0] != network.ends[1])
    rows = rows[np.argsort(ordering.block(*ordering.position[network.ends[:, rows]]), kind="stable")]
    start, end = ordering.position[network.ends[:, rows]]
    lines = records(
        LINE, source=rows, start=start, end=end, block=ordering.block(start, end),
        susceptance=susceptances(case)[rows], shift=np.radians(case.branches.shift[rows]),
    )  # fmt: skip
    angles = angles_of(ordering, rows, network.ends[:, rows], network.angle_min[rows], network.angle_max[rows])

    units = dispatch.units_of(network, False)
    kept = np.flatnonzero((units.p != 0) | (np.diff(units.feeds.indptr) > 0))
    units = Units(units.node[kept], units.p[kept], np.zeros(len(kept)), units.feeds[kept])
    graph = build_graph(ordering, nodes, units, np.arange(0), 2 * len(angles))
    graph.units["source"] = kept[graph.units["source"]]
    return DcProblem(graph, lines, angles)


def write_flows(case: Case, batch: Batch, answers: Answers) -> None:
    """From the kernel's angles. The dual of each branch's one range goes to the limit that it came from."""
    network, point, (low, high) = network_of(case), answers.point, _rated_angles(case, batch)
    susceptance, n_branch = case.built(susceptances), case.n_branch
    flow = (point.va[:, network.ends[0]] - point.va[:, network.ends[1]] - np.radians(case.branches.shift)) * susceptance
    answers.flow[:, :n_branch] = flow * batch.branch_on
    answers.flow[:, n_branch : 2 * n_branch] = -answers.flow[:, :n_branch]
    by_rating = np.where(point.angle_dual > 0, high <= network.angle_max, low >= network.angle_min)
    pressure = np.divide(point.angle_dual, susceptance, out=np.zeros(flow.shape), where=by_rating & (susceptance != 0))
    point.rating_dual[:, :n_branch], point.rating_dual[:, n_branch:] = np.maximum(pressure, 0), np.maximum(-pressure, 0)
    point.angle_dual[by_rating] = 0.0


def measure_dc(case: Case, batch: Batch, answers: Answers) -> None:
    """Give DC answers their cost, and their violation at 1 p.u. with the reactive power that comes closest there."""
    network, point, n_gen = network_of(case), answers.point, case.n_gen
    vm, fed = np.clip(1, network.vm_min, network.vm_max), network.injections.row
    injection = np.nan_to_num(point.injection)
    drawn = (network.shunt * vm**2 + network.current * vm).imag
    _share_reactive(pairs_of(case), batch, point.va, vm, drawn, fed, injection)
    verdict = check(network, batch, point._replace(vm=np.tile(vm, (batch.n, 1)), injection=injection))
    answers.cost[:], answers.violation[:] = verdict.cost, verdict.violation
    running = (batch.lower != 0) | (batch.upper != 0)
    running[:, n_gen : 2 * n_gen] |= running[:, :n_gen]
    reactive = fed >= case.n_bus
    point.injection[:, reactive] = np.where(running[:, reactive], np.nan, 0.0)


@cached
def _share_reactive(
    pairs: Pairs, batch: Batch, va: Array, vm: Array, drawn: Array, fed: Array, injection: Array
) -> None:
    """The units of a bus all take the same share of their range."""
    n_bus = len(vm)
    voltage, needed, room = np.empty(n_bus, np.complex128), np.empty(n_bus), np.empty(n_bus)
    for k in range(len(va)):
        on = row(batch.branch_on, k)
        lowers, uppers = row(batch.lower, k), row(batch.upper, k)
        for i in range(n_bus):
            voltage[i] = complex(vm[i] * np.cos(va[k, i]), vm[i] * np.sin(va[k, i]))
            needed[i], room[i] = batch.load[k, n_bus + i] + drawn[i], 1e-12
        for b in range(len(on)):
            for end in range(2 * on[b]):
                i, j = pairs.branch_ends[end, b], pairs.branch_ends[1 - end, b]
                needed[i] += (
                    pairs.own[end, b] * vm[i] ** 2 + pairs.mutual[end, b] * voltage[i] * voltage[j].conjugate()
                ).imag
        for is_sharing in range(2):
            for j in range(len(fed)):
                if fed[j] >= n_bus:
                    lower, upper, i = max(lowers[j], -UNLIMITED), min(uppers[j], UNLIMITED), fed[j] - n_bus
                    if is_sharing:
                        injection[k, j] = lower + (upper - lower) * min(max(needed[i] / room[i], 0.0), 1.0)
                    else:
                        needed[i], room[i] = needed[i] - lower, room[i] + (upper - lower)
