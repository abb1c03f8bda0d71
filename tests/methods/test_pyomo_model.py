import subprocess
import sys
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import pytest

import opfnet

ODDITIES = """angle_limit_binding branch_off bus_numbers_unordered capability_curve cubic_cost dc_line dispatchable_load
fixed_generator fixed_voltage generator_off infinite_limits isolated_bus_with_generator mixed_costs negative_load
parallel_reversed phase_shifter piecewise_cost reactive_cost reference_angle_30 series_capacitor shunts tap
two_generators_one_bus two_islands zero_rating"""
FOLDER = Path(__file__).parents[2] / "cases/oddities"


def assert_agree(ours, theirs):
    assert ours.cost == pytest.approx(theirs.cost, rel=1e-6)
    for name, tolerance in {"vm": 1e-4, "va": 1e-2, "pg": 1e-2, "p_from": 1e-2, "price": 1e-2}.items():
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=0, atol=tolerance, err_msg=name)


@pytest.fixture
def case():
    return opfnet.load_case("case5_pjm")


@pytest.mark.parametrize("name", [*ODDITIES.split(), "case5_pjm", "case30_as__api", "case118_ieee__sad"])
def test_the_unchanged_model_has_the_cases_optimum(name):
    case = opfnet.load_case(name if name.startswith("case") else FOLDER / f"{name}.m")
    model = opfnet.to_pyomo(case)
    result = opfnet.solve_pyomo(model)
    assert (result.status, result.engine) == ("optimal", "ipopt")
    assert_agree(result, opfnet.solve(case))
    assert pyo.value(model.cost) == pytest.approx(result.cost)
    tables = {"vm": result.buses, "va": result.buses, "pg": result.generators, "qg": result.generators}
    for name, table in (tables | dict.fromkeys(("p_from", "q_from", "p_to", "q_to"), result.branches)).items():
        loaded = {id_: pyo.value(item) for id_, item in model.component(name).items()}
        assert loaded == pytest.approx(table[name].dropna().to_dict(), abs=1e-6)
    assert [item.value for item in model.dc_line_p.values()] == pytest.approx(result.dc_line_p)


def test_text_ids_fused_buses_and_current_limits(case):
    buses = {name: np.r_[values, values[1:2]] for name, values in case.buses.columns().items()}
    buses |= {"id": list("abcdef"), "fused_to": [-1] * 5 + [1], "pd": [*case.pd, 20], "qd": [*case.qd, 5]}
    case = case.replace(buses=case.buses.replace(**buses), branches=case.branches.replace(limits_current=True))
    model = opfnet.to_pyomo(case)
    result, expected = opfnet.solve_pyomo(model), opfnet.solve(case)
    assert result.status == "optimal" and model.vm["f"].value == pytest.approx(model.vm["b"].value)
    assert_agree(result, expected)
    np.testing.assert_allclose(result.rating_price, expected.rating_price, atol=1e-2)


def test_a_scenario_and_a_changed_demand(case):
    scenario = opfnet.sample(case, 1, p=0.1, branch_outages=1, seed=1)
    result = opfnet.solve_pyomo(opfnet.to_pyomo(case, scenario))
    assert result.cost == pytest.approx(opfnet.solve(case, scenario).cost[0], rel=1e-6)
    model = opfnet.to_pyomo(case)
    model.solar = pyo.Var(bounds=(0, 40))
    model.pd[2] = 300 - model.solar
    result = opfnet.solve_pyomo(model)
    assert result.status == "optimal" and result.buses.loc[2, "pd"] == pytest.approx(260)
    assert_agree(result, opfnet.solve(case.replace(buses=case.buses.replace(pd=case.pd - [0, 40, 0, 0, 0]))))


