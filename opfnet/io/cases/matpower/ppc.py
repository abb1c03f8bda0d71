"""What MATPOWER's tables mean. They come from an .m file, a PYPOWER dict or another format's converter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Branches, Buses, DcLines, Generators
from opfnet.io.cases.cost_curves import convex_points
from opfnet.io.cases.matpower.columns import (
    ISOLATED,
    PIECEWISE,
    POLYNOMIAL,
    PQ,
    PV,
    REFERENCE,
    Columns,
    as_version_2,
    columns_of,
    numbers_of,
    require_rows,
    table_of,
)
from opfnet.io.cases.matpower.extensions import interfaces_of, reserves_of
from opfnet.io.cases.matpower.labels import coordinates_of, texts_of, unit_labels
from opfnet.support.errors import InputError

MAX_DEGREE = 10
_NO_DC_LINES = DcLines.empty()

#: Fields that change MATPOWER's optimum and have no counterpart in a Case.
UNSUPPORTED = {
    "A": "user constraints",
    "N": "user costs",
    "user_constraints": "nonlinear user constraints",
    "userfcn": "callbacks, such as soft limits,",
    "bus3p": "three-phase buses",
}


def case_from_tables(tables: Mapping[str, Any], name: str, *, loads_keep_power_factor: bool | Array = True) -> Case:
    """PGLib reads a unit with Pmin < 0 = Pmax as a plain box; MATPOWER holds its power factor. A mask may mix both."""
    tables = as_version_2(tables)
    switches = _take_switches(tables)
    if not np.all(switches.get("dcline", True)):
        tables |= {"dcline": None, "dclinecost": None}
    for field, feature in UNSUPPORTED.items():
        if field in tables and tables[field] is not None and not _is_empty(tables[field]):
            raise InputError(f"{feature} (the field {field}) are not supported")
    for field in ("baseMVA", "bus", "gen", "branch"):
        if field not in tables:
            raise InputError(f"expected baseMVA, bus, gen and branch, but {field} is missing")
    base_mva = numbers_of(tables, "baseMVA")
    if base_mva.size != 1:
        raise InputError(f"baseMVA: expected one number, got {base_mva.size}")
    bus, gen, branch, line = (columns_of(tables, table) for table in ("bus", "gen", "branch", "dcline"))
    with np.errstate(all="ignore"):  # NaN and infinite entries are named by the checks of the Case
        buses = _buses(bus, tables)
        generators = _generators(gen, buses, bus["BUS_TYPE"], tables, loads_keep_power_factor)
        branches = _branches(branch, buses, tables)
        reserves = Case.reserves
        if np.all(switches.get("reserves", False)):
            reserves, generators = reserves_of(tables.get("reserves"), generators, gen["RAMP_10"])
        return Case(
            name=name,
            base_mva=base_mva.item(),
            buses=buses,
            generators=generators,
            branches=branches,
            dc_lines=_dc_lines(line, buses, tables),
            reserves=reserves,
            interfaces=interfaces_of(tables.get("if"), len(branches), bool(np.all(switches.get("iflims", False)))),
            has_costs=len(table_of(tables, "gencost")) > 0,
        )


def _take_switches(tables: dict[str, Any]) -> Mapping[str, Any]:
    """What toggle_dcline and its like noted in userfcn.status. Only real callbacks are left behind."""
    callbacks = tables.get("userfcn")
    if not isinstance(callbacks, Mapping) or not isinstance(callbacks.get("status"), Mapping):
        return {}
    tables["userfcn"] = {stage: value for stage, value in callbacks.items() if stage != "status"}
    return callbacks["status"]


def _is_empty(value: Any) -> bool:
    return 0 in value.shape if hasattr(value, "shape") else hasattr(value, "__len__") and not len(value)


def _rows_of(numbers: Array, buses: Buses, field: str) -> Array:
    """The row of each bus number."""
    require_rows(np.isin(numbers, buses.id), field, "a bus that is in the bus table", numbers)
    order = np.argsort(buses.id)
    return order[np.searchsorted(buses.id[order], numbers)]


def _status(status: Array, field: str) -> Array:
    require_rows(np.isfinite(status), field, "a number as its status", status)
    return status > 0


def _positive(values: Array, otherwise: float | Array) -> Array:
    """The format has 0 for "not given"."""
    return np.where(values > 0, values, otherwise)


def _finite(values: Array) -> Array:
    """For columns that the optimum does not depend on."""
    return np.where(np.isfinite(values), values, 0)


def _buses(bus: Columns, tables: Mapping[str, Any]) -> Buses:
    number, kind = bus["BUS_I"], bus["BUS_TYPE"]
    require_rows((number % 1 == 0) & (np.abs(number) < 2**53), "bus", "a whole bus number", number)
    require_rows(np.isin(kind, (PQ, PV, REFERENCE, ISOLATED)), "bus", "bus type 1, 2, 3 or 4", kind)
    return Buses(
        id=number,
        name=texts_of(tables, len(number), "bus_name", "bus_names")[:, 0],
        pd=bus["PD"],
        qd=bus["QD"],
        gs=bus["GS"],
        bs=bus["BS"],
        vm_min=bus["VMIN"],
        vm_max=bus["VMAX"],
        is_reference=kind == REFERENCE,
        vm=_positive(_finite(bus["VM"]), 1),
        va=np.where(kind == REFERENCE, bus["VA"], _finite(bus["VA"])),
        base_kv=bus["BASE_KV"],
        in_service=kind != ISOLATED,
        area=_finite(bus["BUS_AREA"]),
        zone=_finite(bus["ZONE"]),
        **coordinates_of(tables, number),
    )


def _generators(
    gen: Columns, buses: Buses, bus_type: Array, tables: Mapping[str, Any], loads_keep_power_factor: bool | Array
) -> Generators:
    gencost, bus = table_of(tables, "gencost"), _rows_of(gen["GEN_BUS"], buses, "gen")
    n, on = len(gen["GEN_BUS"]), _status(gen["GEN_STATUS"], "gen")
    if len(gencost) not in (0, n, 2 * n):
        raise InputError(f"gencost: expected {n} rows, or {2 * n} with reactive costs, got {len(gencost)}")
    cost, points = _costs(gencost, "gencost", 2 * n)
    is_load = is_dispatchable_load(gen["PMIN"], gen["PMAX"], gen["QMIN"], gen["QMAX"]) & loads_keep_power_factor
    q_per_p = np.where(is_load, (gen["QMIN"] + gen["QMAX"]) / gen["PMIN"], np.nan)
    limits = np.c_[gen["PMIN"], gen["QMIN"], gen["QMAX"]]
    require_rows(~is_load | np.isfinite(q_per_p), "gen", "finite Pmin, Qmin and Qmax for a dispatchable load", limits)
    return Generators(
        id=np.arange(1, n + 1),
        bus=bus,
        pg_min=gen["PMIN"],
        pg_max=gen["PMAX"],
        qg_min=gen["QMIN"],
        qg_max=gen["QMAX"],
        cost=cost[:n],
        cost_points=_trimmed(convex_points(points[:n], on, gen["PMIN"] == gen["PMAX"])),
        q_cost=cost[n:],
        q_cost_points=_trimmed(convex_points(points[n:], on, gen["QMIN"] == gen["QMAX"])),
        q_per_p=q_per_p,
        capability=_capability(gen, on),
        in_service=on,
        holds_voltage=bus_type[bus] != PQ,
        **_operation(gen, gencost),
        **unit_labels(tables, n),
    )


def _operation(gen: Columns, gencost: Array) -> Columns:
    """Set points, and what ties one period or state to the next."""
    per_minute, in_10, in_30 = gen["RAMP_AGC"], gen["RAMP_10"], gen["RAMP_30"]
    # No unit moves as far in one minute as in thirty: RTS-GMLC repeats its MW a minute in all three columns.
    is_repeated = (per_minute == in_10) & (in_10 == in_30)
    hourly = np.where(is_repeated, 60 * per_minute, _positive(2 * in_30, _positive(6 * in_10, 60 * per_minute)))
    share = _positive(_finite(gen["APF"]), 0)
    start, stop = _finite(gencost[: len(share), 1:3]).T if len(gencost) else np.zeros((2, len(share)))
    return {
        "pg": _finite(gen["PG"]),
        "qg": _finite(gen["QG"]),
        "vm": _positive(_finite(gen["VG"]), 1),
        "base_mva": _positive(gen["MBASE"], np.nan),
        "ramp": _positive(hourly, np.inf),
        "participation": np.where(share.any(), share, np.nan),
        "start_cost": start,
        "stop_cost": stop,
    }


def is_dispatchable_load(pg_min: Array, pg_max: Array, qg_min: Array, qg_max: Array) -> Array:
    """Where MATPOWER ties qg to pg."""
    return (pg_min < 0) & (pg_max == 0) & ((qg_min == 0) != (qg_max == 0))


def _capability(gen: Columns, on: Array) -> Array:
    """The sloped top and bottom of each unit's trapezoid, as lines of unit normal, where they cut its box."""
    p1, p2 = gen["PC1"], gen["PC2"]
    corners = np.column_stack([gen[name] for name in ("PC1", "PC2", "QC1MIN", "QC1MAX", "QC2MIN", "QC2MAX")])
    require_rows(np.isfinite(corners).all(axis=1), "gen", "a finite capability curve", corners)
    fixed_q = (np.c_[corners[:, 2:], gen["QMAX"]] == gen["QMIN"][:, None]).all(axis=1)
    checked = on & ((p1 != 0) | (p2 != 0)) & ~fixed_q
    require_rows(~checked | (p1 < p2), "gen", "Pc1 below Pc2 in its capability curve", corners[:, :2])
    lines = np.full((len(p1), 2, 3), np.nan)
    for k, (side, sign) in enumerate((("MAX", 1), ("MIN", -1))):
        slope = (gen[f"QC2{side}"] - gen[f"QC1{side}"]) / (p2 - p1)
        at_zero = gen[f"QC1{side}"] - slope * p1
        ends = at_zero + np.where(slope == 0, 0, slope * np.stack([gen["PMIN"], gen["PMAX"]]))
        cuts = (p1 < p2) & (sign * ends < sign * gen[f"Q{side}"]).any(axis=0)
        lines[cuts, k] = (sign * np.c_[-slope, np.ones(len(p1)), at_zero] / np.hypot(slope, 1)[:, None])[cuts]
    return _trimmed(lines)


