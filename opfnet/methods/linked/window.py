"""Solve some periods as one problem, in rounds that each add what the last solution showed to be missing."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.kernel.control import CONVERGED, DOUBTFUL
from opfnet.kernel.problem import Settings
from opfnet.methods.ac.attempts import COLD, QUICK, RECOVERY, RIGID, SHEDDING, WARM, Attempts, for_size
from opfnet.methods.linked.directions import best_schedule
from opfnet.methods.linked.links import Joined, Links, recurring
from opfnet.methods.linked.period import CHARGE, DISCHARGE, ENERGY, build_period
from opfnet.methods.linked.ramps import likely_to_bind

NEARBY = WARM._replace(**RIGID, barrier=1e-3, floor=3e-2, max_iterations=60, patience=15)
FROM_APART = NEARBY._replace(barrier=1e-2, floor=0.1)
FIRST = QUICK._replace(barrier=COLD.barrier, floor=COLD.floor)
FEW = 32  #: units with ramps, up to which all get rows from the start, as a second round would cost more
REWARD = 0.01  #: of the dearest cost, for taking power that has nowhere to go
FREE = 1e-3  #: of the highest price; at less than this a store may waste energy


class Found(NamedTuple):
    """A row for each period. Duals are those of the whole problem, whose costs are weighted by the periods' lengths."""

    point: Point
    worth: Array  #: (n, n_store) the dual of stored energy
    ramp_dual: Array  #: (n + 1, n_gen)
    whole: Answers | None = None  #: the same as one scenario

    @property
    def cost(self) -> float:
        return np.inf if self.whole is None else self.whole.cost[0]

    @property
    def is_optimal(self) -> bool:
        return self.whole is not None and self.whole.status[0] == Status.OPTIMAL


