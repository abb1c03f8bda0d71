"""A dispatch for each hour of a year: cost, prices, congestion, curtailment and unserved load."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.grid.answers import Answers
from opfnet.grid.case import Case
from opfnet.grid.controls import with_controls
from opfnet.grid.network import network_of
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array, Table
from opfnet.methods.registry import METHODS, require_method
from opfnet.report.changes import Side
from opfnet.report.document import Card, Section
from opfnet.results.solution import Solution
from opfnet.run.dispatching import WithStorage
from opfnet.run.starting import require_model
from opfnet.studies.accounts import Accounts
from opfnet.studies.labels import labelled
from opfnet.studies.limits import Assumed, with_limits, within
from opfnet.studies.linking import profile, with_storage
from opfnet.studies.periods import Plan, plan_dispatch
from opfnet.studies.profiles import combine, step_hours
from opfnet.studies.study import Study
from opfnet.studies.tally import Tally
from opfnet.studies.time_series_cards import COMPARED, cards
from opfnet.studies.time_series_tables import absent_tables
from opfnet.support.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from opfnet.studies.commitment import Commitment

TABLES = (
    "periods", "buses", "generators", "branches", "prices", "dispatch", "loading",
    "storage", "stored", "charge", "discharge", "areas", "fuels",
)  # fmt: skip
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
    during: Any = None,
    commit: bool | Mapping[str, Any] = False,
    linked: bool = True,
    window: float | None = None,
    look_ahead: float | None = None,
    saving: bool = False,
    controls: Any = None,
    decimal: str | None = None,
    sep: str | None = None,
    unit: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> TimeSeries:
    """Dispatch the rows of a profile, linked by whatever storage and ramps the case has.

    loads: Scenarios, the path of a scenario table, or a DataFrame of MW with bus ids or names as columns.
    availability: the same for the power that renewable units can give, with generators as columns.
    per_unit: whether that is a share of each unit's pg_max, and not MW.
    renewables: the units whose unused power is curtailment. By default, those whose pg_max the input changes.
    hours: how long a row lasts, or a weight for each row. By default it follows from the timestamps, else it is 1.
    during: the part of the profile to study: "2020-07-06/2020-07-12", a pair of times, or a slice of rows.
    commit: first choose which units run. A mapping gives its `gap`, `must_run`, `window`, `look_ahead` or `time_limit`.
    linked: False dispatches each row on its own. Storage is then idle, and broken ramps are only counted.
    window, look_ahead: the hours that are kept of each linked problem, and those that it sees beyond them.
    saving: have `totals` give the `saving` of the storage too, which takes a second dispatch.
    controls: what the solves set besides the dispatch, as for `solve`.
    decimal, sep, unit, encoding: how the tables are spelled, as for `read_scenarios`.
    options: those of `solve`, such as `method`, `model`, `workers` and `progress`.
    """
    for name in options.keys() & {"out", "format"}:
        raise InputError(f"{name}: expected none, as a study is written by its save(folder, format)")
    method = require_method(options.get("method", "ac")).name
    stated = {"decimal": decimal, "sep": sep, "unit": unit, "encoding": encoding}
    reading = {name: value for name, value in stated.items() if value is not None}
    scenarios, rows = combine(require_case(case), loads, availability, per_unit, renewables, during, **reading)
    # The study keeps its scenarios, and the caller may go on to fill the same arrays with others.
    scenarios, lengths = _with_free_renewables(case, scenarios, rows).copy(), step_hours(hours, scenarios)
    limited, assumed = with_limits(case)
    if limited is not case and options.get("model") is not None:
        require_model(options["model"], case)
        options["model"] = replace(options["model"], case=limited)
    limited, scenarios = with_controls(limited, controls), within(limited, case, scenarios)
    plan, commitment = plan_dispatch(limited, scenarios, lengths, rows, linked, window, look_ahead, options), None
    if commit or isinstance(commit, Mapping):
        from opfnet.studies.commitment import commit_units

        commitment = commit_units(plan.case, plan.scenarios, lengths, commit, options.get("progress"))
        plan = plan_dispatch(limited, commitment.scenarios, lengths, rows, linked, window, look_ahead, options)
    tally = plan.run(_solution_bytes(limited, len(scenarios)) <= KEPT)
    return TimeSeries(limited, plan.scenarios, method, lengths, rows, assumed, commitment, tally, plan, bool(saving))


def _with_free_renewables(case: Case, scenarios: Scenarios, rows: Array) -> Scenarios:
    """The least losses count every unit's MW alike, and would curtail wind and sun to spare a line."""
    if case.objective != "losses" or not len(rows):
        return scenarios
    weights, own = np.array(profile(case, scenarios, "cost_linear")), case.generators.cost[rows, 1]
    weights[:, rows] = np.where((weights[:, rows] == own).all(axis=0), 0, weights[:, rows])
    return replace(scenarios, cost_linear=weights)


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
    commitment: Commitment | None  #: the units that run, if the study chose them
    _tally: Tally
    _plan: Plan
    _states_saving: bool

    @property
    def links(self) -> list[str]:
        """Which of "storage" and "ramps" join the periods."""
        return self._plan.linking.kinds

    @cached_property
    def solution(self) -> Solution:
        """Every period's whole state. A large one was not kept, and is solved again.

        What storage takes and gives is a part of its demand, unless a generator stands for that storage.
        """
        if (size := _solution_bytes(self.case, len(self.hours))) > LARGEST:
            raise InputError(
                f"solution: that of all {len(self.hours):,} periods would take {size / 1e9:,.1f} GB, and the limit is "
                f"{LARGEST / 1e9:g}. Solve some with opfnet.solve(study.case, study.scenarios[:24]), or all with out="
            )
        answers = self._tally.answers or self._plan.run(True).answers
        assert answers is not None
        stored, stores = self._accounts.stored, np.arange(len(self.case.storage))
        loaded = with_storage(self.case, self.scenarios, stores, stored.discharge - stored.charge, stored.q)
        if not (stored.discharge.any() or stored.charge.any() or stored.q.any()) or loaded is self.scenarios:
            return Solution(self._plan.case, loaded, self.method, answers)
        return WithStorage(self._plan.case, loaded, self.method, answers, self.scenarios)

    @cached_property
    def periods(self) -> pd.DataFrame:
        """A row for each row of the input. Powers are in MW, `cost` in the case's `cost_unit` and prices in $/MWh."""
        periods = pd.DataFrame(self._tally.columns, self._index)
        periods.insert(0, "hours", self.hours)
        periods.insert(periods.columns.get_loc("cause"), "ramp_excess", self._accounts.ramps[0])
        if len(self.case.storage):
            for k, name in enumerate(("charge", "discharge", "stored"), periods.columns.get_loc("losses")):
                periods.insert(k, name, getattr(self._accounts.stored, name).sum(axis=1))
        return periods.assign(**self.commitment.period_columns()) if self.commitment else periods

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
        return labelled(self.case.generators, self._accounts.units)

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

    @cached_property
    def storage(self) -> pd.DataFrame:
        """`earnings` are what a store gives less what it takes, at the prices of its bus."""
        return self._accounts.stores.frame()

    @cached_property
    def areas(self) -> pd.DataFrame:
        return self._accounts.areas.frame()

    @cached_property
    def fuels(self) -> pd.DataFrame:
        return self._accounts.fuels.frame()

    @property
    def stored(self) -> pd.DataFrame:
        """MWh at the end of each period, with a column for each storage unit."""
        return self._wide(self._accounts.stored.stored, self.case.storage)

    @property
    def charge(self) -> pd.DataFrame:
        """MW from the grid, likewise."""
        return self._wide(self._accounts.stored.charge, self.case.storage)

    @property
    def discharge(self) -> pd.DataFrame:
        """MW into the grid."""
        return self._wide(self._accounts.stored.discharge, self.case.storage)

    @property
    def storage_q(self) -> pd.DataFrame:
        """MVAr into the grid. Where a generator stands for the store, it gives them, and these are 0."""
        return self._wide(self._accounts.stored.q, self.case.storage)

    @property
    def saving(self) -> float:
        """How much higher the cost is without the storage. The first use dispatches the periods again."""
        return self._accounts.without_storage["cost"]

    @property
    def served_by_storage(self) -> float:
        """MWh more that are unserved without it."""
        return self._accounts.without_storage["unserved"]

    @property
    def prices(self) -> pd.DataFrame:
        """$/MWh, with a column for each bus."""
        return self._wide(self._tally.wide["price"], self.case.buses)

    @property
    def dispatch(self) -> pd.DataFrame:
        """MW, with a column for each generator."""
        return self._wide(self._tally.wide["pg"], self.case.generators)

    @property
    def loading(self) -> pd.DataFrame:
        """Percent of the rating, with a column for each branch."""
        return self._wide(self._tally.wide["loading"], self.case.branches)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {name: getattr(self, name) for name in TABLES if name not in absent_tables(self.case)}
        return tables | {"commitment": self.commitment.running} if self.commitment else tables

    def totals(self) -> dict[str, Any]:
        totals = self._accounts.totals(self.method)
        if self._states_saving and len(self.case.storage):
            totals |= {"storage_saving": self.saving, "served_by_storage_mwh": self.served_by_storage}
        return totals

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
        how = self._plan.description or f"Each is dispatched on its own, by {kind}."
        how += f" {self.commitment.description}" if self.commitment else ""
        return (
            f"{len(labels):,} periods, from {labels[0]} to {labels[-1]}. {how} "
            "Where load cannot be served, the cost is that of serving the rest, and there are no prices."
        ) + (losses if self.case.objective == "losses" else "")

    _COMPARED = COMPARED

    def _side(self) -> Side:
        caveat = "not every period is served, and what is not served costs nothing in the sums"
        return super()._side()._replace(caveat=caveat * (not self.solved))

    @property
    def _grid(self) -> Case:
        return self.case

    def highlights(self) -> list[Card]:
        return cards(self)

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
    def _accounts(self) -> Accounts:
        return Accounts(self.case, self._plan, self._tally, self.commitment)

    def _wide(self, values: Array, table: Table) -> pd.DataFrame:
        return pd.DataFrame(values, self._index, pd.Index(table.id, name=table.noun), copy=False)
