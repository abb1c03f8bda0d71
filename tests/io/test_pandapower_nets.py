import copy

import numpy as np
import pandapower as pp
import pandapower.networks as networks
import pytest
from pandapower_nets import (
    add_unit,
    make_feeder,
    power_flow_on_results,
    solve_and_confirm,
    with_costs_and_limits,
)

import opfnet

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def case89pegase():
    """pandapower rates the transformers that have no rating at 99.999 MVA, and then no dispatch serves the load."""
    net = networks.case89pegase()
    net.trafo.loc[net.trafo.sn_mva.round(3) == 99.999, "max_loading_percent"] = 1e4
    return net


BUNDLED = {
    "case5": networks.case5,
    "case9": networks.case9,
    "case14": networks.case14,
    "case24_ieee_rts": networks.case24_ieee_rts,
    "case30": networks.case30,
    "case33bw": networks.case33bw,
    "case39": networks.case39,
    "case89pegase": case89pegase,
    "case118": networks.case118,
    "example_simple": networks.example_simple,
    "example_multivoltage": networks.example_multivoltage,
    "cigre_hv": networks.create_cigre_network_hv,
    "cigre_mv": lambda: networks.create_cigre_network_mv(with_der="all"),
    "cigre_lv": networks.create_cigre_network_lv,
    "mv_open_ring": networks.simple_mv_open_ring_net,
    "mv_oberrhein": lambda: networks.mv_oberrhein(scenario="generation"),
}


@pytest.mark.parametrize("name", BUNDLED)
def test_power_flow_confirms_our_optimum_and_runopp_finds_none_cheaper(name):
    net = with_costs_and_limits(BUNDLED[name]())
    reference = copy.deepcopy(net)
    solution = solve_and_confirm(net)
    assert net.res_cost == solution.cost
    try:
        pp.runopp(reference, numba=False, init="pf")
    except pp.OPFNotConverged:
        print("runopp does not converge")
    else:
        print(f"cost is {(solution.cost - reference.res_cost) / abs(reference.res_cost):.1e} above runopp's")
        assert solution.cost <= reference.res_cost + 1e-4 * abs(reference.res_cost)


@pytest.fixture
def feeder():
    return make_feeder()


def test_reading_leaves_the_net_alone_and_columns_follow_its_buses(feeder):
    before = pp.to_json(feeder)
    case = opfnet.load_case(feeder)
    assert pp.to_json(feeder) == before
    assert case.buses.id.tolist() == [10, 4, 7]
    assert case.pd.tolist() == [0, 0, 2]
    assert case.branches.id.tolist() == ["line 0", "line 1"]


def test_a_line_limit_is_a_current(feeder):
    pp.create_poly_cost(feeder, add_unit(feeder, pp.create_sgen, 7, 0, 50), "sgen", 1)
    solution = solve_and_confirm(feeder)
    assert feeder.res_line.i_ka.max() == pytest.approx(0.4, rel=1e-5)
    assert abs(solution.p_to[1]) > 1.04 * 0.4 * 20 * 3**0.5


def test_the_cost_of_a_unit_out_of_service_goes_to_no_other(feeder):
    off = add_unit(feeder, pp.create_sgen, 4, 0, 1, in_service=False)
    pp.create_poly_cost(feeder, add_unit(feeder, pp.create_sgen, 4, 0, 1), "sgen", 90)
    pp.create_poly_cost(feeder, off, "sgen", 1, cp0_eur=1000)
    solution = solve_and_confirm(feeder)
    assert feeder.res_sgen.p_mw.tolist() == pytest.approx([0, 0], abs=1e-4)
    assert solution.cost == pytest.approx(50 * feeder.res_ext_grid.p_mw[0], rel=1e-4)


@pytest.mark.parametrize(("create", "kind"), [(pp.create_load, "load"), (pp.create_storage, "storage")])
def test_costs_of_consumers_are_in_their_own_sign(feeder, create, kind):
    index = add_unit(feeder, create, 10, 0, 9)
    pp.create_poly_cost(feeder, index, kind, -80, cp0_eur=7, cp2_eur_per_mw2=5)
    solution = solve_and_confirm(feeder)
    assert feeder[f"res_{kind}"].p_mw[index] == pytest.approx(3, abs=1e-4)  # where 80 - 10 p meets the price of 50
    assert solution.cost == pytest.approx(50 * feeder.res_ext_grid.p_mw[0] + 7 - 240 + 45, abs=1e-2)


def test_piecewise_costs_of_a_unit_and_a_load(feeder):
    pp.create_pwl_cost(feeder, add_unit(feeder, pp.create_sgen, 10, 0, 9), "sgen", [[0, 2, 20], [2, 9, 70]])
    pp.create_pwl_cost(feeder, add_unit(feeder, pp.create_load, 10, 0, 9), "load", [[0, 3, -90], [3, 9, -10]])
    solution = solve_and_confirm(feeder)
    assert (feeder.res_sgen.p_mw[0], feeder.res_load.p_mw[1]) == pytest.approx((2, 3), abs=1e-4)
    assert solution.cost == pytest.approx(50 * feeder.res_ext_grid.p_mw[0] + 40 - 270, abs=1e-2)


