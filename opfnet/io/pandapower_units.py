"""The elements of a pandapower net that inject or draw power, and their costs.

These are read from the net's own tables, because pandapower's converter mixes up the cost rows of units that are out
of service and gives the costs of loads wrong signs.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from opfnet.errors import InputError
from opfnet.grid.tables import Array, DcLines, Generators, Storage

#: The tables that become generators, in this order, and the sign that turns their power into an injection.
SIGNS = {"ext_grid": 1, "gen": 1, "sgen": 1, "load": -1, "storage": -1, "xward": 1}
_POLYNOMIALS = {
    "p": ("cp0_eur", "cp1_eur_per_mw", "cp2_eur_per_mw2"),
    "q": ("cq0_eur", "cq1_eur_per_mvar", "cq2_eur_per_mvar2"),
}


def optional(table: pd.DataFrame, name: str, default: Any) -> Array:
    """A column, with `default` where it is missing or empty."""
    if name not in table:
        return np.full(len(table), default)
    return np.where(table[name].isna(), default, table[name].to_numpy(object)).astype(type(default))


def require(table: pd.DataFrame, kind: str, good: Array, expected: str) -> None:
    if not np.all(good):
        raise InputError(f"{kind} {table.index[np.argmin(good)]}: {expected}")


def bus_rows(net: Any, table: pd.DataFrame, column: str = "bus") -> Array:
    return net.bus.index.get_indexer(table[column])


def is_controllable(table: pd.DataFrame, kind: str) -> Array:
    return optional(table, "controllable", kind == "gen")


def unit_table(net: Any, kind: str) -> pd.DataFrame:
    """The rows that become generators. A load that is not controllable is demand."""
    return net[kind][is_controllable(net[kind], kind)] if kind == "load" else net[kind]


def demand(net: Any) -> Array:
    """(n_bus,) complex MVA of everything that draws a fixed power."""
    load, motor = net.load[~is_controllable(net.load, "load")], net.motor
    electrical = motor.pn_mech_mw * motor.loading_percent / motor.efficiency_percent * motor.scaling
    drawn = [
        ("load", load, (load.p_mw + 1j * load.q_mvar) * load.scaling),
        ("motor", motor, electrical * (1 + 1j * np.tan(np.arccos(motor.cos_phi.to_numpy(float))))),
        *((kind, net[kind], net[kind].ps_mw + 1j * net[kind].qs_mvar) for kind in ("ward", "xward")),
    ]
    for kind, sign in (("asymmetric_load", 1), ("asymmetric_sgen", -1)):
        phases = sum(net[kind][f"p_{phase}_mw"] + 1j * net[kind][f"q_{phase}_mvar"] for phase in "abc")
        drawn.append((kind, net[kind], sign * phases * net[kind].scaling))
    total = np.zeros(len(net.bus), complex)
    for kind, table, power in drawn:
        power = np.where(table.in_service, power.to_numpy(complex), 0)
        require(table, kind, np.isfinite(power), "expected finite numbers as its power and scaling")
        np.add.at(total, bus_rows(net, table), power)
    return total


def generators(net: Any, xward_buses: Array) -> Generators:
    """An extended ward's voltage source is a unit without active power at its row in `xward_buses`."""
    parts = [_units(net, kind, xward_buses) for kind in SIGNS]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    sign, priced = columns.pop("sign"), columns.pop("priced")
    cost, points = _costs(net, "p", columns["id"], sign, priced)
    q_cost, q_points = _costs(net, "q", columns["id"], sign, priced)
    return Generators(**columns, cost=cost, cost_points=points, q_cost=q_cost, q_cost_points=q_points)


def _units(net: Any, kind: str, xward_buses: Array) -> dict[str, Array]:
    table, sign = unit_table(net, kind), SIGNS[kind]
    free, scaling = is_controllable(table, kind), optional(table, "scaling", 1.0)
    columns = {
        "id": np.array([f"{kind} {index}" for index in table.index], str),
        "bus": xward_buses if kind == "xward" else bus_rows(net, table),
        "in_service": table.in_service.to_numpy(bool),
        "sign": np.full(len(table), sign),
        "priced": free | (kind in ("ext_grid", "gen")),
    }
    for name, column, always_free in (("pg", "p_mw", ("ext_grid",)), ("qg", "q_mvar", ("ext_grid", "gen", "xward"))):
        limits = np.stack([optional(table, f"min_{column}", -np.inf), optional(table, f"max_{column}", np.inf)])
        if kind not in always_free:
            limits = np.where(free, limits, 0 if kind == "xward" else optional(table, column, np.nan) * scaling)
        columns[f"{name}_min"], columns[f"{name}_max"] = sign * limits[::sign] + 0.0
    return columns


