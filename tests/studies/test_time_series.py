import json

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.cli import main

TIMES = pd.date_range("2026-03-01", periods=4, freq="h")


@pytest.fixture(scope="module")
def case(root):
    """Unit 1 is cheap, and branch 2 limits what it can send to bus 30."""
    return opfnet.load_case(root / "cases/three_bus.m")


def loads(index=TIMES):
    return pd.DataFrame({30: [40.0, 60.0, 170.0, 300.0]}, index)


def wind(index=TIMES):
    return pd.DataFrame({1: [200.0, 30.0, 250.0, 240.0]}, index)


def test_totals_follow_from_separate_solves_by_ipopt(case):
    study = opfnet.time_series(case, loads(), availability=wind())
    scenarios = opfnet.Scenarios(pd=loads(), pg_max=wind())
    peer = opfnet.solve(case, scenarios, method="ipopt")
    totals, periods = study.totals(), study.periods
    assert periods["status"].tolist() == ["optimal"] * 3 + ["infeasible"]
    np.testing.assert_allclose(periods["cost"][:3], peer.cost[:3], rtol=1e-6)
    np.testing.assert_allclose(periods["curtailed"][:3], (wind()[1] - peer.pg[:, 0])[:3], atol=1e-3)
    np.testing.assert_allclose(study.buses["price_mean"], peer.price[:3].mean(axis=0), rtol=1e-4)
    assert periods["curtailed"].iloc[1] == 0 and periods["congested_branches"].tolist() == [0, 0, 1, 1]
    assert study.branches["congested_hours"].to_dict() == {1: 0, 2: 2, 3: 0}
    assert totals["congested_hours"] == 2 and totals["infeasible_hours"] == 1 and not study.solved
    assert totals["unserved_mwh"] == pytest.approx(study.buses.loc[30, "unserved_mwh"]) and totals["unserved_mwh"] > 80
    assert periods["cause"].tolist() == ["", "", "", "rating"] and "at bus 30" in periods["reason"].iloc[3]
    assert np.isnan(study.generators.loc[2, "curtailed_mwh"])
    served = periods["load"] - periods["unserved"]
    np.testing.assert_allclose(periods["generation"], served + periods["losses"], atol=1e-3)


@pytest.mark.parametrize(
    "index, hours",
    [
        (pd.date_range("2026-03-29 01:30", periods=4, freq="15min", tz="Europe/Berlin"), 0.25),
        (pd.period_range("2026-01-01", periods=4, freq="D"), 24),
        (pd.Index(["01/02/2026 23:00", "01/02/2026 23:30", "02/02/2026 00:00", "02/02/2026 00:30"]), 0.5),
        (TIMES[::-1], 1),
        (pd.Index([10, 20, 30, 40]), 1),
        (pd.Index(["a", "b", "c", "d"]), 1),
    ],
)
def test_energy_follows_the_length_of_a_row(case, index, hours):
    study = opfnet.time_series(case, loads(index))
    assert study.totals()["load_mwh"] == pytest.approx(hours * (570 + 4 * 40))
    assert "<img" in study.to_html()


def test_rows_take_weights(case):
    study = opfnet.time_series(case, loads(), hours=[100, 10, 1, 0.5])
    assert study.totals()["cost"] == pytest.approx(study.periods["cost"] @ [100, 10, 1, 0.5])


def test_availability_is_matched_by_time_and_may_be_shares(case):
    expected = opfnet.time_series(case, loads(), availability=wind()).periods
    shuffled = opfnet.time_series(case, loads(), availability=wind()[1][::-1] / 250, per_unit=True).periods
    pd.testing.assert_frame_equal(shuffled, expected, atol=1e-6)


def test_a_minimum_output_gives_way_to_a_calm(case):
    must_run = case.replace(generators=case.generators.replace(pg_min=[50, 0]))
    study = opfnet.time_series(must_run, loads(), availability=wind())
    assert study.dispatch[1].iloc[1] == pytest.approx(30)


def test_a_method_without_prices_gives_none(case):
    study = opfnet.time_series(case, loads()[:3], method="soc", renewables=[1])
    assert "not exact" in study.to_html() and study.totals()["available_mwh"] == 750


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({}, "got neither"),
        ({"loads": [1, 2]}, "got list"),
        ({"loads": loads(), "availability": wind() / 250}, "per_unit=True or False"),
        ({"loads": loads(), "availability": wind(), "per_unit": True}, "generator 1 in row 1.*got 200"),
        ({"loads": loads(), "availability": -wind()}, "0 or more"),
        ({"availability": wind() * np.inf}, "finite number of MW"),
        ({"availability": wind()[1].rename(None)}, "named by an id"),
        ({"loads": loads(), "out": "folder"}, "save"),
        ({"loads": loads(), "availability": wind()[:3]}, "expected 4 rows"),
        ({"loads": loads(), "availability": wind(TIMES + pd.Timedelta("1h"))}, "no row for 2026-03-01 00:00"),
        ({"loads": opfnet.Scenarios(pg_max=wind()), "availability": wind()}, "in both"),
        ({"loads": loads(), "renewables": [7]}, "id of a generator"),
        ({"loads": loads(), "hours": 0}, "positive"),
        ({"loads": loads(TIMES[0] + pd.to_timedelta([0, 1, 3, 7], "h"))}, "from 1 to 4 hours apart"),
    ],
)
def test_bad_input_is_named(case, arguments, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.time_series(case, **arguments)


def test_labels_stay_text(case, tmp_path):
    hostile = ["<script>x</script>", "=1+1", "$\\bad$", "=<b>"]
    study = opfnet.time_series(case.replace(name="<i>$^$"), loads(pd.Index(hostile)))
    study.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "<i>" not in page and "=&lt;b&gt;" in page
    assert pd.read_csv(tmp_path / "prices.csv")["period"][1] == "'=1+1"


def test_the_command_writes_what_python_gives(root, tmp_path, capsys):
    files = [root / "cases/case14_loads.csv", root / "cases/case14_wind.csv"]
    words = ["timeseries", "case14_ieee", "--loads", files[0], "--availability", files[1], "--out", tmp_path, "--json"]
    study = opfnet.time_series(opfnet.load_case("case14_ieee"), files[0], availability=files[1])
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, words)))
    assert ended.value.code == (0 if study.solved else 1)
    assert json.loads(capsys.readouterr().out) == pytest.approx(study.totals())
    written = pd.read_csv(tmp_path / "prices.csv", index_col="period", parse_dates=True)
    assert written.index.equals(study.prices.index) and list(written) == list(map(str, range(1, 15)))
    np.testing.assert_allclose(written, study.prices)
