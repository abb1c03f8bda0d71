"""The commands `timeseries` and `contingencies`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import opfnet
from opfnet.cli.choosing import OneOf, Row, chosen_row, ids_in
from opfnet.cli.options import CaseName, Decimal, Encoding, Loads, ModelName, Objective, Sep, Unit, Workers, spelling
from opfnet.cli.output import AsJson, Format, Out, finish, held_for_study
from opfnet.cli.solving import Continuous, Controls


def timeseries(
    case: CaseName,
    loads: Loads = None,
    availability: Annotated[
        list[Path] | None, Option(help="A table of the power that renewable units can give. May be repeated.")
    ] = None,
    per_unit: Annotated[bool | None, Option("--per-unit/--mw", help="It holds shares of pg_max, or MW.")] = None,
    renewables: Annotated[str | None, Option(help="Generator ids. [default: those whose pg_max changes]")] = None,
    hours: Annotated[float | None, Option(help="The length of a row. [default: from its timestamps, or 1]")] = None,
    during: Annotated[str | None, Option(help="The first and last day or time, as in 2020-07-06/2020-07-12.")] = None,
    commit: Annotated[bool, Option("--commit", help="Choose which units run.")] = False,
    gap: Annotated[float | None, Option(help="With --commit, the share of the cost at which to stop.")] = None,
    linked: Annotated[
        bool, Option("--linked/--apart", help="Keep to storage and ramps, or solve each row alone.")
    ] = True,
    window: Annotated[float | None, Option(help="Hours kept of each linked problem; inf is one for all.")] = None,
    look_ahead: Annotated[float | None, Option(help="Hours that it sees beyond them. [default: 24 or more]")] = None,
    saving: Annotated[bool, Option(help="Dispatch again without storage, to find what it saves.")] = True,
    controls: Controls = None,
    continuous: Continuous = False,
    method: Annotated[str, Option(help="As for solve.")] = "ac",
    model: ModelName = None,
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
    """Dispatch each hour of a profile: cost, prices, congestion, curtailment and unserved load."""
    from opfnet.results.layouts import most_rows, require_fit
    from opfnet.studies.time_series_tables import absent_tables

    grid, trained = opfnet.load_case(case, objective=objective), None if model is None else opfnet.load_model(model)
    stated = spelling(bool(loads or availability), decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    if gap is not None and not commit:
        raise opfnet.InputError("--gap: expected it with --commit")
    require_fit(format, "the widest table", columns=1 + most_rows(grid))
    chosen = commit if gap is None else {"gap": gap}
    inputs = case, loads, *(availability or ()), model
    with held_for_study(out, "time series", format, *inputs, without=absent_tables(grid, bool(chosen))) as folder:
        study = opfnet.time_series(
            grid, loads, availability=availability or None, per_unit=per_unit, renewables=ids_in(renewables),
            hours=hours, during=during, commit=chosen, linked=linked, window=window, look_ahead=look_ahead,
            saving=saving, controls=controls, continuous=continuous, method=method, model=trained, workers=workers,
            **stated,
        )  # fmt: skip
        finish(study, folder, format, as_json)


def contingencies(
    case: CaseName,
    loads: OneOf = None,
    row: Row = None,
    branches: Annotated[str | None, Option(help="Ids separated by commas, or all.")] = None,
    generators: Annotated[str | None, Option(help="The same. [default: every element, if none is named]")] = None,
    dc_lines: Annotated[str | None, Option(help="The same.")] = None,
    controls: Controls = None,
    continuous: Continuous = False,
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
    """Re-dispatch for every single outage, ranked, with the reason for each infeasible one."""
    grid = opfnet.load_case(case, objective=objective)
    scenario = chosen_row(grid, loads, row, decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    outages = {"branches": ids_in(branches), "generators": ids_in(generators), "dc_lines": ids_in(dc_lines)}
    with held_for_study(out, "contingencies", format, case, loads) as folder:
        finish(
            opfnet.contingencies(grid, scenario, **outages, controls=controls, continuous=continuous, workers=workers),
            folder,
            format,
            as_json,
        )
