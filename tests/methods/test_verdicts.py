"""Optima that are not needlessly dear, verdicts that have a reason, and answers that no convention changes."""

import os
import subprocess
import sys

import numpy as np
import pytest

import opfnet


def on_base(case, base_mva):
    ratio, branches = base_mva / case.base_mva, case.branches
    return case.replace(base_mva=base_mva).edit(
        "branches",
        r=branches.r * ratio,
        x=branches.x * ratio,
        b_from=branches.b_from / ratio,
        b_to=branches.b_to / ratio,
    )


def shuffled(case, random):
    order = random.permutation(case.n_bus)
    row = np.argsort(order)
    buses = case.buses.replace(**{name: values[order] for name, values in case.buses.columns().items()})
    branches = case.branches.replace(bus_from=row[case.branches.bus_from], bus_to=row[case.branches.bus_to])
    return case.replace(
        buses=buses, branches=branches, generators=case.generators.replace(bus=row[case.generators.bus])
    )


@pytest.mark.parametrize(("load", "unit", "known"), [(0.40, 9, 41_903), (0.32, 7, 26_849)])
def test_a_lightly_loaded_grid_gets_the_best_optimum_known(load, unit, known):
    case = opfnet.load_case("case39_epri")
    light = opfnet.Scenarios(pd=load * case.pd, generator_on=case.generators.id != unit)
    for scenarios in (light, light[[0, 0, 0]]):
        solution = opfnet.solve(case, scenarios)
        assert (solution.status == "optimal").all() and (solution.cost <= known + 1).all()


@pytest.mark.parametrize("seed", range(6))
def test_no_answer_depends_on_the_base_or_the_order_of_buses(seed):
    random = np.random.default_rng(seed)
    case = opfnet.load_case(["case14_ieee", "case30_ieee", "case39_epri"][seed % 3])
    loads = opfnet.sample(case, 8, p=0.3, common=0.2, seed=seed)
    expected = opfnet.solve(case, loads)
    for base_mva in (1e-4, 10 ** random.uniform(-2, 4), 1e7):
        other = shuffled(on_base(case, base_mva), random)
        order = case.buses.rows_of(other.buses.id)
        found = opfnet.solve(other, opfnet.Scenarios(pd=loads.pd[:, order], qd=loads.qd[:, order]))
        assert found.status.tolist() == expected.status.tolist() and set(found.engine) == {"block"}
        np.testing.assert_allclose(found.cost, expected.cost, rtol=1e-5)
        np.testing.assert_allclose(found.price, expected.price[:, order], rtol=0.01)
        np.testing.assert_allclose(found.unserved.sum(axis=1), expected.unserved.sum(axis=1), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method", ["ipopt", "soc", "dc", "qcac"])
@pytest.mark.parametrize("base_mva", [1e-3, 1e6])
def test_other_methods_do_not_depend_on_the_base(method, base_mva):
    case = opfnet.load_case("case14_ieee")
    loads = opfnet.Scenarios(pd=[1.05 * case.pd, 2 * case.pd])
    ours, theirs = (opfnet.solve(each, loads, method=method) for each in (on_base(case, base_mva), case))
    assert ours.status.tolist() == theirs.status.tolist() and ours.cost[0] == pytest.approx(theirs.cost[0], rel=1e-4)


def test_a_unit_without_a_limit_serves_any_demand():
    one_bus = opfnet.Case(
        name="one",
        base_mva=1,
        buses=opfnet.Buses(id=[1], pd=1, vm_min=0.9, vm_max=1.1),
        generators=opfnet.Generators(id=[1], bus=0, pg_min=0, pg_max=np.inf, qg_min=-1, qg_max=1, cost=[0, 2, 0]),
        branches=opfnet.Branches.empty(),
    )
    assert opfnet.solve(one_bus, opfnet.Scenarios(pd=[5e4])).cost[0] == pytest.approx(1e5)


def test_shedding_takes_the_reactive_demand_with_it():
    case = opfnet.load_case("case14_ieee").edit("buses", 14, pd=60, qd=60)
    short = opfnet.solve(case)
    assert short.unserved[13] > 1 and short.unserved_q[13] == pytest.approx(short.unserved[13])
    for share, status in ((1.01, "optimal"), (0.99, "infeasible")):
        assert opfnet.solve(case, opfnet.Scenarios(pd=case.pd - share * short.unserved)).status == status


@pytest.mark.parametrize("method", ["ac", "ipopt"])
def test_an_overload_that_no_shedding_cures_names_its_branch(root, method):
    solution = opfnet.solve(opfnet.load_case(root / "cases/failing/infeasible_without_reason/mycase.m"), method=method)
    assert solution.status == "infeasible" and "rating of branch 2" in solution.reason
    assert solution.overload[1] > 20 and np.isfinite(solution.unserved).all()
    assert 2 in solution.binding.query("limit == 'rating'")["id"].tolist()


def test_an_angle_limit_that_cannot_hold_is_named():
    solution = opfnet.solve(
        opfnet.load_case("case118_ieee").edit("branches", 50, angle_min=25, angle_max=30, rating=30)
    )
    assert solution.status == "infeasible" and "angle_min of branch 50" in solution.reason


def test_overvoltage_on_a_stiff_feeder_has_its_surplus(root):
    feeder = opfnet.load_case(root / "cases/feeder.m", objective="losses")
    end = feeder.buses.id[-1]
    case = on_base(feeder, 1).add("generators", "pv", bus=end, pg_min=0, pg_max=0, qg_min=0, qg_max=0)
    case = case.edit("generators", 1, pg_min=-1e3).edit(
        "branches", rating=np.inf, r=case.branches.r / 10, x=case.branches.x / 10
    )
    output = np.tile(case.generators.pg_min, (40, 1))
    output[:, -1] = np.geomspace(0.1, 300, 40)
    solution = opfnet.solve(case, opfnet.Scenarios(pg_min=output, pg_max=np.where(output < 0, 1e3, output)))
    over = solution[solution.status != "optimal"]
    assert len(over) > 5 and set(over.status) == {"infeasible"} and set(over.engine) == {"block"}
    assert all("too much" in reason and "vm_max" in reason for reason in over.reason)


def test_a_solve_needs_no_writable_cache():
    program = "from opfnet.support.compiling import cached; exec('def f(x): return x + 1'); print(cached(f)(1))"
    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ, text=True).strip() == "2"
