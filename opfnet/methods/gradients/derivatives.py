"""Derivatives between the fields of a Solution and the quantities of Scenarios, in their units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of, sum_columns
from opfnet.grid.rows import sums_of
from opfnet.grid.scaling import fitting_case, scaled_point
from opfnet.grid.scenarios import QUANTITIES, Scenarios, nominal
from opfnet.grid.tables import Array
from opfnet.methods.gradients.exact import ExactMaps
from opfnet.methods.gradients.products import Map, picking, stacked, summed
from opfnet.methods.steps import held_batch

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
    """At those of `answers` that are optima of these scenarios alone, and not of a problem with further limits."""
    fitting = fitting_case(case)
    start = scaled_point(answers.point, case.base_mva / fitting.base_mva)
    batch = held_batch(fitting, make_batch(fitting, scenarios), answers)
    is_optimal = (answers.status == Status.OPTIMAL) & check(network_of(fitting), batch, start).optimal
    return Derivatives(ExactMaps(fitting, batch, start, np.flatnonzero(is_optimal)), scenarios)


class Derivatives:
    """At the optima of some aligned scenarios, for which `maps` were made."""

    def __init__(self, maps: Any, scenarios: Scenarios | None) -> None:
        self.maps, self.scenarios, self.case, self.network = maps, scenarios, maps.case, maps.network
        self.base, self.n = self.case.base_mva, maps.batch.n

    def jacobian(self, of: str, weights: Any, to: str, columns: Array) -> Array:
        """(n, len(weights), len(columns)) of the sums of a field that the rows of sparse `weights` give.

        It is NaN wherever there is no derivative.
        """
        maps, entering = self.maps, self.input(to).picked(columns)
        if of == "cost":
            by_cost = maps.cost_gradient(entering) + self._at_fixed_dispatch(to)[:, columns]
            found = np.where(maps.optimum.is_loose(entering), np.nan, by_cost)[:, None]
        elif (field := self.field(of).through(weights)).size <= entering.size:
            found = maps.optimum.matrix(field, entering)
        else:
            found = maps.optimum.matrix(entering, field).transpose(0, 2, 1)
        if of in AT_BUSES:
            found = np.where((self.is_dead() @ abs(weights).T > 0)[:, :, None], np.nan, found)
        return np.where(self._is_undefined(to, columns, found), np.nan, found)

    def gradients(self, weights: Mapping[str, Array], to: Sequence[str]) -> dict[str, Array]:
        """Of the sum of some fields times their `weights` (n, width), by one solve. 0 where there is none."""
        maps, parts, fields = self.maps, [self.input(name) for name in to], dict(weights)
        entering = stacked(parts)
        found = np.zeros((self.n, entering.size))
        if "cost" in weights and (by_cost := maps.cost_gradient(entering)) is not None:
            found += fields.pop("cost") * by_cost
        if fields:
            vectors = np.hstack(list(fields.values()))[:, None]
            found += maps.optimum.carry(stacked(list(map(self.field, fields))), vectors, entering)[:, 0]
        by_name = dict(zip(to, np.hsplit(found, np.cumsum([part.size for part in parts])[:-1]), strict=True))
        for name in by_name.keys() & {*POWERS, "rating"} if "cost" in weights else ():
            by_name[name] += weights["cost"] * self._at_fixed_dispatch(name)
        return {name: np.where(np.isfinite(part), part, 0.0) for name, part in by_name.items()}

    def is_dead(self) -> Array:
        """(n or 1, n_bus)"""
        return ~(self.maps.is_live[:, self.network.node] & self.case.buses.in_service)

    def field(self, name: str) -> Map:
        maps, case, network, base = self.maps, self.case, self.network, self.base
        if name == "cost":
            return maps.cost()
        if name == "vm":
            return maps.vm().picked(network.node)
        if name == "va":
            return maps.va().picked(network.node).times(np.degrees(1))
        if name in ("price", "price_q"):
            return self._of_balances(maps.price(), name == "price_q")
        if name in FLOWS:
            return maps.flow.picked(FLOWS.index(name) * case.n_branch + np.arange(case.n_branch)).times(base)
        if name == "interface_p":
            return maps.flow.through(sums_of(case, network.injections, "interfaces").of_flows).times(base)
        if name in SETTINGS:
            controls, k = network.controls, SETTINGS.index(name)
            found = maps.setting().picked(controls.split(np.arange(len(controls.nominal)))[k])
            rows = controls.bank if name == "shunt_position" else controls.branch
            found = found._replace(size=width_of(case, name), quantity=rows[found.quantity])
            return found.times(np.degrees(1) if name == "shift" else 1.0)
        first = {"pg": 0, "qg": case.n_gen, "dc_line_p": 2 * case.n_gen}[name]
        rows = first + np.arange(width_of(case, name))
        return self._dispatch.picked(rows).times(-base if name == "dc_line_p" else base)

    @cached_property
    def _dispatch(self) -> Map:
        return self.maps.injection().through(self.network.injections.dispatch)

    def input(self, name: str) -> Map:
        maps, case, side = self.maps, self.case, 1 if name.endswith("_max") else -1
        if name in ("pd", "qd"):
            return self._of_balances(maps.load(), name == "qd").times(1.0 * case.buses.in_service)
        if name in POWERS:
            return maps.coefficient(POWERS[name]).through(self._of_pg() * self.base ** POWERS[name])
        if name == "rating":
            return maps.rating().times(1 / self._value(name))
        if name in ("vm_min", "vm_max"):
            return maps.vm_bound(side).picked(self.network.node).times(self._share(name))
        return self._limit(name, side)

    def _of_balances(self, both: Map, is_reactive: bool) -> Map:
        return both.picked(self.network.node + self.case.n_bus * is_reactive).times(1 / self.base)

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
        summing = picking(np.where((element >= 0) & (element < width), element, width), width + 1).T[:width]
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
