"""How far a method's answers are from the AC optimum. A failure counts as the worst case: an infinite error."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array
from opfnet.methods.registry import METHODS
from opfnet.results.frames import scenario_index
from opfnet.results.solution import Solution
from opfnet.results.violations import KINDS, by_kind, in_units

LEAST_COST = 1e-3  #: $/h or MW; errors are relative to at least this, as a case may have no cost at all
WITHIN = 1e-4  #: p.u. or radians; a smaller violation counts as feasible


def score(solution: Solution, repaired: Solution, exact: Solution) -> pd.DataFrame:
    """A row for each scenario. Errors are in percent, `distance` and the violations in p.u. or radians."""
    moved = _running(solution, repaired.pg - solution.pg) / solution.case.base_mva
    errors = {
        "cost_error": _percent_off(solution.cost, exact.cost),
        "repaired_gap": _percent_off(repaired.cost, exact.cost),
        "distance": np.where(repaired.solved, np.sqrt((moved**2).sum(axis=1) / max(moved.shape[1], 1)), np.nan),
        "violation": solution.violation,
    }
    columns = {"status": solution.status, "cost": solution.cost, "ac_cost": exact.cost}
    columns |= {name: np.where(solution.solved & ~np.isnan(error), error, np.inf) for name, error in errors.items()}
    columns |= {
        f"violation_{kind}": np.where(solution.solved, size, np.inf) for kind, size in by_kind(solution).items()
    }
    return pd.DataFrame(columns | {"time_ms": 1e3 * solution.time}, index=scenario_index(solution))


def summarise(scores: pd.DataFrame, solution: Solution, exact: Solution) -> dict[str, float]:
    """A method's row of the table."""
    row = {
        f"{name}_{label}": float(statistic(scores[name].to_numpy()))
        for name in ("cost_error", "repaired_gap", "distance")
        for label, statistic in (("median", np.median), ("mean", np.mean), ("best", np.min), ("worst", np.max))
    }
    violation = scores["violation"].to_numpy()
    row |= {"violation_median": np.median(violation), "violation_mean": violation.mean()}
    row |= {"violation_worst": violation.max(), "share_feasible": np.mean(violation <= WITHIN)}
    for name in ("p", "q"):
        ours, theirs = dispatches(solution, exact, name)
        row[f"correlation_{name}"] = correlation(ours, theirs)
        row[f"correlation_{name}_centred"] = correlation(_centred(ours), _centred(theirs))
    return row | {"failures": int((~solution.solved).sum()), "time_ms": scores["time_ms"].mean(skipna=False)}


def violations(details: pd.DataFrame, base_mva: float) -> pd.DataFrame:
    """A row for each method and kind, in the kind's own unit: of each scenario's worst element."""
    rows = {}
    for label, scores in details.groupby("method", sort=False):
        for kind, (_, unit) in KINDS.items():
            values = scores[f"violation_{kind}"].to_numpy()
            sizes = in_units(kind, values, base_mva)
            rows[label, kind] = unit, sizes.mean(), sizes.max(), np.heaviside(WITHIN - values, 1).mean()
    index = pd.MultiIndex.from_tuples(rows, names=["method", "kind"])
    return pd.DataFrame(list(rows.values()), index, ["unit", "mean", "worst", "share_feasible"])


def said(solutions: Mapping[str, Solution]) -> pd.DataFrame:
    """What each method made of infeasible scenarios, and the least violation by which an answer gives itself away."""
    rows = [
        (
            len(solution),
            *(
                int(marks.sum())
                for marks in (solution.status == "infeasible", solution.solved, solution.status == "failed")
            ),
            np.fmin.reduce(solution.violation[solution.solved], initial=np.nan),
        )
        for solution in solutions.values()
    ]
    columns = ["scenarios", "infeasible", "answered", "failed", "violation_least"]
    return pd.DataFrame(rows, pd.Index(list(solutions), name="method"), columns)


def is_exact(solution: Solution) -> bool:
    return solution.method in METHODS and METHODS[solution.method].is_exact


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
