"""A comparison as HTML."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from opfnet.report import figures, published
from opfnet.report.document import fill
from opfnet.report.metrics import dispatches

if TYPE_CHECKING:
    from opfnet.report.comparison import Comparison

SCATTERED = ("qcac", "nn", "tangent", "soc", "sdp", "dc")


def render(comparison: Comparison) -> str:
    rows = comparison.table.to_dict("index")
    losses = {name: loss for name in ("training", "validation") if (loss := comparison.history.get(name))}
    return fill(
        "comparison.html",
        comparison=comparison,
        case=comparison.exact.case,
        rows=rows,
        published={} if comparison.published is None else comparison.published.to_dict("index"),
        source=published.SOURCE,
        distributions=_distributions(comparison),
        scatters=_scatters(comparison),
        loss=losses and figures.as_data_uri(figures.loss_curves(losses)),
    )


def _distributions(comparison: Comparison) -> dict[str, str]:
    details, solutions = comparison.details, comparison.solutions
    inexact = [label for label, solution in solutions.items() if not (solution.status == "optimal").any()]
    plots = (
        ("Cost error", "cost_error", "%", inexact, 1e-5),
        ("Repaired gap", "repaired_gap", "%", inexact, 1e-5),
        ("Distance to feasibility", "distance", "p.u.", inexact, 1e-7),
        ("Time for one scenario", "time_ms", "ms", list(solutions), 1e-4),
    )
    return {
        title: figures.as_data_uri(
            figures.distributions({label: details.loc[label, column].to_numpy() for label in labels}, unit, floor)
        )
        for title, column, unit, labels, floor in plots
        if labels
    }


def _scatters(comparison: Comparison) -> dict[str, dict[str, str]]:
    """For "p" and for "q", a picture for each method that gives it."""
    pictures: dict[str, dict[str, str]] = {}
    for name, unit in (("p", "MW"), ("q", "MVAr")):
        for label in filter(comparison.solutions.__contains__, SCATTERED):
            ours, exact = dispatches(comparison.solutions[label], comparison.exact, name)
            if ours.size and np.isfinite(ours).all():
                pictures.setdefault(name, {})[label] = figures.as_data_uri(figures.scatter(ours, exact, unit))
    return pictures
