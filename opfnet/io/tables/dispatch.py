"""Tables of set points: wide, with a column for each generator, or long, with a row for each scenario and generator."""

from __future__ import annotations

import re
from functools import partial

import pandas as pd

from opfnet.grid.case import Case
from opfnet.io.sources import reading
from opfnet.io.tables.columns import Column, Layout, is_blank, unknown
from opfnet.io.tables.files import SUFFIXES, read_sheets
from opfnet.io.tables.headings import find_header, key_columns, key_table, row_of, subjects
from opfnet.io.tables.scenarios import as_power, read_blocks
from opfnet.io.tables.sheet import Sheet
from opfnet.io.tables.stated import Stated
from opfnet.io.tables.times import role_of
from opfnet.io.tables.units import Units
from opfnet.io.tables.words import as_words, split_unit
from opfnet.support.errors import InputError, require_choice
from opfnet.support.files import PathLike

_NAMES = {"pg": "pg", "p": "pg", "qg": "qg", "q": "qg", "vm": "vm", "vg": "vm"}
_NAME, _GAP = "|".join(_NAMES), r"[\s_.:/-]"
_HEADING = re.compile(rf"({_NAME})(?:{_GAP}+|$|(?=\d))(.*)|(.*?){_GAP}+({_NAME})", re.IGNORECASE)
_PER_UNIT = re.compile(rf"{_GAP}*[(\[]?\bp\.?u\.?[)\]]?$|_pu$", re.IGNORECASE)
#: The other columns of the `generators` table of a solution, so that it can be read as it was written.
_NOTES = r"name|bus|bus name|area|zone|fuel|technology|[pq]g price|reserve (up|down)|emissions"


def read_dispatch(
    path: PathLike,
    case: Case,
    *,
    quantity: str = "pg",
    decimal: str | None = None,
    sep: str | None = None,
    unit: str | None = None,
    encoding: str | None = None,
) -> dict[str, pd.DataFrame]:
    """Read set points from a CSV, Parquet or xlsx table: for any of pg, qg and vm, a frame of scenarios by generators.

    quantity: what a heading means that is a bare id or name, unless its sheet is called after another.
    The other arguments are those of `read_scenarios`.
    """
    quantity, parts = require_choice("quantity", quantity, ("pg", "qg", "vm")), dict[str, list[pd.DataFrame]]()
    with reading(path, SUFFIXES) as file:
        for sheet in read_sheets(file, partial(find_header, case), Stated(decimal, sep, unit, encoding)):
            index, blocks = read_blocks(sheet, case, _layout(sheet, case, _NAMES.get(as_words(sheet.name), quantity)))
            for block in blocks:
                frame = pd.DataFrame(as_power(case, index, block), index, case.generators.id[block.rows])
                parts.setdefault(block.quantity, []).append(frame)
                if not index.equals(next(iter(parts.values()))[0].index):
                    raise InputError(f"sheet {sheet.name!r}: expected the same scenarios as in the first sheet")
    return {name: pd.concat(frames, axis=1) for name, frames in parts.items()}


def _layout(sheet: Sheet, case: Case, default: str) -> Layout:
    header, units = sheet.header, Units(sheet)
    for caption in (sheet.name, *sheet.titles):
        if others := subjects(caption) & {"demand", "pg_max", "pg_min", "prices"}:
            raise InputError(f"expected set points, but {caption[:40]!r} speaks of {' and '.join(sorted(others))}")
    used = [k for k, text in enumerate(header) if k not in units.columns and (text or sheet.share_of(k, "") < 1)]
    keys = [k for k in used if key_table(header[k]) == "generators"]
    if len(key := key_columns(header, keys)) > 1:
        raise InputError(f"expected one column of ids, got {' and '.join(header[k] for k in key)}")
    labels, values = [], {}
    for k in used:
        if keys and (k in keys or is_blank(header[k]) or re.fullmatch(_NOTES, as_words(header[k]))):
            continue
        if role_of(header[k]) or (k == used[0] and is_blank(header[k])):
            labels.append(k)
        else:
            values[k] = _column(sheet, case, units, k, default, bool(keys))
    if not values:
        raise InputError(f"expected generators in the header, or the columns generator and pg, got {header[:4]}")
    return Layout(labels, key[0] if key else None, values)


def _column(sheet: Sheet, case: Case, units: Units, k: int, default: str, is_long: bool) -> Column:
    heading = sheet.header[k][:200]
    text, unit = split_unit(_PER_UNIT.sub("", heading))
    quantity, element, match = default, text, _HEADING.fullmatch(text)
    if not is_long and case.generators.find(heading) is not None:  # a name may look like a quantity or a unit
        element, unit = heading, None
    elif match and (is_long or case.generators.find(text) is None):
        quantity, element = _NAMES[(match[1] or match[4]).lower()], match[2] or match[3] or ""
    elif units.kind(k, unit, only_own=False) == "q":
        quantity = "qg"
    row = None if is_long else row_of(case.generators, element)
    if element if is_long else row is None:
        expected = "expected a time, pg, qg or vm" if is_long else unknown(case, case.generators)
        raise InputError(f"header of column {k + 1}: {expected}, got {heading[:40]!r}")
    if unit is not None if quantity == "vm" else element != heading and _PER_UNIT.search(heading):
        raise InputError(f"header of column {k + 1}: expected MW for pg, MVAr for qg and p.u. for vm, got {heading!r}")
    return Column(quantity, row, None if quantity == "vm" else units.of(k, unit, quantity[0]))
