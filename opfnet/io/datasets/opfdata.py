"""OPFData samples: a JSON file for each, in per unit and radians, with the whole grid and no duals."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array, Branches, Buses, Generators
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError

FILES_IN_A_PART = 1000
#: OPFData's 300,000 samples of a grid are split by their numbers. Each split ends before its number here.
SPLIT_ENDS = {"train": 270_000, "validation": 285_000, "test": np.inf}


class _Sample(NamedTuple):
    """Elements are tuples of their buses and features, so that those of two samples can be matched."""

    base: float
    bus: Array  #: base kV, type, vm_min, vm_max, gs, bs
    units: list[tuple]
    branches: list[tuple]
    load: Array  #: (n_bus, 2)
    voltage: Array  #: (n_bus, 2) va, vm
    dispatch: Array  #: (n_unit, 2)
    cost: float


def splits(path: Path) -> dict[str, list[Path]]:
    """The files of each split that has some, in a file or under a folder."""
    files = sorted(path.rglob("*.json"), key=lambda file: (len(str(file)), file)) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: expected a PGLearn folder with case.json, or OPFData's JSON files, got neither")
    found: dict[str, list[Path]] = {split: [] for split in SPLIT_ENDS}
    for file in files:
        found[_split_of(file, path)].append(file)
    return {split: files for split, files in found.items() if files}


def _split_of(file: Path, root: Path) -> str:
    """A folder below `root` that is named for a split comes first, and then the sample's own number."""
    for folder in file.parent.parts[len(root.parts) :]:
        if (name := {"val": "validation", "valid": "validation"}.get(folder.lower(), folder.lower())) in SPLIT_ENDS:
            return name
    number = re.fullmatch(r"example_(\d+)", file.stem)
    return next(split for split, end in SPLIT_ENDS.items() if number is None or int(number[1]) < end)


def read_solutions(path: Path, found: Mapping[str, list[Path]], chosen: list[str]) -> Generator[Solution, None, None]:
    """The samples of some splits, a part at a time, as "approximate" solutions of one case, the same for all splits.

    A sample that lacks a unit or a branch of the others has it as an outage. The case has the first sample's loads.
    """
    every, files = ([file for split in names for file in found[split]] for names in (list(found), chosen))
    # A sample loses at most one element, so the first few hold them all between them.
    first = [_read(file) for file in every[:50]]
    units, branches = (_union([getattr(sample, kind) for sample in first]) for kind in ("units", "branches"))
    case = _case(path.stem, first[0], units, branches)
    for start in range(0, len(files), FILES_IN_A_PART):
        part = files[start : start + FILES_IN_A_PART]
        answers, load = Answers.blank(network_of(case), len(part)), np.empty((len(part), case.n_bus, 2))
        unit_on, branch_on = np.zeros((len(part), len(units)), bool), np.zeros((len(part), len(branches)), bool)
        for k, file in enumerate(part):
            sample = _read(file)
            try:
                running = [units[unit] for unit in sample.units]
                unit_on[k, running] = branch_on[k, [branches[branch] for branch in sample.branches]] = True
                if not np.array_equal(sample.bus, first[0].bus):
                    raise KeyError
            except KeyError:
                raise InputError(f"{file}: expected the grid of {every[0]}, got another") from None
            dispatch = np.zeros((len(units), 2))
            dispatch[running], load[k] = sample.dispatch, sample.load * sample.base
            answers.point.va[k], answers.point.vm[k] = sample.voltage.T
            answers.point.injection[k], answers.cost[k] = dispatch.T.ravel(), sample.cost
        answers.status[:] = Status.APPROXIMATE
        scenarios = Scenarios(pd=load[:, :, 0], qd=load[:, :, 1], generator_on=unit_on, branch_on=branch_on)
        yield Solution(case, scenarios, "ac", answers)


def _read(file: Path) -> _Sample:
    try:
        return _parse(json.loads(file.read_bytes()))
    except (OSError, KeyError, ValueError, TypeError, IndexError, RecursionError) as error:
        raise InputError(f"{file}: expected an OPFData sample, got a damaged or other file ({error!r:.200})") from error


