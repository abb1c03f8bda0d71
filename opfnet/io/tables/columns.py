"""Which columns of a scenario table hold labels, keys and values, and what those values are."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.scenarios import QUANTITIES
from opfnet.grid.tables import Table
from opfnet.io.tables.headings import (
    Heading,
    key_columns,
    key_table,
    parse,
    row_of,
    subjects,
    two_readings,
    usual_words,
)
from opfnet.io.tables.sheet import Sheet
from opfnet.io.tables.times import role_of
from opfnet.io.tables.units import Measure, Units
from opfnet.io.tables.words import as_words, without_units
from opfnet.support.errors import InputError

_NUMBER = r"[-+]?[\d.,]+([eE][-+]?\d+)?"
_CLOCK = r"\d\d?:\d\d.*"
_MATTERS = {"pg_max": "generation", "cost_linear": "prices", "cost_quadratic": "prices"}
#: The kind of unit of each quantity that is a power.
POWERS = {name: name[0] for name in QUANTITIES if name[0] in "pq"} | {"interface_min": "p", "interface_max": "p"}
POWERS["rating"] = "s"
_UNNAMED_SHEET = r"((sheet|table|tabelle|feuil|feuille|hoja|foglio|blad|data|лист) ?\d*)?"


class Column(NamedTuple):
    quantity: str
    row: int | None  #: in the case's table; None in a long table
    measure: Measure | None  #: None if nothing gives a unit


class Layout(NamedTuple):
    labels: list[int]
    key: int | None  #: a long table's column of ids or names
    values: dict[int, Column]


def table_of(case: Case, quantity: str) -> Table:
    """What is no quantity of a scenario is a set point."""
    return getattr(case, QUANTITIES.get(quantity, "generators"))


def unknown(case: Case, table: Table) -> str:
    examples = ", ".join(map(str, table.id[:3]))
    return f"expected a{'n' * (table.noun[0] in 'aeiou')} {table.noun} of {case.name} ({examples} ...)"


def layout(sheet: Sheet, case: Case, default: str, is_alone: bool) -> Layout:
    """Labels come from the columns that are named like labels or, failing those, from text or a leading counter.

    A heading that is a bare id means the quantity `default`, unless the sheet says otherwise.
    """
    units = Units(sheet)
    used = [
        k for k, heading in enumerate(sheet.header) if k not in units.columns and (heading or sheet.share_of(k, "") < 1)
    ]
    sheet = replace(sheet, header=usual_words(sheet.header))
    keys, labels, texts, counters, headings = [], [], [], [], {}
    for k in used:
        text, heading = sheet.header[k], parse(sheet.header[k])
        blank = is_blank(text)
        if key_table(text):
            keys.append(k)
        elif role_of(text) and not blank:
            labels.append(k)
        elif not blank and (
            not heading.element or heading.unit or re.search(r"\d", text) or _is_named(case, text, heading)
        ):
            headings[k] = heading
        elif _is_text(sheet, k, k == used[0]):
            texts.append(k)
        elif k == used[0] and _is_counter(sheet, k, case, blank):
            counters.append(k)
        elif blank:
            raise sheet.refusal(0, k, "expected a header above this column")
        else:
            headings[k] = heading
    if not headings:
        got, noun = ", ".join(sheet.header)[:80], table_of(case, default).noun
        raise InputError(f"expected {noun} numbers in the header, or the columns {noun} and {default}, got {got!r}")
    keys = key_columns(sheet.header, keys)
    if len(keys) > 1:
        raise InputError(f"expected one column of ids, got {' and '.join(sheet.header[k] for k in keys)}")
    # Without a header, a counter in a long table numbers the rows and not the scenarios.
    counters = [k for k in counters if not (keys and is_blank(sheet.header[k]))]
    labels = labels or (counters if keys and counters else texts[:1] or counters)
    clocks = [k for k in texts if k not in labels and sheet.share_of(k, _CLOCK) > 0.5]
    if clocks and not any(sheet.share_of(k, ".*" + _CLOCK) for k in labels):
        labels = [*labels, clocks[0]]
    reader = _Values(sheet, case, units, default, is_alone, {heading.quantity for heading in headings.values()})
    values = {
        k: reader.long(k, heading, keys[0]) if keys else reader.wide(k, heading) for k, heading in headings.items()
    }
    return Layout(labels, keys[0] if keys else None, values)


def is_blank(heading: str) -> bool:
    return re.fullmatch(r"|unnamed \d+", as_words(heading)) is not None


def _is_named(case: Case, text: str, heading: Heading) -> bool:
    tables = (case.buses, case.generators, case.branches, case.interfaces)
    return any(row_of(table, name) is not None for table in tables for name in (text, heading.element))


def _is_text(sheet: Sheet, column: int, is_first: bool) -> bool:
    """Further right, numbers with a word among them are a misspelt element's values rather than notes."""
    numbers, empty = sheet.share_of(column, _NUMBER), sheet.share_of(column, "")
    return numbers + empty < 1 - 1e-12 and (is_first or numbers <= 0.5)


def _is_counter(sheet: Sheet, column: int, case: Case, blank: bool) -> bool:
    """Where elements have names, whole numbers under an unknown one must count evenly to be no element's values."""
    if sheet.share_of(column, r"\d+" if not blank else _NUMBER) < 1:
        return False
    values = np.unique(sheet.numbers([column]))
    is_even = len(values) > 1 and np.ptp(np.diff(values)) < 0.1 * np.diff(values).min()
    if blank:
        return bool((values % 1 == 0).all() or (is_even and len(values) > 2))
    return bool(is_even or not ((case.buses.name != "").any() or (case.generators.name != "").any()))


