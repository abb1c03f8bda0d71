"""Sensitivities against differences of solves, and the places where there is no derivative."""

from pathlib import Path

import numpy as np
import pytest

import opfnet
from opfnet import InputError, Scenarios
from opfnet.grid.answers import Point
from opfnet.grid.scenarios import nominal
from opfnet.methods.gradients.derivatives import FIELDS, INPUTS, derivatives_at
from opfnet.methods.gradients.exact import tangents
from opfnet.results import sensitivities

CASES = Path(__file__).parents[2] / "cases"


def oddity(name):
    return opfnet.load_case(CASES / "oddities" / f"{name}.m")


def three_bus():
    return opfnet.load_case(CASES / "three_bus.m")


def exactly(case, scenarios, **options):
    """The optimum to rounding, of which the checker has approved. No derivative goes into it."""
    solution = opfnet.solve(case, scenarios, **options)
    found = derivatives_at(solution.case, solution.scenarios, solution.answers)
    assert found.maps.optimum.is_exact.all()
    assert found.maps.answers.cost == pytest.approx(solution.cost, rel=1e-5)
    return opfnet.Solution(found.case, solution.scenarios, "ac", found.maps.answers)


def movable(case, to):
    """A scenario's own cost would replace a piecewise one."""
    return np.flatnonzero(~case.generators.is_piecewise if to.startswith("cost") else np.isfinite(nominal(case, to)))


def differences(case, given, to, step, solve=exactly, **options):
    """By field, central differences in each finite value of `to`; and those columns."""
    value = given.get(to, nominal(case, to))
    columns = movable(case, to)
    moved = value + step * np.vstack([np.eye(len(value))[columns], -np.eye(len(value))[columns]])
    scenarios = Scenarios(**{name: np.tile(row, (len(moved), 1)) for name, row in given.items()} | {to: moved})
    solved = solve(case, scenarios, **options)
    pairs = {name: np.split(getattr(solved, name), 2) for name in FIELDS}
    return {name: (up - down).T / (2 * step) for name, (up, down) in pairs.items()}, columns


def with_interface():
    case = oddity("plain")
    return case.add("interfaces", name="west", branches=[1, 6], weights=[1, -1], p_max=0.9 * west_of(case))


def west_of(case):
    flows = opfnet.solve(case).p_from
    return flows[0] - flows[5]


def with_limits_on_sums():
    case = oddity("plain").edit(
        "generators", emission_rate=[1.0, 0.5, 0.2], pg_max=[150, 60, 40], reserve_up_cost=[1, 2, 3]
    )
    return case.add("reserves", "all", requirement=50).add("emission_caps", "co2", limit=130)


def with_controls():
    case = oddity("plain").edit("branches", [3, 7], tap_min=0.9, tap_max=1.1, limits_current=True)
    return case.edit("branches", 7, shift_min=-0.5, shift_max=0.5).add("shunts", bus=5, mvar=2, steps=30)


def on_another_base():
    case = oddity("plain")
    columns = {name: getattr(case.branches, name) / 1000 for name in ("r", "x")}
    columns |= {name: getattr(case.branches, name) * 1000 for name in ("b_from", "b_to")}
    return case.replace(base_mva=0.1, branches=case.branches.replace(**columns))


def with_fused_bus():
    case = oddity("plain").add("buses", id=7, pd=9, qd=2, vm_min=0.9, vm_max=1.05)
    return case.replace(buses=case.buses.replace(fused_to=[-1] * 6 + [0]))


ODDITIES = "piecewise_cost", "cubic_cost", "capability_curve", "angle_limit_binding", "two_islands", "dispatchable_load"
GRIDS = {name: (lambda name=name: oddity(name), {}, {}) for name in ODDITIES} | {
    "outages": (lambda: oddity("plain"), {"branch_on": np.arange(8) != 7, "generator_on": np.arange(3) != 2}, {}),
    "dc_line": (lambda: oddity("dc_line").edit("dc_lines", q_from_min=0, q_from_max=0), {}, {}),
    "interface": (with_interface, {}, {}),
    "sums": (with_limits_on_sums, {}, {}),
    "controls": (with_controls, {}, {"controls": ("taps", "shifts", "shunts"), "continuous": True}),
    "soft": (lambda: oddity("plain").edit("branches", overload_penalty=3).edit("buses", voltage_penalty=90), {}, {}),
    "rebased": (on_another_base, {}, {}),
    "fused": (with_fused_bus, {}, {}),
}


