"""Screening against a power flow for each outage, which pandapower confirms."""

import json

import numpy as np
import pandapower as pp
import pandapower.networks as nets
import pandas as pd
import pytest

import opfnet
from opfnet.cli import main
from opfnet.studies import screening_tally


@pytest.fixture(scope="module")
def optimum():
    return opfnet.solve(opfnet.load_case("case30_ieee"))


@pytest.fixture(scope="module")
def study(optimum):
    return opfnet.screen(optimum.case, dispatch=optimum, rating=1.1, vm_margin=0.01)


def test_loadings_and_voltages_are_pandapowers():
    net = nets.case9()
    case = opfnet.load_case(net)
    study = opfnet.screen(case, branches="all", slack="reference", q_limits=False)
    for line in net.line.index:
        net.line["in_service"] = net.line.index != line
        row = study.outages.loc[f"branch line {line}"]
        if line:  # which parts the external grid from the rest
            pp.runpp(net, numba=False)
            assert row["loading_max"] == pytest.approx(net.res_line.loading_percent.max(), abs=1e-4)
            assert row["vm_min"] == pytest.approx(net.res_bus.vm_pu.min(), abs=1e-7)
    assert study.islanding["generation"].sort_values().round().tolist() == [72, 85, 163]


def test_every_violation_is_listed_and_no_other(optimum, study):
    case, expected = optimum.case, {}
    for kind, table in (("branch", case.branches), ("generator", case.generators)):
        for id_ in table.id:
            after = opfnet.power_flow(
                case.edit("branches" if kind == "branch" else "generators", id_, in_service=False),
                dispatch=optimum, slack="shared", q_limits=True,
            )  # fmt: skip
            assert after.solved != (f"{kind} {id_}" in study.unsolved.index)
            vm = np.where(after.va == 0, optimum.vm, after.vm)  # a unit on an island of its own trips
            for limit, ids, values, broken in (
                ("rating", case.branches.id, after.loading / 1.1, after.loading > 110.011),
                ("vm_min", case.buses.id, after.vm, vm < case.buses.vm_min - 0.0101),
                ("vm_max", case.buses.id, after.vm, vm > case.buses.vm_max + 0.0101),
            ):
                keys = ((f"{kind} {id_}", limit, element) for element in ids[broken & after.solved])
                expected |= zip(keys, values[broken], strict=False)
    found = study.violations.reset_index().set_index(["outage", "limit", "id"])["value"]
    assert len(expected) > 10 and found.to_dict() == pytest.approx(expected, abs=1e-4)
    overloads = study.elements.query("limit == 'rating'")
    assert overloads["value"].is_monotonic_decreasing and study.elements["times"].sum() == len(expected)
    assert overloads["value"].iloc[0] == study.outages["loading_max"].max()
    assert study.solution(overloads["outage"].iloc[0]).loading.max() == pytest.approx(1.1 * overloads["value"].iloc[0])


def test_islanding_and_failures_are_apart(study):
    assert study.islanding["where"].to_dict() == {"branch 34": "bus 26", "branch 13": "bus 11", "branch 16": "bus 13"}
    assert study.islanding["load"].tolist() == [pytest.approx(3.5), 0, 0]
    assert study.unsolved.loc["generator 1", "cause"] == "capacity" and not study.solved
    assert study.solution(branch=34).unserved.sum() == pytest.approx(3.5)


def test_emergency_ratings_fall_back_on_lower_ones(optimum):
    case = optimum.case.edit("branches", rating_b=np.nan, rating_c=np.nan).edit("branches", 1, rating_b=400)
    a, b, c = (opfnet.screen(case, dispatch=optimum, branches=2, rating=rating).elements for rating in "ABc")
    assert ("branch", 1) in a.index and b.equals(c) and b.equals(a.drop(("branch", 1)))
    for rating in ("D", 0, True, 130):
        with pytest.raises(opfnet.InputError, match="rating"):
            opfnet.screen(case, rating=rating)


