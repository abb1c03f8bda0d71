import numpy as np
import pandas as pd
import pytest

import opfnet

CASE = opfnet.load_case("case14_ieee")
LOADED = CASE.pd != 0


def test_uniform_factors_are_independent_bounded_and_seeded():
    draws = opfnet.sample(CASE, 2000, p=0.4, q=0.15, seed=1)
    p, q = draws.pd[:, LOADED] / CASE.pd[LOADED], draws.qd[:, LOADED] / CASE.qd[LOADED]
    assert 0.6 <= p.min() < 0.61 and 1.39 < p.max() <= 1.4
    assert 0.85 <= q.min() < 0.86 and 1.14 < q.max() <= 1.15
    assert abs(np.corrcoef(np.c_[p, q].T) - np.eye(22)).max() < 0.1
    np.testing.assert_array_equal(opfnet.sample(CASE, 5, seed=1).qd, draws.qd[:5])
    assert not np.array_equal(opfnet.sample(CASE, 5, seed=2).pd, draws.pd[:5])


def test_other_samplers():
    draws = opfnet.sample(CASE, 2000, p=0.1, q=None, distribution="normal")
    factors = draws.pd[:, LOADED] / CASE.pd[LOADED]
    assert factors.std() == pytest.approx(0.1, rel=0.03)
    np.testing.assert_allclose(draws.qd[:, LOADED] / CASE.qd[LOADED], factors)
    draws = opfnet.sample(CASE, 2000, p=0.02, common=0.3, branch_outages=0.25, generator_outages=1)
    assert np.corrcoef(draws.pd[:, LOADED].T).min() > 0.98
    assert (~draws.branch_on).sum(axis=1).mean() == pytest.approx(0.25, abs=0.03)
    assert ((~draws.generator_on).sum(axis=1) == 1).all()


def test_a_frame_is_matched_by_its_labels_and_keeps_the_power_factor():
    frame = pd.DataFrame({14: [10.0, 20.0], 2: [30.0, 5.0]}, index=["night", "day"])
    buses = opfnet.solve(CASE, opfnet.Scenarios(pd=frame)).buses
    assert buses.loc[("day", 14), "pd"] == 20 and buses.loc[("night", 2), "pd"] == 30
    assert buses.loc[("day", 3), "pd"] == CASE.pd[2]
    assert buses.loc[("day", 14), "qd"] == pytest.approx(20 * CASE.qd[13] / CASE.pd[13])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "at least one of"),
        ({"pd": np.ones((2, 13))}, "14 columns"),
        ({"pd": np.ones((2, 14)), "qd": np.ones((3, 14))}, "same number of rows"),
        ({"pd": np.full((2, 14), np.nan)}, "finite"),
        ({"pd": [["a"] * 14]}, "real numbers"),
        ({"pd": np.ones((0, 14))}, "at least one row"),
        ({"pd": pd.DataFrame({99: [1.0]})}, "unknown '99'"),
        ({"pg_max": -np.ones((1, 5))}, "generator 1: expected pg_min"),
        ({"branch_on": np.full((1, 20), 0.5)}, "True or False"),
    ],
)
def test_bad_scenarios_are_named(given, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.solve(CASE, opfnet.Scenarios(**given))


@pytest.mark.parametrize("options", [{"n": 0}, {"n": 10**12}, {"n": 3, "p": 40}, {"n": 3, "seed": -1}, {"n": 2.5}])
def test_bad_sampling_is_refused(options):
    with pytest.raises(opfnet.InputError, match="expected"):
        opfnet.sample(CASE, **options)


def test_a_series_is_matched_by_its_labels():
    backwards = pd.Series(CASE.pd, CASE.buses.id)[::-1]
    assert opfnet.solve(CASE, opfnet.Scenarios(pd=backwards)).cost[0] == pytest.approx(opfnet.solve(CASE).cost)


def test_a_solution_keeps_its_scenarios_when_the_arrays_are_reused():
    draws = opfnet.sample(CASE, 3)
    solution, demand = opfnet.solve(CASE, draws), draws.pd.sum()
    draws.pd[:] = 0
    assert solution.buses["pd"].sum() == pytest.approx(demand)


def test_choosing_no_scenario_gives_empty_tables():
    solution = opfnet.solve(CASE, opfnet.sample(CASE, 3, generator_outages=0.1))
    none = solution[solution.status == "failed"]
    assert none.pg.shape == (0, 5)
    assert all(table.empty for table in (none.summary, none.buses, none.generators, none.branches, none.binding))
