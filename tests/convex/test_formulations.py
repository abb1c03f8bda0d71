"""`formulate` against the exact solvers, on cases that are edited to hold the same additions."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

import opfnet
from opfnet.methods.convex import integers


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case("case14_ieee")


def with_load(case, bus, mw):
    return case.replace(buses=case.buses.replace(pd=case.pd + mw * (case.buses.id == bus)))


@pytest.mark.parametrize("method", ["qcac", "tangent", "soc", "sdp"])
def test_without_additions_it_is_the_plain_method(case, method):
    draw = opfnet.sample(case, 1, p=0.1, q=0.1, seed=0)
    ours, plain = opfnet.formulate(case, draw, method).solve(rounds=1), opfnet.solve(case, draw, method=method)
    assert ours.status.tolist() == plain.status.tolist()
    assert ours.cost == pytest.approx(plain.cost, rel=1e-5)
    assert ours.price == pytest.approx(plain.price, rel=1e-2)


def test_another_solver_gives_the_same_bound(case):
    found = opfnet.formulate(case, method="soc", solver="scs").solve()
    assert (found.status, found.engine) == ("bound", "scs")
    assert found.cost == pytest.approx(opfnet.solve(case, method="soc").cost, rel=1e-5)


def test_a_model_gives_the_base_point(case, model14):
    draw = opfnet.sample(case, 1, seed=2)
    ours = opfnet.formulate(case, draw, model=model14).solve(rounds=1)
    assert ours.cost == pytest.approx(opfnet.solve(case, draw, method="qcac", model=model14).cost, rel=1e-5)


def test_a_constraint_and_its_dual_match_an_edited_case(case):
    model = opfnet.formulate(case)
    model.add(limit := model.pg(1) <= 250)
    found = model.solve(rounds=3)
    edited = case.replace(generators=case.generators.replace(pg_max=np.minimum(case.generators.pg_max, 250)))
    exact = opfnet.solve(edited, method="ipopt")
    assert found.status == "approximate" and found.violation < 1e-5
    assert found.cost == pytest.approx(exact.cost, rel=1e-5) and model.value == pytest.approx(found.cost)
    assert limit.dual_value == pytest.approx(exact.pg_price[0], rel=1e-3)


def test_quantities_go_by_id_and_have_the_units_of_the_solution(root):
    model = opfnet.formulate(opfnet.load_case(root / "cases/three_bus.m"))
    found = model.solve()
    assert model.w([30, "10"]).value == pytest.approx(found.vm[[2, 0]] ** 2)
    assert model.w(20).shape == () and model.cost.value == pytest.approx(found.cost)
    for name in ("pg", "qg", "va", "p_from", "p_to", "q_from", "q_to"):
        assert getattr(model, name)().value == pytest.approx(getattr(found, name), abs=1e-5)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_an_objective_works_at_any_scale(case, scale):
    model = opfnet.formulate(case)
    model.maximize(-scale * cp.sum(model.pg()))
    model.solve(rounds=2)
    found, exact = model.refine(), opfnet.solve(opfnet.load_case(case, objective="losses"), method="ipopt")
    assert -model.value / scale == pytest.approx(exact.cost, abs=2e-3) and found.violation < 1e-4
    assert found.price / scale == pytest.approx(exact.price, rel=1e-2)


def test_soc_is_a_bound_only_on_what_it_minimises(case):
    model = opfnet.formulate(case, method="soc")
    model.add(model.pg(2) >= 20)
    assert model.solve().status == "bound"
    model.minimize(cp.sum(model.pg()))
    assert model.solve().status == "approximate"
    assert model.bound <= opfnet.solve(opfnet.load_case(case, objective="losses")).cost


@pytest.mark.parametrize("method", ["qcac", "soc"])
def test_integers_find_the_site_that_enumeration_finds(case, method):
    sites, model = [3, 9, 12, 14], opfnet.formulate(case, method=method)
    built = cp.Variable(4, boolean=True)
    model.inject(sites, p=8 * built)
    model.add(cp.sum(built) == 2)
    found = model.solve(gap=0)
    pairs = list(itertools.combinations(sites, 2))
    costs = [opfnet.solve(with_load(with_load(case, a, -8), b, -8)).cost for a, b in pairs]
    assert tuple(np.compress(built.value, sites)) == pairs[np.argmin(costs)]
    assert found.engine == "scip" and np.isfinite(found.price).all()
    assert opfnet.solve(found.case).cost == pytest.approx(min(costs))
    assert found.cost <= min(costs) if method == "soc" else found.cost == pytest.approx(min(costs), rel=1e-4)


def test_injections_join_the_demand_of_a_scenario(case):
    draw = opfnet.Scenarios(pd=1.1 * case.pd)
    model = opfnet.formulate(case, draw)
    model.inject([9, 9], p=[2, 3], q=1)
    found = model.solve(rounds=3)
    assert found.buses.loc[(0, 9), ["pd", "qd"]].tolist() == pytest.approx([1.1 * 29.5 - 5, 1.1 * 16.6 - 2])
    assert opfnet.repair(found).pg == pytest.approx(found.pg, abs=1e-2)
    assert draw.pd[0, 8] == pytest.approx(1.1 * 29.5)


@pytest.mark.parametrize("method", ["qcac", "tangent", "soc"])
@pytest.mark.parametrize("whole", [False, True])
def test_contradictions_are_infeasible(case, method, whole):
    model, x = opfnet.formulate(case, method=method), cp.Variable(integer=whole)
    model.add(model.pg(2) == x)
    assert model.solve().solved
    model.add([x >= 0.2, x <= 0.8] if whole else x >= 1000)
    found = model.solve()
    assert found.status == "infeasible" and np.isnan([found.cost, model.value]).all() and x.value is None


def test_an_overloaded_grid_says_what_is_unserved(case):
    found = opfnet.formulate(case, opfnet.Scenarios(pd=3 * case.pd)).solve()
    assert found.status[0] == "infeasible" and found.unserved.sum() > 300


def test_no_time_and_no_lowest_value_are_failures(case):
    model = opfnet.formulate(case)
    model.inject(9, p=cp.Variable(integer=True, bounds=[0, 5]))
    assert model.solve(time_limit=0).status == "failed" and model.timed_out
    assert model.solve().solved and not model.timed_out
    unbounded = opfnet.formulate(case, method="soc")
    unbounded.minimize(cp.Variable())
    assert unbounded.solve().status == "failed"


def test_a_case_without_costs_needs_an_objective(root):
    model = opfnet.formulate(opfnet.load_case(root / "cases/feeder.m"))
    with pytest.raises(opfnet.InputError, match="no generator costs"):
        model.solve()
    model.inject(7, p=(pv := cp.Variable()))
    model.maximize(pv)
    found = model.solve(rounds=6)
    assert np.isnan(found.cost) and found.vm[6] == pytest.approx(1.05) and found.violation < 1e-5


def test_integers_without_scip_name_the_extra(case, monkeypatch):
    monkeypatch.setattr(integers, "find_spec", lambda name: None)
    model = opfnet.formulate(case)
    model.inject(9, p=cp.Variable(boolean=True))
    with pytest.raises(opfnet.InputError, match=r"opfnet\[discrete\]"):
        model.solve()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: m.pg(0), "id of a generator"),
        (lambda m: m.va(1), "no other has angles"),
        (lambda m: m.add(True), "CVXPY constraints"),
        (lambda m: m.add(cp.square(m.pg(1)) >= 1), "convex"),
        (lambda m: m.maximize(cp.square(m.pg(1))), "concave"),
        (lambda m: m.minimize(m.pg()), "scalar"),
        (lambda m: (m.maximize(m.cost), m.solve()), "cost is convex"),
        (lambda m: m.inject([1, 2], p=[1, 2, 3]), "1 or 2 entries"),
        (lambda m: m.inject(1, q=np.nan), "finite"),
        (lambda m: m.refine(), "earlier solution"),
        (lambda m: opfnet.formulate(m.case, opfnet.sample(m.case, 2)), "expected one"),
        (lambda m: opfnet.formulate(m.case, method="ac"), "one of qcac"),
    ],
)
def test_misuse_is_named(case, misuse, message):
    with pytest.raises(opfnet.InputError, match=message):
        misuse(opfnet.formulate(case, method="soc"))


@pytest.mark.parametrize("name", ["piecewise_cost", "dc_line", "two_islands", "dispatchable_load", "capability_curve"])
def test_oddities_keep_their_optimum_beside_an_integer(root, name):
    case = opfnet.load_case(root / f"cases/oddities/{name}.m")
    model = opfnet.formulate(case)
    model.inject(case.buses.id[0], q=0 * cp.Variable(boolean=True))
    assert model.solve().cost == pytest.approx(opfnet.solve(case).cost, rel=1e-5)
