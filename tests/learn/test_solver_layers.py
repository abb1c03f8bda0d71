"""The layers that solve: their values, their gradients, and rows that cannot be solved."""

from pathlib import Path

import numpy as np
import pytest
import torch

import opfnet
from opfnet import InputError, Scenarios, nn
from opfnet.grid.scenarios import nominal

CASES = Path(__file__).parents[2] / "cases"
LAYERS = "OptimalPowerFlow", "Qcac", "PowerFlow"


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case(CASES / "three_bus.m")


def leaf(values, dtype=torch.float64):
    return torch.tensor(np.array(values), dtype=dtype, requires_grad=True)


def passes_gradcheck(layer, **inputs):
    """At its default step and tolerances."""

    def fields(*values):
        out = layer(**dict(zip(inputs, values, strict=True)))
        assert out.has_gradient.all()
        return torch.cat([field.reshape(-1) for field in out[:-2]])

    return torch.autograd.gradcheck(fields, tuple(map(leaf, inputs.values())))


def agrees_along_a_line(layer, step, constant=None, **inputs):
    """A random sum of all fields, along a random direction of each input."""
    random, leaves = torch.Generator().manual_seed(0), {name: leaf(values) for name, values in inputs.items()}
    out = layer(**leaves, **constant or {})
    assert out.has_gradient.all()
    weights = [torch.randn(field.shape, generator=random, dtype=torch.float64) for field in out[:-2]]
    weights[0] /= out[0].detach().abs().clamp(min=100) / 100  # or the rounding of a large cost drowns the others

    def total(out):
        return sum((weight * field).sum() for weight, field in zip(weights, out, strict=False))

    total(out).backward()
    for name, value in leaves.items():
        direction = torch.randn(value.shape, generator=random, dtype=torch.float64) * (value.detach().abs() + 0.01)
        ends = (total(layer(**leaves | {name: value + sign * step * direction}, **constant or {})) for sign in (1, -1))
        expected = torch.sub(*ends).item() / (2 * step)
        assert (value.grad * direction).sum().item() == pytest.approx(expected, rel=1e-4, abs=1e-9 / step), name
    return True


def test_the_optimum_passes_gradcheck(case):
    names = "cost_linear", "cost_quadratic", "qg_max", "rating", "vm_max"
    given = {name: nominal(case, name) for name in names}
    assert passes_gradcheck(nn.OptimalPowerFlow(case), pd=case.pd, qd=case.qd, pg_max=[250, 140], **given)


def test_qcac_passes_gradcheck(case):
    base = {"vm": [1.04, 1.03, 0.99], "va": [0.5, -1.0, -4.0]}
    assert passes_gradcheck(nn.Qcac(case), pd=case.pd, qd=case.qd, rating=nominal(case, "rating"), **base)


@pytest.mark.parametrize("rule", [{}, {"slack": "shared", "q_limits": True}])
def test_the_power_flow_passes_gradcheck(case, rule):
    layer = nn.PowerFlow(case.edit("generators", 2, qg_max=30), **rule)
    assert passes_gradcheck(layer, pd=case.pd, qd=case.qd, pg=[100, 60], qg=[5, 5], vm=[1.02, 1.03, 1.0])


def test_a_congested_grid_with_outages():
    case = opfnet.load_case("case118_ieee__api")
    pd, on = np.outer([0.97, 0.95, 0.9], case.pd), {"branch_on": np.arange(186) != np.array([[-1], [0], [60]])}
    given = {name: nominal(case, name) for name in ("cost_linear", "rating", "vm_max")}
    assert agrees_along_a_line(nn.OptimalPowerFlow(case), 1e-8, on, pd=pd, **given)
    optimum = opfnet.solve(case, Scenarios(pd=pd, **on))
    assert agrees_along_a_line(nn.Qcac(case), 1e-7, on, pd=pd, vm=optimum.vm.clip(0.95, 1.05), va=optimum.va)
    assert agrees_along_a_line(nn.PowerFlow(case), 1e-7, on, pd=pd, pg=optimum.pg, vm=optimum.vm)


@pytest.mark.parametrize("name", ["angle_limit_binding", "shunts", "two_islands"])
def test_qcac_in_its_base(name):
    case = opfnet.load_case(CASES / "oddities" / f"{name}.m").edit("branches", limits_current=True)
    optimum = opfnet.solve(case)
    assert agrees_along_a_line(nn.Qcac(case), 1e-7, vm=optimum.vm - 0.01, va=1.1 * optimum.va + 3)


@pytest.mark.parametrize("rule", [{}, {"slack": "shared", "q_limits": True}])
@pytest.mark.parametrize("name", ["dc_line", "two_generators_one_bus", "two_islands", "piecewise_cost", "remote"])
def test_the_power_flow_by_its_rules(name, rule):
    case = opfnet.load_case(CASES / "oddities" / f"{'plain' if name == 'remote' else name}.m")
    if name == "remote":
        case = case.replace(generators=case.generators.replace(regulated_bus=[-1, 3, 3]))
    optimum, layer = opfnet.solve(case), nn.PowerFlow(case, **rule)
    pg, vm = optimum.pg + 1, optimum.vm - 0.01
    vm[case.dc_lines.bus_from], vm[case.dc_lines.bus_to] = case.dc_lines.vm_from, case.dc_lines.vm_to
    assert agrees_along_a_line(layer, 1e-6, pd=case.pd, qd=case.qd, pg=pg, qg=optimum.qg / 2, vm=vm)
    held = np.where(case.generators.regulated_bus < 0, case.generators.bus, case.generators.regulated_bus)
    expected, out = opfnet.power_flow(case, pg=pg, vm=vm[held], **rule), layer(pg=pg, vm=vm)
    for field in out._fields[:-2]:
        np.testing.assert_allclose(getattr(out, field), getattr(expected, field), atol=1e-5)


