"""`after.compare(before)`, against differences that are taken by hand."""

import numpy as np
import pandas as pd
import pytest

import opfnet


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case("case14_ieee").edit("branches", 1, rating_from=150, rating_to=150)


def series(case, start="2030-01-01", levels=(0.8, 1.0)):
    hours = pd.date_range(start, periods=len(levels), freq="h")
    return opfnet.time_series(case, opfnet.Scenarios(pd=np.outer(levels, case.pd), index=hours))


def test_a_new_line(case, tmp_path):
    line = {"bus_from": 1, "bus_to": 2, "r": 0.02, "x": 0.06, "name": "<b>=new"}
    before, after = series(case), series(case.add("branches", "N1", **line).edit("buses", 3, pd=90))
    changes = after.compare(before)
    saved = before.totals()["cost"] - after.totals()["cost"]
    assert saved > 100 and changes.totals()["cost"] == -saved
    assert changes["totals"].loc["cost", "percent"] == pytest.approx(-100 * saved / before.totals()["cost"])
    branches = changes["branches"]  # whose ids are numbers before, and words after
    assert list(branches["present"]) == ["both"] * 20 + ["after only"]
    rise = after.branches["loading_max"].to_numpy()[:20] - before.branches["loading_max"].to_numpy()
    assert branches["loading_max_change"].to_numpy() == pytest.approx([*rise, np.nan], nan_ok=True)
    edits = [["bus", 3, "pd", 94.2, 90], ["branch", "N1", "present", False, True]]
    assert changes.edits.reset_index().to_numpy().tolist() == edits
    assert before.compare(after)["branches"].loc["N1", ["name", "present"]].tolist() == ["<b>=new", "before only"]

    changes.save(tmp_path)
    assert pd.read_csv(tmp_path / "totals.csv", index_col="total")["change"]["cost"] == pytest.approx(-saved)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "N1 (&lt;b&gt;=new)" in page and "<b>=new" not in page and f"-{saved:,.0f} $" in page
    assert len(changes.save(tmp_path / "other", "parquet")) == len(changes.tables()) + 1


def test_rows_are_matched_by_id_and_not_by_position(case):
    order = np.random.default_rng(0).permutation(case.n_branch)
    columns = {name: values[order] for name, values in case.branches.columns().items()}
    shuffled = case.replace(branches=case.branches.replace(**columns))
    changes = opfnet.solve(shuffled).compare(opfnet.solve(case, opfnet.Scenarios(pd=[case.pd])))
    assert changes["branches"]["p_from_change"].abs().max() < 1e-3 and changes.edits.empty


def test_an_outage_that_is_now_withstood(case):
    stronger = case.edit("branches", 1, rating_from=400, rating_to=400)
    changes = opfnet.contingencies(stronger, branches=[2, 5]).compare(opfnet.contingencies(case, branches=[2, 5]))
    assert changes["outages"].loc[("branch", 2), ["status_before", "status_after"]].tolist() == [
        "infeasible",
        "optimal",
    ]
    assert changes.totals()["infeasible"] == -1 and "infeasible outages, from 1 to 0" in repr(changes)
    fewer = opfnet.contingencies(case, branches=[5]).compare(opfnet.contingencies(case, branches=[2, 5]))
    assert "Only one of the two studied 1 of" in fewer.description and "Only one" not in changes.description


def test_two_years_share_no_periods_and_unserved_load_is_pointed_out(case):
    changes = series(case, "2040-01-01", (0.8, 3)).compare(series(case))
    assert "periods" not in changes.tables() and "After, not every period is served" in changes.description


def test_what_cannot_be_compared_is_refused(case):
    study, solution = series(case), opfnet.solve(case)
    renamed = case.replace(buses=case.buses.replace(id=case.buses.id + 100))
    for before, message in (
        (solution, "expected a TimeSeries like this one, got Solution"),
        (series(case, levels=[1, 1, 1]), "expected 2 hours in both, got 3"),
        (series(opfnet.load_case(case, objective="losses")), "objective 'cost' in both, got 'losses'"),
        (series(renamed), "share no bus id"),
        (series(opfnet.load_case("case30_ieee")), "branches have other buses, such as branch 2: 1 and 3 before"),
    ):
        with pytest.raises(opfnet.InputError, match=message):
            study.compare(before)
    for before, message in ((study, "a Solution like this one"), (study.solution, "one scenario each, got 2")):
        with pytest.raises(opfnet.InputError, match=message):
            solution.compare(before)
