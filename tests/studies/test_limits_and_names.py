"""What all four studies share: limits where the case sets none, the case's own names, and the objective's unit."""

import copy
from dataclasses import replace

import numpy as np
import pandapower
import pandapower.networks
import pandas as pd
import pytest

import opfnet


@pytest.fixture(scope="module")
def named(root):
    case = opfnet.load_case(root / "cases/three_bus.m")
    case = case.edit("buses", name=["North", "Mill", "Town"], area=[1, 1, 2])
    return case.edit("generators", name=["Dam", "Peaker"], fuel=["Hydro", "Gas"]).edit("branches", name=list("ABC"))


@pytest.fixture(scope="module")
def net():
    """No limit is set: 1 MW of load hangs on a transformer of 1.2 MVA and one of 0.4 MVA."""
    net = pandapower.create_empty_network()
    high, low, end = (pandapower.create_bus(net, kv) for kv in (20, 10, 10))
    pandapower.create_ext_grid(net, high)
    for size in (1.2, 0.4):
        pandapower.create_transformer_from_parameters(net, high, low, size, 20, 10, 0.5, 4, 0, 0)
    pandapower.create_line_from_parameters(net, low, end, 20, 0.2, 0.3, 0, 1)
    pandapower.create_load(net, end, 1.0)
    return net


def power_flow(net, load=1.0):
    net = copy.deepcopy(net)
    net.load["p_mw"] = load
    pandapower.runpp(net, numba=False)
    return net


def test_hosting_keeps_a_stock_net_within_its_nameplates_and_safe_voltages():
    net = pandapower.networks.mv_oberrhein()
    study = opfnet.hosting_capacity(opfnet.load_case(net), 5, export=100, rounds=1)
    pandapower.create_sgens(net, study.buses.index.astype(int), study.buses["pv"].to_numpy())
    pandapower.runpp(net, numba=False)
    assert net.res_trafo["loading_percent"].max() == pytest.approx(100, abs=0.01)
    assert net.res_line["loading_percent"].max() < 100.01 and net.res_bus["vm_pu"].between(0.9, 1.10001).all()
    assert "keep to their nameplates" in repr(study) and "0.9 to 1.1 p.u." in repr(study)
    inner = study.case.buses.id[study.case.buses.is_inner]
    assert len(inner) and not study.buses.index.isin(inner).any()
    with pytest.raises(opfnet.InputError, match="star point or an open end"):
        opfnet.hosting_capacity(study.case, 1, buses=inner[0])


def test_an_outage_that_overloads_a_nameplate_is_not_withstood(net):
    outages = opfnet.contingencies(opfnet.load_case(net, objective="losses"), branches=["trafo 0", "trafo 1"]).outages
    assert outages["cause"].to_dict() == {("branch", "trafo 0"): "rating", ("branch", "trafo 1"): ""}
    assert outages["unserved"].iloc[0] == pytest.approx(0.6, abs=0.02)


def test_a_time_series_serves_what_the_nameplates_allow(net):
    case, loads = opfnet.load_case(net, objective="losses"), pd.DataFrame({2: [1.0, 2.0]})
    study = opfnet.time_series(case, loads)
    served = power_flow(net, 2 - study.periods["unserved"][1])
    assert served.res_trafo["loading_percent"].max() == pytest.approx(100, abs=0.01)
    assert study.loading["trafo 0"][0] == pytest.approx(power_flow(net).res_trafo["loading_percent"][0], abs=0.01)
    allowed = copy.deepcopy(net)
    allowed.trafo["max_loading_percent"], allowed.bus["min_vm_pu"] = 150.0, 0.8
    assert opfnet.time_series(opfnet.load_case(allowed, objective="losses"), loads).solved


def test_a_model_of_a_case_without_limits_still_serves_its_time_series(model14):
    free = model14.case.edit("buses", vm_min=0, vm_max=2)
    study = opfnet.time_series(free, opfnet.sample(free, 3), model=replace(model14, case=free))
    assert study.solved and study.buses["vm_max"].max() == pytest.approx(1.1, abs=1e-5)


def test_a_lone_limit_outside_the_assumed_band_is_refused(named):
    with pytest.raises(opfnet.InputError, match="expected both voltage limits"):
        opfnet.contingencies(named.edit("buses", "Town", vm_min=1.15, vm_max=2))


def test_shunts_do_not_cut_losses_by_voltages_that_no_grid_allows(named):
    free = opfnet.load_case(named.edit("buses", vm_min=0, vm_max=2), objective="losses")
    study = opfnet.reactive_dispatch(free, [(30, 10, 3)])
    assert study.solution.vm.max() == pytest.approx(1.1, abs=1e-5) and study.shunts["name"].tolist() == ["Town"]
    assert study.totals()["cost_unit"] == "MW" and "$" not in repr(study) + study.to_html()


def test_outages_for_the_least_losses_are_not_in_dollars(named):
    case = named.edit("generators", 2, pg_max=20).edit("branches", rating_from=400, rating_to=400)
    study = opfnet.contingencies(opfnet.load_case(case, objective="losses"), branches="A")
    after = study.solution(branch="A")
    losses = [(state.p_from + state.p_to).sum() for state in (study.base, after)]
    assert losses[1] - losses[0] > 0.1
    assert study.outages["cost_increase"].iloc[0] == pytest.approx(losses[1] - losses[0], abs=1e-5)
    assert "more losses at most, without branch 1 (A)" in repr(study) and "$" not in study.to_html()


def test_outages_show_a_surplus_and_an_infeasible_start(named):
    study = opfnet.contingencies(named.edit("generators", "Dam", pg_min=200), generators="Dam")
    assert study.base.status == "infeasible" and not study.solved
    study = opfnet.contingencies(named.edit("generators", "Dam", pg_min=150), branches="B")
    assert study.outages["surplus"].iloc[0] > 0 and "too much at most, without branch 2 (B)" in repr(study)


def test_tables_carry_names_and_arguments_take_them(named):
    wind = pd.DataFrame({"Dam": [200.0, 30.0]})
    day = opfnet.time_series(named, pd.DataFrame({"Town": [40.0, 60.0]}), availability=wind, renewables="dam")
    assert day.buses.loc[30, ["name", "area"]].tolist() == ["Town", 2] and day.branches["name"].tolist() == list("ABC")
    assert day.generators.loc[1, ["name", "fuel", "available_mwh"]].tolist() == ["Dam", "Hydro", 230]
    outages = opfnet.contingencies(named, branches=["B"], generators="Peaker").outages
    assert outages.loc[("branch", 2), ["name", "name_from", "name_to"]].tolist() == ["B", "North", "Town"]
    hosting = opfnet.hosting_capacity(named, 5, buses=["Town"], rounds=1)
    assert hosting.buses["name"].to_dict() == {30: "Town"} and np.isclose(hosting.capacity, 5)


def test_a_pandapower_battery_that_is_taken_out_is_idle(net):
    net, loads = copy.deepcopy(net), pd.DataFrame({2: [1.0, 0.5]})
    pandapower.create_storage(net, 2, 0, 10, controllable=True, min_p_mw=-50, max_p_mw=50)
    case = opfnet.load_case(net, objective="losses")
    study = opfnet.time_series(case.edit("generators", "storage 0", in_service=False), loads)
    assert study.generators.loc["storage 0", "energy_mwh"] == 0 and study.solved
