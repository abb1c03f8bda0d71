"""Cases are changed by id or name, and keep their identity when only their description changes."""

import numpy as np
import pandas as pd
import pytest

import opfnet

CASE = opfnet.load_case("case14_ieee")
NAMED = CASE.edit("buses", name=[f"Bus {letter}" for letter in "ABCDEFGHIJKLMN"], area=[1] * 5 + [2] * 9).edit(
    "generators", [1, 2], name=["Coal", "Gas"], fuel=["coal", "gas"]
)


def test_a_new_line_lands_on_the_buses_that_were_named():
    case = opfnet.load_case("case118_ieee")
    twin = {
        name: getattr(case.branches, name)[118] for name in ("r", "x", "b_from", "b_to", "rating_from", "rating_to")
    }
    added = opfnet.solve(case.add("branches", bus_from=69, bus_to=77, **twin)).branches
    assert (
        added.loc[187, ["bus_from", "bus_to"]].tolist() == added.loc[119, ["bus_from", "bus_to"]].tolist() == [69, 77]
    )
    assert added.loc[187, "p_from"] == pytest.approx(added.loc[119, "p_from"]) and case.n_branch == 186


def test_rows_are_found_by_id_or_name_however_they_are_typed():
    assert NAMED.buses.rows_of([3, "3", 3.0, " bus  c", "Bus C"]).tolist() == [2] * 5
    changed = NAMED.edit("generators", ["gas", 1], pg_max=[70, 300], bus=["Bus D", 1], ramp=60).generators
    assert changed.pg_max[:2].tolist() == [300, 70] and changed.bus[:2].tolist() == [0, 3]
    assert changed.ramp.tolist() == [60, 60, np.inf, np.inf, np.inf]
    assert NAMED.edit("buses", [2, 3], pd=pd.Series({3: 30, 2: 20})).pd[1:3].tolist() == [20, 30]
    by_name, by_id = (opfnet.Scenarios(pd=pd.DataFrame({key: [50]})) for key in ("Bus C", 3))
    assert opfnet.solve(NAMED, by_name).cost == opfnet.solve(CASE, by_id).cost


def test_every_table_takes_new_rows():
    case = (
        NAMED.add("buses", 15, name="Harbour", vm_min=0.94, vm_max=1.06, pd=5, area=2)
        .add("branches", "cable", bus_from=14, bus_to="harbour", r=0.01, x=0.1, b=0.02, rating=20)
        .add("generators", bus=[15, 9], pg_min=0, pg_max=[3, 4], qg_min=0, qg_max=0, cost_linear=1)
        .add("dc_lines", bus_from=1, bus_to=15, p_min=1, p_max=1)
        .add("shunts", bus=9, mvar=5, steps=3)
        .add("storage", bus=9, power=100, energy=400, efficiency=0.95)
        .add("interfaces", ["AB", "C"], branches=[[1, 2], ["cable"]], p_max=500)
    )
    assert case.generators.id.tolist() == [1, 2, 3, 4, 5, 6, 7] and case.storage.id.tolist() == [1]
    assert case.interfaces.branches.tolist() == [[0, 1], [20, -1]] and case.branches.b_to[-1] == 0.01
    assert case.interfaces.weights.tolist() == [[1, 1], [1, 0]]
    solution = opfnet.solve(case)
    assert solution.pg[5:] == pytest.approx([3, 4], abs=1e-3)
    assert solution.branches.loc["cable", "p_to"] == pytest.approx(-1, abs=1e-3)
    again = opfnet.Case.from_arrays("again", case.to_arrays())
    for name, table in case.tables().items():
        np.testing.assert_equal(again.tables()[name].columns(), table.columns())


def test_a_polynomial_replaces_a_curve_and_back(root):
    case = opfnet.load_case(root / "cases/oddities/piecewise_cost.m")
    flat = case.edit("generators", cost_linear=10)
    solution = opfnet.solve(flat)
    assert solution.cost == pytest.approx(10 * solution.pg.sum())
    curved = opfnet.solve(flat.edit("generators", cost_points=[[0, 0], [100, 700]]))
    assert curved.cost == pytest.approx(7 * curved.pg.sum())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: CASE.edit("lines", 1, r=0), "one of buses, generators"),
        (lambda: CASE.edit("generators", 9, ramp=1), "unknown '9'"),
        (lambda: CASE.edit("generators", 1, pmax=1), "pg_max"),
        (lambda: CASE.edit("generators", [1, 2], ramp=[1, 2, 3]), "one for each of 2 rows"),
        (lambda: CASE.edit("generators", [1, 1], ramp=[1, 2]), "each generator once"),
        (lambda: CASE.edit("generators", 1, in_service="no"), "in_service"),
        (lambda: CASE.edit("generators", 1, pg_max=-5), "pg_min at or below pg_max"),
        (lambda: CASE.edit("branches", 1, tap_min=1.1, tap_max=0.9), "tap_min at or below"),
        (lambda: CASE.edit("buses", name="Twin").edit("buses", "twin", pd=0), "use the ids 1, 2"),
        (lambda: CASE.add("branches", bus_from=1, bus_to=0, r=0, x=1), "unknown '0'"),
        (lambda: CASE.add("branches", 3, bus_from=1, bus_to=2, r=0, x=1), "branch 3 already"),
        (lambda: CASE.add("storage", bus=1, power=5), "needs energy"),
        (lambda: CASE.add("storage", bus=1, power=5, energy=5, efficiency=95), "up to 1"),
    ],
)
def test_bad_changes_are_named(change, message):
    with pytest.raises(opfnet.InputError, match=message):
        change()


def test_results_carry_names_and_models_ignore_them():
    one, many = opfnet.solve(NAMED), opfnet.solve(NAMED, opfnet.sample(NAMED, 3, p=0.1))
    assert (
        one.buses.loc[7, ["name", "area"]].tolist() == many.buses.loc[(2, 7), ["name", "area"]].tolist() == ["Bus G", 2]
    )
    assert one.generators.loc[2, "fuel"] == "gas" and "Bus A" in one.binding["name"].tolist()
    assert "name" not in opfnet.solve(CASE).buses and "area" not in opfnet.solve(CASE).buses
    described = NAMED.edit("buses", [2, 3], x=1, y=2, vm=0.98, va=-4).edit("branches", 1, rating_b=9, tap_max=1.1)
    assert described.difference(CASE) is None
    assert opfnet.solve(described, model=opfnet.load_model("case14_ieee")).cost == pytest.approx(one.cost)
    assert CASE.edit("buses", 1, va=5).difference(CASE) == "buses.va"
    assert CASE.add("interfaces", branches=[1], p_max=9).difference(CASE).startswith("interfaces")
