"""Results as a folder of CSV or Parquet tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from opfnet.errors import InputError, require_choice
from opfnet.files import PathLike, atomic
from opfnet.grid import frames
from opfnet.grid.solution import Solution
from opfnet.parallel import count_workers, in_order

FORMATS = ("csv", "parquet")


def write_results(solution: Solution, directory: PathLike, format: str = "csv") -> list[Path]:
    """Write summary, buses, generators, branches, binding and, if the case has any, dc_lines. Return their paths.

    Files of an earlier run are replaced only when all the new ones are whole.
    """
    if not isinstance(solution, Solution):
        raise InputError(f"solution: expected the result of opfnet.solve, got {type(solution).__name__}")
    with table_writer(directory, format) as append:
        return [append(name, frame) for name, frame in result_tables(solution)]


def result_tables(solution: Solution) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each table of a solution with the name of its file, built one at a time."""
    builders = [frames.summary, frames.buses, frames.generators, frames.branches, frames.binding]
    for build in builders + ([frames.dc_lines] if len(solution.case.dc_lines) else []):
        frame = build(solution)
        if solution.scenarios is not None:
            frame.index = frame.index.set_names(["scenario", *frame.index.names[1:]])
        yield build.__name__, frame


def write_tables(tables: Mapping[str, pd.DataFrame], directory: PathLike, format: str = "csv") -> list[Path]:
    """Write a file for each table, with the named levels of its index as the first columns."""
    with table_writer(directory, format) as append:
        return [append(name, frame) for name, frame in tables.items()]


@contextmanager
def table_writer(directory: PathLike, format: str) -> Iterator[Callable[[str, pd.DataFrame], Path]]:
    """Yield a function that adds rows to the table of a name. The files appear when the block has succeeded."""
    format = require_choice("format", format, FORMATS)
    writers: dict[str, Callable[[pa.Table], None]] = {}

    def append(name: str, frame: pd.DataFrame) -> Path:
        path, table = Path(directory).expanduser() / f"{name}.{format}", _table(frame, for_csv=format == "csv")
        if name not in writers:
            opener = _csv_file if format == "csv" else _parquet_file
            writers[name] = open_files.enter_context(opener(moves.enter_context(atomic(path)), table.schema))
        writers[name](table)
        return path

    with ExitStack() as moves, ExitStack() as open_files:
        yield append


@contextmanager
def _csv_file(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    with path.open("wb") as file:
        pd.DataFrame(columns=_as_text(pa.array(schema.names)).to_pylist()).to_csv(
            file, index=False, lineterminator="\n"
        )
        rows = max(250_000 // len(schema), 1)
        yield lambda table: file.writelines(in_order(_csv_rows, table.to_batches(rows), count_workers(None)))


@contextmanager
def _parquet_file(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with parquet.ParquetWriter(path, schema, use_dictionary=repeating) as writer:
        yield writer.write_table


def _csv_rows(rows: pa.RecordBatch) -> pa.Buffer:
    text = pa.BufferOutputStream()
    csv.write_csv(rows, text, csv.WriteOptions(include_header=False))
    return text.getvalue()


def _table(frame: pd.DataFrame, for_csv: bool) -> pa.Table:
    """The index and the columns side by side. Each distinct label is converted once."""
    index = frame.index if isinstance(frame.index, pd.MultiIndex) else pd.MultiIndex.from_arrays([frame.index])
    columns = {
        name.replace(" ", "_"): _column(level, for_csv).take(pa.array(codes, mask=codes < 0))
        for name, level, codes in zip(index.names, index.levels, index.codes, strict=True)
        if name is not None
    }
    return pa.table(columns | {str(name): _column(values, for_csv) for name, values in frame.items()})


def _column(values: pd.Index | pd.Series, for_csv: bool) -> pa.Array:
    if values.dtype.kind in "biuf" or (values.dtype.kind in "mM" and not for_csv):
        return pa.array(values, from_pandas=True)
    text = pa.array(values.astype(str).to_numpy(object), pa.string(), mask=pd.isna(values.to_numpy()))
    return _as_text(text) if for_csv else text


def _as_text(text: pa.Array) -> pa.Array:
    """A spreadsheet would run text that starts like a formula."""
    return pc.replace_substring_regex(text, r"^([=@\t\r]|[-+].*[^\d.])", r"'\1")
