"""The table against figures worked out here from plain solves, and the files."""

import io
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.grid.answers import Status
from opfnet.report import metrics, timing
from opfnet.report.published import published_figures

NAME = '<script>alert("x")</script> $a_$ {{ 7 * 7 }}'


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case("case14_ieee").replace(name=NAME)


@pytest.fixture(scope="module")
def draws(case):
    """Six feasible scenarios, and an infeasible one among them."""
    pd_ = opfnet.sample(case, 7, p=0.1, seed=3).pd
    pd_[2] *= 3
    return opfnet.Scenarios(pd=pd_)


@pytest.fixture(scope="module")
def comparison(case, draws):
    model = opfnet.train(opfnet.generate(case, 200, p=0.1, seed=0), epochs=3, hidden=(16,), rivals=True)
    return opfnet.compare(case, draws, model=model, drawn=12)


def test_metrics_follow_their_definitions(case, draws, comparison):
    feasible = draws[[0, 1, 3, 4, 5, 6]]
    exact, soc = (opfnet.solve(case, feasible, method=method) for method in ("ipopt", "soc"))
    repaired = opfnet.repair(soc)
    ours, theirs = pd.DataFrame(soc.qg), pd.DataFrame(exact.qg)
    expected = {
        "cost_error_median": np.median(100 * (1 - soc.cost / exact.cost)),
        "cost_error_worst": np.max(100 * (1 - soc.cost / exact.cost)),
        "repaired_gap_mean": np.mean(100 * np.abs(repaired.cost / exact.cost - 1)),
        "distance_worst": np.max(np.linalg.norm(repaired.pg - soc.pg, axis=1) / np.sqrt(case.n_gen)) / 100,
        "violation_worst": soc.violation.max(),
        "correlation_q": ours.stack().corr(theirs.stack()),
        "correlation_q_centred": (ours - ours.mean()).stack().corr((theirs - theirs.mean()).stack()),
        "failures": 0,
    }
    assert comparison.table.loc["soc", list(expected)].to_dict() == pytest.approx(expected, rel=2e-3, abs=2e-5)
    assert comparison.details.loc["soc"].index.tolist() == [0, 1, 3, 4, 5, 6]


def test_every_method_and_rival_has_a_row(comparison):
    table = comparison.table
    variants = [
        f"qcac ({name})" for name in ("clarabel", "linear", "no projection", "nominal optimum", "published split")
    ]
    assert set(table.index) == {
        "ipopt",
        "ac",
        "ac (learned start)",
        "nn",
        "qcac",
        "tangent",
        "soc",
        "sdp",
        "dc",
        *variants,
    }
    assert (table.failures == 0).all()
    assert (table.time_infeasible_ms > 0).all()
    assert table.speedup["soc"] == pytest.approx(table.time_ms["ipopt"] / table.time_ms["soc"])
    assert np.isnan(table.correlation_q["dc"])
    assert comparison.feasible_share == 0.5


def test_qcac_by_the_kernel_stands_beside_qcac_by_clarabel(comparison):
    table, conic = comparison.table, "qcac (clarabel)"
    assert set(comparison.solutions["qcac"].engine) == {"block"}
    assert set(comparison.solutions[conic].engine) == {"clarabel"}
    np.testing.assert_allclose(comparison.solutions["qcac"].cost, comparison.solutions[conic].cost, rtol=2e-5)
    assert (table.fallback_share[["ac", "qcac", "soc", "sdp", "dc"]] == 0).all()
    assert table.fallback_share[["ipopt", "nn", conic]].isna().all()


def test_the_share_that_fell_back():
    """The kernel takes no cubic cost."""
    case = opfnet.load_case("case5_pjm")
    case = case.replace(generators=case.generators.replace(cost=[0, 10, 0.01, 1e-5]))
    report = opfnet.compare(case, opfnet.sample(case, 2, p=0.05), methods="ac, soc, sdp")
    assert report.table.fallback_share.to_dict() == {"ac": 1, "soc": 1, "sdp": 0}


