"""The power flow against pandapower's, against optima that it must reproduce, and against its own rules."""

import copy

import numpy as np
import pandapower as pp
import pandapower.networks as nets
import pandas as pd
import pytest

import opfnet
from opfnet.grid.equations import admittance_matrix
from opfnet.grid.network import network_of


@pytest.fixture(scope="module")
def case14():
    return opfnet.load_case("case14_ieee")


@pytest.fixture(scope="module")
def case118():
    return opfnet.load_case("case118_ieee")


def assert_balanced(flow):
    """By the admittance matrix, for a case with nothing but generators and plain loads."""
    case, voltage = flow.case, np.atleast_2d(flow.voltage)
    given = {} if flow.scenarios is None else flow.scenarios.given()
    for k, v in enumerate(np.nan_to_num(voltage)):
        on = given["branch_on"][k] if "branch_on" in given else case.branches.in_service
        drawn = v * (admittance_matrix(network_of(case), on) @ v).conj() * case.base_mva
        drawn += (given["pd"][k] + 1j * given["qd"][k] if "pd" in given else case.pd + 1j * case.qd) * (v != 0)
        np.subtract.at(drawn, case.generators.bus, np.atleast_2d(flow.pg + 1j * flow.qg)[k])
        assert np.abs(drawn).max() < 1e-5


def assert_like_runpp(net, **options):
    rule = {"slack": "shared" if options.get("distributed_slack") else "reference"}
    flow = opfnet.power_flow(opfnet.load_case(net), q_limits=bool(options.get("enforce_q_lims")), **rule)
    ours = copy.deepcopy(net)
    opfnet.write_back(flow, ours)
    pp.runpp(net, tolerance_mva=1e-9, calculate_voltage_angles=True, numba=False, **options)
    for table, column, unit in (("bus", "vm_pu", 1), ("bus", "va_degree", 57.3), ("line", "q_to_mvar", 1e3)):
        found, expected = (each[f"res_{table}"][column] / unit for each in (ours, net))
        np.testing.assert_allclose(found, expected, atol=1e-7, rtol=0)
    np.testing.assert_allclose(ours.res_gen[["p_mw", "q_mvar"]], net.res_gen[["p_mw", "q_mvar"]], atol=1e-4)


@pytest.mark.parametrize("name", ["case30", "example_multivoltage", "create_cigre_network_lv"])
def test_voltages_are_pandapowers(name):
    assert_like_runpp(getattr(nets, name)())


def test_reactive_limits_and_a_shared_slack_are_pandapowers():
    net = nets.case118()
    assert_like_runpp(net, enforce_q_lims=True)
    assert np.isclose(net.res_gen.q_mvar, net.gen.min_q_mvar).any()
    net = nets.case39()
    net.gen["slack_weight"], net.gen["max_p_mw"], net.load["scaling"] = np.arange(len(net.gen)), 5000.0, 1.02
    net.ext_grid["max_p_mw"] = 5000.0
    pp.reset_results(net)
    assert_like_runpp(net, distributed_slack=True)


def test_several_external_grids_each_hold_their_angle():
    net = nets.case9()
    pp.create_ext_grid(net, 4, vm_pu=1.01, va_degree=-2)
    assert_like_runpp(net)
    first_out = opfnet.Scenarios(generator_on=pd.DataFrame({"ext_grid 0": [False]}))
    flow = opfnet.power_flow(opfnet.load_case(net), first_out)
    net.ext_grid.loc[0, "in_service"] = False
    pp.runpp(net, numba=False, calculate_voltage_angles=True)
    np.testing.assert_allclose(flow.va[0], net.res_bus.va_degree, atol=1e-5)


