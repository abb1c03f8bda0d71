"""Everything that the block interior point works out once for a case: ordering, schedule and coefficients."""

from __future__ import annotations

import numpy as np
import qdldl
from numba import njit
from scipy import sparse
from scipy.sparse.csgraph import depth_first_order

from opfnet.exact.kernel.factor import Schedule
from opfnet.exact.kernel.model import ANGLE, BRANCH, BUS, UNIT, Model
from opfnet.grid.answers import Point, point_widths
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import Network, network_of
from opfnet.grid.tables import Array


def build_model(case: Case, sheds: bool) -> Model:
    """The kernel's view of a case. With `sheds`, each bus also has a unit that stands for its unserved demand."""
    network = network_of(case)
    if sheds:
        model = case.built(build_model, False)
        buses = np.arange(network.n_bus)
        shedding = _records(UNIT, row=len(network.injections) + buses, bus=buses, other=buses, p=1.0)
        return model._replace(units=np.concatenate([model.units, shedding], dtype=UNIT))

    injections, n_bus = network.injections, network.n_bus
    usable = np.flatnonzero(network.ends[0] != network.ends[1])
    own_bus, second_bus = injections.row % n_bus, injections.second_row % n_bus
    spans = own_bus != second_bus
    edges = np.hstack([network.ends[:, usable], [own_bus[spans], second_bus[spans]]])
    position, start, row = _order(edges, n_bus)
    keys = np.repeat(np.arange(n_bus), np.diff(start)) * n_bus + row

    def block_of(a: Array, b: Array) -> Array:
        return np.searchsorted(keys, np.minimum(a, b) * n_bus + np.maximum(a, b))

    blocks = block_of(*position[network.ends[:, usable]])
    in_order = np.argsort(blocks, kind="stable")
    branches = _branches(network, position, usable[in_order], blocks[in_order])
    is_q, bus, other = injections.row >= n_bus, position[own_bus], position[second_bus]
    units = _records(
        UNIT, row=np.arange(len(injections)), bus=bus, other=other, block=block_of(bus, other),
        p=~is_q & (spans | (injections.second_row >= n_bus) | (injections.second_share == 0)),
        q=is_q + injections.second_share * (injections.second_row >= n_bus), share=injections.second_share * spans,
    )  # fmt: skip
    # A DC line's block is added to before the branches come, so it is cleared with the fill.
    branches["is_first"] &= ~np.isin(branches["block"], units["block"][spans])
    fill = np.setdiff1d(np.arange(len(row)), np.r_[start[:-1], branches["block"][branches["is_first"] == 1]])
    schedule = Schedule(*(values.astype(np.uint32) for values in (start, row, _targets(start, row), fill)))
    units = units[np.argsort(bus, kind="stable")]
    return Model(_buses(network, position), units, branches, _angles(network, branches), schedule, network.va_reference)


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
    duals = (np.zeros((1, width)) for width in point_widths(network)[3:])
    return Point(va[None], vm[None], np.full((1, len(network.injections)), np.nan), *duals)


def _order(edges: Array, n_bus: int) -> tuple[Array, Array, Array]:
    """The position of each bus in the elimination, and the factor's pattern: where columns start, and their rows.

    QDLDL finds a minimum-degree order and its fill as it factors a Laplacian of the same graph.
    """
    graph = sparse.csc_array((np.ones(edges.shape[1]), tuple(edges)), shape=(n_bus, n_bus))
    graph = graph + graph.T
    lower, _, order = qdldl.Solver(sparse.csc_array(sparse.diags_array(graph.sum(axis=0) + 1.0) - graph)).factors()
    # Finishing each subtree of the elimination before the next leaves the fill as it is, and keeps the work in cache.
    buses, heights = np.arange(n_bus), np.diff(lower.indptr)
    parent = np.where(heights > 0, np.r_[lower.indices, 0][lower.indptr[:-1]], n_bus)
    tree = sparse.csr_array((np.ones(n_bus), (parent, buses)), shape=(n_bus + 1, n_bus + 1))
    moved = np.argsort(depth_first_order(tree, n_bus, return_predecessors=False)[:0:-1])
    rows, columns = moved[np.r_[buses, lower.indices]], moved[np.r_[buses, np.repeat(buses, heights)]]
    pattern = sparse.csc_array((np.ones(len(rows)), (rows, columns)), shape=(n_bus, n_bus))
    pattern.sort_indices()
    return moved[np.argsort(order)], pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64)


