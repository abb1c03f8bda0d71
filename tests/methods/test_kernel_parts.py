"""The kernel's linear algebra against numpy, and its derivatives against finite differences."""

import numpy as np
import pytest
from numba import njit

import opfnet
from opfnet.grid.batch import make_batch
from opfnet.grid.controls import with_controls
from opfnet.kernel.control import begin
from opfnet.kernel.factor import factor, solve
from opfnet.kernel.lanes import OPTIONS, cos_sin
from opfnet.kernel.memory import FOUR, all_lanes, allocate
from opfnet.kernel.newton import assemble
from opfnet.kernel.problem import Settings, load
from opfnet.methods.ac.analysis import build_problem, cold_start


@njit(**OPTIONS)
def factor_and_solve(schedule, work):
    factor(schedule, all_lanes(work))
    solve(schedule, all_lanes(work))


@njit(**OPTIONS)
def start(model, settings, inputs, work):
    begin(work.control[0], 0)
    load(model, settings, inputs, 0, work)


@njit(**OPTIONS)
def evaluate(model, settings, work, fresh):
    assemble(model, settings, all_lanes(work), fresh)


def workspace(case):
    model = build_problem(case, False)
    return model, allocate(model.layouts, model.sizes(), 1)


def blocks(model, work):
    """Each block's rows and columns in the dense matrix, and its entries."""
    columns = np.repeat(np.arange(len(work.nodes)), np.diff(model.graph.schedule.start))
    for i, j, entries in zip(model.graph.schedule.row, columns, work.blocks.view(float).reshape(-1, 4, 4), strict=True):
        yield slice(4 * i, 4 * i + 4), slice(4 * j, 4 * j + 4), entries.T


def dense(model, work):
    lower = np.zeros((4 * len(work.nodes),) * 2)
    for rows, columns, entries in blocks(model, work):
        lower[rows, columns] = entries
    return np.tril(lower) + np.tril(lower, -1).T


def four(records):
    return np.stack([records[name] for name in FOUR], axis=1).ravel()


@pytest.mark.parametrize("seed", range(20))
def test_indefinite_matrices_are_solved_and_their_inertia_counted(seed):
    model, work = workspace(opfnet.load_case("case14_ieee"))
    random = np.random.default_rng(seed)
    for rows, columns, entries in blocks(model, work):
        entries[:] = random.normal(size=(4, 4)) * (10 if rows == columns else 1)
        if rows == columns:
            entries[np.diag_indices(4)] *= random.integers(0, 2, 4) * (seed % 3)  # zeros call for 2x2 pivots
    for name in FOUR:
        work.nodes["step"][name] = random.normal(size=14)
    matrix, right = dense(model, work), four(work.nodes["step"])
    factor_and_solve(model.graph.schedule, work)
    np.testing.assert_allclose(matrix @ four(work.nodes["step"]), right, atol=1e-7)
    assert work.control["negative"][0] == (np.linalg.eigvalsh(matrix) < 0).sum()


@pytest.mark.parametrize("limits_current", [False, True])
def test_the_matrix_is_the_derivative_of_the_residuals(root, limits_current):
    case = (
        opfnet.load_case(root / "cases/oddities/parallel_reversed.m")
        .edit("buses", gs=3, bs=7, pd_current=4, qd_current=-2)
        .edit("branches", limits_current=limits_current)
        .edit("branches", [1, 4], tap=0.97, tap_min=0.9, tap_max=1.1, shift_min=-5, shift_max=5)
        .add("interfaces", branches=[1, 2, 5], weights=[1, -1, 0.5], p_max=50)
        .edit("branches", [1, 2], overload_penalty=30)
        .edit("buses", 2, voltage_penalty=500)
        .add("shunts", bus=3, mvar=8, steps=4, position=1)
    )
    case = with_controls(case, ["taps", "shifts", "shunts"])
    (problem, work), random = workspace(case), np.random.default_rng(0)
    start(problem, Settings(), (make_batch(case), cold_start(case)), work)
    x, n = work.nodes["x"], len(work.nodes)
    for name in FOUR:
        x[name] += random.normal(0, 0.05, n)
    problem.graph.nodes["v_held"], work.nodes["v_free"] = 0, 1
    evaluate(problem, Settings(), work, True)
    work.control["fresh"] = 0
    # Infinite slacks keep the duals in the residuals, and take the condensed terms out of the matrix.
    work.nodes["u_free"], work.units["free"] = 1, 0
    ends = [rating["limit"] for rating in (work.branches["near"], work.branches["far"], work.ends["rating"], work.soft)]
    for limit in (*ends, *(part[side] for part in (work.nodes, work.angles) for side in ("low", "high"))):
        limit["s"] = 1e30
    for name in work.elastic["s"].dtype.names:
        work.elastic["s"][name] = 1e30

    def residuals():
        evaluate(problem, Settings(), work, False)
        return four(work.nodes["residual"]) / per_unknown()

    def per_unknown():
        return np.stack([np.ones(n), x["v"], np.ones(n), np.ones(n)], axis=1).ravel()

    residuals()
    matrix, position = dense(problem, work), np.argsort(problem.graph.nodes["source"])
    # The kernel leaves out one term between a tap and its from bus, which is the gradient in the tap.
    for bus, tap in zip(position[case.branches.bus_from[[0, 3]]], position[case.n_bus + 1 :], strict=False):
        node = work.nodes[tap]
        gradient = node["residual"]["v"] - (node["high"]["z"] - node["low"]["z"]) * node["x"]["v"]
        matrix[[4 * bus + 1, 4 * tap + 1], [4 * tap + 1, 4 * bus + 1]] += gradient
    matrix /= np.outer(per_unknown(), per_unknown())
    assert n == 13
    unused = 4 * np.flatnonzero(problem.graph.nodes["source"] == case.n_bus) + 3  # a row has one price
    for k in np.setdiff1d(np.arange(4 * n), unused):
        values, sides = x[FOUR[k % 4]], []
        for step in (1e-6, -2e-6, 1e-6):
            values[k // 4] += step
            sides.append(residuals())
        np.testing.assert_allclose((sides[0] - sides[1]) / 2e-6, matrix[:, k], atol=1e-6)


def test_cosine_and_sine():
    angles = np.linspace(-20, 20, 4001)
    np.testing.assert_allclose(cos_sin(angles), [np.cos(angles), np.sin(angles)], atol=5e-15, rtol=0)