def test_every_oddity_reproduces_its_optimum(root):
    for path in sorted((root / "cases" / "oddities").glob("*.m")):
        case = opfnet.load_case(path)
        optimum = opfnet.solve(case)
        flat = case.replace(generators=case.generators.replace(pg=optimum.pg, qg=optimum.qg))
        for flow in (
            opfnet.power_flow(case, dispatch=optimum, slack="shared", q_limits=True),
            opfnet.power_flow(case, dispatch=optimum),
        ):
            assert flow.status == "converged" and flow.violation < 1e-5, path.name
            assert flow.cost == pytest.approx(optimum.cost, rel=1e-6), path.name
            for name in ("voltage", "pg", "qg", "p_from", "q_to", "dc_line_p"):
                np.testing.assert_allclose(getattr(flow, name), getattr(optimum, name), atol=1e-3, err_msg=path.name)
        if not len(case.dc_lines):
            cold = opfnet.power_flow(flat, vm=np.nan_to_num(optimum.vm[case.generators.bus], nan=1))
            np.testing.assert_allclose(cold.voltage, optimum.voltage, atol=1e-6, err_msg=path.name)


def test_the_taps_of_each_solution_are_kept(case14):
    case = case14.edit("branches", [8, 9, 10], tap_min=0.9, tap_max=1.1, shift_min=-5, shift_max=5)
    scenarios = opfnet.Scenarios(pd=np.outer([0.8, 0.9, 1.0], case.pd))
    optimum = opfnet.solve(case, scenarios, controls=["taps", "shifts"])
    flow = opfnet.power_flow(case, scenarios, dispatch=optimum)
    assert np.abs(flow.tap - case.branches.tap).max() > 0.01
    for name in ("voltage", "tap", "shift", "q_from", "p_to"):
        np.testing.assert_allclose(getattr(flow, name), getattr(optimum, name), atol=1e-4)


def test_random_outages_keep_the_response_rule(case118):
    case, units, random = case118, case118.generators, np.random.default_rng(0)
    optimum, factor = opfnet.solve(case), random.uniform(0.9, 1.1, (30, case.n_bus))
    on = random.random((30, case.n_gen)) > 0.02
    scenarios = opfnet.Scenarios(
        pd=case.pd * factor, qd=case.qd * factor, generator_on=on, branch_on=random.random((30, case.n_branch)) > 0.005
    )
    flows = opfnet.power_flow(case, scenarios, dispatch=optimum, slack="shared", q_limits=True)
    whole = flows.solved & (np.ptp(flows.batch.reference, axis=1) == 0)
    flow, on = flows[whole], on[whole]
    assert len(flow) > 20
    assert_balanced(flow)
    off = (flow.vm - optimum.vm)[:, units.bus] * on
    assert (off > 1e-4).any() and (off < -1e-4).any()
    assert np.abs(flow.qg - units.qg_max)[off < -1e-7].max() < 1e-5
    assert np.abs(flow.qg - units.qg_min)[off > 1e-7].max() < 1e-5
    assert (np.abs(flow.qg - np.clip(flow.qg, units.qg_min, units.qg_max)) * on).max() < 1e-4
    for pg, running in zip(flow.pg, on, strict=True):
        shares = ((pg - optimum.pg) / np.maximum(units.pg_max, 1))[running]
        level = shares[np.abs(shares).argmax()]
        expected = np.clip(optimum.pg + level * units.pg_max, units.pg_min, units.pg_max) * running
        np.testing.assert_allclose(pg, expected, atol=1e-4)


def test_a_batch_is_its_scenarios_one_by_one_on_any_threads(case118):
    factor = np.random.default_rng(1).uniform(0.8, 1.2, (600, case118.n_bus))
    scenarios = opfnet.Scenarios(pd=case118.pd * factor, qd=case118.qd * factor)
    one, two = (opfnet.power_flow(case118, scenarios, q_limits=True, workers=workers) for workers in (1, 2))
    assert one.solved.sum() > 300 and np.array_equal(one.vm, two.vm)
    for k in np.flatnonzero(one.solved)[::100]:
        np.testing.assert_allclose(opfnet.power_flow(case118, scenarios[k], q_limits=True).vm[0], one.vm[k], atol=1e-7)


