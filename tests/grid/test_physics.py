"""The network equations and the checker, against circuit laws written out here."""

import numpy as np
import pytest

import opfnet
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.equations import admittance_matrix, build_equations
from opfnet.grid.network import network_of
from opfnet.grid.tables import Branches, Buses, Generators


def random_grid(random):
    """Five buses with parallel and reversed branches, taps and phase shifters."""
    bus_from = np.r_[0, 1, 2, 3, 1, random.integers(0, 5, 5)]
    bus_to = np.r_[1, 2, 3, 4, 0, (bus_from[5:] + random.integers(1, 5, 5)) % 5]

    def some(low, high):
        return random.uniform(low, high, 10)

    return Case(
        name="random",
        base_mva=100,
        buses=Buses(id=np.arange(5), vm_min=0.9, vm_max=1.1, gs=some(0, 5)[:5], bs=some(-9, 9)[:5]),
        generators=Generators(id=[1], bus=[0], pg_min=0, pg_max=99, qg_min=-99, qg_max=99),
        branches=Branches(
            id=np.arange(10), bus_from=bus_from, bus_to=bus_to, r=some(0, 0.1), x=some(0.01, 0.3),
            b_from=some(0, 0.1), g_to=some(0, 0.1), tap=some(0.9, 1.1), shift=some(-20, 20),
        ),
    )  # fmt: skip


@pytest.mark.parametrize("seed", range(10))
def test_flows_and_balances_follow_from_ohms_law(seed):
    random = np.random.default_rng(seed)
    case = random_grid(random)
    branches, network = case.branches, network_of(case)
    voltage = random.uniform(0.9, 1.1, 5) * np.exp(1j * random.uniform(-1, 1, 5))
    inner, far = voltage[branches.bus_from] / branches.tap, voltage[branches.bus_to]
    inner = inner * np.exp(-1j * np.radians(branches.shift))
    series = (inner - far) / (branches.r + 1j * branches.x)
    power = np.r_[inner * np.conj(series + 1j * branches.b_from * inner), far * np.conj(branches.g_to * far - series)]
    drawn = abs(voltage) ** 2 * (case.buses.gs - 1j * case.buses.bs) / 100
    np.add.at(drawn, np.r_[branches.bus_from, branches.bus_to], power)

    equations = build_equations(network, np.ones(10, bool), np.ones(5, bool))
    lifted = equations.lift(voltage)
    assert equations.n_pair < 10
    np.testing.assert_allclose(equations.flow @ lifted, np.r_[power.real, power.imag], atol=1e-11)
    np.testing.assert_allclose(equations.balance @ lifted, np.r_[drawn.real, drawn.imag], atol=1e-11)
    np.testing.assert_allclose(voltage * np.conj(admittance_matrix(network, np.ones(10, bool)) @ voltage), drawn)


@pytest.mark.parametrize(
    ("field", "error", "feasible"),
    [("va", 1e-5, False), ("vm", 1e-5, False), ("injection", 1e-5, False), ("vm", np.nan, False)]
    + [(field, 500.0, True) for field in ("price", "vm_dual", "rating_dual", "angle_dual")],
)
def test_the_checker_rejects_a_disturbed_optimum(field, error, feasible):
    case = opfnet.load_case("case14_ieee")
    point, network = opfnet.solve(case, method="ipopt").answers.point, network_of(case)
    assert check(network, make_batch(case), point).optimal[0]
    getattr(point, field)[0, 3] += error
    verdict = check(network, make_batch(case), point)
    assert verdict.feasible[0] == feasible
    assert not verdict.optimal[0]


def test_a_case_survives_its_arrays():
    case = opfnet.load_case("case5_pjm")
    named = case.replace(branches=case.branches.replace(id=["ä", "line 2", "c", "d", "e", "f"]))
    assert Case.from_arrays("x", named.to_arrays()).branches.id.tolist() == named.branches.id.tolist()
    assert case.difference(Case.from_arrays("x", case.to_arrays())) is None
    assert case.difference(case.replace(branches=case.branches.replace(x=case.branches.x * 1.001))) == "branches.x"
