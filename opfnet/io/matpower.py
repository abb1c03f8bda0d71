"""MATPOWER case files."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opfnet.errors import InputError
from opfnet.files import PathLike, atomic
from opfnet.grid.case import Case
from opfnet.io import matlab
from opfnet.io.pglib import BANNER, PREFIX
from opfnet.io.ppc import COLUMNS, case_from_tables

if TYPE_CHECKING:
    from opfnet.grid.solution import Solution

_BUS_TYPES, _COST_MODELS = ["PQ", "PV", "REF", "NONE"], ["PW_LINEAR", "POLYNOMIAL"]
_BUS, _GEN, _BRANCH, _COST = (COLUMNS[table] for table in ("bus", "gen", "branch", "gencost"))
#: The outputs of MATPOWER's index functions, which are not in the order of the columns.
_INDEX_FUNCTIONS = {
    "idx_bus": _BUS_TYPES + _BUS,
    "idx_gen": _GEN[:10] + _GEN[21:] + _GEN[10:21],
    "idx_brch": _BRANCH[:11] + _BRANCH[13:19] + _BRANCH[11:13] + _BRANCH[19:],
    "idx_cost": _COST_MODELS + _COST,
}


def read_case(text: str, name: str) -> Case:
    program = matlab.run(text, _FUNCTIONS, {"define_constants": _CONSTANTS})
    # Version 1 of the format returns its tables one by one.
    outputs = program.outputs or ["mpc"]
    tables = program.variables if len(outputs) > 1 else program.variables.get(outputs[0])
    if not isinstance(tables, dict):
        raise InputError(f"expected a MATPOWER case, but the file sets no struct {outputs[0]}")
    is_pglib = program.name.startswith(PREFIX) or BANNER in text[:1000]
    return case_from_tables(tables, name, loads_keep_power_factor=not is_pglib)


def write_case(source: Case | Solution, path: PathLike) -> Path:
    """Write a case, or a solution of at most one scenario, as an .m file. What the format cannot hold is refused."""
    from opfnet.io.matpower_writer import case_text

    target = Path(path).expanduser()
    if target.suffix.lower() != ".m":
        raise InputError(f"{path}: expected a name that ends in .m")
    # The prefix would make a reader apply PGLib's rules.
    name = re.sub(r"\W", "_", target.stem, flags=re.ASCII).replace(PREFIX, "")
    text = case_text(source, name if name[:1].isalpha() else f"case{name}")
    with atomic(target) as scratch:
        scratch.write_text(text, encoding="ascii")
    return target


def _numbered(*groups: list[str]) -> dict[str, Any]:
    return {name: np.array([[k + 1.0]]) for names in groups for k, name in enumerate(names)}


def _index_function(names: list[str]) -> Callable[[], tuple[Any, ...]]:
    return lambda: tuple(_CONSTANTS[name] for name in names)


def _toggle_dcline(tables: Any, switch: Any) -> dict[str, Any]:
    if not isinstance(tables, dict) or not isinstance(switch, str) or switch.lower() not in ("on", "off"):
        raise ValueError("expected toggle_dcline(mpc, 'on') or toggle_dcline(mpc, 'off')")
    return {field: table for field, table in tables.items() if switch.lower() == "on" or not field.startswith("dcline")}


_CONSTANTS = _numbered(_BUS_TYPES, _COST_MODELS, _BUS, _GEN, _BRANCH, _COST)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function: _index_function(names) for function, names in _INDEX_FUNCTIONS.items()},
    "idx_dcline": lambda: _numbered(COLUMNS["dcline"]),
    "toggle_dcline": _toggle_dcline,
}
