"""The command `redispatch`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import opfnet
from opfnet.cli.options import CaseName, Decimal, Encoding, Loads, Sep, Unit, Workers, given
from opfnet.cli.output import AsJson, Format, Out, finish, held_for_study
from opfnet.cli.solving import Continuous, Controls


def redispatch(
    case: CaseName,
    schedule: Annotated[Path, Argument(help="A table of each generator's MW, with a row for each hour.")],
    loads: Loads = None,
    bids: Annotated[
        Path | None, Option(help="A table of generator, up, down, up_max, down_max. [default: from the costs]")
    ] = None,
    hours: Annotated[float | None, Option(help="The length of a row. [default: from its timestamps, or 1]")] = None,
    method: Annotated[str, Option(help="ac or ipopt.")] = "ac",
    controls: Controls = None,
    continuous: Continuous = False,
    decimal: Decimal = None,
    sep: Sep = None,
    unit: Unit = None,
    encoding: Encoding = None,
    out: Out = None,
    format: Format = "csv",
    as_json: AsJson = False,
    workers: Workers = None,
) -> None:
    """The least-cost change from a market schedule: who moves, what it costs, and which limits cause it."""
    grid, stated = opfnet.load_case(case), given(decimal=decimal, sep=sep, unit=unit, encoding=encoding)
    options = {"bids": bids, "hours": hours, "method": method, "controls": controls, "continuous": continuous}
    with held_for_study(out, "redispatch", format, case, schedule, loads, bids) as folder:
        finish(opfnet.redispatch(grid, schedule, loads, **options, **stated, workers=workers), folder, format, as_json)
