"""The records of one section of a raw file, read by column."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np

from opfnet.grid.tables import Array
from opfnet.io.cases.psse.layouts import Layout
from opfnet.support.errors import InputError

QUOTES = "'\""
_KEYS = ("NUMBER", "I", "J", "K", "ID", "CKT", "NAME")


class Records:
    """A record is the fields of all its lines in one row. An empty field takes the format's default."""

    def __init__(self, noun: str, layout: Layout) -> None:
        self.noun = noun
        self.rows: list[tuple[str, ...]] = []  #: tuples, which the garbage collector need not visit again
        self.lines: list[int] = []  #: where each record starts
        self._blanks = [[""] * len(line.split()) for line in layout]
        fields = (field.partition("=") for field in " ".join(layout).split())
        self._fields = {name: (k, default if given else None) for k, (name, given, default) in enumerate(fields)}

    def add(self, line: int, *parts: list[str]) -> None:
        row: list[str] = []
        for k, blank in enumerate(self._blanks):
            row += (parts[k] + blank)[: len(blank)] if k < len(parts) else blank
        self.rows.append(tuple(row))
        self.lines.append(line)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, field: str) -> bool:
        return field in self._fields

    def where(self, mask: Array) -> Records:
        part = Records(self.noun, [])
        part._fields, kept = self._fields, np.flatnonzero(mask).tolist()
        part.rows, part.lines = [self.rows[k] for k in kept], [self.lines[k] for k in kept]
        return part

    def set(self, field: str, row: int, value: object) -> None:
        fields, column = self.rows[row], self._fields[field][0]
        self.rows[row] = (*fields[:column], str(value), *fields[column + 1 :])

    def tokens(self, field: str) -> list[str]:
        """As written, with their quotes."""
        column, default = self._fields[field]
        return [row[column] or default or "" for row in self.rows]

    def text(self, field: str) -> list[str]:
        return list(map(unquoted, self.tokens(field))) if field in self else [""] * len(self)

    def __getitem__(self, field: str) -> Array:
        tokens = self.tokens(field)
        try:
            values = np.fromiter(map(float, tokens), float, len(tokens))
        except ValueError:
            values = np.array([number(token) for token in tokens])
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            if not (tokens[row] == self._fields[field][1] or np.isinf(values[row])):
                self.refuse(row, f"expected a number as {field}, got {tokens[row][:40] or 'nothing'}")
        return values

    def get(self, field: str, otherwise: float) -> Array:
        """A field that some revisions lack."""
        return self[field] if field in self else np.full(len(self), float(otherwise))

    def code(self, field: str, allowed: Collection[int]) -> Array:
        values = self[field]
        self.require(np.isin(values, list(allowed)), f"one of {', '.join(map(str, allowed))} as {field}", field)
        return values.astype(int)

    def whole(self, field: str) -> Array:
        values = self[field]
        self.require((np.abs(values) < 1e9) & (values == np.round(values)), f"a whole number as {field}", field)
        return values.astype(int)

    def in_service(self) -> Array:
        return self.code("STAT", (0, 1)) == 1 if "STAT" in self else np.ones(len(self), bool)

    def require(self, good: Array, expected: str, *shown: str) -> None:
        if not good.all():
            row = int(np.argmin(good))
            got = ", ".join(self.tokens(field)[row][:40] for field in shown)
            self.refuse(row, f"expected {expected}{got and ', got '}{got}")

    def refuse(self, row: int, why: str) -> NoReturn:
        keys = (self.text(field)[row][:40] for field in _KEYS if field in self)
        element = " ".join([self.noun, *(key for key in keys if key not in ("", "0"))])
        raise InputError(f"line {self.lines[row]}, {element}: {why}")


class BusIndex:
    """Finds the row of a bus from its number, or from its name and base voltage, as in 'NORTH       230.00'."""

    def __init__(self, numbers: Array, names: Sequence[str], base_kv: Array) -> None:
        self.numbers, self._names, self.base_kv = numbers, names, base_kv
        self._rows = {"0": -1} | {str(number): row for row, number in enumerate(numbers.tolist())}

    def rows(self, records: Records, field: str, *, optional: bool = False) -> Array:
        """An `optional` bus that the file lacks is -1."""
        known = self._rows
        rows = np.array([known[key] if key in known else self._find(key) for key in records.tokens(field)], int)
        records.require((rows >= 0) | optional, f"one bus of the bus section as {field}", field)
        return rows

    def _find(self, token: str) -> int:
        text = unquoted(token).removeprefix("-")  # a minus sign marks the metered end
        if number(text) % 1 == 0:
            return self._rows.get(str(int(number(text))), -1)
        # A name that fills its width runs into the voltage, so every cut is tried.
        found = {
            row
            for cut in range(1, len(text) + 1)
            for row in self._by_name.get(text[:cut].strip().upper(), ())
            if cut == len(text) or abs(number(text[cut:]) - self.base_kv[row]) < 0.01
        }
        return found.pop() if len(found) == 1 else -1

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, name in enumerate(self._names):
            rows[name.upper()].append(row)
        return rows


def unquoted(token: str) -> str:
    return token[1:-1].strip() if token and token[0] in QUOTES and token[-1] == token[0] else token


def number(token: str) -> float:
    """NaN for text. Fortran may write 1.5D-3."""
    try:
        return float(token.upper().replace("D", "E"))
    except ValueError:
        return np.nan
