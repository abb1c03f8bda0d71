"""Where a plot puts each bus: where the user or the case says, or else where the topology does."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.report.layout import bus_positions
from opfnet.support.errors import InputError


def positions_of(case: Case, positions: Any) -> Array:
    """(n_bus, 2) for the `positions` of a plot."""
    if isinstance(positions, str) and positions == "topology":
        return bus_positions(case)
    if positions is not None:
        return _given(case, positions)
    own = _with_inner_buses(case, np.column_stack([case.buses.x, case.buses.y]))
    # Some programs write 0, 0 for every bus that was never placed.
    is_map = np.isfinite(own).all() and np.ptp(own, axis=0).any()
    return own if is_map else bus_positions(case)


def _given(case: Case, positions: Any) -> Array:
    if not hasattr(positions, "items"):
        raise InputError(
            f"positions: expected a mapping or DataFrame of x and y by bus, or 'topology', got {type(positions)}"
        )
    pairs = zip(positions.index, positions.values, strict=True) if hasattr(positions, "columns") else positions.items()
    by_row = {found: point for key, point in pairs if (found := case.buses.find(key)) is not None}
    points = np.full((case.n_bus, 2), np.nan)
    for row, point in by_row.items():
        with suppress(TypeError, ValueError):
            points[row, 0], points[row, 1] = point
    points = _with_inner_buses(case, points)
    for row in np.flatnonzero(~np.isfinite(points).all(axis=1)).tolist():
        raise InputError(f"positions: expected a finite x and y for bus {case.buses.id[row]}, got {by_row.get(row)!r}")
    return points


def _with_inner_buses(case: Case, points: Array) -> Array:
    """A bus that a reader added, such as a star point, has no place of its own. It lies amid its neighbours."""
    placed, ends = np.isfinite(points).all(axis=1), np.stack([case.branches.bus_from, case.branches.bus_to])
    bus, neighbour = ends.ravel(), ends[::-1].ravel()
    pulls = (case.buses.is_inner & ~placed)[bus] & placed[neighbour]
    total, count = np.zeros_like(points), np.bincount(bus[pulls], minlength=case.n_bus)[:, None]
    np.add.at(total, bus[pulls], points[neighbour[pulls]])
    return np.where(count, total / np.maximum(count, 1), points)
