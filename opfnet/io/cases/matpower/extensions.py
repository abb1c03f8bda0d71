"""The limits that MATPOWER's toggles put in force: interfaces and reserves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opfnet.grid.limit_tables import Interfaces, Reserves, as_members
from opfnet.grid.tables import Array, Generators
from opfnet.io.cases.matpower.columns import numbers_of, require_rows, table_of
from opfnet.support.errors import InputError

_NO_INTERFACES = Interfaces.empty()


def interfaces_of(given: Any, n_branch: int, switched_on: bool) -> Interfaces:
    """An interface that has no row of limits is only watched."""
    if given is None and not switched_on:
        return _NO_INTERFACES
    try:
        if not isinstance(given, Mapping) or not {"map", "lims"} <= given.keys():
            raise InputError("toggle_iflims: expected the fields if.map and if.lims")
        (number, signed), limits = table_of(given, "map").T[:2], table_of(given, "lims")
        ids, interface = np.unique(number, return_inverse=True)
        require_rows(np.isin(abs(signed), np.arange(1, n_branch + 1)), "if.map", "a row of the branch table", signed)
        require_rows(np.isin(limits[:, 0], ids), "if.lims", "an interface that is in if.map", limits[:, 0])
        limited = np.searchsorted(ids, limits[:, 0])
        require_rows(np.bincount(limited)[limited] == 1, "if.lims", "one row for each interface", limits[:, 0])
        require_rows(~np.isnan(limits[:, 1:3]).any(axis=1), "if.lims", "numbers as limits", limits[:, 1:3])
    except InputError:
        if switched_on:
            raise
        return _NO_INTERFACES  # runopf does not look at the field either
    members = np.zeros((len(ids), np.bincount(interface).max(initial=1)))
    for row in range(len(ids)):
        own = signed[interface == row]
        members[row, : len(own)] = own
    bounds = np.tile([-np.inf, np.inf], (len(ids), 1))
    bounds[limited] = limits[:, 1:3]
    return Interfaces(
        id=ids,
        branches=abs(members) - 1,
        weights=np.sign(members),
        p_min=bounds[:, 0],
        p_max=bounds[:, 1],
        in_service=np.isin(ids, limits[:, 0]) & switched_on,
    )


def reserves_of(given: Any, units: Generators, ramp_10: Array) -> tuple[Reserves, Generators]:
    """The zones, and the units with their offers. A unit delivers at most `qty`, and its RAMP_10 unless that is 0."""
    if not isinstance(given, Mapping) or not {"zones", "req", "cost"} <= given.keys():
        raise InputError("toggle_reserves: expected the fields reserves.zones, reserves.req and reserves.cost")
    zones, required = np.atleast_2d(numbers_of(given, "zones")), numbers_of(given, "req").ravel()
    if zones.shape != (len(required), len(units)):
        raise InputError(
            f"reserves.zones: expected a row for each of {len(required)} requirements and a column for each of "
            f"{len(units)} generators, got {zones.shape[0]} by {zones.shape[1]}"
        )
    require_rows(np.ravel(np.isin(zones, (0, 1)).all(axis=1)), "reserves.zones", "0 or 1 for each generator", zones)
    offers, in_zone = {"cost": np.zeros(len(units)), "qty": np.full(len(units), np.inf)}, zones.any(axis=0)
    for field in offers.keys() & given.keys():
        values = numbers_of(given, field).ravel()
        if len(values) not in (len(units), in_zone.sum()):
            raise InputError(
                f"reserves.{field}: expected a value for each of {len(units)} generators, "
                f"or for each of the {in_zone.sum()} in a zone, got {len(values)}"
            )
        offers[field][in_zone | (len(values) == len(units))] = values
    most = np.minimum(offers["qty"], np.where(ramp_10 != 0, ramp_10, np.inf))
    reserves = Reserves(id=np.arange(1, len(zones) + 1), generators=as_members(zones == 1), requirement=required)
    return reserves, units.replace(reserve_up_max=most, reserve_up_cost=offers["cost"])
