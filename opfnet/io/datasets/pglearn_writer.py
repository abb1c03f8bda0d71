"""A data set in PGLearn's layout, as ML4OPF opens it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opfnet.grid.answers import Answers
from opfnet.grid.batch import make_batch
from opfnet.grid.case import LIMITS, Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios, nominal
from opfnet.grid.tables import Array
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError
from opfnet.support.files import PathLike, atomic
from opfnet.support.hdf5 import Writer


def write_pglearn(
    solution: Solution,
    infeasible: Scenarios | None,
    draws: Mapping[str, Array],
    test_share: float,
    recipe: Mapping[str, Any],
    folder: PathLike,
) -> Path:
    """Write case.json, and those of the splits `train`, `test` and `infeasible` that have samples."""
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
    # ML4OPF drops the samples' axis from a split that has only one.
    n_test = min(max(round(test_share * len(solution)), 2), len(solution) // 2) if test_share else 0
    config = {
        "pglib_case": case.name,
        "sampler": recipe,
        "OPF": {"ACOPF": {"type": "ACOPF", "solver": {"name": "opfnet"}}},
    }
    with atomic(folder) as scratch:
        scratch.mkdir()
        (scratch / "case.json").write_text(json.dumps({"config": config, "data": _case_data(case, loads)}))
        for split, rows in zip(
            ("train", "test"), np.split(np.arange(len(solution)), [len(solution) - n_test]), strict=True
        ):
            if len(rows):
                _write_split(scratch / split, solution[rows], loads, draws["solved"][rows])
        if infeasible is not None:
            unsolved = Solution(case, infeasible, "ac", Answers.blank(network_of(case), len(infeasible)))
            _write_split(scratch / "infeasible", unsolved, loads, draws["infeasible"])
    return folder


def _refuse_what_it_lacks(case: Case, scenarios: Scenarios) -> None:
    units, branches, injections = case.generators, case.branches, network_of(case).injections
    features = {
        **{table.replace("_", " "): getattr(case, table).in_service.any() for table in LIMITS},
        "soft limits": np.isfinite(np.r_[branches.overload_penalty, case.buses.voltage_penalty]).any(),
        "DC lines or piecewise costs": len(injections) > 2 * case.n_gen or not np.isnan(units.cost_points).all(),
        "cubic or reactive costs": units.cost[:, 3:].any() or injections.cost[case.n_gen :].any(),
        "capability curves or dispatchable loads": len(network_of(case).rows) or injections.second_share.any(),
        "constant-current loads": case.buses.pd_current.any() or case.buses.qd_current.any(),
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
    load, zeros = solution.batch.load + solution.batch.stranded, np.zeros((n, case.n_gen))

    def status(name: str) -> Array:
        return np.broadcast_to(given.get(name, nominal(case, name)), (n, len(nominal(case, name)))).astype(np.uint8)

    flow = solution.answers.flow
    of_ratings = -point.rating_dual / (2 * network.rating.ravel())
    at_ends = point.price[:, np.r_[network.ends.ravel(), n_bus + network.ends.ravel()]]
    of_flows = 2 * flow * np.tile(of_ratings, 2) - at_ends

    def by_end(prefix: str, values: Array) -> dict[str, Array]:
        return dict(zip((prefix + end for end in ("pf", "pt", "qf", "qt")), np.split(values, 4, axis=1), strict=True))

    verdict, feasibility = (
        ("LOCALLY_SOLVED", "FEASIBLE_POINT")
        if split.name != "infeasible"
        else ("LOCALLY_INFEASIBLE", "INFEASIBLE_POINT")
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
        with Writer(split / f"{name}.h5") as file:
            for key, values in columns.items():
                file.put({key: values.astype(np.float32) if np.asarray(values).dtype.kind == "f" else values})
