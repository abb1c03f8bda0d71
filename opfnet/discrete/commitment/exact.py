"""The day-ahead and the re-planning MIP, solved by HiGHS."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import numpy as np

from opfnet.discrete.commitment.formulation import PRICES, Prices, commitment_mip, require_prices
from opfnet.discrete.commitment.instance import Instance
from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import Problem, cheapest, require_kind, schedules
from opfnet.discrete.commitment.search import by_size, search
from opfnet.methods.mip.highs import Highs
from opfnet.support.errors import InputError, require_number
from opfnet.support.parallel import progress_bar

GAP = 1e-4  #: HiGHS's own default
TIME_LIMIT = 30.0  #: seconds
START_STEPS = 100_000  #: of the search that gives HiGHS its first plan


def plan_day(
    instance: Instance,
    *,
    prices: Prices = PRICES,
    gap: float = GAP,
    time_limit: float = 300.0,
    progress: bool | None = None,
) -> Plan:
    """The day-ahead plan: the full unit commitment."""
    began, prices = time.perf_counter(), require_prices(prices)
    mip = commitment_mip(require_kind("instance", instance, Instance), prices=prices)
    with progress_bar("day-ahead plan", None, progress, " steps") as advance:
        answer = Highs(mip, options=stopping(gap, time_limit), advance=advance).solve()
    if answer.x is None:
        raise InputError(f"time_limit: expected enough to find a day-ahead plan, got {time_limit:g} s")
    on, pg = schedules(instance.units, mip, answer.x)
    return Plan(instance, on, pg, prices, bound=answer.bound, seconds=time.perf_counter() - began)


def solve_mip(
    problem: Problem,
    candidates: Any = None,
    *,
    gap: float = GAP,
    time_limit: float = TIME_LIMIT,
    hint: Plan | None = None,
    progress: bool | None = None,
) -> Plan:
    """The re-planning MIP, by default the full one. It starts from `hint`, or else from a short search's plan."""
    began, options = time.perf_counter(), stopping(gap, time_limit)
    rows = require_kind("problem", problem, Problem).rows(candidates)
    hint = search(problem, by_size(problem, rows), None, START_STEPS) if hint is None else _fitting(problem, hint)
    mip = problem.mip(rows)
    with progress_bar("re-planning MIP", None, progress, " steps") as advance:
        solver = Highs(mip, options=options, advance=advance)
        solver.start_from(*problem.states(mip, hint, rows))
        answer = solver.solve()
    found = [] if answer.x is None else [problem.plan(mip, answer.x, rows)]
    bound = answer.bound if len(rows) == len(hint.on) and np.isfinite(answer.bound) else np.nan
    return replace(cheapest(*found, hint), bound=bound, seconds=time.perf_counter() - began)


def stopping(gap: float, time_limit: float) -> dict[str, float]:
    """As options of HiGHS."""
    return {"mip_rel_gap": require_number("gap", gap, 0, 1), "time_limit": require_number("time_limit", time_limit)}


def _fitting(problem: Problem, hint: Plan) -> Plan:
    """The hint's schedules under the problem's demand."""
    if require_kind("hint", hint, Plan).reference is not problem.reference or hint.start < problem.start:
        raise InputError("hint: expected a revision of the problem's reference that keeps its past, got another plan")
    if (count := hint.changed.sum()) > problem.limit:
        raise InputError(f"hint: expected at most {problem.limit} re-declared units, got {count}")
    return replace(problem.unchanged, on=hint.on, pg=hint.pg)
