"""The result of `compare`, and its files."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd

from opfnet.grid.tables import Array
from opfnet.report.document import Document
from opfnet.results.solution import Solution
from opfnet.support.files import PathLike, written


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Comparison:
    """Errors are in percent and infinite for a failure. docs/reports.md defines each column."""

    table: pd.DataFrame  #: a row for each method
    common: pd.DataFrame  #: the same over only those feasible scenarios that every method got
    details: pd.DataFrame  #: a row for each method and feasible scenario that it got
    solutions: dict[str, Solution]  #: of those scenarios, by method
    exact: Solution  #: the optima of all feasible scenarios
    positions: dict[str, Array]  #: of each method's scenarios in `exact`
    time_budget: float | None  #: seconds for each method
    drawn: int  #: all draws, feasible or not
    undecided: int  #: scenarios on which the exact solver failed
    timed_infeasible: int  #: infeasible scenarios that each method was offered
    learned: bool  #: base points came from a model
    history: dict[str, list[float]]  #: the model's losses by epoch
    published: pd.DataFrame | None  #: the published figures, if this is the published experiment
    beside_published: pd.DataFrame | None  #: those among ours, which include a run of the published split
    notes: list[str]  #: why a method was left out, or cut short
    versions: dict[str, str]
    hardware: dict[str, Any]

    @property
    def feasible_share(self) -> float:
        return len(self.exact) / self.drawn

    def to_csv(self, path: PathLike | None = None) -> str:
        """The table. Like `to_json` and `to_html`, it returns the text and writes it to `path` if one is given."""
        return written(self.table.to_csv(lineterminator="\n"), path)

    def to_json(self, path: PathLike | None = None) -> str:
        """The table and the conditions of the run. What is missing or infinite is null."""
        content = {
            "case": self.exact.case.name,
            "feasible": len(self.exact),
            "drawn": self.drawn,
            "feasible_share": self.feasible_share,
            "undecided": self.undecided,
            "objective": self.exact.case.objective,
            "time_budget": self.time_budget,
            "methods": _by_row(self.table),
            "common": _by_row(self.common),
            "published": None if self.published is None else _by_row(self.published),
            "beside_published": None if self.beside_published is None else _by_row(self.beside_published),
            "notes": self.notes,
            "versions": self.versions,
            "hardware": self.hardware,
        }
        return written(json.dumps(content, indent=2, allow_nan=False) + "\n", path)

    def to_html(self, path: PathLike | None = None) -> str:
        """One page that needs no other file and no network."""
        return written(self._document().page(), path)

    def _repr_html_(self) -> str:
        return self._document().fragment()

    def _document(self) -> Document:
        from opfnet.report.comparison_report import document_of  # matplotlib is slow to import

        return document_of(self)

    def __repr__(self) -> str:
        shown = ["scenarios", "cost_error_median", "cost_error_worst", "repaired_gap_median", "time_ms", "failures"]
        title = f"{self.exact.case.name}: {len(self.exact):,} feasible scenarios of {self.drawn:,}; errors in percent"
        return "\n".join([title, self.table[shown].to_string(float_format="{:.3g}".format), *self.notes])


def _by_row(table: pd.DataFrame) -> dict[str, Any]:
    return json.loads(table.to_json(orient="index", double_precision=15))
