"""The units of a commitment."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from opfnet.grid.tables import Array
from opfnet.support.errors import InputError, require_count


@dataclass(frozen=True, eq=False)
class Units:
    """Thermal units, a row each, in MW, $ and periods. Shorter curves and lists of starts repeat their last entry."""

    name: Array
    must_run: Array
    ramp_up: Array
    ramp_down: Array
    start_limit: Array  #: the most that a unit gives in the period of its start
    stop_limit: Array  #: and in the period before its stop
    min_up: Array
    min_down: Array
    on_before: Array  #: in the period before the first
    pg_before: Array
    periods_before: Array  #: for how long it had been on or off by then
    curve_pg: Array  #: (n, points), from pg_min to pg_max
    curve_cost: Array  #: (n, points), $ a period; convex
    start_lag: Array  #: (n, kinds), the periods off from which each cost of a start applies
    start_cost: Array  #: (n, kinds), rising

    @property
    def pg_min(self) -> Array:
        return self.curve_pg[:, 0]

    @property
    def pg_max(self) -> Array:
        return self.curve_pg[:, -1]

    @property
    def widths(self) -> Array:
        """(n, points - 1), MW of each piece of the cost curve."""
        return np.diff(self.curve_pg)

    @property
    def slopes(self) -> Array:
        """(n, points - 1), $/MW a period; 0 for a piece of no width."""
        return np.diff(self.curve_cost) / np.where(self.widths > 0, self.widths, 1)

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, rows: Any) -> Units:
        return Units(*(getattr(self, column.name)[rows] for column in fields(self)))

    def rows(self, chosen: Any) -> Array:
        """The sorted rows of units that are given by name or by row."""
        if isinstance(chosen, str) or not np.iterable(chosen):
            raise InputError(f"units: expected a list of names or rows, got {chosen!r}")
        known = {name: row for row, name in enumerate(self.name.tolist())}
        rows = []
        for unit in chosen:
            if isinstance(unit, str) and unit not in known:
                raise InputError(f"units: expected names such as {next(iter(known))!r}, got {unit!r}")
            rows.append(known[unit] if isinstance(unit, str) else require_count("units", unit, 0, len(self) - 1))
        return np.unique(np.array(rows, int))
