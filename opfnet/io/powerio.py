"""PowerModels JSON and PSS/E raw files, parsed by powerio."""

from __future__ import annotations

import io
import json
import re
from typing import Any

import numpy as np

from opfnet.errors import InputError, extra
from opfnet.grid.case import Case
from opfnet.grid.tables import Array, DcLines
from opfnet.io.groups import first_of_group
from opfnet.io.ppc import ISOLATED, POLYNOMIAL, case_from_tables
from opfnet.io.sources import damaged, first_line

Record = dict[str, Any]

_BUS_TYPES = {"PQ": 1, "PV": 2, "REF": 3, "ISOLATED": ISOLATED}
_BRANCH = "from_id to_id r x b rate_a rate_b rate_c tap shift in_service angmin angmax"
_GENERATOR = "bus pg qg qmax qmin vg mbase in_service pmax pmin"
_DC_LINE = "from to in_service pf pt qf qt vf vt pmin pmax qminf qmaxf qmint qmaxt loss0 loss1"
_REQUIRED = {
    "bus": "bus_i bus_type vmin vmax",
    "load": "load_bus pd qd",
    "shunt": "shunt_bus gs bs",
    "gen": "gen_bus pmin pmax qmin qmax",
    "branch": "f_bus t_bus br_r br_x",
    "dcline": "f_bus t_bus pminf pmaxf pmint pmaxt loss0 loss1",
}
#: What powerio leaves out of these changes no optimum.
_BOOKKEEPING = re.compile(r"\b(ZONE|OWNER|AREA|INTER-AREA TRANSFER|MULTI-SECTION LINE|SUBSTATION|SYSTEM-WIDE)\b")


def read_powermodels(text: str, document: Record, name: str) -> Case:
    if document.get("multinetwork") or "conductors" in document:
        raise InputError("PowerModels multinetwork and multiconductor data are not supported")
    with damaged("PowerModels JSON"):
        records = {key: _checked_records(document, key) for key in _REQUIRED}
        unit = document["baseMVA"] if document.get("per_unit", True) else 1
        case = _case(_parse(text, "powermodels-json", "PowerModels JSON").value, name, unit)
        # powerio keeps the order of the indices but not the indices themselves.
        tables = {
            table: getattr(case, table).replace(id=np.array(list(records[key]), int))
            for table, key in (("generators", "gen"), ("branches", "branch"), ("dc_lines", "dcline"))
        }
        tables["dc_lines"] = _limited_at_both_ends(tables["dc_lines"], list(records["dcline"].values()), unit)
    return case.replace(**tables)


def _checked_records(document: Record, key: str) -> dict[int, Record]:
    """In the order of their indices. powerio would take a default for a value that is missing or no number."""
    records = {int(record.get("index", index)): record for index, record in document.get(key, {}).items()}
    for index, record in records.items():
        for field in _REQUIRED[key].split():
            value = record.get(field, "nothing")
            is_infinite = value is None and re.match("[pq]m(in|ax)", field)  # JSON has no other way to say so
            if not (isinstance(value, int | float) or is_infinite):
                raise InputError(f"{key} {index}: expected a number as {field}, got {value!r:.40}")
    return dict(sorted(records.items()))


def _limited_at_both_ends(lines: DcLines, records: list[Record], unit: float) -> DcLines:
    """PowerModels bounds the power into a DC line at each end. powerio reads the from end alone."""
    from_min, from_max, to_min, to_max = unit * _table(records, "pminf pmaxf pmint pmaxt").T
    low, high = ((lines.loss - into) / (1 - lines.loss_share) for into in (to_max, to_min))
    return lines.replace(p_min=np.fmax(np.fmax(from_min, low), -np.inf), p_max=np.fmin(np.fmin(from_max, high), np.inf))


def read_psse(text: str, name: str) -> Case:
    # powerio would read an older file as revision 33, and a part of a file as a smaller grid.
    header = next((line for line in text.splitlines() if line.strip() and not line.startswith("@!")), "")
    if len(header.partition("/")[0].replace(",", " ").split()) < 3:
        raise InputError("line 1: expected PSS/E revision 32 to 35 as the third number; older files are not supported")
    if not re.search(r"^\s*Q\b", text[-1000:], re.MULTILINE) and len(re.findall(r"(?m)^ *0 *(/|$)", text)) < 17:
        raise InputError("expected every section and the closing Q of a PSS/E file; is it cut short?")
    module = _parse(text, "psse", "a PSS/E raw file")
    for load in json.loads(extra("powerio", "").serialize(module).text)["value"]["data"]["loads"]:
        model = load.get("voltage_model") or {}
        if load["in_service"] and any(model[part] for part in model if part.endswith(("current", "impedance"))):
            raise InputError(f"load at bus {load['bus']}: constant current and admittance loads are not supported")
    return _case(module.value, name)


def _parse(text: str, format: str, kind: str) -> Any:
    powerio = extra("powerio", f"reading {kind}")
    with damaged(kind):
        module = powerio.parse(io.StringIO(text), format=format)
    for found in module.diagnostics:
        drops_data = found.code.endswith(("UNSUPPORTED", "DROPPED", "SUBSTITUTED")) and "REFERENCE" not in found.code
        if found.severity == "error" or (drops_data and not _BOOKKEEPING.search(found.message)):
            raise InputError(f"not supported: {first_line(found.message).partition(': preserved')[0]}")
    return module


