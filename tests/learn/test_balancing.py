"""The power-flow steps after a prediction, judged by the checker and by exact optima."""

import numpy as np
import pytest

import opfnet
from opfnet.grid.batch import make_batch
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.learn.balancing import balance
from opfnet.learn.model import SHIPPED
from opfnet.nn.per_unit import STATE


def test_a_model_that_never_saw_an_outage_predicts_single_ones():
    model = opfnet.load_model("case118_ieee")
    exact = opfnet.generate(model.case, 150, branch_outages=1, split="test").solution
    models = model, model.balanced("none")
    guess, bare = (opfnet.solve(model.case, exact.scenarios, method="nn", model=each) for each in models)
    assert np.median(guess.violation) < 0.01 and np.median(bare.violation) > 0.2
    assert np.median(abs(guess.cost / exact.cost - 1)) < 3e-4 and guess.extrapolating.all()
    np.testing.assert_equal(model.as_start.predict(exact.scenarios), models[1].predict(exact.scenarios))


def test_only_the_chosen_scenarios_are_balanced_and_the_choice_is_saved(model14, tmp_path):
    on, running = np.ones((3, 20), bool), np.ones((3, 5), bool)
    on[1, 6] = running[2, 3] = False
    draws = opfnet.Scenarios(branch_on=on, generator_on=running)
    bare = model14.balanced("none").predict(draws).va
    every = opfnet.load_model(model14.balanced("all").save(tmp_path / "m"))
    assert (model14.predict(draws).va != bare).any(axis=1).tolist() == [False, True, True]
    assert (every.predict(draws).va != bare).any(axis=1).all() and every.rivals["linear"].balance == "all"
    assert opfnet.load_model(SHIPPED / "case14_ieee.safetensors").balance == "none"


@pytest.mark.parametrize(
    "name",
    ["dc_line", "isolated_bus_with_generator", "parallel_reversed", "phase_shifter", "piecewise_cost", "shunts",
     "two_islands", "infinite_limits", "reference_angle_30"],
)  # fmt: skip
def test_steps_restore_the_balances_of_odd_grids_within_the_units_limits(root, name):
    case, random = opfnet.load_case(root / f"cases/oddities/{name}.m"), np.random.default_rng(0)
    case = case.edit("buses", case.buses.id[1], pd_current=3, qd_current=1)
    exact = opfnet.generate(case, 20, p=0.05, branch_outages=0.7).solution
    batch, point = make_batch(case, exact.scenarios), exact.answers.point
    state = {name: getattr(point, name) + random.normal(0, 0.003, point.va.shape) for name in ("va", "vm")}
    point = point._replace(**state, injection=point.injection.copy())

    def imbalance():
        moved = opfnet.Solution(case, exact.scenarios, "ac", exact.answers._replace(point=point))
        broken = opfnet.nn.Violations(case)(exact.scenarios.given(), **{name: getattr(moved, name) for name in STATE})
        return broken["p_balance"].maximum(broken["q_balance"]).amax(dim=1) / case.base_mva

    assert imbalance().median() > 0.02
    balance(case, batch, point[:3], np.arange(20), steps=6)
    assert imbalance().median() < 1e-3
    assert ((batch.lower <= point.injection) & (point.injection <= batch.upper)).all()


def test_a_hopeless_scenario_keeps_a_finite_prediction(model14):
    case, random = model14.case, np.random.default_rng(1)
    draws = opfnet.Scenarios(pd=np.tile(8 * case.pd, (30, 1)), branch_on=random.random((30, 20)) > 0.4)
    batch = make_batch(case, draws)
    assert np.isfinite(check(network_of(case), batch, model14.predict(draws)).violation).all()
