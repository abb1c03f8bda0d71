"""The fields of a solution that tell the state of the grid: voltages, dispatch, flows, settings and shortfalls."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from opfnet.grid.batch import shed_ratio
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import sum_columns
from opfnet.grid.tables import Array
from opfnet.results.fields import Fields, field

BROKEN = 10 * FEASIBLE  #: p.u., or the share of a rating; a limit is not passed by less


class State(Fields):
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
        """MVA above each soft rating; in an infeasible scenario also above a hard one that no shedding can keep."""
        may_pass = self.answers.is_infeasible()[:, None] | np.isfinite(self._network.overload_penalty)
        return np.where(may_pass, self._beyond_rating(BROKEN), 0) * self.case.base_mva

    @field
    def vm_excess(self) -> Array:
        """p.u. by which each voltage lies above or below its range, where that is soft."""
        beyond = self._beyond_range
        return self._by_bus(np.where(np.isfinite(self._network.voltage_penalty) & (beyond > BROKEN), beyond, 0))

    @field
    def penalty(self) -> Array:
        """$/h of the cost that are charges for passing soft limits."""
        network, total = self._network, np.zeros(len(self))
        if (soft := np.isfinite(network.overload_penalty)).any():
            total += self._beyond_rating(0)[:, soft] @ network.overload_penalty[soft]
        if (soft := np.isfinite(network.voltage_penalty)).any():
            total += np.nan_to_num(self._by_bus(self._beyond_range)[:, soft]) @ network.voltage_penalty[soft]
        return np.where(np.isnan(self.answers.flow).all(axis=1), np.nan, total)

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

    @property
    def _flows(self) -> Array:
        return self.answers.flow.reshape(len(self), 4, self.case.n_branch)

    @property
    def _rating(self) -> Array:
        """(n or 1, 2, n_branch) p.u. at the from and the to ends."""
        rating = self._batch_for("rating").rating
        return rating.reshape(len(rating), 2, self.case.n_branch)

    @property
    def _end_loading(self) -> Array:
        network, rating = self._network, self._rating
        if network.limits_current.any():
            vm = np.nan_to_num(self.answers.point.vm[:, network.ends], nan=1)
            rating = rating * np.where(network.limits_current, vm, 1)
        # np.hypot is several times slower. A method without reactive power leaves NaN, which np.fmax makes 0.
        return np.sqrt(np.square(self._flows[:, :2]) + np.fmax(np.square(self._flows[:, 2:]), 0)) / rating

    def _beyond_rating(self, least: float) -> Array:
        """p.u. of the lower of each branch's ratings, where it is passed by more than this share."""
        above = self._end_loading.max(axis=1) - 1
        return np.multiply(above, self._rating.min(axis=1), out=np.zeros(above.shape), where=above > least)

    @property
    def _beyond_range(self) -> Array:
        vm, batch = self.answers.point.vm, self._batch_for("vm_min", "vm_max")
        return np.maximum(np.maximum(vm - batch.vm_max, batch.vm_min - vm), 0)

    @cached_property
    def _quantities(self) -> Array:
        return self.answers.point.injection @ self._network.injections.dispatch.T * self.case.base_mva

    @property
    def _dc_lines(self) -> Array:
        return self._quantities[:, 2 * self.case.n_gen :].reshape(len(self), 3, len(self.case.dc_lines))

    @property
    def _settings(self) -> list[Array]:
        controls = self._network.controls  # rounding moves even what is held
        return controls.split(np.clip(self.answers.point.setting, controls.lower, controls.upper))

    def _setting(self, nominal: Array, chosen: Array) -> Array:
        values = np.repeat(nominal[None], len(self), axis=0)
        values[:, self._network.controls.branch] = chosen
        return values
