"""The files of each kind of run, and how those of format version 1, which has no manifest, are recognised."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from opfnet.grid.case import LIMITS, Case

FORMATS = ("csv", "parquet")
REPORT = "report.html"

_BUSES = "(scenario,)?bus,pd,qd,vm,va,price,price_q,vm_price,unserved,surplus,surplus_q"
_GENERATORS = "(scenario,)?generator,bus,pg,qg,pg_price,qg_price"
_BRANCHES = "(scenario,)?branch,bus_from,bus_to,p_from,q_from,p_to,q_to,loading,rating_price,angle_price"
_BY_PERIOD = "period,.*"
_NEVER = "(?!)"  #: for a kind that version 1 did not have

#: By kind of run, its tables, each with a pattern for its columns in version 1. No other kind has the first table.
TABLES = {
    "solve": {
        "summary": "scenario,status,cost,served_cost,unserved,surplus,violation,iterations,engine,time,extrapolating",
        "buses": _BUSES,
        "generators": _GENERATORS,
        "branches": _BRANCHES,
        "binding": "(scenario,)?element,id,limit,price,relief",
        "dc_lines": "(scenario,)?DC_line,bus_from,bus_to,dc_line_p,dc_line_q_from,dc_line_q_to",
    },
    "time series": {
        "periods": "period,hours,status,cost,load,generation,losses,price,price_min,price_max,congested_branches,"
        "available,curtailed,unserved,surplus,cause,reason",
        "buses": "bus,demand_mwh,price_mean,price_min,price_max,vm_min,vm_max,unserved_mwh,unserved_hours",
        "generators": "generator,bus,energy_mwh,capacity_factor,revenue,available_mwh,curtailed_mwh",
        "branches": "branch,bus_from,bus_to,congested_hours,loading_mean,loading_max,rating_value",
        "prices": _BY_PERIOD,
        "dispatch": _BY_PERIOD,
        "loading": _BY_PERIOD,
        **dict.fromkeys(("storage", "stored", "charge", "discharge", "areas", "fuels", "commitment"), _NEVER),
    },
    "contingencies": {
        "outages": "element,id,rank,bus_from,bus_to,flow,status,cost,cost_increase,served_cost,unserved,surplus,"
        "redispatch,price_max,cause,reason"
    },
    "screening": dict.fromkeys(("violations", "elements", "outages", "islanding", "unsolved", "periods"), _NEVER),
    "secure dispatch": dict.fromkeys(("outages", "limits", "generators", "buses", "branches"), _NEVER),
    "reactive dispatch": {
        "methods": "method,status,cost,excess,predicted,timed_out,time",
        "shunts": "bus,mvar,steps,on,q,vm(,continuous|,qcac|,soc|,rounded)*",
        "buses": _BUSES,
        "generators": _GENERATORS,
        "branches": _BRANCHES,
    },
    "hosting capacity": {
        "methods": "method,status,capacity,error,violation,rounds,time",
        "buses": "bus,cap,pv,vm,qcac,soc",
        "limits": "element,id,limit,gain",
        "branches": _BRANCHES,
    },
    "bus capacities": dict.fromkeys(("capacities", "limits", "broken"), _NEVER),
    "redispatch": dict.fromkeys(("periods", "generators", "limits", "moves"), _NEVER),
    "replanning": {
        "units": "unit,periods_on_before,periods_on,energy_change,cost_change",
        "schedule": r"unit(,\d+)+",
        "periods": "period,forecast,demand,thermal,renewable,shortfall,reserve,reserve_shortfall",
        "losses": "method,status,cost,units,seconds,loss_percent,gap_percent",
    },
    "comparison": {"report": "method,cost_error_median,cost_error_mean,.*"},
}
#: How the other files of version 1 begin. A model is not among them: nothing tells `run`'s from a user's own.
_PAGE = r"<!doctype html>.*<title>{}</title>.*<style>\.opfnet "
_OTHERS = {
    "time series": {REPORT: _PAGE.format(".*: dispatch over .*")},
    "contingencies": {REPORT: _PAGE.format(".* single outages")},
    "reactive dispatch": {REPORT: _PAGE.format("Reactive dispatch of .*")},
    "hosting capacity": {REPORT: _PAGE.format("PV hosting capacity of .*")},
    "replanning": {REPORT: _PAGE.format("Re-planning .*")},
    "comparison": {
        REPORT: _PAGE.format(".*: methods compared"),
        "report.json": r'\{\s*"case": .*"feasible": .*"drawn": .*"feasible_share": .*"undecided": ',
    },
}


def solve_tables(case: Case) -> list[str]:
    optional = [table for table in ("dc_lines", *LIMITS) if len(getattr(case, table))]
    optional += ["shunts"] * ("shunts" in case.controls)
    return ["summary", "buses", "generators", "branches", "binding", *optional]


def solve_files(format: str, case: Case) -> list[str]:
    return [f"{table}.{format}" for table in solve_tables(case)]


def study_files(kind: str, format: str, without: Collection[str] = ()) -> list[str]:
    """The names that a study will need, for a command to claim before the work."""
    return [*(f"{table}.{format}" for table in TABLES[kind] if table not in without), REPORT]


def unlisted_files(folder: Path, kind: str, listed: Collection[str]) -> list[str]:
    """The files, other than the `listed` ones, that this kind of run left in version 1."""
    found: list[str] = []
    for format in FORMATS:
        patterns = {f"{table}.{format}": pattern for table, pattern in TABLES.get(kind, {}).items()}
        fitting = [
            name for name in patterns if name not in listed and re.fullmatch(patterns[name], _columns(folder / name))
        ]
        if fitting and fitting[0] == next(iter(patterns)):
            found += fitting
    others = _OTHERS.get(kind, {}).items()
    return found + [
        name for name, pattern in others if name not in listed and re.match(pattern, _head(folder / name), re.S)
    ]


def _head(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(2000)


def _columns(path: Path) -> str:
    if path.suffix == ".csv" or not path.is_file():
        return _head(path).partition("\n")[0]
    from pyarrow import ArrowException, parquet

    try:
        return ",".join(parquet.read_schema(path).names)
    except (ArrowException, OSError):
        return ""
