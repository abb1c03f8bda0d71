"""A case, solved or not, as MATPOWER's tables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from opfnet.errors import InputError
from opfnet.grid.case import Case
from opfnet.grid.scenarios import case_in
from opfnet.grid.tables import Array, Generators
from opfnet.grid.validation import refuse
from opfnet.io.ppc import COLUMNS, ISOLATED, PIECEWISE, POLYNOMIAL, REFERENCE, is_dispatchable_load

if TYPE_CHECKING:
    from opfnet.grid.solution import Solution

Tables = dict[str, dict[str, Any]]
_INPUT_WIDTHS = {"bus": 13, "gen": 21, "branch": 13, "dcline": 17}


def case_text(source: Case | Solution, function: str) -> str:
    solution = None if isinstance(source, Case) else source
    case = source if isinstance(source, Case) else _solved_case(source)
    _require_expressible(case)
    tables = _inputs(case)
    lines = [f"function mpc = {function}", "mpc.version = '2';", f"mpc.baseMVA = {_spelled(case.base_mva)};"]
    if solution is not None:
        for field, columns in _results(case, solution).items():
            tables[field] |= columns
        lines.append(f"mpc.f = {_spelled(np.ravel(solution.cost)[0])};")
    if not len(case.dc_lines):
        del tables["dcline"]
    for field, columns in tables.items():
        names = COLUMNS[field][: _INPUT_WIDTHS[field] if solution is None else None]
        lines += _table(field, names, np.column_stack(np.broadcast_arrays(*(columns.get(name, 0) for name in names))))
    units, dc_lines = case.generators, case.dc_lines
    priced = [(units.cost, units.cost_points)]
    if units.q_cost.any() or not np.isnan(units.q_cost_points).all():
        priced.append((units.q_cost, units.q_cost_points))
    if case.has_costs or units.cost.any():
        lines += _table("gencost", COLUMNS["gencost"], _cost_rows(priced))
    if len(dc_lines):
        lines += _table("dclinecost", COLUMNS["gencost"], _cost_rows([(dc_lines.cost, dc_lines.cost_points)]))
    return "\n".join(lines) + "\n"


def _solved_case(solution: Solution) -> Case:
    if not hasattr(solution, "answers"):
        raise InputError(f"expected a Case or a Solution to write, got {type(solution).__name__}")
    if len(solution) != 1:
        raise InputError(f"expected one scenario, such as solution[0], got {len(solution)}")
    if not np.all(solution.solved):
        raise InputError(f"expected a solved case, got the status {np.ravel(solution.status)[0]}")
    return solution.case if solution.scenarios is None else case_in(solution.case, solution.scenarios)


def _require_expressible(case: Case) -> None:
    buses, units, branches, cannot = case.buses, case.generators, case.branches, "as an .m file cannot hold"
    refuse(buses, np.full(case.n_bus, buses.id.dtype.kind == "U"), f"a number as its id, {cannot} text")
    refuse(buses, buses.fused_to >= 0, f"no closed switch, {cannot} one")
    refuse(branches, branches.limits_current & np.isfinite(branches.rating_from), f"no current limit, {cannot} one")
    refuse(branches, branches.rating_from != branches.rating_to, f"one rating for both ends, {cannot} two")
    uneven = (branches.g_from != 0) | (branches.g_to != 0) | (branches.b_from != branches.b_to)
    refuse(branches, uneven, f"only line charging as its shunts, {cannot} iron losses or unequal ends")
    refuse(branches, (branches.angle_min == 0) & (branches.angle_max == 0), f"an angle range, {cannot} one of 0 to 0")
    with np.errstate(all="ignore"):
        implied = (units.qg_min + units.qg_max) / units.pg_min
    only_p = (units.q_per_p == 0) & (units.qg_min == 0) & (units.qg_max == 0)
    other = ~np.isnan(units.q_per_p) & ~only_p & ~(_reads_as_load(units) & np.isclose(implied, units.q_per_p, 1e-9, 0))
    refuse(units, other, f"the power factor that its limits imply, {cannot} another")
    of_q = units.capability[:, :, 1]
    crowded = (of_q == 0).any(axis=1) | ((of_q > 0).sum(axis=1) > 1) | ((of_q < 0).sum(axis=1) > 1)
    refuse(units, crowded, f"one capability line above and one below, {cannot} more")


def _reads_as_load(units: Generators) -> Array:
    return is_dispatchable_load(units.pg_min, units.pg_max, units.qg_min, units.qg_max)


def _inputs(case: Case) -> Tables:
    buses, units, branches, lines = case.buses, case.generators, case.branches, case.dc_lines
    number = buses.id + (buses.id.min() == 0)  # MATPOWER's bus numbers start at 1
    generating = np.isin(np.arange(case.n_bus), units.bus[units.in_service])
    # A trace of positive power keeps MATPOWER from fixing the power factor of a unit that has none.
    pg_max = np.where(_reads_as_load(units) & np.isnan(units.q_per_p), 1e-9, units.pg_max)
    p_min, p_max = (np.where(p < 0, p * (1 - lines.loss_share) - lines.loss, p) for p in (lines.p_min, lines.p_max))
    kind = np.select([~buses.in_service, buses.is_reference, generating], [ISOLATED, REFERENCE, 2], 1)
    return {
        "bus": {
            "BUS_I": number, "BUS_TYPE": kind, "PD": buses.pd, "QD": buses.qd, "GS": buses.gs, "BS": buses.bs,
            "BUS_AREA": 1, "VM": 1, "VA": buses.va, "BASE_KV": np.nan_to_num(buses.base_kv), "ZONE": 1,
            "VMAX": buses.vm_max, "VMIN": buses.vm_min,
        },
        "gen": {
            "GEN_BUS": number[units.bus], "QMAX": units.qg_max, "QMIN": units.qg_min, "VG": 1, "MBASE": case.base_mva,
            "GEN_STATUS": units.in_service, "PMAX": pg_max, "PMIN": units.pg_min, **_capability(units, case.base_mva),
        },
        "branch": {
            "F_BUS": number[branches.bus_from], "T_BUS": number[branches.bus_to], "BR_R": branches.r,
            "BR_X": branches.x, "BR_B": 2 * branches.b_from, "RATE_A": np.nan_to_num(branches.rating_from, posinf=0),
            "TAP": np.where(branches.tap == 1, 0, branches.tap), "SHIFT": branches.shift,
            "BR_STATUS": branches.in_service, "ANGMIN": np.maximum(branches.angle_min, -360),
            "ANGMAX": np.minimum(branches.angle_max, 360),
        },
        "dcline": {
            "F_BUS": number[lines.bus_from], "T_BUS": number[lines.bus_to], "BR_STATUS": lines.in_service, "VF": 1,
            "VT": 1, "PMIN": p_min, "PMAX": p_max, "QMINF": lines.q_from_min, "QMAXF": lines.q_from_max,
            "QMINT": lines.q_to_min, "QMAXT": lines.q_to_max, "LOSS0": lines.loss, "LOSS1": lines.loss_share,
        },
    }  # fmt: skip


def _capability(units: Generators, width: float) -> dict[str, Array]:
    """Each line by its height at 0 and at `width` MW. A side without a line is flat, at the unit's limit."""
    curved = ~np.isnan(units.capability[:, :, 0]).all(axis=1)
    columns = {"PC2": curved * width}
    for side, sign, limit in (("MAX", 1, units.qg_max), ("MIN", -1, units.qg_min)):
        unit, line = np.nonzero(sign * units.capability[:, :, 1] > 0)
        of_p, of_q, bound = units.capability[unit, line].T
        for corner, power in ((f"QC1{side}", 0), (f"QC2{side}", width)):
            columns[corner] = np.where(curved, np.clip(limit, -1e9, 1e9), 0)
            columns[corner][unit] = (bound - of_p * power) / of_q
    return columns