def storage(net: Any, generators: Generators) -> Storage:
    """In one period a battery is its row of `generators`, whose limits may differ for charge and discharge."""
    table, row = net.storage, np.flatnonzero(np.char.startswith(generators.id, "storage "))
    energy = optional(table, "max_e_mwh", np.nan)
    return Storage(
        id=generators.id[row],
        bus=generators.bus[row],
        power=np.maximum(-generators.pg_min[row], generators.pg_max[row]),
        energy=energy,
        energy_min=optional(table, "min_e_mwh", 0.0),
        energy_start=energy * optional(table, "soc_percent", np.nan) / 100,
        qg_min=generators.qg_min[row],
        qg_max=generators.qg_max[row],
        generator=row,
        in_service=generators.in_service[row],
    )


def dc_lines(net: Any) -> DcLines:
    """A line keeps the direction of its set point, and loses power as in pandapower's power flow."""
    table = net.dcline
    ids = np.array([f"dcline {index}" for index in table.index], str)
    backward = is_backward(table)
    cost, points = _costs(net, "p", ids, np.ones(len(table)), np.ones(len(table), bool))
    has_cost = cost.any(axis=1) | ~np.isnan(points).all(axis=(1, 2))
    require(table, "dcline", ~(backward & has_cost), "a cost on a line with negative p_mw is not supported")

    def ends(values: list[Array]) -> Array:
        return np.where(backward, values[::-1], values)

    bus = ends([bus_rows(net, table, f"{end}_bus") for end in ("from", "to")])
    low = ends([optional(table, f"min_q_{end}_mvar", -np.inf) for end in ("from", "to")])
    high = ends([optional(table, f"max_q_{end}_mvar", np.inf) for end in ("from", "to")])
    return DcLines(
        id=ids,
        bus_from=bus[0],
        bus_to=bus[1],
        p_max=optional(table, "max_p_mw", np.inf),
        q_from_min=low[0],
        q_from_max=high[0],
        q_to_min=low[1],
        q_to_max=high[1],
        loss=table.loss_mw,
        loss_share=table.loss_percent / 100,
        cost=cost,
        cost_points=points,
        in_service=table.in_service,
    )


def is_backward(dcline: pd.DataFrame) -> Array:
    return dcline.p_mw.to_numpy(float) < 0


def _costs(net: Any, power: str, ids: Array, sign: Array, priced: Array) -> tuple[Array, Array]:
    """Polynomials and points of the injection. The net states them in the element's own sign."""
    rows = {id_: row for row, id_ in enumerate(ids.tolist()) if priced[row]}

    def rows_of(table: pd.DataFrame) -> Array:
        return np.array(
            [rows.get(f"{kind} {int(k)}", -1) for kind, k in zip(table.et, table.element, strict=True)], int
        )

    cost, row = np.zeros((len(ids), 3)), rows_of(net.poly_cost)
    terms = np.column_stack([optional(net.poly_cost, name, 0.0) for name in _POLYNOMIALS[power]])
    require(net.poly_cost, "poly_cost", (row < 0) | ~pd.Index(row).duplicated(), "expected one cost for each element")
    cost[row[row >= 0]] = terms[row >= 0]
    cost[:, 1] *= sign

    curves = net.pwl_cost[net.pwl_cost.power_type == power]
    points = np.full((len(ids), max((len(pieces) + 1 for pieces in curves.points), default=0), 2), np.nan)
    for index, k, pieces in zip(curves.index, rows_of(curves), curves.points, strict=True):
        if k < 0:
            continue
        start, end, slope = np.array(pieces, float).T
        if (start[1:] != end[:-1]).any() or not np.isfinite([start, end, slope]).all():
            raise InputError(f"pwl_cost {index}: expected finite ranges that each start where the last one ends")
        if cost[k].any() or not np.isnan(points[k]).all():
            raise InputError(f"pwl_cost {index}: expected one cost for each element, but {ids[k]} has another")
        curve = np.c_[sign[k] * np.r_[start[0], end], np.cumsum(np.r_[start[0] * slope[0], (end - start) * slope])]
        points[k, : len(curve)] = curve[:: int(sign[k])]
    return cost, points
