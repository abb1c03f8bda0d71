"""Exact solves that stop early, and repairs that start next to their answer."""

import numpy as np
import pytest

import opfnet
from opfnet.methods.ac import restarts

API = opfnet.load_case("case118_ieee__api")


@pytest.mark.parametrize("tolerance", [1e-5, 1e-3, 0.1])
@pytest.mark.parametrize("learned", [False, True])
def test_an_early_answer_is_as_feasible_as_asked_and_no_dearer_than_a_thousandth(learned, tolerance):
    draws, model = opfnet.sample(API, 60, p=0.15, seed=1), opfnet.load_model(API.name) if learned else None
    exact, early = opfnet.solve(API, draws, model=model), opfnet.solve(API, draws, model=model, tolerance=tolerance)
    served, rough = exact.solved, early.status == "approximate"
    assert 10 < served.sum() < 50 and rough.any() and (early.solved == served).all()
    assert (early.violation[served] <= tolerance).all() and (early.violation[early.status == "optimal"] <= 1e-6).all()
    assert early.iterations[served].sum() < exact.iterations[served].sum()
    np.testing.assert_allclose(early.cost[served], exact.cost[served], rtol=min(tolerance, 1e-3))
    assert (early.status[~served] == "infeasible").all() and not early.answers.shed[served].any()
    np.testing.assert_array_equal(early.answers.shed[~served], exact.answers.shed[~served])


def test_one_step_from_the_shipped_model_is_mostly_enough():
    model = opfnet.load_model("case118_ieee")
    early = opfnet.solve(model.case, opfnet.sample(model.case, 50, seed=4), model=model, tolerance=1e-3)
    assert early.solved.all() and early.iterations.mean() < 1.3


def test_a_feasible_start_that_is_dear_is_no_answer():
    case = opfnet.load_case("case30_ieee")
    reverse = opfnet.Scenarios(cost_linear=100 - case.generators.cost[None, :, 1])
    dear = opfnet.solve(case, reverse)
    exact = opfnet.solve(case)
    assert (case.generators.cost[:, 1] * dear.pg).sum() > 1.04 * exact.cost
    assert opfnet.solve(case, start=dear, tolerance=0.1).cost == pytest.approx(exact.cost, rel=1e-3)


def test_a_cut_off_load_is_infeasible_at_any_tolerance():
    case = opfnet.load_case("case30_ieee")
    out = opfnet.Scenarios(branch_on=(case.buses.id[case.branches.bus_to] != 26)[None])
    early = opfnet.solve(case, out, tolerance=0.1)
    assert early.status == "infeasible" and early.answers.shed.sum() == pytest.approx(0.035)
    assert not early.answers.point.price.any()


@pytest.mark.parametrize("tolerance", [0, 1e-9, -1, 5, np.nan, "1e-3"])
def test_a_tolerance_that_cannot_be_met_or_means_nothing_is_refused(tolerance):
    with pytest.raises(opfnet.InputError, match="tolerance: expected a number from"):
        opfnet.solve(API, tolerance=tolerance)


def test_a_prediction_that_is_nearly_feasible_is_repaired_by_the_kernel():
    model = opfnet.load_model("case300_ieee")
    draws = opfnet.sample(model.case, 3000, p=0.1, q=None, distribution="normal", seed=0)[[705, 987, 705]]
    rough = opfnet.solve(model.case, draws, method="nn", model=model)
    repaired = opfnet.repair(rough)
    assert (repaired.status == "approximate").all() and (repaired.engine == "block").all()
    assert (repaired.violation <= 1e-6).all() and (np.linalg.norm(repaired.pg - rough.pg, axis=1) < 5).all()


def test_a_repair_gets_more_starts_only_where_it_would_be_infeasible(monkeypatch):
    case, one_round, seen = opfnet.load_case("case39_epri"), restarts._one_round, []

    def watched(attempts, rows, round_):
        seen.extend(attempts.answers.is_infeasible()[rows])
        return one_round(attempts, rows, round_)

    loads, on = np.repeat([0.32, 0.36, 0.4], 10), np.tile(~np.eye(10, dtype=bool), (3, 1))
    light = opfnet.Scenarios(pd=np.outer(loads, case.pd), generator_on=on)
    exact = opfnet.solve(case, light)
    rough = opfnet.solve(case, light[exact.solved], method="dc")
    monkeypatch.setattr(restarts, "_one_round", watched)
    assert opfnet.repair(rough).solved.all()
    assert seen and all(seen)
