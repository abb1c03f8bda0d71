"""A replanner beside the full MIP and beside simpler ways to choose the units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from opfnet.discrete.commitment.checker import require_sound
from opfnet.discrete.commitment.exact import GAP, TIME_LIMIT, solve_mip, stopping
from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import Problem, require_kind
from opfnet.discrete.commitment.rankers import LEARNED
from opfnet.discrete.commitment.replanner import Replanner
from opfnet.support.errors import require_count
from opfnet.support.parallel import progress_bar

OURS, FULL, EQUAL_TIME = "ours", "full MIP", "full MIP, equal time"
PEERS = {"LP ranking": "lp", "nearest neighbour": "nearest", "random choice": "random"}


def compare(
    replanner: Replanner,
    problems: Sequence[Problem],
    others: Mapping[str, Replanner] | None = None,
    *,
    gap: float = GAP,
    time_limit: float = TIME_LIMIT,
    progress: bool | None = None,
) -> pd.DataFrame:
    """A row for each problem and method. A loss is a share of the cheapest plan that any method found.

    `others` are by default the `PEERS`, which differ from `replanner` only in their ranker. `gap` and `time_limit` are
    the full MIP's. Every plan has passed the checker.
    """
    stopping(gap, time_limit)
    require_count("the number of problems", len(problems))
    methods = {
        OURS: require_kind("replanner", replanner, Replanner),
        **(peers(replanner) if others is None else others),
    }
    for method in methods.values():  # so that no time counts loading
        method.solve(problems[0])
    tables = []
    outer, inner = (False, progress) if len(problems) == 1 else (progress, False)
    full = partial(solve_mip, gap=gap, progress=inner)
    with progress_bar("comparing", len(problems), outer, " variations") as advance:
        for problem in problems:  # each method gets a copy, without what an earlier one has cached
            plans = {name: method.solve(replace(problem)) for name, method in methods.items()}
            plans[FULL] = full(replace(problem), time_limit=time_limit)
            plans[EQUAL_TIME] = full(problem, time_limit=plans[OURS].seconds, hint=problem.unchanged)
            tables.append(_table(plans, problem.limit))
            advance(1)
    return pd.concat(tables, keys=range(len(tables)), names=["variation"])


def peers(replanner: Replanner) -> dict[str, Replanner]:
    like = partial(Replanner, replanner.labels, solver=replanner.solver, steps=replanner.steps, seed=replanner.seed)
    return {name: like(ranker) for name, ranker in PEERS.items() if replanner.labels or ranker not in LEARNED}


def summarise(compared: pd.DataFrame) -> pd.DataFrame:
    """A row for each method of `compare`. Its speed-up is the full MIP's total time over its own."""
    table = compared.groupby("method", sort=False).agg(
        seconds=("seconds", "mean"),
        median_loss_percent=("loss_percent", "median"),
        mean_loss_percent=("loss_percent", "mean"),
        worst_loss_percent=("loss_percent", "max"),
        shortfalls=("status", lambda status: (status == "shortfall").sum()),
        most_units=("units", "max"),
    )
    table.insert(1, "speedup", table["seconds"][FULL] / table["seconds"])
    return table


def _table(plans: Mapping[str, Plan], limit: int) -> pd.DataFrame:
    rows = [(plan.status, plan.cost, plan.changed.sum(), plan.seconds) for plan in plans.values()]
    table = pd.DataFrame(rows, pd.Index(plans, name="method"), ["status", "cost", "units", "seconds"])
    for plan in plans.values():
        require_sound(plan, limit)
    best = table["cost"].min()
    table["loss_percent"] = 100 * (table["cost"] - best) / max(abs(best), 1)
    table["gap_percent"] = 100 * np.maximum(table["cost"] - plans[FULL].bound, 0) / max(abs(best), 1)
    return table
