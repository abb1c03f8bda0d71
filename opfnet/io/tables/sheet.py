"""Named columns, and their cells as numbers, however they were spelled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opfnet.grid.tables import Array
from opfnet.io.tables.stated import UNSTATED, Stated
from opfnet.support.errors import InputError

_WITH_POINT = r"(?i)^[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[-+]?\d+)?$|^[-+]?inf(inity)?$"
_WITH_COMMA = _WITH_POINT.replace(r"(,\d", r"(\.\d").replace(r"(\.\d*)?|\.", r"(,\d*)?|,")
_ONLY_DECIMAL = r"^[-+]?(0?\.|\d{4,}\.)|\.(\d{0,2}|\d{4,})$|\.\d*[eE]"  #: a point that cannot mark thousands
_SWITCHES = {"1": r"(?i)^(true|yes|on)$", "0": r"(?i)^(false|no|off)$"}


@dataclass(frozen=True)
class Sheet:
    name: str  #: of a worksheet, else empty
    header: list[str]
    columns: list[pa.ChunkedArray]  #: text, or as the file typed them
    rows: Array  #: the number that each row has in the file
    titles: list[str] = field(default_factory=list)  #: the rows above the header, and comments
    unit_rows: list[list[str]] = field(default_factory=list)  #: next to the header, with a unit for each column
    notes: list[str] = field(default_factory=list)  #: the rows of the workbook's sheets that hold no numbers
    separator: str = ""
    stated: Stated = UNSTATED

    def text(self, column: int) -> pa.ChunkedArray:
        cells = self.columns[column]
        return (
            cells if cells.type == pa.string() and not cells.null_count else pc.fill_null(cells.cast(pa.string()), "")
        )

    def is_typed(self, column: int) -> bool:
        return is_numeric(self.columns[column].type)

    def share_of(self, column: int, pattern: str) -> float:
        """Of the cells that are wholly `pattern`."""
        return pc.mean(pc.match_substring_regex(self.text(column), f"^({pattern})$")).as_py()

    def refusal(self, row: int, column: int, expected: str, advice: str = "") -> InputError:
        cell = self.text(column)[int(row)].as_py()
        got = repr(cell[:40]) if cell else "an empty cell"
        place = f"row {self.rows[row]}, column {self.header[column] or column + 1!r}"
        return InputError(f"{place}: {expected}, got {got}{advice}")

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

    def numbers(self, columns: Sequence[int], *, switches: bool = False, most: float = np.inf) -> Array:
        """(rows, columns). One decimal mark holds for all of them.

        With `switches`, words such as "on" count too. `most` is more than any cell can mean.
        """
        values = np.empty((len(columns), len(self.rows)))
        typed = [self.is_typed(column) for column in columns]
        for k in np.flatnonzero(typed).tolist():
            values[k] = self.columns[columns[k]].cast(pa.float64(), safe=False).to_numpy()
        if spelled := [column for column, is_typed in zip(columns, typed, strict=True) if not is_typed]:
            values[np.logical_not(typed)] = self._spelled_numbers(spelled, switches, most).reshape(len(spelled), -1)
        for row, k in np.argwhere(np.isnan(values.T))[:1]:
            raise self.refusal(row, columns[k], "expected a number")
        return values.T

    def _spelled_numbers(self, columns: list[int], switches: bool, most: float) -> Array:
        cells = pa.chunked_array([chunk for column in columns for chunk in self.text(column).chunks])
        if switches:
            for digit, words in _SWITCHES.items():
                cells = pc.replace_substring_regex(cells, words, digit)
        decimal = self.stated.decimal
        # Programs that put commas between cells put points in numbers.
        has_points = decimal == "." or (decimal is None and self.separator == ",")
        if decimal != "," and (plain := _floats(cells)) is not None and (has_points or _shows_points(cells)):
            return plain
        if not pc.all(pc.string_is_ascii(cells)).as_py() or _anywhere(cells, " ") or _anywhere(cells, "'"):
            cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
            cells = pc.replace_substring_regex(cells, r"[ '’\x{a0}\x{202f}](\d{3})\b", r"\1")
        decimal = self._decimal_mark(cells, columns, most)
        cells = pc.replace_substring(cells, "," if decimal == "." else ".", "")
        return pc.replace_substring(cells, ",", ".").cast(pa.float64()).to_numpy()

    def _decimal_mark(self, cells: pa.ChunkedArray, columns: list[int], most: float) -> str:
        def refusal(bad: Array, expected: str, advice: str = "") -> InputError:
            row, k = np.argwhere(bad.reshape(len(columns), -1).T)[0]
            return self.refusal(row, columns[k], expected, advice)

        if decimal := self.stated.decimal:
            good = pc.match_substring_regex(cells, _WITH_POINT if decimal == "." else _WITH_COMMA).to_numpy()
            if not good.all():
                raise refusal(~good, f"expected a number with the stated decimal mark {decimal!r}")
            return decimal
        comma = pc.match_substring_regex(cells, _WITH_COMMA).to_numpy()
        if comma.all() and self.separator == ";" and not _anywhere(cells, "."):
            return ","  # which is why its cells are not separated by commas
        point = pc.match_substring_regex(cells, _WITH_POINT).to_numpy()
        if not (point | comma).all():
            raise refusal(~(point | comma), "expected a number")
        if not point.all() and not comma.all():
            raise refusal(~point if point.sum() >= comma.sum() else ~comma, "expected the other cells' decimal mark")
        if not point.all() or not comma.all():
            return "." if point.all() else ","
        # Every mark now stands before exactly three digits. If every cell has one, and thousands would be more than
        # a cell can mean, the table was written with three decimals.
        marked = pc.match_substring_regex(cells, "[.,]").to_numpy()
        marks = [mark for mark in ".," if _anywhere(cells, mark)]
        if len(marks) == 1 and marked.all() and np.abs(_floats(pc.replace_substring(cells, marks[0], ""))).max() > most:
            return marks[0]
        if marks:
            advice = "; show the decimal mark by saving the numbers with four decimals" + self.stated.advice(
                "decimal", ","
            )
            raise refusal(marked, "expected a number that cannot be read in two ways", advice)
        return "."


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _floats(cells: pa.ChunkedArray) -> Any:
    try:
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _shows_points(cells: pa.ChunkedArray) -> bool:
    """Whether a quick look finds that points, if there are any, mark decimals."""
    return pc.any(pc.match_substring_regex(cells[:10_000], _ONLY_DECIMAL)).as_py() or not _anywhere(cells, ".")


def _anywhere(cells: pa.ChunkedArray, mark: str) -> bool:
    return pc.any(pc.match_substring(cells, mark)).as_py()
