"""The choice of running units, against enumeration of all schedules with an AC solve for each set of units."""

from dataclasses import replace
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.discrete import commitment
from opfnet.grid.batch import make_batch
from opfnet.grid.tables import Branches, Buses, Generators
from opfnet.studies.commitment.flows import Flows

FOLDER = Path(__file__).parents[2] / "cases" / "two_areas"
EXACT = {"gap": 0.0, "time_limit": 600}


def grid(x=0.02, rating=np.inf, **columns):
    """A large cheap unit at bus 1, and two dearer ones with all demand at bus 2."""
    units = {
        "name": ["coal", "gas", "oil"],
        "pg_min": [60, 20, 5],
        "pg_max": [200, 90, 50],
        "cost": [[500, 20, 0], [300, 35, 0], [100, 70, 0]],
        "start_cost": [2000, 400, 30],
        "qg_min": -100,
        "qg_max": 100,
    }
    return opfnet.Case(
        name="pair",
        base_mva=100,
        buses=Buses(id=[1, 2], pd=[0, 100], qd=[0, 30], vm_min=0.95, vm_max=1.05, is_reference=[True, False]),
        generators=Generators(id=[1, 2, 3], bus=[0, 1, 1], **units | columns),
        branches=Branches(id=[1], bus_from=0, bus_to=1, r=0.004, x=x, rating_from=rating, rating_to=rating),
    )


def loads(demand, **others):
    return opfnet.Scenarios(pd=np.outer(demand, [0, 1]), **others)


def cheapest_by_enumeration(case, demand, hours):
    units, sets, n = case.generators, np.array(list(product([False, True], repeat=3))), len(demand)
    every = opfnet.solve(case, loads(np.repeat(demand, 8), generator_on=np.tile(sets, (n, 1))))
    running = np.nan_to_num(every.cost, nan=np.inf).reshape(n, 8) * hours[:, None]

    def schedules(g):
        for on in product([0, 1], repeat=n):
            spells = [(state, sum(hours[t] for t in run)) for state, run in groupby(range(n), on.__getitem__)]
            if all(length >= (units.min_down, units.min_up)[state][g] for state, length in spells[1:-1]):
                yield on, sum((units.stop_cost, units.start_cost)[state][g] for state, _ in spells[1:])

    (a, cost_a), (b, cost_b), (c, cost_c) = (map(np.array, zip(*schedules(g), strict=True)) for g in range(3))
    chosen = 4 * a[:, None, None] + 2 * b[:, None] + c
    return (running[np.arange(n), chosen].sum(axis=-1) + cost_a[:, None, None] + cost_b[:, None] + cost_c).min()


@pytest.mark.parametrize("seed", range(8))
def test_the_cost_is_the_least_of_all_schedules(seed):
    random = np.random.default_rng(seed)
    times = {name: random.choice([0, 1, 1.5, 2.2], 3) for name in ("min_up", "min_down")}
    case = grid(rating=random.choice([150, np.inf]), stop_cost=random.uniform(0, 300, 3), **times)
    demand, hours = 10 * random.integers(7, 26, 6) + 3, random.choice([0.5, 1, 2], 6) if seed % 2 else np.ones(6)
    totals = opfnet.time_series(case, loads(demand), hours=hours, commit=EXACT).totals()
    assert (totals["infeasible_hours"], totals["commitment_violations"]) == (0, 0)
    assert totals["cost"] == pytest.approx(cheapest_by_enumeration(case, demand, hours), rel=1e-5)
    assert totals["commitment_gap"] < 1e-5


@pytest.mark.parametrize(
    ("case", "demand", "needed"),
    [
        (grid(x=0.2), [70, 70, 150, 70], "a unit for the voltage"),
        (grid(qg_max=[35, 100, 100]), [70, 70, 150, 70], "a unit for reactive power"),
        (grid(rating=152), [70, 70, 148, 70], "a unit to relieve a rating that only reactive power breaks"),
        (grid(qg_min=[30, -100, -100], pg_min=[60, 40, 25]), [110, 110, 70, 110], "one unit fewer"),
    ],
)
def test_the_ac_network_gets_what_it_needs(case, demand, needed):
    study = opfnet.time_series(case, loads(demand), commit=EXACT)
    assert study.solved, needed
    assert study.periods["ac_corrected"].tolist() == [False, False, True, False]
    assert study.totals()["cost"] == pytest.approx(cheapest_by_enumeration(case, demand, np.ones(4)), rel=1e-5)


