"""Exact answers: the kernel at ever more careful settings, then Ipopt, each judged by the checker."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch, has_own_limits, make_batch, shed_ratio
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE, Check, check
from opfnet.grid.network import Network, network_of
from opfnet.grid.tables import Array
from opfnet.kernel.control import CONVERGED, DOUBTFUL, WIDEST_GAP
from opfnet.kernel.entry import Runner
from opfnet.kernel.gpu import open_card, require_gpu
from opfnet.kernel.problem import Settings, Trace
from opfnet.methods.ac.analysis import build_problem, cold_start
from opfnet.methods.ac.problem import Found
from opfnet.support.errors import InputError, require_choice

if TYPE_CHECKING:
    from opfnet.kernel.gpu.card import Card

DEVICES = ("cpu", "cuda")
LARGE = 3000  #: buses
#: Buses. Lanes then wait for memory and gain nothing, while one slow scenario would still pay for all of them.
ONE_LANE = 4500
CONCAVE = 0.75  #: a scenario whose concavity is higher is likely to have several local optima
COLD = Settings()
WARM = COLD._replace(
    barrier=1e-4,
    floor=1e-2,
    primal_overshoot=3.0,
    dual_overshoot=3.0,
    least_kept=0.02,
    elastic_start=0.0,
    max_iterations=40,
    patience=10,
)
#: A prediction is nearer than another scenario's optimum, from which so low a barrier would cost iterations.
PREDICTED = WARM._replace(barrier=3e-5)
#: A quick attempt has rigid balances, and leaves out a rating until the flow is above 71% of it.
RIGID: dict[str, Any] = {"elastic_price": np.inf, "dormant_below": -0.5}
QUICK = COLD._replace(**RIGID, barrier=0.4, floor=0.6, primal_overshoot=2.0, dual_overshoot=3.5, patience=15)
FROM_NOMINAL = WARM._replace(**RIGID, barrier=2e-5, max_iterations=20)
# In a batch, a scenario starts at the case's own optimum if it differs from the case by no more than these three.
SIMILAR = 0.08  #: of the whole demand
CONGESTED = 0.025  #: of the demand's worth, for the changes in load times how far their prices are from the median
FEW_CHANGES = 3  #: costs or upper limits, as by the outage of a unit
TINY_PRICE = 0.03  #: of the dearest marginal cost
MAGNIFIED = (30.0, 300.0)  #: weights of the cost for such prices


def _shedding(price: float, **others: Any) -> Settings:
    """Shedding costs 100,000 times the dearest unit, and other power ten times that.

    `price` is its cost in the kernel's units. The duals of voltage limits are a thousandfold higher on a stiff feeder,
    and the proximal term would let them grow only slowly, so it is best kept low.
    """
    return COLD._replace(
        cost_weight=1e-5 * price,
        shed_price=price,
        elastic_price=10 * price,
        doubtful_price=np.inf,
        elastic_start=0.1,
        **others,
    )


#: Only these may call a scenario infeasible.
SHEDDING = _shedding(1.0, barrier=3e-3)
RECOVERY = (
    _shedding(0.01, barrier=3e-3, primal_overshoot=0.95, dual_overshoot=0.95),
    _shedding(10.0, barrier=0.3, primal_overshoot=0.9, dual_overshoot=0.9, max_iterations=400),
)
#: Where losses pay, the iterate may travel for hundreds of steps in which its error does not fall.
PATIENT = tuple(settings._replace(max_iterations=1000, patience=300) for settings in (SHEDDING, RECOVERY[-1]))


def chunk_size(case: Case) -> int:
    """Enough scenarios to keep lanes full and to hide the Python around them."""
    return int(np.clip(32_768 // case.n_bus // 8 * 8, 32 if case.n_bus < ONE_LANE else 8, 1024))


def card_for(device: str, case: Case, n: int, workers: int | None, scheduler: Any) -> Card | None:
    """None for the device "cpu", else the GPU with a plan for `n` scenarios."""
    if require_choice("device", device, DEVICES) == "cpu":
        return None
    if scheduler is not None:
        raise InputError("expected device='cuda' or scheduler=, got both; a cluster's workers use their CPUs")
    require_gpu()
    answer = sum(values.nbytes for values in Answers.allocate(network_of(case), 1).arrays())
    return open_card(case.built(build_problem, True, False), answer, n, workers)


class Attempts:
    """The scenarios of one batch, and what has been found for them so far."""

    def __init__(self, case: Case, batch: Batch, answers: Answers, width: int, card: Card | None = None) -> None:
        self.case, self.batch, self.answers, self.width, self.card = case, batch, answers, width, card
        self.network, self.cold = network_of(case), case.built(_prepare, width)
        self.trace = Trace.blank(batch.n)
        self.concavity = np.zeros(batch.n)  #: as the checker found it at each verdict
        answers.time[:] = 0.0  #: in rounds of the kernel

    def run(self, rows: Array, start: Point, settings: Settings) -> None:
        """Leave the last iterate of each of `rows` in the answers, unchecked."""
        answers, sheds = self.answers, settings.shed_price > 0
        # A scenario's own ratings may no longer enforce an angle limit. The checker then rejects the first attempts.
        all_angles = sheds and bool(has_own_limits(self.case, self.batch).any())
        runner = self.case.built(_runner, sheds, all_angles, self.width)
        arguments = (
            settings,
            (self.batch, start),
            Found(answers.point, answers.shed, answers.imbalance),
            self.trace,
            rows,
        )
        answers.engine[rows] = ENGINES.index("block")
        if self.card is None or settings in (*RECOVERY, *PATIENT) or all_angles:
            runner(*arguments)
        else:
            answers.engine[self.card.run(runner, *arguments)] = ENGINES.index("cuda")
        answers.iterations[rows] += self.trace.iterations[rows]
        answers.time[rows] += self.trace.rounds[rows]

    def attempt(self, rows: Array, start: Point, settings: Settings, tolerance: float = 0.0) -> Array:
        """Run and judge. Return the rows that are still open."""
        if not len(rows):
            return rows
        stopping = settings._replace(tolerance=tolerance) if tolerance else settings
        self.run(rows, start, stopping)
        converged = rows[self.trace.outcome[rows] == CONVERGED]
        self.judge(converged, stopping)
        if tolerance:  # what stopped too early for the checker goes the whole way
            self.attempt(converged[self.answers.status[converged] == Status.FAILED], start, settings)
        return rows[self.answers.status[rows] == Status.FAILED]

    def judge(self, rows: Array, settings: Settings) -> None:
        """Give a status to those of `rows` whose point the checker accepts."""
        if not len(rows):
            return
        may_be_infeasible = settings.shed_price > 0
        # Copying rows out and back costs about as much as checking them, so a first majority is checked in place.
        in_place = 2 * len(rows) > self.batch.n and not may_be_infeasible and not np.count_nonzero(self.answers.status)
        batch, part = (self.batch, self.answers) if in_place else (self.batch.take(rows), self.answers.take(rows))
        verdict, chosen = check(self.network, batch, part.point, part.flow), rows if in_place else np.arange(len(rows))
        part.cost[:], part.violation[:] = verdict.cost, verdict.violation
        self.concavity[rows] = verdict.concavity[chosen]
        served = optimal = chosen[verdict.optimal[chosen]]
        if settings.tolerance:
            served = chosen[(verdict.optimal | _is_near(verdict, settings.tolerance))[chosen]]
            part.status[served] = Status.APPROXIMATE
        part.status[optimal], part.shed[served], part.imbalance[served] = Status.OPTIMAL, 0.0, 0.0
        if may_be_infeasible:
            is_explained = _unexplained(self.network, batch, part) <= FEASIBLE
            infeasible = (verdict.violation > FEASIBLE + _drop_noise(batch, part)) & is_explained
            part.status[infeasible] = Status.INFEASIBLE
            # In units of the price of shedding, a dual says how much unserved load its limit causes.
            per_shed = 1 / np.where(infeasible, settings.shed_price * self.trace.cost_scale[rows], 1.0)
            for duals in part.point.duals():
                duals *= per_shed[:, None]
        if not in_place:
            self.answers.put(rows, part)

    def unexplained(self, rows: slice) -> Array:
        return _unexplained(self.network, self.batch.take(rows), self.answers.take(rows))

    def decide(self, start: Point | None, warm: Settings = WARM, tolerance: float = 0.0) -> Array:
        """Try each setting in turn. Return the rows that have neither an optimum nor a verdict."""
        rows = np.arange(self.batch.n)
        stages = [(self.cold, for_size(settings, self.case)) for settings in (QUICK, COLD)]
        if start is not None:
            start, warm = _usable(start, self.cold, warm)
            stages.insert(0, (start, warm._replace(**RIGID)))
        elif self.width > 1:
            similar, nominal = _near_nominal(self.case, self.batch, self.width)
            rows = np.concatenate([rows[~similar], self.attempt(rows[similar], nominal, FROM_NOMINAL, tolerance)])
        for start, settings in stages:
            is_open = self.trace.outcome[rows] != DOUBTFUL
            rows = np.concatenate([rows[~is_open], self.attempt(rows[is_open], start, settings, tolerance)])
            if not len(rows):
                return rows
        rows = self._magnify(rows, settings)
        for settings in (SHEDDING, *RECOVERY):
            rows = self.attempt(rows, self.cold, settings)
        if len(rows):
            concave = rows[
                check(self.network, self.batch.take(rows), self.answers.point.take(rows)).concavity > CONCAVE
            ]
            for settings in PATIENT:
                concave = self.attempt(concave, self.cold, settings)
        return rows[self.answers.status[rows] == Status.FAILED]

    def _magnify(self, rows: Array, settings: Settings) -> Array:
        """Try again where all prices are tiny beside the dearest unit. Return the rows that are still open.

        The curvature is then as small as the kernel's regularisation, and the steps creep. That is the rule when the
        cost is the distance to a dispatch that is nearly feasible.
        """
        prices = np.abs(self.answers.point.price[rows]).max(axis=1, initial=0.0)
        creeping = rows[prices < TINY_PRICE * self.trace.cost_scale[rows]]
        for factor in MAGNIFIED:
            names = ("cost_weight", "barrier", "elastic_price", "doubtful_price")
            larger: dict[str, Any] = {name: factor * getattr(settings, name) for name in names}
            creeping = self.attempt(creeping, self.cold, settings._replace(**larger))
        return rows[self.answers.status[rows] == Status.FAILED]


def _is_near(verdict: Check, tolerance: float) -> Array:
    """Feasible to the tolerance, and close to an optimum that other starts are unlikely to beat."""
    gap = min(tolerance, WIDEST_GAP)
    is_cheap = (verdict.complementarity <= gap) & (verdict.stationarity <= 100 * gap) & (verdict.concavity <= CONCAVE)
    return is_cheap & (verdict.violation <= tolerance)


def _runner(case: Case, sheds: bool, all_angles: bool, width: int) -> Runner:
    if width > 1 and case.n_bus >= ONE_LANE:  # batches then share the workspaces of single solves
        return case.built(_runner, sheds, all_angles, 1)
    return Runner(case.built(build_problem, sheds, all_angles), width)


def _prepare(case: Case, width: int) -> Point:
    """Analyse the case and load the compiled code, so that no scenario's time holds either. Return the cold start."""
    cold, batch, blank = case.built(cold_start), make_batch(case), Answers.blank(network_of(case), 1)
    found = Found(blank.point, blank.shed, blank.imbalance)
    case.built(_runner, False, False, width)(COLD, (batch, cold), found, Trace.blank(1), np.arange(0))
    check(network_of(case), batch, cold)
    return cold


