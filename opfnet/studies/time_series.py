"""A dispatch for each hour of a year: cost, prices, congestion, curtailment and unserved load."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.grid.answers import Answers
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import network_of
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array, Table
from opfnet.methods.registry import METHODS, require_method
from opfnet.report.document import Card, Section, figure, money
from opfnet.results.solution import Solution
from opfnet.run.solving import prepare
from opfnet.run.starting import require_model
from opfnet.studies.labels import labelled, units_of
from opfnet.studies.limits import Assumed, with_limits
from opfnet.studies.linking import profile, ramp_excess, refuse_storage
from opfnet.studies.profiles import combine, step_hours
from opfnet.studies.shortfalls import SHORTFALLS
from opfnet.studies.study import Study
from opfnet.studies.tally import Tally, digest, ratio
from opfnet.support.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KEPT = 200e6  #: bytes; a larger Solution is not kept, but solved again if it is asked for
LARGEST = 8e9  #: bytes; a larger one is refused


def time_series(
    case: Case,
    loads: Any = None,
    *,
    availability: Any = None,
    per_unit: bool | None = None,
    renewables: Any = None,
    hours: Any = None,
    decimal: str | None = None,
    sep: str | None = None,
    unit: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> TimeSeries:
    """Dispatch each row of a profile on its own.

    loads: Scenarios, the path of a scenario table, or a DataFrame of MW with bus ids or names as columns.
    availability: the same for the power that renewable units can give, with generators as columns.
    per_unit: whether that is a share of each unit's pg_max, and not MW.
    renewables: the units whose unused power is curtailment. By default, those whose pg_max the input changes.
    hours: how long a row lasts, or a weight for each row. By default it follows from the timestamps, else it is 1.
    decimal, sep, unit, encoding: how the tables are spelled, as for `read_scenarios`.
    options: those of `solve`, such as `method`, `model`, `workers` and `progress`.
    """
    for name in options.keys() & {"out", "format"}:
        raise InputError(f"{name}: expected none, as a study is written by its save(folder, format)")
    method = require_method(options.get("method", "ac")).name
    stated = {"decimal": decimal, "sep": sep, "unit": unit, "encoding": encoding}
    reading = {name: value for name, value in stated.items() if value is not None}
    scenarios, rows = combine(require_case(case), loads, availability, per_unit, renewables, **reading)
    refuse_storage(case, scenarios)
    # The study keeps its scenarios, and the caller may go on to fill the same arrays with others.
    scenarios, lengths = _with_free_renewables(case, scenarios, rows).copy(), step_hours(hours, scenarios)
    limited, assumed = with_limits(case)
    if limited is not case and options.get("model") is not None:
        require_model(options["model"], case)
        options["model"] = replace(options["model"], case=limited)
    run = partial(_run, limited, scenarios, lengths, rows, options)
    tally = run(_solution_bytes(limited, len(scenarios)) <= KEPT)
    return TimeSeries(limited, scenarios, method, lengths, rows, assumed, tally, run)


def _with_free_renewables(case: Case, scenarios: Scenarios, rows: Array) -> Scenarios:
    """The least losses count every unit's MW alike, and would curtail wind and sun to spare a line."""
    if case.objective != "losses" or not len(rows):
        return scenarios
    weights, own = np.array(profile(case, scenarios, "cost_linear")), case.generators.cost[rows, 1]
    weights[:, rows] = np.where((weights[:, rows] == own).all(axis=0), 0, weights[:, rows])
    return replace(scenarios, cost_linear=weights)


def _run(case: Case, scenarios: Scenarios, hours: Array, rows: Array, options: dict[str, Any], keep: bool) -> Tally:
    tally = Tally(case, hours, keep)
    with closing(prepare(case, scenarios, **options).stream(partial(digest, rows, keep))) as parts:
        for part in parts:
            tally.add(part)
    return tally


def _solution_bytes(case: Case, n: int) -> int:
    return n * sum(values.nbytes for values in Answers.allocate(network_of(case), 1).arrays())