def _case(network: Any, name: str, current_unit: float = 1) -> Case:
    """powerio leaves current ratings as the file has them; `current_unit` makes them MVA at 1 p.u."""
    for kind in ("storage", "static_var_compensators"):
        if any(element["in_service"] for element in getattr(network, kind)):
            raise InputError(f"{kind.replace('_', ' ')} in service: not supported")
    buses, branches, units, lines = network.buses, network.branches, network.generators, network.hvdc
    _add_star_points(network, buses, branches)
    rows = {bus["id"]: row for row, bus in enumerate(buses)}
    demand, shunt = _by_bus(network.loads, "p q", rows), _by_bus(network.shunts, "g b", rows)
    current = np.array([bool(branch.get("c_rating_a")) for branch in branches], bool)
    for k in np.flatnonzero(current):
        if branches[k]["rate_a"]:
            raise InputError(f"branch row {k + 1}: a power rating and a current rating together are not supported")
        branches[k]["rate_a"] = branches[k]["c_rating_a"] * current_unit
    kinds = [_BUS_TYPES[bus["kind"].upper()] for bus in buses]
    tables = {
        "baseMVA": network.base_mva,
        "bus": np.c_[_table(buses, "id"), kinds, demand, shunt, _table(buses, "area vm va base_kv zone vmax vmin")],
        "gen": np.c_[_table(units, _GENERATOR), np.reshape([[cap or 0 for cap in u["caps"]] for u in units], (-1, 11))],
        "branch": _table(branches, _BRANCH),
        "dcline": _table(lines, _DC_LINE),
        "gencost": _costs(units, "generator"),
        "dclinecost": _costs(lines, None),
    }
    case = case_from_tables(tables, name, loads_keep_power_factor=False)
    g_from, b_from, g_to, b_to = _table(branches, "g_fr b_fr g_to b_to").T
    return case.replace(
        buses=case.buses.replace(fused_to=_fused(network.switches, rows)),
        branches=case.branches.replace(g_from=g_from, b_from=b_from, g_to=g_to, b_to=b_to, limits_current=current),
    )


def _table(records: list[Record], keys: str) -> Array:
    names = keys.split()
    return np.array([[record.get(name, 0) for name in names] for record in records], float).reshape(-1, len(names))


def _row(rows: dict[int, int], bus: int, element: str) -> int:
    if bus not in rows:
        raise InputError(f"{element}: expected a bus that is in the bus table, got {bus}")
    return rows[bus]


def _by_bus(records: list[Record], keys: str, rows: dict[int, int]) -> Array:
    running = [record for record in records if record["in_service"]]
    total = np.zeros((max(rows.values(), default=-1) + 1, 2))
    np.add.at(total, np.array([_row(rows, r["bus"], "load or shunt") for r in running], int), _table(running, keys))
    return total


def _costs(records: list[Record], needed_by: str | None) -> Array | None:
    """MATPOWER's cost table. If any running record has a cost, `needed_by` names a kind that must all have one."""
    if not any(record["cost"] for record in records):
        return None
    table = np.zeros((len(records), 4 + max(len(record["cost"]["coeffs"]) for record in records if record["cost"])))
    table[:, 0] = POLYNOMIAL
    for row, record in enumerate(records):
        if cost := record["cost"]:
            table[row, : 4 + len(cost["coeffs"])] = [cost["model"], 0, 0, cost["ncost"], *cost["coeffs"]]
        elif needed_by and record["in_service"]:
            raise InputError(f"{needed_by} row {row + 1}: expected a cost, as the others have one")
    return table


def _add_star_points(network: Any, buses: list[Record], branches: list[Record]) -> None:
    """A three-winding transformer is three branches to a new bus, which has no voltage limits to speak of."""
    number = max((bus["id"] for bus in buses), default=0)
    for transformer in network.transformers_3w:
        number, on = number + 1, transformer["in_service"]
        buses.append({"id": number, "kind": "PQ" if on else "ISOLATED", "base_kv": np.nan, "vmin": 0.5, "vmax": 1.5})
        between = np.array([z["r"] + 1j * z["x"] for z in transformer["z"]])  # windings 1-2, 2-3 and 3-1
        for k, winding in enumerate(transformer["windings"]):
            star = between.sum() / 2 - between[(k + 1) % 3]
            branch = winding | {"from_id": winding["bus"], "to_id": number, "r": star.real, "x": star.imag}
            iron = {"g_to": transformer["mag_g"], "b_to": transformer["mag_b"]} if k == 0 else {}
            branches.append(branch | iron | {"in_service": on})


def _fused(switches: list[Record], rows: dict[int, int]) -> Array | None:
    closed = [switch for switch in switches if switch["closed"]]
    if not closed:
        return None
    if any(switch.get("thermal_rating") or switch.get("current_rating") for switch in closed):
        raise InputError("ratings of closed switches are not supported")
    ends = np.array([[_row(rows, switch[end], "switch") for switch in closed] for end in ("from_id", "to_id")])
    first = first_of_group(len(rows), ends)
    return np.where(first == np.arange(len(rows)), -1, first)
