"""Everything that is worked out once for a case: the AC problem's data, and its cold start."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import qdldl
from scipy import sparse

from opfnet.grid.answers import Point
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import Network, network_of
from opfnet.grid.reuse import only
from opfnet.grid.tables import Array
from opfnet.grid.tiling import row_packs
from opfnet.kernel.graph import Graph, build_graph, links, records
from opfnet.kernel.ordering import Ordering, order
from opfnet.methods.ac.problem import BRANCH, BUS, CHARGE, LONE_END, MAGNITUDE, AcProblem
from opfnet.methods.angles import angles_of, not_implied
from opfnet.methods.dispatch import end_data, nodes_of, units_of

LINKED = [name.split("_") for name in LONE_END.names or () if LONE_END[name].names == ("block", "is_flipped")]


def build_problem(case: Case, sheds: bool, all_angles: bool = False) -> AcProblem:
    """With `sheds`, each bus also has a unit that stands for its unserved demand.

    With `all_angles` it keeps the angle limits that the case's own ratings and voltage ranges enforce.
    """
    network, wiring, ordering = network_of(case), case.built(_wiring), case.built(_ordering)
    branches, ends = case.reused(_terms, only(network, "own mutual limits_current", **vars(wiring)), ordering)
    written, controls = branches["block"][branches["is_first"] == 1], network.controls
    loaded = only(network, "shunt current", **vars(wiring))
    graph = case.reused(_shedding_graph if sheds else _graph, loaded, ordering, written)
    magnitudes, banks, charges, soft = case.reused(_voltage_terms, wiring, ordering)
    angles = case.built(_angles, all_angles)
    graph = graph._replace(n_limit=graph.n_limit + 2 * (len(branches) + len(angles)) + len(ends) + len(soft))
    return AcProblem(
        graph, branches, ends, magnitudes, banks, charges, soft, angles,
        network.va_reference, controls.nominal, controls.split(controls.upper)[2].copy(),
    )  # fmt: skip


def cold_start(case: Case) -> Point:
    """The voltages with the least series current, as a flat start puts huge flows on taps and phase shifters."""
    network, on, branches = network_of(case), make_batch(case).branch_on[0], case.branches
    middle = (network.vm_min + network.vm_max) / 2
    va, vm = case.reused(
        _smooth, network.ends[:, on], np.abs(network.mutual[0, on]), branches.shift[on], branches.tap[on], middle
    )
    controls = network.controls
    setting = np.clip(controls.nominal, controls.lower, controls.upper)
    cold = Point.unknown(network, 1, va=va[None].copy(), vm=vm[None].copy(), setting=setting[None])
    for duals in cold.duals():
        duals[:] = 0.0
    return cold


def _smooth(ends: Array, weight: Array, shift: Array, tap: Array, middle: Array) -> tuple[Array, Array]:
    """va and vm. Both solve a Laplacian of the branches, of which QDLDL takes the upper triangle."""
    n_bus, (low, high) = len(middle), np.sort(ends, axis=0)
    weight, buses = weight * (low != high), np.arange(n_bus)
    degree, places = np.bincount(ends.ravel(), np.tile(weight, 2), n_bus), (np.r_[low, buses], np.r_[high, buses])

    def matrix(stiffness: float) -> sparse.csc_array:
        return sparse.csc_array((np.r_[-weight, degree + stiffness], places), (n_bus, n_bus))

    def pull(across: Array) -> Array:
        return np.bincount(ends.ravel(), np.r_[weight * across, -weight * across], n_bus).astype(float)

    solver = qdldl.Solver(matrix(1e-6), upper=True)
    va = solver.solve(pull(np.radians(shift)))
    solver.update(matrix(10.0), upper=True)
    return va, np.exp(solver.solve(pull(np.log(tap)) + 10.0 * np.log(middle)))


class OwnNodes(NamedTuple):
    """The nodes that follow the buses and the rows. A branch or a bus without one has -1."""

    control: Array  #: (n_branch,)
    bank: Array  #: (n_bank,)
    stretch: Array  #: (n_branch,) of a soft rating
    give: Array  #: (n_bus,) of a soft voltage range
    n_node: int  #: of the whole problem


def own_nodes(network: Network) -> OwnNodes:
    controls, first, parts = network.controls, network.n_bus + len(network.rows), []
    controlled = np.zeros(network.n_branch, bool)
    controlled[controls.branch] = True
    soft = (penalty < np.inf for penalty in (network.overload_penalty, network.voltage_penalty))
    for has_one in (controlled, np.ones(len(controls.bank), bool), *soft):
        parts.append(np.where(has_one, first + np.cumsum(has_one) - 1, -1))
        first += int(has_one.sum())
    return OwnNodes(parts[0], parts[1], parts[2], parts[3], first)


def _wiring(case: Case) -> Network:
    """What joins the nodes: the network without its admittances, limits and costs."""
    network = network_of(case)
    rows = replace(network.rows, lower=np.zeros(len(network.rows)), upper=np.zeros(0))
    injections = replace(network.injections, cost=np.zeros(0), segment_start=np.zeros(0), segment_end=np.zeros(0))
    names = "n_bus n_branch ends controls overload_penalty voltage_penalty"
    return case.reused(_as_before, only(network, names, rows=rows, injections=injections))


def _as_before(wiring: Network) -> Network:
    """Through `reused` it gives the earlier of two equal objects, so that later steps need not compare them again."""
    return wiring


def _ordering(case: Case) -> Ordering:
    return case.reused(_order, case.built(_wiring), case.built(row_packs))


def _order(network: Network, packs: Array) -> Ordering:
    nodes = _lone_ends(network)[2]
    edges = [network.ends, units_of(network, False).edges(), *(np.stack([nodes[a], nodes[b]]) for a, b in LINKED)]
    edges += [terms["joined"] for terms in _with_magnitudes(network)]
    return order(np.hstack(edges), own_nodes(network).n_node, np.where(packs < 0, -1, network.n_bus + packs))


def _graph(network: Network, ordering: Ordering, written: Array, sheds: bool = False) -> Graph:
    """Its count of limits leaves out those of the terms."""
    return build_graph(ordering, _nodes(network), units_of(network, sheds), written, 0)


_shedding_graph = partial(_graph, sheds=True)


def _voltage_terms(network: Network, ordering: Ordering) -> tuple[Array, Array, Array, Array]:
    magnitudes, banks, soft = (_magnitudes(ordering, **terms) for terms in _with_magnitudes(network))
    return magnitudes, banks, _charges(network, ordering), soft


def _nodes(network: Network) -> Array:
    nodes = nodes_of(network, BUS, own_nodes(network).n_node - network.n_bus - len(network.rows))
    for name, drawn in (("shunt", network.shunt), ("current", network.current)):
        nodes[f"{name}_p"][: network.n_bus], nodes[f"{name}_q"][: network.n_bus] = drawn.real, drawn.imag
    return nodes


def _terms(network: Network, ordering: Ordering) -> tuple[Array, Array]:
    own = own_nodes(network)
    plain = (network.ends[0] != network.ends[1]) & (own.control < 0) & (own.stretch < 0)
    return _branches(network, ordering, np.flatnonzero(plain)), _ends(network, ordering)


def _branches(network: Network, ordering: Ordering, rows: Array) -> Array:
    blocks = ordering.block(*ordering.position[network.ends[:, rows]])
    in_order = np.argsort(blocks, kind="stable")
    rows, blocks = rows[in_order], blocks[in_order]
    near = ordering.position[network.ends[:, rows]].argmax(axis=0)
    return records(
        BRANCH, source=rows, block=blocks, is_first=np.diff(blocks, prepend=-1) != 0,
        limits_current=network.limits_current[rows], near=end_data(network, ordering, near * network.n_branch + rows),
        far=end_data(network, ordering, (1 - near) * network.n_branch + rows),
    )  # fmt: skip


def _lone_ends(network: Network) -> tuple[Array, Array, dict[str, Array]]:
    """The place of each among all ends, the complex weight whose real part of the flow counts, and its nodes.

    An end names its own bus in place of a node that it does not have.
    """
    n_end, extra, limited = 2 * network.n_branch, own_nodes(network), network.rows.of_flows.tocoo()
    at_buses = np.flatnonzero(np.tile((extra.control >= 0) | (extra.stretch >= 0), 2))
    source = np.r_[at_buses, limited.col % max(n_end, 1)]
    weight = np.r_[np.ones(len(at_buses)), limited.data * np.where(limited.col < n_end, 1, -1j)]
    own, other = network.ends.ravel()[source], network.ends[::-1].ravel()[source]
    nodes = {"own": own, "other": other, "priced": np.r_[own[: len(at_buses)], network.n_bus + limited.row]}
    control, stretch = np.tile(extra.control, 2)[source], np.tile(extra.stretch, 2)[source]
    nodes["control"] = np.where(control < 0, own, control)
    nodes["stretch"] = np.where((stretch < 0) | (nodes["priced"] != own), own, stretch)
    usable = own != other
    return source[usable], weight[usable], {name: values[usable] for name, values in nodes.items()}


def _ends(network: Network, ordering: Ordering) -> Array:
    source, weight, nodes = _lone_ends(network)
    if not len(source):
        return np.zeros(0, LONE_END)
    branch, feeds_bus = source % max(network.n_branch, 1), nodes["priced"] == nodes["own"]
    return records(
        LONE_END, end=end_data(network, ordering, source, weight), branch=branch, is_from=source < network.n_branch,
        is_controlled=nodes["control"] != nodes["own"], is_soft=nodes["stretch"] != nodes["own"], feeds_q=feeds_bus,
        limits_current=network.limits_current[branch] & feeds_bus,
        **{name: ordering.position[nodes[name]] for name in ("other", "control", "stretch", "priced")},
        **{f"{a}_{b}": links(ordering, nodes[a], nodes[b]) for a, b in LINKED},
    )  # fmt: skip


def _with_magnitudes(network: Network) -> tuple[dict[str, Any], ...]:
    """The weights in `of_vm`, the banks, and the ends of soft ranges. A link runs from the first node `joined`."""
    of_vm, controls, own = network.rows.of_vm, network.controls, own_nodes(network)
    rows = network.n_bus + np.repeat(np.arange(of_vm.shape[0]), np.diff(of_vm.indptr))
    steps, position = (controls.split(setting)[2] for setting in (controls.upper, controls.nominal))
    soft = np.repeat(np.flatnonzero(own.give >= 0), 2)
    banks = np.stack([controls.bank_bus, own.bank])
    return (
        {"joined": np.stack([rows, of_vm.indices]), "weight": of_vm.data},
        {"joined": banks, "weight": -controls.per_step * steps, "origin": 1 + position / steps},
        {"joined": np.stack([soft, own.give[soft]]), "weight": np.resize([1.0, -1.0], len(soft))},
    )


def _magnitudes(ordering: Ordering, joined: Array, **numbers: Array) -> Array:
    bus, node = np.sort(joined, axis=0)
    at = ordering.position
    return records(MAGNITUDE, source=bus, bus=at[bus], node=at[node], link=links(ordering, *joined), **numbers)


def _charges(network: Network, ordering: Ordering) -> Array:
    own = own_nodes(network)
    node, penalty = np.r_[own.stretch, own.give], np.r_[network.overload_penalty, network.voltage_penalty]
    at = np.flatnonzero(node >= 0)
    is_branch = at < network.n_branch
    source = np.where(is_branch, at, at - network.n_branch)
    return records(CHARGE, node=ordering.position[node[at]], source=source, is_branch=is_branch, penalty=penalty[at])


def _angles(case: Case, all_angles: bool) -> Array:
    """The angle limits that a rating does not already enforce, and the shifts, whose ranges come with a scenario."""
    network, ordering = network_of(case), case.built(_ordering)
    is_limited = np.isfinite(network.angle_min) | np.isfinite(network.angle_max)
    controls, rows = network.controls, np.flatnonzero(not_implied(network) | (all_angles & is_limited))
    rows = rows[network.ends[0, rows] != network.ends[1, rows]]
    across = angles_of(ordering, rows, network.ends[:, rows], network.angle_min[rows], network.angle_max[rows])
    shifting = controls.branch[controls.split(controls.lower < controls.upper)[1]]
    nodes, unknown = np.tile(own_nodes(network).control[shifting], (2, 1)), np.zeros(len(shifting))
    angles = np.concatenate([across, angles_of(ordering, shifting, nodes, unknown, unknown)], dtype=across.dtype)
    return angles[np.argsort(angles["block"], kind="stable")]
