"""The commands `powerflow` and `screen`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import opfnet
from opfnet.cli.choosing import Row, chosen_row, ids_in
from opfnet.cli.options import CaseName, Decimal, Encoding, Loads, Objective, Sep, Unit, Workers, spelling
from opfnet.cli.output import AsJson, Format, Out, checked_format, finish, held, held_for_study, plain
from opfnet.support.errors import InputError

if TYPE_CHECKING:
    from opfnet.grid.case import Case
    from opfnet.grid.scenarios import Scenarios
    from opfnet.results.solution import Solution

Dispatch = Annotated[
    str | None, Option(help="A table of set points, or optimal for the cheapest dispatch. [default: the case's own]")
]
Slack = Annotated[str, Option(help="Who takes the imbalance: reference or shared.")]
QLimits = Annotated[bool, Option("--q-limits/--no-q-limits", help="Units let go of their voltage at a limit.")]
EXPLAINED = 3  #: failed scenarios whose reason is printed


def powerflow(
    case: CaseName,
    loads: Loads = None,
    dispatch: Dispatch = None,
    slack: Slack = "reference",
    q_limits: QLimits = False,
    decimal: Decimal = None,
    sep: Sep = None,
    unit: Unit = None,
    encoding: Encoding = None,
    objective: Objective = "cost",
    out: Annotated[Path | None, Option(help="A folder for the tables of results.")] = None,
    format: Format = "csv",
    as_json: AsJson = False,
    workers: Workers = None,
) -> None:
    """The voltages and flows at given set points, for a case or each scenario of a table."""
    from opfnet.results.layouts import solve_files

    grid, format, table = opfnet.load_case(case, objective=objective), checked_format(format), _table(dispatch)
    stated = spelling(bool(loads or table), decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    scenarios = None if loads is None else opfnet.read_scenarios(loads, grid, **stated)
    with held(out, "solve", solve_files(format, grid, len(scenarios or ())), case, loads, table) as folder:
        given = _set_points(grid, scenarios, dispatch, workers, stated)
        flow = opfnet.power_flow(grid, scenarios, dispatch=given, slack=slack, q_limits=q_limits, workers=workers)
        written = [] if folder is None else opfnet.write_results(flow, folder, format)
    print(json.dumps(plain(_document(flow))) if as_json else _account(flow))
    if written and not as_json:
        print(f"Wrote {', '.join(path.name for path in written)} to {out}")
    raise typer.Exit(0 if (flow.summary["status"] == "converged").all() else 1)


def screen(
    case: CaseName,
    loads: Loads = None,
    row: Row = None,
    dispatch: Dispatch = None,
    rating: Annotated[str, Option(help="A, B, C, or a factor on the normal rating.")] = "A",
    vm_margin: Annotated[float, Option(help="By how many p.u. a voltage may leave its normal range.")] = 0.0,
    branches: Annotated[str | None, Option(help="Ids separated by commas, or all.")] = None,
    generators: Annotated[str | None, Option(help="The same. [default: every element, if none is named]")] = None,
    dc_lines: Annotated[str | None, Option(help="The same.")] = None,
    together: Annotated[list[str] | None, Option(help="Branches that go out at once, as 7,8. Repeatable.")] = None,
    slack: Slack = "shared",
    q_limits: QLimits = True,
    decimal: Decimal = None,
    sep: Sep = None,
    unit: Unit = None,
    encoding: Encoding = None,
    objective: Objective = "cost",
    out: Out = None,
    format: Format = "csv",
    as_json: AsJson = False,
    workers: Workers = None,
) -> None:
    """Try every outage at a fixed dispatch, and list the ratings and voltage limits that break."""
    grid, table = opfnet.load_case(case, objective=objective), _table(dispatch)
    stated = spelling(bool(loads or table), decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    if row is None:
        scenarios = None if loads is None else opfnet.read_scenarios(loads, grid, **stated)
    else:
        scenarios = chosen_row(grid, loads, row, **stated)
    outages = {"branches": ids_in(branches), "generators": ids_in(generators), "dc_lines": ids_in(dc_lines)}
    several = [{"branches": ids_in(ids)} for ids in together] if together else None
    with held_for_study(out, "screening", format, case, loads, table) as folder:
        study = opfnet.screen(
            grid, scenarios, dispatch=_set_points(grid, scenarios, dispatch, workers, stated), rating=rating_in(rating),
            vm_margin=vm_margin, **outages, outages=several, slack=slack, q_limits=q_limits, workers=workers,
        )  # fmt: skip
        finish(study, folder, format, as_json)


def rating_in(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def _table(dispatch: str | None) -> str | None:
    return None if dispatch is None or dispatch.strip().lower() == "optimal" else dispatch


def _set_points(
    case: "Case", scenarios: "Scenarios | None", dispatch: str | None, workers: int | None, stated: dict[str, Any]
) -> Any:
    if dispatch is None or _table(dispatch):
        return dispatch and opfnet.read_dispatch(dispatch, case, **stated)
    optimum = opfnet.solve(case, scenarios, workers=workers)
    for label in optimum.summary.index[optimum.summary["status"] == "failed"][:1]:
        raise InputError(f"--dispatch optimal: the solver finds none for scenario {label}")
    return optimum


def _document(flow: "Solution") -> dict[str, Any]:
    """With scenarios each scalar is a list; the values by bus and unit are then for `--out`."""
    case = flow.case
    told = {"case": case.name} | {name: getattr(flow, name) for name in ("status", "violation", "iterations", "reason")}
    if flow.scenarios is not None:
        return told | {"scenario": list(map(str, flow.summary.index))}
    ids = {"bus": case.buses.id, "generator": case.generators.id, "branch": case.branches.id}
    vectors = "vm", "va", "unserved", "surplus", "surplus_q", "pg", "qg", "p_from", "q_from", "p_to", "q_to", "loading"
    return told | ids | {name: getattr(flow, name) for name in vectors}


def _account(flow: "Solution") -> str:
    import numpy as np

    fields = (np.atleast_2d(values) for values in (flow.vm, flow.loading, flow.p_from + flow.p_to))
    (vm, loading, losses), table = fields, flow.summary[["status", "iterations", "unserved"]].copy()
    is_solved = (table["status"] == "converged").to_numpy()
    measures = {"losses, MW": losses.sum(axis=1), "loading_max, %": loading.max(axis=1, initial=0)}
    for name, values in (measures | {"vm_min": np.fmin.reduce(vm, 1), "vm_max": np.fmax.reduce(vm, 1)}).items():
        table[name] = np.where(is_solved, values, np.nan)
    counts = ", ".join(f"{count:,} {name}" for name, count in table["status"].value_counts().items())
    lines = [f"{flow.case.name}: {counts}", table.to_string(max_rows=20, index=flow.scenarios is not None)]
    for row in np.flatnonzero(~is_solved)[:EXPLAINED]:
        lines.append(flow.reason if flow.scenarios is None else f"{table.index[row]}: {flow[row].reason[0]}")
    return "\n".join(lines)
