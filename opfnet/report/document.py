"""Cards, tables and pictures as HTML. The templates escape every text."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PROSE = 48  #: characters; a column with a longer text wraps
HELD = 2000  #: rows of each table that a page holds, to sort and to filter


class Card(NamedTuple):
    """A headline figure."""

    value: str
    label: str
    aside: str = ""  #: a second figure, such as the worst case


@dataclass(frozen=True)
class Section:
    title: str = ""
    text: str = ""
    table: pd.DataFrame | None = None  #: a named index is shown too, and two levels of columns as groups
    figures: Mapping[str, Figure] = field(default_factory=dict)  #: by caption; their widths decide how many share a row
    rows: int = 20  #: of the table that show at first
    formats: Mapping[Any, Callable[[float], str]] = field(default_factory=dict)  #: of some columns of fractions
    headings: Mapping[str, str] = field(default_factory=dict)  #: of columns that mean something else than usual
    names: Mapping[str, str] = field(default_factory=dict)  #: in place of the labels in the column `outage`
    marked: Hashable = None  #: the label of a row that stands out
    terms: Mapping[str, str] = field(default_factory=dict)  #: definitions, after the table


@dataclass(frozen=True)
class Document:
    title: str
    text: str = ""
    cards: Sequence[Card] = ()
    sections: Sequence[Section] = ()

    def fragment(self) -> str:
        """For a notebook, without a script."""
        return _fill("document.html", document=self, held=0)

    def page(self) -> str:
        """One page that needs no other file and no network."""
        return _fill("page.html", title=self.title, body=_fill("document.html", document=self, held=HELD))


def _fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def figure(value: float) -> str:
    """Three significant digits."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "failed"
    if value and abs(value) < 1e-3:
        return f"{value:.0e}".replace("e-0", "e-")
    return f"{value + 0:,.0f}" if abs(value) >= 99.95 or not value else f"{value:#.3g}"


def digits(value: float) -> str:
    """Five significant digits, for a column whose rows are in different units."""
    if math.isnan(value):
        return "–"
    return (f"{value:z,.0f}" if abs(value) >= 1e4 else f"{round(value, 4):z,.5g}").replace("inf", "∞")


def money(value: float) -> str:
    return f"{figure(value / 1e6)} M$" if abs(value) >= 1e7 else f"{figure(value)} $"


def decimals(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.5f}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("opfnet.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"columns": _columns, "groups": _groups, "data_uri": _data_uri}
    return environment


def _data_uri(picture: Figure) -> str:
    from opfnet.report.figures import as_data_uri  # matplotlib is slow to import, and tables do without it

    return as_data_uri(picture)


def _groups(table: pd.DataFrame) -> list[tuple[str, int]]:
    """For two levels of columns, each upper heading and its width. The index gets an empty one."""
    if table.columns.nlevels == 1:
        return []
    headings = [*("" for name in table.index.names if name is not None), *table.columns.get_level_values(0)]
    return [(str(heading), len(list(columns))) for heading, columns in groupby(headings)]


def _columns(table: pd.DataFrame, formats: Mapping[Any, Callable[[float], str]]) -> list[tuple[str, str, list[str]]]:
    """The heading, CSS class and cells of each column."""
    index = table.index
    labels = [(name, index.get_level_values(k), "name") for k, name in enumerate(index.names) if name is not None]
    columns = []
    for name, values, style in [*labels, *((name, values, "") for name, values in table.items())]:
        if style or values.dtype.kind != "f":
            cells = _texts(values)
        else:
            cells = list(map(formats[name], values)) if name in formats else _numbers(values)
        if not style and values.dtype.kind not in "fiu":
            style = "prose" if max(map(len, cells)) > PROSE else "text"
        columns.append((str(name[-1] if isinstance(name, tuple) else name), style, cells))
    return columns


def _texts(values: pd.Series | pd.Index) -> list[str]:
    return ["–" if missing else _text(value) for value, missing in zip(values, values.isna(), strict=True)]


def _text(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, pd.Timestamp) and not value.second and not value.microsecond:
        return value.isoformat(" ", "minutes")
    return f"{value:.8g}".replace("inf", "∞") if isinstance(value, float) else str(value)


def _numbers(values: pd.Series | pd.Index) -> list[str]:
    """With as many decimals as give the largest five digits, and the same for all, so that they line up."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    if 0 < largest < 1e-3:
        return [figure(value) if math.isfinite(value) else "–" for value in values]
    whole = all(value % 1 == 0 for value in values if math.isfinite(value))
    places = 0 if whole else min(max(4 - math.floor(math.log10(largest)), 0), 4 if largest < 10 else 2)
    return ["–" if math.isnan(value) else f"{value:z,.{places}f}".replace("inf", "∞") for value in values]
