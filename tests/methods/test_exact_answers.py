"""The block interior point against PGLib's baselines, Ipopt and finite differences."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import opfnet
from opfnet.grid.answers import Answers, Status
from opfnet.grid.network import network_of
from opfnet.methods.ac import attempts, restarts, solver
from opfnet.methods.ac.solver import solve_exactly

BASELINES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/common.py"))["baselines"]()


@pytest.mark.parametrize("name", [name for name, (buses, _) in BASELINES.items() if buses <= 2000])
def test_pglib_baselines(name):
    case, (buses, baseline) = opfnet.load_case(name), BASELINES[name]
    for method, engine in [("ac", "block"), ("ipopt", "ipopt")][: 2 if buses <= 300 else 1]:
        solution = opfnet.solve(case, method=method)
        assert (solution.status, solution.engine) == ("optimal", engine)
        assert solution.cost == pytest.approx(baseline, rel=1e-4)
        assert solution.violation < 1e-6


def test_verdicts_and_costs_on_congested_draws_are_ipopts():
    case = opfnet.load_case("case118_ieee__api")
    draws = opfnet.sample(case, 20, p=0.15, seed=4)
    ours, theirs = opfnet.solve(case, draws), opfnet.solve(case, draws, method="ipopt")
    assert set(ours.status) == {"optimal", "infeasible"} and set(ours.engine) == {"block"}
    np.testing.assert_allclose(ours.cost, theirs.cost, rtol=1e-5)


def test_answers_depend_on_neither_workers_nor_order_nor_lanes():
    case = opfnet.load_case("case118_ieee__api")
    draws = opfnet.sample(case, 600, p=0.2, seed=5)
    one = opfnet.solve(case, draws, workers=1)
    np.testing.assert_array_equal(opfnet.solve(case, draws, workers=3).pg, one.pg)
    np.testing.assert_array_equal(opfnet.solve(case, draws[::-1]).pg[::-1], one.pg)
    np.testing.assert_allclose([opfnet.solve(case, draws[k]).cost[0] for k in range(9)], one.cost[:9], rtol=1e-6)
    eight = Answers.blank(network_of(case), 40)
    solve_exactly(case, one[:40].batch, eight, None, 8)
    np.testing.assert_allclose(eight.cost, one.served_cost[:40], rtol=1e-5)


def test_a_batch_of_a_large_grid_runs_in_one_lane_and_still_starts_at_the_nominal_optimum():
    case = opfnet.load_case("case4917_goc")
    draws = opfnet.sample(case, 10, p=0.02, q=0.02, seed=5)
    batch, single = opfnet.solve(case, draws, workers=1), opfnet.solve(case, draws[0])
    assert case.built(attempts._runner, False, False, 8).width == 1
    assert case.built(attempts._runner, False, False, 8) is case.built(attempts._runner, False, False, 1)
    assert batch.solved.all() and batch.iterations[0] < single.iterations[0]
    np.testing.assert_allclose(batch.cost[0], single.cost[0], rtol=1e-5)
    np.testing.assert_array_equal(opfnet.solve(case, draws[::-1], workers=2).pg[::-1], batch.pg)


def test_unserved_load_is_within_demand_and_just_enough():
    case = opfnet.load_case("case118_ieee__api")
    draws = opfnet.sample(case, 12, seed=6)
    short = opfnet.solve(case, draws)
    short = short[short.status == "infeasible"]
    pd, qd = short.scenarios.pd, short.scenarios.qd
    assert len(short) > 5 and np.isnan(short.cost).all() and np.isnan(short.price).all()
    assert (short.unserved >= 0).all() and (short.unserved <= pd + 1e-9).all() and (short.served_cost > 0).all()
    np.testing.assert_allclose(short.unserved_q * pd, short.unserved * qd, atol=1e-9)
    for share, status in ((1.02, "optimal"), (0.9, "infeasible")):
        eased = opfnet.Scenarios(pd=pd - share * short.unserved, qd=qd - share * short.unserved_q)
        assert (opfnet.solve(case, eased).status == status).mean() >= (1 if share < 1 else 0.8)

    first = short[0]
    limit = first.binding.query("limit == 'rating'").nlargest(1, "relief").iloc[0]
    rating = case.branches.rating_from + 0.1 * (case.branches.id == limit["id"])
    wider = case.replace(branches=case.branches.replace(rating_from=rating, rating_to=rating))
    relief = (first.unserved.sum() - opfnet.solve(wider, first.scenarios).unserved.sum()) / 0.1
    assert relief == pytest.approx(limit["relief"], rel=0.05)


def test_a_surplus_is_reported_and_a_wild_scenario_costs_no_other():
    case = opfnet.load_case("case24_ieee_rts")
    solution = opfnet.solve(case, opfnet.Scenarios(pd=np.outer([0.1, 1, 1e9, 1], case.pd)))
    assert solution.status[[0, 1, 3]].tolist() == ["infeasible", "optimal", "optimal"] and not solution.solved[2]
    assert solution.unserved[0].sum() == 0
    assert 0 < solution.surplus[0].sum() < case.generators.pg_min.sum() - 0.1 * case.pd.sum()


@pytest.mark.parametrize("method", ["ac", "ipopt"])
@pytest.mark.parametrize(
    ("name", "table", "columns", "field", "sign", "step"),
    [
        ("case30_ieee", "buses", ["pd"], "price", 1, 0.05),
        ("case30_ieee", "buses", ["qd"], "price_q", 1, 0.05),
        ("case30_ieee", "buses", ["vm_max"], "vm_price", -1, 1e-4),
        ("case30_ieee", "branches", ["rating_from", "rating_to"], "rating_price", -1, 0.05),
        ("case14_ieee__sad", "branches", ["angle_max"], "angle_price", -1, 0.005),
        ("case5_pjm", "generators", ["pg_max"], "pg_price", -1, 0.1),
        ("case5_pjm", "generators", ["qg_max"], "qg_price", -1, 0.5),
    ],
)
def test_prices_are_derivatives_of_the_cost(method, name, table, columns, field, sign, step):
    case = opfnet.load_case(name)
    prices, rows = getattr(opfnet.solve(case, method=method), field), getattr(case, table)
    row, costs = prices.argmax(), []
    for change in (step, -step):
        moved = {column: getattr(rows, column) + change * (np.arange(len(rows)) == row) for column in columns}
        costs.append(opfnet.solve(case.replace(**{table: rows.replace(**moved)}), method="ipopt").cost)
    assert prices[row] == pytest.approx(sign * (costs[0] - costs[1]) / (2 * step), rel=0.01)


@pytest.mark.parametrize("name", ["case14_ieee__sad", "case24_ieee_rts__sad"])
def test_an_outage_is_the_case_without_the_branch(name):
    case = opfnet.load_case(name)
    pd, on = np.tile(0.8 * case.pd, (case.n_branch, 1)), ~np.eye(case.n_branch, dtype=bool)
    outages = opfnet.Scenarios(pd=pd, branch_on=on)
    ours = opfnet.solve(case, outages)
    assert set(ours.engine) == {"block"} and ours.solved.sum() > 5 and not ours.p_from[~on].any()
    np.testing.assert_allclose(opfnet.solve(case, outages, method="ipopt").cost, ours.cost, rtol=1e-5)
    for k in range(0, case.n_branch, 2):
        kept = {column: values[on[k]] for column, values in case.branches.columns().items()}
        deleted = case.replace(branches=case.branches.replace(**kept))
        theirs = opfnet.solve(deleted, opfnet.Scenarios(pd=pd[:1]), method="ipopt")
        assert theirs.cost[0] == pytest.approx(ours.cost[k], rel=1e-5, nan_ok=True)


def test_an_island_without_a_generator_loses_its_load():
    case = opfnet.load_case("case14_ieee")
    on = (case.branches.bus_from != 13) & (case.branches.bus_to != 13)
    pd = np.array([case.pd, np.r_[case.pd[:13], 0]])
    solution = opfnet.solve(case, opfnet.Scenarios(pd=pd, branch_on=[on, on]))
    assert solution.status.tolist() == ["infeasible", "optimal"]
    np.testing.assert_allclose(solution.unserved[0], pd[0] - pd[1])
    assert solution.served_cost[0] == pytest.approx(solution.cost[1]) and np.isnan(solution.vm[:, 13]).all()


def test_scenarios_of_limits_costs_and_units_are_changed_cases():
    case, random = opfnet.load_case("case24_ieee_rts"), np.random.default_rng(7)
    units, shape = case.generators, (4, case.n_gen)
    pg_max, on = units.pg_max * random.uniform(1, 1.3, shape), random.random(shape) > 0.1
    cost = units.cost * random.uniform(0.5, 2, (*shape, 3)) ** [0, 1, 1]
    given = opfnet.Scenarios(pg_max=pg_max, generator_on=on, cost_linear=cost[..., 1], cost_quadratic=cost[..., 2])
    ours = opfnet.solve(case, given)
    assert ours.solved.sum() >= 3 and not ours.pg[~on].any()
    for k in range(4):
        changed = case.replace(generators=units.replace(pg_max=pg_max[k], in_service=on[k], cost=cost[k]))
        assert ours.cost[k] == pytest.approx(opfnet.solve(changed, method="ipopt").cost, rel=1e-5, nan_ok=True)


@pytest.mark.parametrize(
    ("name", "level", "status"),
    [
        ("case1951_rte", 1.3, "infeasible"),  # a bus sheds 600 MVAr with each MW, so the barrier's noise matters
        ("case1803_snem", 0.45, "optimal"),  # losses pay, and the solve takes hundreds of steps
    ],
)
def test_far_from_its_nominal_load_a_large_grid_needs_no_ipopt(name, level, status, monkeypatch):
    monkeypatch.setattr(solver, "_last_resorts", lambda *_: None)
    monkeypatch.setattr(restarts, "MOST_ROUNDS", 0)
    case = opfnet.load_case(name)
    draws = opfnet.sample(case, 3, p=0.05, q=0.05, seed=77)
    solution = opfnet.solve(case, opfnet.Scenarios(pd=level * draws.pd, qd=level * draws.qd))
    assert (solution.status == status).all() and (solution.unserved.sum(axis=1) > 1).all() == (status == "infeasible")


def test_a_surplus_far_beyond_the_losses_gets_few_more_starts(monkeypatch):
    case, rounds, one_round = opfnet.load_case("case2746wop_k"), [], restarts._one_round
    monkeypatch.setattr(restarts, "_one_round", lambda *given: rounds.append(given) or one_round(*given))
    solution = opfnet.solve(case, opfnet.Scenarios(pd=0.85 * case.pd))
    assert solution.status[0] == "infeasible" and len(rounds) <= 2


def test_more_starts_reach_optima_on_a_grid_with_stiff_branches(monkeypatch):
    case, rounds, one_round = opfnet.load_case("case1888_rte"), [], restarts._one_round
    monkeypatch.setattr(restarts, "_one_round", lambda *given: rounds.append(one_round(*given)) or rounds[-1])
    monkeypatch.setattr(restarts, "MOST_ROUNDS", 1)
    solution = opfnet.solve(case, opfnet.Scenarios(pd=0.85 * case.pd))
    reached = restarts._costs(rounds[0])
    assert np.isfinite(reached).sum() >= restarts.LEVEL and solution.cost[0] <= 1.0001 * reached.min()


def test_ipopt_takes_what_the_kernel_cannot_finish(monkeypatch):
    hurried = attempts.COLD._replace(max_iterations=1)
    for name in ("QUICK", "COLD", "SHEDDING", "RECOVERY", "PATIENT"):
        monkeypatch.setattr(attempts, name, () if name in ("RECOVERY", "PATIENT") else hurried)
    solution = opfnet.solve(opfnet.load_case("case5_pjm"))
    assert (solution.status, solution.engine) == ("optimal", "ipopt")
    assert solution.cost == pytest.approx(17551.89, rel=1e-6)


@pytest.mark.parametrize("name", ["case30_ieee", "cases/oddities/piecewise_cost.m"])
def test_repair_finds_the_nearest_dispatch_and_leaves_a_feasible_one(root, name):
    case = opfnet.load_case(root / name if "/" in name else name)
    exact, rough = opfnet.solve(case), opfnet.solve(case, method="dc")
    repaired = opfnet.repair(rough)
    assert repaired.status == "approximate" and repaired.violation < 1e-6 and repaired.cost >= exact.cost * (1 - 1e-6)
    units = case.generators.replace(cost=np.c_[rough.pg**2, -2 * rough.pg, np.ones(case.n_gen)], cost_points=None)
    least = opfnet.solve(case.replace(generators=units), method="ipopt").cost
    assert ((repaired.pg - rough.pg) ** 2).sum() == pytest.approx(least, rel=1e-4)

    assert opfnet.repair(exact).status == "optimal"
    disguised = replace(exact, answers=exact.answers._replace(status=np.array([Status.APPROXIMATE], np.int8)))
    np.testing.assert_allclose(opfnet.repair(disguised).pg, exact.pg, atol=0.01)
