"""The result of every method, in the user's rows and units: its verdict, its tables, and its files."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import opfnet
from opfnet.grid.answers import ENGINES, Status
from opfnet.grid.tables import Array
from opfnet.results.fields import field
from opfnet.results.prices import Prices
from opfnet.support.drawing import Displayed, compare, page, plot
from opfnet.support.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from opfnet.report.changes import Changes

STATUS_NAMES = np.array([status.name.lower() for status in Status])


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Prices, Displayed):
    """Columns follow the rows of the case's tables. What a method does not give is NaN.

    An infeasible scenario shows the state in which the least load is lost, and has no cost and no prices.
    `State` has the fields of the grid's state, and `Prices` those of prices and limits.
    """

    @field
    def status(self) -> Array:
        """ "optimal", "approximate", "bound", "infeasible" or "failed"; a power flow is "converged"."""
        return STATUS_NAMES[self.answers.status]

    @field
    def solved(self) -> Array:
        """Neither infeasible nor failed."""
        return self._solved

    @field
    def reason(self) -> Array:
        """Why a scenario is infeasible or failed, in a sentence or two; else empty."""
        from opfnet.results.reasons import explain

        return explain(self)["reason"].to_numpy(str)

    @field
    def cost(self) -> Array:
        """$/h, with any `penalty` and `reserve_cost`."""
        return np.where(self._solved, self.answers.cost, np.nan)

    @field
    def served_cost(self) -> Array:
        """$/h of the dispatch shown, with no charge for unserved load."""
        return self.answers.cost

    @field
    def continuous_cost(self) -> Array:
        """$/h if the controls could stand between their steps; NaN where none has steps."""
        return self.answers.continuous_cost

    @field
    def bound(self) -> Array:
        """$/h that no AC solution betters, from `certify=True`."""
        return np.where(np.isfinite(self.answers.bound), self.answers.bound, np.nan)

    @field
    def gap(self) -> Array:
        """The share of `cost` by which `bound` lies below it."""
        cost, bound = np.atleast_1d(self.cost), np.atleast_1d(self.bound)
        return (cost - bound) / np.where(cost == 0, 1, np.abs(cost))

    @field
    def proved(self) -> Array:
        """Whether `certify=True` showed that the scenario has no AC solution at all."""
        return self.answers.bound == np.inf

    @field
    def violation(self) -> Array:
        """The worst broken AC balance or limit, p.u."""
        return self.answers.violation

    @field
    def iterations(self) -> Array:
        return self.answers.iterations

    @field
    def engine(self) -> Array:
        """What gave the answer: "block", "ipopt", "clarabel" ..."""
        return np.array(ENGINES)[self.answers.engine]

    @field
    def time(self) -> Array:
        """Seconds on one core, without the set-up of the case. Scenarios that are solved together share their time."""
        return self.answers.time

    @field
    def extrapolating(self) -> Array:
        """A model was used on a scenario unlike its training data."""
        return self.answers.extrapolating

    @cached_property
    def summary(self) -> DataFrame:
        """A row for each scenario."""
        return _frames().summary(self)

    @cached_property
    def buses(self) -> DataFrame:
        """A row for each bus, under its id; with scenarios, under (scenario, id)."""
        return _frames().frame(self, "buses")

    @cached_property
    def generators(self) -> DataFrame:
        return _frames().frame(self, "generators")

    @cached_property
    def branches(self) -> DataFrame:
        return _frames().frame(self, "branches")

    @cached_property
    def interfaces(self) -> DataFrame:
        return _frames().frame(self, "interfaces")

    @cached_property
    def emission_caps(self) -> DataFrame:
        return _frames().frame(self, "emission_caps")

    @cached_property
    def constraints(self) -> DataFrame:
        return _frames().frame(self, "constraints")

    @cached_property
    def reserves(self) -> DataFrame:
        return _frames().frame(self, "reserves")

    @cached_property
    def shunts(self) -> DataFrame:
        return _frames().frame(self, "shunts")

    @cached_property
    def binding(self) -> DataFrame:
        """The limits that raise the cost or, in an infeasible scenario, the unserved load."""
        from opfnet.results.binding import binding

        return binding(self)

    def sensitivity(self, of: str, to: str = "pd", **options: Any) -> Any:
        """The derivative of a field of this optimum in a demand, a cost or a limit."""
        from opfnet.results.sensitivities import sensitivity

        return sensitivity(self, of, to, **options)

    def price_parts(self, **options: Any) -> Any:
        """Each bus's price as energy, losses and congestion."""
        from opfnet.results.sensitivities import price_parts

        return price_parts(self, **options)

    def marginal_emissions(self, **options: Any) -> Any:
        """t/MWh that more demand at each bus would cause."""
        from opfnet.results.sensitivities import marginal_emissions

        return marginal_emissions(self, **options)

    def to_csv(self, directory: PathLike) -> list[Path]:
        """Write the tables above into a folder, a file each."""
        return opfnet.write_results(self, directory, "csv")

    def to_parquet(self, directory: PathLike) -> list[Path]:
        return opfnet.write_results(self, directory, "parquet")

    def plot(
        self, scenario: Any = None, *, colour: str | None = None, positions: Any = None, ax: Axes | None = None
    ) -> Figure:
        """The network, coloured by price and loading. If nothing was solved, it shows where load is lost.

        scenario: a position or a label. By default, the mean price and the highest loading of the solved scenarios.
        colour: another field for the buses: "price_q", "vm", "va" or "unserved".
        positions: x and y by bus id. By default they follow the topology.
        """
        return plot(self, scenario=scenario, colour=colour, positions=positions, ax=ax)

    def to_html(self, path: PathLike | None = None) -> str:
        """Return a report with maps and tables.

        path: a file to write it to.
        """
        return page(self, path)

    def compare(self, before: Solution) -> Changes:
        """What changed, in the totals and for each element by its id.

        before: another solution of the same grid. Each has one scenario.
        """
        return compare(self, before)

    def __getitem__(self, rows: Any) -> Solution:
        """The scenarios at a position, slice, list of positions or mask. The scenario axis stays."""
        if self.scenarios is None:
            raise TypeError("this solution has no scenarios to choose from")
        rows = np.atleast_1d(np.arange(len(self))[rows])
        return replace(self, scenarios=self.scenarios[rows], answers=self.answers.take(rows))

    def __repr__(self) -> str:
        if self.scenarios is None:
            unit = self.case.cost_unit
            return f"<Solution of {self.case.name} by {self.method}: {self.status}, {self.cost:.2f} {unit}>"
        counts = ", ".join(f"{n} {name}" for name, n in zip(*np.unique(self.status, return_counts=True), strict=True))
        return f"<Solution of {self.case.name} by {self.method}: {counts}>"


def _frames() -> Any:
    from opfnet.results import frames

    return frames
