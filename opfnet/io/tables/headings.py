"""What a column's heading, a sheet's name or a title says that the numbers are, and of which element."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache
from statistics import median_high
from typing import NamedTuple

from opfnet.grid.case import Case
from opfnet.grid.scenarios import QUANTITIES
from opfnet.grid.tables import Table
from opfnet.io.tables.times import role_of
from opfnet.io.tables.words import Unit, as_unit, as_words, split_unit, without_units
from opfnet.support.errors import InputError

#: "demand" is active or reactive, whichever its unit is.
_NAMES = {name.replace("_", " "): name for name in QUANTITIES} | {
    **dict.fromkeys(("load", "loads", "demand"), "demand"),
    **dict.fromkeys(("p", "p load", "load p", "pload", "active power", "active load", "active demand"), "pd"),
    **dict.fromkeys(("q", "q load", "load q", "qload", "reactive power", "reactive load", "reactive demand"), "qd"),
    **{"pmax": "pg_max", "pmin": "pg_min", "qmax": "qg_max", "qmin": "qg_min"},
    **{"p max": "pg_max", "p min": "pg_min", "q max": "qg_max", "q min": "qg_min"},
    **dict.fromkeys(("availability", "available"), "pg_max"),
    **dict.fromkeys(("ratings", "rate a", "ratea", "line rating", "dynamic rating"), "rating"),
    **{"vmin": "vm_min", "vmax": "vm_max", "v min": "vm_min", "v max": "vm_max"},
    **{"min vm": "vm_min", "max vm": "vm_max"},
}
_NOUNS = {"bus": "bus|node", "generator": "generator|gen|unit", "branch": "branch", "interface": "interface"}
REGIONS = {"area": "area|region", "zone": "zone"}
_PREFIXES = _NOUNS | REGIONS | {"branch": "branch|line"}
_TABLES = {"bus": "buses", "generator": "generators", "branch": "branches", "interface": "interfaces"}
_MOST_IN_LONG = 50  #: columns
_ENOUGH = 200  #: cells of a row that show whether it is the header
_GAP = r"[\s_.:/()\[\]-]"
_NO_LETTER = r"(?<![^\W\d_])", r"(?![^\W\d_])"


def _any_of(names: list[str]) -> str:
    choices = "|".join(name.replace(" ", f"{_GAP}+") for name in sorted(names, key=len, reverse=True))
    return f"{_NO_LETTER[0]}({choices}){_NO_LETTER[1]}"


_BEFORE = re.compile(rf"{_any_of(list(_NAMES))}{_GAP}*", re.IGNORECASE)
_AFTER = re.compile(rf"{_any_of(list(_NAMES))}[)\]]?$", re.IGNORECASE)
_IN_CAPTION = re.compile(_any_of([name for name in _NAMES if len(name) > 1]), re.IGNORECASE)
#: Further words of a caption, which say what else a table holds.
_SUBJECTS = {
    "qd": r"reactive|blind\w+",
    "pd": r"active|wirk\w+",
    "generation": r"wind(?!ow)\w*|solar|pv|rtpv|hydro|renewables?|generation|production|dispatch|infeed",
    "prices": r"prices?|costs?|lmps?|tariffs?",
    "voltages": r"voltages?(?! (grid|network|level|feeder))",
    "weather": r"temperatures?|irradiance|(wind )?speeds?",
}


class Heading(NamedTuple):
    quantity: str | None  #: None if it names none
    element: str  #: empty above the values of a long table
    unit: Unit | None


def parse(heading: str) -> Heading:
    """Its quantity may stand before or after the element, and its unit stands last."""
    if heading.isdecimal():
        return Heading(None, heading, None)
    element, unit = split_unit(heading[:200])
    before = _BEFORE.match(element)
    element = element[before.end() :] if before else element
    after = _AFTER.search(element)
    names = [_NAMES[as_words(match[1])] for match in (before, after) if match]
    if len(names) > 1 and names[0] != "demand":
        return Heading(None, heading, None)  # contradicts itself, so it names no element
    element = element[: after.start()] if after else element
    return Heading(names[-1] if names else None, re.sub(rf"{_GAP}+$", "", element) if names else element, unit)


def row_of(table: Table, text: str) -> int | None:
    """The row that an id or name means, with or without a word such as "bus" before it."""
    if text.isdecimal():
        row = table.find(text)
        if row is None and len(named := table.id[table.name == text]):
            raise InputError(
                f"expected the id of a {table.noun}, got {text}, which is the name of {table.noun} {named[0]}. "
                "A number always means an id, so use ids throughout"
            )
        return row
    text = unicodedata.normalize("NFC", text[:200])
    short = re.sub(rf"(?i)^(at{_GAP}+)?({_PREFIXES[table.noun]}){_NO_LETTER[1]}[\s_.:#(\[-]*", "", text)
    rows = [table.find(key) for key in dict.fromkeys((text, short))]
    if rows[0] is not None and rows[-1] not in (None, rows[0]) and str(table.id[rows[0]]) != text:
        raise two_readings(text, table, rows[0], table, rows[-1])  # type: ignore[arg-type]
    found = next((row for row in rows if row is not None), None)
    for key in (text, short):
        found = table.find(as_words(key)) if found is None else found
    return found


@lru_cache(maxsize=3)
def two_readings(text: str, named: Table, row: int, numbered: Table, other_row: int) -> InputError:
    return InputError(
        f"expected a plain id, as {text[:40]!r} is the name of {named.noun} {named.id[row]} "
        f"and may also mean {numbered.noun} {numbered.id[other_row]}"
    )


def key_table(heading: str) -> str | None:
    """The table that a long table's key column, such as "bus" or "Generator ID", refers to."""
    words = as_words(heading)
    for noun, spellings in _NOUNS.items():
        if re.fullmatch(rf"({spellings}) ?(id|uid|i|no|nr|number|name)?", words):
            return _TABLES[noun]
    return None