class _Values:
    """Finds the quantity, the element and the unit of each column of values."""

    def __init__(self, sheet: Sheet, case: Case, units: Units, default: str, is_alone: bool, headed: set[Any]) -> None:
        self.sheet, self.case, self.units = sheet, case, units
        self.default, self.is_alone, self.headed = default, is_alone, headed
        self.named, self.titled = subjects(sheet.name), set().union(*map(subjects, sheet.titles))

    def wide(self, column: int, heading: Heading) -> Column:
        text = self.sheet.header[column]
        row = None
        if heading.element != text and heading.element:
            table = table_of(self.case, self._table_quantity(heading))
            row = row_of(table, heading.element)
        plain = Heading(None, text, None)
        # A name may itself start like a quantity or end like a unit.
        tables = self.case.buses, self.case.generators, self.case.branches, self.case.interfaces
        if heading == plain or any(each.find(text) is not None for each in tables):
            whole = table_of(self.case, self._table_quantity(plain))
            if (named := row_of(whole, text)) is not None:
                if row is not None and (table, row) != (whole, named):
                    raise two_readings(text, whole, named, table, row)
                heading, row = heading if row is not None else plain, named
        quantity = self._quantity(column, heading)
        if row is None:
            expected = unknown(self.case, table_of(self.case, quantity))
            raise InputError(f"header of column {column + 1}: {expected}, got {text[:40]!r}")
        # A pandapower net numbers its loads apart from its buses.
        if self.case.generators.id.dtype.kind == "U" and heading != plain and re.match(r"load \d", as_words(text)):
            raise InputError(f"header of column {column + 1}: expected 'bus N', as {text!r} may mean a load's index")
        return Column(quantity, row, self._measure(column, heading, quantity))

    def long(self, column: int, heading: Heading, key: int) -> Column:
        header = self.sheet.header
        allowed = [name for name, home in QUANTITIES.items() if home == key_table(header[key])]
        if heading.element or (quantity := self._quantity(column, heading)) not in allowed:
            expected = f"beside the column {header[key]!r}, a time or one of {', '.join(allowed)}"
            raise InputError(f"header of column {column + 1}: expected, {expected}, got {header[column][:40]!r}")
        return Column(quantity, None, self._measure(column, heading, quantity))

    def _table_quantity(self, heading: Heading) -> str:
        """A quantity of the same table as the column's."""
        quantity = heading.quantity or self._bare
        return "pd" if quantity == "demand" else quantity

    def _quantity(self, column: int, heading: Heading) -> str:
        quantity, text = heading.quantity or self._bare, self.sheet.header[column]
        says_demand = re.search(r"\b(\w?loads?|demand|[pq]d)\b", as_words(text))
        if self.named == {"generation"} and quantity in ("pd", "qd") and not says_demand:
            raise InputError(
                f"expected load or pg_max, as the name speaks of generation, got the heading {text[:40]!r}"
            )
        if quantity != "demand":
            return quantity
        # Beside columns that call themselves reactive, the sheet's word of MVAr is about those.
        has_reactive = "qd" in self.headed
        is_reactive = not has_reactive and (self.named | self.titled) & {"pd", "qd"} == {"qd"}
        return "qd" if is_reactive or self.units.kind(column, heading.unit, only_own=has_reactive) == "q" else "pd"

    @cached_property
    def _bare(self) -> str:
        """The quantity of a heading that names none. The sheet's name says it, or its titles, or else the caller."""
        default = "demand" if self.default == "pd" else self.default
        # A title also speaks of the columns that name their own quantity.
        titled = self.titled - self.headed - {_MATTERS.get(quantity) for quantity in self.headed}
        named = self.named | titled & {"pd", "qd"} if self.named == {"demand"} else self.named
        for said, place in ((named, "name"), (titled, "title")):
            quantities = said & set(QUANTITIES)
            if "generation" in said and default == "pg_max":
                quantities = quantities - {"pd", "qd"} or {"pg_max"}
            elif "demand" in said and not quantities & {"pd", "qd"} and (place == "title" or "prices" not in said):
                quantities |= {"demand"}
            if len(quantities) == 1:
                return quantities.pop()
            if said:
                raise InputError(
                    f"expected a quantity for the bare ids, as the {place} speaks of {' and '.join(sorted(said))}. "
                    f"Put one, such as 'load' for buses or 'pg_max' for generators, in the {place} or before each id"
                )
        if not self.is_alone and not re.fullmatch(_UNNAMED_SHEET, as_words(without_units(self.sheet.name))):
            raise InputError("expected a quantity, such as 'load' or 'pg_max', in the name of one of several sheets")
        return default

    def _measure(self, column: int, heading: Heading, quantity: str) -> Measure | None:
        if quantity in ("rating", "vm_min", "vm_max") and not heading.unit:
            self.units.refuse_amperes_and_volts(column, "MVA" if quantity == "rating" else "p.u.")
        if quantity.startswith("vm"):
            return self.units.of_voltage(column, heading.unit)
        if kind := POWERS.get(quantity):
            return self.units.of(column, heading.unit, kind, shares=quantity in ("pg_max", "rating"))
        if heading.unit:
            raise InputError(f"header of column {column + 1}: expected no unit for {quantity}, got {heading.unit.text}")
        if quantity.startswith("cost"):
            self.units.require_per_mwh(column)
        return None