def test_a_failure_is_the_worst_case(comparison):
    solution = comparison.solutions["dc"][:]
    solution.answers.status[1] = Status.FAILED
    scores = metrics.score(solution, opfnet.repair(solution), comparison.exact)
    row = metrics.summarise(scores, solution, comparison.exact)
    assert row["failures"] == 1
    assert row["cost_error_worst"] == row["repaired_gap_mean"] == row["distance_worst"] == np.inf
    assert np.isfinite([row["cost_error_median"], row["correlation_p"]]).all()
    failed = replace(comparison, table=comparison.table.assign(cost_error_worst=np.inf))
    assert json.loads(failed.to_json())["methods"]["dc"]["cost_error_worst"] is None


def test_csv_and_json_hold_the_table(comparison, tmp_path):
    assert comparison.to_csv(tmp_path / "new" / "table.csv") == (tmp_path / "new" / "table.csv").read_text()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(comparison.to_csv()), index_col="method"), comparison.table)
    content = json.loads(comparison.to_json())
    assert (content["case"], content["feasible"], content["drawn"], content["published"]) == (NAME, 6, 12, None)
    assert content["methods"]["soc"]["cost_error_median"] == pytest.approx(comparison.table.cost_error_median["soc"])
    assert content["versions"]["numpy"] == np.__version__


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f" {data}"


def test_the_page_stands_alone_and_keeps_text_as_text(comparison, tmp_path):
    comparison.to_html(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<script") == 1, "only that of the tables"
    assert len(page.links) > 10
    assert all(link.startswith("data:") for link in page.links)
    for text in (NAME, "50.0%", "Infeasible scenarios", "Training", f"{comparison.table.cost_error_median['dc']:.3g}"):
        assert text in page.text
    assert "times Clarabel's speed" in page.text
    assert "published figures" not in page.text and "that every method got" not in page.text
    assert not re.search(r"\b(nan|inf)\b", page.text)


@pytest.fixture
def clock(monkeypatch):
    """On this clock a call takes 0.01 s, and each scenario 1 s by sdp, 0.1 s by Ipopt and 0.001 s by the others."""
    now = [0.0]

    def solve(case, scenarios, **options):
        assert options["workers"] == 1
        now[0] += 0.01 + len(scenarios) * {"sdp": 1, "ipopt": 0.1}.get(options["method"], 0.001)
        return opfnet.solve(case, scenarios, **options)

    monkeypatch.setattr(timing, "solve", solve)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: now[0]))


def test_a_slow_method_gets_what_fits_its_budget(clock):
    case = opfnet.load_case("case5_pjm")
    ramp = opfnet.Scenarios(pd=np.linspace(0.7, 1.1, 20)[:, None] * case.pd, index=[f"hour {k}" for k in range(20)])
    report = opfnet.compare(case, ramp, methods="ipopt, ac, sdp, dc", time_budget=6.5)
    counts = {"ipopt": 20, "ac": 20, "sdp": 6, "dc": 20}
    assert report.table.scenarios.to_dict() == counts
    assert pd.read_csv(io.StringIO(report.to_csv()), index_col="method").scenarios.to_dict() == counts
    content, page = json.loads(report.to_json()), Page(report.to_html()).text
    assert (content["time_budget"], content["methods"]["sdp"]["scenarios"]) == (6.5, 6)
    assert {row["scenarios"] for row in content["common"].values()} == {6}
    for text in (page, repr(report)):
        assert "sdp got 6 of the 20 scenarios in its 6.5 s" in text
    assert "that every method got" in page

    hours = [int(label.split()[1]) for label in report.details.loc["sdp"].index]
    assert min(hours) < 7 and max(hours) > 12
    exact = opfnet.solve(case, ramp[hours]).cost
    for method, table in (("sdp", report.table), ("dc", report.common)):
        errors = 100 * np.abs(opfnet.solve(case, ramp[hours], method=method).cost / exact - 1)
        assert table.cost_error_mean[method] == pytest.approx(errors.mean(), rel=1e-3)
    assert report.table.time_ms["ac"] == pytest.approx((10 + 20 * 1) / 20)
    assert report.table.time_ms["sdp"] == pytest.approx((3 * 10 + 6 * 1000) / 6)
    ipopt = report.details.loc["ipopt"].time_ms.iloc[hours].mean()
    assert report.table.speedup["sdp"] == pytest.approx(ipopt / report.table.time_ms["sdp"])


