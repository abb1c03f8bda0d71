"""CSV, xlsx and Parquet files as named columns, and their cells as numbers, however they were spelled."""

from __future__ import annotations

import csv
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from opfnet.errors import InputError
from opfnet.grid.tables import Array
from opfnet.io.sources import MAX_BYTES, damaged

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".pq")
MAX_CELLS = 100_000_000
HEAD = 50  #: rows in which the header must lie

Row = tuple[int, list[str]]  #: its number in the file, and its cells
HeaderFinder = Callable[[list[list[str]]], int]

_WITH_POINT = r"(?i)^[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[-+]?\d+)?$|^[-+]?inf(inity)?$"
_WITH_COMMA = _WITH_POINT.replace(r"(,\d", r"(\.\d").replace(r"(\.\d*)?|\.", r"(,\d*)?|,")
_SWITCHES = {"1": r"(?i)^(true|yes|on)$", "0": r"(?i)^(false|no|off)$"}


@dataclass(frozen=True)
class Sheet:
    name: str  #: of a worksheet, else empty
    header: list[str]
    columns: list[pa.ChunkedArray]  #: text, or as Parquet typed them
    rows: Array  #: the number that each row has in the file
    separator: str = ""

    def text(self, column: int) -> pa.ChunkedArray:
        return pc.fill_null(self.columns[column].cast(pa.string()), "")

    def refusal(self, row: int, column: int, expected: str) -> InputError:
        cell = self.text(column)[int(row)].as_py()
        got = repr(cell[:40]) if cell else "an empty cell"
        return InputError(f"row {self.rows[row]}, column {self.header[column] or column + 1!r}: {expected}, got {got}")

    def require(self, column: int, good: Any, expected: str) -> None:
        """Refuse the first row that is not `good`."""
        if not np.all(good):
            raise self.refusal(int(np.argmin(good)), column, expected)

    def only(self, found: list[int], name: str) -> int:
        """The column that was `found`, if there is exactly one."""
        if len(found) != 1:
            got = ", ".join(repr(self.header[k][:40]) for k in found or range(min(len(self.header), 10)))
            raise InputError(f"expected one column named {name}, got {got}")
        return found[0]

    def numbers(self, columns: Sequence[int], *, switches: bool = False) -> Array:
        """(rows, columns). One decimal mark holds for all of them. With `switches`, words such as "on" count too."""
        values = np.empty((len(columns), len(self.rows)))
        typed = [_is_numeric(self.columns[column].type) for column in columns]
        for k in np.flatnonzero(typed).tolist():
            values[k] = self.columns[columns[k]].cast(pa.float64(), safe=False).to_numpy()
        if spelled := [column for column, is_typed in zip(columns, typed, strict=True) if not is_typed]:
            values[np.logical_not(typed)] = self._spelled_numbers(spelled, switches).reshape(len(spelled), -1)
        for row, k in np.argwhere(np.isnan(values.T))[:1]:
            raise self.refusal(row, columns[k], "expected a number")
        return values.T

    def _spelled_numbers(self, columns: list[int], switches: bool) -> Array:
        cells = pa.chunked_array([chunk for column in columns for chunk in self.text(column).chunks])
        if switches:
            for digit, words in _SWITCHES.items():
                cells = pc.replace_substring_regex(cells, words, digit)
        if self.separator != ";" and (plain := _floats(cells)) is not None:
            return plain
        if not pc.all(pc.string_is_ascii(cells)).as_py() or _anywhere(cells, " ") or _anywhere(cells, "'"):
            cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
            cells = pc.replace_substring_regex(cells, r"[ '’\x{a0}\x{202f}](\d{3})\b", r"\1")
        decimal, grouping = self._marks(cells, columns)
        cells = pc.replace_substring(pc.replace_substring(cells, grouping, ""), decimal, ".")
        return cells.cast(pa.float64()).to_numpy()

    def _marks(self, cells: pa.ChunkedArray, columns: list[int]) -> tuple[str, str]:
        """The decimal mark and the mark of thousands."""

        def refusal(bad: Array, expected: str) -> InputError:
            row, k = np.argwhere(bad.reshape(len(columns), -1).T)[0]
            return self.refusal(row, columns[k], expected)

        comma = pc.match_substring_regex(cells, _WITH_COMMA).to_numpy()
        if comma.all() and self.separator == ";" and not _anywhere(cells, "."):
            return ",", "."
        point = pc.match_substring_regex(cells, _WITH_POINT).to_numpy()
        if not (point | comma).all():
            raise refusal(~(point | comma), "expected a number")
        if not point.all() and not comma.all():
            raise refusal(~point if point.sum() >= comma.sum() else ~comma, "expected the other cells' decimal mark")
        if not point.all() or not comma.all():
            return (".", ",") if point.all() else (",", ".")
        # Every mark now stands before exactly three digits. That is no accident if a point does so in every cell.
        marked = pc.match_substring_regex(cells, "[.,]").to_numpy()
        if marked.any() and (_anywhere(cells, ",") or not marked.all()):
            raise refusal(marked, "expected numbers without a mark for thousands, as this one can be read in two ways")
        return ".", ","


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _floats(cells: pa.ChunkedArray) -> Array | None:
    try:
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _anywhere(cells: pa.ChunkedArray, mark: str) -> bool:
    return pc.any(pc.match_substring(cells, mark)).as_py()


