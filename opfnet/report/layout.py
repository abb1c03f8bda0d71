"""Coordinates for the buses of a case, from its topology alone.

Distances on the page follow distances along the branches. The stress is minimised by stochastic gradient descent
(Zheng, Pawar and Goodman, arXiv 1710.04626). On a large island a few pivots stand for all that is far away, as in
the sparse stress model of Ortmann, Klimenta and Brandes (arXiv 1608.08909).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.support.compiling import cached
from opfnet.support.errors import InputError

MOST_BUSES = 100_000
ALL_PAIRS = 1500  #: up to this many buses, an island's stress has a term for every pair
UNTANGLED = 600  #: up to this many, it is laid out several times, and buses are kept off other buses' branches
PIVOTS = 60
BUSY = 12  #: a bus with more links than this holds its neighbours on a wider ring
HUB = 30  #: the neighbours of a bus with more links than this are too many to pair up
SWEEPS = 30
ASPECT = 1.5  #: the width of the page over its height
GAP = 1.5  #: between islands, in the length of a short branch


class Terms(NamedTuple):
    """Pairs of buses, the distance that they should have, and how strongly each of the two is moved towards it."""

    ends: Array  #: (n, 2)
    distance: Array  #: (n,)
    weight: Array  #: (n, 2)


def bus_positions(case: Case) -> Array:
    """(n_bus, 2), the same on every call. Rows that are out of service count, so that an outage moves nothing."""
    if case.n_bus > MOST_BUSES:
        raise InputError(
            f"{case.name}: expected at most {MOST_BUSES:,} buses to lay out, got {case.n_bus:,}. Give their positions"
        )
    return case.built(_lay_out)


def _lay_out(case: Case, seed: int = 0) -> Array:
    random = np.random.default_rng(seed)
    graph = _graph(case)
    _, island = connected_components(graph, directed=False)
    order = np.argsort(island, kind="stable")
    graph, stops = graph[order][:, order], np.cumsum(np.bincount(island))
    parts = [_island(graph[a:b, a:b], random) for a, b in zip([0, *stops], stops, strict=False)]
    positions = np.concatenate(_packed(parts))[np.argsort(order)]
    positions.flags.writeable = False
    return positions


def _graph(case: Case) -> sparse.csr_array:
    """The length of each link. Those of a busy bus are longer, which gives its neighbours room."""
    fused = np.flatnonzero(case.buses.fused_to >= 0)
    first = np.concatenate([case.branches.bus_from, case.dc_lines.bus_from, fused])
    second = np.concatenate([case.branches.bus_to, case.dc_lines.bus_to, case.buses.fused_to[fused]])
    pairs = np.unique(np.stack([np.r_[first, second], np.r_[second, first]]), axis=1)
    first, second = pairs[:, pairs[0] != pairs[1]].astype(np.int32)
    degree = np.bincount(first, minlength=case.n_bus)
    crowd = np.sqrt(np.maximum(degree - BUSY, 0))
    length = ((degree[first] + degree[second]) / 3) ** 0.35 + crowd[first] + crowd[second]
    return sparse.csr_array((length, (first, second)), shape=(case.n_bus, case.n_bus))


def _island(graph: sparse.csr_array, random: np.random.Generator) -> Array:
    n = graph.shape[0]
    if n <= 2:
        return np.array([[0.0, 0.0], [1.0, 0.0]])[:n]
    if n <= ALL_PAIRS:
        distance = dijkstra(graph)
        terms, far = _all_pairs(distance), distance[:: max(n // PIVOTS, 1)]
    else:
        pivots, far = _pivots(graph)
        terms = _sparse_pairs(graph, pivots, far)
    start = _classical_scaling(far)
    if n > UNTANGLED:
        return _level(_minimised(start, terms, random))
    links = np.column_stack(sparse.triu(graph).nonzero())
    tries = [_minimised(start, terms, random) for _ in range(np.clip(1200 // n, 3, 10))]
    cleared = [_cleared(_level(points), links) for points in sorted(tries, key=lambda p: crossings(p, links))[:2]]
    return min(cleared, key=lambda points: crossings(points, links))


def _all_pairs(distance: Array) -> Terms:
    first, second = np.triu_indices(len(distance), 1)
    apart = distance[first, second]
    return Terms(np.column_stack([first, second]), apart, np.column_stack([apart**-2.0] * 2))


def _pivots(graph: sparse.csr_array) -> tuple[Array, Array]:
    """Buses that are each the farthest from those before, and (PIVOTS, n) their distances to all."""
    pivots, far = np.zeros(PIVOTS, int), np.zeros((PIVOTS, graph.shape[0]))
    nearest = np.full(graph.shape[0], np.inf)
    for k in range(PIVOTS):
        pivots[k] = nearest.argmax()
        far[k] = dijkstra(graph, indices=pivots[k])
        nearest = np.minimum(nearest, far[k])
    return pivots, far


def _sparse_pairs(graph: sparse.csr_array, pivots: Array, far: Array) -> Terms:
    """Buses up to two links apart, and each bus with each pivot, weighted by the buses that the pivot stands for."""
    linked = graph.sign()
    through = sparse.diags_array((np.diff(graph.indptr) <= HUB).astype(float))
    two_links = (graph @ through @ linked + linked @ through @ graph) * (linked @ through @ linked).power(-1)
    near = sparse.triu(graph + two_links - two_links * linked, 1, "coo")
    parts = [Terms(np.column_stack(near.coords), near.data, np.column_stack([near.data**-2.0] * 2))]
    region = far.argmin(axis=0)
    for k, pivot in enumerate(pivots):
        others = np.flatnonzero(far[k])
        apart = far[k, others]
        weight = np.searchsorted(np.sort(far[k, region == k]), apart / 2, "right") / apart**2
        parts.append(Terms(np.column_stack([others, np.full_like(others, pivot)]), apart, np.outer(weight, [1, 0])))
    return Terms(*map(np.concatenate, zip(*parts, strict=True)))


def _classical_scaling(far: Array) -> Array:
    """A first picture from the distances of a few buses to all the others."""
    centred = far**2 - (far**2).mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    points = centred.T @ np.linalg.eigh(centred @ centred.T)[1][:, :-3:-1]
    points *= np.where(points[0] < 0, -1, 1)  # the sign of an eigenvector is the library's choice
    return points * far.max() / np.ptp(points[:, 0])


def _minimised(start: Array, terms: Terms, random: np.random.Generator) -> Array:
    points = start + random.normal(0, 0.1, start.shape)
    order = random.permutation(len(terms.distance))
    rates = np.geomspace(terms.distance.max() ** 2, 0.02, SWEEPS)
    ends, distance, weight = (values.take(order, axis=0) for values in terms)
    _descend(points, ends, distance, weight, rates)
    return points


@cached
def _descend(points: Array, ends: Array, distance: Array, weight: Array, rates: Array) -> None:
    for rate in rates:
        for k in range(len(distance)):
            i, j = ends[k, 0], ends[k, 1]
            x, y = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            excess = 0.5 - 0.5 * distance[k] / (np.sqrt(x * x + y * y) + 1e-12)
            step_i, step_j = excess * min(rate * weight[k, 0], 1.0), excess * min(rate * weight[k, 1], 1.0)
            points[i, 0] -= step_i * x
            points[i, 1] -= step_i * y
            points[j, 0] += step_j * x
            points[j, 1] += step_j * y


def crossings(points: Array, links: Array) -> int:
    """How many pairs of the (n, 2) links cross."""
    z = points @ [1, 1j]
    tail, along = z[links[:, 0], None], (z[links[:, 1]] - z[links[:, 0]])[:, None]
    side = ((z - tail) * along.conj()).imag
    parts = side[:, links[:, 0]] * side[:, links[:, 1]] < -1e-9
    return int((parts & parts.T).sum() // 2)


def _level(points: Array) -> Array:
    """Turned so that the long side lies flat, and stretched a little towards the shape of the page."""
    z = (points - points.mean(axis=0)) @ [1, 1j]
    z *= np.exp(-0.5j * np.angle((z**2).sum()))
    z *= -1 if z[0].real > 0 else 1  # the first bus lies on the left
    stretch = np.clip(np.ptp(z.real) / (ASPECT * np.ptp(z.imag) + 1e-9), 1 / 1.2, 1.4)
    return np.column_stack([z.real, z.imag * stretch])


def _cleared(points: Array, links: Array, room: float = 0.85, rounds: int = 40) -> Array:
    """Push buses apart until they have `room`, and half as far from the links of others."""
    z = points @ [1, 1j]
    for _ in range(rounds):
        tail, along = z[links[:, 0]], z[links[:, 1]] - z[links[:, 0]]
        tree, middles = (KDTree(np.column_stack([at.real, at.imag])) for at in (z, tail + along / 2))
        first, second = tree.query_pairs(room, output_type="ndarray").T
        close = tree.sparse_distance_matrix(middles, abs(along).max() / 2 + room / 2, output_type="ndarray")
        bus, link = close["i"], close["j"]
        share = ((z[bus] - tail[link]) / along[link]).real.clip(0, 1)
        beside = (share > 0.01) & (share < 0.99)
        apart = _push(z[first] - z[second], room)
        aside = _push(z[bus] - tail[link] - share * along[link], room / 2) * beside
        moved = np.concatenate([first, second, bus, *links[link].T])
        np.add.at(z, moved, np.concatenate([apart, -apart, aside, aside * (share - 1), aside * -share]))
    return np.column_stack([z.real, z.imag])


def _push(offset: Array, room: float) -> Array:
    return 0.3 * np.maximum(room - abs(offset), 0) * np.exp(1j * np.angle(offset))


def _packed(islands: list[Array]) -> list[Array]:
    """The islands moved into rows, the tallest first."""
    sizes = np.array([np.ptp(points, axis=0) + GAP for points in islands])
    width = 1.2 * max(sizes[:, 0].max(), np.sqrt(ASPECT * sizes.prod(axis=1).sum()))
    placed = list(islands)
    left = top = bottom = 0.0
    for k in np.argsort(-sizes[:, 1], kind="stable"):
        if left + sizes[k, 0] > width:
            left, top = 0.0, bottom
        placed[k] = islands[k] - islands[k].min(axis=0) + [left, top - sizes[k, 1]]
        left, bottom = left + sizes[k, 0], min(bottom, top - sizes[k, 1])
    return placed
