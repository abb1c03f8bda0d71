"""CSV, xlsx and Parquet files as sheets."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from opfnet.grid.tables import Array
from opfnet.io.sources import MAX_BYTES, damaged
from opfnet.io.tables.sheet import Sheet, is_numeric
from opfnet.io.tables.stated import SEPARATORS, UNSTATED, Stated
from opfnet.io.tables.words import as_unit
from opfnet.support.errors import InputError
from opfnet.support.files import PathLike

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".parquet", ".pq")
MAX_CELLS = 100_000_000
HEAD = 50  #: rows in which the header must lie

Row = tuple[int, list[Any]]  #: its number in the file, and its cells
HeaderFinder = Callable[[list[list[str]]], int]

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?\s*")


class _Head(NamedTuple):
    """What stands above the first row of numbers."""

    last_row: int
    header: list[str]
    titles: list[str]
    unit_rows: list[list[str]]


def is_text(path: PathLike) -> bool:
    return Path(path).suffix.lower() in TEXT_SUFFIXES


def read_sheets(path: Path, find_header: HeaderFinder, stated: Stated = UNSTATED) -> list[Sheet]:
    """`find_header` picks the header among the first rows that are not empty."""
    if is_text(path):
        sheets = [_text_table(_utf8(path, stated), find_header, stated.sep)]
    elif stated.sep or stated.encoding:
        raise InputError(f"{'sep' if stated.sep else 'encoding'}: expected it for a text table, got {path.suffix}")
    else:
        sheets = _workbook(path, find_header) if path.suffix.lower() == ".xlsx" else [_parquet(path)]
    return [replace(sheet, stated=stated) for sheet in sheets]


def read_keyed_sheet(path: Path, is_key: Callable[[str], object], name: str) -> Sheet:
    """The one table that has a key column, whose heading also marks the header. `name` says what it holds."""

    def find_header(rows: list[list[str]]) -> int:
        """A title may name the key too, but it has fewer headings than the header, or comes before it."""
        keyed = [k for k, row in enumerate(rows) if any(map(is_key, row))]
        headings = {
            k: sum(cell[:1].isalpha() for cell in rows[k])
            for k in keyed
            if not (k - 1 in keyed and all(as_unit(cell) for cell in filter(is_key, rows[k])) and _fits(*rows[k - 1 :]))
        }
        return max(reversed(headings), key=headings.__getitem__, default=0)

    sheets = read_sheets(path, find_header)
    keyed = [sheet for sheet in sheets if any(map(is_key, sheet.header))] or sheets[:1]
    if len(keyed) > 1:
        raise InputError(f"expected one worksheet with a column of {name}, got {len(keyed)}")
    return keyed[0]


def _fits(header: list[str], below: list[str], *_: list[str]) -> bool:
    """Whether there is a heading above every cell."""
    return all(k < len(header) and header[k] for k, cell in enumerate(below) if cell)


def _utf8(path: Path, stated: Stated) -> bytes:
    data, encoding = path.read_bytes(), stated.encoding or "utf-8"
    advice = "; save the table as CSV UTF-8" + stated.advice("encoding", "cp1252")
    try:
        decoded = data.decode(encoding).encode()
    except UnicodeError as error:
        start = getattr(error, "start", 0)
        line = len((data[:start] + b" ").splitlines())
        raise InputError(f"line {line}: expected {encoding} text, got the byte {data[start]:#x}{advice}") from error
    if b"\0" in decoded:
        line = len(decoded[: decoded.index(b"\0") + 1].splitlines())
        raise InputError(f"line {line}: expected {encoding} text, got a zero byte as in UTF-16{advice}")
    # A code page takes any bytes, so it would garble UTF-8 without a complaint.
    data, decoded = data.removeprefix(BOM_UTF8), decoded.removeprefix(BOM_UTF8)
    if decoded != data and data.decode(errors="ignore").encode() == data and b"\0" not in data:
        raise InputError(f"encoding: expected the file's own, which is UTF-8, got {encoding!r}")
    return decoded


def _text_table(data: bytes, find_header: HeaderFinder, stated_separator: str | None) -> Sheet:
    with io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="") as file, damaged("a text table"):
        lines = list(islice(file, 4 * HEAD))
        separator = _separator([line for line in lines if not line.startswith("# ")], stated_separator)
        reader = csv.reader(chain(lines, file), delimiter=separator, skipinitialspace=True)
        head, body = _split(((reader.line_num, row) for row in reader), find_header)
        width = len(head.header)
        quotes_after_spaces = any(f'{separator} "' in line for line in lines)
        even = None if quotes_after_spaces else _even_columns(data, separator, head.last_row, width)
        columns, numbers = even or _columns(body, width)
    shown = separator if width > 1 else ""
    return Sheet("", head.header, columns, numbers, head.titles, head.unit_rows, separator=shown)


def _separator(lines: list[str], stated: str | None) -> str:
    # A title or a decimal comma may hold commas whatever the separator is, so the others go first.
    counts = {mark: sum(mark in line for line in lines) for mark in SEPARATORS + (stated or "")}
    most = max(counts[mark] for mark in SEPARATORS)
    found = next((mark for mark in SEPARATORS if 2 * counts[mark] > most), ",")
    # In a table of one column, commas mark decimals, and so they are missing from the header.
    filled = [line for line in lines if line.strip()]
    if stated and 2 * counts[stated] <= most and all(found in line for line in filled[:1] + filled[-1:]):
        raise InputError(f"sep: expected what separates the cells, which is {found!r}, got {stated!r}")
    return stated or found


def _split(rows: Iterable[Row], find_header: HeaderFinder) -> tuple[_Head, Iterator[Row]]:
    """The head, and the rows below it that are not empty."""
    titles: list[str] = []
    filled = _filled(rows, titles)
    top = list(islice(filled, HEAD))
    if not top:
        raise InputError("expected a table, got only empty rows")
    texts = [[(cell if isinstance(cell, str) else _text(cell)).strip() for cell in cells] for _, cells in top]
    first = last = find_header(texts)
    unit_rows = []
    if any(map(_is_unit_row, texts[first + 1 : first + 2])):
        last += 1
        unit_rows.append(texts[last])
    if last == len(top) - 1:
        raise InputError(f"expected rows of numbers below the header in row {top[first][0]}, got none")
    for cells in texts[:first]:
        if sum(as_unit(cell) is not None for cell in cells) > 1 and _fits(texts[first][1:], cells[1:]):
            unit_rows.append(cells)
        else:
            titles.append(" ".join(filter(None, cells)))
    return _Head(top[last][0], texts[first], titles, unit_rows), chain(top[last + 1 :], filled)


def _filled(rows: Iterable[Row], comments: list[str]) -> Iterator[Row]:
    for number, cells in rows:
        first = cells[0] if cells else ""
        if isinstance(first, str) and first.startswith("# ") and not any(map(_is_number, cells[1:])):
            comments.append(" ".join(map(_text, cells)).strip())
        elif any(not isinstance(cell, str) or cell.strip() for cell in cells):
            yield number, cells


def _is_number(cell: Any) -> bool:
    return _NUMBER.fullmatch(_text(cell)[:100]) is not None


def _is_unit_row(cells: list[str]) -> bool:
    return any(map(as_unit, cells)) and not any(map(_is_number, cells))


def _text(cell: Any) -> str:
    """A worksheet's cell as a text table would have it."""
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(getattr(cell, "value", cell))


