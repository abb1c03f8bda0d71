"""Predictions as a Solution. Optima must come back as they are, and errors as they were put in."""

import numpy as np
import pandas as pd
import pytest
import torch

import opfnet
from opfnet.results.violations import by_kind

ODD = ("two_generators_one_bus", "piecewise_cost", "dispatchable_load", "dc_line", "generator_off", "infinite_limits")
ODD += ("isolated_bus_with_generator", "two_islands", "phase_shifter", "capability_curve", "reference_angle_30")


@pytest.fixture(scope="module")
def exact():
    case = opfnet.load_case("case24_ieee_rts").edit("generators", 3, in_service=False)
    case = case.edit("buses", 101 if 101 in case.buses.id else 1, name="Abel").edit("branches", 2, in_service=False)
    draws = opfnet.sample(case, 12, p=0.1, branch_outages=0.5, generator_outages=0.5, costs=0.2, ratings=0.1)
    found = opfnet.solve(case, draws)
    return found[found.solved]


def state(solution, *names):
    return {name: getattr(solution, name).copy() for name in names or ("vm", "va", "pg", "qg")}


def evaluated(exact, *names, **changed):
    return opfnet.evaluate(exact.case, exact.scenarios, **state(exact, *names) | changed)


@pytest.mark.parametrize("names", [(), ("vm", "va"), ("vm", "va", "pg"), ("vm", "va", "qg"), ("vm", "pg")])
def test_an_optimum_comes_back_from_any_part_that_fixes_it(exact, names):
    mine = evaluated(exact, *names)
    assert (mine.status == "approximate").all() and (mine.violation < 1e-4).all() and np.isnan(mine.price).all()
    np.testing.assert_allclose(mine.cost, exact.cost, rtol=1e-6)
    for name in ("va", "p_from", "q_to", "loading"):
        np.testing.assert_allclose(getattr(mine, name), getattr(exact, name), atol=1e-2)


@pytest.mark.parametrize("name", ODD)
def test_odd_cases(root, name):
    case = opfnet.load_case(root / f"cases/oddities/{name}.m")
    exact = opfnet.solve(case)
    voltages = ("vm", "va", "dc_line_q_from", "dc_line_q_to")
    for names in ((*voltages, "pg", "qg"), voltages, ("vm", "pg")):
        mine = opfnet.evaluate(case, **state(exact, *names, "dc_line_p"))
        assert mine.cost == pytest.approx(exact.cost, rel=1e-5) and mine.violation < 1e-4


def test_an_error_shows_in_its_own_kind():
    case = opfnet.load_case("case14_ieee")
    exact = opfnet.solve(case)
    mine = opfnet.evaluate(case, **state(exact) | {"pg": exact.pg + np.r_[7, -3, 0, 0, 0], "va": exact.va + 40})
    kinds = {kind: float(values[0]) for kind, values in by_kind(mine).items() if values[0] > 1e-6}
    assert kinds == pytest.approx({"p_balance": 0.07, "pg": 0.03}, abs=1e-5) and mine.violation == kinds["p_balance"]
    assert mine.cost == pytest.approx(exact.cost + np.dot([7, -3], case.generators.cost[:2, 1]))


@pytest.mark.parametrize("name", ["vm", "va", "pg", "qg"])
def test_the_worst_kind_is_the_checkers_violation(exact, name):
    spread = {"vm": 0.03, "va": 3.0}.get(name, 30.0)
    noise = np.random.default_rng(0).normal(0, spread, getattr(exact, name).shape)
    mine = evaluated(exact, *{"vm", "va", name}, **{name: getattr(exact, name) + noise})
    assert (mine.violation > 0.01).all()
    np.testing.assert_allclose(np.max(list(by_kind(mine).values()), axis=0), mine.violation)


def test_tensors_and_tables(exact):
    tensors = {name: torch.tensor(values, requires_grad=True) * 1 for name, values in state(exact).items()}
    np.testing.assert_allclose(evaluated(exact, **tensors).cost, exact.cost)
    assert evaluated(exact, pg=tensors["pg"].bfloat16()).solved.all()
    vm = pd.DataFrame(exact.vm, columns=["abel", *exact.case.buses.id[1:]]).iloc[::-1, ::-1]
    pg = pd.DataFrame(exact.pg, columns=exact.case.generators.id).drop(columns=3)
    assert (evaluated(exact, vm=vm, pg=pg, va=exact.buses["va"]).violation < 1e-6).all()
    with pytest.raises(opfnet.InputError, match="pg: expected a value for generator 4"):
        evaluated(exact, pg=pg.drop(columns=4))


