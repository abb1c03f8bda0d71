"""Scenarios, options, solvers and threads."""

import _thread
import threading
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import opfnet
from opfnet.grid.answers import Answers
from opfnet.grid.batch import make_batch
from opfnet.grid.tables import Branches, Buses, Generators
from opfnet.methods.convex import conic, program, solvers
from opfnet.methods.convex.model import Layout
from opfnet.methods.convex.relaxations import Soc

ODDITIES = Path(__file__).parents[2] / "cases" / "oddities"


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case("case14_ieee")


@pytest.mark.parametrize("method", conic.MODELS)
def test_scenarios_equal_the_cases_that_they_describe(method):
    case = opfnet.load_case("case24_ieee_rts")
    units, branch_on, unit_on = case.generators, np.arange(case.n_branch) != 6, np.arange(case.n_gen) != 22
    cost = units.cost * [1, 1.3, 0.5]
    scenario = opfnet.Scenarios(
        pd=0.8 * case.pd, branch_on=branch_on, generator_on=unit_on, pg_max=0.95 * units.pg_max,
        cost_linear=cost[:, 1], cost_quadratic=cost[:, 2],
    )  # fmt: skip
    described = case.replace(
        buses=case.buses.replace(pd=0.8 * case.pd, qd=0.8 * case.qd),
        branches=Branches(**{name: values[branch_on] for name, values in case.branches.columns().items()}),
        generators=units.replace(in_service=unit_on, pg_max=0.95 * units.pg_max, cost=cost),
    )
    start = opfnet.solve(case, scenario) if method in ("qcac", "tangent") else None
    ours = opfnet.solve(case, scenario, method=method, start=start)
    assert ours.cost[0] == pytest.approx(opfnet.solve(described, method=method).cost, rel=1e-5)
    assert ours.pg[0, 22] == ours.qg[0, 22] == ours.p_from[0, 6] == 0


@pytest.mark.parametrize("method", conic.MODELS)
def test_an_infeasible_scenario_leaves_the_others_alone(case, method):
    result = opfnet.solve(case, opfnet.Scenarios(pd=np.outer([1, 3, 1], case.pd)), method=method)
    assert result.status[1] == "infeasible"
    assert result.cost[0] == result.cost[2] == pytest.approx(opfnet.solve(case, method=method).cost, rel=2e-6)


@pytest.mark.parametrize("method", conic.MODELS)
def test_a_blackout_is_infeasible(case, method):
    result = opfnet.solve(case, opfnet.Scenarios(generator_on=np.outer([0, 1], np.ones(5))), method=method)
    assert result.solved.tolist() == [False, True]
    assert result.unserved[0].sum() == pytest.approx(case.pd.sum())


@pytest.mark.parametrize("method", conic.MODELS)
def test_a_huge_limit_is_as_good_as_none(case, method):
    limits = np.outer([1e12, np.inf], np.ones(5))
    result = opfnet.solve(case, opfnet.Scenarios(qg_min=-limits, qg_max=limits), method=method)
    assert result.cost[0] == pytest.approx(result.cost[1], rel=1e-5)


@pytest.mark.parametrize("method", conic.MODELS)
def test_a_grid_that_is_one_fused_bus(method):
    case = opfnet.Case(
        name="plate",
        base_mva=100,
        buses=Buses(id=[1, 2], pd=[30, 50], vm_min=0.9, vm_max=1.1, is_reference=[True, False], fused_to=[-1, 0]),
        generators=Generators(
            id=[1, 2], bus=[0, 1], pg_min=0, pg_max=60, qg_min=-9, qg_max=9, cost=[[5, 10, 0], [0, 20, 0]]
        ),
        branches=Branches(id=np.arange(0), bus_from=0, bus_to=0, r=0, x=1),
    )
    result = opfnet.solve(case, method=method)
    assert result.cost == pytest.approx(5 + 60 * 10 + 20 * 20, rel=1e-5)
    np.testing.assert_allclose(result.price, 20, rtol=1e-4)


@pytest.mark.parametrize("method", ["qcac", "tangent"])
def test_two_references_in_one_island_are_both_held(case, method):
    angles = np.where(np.arange(14) == 1, -5.0, 0)
    held = case.replace(buses=case.buses.replace(is_reference=np.arange(14) < 2, va=angles))
    result = opfnet.solve(held, method=method, start=opfnet.solve(case), rounds=5)
    assert result.va[1] == pytest.approx(-5)
    assert result.cost == pytest.approx(opfnet.solve(held, method="ipopt").cost, rel=1e-5)


def test_a_concave_cost_is_refused_by_name(case):
    cost = case.generators.cost.copy()
    cost[1, 2] = -0.01
    with pytest.raises(opfnet.InputError, match=r"generator 2: .*convex"):
        opfnet.solve(case.replace(generators=case.generators.replace(cost=cost)), method="soc")


@pytest.mark.parametrize(
    "options", [{"rounds": 0}, {"rounds": 1.5}, {"penalty": -1}, {"penalty": np.nan}, {"split": "x"}, {"solver": "x"}]
)
def test_bad_options_are_named(case, options):
    with pytest.raises(opfnet.InputError, match=f"{next(iter(options))}: expected"):
        opfnet.solve(case, method="qcac", **options)


