"""The labels of a table's rows."""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opfnet.grid.tables import Array
from opfnet.io.tables.sheet import Sheet
from opfnet.io.tables.times import Times, role_of, times_of
from opfnet.support.errors import InputError

_NUMBER = r"-?[0-9]{1,15}(\.[0-9]+)?"


class Spelled(str):
    """The name of an index of labels. It keeps their columns, since only a heading says that 15 means minutes.

    A name stays with an index through slicing and pickling, and this one reads as results call an unnamed index.
    """

    parts: pd.DataFrame  #: a column for each part under its heading, and a row for each distinct label


def parts_of(index: pd.Index) -> pd.DataFrame:
    """A column for each part of the labels, under its heading."""
    if isinstance(index.name, Spelled) and (rows := index.name.parts.index.get_indexer(index)).min(initial=0) >= 0:
        return index.name.parts.iloc[rows]
    return pd.DataFrame(dict(enumerate(map(index.get_level_values, range(index.nlevels))))).set_axis(
        ["" if name is None else str(name) for name in index.names], axis=1
    )


def readings_of(index: pd.Index) -> list[pd.Index]:
    """The ways to read labels as one line of times."""
    times = _times(parts_of(index))
    return [] if times is None or times.groups is not None else times.readings


def as_index(parts: pd.DataFrame) -> pd.Index:
    """Dates where the parts spell them in one way only, else numbers if they all are, else their text."""
    times = _times(parts)
    if times and len(times.readings) == 1 and times.groups is None and times.readings[0].dtype.kind == "M":
        dates = times.readings[0].rename(None)
        if dates.nunique() == len(parts.drop_duplicates()) or dates.tz is not None:
            return dates
    texts = [pd.Index(column).astype(str) for _, column in parts.items()]
    index = texts[0].str.cat(texts[1:], sep=" ").rename(None) if texts[1:] else _typed(texts[0], parts.columns[0])
    if parts.shape[1] == 1 and role_of(parts.columns[0]) in (None, "index"):
        return index
    name = Spelled("scenario")
    name.parts = parts.set_axis(index)[~index.duplicated()]
    return index.rename(name)


def distinct(sheet: Sheet, columns: list[int]) -> tuple[Array, pd.DataFrame]:
    """Each row's number among the distinct rows of `columns`, and those rows."""
    codes = np.zeros(len(sheet.rows), np.int64)
    for k in columns:
        text = sheet.text(k)
        if (row := pc.index(text, "").as_py()) >= 0:
            raise sheet.refusal(row, k, "expected a label in every row")
        encoded = text.combine_chunks().dictionary_encode()
        own = encoded.indices.to_numpy().astype(np.int64)
        codes = own if k == columns[0] else pd.factorize(codes * len(encoded.dictionary) + own)[0]
    # Codes rise by one at each new row.
    first = np.maximum.accumulate(codes).searchsorted(np.arange(codes.max() + 1))
    parts = pd.DataFrame({k: _cells(sheet.columns[k].take(first)) for k in columns})
    return codes, parts.set_axis([sheet.header[k] for k in columns], axis=1)


def row_labels(sheet: Sheet, columns: list[int]) -> tuple[Array, pd.Index]:
    """Each row's scenario, and the scenarios' labels. Those that are numbers or times are in rising order."""
    codes, parts = distinct(sheet, sorted(columns, key=lambda k: role_of(sheet.header[k]) != "date"))
    labels = as_index(parts)
    merged, index = pd.factorize(labels, sort=labels.dtype.kind in "ifM")
    index = index.rename(labels.name)
    orders = [reading.argsort(kind="stable") for reading in readings_of(index)] if index.dtype.kind == "O" else []
    if orders and all(np.array_equal(order, orders[0]) for order in orders):
        merged, index = np.argsort(orders[0])[merged], index[orders[0]]
    return merged[codes], index


def refuse_repeats(sheet: Sheet, codes: Array, what: str, columns: list[int], index: pd.Index, scenario: Array) -> None:
    """`codes` must differ from row to row. `index` and `scenario` are those of `row_labels`."""
    repeated = pd.Index(codes).duplicated()
    if not repeated.any():
        return
    row = int(np.argmax(repeated))
    first, shown = np.argmax(codes == codes[row]), ", ".join(sheet.text(k)[row].as_py()[:40] for k in columns)
    refusal = f"row {sheet.rows[row]}: expected each {what} once, got a duplicate of row {sheet.rows[first]} ({shown})"
    dates = [times[scenario[row]] for times in readings_of(index) if times.dtype.kind == "M" and times.tz is None]
    if any(date.month in (2, 3, 4, 9, 10, 11) and (date.hour + 1) % 24 <= 4 for date in dates):
        refusal += (
            ". If this hour repeats at the clock change that ends daylight saving time, "
            "give the times in UTC or with their offsets, as in 2026-10-25 02:00+01:00"
        )
    raise InputError(refusal)


def _times(parts: pd.DataFrame) -> Times | None:
    """Labels need not be times. That they are bad ones matters only to a study, which then asks again."""
    with suppress(InputError):
        return times_of(parts)
    return None


def _cells(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_floating(column.type):
        return pd.Series([repr(value).removesuffix(".0") for value in column.to_pylist()], dtype=object)
    # Our own CSV files, like others', guard text that a spreadsheet would run as a formula.
    return pc.replace_substring_regex(column.cast(pa.string()), r"^'('*[-+=@\t\r])", r"\1").to_pandas()


def _typed(texts: pd.Index, heading: str) -> pd.Index:
    """A name such as 007 is no number, but the hour 07 is."""
    if re.fullmatch(_NUMBER, texts[0]) and texts.str.fullmatch(_NUMBER).all():
        numbers = pd.to_numeric(texts).rename(None)
        is_name = texts.str.match(r"-?0\d").any() or numbers.nunique() < texts.nunique()
        if not is_name or role_of(heading) not in (None, "name", "index"):
            return numbers
    return texts.rename(None)
