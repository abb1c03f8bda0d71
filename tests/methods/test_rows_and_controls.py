"""Capability curves, interfaces, taps and shifts in the kernel, against Ipopt and finite differences."""

import numpy as np
import pytest

import opfnet

CASE = opfnet.load_case("case30_ieee")
TRANSFORMERS = CASE.branches.id[CASE.branches.tap != 1]
FREE = CASE.edit("branches", TRANSFORMERS, tap_min=0.9, tap_max=1.1, shift_min=-10, shift_max=10)


def test_capability_curves_bind_in_the_kernel():
    case = opfnet.load_case("case118_ieee")
    units = case.generators
    lines = [
        [[0.5, sign, 0.5 * p + 0.1 * q] for sign in (1, -1)] for p, q in zip(units.pg_max, units.qg_max, strict=True)
    ]
    running = units.pg_max > 0
    case = case.edit("generators", units.id[running], capability=np.array(lines)[running])
    draws = opfnet.sample(case, 6, p=0.1, generator_outages=0.5, seed=1)
    ours, theirs = opfnet.solve(case, draws), opfnet.solve(case, draws, method="ipopt")
    assert (
        set(ours.engine) == {"block"} and ours.solved.sum() >= 5 and (ours.binding["limit"] == "capability").sum() > 20
    )
    np.testing.assert_allclose(ours.cost, theirs.cost, rtol=2e-6)
    np.testing.assert_allclose(ours.price, theirs.price, atol=0.02)


@pytest.mark.parametrize("method", ["ac", "ipopt", "dc", "soc"])
def test_an_interface_holds_at_its_price(method):
    case = opfnet.load_case("case57_ieee")
    limit = opfnet.solve(case, method=method).p_from[[7, 21]].sum() - 20

    def solved(limit):
        return opfnet.solve(case.add("interfaces", "out", branches=[8, 22], p_max=limit), method=method)

    solution = solved(limit)
    assert solution.p_from[[7, 21]].sum() == pytest.approx(limit, abs=1e-3) == solution.interface_p[0]
    assert solution.interface_price[0] == pytest.approx(solved(limit - 0.5).cost - solved(limit + 0.5).cost, rel=0.01)
    assert solution.binding.query("element == 'interface'")[["id", "limit"]].values.tolist() == [["out", "p_max"]]


def test_an_interface_is_in_the_pyomo_model_and_in_saved_results(tmp_path):
    case = CASE.add("interfaces", "in", branches=[1, 2], weights=[-1, -1], p_min=-212)
    ours = opfnet.solve(case)
    assert ours.interface_price[0] < -1
    assert opfnet.solve_pyomo(opfnet.to_pyomo(case)).interface_price == pytest.approx(ours.interface_price, rel=1e-4)
    ours.to_csv(tmp_path)
    assert opfnet.read_results(tmp_path).read("interfaces").loc["in", "interface_p"] == pytest.approx(-212, abs=1e-3)


def test_an_interface_is_named_in_a_reason():
    short = opfnet.solve(CASE.add("interfaces", "out", branches=[1, 2], p_max=100))
    assert short.status == "infeasible" and "p_max of interface out" in short.reason and short.unserved.sum() > 90
    beyond = opfnet.solve(CASE.add("interfaces", "out", branches=[1, 2], p_min=1000))
    assert beyond.status == "infeasible" and "No shedding can keep the p_min of interface out" in beyond.reason


@pytest.mark.parametrize("controls", ["taps", "shifts", ["taps", "shifts"]])
@pytest.mark.parametrize("limits_current", [False, True])
def test_taps_and_shifts_reach_ipopts_optimum(controls, limits_current):
    case = FREE.edit("branches", TRANSFORMERS, limits_current=limits_current, rating=44)
    case = case.add("interfaces", branches=TRANSFORMERS[:2], p_max=42)
    draws = opfnet.sample(case, 4, p=0.05, seed=2)
    ours, theirs = (opfnet.solve(case, draws, controls=controls, method=method) for method in ("ac", "ipopt"))
    assert set(ours.engine) == {"block"} and (ours.status == "optimal").all()
    np.testing.assert_allclose(ours.cost, theirs.cost, rtol=5e-6)
    assert (ours.shift == 0).all() == (controls == "taps") and np.allclose(ours.tap, CASE.branches.tap) == (
        controls == "shifts"
    )
    held = opfnet.solve(case.edit("branches", tap=ours.tap[0], shift=ours.shift[0]), draws[0])
    assert held.cost[0] == pytest.approx(ours.cost[0], rel=5e-6)


def test_free_taps_save_on_a_large_grid_and_are_written_to_its_file(tmp_path):
    case = opfnet.load_case("case300_ieee")
    case = case.edit("branches", case.branches.id[case.branches.tap != 1], tap_min=0.9, tap_max=1.1)
    free = opfnet.solve(case, controls="taps", model=opfnet.load_model("case300_ieee"))
    assert 1 - free.cost / opfnet.solve(case).cost == pytest.approx(0.029, abs=0.001)
    assert opfnet.solve(opfnet.load_case(opfnet.write_case(free, tmp_path / "set.m"))).cost == pytest.approx(
        free.cost, rel=1e-5
    )


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        (CASE, {"controls": "taps"}, "no branch of case30_ieee has a range of taps"),
        (FREE, {"controls": "statcoms"}, "one of taps, shifts"),
        (FREE, {"controls": "taps", "method": "soc"}, "'soc' cannot set taps"),
        (FREE, {"continuous": True}, "continuous: expected it with controls="),
        (
            FREE.edit("branches", 11, shift_min=-np.inf, shift_max=np.inf, shift_step=1),
            {"controls": "shifts"},
            "branch 11",
        ),
    ],
)
def test_controls_that_cannot_be_set_are_refused(case, options, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.solve(case, **options)
