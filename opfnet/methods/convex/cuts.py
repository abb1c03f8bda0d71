"""The linear limits that strengthen a relaxation: angle limits, the box around c + js, and two lifted nonlinear cuts.

They are those of PowerModels' SOCWR. A range of angles that is wider than 180 degrees, or open on one side, has the
whole disc as its hull, and gives none.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.equations import Equations
from opfnet.grid.network import Network
from opfnet.grid.tables import Array


class Cuts(NamedTuple):
    """of_c·c + of_s·s + of_from·w_from + of_to·w_to >= least, for the pair of each cut."""

    pair: Array
    of_c: Array
    of_s: Array
    of_from: Array
    of_to: Array
    least: Array

    def take(self, chosen: Array) -> Cuts:
        return Cuts(*(values[chosen] for values in self))


def cuts_of(network: Network, equations: Equations) -> Cuts:
    at = np.flatnonzero(equations.angle_max - equations.angle_min <= np.pi)
    i, j, low, high = equations.pair_from[at], equations.pair_to[at], equations.angle_min[at], equations.angle_max[at]
    middle, half = (high + low) / 2, (high - low) / 2
    least, most = (vm[i] * vm[j] for vm in (network.vm_min, network.vm_max))

    def cut(of_c: Array | float, of_s: Array | float, *rest: Array | float) -> Cuts:
        return Cuts(*np.broadcast_arrays(at, of_c, of_s, *rest))

    cuts = [cut(-np.sin(low), np.cos(low), 0.0, 0.0, 0.0), cut(np.sin(high), -np.cos(high), 0.0, 0.0, 0.0)]
    # Of the box, the cone and the sector imply the outer sides. These are the sides that face the origin.
    for of_c, of_s, axis in ((1.0, 0.0, 0), (0.0, 1.0, np.pi / 2), (0.0, -1.0, -np.pi / 2)):
        nearest = np.minimum(np.cos(low - axis), np.cos(high - axis))
        cuts.append(cut(of_c, of_s, 0.0, 0.0, least * nearest).take((nearest > 0) & (half < np.pi / 2)))
    sum_i, sum_j = ((network.vm_min + network.vm_max)[end] for end in (i, j))
    along = sum_i * sum_j * np.cos(middle), sum_i * sum_j * np.sin(middle)
    for vm, sign in ((network.vm_max, 1), (network.vm_min, -1)):
        chord = -np.cos(half) * vm[j] * sum_j, -np.cos(half) * vm[i] * sum_i
        cuts.append(cut(*along, *chord, np.cos(half) * sign * vm[i] * vm[j] * (least - most)))
    return Cuts(*map(np.concatenate, zip(*cuts, strict=True)))
