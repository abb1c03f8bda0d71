"""What the network plots of a case and of a solution show."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.report.network import draw_network
from opfnet.report.wording import CELLS, LOST, price_unit
from opfnet.results.frames import scenario_index, scenario_position
from opfnet.results.solution import Solution
from opfnet.support.errors import require_choice


def _bus_labels(case: Case) -> dict[str, str]:
    """The fields of a solution that can colour the buses, and the label of each."""
    return {
        "price": f"price, {price_unit(case)}",
        "price_q": f"reactive price, {price_unit(case, 'MVAr')}",
        "vm": "voltage, p.u.",
        "va": "angle, degrees",
        "unserved": "unserved load, MW",
    }


def plot_case(case: Case, **options: Any) -> Figure:
    demand = case.pd + case.buses.pd_current
    demand = np.where(case.buses.in_service & (demand != 0), demand, np.nan)
    return draw_network(case, demand, bus_label="demand, MW", title=case.name, **options)


def plot_solution(solution: Solution, scenario: Any = None, colour: str | None = None, **options: Any) -> Figure:
    title = f"{solution.case.name} by {solution.method}"
    if scenario is not None:
        row = scenario_position(solution, scenario)
        title, solution = f"{title}, scenario {scenario_index(solution)[row]}", solution[row]
    (rows, kind), labels = _shown_scenarios(solution), _bus_labels(solution.case)
    colour = _default_colour(solution, rows) if colour is None else require_choice("colour", colour, labels)
    values, loading = _mean_and_peak(solution, rows, colour)
    if colour == "unserved":
        values[values * len(rows) < LOST] = np.nan
    label = labels[colour]
    if len(solution) > 1:
        title, label = f"{title}: {len(rows):,} {kind} of {len(solution):,} scenarios, highest loading", f"mean {label}"
    else:
        title = f"{title}: {np.ravel(solution.status)[0]}"
    if kind == "infeasible" and (unknown := np.isnan(solution.answers.shed[rows, 0]).sum()):
        title += f"; the unserved load of {unknown:,} is unknown"  # a grey bus would say that there is none
    switches = None if solution.scenarios is None else solution.scenarios.branch_on
    marked = None if switches is None else ~switches.any(axis=0) & solution.case.branches.in_service
    options["extremes"] = colour != "unserved"
    return draw_network(solution.case, values, loading, bus_label=label, marked=marked, title=title, **options)


def _shown_scenarios(solution: Solution) -> tuple[Array, str]:
    """The positions of the solved scenarios or, if there are none, of the infeasible ones, and the word for them."""
    solved = np.flatnonzero(solution.solved)
    if len(solved):
        return solved, "solved"
    return np.flatnonzero(np.ravel(solution.status) == "infeasible"), "infeasible"


def _default_colour(solution: Solution, rows: Array) -> str:
    if not np.any(solution.solved):
        return "unserved"
    return "vm" if np.isnan(solution.answers.point.price[rows[0], : solution.case.n_bus]).all() else "price"


def _mean_and_peak(solution: Solution, rows: Array, name: str) -> tuple[Array, Array]:
    """Over some scenarios, the mean of a field at each bus and the highest loading of each branch with a rating."""
    case, step = solution.case, max(CELLS // solution.case.n_bus, 1)
    total, count, peak = np.zeros(case.n_bus), np.zeros(case.n_bus), np.full(case.n_branch, np.nan)
    for first in range(0, len(rows), step):
        part = solution if solution.scenarios is None else solution[rows[first : first + step]]
        values = np.atleast_2d(getattr(part, name))
        total += np.nansum(values, axis=0)
        count += (~np.isnan(values)).sum(axis=0)
        peak = np.fmax(peak, np.fmax.reduce(np.atleast_2d(part.loading)))
    rated = np.isfinite(np.minimum(case.branches.rating_from, case.branches.rating_to))
    return total / np.where(count, count, np.nan), np.where(rated, peak, np.nan)