def test_the_power_flow_of_an_island_that_lives_on_a_dc_line():
    case = opfnet.load_case(CASES / "oddities" / "two_islands.m").edit("generators", 4, in_service=False)
    case = case.add("dc_lines", bus_from=4, bus_to=51, p_min=0, p_max=90, loss_share=0.05, vm_to=1.0)
    for rule in ({}, {"slack": "shared"}):
        assert agrees_along_a_line(nn.PowerFlow(case, **rule), 1e-6, pd=case.pd, qd=case.qd, pg=[90, 70, 50, 0])


def test_values_are_those_of_solve():
    case = opfnet.load_case("case14_ieee")
    scenarios = opfnet.sample(case, 70, p=0.1, q=0.05)
    expected, out = opfnet.solve(case, scenarios), nn.OptimalPowerFlow(case, workers=2)(scenarios.pd, scenarios.qd)
    # The cost is so flat in qg that the barrier moves it by 0.1 MVAr.
    np.testing.assert_allclose(out.cost, expected.cost, rtol=1e-6)
    np.testing.assert_allclose(out.qg.sum(axis=1), expected.qg.sum(axis=1), rtol=1e-3, atol=0.05)
    for field in set(out._fields[:-1]) - {"qg"}:
        np.testing.assert_allclose(getattr(out, field), getattr(expected, field), rtol=1e-3, atol=0.05)
    around = nn.Qcac(case)({"pd": scenarios.pd, "qd": scenarios.qd, "vm": out.vm, "va": out.va, "cost": None})
    np.testing.assert_allclose(around.cost, out.cost, rtol=1e-5)
    np.testing.assert_allclose(nn.Qcac(case)(scenarios.pd, scenarios.qd).cost, out.cost, rtol=2e-3)


@pytest.mark.parametrize("kind", LAYERS)
def test_an_unsolved_row_leaves_its_batch_alone(case, kind):
    layer, gradients = getattr(nn, kind)(case), []
    for factors in ([1.0, 30.0, 0.9], [1.0, 0.9]):
        pd = leaf(np.outer(factors, case.pd), torch.float32)
        out = layer(pd)
        (out.pg.norm() + out.va.square().sum()).backward()
        gradients.append(pd.grad)
        assert out.solved.tolist() == out.has_gradient.tolist() == [factor < 2 for factor in factors]
        assert out.pg.dtype == pd.grad.dtype == torch.float32
    assert not gradients[0][1].any() and gradients[1].any()
    torch.testing.assert_close(gradients[0][[0, 2]], gradients[1])
    pd = leaf(30 * case.pd)
    layer(pd).vm.log().sum().backward()
    assert not pd.grad.any()


@pytest.mark.parametrize("kind", LAYERS)
def test_without_a_batch_axis_and_with_the_power_factor_kept(case, kind):
    layer = getattr(nn, kind)(case)
    assert layer(case.pd).pg.shape == (2,) and layer(case.pd[None]).pg.shape == (1, 2) and layer().solved.shape == ()
    assert passes_gradcheck(layer, pd=case.pd)


def test_a_loss_that_is_not_finite_shows(case):
    pd = leaf([case.pd, case.pd])
    (nn.OptimalPowerFlow(case)(pd).pg * torch.tensor([[np.nan], [1.0]])).sum().backward()
    assert pd.grad.isnan().all(axis=1).tolist() == [True, False]


def test_the_limits_of_several_rows_in_a_power_flow(case):
    flows = opfnet.power_flow(case, Scenarios(pg_max=[[250, 150], [50, 150]]), slack="shared")
    assert flows.pg[0, 0] > 100 > 50 >= flows.pg[1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: nn.OptimalPowerFlow(c)(torch.zeros(4)), r"pd: expected real numbers of shape \(3,\)"),
        (lambda c: nn.OptimalPowerFlow(c)(torch.zeros(2, 3), torch.zeros(4, 3)), "the same number"),
        (lambda c: nn.OptimalPowerFlow(c)(torch.full((3,), np.nan)), "a finite number"),
        (lambda c: nn.OptimalPowerFlow(c)(ratings=torch.ones(3)), "did you mean rating"),
        (lambda c: nn.OptimalPowerFlow(c)(opfnet.solve(c).buses.pd), "labels"),
        (lambda c: nn.OptimalPowerFlow(c.add("shunts", bus=30, mvar=5, steps=3), controls="shunts"), "whole steps"),
        (lambda c: nn.PowerFlow(c)(pg_max=leaf([250, 150])), "no gradient in it"),
        (lambda c: nn.PowerFlow(c)(vm=[230, 230, 230]), "vm of bus 10: expected a voltage in p.u."),
        (lambda c: nn.Qcac(c)(vm=[230, 230, 230]), "expected p.u."),
        (lambda c: nn.Qcac(opfnet.load_case(CASES / "oddities" / "cubic_cost.m")), "convex costs"),
    ],
)
def test_refusals(case, call, message):
    with pytest.raises(InputError, match=message):
        call(case)
