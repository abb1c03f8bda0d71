"""The fields of a solution that tell what demand and limits cost, and where the limits on sums stand."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from opfnet.grid.limit_tables import DIRECTIONS
from opfnet.grid.reserves import HEADROOM, fill_reserves
from opfnet.grid.rows import Sums, sums_of
from opfnet.grid.tables import Array
from opfnet.results.fields import field
from opfnet.results.state import State


class Prices(State):
    @field
    def price(self) -> Array:
        """$/MWh."""
        return self._priced(self._by_bus(self.answers.point.price[:, : self.case.n_bus])) / self.case.base_mva

    @field
    def price_q(self) -> Array:
        """$/MVArh."""
        return self._priced(self._by_bus(self.answers.point.price[:, self.case.n_bus :])) / self.case.base_mva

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
        """$/MWh for easing a unit's limit: positive for pg_max, negative for pg_min. If both bind, the dearer."""
        top, bottom = self._pg_duals
        return self._priced(np.where(top >= -bottom, top, bottom)) / self.case.base_mva

    @field
    def qg_price(self) -> Array:
        """$/MVArh for easing a unit's limit: positive for qg_max, negative for qg_min."""
        return self._priced(self._unit_duals[:, self.case.n_gen : 2 * self.case.n_gen]) / self.case.base_mva

    @field
    def interface_p(self) -> Array:
        """MW over each interface."""
        return self._sum("interfaces")

    @field
    def interface_price(self) -> Array:
        """$/MWh for easing an interface's limit: positive for p_max, negative for p_min."""
        return self._priced(self._sum_duals("interfaces"))

    @field
    def emissions(self) -> Array:
        """t/h of each unit."""
        return self._quantities[:, : self.case.n_gen] * self.case.generators.emission_rate

    @field
    def emission_total(self) -> Array:
        """t/h under each emission cap."""
        return self._sum("emission_caps")

    @field
    def emission_price(self) -> Array:
        """$/t that easing each cap would save."""
        return self._priced(self._sum_duals("emission_caps"))

    @field
    def constraint_value(self) -> Array:
        """The sum that each constraint limits."""
        return self._sum("constraints")

    @field
    def constraint_price(self) -> Array:
        """$/h for each unit by which a constraint is eased: positive for upper, negative for lower."""
        return self._priced(self._sum_duals("constraints"))

    @field
    def reserve_up(self) -> Array:
        """MW that each unit holds: its headroom, up to reserve_up_max. One that charges holds only what is bought."""
        return self._held[0]

    @field
    def reserve_down(self) -> Array:
        return self._held[1]

    @field
    def reserve_held(self) -> Array:
        """MW that the units of each requirement hold."""
        return self._sum("reserves")

    @field
    def reserve_price(self) -> Array:
        """$/h that one more MW of each requirement would cost."""
        return self._priced(0.0 - self._sum_duals("reserves"))

    @field
    def reserve_cost(self) -> Array:
        """$/h of the cost that the units charge for their reserves."""
        return self._bought @ self._network.injections.holders.price

    def _sums(self, table: str) -> Sums:
        return sums_of(self.case, self._network.injections, table)

    def _sum(self, table: str) -> Array:
        """(n, rows of the table) in its own unit, in service or not."""
        if table == "reserves":
            up, down = (held @ self.case.reserves.sums(self.case.n_gen).T for held in self._held)
            return np.where(self.case.reserves.direction == "up", up, down)
        sums, answers = self._sums(table), self.answers
        return (answers.point.injection @ sums.of_injections.T + answers.flow @ sums.of_flows.T) * self.case.base_mva

    def _sum_duals(self, table: str) -> Array:
        """Likewise, for each of that unit."""
        rows, size = self._network.rows, self._sums(table).size
        duals = np.zeros((len(self), len(size)))
        duals[:, rows.element[rows.of(table)]] = self.answers.point.row_dual[:, rows.of(table)]
        return duals / (size * self.case.base_mva)

    @cached_property
    def _bought(self) -> Array:
        """(n, n_holder) p.u. Where the method did not weigh the reserves, as in a power flow, the cheapest."""
        network, point = self._network, self.answers.point
        bought = point.injection[:, network.injections.reserves].copy()
        unweighed = np.flatnonzero(~self._solved | np.isnan(point.row_dual).any(axis=1))
        if bought.size and len(unweighed):
            injection = point.injection[unweighed]
            fill_reserves(network, self.batch.take(unweighed), injection)
            bought[unweighed] = injection[:, network.injections.reserves]
        return bought

    @cached_property
    def _held(self) -> list[Array]:
        """(n, n_gen) MW in each direction."""
        injections, units, base, held = self._network.injections, self.case.generators, self.case.base_mva, []
        holders = injections.holders
        low, pg, high = (
            injections.totals(values)[:, : len(units)] * base
            for values in (self._unit_limits[0], self.answers.point.injection, self._unit_limits[1])
        )
        for direction, sign, room in zip(DIRECTIONS, (1, -1), (high - pg, pg - low), strict=True):
            bought = np.zeros(pg.shape)
            bought[:, holders.unit[holders.sign == sign]] = self._bought[:, holders.sign == sign] * base
            charges = getattr(units, f"reserve_{direction}_cost") > 0
            held.append(np.where(charges, bought, np.clip(room, 0, getattr(units, f"reserve_{direction}_max"))))
        return held

    @property
    def _unit_limits(self) -> tuple[Array, Array]:
        """The lower and upper limits of the injections."""
        return self.batch.lower, self.batch.upper

    @property
    def _rating_dual(self) -> Array:
        return self.answers.point.rating_dual.reshape(len(self), 2, self.case.n_branch).sum(axis=1)

    @property
    def _pg_duals(self) -> tuple[Array, Array]:
        """(n, n_gen) of pg_max, and of pg_min with its sign. A limit also bounds the unit's reserve."""
        rows, duals = self._network.rows, self._unit_duals[:, : self.case.n_gen]
        holders, top, bottom = self._network.injections.holders, np.maximum(duals, 0), np.minimum(duals, 0)
        shared = self.answers.point.row_dual[:, rows.of(HEADROOM)]
        for side, at in ((top, holders.sign > 0), (bottom, holders.sign < 0)):
            side[:, holders.unit[at]] += shared[:, at]
        return top, bottom

    @property
    def _profit(self) -> Array:
        """(n, n_injection) what the prices leave after the marginal cost."""
        network, point, cost = self._network, self.answers.point, self.batch.cost
        powers = np.arange(1, cost.shape[2])
        marginal = (cost[:, :, 1:] * powers * point.injection[:, :, None] ** (powers - 1)).sum(axis=2)
        earned = point.price @ network.injections.supply - point.row_dual @ network.rows.of_injections
        return earned - marginal * self._solved[:, None]

    @property
    def _outermost(self) -> tuple[Array, Array]:
        """Which injections hold the top, and the bottom, of their quantity: of a piecewise cost, one segment each."""
        injections, batch = self._network.injections, self.batch
        start, end = injections.split(np.array([[-np.inf], [np.inf]]).repeat(injections.dispatch.shape[0], axis=1))
        return (start < batch.upper) & (batch.upper < end), (start < batch.lower) & (batch.lower < end)

    @cached_property
    def _unit_duals(self) -> Array:
        """(n, n_quantity) the profit of each quantity that is at a limit."""
        injections, batch, profit, (top, bottom) = self._network.injections, self.batch, self._profit, self._outermost
        duals = np.where(top, np.maximum(profit, 0), 0) + np.where(bottom, np.minimum(profit, 0), 0)
        total = injections.totals(duals)
        running = injections.totals(np.abs(batch.lower) + np.abs(batch.upper)) > 0
        n_gen = self.case.n_gen
        total[:, : 2 * n_gen] *= np.tile(running[:, :n_gen] | running[:, n_gen : 2 * n_gen], 2)
        return total
