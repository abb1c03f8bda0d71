"""PGLearn data sets: a folder with case.json, and HDF5 files of inputs and AC solutions for each split.

Everything is in per unit and radians, and indices start at 1. Each file may be gzipped.
"""

from __future__ import annotations

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from opfnet.errors import InputError
from opfnet.files import PathLike, atomic
from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of, sum_columns
from opfnet.grid.scenarios import Scenarios, nominal
from opfnet.grid.solution import Solution
from opfnet.grid.tables import Array, Branches, Buses, Generators

SOLVED = ("LOCALLY_SOLVED", "OPTIMAL", "ALMOST_LOCALLY_SOLVED")
VALUES_IN_A_PART = 500_000
MAX_UNZIPPED = 16 << 30  #: bytes of one gzipped file, which is read into memory


def is_data_set(folder: Path) -> bool:
    return any(folder.glob("case.json*"))


def read_solutions(folder: Path) -> Iterator[Solution]:
    """The samples of every split, a part at a time. They are "approximate", as single precision fails the checker."""
    try:
        data = json.load(_open(folder / "case.json"))
        data = data.get("data", data)
        case = _case(data)
        splits = sorted({path.parent for path in folder.glob("*/input.h5*")}, key=lambda p: (p.name != "train", p.name))
        if not splits:
            raise InputError(f"{folder}: expected PGLearn splits such as train/input.h5, got none")
        for split in splits:
            yield from _read_split(case, data, split)
    except InputError:
        raise
    except (OSError, EOFError, zlib.error, KeyError, ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{folder}: expected a PGLearn data set, got a damaged one ({error!r:.200})") from error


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


def _read_split(case: Case, data: dict[str, Any], split: Path) -> Iterator[Solution]:
    names = ("input", "ACOPF/primal", "ACOPF/dual", "ACOPF/meta")
    inputs, primal, dual, meta = (h5py.File(_open(split / f"{name}.h5")) for name in names)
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
        point = Point(
            joined(primal, "va"), joined(primal, "vm"), joined(primal, "pg", "qg"), joined(dual, "kcl_p", "kcl_q"),
            -joined(dual, "vm"), of_ratings, -joined(dual, "va_diff"), answers.point.capability_dual,
        )  # fmt: skip
        answers.point.put(slice(None), point)
        answers.flow[:], answers.cost[:] = joined(primal, "pf", "pt", "qf", "qt"), meta["primal_objective_value"][rows]
        ended = meta["termination_status"].asstr()[rows].astype(str)
        answers.status[:] = np.select(
            [np.isin(ended, SOLVED), np.char.endswith(ended, "INFEASIBLE")], [Status.APPROXIMATE, Status.INFEASIBLE]
        )
        answers.cost[answers.status != Status.APPROXIMATE] = np.nan
        yield Solution(case, scenarios, "ac", answers)


def write_pglearn(
    solution: Solution, infeasible: Scenarios | None, seeds: Array, infeasible_seeds: Array, folder: PathLike
) -> Path:
    """Write case.json, and the splits `train` and, if there are any, `infeasible`."""
    assert solution.scenarios is not None
    case, folder = solution.case, Path(folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: expected a new or empty folder for the PGLearn data set")
    _refuse_what_it_lacks(case, solution.scenarios)
    every = [solution.scenarios] if infeasible is None else [solution.scenarios, infeasible]
    demands = [
        case.pd,
        case.qd,
        *(part.given()[name] for part in every for name in ("pd", "qd") if name in part.given()),
    ]
    loads = np.flatnonzero(np.any([np.atleast_2d(values).any(axis=0) for values in demands], axis=0))
    with atomic(folder) as scratch:
        scratch.mkdir()
        (scratch / "case.json").write_text(json.dumps({"data": _case_data(case, loads)}))
        _write_split(scratch / "train", solution, loads, seeds)
        if infeasible is not None:
            unsolved = Solution(case, infeasible, "ac", Answers.blank(network_of(case), len(infeasible)))
            _write_split(scratch / "infeasible", unsolved, loads, infeasible_seeds)
    return folder


def _refuse_what_it_lacks(case: Case, scenarios: Scenarios) -> None:
    units, branches, injections = case.generators, case.branches, network_of(case).injections
    features = {
        "DC lines or piecewise costs": len(injections) > 2 * case.n_gen or not np.isnan(units.cost_points).all(),
        "cubic or reactive costs": units.cost[:, 3:].any() or injections.cost[case.n_gen :].any(),
        "capability curves or dispatchable loads": len(injections.capability_limit) or injections.second_share.any(),
        "current limits": branches.limits_current.any() or (branches.rating_from != branches.rating_to).any(),
        "islands, or fused or isolated buses": len(np.unique(make_batch(case).reference)) > 1,
        "scenarios of limits or costs": scenarios.given().keys() - {"pd", "qd", "branch_on", "generator_on"},
    }
    for feature, present in features.items():
        if present:
            raise InputError(f"PGLearn's layout has no place for the {feature} of {case.name}")


def _case_data(case: Case, loads: Array) -> dict[str, Any]:
    network, base, units, branches = network_of(case), case.base_mva, case.generators, case.branches

    def lists(buses: Array) -> list[list[int]]:
        parts = np.split(np.argsort(buses, kind="stable") + 1, np.cumsum(np.bincount(buses, minlength=case.n_bus))[:-1])
        return [part.tolist() for part in parts]

    def matrix(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> dict[str, Any]:
        return {
            "I": (rows + 1).tolist(),
            "J": (columns + 1).tolist(),
            "V": values.tolist(),
            "M": shape[0],
            "N": shape[1],
        }

    (ff, tt), (ft, tf) = network.own.conj(), network.mutual.conj()
    admittances = {
        "": -tf * branches.tap * np.exp(1j * np.radians(branches.shift)),
        "ff": ff,
        "ft": ft,
        "tf": tf,
        "tt": tt,
    }
    columns = {
        "vnom": np.nan_to_num(case.buses.base_kv), "vmin": network.vm_min, "vmax": network.vm_max,
        "gs": network.shunt.real, "bs": -network.shunt.imag, "pd": case.pd[loads] / base, "qd": case.qd[loads] / base,
        "pgmin": units.pg_min / base, "pgmax": units.pg_max / base, "qgmin": units.qg_min / base,
        "qgmax": units.qg_max / base, "gen_status": units.in_service, "rmin": np.zeros(case.n_gen),
        "rmax": np.zeros(case.n_gen), "bus_fr": branches.bus_from + 1, "bus_to": branches.bus_to + 1,
        "smax": network.rating[0], "dvamin": network.angle_min, "dvamax": network.angle_max,
        "branch_status": branches.in_service,
    }  # fmt: skip
    columns |= {f"c{power}": units.cost[:, power] * base**power for power in range(3)}
    columns |= {f"g{k}": y.real for k, y in admittances.items()} | {f"b{k}": y.imag for k, y in admittances.items()}
    each_branch, signs = np.tile(np.arange(case.n_branch), 2), np.repeat([1.0, -1.0], case.n_branch)
    return {name: np.nan_to_num(values, posinf=1e6, neginf=-1e6).tolist() for name, values in columns.items()} | {
        "case": case.name, "N": case.n_bus, "E": case.n_branch, "G": case.n_gen, "L": len(loads), "base_mva": base,
        "ref_bus": int(make_batch(case).reference[0, 0]) + 1, "reserve_requirement": 0.0,
        "bus_loads": lists(loads), "bus_gens": lists(units.bus),
        "bus_arcs_fr": lists(branches.bus_from), "bus_arcs_to": lists(branches.bus_to),
        "A": matrix(each_branch, network.ends.ravel(), signs, (case.n_branch, case.n_bus)),
        "Ag": matrix(units.bus, np.arange(case.n_gen), np.ones(case.n_gen), (case.n_bus, case.n_gen)),
    }  # fmt: skip


def _write_split(split: Path, solution: Solution, loads: Array, seeds: Array) -> None:
    assert solution.scenarios is not None
    case, point, given = solution.case, solution.answers.point, solution.scenarios.given()
    network, n, n_bus, base = network_of(case), len(solution), case.n_bus, case.base_mva
    load, zeros = solution.batch.load + 0.0, np.zeros((n, case.n_gen))
    load[:, :n_bus] += solution.batch.stranded

    def status(name: str) -> Array:
        return np.broadcast_to(given.get(name, nominal(case, name)), (n, len(nominal(case, name)))).astype(np.uint8)

    flow = solution.answers.flow
    of_ratings = -point.rating_dual / (2 * network.rating.ravel())
    at_ends = point.price[:, np.r_[network.ends.ravel(), n_bus + network.ends.ravel()]]
    of_flows = 2 * flow * np.tile(of_ratings, 2) - at_ends

    def by_end(prefix: str, values: Array) -> dict[str, Array]:
        return dict(zip((prefix + end for end in ("pf", "pt", "qf", "qt")), np.split(values, 4, axis=1), strict=True))

    verdict, feasibility = (
        ("LOCALLY_SOLVED", "FEASIBLE_POINT") if split.name == "train" else ("LOCALLY_INFEASIBLE", "INFEASIBLE_POINT")
    )
    files: dict[str, dict[str, Any]] = {
        "input": {
            "pd": load[:, loads], "qd": load[:, n_bus + loads], "seed": seeds, "rmin": zeros, "rmax": zeros,
            "branch_status": status("branch_on"), "gen_status": status("generator_on"),
            "reserve_requirement": np.zeros(n),
        },
        "ACOPF/primal": {"va": point.va, "vm": point.vm, "pg": solution.pg / base, "qg": solution.qg / base}
        | by_end("", flow),
        "ACOPF/dual": {
            "kcl_p": point.price[:, :n_bus], "kcl_q": point.price[:, n_bus:], "vm": -point.vm_dual,
            "pg": -solution.pg_price * base, "qg": -solution.qg_price * base, "va_diff": -point.angle_dual,
            "sm_fr": of_ratings[:, : case.n_branch], "sm_to": of_ratings[:, case.n_branch :], "slack_bus": np.zeros(n),
        }
        | by_end("ohm_", of_flows) | by_end("", 0 * flow),
        "ACOPF/meta": {
            "primal_objective_value": solution.cost, "termination_status": [verdict] * n, "seed": seeds,
            "primal_status": [feasibility] * n, "dual_status": [feasibility] * n, "formulation": ["opfnet.ac"] * n,
        }
        | dict.fromkeys(("dual_objective_value", "build_time", "solve_time", "extract_time"), np.full(n, np.nan)),
    }  # fmt: skip
    (split / "ACOPF").mkdir(parents=True)
    for name, columns in files.items():
        with h5py.File(split / f"{name}.h5", "w") as file:
            for key, values in columns.items():
                file[key] = values.astype(np.float32) if np.asarray(values).dtype.kind == "f" else values
