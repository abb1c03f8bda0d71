import json

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.cli import main


def without(case, kind, id_):
    """The case with a row deleted."""
    table = getattr(case, kind)
    kept = {name: values[table.id != id_] for name, values in table.columns().items()}
    return case.replace(**{kind: type(table)(**kept)})


@pytest.fixture(scope="module")
def study():
    return opfnet.contingencies(opfnet.load_case("case30_ieee"))


def test_costs_are_those_of_ipopt_on_the_case_without_the_element(study):
    case, outages = study.base.case, study.outages
    assert len(outages) == case.n_branch + case.n_gen
    for element, id_ in outages[outages["cause"] != "islanding"].sample(12, random_state=0).index:
        ours = outages.loc[element, id_]
        peer = opfnet.solve(without(case, "branches" if element == "branch" else "generators", id_), method="ipopt")
        assert (peer.status == "optimal") == (ours["status"] == "optimal")
        # Ipopt eases each limit a little, which shows in the cost where an outage drives prices up.
        assert ours["cost"] == pytest.approx(peer.cost, rel=1e-5, nan_ok=True)


def test_the_worst_come_first_each_with_a_reason(study):
    outages = study.outages
    bad, good = outages[outages["status"] == "infeasible"], outages[outages["status"] == "optimal"]
    assert bad["rank"].tolist() == list(range(1, len(bad) + 1)) and len(bad) + len(good) == len(outages)
    assert bad["unserved"].is_monotonic_decreasing and good["cost_increase"].is_monotonic_decreasing
    assert (bad["reason"] != "").all() and (good["reason"] == "").all()
    assert outages.loc[("branch", 34), "reason"] == "Cut off from the grid: bus 26. 3.5 MW unserved at bus 26."
    assert outages.loc[("generator", 1), "cause"] == "capacity"
    assert study.solution(branch=34).unserved.sum() == pytest.approx(3.5)
    assert list(study.figures()) == ["unserved", "cost", "network"] and "bus 26" in study.to_html()


@pytest.mark.parametrize(
    "cause, buses, generators, branches",
    [
        ("rating", {}, {}, {}),
        ("angle", {}, {}, {"angle_max": 5.0}),
        ("voltage", {"qd": [0, 0, 130]}, {"qg_max": 500}, {}),
        ("reactive power", {"qd": [0, 0, 60]}, {"qg_max": 35}, {}),
    ],
)
def test_lifting_the_named_limit_makes_the_outage_feasible(root, cause, buses, generators, branches):
    free = opfnet.load_case(root / "cases/three_bus.m")
    rated = free.branches
    free = free.replace(branches=rated.replace(rating_from=np.inf, rating_to=np.inf))
    tight = free.replace(
        buses=free.buses.replace(**buses),
        generators=free.generators.replace(**generators),
        branches=rated if cause == "rating" else free.branches.replace(**branches),
    )
    assert opfnet.contingencies(tight, branches=2).outages["cause"].tolist() == [cause]
    lifted = {
        "voltage": tight.replace(buses=tight.buses.replace(vm_min=0.8)),
        "reactive power": tight.replace(generators=free.generators),
    }
    assert opfnet.contingencies(lifted.get(cause, free), branches=2).solved


def test_dc_lines_go_out_too(root):
    case = opfnet.load_case(root / "cases/oddities/dc_line.m")
    study, id_ = opfnet.contingencies(case), case.dc_lines.id[0]
    peer = opfnet.solve(without(case, "dc_lines", id_), method="ipopt")
    assert study.outages.loc[("DC line", id_), "cost"] == pytest.approx(peer.cost, rel=1e-6)
    assert study.solution(dc_line=id_).cost[0] == pytest.approx(peer.cost, rel=1e-6)


@pytest.mark.parametrize("name", ["branch_off", "generator_off", "isolated_bus_with_generator", "two_islands"])
def test_only_what_is_in_service_goes_out(root, name):
    case = opfnet.load_case(root / f"cases/oddities/{name}.m")
    study = opfnet.contingencies(case)
    running = (study.base.pg != 0).sum() + (study.base.p_from != 0).sum()
    assert len(study.outages) == running and study.totals()["failed"] == 0 and "<img" in study.to_html()


def test_an_infeasible_start_is_said_so(root):
    case = opfnet.load_case(root / "cases/three_bus.m")
    study = opfnet.contingencies(case, pd.DataFrame({30: [300.0]}))
    assert study.totals()["infeasible"] == 5 and "infeasible before any outage" in study.to_html()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"branches": [99]}, "branches: expected the id of a branch"),
        ({"branches": []}, "at least one outage"),
        ({"scenario": pd.DataFrame({2: [1.0, 2.0]})}, "expected one.*got 2"),
        ({"scenario": opfnet.Scenarios(branch_on=pd.DataFrame({3: [0]})), "branches": 3}, "out already"),
    ],
)
def test_bad_input_is_named(study, arguments, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.contingencies(study.base.case, **arguments)


def test_the_command_takes_a_row_of_a_table(root, tmp_path, capsys):
    case, table = opfnet.load_case("case14_ieee"), root / "cases/case14_loads.csv"
    day = opfnet.read_scenarios(table, case)
    for row, position in (("2026-01-15 02:00", 2), ("Peak", day.pd.sum(axis=1).argmax())):
        words = ["contingencies", "case14_ieee", "--loads", table, "--row", row, "--branches", "3, 7"]
        with pytest.raises(SystemExit):
            main([*map(str, words), "--out", str(tmp_path), "--json"])
        printed = json.loads(capsys.readouterr().out)
        assert printed["base_cost"] == pytest.approx(opfnet.solve(case, day[int(position)]).cost[0])
        assert sorted(pd.read_csv(tmp_path / "outages.csv")["id"]) == [3, 7]
