"""Scenario tables: wide, with a column for each bus, or long, with a row for each scenario and bus."""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from functools import partial
from statistics import median_high
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from opfnet.errors import InputError
from opfnet.files import PathLike
from opfnet.grid.case import Case
from opfnet.grid.scenarios import QUANTITIES, Scenarios
from opfnet.grid.tables import Array, Table
from opfnet.io.sheets import MAX_CELLS, SUFFIXES, Sheet, read_sheets
from opfnet.io.sources import reading

# Headers are compared as lower-case words, so "Pd_2", "pd 2" and "PD(2)" are the same.
_NAMES = {name.replace("_", " "): name for name in QUANTITIES} | {
    **dict.fromkeys(("p", "load", "loads", "demand", "p load", "load p", "pload", "active power"), "pd"),
    **dict.fromkeys(("q", "q load", "load q", "qload", "reactive power"), "qd"),
    **{"pmax": "pg_max", "pmin": "pg_min", "qmax": "qg_max", "qmin": "qg_min"},
    **{"p max": "pg_max", "p min": "pg_min", "q max": "qg_max", "q min": "qg_min"},
    **dict.fromkeys(("availability", "available"), "pg_max"),
}
_UNITS = {"mw": ("p", 1.0), "kw": ("p", 1e-3), "mvar": ("q", 1.0), "kvar": ("q", 1e-3)}
_NOUNS = {"buses": "bus|node", "generators": "generator|gen|unit", "branches": "branch"}
_ANY_NAME = "|".join(sorted(_NAMES, key=len, reverse=True))
_HEADER = re.compile(rf"(?:({_ANY_NAME})\b ?)?(.*?)(?: ?\b({_ANY_NAME}))?(?: ?\b({'|'.join(_UNITS)}))?")
_LABEL = re.compile(
    r"|unnamed \d+|(scenario|date|time|date ?time|time ?stamp|time ?step|snapshot|period|step|index|sample|t|"
    r"year|month|day|hour|minute)( (id|no|name|utc|local))?"
)


class _Column(NamedTuple):
    """What a header says. A long table's value column has no `id`."""

    quantity: str
    id: str
    scale: float


class _Block(NamedTuple):
    """Values of one quantity, (scenarios, rows), for some rows of the case's table."""

    quantity: str
    rows: list[int]
    values: Array


def read_scenarios(path: PathLike, case: Case) -> Scenarios:
    """Read a CSV, Parquet or xlsx table of demands, limits, costs or outages. What it leaves out stays as in `case`."""
    return read_table(path, case, "pd").aligned(case)


def read_table(path: PathLike, case: Case, default: str) -> Scenarios:
    """Only the columns that the table names. A header that is a bare id means the quantity `default`."""
    with reading(path, SUFFIXES) as file:
        labels: pd.Index | None = None
        blocks: list[_Block] = []
        for sheet in read_sheets(file, partial(_find_header, case)):
            try:
                own_labels, own_blocks = _read_sheet(sheet, case, default)
                if labels is not None and not labels.equals(own_labels):
                    raise InputError("expected the same scenarios, in the same order, as in the first sheet")
            except InputError as error:
                raise InputError(f"sheet {sheet.name!r}: {error}" if sheet.name else str(error)) from error
            labels, blocks = own_labels, blocks + own_blocks
        return _scenarios(case, labels, blocks)


def _scenarios(case: Case, index: pd.Index | None, blocks: list[_Block]) -> Scenarios:
    values, ids = {}, {}
    for quantity in dict.fromkeys(block.quantity for block in blocks):
        table, own = getattr(case, QUANTITIES[quantity]), [block for block in blocks if block.quantity == quantity]
        values[quantity] = np.hstack([block.values for block in own])
        ids[quantity] = table.id[[row for block in own for row in block.rows]]
        if len(values[quantity]) * len(table) > 5 * MAX_CELLS:
            raise InputError(
                f"expected at most {5 * MAX_CELLS // len(table):,} scenarios of this case; split the table"
            )
    return Scenarios(index=index, labels=ids, **values)


# Headers


