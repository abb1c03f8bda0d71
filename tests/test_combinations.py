"""Whatever a user can state, against whatever they can call: each pair is right, or is refused by name."""

import json
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet import InputError, Scenarios, solve
from opfnet.cli import main

BY_SCENARIO = ("rating", "voltages", "interface")
SOFT, CONTROLLED = ("soft rating", "soft voltage"), ("taps", "steps")
EASED = {"branches": [3, 7], "rating": 1.6, "vm_margin": 0.1}


@cache
def grid():
    """With names, a piecewise cost, an idle unit, an open branch, a fused bus, a DC line, and ranges for controls."""
    case = opfnet.load_case("case14_ieee").edit("generators", [3, 4], pg_max=60, cost_linear=[35, 45])
    case = case.edit("generators", name=["coal", "gas", "oil", "peak", "sync"], emission_rate=[1, 0.5, 0.6, 0.2, 0])
    case = case.edit("generators", "coal", cost_quadratic=0.01)
    case = case.edit("generators", "gas", cost_points=[[0, 0], [30, 600], [59, 1400]])
    case = case.add("generators", "idle", bus=4, pg_min=0, pg_max=50, qg_min=-9, qg_max=9, in_service=False)
    case = case.add("branches", "open", bus_from=1, bus_to=14, r=0.01, x=0.1, in_service=False)
    case = case.add("buses", 15, pd=5, qd=1, vm_min=0.94, vm_max=1.06, fused_to=9)
    case = case.add("dc_lines", "link", bus_from=2, bus_to=13, p_max=8, loss_share=0.02)
    case = case.edit("branches", [8, 9], tap_min=0.9, tap_max=1.1).edit("branches", 10, shift_min=-5, shift_max=5)
    return case.add("shunts", bus=14, mvar=4, steps=3)


@cache
def stated(feature):
    """A case and its scenario; and a case that says the same alone, with Ipopt's optimum of it."""
    case, limits = grid(), {}
    if feature == "rating":
        limits, alone = {"rating": {1: 150.0}}, case.edit("branches", 1, rating=150)
    elif feature == "voltages":
        limits = {"vm_max": {1: 1.02}, "vm_min": {14: 0.97}}
        alone = case.edit("buses", 1, vm_max=1.02).edit("buses", 14, vm_min=0.97)
    elif feature == "interface":
        case, limits = case.add("interfaces", "out", branches=[1, 2], p_max=500), {"interface_max": {"out": 210.0}}
        alone = case.edit("interfaces", "out", p_max=210)
    else:
        case = alone = IN_THE_CASE[feature](case)
    scenario = Scenarios(pd=case.pd, **{name: pd.DataFrame([values]) for name, values in limits.items()})
    return case, scenario, alone, solve(alone, method="ipopt")


IN_THE_CASE = {
    "soft rating": lambda case: case.edit("branches", 1, rating=130, overload_penalty=3),
    "soft voltage": lambda case: case.edit("buses", 14, vm_min=1.055, voltage_penalty=200),
    "reserves": lambda case: (
        case.edit("generators", reserve_up_cost=[1, 2, 3, 4, 0, 0])
        .add("reserves", generators=["coal", "gas"], requirement=170)
        .add("reserves", requirement=20, direction="down")
    ),
    "cap": lambda case: case.add("emission_caps", limit=240),
    "constraint": lambda case: case.add(
        "constraints", pg={"coal": 1, "gas": -1}, dc_line_p=["link"], p_from={3: 0.5}, upper=230
    ),
    "packed rows": lambda case: case.add(
        "constraints", range(10), pg=[{"coal": 1, "gas": -k / 10} for k in range(10)], upper=200 + np.arange(10)
    ),
    "taps": lambda case: solve(case, controls=["taps", "shifts"]).case,
    "steps": lambda case: solve(case.edit("branches", [8, 9], tap_step=0.05), controls=["taps", "shunts"]).case,
}
FEATURES = (*BY_SCENARIO, *IN_THE_CASE)


def hourly(case, scenario, **options):
    return opfnet.time_series(case, scenario[[0, 0, 0]], **options).totals()["cost"] / 3


def linked(case):
    """In hours that are alike, neither a battery nor a ramp changes the optimum."""
    return case.add("storage", bus=15, power=10, energy=20, efficiency=0.9).edit("generators", ramp=20)


def by_layer(layer, scenario):
    return layer(**scenario.aligned(layer.case).given()).cost.item()


def evaluated(case, scenario, _):
    found = solve(case, scenario)
    names = "vm", "va", "pg", "qg", "dc_line_p", "dc_line_q_from", "dc_line_q_to"
    return opfnet.evaluate(case, scenario, **{name: getattr(found, name) for name in names}).cost


def written(case, scenario, folder):
    opfnet.write_case(solve(case, scenario), folder / "grid.m", approximate=True)
    return solve(opfnet.load_case(folder / "grid.m")).cost


def stored(case, scenario, folder):
    opfnet.Dataset.from_solution(solve(case, scenario)).save(folder / "data.h5")
    data = opfnet.load_dataset(folder / "data.h5")
    return solve(data.case, data.scenarios).cost


