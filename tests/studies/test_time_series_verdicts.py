"""A time series says no more than it has checked, and holds no more than it returns."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.cli import main
from opfnet.grid.answers import Status
from opfnet.studies import tally
from opfnet.studies import time_series as module

TIMES = pd.date_range("2026-03-01", periods=4, freq="h")
LOADS = pd.DataFrame({30: [40.0, 60.0, 170.0, 300.0]}, TIMES)


@pytest.fixture(scope="module")
def case(root):
    return opfnet.load_case(root / "cases/three_bus.m")


@pytest.fixture(scope="module")
def battery(case):
    """Unit 3 stands for a store of 10 MWh."""
    case = case.add("generators", 3, bus=30, pg_min=-50, pg_max=50, qg_min=0, qg_max=0)
    return case.add("storage", "B1", name="Depot", bus=30, power=50, energy=10, generator=3)


def test_a_store_whose_generator_contradicts_it_is_refused_by_name(battery):
    for refused in (battery.edit("generators", 3, pg_min=50), battery.edit("storage", "B1", in_service=False)):
        with pytest.raises(opfnet.InputError, match=r"B1 \(Depot\).*case.edit\(\"generators\", 3, in_service=False"):
            opfnet.time_series(refused, LOADS)


def test_a_store_that_is_off_idle_or_scheduled_may_stay(case, battery):
    cost = opfnet.time_series(case, LOADS).totals()["cost"]
    for harmless in (
        battery.edit("generators", 3, in_service=False),
        battery.edit("generators", 3, pg_min=0, pg_max=0),
    ):
        assert opfnet.time_series(harmless, LOADS).totals()["cost"] == pytest.approx(cost, rel=1e-5)
    plan = pd.DataFrame({3: [-5.0, -5.0, 5.0, 5.0]}, TIMES)
    study = opfnet.time_series(battery, opfnet.Scenarios(pd=LOADS, pg_min=plan, pg_max=plan))
    np.testing.assert_allclose(study.dispatch[3], plan[3], atol=1e-6)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [1, 2, 0]])
def test_broken_ramps_are_counted_in_the_order_of_time(case, order):
    loads = LOADS[:3].set_axis(pd.date_range("2026-03-01", periods=3, freq="30min"))
    moves = np.abs(np.diff(opfnet.solve(case, opfnet.Scenarios(pd=loads), method="ipopt").pg[:, 0]))
    assert moves[0] < 25 < moves[1]
    study = opfnet.time_series(case.edit("generators", 1, ramp=50), loads.iloc[order], hours=0.5, linked=False)
    assert study.totals()["ramp_breaks"] == 1 and study.generators["ramp_breaks"].tolist() == [1, 0]
    np.testing.assert_allclose(study.periods["ramp_excess"].sort_index(), [0, 0, moves[1] - 25], atol=1e-3)
    assert "breaks its ramp limit" in repr(study)


def test_for_the_least_losses_renewables_are_free_and_nothing_is_in_dollars(root):
    feeder = opfnet.load_case(root / "cases/feeder.m")
    feeder = feeder.add("generators", 9, bus=12, pg_min=0, pg_max=2, qg_min=0, qg_max=0)
    sun = pd.DataFrame({9: [0.0, 0.6, 1.2, 0.6]}, TIMES)
    study = opfnet.time_series(opfnet.load_case(feeder, objective="losses"), availability=sun, per_unit=False)
    priced = feeder.edit("generators", cost=[0, 1, 0]).edit("generators", 9, cost=[0, 0, 0])
    peer = opfnet.solve(priced, opfnet.Scenarios(pg_max=sun), method="ipopt")
    np.testing.assert_allclose(study.dispatch, peer.pg, atol=1e-4)
    assert study.totals()["cost"] == pytest.approx(peer.pg[:, 0].sum(), rel=1e-5)
    assert study.totals()["cost_unit"] == "MWh" and "$" not in repr(study) + study.to_html()
    labels = [axes.get_ylabel() + axes.get_xlabel() for picture in study.figures().values() for axes in picture.axes]
    assert "$" not in "".join(labels)


def test_the_headline_shows_power_that_has_nowhere_to_go(case):
    study = opfnet.time_series(case.edit("generators", 1, pg_min=120), LOADS[:3])
    totals, periods = study.totals(), study.periods
    assert totals["unserved_mwh"] == 0 and totals["infeasible_hours"] == 2
    assert totals["surplus_mwh"] == pytest.approx((120 - periods["load"] - periods["losses"])[:2].sum(), abs=1e-3)
    assert "MWh  too much, in 2 h" in repr(study) and "unserved" not in repr(study) and "surplus" in study.figures()
    reactive = opfnet.time_series(case.edit("generators", qg_min=90, qg_max=200), LOADS[:1])
    assert reactive.totals()["surplus_q_mvarh"] > 0 and "MVArh  too much" in repr(reactive)


def test_what_is_unknown_is_not_summed_as_nothing(case):
    solution = opfnet.solve(case, opfnet.Scenarios(pd=LOADS))
    solution.answers.clear(slice(0, 1))
    solution.answers.shed[3] = np.nan
    assert solution.answers.status.tolist() == [Status.FAILED, Status.OPTIMAL, Status.OPTIMAL, Status.INFEASIBLE]
    sums = tally.Tally(case, np.ones(4), False)
    sums.add(tally.digest(np.arange(0), False, solution))
    study = replace(opfnet.time_series(case, LOADS), _tally=sums)
    assert np.isnan(study.totals()["unserved_mwh"]) and study.buses.filter(like="unserved").isna().all(axis=None)
    assert study.periods.iloc[0][["cost", "unserved", "surplus", "congested_branches"]].isna().all()
    assert "unknown  unserved, in 1 h" in repr(study) and "1 h  without a verdict" in repr(study)


@pytest.mark.parametrize("method", ["nn", "dc", "qcac", "soc"])
def test_an_approximation_calls_an_hour_served_only_if_it_can_be(model14, method):
    case = model14.case
    hours = opfnet.Scenarios(pd=np.outer([1.0, 1.1, 1.42, 2.0], case.pd))
    exact = opfnet.solve(case, hours)
    assert opfnet.solve(case, hours, method="ipopt").solved.tolist() == [True, True, False, False]
    study = opfnet.time_series(case, hours, method=method, model=model14 if method == "nn" else None)
    totals = study.totals()
    assert totals["infeasible_hours"] == 2 and not study.solved and (study.periods["reason"][2:] != "").all()
    assert totals["unserved_mwh"] == pytest.approx(exact.unserved.sum(), rel=1e-4)
    assert totals["exact_cost"] == pytest.approx(exact.served_cost.sum(), rel=1e-4)
    assert study.periods["status"][0] in ("approximate", "bound") and study.solution.status[2] == "infeasible"


def test_the_exit_code_follows_the_check(tmp_path):
    case = opfnet.load_case("case14_ieee")
    pd.DataFrame(np.outer([1.0, 1.42], case.pd), TIMES[:2], case.buses.id).to_csv(tmp_path / "loads.csv")
    with pytest.raises(SystemExit, match="1"):
        main(["timeseries", "case14_ieee", "--loads", str(tmp_path / "loads.csv"), "--method", "dc"])


def test_an_hour_that_only_the_approximation_cannot_serve_is_served(case):
    """The DC model has no losses to take up the last of a unit's minimum output."""
    tight, loads = case.edit("generators", 1, pg_min=80.2), LOADS[:2]
    assert opfnet.solve(tight, opfnet.Scenarios(pd=loads), method="dc").status[0] == "infeasible"
    study = opfnet.time_series(tight, loads, method="dc")
    assert study.periods["status"].tolist() == ["optimal", "approximate"] and study.solved


