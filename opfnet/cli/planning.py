"""The commands `reactive` and `hosting`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import opfnet
from opfnet.cli.choosing import OneOf, Row, chosen_row, ids_in
from opfnet.cli.options import CaseName, Decimal, Encoding, Objective, Sep, Unit
from opfnet.cli.output import AsJson, Format, Out, finish, held_for_study
from opfnet.support.errors import InputError


def reactive(
    case: CaseName,
    shunts: Annotated[
        Path | None, Option(help="Columns bus, mvar (of a step; reactors below 0) and steps. [default: the case's]")
    ] = None,
    loads: OneOf = None,
    row: Row = None,
    decimal: Decimal = None,
    sep: Sep = None,
    unit: Unit = None,
    encoding: Encoding = None,
    time_limit: Annotated[float, Option(help="Seconds for each of the two integer searches.")] = 60,
    objective: Objective = "cost",
    out: Out = None,
    format: Format = "csv",
    as_json: AsJson = False,
) -> None:
    """Choose the steps of switched shunts for the least cost."""
    grid = opfnet.load_case(case, objective=objective)
    scenario = chosen_row(grid, loads, row, decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    with held_for_study(out, "reactive dispatch", format, case, shunts, loads) as folder:
        finish(opfnet.reactive_dispatch(grid, shunts, scenario, time_limit=time_limit), folder, format, as_json)


def hosting(
    case: CaseName,
    cap: Annotated[str, Option(help="MW of PV that each bus may take, or a table with the columns bus and cap.")],
    buses: Annotated[str | None, Option(help="Ids separated by commas. [default: all but the reference]")] = None,
    export: Annotated[float, Option(help="MW that may flow back through each reference bus.")] = 0,
    vm_min: Annotated[float | None, Option(help="The lowest voltage, p.u. [default: the case's, else 0.9]")] = None,
    vm_max: Annotated[float | None, Option(help="The highest voltage, p.u. [default: the case's, else 1.1]")] = None,
    loads: OneOf = None,
    row: Row = None,
    decimal: Decimal = None,
    sep: Sep = None,
    unit: Unit = None,
    encoding: Encoding = None,
    out: Out = None,
    format: Format = "csv",
    as_json: AsJson = False,
) -> None:
    """Find the most PV that a feeder takes, and where."""
    grid = opfnet.load_case(case)
    scenario, ids = chosen_row(grid, loads, row, decimal=decimal, sep=sep, unit=unit, encoding=encoding), ids_in(buses)
    with held_for_study(out, "hosting capacity", format, case, cap, loads) as folder:
        study = opfnet.hosting_capacity(
            grid, _cap(cap), scenario, buses=ids, export=export, vm_min=vm_min, vm_max=vm_max
        )
        finish(study, folder, format, as_json)


def _cap(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        if Path(text).expanduser().exists():
            return text
        raise InputError(f"--cap: expected a number of MW, such as 0.1, or a file, got {text!r}") from None
