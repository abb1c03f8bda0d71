"""What a paper would quote of a comparison, against figures worked out here."""

import json
import re

import numpy as np
import pytest

import opfnet
from opfnet.report import figures

NAME = "<i>mine</i>"


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case("case14_ieee")


@pytest.fixture(scope="module")
def draws(case):
    return opfnet.Scenarios(pd=np.outer([1, 3, 0.9, 1.1, 0.3], case.pd))


@pytest.fixture(scope="module")
def mine(case, draws):
    """The optima, but that the first unit gives some MW too many."""
    exact = opfnet.solve(case, draws[[0, 0, 2, 3, 4]])
    pg = exact.pg + np.outer([0, 0, 2, 4, 10], np.arange(5) == 0)
    return opfnet.evaluate(case, draws, vm=exact.vm, va=exact.va, pg=pg, qg=exact.qg, time=5.0)


@pytest.fixture(scope="module")
def report(case, draws, mine, model14):
    methods = ["ac", "nn", "qcac", "soc", "dc", f"qcac ({NAME})"]
    return opfnet.compare(case, draws, model=model14, solutions={NAME: mine}, methods=methods)


def text_of(report):
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]+>", " ", report.to_html(), flags=re.S).split())


def test_a_users_solution_is_scored_and_seeds_qcac(case, draws, mine, report):
    errors = 100 * np.array([0, 2, 4, 10]) * case.generators.cost[0, 1] / report.exact.cost
    row = report.table.loc[NAME]
    assert [row.cost_error_median, row.cost_error_worst] == pytest.approx([np.median(errors), errors.max()])
    assert (row.time_ms, row.share_feasible) == (1000, 0.25) and report.table.time_ms[f"qcac ({NAME})"] > 1000
    seeded = opfnet.solve(case, draws, method="qcac", start=mine)
    np.testing.assert_allclose(report.solutions[f"qcac ({NAME})"].cost, seeded.cost[[0, 2, 3, 4]], 1e-6)


def test_violations_by_kind(report):
    own = report.violations.loc[NAME]
    assert own.loc["p_balance"].tolist() == ["MW", pytest.approx(4, 1e-4), pytest.approx(10, 1e-4), 0.25]
    assert (own.share_feasible.drop("p_balance") == 1).all()
    details = report.details.drop("dc")
    np.testing.assert_allclose(details.filter(like="violation_").max(axis=1), details.violation, atol=1e-9)
    dc = report.violations.loc["dc"]
    assert dc.worst["p_balance"] > 1 and dc.loc["q_balance", ["mean", "share_feasible"]].isna().all()


def test_what_methods_said_of_the_infeasible_scenario(report):
    said = report.verdicts[["scenarios", "infeasible", "answered", "failed"]]
    assert said.loc["ac"].tolist() == said.loc["soc"].tolist() == [1, 1, 0, 0]
    assert said.loc["nn"].tolist() == said.loc[NAME].tolist() == [1, 0, 1, 0]
    assert report.verdicts.violation_least[NAME] == pytest.approx(2 * 0.942, 1e-3)


def test_errors_are_graded_by_novelty(report):
    assert report.novelty.index.tolist() == [0, 2, 3, 4] and report.novelty[0] < 1 < 1.5 < report.novelty[4]
    bands = report.by_novelty.loc["nn"]
    assert bands.scenarios.sum() == 4 and bands.cost_error_worst.iloc[-1] == report.details.cost_error["nn", 4]


def test_the_page_and_the_json_say_it_all(report):
    text, content, row = text_of(report), json.loads(report.to_json()), report.table.loc[NAME]
    headline = f"{row.cost_error_median:#.3g}% median {row.cost_error_worst:#.3g}% worst cost error of &lt;i&gt;mine"
    for part in (headline, "600 scenarios. Each load uniform, by ±40% in MW and ±15% in MVAr. Seed 3", "epochs=20"):
        assert part in text
    assert "active demand: 0.30 to 3.00 times" in text and "called infeasible" in text and "active balance, MW" in text
    assert not re.search(r"\b(nan|inf)\b", text)
    assert content["training"]["data"]["seed"] == 3 and content["verdicts"]["nn"]["answered"] == 1
    assert content["violations"][NAME]["p_balance"]["worst"] == pytest.approx(10, 1e-4)


def test_a_data_set_brings_its_recipe_and_its_infeasible_draws(case):
    data = opfnet.generate(case, 6, seed=5, split="test", branches=[1, 7], costs=0.1)
    mine = opfnet.evaluate(case, data.scenarios, vm=data[:]["vm"], va=data[:]["va"])
    report = opfnet.compare(case, data, methods=["ac", "qcac (mine)"], solutions={"mine": mine})
    assert report.drawn == data.drawn > 6 and report.verdicts.infeasible.to_dict() == {"ac": data.drawn - 6}
    assert "costs by ±10%; one branch of 2 listed out in 100% of the draws. Seed 5" in text_of(report)
    assert np.isnan(report.table.time_ms["mine"]) and "nan" not in text_of(report).split()


def test_a_solution_of_something_else_is_refused(case, draws, mine):
    other = opfnet.solve(case.edit("buses", vm_max=1.1), draws)
    wrong = {"same order": {"a": mine[::-1]}, "5 scenarios": {"a": mine[:2]}, "vm_max": {"a": other}}
    for message, solutions in (wrong | {"a row already": {"QCAC": mine}, "by name": [mine]}).items():
        with pytest.raises(opfnet.InputError, match=message):
            opfnet.compare(case, draws, solutions=solutions)


def test_a_plot_says_where_it_has_raised_values():
    labels = [figures.distributions({"a": np.array([low, 1])}, "%", 1e-5).axes[0].get_xlabel() for low in (0, 0.1)]
    assert labels == ["%; values below 1e-5 are on the dashed line", "%"]
