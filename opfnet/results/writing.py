"""Results as a folder of CSV or Parquet tables."""

from __future__ import annotations

import codecs
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from opfnet.grid.case import LIMITS
from opfnet.results import frames
from opfnet.results.binding import binding
from opfnet.results.folders import Folder, claim
from opfnet.results.layouts import FORMATS, solve_files, solve_tables
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError, require_choice
from opfnet.support.files import PathLike, atomic, writing
from opfnet.support.parallel import count_workers, in_order

KIND = "solve"
TEXT = "text"  #: among the types of columns, whose others are pandas' own
#: A spreadsheet would run such text, unless it is a plain number. Quotes in front make the escape reversible.
_FORMULA, _NUMBER = r"'*[-+=@\t\r]", r"^[-+][\d.]*%?$"


def write_results(solution: Solution, directory: PathLike, format: str = "csv") -> list[Path]:
    """Write summary, buses, generators, branches, binding, and the other tables that apply. Return their paths.

    They replace the results of an earlier solve, once all are whole, and no other file.
    """
    if not isinstance(solution, Solution):
        raise InputError(f"solution: expected the result of opfnet.solve, got {type(solution).__name__}")
    format = require_choice("format", format, FORMATS)
    names = solve_files(format, solution.case)
    with claim(directory, KIND, names) as folder, table_writer(folder, format) as append:
        return [append(name, frame) for name, frame in result_tables(solution)]


def result_tables(solution: Solution) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each table of a solution with the name of its file, built one at a time."""
    case = solution.case
    for name in solve_tables(case):
        frame = binding(solution) if name == "binding" else getattr(frames, name)(solution)
        limited = (getattr(case, table) for table in ("buses", "generators", "branches", *LIMITS))
        if "id" in frame and all(rows.id.dtype.kind == "i" for rows in limited):
            frame["id"] = frame["id"].astype("int64")
        if solution.scenarios is not None:
            frame.index = frame.index.set_names(["scenario", *frame.index.names[1:]])
        yield name, frame


@contextmanager
def table_writer(folder: Folder, format: str) -> Iterator[Callable[[str, pd.DataFrame], Path]]:
    """Yield a function that adds rows to the table of a name. The folder is published when the block has succeeded.

    The named levels of a frame's index become the first columns.
    """
    writers: dict[str, Callable[[pa.Table], None]] = {}
    columns: dict[str, Mapping[str, str]] = {}

    def append(name: str, frame: pd.DataFrame) -> Path:
        file, table = f"{name}.{format}", _table(frame, for_csv=format == "csv")
        with writing(folder.path / file):
            if file not in writers:
                opener = _csv_file if format == "csv" else _parquet_file
                writers[file] = open_files.enter_context(opener(folder.staging / file, table.schema))
                columns[file] = _types(frame)
            writers[file](table)
        return folder.path / file

    with ExitStack() as open_files:
        yield append
        with writing(folder.path):
            open_files.close()
    folder.publish(columns)


@contextmanager
def _csv_file(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    header = pd.DataFrame(columns=_escaped(pa.array(schema.names)).to_pylist()).to_csv(index=False, lineterminator="\n")
    is_ascii, rows = header.isascii(), max(250_000 // len(schema), 1)

    def write(table: pa.Table) -> None:
        nonlocal is_ascii
        texts = (column for column in table.columns if pa.types.is_string(column.type))
        is_ascii = is_ascii and all(pc.all(pc.string_is_ascii(text), min_count=0).as_py() for text in texts)
        file.writelines(in_order(_csv_rows, table.to_batches(rows), count_workers(None)))

    with path.open("wb") as file:
        file.write(header.encode())
        yield write
    # Without a byte order mark Excel garbles other letters. With one, some programs misread the first column's name.
    if not is_ascii:
        with atomic(path) as scratch, scratch.open("wb") as marked, path.open("rb") as plain:
            marked.write(codecs.BOM_UTF8)
            shutil.copyfileobj(plain, marked)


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
        _heading(name): _column(level, for_csv).take(pa.array(codes, mask=codes < 0))
        for name, level, codes in zip(index.names, index.levels, index.codes, strict=True)
        if name is not None
    }
    return pa.table(columns | {str(name): _column(values, for_csv) for name, values in frame.items()})


def _column(values: pd.Index | pd.Series, for_csv: bool) -> pa.Array:
    if isinstance(values.array, pd.Categorical):
        codes = values.array.codes
        return _column(values.array.categories, for_csv).take(pa.array(codes, mask=codes < 0))
    if values.dtype.kind in "biuf" or (values.dtype.kind in "mM" and not for_csv):
        return pa.array(values, from_pandas=True)
    text = pa.array(values.astype(str).to_numpy(object), pa.string(), mask=pd.isna(values.to_numpy()))
    return _escaped(text) if for_csv else text


def _heading(level: str) -> str:
    return level.replace(" ", "_")


def _types(frame: pd.DataFrame) -> dict[str, str]:
    """What CSV does not keep: the type of each column that does not hold floats."""
    empty = frame.iloc[:0]
    columns = {_heading(name): empty.index.get_level_values(name) for name in empty.index.names if name is not None}
    columns |= {str(name): empty[name] for name, dtype in empty.dtypes.items() if dtype.kind != "f"}
    return {name: _type(values) for name, values in columns.items() if values.dtype.kind != "f"}


def _type(values: pd.Index | pd.Series) -> str:
    values = values.array.categories if isinstance(values.array, pd.Categorical) else values
    if isinstance(values.dtype, pd.DatetimeTZDtype):  # Arrow has a portable name for each library's zones
        return f"datetime64[{values.dtype.unit}, {pa.array(values).type.tz}]"
    return str(values.dtype) if values.dtype.kind in "biumM" else TEXT


def _escaped(text: pa.Array) -> pa.Array:
    quoted = pc.replace_substring_regex(text, f"^({_FORMULA})", r"'\1")
    return pc.if_else(pc.match_substring_regex(text, _NUMBER), text, quoted)


def unescaped(text: pd.Series) -> pd.Series:
    """Text of a CSV file as it was before it was made harmless."""
    return text.str.replace(f"^'({_FORMULA})", r"\1", regex=True) if text.str.startswith("'").any() else text
