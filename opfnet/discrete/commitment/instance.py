"""A day of unit commitment: thermal units, renewable output, demand and reserves."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opfnet.grid.tables import Array
from opfnet.methods.mip.units import Units
from opfnet.support.errors import InputError

MAX_MW = 1e7


@dataclass(frozen=True, eq=False)
class Instance:
    """The series have an entry for each period, in MW. Renewable units cost nothing, so only their sum matters."""

    name: str
    units: Units = field(repr=False)
    demand: Array = field(repr=False)
    reserve: Array = field(repr=False)
    renewable_min: Array = field(repr=False)
    renewable_max: Array = field(repr=False)

    @property
    def periods(self) -> int:
        return len(self.demand)

    def during(self, periods: slice) -> Instance:
        """With the series cut to these periods. The units' state before the first is not changed."""
        return replace(self, **{name: getattr(self, name)[periods] for name in SERIES})

    def with_demand(self, demand: Any) -> Instance:
        return replace(self, demand=require_series("demand", demand, self.periods))

    def with_units(self, units: Any) -> Instance:
        """With only these units, given by name or row. The demand stays."""
        return replace(self, units=self.units[self.units.rows(units)])


SERIES = ("demand", "reserve", "renewable_min", "renewable_max")


def require_series(name: str, values: Any, periods: int) -> Array:
    """A copy of `values` as MW for each period."""
    try:
        series = np.array(values)
    except ValueError:
        series = np.array(None)
    if series.dtype.kind not in "iuf" or series.shape != (periods,):
        got = f"shape {series.shape}" if series.dtype.kind in "iuf" else f"{values!r:.60}"
        raise InputError(f"{name}: expected {periods} numbers, one for each period, got {got}")
    for period in np.flatnonzero(~((series >= 0) & (series <= MAX_MW)))[:1]:
        raise InputError(f"{name}, period {period + 1}: expected 0 to {MAX_MW:,.0f} MW, got {series[period]}")
    return series.astype(float)