def as_words(text: str) -> str:
    text = re.sub(r"(?<=\d)[.,]0+$", "", text.strip().lower())
    if re.fullmatch(r"\d(\.\d+)?e\+\d\d", text):  # as numpy.savetxt spells a bus number
        text = f"{float(text):.15g}"
    return " ".join(word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|(?:^-)?\d+(?:[.,]\d+)?", text))


def _rows_by_name(case: Case, table: str) -> dict[str, int]:
    return {as_words(str(id_)): row for row, id_ in enumerate(getattr(case, table).id.tolist())}


def row_of(case: Case, table: str, name: str) -> int | None:
    rows = case.built(_rows_by_name, table)
    return rows.get(name, rows.get(re.sub(rf"^(at )?({_NOUNS[table]}) ", "", name)))


def _parse(header: str, default: str = "pd") -> _Column:
    before, name, after, unit = _HEADER.fullmatch(as_words(header)).groups()  # type: ignore[union-attr]
    kind, scale = _UNITS.get(unit, ("", 1.0))
    quantity = _NAMES.get(after or before, default)
    if kind == "q" and (after or before) in (None, "load", "loads", "demand") and quantity == "pd":
        quantity = "qd"
    if (before and after and before != "load") or (kind and not quantity.startswith(kind)):
        return _Column(quantity, as_words(header), 1.0)  # contradicts itself, so it matches no id
    return _Column(quantity, name, scale)


def key_table(header: str) -> str | None:
    """The table that a long table's key column, such as "bus" or "Generator ID", refers to."""
    words = as_words(header)
    fits = (table for table, noun in _NOUNS.items() if re.fullmatch(rf"({noun}) ?(id|i|no|nr|number)?", words))
    return next(fits, None)


def is_label(header: str) -> bool:
    return _LABEL.fullmatch(as_words(header)) is not None


def _find_header(case: Case, rows: list[list[str]]) -> int:
    """The first row that is no title. A title is narrower than the table, or short and names no column."""

    def names_values(cell: str) -> bool:
        column = _parse(cell)
        return bool(key_table(cell)) or any(row_of(case, table, column.id) is not None for table in _NOUNS)

    extents = [max(k for k, cell in enumerate(row, 1) if cell) for row in rows]
    width = median_high(extents[len(rows) // 2 :])
    for k, row in enumerate(rows):
        cells = [cell for cell in row if cell]
        named, labels = sum(map(names_values, cells)), sum(map(is_label, cells))
        below = [cell for next_row in rows[k + 1 : k + 2] for cell in next_row if cell]
        heads_numbers = len(cells) > 1 and all(re.fullmatch(r"[-+\d.,:/ T]+", cell) for cell in below)
        if named and (named + labels == len(cells) or named > 2):
            return k
        if extents[k] >= width and (named or heads_numbers or len(cells) > 3):
            return k
    return 0


# Tables


def _read_sheet(sheet: Sheet, case: Case, default: str) -> tuple[pd.Index, list[_Block]]:
    """Labels come from the columns that are named like labels or, failing those, from text or a leading counter."""
    default = default if _parse(sheet.name).id else _parse(sheet.name, default).quantity
    used = [k for k, header in enumerate(sheet.header) if header or pc.any(pc.not_equal(sheet.text(k), "")).as_py()]
    keys, labels, texts, counters, values = {}, [], [], [], {}
    for k in used:
        header, column = sheet.header[k], _parse(sheet.header[k], default)
        is_blank = re.fullmatch(r"|unnamed \d+", as_words(header)) is not None
        names_nothing = is_blank or (column.id and not re.search(r"\d", header))
        if table := key_table(header):
            keys[k] = table
        elif is_label(header) and not is_blank:
            labels.append(k)
        elif names_nothing and not _only(sheet, k, r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?"):
            texts.append(k)
        elif names_nothing and k == used[0] and _only(sheet, k, r"\d+"):
            counters.append(k)
        elif is_blank:
            raise sheet.refusal(0, k, "expected a header above this column")
        else:
            values[k] = column
    if not values:
        got, noun = ", ".join(sheet.header)[:80], getattr(case, QUANTITIES[default]).noun
        raise InputError(f"expected {noun} numbers in the header, or the columns {noun} and {default}, got {got!r}")
    if len(keys) > 1:
        raise InputError(f"expected one column of ids, got {' and '.join(sheet.header[k] for k in keys)}")
    if keys:
        # Without a header, a counter in a long table numbers the rows and not the scenarios.
        counters = [k for k in counters if not is_label(sheet.header[k])]
        return _long(sheet, case, *keys.popitem(), labels or counters or texts[:1], values)
    return _wide(sheet, case, labels or texts[:1] or counters, values)


def _only(sheet: Sheet, column: int, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(sheet.text(column), f"^{pattern}$")).as_py()


def _numbers(sheet: Sheet, columns: dict[int, _Column]) -> Array:
    """(rows, columns) in MW and MVAr."""
    numbers = sheet.numbers(list(columns), switches=any(c.quantity.endswith("_on") for c in columns.values()))
    for (k, column), values in zip(columns.items(), numbers.T, strict=True):
        if column.quantity.endswith("_on"):
            good, expected = (values == 0) | (values == 1), "expected 1 for on or 0 for off"
        else:
            unlimited = {"min": -np.inf, "max": np.inf}.get(column.quantity[-3:], np.nan)
            good, expected = np.isfinite(values) | (values == unlimited), "expected a finite number"
        if not good.all():
            raise sheet.refusal(int(np.argmin(good)), k, expected)
    return numbers * [column.scale for column in columns.values()]


def _unknown(case: Case, table: Table) -> str:
    examples = ", ".join(map(str, table.id[:3]))
    return f"expected a {table.noun} of {case.name} ({examples} ...)"


def _wide(sheet: Sheet, case: Case, labels: list[int], values: dict[int, _Column]) -> tuple[pd.Index, list[_Block]]:
    seen: dict[tuple[str, int], int] = {}
    for k, column in values.items():
        table = getattr(case, QUANTITIES[column.quantity])
        row = row_of(case, QUANTITIES[column.quantity], column.id)
        if row is None:
            raise InputError(f"header of column {k + 1}: {_unknown(case, table)}, got {sheet.header[k][:40]!r}")
        # A pandapower net numbers its loads apart from its buses.
        if case.generators.id.dtype.kind == "U" and re.match(r"load \d", as_words(sheet.header[k])):
            raise InputError(
                f"header of column {k + 1}: expected 'bus N', as {sheet.header[k]!r} may mean a load's index"
            )
        if (first := seen.setdefault((column.quantity, row), k)) != k:
            what = f"{column.quantity} of {table.noun} {table.id[row]}"
            raise InputError(f"expected one column for {what}, got duplicates in columns {first + 1} and {k + 1}")
    numbers = _numbers(sheet, values)
    blocks = [_Block(quantity, [row], numbers[:, k, None]) for k, (quantity, row) in enumerate(seen)]
    if not labels:
        return pd.RangeIndex(len(numbers)), blocks
    scenario, index = row_labels(sheet, labels)
    _refuse_repeats(sheet, scenario, "scenario", labels)
    return index[scenario], blocks


def _long(
    sheet: Sheet, case: Case, key: int, table_name: str, labels: list[int], values: dict[int, _Column]
) -> tuple[pd.Index, list[_Block]]:
    table = getattr(case, table_name)
    allowed = [name for name, home in QUANTITIES.items() if home == table_name]
    for k, column in values.items():
        if column.id or column.quantity not in allowed:
            expected = f"beside the column {sheet.header[key]!r}, a time or one of {', '.join(allowed)}"
            raise InputError(f"header of column {k + 1}: expected, {expected}, got {sheet.header[k][:40]!r}")
    codes, names = _distinct(sheet, [key])
    found = [row_of(case, table_name, as_words(name)) for name in names]
    if None in found:
        raise sheet.refusal(int(np.argmax(codes == found.index(None))), key, _unknown(case, table))
    rows, element = np.unique(np.array(found), return_inverse=True)
    scenario, index = row_labels(sheet, labels) if labels else (np.zeros(len(codes), int), pd.RangeIndex(1))
    cell = scenario * len(rows) + element[codes]
    _refuse_repeats(sheet, cell, f"scenario and {table.noun}", [*labels, key])
    order = np.argsort(cell)
    if len(cell) < len(index) * len(rows):
        missing, k = divmod(int(np.argmax(np.r_[cell[order], -1] != np.arange(len(cell) + 1))), len(rows))
        what = f"{table.noun} {table.id[rows[k]]}"
        raise InputError(f"expected a row for {what} in every scenario, got none in scenario {index[missing]}")
    numbers = _numbers(sheet, values)[order].reshape(len(index), len(rows), -1)
    return index, [_Block(column.quantity, list(rows), numbers[:, :, k]) for k, column in enumerate(values.values())]


def _refuse_repeats(sheet: Sheet, codes: Array, what: str, columns: list[int]) -> None:
    repeated = pd.Index(codes).duplicated()
    if repeated.any():
        row = int(np.argmax(repeated))
        first, shown = np.argmax(codes == codes[row]), ", ".join(sheet.text(k)[row].as_py()[:40] for k in columns)
        raise InputError(
            f"row {sheet.rows[row]}: expected each {what} once, got a duplicate of row {sheet.rows[first]} ({shown})"
        )


# Labels


def _distinct(sheet: Sheet, columns: list[int]) -> tuple[Array, list[str]]:
    """Each row's number among the distinct texts in `columns`, and those texts."""
    for k in columns:
        if (row := pc.index(sheet.text(k), "").as_py()) >= 0:
            raise sheet.refusal(row, k, "expected a label in every row")
    joined = pc.binary_join_element_wise(*map(sheet.text, columns), " ").combine_chunks().dictionary_encode()
    return joined.indices.to_numpy().astype(np.int64), joined.dictionary.to_pylist()


def row_labels(sheet: Sheet, columns: list[int]) -> tuple[Array, pd.Index]:
    """Each row's scenario, and the scenarios' labels. Those that are numbers or times are in rising order."""
    columns = sorted(columns, key=lambda k: "date" not in as_words(sheet.header[k]))
    codes, texts = _distinct(sheet, columns)
    for k, text in enumerate(texts):
        if text.lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
            raise sheet.refusal(int(np.argmax(codes == k)), columns[0], "expected a scenario; delete the row of totals")
    # In "2024-01-31 00:00:00 13:00" a spreadsheet has given the date a time of its own.
    typed = _typed(pd.Index([text.replace(" 00:00:00 ", " ") for text in texts] if len(columns) > 1 else texts))
    merged, index = pd.factorize(typed, sort=typed.dtype.kind in "ifM")
    return merged[codes], index


def _typed(texts: pd.Index) -> pd.Index:
    """Numbers or times if all labels are, else the text. Dates such as 01/02/2024 stay text if both readings fit."""
    if texts.str.fullmatch(r"-?\d{1,15}(\.\d+)?").all():
        return pd.to_numeric(texts)
    zones = texts.str.extract(r":\d\d(?:\.\d+)? ?(Z|[-+]\d\d:?\d*)$", expand=False).nunique()
    readings: list[pd.Index] = []
    with warnings.catch_warnings(action="ignore"):
        if re.match(r"\d{4}-\d\d-\d\d", texts[0]):
            formats = {"ISO8601"}
        else:
            orders = (False,) if re.match(r"\d{4}", texts[0]) else (True,) if "." in texts[0][:3] else (True, False)
            guesses = {_guess_format(text, dayfirst) for text in (texts[0], texts[-1]) for dayfirst in orders}
            formats = {guess for guess in guesses if guess and "%d" in guess and "%y" in guess.lower()}
        for spelling in formats:
            with suppress(ValueError, OverflowError):
                readings.append(pd.to_datetime(texts, format=spelling, utc=zones > 1))
    agreed = readings and all(reading.equals(readings[0]) and not reading.hasnans for reading in readings)
    return readings[0] if agreed else texts


def _guess_format(text: str, dayfirst: bool) -> str | None:
    return guess_datetime_format(text[:60], dayfirst=dayfirst)
