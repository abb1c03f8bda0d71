"""The result of a screening: its tables, pictures and report."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.flow.outages import Before, Outage
from opfnet.methods.flow.roles import Rule
from opfnet.report.changes import Compared, Side
from opfnet.report.document import Card, Section, figure
from opfnet.report.presenting import row_labels
from opfnet.results.names import element_name, names_of
from opfnet.results.solution import Solution
from opfnet.run.dispatching import Dispatch
from opfnet.run.power_flow import flows_at
from opfnet.studies.limits import Assumed
from opfnet.studies.outage_names import outage_names
from opfnet.studies.outages import KINDS, one_outage
from opfnet.studies.screening_limits import NAMES, Limits
from opfnet.studies.screening_tally import Failure, Islanding, Tally, worst_first
from opfnet.studies.study import Study
from opfnet.support.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = np.array([100, -1, 1])  #: turns a measure of each kind into percent or p.u.
COUNTS = "flows", "violating", "islanding", "unsolved"
STATUSES = "unsolved", "violating", "islanding", "secure"
EXTREMES = "loading_max", "vm_min", "vm_max"


class Setup(NamedTuple):
    dispatch: Dispatch
    scenarios: Scenarios | None
    rule: Rule
    limits: Limits
    labels: list[str]  #: of the outages, of which the first is the intact grid
    outages: list[Outage]
    assumed: Assumed

    @property
    def case(self) -> Case:
        return self.dispatch.case

    @property
    def n_period(self) -> int:
        return 1 if self.scenarios is None else len(self.scenarios)

    def before(self, period: int) -> Before:
        scenario = None if self.scenarios is None else self.scenarios[period]
        return Before(self.case, self.dispatch.take(slice(period, period + 1)).set_points, self.rule, scenario)


@dataclass(frozen=True, eq=False, repr=False)
class Screening(Study):
    """Loadings are in percent of the rating asked for, and voltages in p.u. The outage "none" is the intact grid."""

    _setup: Setup
    _tally: Tally

    @cached_property
    def violations(self) -> pd.DataFrame:
        """A row for each outage and limit that it breaks: overloads, low voltages and high ones, each worst first."""
        return self._described(self._tally.violations())

    @cached_property
    def elements(self) -> pd.DataFrame:
        """The worst of those for each branch and bus, with the number of power flows that break its limit."""
        worst = worst_first(self._tally.worst[self._tally.times_broken > 0])
        return self._described(worst).assign(times=self._tally.times_broken[worst["limit"]])

    @cached_property
    def outages(self) -> pd.DataFrame:
        """A row for each, over all periods. Those without a power flow come first, then those that break a limit."""
        counts = self._tally.counts_by_outage
        status = np.select(list(counts[:, [3, 1, 2, 0]].T > 0), STATUSES, "not tried")
        frame = self._summed(self._tally.extremes_by_outage, counts, pd.Index(self._setup.labels, name="outage"))
        frame.insert(0, "status", status)
        if not self._is_series:
            frame = frame.drop(columns=list(COUNTS)).assign(islanding=counts[:, 2] > 0)
        return frame.iloc[np.lexsort([-frame["loading_max"].fillna(0), counts[:, 1] == 0, counts[:, 3] == 0])]

    @cached_property
    def islanding(self) -> pd.DataFrame:
        """The outages that cut buses off, with the MW that trip there. What remains is screened like any other."""
        frame = self._by_outage(self._tally.islanding, Islanding._fields, "islanding")
        return frame.sort_values(["load", "generation"], ascending=False, kind="stable")

    @cached_property
    def unsolved(self) -> pd.DataFrame:
        """The outages after which there is no power flow, and why."""
        return self._by_outage(self._tally.failures, Failure._fields, "unsolved")

    @cached_property
    def periods(self) -> pd.DataFrame:
        """A row for each scenario."""
        return self._summed(self._tally.extremes_by_period, self._tally.counts_by_period, self._index)

    def solution(
        self, outage: Any = None, *, branch: Any = None, generator: Any = None, dc_line: Any = None, period: Any = None
    ) -> Solution:
        """The whole state after an outage, as in `study.solution(branch=7)`. Without one, that of the intact grid.

        outage: its label in the tables. period: a label or position, if there are several.
        """
        setup, ids = self._setup, dict(zip(KINDS, (branch, generator, dc_line), strict=True))
        ids = {kind: given for kind, given in ids.items() if given is not None}
        if outage is not None and (ids or outage not in setup.labels):
            raise InputError(
                f"expected either ids or the label of an outage, such as {setup.labels[-1]!r}, got {outage!r}"
            )
        chosen = one_outage(setup.case, ids) if ids else setup.outages[setup.labels.index(outage) if outage else 0]
        row = self._position(period)
        case, scenario = setup.before(row).without(chosen)
        dispatch = setup.dispatch.take(slice(row, row + 1))._replace(case=case, is_own=False)
        return flows_at(dispatch, scenario, setup.rule)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            name: getattr(self, name)
            for name in ("violations", "elements", "outages", "islanding", "unsolved", "periods")
        }

    def totals(self) -> dict[str, Any]:
        counts = (self._tally.counts_by_outage[1:] > 0).sum(axis=0).tolist()
        return {
            "case": self._setup.case.name,
            "periods": self._setup.n_period,
            "intact": self.outages["status"].loc[[self._setup.labels[0]]].iloc[0],
            **dict(zip(("outages", *COUNTS[1:]), counts, strict=True)),
            **{name: float(getattr(self.periods[name], name[-3:])()) for name in EXTREMES},
            "elements": self.elements.reset_index()
            .astype({"period": str} if self._is_series else {})
            .to_dict("records"),
        }

    @property
    def solved(self) -> bool:
        """No limit breaks, and every power flow converges."""
        return not (self._tally.times_broken.any() or self._tally.failures)

    @property
    def title(self) -> str:
        setup = self._setup
        periods = f" in {setup.n_period:,} periods" * self._is_series
        return f"{setup.case.name}: {len(setup.outages) - 1:,} outages at a fixed dispatch{periods}"

    @property
    def description(self) -> str:
        rule = self._setup.rule
        who = (
            "the units share the imbalance until each reaches a limit"
            if rule.slack == "shared"
            else "the reference bus takes the imbalance"
        )
        return (
            f"After each outage {who}, and units hold their voltages{' until a reactive limit binds' * rule.q_limits}. "
            "Whatever is cut off from the largest part of the grid trips. "
            f"The limits are {self._setup.limits.text.rstrip('.')}."
        )

    _COMPARED = Compared(
        {
            "totals": ("violating", "loading_max", "vm_min", "unsolved"),
            "elements": ("value", "outage"),
            "outages": ("loading_max", "vm_min", "status"),
        },
        {"elements": {"value": "Worst value, % or p.u.", "outage": "Worst outage", "present": "Beyond the limit"}},
    )

    def _side(self) -> Side:
        """A bus may break both of its limits."""
        tables = {"elements": self.elements.set_index("limit", append=True), "outages": self.outages}
        return super()._side()._replace(tables=tables, names=self._names)

    @cached_property
    def _names(self) -> dict[str, str]:
        return outage_names(self._setup.case, self._setup.labels, self._setup.outages)

    @property
    def _grid(self) -> Case:
        return self._setup.case

    def highlights(self) -> list[Card]:
        tally, (tried, violating, islanding, unsolved) = self._tally, (self._tally.counts_by_outage[1:] > 0).sum(axis=0)
        cards = [Card(f"{violating:,}", f"of {tried:,} outages break a limit")]
        for count, what in zip(tally.counts_by_outage[0, 1::2], ("breaks a limit", "has no power flow"), strict=True):
            if count:
                cards.append(
                    Card(f"{count:,}", f"periods in which the intact grid {what}")
                    if self._is_series
                    else Card("intact", f"the grid already {what}")
                )
        for (element, id_), row in self.elements.groupby("limit", sort=False).head(1).iterrows():  # type: ignore[misc]
            value = f"{figure(row['value'])}%" if row["limit"] == "rating" else f"{row['value']:.3f} p.u."
            outage = self._names.get(row["outage"], row["outage"])
            cause = "with no outage" if row["outage"] == self._setup.labels[0] else f"without {outage}"
            cards.append(Card(value, f"at {element_name(self._grid, element, id_)}, {cause}"))
        others = (
            (islanding, "outages cut buses off"),
            (unsolved, "outages leave no power flow"),
            (self._setup.limits.lacking, "branches lack that rating, and keep to a lower one"),
        )
        return cards + [Card(f"{count:,}", what) for count, what in others if count] + self._setup.assumed.cards()

    def figures(self) -> dict[str, Figure]:
        from opfnet.report.figures import bars
        from opfnet.report.network import draw_network

        case, elements, worst, pictures = self._setup.case, self.elements, self._tally.worst, {}
        excess = (elements["value"] - elements["bound"]).abs().set_axis(row_labels(case, elements))
        is_rating = (elements["limit"] == "rating").to_numpy()
        for name, some, unit in (
            ("overloads", is_rating, "percent above the rating"),
            ("voltages", ~is_rating, "p.u. beyond the limit"),
        ):
            if some.any():
                pictures[name] = bars(excess[some].nlargest(12), unit)
        measures = np.where(self._tally.times_broken > 0, worst["measure"], np.nan)
        loading, low, high = np.split(measures, [case.n_branch, case.n_branch + case.n_bus])
        vm = np.where(np.isnan(low), high, -low)
        return pictures | {
            "network": draw_network(case, vm, 100 * loading, bus_label="voltage beyond a limit, p.u.", extremes=True)
        }

    def sections(self) -> list[Section]:
        captions = {
            "overloads": "The worst overload of each branch",
            "voltages": "The worst voltage of each bus",
            "network": "In colour: what some outage takes beyond a limit",
        }
        elements, exact = (
            self.elements,
            dict.fromkeys(("value", "bound", "before", "vm_min", "vm_max"), "{:.3f}".format),
        )
        is_rating, outages = elements["limit"] == "rating", self.outages
        worst = {"outage": "Worst outage", "period": "Worst period"}
        counts = {"violating": "Periods that break a limit", "unsolved": "Periods without a power flow"}
        counts["islanding"] = "Periods with buses cut off" if self._is_series else "Cuts buses off"
        body = [
            Section("Overview", figures={captions[name]: picture for name, picture in self.figures().items()}),
            Section(
                "Overloads",
                "Each branch at its worst.",
                elements[is_rating].drop(columns=["limit", "bound"]),
                headings=worst | {"value": "Highest loading, %", "before": "Before the outage, %"},
            ),
            Section(
                "Voltages",
                "Each bus at its worst.",
                elements[~is_rating].drop(columns=["bus_from", "bus_to"]),
                formats=exact,
                headings=worst
                | {"value": "Voltage, p.u.", "bound": "Limit, p.u.", "before": "Before the outage, p.u."},
            ),
            Section(
                "Outages that break a limit",
                "The highest loading first.",
                outages[outages["status"] == "violating"].drop(columns="status"),
                formats=exact,
                headings=counts,
            ),
            Section("No power flow", "Voltages may collapse, or the units cannot cover the loss.", self.unsolved),
            Section("Islanding", "The MW of load and generation that trip.", self.islanding),
            Section(
                "Worst periods",
                "By the outages that break a limit.",
                self.periods.nlargest(len(self.periods) * self._is_series, "violating"),
                formats=exact,
            ),
        ]
        return [replace(section, names=self._names) for section in body]

    @property
    def _is_series(self) -> bool:
        return self._setup.n_period > 1

    @cached_property
    def _index(self) -> pd.Index:
        given = None if self._setup.scenarios is None else self._setup.scenarios.index
        return pd.Index(np.arange(self._setup.n_period) if given is None else given, name="period", tupleize_cols=False)

    def _position(self, period: Any) -> int:
        try:
            if period is None and not self._is_series:
                return 0
            is_position = isinstance(period, int | np.integer) and period not in self._index
            return range(len(self._index))[period] if is_position else int(self._index.get_loc(period))  # type: ignore[arg-type]
        except (LookupError, TypeError) as error:
            raise InputError(f"period: expected one, such as {self._index[0]}, got {period!r}") from error

    def _described(self, violations: Array) -> pd.DataFrame:
        case, limit, kind = self._setup.case, violations["limit"], violations["kind"]
        buses, branches = case.buses, case.branches

        def of_limits(of_branch: Any, of_bus: Any) -> Array:
            parts = np.broadcast_to(of_branch, case.n_branch), *[np.broadcast_to(of_bus, case.n_bus)] * 2
            return np.concatenate(parts, dtype=object)[limit]

        is_named = (branches.name != "").any() or (buses.name != "").any()
        names = np.where(branches.name == "", names_of(case, branches), branches.name)
        columns = {"name": of_limits(names, buses.name)} if is_named else {}
        columns |= {end: of_limits(buses.id[getattr(branches, end)], None) for end in ("bus_from", "bus_to")}
        columns |= {"limit": np.array(NAMES)[kind], "value": violations["measure"] * SHOWN[kind]}
        columns |= {
            "bound": violations["bound"] * SHOWN[kind],
            "before": violations["before"] * SHOWN[kind],
        }
        columns["outage"] = np.array(self._setup.labels, object)[violations["outage"]]
        columns |= {"period": self._index.take(violations["period"])} if self._is_series else {}  # type: ignore[dict-item]
        index = pd.MultiIndex.from_arrays(
            [of_limits("branch", "bus"), pd.Index(of_limits(branches.id, buses.id), object)], names=["element", "id"]
        )
        return pd.DataFrame(columns).set_axis(index)

    def _summed(self, extremes: Array, counts: Array, index: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(dict(zip(EXTREMES + COUNTS, [*(extremes * SHOWN).T, *counts.T], strict=True)), index)

    def _by_outage(self, found: dict[int, Any], fields: tuple[str, ...], count: str) -> pd.DataFrame:
        rows = sorted(found)
        frame = pd.DataFrame(
            [found[row] for row in rows],
            pd.Index([self._setup.labels[row] for row in rows], name="outage"),
            list(fields),
        )
        if not self._is_series:
            return frame.drop(columns="period")
        periods = self._tally.counts_by_outage[rows, COUNTS.index(count)]
        return frame.assign(period=self._index.take(frame["period"].to_numpy(int)), periods=periods)
