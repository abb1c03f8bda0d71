"""How far a method's answers are from the AC optimum. A failure counts as the worst case: an infinite error."""

from __future__ import annotations

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array
from opfnet.methods.registry import METHODS
from opfnet.results.frames import scenario_index
from opfnet.results.solution import Solution

LEAST_COST = 1e-3  #: $/h or MW; errors are relative to at least this, as a case may have no cost at all


def score(solution: Solution, repaired: Solution, exact: Solution) -> pd.DataFrame:
    """A row for each scenario. Errors are in percent, `distance` and `violation` in p.u."""
    moved = _running(solution, repaired.pg - solution.pg) / solution.case.base_mva
    errors = {
        "cost_error": _percent_off(solution.cost, exact.cost),
        "repaired_gap": _percent_off(repaired.cost, exact.cost),
        "distance": np.where(repaired.solved, np.sqrt((moved**2).sum(axis=1) / max(moved.shape[1], 1)), np.nan),
        "violation": solution.violation,
    }
    columns = {"status": solution.status, "cost": solution.cost, "ac_cost": exact.cost}
    columns |= {name: np.where(solution.solved & ~np.isnan(error), error, np.inf) for name, error in errors.items()}
    return pd.DataFrame(columns | {"time_ms": 1e3 * solution.time}, index=scenario_index(solution))


def summarise(scores: pd.DataFrame, solution: Solution, exact: Solution) -> dict[str, float]:
    """A method's row of the table."""
    row = {
        f"{name}_{label}": float(statistic(scores[name].to_numpy()))
        for name in ("cost_error", "repaired_gap", "distance")
        for label, statistic in (("median", np.median), ("mean", np.mean), ("best", np.min), ("worst", np.max))
    }
    row["violation_worst"] = scores["violation"].max()
    for name in ("p", "q"):
        ours, theirs = dispatches(solution, exact, name)
        row[f"correlation_{name}"] = correlation(ours, theirs)
        row[f"correlation_{name}_centred"] = correlation(_centred(ours), _centred(theirs))
    return row | {"failures": int((~solution.solved).sum()), "time_ms": scores["time_ms"].mean(skipna=False)}


def fallback_share(solution: Solution) -> float:
    """The share of scenarios that our own solver left to another. NaN for a method that has only one."""
    if solution.method != "ac" and "solver" not in METHODS[solution.method].options:
        return np.nan
    return float(np.mean(~np.isin(solution.engine, ("block", "none"))))


def dispatches(solution: Solution, exact: Solution, name: str) -> tuple[Array, Array]:
    """The method's and the optimum's "p" or "q", as (scenarios that the method solved, units in service)."""
    ours, theirs = (_running(each, getattr(each, f"{name}g"))[solution.solved] for each in (solution, exact))
    return ours, theirs


def correlation(ours: Array, theirs: Array) -> float:
    """Pearson's, over all entries. NaN if either side is missing or constant."""
    if not ours.size or not np.ptp(ours) > 0 or not np.ptp(theirs) > 0:
        return np.nan
    return float(np.corrcoef(ours.ravel(), theirs.ravel())[0, 1])


def _centred(dispatch: Array) -> Array:
    return dispatch - dispatch.sum(axis=0) / max(len(dispatch), 1)


def _running(solution: Solution, by_unit: Array) -> Array:
    return by_unit[:, solution.case.generators.in_service]


def _percent_off(cost: Array, exact: Array) -> Array:
    return 100 * np.abs(cost - exact) / np.maximum(np.abs(exact), LEAST_COST)
