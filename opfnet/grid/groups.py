"""The units of a reserve or an emission cap that is given by an area."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opfnet.grid.columns import Array, spelling
from opfnet.grid.limit_tables import EVERYWHERE, Groups, as_members
from opfnet.support.errors import InputError

Tables = Mapping[str, Any]


def with_members(tables: Tables, noun: str, columns: dict[str, Array], n_new: int) -> dict[str, Array]:
    """Some columns of groups, with both the units and the area. A new group that has neither is of all units."""
    if "generators" in columns:
        if (columns.get("area", np.array("")) != "").any():
            raise InputError(f"expected the generators of a {noun} or its area, got both")
        return columns | {"area": np.full(len(columns["generators"]), "")}
    if "area" not in columns and not n_new:
        return columns
    areas = columns.get("area", np.full(n_new, EVERYWHERE))
    chosen = _units_in(tables, areas)
    for area in areas[~chosen.any(axis=1)]:
        buses = tables["buses"]
        known = np.unique(np.where(buses.area_name != "", buses.area_name, buses.area)[tables["generators"].bus])
        raise InputError(f"area: expected one that has generators, such as {', '.join(known[:4])}, got {str(area)!r}")
    return columns | {"area": areas, "generators": as_members(chosen)}


def regrouped(before: Tables, after: Tables) -> dict[str, Groups]:
    """The tables of groups in which a unit that is new, or has moved, joins or leaves its area."""
    changed = {}
    for name, groups in after.items():
        if isinstance(groups, Groups) and groups is before[name] and (groups.area != "").any():
            was, now = (_units_in(tables, groups.area) for tables in (before, after))
            moved = now != np.pad(was, ((0, 0), (0, now.shape[1] - was.shape[1])))
            if moved.any():
                members = np.where(moved, now, groups.sums(now.shape[1]).toarray() > 0)
                changed[name] = groups.replace(generators=as_members(members))
    return changed


def _units_in(tables: Tables, areas: Array) -> Array:
    """(n_area, n_gen) by the number of the area or else by its name, in any letter case."""
    buses, at = tables["buses"], tables["generators"].bus
    numbers, names = (np.char.lower(np.char.strip(labels.astype(str))) for labels in (buses.area, buses.area_name))
    chosen = np.zeros((len(areas), len(at)), bool)
    for row, area in enumerate(areas):
        if text := spelling(area).lower():
            chosen[row] = text == EVERYWHERE or (numbers if text in numbers else names)[at] == text
    return chosen
