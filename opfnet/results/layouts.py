"""The files of each kind of run, and how those of format version 1, which has no manifest, are recognised."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from opfnet.grid.case import LIMITS, Case
from opfnet.support.errors import InputError

FORMATS = ("csv", "parquet", "xlsx")
SHEET_ROWS, SHEET_COLUMNS = 1_048_575, 16_384  #: Excel's limits, less the row of headings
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
    "changes": dict.fromkeys(("totals",), _NEVER),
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


def most_rows(case: Case) -> int:
    """That one scenario has in a table of elements."""
    return max(map(len, case.tables().values()))


def table_file(kind: str, table: str, format: str) -> str:
    """One workbook holds all the tables of a run."""
    return f"{kind.replace(' ', '_') if format == 'xlsx' else table}.{format}"


def table_files(kind: str, tables: Iterable[str], format: str) -> list[str]:
    return list(dict.fromkeys(table_file(kind, table, format) for table in tables))


def solve_files(format: str, case: Case, n: int | None = None) -> list[str]:
    """The names that a solve will need. It is refused if its `n` scenarios cannot fit the format."""
    require_fit(format, "the longest table", rows=(n or 1) * most_rows(case))
    return table_files("solve", solve_tables(case), format)


def study_files(kind: str, format: str, without: Collection[str] = ()) -> list[str]:
    """The names that a study will need, for a command to claim before the work."""
    return [*table_files(kind, (table for table in TABLES[kind] if table not in without), format), REPORT]


def require_fit(format: str, what: str, rows: int = 0, columns: int = 0) -> None:
    for size, most, unit in ((rows, SHEET_ROWS, "rows"), (columns, SHEET_COLUMNS, "columns")):
        if format == "xlsx" and size > most:
            raise InputError(f"format: a sheet of xlsx holds {most:,} {unit}, and {what} needs {size:,}; use parquet")


def unlisted_files(folder: Path, kind: str, listed: Collection[str]) -> list[str]:
    """The files, other than the `listed` ones, that this kind of run left in version 1."""
    found: list[str] = []
    for format in ("csv", "parquet"):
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