def test_an_island_lives_on_its_own_units_or_goes_dark(case14):
    case = case14.edit("buses", 8, pd=10.0).edit("generators", 5, pg_max=50.0)
    parted = {"branch_on": pd.DataFrame({14: [False, False]}), "generator_on": pd.DataFrame({5: [True, False]})}
    for slack in ("reference", "shared"):
        flow = opfnet.power_flow(case, opfnet.Scenarios(**parted), slack=slack)
        assert_balanced(flow)
        assert flow.solved.all() and flow.pg[:, 4] == pytest.approx([10, 0]) and flow.unserved[:, 7].tolist() == [0, 10]
        assert np.isnan(flow.vm[1, 7]) and flow.violation[1] >= 0.1


def test_the_largest_unit_stands_in_for_the_reference(case14):
    flow = opfnet.power_flow(case14, opfnet.Scenarios(generator_on=pd.DataFrame({1: [False]})))
    assert_balanced(flow)
    assert flow.pg[0, 1] > case14.pd.sum() and flow.va[0, 0] == pytest.approx(0, abs=1e-9)


def test_an_island_without_a_generator_lives_on_its_dc_line(case14):
    case = case14.add("buses", 15, pd=20, qd=5, vm_min=0.9, vm_max=1.1)
    case = case.add("dc_lines", bus_from=2, bus_to=15, p_max=50, q_to_min=-9, q_to_max=9, loss=1, loss_share=0.05)
    for slack in ("reference", "shared"):
        flow = opfnet.power_flow(case, slack=slack)
        assert (flow.status, flow.dc_line_p[0], flow.dc_line_q_to[0]) == (
            "converged",
            pytest.approx(21 / 0.95),
            pytest.approx(5),
        )
        assert flow.pg.sum() == pytest.approx(case14.pd.sum() + 21 / 0.95 + (flow.p_from + flow.p_to).sum())


def test_units_hold_a_bus_from_afar_until_their_limits(case14):
    case = case14.edit("generators", [4, 5], regulated_bus=9, vm=1.0, qg_min=-40, qg_max=[60, 20], qg=0)
    flow = opfnet.power_flow(case, vm={4: [1.02, 1.3], 5: [1.02, 1.3]}, q_limits=True)
    assert_balanced(opfnet.power_flow(case, slack="shared"))
    assert flow.vm[0, 8] == pytest.approx(1.02, abs=1e-8) and flow.qg[0, 3] == pytest.approx(3 * flow.qg[0, 4])
    assert flow.vm[1, 8] < 1.2 and flow.qg[1, 3:] == pytest.approx([60, 20])
    with pytest.raises(opfnet.InputError, match="regulated_bus"):
        opfnet.power_flow(case.add("generators", bus=6, pg_min=0, pg_max=1, qg_min=-1, qg_max=1))


def test_a_failure_says_where_the_mismatch_is(case14):
    flow = opfnet.power_flow(case14.edit("buses", 14, pd=400.0))
    assert flow.status == "failed" and np.isnan(flow.cost) and flow.surplus.argmin() == 13
    assert "MW missing at bus" in flow.reason and "p.u., at bus 14" in flow.reason
    short = opfnet.power_flow(case14.edit("generators", 1, pg_max=180.0), slack="shared")
    assert short.status == "failed" and "at their pg_max" in short.reason and short.pg[:2] == pytest.approx([180, 59])
    losses = (short.p_from + short.p_to).sum()
    assert short.surplus.sum() == pytest.approx(239 - case14.pd.sum() - losses)


@pytest.mark.parametrize("ratio", [1e-5, 1e4])
def test_the_base_does_not_matter(case14, ratio):
    lines = case14.branches
    lines = lines.replace(r=lines.r * ratio, x=lines.x * ratio, b_from=lines.b_from / ratio, b_to=lines.b_to / ratio)
    odd, usual = (opfnet.power_flow(case) for case in (case14.replace(base_mva=100 * ratio, branches=lines), case14))
    np.testing.assert_allclose(odd.voltage, usual.voltage, atol=1e-7)
    assert odd.cost == pytest.approx(usual.cost) and 0.1 < odd.violation / usual.violation < 10


