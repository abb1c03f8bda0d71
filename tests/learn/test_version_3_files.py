"""The stored file never changes. It holds reserves, an emission cap and a constraint that bind, and varied limits."""

from pathlib import Path

import numpy as np
import pytest

import opfnet

STORED = Path(__file__).parent / "stored"
FIELDS = ("cost", "pg", "price", "reserve_up", "reserve_price", "emission_price", "constraint_price", "rating_price")
OPTIONS = {"p": 0.2, "costs": 0.1, "limits": 0.05, "ratings": 0.1, "branches": [1], "branch_outages": 0.2}


def with_limits(root):
    case = opfnet.load_case(root / "cases/three_bus.m")
    case = case.edit("generators", emission_rate=[0.9, 0.4], reserve_up_cost=[2, 5], reserve_up_max=[60, 200])
    case = case.add("reserves", "spinning", requirement=90).add("emission_caps", "co2", limit=145)
    return case.add("constraints", "export", pg={1: 1, 2: -0.5}, upper=105)


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_data_set_keeps_all_limits_and_their_prices(root, is_stored):
    case = with_limits(root)
    data = opfnet.load_dataset(STORED / "v3.h5") if is_stored else opfnet.generate(case, 30, **OPTIONS).split(1.0)[0]
    stored, anew = data.solution, opfnet.solve(case, data.scenarios)
    assert len(data) == 30 and (stored.status == "optimal").all() and data.case.difference(case) is None
    assert data.recipe.items() >= OPTIONS.items() and np.ptp(data.scenarios.rating[:, 0]) > 10
    for name in FIELDS:
        assert np.abs(getattr(stored, name)).max() > 1, name
        np.testing.assert_allclose(getattr(stored, name), getattr(anew, name), rtol=1e-3, atol=0.05, err_msg=name)


def test_predictions_hold_the_reserves_that_they_leave_room_for(root):
    data = opfnet.load_dataset(STORED / "v3.h5")
    exact = data.solution
    for names in (("vm", "va", "pg", "qg"), ("vm", "va"), ("vm", "pg")):
        mine = opfnet.evaluate(data.case, data.scenarios, **{name: getattr(exact, name) for name in names})
        np.testing.assert_allclose(mine.cost, exact.cost, rtol=1e-5)
        assert (mine.violation < 1e-5).all()
    short = data.case.edit("reserves", requirement=500)
    state = {name: getattr(exact, name) for name in ("vm", "va", "pg", "qg")}
    assert (opfnet.evaluate(short, data.scenarios, **state).violation > 2).all()


@pytest.mark.parametrize("name", ["v1.h5", "v1_own_scenarios.h5", "v2.h5"])
def test_older_files_split_and_give_tensors(name):
    data = opfnet.load_dataset(STORED / name)
    whole = data.split(1.0)[0]
    np.testing.assert_array_equal(whole.solution.status, data.solution.status)
    np.testing.assert_allclose(whole[:]["pg"], data.solution.pg, rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(whole[:]["qd"], data[:]["qd"])


def test_pglearn_refuses_what_it_cannot_hold(root, tmp_path):
    case = opfnet.load_case(root / "cases/three_bus.m")
    cases = {"reserves": case.add("reserves", requirement=10), "soft": case.edit("branches", overload_penalty=100)}
    cases["emission caps"] = case.edit("generators", emission_rate=1).add("emission_caps", limit=900)
    for feature, other in cases.items():
        with pytest.raises(opfnet.InputError, match=f"no place for the .*{feature}"):
            opfnet.generate(other, 3, p=0.1).to_pglearn(tmp_path / "out")