def read_sheets(path: Path, find_header: HeaderFinder) -> list[Sheet]:
    """`find_header` picks the header among the first rows that are not empty."""
    if path.suffix.lower() in (".parquet", ".pq"):
        return [_parquet(path)]
    if path.suffix.lower() == ".xlsx":
        return _workbook(path, find_header)
    return [_text_table(path, find_header)]


def read_keyed_sheet(path: Path, is_key: Callable[[str], object], name: str) -> Sheet:
    """The one table that has a key column, whose heading also marks the header. `name` says what it holds."""

    def find_header(rows: list[list[str]]) -> int:
        """A title may name the key too, but it has fewer headings than the header, or comes before it."""
        headings = {k: sum(cell[:1].isalpha() for cell in row) for k, row in enumerate(rows) if any(map(is_key, row))}
        return max(reversed(headings), key=headings.__getitem__, default=0)

    sheets = read_sheets(path, find_header)
    keyed = [sheet for sheet in sheets if any(map(is_key, sheet.header))] or sheets[:1]
    if len(keyed) > 1:
        raise InputError(f"expected one worksheet with a column of {name}, got {len(keyed)}")
    return keyed[0]


def _text_table(path: Path, find_header: HeaderFinder) -> Sheet:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file, damaged("a text table"):
        head = list(islice(file, 4 * HEAD))
        if any("\0" in line for line in head):
            raise InputError("expected UTF-8 text; save the table as CSV UTF-8")
        # A title or a decimal comma may hold commas whatever the separator is, so the others go first.
        counts = {mark: sum(mark in line for line in head if not line.startswith("#")) for mark in ";\t|,"}
        separator = next(mark for mark, count in counts.items() if 2 * count > max(counts.values()) or mark == ",")
        rows = csv.reader(chain(head, file), delimiter=separator, skipinitialspace=True)
        (line, header), body = _split(((rows.line_num, row) for row in rows), find_header)
        quotes_after_spaces = any(f'{separator} "' in text for text in head)
        even = None if quotes_after_spaces else _even_columns(path, separator, line, len(header))
        return Sheet("", header, *(even or _columns(body, len(header))), separator)


def _split(rows: Iterable[Row], find_header: HeaderFinder) -> tuple[Row, Iterator[Row]]:
    """The header, and the rows below it that are not empty."""
    filled = (row for row in rows if any(map(str.strip, row[1])) and not _is_comment(row[1]))
    head = [(number, [cell.strip() for cell in cells]) for number, cells in islice(filled, HEAD)]
    if not head:
        raise InputError("expected a table, got only empty rows")
    first = find_header([cells for _, cells in head])
    if first == len(head) - 1:
        raise InputError(f"expected rows of numbers below the header in row {head[first][0]}, got none")
    return head[first], chain(head[first + 1 :], filled)


def _even_columns(path: Path, separator: str, skipped: int, width: int) -> tuple[list[pa.ChunkedArray], Array] | None:
    """As `_columns` and ten times as fast, but None unless every row has exactly `width` cells."""
    names = list(map(str, range(width)))
    try:
        with path.open("rb") as file:
            table = arrow_csv.read_csv(
                file,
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


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ") and not any(re.fullmatch(r"\s*[-+\d.,]+\s*", cell) for cell in cells[1:])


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
    import openpyxl

    sheets = []
    with damaged("an xlsx workbook"), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
            raise InputError(f"expected at most {MAX_BYTES:,} bytes when unpacked; save the table as CSV or Parquet")
        for worksheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            worksheet.reset_dimensions()  # some programs state a wrong size
            rows = _worksheet_rows(worksheet.iter_rows(values_only=True))
            head = list(islice(rows, HEAD))
            has_numbers = any(re.fullmatch(r"[-+\d.,]+", cell) for _, cells in head for cell in cells)
            if has_numbers and worksheet.sheet_state == "visible":
                try:
                    (_, header), body = _split(chain(head, rows), find_header)
                    sheets.append(Sheet(worksheet.title, header, *_columns(body, len(header))))
                except InputError as error:
                    raise InputError(f"sheet {worksheet.title!r}: {error}") from error
    if not sheets:
        raise InputError("expected a worksheet with numbers, got none")
    return sheets


def _worksheet_rows(rows: Iterable[tuple[Any, ...]]) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        if row.count(None) < len(row):
            yield number, ["" if cell is None else str(cell) for cell in row]


def _parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    with damaged("a Parquet file"), path.open("rb") as file:
        stored = parquet.ParquetFile(file)
        _require_size(stored.metadata.num_rows * stored.metadata.num_columns)
        table = stored.read()
        if not table.num_rows:
            raise InputError("expected rows of numbers, got none")
        columns = [column if _is_numeric(column.type) else column.cast(pa.string()) for column in table.columns]
    header = [re.sub(r"^__index_level_\d+__$", "", name).strip() for name in table.column_names]
    return Sheet("", header, columns, np.arange(1, table.num_rows + 1))
