"""Exact answers: the block interior point at ever more careful settings, then Ipopt, each judged by the checker."""

from __future__ import annotations

import time
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from opfnet.exact.analysis import cold_start
from opfnet.exact.block import run_block
from opfnet.exact.kernel.control import CONVERGED, DOUBTFUL
from opfnet.exact.kernel.model import Settings
from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import Batch, make_batch, shed_ratio
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE, check
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array

if TYPE_CHECKING:
    from opfnet.exact.gpu.card import Card

LARGE = 3000  #: buses
COLD = Settings()
WARM = COLD._replace(
    barrier=1e-4,
    floor=1e-2,
    primal_stride=3.0,
    dual_stride=3.0,
    least_kept=0.02,
    elastic_start=0.0,
    max_iterations=40,
    patience=10,
)
#: Only these may call a scenario infeasible. Shedding costs 100,000 times the dearest unit, and other power more.
SHEDDING = COLD._replace(
    cost_weight=1e-2, shed_price=1e3, elastic_price=1e4, doubtful_price=np.inf, barrier=3.0, elastic_start=0.1
)
RECOVERY = (
    SHEDDING._replace(primal_stride=0.95, dual_stride=0.95, barrier=10.0, max_iterations=400),
    SHEDDING._replace(cost_weight=1e-4, shed_price=10.0, elastic_price=100.0, primal_stride=0.9, dual_stride=0.9),
)


def lanes_for(n: int) -> int:
    """The number of lanes for `n` scenarios. It depends on no chunk or worker, so neither do the answers."""
    return 1 if n < 3 else _register_width()


@cache
def _register_width() -> int:
    from llvmlite.binding import get_host_cpu_features

    return 8 if get_host_cpu_features().get("avx512f") else 4


