"""How a network's outputs become a primal-dual point."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Point, point_widths
from opfnet.grid.network import Network
from opfnet.grid.tables import Array
from opfnet.kernel.lanes import inlined
from opfnet.support.compiling import cached

STEEPEST = 30.0  #: the largest exponent, in a dual and in SiLU
#: The fields of a Point in the order of a model's outputs, which its file fixes.
VOLTAGES = ("va", "vm")
DUALS = ("price", "vm_dual", "rating_dual", "angle_dual", "row_dual")
OUTPUTS = (*VOLTAGES, "injection", *DUALS)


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
