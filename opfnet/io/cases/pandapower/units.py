"""The elements of a pandapower net that a dispatch may control, and their costs.

These are read from the net's own tables, because pandapower's converter mixes up the cost rows of units that are out
of service and gives the costs of loads wrong signs.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array, DcLines, Generators, Storage
from opfnet.io.cases.pandapower.tables import (
    bus_rows,
    ids_of,
    is_controllable,
    optional,
    options_of,
    require,
    stored,
    text,
)
from opfnet.support.errors import InputError

#: The tables that become generators, in this order, and the sign that turns their power into an injection.
SIGNS = {"ext_grid": 1, "gen": 1, "sgen": 1, "load": -1, "storage": -1, "xward": 1, "dcline": 1}
_SLACK_WEIGHTS = {"ext_grid": 1.0, "gen": 0.0, "xward": 0.0}
_POLYNOMIALS = {
    "p": ("cp0_eur", "cp1_eur_per_mw", "cp2_eur_per_mw2"),
    "q": ("cq0_eur", "cq1_eur_per_mvar", "cq2_eur_per_mvar2"),
}
#: The words by which a unit's `type` tells its fuel, in pandapower's and SimBench's nets.
_FUELS = {"pv": "solar", "wp": "wind", "wt": "wind"} | {
    word: word for word in ("solar", "wind", "hydro", "biomass", "waste", "gas", "oil", "coal", "lignite", "nuclear")
}


def unit_table(net: Any, kind: str) -> pd.DataFrame:
    """The rows that become generators. A load that is not controllable is demand.

    Only a generator's Q can have a cost, so the from end of a DC line with such a cost is one, without active power.
    """
    table = net[kind]
    if kind == "dcline":
        ends = {"from_bus": "bus", "min_q_from_mvar": "min_q_mvar", "max_q_from_mvar": "max_q_mvar"}
        return table[_has_q_cost(net)].rename(columns=ends)
    return table[is_controllable(table, kind)] if kind == "load" else table


def generators(net: Any, xward_buses: Array, stranded: Array) -> Generators:
    """An extended ward's voltage source is a unit without active power at its row in `xward_buses`.

    Only a slack forms a grid, so the units at `stranded` buses are off.
    """
    parts = [_units(net, kind, xward_buses) for kind in SIGNS]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    columns["in_service"] &= ~stranded[columns["bus"]]
    ids, sign, priced = columns["id"], columns.pop("sign"), columns.pop("priced")
    of_line = np.char.startswith(ids, "dcline")
    cost, points = _costs(net, "p", ids, sign, priced & ~of_line)
    q_cost, q_points = _costs(net, "q", ids, sign, priced)
    # runopp takes a DC line's polynomial of what the end injects, but its slopes of what it draws.
    q_points[of_line] = _costs(net, "q", ids, -sign, of_line)[1][of_line]
    return Generators(**columns, cost=cost, cost_points=points, q_cost=q_cost, q_cost_points=q_points)


def _units(net: Any, kind: str, xward_buses: Array) -> dict[str, Array]:
    table, sign, options = unit_table(net, kind), SIGNS[kind], options_of(net)
    free, scaling = is_controllable(table, kind) & (kind != "dcline"), optional(table, "scaling", 1.0)
    technology = text(table, "type")
    technology[np.isin(technology, ["wye", "delta"])] = ""  # the default type tells only how it is connected
    columns = {
        "id": ids_of(table, kind),
        "name": text(table, "name"),
        "bus": xward_buses if kind == "xward" else bus_rows(net, table),
        "in_service": table.in_service.to_numpy(bool),
        "sign": np.full(len(table), sign),
        "priced": free | (kind in ("ext_grid", "gen", "dcline")),
        "vm": optional(table, "vm_pu", 1.0),
        "holds_voltage": np.full(len(table), kind in _SLACK_WEIGHTS),
        "base_mva": optional(table, "sn_mva", np.nan),
        "participation": optional(table, "slack_weight", _SLACK_WEIGHTS.get(kind, 0.0)) * (kind in _SLACK_WEIGHTS),
        "technology": technology,
        "fuel": text(table, "fuel") if "fuel" in table else np.array([_fuel(kind, words) for words in technology], str),
    }
    for name, column, always_free, clipped in (
        ("pg", "p_mw", ("ext_grid",), options.enforce_p_lims and kind in ("gen", "sgen")),
        ("qg", "q_mvar", ("ext_grid", "gen", "xward", "dcline"), options.enforce_q_lims and kind == "sgen"),
    ):
        limits = np.stack([optional(table, f"min_{column}", -np.inf), optional(table, f"max_{column}", np.inf)])
        value = np.zeros(len(table)) if kind in ("xward", "dcline") else optional(table, column, np.nan)
        value = (np.clip(value, *limits) if clipped else value) * scaling
        if kind not in always_free:
            limits = np.where(free, limits, value)
        columns[f"{name}_min"], columns[f"{name}_max"] = sign * limits[::sign] + 0.0
        columns[name] = sign * np.where(np.isnan(value), stored(net, kind, table, column, 0.0), value) + 0.0
    return columns


def _fuel(kind: str, technology: str) -> str:
    """A battery of the type "PV_Storage" has none, and nor has a load."""
    words = re.findall("[a-z]+", technology.lower()) if SIGNS[kind] > 0 else []
    return next((_FUELS[word] for word in words if word in _FUELS), "")


def storage(net: Any, generators: Generators) -> Storage:
    """In one period a battery is its row of `generators`, whose limits may differ for charge and discharge."""
    table, row = net.storage, np.flatnonzero(np.char.startswith(generators.id, "storage "))
    power = np.fmax(*(np.abs(optional(table, f"{end}_p_mw", np.nan)) for end in ("min", "max")))
    power = np.where(np.isnan(power), np.fmax(generators.base_mva[row], np.abs(generators.pg[row])), power)
    energy, efficiency = optional(table, "max_e_mwh", np.nan), optional(table, "efficiency_percent", 100.0)
    return Storage(
        id=generators.id[row],
        name=generators.name[row],
        bus=generators.bus[row],
        power=power,
        energy=energy,
        efficiency=np.where(efficiency <= 1, efficiency, efficiency / 100),  # SimBench puts a share in this column
        energy_min=optional(table, "min_e_mwh", 0.0),
        energy_start=energy * optional(table, "soc_percent", np.nan) / 100,
        qg_min=generators.qg_min[row],
        qg_max=generators.qg_max[row],
        generator=row,
        in_service=generators.in_service[row],
    )


def dc_lines(net: Any, stranded: Array) -> DcLines:
    """A line keeps the direction of its set point, and loses power as in pandapower's power flow."""
    table, backward = net.dcline, is_backward(net.dcline)
    ids, loss, share = ids_of(table, "dcline"), table.loss_mw.to_numpy(float), table.loss_percent.to_numpy(float) / 100
    cost, points = _costs(net, "p", ids, np.ones(len(table)), np.ones(len(table), bool))
    for k in np.flatnonzero(backward):  # costs are of p_from_mw, which is then minus what arrives
        drawn = np.polynomial.Polynomial([loss[k], share[k] - 1])
        terms = np.polynomial.Polynomial(cost[k])(drawn).coef
        cost[k] = np.pad(terms, (0, 3 - len(terms)))
        points[k, :, 0] = (loss[k] - points[k, :, 0]) / (1 - share[k])
        points[k] = points[k, np.argsort(points[k, :, 0])]

    def ends(values: list[Array]) -> Array:
        return np.where(backward, values[::-1], values)

    def at_ends(column: str, default: float) -> list[Array]:
        return [optional(table, column.format(end), default) for end in ("from", "to")]

    bus = ends([bus_rows(net, table, f"{end}_bus") for end in ("from", "to")])
    is_unit = ends([_has_q_cost(net), np.zeros(len(table), bool)])
    low = np.where(is_unit, 0, ends(at_ends("min_q_{}_mvar", -np.inf)))
    high = np.where(is_unit, 0, ends(at_ends("max_q_{}_mvar", np.inf)))
    q = ends([0.0 - stored(net, "dcline", table, f"q_{end}_mvar", 0.0) for end in ("from", "to")])
    vm = ends(at_ends("vm_{}_pu", np.nan))
    return DcLines(
        id=ids,
        name=text(table, "name"),
        bus_from=bus[0],
        bus_to=bus[1],
        p_max=optional(table, "max_p_mw", np.inf),
        q_from_min=low[0],
        q_from_max=high[0],
        q_to_min=low[1],
        q_to_max=high[1],
        loss=loss,
        loss_share=share,
        cost=cost,
        cost_points=points,
        in_service=table.in_service.to_numpy(bool) & ~stranded[bus].any(axis=0),
        p=np.abs(optional(table, "p_mw", 0.0)),
        q_from=q[0],
        q_to=q[1],
        vm_from=vm[0],
        vm_to=vm[1],
    )


def is_backward(dcline: pd.DataFrame) -> Array:
    """As in pandapower, only a line with a positive set point sends from its from bus."""
    return dcline.p_mw.to_numpy(float) <= 0


def _has_q_cost(net: Any) -> Array:
    ids, everyone = ids_of(net.dcline, "dcline"), np.ones(len(net.dcline), bool)
    if not len(ids):
        return everyone
    cost, points = _costs(net, "q", ids, np.ones(len(ids)), everyone)
    return cost.any(axis=1) | ~np.isnan(points).all(axis=(1, 2))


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
