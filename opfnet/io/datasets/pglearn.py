"""PGLearn data sets: a folder with case.json, and HDF5 files of inputs and AC solutions for each split.

Everything is in per unit and radians, and indices start at 1. Each file may be gzipped.
"""

from __future__ import annotations

import gzip
import io
import json
import zlib
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of, sum_columns
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array, Branches, Buses, Generators
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError
from opfnet.support.hdf5 import reader
from opfnet.support.stored import FAULTS

FILES = ("input", "ACOPF/primal", "ACOPF/dual", "ACOPF/meta")
SOLVED = ("LOCALLY_SOLVED", "OPTIMAL", "ALMOST_LOCALLY_SOLVED")
VALUES_IN_A_PART = 500_000
COST_TOLERANCE = 1e-3  #: of a sample's cost; single precision leaves far less
POWER_TOLERANCE = 0.05  #: p.u.; Ipopt calls a point almost solved up to 0.01
MAX_UNZIPPED = 16 << 30  #: bytes of one gzipped file, which is read into memory


def is_data_set(folder: Path) -> bool:
    return any(folder.glob("case.json*"))


def splits(folder: Path) -> dict[str, list[Path]]:
    """The folders of each split. PGLearn keeps its infeasible samples apart from all; here they go with `train`."""
    found = {path.parent.name: [path.parent] for path in sorted(folder.glob("*/input.h5*"))}
    training = found.pop("train", []) + found.pop("infeasible", [])
    if not (found or training):
        raise InputError(f"{folder}: expected PGLearn splits such as train/input.h5, got none")
    return ({"train": training} if training else {}) | found


def read_solutions(folder: Path, found: Mapping[str, list[Path]], chosen: list[str]) -> Generator[Solution, None, None]:
    """The samples of some splits, a part at a time. They are "approximate", as single precision fails the checker."""
    try:
        with _open(folder / "case.json") as file:
            data = json.load(file)
        data = data.get("data", data)
        case = _with_costs_of_labels(_case(data), data, [split for name in found for split in found[name]])
        for split in (split for name in chosen for split in found[name]):
            with closing(_read_split(case, data, split)) as parts:
                for part in parts:
                    _require_agreement(case, part, split.name)
                    yield part
    except InputError:
        raise
    except (*FAULTS, EOFError, zlib.error) as error:
        raise InputError(f"{folder}: expected a PGLearn data set, got a damaged one ({error!r:.200})") from error


def _with_costs_of_labels(case: Case, data: dict[str, Any], folders: list[Path]) -> Case:
    """PGLearn lists `c2` but, in most of its versions, solves without it. The stored costs tell which was done."""
    if not case.generators.cost[:, 2].any():
        return case
    linear = case.replace(generators=case.generators.replace(cost=case.generators.cost * [1, 1, 0]))
    for split in folders:
        with closing(_read_split(case, data, split)) as parts:
            for part in parts:
                if len(_cost_errors(case, part)):
                    return min(case, linear, key=lambda each: float(np.median(_cost_errors(each, part))))
    return linear


def _require_agreement(case: Case, part: Solution, split: str) -> None:
    """PGLearn's files have no checksums, so damage shows only in solutions that do not fit the case."""
    network, solved = network_of(case), part.answers.status == Status.APPROXIMATE
    rounding = 1e-6 * np.abs(network.mutual).max(initial=0)  # short branches magnify that of single precision
    violation = check(network, part.batch, part.answers.point).violation[solved].max(initial=0)
    if not violation <= POWER_TOLERANCE + rounding:
        raise ValueError(f"a solution in {split} breaks the equations or limits of case.json by {violation:.3g} p.u.")
    if not (error := _cost_errors(case, part).max(initial=0)) <= COST_TOLERANCE:
        raise ValueError(f"a cost in {split} is {error:.1%} off that of its dispatch under case.json")


def _cost_errors(case: Case, part: Solution) -> Array:
    """For each solved sample, how far its stored cost is from that of its dispatch under the case's costs."""
    assert part.scenarios is not None
    solved = part.answers.status == Status.APPROXIMATE
    pg = part.answers.point.injection[solved, : case.n_gen, None] * case.base_mva
    terms = case.generators.cost * pg ** np.arange(3) * part.scenarios.generator_on[solved, :, None]
    return np.abs(terms.sum(axis=(1, 2)) - part.answers.cost[solved]) / (np.abs(terms).sum(axis=(1, 2)) + 1)


def _open(path: Path) -> Any:
    if path.exists():
        return path.open("rb")
    with gzip.open(f"{path}.gz") as packed:
        content = io.BytesIO()
        while content.write(packed.read(1 << 24)):
            if content.tell() > MAX_UNZIPPED:
                raise InputError(f"{path}.gz: expected at most {MAX_UNZIPPED >> 30} GB when unzipped; unzip it first")
    content.seek(0)
    return content


