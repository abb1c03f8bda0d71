"""Taps, shifts and shunts in whole steps, against every setting solved as a case without controls."""

import itertools
import json

import numpy as np
import pandapower
import pandapower.networks
import pytest

import opfnet
from opfnet.cli import main
from opfnet.grid.checker import check
from opfnet.grid.controls import with_controls
from opfnet.grid.network import network_of
from opfnet.methods.steps import held_batch
from opfnet.methods.steps.positions import steps_of
from opfnet.methods.steps.slopes import cost_slopes

ALL = ["taps", "shifts", "shunts"]


def mixed(name, seed):
    """Two taps of three positions, a shifter of three and a bank of two, in places drawn at random."""
    case, random = opfnet.load_case(name), np.random.default_rng(seed)
    ids = random.choice(case.branches.id, 3, replace=False)
    case = case.edit("branches", ids[:2], tap_min=0.96, tap_max=1.05, tap_step=0.04)
    case = case.edit("branches", ids[2], shift_min=-3, shift_max=5, shift_step=4)
    return case.add("shunts", bus=random.choice(case.buses.id), mvar=0.05 * case.pd.sum(), steps=1), ids


def fixed(case, tap, shift, position):
    bs = case.buses.bs + np.bincount(case.shunts.bus, (position - case.shunts.position) * case.shunts.mvar, case.n_bus)
    return case.edit("branches", tap=tap, shift=shift).edit("buses", bs=bs)


def least_cost(case, ids):
    costs = []
    for *taps, shift, on in itertools.product(*[[0.96, 1.0, 1.04]] * 2, [-3, 1, 5], [0, 1]):
        branches = case.edit("branches", ids[:2], tap=taps).edit("branches", ids[2], shift=shift).branches
        costs.append(opfnet.solve(fixed(case, branches.tap, branches.shift, np.array([on]))).cost)
    return np.nanmin(costs)


@pytest.mark.parametrize(("name", "seed"), [("case5_pjm", 0), ("case14_ieee__api", 1), ("case30_as__api", 2)])
def test_the_search_finds_the_best_of_all_settings(name, seed):
    case, ids = mixed(name, seed)
    found, best, rows = opfnet.solve(case, controls=ALL), least_cost(case, ids), case.branches.rows_of(ids)
    assert found.status == "optimal" and found.cost == pytest.approx(best, rel=1e-4)
    assert set(found.tap[rows[:2]].round(12)) <= {0.96, 1.0, 1.04} and round(found.shift[rows[2]], 12) in (-3, 1, 5)
    assert found.shunt_position[0] in (0, 1)
    relaxed = opfnet.solve(case, controls=ALL, continuous=True)
    assert found.continuous_cost == pytest.approx(relaxed.cost) and relaxed.cost < found.cost
    assert np.isnan(relaxed.continuous_cost)
    assert check(
        network_of(found.case), held_batch(found.case, found.batch, found.answers), found.answers.point
    ).optimal
    plain = opfnet.solve(fixed(case, found.tap, found.shift, found.shunt_position))
    assert found.cost == pytest.approx(plain.cost, rel=1e-6) and found.price == pytest.approx(plain.price, abs=0.05)


def test_batches_folders_and_ipopt_agree_with_single_solves(tmp_path):
    case, _ = mixed("case14_ieee", 3)
    hours = opfnet.Scenarios(pd=np.outer([0.8, 1.0, 9.0, 1.1], case.pd))
    found = opfnet.solve(case, hours, controls=ALL)
    assert found.status.tolist() == ["optimal", "optimal", "infeasible", "optimal"] and found.unserved[2].sum() > 0
    alone = [opfnet.solve(case, hours[k], controls=ALL).cost[0] for k in range(4)]
    np.testing.assert_allclose(found.cost, alone, rtol=1e-4)
    np.testing.assert_allclose(opfnet.solve(case, hours, controls=ALL, out=tmp_path).summary["cost"], found.cost)
    by_ipopt = opfnet.solve(case, hours[:2], controls=ALL, method="ipopt")
    assert set(by_ipopt.engine) == {"ipopt"} and by_ipopt.cost == pytest.approx(found.cost[:2], rel=1e-4)
    flow = opfnet.power_flow(case, hours[3], dispatch=found[3])
    np.testing.assert_allclose(flow.vm[0], found.vm[3], atol=1e-6)


def two_banks(vm_min, vm_max):
    """A load whose voltage only its banks can set: to 0.9472 without them, and 0.0107 higher for each 10 MVAr."""
    net = pandapower.create_empty_network(sn_mva=100)
    pandapower.create_buses(net, 2, 110, min_vm_pu=[1, vm_min], max_vm_pu=[1, vm_max])
    pandapower.create_ext_grid(net, 0)
    pandapower.create_impedance(net, 0, 1, 0.0, 0.1, 100)
    pandapower.create_load(net, 1, 10, 50)
    case = opfnet.load_case(net, objective="losses").edit("branches", r=0.001)
    return case.add("shunts", bus=[1, 1], mvar=[30, 50], steps=1)