def _even_columns(data: bytes, separator: str, skipped: int, width: int) -> tuple[list[pa.ChunkedArray], Array] | None:
    """As `_columns` and ten times as fast, but None unless every row has exactly `width` cells."""
    names = list(map(str, range(width)))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(skip_rows=skipped, column_names=names, block_size=2**26, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    _require_size(table.num_rows * width)
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    filled = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
    return [column.filter(filled) for column in columns], skipped + 1 + np.flatnonzero(filled)


def _columns(body: Iterator[Row], width: int) -> tuple[list[pa.ChunkedArray], Array]:
    """The columns of text, and the rows' numbers."""
    numbers: list[int] = []
    blocks = []
    while rows := list(islice(body, 1 + 1_000_000 // width)):
        numbers += [number for number, _ in rows]
        _require_size(len(numbers) * width)
        blocks.append([pa.array(cells) for cells in zip(*(_fitted(row, width) for row in rows), strict=True)])
    return [pc.utf8_trim_whitespace(pa.chunked_array(parts)) for parts in zip(*blocks, strict=True)], np.array(numbers)


def _fitted(row: Row, width: int) -> list[str]:
    number, cells = row
    if any(map(str.strip, cells[width:])):
        raise InputError(
            f"row {number}: expected {width} cells like the header, got {len(cells)}; "
            "with decimal commas, separate the cells by semicolons"
        )
    return cells[:width] + [""] * (width - len(cells))


def _require_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"expected at most {MAX_CELLS:,} cells; split the table")


def _workbook(path: Path, find_header: HeaderFinder) -> list[Sheet]:
    """Every visible worksheet that holds numbers. The others are notes."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    sheets, notes = [], []
    with damaged("an xlsx workbook"), path.open("rb") as file:
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
            raise InputError(f"expected at most {MAX_BYTES:,} bytes when unpacked; save the table as CSV or Parquet")
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        for each in book.sheets_metadata:
            if each.visible != SheetVisibleEnum.Visible or each.typ != SheetTypeEnum.WorkSheet:
                continue
            worksheet = book.get_sheet_by_name(each.name, load_merged_cells=False)
            _require_size(worksheet.total_height * worksheet.total_width)
            cells: list[Any] = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
            rows: list[Row] = [(number, row) for number, row in enumerate(cells, 1) if row.count("") < len(row)]
            if not any(_is_number(cell) for _, row in rows[:HEAD] for cell in row):
                notes += [" ".join(map(_text, row)).strip() for _, row in rows[:HEAD]]
                continue
            try:
                sheets.append(_worksheet(each.name, rows, find_header))
            except InputError as error:
                raise InputError(f"sheet {each.name!r}: {error}") from error
    if not sheets:
        raise InputError("expected a worksheet with numbers, got none")
    return [replace(sheet, notes=notes) for sheet in sheets]


def _worksheet(name: str, rows: list[Row], find_header: HeaderFinder) -> Sheet:
    head, body = _split(rows, find_header)
    numbers, cells = zip(*body, strict=True)
    columns = [
        pa.chunked_array([column if set(map(type, column)) == {float} else [_text(cell).strip() for cell in column]])
        for column in zip(*cells, strict=True)
    ]
    return Sheet(name, head.header, columns, np.array(numbers), head.titles, head.unit_rows)


def _parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    with damaged("a Parquet file"), path.open("rb") as file:
        stored = parquet.ParquetFile(file)
        _require_size(stored.metadata.num_rows * stored.metadata.num_columns)
        table = stored.read()
        if not table.num_rows:
            raise InputError("expected rows of numbers, got none")
        columns = [column if is_numeric(column.type) else _as_text(column) for column in table.columns]
    header = [re.sub(r"^__index_level_\d+__$", "", name).strip() for name in table.column_names]
    return Sheet("", header, columns, np.arange(1, table.num_rows + 1))


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow would spell a duration as a count of ticks, and cannot spell the periods of pandas at all."""
    if pa.types.is_duration(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return pa.chunked_array([list(map(_text, column.to_pandas()))])
    return column.cast(pa.string())
