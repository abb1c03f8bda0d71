"""Tables as a planner reads them: names in place of ids, and words with units in place of column names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pandas as pd

from opfnet.grid.case import Case
from opfnet.report.document import Section
from opfnet.report.headings import FIELDS, LIMITS, heading
from opfnet.results.names import called, element_name, has_name

ENDS = ["bus_from", "bus_to"]
LIMIT_WORDS = {name: words for name, (words, _) in LIMITS.items()}
#: How a reason lists branches and names limits, as in "Limited by rating of branches 7, 8 (Tie) and 3 more; vm_min of".
_ITEM = r"[\w-]+(?: \d+\b)?(?: \((?:[^()]|\([^()]*\))*\)| more)?"
_BRANCHES = re.compile(rf"(?<!\()\b(branch(?:es)? )({_ITEM}(?:(?:, | and ){_ITEM})*)")
_LIMIT = re.compile(rf"\b({'|'.join(name for name in LIMITS if '_' in name)})(?= of |:)")


def presented(case: Case | None, sections: Iterable[Section]) -> list[Section]:
    """A section whose table is empty is left out."""
    return [
        section if section.table is None else _in_words(case, section, section.table)
        for section in sections
        if section.table is None or len(section.table)
    ]


def in_plain_words(case: Case | None, reason: str) -> str:
    """A reason with words for its limits, and the buses of each branch that it gives by a bare id."""
    names = {} if case is None else called(case, "branch")
    reason = _BRANCHES.sub(
        lambda found: found[1] + re.sub(_ITEM, lambda id_: names.get(id_[0], id_[0]), found[2]), reason
    )
    return _LIMIT.sub(lambda found: LIMIT_WORDS[found[0]], reason)


def row_labels(case: Case | None, table: pd.DataFrame | pd.Series) -> list[str]:
    """For the bars of a plot, what the rows under the table's index are called."""
    keys = table.index.to_frame(index=False)
    named = keys if case is None else _named(case, keys)
    return [", ".join(LIMIT_WORDS.get(part, part) for part in map(str, row)) for row in named.to_numpy(object)]


def _in_words(case: Case | None, section: Section, table: pd.DataFrame) -> Section:
    """The first column becomes the index, which stays in view as the others scroll."""
    flat = table.reset_index(drop=table.index.names == [None])
    flat = flat if case is None else _named(case, flat)
    for pattern, spellings in (("outage", section.names), ("limit", LIMIT_WORDS), ("field", FIELDS)):
        for name in flat.filter(regex=f"^{pattern}(_before|_after)?$"):
            flat[name] = _spelled(flat[name], spellings)
    if "reason" in flat:
        flat["reason"] = [in_plain_words(case, reason) for reason in flat["reason"]]
    flat = flat.loc[:, (flat.notna() & (flat != "")).any() | (flat.columns == flat.columns[0])]
    words: Mapping = {name: heading(name, case, section.headings) for name in flat}
    shown = flat.iloc[:, 1:].set_axis(pd.Index(flat.iloc[:, 0], name=words[flat.columns[0]])).rename(columns=words)
    formats = {words[name]: spell for name, spell in section.formats.items() if name in words}
    return replace(section, table=shown, formats=formats)


def _named(case: Case, table: pd.DataFrame) -> pd.DataFrame:
    """One column says which element a row is about. Its buses get columns only where its name does not give them."""
    table, tables = table.copy(), {each.noun: each for each in case.tables().values()}
    nouns, told = [name for name in table if name in tables], ["name_from", "name_to", "element_name"]
    subjects = nouns[:1]
    for noun in nouns:
        table[noun] = _spelled(table[noun], called(case, noun))
    for end in table.columns.intersection(ENDS):
        table[end] = _spelled(table[end], called(case, "bus"))
    for id_ in table.columns.intersection(["id", "element_id"]) if "element" in table else ():
        subjects = subjects or [noun for noun in tables if (table["element"] == noun).any()]
        table["element"] = [element_name(case, *pair) for pair in zip(table["element"], table[id_], strict=True)]
        told += [id_, "name"]
    if subjects and not any(has_name(tables[noun]).any() for noun in subjects if noun != "bus"):
        told += [*ENDS, *["bus"] * ("bus" not in subjects)]
    for group in ("area", "zone"):
        if group in table and f"{group}_name" in table:
            table[group] = table[f"{group}_name"].astype(str).where(table[f"{group}_name"] != "", table[group])
            told.append(f"{group}_name")
    return table.drop(columns=told + ["name"] * bool(nouns), errors="ignore")


def _spelled(ids: pd.Series, names: Mapping[str, str]) -> list[str | None]:
    return [None if pd.isna(id_) else names.get(str(id_), str(id_)) for id_ in ids]