def test_minimum_times_ramps_and_outages_hold_across_short_windows():
    case = grid(min_up=[6, 4, 2], min_down=[5, 3.5, 1], ramp=[40, 30, np.inf])
    demand, available = 150 + 50 * np.sin(np.arange(30) / 2), np.ones((30, 3), bool)
    available[22:24, 1] = False
    study = opfnet.time_series(case, loads(demand, generator_on=available), commit={"window": 2, "look_ahead": 3})
    on, pg = study.commitment.on, study.dispatch.to_numpy()
    assert study.solved and len(study.commitment.windows) > 10 and study.totals()["starts"] > 1
    assert not on[~available].any() and np.abs(pg[~on]).max() == 0
    for g in range(3):
        spells = [(state, len(list(run))) for state, run in groupby(on[:, g])]
        assert all(n >= (case.generators.min_up if state else case.generators.min_down)[g] for state, n in spells[1:-1])
    assert (np.abs(np.diff(pg, axis=0)) <= case.generators.ramp + 1e-3).all()


def test_the_check_finds_what_is_broken():
    study = opfnet.time_series(grid(), loads([100, 100, 230, 100]), commit=True)
    stricter = replace(study.commitment, case=grid(min_up=2, ramp=50))
    found = " ".join(stricter.violations(study.dispatch.to_numpy() + np.array([0, 1, 1])))
    for fault in ("period 2: is on for 1 h, not 2", "1 (coal), period 2: ramps", "gives power while it is off"):
        assert fault in found


def test_reserves_need_running_units():
    case = grid().add("reserves", "spinning", generators=[1, 2, 3], requirement=60)
    case = case.add("reserves", "back", generators=[1, 2, 3], requirement=20, direction="down")
    study = opfnet.time_series(case, loads([100, 170, 100]), commit=EXACT)
    assert study.solved and study.periods["units_on"].tolist() == [1, 2, 1]
    assert not study.periods["ac_corrected"].any()
    assert study.totals()["cost"] == pytest.approx(cheapest_by_enumeration(case, [100, 170, 100], np.ones(3)), rel=1e-5)


def test_a_battery_spares_a_start():
    case, hours = grid(start_cost=[2000, 900, 900]), loads([120, 120, 210, 120])
    assert opfnet.time_series(case, hours, commit=True).periods["units_on"].max() == 2
    study = opfnet.time_series(case.add("storage", bus=2, power=30, energy=60, efficiency=0.9), hours, commit=True)
    assert study.solved and study.periods["units_on"].max() == 1


def test_an_hour_that_cannot_be_served_costs_the_others_nothing():
    study = opfnet.time_series(grid(), loads([100, 100, 400, 100, 100]), commit=True)
    assert study.periods["units_on"].tolist() == [1, 1, 3, 1, 1]
    assert (study.periods["status"] == "infeasible").tolist() == [False, False, True, False, False]


def test_an_island_keeps_a_unit_and_rows_may_come_in_any_order():
    times = pd.date_range("2030-01-01", periods=4, freq="h")
    hours = loads([80] * 4, branch_on=[[1], [0], [1], [1]], index=times)
    studies = [opfnet.time_series(grid(min_up=2), rows, commit=EXACT) for rows in (hours, hours[[2, 0, 3, 1]])]
    assert studies[0].solved and studies[0].commitment.on[1].tolist() == [False, True, False]
    assert studies[0].commitment.running.equals(studies[1].commitment.running.sort_index())


