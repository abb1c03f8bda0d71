"""The command `solve`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import opfnet
from opfnet.cli.options import CaseName, Device, Loads, ModelName, Objective, Scheduler, Workers
from opfnet.cli.output import AsJson, Format, check_output, plain

if TYPE_CHECKING:
    from pandas import DataFrame

    from opfnet.grid.solution import Solution

SCALARS = ("status", "cost", "served_cost", "violation", "iterations", "engine", "time", "extrapolating")
VECTORS = ("vm", "va", "price", "unserved", "surplus", "surplus_q", "pg", "qg")


def solve(
    case: CaseName,
    loads: Loads = None,
    method: Annotated[str, Option(help="ac, ipopt, nn, qcac, tangent, soc, sdp or dc.")] = "ac",
    model: ModelName = None,
    solver: Annotated[str | None, Option(help="The conic solver of a convex method.")] = None,
    rounds: Annotated[int | None, Option(help="How often qcac or tangent convexifies.")] = None,
    repair: Annotated[bool, Option("--repair", help="Move to the nearest AC-feasible dispatch.")] = False,
    objective: Objective = "cost",
    out: Annotated[Path | None, Option(help="A folder for the tables of results.")] = None,
    format: Format = "csv",
    as_json: AsJson = False,
    workers: Workers = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> None:
    """Solve a case, or each scenario of a table."""
    grid = opfnet.load_case(case, objective=objective)
    scenarios = None if loads is None else opfnet.read_scenarios(loads, grid)
    options: dict[str, Any] = {"method": method, "workers": workers, "device": device, "scheduler": scheduler}
    options |= {name: value for name, value in (("solver", solver), ("rounds", rounds)) if value is not None}
    options["model"] = None if model is None else opfnet.load_model(model)
    check_output(out, format)
    if scenarios is not None and out is not None and not repair:
        result = opfnet.solve(grid, scenarios, out=out, format=format, **options)
        written, method = result.paths, method.strip().lower()
    else:
        result = opfnet.solve(grid, scenarios, **options)
        result = opfnet.repair(result, workers=workers) if repair else result
        written, method = [] if out is None else opfnet.write_results(result, out, format), result.method
    if scenarios is None:
        solved, told = result.solved, _document(result) if as_json else _account(result)
    else:
        # A CSV file does not keep the type of the labels.
        summary = result.summary if scenarios.index is None else result.summary.set_axis(scenarios.index)
        solved = not summary["status"].isin(("infeasible", "failed")).any()
        told = _columns(summary) if as_json else _overview(summary)
    if isinstance(told, dict):
        print(json.dumps(plain({"case": grid.name, "method": method} | told)))
    else:
        print(f"{grid.name} by {method}: {told}")
        if written:
            print(f"Wrote {', '.join(path.name for path in written)} to {out}")
    raise typer.Exit(0 if solved else 1)


def _document(solution: "Solution") -> dict[str, Any]:
    ids = {"bus": solution.case.buses.id, "generator": solution.case.generators.id}
    scalars, vectors = ({name: getattr(solution, name) for name in names} for names in (SCALARS, VECTORS))
    return scalars | ids | vectors


def _columns(summary: "DataFrame") -> dict[str, Any]:
    """With scenarios each of SCALARS is a list; the values by bus and unit are then for `--out`."""
    scalars = {name: summary[name] for name in SCALARS}
    return scalars | {"scenario": list(map(str, summary.index)), "unserved": summary["unserved"]}


def _overview(summary: "DataFrame") -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in summary["status"].value_counts().items())
    shown = summary[["status", "cost", "unserved", "surplus", "violation", "engine"]]
    return f"{counts}\n{shown.to_string(max_rows=20)}"


def _account(solution: "Solution") -> str:
    if solution.solved:
        return (
            f"{solution.status}, {solution.cost:.2f} $/h\n"
            f"worst violation {solution.violation:.1e} p.u.; {solution.iterations} iterations of {solution.engine}"
        )
    lines = [solution.status]
    missing = solution.buses[["unserved", "surplus", "surplus_q"]]
    missing = missing[missing.abs().sum(axis=1) > 0]
    if len(missing):
        limits = solution.binding.nlargest(10, "relief").drop(columns="price")
        lines += [
            f"{missing['unserved'].sum():.6g} MW unserved. By bus, in MW and MVAr:",
            missing.to_string(max_rows=20),
        ]
        lines += ["Limits that bind most:", limits.to_string(index=False)] if len(limits) else []
    return "\n".join(lines)
