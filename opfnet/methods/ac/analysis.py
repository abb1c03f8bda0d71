"""Everything that is worked out once for a case: the AC problem's data, and its cold start."""

from __future__ import annotations

import numpy as np
import qdldl
from scipy import sparse

from opfnet.grid.answers import Point
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import Network, network_of
from opfnet.grid.tables import Array
from opfnet.kernel.graph import build_graph, links, records
from opfnet.kernel.ordering import Ordering, order
from opfnet.methods.ac.problem import BRANCH, BUS, LONE_END, MAGNITUDE, AcProblem
from opfnet.methods.angles import angles_of, not_implied
from opfnet.methods.dispatch import end_data, nodes_of, units_of

LINKED = [name.split("_") for name in LONE_END.names or () if LONE_END[name].names == ("block", "is_flipped")]


def build_problem(case: Case, sheds: bool) -> AcProblem:
    """With `sheds`, each bus also has a unit that stands for its unserved demand."""
    network = network_of(case)
    controls, ordering = network.controls, case.built(_ordering)
    branches, ends, angles = case.built(_terms)
    written = branches["block"][branches["is_first"] == 1]
    n_limit = 2 * (len(branches) + len(angles)) + len(ends)
    graph = build_graph(ordering, _nodes(network), units_of(network, sheds), written, n_limit)
    shifts = (controls.lower < controls.upper)[len(controls) :]
    magnitudes = _magnitudes(network, ordering)
    return AcProblem(graph, branches, ends, magnitudes, angles, network.va_reference, controls.nominal, shifts)


def cold_start(case: Case) -> Point:
    """The voltages with the least series current, as a flat start puts huge flows on taps and phase shifters."""
    network, on = network_of(case), make_batch(case).branch_on[0]
    n_bus, ends, branches = network.n_bus, network.ends[:, on], case.branches
    weight = np.abs(network.mutual[0, on])
    incidence = sparse.csr_array(
        (np.repeat([1.0, -1.0], len(weight)), (ends.ravel(), np.tile(np.arange(len(weight)), 2))), (n_bus, len(weight))
    )
    laplacian = incidence @ sparse.diags_array(weight) @ incidence.T

    def smooth(across: Array, stiffness: float, towards: Array | float) -> Array:
        matrix = laplacian + stiffness * sparse.eye_array(n_bus)
        return qdldl.Solver(sparse.csc_array(matrix)).solve(incidence @ (weight * across) + stiffness * towards)

    va = smooth(np.radians(branches.shift[on]), 1e-6, 0.0)
    vm = np.exp(smooth(np.log(branches.tap[on]), 10.0, np.log((network.vm_min + network.vm_max) / 2)))
    controls = network.controls
    setting = np.clip(controls.nominal, controls.lower, controls.upper)
    cold = Point.unknown(network, 1, va=va[None], vm=vm[None], setting=setting[None])
    for duals in cold.duals():
        duals[:] = 0.0
    return cold


def _ordering(case: Case) -> Ordering:
    network = network_of(case)
    nodes = _lone_ends(network)[2]
    edges = [network.ends, units_of(network, False).edges(), *(np.stack([nodes[a], nodes[b]]) for a, b in LINKED)]
    edges.append(_limited_magnitudes(network))
    return order(np.hstack(edges), network.n_bus + len(network.rows) + len(network.controls))


def _nodes(network: Network) -> Array:
    controls, taps = network.controls, slice(len(network.controls))
    lower, upper = (controls.nominal[taps] / limit[taps] for limit in (controls.upper, controls.lower))
    nodes = nodes_of(network, BUS, np.r_[network.vm_min, lower], np.r_[network.vm_max, upper])
    for name, drawn in (("shunt", network.shunt), ("current", network.current)):
        nodes[f"{name}_p"][: network.n_bus], nodes[f"{name}_q"][: network.n_bus] = drawn.real, drawn.imag
    return nodes


def _terms(case: Case) -> tuple[Array, Array, Array]:
    network, ordering = network_of(case), case.built(_ordering)
    fixed = network.ends[0] != network.ends[1]
    fixed[network.controls.branch] = False
    return _branches(network, ordering, np.flatnonzero(fixed)), _ends(network, ordering), _angles(network, ordering)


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
    """The place of each among all ends, the complex weight whose real part of the flow counts, and its four nodes."""
    n_bus, n_end, controlled = network.n_bus, 2 * network.n_branch, network.controls.branch
    limited, of_controls = network.rows.of_flows.tocoo(), np.r_[controlled, network.n_branch + controlled]
    source = np.r_[of_controls, limited.col % max(n_end, 1)]
    weight = np.r_[np.ones(len(of_controls)), limited.data * np.where(limited.col < n_end, 1, -1j)]
    own, other = network.ends.ravel()[source], network.ends[::-1].ravel()[source]
    control = np.full(network.n_branch, -1)
    control[controlled] = n_bus + len(network.rows) + np.arange(len(controlled))
    control = np.tile(control, 2)[source]
    priced = np.r_[own[: len(of_controls)], n_bus + limited.row]
    nodes = {"own": own, "other": other, "control": np.where(control < 0, own, control), "priced": priced}
    usable = own != other
    return source[usable], weight[usable], {name: values[usable] for name, values in nodes.items()}


def _ends(network: Network, ordering: Ordering) -> Array:
    source, weight, nodes = _lone_ends(network)
    branch, feeds_bus = source % max(network.n_branch, 1), nodes["priced"] == nodes["own"]
    ends = records(
        LONE_END, end=end_data(network, ordering, source, weight), branch=branch, is_from=source < network.n_branch,
        is_controlled=nodes["control"] != nodes["own"], feeds_q=feeds_bus,
        limits_current=network.limits_current[branch] & feeds_bus,
        **{name: ordering.position[nodes[name]] for name in ("other", "control", "priced")},
        **{f"{a}_{b}": links(ordering, nodes[a], nodes[b]) for a, b in LINKED},
    )  # fmt: skip
    ends["end"]["per_rating"] *= feeds_bus
    return ends


def _limited_magnitudes(network: Network) -> Array:
    """(2, n) the nodes of the row and of the bus, for each weight in `of_vm`."""
    of_vm = network.rows.of_vm
    return np.stack([network.n_bus + np.repeat(np.arange(of_vm.shape[0]), np.diff(of_vm.indptr)), of_vm.indices])


def _magnitudes(network: Network, ordering: Ordering) -> Array:
    nodes = _limited_magnitudes(network)
    priced, bus = ordering.position[nodes]
    return records(
        MAGNITUDE, bus=bus, priced=priced, weight=network.rows.of_vm.data, priced_bus=links(ordering, *nodes)
    )


def _angles(network: Network, ordering: Ordering) -> Array:
    """The angle limits that a rating does not already enforce, and the ranges of the shifts."""
    controls, rows = network.controls, np.flatnonzero(not_implied(network))
    across = angles_of(ordering, rows, network.ends[:, rows], network.angle_min[rows], network.angle_max[rows])
    lower, upper = ((limit - controls.nominal)[len(controls) :] for limit in (controls.lower, controls.upper))
    free = np.flatnonzero(lower < upper)
    nodes = np.tile(network.n_bus + len(network.rows) + free, (2, 1))
    angles = np.concatenate(
        [across, angles_of(ordering, controls.branch[free], nodes, lower[free], upper[free])], dtype=across.dtype
    )
    return angles[np.argsort(angles["block"], kind="stable")]
