"""A comparison as a document."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from opfnet.methods.registry import METHODS
from opfnet.report import conditions, figures, published
from opfnet.report.document import Card, Document, Section, decimals, figure
from opfnet.report.metrics import WITHIN, dispatches, is_exact
from opfnet.report.timing import Run, speedup
from opfnet.results.violations import KINDS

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
    parts = (_gaps, _beside_published, _violations, _verdicts, _novelty, _times, _distributions, _dispatch, _training)
    sections = [section for part in (*parts, _conditions, _definitions) for section in part(comparison)]
    return Document(f"{case.name}: methods compared", text, _cards(comparison), sections)


def _cards(comparison: Comparison) -> list[Card]:
    """How near do the methods in question come to the optimum, how feasible are they, and how fast?"""
    table, cards = comparison.table, []
    for label, name in _in_question(comparison).items():
        row = table.loc[label]
        median, worst, usual, most = map(figure, row[_HEADLINE])
        speed = f" {figure(row.speedup)}× Ipopt's speed." if np.isfinite(row.speedup) else ""
        median, worst = (text if text == "failed" else f"{text}%" for text in (median, worst))
        words = f"cost error of {name}. Violation {usual} p.u., worst {most}.{speed}"
        cards.append(Card(f"{median} median", words, f"{worst} worst"))
    for label in {"ac"} & set(table.index):
        speed = f", {figure(table.speedup[label])}× Ipopt's speed" if "ipopt" in table.index else ""
        cards.append(Card(f"{figure(table.time_ms[label])} ms", f"for an exact solve{speed}"))
    feasible = f"{len(comparison.exact):,} of {comparison.drawn:,}"
    return [*cards, Card(f"{comparison.feasible_share:.1%}", f"of draws are feasible: {feasible}")]


_HEADLINE = ["cost_error_median", "cost_error_worst", "violation_median", "violation_worst"]


def _in_question(comparison: Comparison) -> dict[str, str]:
    """The rows of the headline, in words: the user's own and the learned ones, or else the nearest of the others."""
    names: dict[str, str] = {}
    for own in comparison.own:
        names |= {own: own, f"qcac ({own})": f"QCAC from {own}"}
    if comparison.learned:
        names |= {"nn": "the network alone", "qcac": "QCAC from the model"}
    else:
        names |= {"qcac": "QCAC from the nominal optimum"}
    names = {label: name for label, name in names.items() if label in comparison.table.index}
    errors = comparison.table.cost_error_median[_inexact(comparison)]
    return names or {label: f"{label}, the nearest that is not exact" for label in errors.nsmallest(1).index}


def _tabled(title: str, text: str, table: pd.DataFrame, groups: Groups) -> Section:
    headings = {column: (group, name) for group, columns in groups.items() for column, name in columns.items()}
    shown = table[list(headings)].set_axis(pd.MultiIndex.from_tuples(headings.values()), axis=1)
    formats = {heading: decimals if "correlation" in column else figure for column, heading in headings.items()}
    return Section(title, text, shown, rows=len(shown), formats=formats, marked=MARKED)


def _statistics(name: str, *which: str) -> dict[str, str]:
    return {f"{name}_{each}": each for each in which}


def _gaps(comparison: Comparison) -> list[Section]:
    text = "No model was given, so qcac and tangent work around the nominal optimum."
    text *= bool({"qcac", "tangent"} & comparison.solutions.keys())
    if comparison.learned:
        text = (
            "qcac and tangent work around the model's prediction. "
            "A name in brackets is what takes the place of the model, of the kernel or of the default split."
        )
    if comparison.own:
        text += " With a solution of your own in brackets, a row starts from that."
    groups = {
        "Cost error, %": _statistics("cost_error", "median", "worst"),
        "Repaired gap, %": _statistics("repaired_gap", "median", "mean", "worst"),
        "Distance to feasibility, p.u.": _statistics("distance", "median", "worst"),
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


def _violations(comparison: Comparison) -> list[Section]:
    """A table for each statistic, with a column for each kind that some method breaks."""
    if not (labels := _inexact(comparison)):
        return []
    by_kind, overall = comparison.violations.unstack("kind").loc[labels], comparison.table.loc[labels]
    broken = [kind for kind in KINDS if (by_kind["share_feasible", kind] < 1).any()]
    kept = [word for kind, (word, _) in KINDS.items() if kind not in broken]
    text = "Each scenario counts with its worst element of a kind, at the voltages that the method gives or implies."
    sections = [Section("Violations", text + f" No method breaks these: {', '.join(kept)}." * bool(kept))]
    for statistic, caption in (("mean", "Mean violation"), ("worst", "Worst violation")):
        columns = {", ".join(KINDS[kind]): by_kind[statistic, kind] for kind in broken}
        sections.append(_captioned(caption, columns | {"any kind, p.u.": overall[f"violation_{statistic}"]}))
    shares = {KINDS[kind][0]: 100 * by_kind["share_feasible", kind] for kind in broken}
    caption = f"Scenarios within {WITHIN:g} p.u. or radians, %"
    return [*sections, _captioned(caption, shares | {"all kinds": 100 * overall.share_feasible})]


def _captioned(caption: str, columns: Mapping[str, pd.Series]) -> Section:
    return _tabled("", "", pd.DataFrame(columns), {caption: {name: name for name in columns}})


def _verdicts(comparison: Comparison) -> list[Section]:
    if comparison.verdicts.empty:
        return []
    text = (
        "The exact solver found no way to serve these. A method that answers all the same gives no warning but its "
        "violation; verify=True has the exact solver check."
    )
    said = {"infeasible": "called infeasible", "answered": "answered", "failed": "failed"}
    groups = {"Scenarios": {"scenarios": "run", **said}, "Answers": {"violation_least": "least violation, p.u."}}
    return [_tabled("What each method said of infeasible scenarios", text, comparison.verdicts, groups)]


def _novelty(comparison: Comparison) -> list[Section]:
    if comparison.novelty is None or comparison.by_novelty is None:
        return []
    median, most = map(figure, comparison.novelty.agg(["median", "max"]))
    text = (
        "A scenario's novelty is 1 at the edge of the training data, and grows with its distance beyond. "
        f"Here the median is {median} and the highest {most}."
    )
    groups = {
        "Scenarios": {"scenarios": "run"},
        "Cost error, %": _statistics("cost_error", "median", "worst"),
        "Violation, p.u.": _statistics("violation", "median", "worst"),
    }
    return [_tabled("Distance from the training data", text, comparison.by_novelty, groups)]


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
        "Correlation with the optimum": {"correlation_p": "active power", "correlation_q": "reactive power"},
    }
    return [_tabled("Beside the published figures", text, table, groups)]


