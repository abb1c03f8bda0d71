"""What a case keeps of a net beyond its equations, and results of any scenario written back."""

import copy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower_nets import assert_same_results, make_station

import opfnet

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
EVERYTHING = "bus line trafo trafo3w switch ext_grid sgen load shunt"


@pytest.fixture
def net():
    return make_station()


def after_runpp(net):
    flow = copy.deepcopy(net)
    pp.runpp(flow, numba=False)
    return flow


def test_names_areas_and_places_reach_inner_buses_too(net):
    plain = opfnet.load_case(net)
    net.bus["zone"], net.bus["subnet"] = [1, 1, 2, None, 2, 2], ["HV", "MV", "MV", "MV", None, "MV"]
    net.bus["geo"] = [f'{{"coordinates": [{k}, {50 + k}], "type": "Point"}}' for k in range(5)] + [None]
    case = opfnet.load_case(net)
    assert case.difference(plain) is None
    assert case.buses.name[4:].tolist() == ["Feld", "Süd", "trafo3w 0 inner bus", "line 1 open to end"]
    assert case.buses.is_inner.tolist() == [False] * 6 + [True] * 2
    assert case.buses.zone.tolist() == [1, 1, 2, 0, 2, 2, 1, 2]
    assert case.buses.area.tolist() == ["HV", "MV", "MV", "MV", "", "MV", "HV", ""]
    np.testing.assert_equal(case.buses.y, [50, 51, 52, 53, 54, np.nan, 50, 54])
    assert case.branches.id[case.branches.rows_of(["T1", "T2 mv"])].tolist() == ["trafo 0", "trafo3w 0 mv"]


def test_set_points_and_the_stored_state_are_those_of_runpp(net):
    pp.create_gen(net, 3, 2, vm_pu=0.97, controllable=False, slack_weight=3, type="gas turbine", sn_mva=9)
    pp.create_sgen(net, 4, 2, 0.4, scaling=0.5, type="PV", name="Dach")
    pp.create_sgen(net, 4, 0)
    plain = opfnet.load_case(net)
    case = opfnet.load_case(after_runpp(net))
    solution, units = opfnet.solve(case), case.generators
    assert case.difference(plain) is None
    np.testing.assert_allclose(case.buses.vm * np.exp(1j * np.radians(case.buses.va)), solution.voltage, atol=1e-7)
    np.testing.assert_allclose([units.pg, units.qg], [solution.pg, solution.qg], atol=1e-5)
    assert (units.vm[:2].tolist(), units.holds_voltage.tolist()) == ([1.02, 0.97], [True, True, False, False])
    assert units.participation.tolist() == [1, 3, 0, 0]
    assert (units.technology.tolist(), units.fuel.tolist()) == (["", "gas turbine", "PV", ""], ["", "gas", "solar", ""])


def test_nameplates_give_pandapowers_loading_where_there_is_no_limit(net):
    for kind in ("line", "trafo", "trafo3w"):
        del net[kind]["max_loading_percent"]
    case, flow = opfnet.load_case(net), after_runpp(net)
    branches = case.branches
    assert np.isinf(branches.rating_from).all()
    plate = {
        f"rating_{end}": np.nan_to_num(getattr(branches, f"nameplate_{end}"), nan=np.inf) for end in ("from", "to")
    }
    loading = opfnet.solve(case.replace(branches=branches.replace(**plate))).loading
    expected = pd.concat([flow.res_line, flow.res_trafo, flow.res_trafo3w, flow.res_switch[1:2]]).loading_percent
    np.testing.assert_allclose([*loading[:3], loading[3:6].max(), loading[6]], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "tap", "shift"),
    [
        ({}, (0.865, 1.135, 0.015), None),
        ({"tap_side": "lv"}, (1 / 1.135, 1 / 0.865, (1 / 0.865 - 1 / 1.135) / 18), None),
        ({"tap_changer_type": "Ideal", "tap_step_percent": np.nan, "tap_step_degree": 2.0}, None, (132, 168, 2)),
        (
            {"tap_step_degree": 90.0},
            None,
            150 * np.array([1, 1, 0]) + np.degrees(np.arctan(0.135)) * np.array([-1, 1, 1 / 9]),
        ),
        ({"tap_changer_type": None}, None, None),
        ({"tap_min": np.nan}, None, None),
        ({"tap_min": -999, "tap_max": 999}, None, None),
        (
            {"tap2_side": "lv", "tap2_changer_type": "Ideal", "tap2_step_degree": 1.0, "tap2_step_percent": np.nan}
            | {"tap2_pos": 1.0, "tap2_neutral": 0.0, "tap2_min": -2.0, "tap2_max": 5.0},
            (0.865, 1.135, 0.015),
            (145, 152, 1),
        ),
    ],
)
def test_tap_ranges(net, change, tap, shift):
    net.trafo = net.trafo.assign(**change)
    branches, fixed = opfnet.load_case(net).branches, (np.nan, np.nan, 0)
    for name, expected, scale in (("tap", tap, 20 / 21), ("shift", shift, 1)):
        found = np.array([getattr(branches, f"{name}_{end}") for end in ("min", "max", "step")])
        np.testing.assert_allclose(found[:, 2] / scale, fixed if expected is None else expected)
        np.testing.assert_equal(found[:, [0, 4, 5]].T, [fixed] * 3)
    assert (branches.tap_min[3], branches.tap_max[3]) == pytest.approx((0.865, 1.135))


