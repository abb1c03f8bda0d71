"""The commands `reactive` and `hosting`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import opfnet
from opfnet.cli.choosing import OneOf, Row, chosen_row, ids_in
from opfnet.cli.options import CaseName, Decimal, Encoding, Objective, Sep, Unit, Workers, given, spelling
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
    controls: Annotated[str | None, Option(help="Also set taps, shifts or both, separated by a comma.")] = None,
    compare: Annotated[bool, Option("--compare", help="Also let mixed-integer QCAC and SOC choose.")] = False,
    time_limit: Annotated[float, Option(help="Seconds for each search.")] = 60,
    objective: Objective = "cost",
    out: Out = None,
    format: Format = "csv",
    as_json: AsJson = False,
) -> None:
    """Choose the steps of switched shunts for the least cost."""
    grid = opfnet.load_case(case, objective=objective)
    scenario = chosen_row(grid, loads, row, decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    with held_for_study(out, "reactive dispatch", format, case, shunts, loads) as folder:
        options = given(controls=controls, compare=compare, time_limit=time_limit)
        finish(opfnet.reactive_dispatch(grid, shunts, scenario, **options), folder, format, as_json)


def hosting(
    case: CaseName,
    each: Annotated[bool, Option("--each", help="What each bus takes alone, and not the total at best.")] = False,
    cap: Annotated[
        str | None, Option(help="MW that each bus may take, or a table of bus and cap. The total needs it.")
    ] = None,
    buses: Annotated[str | None, Option(help="Ids separated by commas. [default: all but the reference]")] = None,
    power_factor: Annotated[float, Option(help="Negative for a unit that absorbs reactive power.")] = 1,
    export: Annotated[
        float | None, Option(help="MW that may flow back through each reference bus. [default: 0; any with --each]")
    ] = None,
    vm_min: Annotated[float | None, Option(help="The lowest voltage, p.u. [default: the case's, else 0.9]")] = None,
    vm_max: Annotated[float | None, Option(help="The highest voltage, p.u. [default: the case's, else 1.1]")] = None,
    loads: Annotated[
        Path | None, Option(help="A table of scenarios. With --each the worst row counts; else one is studied.")
    ] = None,
    row: Row = None,
    decimal: Decimal = None,
    sep: Sep = None,
    unit: Unit = None,
    encoding: Encoding = None,
    redispatch: Annotated[bool, Option("--redispatch", help="With --each, the other units make room.")] = False,
    dispatch: Annotated[Path | None, Option(help="With --each, a table of the other units' set points.")] = None,
    slack: Annotated[
        str | None, Option(help="With --each, who gives way: reference or shared. [default: reference]")
    ] = None,
    q_limits: Annotated[
        bool | None, Option(help="With --each, whether units keep to their reactive limits. [default: q-limits]")
    ] = None,
    workers: Workers = None,
    out: Out = None,
    format: Format = "csv",
    as_json: AsJson = False,
) -> None:
    """Find how much new generation, such as PV, each bus or the whole grid can take."""
    grid, kind = opfnet.load_case(case), "bus capacities" if each else "hosting capacity"
    stated = spelling(bool(loads or dispatch), decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    if each and loads is not None and row is None:
        scenario = opfnet.read_scenarios(loads, grid, **stated)
    else:
        scenario = chosen_row(grid, loads, row, **(stated if loads else {}))
    options = given(buses=ids_in(buses), export=export, vm_min=vm_min, vm_max=vm_max, power_factor=power_factor)
    options |= given(redispatch=redispatch, slack=slack, q_limits=q_limits, workers=workers)
    with held_for_study(out, kind, format, case, cap, loads, dispatch) as folder:
        if dispatch is not None:
            options["dispatch"] = opfnet.read_dispatch(dispatch, grid, **stated)
        study = opfnet.hosting_capacity(grid, None if cap is None else _cap(cap), scenario, each=each, **options)
        finish(study, folder, format, as_json)


def _cap(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        if Path(text).expanduser().exists():
            return text
        raise InputError(f"--cap: expected a number of MW, such as 0.1, or a file, got {text!r}") from None
