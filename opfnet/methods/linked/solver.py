"""Answers for periods that are linked, each with its own verdict."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE, check
from opfnet.grid.scaling import on_fitting_base
from opfnet.grid.tables import Array
from opfnet.grid.tiling import Tiling
from opfnet.kernel.entry import lanes_for
from opfnet.methods.ac.attempts import CONCAVE, Attempts
from opfnet.methods.ac.restarts import restart
from opfnet.methods.ac.solver import _add_stranded, solve_exactly
from opfnet.methods.linked.links import Links
from opfnet.methods.linked.period import CHARGE, DISCHARGE, ENERGY, REACTIVE
from opfnet.methods.linked.surplus import concentrated, crowded_periods, raised, room_for
from opfnet.methods.linked.window import FREE, Found, Window

SCARCE = 1e-3  #: of the price of shedding; a period with a higher price is held at a limit for the sake of another


class Course(NamedTuple):
    """What the links do in each period."""

    output: Array  #: (n, n_store) MW that a store gives; negative while it charges
    q: Array  #: MVAr that it gives, unless a generator does that for it
    energy: Array  #: MWh at the end of the period
    worth: Array  #: the dual of that energy, in the unit of the period's other duals
    ramp_dual: Array  #: (n, 2, n_gen) of the moves into the period and out of it
    relieves: Array  #: (n,) the period is served, and held at its limits for the sake of one that is not

    @classmethod
    def idle(cls, links: Links) -> Course:
        n, (output, q, worth) = len(links.hours), np.zeros((3, len(links.hours), len(links.stores)))
        ramp_dual = np.zeros((n, 2, links.moves.shape[1]))
        return cls(output, q, output + links.energy_before, worth, ramp_dual, np.zeros(n, bool))


@on_fitting_base
def solve_linked(
    case: Case, batch: Batch, answers: Answers, start: None, links: Links, course: Course, with_ipopt: bool = False
) -> None:
    """Fill blank `answers` and an idle `course`. If the solvers reach no verdict, all periods have failed."""
    began, window = time.perf_counter(), Window(case, batch, links, with_ipopt)
    search = _Search(window, course)
    if not search.run():
        return
    answers.put(slice(None), search.answers._replace(point=window.period.plain(search.answers.point)))
    _add_stranded(batch, answers)
    answers.iterations[:] += window.iterations
    answers.time[:] = (time.perf_counter() - began) / batch.n


class _Search:
    """Its answers are of the network with the stores."""

    def __init__(self, window: Window, course: Course) -> None:
        self.window, self.period, self.course, self.batch = window, window.period, course, window.batch
        self.answers = Answers.blank(window.period.network, window.batch.n)
        self.everywhere = np.ones(window.batch.n, bool)

    def run(self) -> bool:
        """Whether there is a verdict."""
        window, answers, has_stores, found = self.window, self.answers, len(self.period.stores) > 0, None
        # Periods apart are solved in lanes, several times as fast, and show which ramps matter.
        is_apart_first = not window.with_ipopt and (window.is_lazy or not has_stores or self._looks_short())
        if not is_apart_first and (found := window.settle(None, sheds=False)):
            return self._record(self._improved(found), self.everywhere)
        idle = np.zeros((self.batch.n, len(self.period.stores)))
        self._solve_apart(self.everywhere, self.period.holding(self.batch, idle))
        if not has_stores and not window.too_fast(answers.point.injection).any():
            return True
        window.watch(answers.point)
        is_served = (answers.status == Status.OPTIMAL).all()
        if is_apart_first and not self._is_short():
            found = window.settle(window.start(answers.point) if is_served else None, sheds=False)
        return self._record(self._improved(found), self.everywhere) if found else self._fall_short()

    def _looks_short(self) -> bool:
        """Whether the demand of some period lies outside the range of all units together."""
        batch, n_bus = self.batch, self.period.network.n_bus
        feeds = self.period.network.injections.supply[:n_bus].sum(axis=0)
        least, most = (bound[:, feeds > 0.5].sum(axis=1) for bound in (batch.lower, batch.upper))
        demand = batch.load[:, :n_bus].sum(axis=1)
        return bool(((least > 1.05 * demand) | (most < demand)).any())

    def _is_short(self) -> bool:
        """Whether some period on its own lacks more than the stores could possibly make up for."""
        answers, n_bus = self.answers, self.period.network.n_bus
        lacking = answers.shed.sum(axis=1) + np.abs(answers.imbalance[:, :n_bus]).sum(axis=1)
        size = np.abs(self.batch.upper - self.batch.lower)[:, self.period.entries[[CHARGE, REACTIVE]]].sum(axis=(1, 2))
        return bool((answers.is_infeasible() & (lacking >= 2 * size)).any())

    def _fall_short(self) -> bool:
        """Find the least shortfall, and an exact answer for the periods that it leaves alone."""
        window, apart, found = self.window, self.answers.take(self.everywhere), None
        crowded, injection = crowded_periods(window, apart), self.answers.point.injection
        room = room_for(window, apart, crowded)
        if crowded.any():
            window.freeze(crowded, injection, keeps_energy=False)
            window.offer(crowded, room)
            found = window.settle(None, sheds=False)
            if not found and (higher := raised(window, apart, crowded)) is not None:
                injection[crowded] = higher[crowded]
                window.freeze(crowded, injection, keeps_energy=False)
                window.offer(crowded, room)
                found = window.settle(None, sheds=False)
        if not (found := found or self._least_shortfall(apart)):
            return False
        self._record(found, ~crowded)
        if not found.is_optimal:
            self._solve_the_others(found, crowded, apart)
        if crowded.any():
            self._relieve(crowded, room, (injection != apart.point.injection).any(axis=1))
        return True

    def _least_shortfall(self, apart: Answers) -> Found | None:
        """A period that can be served on its own sheds no load to charge a store for the sake of another."""
        window, found = self.window, self.window.settle(None, sheds=True)
        for caution in (1.02, 1.5, np.inf):
            if found is None or found.whole is None:
                return None
            shed = found.whole.shed.reshape(self.batch.n, -1).sum(axis=1, keepdims=True)
            charge = -found.point.injection[:, self.period.entries[CHARGE]]
            robbed = (shed > 0) & (charge > FEASIBLE) & (apart.status == Status.OPTIMAL)[:, None]
            if not robbed.any():
                break
            before, share = window.batch, np.maximum(shed, FEASIBLE) / np.maximum(charge.sum(axis=1), FEASIBLE)[:, None]
            window.limit_charge(np.where(robbed, charge * np.maximum(1 - caution * share, 0), np.inf))
            if (again := window.settle(None, sheds=True)) is None or window.breaks_a_link(again.point.injection).any():
                window.batch = before
                break
            found = again
        return found

    def _relieve(self, crowded: Array, room: Array, is_moved: Array) -> None:
        """Solve these periods again, with what the stores take from them. Units keep half the room in their ramps."""
        window, period, course, injection = self.window, self.period, self.course, self.answers.point.injection
        gain = np.diff(course.energy / window.energy_unit, axis=0, prepend=window.energy_before[None])
        gain = concentrated(gain, room, crowded)
        course.energy[:] = (window.energy_before + gain.cumsum(axis=0)) * window.energy_unit
        taken = np.where(crowded[:, None] & (gain > FEASIBLE), gain / window.kept, 0)
        if (rows := taken.any(axis=1) | crowded & is_moved).any():
            slack = np.maximum(window.ramps - np.abs(np.nan_to_num(window.rises(injection))), 0) / 2
            batch = period.near(period.holding(self.batch, taken), injection, np.minimum(slack[:-1], slack[1:]))
            self._solve_apart(rows, batch, is_final=True)
        course.output[crowded] = -taken[crowded] * period.case.base_mva
        course.q[crowded] = np.nan_to_num(injection[crowded][:, period.entries[REACTIVE]]) * period.case.base_mva

    def _solve_the_others(self, least: Found, crowded: Array, apart: Answers) -> None:
        """Beside the price of shedding, costs are too small to be minimised exactly, and prices are noise.

        So the periods that fall short stay as they are, with those that do all they can to relieve them. The price of
        those would be that of shedding, so they get the one that they have on their own.
        """
        window, answers = self.window, self.answers
        short = ~crowded & ((answers.violation > FEASIBLE) | window.breaks_a_link(least.point.injection))
        scarcity = np.abs(least.point.price * np.tile(window.batch.reference >= 0, 2)).max(axis=1)
        served = ~short & ~crowded
        self.course.relieves[:] = served & (scarcity > SCARCE)
        others = served & ~self.course.relieves
        answers.status[short], answers.status[others] = Status.INFEASIBLE, Status.APPROXIMATE
        answers.shed[served], answers.imbalance[served] = 0.0, 0.0
        for ours, alone in zip(answers.point.duals(), apart.point.duals(), strict=True):
            ours[served] = np.where((apart.status == Status.OPTIMAL)[:, None], alone, np.nan)[served]
        if others.any():
            window.freeze(~others, least.point.injection)
            window.is_servable = True
            if found := window.settle(None, sheds=False):
                self._record(found, others)

    def _improved(self, found: Found) -> Found:
        """Where losses pay, each period has many local optima. Try the best that more starts find for it alone."""
        window, period, found = self.window, self.period, self.window.alternate(found)
        concavity = check(period.network, window.batch, found.point).concavity
        if not (rows := (concavity > CONCAVE) & _pays_for_losses(self.batch, found.point)).any():
            return found
        stores, point = found.point.injection[:, period.entries], found.point.take(self.everywhere)
        self._solve_apart(rows, period.holding(self.batch, -stores[:, CHARGE] - stores[:, DISCHARGE]), is_thorough=True)
        rows &= self.answers.status == Status.OPTIMAL
        point.put(rows, self.answers.point.take(rows))
        point.injection[:, period.entries[ENERGY]] = stores[:, ENERGY]
        for duals in point.duals():
            duals[rows] *= window.weights[rows, None]
        other = window.settle(found._replace(point=point), sheds=False)
        return other if other and other.cost < found.cost else found

    def _solve_apart(self, rows: Array, batch: Batch, is_thorough: bool = False, is_final: bool = False) -> None:
        """More starts are slow, so a period that cannot be served gets them only where ramps are the sole link.

        The last resorts are slower still. With stores they are for a period without a verdict whose answer `is_final`.
        """
        case, batch, has_stores = self.period.alone, batch.take(rows), len(self.period.stores) > 0
        answers, width, left = Answers.blank(self.period.network, batch.n), lanes_for(batch.n), np.arange(batch.n)
        if has_stores or not np.isfinite(self.window.ramps).any():
            attempts = Attempts(case, batch, answers, width)
            left = attempts.decide(None)
            if is_thorough or not has_stores:
                attempts.concavity *= (answers.status == Status.OPTIMAL) & _pays_for_losses(batch, answers.point)
                restart(attempts, any_optimum=False)
            answers.clear(left)
        if len(left) and (is_final or not has_stores):
            again = Answers.blank(self.period.network, len(left))
            solve_exactly(case, batch._replace(stranded=0 * batch.stranded).take(left), again, None, width)
            answers.put(left, again)
        self.answers.put(rows, answers)

    def _record(self, found: Found, rows: Array) -> bool:
        """Write these periods as optimal. The checker has judged them together, and now measures each."""
        assert found.whole is not None
        window, period, point = self.window, self.period, found.point
        part, base = Answers.blank(period.network, len(rows)), period.case.base_mva
        weights = window.weights[:, None] if found.is_optimal else 1.0
        verdict = check(period.network, window.batch, point, part.flow)
        part.point.put(slice(None), point)
        for duals in part.point.duals():
            duals /= weights
        part.cost[:], part.violation[:] = verdict.cost, verdict.violation
        part.status[:], part.engine[:] = Status.OPTIMAL, found.whole.engine[0]
        for name in ("shed", "imbalance"):
            getattr(part, name)[:] = Tiling(period.network, window.weights).split(name, getattr(found.whole, name))
        self.answers.put(rows, part.take(rows))
        stores = np.moveaxis(point.injection[:, period.entries], 1, 0)
        ramps = np.stack([found.ramp_dual[:-1] / weights, found.ramp_dual[1:] / weights], axis=1)
        self.course.energy[:] = stores[ENERGY] * window.energy_unit
        ours = (stores[CHARGE] + stores[DISCHARGE]) * base, stores[REACTIVE] * base, found.worth, ramps
        for name, values in zip(("output", "q", "worth", "ramp_dual"), ours, strict=True):
            getattr(self.course, name)[rows] = values[rows]
        return True


def _pays_for_losses(batch: Batch, point: Point) -> Array:
    """(n,) where some price is plainly negative. At prices of 0, concavity is noise."""
    return point.price.min(axis=1) < -FREE * np.abs(batch.cost[:, :, 1]).max()