@njit(cache=True, nogil=True)
def _targets(start: Array, row: Array) -> Array:
    """The block that each pair of blocks in a column updates."""
    size = 0
    for k in range(len(start) - 1):
        size += (start[k + 1] - start[k]) * (start[k + 1] - start[k] - 1) // 2
    target, done = np.empty(size, np.uint32), 0
    for k in range(len(start) - 1):
        first, below = start[k] + 1, start[k + 1] - start[k] - 1
        for b in range(below):
            at = start[row[first + b]]
            for a in range(b, below):
                while row[at] != row[first + a]:
                    at += 1
                target[done + a * (a + 1) // 2 + b] = at
        done += below * (below + 1) // 2
    return target


def _records(dtype: np.dtype, **columns: Array | float) -> Array:
    records = np.zeros(np.broadcast_shapes(*map(np.shape, columns.values())), dtype)
    for name, values in columns.items():
        records[name] = values
    return records


def _buses(network: Network, position: Array) -> Array:
    # A voltage that is held gets limits that are out of the way, and still have it as their middle.
    held = network.vm_max - network.vm_min < 1e-9
    buses = _records(
        BUS, row=np.arange(network.n_bus), vm_held=held, shunt_p=network.shunt.real, shunt_q=network.shunt.imag,
        current_p=network.current.real, current_q=network.current.imag,
        vm_min=network.vm_min - held, vm_max=network.vm_max + held,
    )  # fmt: skip
    return buses[np.argsort(position)]


def _branches(network: Network, position: Array, rows: Array, blocks: Array) -> Array:
    is_first = np.diff(blocks, prepend=-1) != 0
    branches = _records(BRANCH, row=rows, block=blocks, is_first=is_first, limits_current=network.limits_current[rows])
    near = position[network.ends[:, rows]].argmax(axis=0)
    for name, end in (("near", near), ("far", 1 - near)):
        own, mutual = network.own[end, rows], network.mutual[end, rows]
        branches[name] = _records(
            BRANCH[name], bus=position[network.ends[end, rows]], dual_row=end * network.n_branch + rows,
            own_p=own.real, own_q=own.imag, mutual_p=mutual.real, mutual_q=mutual.imag,
            per_rating=network.rating[end, rows] ** -2.0,
        )  # fmt: skip
    return branches


def _angles(network: Network, branches: Array) -> Array:
    """The angle limits that a rating does not already enforce."""
    widest = _widest_angle(network)
    middle = np.angle(-network.mutual[1] / np.where(network.mutual[0] == 0, 1, -network.mutual[0])) / 2
    needed = (network.angle_min > middle - widest) | (network.angle_max < middle + widest)
    branches = branches[needed[branches["row"]]]
    rows = branches["row"]
    sign = np.where(branches["near"]["dual_row"] < network.n_branch, 1.0, -1.0)
    low, high = (sign * np.clip(limit[rows], -2 * np.pi, 2 * np.pi) for limit in (network.angle_min, network.angle_max))
    return _records(
        ANGLE, row=rows, block=branches["block"], near=branches["near"]["bus"], far=branches["far"]["bus"],
        sign=sign, lower=np.minimum(low, high), upper=np.maximum(low, high),
    )  # fmt: skip


def _widest_angle(network: Network) -> Array:
    """How far the ratings let the angle across each branch depart from its phase shift; infinite if they do not.

    An end's current is own·V + mutual·V', which is at least |mutual|·|V'|·|sin| of the angle between the two terms.
    """
    vm_min = network.vm_min[network.ends]
    with np.errstate(divide="ignore", invalid="ignore"):
        current = network.rating / np.where(network.limits_current, 1, vm_min)
        sine = current / (np.abs(network.mutual) * vm_min[::-1])
        shift = np.angle(network.mutual[1] / network.mutual[0]) / 2
        skew = np.abs(np.angle(-network.own / network.mutual * np.exp(1j * np.outer([-1, 1], shift))))
        return np.where(sine < 1, np.arcsin(sine) + skew, np.inf).min(axis=0)
