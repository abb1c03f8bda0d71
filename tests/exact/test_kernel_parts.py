"""The kernel's linear algebra against numpy, and its derivatives against finite differences."""

import numpy as np
import pytest
from numba import njit

import opfnet
from opfnet.exact.analysis import build_model, cold_start
from opfnet.exact.kernel.assemble import assemble
from opfnet.exact.kernel.factor import factor, solve
from opfnet.exact.kernel.lanes import OPTIONS, cos_sin
from opfnet.exact.kernel.memory import all_lanes, allocate
from opfnet.exact.kernel.model import Settings
from opfnet.exact.kernel.scenario import load
from opfnet.grid.batch import make_batch


@njit(**OPTIONS)
def factor_and_solve(schedule, work):
    factor(schedule, all_lanes(work))
    solve(schedule, all_lanes(work))


@njit(**OPTIONS)
def begin(model, settings, batch, start, work):
    load(model, settings, batch, start, 0, work)


@njit(**OPTIONS)
def evaluate(model, settings, work, fresh):
    assemble(model, settings, all_lanes(work), fresh)


def workspace(case):
    model = build_model(case, False)
    return model, allocate((*map(len, model[:4]), len(model.schedule.row), 1), 1)


def blocks(model, work):
    """Each block's rows and columns in the dense matrix, and its entries."""
    columns = np.repeat(np.arange(len(work.buses)), np.diff(model.schedule.start))
    for i, j, entries in zip(model.schedule.row, columns, work.blocks.view(float).reshape(-1, 4, 4), strict=True):
        yield slice(4 * i, 4 * i + 4), slice(4 * j, 4 * j + 4), entries.T


def dense(model, work):
    lower = np.zeros((4 * len(work.buses),) * 2)
    for rows, columns, entries in blocks(model, work):
        lower[rows, columns] = entries
    return np.tril(lower) + np.tril(lower, -1).T


def four(records):
    return np.stack([records[name] for name in ("va", "vm", "p", "q")], axis=1).ravel()


@pytest.mark.parametrize("seed", range(20))
def test_indefinite_matrices_are_solved_and_their_inertia_counted(seed):
    model, work = workspace(opfnet.load_case("case14_ieee"))
    random = np.random.default_rng(seed)
    for rows, columns, entries in blocks(model, work):
        entries[:] = random.normal(size=(4, 4)) * (10 if rows == columns else 1)
        if rows == columns:
            entries[np.diag_indices(4)] *= random.integers(0, 2, 4) * (seed % 3)  # zeros call for 2x2 pivots
    for name in ("va", "vm", "p", "q"):
        work.buses["step"][name] = random.normal(size=14)
    matrix, right = dense(model, work), four(work.buses["step"])
    factor_and_solve(model.schedule, work)
    np.testing.assert_allclose(matrix @ four(work.buses["step"]), right, atol=1e-7)
    assert work.control["negative"][0] == (np.linalg.eigvalsh(matrix) < 0).sum()


@pytest.mark.parametrize("limits_current", [False, True])
def test_the_matrix_is_the_derivative_of_the_residuals(root, limits_current):
    case = opfnet.load_case(root / "cases/oddities/parallel_reversed.m")
    case = case.replace(
        buses=case.buses.replace(gs=3, bs=7), branches=case.branches.replace(limits_current=limits_current)
    )
    (model, work), random = workspace(case), np.random.default_rng(0)
    begin(model, Settings(), make_batch(case), cold_start(case), work)
    x = work.buses["x"]
    for name in x.dtype.names:
        x[name] += random.normal(0, 0.05, 6)
    evaluate(model, Settings(), work, True)
    # Infinite slacks keep the duals in the residuals, and take the condensed terms out of the matrix.
    work.buses["va_free"], work.units["free"] = 1, 0
    ends = [work.branches[end]["limit"] for end in ("near", "far")]
    for limit in (*ends, *(part[side] for part in (work.buses, work.angles) for side in ("low", "high"))):
        limit["s"] = 1e30
    for name in work.buses["elastic"]["s"].dtype.names:
        work.buses["elastic"]["s"][name] = 1e30

    def residuals():
        evaluate(model, Settings(), work, False)
        return four(work.buses["residual"]) / per_unknown()

    def per_unknown():
        return np.stack([np.ones(6), x["vm"], np.ones(6), np.ones(6)], axis=1).ravel()

    residuals()
    matrix = dense(model, work) / np.outer(per_unknown(), per_unknown())
    for k in range(24):
        values, sides = x[x.dtype.names[k % 4]], []
        for step in (1e-6, -2e-6, 1e-6):
            values[k // 4] += step
            sides.append(residuals())
        np.testing.assert_allclose((sides[0] - sides[1]) / 2e-6, matrix[:, k], atol=1e-6)


def test_cosine_and_sine():
    angles = np.linspace(-20, 20, 4001)
    np.testing.assert_allclose(cos_sin(angles), [np.cos(angles), np.sin(angles)], atol=5e-15, rtol=0)
