"""The LP of a node, copied out of SCIP by compiled calls to its C API.

PySCIPOpt makes a Python object for every column, row and number, which costs milliseconds at each node.
"""

import ctypes
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from scipy.sparse import csr_array

from opfnet.support.compiling import cached
from opfnet.support.errors import InputError, extra

scip = extra("pyscipopt", "Learning in branch and bound", "discrete")

INFINITY, OKAY = 1e20, 1
AT_LOWER, BASIC, AT_UPPER = 0, 1, 2


def _library() -> ctypes.CDLL:
    """The SCIP that PySCIPOpt has loaded. Only Windows does not find a symbol through the module that links it."""
    module = Path(scip.scip.__file__)
    return ctypes.CDLL(str(next(module.parent.parent.glob("pyscipopt.libs/libscip*.dll"), module)))


_LIBRARY = _library()
_TYPES: dict[str, Any] = {"p": types.intp, "i": types.intc, "d": types.float64}
_TYPES |= {"P": types.CPointer(types.intp), "D": types.CPointer(types.float64)}
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _c(name: str, signature: str) -> Any:
    """SCIP's function `name`. The signature is the result, then the arguments: pointer, int, double, capital: array."""
    add_symbol(f"SCIP{name}", ctypes.cast(getattr(_LIBRARY, f"SCIP{name}"), ctypes.c_void_p).value)
    result, *arguments = (_TYPES[letter] for letter in signature)
    return types.ExternalFunction(f"SCIP{name}", result(*arguments))


n_cols, lp_cols = _c("getNLPCols", "ip"), _c("getLPCols", "Pp")
n_rows, lp_rows = _c("getNLPRows", "ip"), _c("getLPRows", "Pp")
col_lower, col_upper, col_cost = _c("colGetLb", "dp"), _c("colGetUb", "dp"), _c("colGetObj", "dp")
col_value, col_reduced_cost = _c("colGetPrimsol", "dp"), _c("getColRedcost", "dpp")
col_basis, col_integral, col_age = _c("colGetBasisStatus", "ip"), _c("colIsIntegral", "ip"), _c("colGetAge", "ip")
col_size, col_rows, col_entries = _c("colGetNLPNonz", "ip"), _c("colGetRows", "Pp"), _c("colGetVals", "Dp")
col_variable, col_position, variable_col = _c("colGetVar", "pp"), _c("colGetLPPos", "ip"), _c("varGetCol", "pp")
best_solution, solution_value = _c("getBestSol", "pp"), _c("getSolVal", "dppp")
mean_value, pseudocost = _c("varGetAvgSol", "dp"), _c("getVarPseudocostVal", "dppd")
branchings, cutoffs = _c("getVarPseudocostCountCurrentRun", "dppi"), _c("getVarAvgCutoffs", "dppi")
row_lower, row_upper, row_constant = _c("rowGetLhs", "dp"), _c("rowGetRhs", "dp"), _c("rowGetConstant", "dp")
row_activity, row_dual, row_basis = (
    _c("getRowLPActivity", "dpp"),
    _c("rowGetDualsol", "dp"),
    _c("rowGetBasisStatus", "ip"),
)
row_age, row_position = _c("rowGetAge", "ip"), _c("rowGetLPPos", "ip")
basis_indices, inverse_row = _c("getLPBasisInd", "ipp"), _c("getLPBInvRow", "ipippp")


class Columns(NamedTuple):
    """One array for each property. Costs are those of SCIP's presolved problem, which always minimises."""

    position: np.ndarray  # in SCIP's LP
    cost: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    value: np.ndarray
    reduced_cost: np.ndarray
    basis: np.ndarray
    integral: np.ndarray
    age: np.ndarray  # LPs in a row in which the column was zero
    incumbent: np.ndarray  # the LP value while there is no solution
    mean_incumbent: np.ndarray
    pseudocost_down: np.ndarray  # for a unit of change
    pseudocost_up: np.ndarray
    count_down: np.ndarray  # branchings behind the pseudocost
    count_up: np.ndarray
    cutoffs_down: np.ndarray  # share of the branchings that were cut off
    cutoffs_up: np.ndarray


