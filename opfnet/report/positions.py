"""Where a plot puts each bus: where the user or the case says, or else where the topology does."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import spsolve

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.report.layout import bus_positions
from opfnet.support.errors import InputError

PLACED = 0.3  #: of the buses; with fewer coordinates than these, a map would say less than the topology


def positions_of(case: Case, positions: Any) -> Array:
    """(n_bus, 2) for the `positions` of a plot."""
    if isinstance(positions, str) and positions == "topology":
        return bus_positions(case)
    if positions is not None:
        return _given(case, positions)
    own = np.column_stack([case.buses.x, case.buses.y])
    placed = np.isfinite(own).all(axis=1) & own.any(axis=1)
    if not placed.any():
        return bus_positions(case)
    # Some programs write 0, 0 for every bus that was never placed. It is a place if it lies near the others.
    placed |= ~own.any(axis=1) & (np.abs(own[placed]).min(axis=0) <= 2 * np.ptp(own[placed], axis=0).max()).all()
    if placed[~case.buses.is_inner].mean() < PLACED or not np.ptp(own[placed], axis=0).any():
        return bus_positions(case)
    return _amid_neighbours(case, own, ~placed)


def stretch_of(points: Array) -> float:
    """How much longer a unit of y is than one of x. Degrees of longitude shrink towards the poles."""
    (west, south), (east, north) = points.min(axis=0), points.max(axis=0)
    is_degrees = max(-west, east) <= 180 and max(-south, north) <= 75 and north - south < min(abs(south), abs(north))
    return 1 / np.cos(np.radians((south + north) / 2)) if is_degrees else 1.0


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
    lacking = ~np.isfinite(points).all(axis=1)
    for row in np.flatnonzero(lacking & ~case.buses.is_inner).tolist():
        raise InputError(f"positions: expected a finite x and y for bus {case.buses.id[row]}, got {by_row.get(row)!r}")
    return _amid_neighbours(case, points, lacking)


def _amid_neighbours(case: Case, points: Array, lacking: Array) -> Array:
    """Each bus without a place, such as a star point, lies at the mean of its neighbours, placed or not."""
    if not lacking.any():
        return points
    fused = np.flatnonzero(case.buses.fused_to >= 0)
    ends = np.r_[case.branches.bus_from, fused], np.r_[case.branches.bus_to, case.buses.fused_to[fused]]
    links = coo_array((np.ones(len(ends[0])), ends), (case.n_bus, case.n_bus))
    island, points = connected_components(links, directed=False)[1], points.copy()
    adrift = ~np.isin(island, island[~lacking])  # no bus of their island has a place, so they go to the corner
    points[adrift], free = points[~lacking].min(axis=0), lacking & ~adrift
    if free.any():
        rows = laplacian(links + links.T).tocsr()[free]
        points[free] = spsolve(rows[:, free].tocsc(), -rows[:, ~free] @ points[~free])
    return points
