"""Reserves, emission caps, linear constraints and soft limits, against an independent model and finite differences."""

import json

import casadi as ca
import numpy as np
import pandas as pd
import pytest
from own_limits_reference import Reference

import opfnet
from opfnet import InputError, Scenarios
from opfnet.grid.network import network_of
from opfnet.grid.rows import crowded_packs

#: Four areas, quadratic costs, and units with a minimum output. Unit 3 is off, and branch 6 open.
GRID = opfnet.load_case("case24_ieee_rts")
UNITS, AREA = GRID.generators, GRID.buses.area[GRID.generators.bus]
RATE = np.where(UNITS.cost[:, 1] < 5, 0.0, np.where(UNITS.cost[:, 1] < 20, 0.95, 0.5))
GRID = (
    GRID.edit("generators", emission_rate=RATE, name=[f"G{k}" for k in UNITS.id])
    .edit("generators", 3, in_service=False)
    .edit("branches", 6, in_service=False)
    .edit("buses", area_name=np.array(["", "West", "East", "Hill", "Lake"])[GRID.buses.area])
    .add("dc_lines", bus_from=22, bus_to=6, p_min=0, p_max=80, loss_share=0.03)
)
UP_COST, DOWN_COST = np.where(UNITS.id % 3 == 0, 0.0, 1 + UNITS.id / 10), 2 + UNITS.id % 4
CASE = (
    GRID.edit("generators", reserve_up_max=0.3 * UNITS.pg_max, reserve_up_cost=UP_COST, reserve_down_cost=DOWN_COST)
    .add("reserves", "all", requirement=380)
    .add("reserves", "lake", area="lake", requirement=70)
    .add("reserves", "foot", generators=["G9", 10, 12], requirement=70, direction="down")
    .add("emission_caps", "co2", limit=1390)
    .add("constraints", "mix", pg={"G23": 20, 12: -5}, p_to={23: -10}, dc_line_p={1: 4}, upper=3900)
    .add("constraints", "var", qg=[15, 22], q_from={10: -1}, q_to={7: 0.5}, lower=435)
    .add("interfaces", "tie", branches={7: -1, 14: -1, 15: -1}, p_max=420)
)
#: Each limit with the field of its price, and the sign of the cost's change for a higher limit.
LIMITS = [
    ("reserves", "all", "requirement", "reserve_price", 1),
    ("reserves", "lake", "requirement", "reserve_price", 1),
    ("reserves", "foot", "requirement", "reserve_price", 1),
    ("emission_caps", "co2", "limit", "emission_price", -1),
    ("constraints", "mix", "upper", "constraint_price", -1),
    ("constraints", "var", "lower", "constraint_price", -1),
    ("interfaces", "tie", "p_max", "interface_price", -1),
]


def slope(case, table, id_, column, step=0.05):
    value = getattr(getattr(case, table), column)[getattr(case, table).rows_of(id_)]
    low, high = (opfnet.solve(case.edit(table, id_, **{column: value + move})).cost for move in (-step, step))
    return (high - low) / (2 * step)


@pytest.fixture(scope="module")
def solution():
    return opfnet.solve(CASE)


@pytest.fixture(scope="module")
def optimum():
    model = Reference(GRID)
    up, down = model.reserve(1, 0.3 * UNITS.pg_max, UP_COST), model.reserve(-1, np.inf, DOWN_COST)
    for limit in (
        ca.sum1(up) >= 380,
        ca.dot(1.0 * (AREA == 4), up) >= 70,
        down[8] + down[9] + down[11] >= 70,
        ca.dot(RATE, model.pg) <= 1390,
        20 * model.pg[22] - 5 * model.pg[11] - 10 * model.p_to[22] + 4 * model.dc_line_p <= 3900,
        model.qg[14] + model.qg[21] - model.q_from[9] + 0.5 * model.q_to[6] >= 435,
        -model.p_from[6] - model.p_from[13] - model.p_from[14] <= 420,
    ):
        model.opti.subject_to(limit)
    return model.solve()


@pytest.mark.parametrize("how", ["ac", "ipopt", "pyomo", "other base"])
def test_the_cost_is_that_of_an_independent_model(how, optimum, solution):
    if how == "other base":
        lines = CASE.branches
        columns = {"r": lines.r * 1e3, "x": lines.x * 1e3, "b_from": lines.b_from / 1e3, "b_to": lines.b_to / 1e3}
        found = opfnet.solve(CASE.replace(base_mva=1e5, branches=lines.replace(**columns)))
    else:
        found = opfnet.solve_pyomo(opfnet.to_pyomo(CASE)) if how == "pyomo" else opfnet.solve(CASE, method=how)
    assert (found.status, found.engine) == ("optimal", "ipopt" if how in ("ipopt", "pyomo") else "block")
    assert found.cost == pytest.approx(optimum, rel=2e-6)
    for name in ("reserve_price", "emission_price", "constraint_price", "interface_price"):
        np.testing.assert_allclose(getattr(found, name), getattr(solution, name), atol=5e-3)