#: Calls that give the cost of the optimum, with the features that each refuses.
OPTIMA = {
    "solve": (lambda c, s, _: solve(c, s[[0, 0, 0]]).cost, ()),
    "pyomo": (lambda c, s, _: opfnet.solve_pyomo(opfnet.to_pyomo(c, s)).cost, SOFT + CONTROLLED),
    "power_flow": (lambda c, s, _: opfnet.power_flow(c, s, dispatch=solve(c, s)).cost, ()),
    "contingencies": (lambda c, s, _: opfnet.contingencies(c, s, branches=[3]).base.cost, ()),
    "time_series": (lambda c, s, _: hourly(c, s), ()),
    "linked": (lambda c, s, _: hourly(linked(c), s), ()),
    "commit": (lambda c, s, _: hourly(linked(c), s, commit=True), ()),
    "layer": (lambda c, s, _: by_layer(opfnet.nn.OptimalPowerFlow(c), s), ("steps",)),
    "evaluate": (evaluated, CONTROLLED),
    "write_case": (written, ()),
    "data set": (stored, CONTROLLED),
    "out": (lambda c, s, folder: solve(c, s, out=folder).summary["cost"].to_numpy(), ()),
}
#: Calls that give something else, which must not depend on where a limit is stated.
OTHERS = {
    "soc": (lambda c, s: solve(c, s, method="soc").cost, SOFT + CONTROLLED),
    "certify": (lambda c, s: solve(c, s, certify=True).bound, SOFT),
    "dc": (lambda c, s: solve(c, s, method="dc").cost, SOFT + CONTROLLED),
    "formulate": (lambda c, s: opfnet.formulate(c, s, method="soc").solve().cost, SOFT + CONTROLLED),
    "loading": (lambda c, s: opfnet.power_flow(c, s).loading, ()),
    "screen": (lambda c, s: opfnet.screen(c, s, dispatch=solve(grid())).violations[["value", "bound"]], ()),
    "secure": (lambda c, s: opfnet.secure_dispatch(c, s, branches=[2], rating=1.2).cost, ("steps",)),
    "redispatch": (lambda c, s: opfnet.redispatch(c, solve(grid()).pg, s).cost, ()),
    "reactive": (lambda c, s: opfnet.reactive_dispatch(c, None, s).cost, ()),
    "hosting": (
        lambda c, s: opfnet.hosting_capacity(c, None, s, buses=[2], each=True, redispatch=True).buses["capacity"],
        ("steps",),
    ),
}


def outcome(feature, refused):
    cause = "penalty" if feature in SOFT else "controls"
    return pytest.raises(InputError, match=cause) if feature in refused else nullcontext()


@pytest.mark.parametrize("feature", FEATURES)
def test_each_feature_moves_the_optimum(feature):
    assert stated(feature)[3].cost != pytest.approx(solve(grid()).cost, 1e-4)


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("name", OPTIMA)
def test_a_call_finds_the_optimum_or_refuses(name, feature, tmp_path):
    (call, refused), (case, scenario, _, optimum) = OPTIMA[name], stated(feature)
    with outcome(feature, refused):
        assert call(case, scenario, tmp_path) == pytest.approx(optimum.cost, 5e-6)


@pytest.mark.parametrize("name", OTHERS)
def test_a_scenarios_limit_counts_as_the_cases_does(name):
    call, refused = OTHERS[name]
    for feature in (*BY_SCENARIO, *refused):
        case, scenario, alone, _ = stated(feature)
        with outcome(feature, refused):
            assert np.ravel(call(case, scenario)) == pytest.approx(np.ravel(call(alone, None)), 1e-4)


@pytest.mark.parametrize("feature", FEATURES)
def test_sensitivities_are_finite_differences(feature):
    case, scenario, *_ = stated(feature)
    step = 0.5 * np.outer([1, -1], case.buses.id == 4)
    moved = replace(scenario[[0, 0]], index=None, pd=case.pd + step, qd=case.qd + 0 * step)
    slope = np.subtract(*solve(case, moved, method="ipopt").pg)
    found = solve(case, scenario)
    assert found.sensitivity("pg", columns=4)[0] == pytest.approx(slope, abs=1e-3)
    assert found.marginal_emissions()[0, 3] == pytest.approx(slope @ case.generators.emission_rate, abs=1e-3)


@pytest.mark.parametrize("module", ["Qcac", "Cost", "Violations"])
def test_a_module_that_knows_no_controls_refuses_them(module):
    with pytest.raises(InputError, match="controls"):
        getattr(opfnet.nn, module)(stated("taps")[0])


def test_a_redispatch_has_no_sensitivities():
    with pytest.raises(InputError, match="redispatch"):
        opfnet.redispatch(grid(), solve(grid())).solution.sensitivity("pg")


@pytest.mark.parametrize("feature", [*SOFT, "reserves"])
def test_a_repair_leaves_a_feasible_dispatch_where_it_is(feature):
    case, *_, optimum = stated(feature)
    repaired = opfnet.repair(opfnet.power_flow(case, dispatch=optimum))
    assert repaired.pg == pytest.approx(optimum.pg, abs=0.02)
    assert repaired.cost == pytest.approx(optimum.cost, 5e-4)


