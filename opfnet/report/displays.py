"""What Jupyter shows of a case, scenarios, a solution, a data set and a model. None reads all of a huge object."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.grid.answers import Status
from opfnet.grid.case import Case
from opfnet.grid.scenarios import QUANTITIES, Scenarios
from opfnet.grid.tables import Array, Table
from opfnet.report.document import Card, Document, Section, figure
from opfnet.report.headings import RATES, eased_in
from opfnet.report.presenting import in_plain_words, presented
from opfnet.report.voltages import voltage_section
from opfnet.report.wording import CELLS, LOST, cost_label, price_unit
from opfnet.results.frames import AT_RATING, descriptions
from opfnet.results.names import element_name
from opfnet.results.solution import STATUS_NAMES, Solution

if TYPE_CHECKING:
    from opfnet.learn.dataset import Dataset
    from opfnet.learn.model import Model

DRAWN = 300  #: buses; a larger case is not drawn unless the user asks
ROWS = 6
ENDS = ("bus", "bus_from", "bus_to")
MEANINGS = {
    "optimal": "A local AC optimum, with its residuals checked.",
    "approximate": "Not a checked AC optimum. The violation tells how far it breaks the AC equations and limits.",
    "bound": "A relaxation: no AC dispatch costs less, but this one may break the AC equations.",
    "converged": "A power flow at given set points. The violation tells how far it breaks the limits.",
    "infeasible": "No dispatch was found that serves all the load within the limits.",
    "failed": "The solver ended with neither an answer nor a verdict.",
}
#: For each quantity of scenarios, what is shown of each scenario.
TOTALS = {
    **dict.fromkeys(("pd", "pg_min", "pg_max"), "total MW"),
    **dict.fromkeys(("qd", "qg_min", "qg_max"), "total MVAr"),
    **dict.fromkeys(("generator_on", "branch_on"), "number out"),
    "cost_linear": "mean $/MWh",
    "cost_quadratic": "mean $/MW²h",
    "rating": "mean MVA of the rated",
    **dict.fromkeys(("vm_min", "vm_max"), "mean p.u."),
    **dict.fromkeys(("interface_min", "interface_max"), "total MW"),
}


def of_case(case: Case) -> Document:
    buses, units = case.buses, case.generators
    tables = {"buses": buses, "generators": units, "branches": case.branches, "DC lines": case.dc_lines}
    tables |= {"switched shunts": case.shunts, "storage units": case.storage, "interfaces": case.interfaces}
    tables |= {"reserves": case.reserves, "emission caps": case.emission_caps, "constraints": case.constraints}
    cards = []
    for name, table in tables.items():
        out = np.count_nonzero(~table.columns()["in_service"])
        if len(table):
            cards.append(Card(f"{len(table):,}", f"{name}, {out:,} out of service" if out else name))
    capacity = units.pg_max[units.in_service & buses.in_service[units.bus]].sum()
    cards.append(Card(figure((buses.pd + buses.pd_current)[buses.in_service].sum()), "MW of demand"))
    cards.append(Card(figure(capacity) if np.isfinite(capacity) else "unlimited", "MW of capacity"))
    text = f"A case on a base of {case.base_mva:g} MVA{'' if case.has_costs else ', without costs'}."
    text += " Its objective is the least losses." * (case.objective == "losses")
    if case.n_bus > DRAWN:
        return Document(case.name, f"{text} Its plot() draws the network.", cards)
    from opfnet.report.plots import plot_case  # matplotlib is slow to import, and the tables do without it

    picture = plot_case(case)
    picture.axes[0].set_title("", loc="left")
    return Document(case.name, text, cards, [Section(figures={"The network": picture})])


def of_scenarios(scenarios: Scenarios) -> Document:
    title, given = _counted(len(scenarios), "scenario"), scenarios.given()
    if not len(scenarios):
        return Document(title)
    rows, note = _sampled(len(scenarios), max(values.shape[1] for values in given.values()))
    table = _ranges({f"{name}, {TOTALS[name]}": _totals(name, values[rows]) for name, values in given.items()})
    columns = [f"{name} of {values.shape[1]:,} {QUANTITIES[name]}" for name, values in given.items()]
    text = f"They set {', '.join(columns)}."
    if "pd" in given and "qd" not in given:
        text += " Each bus keeps its power factor."
    if scenarios.index is not None:
        text = "From {} to {}. ".format(*pd.Index(scenarios.index.take([0, -1]))) + text
    return Document(title, text, sections=[Section(text=note, table=table)])


def of_solution(solution: Solution) -> Document:
    case = solution.case
    title, cost = f"{case.name} by {solution.method}", cost_label(case)
    if len(solution) != 1:
        return _of_batch(solution, title)
    row = solution.summary.iloc[0]
    cards, sections = [Card(row["status"], f"{row['engine']}, {_counted(row['iterations'], 'iteration')}")], []
    if np.all(solution.solved):
        cards.append(Card(figure(row["cost"]), f"{cost}, a lower bound" if row["status"] == "bound" else cost))
        cards += _span(solution.price, price_unit(case)) + _span(solution.vm, "voltage, p.u.", "{:.3f}".format)
        cards += _span((solution.p_from + solution.p_to).sum(), "MW of losses")
        if row["status"] != "optimal":
            cards += _span(row["violation"], "worst violation, p.u.")
        outputs = _of_rows(case, case.generators, pg=solution.pg, qg=solution.qg)
        sections = [_ranked("Largest outputs", outputs, "pg")]
        flows = _of_rows(case, case.branches, p_from=solution.p_from, loading=solution.loading).query("loading > 0")
        sections.append(_ranked("Most loaded branches", flows, "loading"))
        if len(flows):
            worst = element_name(case, "branch", flows["loading"].idxmax())
            others = f" and {full - 1:,} more" if (full := (flows["loading"] >= AT_RATING).sum()) > 1 else ""
            cards.append(Card(f"{flows['loading'].max():.0f}%", f"the highest loading, of {worst}{others}"))
    elif row["status"] == "infeasible" and not np.isnan(row["unserved"]):
        cards += _span(row["unserved"], "MW unserved") + _span(row["served_cost"], f"{cost} for what is served")
        sections = _reasons(solution)
    if row["status"] == "optimal":
        sections.append(_limits(solution, "price", f"{case.cost_unit} saved"))
    text = MEANINGS[row["status"]] + (" The scenario is unlike the model's training data." * bool(row["extrapolating"]))
    text += f" {in_plain_words(case, np.ravel(solution.reason)[0])}" * (row["status"] == "infeasible")
    return Document(title, text, cards, presented(case, sections))


def report_of(solution: Solution) -> Document:
    """The display with a map and, for one scenario, the voltages."""
    document = of_solution(solution)
    if not len(solution):
        return document
    picture = solution.plot()
    picture.axes[0].set_title("", loc="left")
    caption = "The network" if len(solution) == 1 else "The mean at each bus, and the highest loading"
    sections = [Section(figures={caption: picture}), *document.sections]
    if len(solution) == 1 and np.isfinite(solution.vm).any():
        sections += presented(solution.case, [voltage_section(solution.case, np.ravel(solution.vm))])
    return replace(document, sections=sections)


def of_dataset(data: Dataset) -> Document:
    cards = [Card(f"{count:,}", group) for group, count in data.counts.items()]
    cards.append(Card(f"{data.feasible_share:.1%}" if data.drawn else "–", f"of {data.drawn:,} draws solved"))
    cards.append(Card(figure(data.path.stat().st_size / 1e6), "MB on disk"))
    sections = []
    if len(data):
        most = max(CELLS // data.case.n_bus, 1)
        columns = data.read(rows=slice(most), names=["cost", "pg", "price"])
        samples = {_cost_heading(data.case): columns["cost"], "generation, MW": columns["pg"].sum(axis=1)}
        samples[f"price, {price_unit(data.case)}"] = columns["price"]
        note = f"Of the first {most:,} solved scenarios." if most < len(data) else ""
        sections.append(Section("Ranges", note, _ranges(samples)))
    return Document(f"Data set of {data.case.name}", _recipe("Made with", data.recipe), cards, sections)


def of_model(model: Model) -> Document:
    from opfnet.report.figures import loss_curves  # matplotlib is slow to import, and the tables do without it

    widths = (model.inputs.varied.sum(), *model.layers.hidden, len(model.outputs.learned))
    cards = [
        Card(f"{sum(values.size for values in model.layers.weights().values()):,}", "weights"),
        Card(f"{len(model.projector.buses):,}", "buses held at zero current"),
        *_span(model.recipe.get("scenarios", np.nan), "scenarios", "{:,.0f}".format),
    ]
    own = model.recipe.get("network")
    text = f"Your own module, {own}." if own else f"Layers: {' → '.join(map(str, widths))}."
    if model.rivals:
        text += f" Baselines: {', '.join(model.rivals)}."
    options = {
        name: value for name, value in model.recipe.items() if name not in ("data", "scenarios", "hidden", "network")
    }
    recipes = _recipe("Trained with", options) + _recipe(" Data made with", model.recipe.get("data", {}))
    losses = {name: loss for name, loss in model.history.items() if loss}
    curves = {"Loss": loss_curves(losses)} if losses else {}
    return Document(f"Model of {model.case.name}", text, cards, [Section(text=recipes, figures=curves)])


def _of_batch(solution: Solution, title: str) -> Document:
    case, answers, text = solution.case, solution.answers, f"{_counted(len(solution), 'scenario')}."
    if not len(solution):
        return Document(title, text)
    counts = np.bincount(answers.status, minlength=len(Status))
    cards = [Card(f"{counts[k]:,}", str(STATUS_NAMES[k])) for k in np.argsort(-counts, kind="stable") if counts[k]]
    if solution.solved.any():
        label = f"{cost_label(case)}, {'mean lower bound' if counts[Status.BOUND] else 'mean of the solved'}"
        cards.append(Card(figure(solution.cost[solution.solved].mean()), label))
        cards += _span(np.fmax.reduce(answers.violation[solution.solved]), "worst violation, p.u.")
    if unknown := np.isnan(answers.shed[answers.status == Status.INFEASIBLE, 0]).sum():
        cards.append(Card(f"{unknown:,}", "infeasible, by an unknown amount"))
    if answers.extrapolating.any():
        cards.append(Card(f"{answers.extrapolating.sum():,}", "unlike the model's training data"))

    rows, note = _sampled(len(solution), solution.case.n_bus)
    part = solution[rows]
    solved, lost = part[part.solved], part.unserved[part.status == "infeasible"]
    samples = {_cost_heading(case): solved.cost, f"price, {price_unit(case)}": solved.price, "voltage, p.u.": solved.vm}
    ranges = _ranges(samples | {"unserved if infeasible, MW": lost.sum(axis=1)})
    congested = _congestion(solved)
    first = solution[:ROWS].summary[["status", "cost", "unserved", "violation", "iterations", "engine"]]
    sections = [
        Section("Ranges", note, ranges),
        _ranked("Branches at their rating", congested, "% of the solved", note),
        Section("First scenarios", table=first.rename_axis("scenario"), headings=RATES),
    ]
    return Document(title, text, cards, presented(case, sections))


def _congestion(solved: Solution) -> pd.DataFrame:
    share = 100 * (solved.loading >= AT_RATING).sum(axis=0) / max(len(solved), 1)
    return _of_rows(solved.case, solved.case.branches, **{"% of the solved": share})[share > 0]


def _of_rows(case: Case, table: Table, **values: Array) -> pd.DataFrame:
    """Values of one scenario, beside what their rows are called and where they are."""
    described = {name: column for name, column in descriptions(table).items() if name in ("name", "fuel")}
    ends = {name: case.buses.id[rows] for name, rows in table.columns().items() if name in ENDS}
    numbers = {name: np.ravel(column) for name, column in values.items()}
    return pd.DataFrame(described | ends | numbers, pd.Index(table.id, name=table.noun))


def _cost_heading(case: Case) -> str:
    return f"objective, {cost_label(case)}" if case.objective == "losses" else f"cost, {cost_label(case)}"


def _reasons(solution: Solution) -> list[Section]:
    """Of one infeasible scenario, in the state that loses the least load."""
    case, size = solution.case, np.hypot(solution.surplus, solution.surplus_q)
    lost = _of_rows(case, case.buses, pd=solution.buses["pd"].to_numpy(), unserved=solution.unserved)
    stuck = _of_rows(case, case.buses, surplus=solution.surplus, surplus_q=solution.surplus_q, size=size)
    stuck = stuck.query(f"size > {LOST}")
    return [
        _ranked("Unserved load", lost.query(f"unserved > {LOST}"), "unserved"),
        _ranked("Power that cannot be balanced", stuck, "size", "A negative surplus is missing."),
        _limits(solution, "relief", "MW more served"),
    ]


def _limits(solution: Solution, worth: str, gain: str) -> Section:
    """A row for each kind of limit, since their worths are in different units."""
    binding = solution.binding.sort_values(worth, ascending=False)
    kinds = binding.groupby(["element", "limit"])
    table = kinds.agg(count=("id", "size"), id=("id", "first"), worth=(worth, "first")).reset_index()
    table["unit"] = [f"{gain} per {eased_in(limit)}" for limit in table["limit"]]
    words = {"count": "How many", "element": "The one worth most", "worth": "Worth of easing it"}
    return Section(
        "Limits that bind",
        "",
        table[["limit", "count", "element", "id", "worth", "unit"]],
        formats={"worth": figure},
        headings=words,
    )


def _ranked(title: str, table: pd.DataFrame, by: str, text: str = "") -> Section:
    """The largest rows first."""
    return Section(title, text, table.sort_values(by, ascending=False, kind="stable"), rows=ROWS)


def _span(values: Any, label: str, spell: Any = figure) -> list[Card]:
    """A card with the range of the values, or none if the method does not give them."""
    finite = np.extract(np.isfinite(values), values)
    ends = dict.fromkeys(map(spell, (finite.min(), finite.max()))) if len(finite) else {}
    return [Card(" to ".join(ends), label)] if ends else []


def _ranges(samples: Mapping[str, Array]) -> pd.DataFrame:
    known = {name: values[~np.isnan(values)] for name, values in samples.items()}
    columns = {name: np.quantile(values, [0, 0.5, 1], method="lower") for name, values in known.items() if len(values)}
    return pd.DataFrame(columns, pd.Index(["lowest", "median", "highest"], name="")).dropna(how="all")


def _totals(name: str, values: Array) -> Array:
    if TOTALS[name].startswith("mean"):
        finite = np.isfinite(values)
        return np.where(finite.any(axis=1), values.sum(axis=1, where=finite) / finite.sum(axis=1).clip(1), np.inf)
    return (~values if name.endswith("_on") else values).sum(axis=1)


def _sampled(n: int, width: int) -> tuple[Array, str]:
    """The positions of as many scenarios as can be read quickly, and a note if those are not all."""
    most = max(CELLS // max(width, 1), 1)
    if n <= most:
        return np.arange(n), ""
    # Evenly spaced ones would meet a daily cycle at the same hour each time.
    return np.sort(np.random.default_rng(0).choice(n, most, replace=False)), f"Of a random {most:,} of the scenarios."


def _recipe(opening: str, recipe: Mapping[str, Any]) -> str:
    return f"{opening} {', '.join(f'{name}={value}' for name, value in recipe.items())}." if recipe else ""


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * int(n != 1)}"
