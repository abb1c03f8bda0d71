"""The spelling of headings and of units."""

from __future__ import annotations

import re
from typing import NamedTuple

_PREFIXES = {"": 1e-6, "k": 1e-3, "kilo": 1e-3, "m": 1.0, "mega": 1.0, "g": 1e3, "giga": 1e3}
_UNIT = (
    r"(?<![^\W\d_])(?P<unit>(?P<prefix>kilo|mega|giga|[kmg]|)(?P<base>watts?|w|vars?|va)(?P<hours>h|[ -]?hours?)?"
    r"|(?P<percent>%|per ?cent)|p\.? ?u\.?|per[ _-]?unit)(?![^\W\d_])"
)
_ANYWHERE = re.compile(_UNIT, re.IGNORECASE)
_AT_END = re.compile(rf"[\s_/,:(\[-]*(?:(?<![^\W_])in[\s_]+)?{_UNIT}[\s)\]]*$", re.IGNORECASE)


class Unit(NamedTuple):
    kind: str  #: "p" active, "q" reactive or "s" apparent power, or a "share"
    scale: float  #: to MW, MVAr or a fraction of 1
    is_energy: bool
    text: str


def as_words(text: str) -> str:
    """Lower-case words and numbers, so that "Pd_2", "pd 02" and "PD(2.0)" are the same."""
    if text.isdecimal():  # as thousands of headings are
        return text.lstrip("0") or "0"
    text = re.sub(r"(?<=\d)[.,]0+$", "", text.strip().lower())
    if re.fullmatch(r"\d([.,]\d+)?e\+\d\d?", text):  # as numpy.savetxt spells a bus number
        text = f"{float(text.replace(',', '.')):.15g}"
    return " ".join(word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|(?:^-)?\d+(?:[.,]\d+)?", text))


def split_unit(heading: str) -> tuple[str, Unit | None]:
    """What a heading says before its unit, and that unit."""
    match = _AT_END.search(heading, max(len(heading) - 40, 0))
    return (heading[: match.start()], _unit(match)) if match else (heading, None)


def as_unit(cell: str) -> Unit | None:
    """The unit, if the text is nothing else."""
    rest, unit = split_unit(cell.strip())
    return None if rest else unit


def units_in(caption: str) -> tuple[list[Unit], list[Unit]]:
    """The units that a title declares, and those that belong to a figure in it, as in "peak 950 kW"."""
    declared: list[Unit] = []
    quoted: list[Unit] = []
    for match in _ANYWHERE.finditer(caption):
        before, unit = caption[: match.start()].lower()[-40:], _unit(match)
        if re.search(r"([$€£]|usd|eur|gbp|ct) ?(/|per) ?$", before):
            continue
        # "Per unit" may mean for each generator, and a lone W may be the west.
        if unit.text.lower().endswith("unit") and not re.search(r"([(\[]|\bin )$", before):
            continue
        is_bare = match["prefix"] == "" and before != ""
        if is_bare and not re.search(r"([(\[]|(\b|_)(in|units?|loads?|demand|power|p|q)[\s:=_,]+)$", before):
            continue
        (quoted if re.search(r"\d\s?$", before) else declared).append(unit)
    return declared, quoted


def without_units(caption: str) -> str:
    return _ANYWHERE.sub(" ", caption)


def _unit(match: re.Match[str]) -> Unit:
    if match["base"] is None:
        return Unit("share", 0.01 if match["percent"] else 1.0, False, match["unit"])
    base = match["base"].lower()
    kind = "p" if base.startswith("w") else "s" if base == "va" else "q"
    return Unit(kind, _PREFIXES[match["prefix"].lower()], match["hours"] is not None, match["unit"])