@pytest.mark.parametrize(("table", "id_", "column", "field", "sign"), LIMITS)
def test_a_price_is_the_slope_of_the_cost(solution, table, id_, column, field, sign):
    price = getattr(solution, field)[getattr(CASE, table).rows_of(id_)]
    assert abs(price) > 0.05 and sign * price == pytest.approx(slope(CASE, table, id_, column), rel=2e-3)
    assert getattr(solution, table).loc[id_, field] == price
    assert solution.binding.set_index(["id", "limit"]).loc[(id_, column), "price"] == pytest.approx(abs(price))


def test_the_limits_of_units_are_priced_with_their_reserves(solution):
    binding = solution.binding.query("element == 'generator' and limit.str.contains('pg|reserve')")
    for limit, sign in (("pg_max", -1), ("pg_min", 1), ("reserve_up_max", -1)):
        some = binding[binding["limit"] == limit]
        if limit == "pg_max":  # the unit itself stays below this limit, as its reserve takes the rest
            some = some[solution.reserve_up[UNITS.rows_of(some["id"])] > 1]
        id_, price = some.nlargest(1, "price")[["id", "price"]].iloc[0]
        assert sign * price == pytest.approx(slope(CASE, "generators", id_, limit, 0.01), rel=5e-3)


def test_the_values_are_the_sums_of_the_solution(solution):
    s, running = solution, CASE.generators.in_service
    np.testing.assert_allclose(s.reserve_held, [380, 70, 70], atol=1e-2)
    np.testing.assert_allclose([s.emission_total[0], s.emissions.sum(), RATE @ s.pg], 1390, atol=1e-2)
    np.testing.assert_allclose(s.constraint_value, [3900, 435], atol=2e-2)
    headroom = running * np.minimum(UNITS.pg_max - s.pg, 0.3 * UNITS.pg_max)
    assert (s.reserve_up <= headroom + 1e-3).all() and s.reserve_up[2] == 0
    np.testing.assert_allclose(s.reserve_up[UP_COST == 0], headroom[UP_COST == 0], atol=1e-6)
    fuel = running @ (UNITS.cost * s.pg[:, None] ** np.arange(3)).sum(axis=1)
    assert s.cost - fuel == pytest.approx(s.reserve_cost) == UP_COST @ s.reserve_up + DOWN_COST @ s.reserve_down


def test_a_batch_follows_each_scenario():
    """Lower limits, an outage, and the loss of branch 11, which strands the units at bus 7 with its load."""
    case = CASE.edit("reserves", "all", requirement=200).edit("constraints", in_service=False)
    case = case.edit("emission_caps", limit=1600).edit("reserves", "foot", generators=[12, 13, 14])
    hours = Scenarios(
        pd=np.outer([0.9, 0.92, 0.88, 0.9], case.pd),
        pg_max=pd.DataFrame({"G23": [400, 300, 400, 400], "G13": [197, 150, 197, 120]}),
        generator_on=pd.DataFrame({"G24": [True, True, False, True]}),
        branch_on=pd.DataFrame({11: [True, True, True, False]}),
    )
    found = opfnet.solve(case, hours)
    assert set(found.status) == {"optimal"} and set(found.engine) == {"block"} and found.reserve_up[2, 23] == 0
    for k in range(4):
        alone = case.edit("buses", pd=hours.pd[k], qd=case.qd * hours.pd[k].sum() / case.pd.sum())
        alone = alone.edit("generators", [23, 13], pg_max=hours.pg_max[k])
        alone = alone.edit("generators", 24, in_service=k != 2).edit("branches", 11, in_service=k != 3)
        assert found.cost[k] == pytest.approx(opfnet.solve(alone, method="ipopt").cost, rel=2e-6)
    assert (found.pg + found.reserve_up <= found.scenarios.pg_max + 1e-3).all()


@pytest.mark.parametrize("n", [9, 30])
def test_one_unit_in_many_rows(n):
    others = np.delete(UNITS.id, 22)[-n:]
    limits = 380 + opfnet.solve(GRID).pg[others - 1] - np.arange(n) / 10
    case = GRID.add("constraints", list(others), pg=[[23, id_] for id_ in others], upper=limits)
    case = case.add("reserves", list(others), generators=[[12, id_ + (id_ == 12)] for id_ in others], requirement=90)
    assert np.count_nonzero(crowded_packs(network_of(case).rows) >= 0) == 2 * n
    ours, theirs = opfnet.solve(case), opfnet.solve(case, method="ipopt")
    assert ours.engine == "block" and ours.cost == pytest.approx(theirs.cost, rel=2e-6)
    assert ours.constraint_price.sum() == pytest.approx(theirs.constraint_price.sum(), abs=0.01) != 0
    short = opfnet.solve(case.edit("reserves", 33, requirement=400))
    assert short.engine == "block" and "reserve 33: it is missed by 62 MW" in short.reason


