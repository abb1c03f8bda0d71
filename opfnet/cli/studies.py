"""The commands `timeseries` and `contingencies`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import opfnet
from opfnet.cli.options import CaseName, Loads, ModelName, Objective, Workers
from opfnet.cli.output import AsJson, Format, Out, check_output, finish
from opfnet.errors import InputError


def timeseries(
    case: CaseName,
    loads: Loads = None,
    availability: Annotated[Path | None, Option(help="A table of the power that renewable units can give.")] = None,
    per_unit: Annotated[bool | None, Option("--per-unit/--mw", help="It holds shares of pg_max, or MW.")] = None,
    renewables: Annotated[str | None, Option(help="Generator ids. [default: those whose pg_max changes]")] = None,
    hours: Annotated[float | None, Option(help="The length of a row. [default: from its timestamps, or 1]")] = None,
    method: Annotated[str, Option(help="As for solve.")] = "ac",
    model: ModelName = None,
    objective: Objective = "cost",
    out: Out = None,
    format: Format = "csv",
    as_json: AsJson = False,
    workers: Workers = None,
) -> None:
    """Dispatch each hour of a profile: cost, prices, congestion, curtailment and unserved load."""
    grid, trained = opfnet.load_case(case, objective=objective), None if model is None else opfnet.load_model(model)
    check_output(out, format)
    profile = {"availability": availability, "per_unit": per_unit, "renewables": _ids(renewables), "hours": hours}
    study = opfnet.time_series(grid, loads, **profile, method=method, model=trained, workers=workers)
    finish(study, out, format, as_json)


def contingencies(
    case: CaseName,
    loads: Annotated[Path | None, Option(help="A table of scenarios, for the state before the outages.")] = None,
    row: Annotated[str | None, Option(help="Its row: a label, such as a time, or peak for the highest load.")] = None,
    branches: Annotated[str | None, Option(help="Ids separated by commas, or all.")] = None,
    generators: Annotated[str | None, Option(help="The same. [default: every element, if none is named]")] = None,
    dc_lines: Annotated[str | None, Option(help="The same.")] = None,
    objective: Objective = "cost",
    out: Out = None,
    format: Format = "csv",
    as_json: AsJson = False,
    workers: Workers = None,
) -> None:
    """Re-dispatch for every single outage, ranked, with the reason for each infeasible one."""
    from opfnet.studies.inputs import one_row

    grid = opfnet.load_case(case, objective=objective)
    if row is not None and loads is None:
        raise InputError("--row: expected it with --loads, got no table")
    scenario = None if loads is None else one_row(opfnet.read_scenarios(loads, grid), row)
    check_output(out, format)
    outages = {"branches": _ids(branches), "generators": _ids(generators), "dc_lines": _ids(dc_lines)}
    finish(opfnet.contingencies(grid, scenario, **outages, workers=workers), out, format, as_json)


def _ids(text: str | None) -> list[str] | str | None:
    if text is None or text.strip().lower() == "all":
        return text
    return [id_ for id_ in text.replace(";", ",").split(",") if id_.strip()]
