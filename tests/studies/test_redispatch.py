"""The least-cost change from a schedule, against an independent model."""

import json
import sys
from pathlib import Path

import casadi as ca
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import opfnet
from opfnet import InputError, Scenarios
from opfnet.cli import app

sys.path.insert(0, str(Path(__file__).parents[1] / "methods"))
from own_limits_reference import Reference

MARKET = opfnet.load_case("case24_ieee_rts")
MARKET = MARKET.edit("generators", name=[f"G{k}" for k in MARKET.generators.id]).edit("generators", 3, in_service=False)
CASE = MARKET.edit("branches", 23, rating=250).edit("branches", 6, in_service=False)
UNITS = CASE.generators
UP, DOWN = 1.2 * UNITS.cost[:, 1] + 5 + UNITS.id / 7, 0.8 * UNITS.cost[:, 1] - 1 - UNITS.id / 9
HOURS = Scenarios(pd=np.outer([1.0, 0.8, 0.9], CASE.pd), index=pd.date_range("2030-01-01", periods=3, freq="30min"))


@pytest.fixture(scope="module")
def market():
    return opfnet.solve(MARKET, HOURS, method="dc")


def independently(case, schedule, up_max=1e4, down_max=1e4):
    model = Reference(case)
    more, less = model.opti.variable(case.n_gen), model.opti.variable(case.n_gen)
    model.between(0, more, up_max)
    model.between(0, less, down_max)
    model.opti.subject_to(model.pg == schedule + more - less)
    model.cost += ca.dot(UP, more) - ca.dot(DOWN, less)
    return model.solve(with_fuel=False), model.value(more - less)


def test_each_hour_costs_what_an_independent_model_finds(market):
    study = opfnet.redispatch(CASE, market, up=UP, down=DOWN)
    assert study.solved and set(study.solution.engine) == {"block"}
    for k, share in enumerate([1.0, 0.8, 0.9]):
        cost, change = independently(CASE.edit("buses", pd=share * CASE.pd, qd=share * CASE.qd), market.pg[k])
        assert study.cost[k] == pytest.approx(cost, rel=2e-4) == study.solution.cost[k]
        np.testing.assert_allclose(study.change[k], change, atol=0.05)
    totals = study.totals()
    assert totals["cost"] == pytest.approx(study.cost.sum() / 2) == study.generators["cost"].sum()
    assert study.moves["cost"].sum() == pytest.approx(study.cost.sum(), rel=1e-3)
    losses = (study.solution.p_from + study.solution.p_to).sum() / 2
    assert totals["up_mwh"] - totals["down_mwh"] == pytest.approx(losses, abs=1e-2)
    assert study.limits.index[0] == ("branch", 23, "rating") and study.periods.index.equals(HOURS.index)


def test_volumes_hold_but_a_lost_unit_leaves_its_schedule(market):
    after = CASE.edit("generators", 21, in_service=False).edit("generators", 24, pg_max=350)
    study = opfnet.redispatch(after, market.pg[0], up=UP, down=DOWN, up_max=90, down_max={"G23": 5, 21: 0, 22: np.inf})
    cost, _ = independently(after, market.pg[0], 90, np.where(UNITS.id == 23, 5, 1e4))
    assert study.cost == pytest.approx(cost, rel=2e-4) == study.solution.cost
    assert study.change.max() == pytest.approx(90, abs=1e-2) and study.change[20] == -market.pg[0, 20]


def test_the_price_of_a_limit_is_the_slope_of_the_cost(market):
    def study(rating):
        return opfnet.redispatch(CASE.edit("branches", 23, rating=rating), market.pg[0], up=UP, down=DOWN)

    slope = study(249.5).cost - study(250.5).cost
    assert study(250).limits.loc[("branch", 23, "rating"), "price"] == pytest.approx(slope, rel=5e-3)


def test_by_default_an_optimum_stays():
    curved = CASE.edit("generators", 33, cost_points=[[140, 2000], [200, 2600], [350, 14000]])
    for each in (CASE, curved):
        study = opfnet.redispatch(each, opfnet.solve(each))
        assert study.cost == 0 and not study.change.any() and study.moves.empty and study.limits.empty


def test_default_bids_lie_a_tenth_around_the_marginal_cost_of_the_hour(market):
    dear = Scenarios(cost_linear=pd.DataFrame({"G12": [60.0]}))
    bids = opfnet.redispatch(CASE, market.pg[0], dear, down={13: 500}).solution.bids
    marginal = 60 + 2 * UNITS.cost[11, 2] * market.pg[0, 11]
    assert (bids.down[0, 11], bids.up[0, 11]) == pytest.approx((0.9 * marginal, 1.1 * marginal))
    assert bids.up[0, 12] == 500


