"""The result of `secure_dispatch`, and its report."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.report.changes import Compared, Side
from opfnet.report.document import Card, Section, digits, figure
from opfnet.report.headings import RATES
from opfnet.report.presenting import row_labels
from opfnet.report.voltages import voltage_section
from opfnet.results.solution import Solution
from opfnet.studies.labels import units_of
from opfnet.studies.limits import Assumed
from opfnet.studies.outage_names import outage_names
from opfnet.studies.screening_limits import Limits
from opfnet.studies.secure_search import Search
from opfnet.studies.secure_tables import STATUSES, limit_table, outage_table
from opfnet.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOVED = 1e-3  #: of the largest change in a unit's output; the report does not list less


class Terms(NamedTuple):
    labels: list[str]  #: of the outages
    limits: Limits
    assumed: Assumed


@dataclass(frozen=True, eq=False, repr=False)
class SecureDispatch(Study):
    solution: Solution  #: the dispatch, with prices that include what security costs
    base: Solution  #: the optimum that ignores outages
    terms: Terms
    _search: Search

    @property
    def cost(self) -> float:
        """$/h; NaN if the case is infeasible before any outage."""
        return self.solution.cost

    @property
    def security_cost(self) -> float:
        """$/h more than the optimum that ignores outages."""
        return self.cost - self.base.cost

    @property
    def rounds(self) -> int:
        return self._search.rounds

    @property
    def solved(self) -> bool:
        """A last screen of all outages, at this dispatch, found no limit broken."""
        return bool(self.solution.solved and not len(self._search.breaches.outage))

    secure = solved

    @cached_property
    def outages(self) -> pd.DataFrame:
        """A row for each, under its element and id: first those that are not survived, then those that bind."""
        return outage_table(self._search, self.terms.labels, self.solution)

    @cached_property
    def limits(self) -> pd.DataFrame:
        """A row for each limit that binds or is broken after an outage. `price` is in $/h for each `unit` of easing."""
        return limit_table(self._search, self.terms.labels)

    @cached_property
    def generators(self) -> pd.DataFrame:
        """`change` is the MW more than without security, and `vm` the voltage to set."""
        units, table = self.solution.case.generators, self.solution.generators.copy()
        table.insert(list(table).index("qg"), "change", self.solution.pg - self.base.pg)
        table.insert(list(table).index("pg_price"), "vm", self.solution.vm[units.bus])
        return table

    @cached_property
    def buses(self) -> pd.DataFrame:
        table = self.solution.buses.drop(columns=["unserved", "surplus", "surplus_q"] if self.solution.solved else [])
        table.insert(list(table).index("price_q"), "price_change", self.solution.price - self.base.price)
        return table

    @property
    def branches(self) -> pd.DataFrame:
        return self.solution.branches

    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in ("outages", "limits", "generators", "buses", "branches")}

    def totals(self) -> dict[str, Any]:
        outages = self.outages
        return {
            "case": self.solution.case.name,
            "status": self.solution.status,
            "secure": self.secure,
            "cost": self.cost,
            "base_cost": self.base.cost,
            "security_cost": self.security_cost,
            "cost_unit": self.solution.case.cost_unit,
            "rounds": self.rounds,
            "counts": {name: int((outages["status"] == name).sum()) for name in STATUSES},
            "outages": outages.reset_index().to_dict("records"),
            "limits": self.limits.to_dict("records"),
        }

    @property
    def title(self) -> str:
        kind = "preventive" if self._search.outcomes.reach is None else "corrective"
        return f"{self.solution.case.name}: {kind} dispatch against {len(self.terms.labels):,} outages"

    @property
    def description(self) -> str:
        if not self.solution.solved:
            return f"The case is {self.base.status} before any outage, so none was studied. {self.base.reason}"
        reach, response = self._search.outcomes.reach, "No one intervenes."
        if reach is not None:
            most = reach.max() * self.solution.case.base_mva
            amount = (
                "freely" if reach.min() == np.inf else f"by up to {most:,.4g} MW" if most < np.inf else "in its range"
            )
            response = f"Where that is not enough, each is moved {amount}, and voltages are set anew."
        return (
            "After an outage the units share the imbalance, and hold their voltages as far as their reactive power "
            f"allows. {response} The grid must then keep to {self.terms.limits.text.rstrip('.')}. "
            "Every outage was checked at this dispatch with the full AC equations. Optima and verdicts are local."
        )

    _COMPARED = Compared(
        {
            "totals": ("not_survived", "cost", "security_cost"),
            "outages": ("loading", "status"),
            "generators": ("pg", "vm"),
            "buses": ("price", "vm"),
            "branches": ("loading", "p_from"),
        },
        {
            "totals": RATES | {"not_survived": "Outages that are not survived"},
            "outages": {"loading": "Highest loading, %"},
        },
    )

    def _side(self) -> Side:
        totals = {"not_survived": int((~self.outages["secure"]).sum())} | self.totals()
        return super()._side()._replace(totals=totals)

    @cached_property
    def _names(self) -> dict[str, str]:
        return outage_names(self._grid, self.terms.labels, self._search.outcomes.outages)

    @property
    def _grid(self) -> Case:
        return self.solution.case

    def highlights(self) -> list[Card]:
        if not self.solution.solved:
            return [Card(self.base.status, "before any outage")]
        outages, unit = self.outages, self.solution.case.cost_unit
        count, rise = outages["status"].value_counts(), max(self.security_cost, 0)
        share = f", {figure(100 * rise / abs(self.base.cost))}% more" if self.base.cost else ""
        cards = [
            Card(
                "secure" if self.secure else "not secure",
                f"{outages['secure'].sum():,} of {len(outages):,} outages keep all limits",
            ),
            Card(f"{figure(self.cost)} {unit}", "for this dispatch"),
            Card(f"{figure(rise)} {unit}", f"is the cost of security{share}"),
        ]
        counts = (
            (outages["binds"].sum(), "outages set that cost"),
            (count.get("hopeless", 0), "hopeless: no dispatch survives them"),
            (count.get("unsecured", 0), "unsecured: none was found that survives them too"),
            (count.get("corrected", 0), "need a re-dispatch"),
            ((outages["cut_off"] > 0).sum(), f"cut off load, {figure(outages['cut_off'].max())} MW at most"),
            (self.terms.limits.lacking, "branches lack that rating, and keep to a lower one"),
        )
        return cards + [Card(f"{n:,}", label) for n, label in counts if n] + self.terms.assumed.cards()

    @property
    def _moves(self) -> pd.DataFrame:
        size = self.generators["change"].abs()
        moved = size > max(MOVED * size.max(), 1e-4 * self.solution.case.base_mva)
        return self.generators[moved].iloc[np.argsort(-size[moved].to_numpy(), kind="stable")]

    def figures(self) -> dict[str, Figure]:
        from opfnet.report.figures import bars
        from opfnet.report.network import draw_network

        solution, outages, units = self.solution, self.outages, units_of(self.solution.case)
        chosen = [id_ for element, id_ in outages.index[outages["binds"] | ~outages["secure"]] if element == "branch"]
        marked = solution.case.branches.rows_of(chosen if solution.solved else [])
        pictures = {
            "network": draw_network(
                solution.case, solution.price, solution.loading, bus_label=units.price_label, marked=marked
            )
        }
        if len(moves := self._moves[:12]):
            pictures["dispatch"] = bars(moves["change"].set_axis(row_labels(self._grid, moves)), "MW")
        rated = self.limits.query("state == 'binds' and unit in ('MVA', 'MW')")
        if len(rated):
            worth = rated.groupby("outage")["price"].sum().nlargest(12)
            pictures["outages"] = bars(worth.rename(self._names), f"{units.rate} saved for each MVA of easing")
        return pictures

    def sections(self) -> list[Section]:
        captions = {
            "dispatch": "How security changes the dispatch",
            "outages": "The outages that cost most at the margin",
            "network": "The secure dispatch; dashed branches are outages that bind or are not survived",
        }
        pictures, outages, limits = self.figures(), self.outages, self.limits
        where = list(outages.loc[:, :"flow"])
        state = list(outages.loc[:, "loading":"cut_off"])[:-1]
        outage = {"element": "Outage", "loading": "Highest loading, %"}
        by_voltage = limits["limit"].isin(["vm_min", "vm_max"]).any()
        return [
            Section("Overview", figures={text: pictures[name] for name, text in captions.items() if name in pictures}),
            Section(
                "Outages that are not survived",
                "The dispatch is not made dearer for these. Unserved is the least that would be lost with every unit "
                "free to move.",
                outages.loc[outages["status"].isin(STATUSES[:2]), [*where, "status", "unserved", "reason"]],
                headings=outage,
            ),
            Section(
                "Limits that bind after an outage",
                "",
                limits[limits["state"] == "binds"].drop(columns="state"),
                formats={"price": figure} | dict.fromkeys(("value", "bound"), digits),
                headings={"price": "Saved by easing it one unit, {rate}"},
                names=self._names,
            ),
            *([voltage_section(self._grid, self.solution.vm, when="before an outage")] if by_voltage else []),
            Section(
                "Units that move",
                "The change is from the optimum that ignores outages. The voltage is the one to set.",
                self._moves.drop(columns=["pg_price", "qg_price"]),
            ),
            Section(
                "Outages that cut off load",
                "No dispatch can prevent that. The MW cut off trip, and the rest of the grid is held to its limits.",
                outages.loc[outages["cut_off"] > 0, [*where, "cut_off"]].sort_values("cut_off", ascending=False),
                headings=outage,
            ),
            Section(
                "The closest of the outages that are survived",
                "Loading is in percent of the rating that holds after an outage.",
                outages.loc[outages["secure"], [*where, *state]].sort_values("loading", ascending=False),
                headings=outage,
            ),
        ]
