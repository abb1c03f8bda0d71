"""What each bus takes alone, against pandapower's power flow and against scans of every size and period."""

import copy
import json

import numpy as np
import pandapower
import pandapower.networks
import pandas as pd
import pytest

import opfnet
from opfnet.cli import main
from opfnet.studies.hosting import each, search


@pytest.fixture(scope="module")
def feeder(root):
    return opfnet.load_case(root / "cases/feeder.m")


@pytest.fixture(scope="module")
def oberrhein():
    return (net := pandapower.networks.mv_oberrhein()), opfnet.load_case(net)


def alone(case, **options):
    return opfnet.hosting_capacity(case, each=True, progress=False, **options)


def broken_in_runpp(net, bus, mw, q_per_p, band, **options):
    net = copy.deepcopy(net)
    pandapower.create_sgen(net, bus, mw, q_per_p * mw)
    pandapower.runpp(net, numba=False, **options)
    vm = net.res_bus["vm_pu"]
    broken = {("vm_min", str(k)) for k in vm.index[vm < band[0]]} | {("vm_max", str(k)) for k in vm.index[vm > band[1]]}
    for table in ("line", "trafo"):
        loading = net[f"res_{table}"]["loading_percent"]
        broken |= {("rating", f"{table} {k}") for k in loading.index[loading > 100]}
    return broken


def assert_runpp_agrees(net, study, band, q_per_p=0.0, **options):
    for bus, row in study.buses.iterrows():
        below, above = (
            broken_in_runpp(net, int(bus), row["capacity"] + by, q_per_p, band, **options) for by in (-2e-3, 2e-3)
        )
        assert not below and (row["limit"], str(row["element_id"])) in above


@pytest.mark.parametrize(("power_factor", "q_per_p", "limit"), [(0.8, 0.75, "vm_max"), (-0.8, -0.75, "rating")])
def test_a_medium_voltage_grid_agrees_with_runpp(oberrhein, power_factor, q_per_p, limit):
    net, case = oberrhein
    study = alone(case, buses=[1, 147], power_factor=power_factor, vm_max=1.06)
    assert_runpp_agrees(net, study, (0.9, 1.06), q_per_p)
    assert "keep to 0.9 to 1.06 p.u." in repr(study)
    assert study.buses.loc[147, "limit"] == limit and study.buses.loc[1, "name"] == "Bus 1"


def test_a_meshed_grid_with_reactive_limits_agrees_with_runpp():
    net = pandapower.networks.case30()
    net.line["max_i_ka"] *= 1.5
    net.gen["min_q_mvar"] = -2.0
    case, options = (
        opfnet.load_case(net),
        {"buses": [11, 20, 29], "vm_min": 0.9, "vm_max": 1.03, "power_factor": 0.8},
    )
    limited, free = alone(case, **options), alone(case, q_limits=False, **options)
    assert_runpp_agrees(net, limited, (0.9, 1.03), 0.75, enforce_q_lims=True)
    assert_runpp_agrees(net, free, (0.9, 1.03), 0.75)
    assert (limited.capacity - free.capacity).abs().max() > 1


def first_break(case, bus, sizes, q_per_p=0.0, **options):
    """By a power flow at every size."""
    at = case.buses.id == bus
    scan = opfnet.Scenarios(pd=case.pd - np.outer(sizes, at), qd=case.qd - np.outer(q_per_p * sizes, at))
    flows = opfnet.power_flow(case, scan, q_limits=True, **options)
    voltages = ((flows.vm < case.buses.vm_max + 1e-7) & (flows.vm > case.buses.vm_min - 1e-7)).all(axis=1)
    return flows, flows.solved & voltages & (flows.loading.max(axis=1) < 100)


def test_a_voltage_that_rises_past_its_limit_and_falls_back_is_not_missed(feeder):
    case = feeder.replace(branches=feeder.branches.replace(rating_from=np.inf, rating_to=np.inf))
    sizes = np.linspace(0, 30, 1501)
    flows, _ = first_break(case, 7, sizes, -7 / 24)
    peak = flows.vm[flows.solved, 6].max()
    case = case.edit("buses", case.buses.id[1:], vm_min=0.5, vm_max=peak - 1e-3)
    holds = first_break(case, 7, sizes, -7 / 24)[1]
    assert holds[holds.argmin() :].any()
    found = alone(case, buses=7, power_factor=-0.96).buses.loc[7]
    assert found["limit"] == "vm_max" and sizes[holds.argmin() - 1] <= found["capacity"] <= sizes[holds.argmin()]
    found = alone(case, buses=7, power_factor=-0.96, vm_min=0.01, vm_max=1.99).buses.loc[7]
    assert found["limit"] == "voltage collapse" and found["capacity"] == pytest.approx(
        sizes[flows.solved].max(), abs=0.03
    )


