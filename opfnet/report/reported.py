"""What a study and the changes between two have in common: tables, plots, a report and a folder of files."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opfnet.grid.case import Case
from opfnet.report.document import Card, Document, Section
from opfnet.report.presenting import in_plain_words, presented
from opfnet.results.folders import claim
from opfnet.results.layouts import FORMATS, REPORT, table_files
from opfnet.results.writing import table_writer
from opfnet.support.errors import require_choice
from opfnet.support.files import PathLike, written

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Reported(ABC):
    """A subclass imports matplotlib only in `figures`, since that takes longer than many a study."""

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def description(self) -> str:
        """The report's first paragraph."""

    @property
    def _grid(self) -> Case | None:
        """The case whose names and units the report uses."""
        return None

    @abstractmethod
    def tables(self) -> dict[str, DataFrame]:
        """By the name of their files. A named index is written too."""

    @abstractmethod
    def figures(self) -> dict[str, Figure]:
        """The plots, by a short name."""

    @abstractmethod
    def highlights(self) -> list[Card]: ...

    @abstractmethod
    def sections(self) -> list[Section]:
        """The body of the report. Its tables have their own ids and column names, which the page puts into words."""

    @abstractmethod
    def totals(self) -> dict[str, Any]:
        """The headline results as plain numbers, texts and lists. The command's `--json` prints them."""

    def plot(self, name: str | None = None) -> Figure:
        """One of `figures`; by default the first."""
        figures = self.figures()
        return figures[next(iter(figures)) if name is None else require_choice("plot", name, figures)]

    def to_html(self, path: PathLike | None = None) -> str:
        """Return the report, and write it to `path` if one is given."""
        return written(self._document().page(), path)

    def save(self, directory: PathLike, format: str = "csv") -> list[Path]:
        """Write the tables, as CSV, Parquet or one xlsx workbook, and report.html into a folder. Return their paths.

        They replace the results of an earlier study of this kind, and no other file.
        """
        format, tables = require_choice("format", format, FORMATS), self.tables()
        kind = re.sub(r"\B(?=[A-Z])", " ", type(self).__name__).lower()
        with (
            claim(directory, kind, [*table_files(kind, tables, format), REPORT]) as folder,
            table_writer(folder, format) as append,
        ):
            self.to_html(folder.staging / REPORT)
            return [*dict.fromkeys(append(name, frame) for name, frame in tables.items()), folder.path / REPORT]

    def _document(self) -> Document:
        case, cards = self._grid, self.highlights()
        cards = [card._replace(label=in_plain_words(case, card.label)) for card in cards]
        return Document(self.title, in_plain_words(case, self.description), cards, presented(case, self.sections()))

    def _repr_html_(self) -> str:
        return self._document().fragment()

    def __repr__(self) -> str:
        cards = self.highlights()
        width = max(len(card.value) for card in cards)
        return "\n".join([self.title, *(f"  {card.value:>{width}}  {card.label}" for card in cards)])
