"""A market schedule and the bids for changing it, as the limits and costs of a batch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError

MARGIN = 0.1  #: of its marginal cost, by which a unit's default bids lie above and below that
LEAST_MARGIN = 0.01  #: of a typical unit's marginal cost; it keeps units that cost nothing from moving for nothing
NEAR = 1e-6  #: p.u.; a schedule this close to a kink of a cost is on it
NOT_OF_COSTS = "expected a solution of opfnet.solve, got that of a redispatch, whose bids are no part of its case"


class Bids(NamedTuple):
    """Each is (n or 1, n_gen), in MW and $/MWh. A price that is NaN comes from the unit's costs."""

    schedule: Array
    up: Array  #: what a unit is paid for more
    down: Array  #: what it pays back for less
    up_max: Array
    down_max: Array

    def take(self, rows: Any) -> Bids:
        return Bids(*(values if len(values) == 1 else values[rows] for values in self))


def with_two_segments(case: Case) -> Case:
    """The case in which each unit's pg has two entries: up to its schedule, and beyond it."""
    kinked = np.array([[[-1.0, 0.0], [0.0, 0.0], [1.0, 0.0]]])
    return case.replace(generators=case.generators.replace(cost=None, cost_points=kinked), has_costs=True)


def priced(case: Case, scenarios: Scenarios | None, bids: Bids) -> Bids:
    """With the prices that were left out: the marginal cost at the schedule, with a margin against either move."""
    if not (np.isnan(bids.up).any() or np.isnan(bids.down).any()):
        return bids
    above, below = _marginal_costs(case, make_batch(case, scenarios), bids.schedule / case.base_mva)
    size = np.maximum(np.abs(above), np.abs(below))
    typical = size.sum(axis=1, keepdims=True) / np.maximum(np.count_nonzero(size, axis=1, keepdims=True), 1)
    margin = np.maximum(MARGIN * size, LEAST_MARGIN * np.where(typical > 0, typical, 1))
    up = np.where(np.isnan(bids.up), np.fmax(above + margin, bids.down), bids.up)
    return bids._replace(up=up, down=np.where(np.isnan(bids.down), np.minimum(below - margin, up), bids.down))


def _marginal_costs(case: Case, batch: Batch, schedule: Array) -> list[Array]:
    """$/MWh just above the schedule, and just below it."""
    injections, costs = network_of(case).injections, []
    entries = np.flatnonzero(injections.quantity[: injections.reserves.start] < case.n_gen)
    start, end = injections.segment_start[entries], injections.segment_end[entries]
    low, high = (injections.totals(limit)[:, : case.n_gen] for limit in (batch.lower, batch.upper))
    pg = np.clip(schedule, low, high)[:, injections.quantity[entries]]
    slope = np.zeros(pg.shape)
    for power in range(batch.cost.shape[2] - 1, 0, -1):
        slope = slope * pg + power * batch.cost[:, entries, power] / case.base_mva
    for at in (pg + NEAR, pg - NEAR):
        of_entries = np.zeros((len(slope), len(injections)))
        of_entries[:, entries] = slope * ((start <= at) & (at < end))
        costs.append(injections.totals(of_entries)[:, : case.n_gen])
    return costs


def second_entries(case: Case) -> slice:
    """Of a case with two segments, the entries beyond the schedule. The first `n_gen` are those up to it."""
    first = network_of(case).injections.dispatch.shape[0]
    return slice(first, first + case.n_gen)


def with_bids(case: Case, batch: Batch, bids: Bids) -> Batch:
    """For a case with two segments. A unit that cannot keep its schedule moves into its range, whatever it offers."""
    injections, base, first, second = (
        network_of(case).injections,
        case.base_mva,
        slice(case.n_gen),
        second_entries(case),
    )
    schedule, up, down = bids.schedule / base, bids.up * base, bids.down * base
    low, high = (injections.totals(limit)[:, first] for limit in (batch.lower, batch.upper))
    kink, top, bottom = (
        np.clip(schedule + move / base, low, high) for move in (np.zeros(1), bids.up_max, -bids.down_max)
    )
    lower, upper, cost = (each.repeat(batch.n // len(each), axis=0) for each in (batch.lower, batch.upper, batch.cost))
    lower[:, first], upper[:, first], lower[:, second], upper[:, second] = bottom, kink, 0.0, top - kink
    cost[:, first], cost[:, second] = 0.0, 0.0
    cost[:, first, 0] = (kink - schedule) * np.where(kink > schedule, up, down) - down * kink
    cost[:, first, 1], cost[:, second, 1] = down, up
    return batch._replace(lower=lower, upper=upper, cost=cost)


@dataclass(frozen=True, eq=False, repr=False)
class Redispatched(Solution):
    """Its cost is that of the bids. A unit's `pg_max` and `pg_min` stand for the ends of its bids too."""

    bids: Bids

    @cached_property
    def batch(self) -> Batch:
        return with_bids(self.case, self._own, self.bids)

    def __getitem__(self, rows: Any) -> Solution:
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        return replace(super().__getitem__(chosen), bids=self.bids.take(chosen))  # type: ignore[call-arg]

    def sensitivity(self, of: str, to: str = "pd", **options: Any) -> Any:
        raise InputError(f"sensitivity: {NOT_OF_COSTS}")

    def marginal_emissions(self, **options: Any) -> Any:
        raise InputError(f"marginal_emissions: {NOT_OF_COSTS}")

    @cached_property
    def _own(self) -> Batch:
        return make_batch(self.case, self.scenarios)

    @property
    def _unit_limits(self) -> tuple[Array, Array]:
        return self._own.lower, self._own.upper

    @property
    def _outermost(self) -> tuple[Array, Array]:
        top, bottom = super()._outermost
        first, second = slice(self.case.n_gen), second_entries(self.case)
        beyond = self.bids.schedule / self.case.base_mva - self.batch.upper[:, first]
        top[:, first], top[:, second] = beyond > 0, beyond <= 0
        bottom[:, first], bottom[:, second] = beyond >= 0, beyond < 0
        return top, bottom
