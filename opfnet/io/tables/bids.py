"""A table of bids for a redispatch, with a row for each generator."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.io.sources import reading
from opfnet.io.tables.files import SUFFIXES, read_keyed_sheet
from opfnet.io.tables.headings import key_columns, key_table, row_of
from opfnet.io.tables.units import in_mega
from opfnet.io.tables.words import as_words
from opfnet.support.errors import InputError
from opfnet.support.files import PathLike

_PRICE = r"((price|bid) )?{}( (price|bid))?( (in )?(usd|eur|gbp))?( (per )?mwh)?"
_VOLUME = r"({0} (max|volume)|(max|volume) {0})( (in )?[gmk]w)?"
#: Headings, as lower-case words.
_COLUMNS = {way + end: form.format(way) for end, form in (("", _PRICE), ("_max", _VOLUME)) for way in ("up", "down")}
_NOTES = r"name|bus|bus name|area|zone|fuel|technology|notes?|comments?|remarks?|"


def read_bids(path: PathLike, case: Case) -> dict[str, pd.Series]:
    """By the ids of the generators, any of the columns up and down in $/MWh, and up_max and down_max in MW."""
    with reading(path, SUFFIXES) as file:
        sheet = read_keyed_sheet(file, _is_generator, "generators")
        keys = [k for k, heading in enumerate(sheet.header) if _is_generator(heading)]
        key = sheet.only(key_columns(sheet.header, keys), "generator")
        rows = [row_of(case.generators, cell) for cell in sheet.text(key).to_pylist()]
        sheet.require(key, [row is not None for row in rows], f"expected a generator of {case.name}")
        sheet.require(key, ~pd.Index(rows).duplicated(), "expected each generator once")
        words, bids, known = list(map(as_words, sheet.header)), {}, set(keys)
        for name, pattern in _COLUMNS.items():
            if found := [k for k, heading in enumerate(words) if re.fullmatch(pattern, heading)]:
                known.add(column := sheet.only(found, name))
                values = in_mega(sheet, column, "p") if name.endswith("_max") else sheet.numbers([column])[:, 0]
                sheet.require(column, np.isfinite(values), "expected a finite number")
                bids[name] = pd.Series(values, case.generators.id[np.array(rows, int)])
        others = [k for k, heading in enumerate(words) if k not in known and not re.fullmatch(_NOTES, heading)]
        if others or not bids:
            got = repr(sheet.header[others[0]][:40]) if others else "none"
            raise InputError(f"expected the columns up and down in $/MWh, or up_max and down_max in MW, got {got}")
        return bids


def _is_generator(heading: str) -> bool:
    return key_table(heading) == "generators"
