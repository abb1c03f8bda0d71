"""The command `solve`."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import opfnet
from opfnet.cli.options import CaseName, Loads, ModelName, Objective, Workers, writable
from opfnet.errors import require_choice

if TYPE_CHECKING:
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
    format: Annotated[str, Option(help="Of those tables: csv or parquet.")] = "csv",
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    workers: Workers = None,
) -> None:
    """Solve a case, or each scenario of a table."""
    format = require_choice("--format", format, ("csv", "parquet"))
    grid = opfnet.load_case(case, objective=objective)
    scenarios = None if loads is None else opfnet.read_scenarios(loads, grid)
    options = {name: value for name, value in (("solver", solver), ("rounds", rounds)) if value is not None}
    trained = None if model is None else opfnet.load_model(model)
    out = out and writable(out)
    solution = opfnet.solve(grid, scenarios, method=method, model=trained, workers=workers, **options)
    solution = opfnet.repair(solution, workers=workers) if repair else solution
    written = [] if out is None else opfnet.write_results(solution, out, format)
    print(json.dumps(_document(solution)) if as_json else _account(solution))
    if written and not as_json:
        print(f"Wrote {', '.join(path.name for path in written)} to {out}")
    raise typer.Exit(0 if (solution.solved if scenarios is None else solution.solved.all()) else 1)


def _document(solution: "Solution") -> dict[str, Any]:
    """With scenarios each of SCALARS is a list; the values by bus and unit are then for `--out`."""
    case, document = solution.case, {"case": solution.case.name, "method": solution.method}
    fields = {name: getattr(solution, name) for name in SCALARS}
    if solution.scenarios is None:
        fields |= {"bus": case.buses.id, "generator": case.generators.id}
        fields |= {name: getattr(solution, name) for name in VECTORS}
    else:
        fields |= {"scenario": list(map(str, solution.summary.index)), "unserved": solution.unserved.sum(axis=1)}
    return document | {name: _plain(values) for name, values in fields.items()}


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _account(solution: "Solution") -> str:
    heading = f"{solution.case.name} by {solution.method}: "
    if solution.scenarios is not None:
        summary = solution.summary
        counts = ", ".join(f"{count:,} {status}" for status, count in summary["status"].value_counts().items())
        shown = summary[["status", "cost", "unserved", "surplus", "violation", "engine"]]
        return f"{heading}{counts}\n{shown.to_string(max_rows=20)}"
    if solution.solved:
        return (
            f"{heading}{solution.status}, {solution.cost:.2f} $/h\n"
            f"worst violation {solution.violation:.1e} p.u.; {solution.iterations} iterations of {solution.engine}"
        )
    lines = [heading + solution.status]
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
