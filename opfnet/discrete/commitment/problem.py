"""One re-planning problem: a declared plan, a new demand, the periods that have passed and the limit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opfnet.discrete.commitment.formulation import Declared, formulate
from opfnet.discrete.commitment.instance import Instance, Units, require_series
from opfnet.discrete.commitment.plan import Plan
from opfnet.grid.tables import Array
from opfnet.methods.mip.builder import Mip
from opfnet.support.errors import InputError, require_count

LIMIT = 9  #: units, as published


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Meet `demand` from period `start` on, counted from 0, by re-declaring at most `limit` units of `reference`."""

    reference: Plan
    demand: Array  #: MW for the whole day; that of the past is replaced by the reference's
    start: int = 0
    limit: int = LIMIT

    def __post_init__(self) -> None:
        day = require_kind("reference", self.reference, Plan).instance
        object.__setattr__(self, "start", require_count("start", self.start, self.reference.start, day.periods - 1))
        object.__setattr__(self, "limit", require_count("limit", self.limit, 0))
        demand = require_series("demand", self.demand, day.periods)
        demand[: self.start] = day.demand[: self.start]
        object.__setattr__(self, "demand", demand)

    @property
    def change(self) -> Array:
        """MW above the demand that the reference was planned for."""
        return self.demand - self.reference.instance.demand

    @cached_property
    def unchanged(self) -> Plan:
        """What happens if nothing is re-declared."""
        plan = self.reference
        return Plan(replace(plan.instance, demand=self.demand), plan.on, plan.pg, plan.prices, plan, self.start)

    @cached_property
    def rest(self) -> Instance:
        """The periods to come, with the units as the past has left them."""
        plan, day, start = self.reference, self.unchanged.instance, self.start
        if start:
            state = {"on_before": plan.on[:, start - 1], "pg_before": plan.pg[:, start - 1]}
            day = replace(day, units=replace(day.units, **state, periods_before=plan.ages[:, start]))
        return day.during(slice(start, None))

    @cached_property
    def declared(self) -> Declared:
        plan, rest = self.reference, np.s_[:, self.start :]
        return Declared(plan.pg[rest], plan.reserve[rest], plan.unit_costs[rest].sum(axis=1))

    @cached_property
    def past_cost(self) -> float:
        plan, past = self.reference, slice(self.start)
        missed = np.abs(plan.shortfall[past]).sum(), plan.reserve_shortfall[past].sum()
        return float(plan.unit_costs[:, past].sum() + np.dot(plan.prices, missed))

    def rows(self, candidates: Any = None) -> Array:
        units = self.reference.instance.units
        return np.arange(len(units)) if candidates is None else units.rows(candidates)

    def mip(self, candidates: Any = None) -> Mip:
        """The MIP of the periods to come, in which only `candidates` may change. Its objective is the whole day's."""
        rows = self.rows(candidates)
        return formulate(self.rest, self.declared, rows, self.limit, self.reference.prices, self.past_cost)

    def states(self, mip: Mip, plan: Plan, rows: Array) -> tuple[Array, Array]:
        """The columns of `free` and `on` in `mip(rows)`, and their values for a plan."""
        free = (plan.changed | (len(rows) <= self.limit))[rows, None]
        columns = np.hstack([mip.columns["free"], mip.columns["on"]])
        return columns.ravel(), np.hstack([free, free & plan.on[rows, self.start :]]).ravel()

    def plan(self, mip: Mip, x: Array, candidates: Any = None) -> Plan:
        """The plan of a solution of `mip(candidates)`."""
        rows, free = self.rows(candidates), mip.values("free", x)[:, 0] > 0.5
        on, pg = self.reference.on.copy(), self.reference.pg.copy()
        new_on, new_pg = schedules(self.rest.units[rows], mip, x)
        on[rows[free], self.start :], pg[rows[free], self.start :] = new_on[free], new_pg[free]
        return replace(self.unchanged, on=on, pg=pg)


def cheapest(*plans: Plan) -> Plan:
    return min(plans, key=lambda plan: plan.cost)


def require_kind(name: str, value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise InputError(f"{name}: expected {kind.__name__}, got {type(value).__name__}")
    return value


def schedules(units: Units, mip: Mip, x: Array) -> tuple[Array, Array]:
    """`on` and `pg` of a solution."""
    on, above = mip.values("on", x) > 0.5, mip.values("pieces", x).sum(axis=0)
    return on, on * np.clip(units.pg_min[:, None] + above, units.pg_min[:, None], units.pg_max[:, None])
