"""Options, loads, DC lines and islands mean what they do in pandapower's power flow."""

import copy

import numpy as np
import pandapower as pp
import pytest
from pandapower_nets import (
    add_unit,
    assert_like_runpp,
    assert_same_results,
    make_feeder,
    make_station,
    solve_and_confirm,
)

import opfnet

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
Q_LIMITS = {"min_q_from_mvar": -1, "max_q_from_mvar": 1, "min_q_to_mvar": -1, "max_q_to_mvar": 1}


@pytest.mark.parametrize(
    "option",
    [
        {"trafo_model": "pi"},
        {"calculate_voltage_angles": False},
        {"consider_line_temperature": True},
        {"switch_rx_ratio": 0.1},
        {"neglect_open_switch_branches": True},
        {"trafo3w_losses": "star"},
        {"trafo3w_losses": "lv"},
        {"trafo_loading": "power"},
        {"voltage_depend_loads": False},
        {"enforce_p_lims": True},
        {"enforce_q_lims": True},
    ],
    ids=str,
)
def test_each_option_changes_the_case_as_it_changes_runpp(option):
    net = make_station()
    net.load.loc[0, "const_z_p_percent"] = 50.0
    pp.create_sgen(net, 4, 1, 2, max_p_mw=0.5, min_q_mvar=-1, max_q_mvar=1)
    plain = opfnet.load_case(net)
    pp.set_user_pf_options(net, **option)
    solution, flow = assert_like_runpp(net)
    assert_same_results(net, flow, "bus load")
    assert solution.case.difference(plain) is not None
    assert solution.loading[2] == pytest.approx(flow.res_trafo.loading_percent[0], abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_loads_of_constant_current_and_impedance(seed):
    net, rng = make_station(), np.random.default_rng(seed)
    net.load.loc[:, net.load.columns.str.startswith("const_")] = rng.uniform(0, 50, (4, 4))
    net.load["scaling"] = rng.uniform(0.5, 1.2, 4)
    assert_same_results(net, assert_like_runpp(net)[1], "bus load")


def test_loads_at_one_bus_share_their_voltage_dependence_as_in_runpp():
    net = make_station()
    pp.create_load(net, 5, 1, 0.5, const_z_p_percent=80, const_i_q_percent=60)
    pp.create_load(net, 5, 9, const_i_p_percent=100, in_service=False)
    pp.create_motor(net, 5, 0.5, 0.9)
    solution, _ = assert_like_runpp(net)
    assert solution.case.buses.gs[5] == pytest.approx(0.4 * 4.5)
    assert net.res_load.p_mw[3:].sum() + net.res_motor.p_mw[0] == pytest.approx(-net.res_switch.p_to_mw[1])


def test_a_static_generator_beside_such_a_load_keeps_its_power():
    net = make_station()
    net.load.loc[3, "const_z_p_percent"] = 100.0
    pp.create_sgen(net, 5, 2)
    opfnet.write_back(opfnet.solve(opfnet.load_case(net)), net)
    assert -net.res_switch.p_to_mw[1] == pytest.approx(3 * net.res_bus.vm_pu[5] ** 2 - 2)


@pytest.mark.parametrize("p_mw", [0, -1])
@pytest.mark.parametrize("piecewise", [False, True])
def test_a_dc_line_without_a_positive_set_point_runs_backwards_at_a_cost_of_its_p_from(p_mw, piecewise):
    net = make_feeder()
    net.line.loc[1, "max_i_ka"] = 0.03
    pp.create_dcline(net, 7, 4, p_mw, 2, 0.01, 1, 1, max_p_mw=5, **Q_LIMITS)
    if piecewise:
        pp.create_pwl_cost(net, 0, "dcline", [[-5, -0.5, -7], [-0.5, 0, -3]])
    else:
        pp.create_poly_cost(net, 0, "dcline", -3, cp0_eur=1, cp2_eur_per_mw2=2)
    solution = solve_and_confirm(net)
    drawn = net.res_dcline.p_from_mw[0]
    assert drawn < -0.8
    expected = -7 * drawn if piecewise else 1 - 3 * drawn + 2 * drawn**2
    assert solution.cost == pytest.approx(50 * net.res_ext_grid.p_mw[0] + expected, abs=1e-3)


@pytest.mark.parametrize("p_mw", [1, -1])
def test_the_reactive_cost_of_a_dc_line_is_that_of_runopp(p_mw):
    net = make_feeder()
    pp.create_dcline(net, 4, 7, p_mw, 0, 0, 1, 1, max_p_mw=1, **Q_LIMITS)
    pp.create_poly_cost(net, 0, "dcline", 0, cq1_eur_per_mvar=-6, cq2_eur_per_mvar2=5)
    reference = copy.deepcopy(net)
    pp.runopp(reference, numba=False)
    assert solve_and_confirm(net).cost == pytest.approx(reference.res_cost, abs=0.01)
    assert net.res_dcline.q_from_mvar[0] == pytest.approx(-0.6, abs=0.01)
    assert reference.res_dcline.q_from_mvar[0] == pytest.approx(-0.6, abs=0.01)


def test_a_section_without_a_slack_has_unserved_load_whatever_else_is_in_it():
    net = make_feeder()
    pp.create_load(net, 4, 1)
    add_unit(net, pp.create_sgen, 7, 0, 9)
    pp.create_dcline(net, 4, 7, 1, 0, 0, 1, 1, max_p_mw=5, in_service=True)
    pp.create_switch(net, 7, 1, "l", closed=False)
    solution = opfnet.solve(opfnet.load_case(net))
    assert solution.status == "infeasible"
    assert solution.unserved == pytest.approx([0, 0, 2, 0], abs=1e-6)
    opfnet.write_back(solution, net)
    net.dcline["in_service"] = False
    flow = copy.deepcopy(net)
    pp.runpp(flow, numba=False)
    assert_same_results(net, flow, "bus line load sgen ext_grid")
    assert not net.OPF_converged

    pp.toolbox.set_isolated_areas_out_of_service(net)
    assert opfnet.solve(opfnet.load_case(net)).cost == pytest.approx(50 * flow.res_ext_grid.p_mw[0])


def test_a_section_without_a_slack_or_load_is_out_of_service():
    net = make_feeder()
    pp.create_sgen(net, pp.create_bus(net, 20, min_vm_pu=0.9, max_vm_pu=1.1), 1)
    assert solve_and_confirm(net).case.buses.in_service.tolist() == [True, True, True, False]
