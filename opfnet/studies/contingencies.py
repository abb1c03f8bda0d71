"""The cheapest dispatch after each single outage, ranked, with the reason where there is none."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.grid.batch import case_of
from opfnet.grid.case import Case
from opfnet.grid.controls import with_controls
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.registry import METHODS
from opfnet.report.changes import Compared
from opfnet.report.document import Card, Section, figure
from opfnet.report.headings import RATES
from opfnet.report.presenting import row_labels
from opfnet.report.voltages import CAUSES, voltage_section
from opfnet.results.names import element_name
from opfnet.results.reasons import explain
from opfnet.results.solution import Solution
from opfnet.run.solving import prepare, solve
from opfnet.studies.inputs import as_scenarios, rows_of
from opfnet.studies.labels import units_of
from opfnet.studies.limits import Assumed, with_limits
from opfnet.studies.outages import KINDS, chosen_rows
from opfnet.studies.shortfalls import SHORTFALLS, occurring, shortfalls
from opfnet.studies.study import Study
from opfnet.support.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def contingencies(
    case: Case,
    scenario: Any = None,
    *,
    branches: Any = None,
    generators: Any = None,
    dc_lines: Any = None,
    controls: Any = None,
    continuous: bool = False,
    workers: int | None = None,
    progress: bool | None = None,
) -> Contingencies:
    """Solve the AC optimal power flow with each element out in turn.

    scenario: the state before the outages, as Scenarios or a table with one row. By default the case's own.
    branches, generators, dc_lines: ids or names to take out, or "all". Without any, all that is in service.
    controls, continuous: what is set anew after each outage besides the dispatch, as for `solve`.
    """
    case = require_case(case)
    case = case_of(case, None if scenario is None else as_scenarios("scenario", scenario, case, "pd", over_time=False))
    case, assumed = with_limits(case)
    case = with_controls(case, controls)
    outages = chosen_rows(case, dict(zip(KINDS, (branches, generators, dc_lines), strict=True)))
    base = solve(case, continuous=continuous)
    switched = {kind: rows for kind, rows in outages.items() if kind != "dc_lines"}

    # Only a line of the table is kept for each outage: all the solutions of a large grid would not fit in memory.
    options: dict[str, Any] = {
        "start": _start(base),
        "continuous": continuous,
        "workers": workers,
        "progress": progress,
    }
    pipeline = prepare(case, _in_parts(case, switched), **options)
    pipeline = replace(pipeline, n=sum(map(len, switched.values())))
    parts = list(pipeline.stream(partial(_consequences, base))) if switched else []
    parts += [_consequences(base, _after(base, "dc_lines", row, continuous)) for row in outages.get("dc_lines", ())]
    elements = pd.concat([_elements(base, kind, rows) for kind, rows in outages.items()])
    return Contingencies(
        base, _ranked(elements.assign(**pd.concat(parts).set_index(elements.index))), assumed, continuous
    )


@dataclass(frozen=True, eq=False, repr=False)
class Contingencies(Study):
    base: Solution  #: with everything in service
    outages: pd.DataFrame  #: a row for each, the worst first, under its element and id
    assumed: Assumed
    continuous: bool = False  #: controls may stand between their steps

    def solution(self, *, branch: Any = None, generator: Any = None, dc_line: Any = None) -> Solution:
        """The whole state after one outage, as in `study.solution(branch=7)`."""
        named = {kind: id_ for kind, id_ in zip(KINDS, (branch, generator, dc_line), strict=True) if id_ is not None}
        outages = chosen_rows(self.base.case, {kind: named.get(kind, ()) for kind in KINDS})
        if sum(map(len, outages.values())) != 1:
            raise InputError(f"expected one id, as branch=, generator= or dc_line=, got {named}")
        ((kind, (row,)),) = outages.items()
        return _after(self.base, kind, row, self.continuous)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"outages": self.outages}

    def totals(self) -> dict[str, Any]:
        status = self.outages["status"]
        return {
            "case": self.base.case.name,
            "base_status": self.base.status,
            "base_cost": self.base.cost,
            "cost_unit": self.base.case.cost_unit,
            **{name: int((status == name).sum()) for name in ("optimal", "infeasible", "failed")},
            "outages": self.outages.reset_index().to_dict("records"),
        }

    @property
    def solved(self) -> bool:
        return bool(self.base.solved and (self.outages["status"] == "optimal").all())

    @property
    def title(self) -> str:
        return f"{self.base.case.name}: {len(self.outages):,} single outages"

    @property
    def description(self) -> str:
        text = (
            "After each outage every unit may move anywhere within its limits, and every branch keeps its rating. "
            "An outage is infeasible if no such dispatch serves all load; optima and verdicts are local."
        )
        return (
            text
            if self.base.solved
            else f"The case is {self.base.status} before any outage. {explain(self.base)['reason'][0]} {text}"
        )

    _COMPARED = Compared(
        {"totals": ("infeasible", "base_cost"), "outages": ("cost_increase", "status", "unserved")},
        {"totals": {name: f"{name.title()} outages" for name in ("optimal", "infeasible")}},
    )

    @property
    def _grid(self) -> Case:
        return self.base.case

    def highlights(self) -> list[Card]:
        outages, status, case = self.outages, self.outages["status"], self.base.case
        before, rise = ("generated ", "more losses") if case.objective == "losses" else ("", "dearer")
        cards = [
            Card(f"{(status == 'infeasible').sum():,}", f"of {len(outages):,} outages cannot be withstood"),
            Card(f"{figure(self.base.cost)} {case.cost_unit}", f"{before}before any outage")
            if self.base.solved
            else Card(self.base.status, "before any outage"),
        ]
        for column, (unit, what) in (SHORTFALLS | {"cost_increase": (case.cost_unit, rise)}).items():
            if (most := outages[column].max()) > 0:
                worst = element_name(case, *outages.index[outages[column].argmax()])
                cards.append(Card(f"{figure(most)} {unit}", f"{what} at most, without {worst}"))
        if unknown := outages.loc[status == "infeasible", "unserved"].isna().sum():
            cards.append(Card(f"{unknown:,}", "infeasible by an unknown amount"))
        if failed := (status == "failed").sum():
            cards.append(Card(f"{failed:,}", "without a verdict"))
        return cards + self.assumed.cards()

    def figures(self) -> dict[str, Figure]:
        from opfnet.report.figures import bars
        from opfnet.report.network import draw_network

        case, outages = self.base.case, self.outages
        named, units = outages.set_axis(row_labels(case, outages)), units_of(case)
        ranked = ("unserved", "unserved", "MW"), ("surplus", "surplus", "MW"), ("cost", "cost_increase", units.rate)
        pictures = {
            name: bars(named[column][named[column] > 0].nlargest(12), unit)
            for name, column, unit in ranked
            if named[column].max() > 0
        }
        critical = [id_ for element, id_ in outages.index[outages["status"] == "infeasible"] if element == "branch"]
        marked = rows_of("branches", critical, case.branches)
        network = draw_network(case, self.base.price, self.base.loading, bus_label=units.price_label, marked=marked)
        return pictures | {"network": network}

    def sections(self) -> list[Section]:
        dearest = "Dearest re-dispatch"
        costs = ["cost", "cost_increase", "redispatch", "price_max"]
        if self.base.case.objective == "losses":
            dearest = "Highest losses"
            costs.remove("price_max")
        captions = {
            "unserved": "Most load lost",
            "surplus": "Most power that has nowhere to go",
            "cost": dearest,
            "network": "Before any outage; dashed branches cannot be lost",
        }
        outages, feasible = self.outages, self.outages["status"] == "optimal"
        where, amounts = outages.loc[:, "rank":"flow"].columns[1:], occurring(outages)
        largest = {name: (name, "max") for name in amounts}
        causes = outages[~feasible].groupby("cause").agg(outages=("rank", "size"), **largest)
        return [
            Section("Overview", figures={captions[name]: picture for name, picture in self.figures().items()}),
            Section(
                "Causes",
                "By the kind of limit that weighs most. An amount is the largest of any one outage.",
                causes.sort_values("outages", ascending=False),
            ),
            Section(
                "Outages that cannot be withstood",
                "The worst first.",
                outages.loc[~feasible, [*where, *amounts, "cause", "reason"]],
                headings={"element": "Outage"},
            ),
            *self._voltage_sections(),
            Section(
                dearest,
                "The re-dispatch is the MW by which units rise in all.",
                outages.loc[feasible, [*where, *costs]],
                headings=RATES | {"element": "Outage"},
            ),
        ]

    def _voltage_sections(self) -> Iterator[Section]:
        """The state after the worst outage that fails for its voltages, which is solved again."""
        for element, id_ in self.outages.index[self.outages["cause"].isin(CAUSES)][:1]:
            after = self.solution(**{element.lower().replace(" ", "_"): id_})
            when = f"without {element_name(self.base.case, element, id_)}, once the least load is shed"
            yield voltage_section(self.base.case, np.ravel(after.vm), when=when)


def _without(case: Case, kind: str, rows: Array) -> Scenarios:
    """A scenario for each of `rows` of the branches or generators."""
    on = getattr(case, kind).in_service & (np.arange(len(getattr(case, kind))) != rows[:, None])
    return Scenarios(branch_on=on) if kind == "branches" else Scenarios(generator_on=on)


def _in_parts(case: Case, outages: dict[str, Array]) -> Iterator[Scenarios]:
    """The switches of all outages at once would grow with the square of the grid."""
    size = METHODS["ac"].chunk_size(case)
    for kind, rows in outages.items():
        yield from (_without(case, kind, rows[first : first + size]) for first in range(0, len(rows), size))


def _start(base: Solution) -> Solution | None:
    return base if base.solved else None


def _after(base: Solution, kind: str, row: int, continuous: bool) -> Solution:
    case = base.case
    if kind == "dc_lines":  # scenarios cannot switch one
        case, scenario = case.edit(kind, case.dc_lines.id[row], in_service=False), Scenarios(pd=case.pd, qd=case.qd)
    else:
        scenario = _without(case, kind, np.array([row]))
    return solve(case, scenario, start=_start(base), continuous=continuous)


def _elements(base: Solution, kind: str, rows: Array) -> pd.DataFrame:
    """What goes out, where it is, and what it carried."""
    case, ids, table = base.case, base.case.buses.id.astype(object), getattr(base.case, kind)
    is_named = any((getattr(case, other).name != "").any() for other in KINDS)
    columns = {"name": table.name[rows]} if is_named else {}
    columns |= {
        "bus_from": ids[(table.bus if kind == "generators" else table.bus_from)[rows]],
        "bus_to": None if kind == "generators" else ids[table.bus_to[rows]],
    }
    if (case.buses.name != "").any():
        columns["name_from"] = case.buses.name[(table.bus if kind == "generators" else table.bus_from)[rows]]
        columns["name_to"] = "" if kind == "generators" else case.buses.name[table.bus_to[rows]]
    columns["flow"] = {"branches": base.p_from, "generators": base.pg, "dc_lines": base.dc_line_p}[kind][rows]
    index = pd.MultiIndex.from_product([[table.noun], table.id[rows].astype(object)], names=["element", "id"])
    return pd.DataFrame(columns, index)


def _consequences(base: Solution, after: Solution) -> pd.DataFrame:
    decided = after.status != "failed"
    columns = {
        "status": after.status,
        "cost": after.cost,
        "cost_increase": after.cost - base.cost,
        "served_cost": np.where(decided, after.served_cost, np.nan),
        **shortfalls(after),
        "redispatch": np.where(decided & (base.status != "failed"), (after.pg - base.pg).clip(0).sum(axis=1), np.nan),
        "price_max": np.fmax.reduce(after.price, axis=1),
    }
    return pd.DataFrame(columns).join(explain(after))


def _ranked(outages: pd.DataFrame) -> pd.DataFrame:
    """Infeasible outages by the load lost, then those without a verdict, then the others by cost."""
    tier = outages["status"].map({"infeasible": 0, "failed": 1, "optimal": 2})
    keys = [-outages[name].fillna(0) for name in ("cost", *reversed(SHORTFALLS))]
    ranked = outages.iloc[np.lexsort([*keys, tier])]
    ranked.insert(0, "rank", np.arange(1, len(ranked) + 1))
    return ranked
