"""QCAC, the tangent model and SOC as one problem for the kernel. A bus's u is its angle, and its v is w = |V|²."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.kernel.graph import Graph, build_graph, node_record, record, records
from opfnet.kernel.lanes import inlined
from opfnet.kernel.limits import Aim, Move, Reach
from opfnet.kernel.memory import BLOCK, CONTROL, FOUR, FOUR_LIMITS, LIMIT, NODE, UNIT, Record
from opfnet.kernel.nodes import start_node, start_v, v_dual
from opfnet.kernel.ordering import Ordering
from opfnet.kernel.problem import Drawn, Settings
from opfnet.methods import dispatch
from opfnet.methods.angles import (
    ANGLE_LIMITS,
    angles_of,
    assemble_angles,
    follow_angles,
    load_angles,
    push_angles,
    store_angles,
)
from opfnet.methods.convex import lifted_terms
from opfnet.methods.convex.cuts import Cuts
from opfnet.methods.convex.lifted_terms import STIFFNESS, assemble_pairs, flow_of, follow_pairs, lift, push_pairs
from opfnet.methods.convex.pairs import admittances, pairs_of
from opfnet.methods.convex.weights import Base
from opfnet.methods.dispatch import END, RATED, dearest, end_data, load_rating, load_units, row_of, store_units

CONE_SCALE = 30.0  #: times the admittance; a cone's slack is then this many times the reactive power that it wastes

BUS = node_record("", "shunt_p shunt_q")
#: The `near` end is the one eliminated later. `sign` is 1 if that is the pair's from end, and else -1.
PAIR = record("source near far block first_branch last_branch first_cut last_cut", "sign scale per_size ridge")
BRANCH = record("source", "limits_current", near=END, far=END)
#: swing·Δ + near·w_near + far·w_far + drop·ξ + constant <= 0
CUT = record("source", "swing near far drop constant")

#: In the workspace: a limit with its gradient, and the column of a condensed variable.
SLOPED = (*RATED, ("slope", FOUR))
COLUMN = (("near", FOUR), ("far", FOUR))


class LiftedWork(NamedTuple):
    nodes: Any
    units: Any
    blocks: Any
    control: Any
    elastic: Any
    pairs: Any
    branches: Any
    cuts: Any
    angles: Any


class Relaxed(NamedTuple):
    """The last iterate of each scenario. Only a relaxation fills the last two."""

    point: Point
    flow: Array
    shed: Array
    elastic: Array  #: (n,) the power that appears or vanishes, in all
    product: Array  #: (n, 2 n_pair) c and then s
    cut_dual: Array  #: (n, n_cut)


class LiftedData(NamedTuple):
    graph: Graph
    pairs: Array
    branches: Array
    cuts: Array
    angles: Array
    turns: float  #: 1 if a pair's swing is the change of its buses' angles, 0 if it is free
    drops: float  #: 1 if pairs have drops and cones, else 0


class LiftedProblem(LiftedData):
    title = "convex solver"
    sources = (Path(__file__), Path(lifted_terms.__file__), *dispatch.SOURCES)
    layouts = LiftedWork(
        nodes=(*NODE, "pd", "qd", "live", "per_base", "rise_weight"),
        units=UNIT,
        blocks=BLOCK,
        control=CONTROL,
        elastic=FOUR_LIMITS,
        pairs=(
            "on", "c", "s", "angle", "weight", "excess", ("cone", LIMIT), ("slope", FOUR),
            "drop", "drop_step", "drop_residual", "per_drop", ("of_drop", COLUMN),
            "swing", "swing_step", "swing_residual", "per_swing", "share", ("of_swing", COLUMN),
        ),
        branches=("on", ("near", SLOPED), ("far", SLOPED)),
        cuts=LIMIT,
        angles=ANGLE_LIMITS,
    )  # fmt: skip

    def sizes(self) -> tuple[int, ...]:
        return *self.graph.sizes(), *map(len, (self.pairs, self.branches, self.cuts, self.angles))

    def load(self, settings: Settings, inputs: tuple[Batch, Point, Base], k: int, work: LiftedWork) -> None:
        batch, start, base = inputs
        work.control[0].cost_scale = dearest(batch, k) / settings.cost_weight
        for i in range(len(work.nodes)):
            _load_node(self, settings, batch, start, base, k, work, i)
        load_units(self, settings, batch, start, k, work)
        for p in range(len(work.pairs)):
            _load_pair(self, batch, start, base, k, work, p)
        load_angles(self, batch, start, k, work)

    def at_node(self, data: Record, node: Record) -> Drawn:
        """Demand and shunts, and the penalty on (u - 1)²."""
        w, u = node.x.v * node.live, node.x.v * node.per_base
        p, q, stiffness = data.shunt_p * w, data.shunt_q * w, 2 * node.rise_weight * u
        return Drawn(node.pd + p, node.qd + q, p, q, node.x.p * p + node.x.q * q + stiffness * (u - 1), stiffness * u)

    def assemble_terms(self, work: LiftedWork, move: Move) -> None:
        assemble_pairs(self, work, move)
        assemble_angles(self, work, move)

    def push_terms(self, work: LiftedWork, aim: Aim) -> None:
        push_pairs(self, work, aim)
        push_angles(self, work, aim)

    def follow_terms(self, work: LiftedWork, aim: Aim, reach: Reach) -> Reach:
        return follow_angles(self, work, aim, follow_pairs(self, work, aim, reach))

    def store(self, work: LiftedWork, found: Relaxed, k: int) -> None:
        point, scale = found.point, work.control[0].cost_scale
        found.elastic[k] = work.control[0].elastic
        for i in range(len(work.nodes)):
            node, data, n_bus = work.nodes[i], self.graph.nodes[i], point.va.shape[1]
            if data.source < n_bus:
                vm = point.vm[k, data.source] = math.sqrt(max(node.x.v, 1e-12))
                point.va[k, data.source] = node.x.u
                point.price[k, data.source], point.price[k, n_bus + data.source] = node.x.p * scale, node.x.q * scale
                point.vm_dual[k, data.source] = 2 * vm * v_dual(node) * scale
            else:
                point.row_dual[k, data.source - n_bus] = node.x.p * scale
        store_units(self, work, found, k)
        found.flow[k], point.rating_dual[k] = 0.0, 0.0
        for p in range(len(work.pairs)):
            _store_pair(self, work, found, k, p)
        store_angles(self, work, point, k)


@inlined
def _load_node(
    problem: LiftedProblem, settings: Settings, batch: Batch, start: Point, base: Base, k: int, work: Any, i: int
) -> None:
    node, data, per_cost = work.nodes[i], problem.graph.nodes[i], 1 / work.control[0].cost_scale
    source, n_bus, at, around = int(data.source), start.va.shape[1], row_of(start.va, k), row_of(base.va, k)
    node.live = node.u_free = node.pd = node.qd = node.x.u = node.rise_weight = price_p = price_q = 0.0
    node.per_base = 1.0
    if source < n_bus:
        reference, vm = batch.reference[row_of(batch.reference, k), source], base.vm[around, source]
        node.live, node.u_free = reference >= 0, problem.turns * (reference >= 0 and reference != source)
        node.pd, node.qd = batch.load[k, source], batch.load[k, n_bus + source]
        node.x.u = base.va[around, source]
        if problem.turns:
            node.per_base, node.rise_weight = 1 / (vm * vm), base.rise_weight[around] * base.level[around] * per_cost
        lowest, highest = batch.vm_min[row_of(batch.vm_min, k), source], batch.vm_max[row_of(batch.vm_max, k), source]
        start_v(node, vm * vm, lowest**2, highest**2, node.live * start.vm_dual[at, source] / (2 * vm) * per_cost)
        price_p, price_q = node.live * start.price[at, source], node.live * start.price[at, n_bus + source]
    else:
        price_p = start.row_dual[at, source - n_bus]
        start_v(node, 1.0, 1.0, 1.0, 0.0)
    start_node(work, i, settings, price_p * per_cost, price_q * per_cost)


@inlined
def _load_pair(problem: LiftedProblem, batch: Batch, start: Point, base: Base, k: int, work: Any, p: int) -> None:
    pair, data, per_cost = work.pairs[p], problem.pairs[p], 1 / work.control[0].cost_scale
    near, far, at, around = work.nodes[data.near], work.nodes[data.far], row_of(start.va, k), row_of(base.va, k)
    pair.on = pair.drop_step = pair.swing_step = pair.per_drop = 0.0
    for b in range(data.first_branch, data.last_branch):
        branch, given = work.branches[b], problem.branches[b]
        branch.on = batch.branch_on[row_of(batch.branch_on, k), given.source]
        pair.on = max(pair.on, branch.on)
        for end, of_end in ((branch.near, given.near), (branch.far, given.far)):
            dual = branch.on * per_cost * start.rating_dual[at, of_end.source]
            load_rating(end, batch.rating[row_of(batch.rating, k), of_end.source], dual)
    for c in range(data.first_cut, data.last_cut):
        work.cuts[c].z = 0.0
    c0, s0, level = base.c[around, data.source], data.sign * base.s[around, data.source], base.level[around] * per_cost
    if problem.turns:
        pair.c, pair.s, pair.angle, pair.swing, pair.drop = c0, s0, near.x.u - far.x.u, 0.0, 0.0
    else:  # the base is flat, and what is given as one is the start
        pair.c, pair.s, pair.angle, pair.swing, pair.drop = 1.0, 0.0, 0.0, s0, near.x.v + far.x.v - 2 * c0
    pair.weight = level * base.drop_weight[around, data.source]
    pair.excess = problem.drops * level * base.excess_weight[around] * base.admittance[around, data.source] ** 2
    pair.cone.z = (
        problem.drops * pair.on * max(pair.weight + level * base.drop_price[around, data.source], 0) / data.scale
    )


@inlined
def _store_pair(problem: LiftedProblem, work: Any, found: Relaxed, k: int, p: int) -> None:
    pair, data, scale, n_end = work.pairs[p], problem.pairs[p], work.control[0].cost_scale, found.flow.shape[1] // 2
    from_near, from_far = lift(problem, pair, work.nodes[data.near], work.nodes[data.far])
    for b in range(data.first_branch, data.last_branch):
        branch, given = work.branches[b], problem.branches[b]
        for end, of_end, at in ((branch.near, given.near, from_near), (branch.far, given.far, from_far)):
            flow, allowed = flow_of(of_end, at, branch.on), at.w if given.limits_current else 1.0
            found.flow[k, of_end.source], found.flow[k, n_end + of_end.source] = flow.p, flow.q
            found.point.rating_dual[k, of_end.source] = branch.on * scale * dispatch.plain_dual(end, allowed, 1.0)
    if not problem.turns:
        found.product[k, data.source] = from_near.c
        found.product[k, len(work.pairs) + data.source] = data.sign * from_near.s
        for c in range(data.first_cut, data.last_cut):
            found.cut_dual[k, problem.cuts[c].source] = pair.on * work.cuts[c].z * scale


def require_no_constant_current(case: Case) -> None:
    """Such a load draws power in proportion to |V|, which is not linear in w."""
    buses = case.buses
    expected = "no constant-current load, which only the methods 'ac', 'ipopt' and 'dc' model"
    drawing = buses.in_service & ((buses.pd_current != 0) | (buses.qd_current != 0))
    refuse(buses, drawing, expected, "pd_current", "qd_current")


def build_lifted(case: Case, drops: bool, angled: Array | None, cuts: Cuts | None) -> LiftedProblem:
    """An approximation limits the angles of the branches `angled`. A relaxation has `cuts`."""
    network, pairs, ordering = network_of(case), pairs_of(case), case.built(dispatch.ordering_of)
    nodes = dispatch.nodes_of(network, BUS)
    nodes["shunt_p"][: case.n_bus], nodes["shunt_q"][: case.n_bus] = network.shunt.real, network.shunt.imag
    at_from, at_to = ordering.position[pairs.ends]
    blocks, sign = ordering.block(at_from, at_to), np.where(at_from > at_to, 1.0, -1.0)
    size, rank = np.maximum(admittances(pairs, pairs.of_branch >= 0), 1), np.argsort(np.argsort(blocks))

    rows = np.flatnonzero(pairs.of_branch >= 0)
    rows, first_branch, last_branch = _grouped(rows, rank[pairs.of_branch[rows]], rank)
    cut_data, first_cut, last_cut = _cuts(cuts, rank, sign)
    pair_data = records(
        PAIR, source=np.arange(len(rank)), near=np.maximum(at_from, at_to), far=np.minimum(at_from, at_to),
        block=blocks, first_branch=first_branch, last_branch=last_branch, first_cut=first_cut, last_cut=last_cut,
        sign=sign, scale=CONE_SCALE * size, per_size=1 / size, ridge=STIFFNESS * size**2,
    )  # fmt: skip
    branches = _branches(case, ordering, rows)
    angled = np.arange(0) if angled is None else angled
    angles = angles_of(ordering, angled, network.ends[:, angled], network.angle_min[angled], network.angle_max[angled])
    n_limit = len(rank) + len(cut_data) + 2 * (len(branches) + len(angles))
    graph = build_graph(ordering, nodes, dispatch.units_of(network, False), blocks, n_limit)
    return LiftedProblem(
        graph, pair_data[np.argsort(rank)], branches, cut_data, angles, float(cuts is None), float(drops)
    )


def _grouped(items: Array, ranks: Array, rank: Array) -> tuple[Array, Array, Array]:
    """The items in the order of their pairs' ranks, and where those of each pair begin and end."""
    ordered = np.sort(ranks)
    return items[np.argsort(ranks, kind="stable")], np.searchsorted(ordered, rank), np.searchsorted(ordered, rank + 1)


def _branches(case: Case, ordering: Ordering, rows: Array) -> Array:
    network = network_of(case)
    near = ordering.position[network.ends[:, rows]].argmax(axis=0)
    ends = {
        name: end_data(network, ordering, end * case.n_branch + rows)
        for name, end in (("near", near), ("far", 1 - near))
    }
    return records(BRANCH, source=rows, limits_current=network.limits_current[rows], **ends)


def _cuts(cuts: Cuts | None, rank: Array, sign: Array) -> tuple[Array, Array | int, Array | int]:
    if cuts is None:
        return np.zeros(0, CUT), 0, 0
    source, first, last = _grouped(np.arange(len(cuts.pair)), rank[cuts.pair], rank)
    cuts = cuts.take(source)
    of_near, of_far = np.where(sign[cuts.pair] > 0, [cuts.of_from, cuts.of_to], [cuts.of_to, cuts.of_from])
    half = cuts.of_c / 2
    terms = {"swing": -cuts.of_s * sign[cuts.pair], "near": -of_near - half, "far": -of_far - half, "drop": half}
    return records(CUT, source=source, constant=cuts.least, **terms), first, last
