"""The Solution of a power flow."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from opfnet.grid.answers import Answers, Point
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.reserves import fill_reserves
from opfnet.grid.scaling import on_fitting_base
from opfnet.grid.tables import Array
from opfnet.results.solution import Solution, field

JUDGED_AT_ONCE = 1 << 16  #: buses of all scenarios


class Flow(Solution):
    """The checker takes as long as the flows, so it measures their cost and violation when one is first asked for."""

    @field
    def cost(self) -> Array:
        """$/h."""
        return np.where(self._solved, self._judged.cost, np.nan)

    @field
    def served_cost(self) -> Array:
        """$/h of the dispatch shown."""
        return self._judged.cost

    @field
    def violation(self) -> Array:
        """The worst broken AC balance or limit, p.u."""
        return self._judged.violation

    @cached_property
    def _judged(self) -> Answers:
        size = max(JUDGED_AT_ONCE // self.case.n_bus, 1)
        for first in range(0, len(self), size):
            rows = slice(first, first + size)
            batch = make_batch(self.case, None if self.scenarios is None else self.scenarios[rows])
            found = Answers.blank(self._network, batch.n)
            _judge(self.case, batch, found, self.answers.point.take(rows))
            self.answers.cost[rows] = found.cost
            self.answers.violation[rows] = np.maximum(found.violation, np.abs(batch.stranded).max(axis=1))
        return self.answers


@on_fitting_base
def _judge(case: Case, batch: Batch, answers: Answers, point: Point) -> None:
    """With a shared slack, only one reference in an island keeps its angle, so those angles are no limits here."""
    answers.point.put(slice(None), point)
    fill_reserves(network_of(case), batch, answers.point.injection)
    unreferenced = batch._replace(reference=np.where(batch.reference < 0, -1, case.n_bus))
    verdict = check(network_of(case), unreferenced, answers.point)
    answers.cost[:], answers.violation[:] = verdict.cost, verdict.violation