def test_what_is_broken_before_is_listed_once(optimum):
    study = opfnet.screen(optimum.case, dispatch=optimum, rating=0.9, vm_margin=0.1, branches=[40, 41])
    assert set(study.violations["outage"]) == {"none"} and study.totals()["intact"] == "violating"


def test_elements_go_out_together(optimum):
    case = optimum.case.add("dc_lines", bus_from=1, bus_to=30, p_max=20, p=8, loss=0.1).edit(
        "generators", vm=1.05, qg_max=99
    )
    outages = {"tower": {"branches": [37, 38]}, "both": {"branches": 20, "generators": 6, "dc_lines": 1}}
    study = opfnet.screen(case, outages=outages, dc_lines="all")
    assert study.islanding.loc["tower", "where"] == "buses 29 and 30"
    after = case.edit("dc_lines", 1, in_service=False)
    both = after.edit("branches", 20, in_service=False).edit("generators", 6, in_service=False)
    for label, edited in (("DC line 1", after), ("both", both)):
        flow = opfnet.power_flow(edited, slack="shared", q_limits=True)
        assert study.outages.loc[label, "vm_min"] == pytest.approx(flow.vm.min())
        assert study.solution(label).vm[0] == pytest.approx(flow.vm)
    with pytest.raises(opfnet.InputError, match="dict"):
        opfnet.screen(case, outages=[(37, 38)])


def test_a_series_is_its_periods_in_bounded_memory(optimum, monkeypatch):
    case, hours = optimum.case, pd.date_range("2030-01-01", periods=3, freq="h")
    on = case.branches.id != np.array([[0], [25], [0]])
    scenarios = opfnet.Scenarios(pd=np.outer([0.7, 0.8, 0.95], case.pd), branch_on=on, index=hours)
    optima = opfnet.solve(case, scenarios)
    parts = [opfnet.screen(case, scenarios[k], dispatch=optima[k]) for k in range(3)]
    every = pd.concat(part.violations for part in parts)
    monkeypatch.setattr(screening_tally, "MOST_KEPT", 5)
    study = opfnet.screen(case, scenarios, dispatch=optima)
    assert study.periods["flows"].tolist() == [48, 47, 48]
    assert study.periods["violating"].tolist() == [part.totals()["violating"] for part in parts]
    assert study.elements["times"].sum() == len(every) > 15 >= len(study.violations)
    assert study.violations["value"][:5].tolist() == pytest.approx(every["value"].nlargest(5).tolist())
    worst = study.elements.iloc[0]
    assert study.solution(worst["outage"], period=worst["period"]).loading.max() == pytest.approx(worst["value"])


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, words)))
    return ended.value.code


def test_the_commands(study, root, tmp_path, capsys):
    options = "--dispatch", "optimal", "--rating", "1.1", "--vm-margin", "0.01", "--out", tmp_path, "--json"
    assert command("screen", "case30_ieee", *options) == 1
    assert json.loads(capsys.readouterr().out)["violating"] == study.totals()["violating"]
    assert len(pd.read_csv(tmp_path / "violations.csv")) == len(study.violations)
    assert "Islanding" in (tmp_path / "report.html").read_text()
    assert command("powerflow", "case14_ieee", "--loads", root / "cases" / "case14_loads.csv") == 0
    (tmp_path / "loads.csv").write_text("14\n20\n400\n")
    assert command("powerflow", "case14_ieee", "--loads", tmp_path / "loads.csv", "--out", tmp_path / "flows") == 1
    assert "at bus 14" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "flows" / "summary.csv")["status"].tolist() == ["converged", "failed"]


def test_a_feeder_trips_with_its_solar_units():
    net = nets.create_cigre_network_mv(with_der="pv_wind")
    study = opfnet.screen(opfnet.load_case(net))
    assert study.islanding.loc["branch trafo 0 (Trafo 0-1)", ["buses", "generation"]].tolist() == [
        11,
        pytest.approx(1.71),
    ]
    assert study.unsolved.index.tolist() == ["generator ext_grid 0"]