def _times(comparison: Comparison) -> list[Section]:
    text = (
        "The wall time of the calls on one core, for each scenario, after a warm-up that sets the case up. "
        "It includes predicting, checking, compiling a topology and explaining an infeasible scenario. "
        "A scenario falls back when our own solver leaves it to Ipopt or Clarabel. "
        "Speeds are taken on the scenarios that both methods got."
    )
    if {CONIC, "qcac"} <= comparison.solutions.keys():
        ours, conic = (Run(comparison.positions[label], comparison.solutions[label]) for label in ("qcac", CONIC))
        text += f" QCAC on the kernel has {figure(speedup(ours, conic))} times Clarabel's speed."
    if comparison.own:
        text += (
            " A solution of your own brings its time. Where it has none, the rows that start from it leave that out."
        )
    speed, each = "× Ipopt's speed", "time for one, ms"
    groups = {"Feasible scenarios": {"scenarios": "run", "time_ms": each, "speedup": speed, "fell": "fell back, %"}}
    if comparison.timed_infeasible:
        columns = {"scenarios_infeasible": "run", "time_infeasible_ms": each, "speedup_infeasible": speed}
        groups["Infeasible scenarios"] = columns
    return [_tabled("Time", text, comparison.table.assign(fell=100 * comparison.table.fallback_share), groups)]


def _inexact(comparison: Comparison) -> list[str]:
    return [label for label, solution in comparison.solutions.items() if not is_exact(solution)]


def _distributions(comparison: Comparison) -> list[Section]:
    details, inexact = comparison.details, _inexact(comparison)
    timed = comparison.table.time_ms.dropna().index.tolist()
    plots = (
        ("Cost error", "cost_error", "%", inexact, 1e-5),
        ("Repaired gap", "repaired_gap", "%", inexact, 1e-5),
        ("Distance to feasibility", "distance", "p.u.", inexact, 1e-7),
        ("Time for one scenario", "time_ms", "ms", timed, 1e-4),
    )
    pictures = {
        title: figures.distributions({label: details.loc[label, column].to_numpy() for label in labels}, unit, floor)
        for title, column, unit, labels, floor in plots
        if labels
    }
    text = "A point is a scenario, and the bar is the median. Failures are not drawn, but count in the median."
    return [Section("Distributions", text, figures=pictures)] if pictures else []


def _dispatch(comparison: Comparison) -> list[Section]:
    """The correlations, and then a picture for each method that gives the quantity. Variants get none."""
    groups, sections = {}, []
    for name, title, unit in (("p", "Active power", "MW"), ("q", "Reactive power", "MVAr")):
        groups[title] = {f"correlation_{name}": "as it is", f"correlation_{name}_centred": "mean removed"}
        pictures = {}
        for label in filter({*METHODS, *comparison.own}.__contains__, _inexact(comparison)):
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


def _conditions(comparison: Comparison) -> list[Section]:
    terms = {} if comparison.recipe is None else {"Scenarios": conditions.drawn_by(comparison.recipe)}
    terms["They vary"] = "; ".join(f"{name}: {span}" for name, span in comparison.varied.items()) + "."
    terms |= {} if comparison.training is None else conditions.trained_by(comparison.training)
    terms["Hardware"] = "{processor}, {system}; cores: {cores}, workers: {workers}.".format(**comparison.hardware)
    terms["Versions"] = ", ".join(f"{name} {version}" for name, version in comparison.versions.items()) + "."
    return [Section("Conditions", terms=terms)]


def _definitions(comparison: Comparison) -> list[Section]:
    terms = {
        "Cost error": "|the method's cost − the AC cost| / the AC cost.",
        "Repaired gap": "The same for the AC-feasible dispatch that is nearest to the method's in active power.",
        "Distance to feasibility": "The root mean square change of active power in that repair.",
        "Violation": "The worst broken AC balance or limit, at the voltages that the method gives or implies.",
    }
    return [Section("Definitions", terms=terms)]
