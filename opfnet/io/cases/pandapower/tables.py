"""Columns of a pandapower net, most of which may be missing or empty, and its power flow options."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array
from opfnet.support.errors import InputError, require_choice, require_number


class Options(NamedTuple):
    """Those of `user_pf_options` that change the model, with the defaults of `runpp`. The others steer its solver."""

    trafo_model: str = "t"
    trafo_loading: str = "current"
    trafo3w_losses: str = "hv"
    switch_rx_ratio: float = 2.0
    calculate_voltage_angles: bool = True
    consider_line_temperature: bool = False
    neglect_open_switch_branches: bool = False
    voltage_depend_loads: bool = True
    enforce_p_lims: bool = False
    enforce_q_lims: bool = False


def options_of(net: Any) -> Options:
    given = net.get("user_pf_options") or {}
    for name, only, cause in (
        ("tdpf", False, "resistances that depend on the current are not supported"),
        ("ac", True, 'a case is always an AC network; remove the option and solve with method="dc"'),
        ("mode", "pf", "expected 'pf'"),
    ):
        if given.get(name, only) != only:
            raise InputError(f"user_pf_options {name}={given[name]!r}: {cause}")
    options = Options(**{name: given[name] for name in Options._fields if name in given})
    require_choice("user_pf_options trafo_model", options.trafo_model, ("t", "pi"))
    require_choice("user_pf_options trafo_loading", options.trafo_loading, ("current", "power"))
    require_choice("user_pf_options trafo3w_losses", options.trafo3w_losses.lower(), ("hv", "mv", "lv", "star"))
    require_number("user_pf_options switch_rx_ratio", options.switch_rx_ratio, 0)
    return options


def optional(table: pd.DataFrame, name: str, default: Any) -> Array:
    """A column, with `default` where it is missing or empty."""
    if name not in table:
        return np.full(len(table), default)
    return np.where(table[name].isna(), default, table[name].to_numpy(object)).astype(type(default))


def text(table: pd.DataFrame, name: str) -> Array:
    """A column of words. One with gaps holds the number 7 as 7.0."""
    values = table[name].astype(object).where(table[name].notna(), "") if name in table else [""] * len(table)
    return np.array([str(int(x) if isinstance(x, float) and x.is_integer() else x).strip() for x in values], str)


def stored(net: Any, kind: str, table: pd.DataFrame, name: str, default: Any) -> Array:
    """A column of the net's last results for the rows of `table`, with `default` for those that have none."""
    results = net.get(f"res_{kind}", pd.DataFrame())
    values = optional(results[~results.index.duplicated()].reindex(table.index), name, np.nan)
    return np.where(np.isfinite(values), values, default)


def ids_of(table: pd.DataFrame, kind: str) -> Array:
    return np.array([f"{kind} {index}" for index in table.index], str)


def require(table: pd.DataFrame, kind: str, good: Array, expected: str) -> None:
    if not np.all(good):
        raise InputError(f"{kind} {table.index[np.argmin(good)]}: {expected}")


def bus_rows(net: Any, table: pd.DataFrame, column: str = "bus") -> Array:
    return net.bus.index.get_indexer(table[column])


def is_controllable(table: pd.DataFrame, kind: str) -> Array:
    return optional(table, "controllable", kind == "gen")


def wrapped(degrees: Array) -> Array:
    """Within ±180, as pandapower gives angles."""
    return degrees - 360 * np.round(degrees / 360)
