"""The tables, map and report of what each bus can take alone."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.methods.flow.roles import Rule
from opfnet.report.changes import Compared, Side
from opfnet.report.document import Card, Section, figure
from opfnet.studies.hosting.gauges import Limit
from opfnet.studies.hosting.search import FAILED, NO_FLOW, OTHERS, Found
from opfnet.studies.hosting.sites import Sites
from opfnet.studies.labels import labelled
from opfnet.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WORDS = {"vm_max": "high voltage", "vm_min": "low voltage", "angle_max": "angle", "angle_min": "angle"}
WORDS |= {"upper": "a flow limit", "lower": "a flow limit", "pg_min": "all units at their minimum", "none": "nothing"}
WORDS |= {"rating": "loading", "cap": "the cap", "infeasible": "unserved load", "cut off": "an outage that cuts it off"}
UNSOLVED = {
    OTHERS[NO_FLOW]: "there is no power flow{} even without a new unit; power_flow says why",
    OTHERS[FAILED]: "the solver reached no verdict on some buses{}, which count as 0 MW",
}
HEADINGS = {"period": "Worst period", "periods": "Periods broken", "buses": "Buses limited", "limit": "Limited by"}


class Broken(NamedTuple):
    """A limit that does not hold without a new unit."""

    excess: float  #: at its worst, as the gauges measure it
    period: int  #: of that
    periods: int  #: in which it breaks


@dataclass(frozen=True, eq=False, repr=False)
class BusCapacities(Study):
    """Each figure holds for a unit at that bus and at no other, so they do not add up."""

    sites: Sites
    rule: Rule | None  #: of the power flows; None if the units are redispatched
    periods: pd.Index | None  #: the labels of the profile
    _found: Found
    _broken: dict[Limit, Broken]

    @property
    def solved(self) -> bool:
        """The grid has a power flow, or a verdict of the solver, in every period."""
        return UNSOLVED.keys().isdisjoint(self._found.limit.tolist())

    @property
    def status(self) -> str:
        return "failed" if not self.solved else "converged" if self.rule else "optimal"

    @property
    def capacity(self) -> pd.Series:
        """MW by bus."""
        return self.buses["capacity"]

    @cached_property
    def buses(self) -> pd.DataFrame:
        """A row for each bus: its `capacity` in MW, the `limit` that binds and its element, and the worst `period`."""
        case, (size, period, limits) = self.sites.case, self._found
        is_capped = period < 0
        columns = {"capacity": np.where(is_capped, self.sites.caps, size * case.base_mva)}
        columns |= self._described(limits.tolist(), "element_")
        columns["limit"] = np.where(np.isinf(columns["capacity"]), "none", columns["limit"])
        if self.periods is not None:
            columns["period"] = pd.Series(self.periods[period]).convert_dtypes().mask(is_capped).array
        return labelled(case.buses, columns, self.sites.rows)

    @cached_property
    def limits(self) -> pd.DataFrame:
        """A row for each limit that binds: at how many `buses`, and the `least` and the `most` MW that those take."""
        distinct = {limit: k for k, limit in enumerate(dict.fromkeys(self._found.limit))}
        sizes = self.capacity.groupby([distinct[limit] for limit in self._found.limit])
        frame = pd.DataFrame(self._described(list(distinct))).assign(
            buses=sizes.size(), least=sizes.min(), most=sizes.max()
        )
        return frame.sort_values(["buses", "least"], ascending=[False, True]).reset_index(drop=True)

    @cached_property
    def broken(self) -> pd.DataFrame:
        """The limits that break without any new unit, the worst first: in how many `periods`, and in which most."""
        ordered = dict(sorted(self._broken.items(), key=lambda item: -item[1].excess))
        frame = pd.DataFrame(self._described(list(ordered)))
        if self.periods is None:
            return frame
        worst = self.periods[[each.period for each in ordered.values()]]
        return frame.assign(periods=[each.periods for each in ordered.values()], period=worst)

    def _described(self, limits: list[Limit], prefix: str = "") -> dict[str, Any]:
        tables = self.sites.case.tables()
        known = [(tables[limit.table], limit.row) if limit.table in tables else None for limit in limits]
        columns: dict[str, Any] = {
            "limit": [limit.name for limit in limits],
            "element": [each[0].noun if each else "" for each in known],
            f"{prefix}id": np.array([each[0].id[each[1]].item() if each else "" for each in known], object),
        }
        names = [str(each[0].name[each[1]]) if each else "" for each in known]
        return columns | ({f"{prefix}name": names} if any(names) else {})

    @property
    def title(self) -> str:
        return f"Hosting capacity of each bus of {self.sites.case.name}"

    @property
    def description(self) -> str:
        sites, n = self.sites, 1 if self.periods is None else len(self.periods)
        when = f", at full output in every one of {n:,} periods" if n > 1 else ""
        text = (
            f"The largest new unit that a bus takes while no other gets one, at {sites.factor_in_words}{when}"
            f"{f', with {sites.export_in_words}' if self.rule or np.isfinite(sites.export) else ''}. "
            "The figures do not add up: buses share the same lines. The other units"
        )
        if self.rule is None:
            return f"{text} change their power and voltages within their limits to make room, whatever that costs."
        others = "the reference bus takes up the difference, as a grid above would"
        others = "they give way by their participation" if self.rule.slack == "shared" else others
        voltages = "within their reactive limits" if self.rule.q_limits else "whatever reactive power that takes"
        return f"{text} start from their set points, and {others}. They hold their voltages {voltages}."

    _COMPARED = Compared(
        {"totals": ("least", "median", "most"), "capacities": ("capacity", "limit")},
        {"totals": {"median": "Median capacity, MW", "broken": "Limits broken without a new unit"}},
    )

    def _side(self) -> Side:
        sizes = {"least": self.capacity.min(), "median": self.capacity.median(), "most": self.capacity.max()}
        return super()._side()._replace(totals=sizes | self.totals())

    @property
    def _grid(self) -> Case:
        return self.sites.case

    def highlights(self) -> list[Card]:
        buses, capacity = self.sites.case.buses, self.capacity.to_numpy()
        for limit, period in zip(self._found.limit, self._found.period, strict=True):
            if limit in UNSOLVED:
                when = "" if self.periods is None else f" in period {self.periods[period]}"
                return [Card("failed", UNSOLVED[limit].format(when))]
        weakest, strongest = (buses.called([self.sites.rows[k]])[0] for k in (capacity.argmin(), capacity.argmax()))
        cards = [Card(_megawatts(capacity.min()), f"at the weakest bus, {weakest}")]
        if (n := len(capacity)) > 1:
            cards += [
                Card(_megawatts(np.sort(capacity)[n // 2]), f"or more at half of the {n:,} buses, each alone"),
                Card(_megawatts(capacity.max()), f"at the strongest bus, {strongest}"),
            ]
        for kind, n in self._kinds.value_counts().items():
            cards.append(Card(f"{n:,}", f"{'bus is' if n == 1 else 'buses are'} limited by {kind}"))
        if n := len(self._broken):
            cards.append(Card(f"{n:,}", "limits break without any new unit, which may make none of them worse"))
        if self.rule and (n := int(np.sum((capacity == 0) & (self._found.period >= 0)))):
            cards.append(Card(f"{n:,}", "buses take nothing at these set points; --redispatch lets units make room"))
        closed = self.sites.case.branches.in_service
        if n := (closed & np.isinf(network_of(self.sites.case).rating).all(axis=0)).sum():
            cards.append(Card(f"{n:,}", "branches have no rating in the case"))
        return [*cards, *self.sites.assumed.cards()]

    @property
    def _kinds(self) -> pd.Series:
        return self.buses["limit"].replace(WORDS)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"capacities": self.buses, "limits": self.limits, "broken": self.broken}

    def figures(self) -> dict[str, Figure]:
        from opfnet.report.network import draw_network
        from opfnet.studies import planning_plots as plots

        values = np.full(self.sites.case.n_bus, np.nan)
        values[self.sites.rows] = self.capacity.replace(np.inf, np.nan)
        return {
            "network": draw_network(self.sites.case, values, bus_label="capacity of the bus alone, MW", extremes=True),
            "ranking": plots.ranking(self.capacity, self._kinds),
        }

    def sections(self) -> list[Section]:
        figures, order = self.figures(), self.buses.sort_values("capacity", kind="stable")

        def shown(table: pd.DataFrame) -> pd.DataFrame:
            return table.assign(limit=table["limit"].replace(WORDS))

        broken = "They are broken without a new unit. A bus that makes one worse has no capacity."
        return [
            Section("Map", figures={"What each bus takes alone": figures["network"]}),
            Section(
                "Limits that bind",
                "Those that hold back the most buses come first.",
                shown(self.limits),
                {"Buses in the order of their capacity": figures["ranking"]},
                rows=8,
                headings=HEADINGS,
            ),
            Section(
                "Limits that are broken already", broken, shown(self.broken), headings=HEADINGS | {"limit": "Limit"}
            ),
            Section("Buses", "The weakest come first.", shown(order), headings=HEADINGS),
        ]

    def totals(self) -> dict[str, Any]:
        buses = self.buses
        periods = {"period": [None if pd.isna(each) else str(each) for each in buses.get("period", [])]}
        return {
            "case": self.sites.case.name,
            "status": self.status,
            "bus": buses.index.tolist(),
            **{name: buses[name].tolist() for name in ("capacity", "limit", "element", "element_id")},
            **({} if self.periods is None else periods),
            "broken": len(self._broken),
        }


def _megawatts(value: float) -> str:
    if np.isinf(value):
        return "no limit"
    return f"{figure(round(1e3 * value, 1))} kW" if 0 < value < 0.1 else f"{figure(value)} MW"
