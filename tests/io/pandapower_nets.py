"""Small pandapower nets, and pandapower's power flow as the judge of what is written back."""

import copy
from functools import cache

import numpy as np
import pandapower as pp

import opfnet

BRANCHES = ("line", "trafo", "trafo3w")


def with_costs_and_limits(net):
    """Give a power-flow net something to optimise, within limits that its own set points keep."""
    if len(net.poly_cost):
        return net
    pp.runpp(net, numba=False)
    net.bus["min_vm_pu"] = min(0.9, net.res_bus.vm_pu.min() - 0.01)
    net.bus["max_vm_pu"] = max(1.08, net.res_bus.vm_pu.max() + 0.01)
    for kind in BRANCHES:
        net[kind]["max_loading_percent"] = np.maximum(100, net[f"res_{kind}"].loading_percent.fillna(0) + 1)
    net.ext_grid[["min_p_mw", "min_q_mvar", "max_p_mw", "max_q_mvar"]] = -1e4, -1e4, 1e4, 1e4
    for kind, price in (("gen", 30), ("sgen", 10)):
        table = net[kind]
        room = np.maximum(net[f"res_{kind}"].q_mvar.abs(), 0.3 * table.p_mw)
        table["controllable"], table["min_p_mw"], table["max_p_mw"] = True, 0.0, 1.5 * table.p_mw
        table["min_q_mvar"], table["max_q_mvar"] = -1.1 * room, 1.1 * room
        for index in table.index:
            pp.create_poly_cost(net, index, kind, price + index % 7, check=False)
    for index in net.ext_grid.index:
        pp.create_poly_cost(net, index, "ext_grid", 50)
    return net


def power_flow_on_results(net):
    """pandapower's power flow, from its own start, with the dispatch in the net's result tables as set points."""
    flow = copy.deepcopy(net)
    for kind in ("sgen", "load", "storage"):
        flow[kind]["p_mw"], flow[kind]["q_mvar"] = net[f"res_{kind}"].p_mw, net[f"res_{kind}"].q_mvar
        flow[kind]["scaling"] = 1.0
    flow.gen["p_mw"], flow.gen["scaling"] = net.res_gen.p_mw, 1.0
    for kind in ("gen", "ext_grid"):
        flow[kind]["vm_pu"] = net.res_bus.vm_pu[flow[kind].bus].to_numpy()
    flow.ext_grid["va_degree"] = net.res_bus.va_degree[flow.ext_grid.bus].to_numpy()
    flow.dcline["p_mw"] = np.where(net.dcline.p_mw <= 0, -net.res_dcline.p_to_mw, net.res_dcline.p_from_mw)
    flow.dcline["vm_from_pu"], flow.dcline["vm_to_pu"] = net.res_dcline.vm_from_pu, net.res_dcline.vm_to_pu
    pp.runpp(flow, numba=False, tolerance_mva=1e-9, max_iteration=30)
    return flow


def solve_and_confirm(net):
    solution = opfnet.solve(opfnet.load_case(net))
    assert solution.status == "optimal"
    opfnet.write_back(solution, net)
    flow, n = power_flow_on_results(net), len(net.bus)
    ours = solution.vm[:n] * np.exp(1j * np.radians(solution.va[:n]))
    theirs = (flow.res_bus.vm_pu * np.exp(1j * np.radians(flow.res_bus.va_degree))).to_numpy()
    print(f"voltages differ by {np.nanmax(np.abs(ours - theirs)):.1e}")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6)

    assert not (flow.res_bus.vm_pu > net.bus.max_vm_pu + 1e-6).any()
    assert not (flow.res_bus.vm_pu < net.bus.min_vm_pu - 1e-6).any()
    for kind in BRANCHES:
        if len(net[kind]):
            assert not (flow[f"res_{kind}"].loading_percent > net[kind].max_loading_percent + 1e-3).any()
            np.testing.assert_allclose(net[f"res_{kind}"], flow[f"res_{kind}"], atol=2e-3)
    for kind in ("ext_grid", "gen", "sgen"):
        # A power flow shares the output of one bus between its units in its own way.
        for column in ("p_mw", "q_mvar") if len(net[kind]) else ():
            written = net[f"res_{kind}"][column][net[kind].in_service]
            limits = net[kind].reindex(written.index, columns=[f"min_{column}", f"max_{column}"])
            assert not (written > limits[f"max_{column}"] + 1e-4).any()
            assert not (written < limits[f"min_{column}"] - 1e-4).any()
    assert_same_results(net, flow, "bus ward xward shunt impedance switch motor asymmetric_load")
    return solution