def _parse(sample: dict[str, Any]) -> _Sample:
    nodes, edges, solution = sample["grid"]["nodes"], sample["grid"]["edges"], sample["solution"]["nodes"]
    n_bus = len(nodes["bus"])

    def by_bus(kind: str) -> Array:
        total = np.zeros((n_bus, 2))
        link = edges[f"{kind}_link"]
        np.add.at(total, np.array(link["receivers"], int), np.reshape(nodes[kind], (-1, 2))[link["senders"]])
        return total

    def table(kind: str, width: int) -> Array:
        edge = edges[kind]
        return np.column_stack([edge["senders"], edge["receivers"], np.reshape(edge["features"], (-1, width))])

    # Both kinds become: from, to, angle_min, angle_max, r, x, rating, b_from, b_to, tap, shift.
    lines = table("ac_line", 9)[:, [0, 1, 2, 3, 6, 7, 8, 4, 5]]
    lines = np.column_stack([lines, np.ones(len(lines)), np.zeros(len(lines))])
    branches = np.vstack([lines, table("transformer", 11)[:, [0, 1, 2, 3, 4, 5, 6, 11, 12, 9, 10]]])
    link = edges["generator_link"]
    units = np.array(nodes["generator"], float)[:, [2, 3, 5, 6, 10, 9, 8]]
    units = np.column_stack([np.array(link["receivers"])[np.argsort(link["senders"])], units])
    return _Sample(
        base=float(np.ravel(sample["grid"]["context"])[0]),
        bus=np.column_stack([np.reshape(nodes["bus"], (n_bus, 4)), by_bus("shunt")[:, ::-1]]),
        units=_numbered(units),
        branches=_numbered(branches),
        load=by_bus("load"),
        voltage=np.array(solution["bus"], float).reshape(n_bus, 2),
        dispatch=np.array(solution["generator"], float).reshape(len(units), 2),
        cost=float(sample["metadata"]["objective"]),
    )


def _numbered(table: Array) -> list[tuple]:
    """Rows as tuples that end in a count, which tells equal rows apart."""
    seen: Counter[tuple] = Counter()
    rows = []
    for row in map(tuple, table.tolist()):
        rows.append((*row, seen[row]))
        seen[row] += 1
    return rows


def _union(samples: list[list[tuple]]) -> dict[tuple, int]:
    """The row of each element, in the order of the fullest sample."""
    elements = dict.fromkeys(element for sample in sorted(samples, key=len, reverse=True) for element in sample)
    return {element: row for row, element in enumerate(elements)}


def _case(name: str, sample: _Sample, units: dict[tuple, int], branches: dict[tuple, int]) -> Case:
    base = sample.base
    base_kv, kind, vm_min, vm_max, gs, bs = sample.bus.T
    bus, pg_min, pg_max, qg_min, qg_max, *cost, _ = np.array(list(units)).T
    bus_from, bus_to, angle_min, angle_max, r, x, rating, b_from, b_to, tap, shift, _ = np.array(list(branches)).T
    rating = np.where(rating > 0, rating * base, np.inf)
    return Case(
        name=name,
        base_mva=base,
        buses=Buses(
            id=np.arange(len(kind)), pd=sample.load[:, 0] * base, qd=sample.load[:, 1] * base,
            gs=gs * base, bs=bs * base,
            vm_min=vm_min, vm_max=vm_max, is_reference=kind == 3, in_service=kind != 4, base_kv=base_kv,
        ),
        generators=Generators(
            id=np.arange(len(bus)), bus=bus, pg_min=pg_min * base, pg_max=pg_max * base, qg_min=qg_min * base,
            qg_max=qg_max * base, cost=np.transpose(cost) / base ** np.arange(3),
        ),
        branches=Branches(
            id=np.arange(len(r)), bus_from=bus_from, bus_to=bus_to, r=r, x=x, b_from=b_from, b_to=b_to, tap=tap,
            shift=np.degrees(shift), rating_from=rating, rating_to=rating, angle_min=np.degrees(angle_min),
            angle_max=np.degrees(angle_max),
        ),
    )  # fmt: skip