@pytest.mark.parametrize("feature", [*SOFT, "reserves"])
def test_a_secure_dispatch_pays_all_its_charges(feature):
    case = stated(feature)[0]
    study = opfnet.secure_dispatch(case, **EASED)
    assert study.secure and opfnet.screen(case, dispatch=study.solution, **EASED).solved
    assert study.cost == pytest.approx(opfnet.power_flow(case, dispatch=study.solution).cost, 1e-6)


def test_a_soft_limit_is_hard_after_an_outage_and_for_hosting():
    hard = grid().edit("branches", 1, rating=130)
    soft = hard.edit("branches", 1, overload_penalty=0.01)
    assert opfnet.secure_dispatch(soft, redispatch=5, **EASED).outages["loading"].max() < 100.01
    hard = grid().edit("branches", [17, 20], rating=20)
    sizes = [
        opfnet.hosting_capacity(case, buses=[14], each=True, redispatch=True).buses["capacity"].item()
        for case in (hard, hard.edit("branches", [17, 20], overload_penalty=0.01))
    ]
    assert sizes[1] == pytest.approx(sizes[0]) and sizes[0] < 14.9 + 2 * 20


def test_a_screen_takes_the_limits_of_each_period():
    hours = Scenarios(rating=pd.DataFrame({1: [500, 100]}), vm_min=pd.DataFrame({14: [1.05, 0.9]}))
    found = opfnet.screen(grid(), hours, dispatch=solve(grid()), branches=[19]).violations.query("outage == 'none'")
    assert found[["limit", "bound", "period"]].to_numpy().tolist() == [["rating", 100, 1], ["vm_min", 1.05, 0]]


@pytest.mark.parametrize(
    "call",
    [
        lambda case, hour: opfnet.time_series(case, hour).solution.p_from[0, 0],
        lambda case, hour: opfnet.redispatch(case, solve(grid()).pg, hour).solution.p_from[0, 0],
    ],
)
def test_the_rating_of_one_branch_leaves_the_others_their_nameplates(call):
    case = grid().edit("branches", 1, rating=np.inf, nameplate_from=150, nameplate_to=150)
    assert call(case, Scenarios(rating=pd.DataFrame({5: [200.0]}))) == pytest.approx(150, abs=1)


def test_the_commands_take_all_at_once_and_read_their_own_tables(tmp_path, capsys):
    case = stated("interface")[0]
    for feature in (*SOFT, "reserves", "cap", "constraint"):
        case = IN_THE_CASE[feature](case)
    opfnet.write_case(case := linked(case), tmp_path / "grid.m", approximate=True)
    (tmp_path / "loads.csv").write_text("pd:3,rating:2,vm_max:1,interface_max:out\n70,100,1.06,300\n94,60,1.05,200\n")
    hours = opfnet.read_scenarios(tmp_path / "loads.csv", case)

    def cost(command, *words):
        with pytest.raises(SystemExit, match="0"):
            main([command, *map(str, [tmp_path / "grid.m", *words, "--loads", tmp_path / "loads.csv", "--json"])])
        return json.loads(capsys.readouterr().out)["cost"]

    assert cost("solve", "--out", tmp_path) == pytest.approx(solve(case, hours, method="ipopt").cost, 1e-6)
    assert cost("timeseries") == pytest.approx(opfnet.time_series(case, hours, method="ipopt").totals()["cost"], 1e-6)
    cost("redispatch", tmp_path / "generators.csv", "--out", tmp_path / "moved")
    assert pd.read_csv(tmp_path / "moved" / "moves.csv").empty


def test_a_dispatch_of_linked_hours_brings_its_storage():
    case, hours = linked(grid()).edit("generators", ramp=np.inf), Scenarios(pd=np.outer([0.5, 1], grid().pd))
    study = opfnet.time_series(case, hours)
    found = study.solution
    assert study.charge.to_numpy().max() > 5
    for loads in (hours, found.scenarios):
        assert opfnet.power_flow(case, loads, dispatch=found).pg == pytest.approx(found.pg, abs=1e-4)
        assert not opfnet.redispatch(case, found, loads).change.any()
    assert opfnet.power_flow(case, dispatch=found[1]).pg == pytest.approx(found[1].pg, abs=1e-4)
    with pytest.raises(InputError, match="storage"):
        opfnet.screen(case, Scenarios(pd=1.01 * hours.pd), dispatch=found)


@pytest.mark.parametrize("step", [0, 0.05])
def test_a_range_of_one_value_sets_the_tap(step):
    found = solve(grid().edit("branches", [8, 9], tap_min=[1, 0.9], tap_max=[1, 1.1], tap_step=step), controls="taps")
    held = grid().edit("branches", [8, 9], tap=[1, found.tap[8]])
    assert found.tap[7] == 1 and found.cost == pytest.approx(solve(held, method="ipopt").cost, 1e-6)
