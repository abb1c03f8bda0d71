"""Limits that give way at a price, and switched shunts as a control."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import opfnet
from opfnet import InputError, Scenarios
from opfnet.grid.answers import Answers
from opfnet.grid.batch import make_batch
from opfnet.grid.controls import with_controls
from opfnet.grid.network import network_of
from opfnet.methods.ac.solver import solve_exactly


def least(cost, lower, upper):
    return minimize_scalar(cost, bounds=(lower, upper), method="bounded", options={"xatol": 1e-4 * (upper - lower)})


@pytest.mark.parametrize("method", ["ac", "ipopt"])
@pytest.mark.parametrize("limits_current", [False, True])
def test_a_soft_rating_is_the_best_hard_one_at_that_price(method, limits_current):
    hard = opfnet.load_case("case30_ieee").edit("branches", 1, limits_current=limits_current)
    rating = hard.branches.rating_from[0]

    def bought(more):
        return (
            opfnet.solve(hard.edit("branches", 1, rating_from=rating + more, rating_to=rating + more)).cost + 20 * more
        )

    soft, best = opfnet.solve(hard.edit("branches", 1, overload_penalty=20), method=method), least(bought, 0, 100)
    assert soft.status == "optimal" and best.x > 10
    assert soft.cost == pytest.approx(best.fun, 2e-5)
    assert soft.rating_price[0] == pytest.approx(20, 1e-3)


@pytest.mark.parametrize("method", ["ac", "ipopt"])
def test_a_soft_voltage_limit_is_the_best_hard_one_at_that_price(method):
    hard = opfnet.load_case("case14_ieee")
    best = least(lambda more: opfnet.solve(hard.edit("buses", 1, vm_max=1.06 + more)).cost + 100 * more, 0, 0.1)
    soft = opfnet.solve(hard.edit("buses", 1, voltage_penalty=100), method=method)
    assert soft.status == "optimal" and soft.vm[0] > 1.061
    assert soft.cost == pytest.approx(best.fun, 1e-5)
    assert soft.vm_price[0] == pytest.approx(100, 2e-2)


def test_penalties_above_the_shadow_prices_change_nothing():
    hard = opfnet.load_case("case118_ieee__api")
    soft = hard.edit("branches", overload_penalty=5000).edit("buses", voltage_penalty=1e7)
    assert opfnet.solve(soft).cost == pytest.approx(opfnet.solve(hard).cost, 2e-6)


def test_soft_limits_serve_what_hard_ones_cannot_with_taps_outages_and_own_ratings():
    case = opfnet.load_case("case57_ieee")
    case = case.edit("branches", case.branches.id[case.branches.tap != 1], tap_min=0.9, tap_max=1.1)
    hours = opfnet.sample(case, 6, p=0.1, branch_outages=0.7, seed=2)
    hours = Scenarios(**hours.given(), rating=np.tile(0.12 * case.branches.rating_from, (6, 1)))
    soft = case.edit("branches", overload_penalty=300).edit("buses", voltage_penalty=2e4)
    ours, theirs = (opfnet.solve(soft, hours, controls="taps", method=method) for method in ("ac", "ipopt"))
    assert not opfnet.solve(case, hours, controls="taps").solved.any()
    assert set(ours.status) == {"optimal"} and set(ours.engine) == {"block"}
    np.testing.assert_allclose(ours.cost, theirs.cost, 2e-5)


@pytest.mark.parametrize("method", ["soc", "qcac", "dc"])
def test_convex_methods_refuse_soft_limits(method):
    with pytest.raises(InputError, match=f"branch 3.*{method}"):
        opfnet.solve(opfnet.load_case("case14_ieee").edit("branches", 3, overload_penalty=10), method=method)


@pytest.fixture(scope="module")
def banked():
    return opfnet.load_case("case14_ieee").add("shunts", bus=14, mvar=4, steps=5)


def with_bank_at(case, position):
    return case.edit("buses", 14, bs=4 * position)


@pytest.mark.parametrize("method", ["ac", "ipopt"])
def test_a_bank_is_set_where_its_fixed_value_costs_least(banked, method):
    case = with_controls(banked, "shunts")
    answers, best = (
        Answers.blank(network_of(case), 1),
        least(lambda on: opfnet.solve(with_bank_at(banked, on)).cost, 0, 5),
    )
    engine = opfnet.methods.registry.METHODS[method].engine(method, case, 1)
    engine(make_batch(case), answers, None)
    solution = opfnet.Solution(case, None, method, answers)
    assert solution.status == "optimal" and solution.cost < opfnet.solve(banked).cost - 0.1
    assert solution.cost == pytest.approx(best.fun, 2e-6)
    flow = opfnet.power_flow(banked, dispatch=solution)
    np.testing.assert_allclose(flow.vm, solution.vm, atol=1e-5)


def test_each_scenario_holds_its_own_setting(banked):
    case = with_controls(
        banked.edit("branches", 8, tap_min=0.9, tap_max=1.1, shift_min=-5, shift_max=5), ["taps", "shifts", "shunts"]
    )
    held = np.array([[0.95, 0.01, 0], [1.0, -0.02, 3], [0.975, 0.0, 2]])
    batch = make_batch(case, Scenarios(pd=np.tile(case.pd, (3, 1))))._replace(setting_lower=held, setting_upper=held)
    answers = Answers.blank(network_of(case), 3)
    solve_exactly(case, batch, answers, None, opfnet.kernel.entry.lanes_for(3))
    fixed = [with_bank_at(banked, on).edit("branches", 8, tap=tap, shift=np.degrees(shift)) for tap, shift, on in held]
    np.testing.assert_allclose(answers.cost, [opfnet.solve(each).cost for each in fixed], 2e-6)
    np.testing.assert_allclose(answers.point.setting, held, atol=1e-9)