def test_a_unit_at_a_bus_that_is_out_holds_nothing():
    case = GRID.add("reserves", generators=[9, 10, 11, 12], requirement=100).edit("buses", 7, in_service=False)
    found = opfnet.solve(case)
    assert found.status == "optimal" and not found.reserve_up[8:11].any() and found.reserve_up[11] >= 100 - 1e-3


def test_piecewise_costs_and_units_without_a_limit_hold_reserve():
    case = opfnet.load_case("case5_pjm").edit("generators", 4, pg_max=np.inf, reserve_up_max=50)
    case = case.add("reserves", generators=[3, 4, 5], requirement=400)
    curved = case.edit("generators", 5, cost_points=[[0, 0], [300, 3000], [600, 6000]])
    straight, bent = opfnet.solve(case), opfnet.solve(curved)
    assert (
        bent.engine == "block" and bent.cost == pytest.approx(straight.cost, rel=1e-6) and bent.reserve_price[0] > 0.1
    )
    np.testing.assert_allclose(bent.reserve_up, straight.reserve_up, atol=1e-2)
    np.testing.assert_allclose(bent.pg_price, straight.pg_price, atol=1e-2)


@pytest.mark.parametrize(
    ("method", "options"), [("soc", {}), ("soc", {"solver": "clarabel"}), ("dc", {}), ("qcac", {"rounds": 4})]
)
def test_the_convex_models_keep_the_limits(method, options):
    case = CASE.edit("constraints", in_service=False).edit("interfaces", in_service=False)
    case = case.edit("emission_caps", limit=1300 if method == "dc" else 1390)
    found, exact = opfnet.solve(case, method=method, **options), opfnet.solve(case)
    assert found.solved and found.emission_total[0] <= case.emission_caps.limit[0] + 1e-2
    assert (found.reserve_held >= case.reserves.requirement - 1e-2).all() and found.reserve_price.min() > 0.05
    if method != "dc":
        assert exact.cost * 0.995 < found.cost < exact.cost * (1 + 1e-4)


def test_the_dc_model_refuses_reactive_terms():
    with pytest.raises(InputError, match=r"constraint var .* 'dc' has no reactive power"):
        opfnet.solve(CASE, method="dc")
    found = opfnet.solve(CASE.edit("constraints", "var", in_service=False), method="dc")
    assert found.solved and found.constraint_value[0] <= 3900.01


def test_a_power_flow_at_the_optimum_keeps_the_limits_and_screens_alike(solution):
    flow = opfnet.power_flow(CASE, dispatch=solution)
    assert flow.violation < 1e-5 and flow.cost == pytest.approx(solution.cost, rel=1e-6)
    np.testing.assert_allclose(flow.pg, solution.pg, atol=1e-3)
    np.testing.assert_allclose(flow.reserve_held, solution.reserve_held, atol=1e-2)
    ours, plain = (opfnet.screen(case, dispatch=solution).tables()["violations"] for case in (CASE, GRID))
    pd.testing.assert_frame_equal(ours, plain)


def test_a_start_may_have_other_reserves(solution):
    plain = opfnet.solve(GRID, start=solution)
    assert plain.cost == pytest.approx(opfnet.solve(GRID).cost, rel=1e-6)
    assert opfnet.solve(CASE, start=plain).cost == pytest.approx(solution.cost, rel=1e-6)


def test_repair_and_secure_dispatch_keep_the_reserves():
    case = GRID.add("reserves", area="Lake", requirement=150)
    repaired = opfnet.repair(opfnet.solve(case, method="dc"))
    secure = opfnet.secure_dispatch(case, branches=[23, 28], generators=[23], rating=0.9, vm_margin=0.05).solution
    assert repaired.status == "approximate" and secure.solved and secure.cost > opfnet.solve(case).cost + 1
    assert repaired.reserve_held[0] > 149.99 and secure.reserve_held[0] > 149.99


