"""The rows that join periods, and the whole problem in the form that the exact solvers take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.rows import joined, make_rows
from opfnet.grid.tables import Array
from opfnet.grid.tiling import Tiling, row_packs
from opfnet.methods.ac.analysis import cold_start
from opfnet.methods.dispatch import ordering_of
from opfnet.methods.linked.period import CHARGE, DISCHARGE, ENERGY, Period, posed

#: A factor on each link. Rows are as elastic as balances, and a link that gives way once would relieve many periods.
STIFF = 30.0
KEPT = 30_000  #: buses in all periods; the last few problems up to this size stay with their case


class Links(NamedTuple):
    """What joins some periods to each other, and to those before and after them. In MW, MVAr and MWh."""

    stores: tuple[int, ...]  #: rows of the storage table
    q_range: Array  #: (2, n_store)
    hours: Array  #: (n,) how long each period lasts
    moves: Array  #: (n + 1, n_gen) the most that a unit may move into each period and out of the last; may be infinite
    pg_before: Array  #: (n_gen,) NaN if the first period is free
    pg_after: Array  #: likewise
    energy_before: Array  #: (n_store,)
    energy_after: Array  #: (2, n_store) the range at the end


class Joined:
    """The periods as one network. Its last rows are the links: those of stored energy, then the ramps.

    weights: (n,) the lengths of the periods, in their mean.
    watched: (n + 1, n_gen) the moves that have a row.
    """

    def __init__(self, period: Period, weights: Array, watched: Array) -> None:
        self.period, self.weights, self.watched = period, weights, watched
        self.tiling = tiling = Tiling(period.network, weights)
        case, n_store = period.case, len(period.stores)
        self.links = STIFF * sparse.csr_array(sparse.vstack([self._energy_rows(), self._ramp_rows()]))
        free = np.full(self.links.shape[0], np.inf)
        rows = make_rows(cast(Case, tiling.network), self.links.shape[1], -free, free, of_injections=self.links)
        network = replace(tiling.network, rows=joined([tiling.network.rows, rows]))
        nominal = self.batch(make_batch(period.alone), -free, free)
        cold = self.point(period.alone.built(cold_start), np.zeros((tiling.n, n_store)), np.zeros(watched.shape))
        self.case = posed(case, network, nominal, cold, self._packs())

    def batch(self, periods: Batch, lower: Array, upper: Array) -> Batch:
        """The one scenario, from a row for each period and the limits of the links."""
        batch = self.tiling.batch(periods)
        return batch._replace(
            row_lower=np.c_[batch.row_lower, STIFF * lower[None]], row_upper=np.c_[batch.row_upper, STIFF * upper[None]]
        )

    def point(self, periods: Point, worth: Array, ramp_dual: Array) -> Point:
        """`worth` (n, n_store) is the dual of stored energy."""
        point = self.tiling.point(periods)
        return point._replace(
            row_dual=np.c_[point.row_dual, np.r_[worth.ravel(), ramp_dual[self.watched]][None] / STIFF]
        )

    def split(self, point: Point) -> tuple[Point, Array, Array]:
        """The inverse of `point`."""
        duals = STIFF * point.row_dual[0, len(self.tiling.network.rows) :]
        worth, of_ramps = np.split(duals, [self.tiling.n * len(self.period.stores)])
        ramp_dual = np.zeros(self.watched.shape)
        ramp_dual[self.watched] = of_ramps
        return Point(*map(self.tiling.split, Point._fields, point)), worth.reshape(self.tiling.n, -1), ramp_dual

    def _packs(self) -> Array:
        """The links into one period in fours, of buses that are eliminated one soon after the other.

        The packs of the case's own rows come first.
        """
        period, n = self.period, self.tiling.n
        move, unit = np.nonzero(self.watched)
        time = np.r_[np.repeat(np.arange(n), len(period.stores)), move]
        bus = np.r_[np.tile(period.of_stores("bus"), n), period.case.generators.bus[unit]]
        rows = np.lexsort([period.case.built(ordering_of).position[period.network.node[bus]], time])
        place = (np.arange(len(rows)) - np.searchsorted(time[rows], time[rows])) % 4
        packs = np.full((np.count_nonzero(place == 0), 4), -1)
        packs[np.cumsum(place == 0) - 1, place] = len(self.tiling.network.rows) + rows
        own, firsts = period.case.built(row_packs), len(period.network.rows) * np.arange(n)[:, None, None]
        return np.vstack([np.where(own < 0, -1, own + firsts).reshape(-1, 4), packs])

    def _energy_rows(self) -> sparse.csr_array:
        """For each period and store: the rise of its energy, less what it takes in, plus what it gives out."""
        period, n, hours = self.period, self.tiling.n, self.weights[:, None]
        width, efficiency = len(period.network.injections), period.of_stores("efficiency")
        entries = period.entries[:, None] + width * np.arange(n)[:, None]
        row, one = np.arange(entries[0].size).reshape(entries[0].shape), np.ones(entries[0].shape)
        terms = (
            (row, entries[ENERGY], one),
            (row[1:], entries[ENERGY, :-1], -one[1:]),
            (row, entries[CHARGE], hours * efficiency),
            (row, entries[DISCHARGE], hours / efficiency),
        )
        rows, columns, values = (np.concatenate(parts).ravel() for parts in zip(*terms, strict=True))
        return sparse.csr_array((values, (rows, columns)), (row.size, n * width))

    def _ramp_rows(self) -> sparse.csr_array:
        """A unit's rise. Its outputs before and after the periods count as 0."""
        n_gen, at = self.watched.shape[1], np.flatnonzero(self.watched)
        column, row, sign = np.r_[at, at - n_gen], np.tile(np.arange(len(at)), 2), np.repeat([1.0, -1.0], len(at))
        inside = (column >= 0) & (column < self.tiling.n * n_gen)
        rise = sparse.csr_array((sign[inside], (row[inside], column[inside])), (len(at), self.tiling.n * n_gen))
        return rise @ self.tiling.repeated(self.period.output)


def recurring(period: Period, weights: Array, watched: Array) -> Joined:
    """A problem that window after window poses, and that is analysed only once."""
    if len(weights) * period.case.n_bus > KEPT:
        return Joined(period, weights, watched)
    return period.case.built(_recent)(period, weights.tobytes(), watched.tobytes())


def _recent(case: Case) -> Callable[[Period, bytes, bytes], Joined]:
    @lru_cache(4)
    def build(period: Period, weights: bytes, watched: bytes) -> Joined:
        return Joined(period, np.frombuffer(weights), np.frombuffer(watched, bool).reshape(-1, case.n_gen))

    return build