def _near_nominal(case: Case, batch: Batch, width: int) -> tuple[Array, Point]:
    """The scenarios, (n,), for which the case's own optimum is a better start than the cold one, and that optimum."""
    base, n_bus = make_batch(case), batch.reference.shape[1]
    size, change = np.abs(base.load[0, :n_bus]), batch.load[:, :n_bus] - base.load[0, :n_bus]
    similar = np.abs(change.sum(axis=1)) <= SIMILAR * size.sum()
    for ours, usual in ((batch.cost, base.cost), (batch.upper, base.upper)):
        if ours is not usual:
            similar &= np.count_nonzero((ours != usual).reshape(len(ours), -1), axis=1) <= FEW_CHANGES
    if not similar.any() or (nominal := case.built(_nominal, width)) is None:
        return np.zeros(batch.n, bool), case.built(cold_start)
    price = nominal.price[0, :n_bus]
    congestion = (np.abs(change) * np.abs(price - np.median(price))).sum(axis=1)
    return similar & (congestion <= CONGESTED * (np.abs(price) @ size)), nominal


def _nominal(case: Case, width: int) -> Point | None:
    """The case's own optimum, if it is quickly found and likely to be the only one."""
    attempts = Attempts(case, make_batch(case), Answers.blank(network_of(case), 1), width)
    is_found = not len(attempts.attempt(np.arange(1), attempts.cold, for_size(QUICK, case)))
    return attempts.answers.point if is_found and attempts.concavity[0] <= CONCAVE else None