def test_a_scenario_is_infeasible_only_if_every_setting_is():
    """The voltages are 0.947, 0.977, 1 and 1.033. Both banks at a half give 0.988, and round to none or to both."""
    found = opfnet.solve(two_banks(0.97, 0.98), controls="shunts")
    assert found.status == "optimal" and found.shunt_position.tolist() == [1, 0]
    assert opfnet.solve(two_banks(0.98, 0.99), controls="shunts", continuous=True).status == "optimal"
    for method in ("ac", "ipopt"):
        between = opfnet.solve(two_banks(0.98, 0.99), controls="shunts", method=method)
        assert between.status == "infeasible" and np.isfinite(between.continuous_cost)


def test_many_taps_end_near_the_continuous_cost():
    case = opfnet.load_case("case300_ieee")
    ids = case.branches.id[case.branches.tap != 1]
    case = case.edit("branches", ids, tap_min=0.9, tap_max=1.1, tap_step=0.025).edit("branches", ids[0], tap_step=0)
    found = opfnet.solve(case, controls="taps")
    relaxed = opfnet.solve(case, controls="taps", continuous=True)
    rounded = case.edit("branches", ids, tap=(relaxed.tap[case.branches.rows_of(ids)] / 0.025).round() * 0.025)
    assert relaxed.cost < found.cost < min(1.0005 * relaxed.cost, 0.9999 * opfnet.solve(rounded).cost)
    positions = found.tap[case.branches.rows_of(ids)] / 0.025
    assert np.flatnonzero(np.abs(positions - positions.round()) > 1e-9).tolist() == [0]


@pytest.mark.parametrize("limits_current", [False, True])
def test_slopes_equal_finite_differences(limits_current):
    """A step that is longer than the range holds a control at its lower end."""
    case = opfnet.load_case("case30_ieee").edit("branches", 1, tap_min=0.99, tap_max=1.03, tap_step=1)
    case = case.edit("branches", [1, 12], shift_min=0.3, shift_max=2, shift_step=5, limits_current=limits_current)
    case = case.add("shunts", bus=30, mvar=2, steps=2).add("interfaces", branches=[12], p_max=14.98)
    found = opfnet.solve(case, controls=ALL)
    assert found.rating_price[0] > 1 and found.interface_price[0] > 0.01
    setting, slopes = [found.tap, found.shift, found.shunt_position], cost_slopes(network_of(found.case), found.answers)
    for column, kind, row, size in ((0, 0, 0, 1e-4), (2, 1, 0, 1e-2), (3, 1, 11, 1e-3), (4, 2, 0, 1e-2)):
        costs = []
        for sign in (1, -1):
            moved = [values.copy() for values in setting]
            moved[kind][row] += sign * size
            costs.append(opfnet.solve(fixed(case, *moved)).cost)
        per_unit = np.radians(size) if kind == 1 else size
        assert slopes[0, column] == pytest.approx((costs[0] - costs[1]) / (2 * per_unit), rel=0.02)


def test_the_tap_positions_of_a_pandapower_net_hold_in_runpp():
    net = pandapower.networks.simple_four_bus_system()
    net.bus["min_vm_pu"], net.bus["max_vm_pu"] = 0.9, 1.05
    net.trafo["tap_changer_type"] = "Ratio"
    found = opfnet.solve(opfnet.load_case(net, objective="losses"), controls="taps")
    position = (found.tap[-1] - 1) / 0.025
    assert position == pytest.approx(round(position)) and round(position) != 0
    net.trafo["tap_pos"] = round(position)
    pandapower.runpp(net, numba=False)
    assert found.vm == pytest.approx(net.res_bus["vm_pu"].to_numpy(), abs=1e-6)


def test_the_command_keeps_to_steps_unless_told_otherwise(tmp_path, capsys):
    case, ids = mixed("case14_ieee__api", 1)
    words = ["solve", str(opfnet.write_case(case, tmp_path / "case.m")), "--controls", "taps,shifts,shunts"]

    def run(*more):
        with pytest.raises(SystemExit, match="0"):
            main([*words, *more])
        return capsys.readouterr().out

    whole, relaxed = json.loads(run("--json")), json.loads(run("--json", "--continuous"))
    assert whole["cost"] == pytest.approx(opfnet.solve(case, controls=ALL).cost) and whole["shunt_position"][0] in (
        0,
        1,
    )
    assert whole["continuous_cost"] == pytest.approx(relaxed["cost"]) and "continuous_cost" not in relaxed
    assert f"shift of branch {ids[2]}: " in run()


@pytest.mark.parametrize("side", ["hv", "lv"])
def test_the_steps_of_either_side_are_pandapower_s_positions(side):
    net = pandapower.networks.simple_four_bus_system()
    net.trafo["tap_changer_type"], net.trafo["tap_side"] = "Ratio", side
    steps = steps_of(with_controls(opfnet.load_case(net), "taps"))
    ratios = np.sort((1 + 0.025 * np.arange(-2, 3)) ** (1 if side == "hv" else -1))[:, None]
    assert steps.settings(np.arange(5.0)[:, None]) == pytest.approx(ratios)
    assert steps.positions(ratios).ravel() == pytest.approx(np.arange(5))
