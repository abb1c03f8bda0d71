"""Derivatives between the fields of a Solution and the quantities of Scenarios, in their units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import sum_columns
from opfnet.grid.rows import interface_sums
from opfnet.grid.scaling import fitting_case, scaled_point
from opfnet.grid.scenarios import QUANTITIES, Scenarios, nominal
from opfnet.grid.tables import Array
from opfnet.methods.gradients.exact import ExactMaps
from opfnet.methods.gradients.products import Map, stacked, summed

FLOWS = ("p_from", "p_to", "q_from", "q_to")
SETTINGS = ("tap", "shift", "shunt_position")
AT_BUSES = ("vm", "va", "price", "price_q")
#: For each field, the table whose rows are its columns.
FIELDS = {
    "cost": None,
    **dict.fromkeys(("pg", "qg"), "generators"),
    **dict.fromkeys(AT_BUSES, "buses"),
    **dict.fromkeys((*FLOWS, "tap", "shift"), "branches"),
    "shunt_position": "shunts",
    "dc_line_p": "dc_lines",
    "interface_p": "interfaces",
}
POWERS = {"cost_linear": 1, "cost_quadratic": 2}
INPUTS = {name: table for name, table in QUANTITIES.items() if not name.endswith("_on")}
EASED = 1e-6  #: p.u.; the change by which a limit is followed into a batch


def width_of(case: Case, name: str) -> int:
    table = (FIELDS | INPUTS)[name]
    return 1 if table is None else len(getattr(case, table))


def derivatives_at(case: Case, scenarios: Scenarios | None, answers: Answers) -> Derivatives:
    """At those of `answers` that are optimal."""
    fitting, rows = fitting_case(case), np.flatnonzero(answers.status == Status.OPTIMAL)
    start = scaled_point(answers.point, case.base_mva / fitting.base_mva)
    return Derivatives(ExactMaps(fitting, make_batch(fitting, scenarios), start, rows), scenarios)


def picking(columns: Any, width: int) -> sparse.csr_array:
    """The matrix whose rows pick these columns."""
    columns = np.asarray(columns, int)
    return sparse.csr_array((np.ones(len(columns)), (np.arange(len(columns)), columns)), (len(columns), width))


class Derivatives:
    """At the optima of some aligned scenarios, for which `maps` were made."""

    def __init__(self, maps: Any, scenarios: Scenarios | None) -> None:
        self.maps, self.scenarios, self.case, self.network = maps, scenarios, maps.case, maps.network
        self.base, self.n = self.case.base_mva, maps.batch.n

    def jacobian(self, of: str, weights: Any, to: str, columns: Array) -> Array:
        """(n, len(weights), len(columns)) of the sums of a field that the rows of sparse `weights` give.

        It is NaN wherever there is no derivative.
        """
        field, optimum = self.field(of).through(weights), self.maps.optimum
        entering = self.input(to).through(picking(columns, width_of(self.case, to)))
        if field.size <= entering.size:
            found = optimum.carry(field, np.eye(field.size)[None], entering, True)
        else:
            found = optimum.carry(entering, np.eye(entering.size)[None], field, True).transpose(0, 2, 1)
        if of == "cost":
            found += self._at_fixed_dispatch(to)[:, None, columns]
        if of in AT_BUSES:
            found = np.where((self.is_dead() @ abs(weights).T > 0)[:, :, None], np.nan, found)
        return np.where(self._is_undefined(to, columns, found), np.nan, found)

    def gradients(self, weights: Mapping[str, Array], to: Sequence[str]) -> dict[str, Array]:
        """Of the sum of some fields times their `weights` (n, width), by one solve. 0 where there is none."""
        maps, fields = self.maps, stacked([self.field(name) for name in weights])
        entering = [self.input(name) for name in to]
        found = maps.optimum.carry(fields, np.hstack(list(weights.values()))[:, None], stacked(entering), False)
        parts = dict(zip(to, np.hsplit(found[:, 0], np.cumsum([each.size for each in entering])[:-1]), strict=True))
        for name in parts.keys() & {*POWERS, "rating"} if "cost" in weights else ():
            parts[name] += weights["cost"] * self._at_fixed_dispatch(name)
        return {name: np.where(np.isfinite(part), part, 0.0) for name, part in parts.items()}

    def is_dead(self) -> Array:
        """(n or 1, n_bus)"""
        return ~(self.maps.is_live[:, self.network.node] & self.case.buses.in_service)

    def field(self, name: str) -> Map:
        maps, case, network, base = self.maps, self.case, self.network, self.base
        if name == "cost":
            return maps.cost()
        if name in ("vm", "va"):
            return (
                getattr(maps, name)().through(picking(network.node, case.n_bus)).times(np.degrees(1) ** (name == "va"))
            )
        if name in ("price", "price_q"):
            return self._of_balances(maps.price(), name == "price_q")
        if name in FLOWS:
            return maps.flow().through(base * _part(FLOWS.index(name), case.n_branch, 4))
        if name == "interface_p":
            return maps.flow().through(base * interface_sums(case))
        if name in SETTINGS:
            controls, k = network.controls, SETTINGS.index(name)
            places = controls.split(np.arange(len(controls.nominal)))[k]
            spread = picking((controls.branch, controls.branch, controls.bank)[k], width_of(case, name)).T
            return (
                maps.setting().through(spread @ picking(places, len(controls.nominal))).times(np.degrees(1) ** (k == 1))
            )
        first = {"pg": 0, "qg": case.n_gen, "dc_line_p": 2 * case.n_gen}[name]
        rows = network.injections.dispatch[first : first + width_of(case, name)]
        return maps.injection().through(rows * (-base if name == "dc_line_p" else base))

    def input(self, name: str) -> Map:
        maps, case, side = self.maps, self.case, 1 if name.endswith("_max") else -1
        if name in ("pd", "qd"):
            return self._of_balances(maps.load(), name == "qd").times(1.0 * case.buses.in_service)
        if name in POWERS:
            return maps.coefficient(POWERS[name]).through(self._of_pg() * self.base ** POWERS[name])
        if name == "rating":
            return maps.rating().times(1 / self._value(name))
        if name in ("vm_min", "vm_max"):
            return maps.vm_bound(side).through(picking(self.network.node, case.n_bus)).times(self._share(name))
        return self._limit(name, side)

    def _of_balances(self, both: Map, is_reactive: bool) -> Map:
        n_bus = self.case.n_bus
        return both.through(picking(self.network.node + n_bus * is_reactive, 2 * n_bus) / self.base)

    def _of_pg(self) -> sparse.csr_array:
        return self.network.injections.dispatch[: self.case.n_gen]

    def _value(self, name: str) -> Array:
        given = None if self.scenarios is None else getattr(self.scenarios, name)
        return nominal(self.case, name)[None] if given is None else given

    def _share(self, name: str) -> Array:
        """Of fused buses, those with the tightest voltage limit share its effect."""
        node = self.network.node
        sets_it = (self._value(name) == getattr(self.maps.batch, name)[:, node]) & self.case.buses.in_service
        return sets_it / np.maximum(sum_columns(1.0 * sets_it, node, len(node))[:, node], 1)

    def _limit(self, name: str, side: int) -> Map:
        """Each bound of a batch depends on one element's limit, so easing them all at once shows how."""
        case, batch, rows, width = self.case, self.maps.batch, self.network.rows, width_of(self.case, name)
        value: Any = np.broadcast_to(self._value(name) + side * EASED * self.base, (self.n, width))
        given = Scenarios(**{name: value}) if self.scenarios is None else replace(self.scenarios, **{name: value})
        eased, parts = make_batch(case, given), []
        element = np.r_[self.network.injections.quantity % max(case.n_gen, 1), rows.element]
        summing = picking(np.clip(element, 0, width - 1), width).T
        for end, names in ((-1, ("lower", "row_lower")), (1, ("upper", "row_upper"))):
            with np.errstate(invalid="ignore"):  # a limit that is not there
                moved = [np.nan_to_num(getattr(eased, each) - getattr(batch, each)) for each in names]
            slope = np.hstack([np.broadcast_to(part, (self.n, part.shape[1])) for part in moved])
            parts.append(self.maps.bound(end).times(np.round(slope / (side * EASED), 7) / self.base).through(summing))
        return summed(parts)

    def _at_fixed_dispatch(self, name: str) -> Array:
        """(n or 1, width) how the cost changes with an input even if nothing moves."""
        if name in POWERS:
            return (self.maps.point.injection @ self._of_pg().T * self.base) ** POWERS[name]
        if name == "rating":
            return -self.maps.overload_charge() / self._value(name)
        return np.zeros((1, width_of(self.case, name)))

    def _is_undefined(self, name: str, columns: Array, found: Array) -> Array:
        """What the KKT matrix cannot know of."""
        if name in ("pd", "qd"):
            return self.is_dead()[:, None, columns]
        if name in ("vm_min", "vm_max"):
            share = self._share(name)[:, None, columns]
            return (share < 1) & (np.abs(found) > 1e-20)
        return self.case.generators.is_piecewise[columns] if name == "cost_quadratic" else np.zeros(1, bool)


def _part(k: int, size: int, n_part: int) -> sparse.csr_array:
    return picking(np.arange(k * size, (k + 1) * size), n_part * size)
