"""How scenarios become a network's inputs, and how its outputs become a primal-dual point."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Point, point_widths
from opfnet.grid.batch import Batch
from opfnet.grid.network import Network
from opfnet.grid.tables import Array
from opfnet.kernel.lanes import inlined
from opfnet.support.compiling import cached

STEEPEST = 30.0  #: the largest exponent, in a dual and in SiLU
FAR = 1e4  #: p.u.; stands in for an infinite limit
MARGIN = 0.25  #: of the range in the training data; a scenario further outside it is an extrapolation
#: The fields of a Point in the order of a model's outputs, which its file fixes.
VOLTAGES = ("va", "vm")
DUALS = ("price", "vm_dual", "rating_dual", "angle_dual", "row_dual")
OUTPUTS = (*VOLTAGES, "injection", *DUALS)


def describe(batch: Batch) -> Array:
    """(n, n_column) all that a scenario can change."""
    columns = np.empty((batch.n, batch.load.shape[1] + 2 + 4 * batch.lower.shape[1] + batch.branch_on.shape[1]))
    for k, row in enumerate(columns):
        _describe(batch, k, row)
    return columns


@cached
def _describe(batch: Batch, k: int, row: Array) -> None:
    """The demands, their two totals, lower and upper limits, linear and quadratic costs, and which branches are on."""
    load, cost = batch.load[k], batch.cost[min(k, len(batch.cost) - 1)]
    lower, upper = batch.lower[min(k, len(batch.lower) - 1)], batch.upper[min(k, len(batch.upper) - 1)]
    on, n_bus, n = batch.branch_on[min(k, len(batch.branch_on) - 1)], len(load) // 2, len(lower)
    for i in range(len(load)):
        row[i] = load[i]
    row[2 * n_bus], row[2 * n_bus + 1] = load[:n_bus].sum(), load[n_bus:].sum()
    of_units, of_branches = row[2 * n_bus + 2 :], row[2 * n_bus + 2 + 4 * n :]
    for j in range(n):
        of_units[j], of_units[n + j] = max(lower[j], -FAR), min(upper[j], FAR)
        of_units[2 * n + j], of_units[3 * n + j] = cost[j, 1], cost[j, 2]
    for b in range(len(on)):
        of_branches[b] = on[b]


@dataclass(frozen=True, eq=False)
class Inputs:
    """Statistics of the columns of `describe` in the training data. The network sees those that varied."""

    low: Array
    high: Array
    mean: Array
    spread: Array

    @property
    def varied(self) -> Array:
        return self.high - self.low > 1e-9 * (1 + np.abs(self.high))

    def encode(self, batch: Batch) -> tuple[Array, Array]:
        """Standardised features (n, n_feature), and whether each scenario is unlike the training data."""
        return _encode(batch, *self._ranges)

    @cached_property
    def _ranges(self) -> tuple[Array, ...]:
        margin, used = MARGIN * (self.high - self.low) + 1e-6 * (1 + np.abs(self.high)), np.flatnonzero(self.varied)
        return self.low - margin, self.high + margin, used.astype(np.uint32), self.mean[used], self.spread[used]


@cached
def _encode(batch: Batch, low: Array, high: Array, used: Array, mean: Array, spread: Array) -> tuple[Array, Array]:
    n, row = len(batch.load), np.empty(len(low))
    features, outside = np.empty((n, len(used)), np.float32), np.empty(n, np.bool_)
    for k in range(n):
        _describe(batch, k, row)
        clipped = 0
        for j in range(len(row)):
            inside = min(max(row[j], low[j]), high[j])
            clipped += inside != row[j]
            row[j] = inside
        for j in range(len(used)):
            features[k, j] = (row[used[j]] - mean[j]) / spread[j]
        outside[k] = clipped > 0
    return features, outside


@dataclass(frozen=True, eq=False)
class Outputs:
    """The fields of a Point side by side, with duals as asinh(dual / dual_unit) to tame their long tails.

    The network gives, standardised, the `learned` columns: all voltages, and whatever else varied.
    """

    mean: Array  #: (n_column,) NaN for duals that the data lacked
    spread: Array
    learned: Array  #: positions
    dual_unit: Array  #: (1,) $/h for each p.u.

    def decoder(self, network: Network) -> Decoder:
        ends = np.cumsum(list(output_widths(network).values()))
        first_dual, constant = ends[-len(DUALS) - 1], self.mean.copy()
        constant[first_dual:] = np.sinh(constant[first_dual:]) * self.dual_unit
        mean, spread = (moment[self.learned].astype(np.float32) for moment in (self.mean, self.spread))
        n_primal, learned = int(np.searchsorted(self.learned, first_dual)), self.learned.astype(np.uint32)
        return Decoder(mean, spread, learned, n_primal, float(self.dual_unit[0]), constant, tuple(ends.tolist()))


class Decoder(NamedTuple):
    """`Outputs` as compiled code takes them."""

    mean: Array  #: (n_learned,)
    spread: Array
    learned: Array
    n_primal: int  #: learned columns before the duals
    dual_unit: float
    constant: Array  #: (n_column,) the value of a column that is not learned
    ends: tuple[int, ...]  #: of the fields among the columns

    def decode(self, outputs: Array) -> Point:
        # One block, as the allocator would hand many smaller ones back to the system after each chunk.
        n, block = len(outputs), np.empty(len(outputs) * self.ends[-1])
        fields = tuple(block[n * first : n * end].reshape(n, end - first) for first, end in pairwise((0, *self.ends)))
        _decode(self, outputs, fields)
        return Point._make((*fields, np.empty((n, 0))))


@cached
def _decode(decoder: Decoder, outputs: Array, fields: tuple) -> None:
    row, values = decoder.constant.copy(), np.empty(len(decoder.learned))
    duals = values[decoder.n_primal :]
    for k in range(len(outputs)):
        for j in range(len(values)):
            values[j] = outputs[k, j] * decoder.spread[j] + decoder.mean[j]
        for j in range(len(duals)):
            grown = exponential(duals[j])
            duals[j] = 0.5 * decoder.dual_unit * (grown - 1 / grown)
        for j in range(len(values)):
            row[decoder.learned[j]] = values[j]
        for f in range(len(fields)):
            field = fields[f][k]
            part = row[decoder.ends[f] - len(field) :]
            for j in range(len(field)):
                field[j] = part[j]


@inlined
def exponential(x: float) -> float:
    """To 1e-8, by a Taylor series and six squarings, which compile to vector instructions as libm's does not."""
    y = (STEEPEST if x > STEEPEST else -STEEPEST if x < -STEEPEST else x) * (1 / 64)
    z = y * y
    even = 1 + z * (1 / 2 + z * (1 / 24 + z * (1 / 720 + z * (1 / 40320))))
    grown = even + y * (1 + z * (1 / 6 + z * (1 / 120 + z * (1 / 5040 + z * (1 / 362880)))))
    for _ in range(6):
        grown *= grown
    return grown


def output_widths(network: Network) -> dict[str, int]:
    """The number of columns of each field in `Outputs`, in their order."""
    return {name: point_widths(network)[name] for name in OUTPUTS}


def flatten(point: Point, dual_unit: float) -> Array:
    """The columns of `Outputs`, before they are standardised."""
    fields = {name: getattr(point, name) for name in OUTPUTS}
    return np.hstack([np.arcsinh(values / dual_unit) if name in DUALS else values for name, values in fields.items()])


def fingerprint(features: Array) -> Array:
    """(n,) a number for each row of features, by which a model knows its training scenarios again."""
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in features)
    return np.frombuffer(b"".join(digests), "<i8")