@pytest.mark.parametrize("name", GRIDS)
def test_every_field_by_every_input_agrees_with_differences(name):
    build, outages, options = GRIDS[name]
    case = build()
    given = {"pd": case.pd, "qd": case.qd, **outages}
    solution = opfnet.solve(case, Scenarios(**given), **options)
    found = derivatives_at(solution.case, solution.scenarios, solution.answers)
    random = np.random.default_rng(0)
    weights = {of: random.normal(size=np.atleast_2d(getattr(solution, of)).shape) for of in FIELDS}
    gradients = found.gradients(weights, list(INPUTS))
    for to in INPUTS:
        # Such a load's active and reactive limits meet in a kink.
        if not len(movable(case, to)) or (name == "dispatchable_load" and to.startswith(("pg", "qg"))):
            continue
        step = 1e-7 if to.startswith("vm") or to == "cost_quadratic" else 1e-4
        expected, columns = differences(case, given, to, step, **options)
        total = sum(weights[of][0] @ np.atleast_2d(values) for of, values in expected.items())
        np.testing.assert_allclose(gradients[to][0, columns], total, rtol=1e-4, atol=1e-9 / step, err_msg=to)
        for of in ("cost", "price", "q_to") if to in ("pd", "rating", "cost_linear") else ():
            ours = solution.sensitivity(of, to)[0][..., columns]
            np.testing.assert_allclose(ours, expected[of], rtol=1e-4, atol=1e-9 / step, err_msg=f"{of} to {to}")


def test_a_linear_cost_adds_to_every_segment_of_a_piecewise_one():
    case = oddity("piecewise_cost")
    solution, points = opfnet.solve(case), case.generators.cost_points
    tilted = [points + step * points[:, :, :1] * [0, 1] * [[[1]], [[0]], [[0]]] for step in (1e-4, -1e-4)]
    up, down = (exactly(case.replace(generators=case.generators.replace(cost_points=each)), None) for each in tilted)
    for of in ("cost", "price"):
        expected = (getattr(up, of) - getattr(down, of)) / 2e-4
        np.testing.assert_allclose(solution.sensitivity(of, "cost_linear", columns=1), expected, rtol=1e-4, atol=1e-5)
    assert np.isnan(solution.sensitivity("cost", "cost_quadratic")).all()


def test_controls_in_whole_steps_stay_at_their_step():
    case = oddity("plain").edit("branches", 7, tap_min=0.9, tap_max=1.1, tap_step=0.025)
    solution = opfnet.solve(case, controls="taps")
    fixed = opfnet.solve(case.edit("branches", 7, tap=solution.tap[6]))
    np.testing.assert_allclose(solution.sensitivity("qg"), fixed.sensitivity("qg"), atol=1e-6)
    assert np.abs(solution.sensitivity("tap")).max() < 1e-12 < np.abs(solution.sensitivity("qg")).max()


def test_the_optimum_of_a_tighter_problem_has_none():
    case = oddity("plain")
    tighter = opfnet.solve(case.edit("generators", 1, pg_max=0.9 * opfnet.solve(case).pg[0]))
    assert np.isnan(opfnet.Solution(case, None, "ac", tighter.answers).sensitivity("pg")).all()


def test_plain_solves_by_ipopt_agree():
    case = three_bus()
    expected, _ = differences(case, {"qd": case.qd}, "pd", 0.5, opfnet.solve, method="ipopt")
    for solution in (opfnet.solve(case), opfnet.solve(case, method="ipopt")):
        for of in ("cost", "pg", "qg", "va", "price", "p_from"):
            np.testing.assert_allclose(solution.sensitivity(of), expected[of], rtol=1e-3, atol=1e-4)


def test_a_congested_grid_with_a_limit_about_to_bind():
    """Differences of plain solves are 5% off here, whatever their step, as the barrier rounds the corner."""
    case = opfnet.load_case("case118_ieee__api")
    ours, step, buses = opfnet.solve(case).sensitivity("pg"), 1e-4, np.arange(0, 118, 6)
    moved = case.pd + step * np.vstack([np.eye(118)[buses], -np.eye(118)[buses]])
    scenarios = Scenarios(pd=moved, qd=np.tile(case.qd, (len(moved), 1)))
    exact, smeared = (np.subtract(*np.split(f(case, scenarios).pg, 2)).T / (2 * step) for f in (exactly, opfnet.solve))
    assert np.abs(ours[:, buses] - exact).max() < 1e-5 * np.abs(exact).max()
    assert np.abs(smeared - exact).max() > 1e-3 * np.abs(exact).max()


