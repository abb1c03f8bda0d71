"""What changed between two studies of one kind, or two solutions: the tables and their report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.report.document import Card, Section, digits, figure
from opfnet.report.headings import RATES, heading
from opfnet.report.matching import BOTH, IDENTITY, edits_between, matched, matched_totals, require_same_grid
from opfnet.report.presenting import row_labels
from opfnet.report.reported import Reported
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError, require_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOISE = 1e-5  #: of a column's largest value; the report takes a smaller change for the solver's tolerance
TINY = 1e-6  #: likewise, in the column's unit
#: Totals that must be equal, or else the sums would differ for that reason alone.
SPANS = "hours", "periods"


class Compared(NamedTuple):
    """What is compared of one kind of result, by table."""

    #: Those that the report shows; the first ranks the rows. Under "totals", the headline.
    columns: Mapping[str, tuple[str, ...]]
    headings: Mapping[str, Mapping[str, str]] = {}  #: of those that mean something else than usual


OF_SOLUTIONS = Compared(
    {
        "totals": ("cost", "losses", "loading_max", "unserved"),
        "buses": ("price", "vm"),
        "generators": ("pg", "qg"),
        "branches": ("loading", "p_from"),
    },
    {"totals": RATES},
)


class Side(NamedTuple):
    """One of two results."""

    title: str
    case: Case | None
    totals: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]
    compared: Compared
    names: Mapping[str, str] = {}  #: of outages, by their labels
    caveat: str = ""  #: what its sums leave out


def changes_between(before: Side, after: Side) -> Changes:
    if before.case and after.case:
        require_same_grid(before.case, after.case)
    span = next((name for name in SPANS if name in after.totals), None)
    if span and not np.isclose(before.totals[span], after.totals[span]):
        raise InputError(f"before: expected {after.totals[span]:,g} {span} in both, got {before.totals[span]:,g}")
    tables = {"totals": matched_totals(before.totals, after.totals)}
    either = {**before.tables, **after.tables}
    for name, table in ((name, either[name]) for name in after.compared.columns if name in either):
        both = matched(before.tables.get(name, table[:0]), after.tables.get(name, table[:0]))
        if name != "periods" or (both["present"] == BOTH).any():  # two years share no timestamp
            tables[name] = both
    return Changes(before, after, tables)


def of_solutions(after: Solution, before: Solution) -> Changes:
    if not isinstance(before, Solution):
        raise InputError(f"before: expected a Solution like this one, got {type(before).__name__}")
    return changes_between(_side(before), _side(after))


def _side(solution: Solution) -> Side:
    if len(solution) != 1:
        raise InputError(
            f"expected solutions of one scenario each, got {len(solution):,}: "
            "take one as in after[0].compare(before[0]), or compare two time_series"
        )
    row = solution.summary.iloc[0]
    totals = {"cost": row["cost"], "generation": solution.pg.sum(), "losses": (solution.p_from + solution.p_to).sum()}
    totals |= {"loading_max": np.fmax.reduce(solution.loading, None, initial=0), "unserved": row["unserved"]}
    totals |= {"vm_min": np.fmin.reduce(solution.vm, None), "vm_max": np.fmax.reduce(solution.vm, None)}
    tables = {name: getattr(solution, name) for name in OF_SOLUTIONS.columns if name != "totals"}
    tables = {name: table if solution.scenarios is None else table.droplevel(0) for name, table in tables.items()}
    title = f"{solution.case.name} by {solution.method}, {row['status']}"
    return Side(title, solution.case, totals, tables, OF_SOLUTIONS)


@dataclass(frozen=True, eq=False, repr=False)
class Changes(Reported):
    """Every change is after less before. `changes["totals"]` and `changes["branches"]` are two of its `tables`."""

    _before: Side
    _after: Side
    _tables: dict[str, pd.DataFrame]

    @cached_property
    def edits(self) -> pd.DataFrame:
        """What differs between the two cases: a row for each element and `field`, with its value before and after."""
        old, new = self._before.case, self._after.case
        return edits_between(old, new) if old and new else pd.DataFrame()

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self._tables[require_choice("table", name, self._tables)]

    def tables(self) -> dict[str, pd.DataFrame]:
        return dict(self._tables)

    def totals(self) -> dict[str, Any]:
        """The change of each total."""
        return self["totals"]["change"].to_dict()

    @property
    def title(self) -> str:
        return f"Changes in {self._after.title}"

    @property
    def description(self) -> str:
        sides = {"Before": self._before, "After": self._after}
        texts = [f"{word}: {side.title}." for word, side in sides.items()] * (self._before.title != self._after.title)
        texts.append("A change is after less before, and elements are matched by id.")
        if "outages" in self._tables and (apart := (self["outages"]["present"] != BOTH).sum()):
            texts.append(f"Only one of the two studied {apart:,} of the outages, which changes the totals too.")
        return " ".join(texts + [f"{word}, {side.caveat}." for word, side in sides.items() if side.caveat])

    def highlights(self) -> list[Card]:
        cards, totals = [], self["totals"]
        for name in (name for name in self._after.compared.columns["totals"] if name in totals.index):
            (before, after, change, percent), (what, unit) = totals.loc[name], self._words("totals", name)
            spell = "{:,.0f}".format if before % 1 == after % 1 == 0 else figure
            old, new = ("none" if np.isnan(value) else spell(value) for value in (before, after))
            if not _differs(totals.loc[[name], "before"], totals.loc[[name], "after"]).any():
                cards.append(Card("no change", f"in {what}: {new} {unit}".strip().replace(" %", "%")))
            elif np.isfinite(change):
                share = f" ({percent:+.3g}%)" if abs(percent) < 1000 and unit != "%" else ""
                value = f"{'+' * int(change > 0)}{spell(change)} {'points' if unit == '%' else unit}".strip()
                cards.append(Card(value, f"{what}, from {old} to {new}{share}"))
            else:
                cards.append(Card(new, f"{what}, from {old}" + f"; in {unit}" * bool(unit)))
        return cards

    def figures(self) -> dict[str, Figure]:
        from opfnet.report.figures import bars
        from opfnet.report.network import draw_network

        pictures, maps, case = {}, {}, self._after.case
        for name in list(self._tables)[1:]:
            column, rows = self._after.compared.columns[name][0], self._changed(name)
            what, unit = self._words(name, column)
            label = f"change of {what}, {unit}" if unit else f"change of {what}"
            change = rows.get(f"{column}_change", pd.Series(dtype=float))
            if len(change := change[np.isfinite(change) & (change != 0)]):
                pictures[name] = bars(
                    change[:12].set_axis([self._names.get(each, each) for each in row_labels(case, change[:12])]), label
                )
                if case and change.index.names == ["bus"] and name != "shunts":
                    values = self[name][f"{column}_change"].rename(str).reindex(case.buses.id.astype(str))
                    maps["network"] = draw_network(case, values, bus_label=label, centred=True)
        return pictures | maps

    def sections(self) -> list[Section]:
        pictures, totals = self.figures(), self["totals"]
        totals = totals[(totals[["before", "after"]].fillna(0) != 0).any(axis=1) & ~totals.index.isin(SPANS)]
        totals = totals[~totals.index.str.contains(".", regex=False)]  # those of areas and fuels have their tables
        labels = [heading(name, self._grid, self._after.compared.headings.get("totals", {})) for name in totals.index]
        formats = dict.fromkeys(totals, digits) | {"percent": lambda value: figure(round(value, 3))}
        shown = totals.set_axis(pd.Index(labels, name="total"))
        sections = [
            Section(
                "Totals", table=shown, rows=40, formats=formats, headings={"change": "Change", "percent": "Change, %"}
            )
        ]
        edits = Section("What differs in the case", table=self.edits, rows=10)
        if pictures:
            captions = {name: name.capitalize() for name in pictures} | {"network": "The change at each bus"}
            sections.append(Section("The largest changes", figures={captions[k]: pictures[k] for k in pictures}))
        return [edits, *sections, *(self._section(name) for name in list(self._tables)[1:] if len(self[name]))]

    @property
    def _grid(self) -> Case | None:
        return self._after.case

    @property
    def _names(self) -> dict[str, str]:
        return {**self._before.names, **self._after.names}

    def _section(self, name: str) -> Section:
        rows, title, words = (
            self._changed(name),
            name.capitalize(),
            {"present": self._after.compared.headings.get(name, {}).get("present", "Present")},
        )
        if rows.empty:
            return Section(title, f"None of the {len(self[name]):,} changed.")
        for column in self._after.compared.columns[name]:
            what, unit = self._words(name, column)
            parts = {"before": f"{what} before", "after": f"{what} after", "change": f"change of {what}"}
            for part, said in parts.items():
                words[f"{column}_{part}"] = said[0].upper() + said[1:] + f", {unit}" * bool(unit)
        is_mixed = (rows["present"] != BOTH).any()
        columns = [*rows.columns.intersection(IDENTITY), *["present"] * int(is_mixed), *list(words)[1:]]
        table = rows.filter(columns)
        text = f"{len(rows):,} of {len(self[name]):,} changed, the most first."
        return Section(title, text, table, rows=10, headings=words, names=self._names)

    def _changed(self, name: str) -> pd.DataFrame:
        """The rows in which a column that is shown differs. Those that have no change in numbers come first."""
        table, shown = (
            self[name],
            [each for each in self._after.compared.columns[name] if f"{each}_after" in self[name]],
        )
        differs = [_differs(table[f"{each}_before"], table[f"{each}_after"]) for each in shown]
        rows = table[np.logical_or.reduce([table["present"] != BOTH, *differs])]
        size = rows.get(f"{shown[0]}_change", pd.Series(0.0, rows.index)).abs()
        is_blank = rows[[f"{shown[0]}_before", f"{shown[0]}_after"]].isna().all(axis=1)
        return rows.iloc[np.argsort(-size.fillna(np.inf).mask(is_blank, 0).to_numpy(), kind="stable")]

    def _words(self, table: str, column: str) -> tuple[str, str]:
        """What a column holds, and its unit."""
        text = heading(column, self._grid, self._after.compared.headings.get(table, {}))
        what, comma, unit = (text if text[:2].isupper() else text[0].lower() + text[1:]).rpartition(", ")
        return (what, unit) if comma else (unit, "")


def _differs(before: pd.Series, after: pd.Series) -> np.ndarray:
    if before.dtype.kind not in "fiu" or after.dtype.kind not in "fiu":
        return (before.astype(object).fillna("") != after.astype(object).fillna("")).to_numpy()
    pair = np.array([side.to_numpy(float, na_value=np.nan) for side in (before, after)])
    noise = max(NOISE * np.abs(pair).max(where=np.isfinite(pair), initial=0), TINY)
    return ~np.isclose(pair[0], pair[1], rtol=0, atol=noise, equal_nan=True)