def _results(case: Case, solution: Solution) -> Tables:
    """What the method does not give is written as MATPOWER's default: 1 p.u. for a voltage, else 0."""

    def get(name: str, default: float = 0.0) -> Array:
        return np.nan_to_num(np.ravel(getattr(solution, name)), nan=default)

    def duals(name: str, low: str, high: str) -> dict[str, Array]:
        return {low: np.maximum(-get(name), 0), high: np.maximum(get(name), 0)}

    vm, lines, sent = get("vm", 1.0), case.dc_lines, get("dc_line_p")
    at_from = np.hypot(get("p_from"), get("q_from")) >= np.hypot(get("p_to"), get("q_to"))
    return {
        "bus": {
            "VM": vm, "VA": np.where(case.buses.is_reference, case.buses.va, get("va")),
            "LAM_P": get("price"), "LAM_Q": get("price_q"),
            **duals("vm_price", "MU_VMIN", "MU_VMAX"),
        },
        "gen": {
            "PG": get("pg"), "QG": get("qg"), "VG": vm[case.generators.bus],
            **duals("pg_price", "MU_PMIN", "MU_PMAX"), **duals("qg_price", "MU_QMIN", "MU_QMAX"),
        },
        "branch": {
            "PF": get("p_from"), "QF": get("q_from"), "PT": get("p_to"), "QT": get("q_to"),
            "MU_SF": get("rating_price") * at_from, "MU_ST": get("rating_price") * ~at_from,
            **duals("angle_price", "MU_ANGMIN", "MU_ANGMAX"),
        },
        "dcline": {
            "PF": sent, "PT": (sent * (1 - lines.loss_share) - lines.loss) * lines.in_service,
            "QF": get("dc_line_q_from"), "QT": get("dc_line_q_to"), "VF": vm[lines.bus_from], "VT": vm[lines.bus_to],
        },
    }  # fmt: skip


def _cost_rows(costs: list[tuple[Array, Array]]) -> Array:
    rows = []
    for polynomials, curves in costs:
        for polynomial, padded in zip(polynomials, curves, strict=True):
            power, price = padded[~np.isnan(padded[:, 0])].T
            if len(power):
                points = np.c_[power, price + polynomial[0] + polynomial[1] * power]
                rows.append([PIECEWISE, 0, 0, len(power), *points.ravel()])
            else:
                rows.append([POLYNOMIAL, 0, 0, len(polynomial), *polynomial[::-1]])
    width = max(map(len, rows), default=0)
    return np.array([row + [0] * (width - len(row)) for row in rows])


def _table(field: str, names: list[str], rows: Array) -> list[str]:
    body = ("\t" + "\t".join(map(_spelled, row)) + ";" for row in rows.tolist())
    return ["", "%\t" + "\t".join(names), f"mpc.{field} = [", *body, "];"]


def _spelled(number: float) -> str:
    """With every digit, so that the file reads back to the same numbers."""
    return repr(float(number) + 0.0).removesuffix(".0").replace("inf", "Inf")