def test_units_that_share_give_way_until_all_are_at_their_minimum(root):
    case = opfnet.load_case(root / "cases/three_bus.m")
    case = case.replace(branches=case.branches.replace(rating_from=np.inf, rating_to=np.inf))
    found = alone(case, buses=30, slack="shared", vm_min=0.5, vm_max=1.5).buses.loc[30]
    flow = first_break(case, 30, np.array([found["capacity"]]), slack="shared")[0]
    assert found["limit"] == "pg_min" and flow.pg[0] == pytest.approx(case.generators.pg_min, abs=0.01)


def test_export_interfaces_and_caps_bind_by_name(feeder):
    found = alone(feeder, buses=2, export=0.1).buses.loc[2]
    flow = first_break(feeder, 2, np.array([found["capacity"]]))[0]
    assert found["limit"] == "export" and flow.pg[0, 0] == pytest.approx(-0.1, abs=1e-4)
    found = alone(feeder.add("interfaces", "head", branches=[1], p_min=0.2), buses=2).buses.loc[2]
    flow = first_break(feeder, 2, np.array([found["capacity"]]))[0]
    assert found["element_id"] == "head" and flow.p_from[0, 0] == pytest.approx(0.2, abs=1e-4)
    study = alone(
        feeder, cap={4: 0.05, 7: 0, 12: 1e3, 1: 5}, scenario=opfnet.Scenarios(pd=np.outer([1, 0.5], feeder.pd))
    )
    assert study.capacity[[4, 7, 1]].tolist() == [0.05, 0, 5] and study.buses["period"].tolist() == [
        pd.NA,
        pd.NA,
        1,
        pd.NA,
    ]
    assert alone(feeder, buses=1).buses.loc[1, ["capacity", "limit"]].tolist() == [np.inf, "none"]


@pytest.mark.parametrize("seed", range(3))
def test_the_shortlist_finds_the_worst_of_all_periods(feeder, monkeypatch, seed):
    random, n = np.random.default_rng(seed), 300
    factors = random.uniform(0.2, 1, (n, 1)) * random.uniform(0.3, 1.3, (2, n, feeder.n_bus))
    hours = opfnet.Scenarios(
        pd=factors[0] * feeder.pd, qd=factors[1] * feeder.qd, index=pd.date_range("2026", periods=n, freq="h")
    )
    options, solved, with_unit = {"power_factor": (1, -0.9, 0.9)[seed], "workers": 2}, [], search.Periods.with_unit
    monkeypatch.setattr(each, "CELLS", 200 * 6 * feeder.n_bus)
    monkeypatch.setattr(search.Periods, "with_unit", lambda *given: solved.append(len(given[1])) or with_unit(*given))
    study = alone(feeder, scenario=hours, **options)
    assert sum(solved) < n * len(study.buses)
    monkeypatch.setattr("opfnet.studies.hosting.shortlist.PROBES", n)
    assert study.capacity.to_numpy() == pytest.approx(alone(feeder, scenario=hours, **options).capacity, rel=2e-5)
    for bus, row in study.buses.iloc[::4].iterrows():
        worst = hours[hours.index.get_loc(row["period"])]
        assert alone(feeder, scenario=worst, buses=bus, **options).capacity[bus] == pytest.approx(
            row["capacity"], rel=2e-5
        )


def test_units_follow_their_availability_and_outages_cut_buses_off(feeder):
    case = feeder.add("generators", "sun", bus=7, pg_min=0, pg_max=1.0, qg_min=0, qg_max=0, holds_voltage=False)
    sunny = alone(case, buses=7, scenario=opfnet.Scenarios(pg_max=pd.DataFrame({"sun": [0.1, 0.4, 0.0]}))).buses.loc[7]
    assert sunny["period"] == 1 and sunny["capacity"] == pytest.approx(
        alone(feeder, buses=7).capacity[7] - 0.4, abs=1e-4
    )
    last = feeder.branches.id[feeder.branches.bus_to == 6][0]
    found = alone(feeder, scenario=opfnet.Scenarios(branch_on=pd.DataFrame({last: [True, False]}))).buses
    assert found.loc[7, ["capacity", "limit", "period"]].tolist() == [0, "cut off", 1] and found.loc[2, "capacity"] > 1


