"""The unit of each column, from wherever its sheet gives it."""

from __future__ import annotations

import re
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array
from opfnet.io.tables.sheet import Sheet
from opfnet.io.tables.words import Unit, as_unit, as_words, split_unit, units_in
from opfnet.support.errors import InputError

STATED = "the call"
_KINDS = {"p": "active power, such as MW", "q": "reactive power, such as MVAr"}
_POWERS = _KINDS | {"s": "apparent power, such as MVA"}
_OTHERS = r"(?i:(?:\bin |[(\[])(?:k[av]|volts?|amp(?:ere)?s?)\b)|(?:\bin |[(\[])[AV]\b"


class Measure(NamedTuple):
    """A unit, and where it was found."""

    kind: str
    scale: float | Array  #: an array has one for each row
    is_energy: bool
    text: str
    place: str

    def agrees_with(self, other: Measure) -> bool:
        return (self.kind, self.is_energy) == (other.kind, other.is_energy) and bool(np.all(self.scale == other.scale))

    def __str__(self) -> str:
        return f"the stated {self.text}" if self.place == STATED else f"{self.text} in {self.place}"


class Units:
    """A column's own unit comes first, then that of its rows, then the sheet's. Two of equal rank must agree."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        #: the columns that hold each row's unit
        self.columns = [k for k in range(len(sheet.header)) if self._holds_units(k)]

    def kind(self, column: int, own: Unit | None, only_own: bool) -> str | None:
        """Whether the file or the user says that a column is active or reactive power."""
        general = [] if only_own else [self._by_row, self._captions[0], self._stated]
        for measures in (self._own(column, own), *general):
            if kinds := {measure.kind for measure in measures} & set(_KINDS):
                return "p" if "p" in kinds else "q"
        return None

    def of(self, column: int, own: Unit | None, kind: str, shares: bool = False) -> Measure | None:
        """The unit of a column of active ("p"), reactive ("q") or apparent ("s") power, if anything gives one."""
        heading = f"column {self.sheet.header[column][:40]!r}"
        found = self._own(column, own)
        for measures in (self._by_row, self._captions[0]):
            found = found or _for_kind(measures, kind)
        stated = _for_kind(self._stated, kind)
        for measure in found or stated:
            if measure.kind != kind and not (shares and measure.kind == "share"):
                raise InputError(f"{heading}: expected a unit of {_POWERS[kind]}, got {measure}")
        for measure in found[1:]:
            if not measure.agrees_with(found[0]):
                raise InputError(f"{heading}: expected one unit, got {found[0]} and {measure}")
        if not found:
            for measure in [] if stated else self._captions[1]:
                advice = self.sheet.stated.advice("unit", "kW")
                raise InputError(f"{heading}: expected its unit, as there is {measure}; put it in the header{advice}")
            return next(iter(stated), None)
        for measure in self._stated:
            both_shares = measure.kind == found[0].kind == "share"
            if measure.kind in (kind, "share") and not both_shares and not measure.agrees_with(found[0]):
                raise InputError(f"{heading}: expected the stated unit {measure.text}, got {found[0]}")
        if found[0].kind == "share" and np.any(found[0].scale == 1) and kind == "s":
            raise InputError(f"{heading}: expected MVA or %, as {found[0]} may be of the base power or of the rating")
        if found[0].kind == "share" and np.any(found[0].scale == 1) and not stated:
            raise InputError(
                f"{heading}: expected MW, as {found[0]} may be of the base power or of pg_max. "
                "For shares of pg_max, state unit='p.u.' or per_unit=True (--per-unit)"
            )
        return found[0]

    def of_voltage(self, column: int, own: Unit | None) -> Measure | None:
        """A sheet's unit of power says nothing about it."""
        found = self._own(column, own) or [measure for measure in self._by_row if measure.kind == "share"]
        for measure in found:
            if measure.kind != "share" or not measure.agrees_with(found[0]):
                raise InputError(f"column {self.sheet.header[column][:40]!r}: expected p.u. or %, got {measure}")
        return found[0]._replace(kind="v") if found else None

    def refuse_amperes_and_volts(self, column: int, expected: str) -> None:
        for text in (*self.sheet.titles, self.sheet.name, *self.sheet.notes):
            if re.search(_OTHERS, text[:1000]):
                raise InputError(f"column {self.sheet.header[column][:40]!r}: expected {expected}, got {text[:40]!r}")

    def require_per_mwh(self, column: int) -> None:
        """Costs are read as they stand, so no other unit may be given for them."""
        texts = [*(row[column] for row in self.sheet.unit_rows if column < len(row)), *self.sheet.titles]
        for text in (*texts, self.sheet.name):
            if match := re.search(r"(?i)(/|\bper) ?[kg]?wh\b|\b(ct|cents?|k[$€])(/| per)", text):
                raise InputError(
                    f"column {self.sheet.header[column][:40]!r}: expected $/MWh, got {match.string[:40]!r}"
                )

    def _holds_units(self, column: int) -> bool:
        sheet = self.sheet
        if sheet.is_typed(column) or sheet.header[column].isdecimal():
            return False
        is_called_so = re.search(r"\b(units|uom|unit of measure\w*)\b", as_words(sheet.header[column])) is not None
        first = sheet.text(column)[0].as_py()
        if is_called_so and not re.fullmatch(r"[-+\d.,]+", first):
            return True
        # A lone W may be a scenario's name.
        return as_unit(first) is not None and (len(first) > 1 or as_words(sheet.header[column]) == "unit")

    def _own(self, column: int, own: Unit | None) -> list[Measure]:
        found = [Measure(*own, "its heading")] if own else []
        for row in self.sheet.unit_rows:
            cell = row[column] if column < len(row) else ""
            if unit := as_unit(cell):
                found.append(Measure(*unit, "the row of units"))
            elif cell.strip("-–[]() "):
                raise InputError(
                    f"column {self.sheet.header[column][:40]!r}: expected a unit of power, got {cell[:40]!r}"
                )
        return found

    @cached_property
    def _by_row(self) -> list[Measure]:
        found = []
        for column in self.columns:
            codes, cells = pd.factorize(self.sheet.text(column).to_pandas())
            units = [as_unit(cell) for cell in cells]
            known = [unit for unit in units if unit]
            self.sheet.require(
                column, np.array([unit is not None for unit in units])[codes], "expected a unit, such as MW"
            )
            kind, _, is_energy, text = known[0]
            alike = np.array([(unit.kind, unit.is_energy) == (kind, is_energy) for unit in known])
            self.sheet.require(column, alike[codes], f"expected a unit of the same quantity as {text}")
            scale = np.array([unit.scale for unit in known])[codes]
            found.append(Measure(kind, scale, is_energy, text, f"column {self.sheet.header[column] or column + 1!r}"))
        return found

    @cached_property
    def _captions(self) -> tuple[list[Measure], list[Measure]]:
        """The units that the sheet declares, and those that raise a doubt whether it is in MW."""
        sheet, declared, doubts = self.sheet, [], []
        places = [(sheet.name, "the sheet's name"), *((title, f"the title {title[:60]!r}") for title in sheet.titles)]
        for caption, place in places:
            own, quoted = units_in(caption[:1000])
            declared += [Measure(*unit, place) for unit in own]
            doubts += [Measure(*unit, place) for unit in quoted if unit.kind in _POWERS and not unit.is_energy]
        for note in sheet.notes:
            doubts += [Measure(*unit, f"the note {note[:60]!r}") for unit in units_in(note[:1000])[0]]
        return declared, [measure for measure in doubts if measure.scale != 1 and measure.kind in _KINDS]

    @cached_property
    def _stated(self) -> list[Measure]:
        unit = self.sheet.stated.power
        return [Measure(*unit, STATED)] if unit else []


def _for_kind(measures: list[Measure], kind: str) -> list[Measure]:
    """Those of a whole table's units that speak of a column. Beside kW, reactive power is in kVAr, and so on."""
    if same := [measure for measure in measures if measure.kind == kind]:
        return same
    if kind != "p":
        return [measure._replace(kind=kind) for measure in measures if measure.kind == "p"] or measures
    return measures


def in_mega(sheet: Sheet, column: int, kind: str) -> Array:
    """A column of power in MW ("p") or MVAr ("q"), in a table whose rows are no periods of a known length."""
    heading = sheet.header[column]
    named = units_in(heading)[0]
    measure = Units(sheet).of(column, split_unit(heading)[1] or next(iter(named), None), kind)
    if measure and measure.is_energy:
        raise InputError(f"column {heading[:40]!r}: expected a unit of {_KINDS[kind]}, got the energy {measure}")
    return sheet.numbers([column])[:, 0] * (measure.scale if measure else 1.0)
