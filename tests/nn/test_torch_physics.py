"""The torch modules of a grid against the checker, dense algebra and finite differences."""

import numpy as np
import pytest
import torch

import opfnet
from opfnet.grid.batch import check_scenarios, make_batch
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import QUANTITIES, nominal
from opfnet.nn import Cost, Projection, Scaling, Violations
from opfnet.nn.per_unit import STATE

CASE = opfnet.load_case("case14_ieee").add("interfaces", "out", branches=[1, 2], p_min=-50, p_max=260)
SOFT = CASE.edit("branches", [1, 3], overload_penalty=40).edit("buses", [1, 4], voltage_penalty=900)
ODDITIES = (
    "angle_limit_binding", "branch_off", "capability_curve", "cubic_cost", "dc_line", "dispatchable_load",
    "infinite_limits", "isolated_bus_with_generator", "mixed_costs", "phase_shifter", "piecewise_cost",
    "reactive_cost", "reference_angle_30", "shunts", "two_islands", "zero_rating",
)  # fmt: skip


def tensors(**arrays):
    return {name: torch.tensor(values) for name, values in arrays.items()}


def state_of(solution):
    return tensors(**{name: getattr(solution, name) for name in STATE})


def varied(case, n, seed):
    """Every quantity moves, and branches and units go out."""
    random, given = np.random.default_rng(seed), {}
    for name in QUANTITIES:
        usual = nominal(case, name)
        draw = random.random((n, len(usual)))
        spread = 0.02 if name.startswith("vm") else 0.6
        given[name] = usual & (draw > 0.08) if name.endswith("_on") else usual * (1 + spread * (draw - 0.5))
    return given


def assert_as_the_checker(case, given, found):
    """`found` is optimal in other scenarios, so each kind of constraint gets its turn to be the worst."""
    batch = make_batch(case, check_scenarios(case, opfnet.Scenarios(**given)))
    verdict, values = check(network_of(case), batch, found.answers.point), tensors(**given) | state_of(found)
    np.testing.assert_allclose(Cost(case)(values), verdict.cost, rtol=1e-6)
    np.testing.assert_allclose(Violations(case).worst(values), verdict.violation, atol=1e-6)


@pytest.mark.parametrize("name", ODDITIES)
def test_cost_and_violation_are_the_checkers_on_odd_grids(root, name):
    case = opfnet.load_case(root / f"cases/oddities/{name}.m")
    draws = opfnet.sample(case, 6, p=0.05)
    found = opfnet.solve(case, draws)
    assert_as_the_checker(case, draws.given(), found)
    assert_as_the_checker(case, opfnet.sample(case, 6, branch_outages=0.7, generator_outages=0.3).given(), found)


@pytest.mark.parametrize("case", [CASE, SOFT], ids=["hard", "soft"])
def test_they_take_each_quantity_of_a_scenario(case):
    draws = opfnet.sample(case, 20, p=0.1)
    found, given = opfnet.solve(case, draws), varied(case, 20, 0)
    given["rating"] *= 0.4
    for name, values in given.items():
        assert_as_the_checker(case, draws.given() | {name: values}, found)
    assert_as_the_checker(case, given, found)


def test_reserves_follow_from_the_dispatch():
    case = CASE.add("reserves", "spinning", generators=[1, 2], requirement=60).edit("generators", reserve_up_cost=2)
    exact = opfnet.solve(case, opfnet.sample(case, 4, p=0.05))
    values = tensors(**exact.scenarios.given()) | state_of(exact)
    np.testing.assert_allclose(Cost(case)(values), exact.cost, rtol=1e-6)
    assert Violations(case).worst(values).max() < 1e-6

    def lacking(pg):
        return Violations(case)(values, pg=pg)["rows"].sum(dim=1)

    pg = torch.tensor([[320.0, 50, 0, 0, 0]] * 4, dtype=torch.float64, requires_grad=True)
    np.testing.assert_allclose(lacking(pg).detach(), 60 - (340 - 320) - (59 - 50))
    assert torch.autograd.grad(lacking(pg).sum(), pg)[0][0, :2].tolist() == pytest.approx([1, 1])