def test_rows_and_columns_by_name_and_either_direction_of_solve():
    case = oddity("plain").edit("buses", [4, 5], name=["Mill", "Town"]).edit("generators", 2, name="Gas")
    solution = opfnet.solve(case)
    whole = solution.sensitivity("pg", to="pd")
    assert whole.shape == (3, 6)
    np.testing.assert_allclose(solution.sensitivity("pg", columns=["Town", 4]), whole[:, [4, 3]], atol=1e-7)
    assert solution.sensitivity("pg", rows="gas", columns="Mill") == pytest.approx(whole[1, 3])
    np.testing.assert_allclose(solution.sensitivity("cost"), solution.price, rtol=1e-5)
    np.testing.assert_allclose(solution.sensitivity("cost", "rating"), -solution.rating_price, atol=1e-4)
    assert solution.sensitivity("pg", rows=[]).shape == (0, 6)


def test_a_batch_marks_what_is_not_solved_and_spans_chunks(monkeypatch):
    case = three_bus()
    pd = np.outer(np.linspace(0.9, 1.05, 19), case.pd)
    pd[4] *= 5
    solution = opfnet.solve(case, Scenarios(pd=pd))
    monkeypatch.setattr(sensitivities, "MOST_SOLVES", 1)
    found = solution.sensitivity("price", workers=2)
    assert np.isnan(found).all(axis=(1, 2)).tolist() == [k == 4 for k in range(19)]
    np.testing.assert_allclose(found[17], solution[17].sensitivity("price")[0], atol=1e-8)
    assert np.isnan(solution.price_parts().loc[4, ["energy", "losses", "congestion"]]).all(axis=None)


def test_a_limit_that_just_binds_has_no_derivative_but_the_cost_has():
    case = oddity("two_islands")
    case = case.edit("generators", 2, pg_max=exactly(case, None).pg[1])
    solution = opfnet.solve(case)
    found = solution.sensitivity("pg")
    assert np.isnan(found[1, 1:6]).all()
    assert np.isfinite(found[3]).all() and found[3, 7] > 1  # the other island knows nothing of it
    np.testing.assert_allclose(solution.sensitivity("cost"), solution.price, rtol=1e-3)


def test_what_the_optimum_leaves_open_has_no_derivative():
    solution = opfnet.solve(oddity("two_generators_one_bus"))
    bus = solution.case.generators.bus
    assert np.isnan(solution.sensitivity("qg")).all(axis=1).tolist() == (np.bincount(bus)[bus] > 1).tolist()
    assert np.isfinite(solution.sensitivity("pg")).all()

    case = three_bus().edit("branches", 2, r=0.02, x=0.16, b=0.01, rating=50)
    twins = opfnet.solve(case.add("branches", bus_from=10, bus_to=30, r=0.02, x=0.16, b=0.01, rating=50))
    for of in ("cost", "pg"):
        assert np.isnan(np.atleast_2d(twins.sensitivity(of, "rating"))[0]).tolist() == [False, True, False, True]
    np.testing.assert_allclose(twins.sensitivity("pg"), opfnet.solve(three_bus()).sensitivity("pg"), atol=1e-6)


def test_while_free_power_is_spilled_only_the_dispatch_is_open():
    case = oddity("plain").edit("generators", emission_rate=0.5).edit("branches", rating=np.inf)
    for bus in (4, 5):
        case = case.add("generators", bus=bus, pg_min=0, pg_max=400, qg_min=-50, qg_max=50, cost_linear=0)
    solution = opfnet.solve(case)
    assert np.isnan(solution.sensitivity("pg")).all(axis=1).tolist() == [False] * 3 + [True] * 2
    assert np.abs([solution.marginal_emissions(), solution.sensitivity("cost")]).max() < 1e-9
    np.testing.assert_allclose(solution.sensitivity("cost", "pg_min"), -solution.pg_price, atol=1e-3)


def test_a_dead_bus_has_none():
    solution = opfnet.solve(oddity("isolated_bus_with_generator"))
    is_dead = np.isnan(solution.vm)
    assert (np.isnan(solution.sensitivity("vm")) == is_dead | is_dead[:, None]).all() and is_dead.sum() == 1


@pytest.mark.parametrize(
    ("name", "low", "high"), [("fixed_generator", "pg_min", "pg_max"), ("fixed_voltage", "vm_min", "vm_max")]
)
def test_a_range_of_one_value_moves_with_the_end_that_binds(name, low, high):
    case, step = oddity(name), 1e-6
    (at,), solution = np.flatnonzero(nominal(case, low) == nominal(case, high)), opfnet.solve(case)
    moved = {
        end: nominal(case, end) + np.outer([step, -step], np.arange(len(nominal(case, end))) == at)
        for end in (low, high)
    }
    solved = exactly(case, Scenarios(**moved))
    for of in ("cost", "qg"):
        both = sum(solution.sensitivity(of, end)[..., at] for end in (low, high))
        np.testing.assert_allclose(both, np.subtract(*getattr(solved, of)) / (2 * step), rtol=1e-4, atol=1e-4)