def test_taps_in_whole_steps_make_it_cheaper(market):
    case = CASE.edit("branches", [7, 14], tap_min=0.9, tap_max=1.1, tap_step=0.01)
    fixed, stepped = (opfnet.redispatch(case, market.pg[0], controls=controls) for controls in (None, "taps"))
    taps = stepped.solution.tap[[6, 13]]
    assert stepped.cost < fixed.cost - 1 and taps == pytest.approx(taps.round(2))


def test_own_limits_are_among_the_causes(market):
    case = CASE.add("reserves", "lake", area=4, requirement=120).edit("branches", 23, overload_penalty=2)
    study = opfnet.redispatch(case, market.pg[0], up=UP, down=DOWN)
    assert ("reserve", "lake", "requirement") in study.limits.index and study.solution.reserve_held[0] > 119.99
    assert (
        study.totals()["other_cost"] == pytest.approx(study.solution.penalty, rel=1e-4) and study.solution.penalty > 1
    )


def test_an_hour_that_no_bids_can_mend_has_a_reason(market):
    study = opfnet.redispatch(CASE, market, up_max=[[0.1] * 33, [1e3] * 33, [1e3] * 33])
    assert study.periods["status"].tolist() == ["infeasible", "optimal", "optimal"] and not study.solved
    assert "MW unserved" in study.periods["reason"].iloc[0] and np.isnan(study.cost[0])
    assert study.totals()["cost"] == pytest.approx(study.cost[1:].sum() / 2) and "no bids can mend" in study.to_html()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"schedule": {1: 16}}, r"generator 2 \(G2\): expected its MW in the schedule"),
        ({"up": 10, "down": {"G5": 11}}, r"generator 5 \(G5\): expected down at or below up"),
        ({"down_max": -1}, "0 MW or more"),
        ({"up": {"G99": 1}}, "up: .*G99"),
        ({"up": np.ones((2, 33)), "scenarios": HOURS}, "3 in scenarios and 2 in up"),
        ({"schedule": pd.DataFrame([UNITS.pg] * 3, list("abc"), UNITS.id), "scenarios": HOURS}, "expected the row"),
        ({"method": "dc"}, "an exact one"),
        ({"unit": "kW"}, "with the path of a table"),
    ],
)
def test_bad_input_is_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        opfnet.redispatch(CASE, **{"schedule": UNITS.pg} | arguments)


def test_a_case_without_costs_needs_bids():
    case = CASE.replace(generators=UNITS.replace(cost=None), has_costs=False)
    with pytest.raises(InputError, match="the bids up and down"):
        opfnet.redispatch(case, UNITS.pg, up=UP)
    assert (
        opfnet.redispatch(case, UNITS.pg, up=UP, down=DOWN).cost
        == opfnet.redispatch(CASE, UNITS.pg, up=UP, down=DOWN).cost
    )


def test_the_command_reads_tables_and_writes_a_report(tmp_path, market):
    files = {name: tmp_path / f"{name}.csv" for name in ("schedule", "loads", "bids")}
    pd.DataFrame(market.pg, HOURS.index.rename("time"), UNITS.name).to_csv(files["schedule"])
    pd.DataFrame(HOURS.pd, HOURS.index.rename("time"), CASE.buses.id).to_csv(files["loads"])
    bids = {"Generator": UNITS.name, "Up ($/MWh)": UP, "Down price": DOWN, "up_max (kW)": 6e4}
    pd.DataFrame(bids).to_csv(files["bids"], index=False, sep=";", decimal=",")
    grid, out = opfnet.write_case(CASE, tmp_path / "grid.m"), tmp_path / "out"
    arguments = [grid, files["schedule"], "--loads", files["loads"], "--bids", files["bids"], "--out", out, "--json"]
    result = CliRunner().invoke(app, ["redispatch", *map(str, arguments)], catch_exceptions=False)
    expected = opfnet.redispatch(CASE, market, up=UP, down=DOWN, up_max=60).totals()["cost"]
    assert result.exit_code == 0 and json.loads(result.stdout)["cost"] == pytest.approx(expected, rel=1e-6)
    assert (
        pd.read_csv(out / "limits.csv").loc[0, "id"] == 23 and "Limits that cause" in (out / "report.html").read_text()
    )
    files["bids"].write_text("generator,up (ct/kWh)\n1,3\n")
    with pytest.raises(InputError, match="ct/kWh"):
        opfnet.redispatch(CASE, market, bids=files["bids"])