def test_fused_buses_keep_both_voltage_ranges_and_their_own_demand(feeder):
    feeder.ext_grid["controllable"] = True
    twin = pp.create_bus(feeder, 20, min_vm_pu=0.97, max_vm_pu=1.1)
    pp.create_switch(feeder, 7, twin, "b")
    pp.create_load(feeder, twin, 1, 0)
    pp.create_shunt(feeder, twin, 0.3, 0.1)
    solution = solve_and_confirm(feeder)
    assert solution.case.pd.tolist() == [0, 0, 2, 1]
    assert solution.vm[2:] == pytest.approx(0.97, abs=1e-4)


def test_every_fixed_injection_and_a_switch_with_impedance(feeder):
    behind = pp.create_bus(feeder, 20, min_vm_pu=0.9, max_vm_pu=1.1)
    pp.create_switch(feeder, 7, behind, "b", z_ohm=0.5)
    pp.create_motor(feeder, behind, 0.4, 0.85, efficiency_percent=90, loading_percent=70, scaling=0.8)
    pp.create_ward(feeder, 4, 0.2, 0.1, 0.3, 0.1)
    pp.create_xward(feeder, 4, 0.1, 0.1, 0.1, 0.1, 1, 20, 1.03)
    pp.create_asymmetric_load(feeder, 7, 0.1, 0.2, 0.3, 0.1)
    pp.create_storage(feeder, 4, 0.5, 1, q_mvar=0.1)
    pp.create_sgen(feeder, 7, 1, 0.2, scaling=0.5, min_p_mw=0, max_p_mw=1, min_q_mvar=-1, max_q_mvar=1)
    pp.create_impedance(feeder, 10, 7, 0.1, 0.2, 30, gf_pu=0.001, bf_pu=0.002, gt_pu=0.003, bt_pu=0.001)
    solve_and_confirm(feeder)
    assert (feeder.res_sgen.p_mw[0], feeder.res_storage.p_mw[0]) == pytest.approx((0.5, 0.5), abs=1e-6)


@pytest.mark.parametrize("direction", [1, -1])
def test_dc_line(feeder, direction):
    ends = (4, 7)[::direction]
    feeder.line.loc[1, "max_i_ka"] = 0.03
    q_limits = {"min_q_from_mvar": -1, "max_q_from_mvar": 1, "min_q_to_mvar": -1, "max_q_to_mvar": 1}
    pp.create_dcline(feeder, *ends, direction, 2, 0.01, 1, 1, max_p_mw=5, **q_limits)
    solution = solve_and_confirm(feeder)
    assert solution.dc_line_p[0] > 0.8
    flow = power_flow_on_results(feeder)
    np.testing.assert_allclose(feeder.res_dcline[flow.res_dcline.columns], flow.res_dcline, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net: pp.create_svc(net, 4, 1, -10, 1, 90), "svc 0: .*not supported"),
        (lambda net: add_unit(net, pp.create_load, 4, 0, 1, const_z_p_percent=50), "load 1: .*controllable"),
        (lambda net: pp.create_load(net, 4, 1, const_z_q_percent=60, const_i_q_percent=60), "load 1: .*at most 100"),
        (lambda net: pp.set_user_pf_options(net, tdpf=True), "user_pf_options tdpf"),
        (lambda net: pp.set_user_pf_options(net, ac=False), "user_pf_options ac"),
        (lambda net: pp.set_user_pf_options(net, trafo3w_losses="tertiary"), "trafo3w_losses: expected one of"),
        (lambda net: pp.create_load(net, 4, np.nan), "load 1: expected finite"),
        (lambda net: pp.create_impedance(net, 4, 7, 0.1, 0.1, 1, xtf_pu=0.2), "impedance 0: different r or x"),
        (lambda net: net.bus.drop(7, inplace=True), "expected a bus of the net"),
        (lambda net: net.ext_grid.drop(0, inplace=True), "expected an ext_grid"),
        (lambda net: add_unit(net, pp.create_sgen, 4, 3, 2), "generator sgen 0 .*pg_min at or below pg_max"),
        (lambda net: pp.create_line_from_parameters(net, 4, 7, 1, 0, 0, 0, 1), "line 2 .*non-zero impedance"),
    ],
)
def test_refusals_name_the_element(feeder, change, message):
    change(feeder)
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.load_case(feeder)


def test_results_go_only_to_the_net_that_was_solved(feeder):
    solution = opfnet.solve(opfnet.load_case(feeder))
    pp.create_sgen(feeder, 4, 1)
    with pytest.raises(opfnet.InputError, match="generators differ"):
        opfnet.write_back(solution, feeder)
    assert feeder.res_bus.empty
