"""The result of every method, in the user's rows and units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import opfnet
from opfnet.grid.answers import ENGINES, Answers, Status
from opfnet.grid.batch import Batch, make_batch, shed_ratio
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import Network, network_of, sum_columns
from opfnet.grid.rows import interface_sums
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.support.drawing import Displayed, plot
from opfnet.support.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

STATUS_NAMES = np.array([status.name.lower() for status in Status])


def field(compute: Callable[[Any], Array]) -> Any:
    """A field that is converted on first use, and has a scenario axis exactly when scenarios were given."""

    @wraps(compute)
    def value(self: Solution) -> Any:
        values = compute(self)
        if self.scenarios is not None:
            return values
        return values[0] if values.ndim > 1 else values[0].item()

    return cached_property(value)


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Displayed):
    """Columns follow the rows of the case's tables. What a method does not give is NaN.

    An infeasible scenario shows the state in which the least load is lost, and has no cost and no prices.
    """

    case: Case
    scenarios: Scenarios | None
    method: str
    answers: Answers  #: the same in per unit, always with a scenario axis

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
        """$/h."""
        return np.where(self._solved, self.answers.cost, np.nan)

    @field
    def served_cost(self) -> Array:
        """$/h of the dispatch shown, with no charge for unserved load."""
        return self.answers.cost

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

    @field
    def vm(self) -> Array:
        """p.u.; NaN at a bus that is out of service or cut off from every generator."""
        return self._by_bus(self.answers.point.vm)

    @field
    def va(self) -> Array:
        """Degrees."""
        return np.degrees(self._by_bus(self.answers.point.va))

    @field
    def voltage(self) -> Array:
        """Complex, p.u."""
        return self._by_bus(self.answers.point.vm * np.exp(1j * self.answers.point.va))

    @field
    def price(self) -> Array:
        """$/MWh."""
        return self._priced(self._by_bus(self.answers.point.price[:, : self.case.n_bus])) / self.case.base_mva

    @field
    def price_q(self) -> Array:
        """$/MVArh."""
        return self._priced(self._by_bus(self.answers.point.price[:, self.case.n_bus :])) / self.case.base_mva

    @field
    def unserved(self) -> Array:
        """MW of each bus's demand that cannot be served."""
        lost = self.answers.shed * self.case.base_mva
        if (self.case.buses.fused_to < 0).all():
            return lost
        node = self._network.node
        demand = self.case.pd if self.scenarios is None or self.scenarios.pd is None else self.scenarios.pd
        demand = np.atleast_2d(np.maximum(demand + self.case.buses.pd_current, 0) * self.case.buses.in_service)
        total = sum_columns(demand, node, self.case.n_bus)
        return lost[:, node] * demand / np.maximum(total[:, node], 1e-300)

    @field
    def unserved_q(self) -> Array:
        """MVAr that go with it, at the power factor of the bus."""
        demand = np.hsplit(self.batch.load + self.batch.stranded, 2)
        return np.atleast_2d(self.unserved) * shed_ratio(*demand)[:, self._network.node]

    @field
    def surplus(self) -> Array:
        """MW that each bus cannot get rid of; negative where power is still missing with all its demand shed."""
        return 0.0 - self.answers.imbalance[:, : self.case.n_bus] * self.case.base_mva

    @field
    def surplus_q(self) -> Array:
        """MVAr that each bus cannot get rid of; negative where reactive power is missing."""
        return 0.0 - self.answers.imbalance[:, self.case.n_bus :] * self.case.base_mva

    @field
    def pg(self) -> Array:
        """MW; 0 for a unit that is off."""
        return self._quantities[:, : self.case.n_gen]

    @field
    def qg(self) -> Array:
        """MVAr."""
        return self._quantities[:, self.case.n_gen : 2 * self.case.n_gen]

    @field
    def dc_line_p(self) -> Array:
        """MW that each DC line takes from its from bus."""
        return 0.0 - self._dc_lines[:, 0]

    @field
    def dc_line_q_from(self) -> Array:
        """MVAr that each DC line injects at its from bus."""
        return self._dc_lines[:, 1]

    @field
    def dc_line_q_to(self) -> Array:
        return self._dc_lines[:, 2]

    @field
    def p_from(self) -> Array:
        """MW into each branch at its from end."""
        return self._flows[:, 0] * self.case.base_mva

    @field
    def p_to(self) -> Array:
        return self._flows[:, 1] * self.case.base_mva

    @field
    def q_from(self) -> Array:
        """MVAr into each branch at its from end."""
        return self._flows[:, 2] * self.case.base_mva

    @field
    def q_to(self) -> Array:
        return self._flows[:, 3] * self.case.base_mva

    @field
    def loading(self) -> Array:
        """Percent of each branch's rating, at the end where that is higher; 0 without a rating."""
        return 100 * self._end_loading.max(axis=1)

    @field
    def overload(self) -> Array:
        """MVA above each branch's rating in an infeasible scenario, where no shedding can bring it down."""
        rating = np.minimum(self.case.branches.rating_from, self.case.branches.rating_to)
        above = self._end_loading.max(axis=1) - 1
        is_broken = (above > 10 * FEASIBLE) & self.answers.is_infeasible()[:, None]
        return np.multiply(above, rating, out=np.zeros(above.shape), where=is_broken)

    @field
    def tap(self) -> Array:
        """The ratio of each branch: the case's, unless it was among the `controls`."""
        return self._setting(self.case.branches.tap, self._settings[0])

    @field
    def shift(self) -> Array:
        """Degrees; likewise."""
        return self._setting(self.case.branches.shift, np.degrees(self._settings[1]))

    @field
    def shunt_position(self) -> Array:
        """The steps that are on in each switched shunt; likewise."""
        position = np.repeat(self.case.shunts.position[None], len(self), axis=0)
        position[:, self._network.controls.bank] = self._settings[2]
        return position

    @field
    def interface_p(self) -> Array:
        """MW over each interface."""
        return self.answers.flow @ interface_sums(self.case).T * self.case.base_mva

    @field
    def interface_price(self) -> Array:
        """$/MWh for easing an interface's limit: positive for p_max, negative for p_min."""
        rows, duals = self._network.rows, np.zeros((len(self), len(self.case.interfaces)))
        duals[:, rows.element[rows.of("interfaces")]] = self.answers.point.row_dual[:, rows.of("interfaces")]
        return self._priced(duals) / self.case.base_mva

    @field
    def rating_price(self) -> Array:
        """$/h that one more MVA of each branch's rating would save."""
        return self._priced(self._rating_dual) / self.case.base_mva

    @field
    def angle_price(self) -> Array:
        """$/h that one more degree of each branch's angle range would save: positive at the top, else negative."""
        return np.radians(self._priced(self.answers.point.angle_dual))

    @field
    def vm_price(self) -> Array:
        """$/h for each p.u. by which a voltage limit is eased: positive for vm_max, negative for vm_min."""
        return self._priced(self._by_bus(self.answers.point.vm_dual))

    @field
    def pg_price(self) -> Array:
        """$/MWh for easing a unit's limit: positive for pg_max, negative for pg_min."""
        return self._priced(self._unit_duals[:, : self.case.n_gen]) / self.case.base_mva

    @field
    def qg_price(self) -> Array:
        """$/MVArh for easing a unit's limit: positive for qg_max, negative for qg_min."""
        return self._priced(self._unit_duals[:, self.case.n_gen : 2 * self.case.n_gen]) / self.case.base_mva

    @cached_property
    def summary(self) -> DataFrame:
        """A row for each scenario."""
        return _frames().summary(self)

    @cached_property
    def buses(self) -> DataFrame:
        """A row for each bus, under its id; with scenarios, under (scenario, id)."""
        return _frames().buses(self)

    @cached_property
    def generators(self) -> DataFrame:
        return _frames().generators(self)

    @cached_property
    def branches(self) -> DataFrame:
        return _frames().branches(self)

    @cached_property
    def interfaces(self) -> DataFrame:
        return _frames().interfaces(self)

    @cached_property
    def binding(self) -> DataFrame:
        """The limits that raise the cost or, in an infeasible scenario, the unserved load."""
        return _frames().binding(self)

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

    def __len__(self) -> int:
        return len(self.answers.status)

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

    @cached_property
    def batch(self) -> Batch:
        """The scenarios in per unit."""
        return make_batch(self.case, self.scenarios)

    @property
    def _network(self) -> Network:
        return network_of(self.case)

    @property
    def _solved(self) -> Array:
        return (self.answers.status != Status.FAILED) & (self.answers.status != Status.INFEASIBLE)

    @property
    def _flows(self) -> Array:
        return self.answers.flow.reshape(len(self), 4, self.case.n_branch)

    @property
    def _rating_dual(self) -> Array:
        return self.answers.point.rating_dual.reshape(len(self), 2, self.case.n_branch).sum(axis=1)

    @property
    def _end_loading(self) -> Array:
        network = self._network
        vm = np.where(network.limits_current, np.nan_to_num(self.answers.point.vm[:, network.ends], nan=1), 1)
        return np.hypot(self._flows[:, :2], np.nan_to_num(self._flows[:, 2:])) / (vm * network.rating)

    @cached_property
    def _quantities(self) -> Array:
        return self.answers.point.injection @ self._network.injections.dispatch.T * self.case.base_mva

    @property
    def _dc_lines(self) -> Array:
        return self._quantities[:, 2 * self.case.n_gen :].reshape(len(self), 3, len(self.case.dc_lines))

    @cached_property
    def _unit_duals(self) -> Array:
        """(n, n_quantity) what the price leaves after the marginal cost, where a quantity is at a limit."""
        injections, point, batch = self._network.injections, self.answers.point, self.batch
        powers = np.arange(1, batch.cost.shape[2])
        marginal = (batch.cost[:, :, 1:] * powers * point.injection[:, :, None] ** (powers - 1)).sum(axis=2)
        earned = point.price @ injections.supply - point.row_dual @ self._network.rows.of_injections
        profit = earned - marginal * self._solved[:, None]
        # Of a piecewise cost, only the segments in which the limits lie can tell of them.
        start, end = injections.split(np.array([[-np.inf], [np.inf]]).repeat(injections.dispatch.shape[0], axis=1))
        top, bottom = (start < batch.upper) & (batch.upper < end), (start < batch.lower) & (batch.lower < end)
        duals = np.where(top, np.maximum(profit, 0), 0) + np.where(bottom, np.minimum(profit, 0), 0)
        total = sum_columns(duals, injections.quantity, injections.dispatch.shape[0])
        running = (batch.lower != 0) | (batch.upper != 0)
        n_gen = self.case.n_gen
        total[:, : 2 * n_gen] *= np.tile(running[:, :n_gen] | running[:, n_gen : 2 * n_gen], 2)
        return total

    def _by_bus(self, values: Array) -> Array:
        """Spread values from nodes to the buses fused to them, and blank those of dead buses."""
        node = self._network.node
        only_demand = self.scenarios is None or self.scenarios.given().keys() <= {"pd", "qd"}
        reference = (make_batch(self.case) if only_demand else self.batch).reference
        return np.where((reference[:, node] >= 0) & self.case.buses.in_service, values[:, node], np.nan)

    @property
    def _settings(self) -> list[Array]:
        controls = self._network.controls  # rounding moves even what is held
        return controls.split(np.clip(self.answers.point.setting, controls.lower, controls.upper))

    def _setting(self, nominal: Array, chosen: Array) -> Array:
        values = np.tile(nominal, (len(self), 1))
        values[:, self._network.controls.branch] = chosen
        return values

    def _priced(self, values: Array) -> Array:
        return np.where(self._solved[:, None], values, np.nan)


def _frames() -> Any:
    from opfnet.results import frames

    return frames