def assert_same_results(net, flow, kinds):
    for kind in kinds.split():
        if len(net[kind]):
            expected = flow[f"res_{kind}"]
            np.testing.assert_allclose(net[f"res_{kind}"][expected.columns], expected, atol=2e-3, err_msg=kind)


@cache
def _feeder():
    net = pp.create_empty_network(sn_mva=10)
    for index in (10, 4, 7):
        pp.create_bus(net, 20, index=index, min_vm_pu=0.9, max_vm_pu=1.1)
    pp.create_ext_grid(net, 10, vm_pu=1.05, va_degree=10, min_p_mw=-99, max_p_mw=99, min_q_mvar=-99, max_q_mvar=99)
    for ends in ((10, 4), (4, 7)):
        pp.create_line_from_parameters(net, *ends, 2, 0.1, 0.2, 200, 0.4, max_loading_percent=100)
    pp.create_load(net, 7, 4, 1, scaling=0.5)
    pp.create_poly_cost(net, 0, "ext_grid", 50)
    return net


def make_feeder():
    return copy.deepcopy(_feeder())


def add_unit(net, create, bus, low, high, **more):
    limits = {"min_p_mw": low, "max_p_mw": high, "min_q_mvar": 0, "max_q_mvar": 0}
    if create is pp.create_storage:
        more["max_e_mwh"] = 10
    return create(net, bus, p_mw=1, controllable=True, **limits, **more)


def make_station():
    """Both kinds of transformer, a switch with an impedance and an open cable. Nothing in it is controllable."""
    return copy.deepcopy(_station())


@cache
def _station():
    net = pp.create_empty_network(sn_mva=10)
    for name, kv in (("Nord", 110), ("Markt", 20), ("Werk", 20), ("Hof", 10), ("Feld", 20), ("Süd", 20)):
        pp.create_bus(net, kv, name=name, min_vm_pu=0.7, max_vm_pu=1.3)
    pp.create_ext_grid(net, 0, vm_pu=1.02, va_degree=5, name="Netz")
    pp.create_poly_cost(net, 0, "ext_grid", 40)
    taps = {"tap_side": "hv", "tap_neutral": 0, "tap_min": -9, "tap_max": 9, "tap_step_percent": 1.5, "tap_pos": 2}
    taps |= {"tap_changer_type": "Ratio", "max_loading_percent": 100}
    pp.create_transformer_from_parameters(net, 0, 1, 25, 110, 21, 0.4, 12, 60, 2, 150, name="T1", df=0.9, **taps)
    sizes = (110, 20, 10, 40, 25, 15, 10, 11, 12, 0.3, 0.3, 0.3, 80, 2)
    pp.create_transformer3w_from_parameters(net, 0, 2, 3, *sizes, 150, 150, name="T2", **taps)
    for ends in ((1, 4), (2, 4)):
        line = pp.create_line_from_parameters(net, *ends, 6, 0.2, 0.3, 300, 0.4, max_loading_percent=100, parallel=2)
    net.line["temperature_degree_celsius"], net.line["alpha"] = 80.0, 0.004
    pp.create_switch(net, 4, line, "l", closed=False)
    pp.create_switch(net, 4, 5, "b", z_ohm=1.5, in_ka=0.6)
    pp.create_switch(net, 1, 0, "t", in_ka=1.0)
    for bus, p_mw in ((2, 9), (3, 5), (4, 4), (5, 3)):
        pp.create_load(net, bus, p_mw, p_mw / 3)
    return net


def assert_like_runpp(net, case=None):
    """For a net that leaves nothing to choose."""
    flow = copy.deepcopy(net)
    pp.runpp(flow, numba=False)
    solution = opfnet.solve(case or opfnet.load_case(net))
    np.testing.assert_allclose(solution.vm[: len(net.bus)], flow.res_bus.vm_pu, atol=1e-7)
    opfnet.write_back(solution, net)
    assert_same_results(net, flow, "line trafo trafo3w switch ext_grid sgen shunt")
    return solution, flow
