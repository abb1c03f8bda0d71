"""A schedule for each unit, and all that follows from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from opfnet.discrete.commitment.formulation import PRICES, Prices
from opfnet.discrete.commitment.instance import Instance, Units
from opfnet.grid.tables import Array
from opfnet.methods.mip.commitment import TOLERANCE

NEGLIGIBLE = 1e-3  #: MW of shortfall


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """Arrays are in MW, by (unit, period) or by period."""

    instance: Instance  #: with the demand that was planned for
    on: Array
    pg: Array
    prices: Prices = PRICES
    reference: Plan | None = None  #: the plan that this one revises
    start: int = 0  #: the periods that had passed by then
    bound: float = np.nan  #: no plan costs less; NaN if not known
    seconds: float = np.nan  #: from the demand to the plan

    @cached_property
    def reserve(self) -> Array:
        """All that each unit could add within its limits and its ramp."""
        units = self.instance.units
        above = self.pg - units.pg_min[:, None] * self.on
        earlier = np.column_stack([(units.pg_before - units.pg_min) * units.on_before, above[:, :-1]])
        stopping = np.column_stack([~self.on[:, 1:], np.zeros(len(units), bool)])
        top = np.where(self.starts, units.start_limit[:, None], units.pg_max[:, None])
        top = np.where(stopping, np.minimum(top, units.stop_limit[:, None]), top)
        reserve = self.on * np.minimum(top - self.pg, units.ramp_up[:, None] + earlier - above).clip(0)
        if self.reference is not None:
            reserve[:, : self.start] = self.reference.reserve[:, : self.start]
        return reserve

    @cached_property
    def starts(self) -> Array:
        return self.on & ~np.column_stack([self.instance.units.on_before, self.on[:, :-1]])

    @cached_property
    def ages(self) -> Array:
        """(units, periods): for how long each unit had been in its state, on or off, when the period began."""
        units, t = self.instance.units, np.arange(self.instance.periods)
        switched = self.on != np.column_stack([units.on_before, self.on[:, :-1]])
        since = np.column_stack([-units.periods_before, np.where(switched, t, -units.periods_before[:, None])[:, :-1]])
        return t - np.maximum.accumulate(since, axis=1)

    @cached_property
    def unit_costs(self) -> Array:
        """(units, periods), $ of production and starts."""
        units = self.instance.units
        kind = (self.ages[:, :, None] >= units.start_lag[:, None, 1:]).sum(axis=2)
        return self.on * production_cost(units, self.pg) + self.starts * np.take_along_axis(units.start_cost, kind, 1)

    @cached_property
    def renewable(self) -> Array:
        day = self.instance
        return np.clip(day.demand - self.pg.sum(axis=0), day.renewable_min, day.renewable_max)

    @cached_property
    def shortfall(self) -> Array:
        """Demand that is not met. It is negative where output cannot be lowered enough."""
        return self.instance.demand - self.pg.sum(axis=0) - self.renewable

    @cached_property
    def reserve_shortfall(self) -> Array:
        return np.maximum(self.instance.reserve - self.reserve.sum(axis=0), 0)

    @cached_property
    def cost(self) -> float:
        """$ for the whole day, with the price of any shortfall."""
        missed = np.abs(self.shortfall).sum(), self.reserve_shortfall.sum()
        return float(self.unit_costs.sum() + np.dot(self.prices, missed))

    @property
    def gap(self) -> float:
        """How far `bound` lies below the cost, as a fraction of it."""
        return float(np.maximum(self.cost - self.bound, 0) / max(abs(self.cost), 1))

    @property
    def status(self) -> str:
        """ "solved", or "shortfall" if demand or reserve is missed in a period that is still to come."""
        worst = np.maximum(np.abs(self.shortfall), self.reserve_shortfall)[self.start :].max()
        return "shortfall" if worst > NEGLIGIBLE else "solved"

    @cached_property
    def changed(self) -> Array:
        """Whether each unit is re-declared."""
        other = self.reference or self
        return ((self.on != other.on) | (np.abs(self.pg - other.pg) > TOLERANCE)).any(axis=1)

    @property
    def redeclared(self) -> list[str]:
        return self.instance.units.name[self.changed].tolist()

    @property
    def schedule(self) -> pd.DataFrame:
        """MW, with a row for each unit and a column for each period, counted from 1."""
        names = pd.Index(self.instance.units.name, name="unit")
        return pd.DataFrame(self.pg, names, pd.RangeIndex(1, self.instance.periods + 1))

    def __repr__(self) -> str:
        units = "" if self.reference is None else f", {self.changed.sum()} units re-declared"
        gap = "" if np.isnan(self.bound) else f", gap {self.gap:.3%}"
        return f"<Plan for {self.instance.name}: {self.status}, {self.cost:,.0f} ${units}{gap}>"


def production_cost(units: Units, pg: Array) -> Array:
    """(units, periods), $ if the unit is on."""
    filled = np.clip(pg[:, :, None] - units.curve_pg[:, None, :-1], 0, units.widths[:, None])
    return units.curve_cost[:, :1] + (filled * units.slopes[:, None]).sum(axis=2)