def test_it_needs_no_costs_and_others_take_its_result(case14, tmp_path):
    free = case14.replace(generators=case14.generators.replace(cost=None), has_costs=False)
    flow = opfnet.power_flow(free, q_limits=True)
    assert flow.cost == pytest.approx(flow.pg.sum())
    opfnet.write_case(flow, tmp_path / "solved.m")
    again = opfnet.power_flow(opfnet.load_case(tmp_path / "solved.m"))
    assert again.iterations <= 1 and again.voltage == pytest.approx(flow.voltage, abs=1e-7)
    assert opfnet.solve(case14, start=opfnet.power_flow(case14)).cost == pytest.approx(2178.08, rel=1e-5)
    assert pd.read_csv(flow.to_csv(tmp_path / "tables")[0])["violation"][0] == pytest.approx(flow.violation)


TABLES = {
    "wide": "time,2,vm 3\n2030-01-01 00:00,40,1.02\n2030-01-01 01:00,55.5,1.03\n",
    "units": "hour;Gen 2 [kW];3 vm (p.u.)\n1;40000;1,02\n2;55500;1,03\n",
    "long": "hour,generator,pg,vm\n1,2,40,1\n1,3,0,1.02\n2,3,0,1.03\n2,2,55.5,1\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_set_points_come_from_tables(case14, tmp_path, name):
    (tmp_path / "plan.csv").write_text(TABLES[name])
    flow = opfnet.power_flow(case14, dispatch=tmp_path / "plan.csv")
    assert flow.pg[:, 1] == pytest.approx([40, 55.5]) and flow.vm[:, 2] == pytest.approx([1.02, 1.03])
    assert flow.summary.index[0] in (1, pd.Timestamp("2030-01-01"))


def test_set_points_come_from_written_results(case14, tmp_path):
    scenarios = opfnet.Scenarios(pd=np.outer([1.0, 1.15], case14.pd))
    optimum = opfnet.solve(case14.edit("generators", 1, pg_max=270.0), scenarios)
    optimum.to_csv(tmp_path)
    for dispatch in (tmp_path / "generators.csv", optimum.generators, optimum.pg, {"pg": optimum.pg}):
        flow = opfnet.power_flow(case14, scenarios, dispatch=dispatch, vm=optimum.vm[:, case14.generators.bus])
        np.testing.assert_allclose(flow.voltage, optimum.voltage, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slack": "spread"}, "slack"),
        ({"q_limits": "no"}, "q_limits"),
        ({"pg": np.zeros((3, 5)), "vm": np.ones((2, 5))}, "3 in pg and 2 in vm"),
        ({"pg": [1, 2]}, "pg: expected 5 columns"),
        ({"pg": {9: 1}}, "unknown '9'"),
        ({"pg": {2: np.nan}}, "finite"),
        ({"vm": {2: 135}}, "in p.u."),
        ({"qg": {2: 5}}, "holds a voltage"),
        ({"dispatch": {"pg": {2: 1}}, "pg": {2: 2}}, "once"),
        ({"pg": pd.DataFrame({2: [1, 2]}, ["a", "b"]), "vm": pd.DataFrame({2: [1, 1]}, ["b", "a"])}, "the row a"),
    ],
)
def test_set_points_without_a_use_are_refused(case14, options, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.power_flow(case14, **options)


def test_a_fixed_reactive_power_keeps_its_limits_if_asked(case14):
    case = case14.edit("generators", 3, holds_voltage=False, qg=55.0)
    assert [opfnet.power_flow(case, q_limits=asked).qg[2] for asked in (False, True)] == pytest.approx([55, 40])
