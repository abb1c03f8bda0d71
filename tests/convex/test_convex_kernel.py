"""The kernel solves the convex programs that CVXPY states; certificates; rounds until AC-feasible."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opfnet
from opfnet.grid.answers import Answers
from opfnet.grid.batch import make_batch
from opfnet.grid.network import network_of
from opfnet.methods.convex import on_kernel
from opfnet.methods.convex.bounds import dual_bound

METHODS = ["qcac", "tangent", "soc", "dc"]
ODDITIES = """angle_limit_binding branch_off capability_curve dc_line dispatchable_load fixed_voltage infinite_limits
isolated_bus_with_generator parallel_reversed phase_shifter piecewise_cost reference_angle_30 series_capacitor shunts
two_islands zero_rating"""


def assert_same_program(case, draws, method, **options):
    ours, theirs = (opfnet.solve(case, draws, method=method, solver=name, **options) for name in (None, "clarabel"))
    both = ours.solved & theirs.solved
    assert set(ours.engine) == {"block"} and set(theirs.engine) == {"clarabel"} and both.sum() >= len(draws) / 2
    assert (ours.status[both] == theirs.status[both]).all() and (ours.solved >= opfnet.solve(case, draws).solved).all()
    np.testing.assert_allclose(ours.cost[both], theirs.cost[both], rtol=2e-5)
    return ours[both], theirs[both]


@pytest.mark.parametrize("method", METHODS)
def test_any_mix_of_outages_limits_and_costs(method):
    case, random = opfnet.load_case("case24_ieee_rts__api"), np.random.default_rng(0)
    case = case.edit("branches", case.branches.id[::2], limits_current=True)
    draws, shape = opfnet.sample(case, 10, p=0.1, branch_outages=0.6, generator_outages=0.4, seed=1), (10, case.n_gen)
    draws = opfnet.Scenarios(
        pd=0.85 * draws.pd, branch_on=draws.branch_on, generator_on=draws.generator_on,
        pg_max=case.generators.pg_max * random.uniform(1, 1.2, shape),
        cost_linear=case.generators.cost[:, 1] * random.uniform(0.7, 1.3, shape),
    )  # fmt: skip
    ours, theirs = assert_same_program(case, draws, method)
    assert ours.rating_price.max() > 1 and not ours.p_from[~ours.scenarios.branch_on].any()
    for name, tolerance in {"price": 0.05, "rating_price": 0.2, "pg": 0.5, "p_from": 0.5, "va": 0.05}.items():
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=2e-3, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", ODDITIES.split())
def test_every_oddity(name):
    case = opfnet.load_case(Path(__file__).parents[2] / f"cases/oddities/{name}.m")
    for method in METHODS:
        assert_same_program(case, opfnet.sample(case, 3, p=0.05, seed=2), method)


@pytest.mark.parametrize("method", ["qcac", "soc", "dc"])
def test_small_angle_limits(method):
    case = opfnet.load_case("case24_ieee_rts__sad")
    case = case.edit("branches", angle_min=1.3 * case.branches.angle_min, angle_max=1.2 * case.branches.angle_max)
    assert_same_program(case, opfnet.sample(case, 4, p=0.05, seed=3), method)


def test_what_the_kernel_cannot_state_falls_back(root):
    assert opfnet.solve(opfnet.load_case(root / "cases/oddities/cubic_cost.m"), method="soc").engine == "clarabel"
    case = opfnet.load_case("case24_ieee_rts").edit("branches", 25, angle_min=-3, angle_max=3)  # 26 is its twin
    solution = opfnet.solve(case, opfnet.Scenarios(branch_on=case.branches.id != [[0], [25], [26]]), method="soc")
    assert solution.engine.tolist() == ["block", "clarabel", "block"] and solution.cost[1] < solution.cost[2]


def test_one_round_of_the_shipped_model_keeps_its_accuracy():
    model = opfnet.load_model("case118_ieee__api")
    exact = opfnet.solve(model.case, opfnet.sample(model.case, 800, seed=2028))
    exact = exact[exact.solved]
    found = opfnet.solve(model.case, exact.scenarios, method="qcac", model=model)
    errors = 100 * np.abs(found.cost / exact.cost - 1)
    # Clarabel has 0.00208%, 0.0121% and 0.0872% on these draws.
    assert len(exact) == 89 and (np.percentile(errors, [50, 90, 100]) < [0.0021, 0.0122, 0.0875]).all()
    assert set(found.engine) == {"block"} and np.median(found.iterations) <= 5


def test_automatic_rounds_end_ac_feasible_or_say_that_they_did_not():
    case = opfnet.load_case("case162_ieee_dtc")
    draws = opfnet.sample(case, 24, p=0.2, seed=4)
    exact, once = opfnet.solve(case, draws), opfnet.solve(case, draws, method="qcac")
    auto = opfnet.solve(case, draws, method="qcac", rounds="auto")
    assert 0 < exact.solved.sum() < 24 and once.violation[exact.solved].max() > 1e-3
    assert (auto.status == np.where(exact.solved, "approximate", "infeasible")).all()
    assert auto.violation[exact.solved].max() <= 1e-6
    np.testing.assert_allclose(auto.cost, exact.cost, rtol=1e-4)
    np.testing.assert_allclose(auto.unserved[~exact.solved], exact.unserved[~exact.solved], atol=1e-6)


def test_certificates():
    case = opfnet.load_case("case30_ieee")
    draws = opfnet.Scenarios(pd=np.outer([1, 1.06, 1.5], case.pd))
    solution = opfnet.solve(case, draws, certify=True)
    assert solution.status.tolist() == ["optimal", "infeasible", "infeasible"]
    assert solution.gap[0] == pytest.approx(0.1884, abs=2e-4), "PGLib's BASELINE.md"
    relaxed = opfnet.solve(case, draws, method="soc", solver="clarabel")
    assert solution.summary["proved"].tolist() == (relaxed.status == "infeasible").tolist() == [False, False, True]
    np.testing.assert_allclose(solution.bound, relaxed.cost, rtol=1e-5)
    assert "bound" not in opfnet.solve(case).summary and np.isnan(opfnet.solve(case).bound)


@pytest.mark.parametrize("iterations", [0, 1, 3, 6, 9])
def test_a_bound_from_an_unfinished_solve_is_still_a_bound(iterations):
    case = opfnet.load_case("case30_as__api").edit("branches", [1, 5, 9], limits_current=True)
    batch = make_batch(case, opfnet.sample(case, 8, p=0.02, seed=5))
    full, short = (on_kernel.KernelSolve(case, batch, Answers.blank(network_of(case), 8), "soc", 1) for _ in range(2))
    full.attempt(np.arange(8), full.cold, on_kernel.COLD)
    short.attempt(np.arange(8), short.cold, on_kernel.COLD._replace(max_iterations=iterations))
    rough = dual_bound(case, batch, short.found, case.built(on_kernel._cuts), True)
    assert np.isfinite(rough).all() and (rough <= full.answers.cost * (1 + 1e-5)).all()


def test_the_kernel_needs_no_cvxpy_and_the_command_has_the_options():
    words = "solve", "case30_ieee", "--method", "qcac", "--rounds", "auto", "--certify"
    program = "import atexit, sys; atexit.register(lambda: print('cvxpy' in sys.modules))"
    program += f"; from opfnet.cli import main; main({list(words)})"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "8208.5" in printed and "18.8" in printed and printed.split()[-1] == "False"
