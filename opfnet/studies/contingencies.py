"""The cheapest dispatch after each single outage, ranked, with the reason where there is none."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.errors import InputError
from opfnet.exact.ladder import chunk_size
from opfnet.grid.batch import case_of, live_buses, make_batch
from opfnet.grid.case import Case
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.solution import Solution
from opfnet.grid.tables import Array, Table
from opfnet.parallel import count_workers, in_order, progress_bar
from opfnet.report.document import Card, Section, figure
from opfnet.solving import solve
from opfnet.studies.inputs import as_scenarios, rows_of
from opfnet.studies.reasons import explain
from opfnet.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = ("branches", "generators", "dc_lines")


def contingencies(
    case: Case,
    scenario: Any = None,
    *,
    branches: Any = None,
    generators: Any = None,
    dc_lines: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Contingencies:
    """Solve the AC optimal power flow with each element out in turn.

    scenario: the state before the outages, as Scenarios or a table with one row. By default the case's own.
    branches, generators, dc_lines: ids to take out, or "all". If none of them is given, all that is in service.
    """
    case = require_case(case)
    case = case_of(case, None if scenario is None else as_scenarios("scenario", scenario, case, "pd", over_time=False))
    outages = _chosen(case, dict(zip(KINDS, (branches, generators, dc_lines), strict=True)))
    workers, base = count_workers(workers), solve(case)

    # Only a line of the table is kept for each outage: all the solutions of a large grid would not fit in memory.
    size = {"branches": chunk_size(case), "generators": chunk_size(case), "dc_lines": 1}
    chunks = [
        (kind, rows[k : k + size[kind]]) for kind, rows in outages.items() for k in range(0, len(rows), size[kind])
    ]
    parts = []
    with progress_bar("outages", sum(map(len, outages.values())), progress, " outages") as advance:
        for part in in_order(lambda chunk: _lines(base, *chunk), chunks, workers):
            parts.append(part)
            advance(len(part))
    return Contingencies(base, _ranked(pd.concat(parts)))


@dataclass(frozen=True, eq=False, repr=False)
class Contingencies(Study):
    base: Solution  #: with everything in service
    outages: pd.DataFrame  #: a row for each, the worst first, under its element and id

    def solution(self, *, branch: Any = None, generator: Any = None, dc_line: Any = None) -> Solution:
        """The whole state after one outage, as in `study.solution(branch=7)`."""
        named = {kind: id_ for kind, id_ in zip(KINDS, (branch, generator, dc_line), strict=True) if id_ is not None}
        outages = _chosen(self.base.case, {kind: named.get(kind, ()) for kind in KINDS})
        if sum(map(len, outages.values())) != 1:
            raise InputError(f"expected one id, as branch=, generator= or dc_line=, got {named}")
        return _after(self.base, *next(iter(outages.items())))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"outages": self.outages}

    def totals(self) -> dict[str, Any]:
        status = self.outages["status"]
        return {
            "case": self.base.case.name,
            "base_status": self.base.status,
            "base_cost": self.base.cost,
            **{name: int((status == name).sum()) for name in ("optimal", "infeasible", "failed")},
            "outages": self.outages.reset_index().to_dict("records"),
        }

    @property
    def solved(self) -> bool:
        return bool((self.outages["status"] == "optimal").all())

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

    def highlights(self) -> list[Card]:
        outages, status = self.outages, self.outages["status"]
        cards = [
            Card(f"{figure(self.base.cost)} $/h" if self.base.solved else self.base.status, "before any outage"),
            Card(f"{(status == 'infeasible').sum():,}", f"infeasible, of {len(outages):,} outages"),
        ]
        for column, unit, label in (("unserved", "MW", "unserved at most"), ("cost_increase", "$/h", "dearer at most")):
            if outages[column].max() > 0:
                element, id_ = outages[column].idxmax()
                cards.append(Card(f"{figure(outages[column].max())} {unit}", f"{label}, without {element} {id_}"))
        if failed := (status == "failed").sum():
            cards.append(Card(f"{failed:,}", "without a verdict"))
        return cards

    def figures(self) -> dict[str, Figure]:
        from opfnet.report.figures import bars
        from opfnet.report.network import draw_network

        case, outages = self.base.case, self.outages
        named = outages.set_axis([f"{element} {id_}" for element, id_ in outages.index])
        pictures = {
            name: bars(named[column][named[column] > 0].nlargest(12), unit)
            for name, column, unit in (("unserved", "unserved", "MW"), ("cost", "cost_increase", "$/h"))
            if named[column].max() > 0
        }
        critical = [id_ for element, id_ in outages.index[outages["status"] == "infeasible"] if element == "branch"]
        marked = rows_of("branches", critical, case.branches)
        return pictures | {"network": draw_network(case, self.base.price, self.base.loading, marked=marked)}

    def sections(self) -> list[Section]:
        captions = {
            "unserved": "Most load lost",
            "cost": "Dearest re-dispatch",
            "network": "Before any outage; dashed branches cannot be lost",
        }
        outages, feasible = self.outages, self.outages["status"] == "optimal"
        causes = outages[~feasible].groupby("cause")["unserved"].agg(outages="size", unserved_max="max")
        body = [
            Section("Overview", figures={captions[name]: picture for name, picture in self.figures().items()}),
            Section("Causes", "The kind of limit that weighs most.", causes.sort_values("outages", ascending=False)),
            Section(
                "Outages that cannot be withstood",
                "The worst first. Powers are in MW, and the flow is what the element carried before.",
                outages.loc[~feasible, ["bus_from", "bus_to", "flow", "unserved", "cause", "reason"]],
                rows=500,
            ),
            Section(
                "The dearest re-dispatch",
                "Costs are in $/h and prices in $/MWh. The re-dispatch is the MW by which units rise in all.",
                outages.loc[
                    feasible, ["bus_from", "bus_to", "flow", "cost", "cost_increase", "redispatch", "price_max"]
                ],
                rows=30,
            ),
        ]
        return [section for section in body if section.table is None or len(section.table)]


def _chosen(case: Case, given: dict[str, Any]) -> dict[str, Array]:
    """The rows to take out, for each table that has any."""
    units, lines = case.generators, case.dc_lines
    live = live_buses(case, make_batch(case))
    running = {
        "branches": make_batch(case).branch_on[0],
        "generators": units.in_service & live[units.bus],
        "dc_lines": lines.in_service & live[lines.bus_from] & live[lines.bus_to],
    }
    everything = all(ids is None for ids in given.values())
    chosen: dict[str, Array] = {}
    for kind, ids in given.items():
        table: Table = getattr(case, kind)
        if everything or (isinstance(ids, str) and ids.strip().lower() == "all"):
            rows = np.flatnonzero(running[kind])
        else:
            rows = rows_of(kind, () if ids is None else ids, table)
        if len(off := rows[~running[kind][rows]]):
            raise InputError(f"{table.noun} {table.id[off[0]]}: expected one in service, but it is out already")
        chosen |= {kind: rows} if len(rows) else {}
    if not chosen:
        raise InputError("expected at least one outage, got none")
    return chosen


def _after(base: Solution, kind: str, rows: Array) -> Solution:
    """A scenario for each of `rows`, started from the optimum before the outage."""
    case, start = base.case, base if base.solved else None
    on = getattr(case, kind).in_service & (np.arange(len(getattr(case, kind))) != rows[:, None])
    if kind == "dc_lines":
        # Scenarios cannot switch a DC line. As a scenario, the demand may be left without supply; in a case it may not.
        unloaded = case.replace(dc_lines=case.dc_lines.replace(in_service=on[0]), buses=case.buses.replace(pd=0, qd=0))
        return solve(unloaded, Scenarios(pd=case.pd, qd=case.qd), start=start, workers=1, progress=False)
    outages = Scenarios(branch_on=on) if kind == "branches" else Scenarios(generator_on=on)
    return solve(case, outages, start=start, workers=1, progress=False)


def _lines(base: Solution, kind: str, rows: Array) -> pd.DataFrame:
    after, ids, table = _after(base, kind, rows), base.case.buses.id.astype(object), getattr(base.case, kind)
    columns = {
        "bus_from": ids[(table.bus if kind == "generators" else table.bus_from)[rows]],
        "bus_to": None if kind == "generators" else ids[table.bus_to[rows]],
        "flow": {"branches": base.p_from, "generators": base.pg, "dc_lines": base.dc_line_p}[kind][rows],
        "status": after.status,
        "cost": after.cost,
        "cost_increase": after.cost - base.cost,
        "served_cost": after.served_cost,
        "unserved": after.unserved.sum(axis=1),
        "surplus": np.maximum(after.surplus, 0).sum(axis=1),
        "redispatch": np.maximum(after.pg - base.pg, 0).sum(axis=1),
        "price_max": np.fmax.reduce(after.price, axis=1),
    }
    index = pd.MultiIndex.from_product([[table.noun], table.id[rows].astype(object)], names=["element", "id"])
    return pd.DataFrame(columns).join(explain(after)).set_index(index)


def _ranked(outages: pd.DataFrame) -> pd.DataFrame:
    """Infeasible outages by the load lost, then those without a verdict, then the others by cost."""
    tier = outages["status"].map({"infeasible": 0, "failed": 1, "optimal": 2})
    keys = [-outages[name].fillna(0) for name in ("cost", "surplus", "unserved")]
    ranked = outages.iloc[np.lexsort([*keys, tier])]
    ranked.insert(0, "rank", np.arange(1, len(ranked) + 1))
    return ranked
