"""Arguments that several commands share."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from opfnet.errors import InputError

CaseName = Annotated[str, Argument(metavar="CASE", help="A PGLib name, or a .m, .json or .raw file.")]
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


def writable(folder: Path) -> Path:
    """Make sure of an output folder before the work that fills it."""
    folder = folder.expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to the folder {folder}: {error.strerror}") from error
    return folder
