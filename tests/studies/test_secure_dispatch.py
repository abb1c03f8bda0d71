"""Secure dispatch, against PYPOWER's power flow, the extensive form in Ipopt, and finite differences."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import opfnet
from opfnet.cli.secure import secure
from opfnet.methods.flow.outages import Outage
from opfnet.studies import secure_adjoint
from opfnet.studies.secure_outages import RATINGS, Outcomes, state_of

PEERS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "secure_peers.py"))
excess, extensive_form = PEERS["excess_by_pypower"], PEERS["extensive_form"]
CASE, SMALL = opfnet.load_case("case118_ieee"), opfnet.load_case("case5_pjm")
WHOLE = np.setdiff1d(CASE.branches.id, [8, 7, 9, 113, 133, 134, 176, 177, 183, 184])
EMERGENCY = {"rating": 1.3, "vm_margin": 0.05}


@pytest.fixture(scope="module")
def study():
    return opfnet.secure_dispatch(CASE, branches=WHOLE, **EMERGENCY)


def test_the_dispatch_passes_an_independent_power_flow(study):
    assert study.secure and set(study.outages["status"]) == {"secure"} and study.solution.violation < 1e-6
    assert study.base.cost + 5000 < study.cost < 104_293
    closest = study.outages.sort_values("loading").index[-20:].union(study.outages.index[study.outages["binds"]])
    assert -3e-3 < max(excess(study.solution, **EMERGENCY, branch=id_) for _, id_ in closest) < 1e-5
    assert excess(study.base, **EMERGENCY, branch=104) > 1.6
    assert opfnet.screen(CASE, dispatch=study.solution, branches=WHOLE, **EMERGENCY).violations.empty


def test_the_cost_and_prices_are_those_of_the_extensive_form():
    cost = [[0, 14, 0.05], [0, 15, 0.05], [0, 30, 0.02], [0, 40, 0.02], [0, 10, 0.01]]
    wide = SMALL.edit("generators", pg_min=-1000, pg_max=1000, qg_min=-900, qg_max=900, cost=cost)  # no unit saturates
    ours = opfnet.secure_dispatch(wide, branches="all", rating=1.2)
    theirs = opfnet.solve(extensive_form(wide, wide.branches.id, 1.2, 0), method="ipopt")
    assert ours.secure and ours.security_cost > 0.01 * ours.cost
    assert ours.cost == pytest.approx(theirs.cost, rel=1e-3)
    # A bus's demand is in every copy, so its price is the sum of theirs.
    np.testing.assert_allclose(ours.solution.price, theirs.price.reshape(-1, 5).sum(axis=0), rtol=0.01)
    assert not ours.solution.pg_price.round(1).any()


def test_the_prices_of_limits_tell_what_easing_them_saves(study):
    eased = opfnet.secure_dispatch(CASE, branches=WHOLE, rating=1.32, vm_margin=0.05)
    rated = study.limits.query("limit == 'rating'")
    assert (rated["value"] <= rated["bound"]).all() and (rated["value"] > 0.98 * rated["bound"]).all()
    assert study.cost - eased.cost == pytest.approx((rated["price"] * rated["bound"]).sum() * 0.02 / 1.3, rel=0.3)


def test_whole_slopes_are_those_of_finite_differences(monkeypatch):
    monkeypatch.setattr(secure_adjoint, "TERMS", 10_000)
    monkeypatch.setattr(secure_adjoint, "SMALL", 0.0)
    eased = CASE.edit("buses", vm_max=1.0598).edit("branches", [106, 163], rating_from=[86.9, 150.9])
    here, there = (opfnet.solve(case).answers for case in (CASE, eased))
    outcomes = Outcomes(CASE, [Outage(branches=(37,)), Outage(branches=(103,)), Outage(generators=(29,))], None, 1)
    limits = RATINGS + np.array([30, 65, 105, CASE.n_branch + 43, CASE.n_branch + CASE.n_bus + 21])
    keys = outcomes.keys(np.c_[:3], limits).ravel()
    (before, slopes), (after, _) = (outcomes.linearised(answers, keys) for answers in (here, there))
    change = after.excess - before.excess
    assert np.abs(change).max() > 1e-3
    np.testing.assert_allclose(slopes @ (state_of(there) - state_of(here)), change, rtol=0.02, atol=2e-5)


def test_hopeless_outages_are_named_and_the_rest_is_secured():
    found = opfnet.secure_dispatch(CASE, branches="all", vm_margin=0.05)
    outages = found.outages.loc["branch"]
    hopeless = outages[outages["status"] == "hopeless"]
    assert not found.secure and {8, 51} <= set(hopeless.index) and outages["secure"].sum() > 170
    assert (hopeless["least_violation"] > 0).all() and (hopeless["least_violation"] <= hopeless["violation"]).all()
    free = opfnet.contingencies(CASE.edit("buses", vm_min=0.89, vm_max=1.11), branches=[8, 51]).outages.loc["branch"]
    np.testing.assert_allclose(hopeless.loc[free.index, "unserved"], free["unserved"], rtol=1e-2)
    assert outages.loc[184, ["status", "cut_off"]].tolist() == ["islanding", pytest.approx(20)]
    for id_ in outages.index[outages["binds"] & outages.index.isin(WHOLE)]:
        assert excess(found.solution, 1, 0.05, branch=id_) < 1e-5
    assert excess(found.solution, 1, 0.05, branch=8) == pytest.approx(outages.loc[8, "violation"], rel=1e-3)


def test_unit_outages_follow_the_shares():
    found = opfnet.secure_dispatch(CASE, generators="all", **EMERGENCY)
    assert found.secure and found.outages["binds"].any()
    ids = found.outages.loc["generator"].index[:6]
    assert max(excess(found.base, **EMERGENCY, generator=id_) for id_ in ids) > 0.01
    assert max(excess(found.solution, **EMERGENCY, generator=id_) for id_ in ids) < 1e-5


def test_a_dc_line_carries_no_more_than_the_grid_can_take_over():
    case = SMALL.add("dc_lines", "link", bus_from=5, bus_to=4, p_max=400)
    found = opfnet.secure_dispatch(case, dc_lines="all")
    assert found.secure and found.outages.loc[("DC line", "link"), "binds"]
    assert found.base.cost + 1000 < found.cost == pytest.approx(opfnet.solve(SMALL).cost, rel=0.01)


def test_a_redispatch_is_cheaper_the_further_it_reaches(study):
    ids = [32, 38, 96, 104, 107, 126, 127, 164]
    near, far = (opfnet.secure_dispatch(CASE, branches=ids, redispatch=mw, **EMERGENCY) for mw in (20, np.inf))
    assert near.secure and far.secure and far.cost == far.base.cost
    assert far.cost + 100 < near.cost < study.cost - 100 and "corrected" in set(near.outages["status"])
    units, pg = CASE.generators, near.solution.pg
    after = CASE.edit("generators", pg_min=(pg - 20).clip(units.pg_min), pg_max=np.minimum(pg + 20, units.pg_max))
    after = after.edit("buses", vm_min=0.89, vm_max=1.11)
    after = after.edit("branches", rating_from=1.3 * CASE.branches.rating_from, rating_to=1.3 * CASE.branches.rating_to)
    outages = opfnet.Scenarios(branch_on=CASE.branches.id != np.c_[ids])
    assert opfnet.solve(after, outages, method="ipopt").solved.all()


def test_an_infeasible_case_is_not_called_secure():
    found = opfnet.secure_dispatch(SMALL, opfnet.Scenarios(pd=3 * SMALL.pd))
    assert not found.secure and np.isnan(found.cost) and set(found.outages["status"]) == {"not studied"}
    assert "infeasible before any outage" in found.to_html()


def test_workers_change_nothing(study):
    assert opfnet.secure_dispatch(CASE, branches=WHOLE, workers=1, **EMERGENCY).cost == study.cost


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"redispatch": -5}, "redispatch: expected a number"),
        ({"redispatch": [1, 2]}, "expected one number or 5"),
        ({"redispatch": {9: 10}}, "unknown '9'"),
        ({"rating": "D"}, "rating: expected one of"),
        ({"branches": [99]}, "unknown '99'"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.secure_dispatch(SMALL, **options)


def test_the_report_keeps_names_as_text(tmp_path):
    named = SMALL.edit("buses", name=["<b>A", "B", "C", "D", "E"])
    found = opfnet.secure_dispatch(named, branches="all", outages={"both": {"branches": [1, 4]}})
    files = {path.name for path in found.save(tmp_path)}
    assert files == {"outages.csv", "limits.csv", "generators.csv", "buses.csv", "branches.csv", "report.html"}
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;A – D" in page and "<b>A" not in page and ("several", "both") in found.outages.index


def test_the_command(tmp_path):
    app = typer.Typer()
    app.command()(secure)
    result = CliRunner().invoke(app, ["case5_pjm", "--branches", "all", "--rating", "1.2", "--json", "--out", tmp_path])
    assert result.exit_code == 0 and (tmp_path / "limits.csv").exists()
    assert json.loads(result.stdout)["cost"] == opfnet.secure_dispatch(SMALL, branches="all", rating=1.2).cost
