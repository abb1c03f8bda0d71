"""Random instances of five families. Each is a minimisation, so revenues and sizes of sets come out negative."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from opfnet.discrete.commitment import Mip, commitment_mip, load_instance
from opfnet.discrete.commitment.instance import SERIES
from opfnet.methods.mip.builder import Builder
from opfnet.support.errors import InputError, require_count, require_number

MAX_CELLS = 50_000_000


def set_cover(seed: int = 0, *, n_rows: int = 500, n_columns: int = 1000, density: float = 0.05) -> Mip:
    """After Balas and Ho (1980): costs from 1 to 100, two columns or more in a row, and no empty column."""
    random = _random(seed, n_rows=n_rows, n_columns=n_columns)
    covers = random.random((n_rows, n_columns)) < require_number("density", density, 0, 1)
    cost = random.integers(1, 101, n_columns)
    for row in np.flatnonzero(covers.sum(axis=1) < 2):
        covers[row, random.choice(n_columns, 2, replace=False)] = True
    empty = np.flatnonzero(~covers.any(axis=0))
    covers[random.integers(n_rows, size=len(empty)), empty] = True
    return _binary(cost, covers, 1, np.inf)


def auction(seed: int = 0, *, n_items: int = 100, n_bids: int = 500) -> Mip:
    """After the "arbitrary" bids of Leyton-Brown et al. (2000). A bidder wins at most one of up to six bundles."""
    random = _random(seed, n_items=n_items, n_bids=n_bids)
    _require_cells("n_items squared", n_items**2)
    common, affinity = random.uniform(1, 100, n_items), random.random((n_items, n_items))
    affinity += affinity.T
    bids: list[list[int]] = []
    prices: list[float] = []
    while len(bids) < n_bids:
        interest = random.random(n_items)
        worth = common + 50 * (2 * interest - 1)
        size = min(random.geometric(0.35), n_items)
        first = _bundle(random, interest, affinity, random.choice(n_items, p=interest / interest.sum()), size)
        others = {_bundle(random, interest, affinity, item, size) for item in first} - {first}
        price = {bundle: worth[list(bundle)].sum() + size**1.2 for bundle in (first, *others)}
        resale = common[list(first)].sum() / 2
        fit = [b for b in sorted(others) if 0 < price[b] <= 1.5 * price[first] and common[list(b)].sum() >= resale]
        if price[first] > 0:
            bundles, bidder = [first, *sorted(fit, key=lambda bundle: -price[bundle])[:5]], n_items + len(bids)
            bids += [[*bundle, bidder] for bundle in bundles]
            prices += [price[bundle] for bundle in bundles]
    return _binary(-np.array(prices[:n_bids]), _incidence(bids[:n_bids], n_items + n_bids).T, -np.inf, 1)


def facility_location(seed: int = 0, *, n_customers: int = 100, n_facilities: int = 100, ratio: float = 5.0) -> Mip:
    """After Cornuéjols et al. (1991). The capacities add up to `ratio` times the demand, which may be split."""
    random = _random(seed, n_customers=n_customers, n_facilities=n_facilities)
    distance = np.linalg.norm(random.random((n_customers, 1, 2)) - random.random((n_facilities, 2)), axis=2)
    demand, capacity = random.integers(5, 36, (n_customers, 1)), random.integers(10, 161, n_facilities)
    fixed = random.integers(100, 111, n_facilities) * np.sqrt(capacity) + random.integers(0, 91, n_facilities)
    capacity = np.ceil(capacity * require_number("ratio", ratio, 1, 1000) * demand.sum() / capacity.sum())
    model, pairs = Builder(), np.ones(distance.shape, bool)
    built = model.add("built", pairs[0], fixed.round(), upper=1, integer=True)
    share = model.add("share", pairs, 10 * distance * demand, upper=1)
    model.require(pairs[:, 0], (1, share.T), lower=1, upper=np.inf)
    model.require(pairs[0], (demand, share), (-capacity, built))
    model.require(pairs, (1, share), (-1, built))
    model.require(np.ones(1, bool), (capacity[:, None], built[:, None]), lower=demand.sum(), upper=np.inf)
    return model.build()


def independent_set(seed: int = 0, *, n_nodes: int = 500, affinity: int = 4) -> Mip:
    """In a Barabási-Albert graph, where each new node links to `affinity` old ones in proportion to their degrees."""
    random = _random(seed)
    require_count("affinity", affinity, 1, min(require_count("n_nodes", n_nodes, 2, 50_000) - 1, 100))
    degree, edges = np.zeros(n_nodes), []
    for node in range(affinity, n_nodes):
        weight = np.maximum(degree[:node], 1)
        neighbours = random.choice(node, affinity, replace=False, p=weight / weight.sum())
        degree[neighbours] += 1
        degree[node] = affinity
        edges += [(neighbour, node) for neighbour in neighbours]
    return _binary(-np.ones(n_nodes), _incidence(edges, n_nodes), -np.inf, 1)


def unit_commitment(seed: int = 0, *, n_units: int = 20, periods: int = 24, day: str = "rts_gmlc/2020-07-06") -> Mip:
    """Random units of a pglib-uc day. Its series shrink with the capacity, and demand varies by 3% in each period."""
    random, whole = _random(seed), load_instance(day, periods)
    n_units = require_count("n_units", n_units, 1, len(whole.units))
    part = whole.with_units(random.choice(len(whole.units), n_units, replace=False))
    share = part.units.pg_max.sum() / whole.units.pg_max.sum()
    series: dict[str, Any] = {name: share * getattr(whole, name) for name in SERIES}
    series["demand"] *= random.uniform(0.97, 1.03, whole.periods)
    return commitment_mip(replace(part, **series))


GENERATORS: dict[str, Callable[..., Mip]] = {
    family.__name__: family for family in (set_cover, auction, facility_location, independent_set, unit_commitment)
}


def _random(seed: int, **sizes: int) -> np.random.Generator:
    _require_cells(" times ".join(sizes), np.prod([require_count(*size, 2, MAX_CELLS) for size in sizes.items()]))
    return np.random.default_rng(require_count("seed", seed, 0))


def _require_cells(name: str, cells: Any) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{name}: expected at most {MAX_CELLS:,}, got {cells:,}")


def _bundle(random: Any, interest: np.ndarray, affinity: np.ndarray, item: int, size: int) -> tuple[int, ...]:
    """Grown from `item` by items that the bidder likes and that suit those so far."""
    items = [item]
    while len(items) < size:
        weight = interest * affinity[items].mean(axis=0)
        weight[items] = 0
        items.append(random.choice(len(weight), p=weight / weight.sum()))
    return tuple(sorted(items))


def _incidence(sets: Sequence[Collection[int]], width: int) -> sparse.csr_array:
    starts = np.cumsum([0, *map(len, sets)])
    return sparse.csr_array((np.ones(starts[-1]), [k for members in sets for k in members], starts), (len(sets), width))


def _binary(cost: np.ndarray, matrix: Any, lower: float, upper: float) -> Mip:
    """Empty rows are dropped."""
    matrix = sparse.csr_array(matrix, dtype=float)
    matrix = matrix[np.diff(matrix.indptr) > 0]
    rows, ones = np.ones(matrix.shape[0]), np.ones(len(cost))
    return Mip(
        cost * ones, matrix, lower * rows, upper * rows, 0 * ones, ones, ones > 0, 0, {"x": np.arange(len(cost))}
    )