@dataclass(frozen=True, eq=False, repr=False)
class TimeSeries(Study):
    """Sums and means are weighted by `hours`. They leave out rows that failed, and prices those that are infeasible."""

    case: Case  #: with the limits that the study kept to
    scenarios: Scenarios
    method: str
    hours: Array  #: (n,) how long each row lasts
    renewable_rows: Array
    assumed: Assumed
    _tally: Tally
    _run: Callable[[bool], Tally]

    @cached_property
    def solution(self) -> Solution:
        """Every period's whole state. A large one was not kept, and is solved again."""
        if (size := _solution_bytes(self.case, len(self.hours))) > LARGEST:
            raise InputError(
                f"solution: that of all {len(self.hours):,} periods would take {size / 1e9:,.1f} GB, and the limit is "
                f"{LARGEST / 1e9:g}. Solve some with opfnet.solve(study.case, study.scenarios[:24]), or all with out="
            )
        answers = self._tally.answers or self._run(True).answers
        assert answers is not None
        return Solution(self.case, self.scenarios, self.method, answers)

    @cached_property
    def periods(self) -> pd.DataFrame:
        """A row for each row of the input. Powers are in MW, `cost` in the case's `cost_unit` and prices in $/MWh."""
        periods = pd.concat(self._tally.periods).set_index(self._index)
        periods.insert(0, "hours", self.hours)
        periods.insert(periods.columns.get_loc("cause"), "ramp_excess", self._ramps[0])
        return periods

    @cached_property
    def buses(self) -> pd.DataFrame:
        tally = self._tally
        columns = {
            "demand_mwh": tally.sum("demand"),
            "price_mean": tally.mean("price"),
            "price_min": tally.least["price"],
            "price_max": tally.most["price"],
            "vm_min": tally.least["vm"],
            "vm_max": tally.most["vm"],
            "unserved_mwh": tally.sum("unserved"),
            "unserved_hours": tally.sum("short"),
        }
        return labelled(self.case.buses, columns)

    @cached_property
    def generators(self) -> pd.DataFrame:
        tally, units = self._tally, self.case.generators
        available, curtailed = np.full((2, len(units)), np.nan)
        available[self.renewable_rows], curtailed[self.renewable_rows] = tally.sum("available"), tally.sum("curtailed")
        columns = {
            "bus": self.case.buses.id[units.bus],
            "energy_mwh": tally.sum("pg"),
            "capacity_factor": ratio(tally.mean("pg"), units.pg_max),
            "revenue": tally.sum("revenue"),
            "available_mwh": available,
            "curtailed_mwh": curtailed,
            "ramp_breaks": self._ramps[1],
            "ramp_excess_max": self._ramps[2],
        }
        return labelled(units, columns)

    @cached_property
    def branches(self) -> pd.DataFrame:
        """`rating_value` is what one more MVA would have saved in all."""
        tally, case = self._tally, self.case
        columns = {end: case.buses.id[getattr(case.branches, end)] for end in ("bus_from", "bus_to")} | {
            "congested_hours": tally.sum("congested"),
            "loading_mean": tally.mean("loading"),
            "loading_max": tally.most["loading"],
            "rating_value": tally.sum("rating_price"),
        }
        return labelled(case.branches, columns)

    @property
    def prices(self) -> pd.DataFrame:
        """$/MWh, with a column for each bus."""
        return self._wide("price", self.case.buses)

    @property
    def dispatch(self) -> pd.DataFrame:
        """MW, with a column for each generator."""
        return self._wide("pg", self.case.generators)

    @property
    def loading(self) -> pd.DataFrame:
        """Percent of the rating, with a column for each branch."""
        return self._wide("loading", self.case.branches)

    def tables(self) -> dict[str, pd.DataFrame]:
        names = ("periods", "buses", "generators", "branches", "prices", "dispatch", "loading")
        return {name: getattr(self, name) for name in names}

    def totals(self) -> dict[str, Any]:
        periods, status = self.periods, self.periods["status"]
        decided = periods[status != "failed"]

        def total(name: str) -> float:
            return (decided["hours"] * decided[name]).sum(skipna=False, min_count=1)

        priced = self.hours * periods["load"].where(periods["price"].notna())
        energies = dict.fromkeys(("load", "losses", "available", "curtailed"), "MW")
        energies |= {name: unit for name, (unit, _) in SHORTFALLS.items()}
        checked = {} if METHODS[self.method].is_exact else {"exact_cost": total("exact_cost")}
        return {
            "case": self.case.name,
            "method": self.method,
            "periods": len(periods),
            "hours": self.hours.sum(),
            "cost": total("cost"),
            "cost_unit": units_of(self.case).total,
            **(checked and checked | {"violation": periods["violation"].max()}),
            "price": ratio((priced * periods["price"]).sum(), priced.sum()).item(),
            **{f"{name}_{unit.lower()}h": total(name) for name, unit in energies.items()},
            "congested_hours": (decided["hours"] * (decided["congested_branches"] > 0)).sum(min_count=1),
            "infeasible_hours": self.hours[status == "infeasible"].sum(),
            "failed_hours": self.hours[status == "failed"].sum(),
            "ramp_breaks": int(self._ramps[1].sum()),
            "ramp_excess_max": self._ramps[2].max(initial=0),
        }

    @property
    def solved(self) -> bool:
        """Whether the exact problem has a solution in every period, whichever method dispatched it."""
        return not self.periods["status"].isin(["infeasible", "failed"]).any()

    @property
    def title(self) -> str:
        return f"{self.case.name}: dispatch over {self.hours.sum():,g} h"

    @property
    def description(self) -> str:
        labels = self._index
        kind = (
            "its verified local AC optimum"
            if METHODS[self.method].is_exact
            else f"the method {self.method}, which is not exact. Whether a period can be served was checked with the "
            "exact problem, whose answer is shown where it cannot, or where the method has no usable one"
        )
        losses = (
            " The objective is the least power from units other than the renewable ones. It stands in the columns for "
            "cost, and those for prices give the MW that one more MW of demand adds to it."
        )
        return (
            f"{len(labels):,} periods, from {labels[0]} to {labels[-1]}. Each is dispatched on its own, by {kind}. "
            "Where load cannot be served, the cost is that of serving the rest, and there are no prices."
        ) + (losses if self.case.objective == "losses" else "")

    def highlights(self) -> list[Card]:
        totals = self.totals()
        cards = [*self._cost_cards(totals), Card(_hours(totals["congested_hours"]), "with a branch at its limit")]
        if totals["available_mwh"] > 0:
            share = totals["curtailed_mwh"] / totals["available_mwh"]
            cards.append(Card(f"{figure(totals['curtailed_mwh'])} MWh", f"curtailed: {share:.1%} of renewable energy"))
        cards += self._verdict_cards(totals)
        if totals["ramp_breaks"]:
            most = figure(totals["ramp_excess_max"])
            cards.append(Card(f"{totals['ramp_breaks']:,}", f"times a unit breaks its ramp limit, by up to {most} MW"))
        return cards + self.assumed.cards()

    def _cost_cards(self, totals: dict[str, Any]) -> list[Card]:
        load, in_money = f"for {figure(totals['load_mwh'])} MWh of load", self.case.objective != "losses"
        amount = money if in_money else lambda value: f"{figure(value)} MWh"
        if in_money:
            first, second = "cost", Card(f"{figure(totals['price'])} $/MWh", "mean price, weighted by load")
        else:
            first = "generated" + (" by units that are not renewable" if len(self.renewable_rows) else "")
            second = Card(amount(totals["losses_mwh"]), "lost in the branches")
        cards = [Card(amount(totals["cost"]), f"{first}, {load}"), second]
        if "exact_cost" in totals:
            cards.insert(1, Card(amount(totals["exact_cost"]), f"by the exact method, in place of {self.method}"))
            if replaced := self.hours[self.periods["status"] == "optimal"].sum():
                cards.append(Card(_hours(replaced), f"are the exact method's, as {self.method} has no usable answer"))
            if totals["violation"] > FEASIBLE:
                cards.append(Card(f"{figure(totals['violation'])} p.u.", f"the worst AC violation of {self.method}"))
        return cards

    def _verdict_cards(self, totals: dict[str, Any]) -> list[Card]:
        infeasible, cards = self.periods[self.periods["status"] == "infeasible"], []
        if len(infeasible):
            causes = infeasible.groupby("cause")["hours"].sum().sort_values(ascending=False)
            named = ", ".join(f"{_hours(hours)} by {cause}" for cause, hours in causes.items())
            cards.append(Card(_hours(totals["infeasible_hours"]), f"infeasible: {named}"))
            for name, (unit, what) in SHORTFALLS.items():
                amount = totals[f"{name}_{unit.lower()}h"]
                if amount > 0 or (np.isnan(amount) and name == "unserved"):
                    value = "unknown" if np.isnan(amount) else f"{figure(amount)} {unit}h"
                    cards.append(Card(value, f"{what}, in {_hours(infeasible['hours'][infeasible[name] != 0].sum())}"))
        if totals["failed_hours"]:
            cards.append(Card(_hours(totals["failed_hours"]), "without a verdict, and left out of every sum"))
        return cards or [Card("0 MWh", "unserved, in 0 infeasible hours")]

    def figures(self) -> dict[str, Figure]:
        from opfnet.studies.time_series_report import figures

        return figures(self)

    def sections(self) -> list[Section]:
        from opfnet.studies.time_series_report import sections

        return sections(self)

    @cached_property
    def _index(self) -> pd.Index:
        labels = self.scenarios.index
        return (pd.RangeIndex(len(self.hours)) if labels is None else pd.Index(labels)).rename("period")

    @cached_property
    def _ramps(self) -> tuple[Array, Array, Array]:
        return ramp_excess(self.case, self.scenarios, self.hours, self._tally.wide["pg"])

    def _wide(self, name: str, table: Table) -> pd.DataFrame:
        return pd.DataFrame(self._tally.wide[name], self._index, pd.Index(table.id, name=table.noun), copy=False)


def _hours(hours: float) -> str:
    return "– h" if np.isnan(hours) else f"{hours:,g} h"
