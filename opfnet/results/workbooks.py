"""The tables of a run as the sheets of one xlsx workbook."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opfnet.results.arrow import TEXT, from_text
from opfnet.results.folders import FORMAT, FORMAT_VERSION
from opfnet.support.errors import InputError

ABOUT = "opfnet"  #: the last sheet, which has the format version
CELL_LETTERS = 32_767
#: What a cell holds exactly: whole numbers up to this, and whole seconds in these years.
WHOLE, YEARS = 10**15 - 1, (1901, 9999)


def write_workbook(path: Path, tables: Mapping[str, pa.Table]) -> None:
    """Text goes into cells of text, which a spreadsheet never runs."""
    from rustpy_xlsxwriter import write_worksheets

    sheets = {name: pa.table(list(map(_exact, table.columns)), table.column_names) for name, table in tables.items()}
    try:
        write_worksheets(
            [*sheets.items(), (ABOUT, pa.table({"format": [FORMAT], "format_version": [FORMAT_VERSION]}))],
            str(path),
            freeze_panes={"general": {"row": 1}},
            bold_headers=True,
            datetime_format="yyyy-mm-dd hh:mm:ss",
            column_width=dict.fromkeys(sheets, 19.0),
            autofilter=dict.fromkeys(sheets, True),
            inf_value="inf",
        )
    except (KeyboardInterrupt, SystemExit, OSError):
        raise
    except BaseException as error:  # on a full disk the library panics, with a class that cannot be imported
        raise OSError(str(error)) from error


def _exact(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """As text, if a spreadsheet would round them."""

    def within(values: pa.ChunkedArray, least: int, most: int) -> bool:
        return all(end is None or least <= end <= most for end in pc.min_max(values).as_py().values())

    if pa.types.is_string(cells.type) and not within(pc.utf8_length(cells), 0, CELL_LETTERS):
        raise InputError(f"format: a cell of xlsx holds {CELL_LETTERS:,} letters, and a text has more; use parquet")
    if pa.types.is_timestamp(cells.type):
        fits = within(pc.year(cells), *YEARS) and within(pc.subsecond(cells), 0, 0)
    else:
        fits = not pa.types.is_integer(cells.type) or within(cells, -WHOLE, WHOLE)
    return cells if fits else cells.cast(pa.string())


def sheet_names(path: Path) -> list[str]:
    with _opened(path) as book:
        return book.sheet_names


def read_sheet(path: Path, name: str, types: Mapping[str, str]) -> pd.DataFrame:
    """`types` are of the columns that hold no floats. Without them, any column with text in it is text."""
    with _opened(path) as book:
        headings, *rows = _cells(book, name)
    columns = np.array(rows, object).reshape(len(rows), len(headings)).T
    return pd.DataFrame({key: _typed(cells, types.get(key)) for key, cells in zip(headings, columns, strict=True)})


def _typed(cells: np.ndarray, kind: str | None) -> pd.Series:
    if kind == TEXT or (kind is None and any(isinstance(c, str) and c not in ("", "inf", "-inf") for c in cells)):
        return pd.Series(cells.tolist(), dtype=str)
    if kind is not None and kind.startswith(("datetime", "timedelta")):
        return from_text(pd.Series(cells).astype(str), kind)
    return pd.Series(np.where(cells == "", np.nan, cells)).astype(kind or float)


def _cells(book: Any, name: str) -> list[list[Any]]:
    return book.get_sheet_by_name(name, load_merged_cells=False).to_python()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            _, (_, version) = _cells(book, ABOUT)
            if version > FORMAT_VERSION:
                raise InputError(f"{path}: expected format version {FORMAT_VERSION} or earlier; upgrade opfnet")
            yield book
    except CalamineError as error:
        raise ValueError(error) from error
