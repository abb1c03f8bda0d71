"""The command `secure`."""

from typing import Annotated

from typer import Option

import opfnet
from opfnet.cli.choosing import OneOf, Row, chosen_row, ids_in
from opfnet.cli.flow import rating_in
from opfnet.cli.options import CaseName, Decimal, Encoding, Objective, Sep, Unit, Workers
from opfnet.cli.output import AsJson, Format, Out, finish, held_for_study


def secure(
    case: CaseName,
    loads: OneOf = None,
    row: Row = None,
    branches: Annotated[str | None, Option(help="Outages: ids separated by commas, or all.")] = None,
    generators: Annotated[str | None, Option(help="The same. [default: every element, if none is named]")] = None,
    dc_lines: Annotated[str | None, Option(help="The same.")] = None,
    rating: Annotated[str, Option(help="After an outage: A, B, C, or a factor on the normal rating.")] = "A",
    vm_margin: Annotated[float, Option(help="p.u. by which a voltage may then leave its normal range.")] = 0.0,
    redispatch: Annotated[float | None, Option(help="MW by which each unit may then be moved.")] = None,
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
    """The cheapest dispatch that survives every outage, what that costs, and the outages that none survives."""
    grid = opfnet.load_case(case, objective=objective)
    scenario = chosen_row(grid, loads, row, decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    outages = {"branches": ids_in(branches), "generators": ids_in(generators), "dc_lines": ids_in(dc_lines)}
    limits = {"rating": rating_in(rating), "vm_margin": vm_margin}
    with held_for_study(out, "secure dispatch", format, case, loads) as folder:
        study = opfnet.secure_dispatch(grid, scenario, **outages, **limits, redispatch=redispatch, workers=workers)
        finish(study, folder, format, as_json)