def test_must_run_and_bad_options():
    study = opfnet.time_series(grid(), loads([100, 100]), commit={"must_run": ["oil"]})
    assert study.commitment.on.tolist() == [[True, False, True]] * 2
    for commit, message in (({"gaps": 1}, "did you mean gap"), ({"gap": 5}, "from 0 to 1"), ("yes", "expected True")):
        with pytest.raises(opfnet.InputError, match=message):
            opfnet.time_series(grid(), loads([100]), commit=commit)
    with pytest.raises(opfnet.InputError, match="in service, as it is in must_run"):
        opfnet.time_series(grid(in_service=[True, True, False]), loads([100]), commit={"must_run": "oil"})
    with pytest.raises(opfnet.InputError, match="min_up = nan"):
        opfnet.time_series(grid(min_up=np.nan), loads([100]), commit=True)


def test_the_flows_are_those_of_the_dc_method():
    case = opfnet.load_case("case14_ieee").edit("branches", r=0, tap=1).edit("branches", 4, shift=3)
    dc, batch = opfnet.solve(case, method="dc"), make_batch(case).row(0)
    injection = np.bincount(case.generators.bus, dc.pg, case.n_bus) - case.pd
    np.testing.assert_allclose(
        Flows(case, batch.branch_on, batch.reference).of(injection[None])[0], dc.p_from, atol=1e-3
    )


def test_the_folder_runs_as_it_comes():
    case = opfnet.load_case(FOLDER)
    study = opfnet.time_series(case, FOLDER, during="2020-07-07", commit=True)
    totals = study.totals()
    assert study.solved and totals["commitment_violations"] == 0 and totals["commitment_gap"] <= 0.02
    assert totals["cost"] < 0.9 * opfnet.time_series(case, FOLDER, during="2020-07-07").totals()["cost"]
    assert totals["starts"] > 0 and "gap of the commitment" in study.to_html()


def day_of(demand, wind=0):
    def unit(low, high, idle, price, start, on):
        return {
            "must_run": 0, "power_output_minimum": low, "power_output_maximum": high,
            **dict.fromkeys(("ramp_up_limit", "ramp_down_limit", "ramp_startup_limit", "ramp_shutdown_limit"), high),
            "time_up_minimum": 1, "time_down_minimum": 1, "power_output_t0": low * on, "unit_on_t0": on,
            "time_up_t0": on, "time_down_t0": 1 - on, "startup": [{"lag": 1, "cost": start}],
            "piecewise_production": [{"mw": mw, "cost": idle + price * mw} for mw in (low, high)],
        }  # fmt: skip

    units = {"coal": unit(60, 200, 500, 20, 2000, 1), "oil": unit(5, 50, 100, 70, 30, 0)}
    farm = {"farm": {"power_output_minimum": [0] * len(demand), "power_output_maximum": [wind] * len(demand)}}
    content = {"time_periods": len(demand), "demand": demand, "thermal_generators": units, "renewable_generators": farm}
    return commitment.load_instance(content)


def test_a_replanned_day_starts_the_unit_that_the_network_needs():
    day, demand, case = day_of([70, 70, 70]), [70, 150, 70], grid(x=0.2)
    assert commitment.replan(day, demand, start=1).plan.redeclared == ["coal"]
    study = commitment.replan(day, demand, start=1, case=case)
    assert study.solved and study.plan.on[1].tolist() == [False, True, False]
    assert opfnet.solve(case, loads([150], generator_on=[[1, 0, 1]])).solved.all()
    limited = commitment.replan(day, demand, start=1, case=case, limit=0)
    assert not limited.solved and "vm_min of bus 2" in limited.periods.loc[2, "ac_reason"]
    assert "AC dispatch in 1 of the 2" in limited.to_html()
    with pytest.raises(opfnet.InputError, match="unknown 'oil'"):
        commitment.replan(day, demand, case=grid(name=["coal", "gas", "diesel"]))


def test_the_other_units_of_the_case_share_the_renewables():
    study = commitment.replan(day_of([70, 70], wind=40), [70, 150], case=grid(x=0.2))
    assert study.solved and not study.plan.on[1].any()
    assert study.dispatch.pg[1, 1] == pytest.approx(40, abs=1e-3)