def test_each_kind_is_in_the_users_units():
    found = opfnet.solve(CASE, opfnet.Scenarios(pd=CASE.pd))
    state, layer, first = state_of(found), Violations(CASE), np.eye(14)[0]
    flow = max(np.hypot(found.p_from, found.q_from)[0, 0], np.hypot(found.p_to, found.q_to)[0, 0])
    for kind, changed, expected in (
        ("p_balance", {"pd": CASE.pd + 7 * first}, 7),
        ("q_balance", {"qd": CASE.qd - 3 * first}, 3),
        ("vm", {"vm_max": CASE.buses.vm_max - 0.01 * first}, found.vm[0, 0] - 1.05),
        ("pg", {"pg_max": np.minimum(CASE.generators.pg_max, 200)}, found.pg[0, 0] - 200),
        ("qg", {"qg_min": CASE.generators.qg_min + 9 * first[:5]}, 9 - found.qg[0, 0]),
        ("rating", {"rating": np.r_[100, [np.inf] * 19]}, flow - 100),
        ("rows", {"interface_max": [200]}, found.interface_p[0, 0] - 200),
        ("reference", {"va": found.va + 2}, 2),
    ):
        broken = {name: float(each.max()) for name, each in layer(state, **changed).items() if each.numel()}
        assert broken == pytest.approx(dict.fromkeys(broken, 0) | {kind: expected}, abs=1e-3)
    turned = layer(state, va=found.va + 40 * first)["angle"][0, 0]
    assert turned == pytest.approx(found.va[0, 0] - found.va[0, 1] + 10)


@pytest.mark.parametrize(("case", "left_out"), [(CASE, "qd"), (SOFT, "")], ids=["hard", "soft"])
def test_gradients_in_the_state_and_in_the_scenario(case, left_out):
    given, random = varied(case, 2, 1), np.random.default_rng(2)
    given["rating"] *= 0.3
    given["pg_max"] += 1
    given["pg_min"] += 0.5
    given["branch_on"][0, 13] = given["generator_on"][0, 4] = False  # leaves bus 8 dead
    state = state_of(opfnet.solve(case, opfnet.sample(case, 2, p=0.1)))
    state = {name: each + torch.tensor(random.normal(0, 0.05, each.shape)) for name, each in state.items()}
    fixed = tensors(**{name: given.pop(name) for name in ("branch_on", "generator_on")})
    free = {name: each for name, each in (tensors(**given) | state).items() if each.numel() and name != left_out}
    cost, violations = Cost(case), Violations(case)

    def both(*values):
        values = fixed | dict(zip(free, values, strict=True))
        return torch.cat([cost(values)[:, None] / 100, *violations(values).values()], dim=1)

    assert torch.autograd.gradcheck(both, [each.requires_grad_() for each in free.values()], fast_mode=True)


def test_a_dead_bus_poisons_no_gradient():
    draws = opfnet.Scenarios(branch_on=np.arange(20) != 13, generator_on=np.arange(5) != 4)
    state = {name: each.float().requires_grad_() for name, each in state_of(opfnet.solve(CASE, draws)).items()}
    assert state["vm"].isnan().sum() == 1
    values = state | tensors(**draws.given())
    worst = Violations(CASE).worst(values | Projection(CASE)(values))
    worst.sum().backward()
    assert worst.dtype == torch.float32 and worst < 1e-4 and state["vm"].grad.isfinite().all()


def test_the_projection_is_the_orthogonal_one_and_passes_gradients():
    case, random = opfnet.load_case("case118_ieee"), np.random.default_rng(0)
    layer, pd = Projection(case), np.tile(case.pd, (2, 1))
    assert len(layer.buses) == 10
    pd[1, layer.buses[[0, 2]]] = 5
    vm, va = random.normal(1, 0.05, (2, 118)), random.normal(400, 10, (2, 118))
    moved = layer(pd=pd, vm=vm, va=va)
    for k, voltage in enumerate(vm * np.exp(1j * np.radians(va))):
        rows = layer.admittance.toarray()[pd[k, layer.buses] == 0]
        projected = moved["vm"][k] * torch.exp(1j * moved["va"][k].deg2rad())
        np.testing.assert_allclose(projected, voltage - np.linalg.pinv(rows) @ rows @ voltage)
    assert abs(moved["va"] - 400).max() < 90
    both = [torch.tensor(each, requires_grad=True) for each in (vm, va)]
    assert torch.autograd.gradcheck(lambda vm, va: tuple(layer(pd=pd, vm=vm, va=va).values()), both, fast_mode=True)


def test_scaling_standardises_and_goes_back(data14):
    scaling, state = Scaling(data14), state_of(data14.solution)
    standard = scaling.encode(state | {"cost": torch.ones(600)})
    assert abs(standard["va"].mean(dim=0)).max() < 1e-4 and standard["va"].std(dim=0).max() == pytest.approx(1, 0.01)
    torch.testing.assert_close(scaling.decode(**standard), state)
    blank = Scaling(data14.case)
    np.testing.assert_allclose(blank.decode(pg=torch.zeros(5))["pg"], opfnet.solve(data14.case).pg, atol=1e-4)
    blank.load_state_dict(scaling.state_dict())
    torch.testing.assert_close(blank.encode(state), standard)


@pytest.mark.parametrize(
    ("named", "message"),
    [({}, "expected pg"), ({"pg": torch.ones(2, 4)}, "a column for each generator"), ({"gp": 1}, "takes pd")],
)
def test_bad_arguments_are_refused(named, message):
    with pytest.raises(opfnet.InputError, match=message):
        Cost(CASE)(**named)