def test_tangents_from_a_point_in_single_precision():
    case = on_another_base().edit("branches", limits_current=True)
    solution, direction = opfnet.solve(case), np.random.default_rng(1).normal(size=(1, 1, 12))
    stored = Point(*(values.astype(np.float32).astype(float) for values in solution.answers.point))
    found = tangents(case, solution.batch, stored, direction)
    pd, qd = np.hsplit((solution.batch.load + np.outer([1, -1], direction)) * case.base_mva, 2)
    solved = opfnet.solve(case, Scenarios(pd=pd, qd=qd)).answers.point
    for name in ("va", "injection", "price", "vm_dual", "rating_dual"):
        expected = np.subtract(*getattr(solved, name)) / 2
        np.testing.assert_allclose(getattr(found, name)[0, 0], expected, atol=1e-2 * np.abs(expected).max())


def test_the_parts_of_prices():
    case = three_bus()
    solution = opfnet.solve(case)
    parts = solution.price_parts()
    np.testing.assert_allclose(parts[["energy", "losses", "congestion"]].sum(axis=1), solution.price)
    assert parts.energy.tolist() == pytest.approx([solution.price[0]] * 3) and parts.congestion[30] > 20
    more = Scenarios(pd=case.pd + 0.01 * np.vstack([np.eye(3), -np.eye(3)]), qd=np.tile(case.qd, (6, 1)))
    given = np.subtract(*np.split(opfnet.power_flow(case, more, dispatch=solution).pg[:, 0], 2)) / 0.02
    np.testing.assert_allclose(parts.losses, solution.price[0] * (given - 1), atol=1e-3)
    assert solution.price_parts(reference=30).loc[30].tolist() == pytest.approx(
        [solution.price[2], 0, 0, solution.price[2]]
    )
    assert case.pd @ solution.price_parts(reference="demand")[["losses", "congestion"]].to_numpy() == pytest.approx(
        [0, 0], abs=1e-8
    )


@pytest.mark.parametrize("controls", [None, ("taps", "shifts", "shunts")])
def test_no_congestion_where_only_units_hold_voltages_at_a_limit(controls):
    case = with_controls().edit("branches", rating=np.inf).edit("buses", [4, 5, 6], vm_max=1.3)
    parts = opfnet.solve(case, controls=controls).price_parts(reference=4)
    assert parts.congestion.abs().max() < 1e-3 < parts.losses.abs().max()


def test_each_island_has_its_own_price_of_energy():
    solution = opfnet.solve(oddity("two_islands"))
    assert solution.price_parts(reference=4).energy.tolist() == pytest.approx(solution.price[[3] * 6 + [6] * 2])


def test_marginal_emissions():
    case, rates = three_bus(), np.array([0.9, 0.4])
    expected = rates @ differences(case, {"qd": case.qd}, "pd", 0.5, opfnet.solve)[0]["pg"]
    rated = opfnet.solve(case.edit("generators", emission_rate=[0.9, 0.0]))
    for found in (opfnet.solve(case).marginal_emissions(rates=rates), rated.marginal_emissions(rates={2: 0.4})):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert rated.marginal_emissions()[:2] == pytest.approx([0.9, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.sensitivity("loss"), "of: expected one of cost, pg"),
        (lambda s: s.sensitivity("pg", "branch_on"), "to: expected one of pd"),
        (lambda s: s.sensitivity("pg", columns=[99]), "columns: .* unknown '99'"),
        (lambda s: s.sensitivity("cost", rows=1), "the cost is one number"),
        (lambda s: s.sensitivity("pg", row=1), "did you mean rows"),
        (lambda s: s.sensitivity("pg", rows=[1] * 10_001, columns=[10] * 10_000), "at most 100,000,000 numbers"),
        (lambda s: s.marginal_emissions(), "no generator of three_bus has an emission_rate"),
        (lambda s: s.marginal_emissions(rates=[1, 2, 3]), "rates: expected 2 columns"),
        (lambda s: s.price_parts(reference=[10, 20]), "one bus"),
        (lambda s: opfnet.power_flow(s.case).sensitivity("pg"), "needs an optimum"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call(opfnet.solve(three_bus()))
