"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from opfnet.support.errors import InputError

CaseName = Annotated[str, Argument(metavar="CASE", help="A PGLib name, a .m, .json or .raw file, or a folder.")]
Objective = Annotated[str, Option(help="What to minimise: cost or losses.")]
ModelName = Annotated[str | None, Option(help="A model file, or the name of a shipped model.")]
Loads = Annotated[Path | None, Option(help="A table of scenarios: CSV, Parquet or xlsx.")]
Workers = Annotated[int | None, Option(help="Threads. [default: one for each core]")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler, whose workers then solve.")]
Device = Annotated[str, Option(help="cpu, or cuda for exact solves on an NVIDIA GPU.")]
Seed = Annotated[int, Option(help="Seed of all that is random.")]
P = Annotated[float, Option("--p", help="Spread of each load's MW, as a fraction.")]
Q = Annotated[float, Option("--q", help="Spread of each load's MVAr, as a fraction.")]
Epochs = Annotated[int | None, Option(help="Passes over the data. [default: as many as make 2,500 steps]")]
Methods = Annotated[str | None, Option(help="Rows of the report, separated by commas. [default: all]")]
Samples = Annotated[int | None, Option("--samples", "-n", help="Feasible scenarios to train on. [default: by size]")]
Decimal = Annotated[str | None, Option(help="The table's decimal mark, . or ,")]
Sep = Annotated[str | None, Option(help="The character between its columns.")]
Unit = Annotated[str | None, Option(help="The unit of its powers, such as kW.")]
Encoding = Annotated[str | None, Option(help="Its encoding, such as cp1252. [default: utf-8]")]


def given(**options: Any) -> dict[str, Any]:
    """Those that the user has set; the others keep the defaults of the function that takes them."""
    return {name: value for name, value in options.items() if value is not None}


def spelling(has_table: bool, **options: str | None) -> dict[str, Any]:
    """How the user says that a table is written."""
    stated = given(**options)
    if stated and not has_table:
        raise InputError(f"--{next(iter(stated))}: expected it with --loads, got no table")
    return stated
