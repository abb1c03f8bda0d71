"""How scenarios become a network's inputs, and how far they lie from its training data."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.support.compiling import cached

FAR = 1e4  #: p.u.; stands in for an infinite limit
MARGIN = 0.25  #: of the range in the training data; an input further outside it is clipped
UNLIKE = 1 + 2 * MARGIN  #: the novelty at which that happens, and above which a scenario is an extrapolation
STATISTICS = ("low", "high", "mean", "spread", "most_out")  #: the fields of Inputs that a file holds


class Shape(NamedTuple):
    """What compiled code must know of a case to describe its scenarios."""

    ends: Array
    interfaces: Array  #: their places among the rows
    n_gen: int
    width: int


def _shape(case: Case) -> Shape:
    network = network_of(case)
    interfaces = network.rows.of("interfaces")
    width = 4 * case.n_bus + 2 + 4 * len(network.injections) + 2 * case.n_branch + 2 * len(interfaces)
    return Shape(np.ascontiguousarray(network.ends), interfaces, case.n_gen, width)


def describe(case: Case, batch: Batch) -> tuple[Array, Array]:
    """(n, n_column) all that a scenario can change, and (n, 2) how many branches and units are out."""
    shape = case.built(_shape)
    columns, out = np.empty((batch.n, shape.width)), np.empty((batch.n, 2))
    _describe_all(shape, batch, columns, out)
    return columns, out


@cached
def _describe_all(shape: Shape, batch: Batch, columns: Array, out: Array) -> None:
    for k in range(len(columns)):
        _describe_demand(batch.load[k], columns[k])
        out[k, 0], out[k, 1] = _describe_equipment(shape, batch, k, columns[k, batch.load.shape[1] + 2 :])


@cached
def _describe_demand(load: Array, row: Array) -> None:
    """The demands and their two totals."""
    n_bus = len(load) // 2
    for i in range(len(load)):
        row[i] = load[i]
    row[2 * n_bus], row[2 * n_bus + 1] = load[:n_bus].sum(), load[n_bus:].sum()


@cached
def _describe_equipment(shape: Shape, batch: Batch, k: int, row: Array) -> tuple[int, int]:
    """The units' limits and costs, the branches' states and ratings, and the ranges of voltages and interfaces.

    Return the numbers of branches and units that are out. A branch within a dead island is no outage of its own.
    """
    lower, upper, cost = row_of(batch.lower, k), row_of(batch.upper, k), row_of(batch.cost, k)
    on, rating, reference = row_of(batch.branch_on, k), row_of(batch.rating, k), row_of(batch.reference, k)
    n, n_branch, n_bus, n_gen, branches, units = len(lower), len(on), len(reference), shape.n_gen, 0, 0
    for j in range(n):
        row[j], row[n + j] = max(lower[j], -FAR), min(upper[j], FAR)
        row[2 * n + j], row[3 * n + j] = cost[j, 1], cost[j, 2]
    for j in range(n_gen):
        units += lower[j] == upper[j] == lower[n_gen + j] == upper[n_gen + j] == 0
    row = row[4 * n :]
    for b in range(n_branch):
        row[b], row[n_branch + b] = on[b], min(rating[b], rating[n_branch + b], FAR)
        branches += not on[b] and max(reference[shape.ends[0, b]], reference[shape.ends[1, b]]) >= 0
    row, lowest, highest = row[2 * n_branch :], row_of(batch.vm_min, k), row_of(batch.vm_max, k)
    for i in range(n_bus):
        row[i], row[n_bus + i] = lowest[i], min(highest[i], FAR)
    row, lowest, highest = row[2 * n_bus :], row_of(batch.row_lower, k), row_of(batch.row_upper, k)
    for at, r in enumerate(shape.interfaces):
        row[2 * at], row[2 * at + 1] = max(lowest[r], -FAR), min(highest[r], FAR)
    return branches, units


@cached
def row_of(values: Array, k: int) -> Array:
    return values[min(k, len(values) - 1)]


class Ranges(NamedTuple):
    """`Inputs` as compiled code takes them. The first six have a value for each column."""

    low: Array
    high: Array
    margin: Array  #: 0 for a column that did not vary
    rounding: Array
    mean: Array
    per_reach: Array  #: 1 over the distance from the mean to the further end
    used: Array  #: the columns that varied
    spread: Array  #: of those
    most_out: Array


@dataclass(frozen=True, eq=False)
class Inputs:
    """Statistics of the columns of `describe` in the training data. The network sees those that varied."""

    case: Case
    low: Array
    high: Array
    mean: Array
    spread: Array
    most_out: Array  #: (2,) the most branches, and the most units, that were out at once

    @classmethod
    def of_version_2(cls, case: Case, low: Array, high: Array, mean: Array, spread: Array) -> Inputs:
        """Those files end at the branches' states, and count no outages: one of a kind is assumed if it had any."""
        (usual,), (out,) = describe(case, make_batch(case))
        later, n_injection = usual[len(low) :], len(network_of(case).injections)
        branches = slice(len(low) - case.n_branch, len(low))
        uppers = np.arange(2 * case.n_gen) + 2 * case.n_bus + 2 + n_injection
        lost = (low[branches] < usual[branches]).any(), ((low[uppers] == 0) & (usual[uppers] > 0)).any()
        ranges = (np.r_[values, later] for values in (low, high, mean))
        return cls(case, *ranges, spread=np.r_[spread, 0 * later], most_out=out + lost)  # type: ignore[misc]

    @property
    def varied(self) -> Array:
        return self.high - self.low > 1e-9 * (1 + np.abs(self.high))

    @property
    def totals(self) -> Array:
        """The places of the total demands among the features."""
        return np.flatnonzero(np.isin(np.flatnonzero(self.varied) - 2 * self.case.n_bus, (0, 1)))

    def encode(self, batch: Batch) -> tuple[Array, Array]:
        """Standardised features (n, n_feature), and the novelty of each scenario."""
        return _encode(self._shape, self._ranges, batch, max(map(len, batch[1:])) == 1)

    @cached_property
    def _shape(self) -> Shape:
        return _shape(self.case)

    @cached_property
    def _ranges(self) -> Ranges:
        low, high, mean, varied = self.low, self.high, self.mean, self.varied
        per_reach = np.divide(1, np.maximum(high - mean, mean - low), out=np.zeros(len(low)), where=varied)
        margin, rounding, used = MARGIN * (high - low) * varied, 1e-6 * (1 + np.abs(high)), np.flatnonzero(varied)
        return Ranges(
            low, high, margin, rounding, mean, per_reach, used.astype(np.uint32), self.spread[used], self.most_out
        )


