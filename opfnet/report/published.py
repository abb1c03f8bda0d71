"""The published experiment on the congested 118-bus case, and the test of whether a comparison repeats it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.io.cases import load_case

CASE = "case118_ieee__api"
SOURCE = 'Can Li’s seminar "Machine Learning for Combinatorial and Global Optimization" (Purdue University)'
COLUMNS = ("cost_error_median", "cost_error_best", "cost_error_worst", "correlation_p", "correlation_q")
SPLIT = "qcac (published split)"  #: the row of a comparison that runs the model of the published "qcac"
FIGURES = {
    "qcac": (1.4824, 0.006, 12.0822, 0.9949, 0.8943),
    "soc": (25.2628, 10.5189, 32.574, 0.8605, 0.6101),
    "sdp": (10.0873, 3.9027, 15.1559, 0.9607, 0.5601),
}


def published_figures(case: Case, scenarios: Scenarios) -> pd.DataFrame | None:
    """The published figures, if only the loads of that case vary, by ±40% in MW and ±15% in MVAr."""
    if case.n_bus != 118 or scenarios.given().keys() != {"pd", "qd"} or case.difference(load_case(CASE)):
        return None
    if not (_spreads_by(scenarios.pd, case.pd, 0.4) and _spreads_by(scenarios.qd, case.qd, 0.15)):
        return None
    return pd.DataFrame.from_dict(FIGURES, orient="index", columns=list(COLUMNS)).rename_axis("method")


def beside(ours: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """The rows of a comparison that have a published counterpart, each method's followed by that."""
    rows: dict[str, pd.Series] = {}
    for method, figures in published.iterrows():
        if labels := [label for label in ((method, SPLIT) if method == "qcac" else (method,)) if label in ours.index]:
            rows |= {label: ours.loc[label, published.columns] for label in labels}
            rows[f"{method}, as published"] = figures
    return pd.DataFrame.from_dict(rows, orient="index", columns=published.columns).rename_axis("method")


def _spreads_by(demand: Array, nominal: Array, spread: float) -> bool:
    change = demand[:, nominal != 0] / nominal[nominal != 0] - 1
    independent = np.ptp(change, axis=1).min() > 1.5 * spread
    return bool(independent and np.abs(change).max() <= spread + 1e-9)