@pytest.mark.parametrize(
    ("table", "columns", "cause", "words"),
    [
        ("reserves", {"requirement": 700}, "reserve", "unserved at .* the requirement of reserve x"),
        ("reserves", {"generators": [23], "requirement": 340}, "reserve", "reserve x: it is missed by 40 MW"),
        ("emission_caps", {"limit": 900}, "emissions", "unserved at .* the limit of emission cap x"),
        ("emission_caps", {"generators": [33], "limit": 100}, "emissions", "cap x: it is exceeded by 33 t/h"),
        (
            "constraints",
            {"pg": {23: 2}, "lower": 810},
            "constraint",
            "lower limit of constraint x: it is missed by 10\\.",
        ),
        ("interfaces", {"branches": [5, 10], "p_min": 900}, "interface", "p_min of interface x"),
    ],
)
def test_the_reason_names_the_limit(table, columns, cause, words):
    case = GRID.add(table, "x", **columns)
    found = opfnet.solve(case)
    assert found.status == "infeasible" and pd.Series([found.reason]).str.contains(words).all(), found.reason
    assert "x" in set(found.binding["id"]) and "Limits that bind" in found._repr_html_()
    assert opfnet.time_series(case, Scenarios(pd=case.pd)).periods["cause"].tolist() == [cause]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_the_tables_are_saved(tmp_path, format):
    found = opfnet.solve(CASE, Scenarios(pd=[CASE.pd, 0.99 * CASE.pd], index=["a", "b"]))
    opfnet.write_results(found, tmp_path, format)
    saved = opfnet.read_results(tmp_path)
    for table in ("reserves", "emission_caps", "constraints", "interfaces"):
        assert saved.read(table).to_numpy().tolist() == getattr(found, table).to_numpy().tolist()
    assert {"reserve_up", "reserve_down", "emissions"} < set(saved.read("generators"))
    manifest = json.loads((tmp_path / "opfnet.json").read_text())
    (tmp_path / "opfnet.json").write_text(json.dumps(manifest | {"format_version": 2}))
    assert manifest["format_version"] == 3 and len(opfnet.read_results(tmp_path).read("buses")) == 48


def test_soft_limits_are_passed_at_their_price():
    case = GRID.edit("branches", [23, 28], rating=150, overload_penalty=[4, 9])
    case = case.edit("buses", [3, 18], vm_min=[1.045, 0.95], vm_max=[1.05, 0.97], voltage_penalty=[900, 300])
    model, found = Reference(case), opfnet.solve(case)
    assert found.status == "optimal" and found.cost == pytest.approx(model.solve(), rel=2e-6)
    assert found.penalty == pytest.approx(model.value(model.cost), rel=1e-3) == found.summary["penalty"].item()
    np.testing.assert_allclose(found.branches["overload"], model.value(model.overload), atol=0.05)
    np.testing.assert_allclose(found.buses["vm_excess"], model.value(model.vm_excess), atol=1e-4)
    passed = found.binding.query("excess > 0").set_index(["limit", "id"])["price"].to_dict()
    expected = {("rating", 23): 4, ("rating", 28): 9, ("vm_max", 18): 300, ("vm_min", 3): 900}
    assert passed == pytest.approx(expected, rel=1e-3)
    short = opfnet.solve(case.edit("buses", pd=1.3 * case.pd))
    assert short.status == "infeasible" and "No shedding" not in short.reason


def test_results_use_the_limits_of_each_scenario():
    limits = {"rating": pd.DataFrame({23: [500, 200, 500], 5: [175, 175, 20], 10: [175, 175, 20]})}
    hours = Scenarios(**limits, vm_max=pd.DataFrame({23: [1.05, 1.0, 1.05]}))
    found = opfnet.solve(GRID, hours)
    assert found.loading[0, 22] < 99 and found.loading[1, 22] == pytest.approx(100, abs=0.01)
    assert found.branches.loc[(1, 23), "rating"] == 200 and found.buses.loc[(1, 23), "vm_max"] == 1
    assert {(23, "rating"), (23, "vm_max")} < set(found.binding.loc[1, ["id", "limit"]].itertuples(False, None))
    alone = opfnet.solve(GRID.edit("branches", [5, 10], rating=20))
    assert found.status[2] == "infeasible" and found.reason[2] == alone.reason and "rating of branch" in alone.reason


def test_the_settings_of_controls_are_in_the_tables(tmp_path):
    case = GRID.add("shunts", "bank", bus=3, mvar=10, steps=5)
    found = opfnet.solve(case, controls="shunts")
    found.to_csv(tmp_path)
    bank = opfnet.read_results(tmp_path).read("shunts").loc["bank"]
    assert bank["shunt_position"] == found.shunt_position[0] > 0.5 and "tap" not in found.branches
    assert bank["q"] == pytest.approx(10 * bank["shunt_position"] * found.vm[2] ** 2)
    written = opfnet.load_case(opfnet.write_case(found, tmp_path / "set.m"))
    assert opfnet.solve(written).cost == pytest.approx(found.cost, rel=1e-6) != opfnet.solve(case).cost
