"""`write_back` sets the taps and shunts that a solve chose, so that pandapower's power flow finds the same state."""

import copy

import pandapower as pp
import pytest

import opfnet


@pytest.fixture(scope="module")
def station():
    net = pp.create_empty_network()
    high, middle, low, far = (pp.create_bus(net, kv, min_vm_pu=0.95, max_vm_pu=1.05) for kv in (110, 20, 10, 20))
    pp.create_ext_grid(net, high)
    pp.create_transformer(net, high, middle, "40 MVA 110/20 kV", index=7)
    pp.create_transformer3w(net, high, far, low, "63/25/38 MVA 110/20/10 kV")
    for bus in (middle, low, far):
        pp.create_load(net, bus, 15, 8)
    pp.create_shunt(net, middle, -2, step=0, max_step=5)
    return net


def test_pandapower_finds_the_state_that_was_written(station):
    net = copy.deepcopy(station)
    opfnet.write_back(opfnet.solve(opfnet.load_case(net, objective="losses"), controls=["taps", "shunts"]), net)
    assert net.trafo.tap_pos[7] != 0 and net.trafo3w.tap_pos[0] != 0 and net.shunt.step[0] > 0
    written = copy.deepcopy(net)
    pp.runpp(net, numba=False)
    for table, column in (("res_bus", "vm_pu"), ("res_bus", "q_mvar"), ("res_shunt", "q_mvar"), ("res_trafo", "pl_mw")):
        assert written[table][column].to_numpy() == pytest.approx(net[table][column].to_numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("table", "column", "value", "options", "message"),
    [
        ("trafo", "tap_side", "hv", {"continuous": True}, "trafo 7.*one tap changer"),
        ("trafo", "tap_side", "lv", {}, "trafo 7.*impedance"),
        ("shunt", "p_mw", 0.05, {}, "no active power"),
    ],
)
def test_what_pandapower_would_solve_otherwise_is_refused(station, table, column, value, options, message):
    net = copy.deepcopy(station)
    net[table][column] = value
    solution = opfnet.solve(opfnet.load_case(net, objective="losses"), controls=["taps", "shunts"], **options)
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.write_back(solution, net)
    assert net.trafo.tap_pos[7] == 0 and net.res_bus.empty
