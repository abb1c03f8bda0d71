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
    violations: pd.DataFrame  #: a row for each method and kind of balance or limit
    verdicts: pd.DataFrame  #: what each method said of the infeasible scenarios that it got
    novelty: pd.Series | None  #: of each feasible scenario: how far it lies from the model's training data
    by_novelty: pd.DataFrame | None  #: the errors of the methods that use the model, in bands of that
    own: list[str]  #: the names of the user's solutions
    varied: dict[str, str]  #: what the scenarios vary, as measured on them
    recipe: dict[str, Any] | None  #: how they were drawn, if they came as a Dataset
    training: dict[str, Any] | None  #: the model's recipe: its options, seed, number of scenarios and their recipe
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
            "violations": _by_method(self.violations),
            "verdicts": _by_row(self.verdicts),
            "novelty": None if self.novelty is None else _by_row(self.novelty.agg(["median", "max"])),
            "by_novelty": None if self.by_novelty is None else _by_method(self.by_novelty),
            "varied": self.varied,
            "recipe": self.recipe,
            "training": self.training,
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
        shown = ["scenarios", "cost_error_median", "cost_error_worst", "repaired_gap_median", "violation_worst"]
        shown += ["time_ms", "failures"]
        title = f"{self.exact.case.name}: {len(self.exact):,} feasible scenarios of {self.drawn:,}; errors in percent"
        return "\n".join([title, self.table[shown].to_string(float_format="{:.3g}".format), *self.notes])


def _by_method(table: pd.DataFrame) -> dict[str, Any]:
    return {label: _by_row(rows.droplevel("method")) for label, rows in table.groupby("method", sort=False)}


def _by_row(table: pd.DataFrame | pd.Series) -> dict[str, Any]:
    return json.loads(table.to_json(orient="index", double_precision=15))