def test_rows_are_matched_by_their_labels():
    case, hours = opfnet.load_case("case14_ieee"), pd.date_range("2030-01-01", periods=3, freq="h")
    exact = opfnet.solve(case, opfnet.Scenarios(pd=np.outer([0.8, 0.9, 1], case.pd), index=hours))
    pg = pd.DataFrame(exact.pg, hours, case.generators.id)
    np.testing.assert_allclose(evaluated(exact, pg=pg[::-1]).cost, exact.cost)
    with pytest.raises(opfnet.InputError, match="labelled as the scenarios"):
        evaluated(exact, pg=pg.shift(freq="h"))


@pytest.mark.parametrize("names", [(), ("vm", "va"), ("vm", "pg")])
def test_a_row_without_numbers_fails_alone(exact, names):
    vm = exact.vm.copy()
    vm[1], vm[2, 0] = np.nan, np.inf
    mine = evaluated(exact, *names, vm=vm)
    assert np.flatnonzero(mine.status == "failed").tolist() == [1, 2] and np.isnan(mine.cost[1:3]).all()
    assert (opfnet.solve(exact.case, exact.scenarios, start=mine).status == "optimal").all()
    assert opfnet.solve(exact.case, exact.scenarios, start=mine, method="qcac").solved[3:].all()


def test_what_cannot_be_served_is_infeasible():
    case = opfnet.load_case("case14_ieee")
    scenarios = opfnet.Scenarios(pd=np.outer([1, 1, 3], case.pd), branch_on=case.branches.bus_to != [[0], [13], [0]])
    guess = {name: np.tile(values, (3, 1)) for name, values in state(opfnet.solve(case)).items()}
    assert opfnet.evaluate(case, scenarios, **guess).status.tolist() == ["approximate", "infeasible", "approximate"]
    assert opfnet.evaluate(case, scenarios, **guess, verify=True).status[2] == "infeasible"


@pytest.mark.parametrize("prices", [(), ("price",), ("price", "price_q")])
def test_predictions_seed_qcac_and_the_exact_solver(exact, prices):
    noise = np.random.default_rng(0).normal(0, 0.1, exact.va.shape)
    mine = evaluated(exact, "vm", "va", "pg", "qg", *prices, va=exact.va + noise + 50)
    seeded, flat = (
        opfnet.solve(exact.case, exact.scenarios, method="qcac", start=start) for start in (mine, np.ones(24, complex))
    )
    assert np.median(abs(seeded.cost / exact.cost - 1)) < 0.2 * np.median(abs(flat.cost / exact.cost - 1))
    warm = opfnet.solve(exact.case, exact.scenarios, start=mine)
    np.testing.assert_allclose(warm.cost, exact.cost, rtol=1e-5)
    assert warm.iterations.mean() < 1.5 * exact.iterations.mean()


def test_slips_are_named(exact):
    slips = {
        "got radians": {"va": np.radians(exact.va + np.random.default_rng(0).normal(0, 0.2, exact.va.shape))},
        r"pg: expected MW, got p\.u": {"pg": exact.pg / 100},
        r"qg: expected MVAr, got p\.u": {"qg": exact.qg / 100},
        "kV or percent": {"vm": exact.vm * 230},
        "transpose it": {"vm": exact.vm.T},
        "reshape it": {"vm": exact.vm.reshape(-1, 1)},
        "each generator": {"pg": exact.vm},
        r"got \(24,\)": {"va": exact.va[0]},
        "real numbers": {"vm": exact.voltage},
        "did you mean price": {"prices": exact.price},
        "got vm, pg, qg": {"va": None},
    }
    for message, changed in slips.items():
        with pytest.raises(opfnet.InputError, match=message):
            evaluated(exact, **changed)
    with pytest.raises(opfnet.InputError, match="got radians"):
        evaluated(exact, "vm", va=np.radians(exact.va))


@pytest.mark.parametrize("size", [0, 0.01, 1, 30])
def test_a_poor_prediction_is_no_slip(exact, size):
    random = np.random.default_rng(1)
    noise = {name: size * random.normal(size=values.shape) for name, values in state(exact, "va", "pg", "qg").items()}
    assert (evaluated(exact, **noise).violation > 1).all()