def test_a_limit_that_is_broken_already_may_get_no_worse(feeder):
    study = alone(feeder, vm_min=0.999)
    assert "vm_min" in set(study.broken["limit"]) and study.capacity.min() > 0.5
    study = alone(feeder, vm_min=0.8, vm_max=0.95)
    assert study.capacity.max() == 0 and "broken already" in study.to_html()
    study = alone(feeder, scenario=opfnet.Scenarios(pd=np.outer([1, 500, 1], feeder.pd), index=["a", "b", "c"]))
    assert not study.solved and "no power flow in period b" in repr(study)


def test_redispatch_changes_nothing_where_no_unit_can_move(oberrhein):
    hours = opfnet.Scenarios(pd=np.outer([1, 0.5], oberrhein[1].pd), index=["evening", "noon"])
    options = {"scenario": hours, "buses": [1, 147, 319], "vm_max": 1.06, "power_factor": -0.98, "cap": 30}
    ours, theirs = (alone(oberrhein[1], redispatch=redispatch, **options).buses for redispatch in (True, False))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4)
    assert ours["limit"].tolist() == ["rating", "vm_max", "cap"]


def test_redispatch_makes_room_on_a_congested_grid():
    case = opfnet.load_case("case30_ieee")
    hours = opfnet.Scenarios(pg_max=np.outer([1, 0.99], case.generators.pg_max))
    study = alone(case, buses=[7, 30], redispatch=True, scenario=hours)
    for bus, row in study.buses.iterrows():
        limits = {"pg_min": 0, "pg_max": 1e3, "qg_min": 0, "qg_max": 0}
        free = case.replace(generators=case.generators.replace(cost=None)).add(
            "generators", bus=bus, cost_linear=-1, **limits
        )
        best = opfnet.solve(free, method="ipopt")
        assert row["capacity"] == pytest.approx(best.pg[-1], rel=1e-4)
        assert row["limit"] == "rating" and best.loading[case.branches.rows_of(row["element_id"])] > 99.99
    assert "make room" in study.to_html() and (alone(case, buses=[7, 30]).capacity < study.capacity).all()
    overloaded = alone(case, buses=30, redispatch=True, scenario=opfnet.Scenarios(pd=3 * case.pd))
    assert overloaded.buses.loc[30, ["capacity", "limit"]].tolist() == [0, "infeasible"]


def test_a_rating_of_one_period_binds_there(feeder):
    usual = alone(feeder, buses=2).buses.loc[2]
    ratings = opfnet.Scenarios(rating=pd.DataFrame({usual["element_id"]: [20.0, 5.0, 7.0]}))
    found = alone(feeder, buses=2, scenario=ratings).buses.loc[2]
    derated = alone(feeder.edit("branches", usual["element_id"], rating=5.0), buses=2)
    assert found["period"] == 1 and found["capacity"] == pytest.approx(derated.capacity[2], rel=1e-4)


def test_the_command_writes_tables_and_a_report(root, feeder, tmp_path, capsys):
    (tmp_path / "day.csv").write_text("time,7\n2026-06-01 11:00,0.3\n2026-06-01 12:00,0.05\n")
    words = ["hosting", str(root / "cases/feeder.m"), "--each", "--loads", str(tmp_path / "day.csv")]
    with pytest.raises(SystemExit, match="0"):
        main([*words, "--power-factor", "-0.95", "--json", "--out", str(tmp_path / "out")])
    printed, table = json.loads(capsys.readouterr().out), pd.read_csv(tmp_path / "out/capacities.csv", index_col="bus")
    noon = alone(feeder, scenario=opfnet.Scenarios(pd=pd.DataFrame({7: [0.05]})), power_factor=-0.95)
    assert printed["capacity"] == pytest.approx(table["capacity"].tolist())
    assert table.loc[7, "capacity"] == pytest.approx(noon.capacity[7], rel=1e-4) and "12:00" in table.loc[7, "period"]
    assert "absorbing reactive power" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "cap: expected the MW"),
        ({"cap": 1, "slack": "shared"}, "slack: expected it with each=True"),
        ({"each": True, "redispatch": True, "slack": "shared"}, "slack: expected none with redispatch"),
        ({"each": True, "rounds": 3}, "rounds: expected it only for the total"),
        ({"each": True, "power_factor": 95}, "power_factor: expected 0.1 to 1"),
        ({"each": True, "power_factor": float("nan")}, "power_factor"),
        ({"each": True, "cap": opfnet.Scenarios(pd=[[1.0]])}, "as scenario="),
    ],
)
def test_bad_input_is_named(feeder, options, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.hosting_capacity(feeder, **options)
