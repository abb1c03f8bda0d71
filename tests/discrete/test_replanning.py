"""Labels, rankers, the replanner, its report and its commands."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from opfnet import InputError
from opfnet.cli import app
from opfnet.discrete.commitment import (
    Problem,
    Replanner,
    Variations,
    compare,
    load_instance,
    load_labels,
    make_labels,
    plan_day,
    replan,
    solve_mip,
    summarise,
    violations,
)
from opfnet.discrete.commitment.boosting import BestOfThree
from opfnet.discrete.commitment.demand import read_demand
from opfnet.discrete.commitment.rankers import RANKERS
from opfnet.discrete.commitment.reading import as_pglib

FROZEN = Path(__file__).with_name("stored") / "replanning_labels_v1.json"
DAY = "rts_gmlc/2020-07-06"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def solved(small_plan):
    problems = Variations(seed=7).draw(small_plan, 3, limit=3)
    return [(problem, solve_mip(problem, gap=0)) for problem in problems]


@pytest.fixture
def day_file(small_plan, tmp_path):
    (path := tmp_path / "day.json").write_text(json.dumps(as_pglib(small_plan.instance)))
    return path


@pytest.mark.parametrize("solver", ["search", "mip"])
@pytest.mark.parametrize("ranker", RANKERS)
def test_every_ranker_gives_sound_plans(small_labels, solved, ranker, solver):
    replanner = Replanner(small_labels, ranker, solver=solver, spare=2, steps=3000)
    for problem, best in solved:
        plan = replanner.solve(problem)
        assert violations(plan, 3) == []
        assert best.cost * (1 - 1e-7) <= plan.cost <= problem.unchanged.cost
        assert plan.status == best.status


@pytest.mark.parametrize("ranker", ["recall", "adaboost", "forest", "nearest"])
def test_learned_rankers_know_their_labels(small_labels, ranker):
    replanner, names = Replanner(small_labels, ranker), small_labels.reference.instance.units.name
    found = [np.isin(names[one.rows], replanner.ranking(one.problem).index[:4]) for one in small_labels.solved]
    assert np.concatenate(found).mean() > 0.75  # a third by chance


def test_a_round_of_boosting_takes_the_best_family():
    x = np.random.default_rng(0).normal(size=(600, 9))
    weights = np.ones(len(x))
    assert BestOfThree(0).fit(x, x[:, 8] > 0.5, weights).family_ == "tree"
    ball = np.linalg.norm(x[:, :3], axis=1) < 1.5
    assert BestOfThree(0).fit(np.tile(x[:, :3], 10), ball, weights).family_ == "svm"
    assert (BestOfThree(0).fit(x, x[:, 2] > 0, weights).predict(x) == (x[:, 2] > 0)).all()


@pytest.mark.parametrize("solver", ["search", "mip"])
def test_shortfall_widens_the_candidates(small_plan, solver):
    problem = Problem(small_plan, 1.12 * small_plan.instance.demand, start=3, limit=3)
    smallest_first = -small_plan.instance.units.pg_max
    assert solve_mip(problem, np.argsort(-smallest_first)[:3]).status == "shortfall"
    plan = Replanner(small_plan, lambda problem: smallest_first, solver=solver, spare=0).solve(problem)
    assert plan.status == "solved" and violations(plan, 3) == []


def test_the_shipped_labels_give_a_plan_near_the_bound():
    labels = load_labels(DAY.upper())
    assert as_pglib(labels.reference.instance) == as_pglib(load_instance(DAY, 24))
    replanner, (problem,) = Replanner(labels), Variations(seed=5).draw(labels.reference, 1)
    plan = replanner.plan(problem.demand, problem.start)
    assert plan.status == "solved" and violations(plan, 9) == []
    assert plan.cost == replanner.solve(problem).cost
    assert plan.cost <= 1.003 * solve_mip(problem, gap=0.003, time_limit=120).cost


def test_labels_survive_their_file_and_version_1_opens(small_labels, tmp_path):
    small_labels.save(tmp_path / "labels.json")
    assert load_labels(tmp_path / "labels.json").content() == small_labels.content()
    frozen = load_labels(FROZEN)
    assert frozen.content().items() <= json.loads(FROZEN.read_text()).items()
    label = frozen.solved[0]
    assert Replanner(frozen).solve(label.problem).cost == pytest.approx(label.cost, rel=2e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": "2"}, "upgrade opfnet"), ({"labels": [{}]}, "undamaged"), ({"limit": 0}, "a label's units")],
)
def test_other_files_are_refused_and_left_alone(small_plan, tmp_path, change, message):
    (path := tmp_path / "labels.json").write_text(text := json.dumps(json.loads(FROZEN.read_text()) | change))
    with pytest.raises(InputError, match=message):
        make_labels(small_plan, 2, path=path)
    assert path.read_text() == text


def test_labelling_resumes_after_a_kill(day_file, tmp_path):
    out = tmp_path / "labels.json"
    arguments = ["replan-labels", day_file, "--out", out, "--limit", 3, "--workers", 2]
    program = "import opfnet.cli; opfnet.cli.main()"
    with subprocess.Popen([sys.executable, "-c", program, *map(str, arguments), "--count", "500"]) as process:
        while process.poll() is None and not (out.exists() and len(load_labels(out)) > 1):
            time.sleep(0.05)
        process.kill()
    before = json.loads(out.read_text())["labels"]
    assert 1 < len(before) < 500
    assert run(*arguments, "--count", len(before) + 2).exit_code == 0
    after = load_labels(out)
    assert after.content()["labels"][:-2] == before  # with their seconds, so not solved again
    drawn = Variations().draw(after.reference, len(after))
    np.testing.assert_allclose([one.problem.demand for one in after.solved], [one.demand for one in drawn])
    assert after.table["gap_percent"].max() < 0.011
    assert "another series of variations" in str(run(*arguments, "--seed", 1).exception)
    assert "another limit" in str(run(*arguments, "--limit", 2).exception)


@pytest.mark.parametrize(
    "text",
    [
        "demand\n1000.5\n2000\n3000\n",
        "Load forecast\ndemand\n1000.5\n2000\n3000\n",
        "Demand forecast\n\nperiod,demand,unit\n2,1000.5,MW\n3,2000,MW\n4,3000,MW\n",
        "Period,Load (MW)\n2,1000.5\n3,2000\n4,3000\n",
        "\ufeffRevised forecast\n\nhour;DEMAND;note\n3;3000;\n1;1.000,5;a\n;;\n2;2000;\n",
        "time,demand GW\n01.07.2020 01:00,1.0005\n01.07.2020 02:00,2\n01.07.2020 03:00,3\n",
        "period\tdemand\n1\t7\n2\t1000.5\n3\t2000\n4\t3000\n",
    ],
)
def test_demand_as_people_save_it(small_plan, tmp_path, text):
    (path := tmp_path / "demand.csv").write_text(text, encoding="utf-8")
    assert read_demand(path, small_plan.instance.during(slice(4)), 1)[1:] == pytest.approx([1000.5, 2000, 3000])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2\n3\n4\n", "one column named demand"),
        ("load,demand\n1,2\n", "got 'load', 'demand'"),
        ("demand\n1\n2\n", "all 4 periods, or the 3 after the first 1, got 2"),
        ("demand\n1\n-2\n3\n", "row 3, column 'demand': expected 0 to"),
        ("hour,demand\n2,1\n3,\n4,1\n", "row 3, column 'demand': expected a number"),
        ("hour,demand\n2,1\n2,1\n4,1\n", "each period once"),
        ("hour,demand\n1,1\n2,1\n4,1\n", "evenly spaced periods, got 4 after 2"),
        ("hour,demand\n0,1\n1,1\n2,1\n", "up to the last of the day's 4, got up to 2"),
    ],
)
def test_bad_demand_is_refused(small_plan, tmp_path, text, message):
    (path := tmp_path / "demand.csv").write_text(text)
    with pytest.raises(InputError, match=f"demand.csv: .*{message}"):
        read_demand(path, small_plan.instance.during(slice(4)), 1)


def test_bad_arguments_are_refused(small_plan, small_labels):
    demand = small_plan.instance.demand
    for call, message in [
        (lambda: Replanner(small_plan, "forest"), "expected labels for forest"),
        (lambda: Replanner(small_labels, "svm"), "expected one of recall"),
        (lambda: Replanner(small_plan, lambda problem: [1]).plan(demand), "a number for each of 12 units"),
        (lambda: Replanner(small_plan).plan(demand, start=12), "from 0 to 11"),
        (lambda: Replanner(small_plan).plan(demand * np.nan), "period 1"),
        (lambda: replan(small_labels, demand, periods=5), "the day's own 12"),
        (lambda: replan("rts_gmlc/2020-07-07", demand), "such as rts_gmlc/2020-07-06"),
        (lambda: replan("2020-01-27", np.ones(48), ranker="forest"), "expected labels for forest"),
        (lambda: replan("2020-07-06", demand), "all 24 periods, or a start"),
        (lambda: load_labels("rts_gmlc/2020-10-27"), "a .json file or one of"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_comparison_measures_losses_from_the_cheapest_plan(small_labels, solved):
    rows = compare(Replanner(small_labels), [problem for problem, _ in solved], gap=0)
    best = np.array([plan.cost for _, plan in solved])
    ours = rows.xs("ours", level="method")
    np.testing.assert_allclose(ours["loss_percent"], 100 * (ours["cost"] / best - 1), atol=1e-4)
    table = summarise(rows)
    assert {"LP ranking", "nearest neighbour", "random choice", "full MIP, equal time"} < set(table.index)
    assert table.loc["full MIP", "speedup"] == 1 and table["most_units"].max() <= 3


def test_the_command_writes_the_schedule_and_the_losses(small_labels, tmp_path):
    demand = 1.03 * small_labels.reference.instance.demand
    pd.DataFrame({"demand": demand[4:]}).to_csv(table := tmp_path / "demand.csv", index=False)
    small_labels.save(labels := tmp_path / "labels.json")
    done = run("replan", labels, table, "--start", 4, "--compare", "--out", tmp_path / "out", "--json")
    totals = json.loads(done.stdout)
    assert done.exit_code == 0 and 0 < len(totals["redeclared"]) <= 3 and totals["loss_percent"] < 0.5
    schedule, periods = (pd.read_csv(tmp_path / f"out/{name}.csv", index_col=0) for name in ("schedule", "periods"))
    np.testing.assert_allclose((schedule.sum().to_numpy() + periods["renewable"])[4:], demand[4:], atol=1e-3)
    assert "random choice" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert run("replan", labels, table, "--start", 4, "--limit", 0).exit_code == 1


def test_a_day_of_your_own_needs_no_labels_and_its_names_stay_text(small_plan):
    content = as_pglib(small_plan.instance)
    content["thermal_generators"] = {f"<i>${k}$": unit for k, unit in enumerate(content["thermal_generators"].values())}
    day = load_instance(content)
    page = replan(day, 1.03 * day.demand, limit=2).to_html()
    assert "&lt;i&gt;" in page and "<i>" not in page
    assert "0 of 9" in replan(plan_day(day, gap=0), day.demand, start=11).to_html()
