"""The displays are read as a user would read them: as the text of their HTML."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.grid.answers import Answers, Status
from opfnet.grid.network import network_of
from opfnet.report import backend, displays


@pytest.fixture(scope="module")
def case14():
    return opfnet.load_case("case14_ieee")


def shown(thing):
    text = " ".join(re.sub(r"<style>.*?</style>|<[^>]+>", " ", thing._repr_html_(), flags=re.S).split())
    assert not re.search(r"\bnan\b", text, re.I)
    return text


def test_case(case14):
    case = case14.replace(generators=case14.generators.replace(in_service=[True, False, True, True, True]))
    assert "14 buses 5 generators, 1 out of service 20 branches 259 MW of demand 340 MW of capacity" in shown(case)
    assert "<img" in case._repr_html_()
    assert "<img" not in opfnet.load_case("case500_goc")._repr_html_()


def test_scenarios_of_limits():
    text = shown(opfnet.Scenarios(rating=[[100, 200, np.inf]], vm_max=[[1.0, 1.1]], interface_max=[[30, 40]]))
    assert "lowest 150 1.0500 70 median" in text


def test_scenarios():
    hours = pd.date_range("2030-01-01", periods=3, freq="h")
    loads = pd.DataFrame({2: [1.0, 2, 4], 3: [10.0, 20, 40]}, hours)
    text = shown(opfnet.Scenarios(pd=loads, pg_max=np.full((3, 1), np.inf), branch_on=np.tri(3)))
    assert "From 2030-01-01 00:00:00 to 2030-01-01 02:00:00" in text
    assert "lowest 11 ∞ 0 median 22 ∞ 1 highest 44 ∞ 2" in text


@pytest.mark.parametrize(
    ("method", "expected"), [("ac", "2,178 $/h 7.92 to"), ("soc", "2,176 $/h, a lower bound"), ("dc", "2,052 $/h")]
)
def test_single_solution(case14, method, expected):
    text = shown(opfnet.solve(case14, method=method))
    assert expected in text
    assert ("Limits that bind" in text) == (method == "ac")
    assert ("voltage, p.u." in text) == (method != "dc")


def test_infeasible_solution_gives_the_reason(case14):
    text = shown(opfnet.solve(case14, opfnet.Scenarios(branch_on=case14.branches.bus_to != 13)))
    assert "14.9 MW unserved" in text and "Bus Demand, MW Unserved, MW 14 14.90 14.90" in text
    forced = opfnet.Scenarios(pg_min=case14.generators.pg_max)
    assert "Power that cannot be balanced" in shown(opfnet.solve(case14, forced))


def test_failed_solution(case14):
    failed = opfnet.Solution(case14, None, "ac", Answers.blank(network_of(case14), 1))
    assert "neither an answer nor a verdict" in shown(failed)
    assert not failed.plot().axes[0].child_axes, "there is nothing for a colour bar to show"


def test_batch(case14, monkeypatch):
    result = opfnet.solve(case14, opfnet.Scenarios(pd=np.outer([1, 9, 1, 1, 9], case14.pd)))
    assert "3 optimal 2 infeasible 2,178 $/h, mean of the solved" in shown(result)
    assert "$/h" not in shown(result[~result.solved])
    assert "0 scenarios" in shown(result[:0])
    monkeypatch.setattr(displays, "CELLS", 28)
    assert "3 optimal 2 infeasible" in shown(result) and "Of a random 2 of the scenarios" in shown(result)
    assert not {"price", "buses", "branches", "summary"} & vars(result).keys(), "nothing large was converted"


def test_data_set_and_model(data14, model14):
    assert f"600 solved {data14.counts['infeasible']} infeasible" in shown(data14)
    assert f"highest {data14.read()['cost'].max():,.1f}" in shown(data14)
    assert "→ 32 → 32 →" in shown(model14) and "1 buses held at zero current 600 scenarios" in shown(model14)
    assert "<img" in model14._repr_html_()
    assert "<img" not in replace(model14, history={}, recipe={})._repr_html_()


def test_losses_are_never_in_dollars(case14):
    case = opfnet.load_case(case14, objective="losses")
    batch = opfnet.solve(case, opfnet.Scenarios(pd=np.outer([1, 9], case.pd)))
    data, report = opfnet.Dataset.from_solution(batch), opfnet.compare(case, batch.scenarios, methods="ac")
    for thing in (case, batch, batch[0], batch[1], data, report):
        assert "$" not in shown(thing)
    assert "272 MW generated" in shown(batch[0]) and "MW per MW" in shown(batch[0])
    assert batch.plot(0, colour="price_q").axes[0].child_axes[0].get_ylabel().startswith("reactive price, MW per MVAr")


def test_an_unknown_shortfall_is_not_shown_as_none(case14):
    result = opfnet.solve(case14, opfnet.Scenarios(pd=np.outer([9, 9], case14.pd)))
    result.answers.clear(slice(1))
    result.answers.status[0] = Status.INFEASIBLE
    assert "1 infeasible, by an unknown amount" in shown(result) and "lowest 0 " not in shown(result)
    assert "the unserved load of 1 is unknown" in result.plot().axes[0].get_title("left")


def test_rows_go_by_their_names(case14):
    case = case14.edit("buses", [1, 2], name=["Glen Lyn", "Claytor"]).edit("generators", 1, name="Unit A", fuel="coal")
    text = shown(opfnet.solve(case.edit("branches", 1, name="Tie")))
    assert "1 (Unit A) coal 1 (Glen Lyn)" in text and "1 (Tie) 1 (Glen Lyn) 2 (Claytor)" in text


def test_the_backend_goes_by_type(case14, data14, model14):
    solution = opfnet.solve(case14)
    for thing in (case14, data14.scenarios, solution, data14, model14):
        assert backend.html(thing) == thing._repr_html_()
    assert backend.plot(solution, colour="va").axes[0].child_axes[0].get_ylabel().startswith("angle")
    with pytest.raises(opfnet.InputError, match="one of Case, Solution to show, got Dataset"):
        backend.plot(data14)


def test_users_text_is_escaped(case14, model14):
    name = r"<b onclick=x>$\nosuch{$"
    case = case14.replace(name=name, buses=case14.buses.replace(id=[f"{name}{k}" for k in range(14)]))
    scenarios = opfnet.Scenarios(pd=[case.pd, case.pd], index=[name, "b"])
    result = opfnet.solve(case, scenarios)
    data = opfnet.Dataset.from_solution(result, {"source": name})
    for thing in (case, scenarios, result, result[0], data, replace(model14, case=case)):
        html = thing._repr_html_()
        assert "<b onclick" not in html and "&lt;b onclick" in html


def test_a_plain_solve_imports_no_display():
    code = "import opfnet, sys; opfnet.solve(opfnet.load_case('case14_ieee')); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "opfnet.results.solution" in loaded and not {"opfnet.report", "matplotlib", "jinja2"} & set(loaded)
