"""The periods of a profile in which a bus may take less than in those tried so far.

What a unit adds to each flow and voltage hardly depends on the period. So its effect in one period, added to the flows
without it, predicts all others. The error grows with the distance between two periods, and is measured on some that
lie far apart. A period is passed over only if every limit holds there with several times that error.
"""

from __future__ import annotations

import numpy as np

from opfnet.grid.tables import Array
from opfnet.methods.flow.layout import CONVERGED
from opfnet.studies.hosting.gauges import Reading
from opfnet.studies.hosting.search import Found, Periods

PROBES = 8  #: periods that lie far apart
SAFETY = 4.0  #: times the largest error that was measured
SHARES = 1.0, 0.5  #: of a bus's capacity, at which it is tried, as a voltage may peak at a smaller size
FAVOURITES = 3  #: of the doubtful periods, so many are tried first


class Shortlist:
    """Searches some periods for any buses."""

    def __init__(self, periods: Periods) -> None:
        self.periods, (value, level) = periods, periods.reading
        parts = value.view(float)
        self.centre = ((parts.min(axis=0) + parts.max(axis=0)) / 2).view(complex)
        self.points = (value - self.centre).view(float)
        self.squares = np.einsum("ij,ij->i", self.points, self.points)
        self.radius = np.abs(value - self.centre).max(axis=0)
        self.least = periods.bound.min(axis=0), level.min(axis=0)
        lightest = periods.batch.load[:, : periods.case.n_bus].sum(axis=1).argmin()
        # No bus takes anything in a period without a power flow.
        self.probes = [int(lightest if periods.flows.all() else periods.flows.argmin())]
        nearest = self._distances(self.probes)[0]
        while len(self.probes) < PROBES and nearest.max() > 1e-6:
            self.probes.append(int(nearest.argmax()))
            nearest = np.minimum(nearest, self._distances(self.probes[-1:])[0])

    def lower(self, found: Found, nodes: Array, power: complex) -> None:
        """Bring `found` down to the least that each of `nodes` takes in these periods."""
        periods = self.periods
        untried = np.ones((len(nodes), periods.batch.n), bool)

        def search(bus: Array, period: Array) -> None:
            periods.lower(found, nodes, power, bus, period)
            untried[bus, period] = False

        search(np.arange(len(nodes)), np.full(len(nodes), self.probes[0]))
        if not periods.is_smooth or periods.batch.n <= 4 * PROBES:
            search(*np.nonzero((untried & (found.size > 0)[:, None]).T)[::-1])
            return
        samples = np.tile(self.probes, (len(nodes), 1))
        doubt = self._doubt(found.size * power, nodes, samples)
        favourites = np.argpartition(-doubt, range(FAVOURITES), axis=1)[:, :FAVOURITES]
        untried &= doubt > 0
        for period in favourites.T:
            bus = np.flatnonzero(untried[np.arange(len(nodes)), period])
            search(bus, period[bus])
        if len(bus := np.flatnonzero(untried.any(axis=1))):
            samples = np.hstack([samples, favourites])[bus]
            untried[bus] &= self._doubt(found.size[bus] * power, nodes[bus], samples) > 0
            search(*np.nonzero(untried.T)[::-1])

    def _distances(self, rows: Array | list[int]) -> Array:
        """(len(rows), n_period)"""
        return np.sqrt(np.maximum(self.squares[rows, None] + self.squares - 2 * self.points[rows] @ self.points.T, 0))

    def _doubt(self, power: Array, nodes: Array, samples: Array) -> Array:
        """(n, n_period) by how much a limit might break. `samples` are the periods that are solved for each node."""
        periods, (n, each) = self.periods, samples.shape
        doubt = np.full((n, periods.batch.n), -np.inf)
        for share in SHARES:
            state = periods.with_unit(nodes.repeat(each), samples.ravel(), share * power.repeat(each))
            solved = Reading(*(part.reshape(n, each, -1) for part in periods.gauges.read(state)))
            flows, excess = (state.outcome == CONVERGED).reshape(n, each), solved.excess(periods.bound[samples])
            worst = excess.max(axis=2).argmax(axis=1)
            distances = self._distances(samples[np.arange(n), worst])
            for k in np.flatnonzero(power):
                if flows[k].all():
                    predicted = self._predict(samples[k], solved.take(k), worst[k], distances[k])
                    doubt[k] = np.maximum(doubt[k], predicted)
                else:
                    doubt[k] = np.inf
        return doubt

    def _predict(self, samples: Array, solved: Reading, anchor: int, distance: Array) -> Array:
        (value, level), bound = self.periods.reading, self.periods.bound
        added, raised = solved.value[anchor] - value[samples[anchor]], solved.level[anchor] - level[samples[anchor]]
        predicted = Reading(value[samples] + added, level[samples] + raised)
        error = np.abs(predicted.excess(bound[samples]) - solved.excess(bound[samples]))
        allowance = SAFETY * (error / np.maximum(distance[samples, None], 1e-6)).max(axis=0)
        highest = np.abs(self.centre + added) + self.radius + allowance * distance.max()
        near = np.flatnonzero(highest > self.least[0] * (self.least[1] + raised))
        excess = Reading(value[:, near] + added[near], level[:, near] + raised[near]).excess(bound[:, near])
        return (excess + allowance[near] * distance[:, None]).max(axis=1, initial=-np.inf)