@pytest.mark.parametrize(("budget", "feasible"), [(0, 1), (None, 6)])
def test_the_ends_of_the_budget(clock, case, draws, budget, feasible):
    report = opfnet.compare(case, draws, methods="sdp", time_budget=budget)
    assert report.table.loc["sdp", ["scenarios", "scenarios_infeasible"]].tolist() == [feasible, 1]


def test_published_figures_stand_beside_that_experiment_only(case):
    congested, typical = opfnet.load_case("case118_ieee__api"), opfnet.load_case("case118_ieee")
    for other, options in ((congested, {"p": 0.1}), (congested, {"branch_outages": 0.5}), (typical, {}), (case, {})):
        assert published_figures(other, opfnet.sample(other, 3, **options)) is None
    comparison = opfnet.compare(congested, opfnet.sample(congested, 20, seed=1), methods="qcac, soc")
    assert comparison.table.index.tolist() == ["qcac", "soc"]
    page = Page(comparison._repr_html_())
    assert "html" not in page.tags
    split = opfnet.solve(congested, comparison.exact.scenarios, method="qcac", split="published")
    error = np.median(100 * abs(split.cost / comparison.exact.cost - 1))
    assert re.search(rf"qcac \(published split\) +{error:#.3g} .* qcac, as published +1\.48 ", page.text, re.S)


def test_training_scenarios_are_refused(data14, model14):
    with pytest.raises(opfnet.InputError, match="trained on 5 of the 5 scenarios"):
        opfnet.compare(data14.case, data14.scenarios[:5], model=model14, methods="nn")


def test_no_method_starts_at_the_optimum_that_scores_it():
    """Around its own optimum, one round of QCAC takes the iterations of one convex solve."""
    case = opfnet.load_case("case30_ieee")
    nominal = opfnet.Scenarios(pd=case.pd)
    seeded = opfnet.solve(case, nominal, method="qcac", start=opfnet.solve(case)).iterations[0]
    assert opfnet.compare(case, nominal, methods="qcac").solutions["qcac"].iterations[0] > 3 * seeded
    base = opfnet.formulate(case, nominal)._base
    assert not np.array_equal(base.vm, opfnet.solve(case).answers.point.vm)


def test_a_method_that_refuses_the_case_is_left_out_with_its_reason():
    case = opfnet.load_case("case5_pjm")
    case = case.replace(generators=case.generators.replace(q_cost=[0, 0, 0.01]))
    draws = opfnet.sample(case, 1, p=0.05)
    comparison = opfnet.compare(case, draws)
    assert "dc" not in comparison.table.index
    assert "reactive cost" in repr(comparison)
    with pytest.raises(opfnet.InputError, match="reactive cost"):
        opfnet.compare(case, draws, methods=["dc"])


@pytest.mark.parametrize(
    "options",
    [
        {"methods": ["socp"]},
        {"methods": ["nn"]},
        {"methods": []},
        {"methods": 3},
        {"drawn": 2},
        {"model": "x"},
        {"time_budget": -1},
        {"time_budget": "1 s"},
    ],
)
def test_bad_options_are_named(case, draws, options):
    with pytest.raises(opfnet.InputError, match=f"^{next(iter(options))}.*: expected"):
        opfnet.compare(case, draws, **options)


def test_nothing_feasible_is_refused(case, draws):
    with pytest.raises(opfnet.InputError, match="at least one that is feasible"):
        opfnet.compare(case, draws[2])
