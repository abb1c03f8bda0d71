"""The functions of MATPOWER that a case file may call on its struct, as MATPOWER's manual describes them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opfnet.grid.tables import Array
from opfnet.io.cases.matlab.values import EVERY, cell, is_cell, matrix, pick, text
from opfnet.io.cases.matpower.columns import COLUMNS, PIECEWISE, POLYNOMIAL, table_of

_BUS_TYPES, _COST_MODELS = ["PQ", "PV", "REF", "NONE"], ["PW_LINEAR", "POLYNOMIAL"]
_BUS, _GEN, _BRANCH, _COST = (COLUMNS[table] for table in ("bus", "gen", "branch", "gencost"))
#: The outputs of MATPOWER's index functions, which are not in the order of the columns.
_INDEX_FUNCTIONS = {
    "idx_bus": _BUS_TYPES + _BUS,
    "idx_gen": _GEN[:10] + _GEN[21:] + _GEN[10:21],
    "idx_brch": _BRANCH[:11] + _BRANCH[13:19] + _BRANCH[11:13] + _BRANCH[19:],
    "idx_cost": _COST_MODELS + _COST,
}
_AT = {name: k for names in (_BUS, _GEN) for k, name in enumerate(names)}
_LOST_LOAD = 5000.0  #: $/MWh; the default of load2disp


def _numbered(*groups: list[str]) -> dict[str, Any]:
    return {name: np.array([[k + 1.0]]) for names in groups for k, name in enumerate(names)}


def _index_function(names: list[str]) -> Callable[[], tuple[Any, ...]]:
    return lambda: tuple(CONSTANTS[name] for name in names)


def _at(*names: str) -> list[int]:
    return [_AT[name] for name in names]


def _tables(mpc: Any, *fields: str) -> list[Array]:
    if not isinstance(mpc, dict):
        raise ValueError("expected the struct of a case")
    return [table_of(mpc, field).copy() for field in fields]


def _toggle(feature: str, mpc: Any, switch: Any) -> Any:
    """The switch is kept where MATPOWER keeps it, in mpc.userfcn.status."""
    callbacks = mpc.get("userfcn", {}) if isinstance(mpc, dict) else None
    status = callbacks.get("status", {}) if isinstance(callbacks, dict) else None
    if callbacks is None or not isinstance(status, dict) or text(switch).lower() not in ("on", "off", "status"):
        raise ValueError(f"expected toggle_{feature}(mpc, 'on') or toggle_{feature}(mpc, 'off')")
    if switch.lower() == "status":
        return status.get(feature, matrix(False))
    on = switch.lower() == "on"
    if on and feature == "softlims":
        raise ValueError(f"toggle_{feature} is not supported")
    return mpc | {"userfcn": callbacks | {"status": status | {feature: matrix(on)}}}


def _is_load(gen: Any) -> Array:
    (units,) = _tables({"gen": gen}, "gen")
    return (units[:, _at("PMIN")] < 0) & (units[:, _at("PMAX")] == 0)


def _modcost(gencost: Any, alpha: Any, change: Any = "SCALE_F") -> Array:
    """F(x) becomes alpha·F(x), F(x / alpha), F(x) + alpha or F(x - alpha)."""
    (costs,) = _tables({"gencost": gencost}, "gencost")
    if text(change) not in ("SCALE_F", "SCALE_X", "SHIFT_F", "SHIFT_X"):
        raise ValueError(f"expected SCALE_F, SCALE_X, SHIFT_F or SHIFT_X, got {change!r}")
    for row, by in zip(costs, np.broadcast_to(matrix(alpha).ravel(), len(costs)), strict=True):
        if row[0] == PIECEWISE:
            axis = row[4 + change.endswith("F") :: 2]
            axis[:] = axis * by if change.startswith("SCALE") else axis + by
        elif (terms := row[4:][np.arange(len(row) - 4) < row[3]]).size:
            cost, x = np.polynomial.Polynomial(terms[::-1]), np.polynomial.Polynomial([0, 1])
            if change.endswith("F"):
                changed = cost * by if change == "SCALE_F" else cost + by
            else:
                changed = cost(x * (1 / by) if change == "SCALE_X" else x - by)
            row[4 : 4 + len(terms)] = np.pad(changed.coef, (0, len(terms) - len(changed.coef)))[::-1]
    return costs


def _scale_load(load: Any, mpc: Any, *rest: Any) -> Any:
    """scale_load(load, mpc, zones, options), or scale_load(load, bus, gen, zones, options, gencost)."""
    if isinstance(mpc, dict):
        return _scaled(load, mpc, *rest)
    tables = {"bus": mpc} | dict(zip(("gen", "gencost"), rest[:1] + rest[3:], strict=False))
    scaled = _scaled(load, tables, *rest[1:3])
    return tuple(scaled[field] for field in tables)


def _scaled(load: Any, mpc: dict[str, Any], zones: Any = (), options: Any = None) -> dict[str, Any]:
    if not isinstance(options, dict | None):
        raise ValueError("expected a struct of options")
    chosen = {"pq": "PQ", "which": "BOTH", "scale": "FACTOR", "cost": -1} | (options or {})
    pq, which, by = text(chosen["pq"]), text(chosen["which"])[:1], text(chosen["scale"])[:1]
    if pq not in ("P", "PQ") or which not in ("F", "D", "B") or by not in ("F", "Q"):
        raise ValueError("expected pq P or PQ; which FIXED, DISPATCHABLE or BOTH; and scale FACTOR or QUANTITY")
    bus, gen, costs = _tables(mpc, "bus", "gen", "gencost")
    wanted, zone = matrix(load).ravel().astype(float), matrix(zones).ravel()
    if not zone.size:
        zone = np.ones(len(bus)) if len(wanted) == 1 else bus[:, _AT["BUS_AREA"]]
    if len(zone) != len(bus) or not np.isin(zone, np.arange(len(wanted) + 1)).all():
        raise ValueError(f"expected a zone from 0 to {len(wanted)} for each of the {len(bus)} buses")
    zone = zone.astype(int)
    loads = np.flatnonzero(_is_load(gen)[:, 0] & (gen[:, _AT["GEN_STATUS"]] > 0))
    zone_of = dict(zip(bus[:, _AT["BUS_I"]], zone, strict=True))
    load_zone = np.array([zone_of.get(number, 0) for number in gen[loads, _AT["GEN_BUS"]]], int)
    if by == "Q":
        fixed = np.bincount(zone, bus[:, _AT["PD"]], len(wanted) + 1)[1:]
        flexible = np.bincount(load_zone, -gen[loads, _AT["PMIN"]], len(wanted) + 1)[1:]
        moved = fixed * (which != "D") + flexible * (which != "F")
        needed = wanted - fixed * (which == "D") - flexible * (which == "F")
        if ((moved == 0) & (needed != 0)).any():
            raise ValueError("expected load to scale in every zone")
        wanted = np.where(moved == 0, 1, needed / moved)
    factor = np.r_[1, wanted]
    if which != "D":
        bus[:, _at("PD", "QD")[: len(pq)]] *= factor[zone, None]
    if which != "F":
        gen[loads[:, None], _at("PG", "PMIN") + _at("QG", "QMIN", "QMAX") * (pq == "PQ")] *= factor[load_zone, None]
        for first in (0, len(gen))[: len(pq)]:
            if len(loads) and len(costs) > first and matrix(chosen["cost"]).any():
                higher = _modcost(costs[first + loads], factor[load_zone])
                costs[first + loads] = _modcost(higher, factor[load_zone], "SCALE_X")
    return mpc | {field: table for field, table in (("bus", bus), ("gen", gen), ("gencost", costs)) if field in mpc}


def _load2disp(mpc: Any, file: Any = "", rows: Any = (), value: Any = _LOST_LOAD) -> dict[str, Any]:
    """Fixed loads become dispatchable ones. No `file` is written."""
    bus, gen, costs = _tables(mpc, "bus", "gen", "gencost")
    if len(costs) != len(gen):
        raise ValueError("expected one row of gencost for each generator")
    chosen = matrix(rows) if matrix(rows).size else bus[:, _at("PD")] > 0
    index = pick(np.arange(len(bus))[:, None], [chosen, EVERY])[:, 0]
    p, q = -bus[index][:, _at("PD", "QD")].T
    columns = {
        "GEN_BUS": bus[index, _AT["BUS_I"]], "PG": p, "QG": q, "QMAX": np.maximum(q, 0), "QMIN": np.minimum(q, 0),
        "VG": bus[index, _AT["VM"]], "MBASE": 100, "GEN_STATUS": 1, "PMAX": np.maximum(p, 0), "PMIN": np.minimum(p, 0),
    }  # fmt: skip
    units, prices = np.zeros((len(index), gen.shape[1])), np.zeros((len(index), max(costs.shape[1], 6)))
    for name, column in columns.items():
        units[:, _AT[name]] = column
    prices[:, :4], prices[:, 4] = (POLYNOMIAL, 0, 0, 2), matrix(value).ravel()
    bus[index[:, None], _at("PD", "QD")] = 0
    labels = {
        field: cell([*mpc[field].flat, *[label] * len(index)], (-1, 1))
        for field, label in (("genfuel", "dl"), ("gentype", "DL"))
        if is_cell(mpc.get(field))
    }
    costs = np.pad(costs, ((0, 0), (0, prices.shape[1] - costs.shape[1])))
    return mpc | labels | {"bus": bus, "gen": np.vstack([gen, units]), "gencost": np.vstack([costs, prices])}


CONSTANTS = _numbered(_BUS_TYPES, _COST_MODELS, _BUS, _GEN, _BRANCH, _COST)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function: _index_function(names) for function, names in _INDEX_FUNCTIONS.items()},
    **{f"toggle_{feature}": partial(_toggle, feature) for feature in ("dcline", "iflims", "reserves", "softlims")},
    "idx_dcline": lambda: _numbered(COLUMNS["dcline"]),
    "isload": _is_load,
    "modcost": _modcost,
    "scale_load": _scale_load,
    "load2disp": _load2disp,
}
