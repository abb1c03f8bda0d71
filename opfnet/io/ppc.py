"""What MATPOWER's tables mean. They come from an .m file, a PYPOWER dict or another format's converter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opfnet.errors import InputError
from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Branches, Buses, DcLines, Generators

_COLUMNS = {
    "bus": "BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN LAM_P LAM_Q MU_VMAX MU_VMIN",
    "gen": "GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN PC1 PC2 QC1MIN QC1MAX QC2MIN QC2MAX "
    "RAMP_AGC RAMP_10 RAMP_30 RAMP_Q APF MU_PMAX MU_PMIN MU_QMAX MU_QMIN",
    "branch": "F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS ANGMIN ANGMAX "
    "PF QF PT QT MU_SF MU_ST MU_ANGMIN MU_ANGMAX",
    "dcline": "F_BUS T_BUS BR_STATUS PF PT QF QT VF VT PMIN PMAX QMINF QMAXF QMINT QMAXT LOSS0 LOSS1",
    "gencost": "MODEL STARTUP SHUTDOWN NCOST COST",
}
COLUMNS = {table: names.split() for table, names in _COLUMNS.items()}
LEAST_COLUMNS = {"bus": 13, "gen": 10, "branch": 11, "dcline": 17, "gencost": 4, "dclinecost": 4}
REFERENCE, ISOLATED = 3, 4
PIECEWISE, POLYNOMIAL = 1, 2
MAX_DEGREE = 10

#: Fields that change MATPOWER's optimum and have no counterpart in a Case.
UNSUPPORTED = {
    "A": "user constraints",
    "N": "user costs",
    "user_constraints": "nonlinear user constraints",
    "userfcn": "callbacks, such as reserves, interface limits or soft limits,",
    "bus3p": "three-phase buses",
}

Columns = dict[str, Array]


def case_from_tables(tables: Mapping[str, Any], name: str, *, loads_keep_power_factor: bool = True) -> Case:
    """PGLib reads a unit with Pmin < 0 = Pmax as a plain box; MATPOWER holds its power factor."""
    for field, feature in UNSUPPORTED.items():
        if field in tables and tables[field] is not None and not _is_empty(tables[field]):
            raise InputError(f"{feature} (the field {field}) are not supported")
    for field in ("baseMVA", "bus", "gen", "branch"):
        if field not in tables:
            raise InputError(f"expected baseMVA, bus, gen and branch, but {field} is missing")
    base_mva = _numbers(tables, "baseMVA")
    if base_mva.size != 1:
        raise InputError(f"baseMVA: expected one number, got {base_mva.size}")
    bus, gen, branch, line = (_columns(tables, table) for table in ("bus", "gen", "branch", "dcline"))
    with np.errstate(all="ignore"):  # NaN and infinite entries are named by the checks of the Case
        buses = _buses(bus)
        gencost = _table(tables, "gencost")
        return Case(
            name=name,
            base_mva=base_mva.item(),
            buses=buses,
            generators=_generators(gen, gencost, buses, loads_keep_power_factor),
            branches=_branches(branch, buses),
            dc_lines=_dc_lines(line, _table(tables, "dclinecost"), buses),
            has_costs=len(gencost) > 0,
        )


def _is_empty(value: Any) -> bool:
    return 0 in value.shape if hasattr(value, "shape") else hasattr(value, "__len__") and not len(value)


def _numbers(tables: Mapping[str, Any], field: str) -> Array:
    given: Any = tables.get(field)
    try:
        if np.iscomplexobj(given):
            raise TypeError("they are complex")
        return np.atleast_2d(np.asarray([] if given is None else given, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"{field}: expected real numbers in rows of equal length") from error


def _table(tables: Mapping[str, Any], field: str) -> Array:
    numbers, least = _numbers(tables, field), LEAST_COLUMNS[field]
    if not numbers.size:
        return np.zeros((0, least))
    if numbers.ndim != 2 or numbers.shape[1] < least:
        raise InputError(f"{field}: expected a table with at least {least} columns, got shape {numbers.shape}")
    return numbers


def _columns(tables: Mapping[str, Any], field: str) -> Columns:
    """A table by column name. Optional columns that it lacks are 0."""
    numbers = _table(tables, field)
    padded = np.pad(numbers, ((0, 0), (0, max(len(COLUMNS[field]) - numbers.shape[1], 0))))
    return dict(zip(COLUMNS[field], padded.T, strict=False))


def _require(good: Array, field: str, expected: str, got: Array) -> None:
    if not good.all():
        row = int(np.argmin(good))
        shown = ", ".join(f"{number:.12g}" for number in np.atleast_1d(got[row]))
        raise InputError(f"{field} row {row + 1}: expected {expected}, got {shown}")


def _rows_of(numbers: Array, buses: Buses, field: str) -> Array:
    """The row of each bus number."""
    _require(np.isin(numbers, buses.id), field, "a bus that is in the bus table", numbers)
    order = np.argsort(buses.id)
    return order[np.searchsorted(buses.id[order], numbers)]


def _status(status: Array, field: str) -> Array:
    _require(np.isfinite(status), field, "a number as its status", status)
    return status > 0


def _buses(bus: Columns) -> Buses:
    number, kind = bus["BUS_I"], bus["BUS_TYPE"]
    _require((number % 1 == 0) & (np.abs(number) < 2**53), "bus", "a whole bus number", number)
    _require(np.isin(kind, (1, 2, REFERENCE, ISOLATED)), "bus", "bus type 1, 2, 3 or 4", kind)
    return Buses(
        id=number,
        pd=bus["PD"],
        qd=bus["QD"],
        gs=bus["GS"],
        bs=bus["BS"],
        vm_min=bus["VMIN"],
        vm_max=bus["VMAX"],
        is_reference=kind == REFERENCE,
        va=np.where(kind == REFERENCE, bus["VA"], 0),
        base_kv=bus["BASE_KV"],
        in_service=kind != ISOLATED,
    )


def _generators(gen: Columns, gencost: Array, buses: Buses, loads_keep_power_factor: bool) -> Generators:
    n, on = len(gen["GEN_BUS"]), _status(gen["GEN_STATUS"], "gen")
    if len(gencost) not in (0, n, 2 * n):
        raise InputError(f"gencost: expected {n} rows, or {2 * n} with reactive costs, got {len(gencost)}")
    cost, points = _costs(gencost, "gencost", 2 * n)
    is_load = is_dispatchable_load(gen["PMIN"], gen["PMAX"], gen["QMIN"], gen["QMAX"]) & loads_keep_power_factor
    q_per_p = np.where(is_load, (gen["QMIN"] + gen["QMAX"]) / gen["PMIN"], np.nan)
    limits = np.c_[gen["PMIN"], gen["QMIN"], gen["QMAX"]]
    _require(~is_load | np.isfinite(q_per_p), "gen", "finite Pmin, Qmin and Qmax for a dispatchable load", limits)
    return Generators(
        id=np.arange(1, n + 1),
        bus=_rows_of(gen["GEN_BUS"], buses, "gen"),
        pg_min=gen["PMIN"],
        pg_max=gen["PMAX"],
        qg_min=gen["QMIN"],
        qg_max=gen["QMAX"],
        cost=cost[:n],
        cost_points=_trimmed(points[:n]),
        q_cost=cost[n:],
        q_cost_points=_trimmed(points[n:]),
        q_per_p=q_per_p,
        capability=_capability(gen, on),
        in_service=on,
    )


def is_dispatchable_load(pg_min: Array, pg_max: Array, qg_min: Array, qg_max: Array) -> Array:
    """Where MATPOWER ties qg to pg."""
    return (pg_min < 0) & (pg_max == 0) & ((qg_min == 0) != (qg_max == 0))


def _capability(gen: Columns, on: Array) -> Array:
    """The sloped top and bottom of each unit's trapezoid, as lines of unit normal, where they cut its box."""
    p1, p2 = gen["PC1"], gen["PC2"]
    corners = np.column_stack([gen[name] for name in ("PC1", "PC2", "QC1MIN", "QC1MAX", "QC2MIN", "QC2MAX")])
    _require(np.isfinite(corners).all(axis=1), "gen", "a finite capability curve", corners)
    fixed_q = (np.c_[corners[:, 2:], gen["QMAX"]] == gen["QMIN"][:, None]).all(axis=1)
    checked = on & ((p1 != 0) | (p2 != 0)) & ~fixed_q
    _require(~checked | (p1 < p2), "gen", "Pc1 below Pc2 in its capability curve", corners[:, :2])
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
    _require(np.isin(model, (PIECEWISE, POLYNOMIAL)), field, "cost model 1 (piecewise) or 2 (polynomial)", model)
    piecewise = model == PIECEWISE
    needed = count * (1 + piecewise)
    fits = (count % 1 == 0) & (count >= 0) & (needed <= data.shape[1])
    _require(fits, field, f"a count n that fits the {data.shape[1]} numbers after it", count)
    _require(~piecewise | (count >= 2), field, "at least 2 points in a piecewise cost", count)
    _require(piecewise | (count <= MAX_DEGREE + 1), field, f"at most {MAX_DEGREE + 1} coefficients", count)
    used = np.arange(data.shape[1]) < needed[:, None]
    _require((np.isfinite(data) | ~used).all(axis=1), field, "finite costs", data)

    cost, points = np.zeros((n, MAX_DEGREE + 1)), np.full((n, data.shape[1] // 2, 2), np.nan)
    row, column = np.nonzero(used & ~piecewise[:, None])
    cost[row, count[row].astype(int) - 1 - column] = data[row, column]
    row, column = np.nonzero(used & piecewise[:, None])
    points[row, column // 2, column % 2] = data[row, column]
    return cost[:, : np.flatnonzero(cost.any(axis=0)).max(initial=2) + 1], points


def _trimmed(padded: Array) -> Array:
    """Without the trailing entries that are NaN in every row."""
    return padded[:, : np.flatnonzero((~np.isnan(padded)).any(axis=(0, 2))).max(initial=-1) + 1]


def _branches(branch: Columns, buses: Buses) -> Branches:
    status, low, high = branch["BR_STATUS"], branch["ANGMIN"], branch["ANGMAX"]
    _require(np.isin(status, (0, 1)), "branch", "status 0 or 1", status)
    rating = np.where((branch["RATE_A"] == 0) | (branch["RATE_A"] >= 1e10), np.inf, branch["RATE_A"])
    unset = (low == 0) & (high == 0)
    return Branches(
        id=np.arange(1, len(status) + 1),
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
        angle_min=np.where(unset | (low <= -360), -np.inf, low),
        angle_max=np.where(unset | (high >= 360), np.inf, high),
        in_service=status == 1,
    )


def _dc_lines(line: Columns, costs: Array, buses: Buses) -> DcLines:
    n, loss, share = len(line["F_BUS"]), line["LOSS0"], line["LOSS1"]
    if len(costs) not in (0, n):
        raise InputError(f"dclinecost: expected {n} rows, one for each DC line, got {len(costs)}")
    _require(share < 1, "dcline", "LOSS1 below 1", share)
    cost, points = _costs(costs, "dclinecost", n)
    # A limit holds at the sending end, so a negative one bounds the power at the to bus.
    p_min, p_max = (np.where(p < 0, (p + loss) / (1 - share), p) for p in (line["PMIN"], line["PMAX"]))
    return DcLines(
        id=np.arange(1, n + 1),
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
        cost_points=_trimmed(points),
        in_service=_status(line["BR_STATUS"], "dcline"),
    )
