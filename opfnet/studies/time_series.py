"""A dispatch for each hour of a year: cost, prices, congestion, curtailment and unserved load."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.errors import InputError
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.frames import AT_RATING, NEAR, scenario_index
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import nominal
from opfnet.grid.solution import Solution
from opfnet.grid.tables import Array, Table
from opfnet.report.document import Card, Section, figure, money
from opfnet.solving import solve
from opfnet.studies.profiles import combine, step_hours
from opfnet.studies.reasons import explain
from opfnet.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def time_series(
    case: Case,
    loads: Any = None,
    *,
    availability: Any = None,
    per_unit: bool | None = None,
    renewables: Any = None,
    hours: Any = None,
    **options: Any,
) -> TimeSeries:
    """Dispatch each row of a profile on its own.

    loads: Scenarios, the path of a scenario table, or a DataFrame of MW with bus ids as columns.
    availability: the same for the power that renewable units can give, with generator ids as columns.
    per_unit: whether that is a share of each unit's pg_max, and not MW.
    renewables: ids of the units whose unused power is curtailment. By default, those whose pg_max the input changes.
    hours: how long a row lasts, or a weight for each row. By default it follows from the timestamps, else it is 1.
    options: those of `solve`, such as `method`, `model`, `workers` and `progress`.
    """
    if "out" in options:
        raise InputError("out: expected none, as a study is written by its save(folder)")
    scenarios, rows = combine(require_case(case), loads, availability, per_unit, renewables)
    lengths = step_hours(hours, scenarios)
    return TimeSeries(solve(case, scenarios, **options), lengths, rows)


@dataclass(frozen=True, eq=False, repr=False)
class TimeSeries(Study):
    """Sums and means are weighted by `hours`. They leave out rows that failed, and prices those that are infeasible."""

    solution: Solution
    hours: Array  #: (n,) how long each row lasts
    renewable_rows: Array

    @cached_property
    def periods(self) -> pd.DataFrame:
        """A row for each row of the input. Powers are in MW, `cost` in $/h and prices in $/MWh."""
        solution, load = self.solution, self._input("pd") * self.solution.case.buses.in_service
        weights = np.where(np.isnan(solution.price), 0, np.maximum(load, 0))
        columns = {
            "hours": self.hours,
            "status": solution.status,
            "cost": np.where(self._decided, solution.served_cost, np.nan),
            "load": load.sum(axis=1),
            "generation": solution.pg.sum(axis=1),
            "losses": (solution.p_from + solution.p_to).sum(axis=1),
            "price": _ratio((np.nan_to_num(solution.price) * weights).sum(axis=1), weights.sum(axis=1)),
            "price_min": np.fmin.reduce(solution.price, axis=1),
            "price_max": np.fmax.reduce(solution.price, axis=1),
            "congested_branches": self._congested.sum(axis=1),
            "available": self._available.sum(axis=1),
            "curtailed": self._curtailed.sum(axis=1),
            "unserved": solution.unserved.sum(axis=1),
            "surplus": np.maximum(solution.surplus, 0).sum(axis=1),
        }
        return pd.DataFrame(columns).join(explain(solution)).set_index(self._index)

    @cached_property
    def buses(self) -> pd.DataFrame:
        solution = self.solution
        columns = {
            "demand_mwh": self._sum(self._input("pd") * solution.case.buses.in_service),
            "price_mean": self._mean(solution.price),
            "price_min": np.fmin.reduce(solution.price),
            "price_max": np.fmax.reduce(solution.price),
            "vm_min": np.fmin.reduce(solution.vm),
            "vm_max": np.fmax.reduce(solution.vm),
            "unserved_mwh": self._sum(solution.unserved),
            "unserved_hours": self._sum(solution.unserved > FEASIBLE * solution.case.base_mva),
        }
        return _by_id(solution.case.buses, columns)

    @cached_property
    def generators(self) -> pd.DataFrame:
        solution, case, units = self.solution, self.solution.case, self.solution.case.generators
        available, curtailed = np.full((2, case.n_gen), np.nan)
        available[self.renewable_rows] = self._sum(self._available)
        curtailed[self.renewable_rows] = self._sum(self._curtailed)
        columns = {
            "bus": case.buses.id[units.bus],
            "energy_mwh": self._sum(solution.pg),
            "capacity_factor": _ratio(self._mean(solution.pg), units.pg_max),
            "revenue": self._sum(solution.pg * solution.price[:, units.bus]),
            "available_mwh": available,
            "curtailed_mwh": curtailed,
        }
        return _by_id(units, columns)

    @cached_property
    def branches(self) -> pd.DataFrame:
        """`rating_value` is the $ that one more MVA would have saved in all."""
        solution, case = self.solution, self.solution.case
        columns = {end: case.buses.id[getattr(case.branches, end)] for end in ("bus_from", "bus_to")} | {
            "congested_hours": self._sum(self._congested),
            "loading_mean": self._mean(solution.loading),
            "loading_max": np.fmax.reduce(solution.loading),
            "rating_value": self._sum(solution.rating_price),
        }
        return _by_id(case.branches, columns)

    @property
    def prices(self) -> pd.DataFrame:
        """$/MWh, with a column for each bus."""
        return self._wide(self.solution.price, self.solution.case.buses)

    @property
    def dispatch(self) -> pd.DataFrame:
        """MW, with a column for each generator."""
        return self._wide(self.solution.pg, self.solution.case.generators)

    @property
    def loading(self) -> pd.DataFrame:
        """Percent of the rating, with a column for each branch."""
        return self._wide(self.solution.loading, self.solution.case.branches)

    def tables(self) -> dict[str, pd.DataFrame]:
        names = ("periods", "buses", "generators", "branches", "prices", "dispatch", "loading")
        return {name: getattr(self, name) for name in names}

    def totals(self) -> dict[str, Any]:
        periods, status = self.periods, self.solution.status
        sums = {name: self._sum(periods[[name]].to_numpy())[0] for name in periods.select_dtypes(float)}
        priced = self.hours * periods["load"].where(periods["price"].notna())
        return {
            "case": self.solution.case.name,
            "method": self.solution.method,
            "periods": len(periods),
            "hours": self.hours.sum(),
            "cost": sums["cost"],
            "price": _ratio((priced * periods["price"]).sum(), priced.sum()).item(),
            **{f"{name}_mwh": sums[name] for name in ("load", "losses", "available", "curtailed", "unserved")},
            "congested_hours": self.hours[self._congested.any(axis=1)].sum(),
            "infeasible_hours": self.hours[status == "infeasible"].sum(),
            "failed_hours": self.hours[status == "failed"].sum(),
        }

    @property
    def solved(self) -> bool:
        return bool(self.solution.solved.all())

    @property
    def title(self) -> str:
        return f"{self.solution.case.name}: dispatch over {self.hours.sum():,g} h"

    @property
    def description(self) -> str:
        labels, method = self._index, self.solution.method
        kind = (
            "its verified local AC optimum" if method in ("ac", "ipopt") else f"the method {method}, which is not exact"
        )
        return (
            f"{len(labels):,} periods, from {labels[0]} to {labels[-1]}. Each is dispatched on its own, by {kind}. "
            "Where load cannot be served, the cost is that of serving the rest, and there are no prices."
        )

    def highlights(self) -> list[Card]:
        totals = self.totals()
        cards = [
            Card(money(totals["cost"]), f"cost, for {figure(totals['load_mwh'])} MWh of load"),
            Card(f"{figure(totals['price'])} $/MWh", "mean price, weighted by load"),
            Card(f"{totals['congested_hours']:,g} h", "with a branch at its limit"),
        ]
        if totals["available_mwh"] > 0:
            share = totals["curtailed_mwh"] / totals["available_mwh"]
            cards.append(Card(f"{figure(totals['curtailed_mwh'])} MWh", f"curtailed: {share:.1%} of renewable energy"))
        infeasible = f"{totals['infeasible_hours']:,g} infeasible hours"
        cards.append(Card(f"{figure(totals['unserved_mwh'])} MWh", f"unserved, in {infeasible}"))
        if totals["failed_hours"]:
            cards.append(Card(f"{totals['failed_hours']:,g} h", "without a verdict, and left out of every sum"))
        return cards

    def figures(self) -> dict[str, Figure]:
        from opfnet.studies.time_series_report import figures

        return figures(self)

    def sections(self) -> list[Section]:
        from opfnet.studies.time_series_report import sections

        return sections(self)

    @cached_property
    def _index(self) -> pd.Index:
        return scenario_index(self.solution).rename("period")

    @cached_property
    def _decided(self) -> Array:
        return self.solution.status != "failed"

    @cached_property
    def _congested(self) -> Array:
        """(n, n_branch) at the rating or at an angle limit."""
        solution, branches = self.solution, self.solution.case.branches
        angle = solution.va[:, branches.bus_from] - solution.va[:, branches.bus_to]
        room = np.minimum(branches.angle_max - angle, angle - branches.angle_min)
        return (solution.loading >= AT_RATING) | ((room < np.degrees(NEAR)) & self._input("branch_on"))

    @cached_property
    def _available(self) -> Array:
        case, rows = self.solution.case, self.renewable_rows
        on = self._input("generator_on")[:, rows] & case.buses.in_service[case.generators.bus[rows]]
        return np.where(on, self._input("pg_max")[:, rows], 0.0)

    @cached_property
    def _curtailed(self) -> Array:
        unused = self._available - self.solution.pg[:, self.renewable_rows]
        # An interior point stops a hair short of a limit.
        return np.where(unused < 10 * FEASIBLE * self.solution.case.base_mva, 0.0, unused)

    def _input(self, name: str) -> Array:
        given = getattr(self.solution.scenarios, name)
        values = nominal(self.solution.case, name) if given is None else given
        return np.broadcast_to(values, (len(self.solution), values.shape[-1]))

    def _sum(self, values: Array) -> Array:
        """Over time, and NaN for a column that has no value at all."""
        known = ~np.isnan(values) & self._decided[:, None]
        return np.where(known.any(axis=0), self.hours @ np.where(known, values, 0), np.nan)

    def _mean(self, values: Array) -> Array:
        return _ratio(self._sum(values), self._sum(~np.isnan(values)))

    def _wide(self, values: Array, table: Table) -> pd.DataFrame:
        return pd.DataFrame(values, self._index, pd.Index(table.id, name=table.noun))


def _by_id(table: Table, columns: dict[str, Array]) -> pd.DataFrame:
    return pd.DataFrame(columns, index=pd.Index(table.id, name=table.noun))


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom > 0)