class Window:
    """Per unit; energy is in p.u. times the mean length of a period."""

    def __init__(self, case: Case, batch: Batch, links: Links, with_ipopt: bool) -> None:
        self.period = period = case.built(build_period, links.stores)
        hour, base = links.hours.mean(), case.base_mva
        self.weights, self.energy_unit, self.with_ipopt = links.hours / hour, base * hour, with_ipopt
        self.batch = period.batch(batch, links.q_range, hour)
        for bound, energy in zip((self.batch.lower, self.batch.upper), links.energy_after, strict=True):
            bound[-1, period.entries[ENERGY]] = energy / self.energy_unit
        self.held = np.zeros((2, batch.n, len(links.stores)))  #: the range of each row of stored energy
        self.kept = self.weights[:, None] * period.of_stores("efficiency")  #: the energy that a unit of charge gives
        self.energy_before = links.energy_before / self.energy_unit
        self.outside = np.stack([links.pg_before, links.pg_after]) / base
        self.moves = links.moves / base
        self.moves[[0, -1]] = np.where(np.isnan(self.outside), np.inf, self.moves[[0, -1]])
        self.ramps, limited = self.moves, np.isfinite(self.moves)  #: `moves` leaves out those between frozen periods
        self.is_lazy = not with_ipopt and np.count_nonzero(limited.any(axis=0)) > FEW
        self.watched = np.outer(limited.any(axis=1), limited.any(axis=0) & (not self.is_lazy))
        self.given = self.batch  #: before any round narrows it
        self.is_servable = False  #: once that is known, a high price on the way ends no attempt
        self.iterations, self._rewarded = 0, self.batch.cost
        self._joined: Joined | None = None

    def rises(self, injection: Array) -> Array:
        """(n + 1, n_gen)"""
        pg = injection @ self.period.output.T
        return np.diff(np.vstack([self.outside[:1], pg, self.outside[1:]]), axis=0)

    def too_fast(self, injection: Array) -> Array:
        """(n + 1, n_gen)"""
        return np.abs(self.rises(injection)) > self.moves + FEASIBLE

    def breaks_a_link(self, injection: Array) -> Array:
        """(n,) where a unit moves too fast, or a store's energy does not follow from what it took and gave."""
        charge, discharge, _, energy = np.moveaxis(injection[:, self.period.entries], 1, 0)
        efficiency = self.period.of_stores("efficiency")
        drawn = self.weights[:, None] * (charge * efficiency + discharge / efficiency)
        gained = np.diff(energy, axis=0, prepend=self.energy_before[None]) + drawn
        too_fast = np.logical_or.reduce(self.too_fast(injection), axis=1)
        too_fast[-2] |= too_fast[-1]
        return too_fast[:-1] | (np.maximum(self.held[0] - gained, gained - self.held[1]) > FEASIBLE).any(axis=1)

    def start(self, apart: Point) -> Found:
        """From the optimum of each period on its own."""
        point = apart._replace(injection=apart.injection.copy())
        point.injection[:, self.period.entries[ENERGY]] = self.energy_before
        worth = np.zeros(self.held.shape[1:]) + self.period.prices(point).mean(axis=0)
        return Found(point, worth, np.zeros(self.moves.shape))

    def settle(self, start: Found | None, sheds: bool) -> Found | None:
        """An optimum or, if it `sheds`, the least shortfall. None if the solvers reach neither."""
        found = self._solve(start, sheds)
        while found is not None and (self.watch(found.point) | self._choose_directions(found)):
            found = self._solve(found, sheds)
        return found

    def watch(self, point: Point) -> bool:
        """Give a row to each ramp that is broken, and to those that are likely to break next."""
        if not (self.too_fast(point.injection) & ~self.watched).any():
            return False
        size = np.nan_to_num(np.abs(self.rises(point.injection)))
        likely = likely_to_bind(self.period, self.batch, point, size, self.moves)
        self.watched, self._joined = self.watched | likely, None
        return True

    def freeze(self, periods: Array, injection: Array, keeps_energy: bool = True) -> None:
        """Take these periods out of the problem, as dead islands whose injections stay as they are."""
        network, batch, column = self.period.network, self.batch, periods[:, None]
        is_fixed = np.repeat(column, injection.shape[1], axis=1)
        is_fixed[:, self.period.entries[ENERGY]] = keeps_energy & (column | np.r_[column[1:], [[False]]])
        self.batch = batch._replace(
            load=np.where(column, injection @ network.injections.supply.T, batch.load),
            lower=np.where(is_fixed, injection, batch.lower),
            upper=np.where(is_fixed, injection, batch.upper),
            row_lower=np.where(column, -np.inf, batch.row_lower),
            row_upper=np.where(column, np.inf, batch.row_upper),
            branch_on=batch.branch_on & ~column,
            reference=np.where(column, -1, batch.reference),
        )
        self.held[0, periods], self.held[1, periods] = -np.inf, np.inf
        self.moves = np.where((np.r_[True, periods] & np.r_[periods, True])[:, None], np.inf, self.moves)

    def offer(self, periods: Array, room: Array) -> None:
        """Let the stores gain up to `room` (n, n_store) in these frozen periods, for a small reward."""
        self.held[0, periods], self.held[1, periods] = 0.0, room[periods]
        reward, self._rewarded = REWARD * np.abs(self.batch.cost[:, :, 1]).max() * periods, self.batch.cost.copy()
        self._rewarded[:, self.period.entries[ENERGY], 1] = (np.diff(reward, append=0) / self.weights)[:, None]

    def limit_charge(self, most: Array) -> None:
        """`most` (n, n_store) may be infinite."""
        lower, into = self.batch.lower.copy(), self.period.entries[CHARGE]
        lower[:, into] = np.maximum(lower[:, into], -most)
        self.batch = self.batch._replace(lower=lower)

    def alternate(self, found: Found) -> Found:
        """At negative prices a full store gains by giving out power, so as to take in more. Try that schedule too."""
        period, price, before = self.period, self.period.prices(found.point), self.batch
        is_chosen = self._open(self.given) & ~self._open(before)
        stores = np.flatnonzero((is_chosen & (price < -FREE * np.abs(price).max(initial=0))).any(axis=0))
        lower, upper = (bound[:, period.entries] for bound in (self.given.lower, self.given.upper))
        charges, rises = before.lower[:, period.entries[CHARGE]] < 0, np.zeros(price.shape)
        for k in stores:
            power = np.stack([-lower[:, CHARGE, k], upper[:, DISCHARGE, k]])
            bounds, efficiency = np.stack([lower, upper])[:, :, ENERGY, k], period.of_stores("efficiency")[k]
            rises[:, k] = best_schedule(price[:, k], self.weights, power, efficiency, self.energy_before[k], bounds)
        turned = is_chosen & np.where(charges, rises < 0, rises > 0)
        if not turned.any():
            return found
        self.batch = self._directed(self.given, is_chosen, charges ^ turned)
        other = self.settle(found, sheds=False)
        if other is not None and other.cost < found.cost:
            return other
        self.batch = before
        return found

    def _open(self, batch: Batch) -> Array:
        """(n, n_store) where a store may do either."""
        (into, out), lower, upper = self.period.entries[[CHARGE, DISCHARGE]], batch.lower, batch.upper
        return (lower[:, into] < upper[:, into]) & (lower[:, out] < upper[:, out])

    def _directed(self, batch: Batch, chosen: Array, charges: Array) -> Batch:
        lower, upper = batch.lower.copy(), batch.upper.copy()
        lower[:, self.period.entries[CHARGE]] *= ~chosen | charges
        upper[:, self.period.entries[DISCHARGE]] *= ~(chosen & charges)
        return batch._replace(lower=lower, upper=upper)

    def _choose_directions(self, found: Found) -> bool:
        """Forbid charging or discharging where a store does both to waste energy, and wherever else that would pay."""
        period, efficiency = self.period, self.period.of_stores("efficiency")
        charge, discharge = (np.abs(found.point.injection[:, period.entries[kind]]) for kind in (CHARGE, DISCHARGE))
        is_open = self._open(self.batch) & (efficiency < 1)
        waste = np.minimum(charge, discharge) * (1 / efficiency - efficiency) * self.weights[:, None]
        if not (wastes := is_open & (waste > FEASIBLE)).any():
            return False
        price, is_idle = period.prices(found.point), np.abs(charge - discharge) < 100 * FEASIBLE
        charges = np.where(is_idle, price < found.worth * self.weights[:, None], charge > discharge)
        self.batch = self._directed(self.batch, wastes | is_open & (price < FREE * np.abs(price).max()), charges)
        return True

    def _solve(self, start: Found | None, sheds: bool) -> Found | None:
        if self._joined is None:
            self._joined = (Joined if self.is_lazy else recurring)(self.period, self.weights, self.watched)
        joined, moves = self._joined, self.moves[self.watched]
        middle = -np.nan_to_num(self.rises(np.zeros(self.batch.lower.shape))[self.watched])
        held = self.held.copy()
        held[:, 0] += self.energy_before
        lower, upper = np.r_[held[0].ravel(), middle - moves], np.r_[held[1].ravel(), middle + moves]
        batch = joined.batch(periods := self.batch._replace(cost=self._rewarded), lower, upper)
        answers, is_cubic = Answers.blank(network_of(joined.case), 1), batch.cost[:, :, 3:].any()
        if sheds or not (self.with_ipopt or is_cubic):
            attempts = Attempts(joined.case, batch, answers, 1)
            for warm, settings in self._attempts(start, sheds):
                point = attempts.cold if warm is None else joined.point(*warm[:3])
                attempts.attempt(np.arange(1), point, settings)
                if answers.status[0] == Status.FAILED and attempts.trace.outcome[0] == CONVERGED and not sheds:
                    # The factor on the links magnifies rounding too, which is no reason to reject an optimum.
                    eased = joined.batch(periods, lower - FEASIBLE / 2, upper + FEASIBLE / 2)
                    Attempts(joined.case, eased, answers, 1).judge(np.arange(1), settings)
                if answers.status[0] != Status.FAILED:
                    break
                if warm is None and not (sheds or self.is_servable) and attempts.trace.outcome[0] == DOUBTFUL:
                    break
        else:
            from opfnet.methods.ipopt import solve_with_ipopt

            solve_with_ipopt(joined.case, batch, answers, None if start is None else joined.point(*start[:3]))
            answers.status[answers.is_infeasible()] = Status.FAILED
        self.iterations += answers.iterations[0]
        return None if answers.status[0] == Status.FAILED else Found(*joined.split(answers.point), answers)

    def _attempts(self, start: Found | None, sheds: bool) -> list[tuple[Found | None, Settings]]:
        if sheds:
            return [(None, settings) for settings in (SHEDDING, *RECOVERY)]
        warm = [] if start is None else [(start, FROM_APART if start.whole is None else NEARBY)]
        last = COLD._replace(doubtful_price=np.inf) if self.is_servable else COLD
        return [*warm, *((None, for_size(settings, self.period.case)) for settings in (FIRST, last))]
