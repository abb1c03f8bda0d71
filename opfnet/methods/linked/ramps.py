"""Which ramps need a row. Rows on all units would fill the factors, and each round that adds some costs a whole solve.

A unit that ramps too slowly leaves a gap, and prices move until others fill it. So besides the ramps that a solution
breaks, those of the units that are next in merit get rows. A wrong guess costs time, and never changes the answer.
"""

from __future__ import annotations

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.tables import Array
from opfnet.methods.linked.period import Period

NEAR = 0.7  #: of a ramp; a move of this size and those beside it get a row
# Shares of the usual price by which a unit's cost may differ from that at its bus, if nearly all moves are too fast.
AT_SOME_TIME = 0.23
AT_THE_MOVE = 0.58
ENOUGH = 4  #: times the root of the number of buses: the most units that get rows on merit alone


def likely_to_bind(period: Period, batch: Batch, point: Point, size: Array, moves: Array) -> Array:
    """(n + 1, n_gen) from the `size` of each move in `point`, and the `moves` that are allowed."""
    near, is_limited = np.pad(size > NEAR * moves, ((1, 1), (0, 0))), np.isfinite(moves)
    severity = np.maximum(size - moves, 0).sum() / size[is_limited].sum()
    distance = np.where(is_limited, _out_of_merit(period, batch, point), np.inf)
    closest = distance.min(axis=0)
    is_first = np.argsort(np.argsort(closest, kind="stable")) < ENOUGH * np.sqrt(period.network.n_bus)
    reach = np.sqrt(severity)
    steps_in = is_first & (closest < reach * AT_SOME_TIME) & (distance < reach * AT_THE_MOVE)
    return (near[:-2] | near[1:-1] | near[2:] | steps_in) & is_limited


def _out_of_merit(period: Period, batch: Batch, point: Point) -> Array:
    """(n + 1, n_gen) 0 where a unit's cost lies between the prices before and after a move."""
    network, entries = period.network, period.output.tocoo()
    profit = point.price @ network.injections.supply - batch.cost[:, :, 1] - 2 * batch.cost[:, :, 2] * point.injection
    sides = np.pad(profit, ((1, 1), (0, 0)), "edge")
    apart = np.maximum(np.fmin(sides[1:], sides[:-1]), -np.fmax(sides[1:], sides[:-1])).clip(0)
    distance = np.full((len(apart), period.output.shape[0]), np.inf)
    np.fmin.at(distance.T, entries.row, apart.T[entries.col])
    return distance / max(np.median(np.abs(np.nan_to_num(point.price[:, : network.n_bus]))), FEASIBLE)
