"""The command `solve`."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import opfnet
from opfnet.cli.options import (
    CaseName,
    Decimal,
    Device,
    Encoding,
    Loads,
    ModelName,
    Objective,
    Scheduler,
    Sep,
    Unit,
    Workers,
    given,
    spelling,
)
from opfnet.cli.output import AsJson, Format, checked_format, held, plain
from opfnet.methods.registry import METHODS, require_method

if TYPE_CHECKING:
    from pandas import DataFrame

    from opfnet.grid.case import Case
    from opfnet.grid.scenarios import Scenarios
    from opfnet.results.solution import Solution

SCALARS = ("status", "cost", "served_cost", "violation", "iterations", "engine", "time", "extrapolating")
CERTIFIED = ("bound", "gap", "proved")
VECTORS = ("vm", "va", "price", "unserved", "surplus", "surplus_q", "pg", "qg")
EXPLAINED = 3  #: infeasible scenarios of a table whose reason is printed
MOVES = 12  #: controls whose new setting is printed
_GROSS = "a tenth of the demand, or the largest load if that is less"

Controls = Annotated[str | None, Option(help="Also set any of taps, shifts and shunts, separated by commas.")]
Continuous = Annotated[bool, Option("--continuous", help="Let those controls stand between their steps.")]


def solve(
    case: CaseName,
    loads: Loads = None,
    decimal: Decimal = None,
    sep: Sep = None,
    unit: Unit = None,
    encoding: Encoding = None,
    method: Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")] = "ac",
    model: ModelName = None,
    solver: Annotated[str | None, Option(help="Of a convex method: block, clarabel, mosek or scs.")] = None,
    rounds: Annotated[str | None, Option(help="How often qcac or tangent convexifies, or auto.")] = None,
    tolerance: Annotated[float | None, Option(help="The violation, in p.u., at which ac may stop early.")] = None,
    certify: Annotated[bool, Option("--certify", help="Bound each optimum, and try to prove each verdict.")] = False,
    controls: Controls = None,
    continuous: Continuous = False,
    repair: Annotated[bool, Option("--repair", help="Move to the nearest AC-feasible dispatch.")] = False,
    objective: Objective = "cost",
    out: Annotated[Path | None, Option(help="A folder for the tables of results.")] = None,
    format: Format = "csv",
    as_json: AsJson = False,
    workers: Workers = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> None:
    """Solve a case, or each scenario of a table. The exact solver checks that what is approximated can be served."""
    from opfnet.grid.controls import with_controls
    from opfnet.results.layouts import solve_files

    grid, method, format = (
        with_controls(opfnet.load_case(case, objective=objective), controls),
        require_method(method).name,
        checked_format(format),
    )
    stated = spelling(loads is not None, decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    scenarios = None if loads is None else opfnet.read_scenarios(loads, grid, **stated)
    options: dict[str, Any] = {"method": method, "workers": workers, "device": device, "scheduler": scheduler}
    # A repair is a check of its own, and can mend even a gross violation.
    options |= given(
        solver=solver,
        rounds=int(rounds) if rounds and rounds.strip().isdecimal() else rounds,
        tolerance=tolerance,
        certify=certify,
        continuous=continuous,
        model=None if model is None else opfnet.load_model(model),
        verify=not repair,
    )
    with held(out, "solve", solve_files(format, grid, len(scenarios or ())), case, loads, model) as folder:
        if scenarios is not None and folder is not None and not repair:
            result = opfnet.solve(grid, scenarios, out=folder, format=format, **options)
            written = result.paths
        else:
            result = opfnet.solve(grid, scenarios, **options)
            result = opfnet.repair(result, workers=workers) if repair else result
            written, method = [] if folder is None else opfnet.write_results(result, folder, format), result.method
    if scenarios is None:
        solved, told = result.solved, _document(result) if as_json else _account(result)
    else:
        solved = not result.summary["status"].isin(("infeasible", "failed")).any()
        told = _columns(result.summary) if as_json else _overview(grid, scenarios, method, continuous, result.summary)
    if isinstance(told, dict):
        print(json.dumps(plain({"case": grid.name, "method": method, "cost_unit": grid.cost_unit} | told)))
    else:
        print(f"{grid.name} by {method}: {told}")
        if written:
            print(f"Wrote {', '.join(path.name for path in written)} to {out}")
    raise typer.Exit(0 if solved else 1)


def _document(solution: "Solution") -> dict[str, Any]:
    ids = {"bus": solution.case.buses.id, "generator": solution.case.generators.id}
    scalars, vectors = ({name: getattr(solution, name) for name in names} for names in (SCALARS, VECTORS))
    scalars |= {name: getattr(solution, name) for name in CERTIFIED if _is_certified(solution)}
    vectors |= {name: getattr(solution, name) for name in ("tap", "shift") if solution.case.controls}
    if "shunts" in solution.case.controls:
        vectors |= {"shunt": solution.case.shunts.id, "shunt_position": solution.shunt_position}
    if math.isfinite(solution.continuous_cost):
        scalars["continuous_cost"] = solution.continuous_cost
    return scalars | ids | vectors | {"reason": "" if solution.solved else _reason(solution)}


def _columns(summary: "DataFrame") -> dict[str, Any]:
    """With scenarios each of SCALARS is a list; the values by bus and unit are then for `--out`."""
    scalars = {name: summary[name] for name in (*SCALARS, *CERTIFIED, "continuous_cost") if name in summary}
    return scalars | {"scenario": list(map(str, summary.index)), "unserved": summary["unserved"]}


def _overview(case: "Case", scenarios: "Scenarios", method: str, continuous: bool, summary: "DataFrame") -> str:
    status = summary["status"]
    counts = ", ".join(f"{count:,} {name}" for name, count in status.value_counts().items())
    shown = summary[
        ["status", "cost", "unserved", "surplus", "violation", "engine", *summary.columns.intersection(CERTIFIED)]
    ]
    shown = shown.rename(columns={"cost": f"{case.objective}, {case.cost_unit}"})
    lines = [counts, shown.to_string(max_rows=20)]
    for row in (status == "infeasible").to_numpy().nonzero()[0][:EXPLAINED]:
        # The results may be on disk only, and an infeasible one is the exact solver's anyway.
        again = opfnet.solve(case, scenarios[row], continuous=continuous)
        lines.append(f"{summary.index[row]}: {_reason(again, method)}")
    if status.isin(("approximate", "bound")).any():
        lines.append(_checked(method))
    if (status == "failed").any() and method in METHODS and METHODS[method].approximates_ac:
        lines.append(f"An answer has failed if its violation exceeds {_GROSS}.")
    return "\n".join(lines)


def _account(solution: "Solution") -> str:
    if solution.solved:
        case = solution.case
        amount = f"{solution.cost:.2f} {case.cost_unit}"
        amount += " generated, with the least losses" if case.objective == "losses" else ""
        lines = [
            f"{solution.status}, {amount}",
            f"worst violation {solution.violation:.1e} p.u.; {solution.iterations} iterations of {solution.engine}",
        ]
        if math.isfinite(relaxed := solution.continuous_cost):
            lines.append(f"in whole steps; continuous controls would give {relaxed:.2f} {case.cost_unit}")
        lines += _moves(solution)
        if _is_certified(solution):
            lines.append(f"lower bound {solution.bound:.2f} {case.cost_unit}, a gap of {solution.gap:.2%}")
        return "\n".join(lines if solution.status == "optimal" else [*lines, _checked(solution.method)])
    from opfnet.results.reasons import TRACE

    lines = [solution.status, _reason(solution)]
    if _is_certified(solution):
        lines.append("The SOC relaxation proves it." if solution.proved else "The SOC relaxation does not prove it.")
    missing = solution.buses[["unserved", "surplus", "surplus_q"]]
    missing = missing[(missing.abs() > TRACE * missing.abs().max(axis=None)).any(axis=1)]
    if solution.status == "infeasible" and len(missing):
        limits = solution.binding.nlargest(10, "relief").drop(columns="price")
        lines += ["By bus, in MW and MVAr:", missing.to_string(max_rows=20)]
        lines += ["Limits that bind most:", limits.to_string(index=False)] if len(limits) else []
    return "\n".join(lines)


def _moves(solution: "Solution") -> list[str]:
    """A line for each of the first few controls that the solve has moved."""
    branches, shunts, lines = solution.case.branches, solution.case.shunts, []
    for what, table, before, after in (
        ("tap of branch", branches, branches.tap, solution.tap),
        ("shift of branch", branches, branches.shift, solution.shift),
        ("steps on of shunt", shunts, shunts.position, solution.shunt_position),
    ):
        rows = (abs(after - before) > 1e-6).nonzero()[0]
        for row, name in zip(rows, table.called(rows), strict=True):
            lines.append(f"{what} {name}: {after[row]:z.5g}, from {before[row]:z.5g}")
    return lines if len(lines) <= MOVES else [*lines[:MOVES], f"and {len(lines) - MOVES:,} more, which --out writes"]


def _is_certified(solution: "Solution") -> bool:
    return not math.isnan(solution.answers.bound[0])


def _checked(method: str) -> str:
    """What is known of an answer that is no exact optimum."""
    if method not in METHODS:
        return "A repaired dispatch meets the AC equations and limits."
    if METHODS[method].is_bound:
        return "A bound is no dispatch. It is given only where the exact solver does not find the scenario infeasible."
    return "Checked: where the status is approximate the demand can be served. --repair gives a dispatch that does so."


def _reason(solution: "Solution", method: str | None = None) -> str:
    """Why one scenario is not solved. `method` found it infeasible, if `solution` is another's."""
    from opfnet.methods.verdicts import gross_violation

    facts, violation = METHODS.get(solution.method), solution.answers.violation[0]
    if solution.summary["status"].iloc[0] == "failed" and facts is not None and facts.approximates_ac:
        limit = gross_violation(solution.case, solution.batch)[0]
        if violation > limit:
            return f"It is {violation:.3g} p.u. from AC-feasible. The limit is {limit:.3g} p.u.: {_GROSS}."
    reason = solution.reason if solution.scenarios is None else str(solution.reason[0])
    return reason or f"{method or solution.method} has no solution, and no load is known that cannot be served."
