"""A case, solved or not, as the text of a MATPOWER file."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.scenarios import case_in
from opfnet.grid.tables import Array, Generators, Interfaces
from opfnet.io.cases.matpower import extras as matpower_extras
from opfnet.io.cases.matpower.columns import COLUMNS, INPUT_COLUMNS, ISOLATED, PIECEWISE, POLYNOMIAL, PQ, PV, REFERENCE
from opfnet.io.cases.matpower.equivalent import differences, nearest, reads_as_load
from opfnet.io.cases.matpower.ppc import case_from_tables
from opfnet.support.errors import InputError

if TYPE_CHECKING:
    from opfnet.results.solution import Solution

Tables = dict[str, dict[str, Any]]
#: What cannot stand between quotes: control characters, and halves of a surrogate pair.
_UNPRINTABLE = re.compile(r"([\x00-\x1f\x7f\ud800-\udfff])")


def case_text(source: Case | Solution, function: str, approximate: bool) -> str:
    case, solution = (source, None) if isinstance(source, Case) else _of_one_scenario(source)
    notes = differences(case, approximate)
    fields = _fields(nearest(case), solution)
    if solution is not None:
        fields |= {"f": float(np.ravel(solution.cost)[0]), "success": 1.0}
    elif source is not case:
        fields["success"] = 0.0
    toggles = ["dcline"] * bool(len(case.dc_lines)) + ["iflims"] * bool(case.interfaces.in_service.any())
    plain = case_from_tables(fields | {"userfcn": {"status": dict.fromkeys(toggles, True)}}, case.name)
    lines = [f"function mpc = {function}"]
    for field, value in fields.items():
        lines += _assignment(f"mpc.{field}", value)
    if extras := matpower_extras.beyond(case, plain):
        lines += ["", "% What the tables above have no place for. MATPOWER ignores it."]
        lines += _assignment(f"mpc.{matpower_extras.FIELD}", extras)
    lines += [f"mpc = toggle_{feature}(mpc, 'on');" for feature in toggles]
    lines += [f"warning({_quoted(f'{function}: {note}')});" for note in notes]
    return "\n".join(lines) + "\n"


def _of_one_scenario(solution: Solution) -> tuple[Case, Solution | None]:
    """The case as the scenario changes it, with the answer, if there is one, as its stored state and set points."""
    if not hasattr(solution, "answers"):
        raise InputError(f"expected a Case or a Solution to write, got {type(solution).__name__}")
    if len(solution) != 1:
        raise InputError(f"expected one scenario, such as solution[0], got {len(solution)}")
    case = solution.case if solution.scenarios is None else case_in(solution.case, solution.scenarios)
    if not np.all(solution.solved):
        return case, None

    def get(name: str, stored: Array) -> Array:
        values = np.ravel(getattr(solution, name))
        return np.where(np.isnan(values), stored, values)

    buses, units, lines = case.buses, case.generators, case.dc_lines
    vm, held = get("vm", buses.vm), np.where(units.regulated_bus < 0, units.bus, units.regulated_bus)
    position = np.ravel(solution.shunt_position)
    bs = buses.bs + np.bincount(case.shunts.bus, (position - case.shunts.position) * case.shunts.mvar, case.n_bus)
    solved = case.replace(
        buses=buses.replace(vm=vm, va=np.where(buses.is_reference, buses.va, get("va", buses.va)), bs=bs),
        shunts=case.shunts.replace(position=position),
        generators=units.replace(pg=get("pg", units.pg), qg=get("qg", units.qg), vm=vm[held]),
        branches=case.branches.replace(tap=np.ravel(solution.tap), shift=np.ravel(solution.shift)),
        controls=(),
        dc_lines=lines.replace(
            **{name: get(f"dc_line_{name}", getattr(lines, name)) for name in ("p", "q_from", "q_to")},
            vm_from=np.where(np.isnan(lines.vm_from), np.nan, vm[lines.bus_from]),
            vm_to=np.where(np.isnan(lines.vm_to), np.nan, vm[lines.bus_to]),
        ),
    )
    return solved, solution


def _fields(case: Case, solution: Solution | None) -> dict[str, Any]:
    """The fields of mpc that MATPOWER and other programs know."""
    buses, units, lines, tables = case.buses, case.generators, case.dc_lines, _inputs(case)
    for field, columns in ({} if solution is None else _results(case, solution)).items():
        tables[field] |= columns
    fields: dict[str, Any] = {"version": "2", "baseMVA": float(case.base_mva)}
    for field, columns in tables.items():
        names = COLUMNS[field][: INPUT_COLUMNS[field] if solution is None else None]
        if field != "dcline" or len(lines):
            fields[field] = np.column_stack(np.broadcast_arrays(*(columns.get(name, 0.0) for name in names)))
    if case.has_costs or units.cost.any():
        priced = [(units.cost, units.cost_points)]
        if units.q_cost.any() or not np.isnan(units.q_cost_points).all():
            priced.append((units.q_cost, units.q_cost_points))
        fields["gencost"] = _cost_rows(priced)
        fields["gencost"][: len(units), 1:3] = np.c_[units.start_cost, units.stop_cost]
    if len(lines):
        fields["dclinecost"] = _cost_rows([(lines.cost, lines.cost_points)])
    if len(case.interfaces):
        fields["if"] = _interfaces(case.interfaces)
    if not np.isnan(buses.x).all():
        fields["bus_coord"] = np.c_[buses.x, buses.y]
    texts = {
        "bus_name": buses.name, "gen_name": units.name, "gentype": units.technology, "genfuel": units.fuel,
        "branch_name": case.branches.name, "dcline_name": lines.name,
    }  # fmt: skip
    return fields | {field: column for field, column in texts.items() if (column != "").any()}


def _numbered(labels: Array) -> Array:
    """MATPOWER has only numbers, so texts are counted from 1 in the order of the alphabet."""
    return np.unique(labels, return_inverse=True)[1] + 1 if labels.dtype.kind == "U" else labels


def _inputs(case: Case) -> Tables:
    buses, units, branches, lines = case.buses, case.generators, case.branches, case.dc_lines
    number = np.arange(1, case.n_bus + 1) if buses.id.dtype.kind == "U" else buses.id + max(1 - buses.id.min(), 0)
    # A bus is PV for all its units or for none, so those that run decide.
    deciding = units.in_service | ~np.isin(units.bus, units.bus[units.in_service])
    holding = np.isin(np.arange(case.n_bus), units.bus[deciding & units.holds_voltage])
    kind = np.select([~buses.in_service, buses.is_reference, holding], [ISOLATED, REFERENCE, PV], PQ)
    # A trace of positive power keeps MATPOWER from fixing the power factor of a unit that has none.
    pg_max = np.where(reads_as_load(units) & np.isnan(units.q_per_p), 1e-9, units.pg_max)
    # It refuses a load whose set point is off its power factor.
    qg = np.where(reads_as_load(units) & ~np.isnan(units.q_per_p), units.q_per_p * units.pg, units.qg)
    ramp = np.nan_to_num(units.ramp, posinf=0)
    p_min, p_max = (np.where(p < 0, p * (1 - lines.loss_share) - lines.loss, p) for p in (lines.p_min, lines.p_max))
    return {
        "bus": {
            "BUS_I": number, "BUS_TYPE": kind, "PD": buses.pd, "QD": buses.qd, "GS": buses.gs, "BS": buses.bs,
            "BUS_AREA": _numbered(buses.area), "VM": buses.vm, "VA": buses.va, "BASE_KV": np.nan_to_num(buses.base_kv),
            "ZONE": _numbered(buses.zone), "VMAX": buses.vm_max, "VMIN": buses.vm_min,
        },
        "gen": {
            "GEN_BUS": number[units.bus], "PG": units.pg, "QG": qg, "QMAX": units.qg_max, "QMIN": units.qg_min,
            "VG": units.vm, "MBASE": np.nan_to_num(units.base_mva), "GEN_STATUS": units.in_service, "PMAX": pg_max,
            "PMIN": units.pg_min, **_capability(units, case.base_mva), "RAMP_AGC": ramp / 60, "RAMP_10": ramp / 6,
            "RAMP_30": ramp / 2, "APF": np.nan_to_num(units.participation),
        },
        "branch": {
            "F_BUS": number[branches.bus_from], "T_BUS": number[branches.bus_to], "BR_R": branches.r,
            "BR_X": branches.x, "BR_B": 2 * branches.b_from, "RATE_A": np.nan_to_num(branches.rating_from, posinf=0),
            "RATE_B": np.nan_to_num(branches.rating_b, posinf=0), "RATE_C": np.nan_to_num(branches.rating_c, posinf=0),
            "TAP": np.where(branches.tap == 1, 0, branches.tap), "SHIFT": branches.shift,
            "BR_STATUS": branches.in_service, "ANGMIN": np.maximum(branches.angle_min, -360),
            "ANGMAX": np.minimum(branches.angle_max, 360),
        },
        "dcline": {
            "F_BUS": number[lines.bus_from], "T_BUS": number[lines.bus_to], "BR_STATUS": lines.in_service,
            "PF": lines.p, "PT": (lines.p * (1 - lines.loss_share) - lines.loss) * lines.in_service,
            "QF": lines.q_from, "QT": lines.q_to,
            "VF": np.where(np.isnan(lines.vm_from), buses.vm[lines.bus_from], lines.vm_from),
            "VT": np.where(np.isnan(lines.vm_to), buses.vm[lines.bus_to], lines.vm_to),
            "PMIN": p_min, "PMAX": p_max, "QMINF": lines.q_from_min, "QMAXF": lines.q_from_max,
            "QMINT": lines.q_to_min, "QMAXT": lines.q_to_max, "LOSS0": lines.loss, "LOSS1": lines.loss_share,
        },
    }  # fmt: skip


def _interfaces(interfaces: Interfaces) -> dict[str, Array]:
    """One switch puts all limits in force, so those out of service are left out if others are in."""
    ids = interfaces.id
    is_usable = ids.dtype.kind != "U" and (np.diff(ids, prepend=0) > 0).all()  # MATPOWER pairs limits with sorted ids
    number = ids if is_usable else np.arange(1, len(ids) + 1)
    row, column = np.nonzero(interfaces.branches >= 0)
    signed = (interfaces.branches[row, column] + 1) * np.where(interfaces.weights[row, column] < 0, -1, 1)
    weight = abs(interfaces.weights).max(axis=1, keepdims=True)
    limits = np.c_[number, np.c_[interfaces.p_min, interfaces.p_max] / np.where(weight > 0, weight, 1)]
    return {"map": np.c_[number[row], signed], "lims": limits[interfaces.in_service | ~interfaces.in_service.any()]}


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
    """What the method does not give is written as 0."""

    def get(name: str) -> Array:
        return np.nan_to_num(np.ravel(getattr(solution, name)))

    def duals(name: str, low: str, high: str) -> dict[str, Array]:
        return {low: np.maximum(-get(name), 0), high: np.maximum(get(name), 0)}

    at_from = np.hypot(get("p_from"), get("q_from")) >= np.hypot(get("p_to"), get("q_to"))
    return {
        "bus": {"LAM_P": get("price"), "LAM_Q": get("price_q"), **duals("vm_price", "MU_VMIN", "MU_VMAX")},
        "gen": {
            "VG": case.buses.vm[case.generators.bus],  # MATPOWER's units hold their own bus, whichever they regulate
            **duals("pg_price", "MU_PMIN", "MU_PMAX"), **duals("qg_price", "MU_QMIN", "MU_QMAX"),
        },
        "branch": {
            "PF": get("p_from"), "QF": get("q_from"), "PT": get("p_to"), "QT": get("q_to"),
            "MU_SF": get("rating_price") * at_from, "MU_ST": get("rating_price") * ~at_from,
            **duals("angle_price", "MU_ANGMIN", "MU_ANGMAX"),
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
    width = max(map(len, rows), default=4)
    return np.array([row + [0] * (width - len(row)) for row in rows], float).reshape(-1, width)


def _assignment(target: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [line for field, inner in value.items() for line in _assignment(f"{target}.{field}", inner)]
    if not isinstance(value, np.ndarray):
        return [f"{target} = {_quoted(value) if isinstance(value, str) else _spelled(value)};"]
    if value.dtype.kind == "U":
        return ["", f"{target} = {{", *(f"\t{_quoted(text)};" for text in value.tolist()), "};"]
    rows = value.reshape(len(value), -1).tolist() if value.size else []
    names = COLUMNS.get(target.removeprefix("mpc.").replace("dclinecost", "gencost"), [])[: value.shape[-1]]
    body = ("\t" + "\t".join(map(_spelled, row)) + ";" for row in rows)
    return ["", *["%\t" + "\t".join(names)] * bool(names), f"{target} = [", *body, "];"]


def _quoted(text: str) -> str:
    pieces = _UNPRINTABLE.split(text.replace("'", "''"))
    spelled = [f"char({ord(piece)})" if k % 2 else f"'{piece}'" for k, piece in enumerate(pieces)]
    return spelled[0] if len(spelled) == 1 else f"[{', '.join(spelled)}]"


def _spelled(number: float) -> str:
    """With every digit, so that the file reads back to the same numbers."""
    return repr(float(number) + 0.0).removesuffix(".0").replace("inf", "Inf").replace("nan", "NaN")