def region_key(heading: str) -> str | None:
    """Whether a long table's key column lists areas or zones."""
    words = as_words(heading)
    return next((kind for kind in REGIONS if re.fullmatch(rf"({REGIONS[kind]}) ?(id|no|nr|number|name)?", words)), None)


def usual_words(header: list[str]) -> list[str]:
    """Words that have a meaning only beside each other, as "line" has beside "rating", and "max" beside "interface"."""
    if len(header) > _MOST_IN_LONG:
        return header
    if any(parse(text)[:2] in (("rating", ""), ("branch_on", "")) for text in header):
        header = [re.sub(r"(?i)^line(?=[\s_]*(id|no|nr|number|name)?$)", "branch", text) for text in header]
    if "interfaces" in map(key_table, header):
        header = [re.sub(r"(?i)^(?:p[\s_]?)?(min|max)(?![a-z])", r"interface_\1", text) for text in header]
    return header


def key_columns(header: list[str], keys: list[int]) -> list[int]:
    """Beside a column of ids, one of names is a note."""
    return [k for k in keys if not as_words(header[k]).endswith("name")] or keys


def subjects(caption: str) -> set[str]:
    """The quantities, and the other matters, that a sheet's name or a title speaks of."""
    text = re.sub(r"(?<!\d)(19|20)\d\d(?!\d)|\bin\b", " ", without_units(caption[:300]))
    words = as_words(text)
    if words and set(words.split()) <= {"p", "q"}:
        return {_NAMES[letter] for letter in words.split()}
    if re.search(r"\b((load|scaling) factors|multipliers)\b", words):
        return {"factors"}
    found = {_NAMES[as_words(name)] for name in _IN_CAPTION.findall(re.sub(r"(?i)\bq\W*[1-4]\b|q[1-4]", " ", text))}
    rest = as_words(_IN_CAPTION.sub(" ", text))
    return found | {subject for subject, pattern in _SUBJECTS.items() if re.search(rf"\b({pattern})\b", rest)}


def find_header(case: Case, rows: list[list[str]]) -> int:
    """The first row that is no title. A title is narrower than the table, or short and names no column."""
    tables = [getattr(case, name) for name in _TABLES.values()]

    def names_values(cell: str) -> bool:
        try:
            return bool(key_table(cell) or region_key(cell)) or any(
                row_of(table, text) is not None for table in tables for text in (cell, parse(cell).element)
            )
        except InputError:  # more than one element, which is refused with the column
            return True

    extents = [max(k for k, cell in enumerate(row, 1) if cell) for row in rows]
    width = median_high(extents[len(rows) // 2 :])
    nameless = None
    for k, row in enumerate(rows):
        cells = usual_words([cell for cell in row if cell][:_ENOUGH])
        if as_unit(cells[-1]) and all(as_unit(cell) or as_words(cell) in ("unit", "units") for cell in cells):
            continue
        named, labels = sum(map(names_values, cells)), sum(role_of(cell) is not None for cell in cells)
        below = [cell for next_row in rows[k + 1 : k + 2] for cell in next_row if cell][:_ENOUGH]
        heads_numbers = len(cells) > 1 and all(re.fullmatch(r"[-+\d.,:/ T]+", cell) for cell in below)
        if named and (named + labels == len(cells) or named > 2):
            return k
        is_thin = len(cells) > 3 and 2 * (named + labels) < len(cells) and not any(map(key_table, cells))
        if extents[k] >= width and ((named and not is_thin) or heads_numbers):
            return k
        # A wide row that names little is a title with commas in it, if a header follows it.
        if nameless is None and extents[k] >= width and len(cells) > 3:
            nameless = k
        if nameless is not None and not any(role_of(cell) or key_table(cell) for cell in below):
            return nameless
    return nameless or 0