def test_a_constraint_changes_the_status_only_if_it_binds(case):
    model = opfnet.to_pyomo(case)
    model.most = pyo.Param(initialize=590, mutable=True)
    model.cap = pyo.Constraint(expr=model.pg[5] <= model.most)
    assert opfnet.solve_pyomo(model).status == "optimal"
    model.most = 400
    result = opfnet.solve_pyomo(model.clone())
    assert result.status == "approximate" and result.violation < 1e-6
    capped = opfnet.solve(case.replace(generators=case.generators.replace(pg_max=[40, 170, 520, 200, 400])))
    assert_agree(result, capped)
    opfnet.solve_pyomo(model)
    assert model.dual[model.cap] == pytest.approx(-capped.pg_price[4], rel=1e-4)


def test_a_dropped_limit_shows_as_a_violation(case):
    model = opfnet.to_pyomo(case)
    model.rating.deactivate()
    model.del_component("angle_limit")
    result = opfnet.solve_pyomo(model)
    assert result.status == "approximate" and result.violation > 0.1 and result.cost < opfnet.solve(case).cost


def test_another_objective(case):
    model = opfnet.to_pyomo(case)
    model.objective.expr += 5 * model.pg[5]
    dearer = case.generators.cost + np.outer([0, 0, 0, 0, 5], [0, 1, 0])
    expected = opfnet.solve(case.replace(generators=case.generators.replace(cost=dearer)))
    np.testing.assert_allclose(opfnet.solve_pyomo(model).price, expected.price, atol=1e-2)

    model.objective.deactivate()
    model.saving = pyo.Objective(expr=-sum(model.pg.values()), sense=pyo.maximize)
    result = opfnet.solve_pyomo(model)
    assert result.status == "approximate" and np.isnan(result.price).all()
    least = opfnet.solve(opfnet.load_case("case5_pjm", objective="losses"))
    assert result.pg.sum() == pytest.approx(least.pg.sum(), abs=1e-3)


def test_infeasible_and_failed_models_keep_their_values(case):
    model = opfnet.to_pyomo(case)
    before = model.pg.extract_values()
    assert opfnet.solve_pyomo(model, max_iter=1).status == "failed"
    model.cap = pyo.Constraint(expr=sum(model.pg.values()) <= 500)
    result = opfnet.solve_pyomo(model)
    assert result.status == "infeasible" and np.isnan(result.cost) and np.isnan(result.unserved).all()
    model.cap.deactivate()
    model.pd[2] = 3000
    result = opfnet.solve_pyomo(model)
    assert result.status == "infeasible" and result.unserved.sum() > 2000
    assert model.pg.extract_values() == before


def test_bad_input(case):
    def solve_with(component):
        model = opfnet.to_pyomo(case)
        model.x = pyo.Var(initialize=1)
        model.objective.expr += model.x**2
        model.extra = component(model) or pyo.Block()
        opfnet.solve_pyomo(model)

    for call, message in [
        (lambda: opfnet.to_pyomo("case5_pjm"), "expected a Case"),
        (lambda: opfnet.to_pyomo(case, opfnet.sample(case, 2)), "expected one"),
        (lambda: opfnet.solve_pyomo(pyo.ConcreteModel()), "from opfnet.to_pyomo"),
        (lambda: opfnet.solve_pyomo(opfnet.to_pyomo(case), max_itr=3), "max_itr"),
        (lambda: solve_with(lambda m: m.objective.deactivate()), "one active objective, got none"),
        (lambda: solve_with(lambda m: setattr(m.x, "domain", pyo.Binary)), "x: expected a continuous"),
        (lambda: solve_with(lambda m: m.pg[1].setlb(50)), r"pg\[1\]: expected a lower bound"),
        (lambda: solve_with(lambda m: m.objective.set_value(pyo.Expr_if(m.x >= 0, m.cost, m.x))), "smooth algebra"),
    ]:
        with pytest.raises(opfnet.InputError, match=message):
            call()


def test_a_missing_pyomo_names_the_extra():
    script = "import sys; sys.modules['pyomo'] = None; import opfnet; opfnet.to_pyomo"
    assert "opfnet[pyomo]" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