@cached
def _encode(shape: Shape, ranges: Ranges, batch: Batch, is_shared: bool) -> tuple[Array, Array]:
    """With `is_shared`, the scenarios differ only in their demand."""
    n, n_demand, row, used = len(batch.load), batch.load.shape[1] + 2, np.empty(shape.width), ranges.used
    features, novelty, of_equipment = np.empty((n, len(used)), np.float32), np.empty(n), 0.0
    for k in range(n):
        if k == 0 or not is_shared:
            branches, units = _describe_equipment(shape, batch, k, row[n_demand:])
            more = max(branches - ranges.most_out[0], 0) + max(units - ranges.most_out[1], 0)
            of_equipment = max(_clip(ranges, row, n_demand, len(row)), 1 + more if more else 0.0)
        _describe_demand(batch.load[k], row)
        novelty[k] = max(_clip(ranges, row, 0, n_demand), of_equipment)
        for j in range(len(used)):
            features[k, j] = (row[used[j]] - ranges.mean[used[j]]) / ranges.spread[j]
    return features, novelty


@cached
def _clip(ranges: Ranges, row: Array, first: int, end: int) -> float:
    """Clip some columns, and return the largest novelty that they had."""
    novelty = 0.0
    for j in range(np.uint32(first), np.uint32(end)):
        value, mean = row[j], ranges.mean[j]
        beyond = max(ranges.low[j] - value, value - ranges.high[j]) - ranges.rounding[j]
        if beyond <= 0:
            novelty = max(novelty, abs(value - mean) * ranges.per_reach[j])
        elif ranges.margin[j]:
            novelty, slack = (
                max(novelty, 1 + 2 * MARGIN * beyond / ranges.margin[j]),
                ranges.margin[j] + ranges.rounding[j],
            )
            row[j] = min(max(value, ranges.low[j] - slack), ranges.high[j] + slack)
        else:  # the network is blind to this column, so any change is an extrapolation
            novelty = max(novelty, UNLIKE + 0.5 * abs(value - mean) / max(abs(value), abs(mean), 0.1))
    return novelty


def fingerprint(features: Array) -> Array:
    """(n,) a number for each row of features, by which a model knows its training scenarios again."""
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in features)
    return np.frombuffer(b"".join(digests), "<i8")
