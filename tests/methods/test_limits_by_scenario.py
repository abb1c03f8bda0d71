"""Ratings, voltage ranges and interface limits that differ between scenarios."""

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet import InputError, Scenarios
from opfnet.grid.batch import case_of


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case("case30_ieee").add("interfaces", "west", branches=[1, 2], p_max=400)


@pytest.fixture(scope="module")
def hours(case):
    random = np.random.default_rng(3)
    return Scenarios(
        rating=case.branches.rating_from * random.uniform(1.02, 1.4, (5, case.n_branch)),
        vm_max=case.buses.vm_max - random.uniform(-0.02, 0.015, (5, case.n_bus)),
        vm_min=case.buses.vm_min + random.uniform(-0.02, 0.01, (5, case.n_bus)),
        interface_max=[[400], [225], [215], [220], [np.inf]],
    )


@pytest.mark.parametrize("method", ["ac", "ipopt", "soc", "dc", "qcac", "tangent"])
@pytest.mark.parametrize("quantities", [("rating",), ("rating", "vm_min", "vm_max", "interface_max")])
def test_a_scenario_costs_what_its_own_case_does(case, hours, method, quantities):
    if quantities == ("rating",):  # without a row on flows, the convex models run on the kernel
        case = opfnet.load_case("case30_ieee")
    hours = Scenarios(**{name: getattr(hours, name) for name in quantities})
    options = {"method": method, "start": opfnet.solve(case) if method in ("qcac", "tangent") else None}
    together = opfnet.solve(case, hours, **options)
    apart = [opfnet.solve(case_of(case, hours[k]), **options) for k in range(len(hours))]
    assert together.solved.all()
    assert np.ptp(together.cost) > 50
    np.testing.assert_allclose(together.cost, [each.cost for each in apart], 1e-4)
    np.testing.assert_allclose(together.rating_price, [each.rating_price for each in apart], 2e-2, 0.05)


@pytest.mark.parametrize("method", ["ac", "soc", "dc"])
def test_a_scenario_may_limit_an_interface_on_a_side_that_the_case_leaves_open(case, method):
    solution = opfnet.solve(case, Scenarios(interface_min=[[-np.inf]], interface_max=[[np.inf]]), method=method)
    open_ = case.edit("interfaces", p_max=np.inf)
    limit = solution.interface_p[0, 0] - 3
    assert opfnet.solve(open_, Scenarios(interface_max=[[limit]]), method=method).interface_p == pytest.approx(limit)


def test_a_higher_rating_does_not_lift_the_angle_limit():
    case = opfnet.load_case("case30_ieee").edit("branches", 1, angle_max=5.2, angle_min=-30)
    lifted = Scenarios(rating=pd.DataFrame({1: [np.inf], 2: [np.inf]}))
    solution = opfnet.solve(case, lifted)
    assert solution.status[0] == "optimal" and solution.engine[0] == "block"
    assert solution.va[0, 0] - solution.va[0, 1] == pytest.approx(5.2, abs=1e-3)
    assert solution.cost[0] == pytest.approx(opfnet.solve(case, lifted, method="ipopt").cost[0], 1e-5)


def test_a_range_frees_a_voltage_that_the_case_holds_and_holds_one_that_it_leaves_free():
    case = opfnet.load_case("case14_ieee").edit("buses", 1, vm_min=1.03, vm_max=1.03)
    solution = opfnet.solve(
        case, Scenarios(vm_min=pd.DataFrame({1: [1, 1], 8: [0.94, 1.0]}), vm_max=pd.DataFrame({1: 1.06, 8: [1.06, 1]}))
    )
    assert solution.vm[0, 0] == pytest.approx(1.06, abs=1e-3) and solution.vm[1, 7] == pytest.approx(1, abs=1e-9)


def test_ends_of_different_ratings_keep_their_ratio():
    case = opfnet.load_case("case14_ieee").edit("branches", [1, 2], rating_from=[100, np.inf], rating_to=[80, 90])
    branches = case_of(case, Scenarios(rating=pd.DataFrame({1: [120], 2: [45]}))).branches
    assert [*branches.rating_from[:2], *branches.rating_to[:2]] == [150, np.inf, 120, 45]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rating": pd.DataFrame({1: [0]})}, "positive rating"),
        ({"vm_max": pd.DataFrame({1: [105]})}, "p.u."),
        ({"vm_min": pd.DataFrame({4: [1.0, 1.2]})}, "scenario 1, bus 4"),
        ({"interface_min": pd.DataFrame({"west": [500]})}, "interface west"),
    ],
)
def test_limits_that_cannot_be_meant_are_refused(case, given, message):
    with pytest.raises(InputError, match=message):
        opfnet.solve(case, Scenarios(**given))