def chunk_size(case: Case) -> int:
    """Enough scenarios to keep lanes full and to hide the Python around them."""
    return int(np.clip(32_768 // case.n_bus // 8 * 8, 32 if case.n_bus < 5000 else 8, 1024))


def solve_exactly(
    case: Case, batch: Batch, answers: Answers, start: Point | None, width: int, card: Card | None = None
) -> None:
    """Fill blank `answers`. `start` has one row, or a row for each scenario.

    The kernel knows neither cubic costs nor capability curves. Where they matter the checker rejects its answer.
    """
    cold = case.built(_prepare, width)
    rows = np.arange(batch.n)
    answers.time[:] = answers.point.capability_dual[:] = 0.0

    def attempt(rows: Array, begin: Point, settings: Settings) -> tuple[Array, Array]:
        """The rows that are still open afterwards, and how each of them ended."""
        if not len(rows):
            return rows, rows
        run = run_block if card is None or settings in RECOVERY else card.run
        outcomes = run(case, batch, rows, begin, answers, settings, width)
        _judge(case, batch, answers, rows[outcomes == CONVERGED], settings)
        still_open = answers.status[rows] == Status.FAILED
        return rows[still_open], outcomes[still_open]

    began = time.perf_counter()
    doubtful = rows[:0]
    if start is not None:
        rows, outcomes = attempt(rows, *_usable(start, cold))
        rows, doubtful = rows[outcomes != DOUBTFUL], rows[outcomes == DOUBTFUL]
    rows = np.concatenate([attempt(rows, cold, _for_size(COLD, case))[0], doubtful])
    for settings in (SHEDDING, *RECOVERY):
        rows, _ = attempt(rows, cold, settings)
    answers.time[:] *= (time.perf_counter() - began) / answers.time.sum()  # the kernel counted its rounds there
    for row in rows:
        _ask_ipopt(case, batch.take(slice(row, row + 1)), answers.take(slice(row, row + 1)))
    _add_stranded(batch, answers)


def _prepare(case: Case, width: int) -> Point:
    """Analyse the case and load the compiled code, so that no scenario's time holds either. Return the cold start."""
    cold, batch, blank = case.built(cold_start), make_batch(case), Answers.blank(network_of(case), 1)
    run_block(case, batch, np.arange(0), cold, blank, COLD, width)
    check(network_of(case), batch, cold)
    return cold


def _for_size(settings: Settings, case: Case) -> Settings:
    """Together, the barriers of many thousand buses drag whole areas from their optimum, so they start lower."""
    if case.n_bus <= LARGE:
        return settings
    settings = settings._replace(primal_stride=3.0, dual_stride=3.0)  # more limits, more that block early
    share = max(LARGE / case.n_bus, 0.1) ** 2
    return settings._replace(barrier=settings.barrier * share, elastic_start=settings.elastic_start * share**1.35)


def _usable(start: Point, cold: Point) -> tuple[Point, Settings]:
    """Fill the gaps of a start from the cold one. Voltages without duals are of use only with a cold barrier."""
    if not isinstance(start.va, np.ndarray):  # whole, and on a GPU
        return start, WARM
    settings = COLD if np.isnan(start.price).all() else WARM
    if not all(np.isfinite(values.sum()) for values in start):
        start = Point(*(np.where(np.isfinite(ours), ours, theirs) for ours, theirs in zip(start, cold, strict=True)))
    return Point(*map(np.ascontiguousarray, start)), settings


def _judge(case: Case, batch: Batch, answers: Answers, rows: Array, settings: Settings) -> None:
    """Give a status to those of `rows` whose point the checker accepts."""
    if not len(rows):
        return
    may_be_infeasible = settings.shed_price > 0
    network, everything = network_of(case), len(rows) == batch.n and not may_be_infeasible
    batch, part = (batch, answers) if everything else (batch.take(rows), answers.take(rows))
    cost_unit = part.cost.copy()
    verdict = check(network, batch, part.point, part.flow)
    part.cost[:], part.violation[:] = verdict.cost, verdict.violation
    optimal = verdict.optimal
    part.status[optimal], part.shed[optimal], part.imbalance[optimal] = Status.OPTIMAL, 0.0, 0.0
    if may_be_infeasible:
        for amounts in (part.shed, part.imbalance):
            amounts[np.abs(amounts) < 0.1 * FEASIBLE] = 0.0
        served = batch.load - part.imbalance
        served -= np.hstack([part.shed, part.shed * shed_ratio(*np.hsplit(batch.load, 2))])
        infeasible = ~verdict.feasible & check(network, batch._replace(load=served), part.point).feasible
        part.status[infeasible] = Status.INFEASIBLE
        # In units of the price of shedding, a dual says how much unserved load its limit causes.
        per_shed = 1 / np.where(infeasible, settings.shed_price * cost_unit, 1.0)
        for duals in part.point.duals():
            duals *= per_shed[:, None]
    if not everything:
        answers.put(rows, part)


def _ask_ipopt(case: Case, batch: Batch, answers: Answers) -> None:
    from opfnet.exact.ipopt import solve_with_ipopt

    iterations, seconds = answers.iterations[0], answers.time[0]
    solve_with_ipopt(case, batch, answers)
    answers.iterations[0] += iterations
    answers.time[0] += seconds


def _add_stranded(batch: Batch, answers: Answers) -> None:
    """Demand that is cut off from every generator is unserved, whatever the rest of the grid does."""
    dark = batch.reference.max(axis=1) < 0
    if not (batch.stranded.any() or dark.any()):
        return
    stranded = np.broadcast_to(batch.stranded, answers.imbalance.shape)
    cut_off = ((stranded != 0).any(axis=1) | dark) & (answers.status != Status.FAILED)
    for duals in answers.point.duals():
        duals[cut_off & (answers.status == Status.OPTIMAL)] = 0.0
    pd, qd = np.hsplit(stranded[cut_off], 2)
    answers.shed[cut_off] += np.maximum(pd, 0)
    answers.imbalance[cut_off] += np.hstack([np.minimum(pd, 0), np.where(shed_ratio(pd, qd) == 0, qd, 0)])
    answers.violation[cut_off] = np.maximum(answers.violation, np.abs(stranded).max(axis=1))[cut_off]
    answers.status[cut_off] = Status.INFEASIBLE
