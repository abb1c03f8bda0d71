"""Results as a folder of CSV or Parquet tables, or with one workbook."""

from __future__ import annotations

import codecs
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from opfnet.results.arrow import Rows, escaped, frame_rows, result_rows
from opfnet.results.folders import Folder, claim
from opfnet.results.layouts import FORMATS, most_rows, require_fit, solve_files, table_file
from opfnet.results.solution import Solution
from opfnet.results.workbooks import write_workbook
from opfnet.support.errors import InputError, require_choice
from opfnet.support.files import PathLike, atomic, writing
from opfnet.support.parallel import behind, count_workers, in_order, progress_bar

KIND = "solve"
ROWS = 50_000  #: of a table, read or written at once
MOST_HELD = 256  #: parts of a table
CONVERTERS = 2  #: threads that make tables; more would only wait for the files, and hold memory


def write_results(
    solution: Solution, directory: PathLike, format: str = "csv", *, progress: bool | None = None
) -> list[Path]:
    """Write summary, buses, generators, branches, binding, and the other tables that apply. Return their paths.

    They replace the results of an earlier solve, once all are whole, and no other file.

    solution: the result of `solve`, or of another call that gives a `Solution`.
    directory: the folder, which is made if need be.
    format: "csv" or "parquet" for a file each, or "xlsx" for the sheets of solve.xlsx.
    progress: whether to show a bar. By default it appears after two seconds.
    """
    if not isinstance(solution, Solution):
        raise InputError(f"solution: expected the result of opfnet.solve, got {type(solution).__name__}")
    format, n = require_choice("format", format, FORMATS), len(solution)
    names, size = solve_files(format, solution.case, n), -(-ROWS // most_rows(solution.case))
    parts = [slice(first, first + size) for first in range(0, max(n, 1), size)]
    threads = min(count_workers(None), CONVERTERS, len(parts))
    with (
        claim(directory, KIND, names) as folder,
        table_writer(folder, format) as append,
        progress_bar("writing", n, progress if len(parts) > 1 else bool(progress)) as advance,
        closing(in_order(result_rows(solution, format), parts, threads)) as converted,
    ):
        for tables in converted:
            for name, rows in tables.items():
                append(name, rows)
            advance(len(tables["summary"].table))
    return [folder.path / name for name in names]


@contextmanager
def table_writer(folder: Folder, format: str) -> Iterator[Callable[[str, pd.DataFrame | Rows], Path]]:
    """Yield a function that adds rows to the table of a name. The folder is published when the block has succeeded.

    The named levels of a frame's index become the first columns.
    """
    writers: dict[str, Callable[[pa.Table], None]] = {}
    columns: dict[str, Mapping[str, str]] = {}
    # A Parquet writer remembers every group of rows until it closes, so few and large groups keep memory flat.
    held: dict[str, list[pa.Table]] = defaultdict(list)

    def append(name: str, rows: pd.DataFrame | Rows) -> Path:
        if isinstance(rows, pd.DataFrame):
            require_fit(
                format, f"the table {name}", len(rows), len(list(filter(None, rows.index.names))) + rows.shape[1]
            )
            rows = frame_rows(rows, format)
        columns.setdefault(f"{name}.{format}", rows.types)
        held[name].append(rows.table)
        require_fit(format, f"the table {name}", n_held := sum(map(len, held[name])))
        if format != "xlsx" and (n_held >= ROWS or len(held[name]) == MOST_HELD):
            write(name)
        return folder.path / table_file(folder.kind, name, format)

    def write(name: str) -> None:
        file, table = f"{name}.{format}", pa.concat_tables(held.pop(name))
        with writing(folder.path / file):
            if file not in writers:
                opener = _csv_file if format == "csv" else _parquet_file
                writers[file] = open_files.enter_context(opener(folder.staging / file, table.schema))
            writers[file](table)

    with ExitStack() as open_files:
        yield append
        with writing(folder.path):
            if format == "xlsx":
                sheets = {name: pa.concat_tables(parts) for name, parts in held.items()}
                write_workbook(folder.staging / table_file(folder.kind, "", format), sheets)
            else:
                for name in list(held):
                    write(name)
            open_files.close()
    folder.publish(columns)


@contextmanager
def _csv_file(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    header = pd.DataFrame(columns=escaped(pa.array(schema.names)).to_pylist()).to_csv(index=False, lineterminator="\n")
    is_ascii, rows = header.isascii(), max(250_000 // len(schema), 1)

    def write(table: pa.Table) -> None:
        nonlocal is_ascii
        texts = (column for column in table.columns if pa.types.is_string(column.type))
        is_ascii = is_ascii and all(pc.all(pc.string_is_ascii(text), min_count=0).as_py() for text in texts)
        for first in range(0, len(table), rows):
            submit(table.slice(first, rows))

    with path.open("wb") as file, behind(_csv_rows, count_workers(None), file.write) as submit:
        file.write(header.encode())
        yield write
    # Without a byte order mark Excel garbles other letters. With one, some programs misread the first column's name.
    if not is_ascii:
        with atomic(path) as scratch, scratch.open("wb") as marked, path.open("rb") as plain:
            marked.write(codecs.BOM_UTF8)
            shutil.copyfileobj(plain, marked)


@contextmanager
def _parquet_file(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Compression shrinks whole numbers as well as a dictionary does. Only the first column is sorted, to skip by."""
    texts = [field.name for field in schema if pa.types.is_string(field.type)]
    with (
        parquet.ParquetWriter(path, schema, use_dictionary=texts, write_statistics=schema.names[:1]) as writer,
        behind(writer.write_table, 1) as submit,
    ):
        yield submit


def _csv_rows(rows: pa.Table) -> pa.Buffer:
    text = pa.BufferOutputStream()
    csv.write_csv(rows, text, csv.WriteOptions(include_header=False))
    return text.getvalue()
