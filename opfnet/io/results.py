"""A solution as a folder of CSV or Parquet tables."""

from __future__ import annotations

from contextlib import ExitStack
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
    format = require_choice("format", format, FORMATS)
    if not isinstance(solution, Solution):
        raise InputError(f"solution: expected the result of opfnet.solve, got {type(solution).__name__}")
    builders = [frames.summary, frames.buses, frames.generators, frames.branches, frames.binding]
    builders += [frames.dc_lines] if len(solution.case.dc_lines) else []
    paths = [Path(directory).expanduser() / f"{build.__name__}.{format}" for build in builders]
    with ExitStack() as stack:
        for build, path in zip(builders, paths, strict=True):
            has_scenario = solution.scenarios is not None or build is frames.summary
            table = _table(build(solution), has_scenario, for_csv=format == "csv")
            with stack.enter_context(atomic(path)).open("wb") as file:
                if format == "csv":
                    file.write(",".join(table.column_names).encode() + b"\n")
                    file.writelines(in_order(_csv_rows, table.to_batches(20_000), count_workers(None)))
                else:
                    repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
                    parquet.write_table(table, file, use_dictionary=repeating)
    return paths


def _csv_rows(rows: pa.RecordBatch) -> pa.Buffer:
    text = pa.BufferOutputStream()
    csv.write_csv(rows, text, csv.WriteOptions(include_header=False))
    return text.getvalue()


def _table(frame: pd.DataFrame, has_scenario: bool, for_csv: bool) -> pa.Table:
    """The index and the columns side by side. Each distinct label is converted once."""
    index = frame.index if isinstance(frame.index, pd.MultiIndex) else pd.MultiIndex.from_arrays([frame.index])
    names = ["scenario", *index.names[1:]] if has_scenario else index.names
    columns = {
        name.replace(" ", "_"): _column(level, for_csv).take(codes)
        for name, level, codes in zip(names, index.levels, index.codes, strict=True)
        if name is not None
    }
    return pa.table(columns | {name: _column(frame[name], for_csv) for name in frame})


def _column(values: pd.Index | pd.Series, for_csv: bool) -> pa.Array:
    if values.dtype.kind in "biuf" or (values.dtype.kind in "mM" and not for_csv):
        return pa.array(values, from_pandas=True)
    text = pa.array(values.astype(str), pa.string())
    # A spreadsheet would run text that starts like a formula.
    return pc.replace_substring_regex(text, r"^([=@\t\r]|[-+].*[^\d.])", r"'\1") if for_csv else text
