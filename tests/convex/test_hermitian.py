"""The interior point for semidefinite blocks against numpy, Clarabel and the AC optimum."""

import numpy as np
import pytest
from scipy import linalg, sparse

import opfnet
from opfnet.methods.convex import blocks, hermitian

SIZES = np.array([1, 2, 5, 1, 3])


def definite(random):
    roots = [random.normal(size=(size, size, 2)) @ [1, 1j] for size in SIZES]
    return linalg.block_diag(*(root @ root.conj().T + np.eye(len(root)) for root in roots))


def packed(matrix):
    inside = linalg.block_diag(*(np.ones((size, size)) for size in SIZES)) > 0
    part = (matrix + matrix.conj().T) / 2
    return (part.real + part.imag)[inside]


@pytest.mark.parametrize("seed", range(3))
def test_block_arithmetic_matches_numpy(seed):
    random = np.random.default_rng(seed)
    a, b, c = (definite(random) for _ in range(3))
    np.testing.assert_allclose(blocks.inverse(SIZES, packed(a)), packed(np.linalg.inv(a)), atol=1e-12)
    np.testing.assert_allclose(blocks.product(SIZES, *map(packed, (a, b, c))), packed(a @ b @ c), atol=1e-9)
    longest = 1 / linalg.eigvalsh(b, a).max()
    assert 0.96 * longest < blocks.step_length(SIZES, packed(a), -packed(b), 10.0) < longest

    columns = [definite(random) for _ in range(4)]
    g = sparse.csr_array(np.column_stack([packed(column) for column in columns]))
    touched, total = sparse.csr_array(np.ones((len(SIZES), 4))), sparse.csc_array(np.triu(np.ones((4, 4))))
    blocks.add_normal_matrix(SIZES, packed(a), packed(c), *map(hermitian._arrays, (g, touched, total)))
    expected = [[np.trace(left @ a @ right @ c).real for right in columns] for left in columns]
    np.testing.assert_allclose(total.toarray(), np.triu(np.add(expected, 1)))


@pytest.mark.parametrize("name", ["case3_lmbd", "case30_as__api", "case39_epri__sad", "case73_ieee_rts__api"])
def test_the_bound_and_the_prices_are_those_of_clarabel(name):
    case = opfnet.load_case(name)
    ours, theirs = (opfnet.solve(case, method="sdp", solver=solver) for solver in (None, "clarabel"))
    assert (ours.status, ours.engine, theirs.engine) == ("bound", "block", "clarabel")
    assert ours.cost == pytest.approx(theirs.cost, rel=1e-6)
    np.testing.assert_allclose(ours.price, theirs.price, atol=2e-3 * np.abs(theirs.price).max())


def test_verdicts_on_draws_with_outages_are_those_of_clarabel():
    case = opfnet.load_case("case14_ieee__api")
    draws = opfnet.sample(case, 12, p=0.3, branch_outages=0.2, seed=4)
    ours, theirs = (opfnet.solve(case, draws, method="sdp", solver=solver) for solver in ("block", "clarabel"))
    assert set(ours.status) == {"bound", "infeasible"} and set(ours.engine) == {"block"}
    assert ours.status.tolist() == theirs.status.tolist()
    np.testing.assert_allclose(ours.cost, theirs.cost, rtol=1e-5)


def test_a_solve_that_stops_early_still_gives_a_bound(monkeypatch):
    case = opfnet.load_case("case30_ieee")
    optimum = opfnet.solve(case, method="ipopt").cost  # the relaxation is tight here
    monkeypatch.setattr(hermitian, "ACCEPTED", 1e9)
    bounds = []
    for iterations in range(1, 15):
        monkeypatch.setattr(hermitian, "MAX_ITERATIONS", iterations)
        bounds.append(opfnet.solve(case, method="sdp").cost)
    assert min(bounds) < 0.9 * optimum and np.max(bounds) <= optimum


def test_clarabel_takes_over_from_a_solve_that_fails(monkeypatch):
    monkeypatch.setattr(hermitian, "MAX_ITERATIONS", 3)
    case = opfnet.load_case("case14_ieee")
    found = opfnet.solve(case, method="sdp")
    assert (found.status, found.engine) == ("bound", "clarabel")
    assert found.cost == pytest.approx(opfnet.solve(case).cost, rel=1e-5)