def test_banks_batteries_and_dc_set_points(net):
    pp.create_shunt(net, 4, 0.2)
    pp.create_shunt(net, 5, -0.5, vn_kv=25, step=2, max_step=4, name="Bank")
    pp.create_storage(net, 4, 0.5, 10, min_e_mwh=1, soc_percent=30, min_p_mw=-2, max_p_mw=1, controllable=True)
    net.storage["type"], net.storage["efficiency_percent"] = "PV_Storage", 0.95
    pp.create_dcline(net, 2, 4, -3, 1, 0, 1.01, 1.02)
    case = opfnet.load_case(net)
    shunts, storage, lines = case.shunts, case.storage, case.dc_lines
    assert (shunts.name.tolist(), shunts.steps[0], shunts.position[0]) == (["Bank"], 4, 2)
    assert (shunts.mvar[0], case.buses.bs[5]) == pytest.approx((0.32, 0.64))
    assert (storage.power[0], storage.energy[0], storage.energy_min[0], storage.energy_start[0]) == (2, 10, 1, 3)
    assert (storage.efficiency[0], case.generators.fuel[1]) == (0.95, "")
    assert case.generators.id[storage.generator].tolist() == ["storage 0"]
    assert (lines.bus_from[0], lines.p[0], lines.vm_from[0], lines.vm_to[0]) == (4, 3, 1.02, 1.01)


def test_any_scenario_is_written_back_with_its_loads_and_outages(net):
    pp.create_load(net, 2, 1, 1 / 3)
    pp.create_sgen(net, 4, 1)
    spare = pp.create_line_from_parameters(net, 1, 4, 5, 0.2, 0.3, 300, 0.4, in_service=False)
    case, labels = opfnet.load_case(net), pd.date_range("2030-01-01", periods=3, freq="h")
    scenarios = opfnet.Scenarios(
        pd=np.outer([1, 0.6, 1], case.pd),
        branch_on=pd.DataFrame({"line 0": [True, False, False], "line 2": [False, True, False]}, labels),
        generator_on=pd.DataFrame({"sgen 0": [True, False, False]}, labels),
    )
    solution, before = opfnet.solve(case, scenarios), net.load.copy()
    for k, chosen in ((1, {"scenario": "2030-01-01 01:00"}), (0, {"scenario": 0}), (2, {})):
        opfnet.write_back(solution if chosen else solution[k], net, **chosen)
        changed = copy.deepcopy(net)
        changed.load["scaling"], changed.sgen["in_service"] = [1, 0.6, 1][k], k == 0
        changed.line.loc[[0, spare], "in_service"] = k == 0, k == 1
        assert_same_results(net, after_runpp(changed), EVERYTHING)
    pd.testing.assert_frame_equal(net.load, before)
    for chosen, message in (
        ({}, "expected one scenario"),
        ({"scenario": 3}, "position below 3"),
        ({"scenario": "x"}, "'x'"),
    ):
        with pytest.raises(opfnet.InputError, match=message):
            opfnet.write_back(solution, net, **chosen)


def test_an_edited_case_is_written_back(net):
    pp.create_shunt(net, 4, -1)
    case = opfnet.load_case(net)
    case = case.edit("buses", "Feld", pd=6, qd=-1, bs=2).edit("branches", "T1", tap=20 / 21)
    opfnet.write_back(opfnet.solve(case), net)
    changed = copy.deepcopy(net)
    changed.load.loc[2, ["p_mw", "q_mvar"]], changed.shunt["q_mvar"], changed.trafo["tap_pos"] = (6, -1), -2.0, 0
    assert_same_results(net, after_runpp(changed), EVERYTHING)


def test_a_state_that_sheds_connected_load_is_not_written_back(net):
    net.load["scaling"] = 4.0
    with pytest.raises(opfnet.InputError, match="the status infeasible"):
        opfnet.write_back(opfnet.solve(opfnet.load_case(net)), net)