def test_sums_over_chunks_are_those_of_the_whole_solution(monkeypatch):
    case, random = opfnet.load_case("case118_ieee"), np.random.default_rng(0)
    loads, hours = random.uniform(0.8, 1.3, (600, 1)) * case.pd, random.uniform(0.5, 2, 600)
    whole = opfnet.solve(case, opfnet.Scenarios(pd=loads))
    monkeypatch.setattr(module, "KEPT", 0)
    study = opfnet.time_series(case, opfnet.Scenarios(pd=loads), hours=hours)
    loads[:], good = 0, whole.solved
    assert 0 < good.sum() < 600
    np.testing.assert_allclose(study.generators["energy_mwh"], hours @ whole.pg, atol=1e-6)
    np.testing.assert_allclose(study.buses["price_mean"], np.average(whole.price[good], 0, hours[good]))
    np.testing.assert_allclose(study.buses["vm_min"], whole.vm.min(axis=0))
    np.testing.assert_allclose(study.branches["rating_value"], hours[good] @ whole.rating_price[good], atol=1e-6)
    np.testing.assert_array_equal(study.loading, whole.loading)
    np.testing.assert_array_equal(study.solution.qg, whole.qg)


def test_memory_grows_only_by_the_input_and_the_tables(monkeypatch):
    case = opfnet.load_case("case118_ieee")
    monkeypatch.setattr(module, "KEPT", 0)
    monkeypatch.setattr(module, "LARGEST", 1e6)

    def peak(n):
        loads = opfnet.sample(case, n, p=0.02)
        tracemalloc.start()
        study = opfnet.time_series(case, opfnet.Scenarios(pd=loads.pd), workers=1)
        study.tables()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size, study

    (short, _), (long, study) = peak(600), peak(3000)
    assert (long - short) / 2400 < 1.2 * 8 * (2 * case.n_bus + case.n_gen + case.n_branch)
    with pytest.raises(opfnet.InputError, match=r"3,000 periods would take 0.1 GB"):
        _ = study.solution