def _owners(lists: list[list[int]]) -> Array:
    """The bus of each element, from the elements of each bus."""
    buses = np.repeat(np.arange(len(lists)), [len(elements) for elements in lists])
    return buses[np.argsort([element for elements in lists for element in elements])]


def _case(data: dict[str, Any]) -> Case:
    base, n_bus, loads = float(data["base_mva"]), data["N"], _owners(data["bus_loads"])

    def get(name: str) -> Array:
        return np.array(data[name], float)

    def admittance(suffix: str) -> Array:
        return get(f"g{suffix}") + 1j * get(f"b{suffix}")

    # The two-port admittances give back the ratio, as the series admittance is stored too.
    series = admittance("")
    ratio = -series / admittance("tf")
    shunt_from, shunt_to = admittance("ff") * np.abs(ratio) ** 2 - series, admittance("tt") - series
    rating = np.where(get("smax") > 0, get("smax") * base, np.inf)
    buses = Buses(
        id=np.arange(1, n_bus + 1),
        pd=sum_columns(get("pd") * base, loads, n_bus), qd=sum_columns(get("qd") * base, loads, n_bus),
        gs=get("gs") * base, bs=get("bs") * base, vm_min=get("vmin"), vm_max=get("vmax"),
        is_reference=np.arange(1, n_bus + 1) == data["ref_bus"], base_kv=get("vnom"),
    )  # fmt: skip
    generators = Generators(
        id=np.arange(1, data["G"] + 1), bus=_owners(data["bus_gens"]), in_service=get("gen_status"),
        pg_min=get("pgmin") * base, pg_max=get("pgmax") * base, qg_min=get("qgmin") * base, qg_max=get("qgmax") * base,
        cost=np.stack([get("c0"), get("c1") / base, get("c2") / base**2], axis=1),
    )  # fmt: skip
    branches = Branches(
        id=np.arange(1, data["E"] + 1), bus_from=get("bus_fr") - 1, bus_to=get("bus_to") - 1,
        r=(1 / series).real, x=(1 / series).imag, tap=np.abs(ratio), shift=np.angle(ratio, deg=True),
        g_from=shunt_from.real, b_from=shunt_from.imag, g_to=shunt_to.real, b_to=shunt_to.imag,
        rating_from=rating, rating_to=rating, in_service=get("branch_status"),
        angle_min=np.degrees(get("dvamin")), angle_max=np.degrees(get("dvamax")),
    )  # fmt: skip
    return Case(name=str(data["case"]), base_mva=base, buses=buses, generators=generators, branches=branches)


def _read_split(case: Case, data: dict[str, Any], split: Path) -> Generator[Solution, None, None]:
    with ExitStack() as stack:
        sources = (stack.enter_context(_open(split / f"{name}.h5")) for name in FILES)
        yield from _read_parts(case, data, *(stack.enter_context(reader(source)) for source in sources))


def _read_parts(
    case: Case, data: dict[str, Any], inputs: h5py.File, primal: h5py.File, dual: h5py.File, meta: h5py.File
) -> Iterator[Solution]:
    network, loads, size = network_of(case), _owners(data["bus_loads"]), max(VALUES_IN_A_PART // case.n_bus, 1)
    for first in range(0, len(inputs["pd"]), size):
        rows = slice(first, first + size)

        def joined(file: h5py.File, *keys: str, rows: slice = rows) -> Array:
            return np.hstack([file[key][rows] for key in keys], dtype=float)

        pd, qd = (sum_columns(joined(inputs, key) * case.base_mva, loads, case.n_bus) for key in ("pd", "qd"))
        on = {"branch_on": inputs["branch_status"][rows], "generator_on": inputs["gen_status"][rows]}
        scenarios = Scenarios(pd=pd, qd=qd, **on)
        answers = Answers.blank(network, len(scenarios))
        # PGLearn's duals are JuMP's: negative at an upper limit, and of the squared rating.
        of_ratings = -2 * joined(dual, "sm_fr", "sm_to") * np.nan_to_num(network.rating.ravel(), posinf=0)
        point = answers.point._replace(
            va=joined(primal, "va"), vm=joined(primal, "vm"), injection=joined(primal, "pg", "qg"),
            price=joined(dual, "kcl_p", "kcl_q"), vm_dual=-joined(dual, "vm"), rating_dual=of_ratings,
            angle_dual=-joined(dual, "va_diff"),
        )  # fmt: skip
        answers.point.put(slice(None), point)
        answers.flow[:], answers.cost[:] = joined(primal, "pf", "pt", "qf", "qt"), meta["primal_objective_value"][rows]
        ended = meta["termination_status"].asstr()[rows].astype(str)
        if (ended == "").any():
            raise ValueError("a sample has no status")
        answers.status[:] = np.select(
            [np.isin(ended, SOLVED), np.char.endswith(ended, "INFEASIBLE")], [Status.APPROXIMATE, Status.INFEASIBLE]
        )
        answers.cost[answers.status != Status.APPROXIMATE] = np.nan
        yield Solution(case, scenarios, "ac", answers)