def test_workers_and_order_do_not_change_an_answer(case):
    draws = opfnet.sample(case, 24, p=0.1, seed=2, branch_outages=0.2)
    one, several = (opfnet.solve(case, rows, method="qcac", workers=n) for rows, n in ((draws, 1), (draws[::-1], 3)))
    assert one.solved.sum() > 18
    np.testing.assert_array_equal(one.pg, several.pg[::-1])


def test_only_so_many_topologies_are_kept(monkeypatch):
    monkeypatch.setattr(conic, "KEPT_MODELS", 2)
    case = opfnet.load_case("case5_pjm").replace(name="not yet built")
    opfnet.solve(case, opfnet.Scenarios(branch_on=~np.eye(6, dtype=bool)[:4]), method="dc", solver="clarabel")
    assert len(case.built(conic._no_models)) == 2


@pytest.mark.parametrize("kind", [*conic.MODELS.values(), conic.PublishedQcac, conic.ElasticQcac])
def test_the_compiler_agrees_with_cvxpy(kind):
    case = opfnet.load_case(ODDITIES / "cubic_cost.m")
    batch = make_batch(case, opfnet.Scenarios(pd=0.9 * case.pd))
    model = kind(case, Layout.of(batch.row(0)))
    values = model.values(batch, opfnet.solve(case).answers.point)
    ours = model.program.solve(values, {}, ({},))
    theirs = solvers.solve_posed(model, solvers.pose(model), values, "scs")
    assert ours.bound == pytest.approx(theirs.bound, rel=1e-5)
    np.testing.assert_allclose(ours.duals["balance"], theirs.duals["balance"], atol=2e-3)
    np.testing.assert_allclose(ours.outputs["injection"][:3], theirs.outputs["injection"][:3], atol=1e-4)


def test_a_model_takes_a_users_constraint(case):
    batch = make_batch(case)
    model = Soc(case, Layout.of(batch.row(0)))
    values, answers = model.values(batch), Answers.blank(model.network, 1)
    outcome = solvers.solve_posed(model, solvers.pose(model, [model.injection[1] >= 0.3]), values, "clarabel")
    model.write(outcome, batch, values, answers)
    floored = opfnet.solve(case, opfnet.Scenarios(pg_min=[0, 30, 0, 0, 0]), method="soc")
    assert opfnet.Solution(case, None, "soc", answers).cost == pytest.approx(floored.cost[0], rel=1e-6)


@pytest.mark.parametrize("method", ["qcac", "soc"])
def test_another_solver_gives_the_same_answer(method):
    case = opfnet.load_case("case5_pjm")
    clarabel, scs = (opfnet.solve(case, method=method, solver=solver) for solver in ("clarabel", "SCS"))
    assert (clarabel.engine, scs.engine) == ("clarabel", "scs")
    assert scs.cost == pytest.approx(clarabel.cost, rel=1e-5)
    np.testing.assert_allclose(scs.price, clarabel.price, rtol=1e-3)


def test_mosek_says_when_it_is_missing_or_unlicensed(case, monkeypatch):
    def unlicensed(*arguments, **options):
        raise RuntimeError("rescode.err_missing_license_file(1008): License cannot be located.\nThe default path is")

    solvers._require_usable.cache_clear()
    monkeypatch.setattr(cp, "installed_solvers", list)
    with pytest.raises(opfnet.InputError, match="MOSEK is not installed"):
        opfnet.solve(case, method="soc", solver="MOSEK")
    monkeypatch.setattr(cp, "installed_solvers", lambda: ["MOSEK"])
    monkeypatch.setattr(cp.Problem, "solve", unlicensed)
    with pytest.raises(opfnet.InputError, match=r"^solver MOSEK has no valid licence.*\)$"):
        opfnet.solve(case, method="soc", solver="MOSEK")


def test_an_error_of_mosek_after_the_first_probe_is_named_too(case, monkeypatch):
    error = type("Error", (Exception,), {"__module__": "mosek"})

    def expired(*arguments, **options):
        raise error("rescode.err_license_expired(1001): The license has expired.")

    monkeypatch.setattr(solvers, "_require_usable", lambda name: None)
    monkeypatch.setattr(cp.Problem, "solve", expired)
    monkeypatch.setattr(cp.Problem, "get_problem_data", expired)
    with pytest.raises(opfnet.InputError, match=r"MOSEK has no valid licence.*expired"):
        opfnet.solve(case, method="soc", solver="mosek")
    with pytest.raises(opfnet.InputError, match=r"MOSEK has no valid licence.*expired"):
        opfnet.formulate(case, method="soc", solver="mosek").solve()


def test_ctrl_c_ends_a_long_solve():
    class Endless:
        """Stops only when its callback says so."""

        def set_termination_callback(self, callback):
            self.should_stop = callback

        def solve(self):
            threading.Timer(0.05, _thread.interrupt_main).start()
            while not self.should_stop(None):
                threading.Event().wait(0.01)

    with pytest.raises(KeyboardInterrupt):
        program._interruptibly(Endless())