class Rows(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray
    activity: np.ndarray
    dual: np.ndarray
    basis: np.ndarray
    age: np.ndarray  # LPs in a row in which the row was slack


class Relaxation(NamedTuple):
    """A node's solved LP, without the columns that are fixed there."""

    columns: Columns
    rows: Rows
    matrix: csr_array  # (columns, rows)
    candidates: np.ndarray  # indices into `columns`
    gap: float  # from the LP's value to the value at which a node is cut off


@cached
def _read_columns(solver: int) -> tuple[np.ndarray, np.ndarray]:
    cols, best = lp_cols(solver), best_solution(solver)
    table, starts, n = np.empty((n_cols(solver), 17)), np.zeros(n_cols(solver) + 1, np.int32), 0
    for position in range(n_cols(solver)):
        col = cols[position]
        lower, upper, value, variable = col_lower(col), col_upper(col), col_value(col), col_variable(col)
        if lower == upper:
            continue
        table[n] = (
            float(position),
            col_cost(col),
            lower,
            upper,
            value,
            col_reduced_cost(solver, col),
            float(col_basis(col)),
            float(col_integral(col)),
            float(col_age(col)),
            solution_value(solver, best, variable) if best else value,
            mean_value(variable) if best else value,
            pseudocost(solver, variable, -1.0),
            pseudocost(solver, variable, 1.0),
            branchings(solver, variable, 0),
            branchings(solver, variable, 1),
            cutoffs(solver, variable, 0),
            cutoffs(solver, variable, 1),
        )
        starts[n + 1] = starts[n] + col_size(col)
        n += 1
    return table[:n].T.copy(), starts[: n + 1]


@cached
def _read_rows(solver: int) -> np.ndarray:
    rows, table = lp_rows(solver), np.empty((n_rows(solver), 6))
    for i in range(len(table)):
        row = rows[i]
        constant = row_constant(row)
        table[i] = (
            row_lower(row) - constant,
            row_upper(row) - constant,
            row_activity(solver, row) - constant,
            row_dual(row),
            float(row_basis(row)),
            float(row_age(row)),
        )
    return table.T.copy()


@cached
def _read_entries(solver: int, positions: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cols, entries, indices = lp_cols(solver), np.empty(starts[-1]), np.empty(starts[-1], np.int32)
    for j in range(len(positions)):
        col = cols[int(positions[j])]
        rows, values = col_rows(col), col_entries(col)  # SCIP lists the rows that are in the LP first
        for k in range(starts[j + 1] - starts[j]):
            entries[starts[j] + k], indices[starts[j] + k] = values[k], row_position(rows[k])
    return entries, indices


@cached
def _read_inverse(solver: int, positions: np.ndarray) -> np.ndarray:
    basis, inverse = np.empty(n_rows(solver), np.intc), np.zeros((len(positions), n_rows(solver)))
    if basis_indices(solver, basis.ctypes.data) != OKAY:
        return inverse
    place = np.full(n_cols(solver), -1)
    for i in range(len(basis)):
        if basis[i] >= 0:
            place[basis[i]] = i
    for k in range(len(positions)):
        if place[positions[k]] >= 0:
            inverse_row(solver, place[positions[k]], inverse[k].ctypes.data, 0, 0)
    return inverse


def read_relaxation(model: Any, positions: np.ndarray) -> Relaxation:
    """The solved LP of `model`'s current node, with the columns at the LP `positions` as candidates."""
    solver = _solver(model)
    table, starts = _read_columns(solver)
    columns, rows = Columns(*table), Rows(*_read_rows(solver))
    matrix = csr_array((*_read_entries(solver, columns.position, starts), starts), (len(starts) - 1, len(rows.dual)))
    gap = model.getCutoffbound() - model.getLPObjVal()
    return Relaxation(columns, rows, matrix, np.searchsorted(columns.position, positions), gap)


def read_inverse(model: Any, positions: np.ndarray) -> np.ndarray:
    """(columns, rows): the rows of the inverse basis that belong to the columns at `positions`; 0 if not basic."""
    solver = _solver(model)
    return _read_inverse(solver, positions) if model.isLPSolBasic() else np.zeros((len(positions), model.getNLPRows()))


def _solver(model: Any) -> int:
    """SCIP's address. Its C API does not check that there is an LP to read."""
    if model.getStage() != scip.SCIP_STAGE.SOLVING or model.getLPSolstat() != scip.SCIP_LPSOLSTAT.OPTIMAL:
        raise InputError("expected SCIP to be paused at a node with a solved LP, but it is not")
    return _address(model.to_ptr(False), b"scip")
