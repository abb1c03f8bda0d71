"""Costs, limits and listed outages among the draws of `sample`."""

import numpy as np
import pytest

import opfnet

CASE = opfnet.load_case("case24_ieee_rts").edit("generators", 3, in_service=False).edit("branches", 2, in_service=False)


def test_a_seed_keeps_its_draws_whatever_else_varies():
    """The figures are those of version 0.3.0."""
    case, options = opfnet.load_case("case14_ieee"), {"common": 0.1, "branch_outages": 1, "generator_outages": 1}
    for more in ({}, {"costs": 0.1, "limits": 0.1, "ratings": 0.1}):
        draws = opfnet.sample(case, 4, seed=7, **options, **more)
        assert (draws.pd[3, 2], draws.qd[3, 2]) == pytest.approx((67.95068092548284, 19.981261622885363), rel=1e-14)
        assert (~draws.branch_on).argmax(axis=1).tolist() == [1, 10, 10, 11]
        assert (~draws.generator_on).argmax(axis=1).tolist() == [2, 4, 0, 2]


def test_costs_limits_and_ratings_have_factors_of_their_own():
    units, draws = CASE.generators, opfnet.sample(CASE, 2000, costs=0.3, limits=0.2, ratings=0.1)
    factors = {
        0.3: draws.cost_linear[:, 8] / units.cost[8, 1],
        0.2: draws.pg_max[:, 8] / units.pg_max[8],
        0.1: draws.rating[:, 8] / CASE.branches.rating_from[8],
    }
    for spread, factor in factors.items():
        assert (factor.min(), factor.max()) == pytest.approx((1 - spread, 1 + spread), abs=2e-3)
    assert abs(np.corrcoef([*factors.values(), draws.qg_max[:, 8], draws.pg_max[:, 9]]) - np.eye(5)).max() < 0.1
    np.testing.assert_allclose(draws.cost_quadratic[:, 8], units.cost[8, 2] * factors[0.3])
    np.testing.assert_array_equal(opfnet.sample(CASE, 3, costs=0.3).cost_linear, draws.cost_linear[:3])


def test_wide_limits_never_cross_and_leave_idle_units_alone():
    draws = opfnet.sample(CASE, 40, p=0.05, limits=1, ratings=0.1, generator_outages=0.5)
    assert (draws.pg_max >= CASE.generators.pg_min).all() and (draws.pg_max[:, 2] == CASE.generators.pg_max[2]).all()
    assert opfnet.solve(CASE, draws).solved.any()


def test_outages_come_from_the_list():
    draws = opfnet.sample(
        CASE.edit("generators", 9, name="Alder"), 400, branches=[7, 4], generators="alder", generator_outages=0.25
    )
    assert np.flatnonzero((~draws.branch_on).any(axis=0)).tolist() == [1, 3, 6]
    assert ((~draws.branch_on).sum(axis=1) == 2).all()
    assert np.flatnonzero((~draws.generator_on).any(axis=0)).tolist() == [2, 8]
    assert (~draws.generator_on[:, 8]).mean() == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"branches": [99]}, "branches: .* unknown '99'"),
        ({"branches": []}, "at least one"),
        ({"branches": [2]}, "in service, got branch 2"),
        ({"branches": [4], "branch_outages": 0}, "above 0"),
        ({"generator_outages": [1, 2]}, "belongs in generators="),
        ({"costs": 20}, "from 0 to 1"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.sample(CASE, 2, **options)


def test_what_cannot_vary_is_refused(root):
    with pytest.raises(opfnet.InputError, match="piecewise"):
        opfnet.sample(opfnet.load_case(root / "cases/oddities/piecewise_cost.m"), 2, costs=0.1)
    with pytest.raises(opfnet.InputError, match="minimises none"):
        opfnet.sample(opfnet.load_case(CASE, objective="losses"), 2, costs=0.1)
    with pytest.raises(opfnet.InputError, match="has none"):
        opfnet.sample(CASE.edit("branches", rating_from=np.inf, rating_to=np.inf), 2, ratings=0.1)
