"""Solved variations of one day: making them, and their file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.discrete.commitment.checker import require_sound
from opfnet.discrete.commitment.exact import GAP, plan_day, solve_mip, stopping
from opfnet.discrete.commitment.formulation import Prices, require_prices
from opfnet.discrete.commitment.instance import Instance, Units, require_series
from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import LIMIT, Problem
from opfnet.discrete.commitment.reading import as_pglib, json_file, library_name, load_instance
from opfnet.discrete.commitment.search import Recourses
from opfnet.discrete.commitment.variations import MAX_COUNT, Variations
from opfnet.grid.tables import Array
from opfnet.io.sources import damaged
from opfnet.support.errors import InputError, require_count
from opfnet.support.files import PathLike, note_input
from opfnet.support.parallel import count_workers, in_order, progress_bar
from opfnet.support.stored import JsonFormat

LABELS = JsonFormat("file of replanning labels", 1)
LABEL_SECONDS = 3.0
SHIPPED = {"rts_gmlc/2020-07-06": Path(__file__).with_name("rts_gmlc_2020-07-06.json")}


class Label(NamedTuple):
    problem: Problem
    rows: Array  #: of the re-declared units
    on: Array  #: (rows, periods)
    cost: float
    gap: float  #: to the full MIP's bound; NaN if it had none yet
    seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class Labels:
    reference: Plan
    limit: int
    solved: tuple[Label, ...]

    def __len__(self) -> int:
        return len(self.solved)

    @cached_property
    def recourses(self) -> Recourses:
        return Recourses.of([(label.rows, label.on) for label in self.solved], self.reference.instance.periods)

    @cached_property
    def redeclared(self) -> Array:
        """(variations, units)"""
        return np.array([np.isin(np.arange(len(self.reference.on)), label.rows) for label in self.solved])

    @property
    def table(self) -> pd.DataFrame:
        rows = [(each.problem.start, len(each.rows), each.cost, 100 * each.gap, each.seconds) for each in self.solved]
        return pd.DataFrame(rows, columns=["start", "units", "cost", "gap_percent", "seconds"]).rename_axis("variation")

    def save(self, path: PathLike) -> None:
        LABELS.save(_json_name(path), self.content())

    def content(self) -> dict[str, Any]:
        plan = self.reference
        return {
            "name": plan.instance.name,
            "instance": as_pglib(plan.instance),
            "prices": plan.prices._asdict(),
            "reference": {"on": list(map(_digits, plan.on)), "pg": plan.pg.tolist(), "bound": _or_none(plan.bound)},
            "limit": self.limit,
            "labels": [_entry(each, plan.instance.units) for each in self.solved],
        }

    @classmethod
    def from_content(cls, content: Mapping[str, Any]) -> Labels:
        day, stored = replace(load_instance(dict(content["instance"])), name=str(content["name"])), content["reference"]
        pg = np.array([require_series("pg", row, day.periods) for row in stored["pg"]])
        prices, bound = require_prices(Prices(**content["prices"])), float(np.array(stored["bound"], float))
        reference = require_sound(Plan(day, _states(stored["on"], day.periods), pg, prices, bound=bound))
        limit = require_count("limit", content["limit"], 0)
        require_count("the number of labels", len(content["labels"]), 0, MAX_COUNT)
        return cls(reference, limit, tuple(_label(entry, reference, limit) for entry in content["labels"]))

    def __repr__(self) -> str:
        gaps = self.table["gap_percent"]
        summary = f"median gap {gaps.median():.3f}%, worst {gaps.max():.3f}%"
        return f"<Labels for {self.reference.instance.name}: {len(self)} variations, limit {self.limit}, {summary}>"


def make_labels(
    day: Instance | Plan,
    count: int = 120,
    *,
    limit: int = LIMIT,
    variations: Variations | list[tuple[Any, int]] | None = None,
    gap: float = GAP,
    time_limit: float = LABEL_SECONDS,
    path: PathLike | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Labels:
    """Solve the full MIP of `count` drawn variations, or of a list of (demand, start).

    `day` is the declared plan, or an instance to be planned first. Each result is saved to `path` at once, and what
    that file already holds, the plan included, is not solved again.
    """
    stopping(gap, time_limit)
    require_count("count", count, 1, MAX_COUNT)
    limit, workers = require_count("limit", limit, 0), count_workers(workers)
    stored = load_labels(path) if path is not None and _json_name(path).exists() else None
    reference = _reference(day, stored, progress)
    problems, labels = _problems(reference, count, limit, variations), Labels(reference, limit, ())
    if stored is not None:
        labels = _resumed(path, stored, labels, problems)
    elif path is not None:
        labels.save(path)

    def solve(problem: Problem) -> Label:
        # A copy, so that its caches are freed.
        plan = solve_mip(replace(problem), gap=gap, time_limit=time_limit, progress=False)
        return Label(problem, np.flatnonzero(plan.changed), plan.on[plan.changed], plan.cost, plan.gap, plan.seconds)

    left = problems[len(labels) :]
    with (
        progress_bar("labels", len(left), progress, " MIPs") as advance,
        closing(in_order(solve, left, workers)) as work,
    ):
        for label in work:
            labels = replace(labels, solved=(*labels.solved, label))
            if path is not None:
                labels.save(path)
            advance(1)
    return replace(labels, solved=labels.solved[: len(problems)])


def shipped_labels(name: Any) -> Path | None:
    return SHIPPED.get(library_name(name) or "")


def load_labels(source: PathLike) -> Labels:
    """Open a file of labels, or the shipped ones by the name of their day."""
    path = shipped_labels(source) or source
    if not isinstance(path, str | os.PathLike) or not Path(path).suffix:
        raise InputError(f"labels: expected a .json file or one of {', '.join(SHIPPED)}, got {source!r:.80}")
    with json_file(path) as content, damaged(f"an undamaged {LABELS.kind}"):
        LABELS.require_stamp(Path("format"), content)
        labels = Labels.from_content(content)
    note_input(path, LABELS.kind)
    return labels


def _json_name(path: PathLike) -> Path:
    if Path(path).suffix.lower() != ".json":
        raise InputError(f"{path}: expected a name that ends in .json")
    return Path(path).expanduser()


def _reference(day: Instance | Plan, stored: Labels | None, progress: bool | None) -> Plan:
    if isinstance(day, Instance):
        # A search that its time limit ends would not find the same plan twice.
        return plan_day(day, progress=progress) if stored is None else replace(stored.reference, instance=day)
    if require_sound(day).reference is not None:
        raise InputError("day: expected a day-ahead plan, got a revised one")
    return day


def _problems(reference: Plan, count: int, limit: int, variations: Any) -> list[Problem]:
    if variations is None or isinstance(variations, Variations):
        return (variations or Variations()).draw(reference, count, limit)
    with damaged("variations to be Variations or a list of (demand, start)"):
        require_count("the number of variations", len(variations), 1, MAX_COUNT)
        return [Problem(reference, demand, start, limit) for demand, start in variations]


def _resumed(path: PathLike | None, stored: Labels, empty: Labels, problems: list[Problem]) -> Labels:
    ours, theirs = empty.content(), stored.content()
    for content in (ours, theirs):
        del content["reference"]["bound"]
    others = [key for key in ("instance", "prices", "reference", "limit") if ours[key] != theirs[key]]
    for problem, label in zip(problems, stored.solved, strict=False):
        if (
            others
            or problem.start != label.problem.start
            or not np.allclose(problem.demand, label.problem.demand, 1e-9)
        ):
            others.append("series of variations")
    if others:
        raise InputError(f"{path}: expected labels of this run, got those of another {others[0]}; name a new file")
    moved = (label._replace(problem=replace(label.problem, reference=empty.reference)) for label in stored.solved)
    return replace(empty, solved=tuple(moved))


def _entry(label: Label, units: Units) -> dict[str, Any]:
    return {
        "start": label.problem.start,
        "demand": label.problem.demand.tolist(),
        "units": dict(zip(units.name[label.rows].tolist(), map(_digits, label.on), strict=True)),
        "cost": label.cost,
        "gap": _or_none(label.gap),
        "seconds": round(label.seconds, 3),
    }


def _label(entry: Mapping[str, Any], reference: Plan, limit: int) -> Label:
    day = reference.instance
    require_count("the number of a label's units", len(entry["units"]), 0, limit)
    rows = day.units.rows(list(entry["units"]))
    on = _states([entry["units"][name] for name in day.units.name[rows]], day.periods)
    figures = np.array([entry[key] for key in ("cost", "gap", "seconds")], float).tolist()
    return Label(Problem(reference, entry["demand"], entry["start"], limit), rows, on, *figures)


def _digits(on: Array) -> str:
    return "".join("01"[state] for state in on.tolist())


def _states(rows: list[str], periods: int) -> Array:
    return np.array([["01".index(digit) for digit in row] for row in rows], bool).reshape(len(rows), periods)


def _or_none(value: float) -> float | None:
    return value if np.isfinite(value) else None
