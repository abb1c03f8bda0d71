"""A comparison as a document."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from opfnet.methods.registry import METHODS
from opfnet.report import figures, published
from opfnet.report.document import Card, Document, Section, decimals, figure
from opfnet.report.metrics import dispatches
from opfnet.report.timing import Run, speedup

if TYPE_CHECKING:
    from opfnet.report.comparison import Comparison

MARKED = "qcac"
CONIC = "qcac (clarabel)"
#: Groups of columns: for each heading, the columns of `Comparison.table` under it and what they are called there.
Groups = Mapping[str, Mapping[str, str]]


def document_of(comparison: Comparison) -> Document:
    case = comparison.exact.case
    text = (
        f"{case.n_bus:,} buses, {case.n_gen:,} generators and {case.n_branch:,} branches. "
        "Each method is scored on the feasible scenarios, against their verified local AC optimum."
    )
    if comparison.undecided:
        text += f" The exact solver reached no verdict on {comparison.undecided:,} others."
    if case.objective == "losses":
        text += " Losses are minimised, so a cost is the MW that all units generate."
    parts = (_gaps, _beside_published, _times, _distributions, _dispatch, _training, _definitions)
    sections = [section for part in parts for section in part(comparison)]
    return Document(f"{case.name}: methods compared", text, _cards(comparison), sections)


def _cards(comparison: Comparison) -> list[Card]:
    table, feasible = comparison.table, f"{len(comparison.exact):,} of {comparison.drawn:,}"
    cards = [Card(f"{comparison.feasible_share:.1%}", f"of draws are feasible: {feasible}")]
    if "qcac" in table.index:
        base = "the model" if comparison.learned else "the nominal optimum"
        cards.append(Card(f"{figure(table.cost_error_median['qcac'])}%", f"median cost error of QCAC, from {base}"))
    for label, name in (("qcac", "QCAC"), ("ac", "the exact solver")):
        if label in table.index and "ipopt" in table.index:
            speed, time = map(figure, table.loc[label, ["speedup", "time_ms"]])
            cards.append(Card(f"{speed}×", f"Ipopt's speed for {name}, at {time} ms a scenario"))
    if CONIC in table.index and "qcac" in table.index:
        ours, conic = (Run(comparison.positions[label], comparison.solutions[label]) for label in ("qcac", CONIC))
        share = f"{table.fallback_share['qcac']:.1%} fell back to it"
        cards.append(Card(f"{figure(speedup(ours, conic))}×", f"Clarabel's speed for QCAC on the kernel; {share}"))
    return cards


def _tabled(title: str, text: str, table: pd.DataFrame, groups: Groups) -> Section:
    headings = {column: (group, name) for group, columns in groups.items() for column, name in columns.items()}
    shown = table[list(headings)].set_axis(pd.MultiIndex.from_tuples(headings.values()), axis=1)
    formats = {heading: decimals if "correlation" in column else figure for column, heading in headings.items()}
    return Section(title, text, shown, rows=len(shown), formats=formats, marked=MARKED)


def _statistics(name: str, *which: str) -> dict[str, str]:
    return {f"{name}_{each}": each for each in which}


def _gaps(comparison: Comparison) -> list[Section]:
    text = "No model was given, so qcac and tangent work around the nominal optimum."
    if comparison.learned:
        text = (
            "qcac and tangent work around the model's prediction. "
            "A name in brackets is what takes the place of the model, of the kernel or of the default split."
        )
    groups = {
        "Cost error, %": _statistics("cost_error", "median", "worst"),
        "Repaired gap, %": _statistics("repaired_gap", "median", "mean", "worst"),
        "Distance to feasibility, p.u.": _statistics("distance", "median", "worst"),
        "Violation, p.u.": _statistics("violation", "worst"),
        "Scenarios": {"scenarios": "run", "failures": "failed"},
    }
    gaps = _tabled("Gap to the AC optimum", f"{text} A failure counts as the worst case.", comparison.table, groups)
    sections = [gaps, *(Section(text=note) for note in comparison.notes)]
    if comparison.table.scenarios.nunique() > 1:
        text = (
            "A method that runs out of time gets a random part of the scenarios, and may miss the hardest. "
            "Here all are scored on the same part."
        )
        sections.append(_tabled("Gap on the scenarios that every method got", text, comparison.common, groups))
    return sections


def _beside_published(comparison: Comparison) -> list[Section]:
    if (table := comparison.beside_published) is None or table.empty:
        return []
    text = (
        f"From {published.SOURCE}: this case, with 100 draws of each load by ±40% in MW and ±15% in MVAr. "
        "Its draws and its network are not the ones used here."
    )
    if published.SPLIT in table.index:
        text += (
            f' The like-for-like row is "{published.SPLIT}", our run of the published convex model; "qcac" is our own.'
        )
    groups = {
        "Cost error, %": _statistics("cost_error", "median", "best", "worst"),
        "Correlation with the optimum": {"correlation_p": "P", "correlation_q": "Q"},
    }
    return [_tabled("Beside the published figures", text, table, groups)]


def _times(comparison: Comparison) -> list[Section]:
    text = (
        "The wall time of the calls on one core, for each scenario, after a warm-up that sets the case up. "
        "It includes predicting, checking, compiling a topology and explaining an infeasible scenario. "
        "A scenario falls back when our own solver leaves it to Ipopt or Clarabel. "
        "Speeds are taken on the scenarios that both methods got."
    )
    speed = "× Ipopt's speed"
    groups = {"Feasible scenarios": {"scenarios": "run", "time_ms": "ms", "speedup": speed, "fell": "fell back, %"}}
    if comparison.timed_infeasible:
        text += " Infeasible scenarios are timed apart; an approximation or a bound may return an answer there."
        columns = {"scenarios_infeasible": "run", "time_infeasible_ms": "ms", "speedup_infeasible": speed}
        groups["Infeasible scenarios"] = columns
    return [_tabled("Time", text, comparison.table.assign(fell=100 * comparison.table.fallback_share), groups)]


def _inexact(comparison: Comparison) -> list[str]:
    return [label for label, solution in comparison.solutions.items() if not METHODS[solution.method].is_exact]


def _distributions(comparison: Comparison) -> list[Section]:
    details, inexact = comparison.details, _inexact(comparison)
    plots = (
        ("Cost error", "cost_error", "%", inexact, 1e-5),
        ("Repaired gap", "repaired_gap", "%", inexact, 1e-5),
        ("Distance to feasibility", "distance", "p.u.", inexact, 1e-7),
        ("Time for one scenario", "time_ms", "ms", list(comparison.solutions), 1e-4),
    )
    pictures = {
        title: figures.distributions({label: details.loc[label, column].to_numpy() for label in labels}, unit, floor)
        for title, column, unit, labels, floor in plots
        if labels
    }
    return [Section("Distributions", "A point is a scenario, and the bar is the median.", figures=pictures)]


def _dispatch(comparison: Comparison) -> list[Section]:
    """The correlations, and then a picture for each method that gives the quantity. Variants get none."""
    groups, sections = {}, []
    for name, title, unit in (("p", "Active power", "MW"), ("q", "Reactive power", "MVAr")):
        groups[title] = {f"correlation_{name}": "as it is", f"correlation_{name}_centred": "mean removed"}
        pictures = {}
        for label in filter(METHODS.__contains__, _inexact(comparison)):
            ours, exact = dispatches(comparison.solutions[label], comparison.exact[comparison.positions[label]], name)
            if ours.size and np.isfinite(ours).all():
                correlation = decimals(comparison.table[f"correlation_{name}"][label])
                pictures[f"{label}, r = {correlation}"] = figures.scatter(ours, exact, unit)
        sections += [Section(f"{title} against the optimum", figures=pictures)] if pictures else []
    text = (
        "Pearson's correlation with the optimal dispatch, over all units and scenarios. "
        "The sizes of the units alone make it high, so it is also given with each unit's mean removed."
    )
    return [_tabled("Dispatch", text, comparison.table, groups), *sections]


def _training(comparison: Comparison) -> list[Section]:
    losses = {name: loss for name in ("training", "validation") if (loss := comparison.history.get(name))}
    return [Section("Training", figures={"The model's loss": figures.loss_curves(losses)})] if losses else []


def _definitions(comparison: Comparison) -> list[Section]:
    terms = {
        "Cost error": "|the method's cost − the AC cost| / the AC cost.",
        "Repaired gap": "The same for the AC-feasible dispatch that is nearest to the method's in active power.",
        "Distance to feasibility": "The root mean square change of active power in that repair.",
        "Violation": "The worst broken AC balance or limit, at the voltages that the method gives or implies.",
        "Hardware": "{processor}, {system}; cores: {cores}, workers: {workers}.".format(**comparison.hardware),
        "Versions": ", ".join(f"{name} {version}" for name, version in comparison.versions.items()) + ".",
    }
    return [Section("Definitions and conditions", terms=terms)]
