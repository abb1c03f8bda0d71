import json
import sys
from pathlib import Path

import numpy as np
import pandapower as pp
import pandapower.networks as networks
import pandas as pd
import pytest
from pandapower.control import Characteristic, SplineCharacteristic
from pandapower_nets import assert_like_runpp, make_feeder, make_station, with_costs_and_limits

import opfnet

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
FAILING = Path(__file__).parents[2] / "cases" / "failing"


def through_json(net, folder):
    pp.to_json(net, str(folder / "net.json"))
    return opfnet.load_case(folder / "net.json")


@pytest.mark.parametrize(
    ("name", "cost", "vm"),
    [("pp_json_tap_characteristic", 1004.156, 0.89654), ("pp_user_pf_options", 339.67701, 0.92562)],
)
def test_files_give_the_values_of_runpp(name, cost, vm):
    solution = opfnet.solve(opfnet.load_case(FAILING / name / "net.json"))
    assert (solution.cost, *solution.vm) == pytest.approx((cost, 1, vm), abs=1e-5)


def test_a_json_file_gives_every_column_of_its_net(tmp_path):
    net = with_costs_and_limits(networks.example_multivoltage())
    pp.create_pwl_cost(net, 0, "sgen", [[-9, 0, -1], [0, 9, 1]], power_type="q", check=False)
    pp.set_user_pf_options(net, neglect_open_switch_branches=np.False_, switch_rx_ratio=np.float64(1), trafo_model="pi")
    net.bus.loc[3, "geo"] = '{"coordinates": [7.5, 48], "type": "Point"}'
    ours, theirs = through_json(net, tmp_path).to_arrays(), opfnet.load_case(net).to_arrays()
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, atol=1e-9, err_msg=name)
    assert ours["buses.x"][3] == 7.5


@pytest.mark.parametrize(
    "curve",
    [
        lambda net: Characteristic(net, (-9, 0, 9), np.array([9, 12, 19])),
        lambda net: SplineCharacteristic(net, np.array([-9, 0, 9]), pd.Series([9, 12, 19]), "Pchip"),
        lambda net: SplineCharacteristic(net, [-9, -4, 0], [9, 10, 12], kind="linear", fill_value=(9, 17)),
    ],
)
def test_impedances_that_follow_a_curve(tmp_path, curve):
    net = make_station()
    Characteristic(net, [0, 1], [0, 1])
    index = curve(net).index
    for kind, column in (("trafo", "vk_percent_characteristic"), ("trafo3w", "vk_mv_percent_characteristic")):
        net[kind] = net[kind].drop(columns="tap_dependency_table", errors="ignore")
        net[kind]["tap_dependent_impedance"], net[kind][column] = True, index
    case = through_json(net, tmp_path)
    assert_like_runpp(net, case)
    assert case.difference(opfnet.load_case(make_station())) == "branches.r"


def test_taps_and_banks_that_follow_a_table(tmp_path):
    net = make_station()
    steps = {"id_characteristic": 4, "step": [0, 1, 2, 3]}
    taps = {"voltage_ratio": [1, 1.01, 1.03, 1.06], "angle_deg": 0.0, "vk_percent": 14.0, "vkr_percent": 0.5}
    net["trafo_characteristic_table"] = pd.DataFrame(steps | taps)
    net["shunt_characteristic_table"] = pd.DataFrame(steps | {"p_mw": 0.0, "q_mvar": [0, -0.5, -1.5, -3]})
    net.trafo["tap_dependency_table"], net.trafo["id_characteristic_table"] = True, 4
    pp.create_shunt(net, 4, -9, step=2, max_step=3, step_dependency_table=True, id_characteristic_table=4)
    case = assert_like_runpp(net, through_json(net, tmp_path))[0].case
    assert (case.branches.tap_min[2], case.branches.tap_max[2]) == pytest.approx((20 / 21, 1.06 * 20 / 21))
    assert (case.shunts.mvar[0], case.shunts.position[0]) == (1, 1.5)
    net.trafo["tap_pos"] = 5
    with pytest.raises(opfnet.InputError, match="trafo 0: expected a row for its tap_pos"):
        opfnet.load_case(net)


def test_places_in_the_table_of_older_files(tmp_path):
    net = make_feeder()
    net["bus_geodata"] = pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 4.0], "coords": None}, [7, 10])
    np.testing.assert_equal(through_json(net, tmp_path).buses.x, [2, np.nan, 1])


def test_a_json_file_imports_and_builds_nothing_that_it_names(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("def hook(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    net, planted = make_feeder(), {"_module": "planted", "_class": "function", "_object": "hook"}
    net.bus["name"] = net.bus["geo"] = pd.Series([planted] * 3, net.bus.index)
    document = json.loads(pp.to_json(net))
    document["_object"] |= {"extra": planted, "name": planted, "user_pf_options": {"algorithm": planted}}
    (tmp_path / "net.json").write_text(json.dumps(document))
    assert opfnet.load_case(tmp_path / "net.json").n_bus == 3

    text = (FAILING / "pp_json_tap_characteristic" / "net.json").read_text()
    text = text.replace("pandapower.control.util.characteristic", "planted").replace("SplineCharacteristic", "hook")
    (tmp_path / "net.json").write_text(text)
    with pytest.raises(opfnet.InputError, match=r"trafo 0: .*vk_percent_characteristic, got hook"):
        opfnet.load_case(tmp_path / "net.json")
    assert "planted" not in sys.modules
