"""The layout of MATPOWER's tables, in both versions of the format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opfnet.grid.tables import Array
from opfnet.support.errors import InputError

_COLUMNS = {
    "bus": "BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN LAM_P LAM_Q MU_VMAX MU_VMIN",
    "gen": "GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN PC1 PC2 QC1MIN QC1MAX QC2MIN QC2MAX "
    "RAMP_AGC RAMP_10 RAMP_30 RAMP_Q APF MU_PMAX MU_PMIN MU_QMAX MU_QMIN",
    "branch": "F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS ANGMIN ANGMAX "
    "PF QF PT QT MU_SF MU_ST MU_ANGMIN MU_ANGMAX",
    "dcline": "F_BUS T_BUS BR_STATUS PF PT QF QT VF VT PMIN PMAX QMINF QMAXF QMINT QMAXT LOSS0 LOSS1",
    "gencost": "MODEL STARTUP SHUTDOWN NCOST COST",
}
COLUMNS = {table: names.split() for table, names in _COLUMNS.items()}
LEAST_COLUMNS = {"bus": 13, "gen": 10, "branch": 11, "dcline": 17, "gencost": 4, "dclinecost": 4, "map": 2, "lims": 3}
PQ, PV, REFERENCE, ISOLATED = 1, 2, 3, 4
PIECEWISE, POLYNOMIAL = 1, 2
#: How many columns of version 2 are input. Results follow them.
INPUT_COLUMNS = {"bus": 13, "gen": 21, "branch": 13, "dcline": 17}

Columns = dict[str, Array]


def as_version_2(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 has results where version 2 has capability curves and angle limits.

    Without a version, a short gen table means version 1, as it does to MATPOWER's loadcase.
    """
    if "gen" not in tables or "branch" not in tables:
        return dict(tables)
    gen, width = table_of(tables, "gen"), INPUT_COLUMNS["gen"]
    version = np.ravel(tables.get("version", 1 if len(gen) and gen.shape[1] < width else 2)).tolist()
    if version not in ([1], ["1"]):
        return dict(tables)
    if gen.shape[1] > width:
        raise InputError(f"gen: expected at most {width} columns in version 1 of the format, got {gen.shape[1]}")
    inputs, results = np.hsplit(table_of(tables, "branch"), [LEAST_COLUMNS["branch"]])
    results = results if results.shape[1] >= 4 else results[:, :0]  # fewer columns are not the four flows
    branch = np.hstack([inputs, np.tile([-360.0, 360.0], (len(inputs), 1)), results])
    gen = np.pad(gen[:, : LEAST_COLUMNS["gen"]], ((0, 0), (0, width - LEAST_COLUMNS["gen"])))
    return {**tables, "version": "2", "gen": gen, "branch": branch}


def numbers_of(tables: Mapping[str, Any], field: str) -> Array:
    given: Any = tables.get(field)
    try:
        if np.iscomplexobj(given):
            raise TypeError("they are complex")
        return np.atleast_2d(np.asarray([] if given is None else given, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"{field}: expected real numbers in rows of equal length") from error


def table_of(tables: Mapping[str, Any], field: str) -> Array:
    numbers, least = numbers_of(tables, field), LEAST_COLUMNS[field]
    if not numbers.size:
        return np.zeros((0, least))
    if numbers.ndim != 2 or numbers.shape[1] < least:
        raise InputError(f"{field}: expected a table with at least {least} columns, got shape {numbers.shape}")
    return numbers


def columns_of(tables: Mapping[str, Any], field: str) -> Columns:
    """A table by column name. Optional columns that it lacks are 0."""
    numbers = table_of(tables, field)
    return dict.fromkeys(COLUMNS[field], np.zeros(len(numbers))) | dict(zip(COLUMNS[field], numbers.T, strict=False))


def require_rows(good: Array, field: str, expected: str, got: Array) -> None:
    if not good.all():
        row = int(np.argmin(good))
        shown = ", ".join(f"{number:.12g}" for number in np.atleast_1d(got[row]))
        raise InputError(f"{field} row {row + 1}: expected {expected}, got {shown}")