def for_size(settings: Settings, case: Case) -> Settings:
    """Together, the barriers of many thousand buses drag whole areas from their optimum, so they start lower."""
    if case.n_bus <= LARGE:
        return settings
    # With more limits, more of them block early, and progress comes in fits.
    settings = settings._replace(primal_overshoot=3.0, dual_overshoot=3.0, patience=max(settings.patience, 40))
    share = max(LARGE / case.n_bus, 0.1) ** 2
    return settings._replace(barrier=settings.barrier * share, elastic_start=settings.elastic_start * share**1.35)


def _usable(start: Point, cold: Point, settings: Settings) -> tuple[Point, Settings]:
    """Fill the gaps of a start from the cold one. Voltages without duals are of use only with a cold barrier."""
    if not isinstance(start.va, np.ndarray):  # whole, and on a GPU
        return start, settings
    if not math.isfinite(sum(np.add.reduce(values, None) for values in start if values.size)):
        settings = QUICK if np.isnan(start.price).all() else settings
        start = Point(*(np.where(np.isfinite(ours), ours, theirs) for ours, theirs in zip(start, cold, strict=True)))
    return Point(*map(np.ascontiguousarray, start)), settings


def _unexplained(network: Network, batch: Batch, answers: Answers) -> Array:
    """The violation that is left besides what each point sheds, what its balances lack, and the rows that gave way."""
    shed = np.hstack([answers.shed, answers.shed * shed_ratio(*np.hsplit(batch.load, 2))])
    unlimited = np.full((1, len(network.rows)), np.inf)
    eased = batch._replace(load=batch.load - answers.imbalance - shed, row_lower=-unlimited, row_upper=unlimited)
    return check(network, eased, answers.point).violation


def _drop_noise(batch: Batch, answers: Answers) -> Array:
    """Set to 0 the amounts that only the barrier leaves. Return the most, (n,), that this takes from a balance.

    That may be well above FEASIBLE, where a bus sheds hundreds of MVAr with each MW.
    """
    shed, lacking = (np.where(np.abs(part) < 0.1 * FEASIBLE, part, 0.0) for part in (answers.shed, answers.imbalance))
    answers.shed[:] -= shed
    answers.imbalance[:] -= lacking
    return np.abs(lacking + np.hstack([shed, shed * shed_ratio(*np.hsplit(batch.load, 2))])).max(axis=1)