def _costs(table: Array, field: str, n: int) -> tuple[Array, Array]:
    """Polynomials (n, >= 3) and points (n, points, 2). Rows beyond the table's end cost nothing."""
    model, count, data = table[:, 0], table[:, 3], table[:, 4:]
    require_rows(np.isin(model, (PIECEWISE, POLYNOMIAL)), field, "cost model 1 (piecewise) or 2 (polynomial)", model)
    piecewise = model == PIECEWISE
    needed = count * (1 + piecewise)
    fits = (count % 1 == 0) & (count >= 0) & (needed <= data.shape[1])
    require_rows(fits, field, f"a count n that fits the {data.shape[1]} numbers after it", count)
    require_rows(~piecewise | (count >= 2), field, "at least 2 points in a piecewise cost", count)
    require_rows(piecewise | (count <= MAX_DEGREE + 1), field, f"at most {MAX_DEGREE + 1} coefficients", count)
    used = np.arange(data.shape[1]) < needed[:, None]
    require_rows((np.isfinite(data) | ~used).all(axis=1), field, "finite costs", data)

    cost, points = np.zeros((n, MAX_DEGREE + 1)), np.full((n, data.shape[1] // 2, 2), np.nan)
    row, column = np.nonzero(used & ~piecewise[:, None])
    cost[row, count[row].astype(int) - 1 - column] = data[row, column]
    row, column = np.nonzero(used & piecewise[:, None])
    points[row, column // 2, column % 2] = data[row, column]
    return cost[:, : np.flatnonzero(cost.any(axis=0)).max(initial=2) + 1], points


def _trimmed(padded: Array) -> Array:
    """Without the trailing entries that are NaN in every row."""
    return padded[:, : np.flatnonzero((~np.isnan(padded)).any(axis=(0, 2))).max(initial=-1) + 1]


def _branches(branch: Columns, buses: Buses, tables: Mapping[str, Any]) -> Branches:
    status, low, high = branch["BR_STATUS"], branch["ANGMIN"], branch["ANGMAX"]
    require_rows(np.isin(status, (0, 1)), "branch", "status 0 or 1", status)
    rating = np.where((branch["RATE_A"] == 0) | (branch["RATE_A"] >= 1e10), np.inf, branch["RATE_A"])
    unset = (low == 0) & (high == 0)
    return Branches(
        id=np.arange(1, len(status) + 1),
        name=texts_of(tables, len(status), "branch_name", "branch_names")[:, 0],
        bus_from=_rows_of(branch["F_BUS"], buses, "branch"),
        bus_to=_rows_of(branch["T_BUS"], buses, "branch"),
        r=branch["BR_R"],
        x=branch["BR_X"],
        b_from=branch["BR_B"] / 2,
        b_to=branch["BR_B"] / 2,
        tap=np.where(branch["TAP"] == 0, 1, branch["TAP"]),
        shift=branch["SHIFT"],
        rating_from=rating,
        rating_to=rating,
        rating_b=_positive(branch["RATE_B"], np.nan),
        rating_c=_positive(branch["RATE_C"], np.nan),
        angle_min=np.where(unset | (low <= -360), -np.inf, low),
        angle_max=np.where(unset | (high >= 360), np.inf, high),
        in_service=status == 1,
    )


def _dc_lines(line: Columns, buses: Buses, tables: Mapping[str, Any]) -> DcLines:
    costs, on = table_of(tables, "dclinecost"), _status(line["BR_STATUS"], "dcline")
    if not len(on) and not len(costs):
        return _NO_DC_LINES
    n, loss, share = len(line["F_BUS"]), line["LOSS0"], line["LOSS1"]
    if len(costs) not in (0, n):
        raise InputError(f"dclinecost: expected {n} rows, one for each DC line, got {len(costs)}")
    require_rows(share < 1, "dcline", "LOSS1 below 1", share)
    cost, points = _costs(costs, "dclinecost", n)
    # A limit holds at the sending end, so a negative one bounds the power at the to bus.
    p_min, p_max = (np.where(p < 0, (p + loss) / (1 - share), p) for p in (line["PMIN"], line["PMAX"]))
    return DcLines(
        id=np.arange(1, n + 1),
        name=texts_of(tables, n, "dcline_name", "dcline_names")[:, 0],
        bus_from=_rows_of(line["F_BUS"], buses, "dcline"),
        bus_to=_rows_of(line["T_BUS"], buses, "dcline"),
        p_min=p_min,
        p_max=p_max,
        q_from_min=line["QMINF"],
        q_from_max=line["QMAXF"],
        q_to_min=line["QMINT"],
        q_to_max=line["QMAXT"],
        loss=loss,
        loss_share=share,
        cost=cost,
        cost_points=_trimmed(convex_points(points, on, p_min == p_max)),
        in_service=on,
        p=_finite(line["PF"]),
        q_from=_finite(line["QF"]),
        q_to=_finite(line["QT"]),
        vm_from=_positive(line["VF"], np.nan),
        vm_to=_positive(line["VT"], np.nan),
    )
