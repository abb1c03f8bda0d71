"""From the text of a raw file to its records. Sections are known by their position alone; comments mean nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import ceil

import numpy as np

from opfnet.grid.tables import Array
from opfnet.io.cases.psse import layouts
from opfnet.io.cases.psse.records import QUOTES, Records, number
from opfnet.support.errors import InputError

Line = tuple[int, list[str]]  # its number and its fields
_END: Line = (0, [])

# A word, text in quotes (which may hold a quote that no separator follows), an empty field, or a comment.
_FIELD = re.compile(r"""[^\s,/'"][^\s,/]*|'.{0,200}?'(?![^\s,/'])|".{0,200}?"(?![^\s,/"])|(?<=,)(?=\s*,)|/.*|['"]""")
_SETTINGS = ("GENERAL", "GAUSS", "NEWTON", "ADJUST", "TYSL", "SOLVER", "RATING")


@dataclass
class RawFile:
    base_mva: float
    transformers_limit_current: bool
    lines_limit_current: bool
    sections: dict[str, Records]
    zero_reactance: float = 1e-4  #: THRSHZ, up to which PSS/E takes a reactance for none
    corrections: dict[float, tuple[Array, Array]] = field(default_factory=dict)  #: by number: ratios or angles, factors
    substation_of: dict[int, int] = field(default_factory=dict)  #: the row of its substation, by a record's line

    def __getitem__(self, section: str) -> Records:
        return self.sections[section]


def parse(text: str) -> RawFile:
    numbered = enumerate(text.rstrip("\x1a\r\n ").split("\n"), 1)
    written = ((k, line) for k, line in numbered if not line.lstrip().startswith("@!"))
    start, first = next(((k, line) for k, line in written if _fields(line)), (1, ""))
    header = Records("case identification", ["IC=0 SBASE=100 REV=0 XFRRAT=0 NXFRAT=0"])
    header.add(start, _fields(first))
    header.require(header["IC"] == 0, "a whole case (IC = 0), not changes to another", "IC")
    header.require(header["SBASE"] > 0, "a positive SBASE", "SBASE")
    lines = _Lines((k, fields) for k, line in islice(written, 2, None) if (fields := _fields(line)))

    revision = _revision(header, first, lines)
    order = layouts.sections(revision)
    every = layouts.sections(max(layouts.REVISIONS)) | layouts.SUBSTATION | order
    sections = {name: Records(name, layout) for name, layout in every.items()}
    raw = RawFile(header["SBASE"][0], header["XFRRAT"][0] > 0, header["NXFRAT"][0] > 0, sections)
    _read_settings(raw, lines)
    for name in order:
        if not lines.peek() and name in layouts.OPTIONAL:
            break
        for line in lines.records(name):
            _read_record(raw, name, line, lines, revision)
    while lines.peek():
        k, fields = lines.take("last")
        if not _ends_section(fields):
            raise InputError(f"line {k}: expected Q after the {len(order)} sections of revision {revision}, got data")
    return raw


def _fields(line: str) -> list[str]:
    fields = _FIELD.findall(line)
    return fields[:-1] if fields and fields[-1].startswith("/") else fields


class _Lines:
    """The lines that hold data, up to the Q that closes the file."""

    def __init__(self, lines: Iterator[Line]) -> None:
        self._lines, self._next = lines, next(lines, _END)

    @property
    def is_closed(self) -> bool:
        return self._next[1] in (["Q"], ["q"])

    def peek(self) -> list[str]:
        return [] if self.is_closed else self._next[1]

    def take(self, noun: str) -> Line:
        if not self.peek():
            raise InputError(f"expected more {noun} data, got the end of the file; is it cut short?")
        line, self._next = self._next, next(self._lines, _END)
        return line

    def records(self, noun: str) -> Iterator[Line]:
        """The first line of each record, up to the 0 that ends the section."""
        while not self.is_closed and not _ends_section((line := self.take(noun))[1]):
            yield line


def _ends_section(fields: list[str]) -> bool:
    """Some programs number a zone or an area 0. Its name tells it from the end."""
    return fields[:1] == ["0"] and not any(token.startswith(tuple(QUOTES)) for token in fields)


def _revision(header: Records, line: str, lines: _Lines) -> int:
    """Before revision 31 the first line has no place for it, but PSS/E names it in a comment."""
    named = re.search(r"/.*?PSS\W*(?:tm|R)?\W*E\W*(\d\d)\b", line, re.IGNORECASE)
    revision = header["REV"][0] or (int(named[1]) if named else 30 if len(lines.peek()) == 11 else 0)
    if revision // 1 not in layouts.REVISIONS:
        span = f"{min(layouts.REVISIONS)} to {max(layouts.REVISIONS)}"
        got = f"revision {revision:g}" if revision else "none"
        header.refuse(0, f"expected PSS/E revision {span} as the third number, got {got}")
    return int(revision)


def _read_settings(raw: RawFile, lines: _Lines) -> None:
    while (fields := lines.peek()) and fields[0].upper() in _SETTINGS:
        lines.take("system-wide")
        if found := re.search(r"THRSHZ\s*=\s*(\S+)", " ".join(fields), re.IGNORECASE):
            raw.zero_reactance = number(found[1])
    if _ends_section(lines.peek()):  # no case is without buses, so this ends the settings
        lines.take("system-wide")


def _read_record(raw: RawFile, name: str, line: Line, lines: _Lines, revision: int) -> None:
    start, fields = line

    def more(count: int) -> list[list[str]]:
        return [lines.take(name)[1] for _ in range(count)]

    def count(position: int) -> int:
        value = number(fields[position]) if position < len(fields) and fields[position] else 0.0
        if not 0 <= value < 1e6:
            raise InputError(f"line {start}, {name}: expected a count as field {position + 1}, got {value:g}")
        return int(value)

    rest: list[list[str]] = []
    match name:
        case "transformer":
            rest = more(3 if len(fields) < 3 or not fields[2] or number(fields[2]) == 0 else 4)
        case "two-terminal DC line" | "VSC DC line":
            rest = more(2)
        case "multi-terminal DC line":
            more(count(1) + count(2) + count(3))
        case "GNE device":
            rest = more(1 + sum(ceil(count(3 + count(2) + k) / 10) for k in range(3)))
        case "impedance correction table":
            _read_correction(raw, line, lines, revision)
        case "switched shunt" if revision <= 31 and not raw[name].rows:
            # Programs disagree about these revisions, but the one field in quotes shows which fields precede it.
            quoted = [k for k, token in enumerate(fields) if k and token.startswith(tuple(QUOTES))]
            like = {5: 29, 6: 30, 8: 32}.get(max(quoted, default=0), revision)
            raw.sections[name] = Records(name, layouts.switched_shunt(like))
        case "substation":
            for part in layouts.SUBSTATION:
                for k, inner in lines.records(part):
                    raw[part].add(k, inner)
                    raw.substation_of[k] = len(raw[name])
        case _ if len(fields) > layouts.BOOKKEEPING.get(name, len(fields)):
            raise InputError(
                f"line {start}: expected a record of the {name} section, got {len(fields)} fields; "
                "is the 0 that ends an earlier section missing?"
            )
    raw[name].add(start, fields, *rest)


def _read_correction(raw: RawFile, line: Line, lines: _Lines, revision: int) -> None:
    """From revision 34 the factors are complex, and a table goes on over lines that hold whole points alone."""
    start, fields = line
    width = 3 if revision >= 34 else 2
    while width == 3 and lines.peek() and len(lines.peek()) % 3 == 0 and any(map(number, fields[-3:])):
        fields = fields + lines.take("impedance correction")[1]
    values = np.array([number(token or "0") for token in fields])
    points = np.pad(values[1:], (0, -len(values[1:]) % width)).reshape(-1, width)
    factors = points[:, 1] + 1j * (points[:, 2] if width == 3 else 0)
    used = np.logical_and.accumulate(factors != 0)
    if not np.isfinite(values).all():
        raise InputError(f"line {start}, impedance correction table {fields[0][:40]}: expected numbers alone")
    if used.any():
        order = np.argsort(points[used, 0], kind="stable")
        raw.corrections[values[0]] = points[used, 0][order], factors[used][order]
