"""Linked periods against an independent Ipopt model, and against the laws that their answers must keep."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from periods_peer import mismatch, optimum

import opfnet
from opfnet.cli import main
from opfnet.methods.linked import solver, window


@pytest.fixture(scope="module")
def small(root):
    return opfnet.load_case(root / "cases/three_bus.m")


@pytest.fixture(scope="module")
def battery(small):
    return small.add("storage", "B", bus=30, power=30, energy=70, efficiency=0.9)


def daily(case, n, swing=0.3, seed=0):
    level = 0.75 + swing * np.sin(2 * np.pi * np.arange(n) / min(n, 24))
    return level[:, None] * opfnet.sample(case, n, p=0.05, seed=seed).pd


def run(case, pd_, **options):
    return opfnet.time_series(case, pd_ if isinstance(pd_, opfnet.Scenarios) else opfnet.Scenarios(pd=pd_), **options)


def assert_lawful(study):
    """Energy, ramps and, in the periods that are served, the AC equations."""
    case, stores, hours, solution = study.case, study.case.storage, study.hours[:, None], study.solution
    charge, discharge, stored = (table.to_numpy() for table in (study.charge, study.discharge, study.stored))
    start = np.where(np.isnan(stores.energy_start), stores.energy / 2, stores.energy_start)
    gains = hours * (charge * stores.efficiency - discharge / stores.efficiency)
    np.testing.assert_allclose(np.diff(stored, axis=0, prepend=start[None]), gains, atol=3e-4 * hours.max())
    assert (stored > stores.energy_min - 1e-3).all() and (stored < stores.energy + 1e-3).all()
    assert (stored[-1] > start - 1e-3).all() and (np.maximum(charge, discharge) < stores.power + 1e-3).all()
    on = np.ones(solution.pg.shape, bool) if study.scenarios.generator_on is None else study.scenarios.generator_on
    assert ((abs(np.diff(solution.pg, axis=0)) < case.generators.ramp * hours[:-1] + 1e-3) | ~(on[1:] & on[:-1])).all()
    place = np.eye(case.n_bus)[stores.bus] * (stores.generator < 0)[:, None]
    pd_ = study.scenarios.pd
    demand = pd_ + (charge - discharge) @ place
    reactive = case.qd * pd_ / np.where(case.pd == 0, 1, case.pd) - study.storage_q.to_numpy() @ place
    assert mismatch(case, solution.voltage, solution.pg, solution.qg, demand, reactive)[solution.solved].max() < 1e-3


@pytest.mark.parametrize(("seed", "method"), [(0, "ac"), (1, "ac"), (2, "ac"), (0, "ipopt")])
def test_cost_and_prices_are_those_of_an_independent_model(seed, method):
    random, case = np.random.default_rng(seed), opfnet.load_case("case14_ieee")
    case = case.edit("generators", 1, pg_max=190).edit("generators", 2, pg_max=150)
    case = case.edit("generators", [1, 2], ramp=random.uniform(25, 45, 2)).add(
        "storage", bus=random.choice(np.arange(2, 15), 5), power=random.uniform(2, 8, 5), energy=[8, 9, 20, 12, 16],
        efficiency=random.uniform(0.85, 0.98, 5), energy_min=1, energy_start=[2, 3, np.nan, 5, 8], qg_min=-2, qg_max=3,
    )  # fmt: skip
    loads, hours = daily(case, 8, 0.2, seed), random.choice([0.75, 1, 2], 8)
    study, (cost, price) = run(case, loads, hours=hours, method=method), optimum(case, loads, hours)
    assert study.totals()["cost"] == pytest.approx(cost, rel=2e-6) and study.links == ["storage", "ramps"]
    np.testing.assert_allclose(study.prices, np.abs(price), rtol=2e-3)
    assert (
        set(study.solution.engine) == {"block" if method == "ac" else "ipopt"} and study.storage_q.abs().max().max() > 1
    )
    assert_lawful(study)


def test_the_saving_is_what_the_cost_falls_by_and_at_least_the_earnings(small, battery):
    loads = daily(small, 8)
    study = run(battery.edit("generators", 1, ramp=20), loads, saving=True)
    totals, without = study.totals(), optimum(small.edit("generators", 1, ramp=20), loads)[0]
    assert totals["storage_saving"] == pytest.approx(without - totals["cost"], rel=1e-3)
    earned = ((study.discharge - study.charge)["B"] * study.prices[30]).sum()
    assert 0 < totals["storage.B.earnings"] == pytest.approx(earned) and earned < totals["storage_saving"]
    assert "saved by storage" in repr(study)


def test_ramp_rows_that_are_added_in_rounds_give_the_optimum_with_all(monkeypatch):
    case = opfnet.load_case("case118_ieee")
    case, loads = case.edit("generators", ramp=0.1 * case.generators.pg_max), daily(case, 12, 0.1)
    whole = run(case, loads)
    monkeypatch.setattr(window, "FEW", 0)
    lazy = run(case, loads)
    assert lazy.totals()["cost"] == pytest.approx(whole.totals()["cost"], rel=2e-6)
    assert lazy.totals()["cost"] > run(case, loads, linked=False).totals()["cost"] + 20
    assert_lawful(lazy)


def test_at_negative_prices_a_store_does_one_thing_at_a_time_and_the_best(small):
    case = small.edit("generators", 1, cost=[0, -30, 0.001]).edit("branches", rating_from=500, rating_to=500)
    case, loads = case.add("storage", bus=30, power=20, energy=25, efficiency=0.8), daily(small, 4, 0.1)
    best = min(optimum(case, loads, charges=np.c_[list(modes)])[0] for modes in product([True, False], repeat=4))
    study = run(case, loads)
    # With a negative cost the voltages have several optima, of which Ipopt may find a dearer one than we do.
    assert optimum(case, loads)[0] < best - 10 and study.totals()["cost"] <= best + 1e-5 * abs(best)
    assert (study.charge.to_numpy() * study.discharge.to_numpy()).max() < 1e-2
    assert_lawful(study)


def test_where_losses_pay_the_local_optima_are_as_good_as_those_apart():
    case = opfnet.load_case("case118_ieee")
    case = case.add(
        "generators", bus=[59, 80, 90, 12, 49], pg_min=0, pg_max=900, qg_min=-200, qg_max=200, cost=[0, -20, 0]
    )
    loads = 0.6 * opfnet.sample(case, 3, p=0.05, seed=0).pd
    study, apart = run(case.add("storage", bus=59, power=0.1, energy=1), loads), run(case, loads).totals()["cost"]
    # Two searches from many starts differ by up to 1e-3 in an hour. The first optimum found is 6e-3 dearer.
    assert study.totals()["cost"] == pytest.approx(apart, rel=1e-3) and abs(study.saving) < 1e-3 * abs(apart)


def test_free_energy_is_not_wasted_in_the_store(battery):
    case = battery.add("generators", 3, bus=30, pg_min=0, pg_max=300, qg_min=-50, qg_max=50)
    loads, wind = daily(case, 8), np.tile(case.generators.pg_max, (8, 1))
    wind[5:, 2] = 0
    study = run(case, opfnet.Scenarios(pd=loads, pg_max=wind))
    assert study.totals()["cost"] == pytest.approx(optimum(case, loads, pg_max=wind)[0], rel=1e-5)
    assert_lawful(study)


@pytest.mark.parametrize("ramp", [np.inf, 18])
def test_rolling_windows_lose_next_to_nothing_whatever_the_workers(battery, ramp):
    case, loads = battery.edit("generators", 1, ramp=ramp), daily(battery, 400)
    whole, rolled = run(case, loads, window=np.inf), run(case, loads, window=20, workers=2)
    assert abs(rolled.totals()["cost"] - whole.totals()["cost"]) < 0.002 * whole.saving
    assert rolled.saving == pytest.approx(whole.saving, rel=0.003)
    pd.testing.assert_frame_equal(rolled.stored, run(case, loads, window=20, workers=1).stored, check_exact=True)
    blind = run(case, loads[:48], window=2, look_ahead=0)
    assert blind.totals()["cost"] > run(case, loads[:48]).totals()["cost"] + 100
    for study in (rolled, blind):
        assert_lawful(study)


@pytest.mark.parametrize(("ramp", "method"), [(np.inf, "ac"), (40, "ac"), (np.inf, "ipopt")])
def test_one_hour_that_cannot_be_served_leaves_the_others_their_answer(battery, ramp, method):
    case, loads = battery.edit("generators", ramp=ramp), daily(battery, 24, 0.15)
    usual = run(case, loads)
    loads[6] *= 3
    study = run(case, loads, method=method)
    periods = study.periods
    assert periods["status"].tolist() == ["optimal"] * 6 + ["infeasible"] + ["optimal"] * 17
    assert periods["price"].drop(6).between(10, 60).all() and periods["relieves"].any() == (ramp < np.inf)
    assert "MW unserved" in periods["reason"][6] and study.discharge["B"][6] == pytest.approx(30, abs=1e-3)
    assert study.served_by_storage > 20 and np.isfinite(study.totals()["storage_earnings"])
    np.testing.assert_allclose(periods["price"][16:], usual.periods["price"][16:], rtol=0.02)
    assert_lawful(study)


def test_a_high_price_on_the_way_costs_no_served_hour_its_optimum(battery, monkeypatch):
    for name in ("FIRST", "COLD"):
        monkeypatch.setattr(window, name, getattr(window, name)._replace(doubtful_price=0.1))
    loads = daily(battery, 12)
    loads[7] *= 6
    statuses = run(battery, loads).periods["status"].tolist()
    assert statuses == ["optimal"] * 7 + ["infeasible"] + ["optimal"] * 4


def test_a_store_serves_a_peak_until_it_is_empty(small, battery):
    loads = np.outer([0.5, 0.5, 1, 0.5, 0.5, 0.5], small.pd)
    loads[2, 2] = 225
    assert not run(small, loads).solved and run(battery, loads).solved
    loads[2:5] = loads[2]
    short = run(battery.edit("storage", energy=20), loads)
    assert short.stored["B"][1] == pytest.approx(20, abs=1e-2) and short.stored["B"][4] < 1e-2
    assert short.periods["reason"].str.contains("the energy of storage unit B").any()
    assert_lawful(short)


def test_no_hour_sheds_load_to_charge_a_store_for_another(small):
    loads = np.outer([1, 1, 1], small.pd)
    loads[:, 2] = 195, 260, 195
    case = small.add("storage", bus=30, power=50, energy=100, energy_start=0)
    study = run(case, loads, hours=np.array([2, 1, 1]))
    assert study.periods["status"].tolist() == ["optimal", "infeasible", "optimal"] and study.served_by_storage > 3
    assert_lawful(study)


def test_an_hour_with_power_to_spare_does_not_hold_back_its_neighbours(small):
    case = small.edit("generators", pg_min=20, ramp=25)
    study = run(case, np.outer([0.9, 0.9, 0.9, 0.1, 0.9, 0.9], small.pd))
    assert study.periods["status"].tolist() == ["optimal"] * 3 + ["infeasible"] + ["optimal"] * 2
    assert study.totals()["unserved_mwh"] == 0 and study.totals()["surplus_mwh"] > 80
    assert_lawful(study)


def test_a_jump_that_units_cannot_follow_is_blamed_on_their_ramps(small):
    study = run(small.edit("generators", ramp=15), np.outer([0.5, 0.5, 0.5, 0.75, 0.75, 0.75], small.pd))
    assert study.periods["cause"].tolist() == ["", "", "", "ramp", "", ""]
    assert "the ramp of generators 1 and 2" in study.periods["reason"][3] and 10 < study.totals()["unserved_mwh"] < 18
    assert_lawful(study)


def test_a_surplus_goes_into_the_store_where_it_saves_most_hours(small, battery):
    loads = np.outer([1, 1, 0.2, 0.48, 0.2, 0.47, 1, 1], small.pd)
    study, without = (run(case.edit("generators", 1, pg_min=100), loads) for case in (battery, small))
    assert (without.totals()["infeasible_hours"], study.totals()["infeasible_hours"]) == (4, 2)
    assert without.totals()["surplus_mwh"] - study.totals()["surplus_mwh"] > 70
    assert_lawful(study)


def test_an_hour_whose_surplus_a_store_takes_gets_the_last_resorts(battery, monkeypatch):
    class Stalling(solver.Attempts):
        def decide(self, start):
            left = super().decide(start)
            return left if self.batch.n == len(loads) else np.arange(self.batch.n)

    case, loads = battery.edit("generators", 1, pg_min=100), np.outer([1, 1, 0.2, 0.48, 0.2, 0.47, 1, 1], battery.pd)
    usual = run(case, loads).periods["status"].tolist()
    monkeypatch.setattr(solver, "Attempts", Stalling)
    assert run(case, loads).periods["status"].tolist() == usual and "failed" not in usual


def test_a_period_on_which_the_solvers_stall_is_the_only_one_lost(battery, monkeypatch):
    loads, search = daily(battery, 12), solver._Search.run
    loads[7, 2] = 123.0
    monkeypatch.setattr(solver._Search, "run", lambda self: not (self.batch.load == 1.23).any() and search(self))
    study = run(battery.edit("generators", 1, ramp=30), loads)
    assert study.periods["status"].tolist() == ["optimal"] * 7 + ["failed"] + ["optimal"] * 4
    assert study.stored["B"][7] == study.stored["B"][6] and study.stored["B"][11] > 35 - 1e-3


def test_a_generator_that_stands_for_a_store_keeps_its_limits_and_cost(small, battery):
    case = small.add("generators", 3, bus=30, pg_min=-30, pg_max=30, qg_min=0, qg_max=0)
    case, loads = case.add("storage", "B", bus=30, power=30, energy=70, efficiency=0.9, generator=3), daily(small, 8)
    study = run(case, loads)
    assert study.totals()["cost"] == pytest.approx(optimum(battery, loads)[0], rel=2e-6)
    np.testing.assert_allclose(study.dispatch[3], (study.discharge - study.charge)["B"], atol=1e-3)
    assert study.saving == pytest.approx(optimum(small, loads)[0] - study.totals()["cost"], rel=1e-3)
    assert run(case.edit("generators", 3, pg_min=-4), loads).charge["B"].max() == pytest.approx(4, abs=1e-3)
    assert run(case.edit("generators", 3, cost=[0, 0, 100]), loads).discharge["B"].max() < 1
    assert_lawful(study)


def test_a_pandapower_battery_moves_energy_on_a_small_base():
    import pandapower
    import pandapower.networks

    net = pandapower.networks.case33bw()
    net.poly_cost["cp2_eur_per_mw2"] = 5.0
    pandapower.create_storage(net, 17, 0, 1, soc_percent=20, controllable=True, min_p_mw=-0.2, max_p_mw=0.3)
    case = opfnet.load_case(net)
    study = run(case, daily(case, 8, 0.2))
    assert study.solved and study.saving > 0 and study.discharge.max().item() == pytest.approx(0.2, abs=1e-4)
    assert_lawful(study)


def test_outages_limits_and_rows_of_the_case_hold_in_each_period(battery):
    case = battery.edit("generators", 2, ramp=15).add("interfaces", "out", branches=[1, 2], p_max=120)
    on, rating, branch_on = np.ones((8, 2), bool), np.tile([120.0, 100, 120], (8, 1)), np.ones((8, 3), bool)
    on[6, 1], rating[1, 1], branch_on[5, 0] = False, 60, False
    study = run(case, opfnet.Scenarios(pd=daily(case, 8), generator_on=on, rating=rating, branch_on=branch_on))
    solution = study.solution
    assert study.solved and solution.interface_p.max() == pytest.approx(120, abs=1e-3)
    assert np.hypot(solution.p_from, solution.q_from)[1, 1] == pytest.approx(60, abs=0.5)
    assert solution.pg[6, 1] == solution.p_from[5, 0] == 0 and study.totals()["ramp_breaks"] == 0


@pytest.mark.parametrize("feature", ["reserves", "soft", "taps", "steps"])
def test_with_a_store_of_no_size_each_period_has_its_own_optimum(feature):
    case, options = opfnet.load_case("case14_ieee").edit("generators", 2, pg_max=150), {}
    if feature == "reserves":
        case = case.edit("generators", 2, reserve_up_max=20).add("reserves", requirement=180)
    elif feature == "soft":
        case = case.edit("branches", 1, rating_from=100, rating_to=100, overload_penalty=3)
    else:
        case = case.edit("branches", [8, 9, 10], tap_min=0.9, tap_max=1.1, tap_step=0.05 * (feature == "steps"))
        case, options = case.add("shunts", bus=14, mvar=4, steps=3), {"controls": ["taps", "shunts"]}
        options["continuous"] = feature == "taps"
    loads, hours = opfnet.Scenarios(pd=daily(case, 4, 0.1)), np.array([1, 2, 0.5, 1])
    study = run(case.add("storage", bus=9, power=1e-4, energy=1e-3), loads, hours=hours, **options)
    apart = opfnet.solve(case, loads, **options)
    assert study.links == ["storage"]
    np.testing.assert_allclose(study.periods["cost"], apart.cost, rtol=1e-5)
    np.testing.assert_allclose(study.prices, apart.price, rtol=2e-3)
    np.testing.assert_allclose(study.solution.tap[:, 9], apart.tap[:, 9], atol=5e-3)


def test_rows_follow_their_timestamps_and_limits_outrank_ramps(battery):
    times = pd.date_range("2026-01-01", periods=8, freq="30min")
    loads = pd.DataFrame(daily(battery, 8), times, battery.buses.id)
    case = battery.edit("generators", 2, ramp=30)
    ordered, shuffled = (opfnet.time_series(case, rows) for rows in (loads, loads.iloc[[3, 0, 7, 1, 2, 6, 5, 4]]))
    assert ordered.totals()["cost"] == pytest.approx(optimum(case, loads.to_numpy(), np.full(8, 0.5))[0], rel=2e-6)
    pd.testing.assert_frame_equal(shuffled.stored.sort_index(), ordered.stored, check_freq=False)
    floor, top = (
        pd.DataFrame({2: [before] * 4 + [after] * 4}, times) for before, after in ((60.0, 0.0), (150.0, 20.0))
    )
    forced = opfnet.time_series(case, opfnet.Scenarios(pd=loads, pg_min=floor, pg_max=top))
    assert forced.solved and forced.generators["ramp_breaks"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"method": "dc"}, "method 'dc' cannot keep to the storage of three_bus.*linked=False"),
        ({}, {"certify": True}, "certify: it cannot be used"),
        ({}, {"window": 0}, "window: expected a number"),
        ({}, {"look_ahead": -1}, "look_ahead: expected a number"),
        ({}, {"window": 5, "linked": False}, "expected neither"),
        ({}, {"hours": 30}, "hours: expected the lengths of the periods"),
        ({"energy": np.nan}, {}, "storage unit B.*a finite energy"),
        ({"energy_start": 71}, {}, "storage unit B.*a start within its range"),
    ],
)
def test_what_cannot_be_linked_is_refused_by_name(battery, columns, options, message):
    loads = pd.DataFrame({30: [100.0, 120.0]}, pd.date_range("2026-01-01", periods=2, freq="h"))
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.time_series(battery.edit("storage", **columns) if columns else battery, loads, **options)


def test_the_command_commits_and_its_tables_add_up(root, tmp_path, capsys):
    folder = str(root / "cases/two_areas")
    with pytest.raises(SystemExit, match="0"):
        main(["timeseries", folder, "--loads", folder, "--commit", "--out", str(tmp_path), "--json"])
    totals = json.loads(capsys.readouterr().out)
    names = "periods", "areas", "fuels", "storage", "stored", "commitment"
    periods, areas, fuels, storage, stored, _ = (pd.read_csv(tmp_path / f"{name}.csv", index_col=0) for name in names)
    assert areas["cost"].sum() == pytest.approx(totals["cost"]) == fuels["cost"].sum()
    left = (areas["generation_mwh"] + areas["storage_mwh"] - areas["load_mwh"]).sum()
    assert left == pytest.approx(totals["losses_mwh"], abs=0.05) and totals["commitment_violations"] == 0
    assert totals[f"fuel.{fuels.index[0]}.energy_mwh"] == pytest.approx(fuels["energy_mwh"].iloc[0])
    assert totals["storage_earnings"] == pytest.approx(storage["earnings"].sum()) and "storage_saving" in totals
    np.testing.assert_allclose(stored.sum(axis=1), periods["stored"])
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("Dispatch by fuel", "Earnings, $", "By area", "saved by storage"))


def test_a_store_that_rests_at_a_limit_costs_no_period_its_optimum():
    case = opfnet.load_case("case30_as")
    case = case.add("storage", bus=[2, 10, 13], power=[2, 30, 12], energy=[4, 120, 48], efficiency=[0.95, 0.8, 0.95])
    for levels in ([0.83, 0.87, 0.97, 0.78, 0.88, 0.81], [0.98, 0.79, 0.78, 0.77, 0.94, 0.77]):
        loads, hours = np.outer(levels, case.pd), [0.5, 1, 0.25, 0.5, 0.25, 0.5]
        study = opfnet.time_series(case, loads, hours=hours, window=2, look_ahead=0)
        assert (study.periods["status"] == "optimal").all()
