"""Copies of a grid that rows join, in the kernel against Ipopt and against the same problem posed without copies."""

import numpy as np
import pytest
from scipy import sparse

import opfnet
from opfnet.grid.copies import stack

CASE = opfnet.load_case("case14_ieee")
LIGHT = CASE.edit("buses", pd=0.6 * CASE.pd)


def rebased(case, factor):
    """The same grid on another baseMVA."""
    lines = case.branches
    scaled = lines.replace(
        r=lines.r * factor, x=lines.x * factor, b_from=lines.b_from / factor, b_to=lines.b_to / factor
    )
    return case.replace(base_mva=case.base_mva * factor, branches=scaled)


def test_copies_without_rows_cost_their_sum():
    curved = LIGHT.edit("generators", 1, cost=[0, 0, 0], cost_points=[[0, 0], [100, 500], [340, 9000]])
    copies = stack([CASE, curved])
    together, apart = opfnet.solve(copies.case), [opfnet.solve(case) for case in (CASE, curved)]
    assert together.cost == pytest.approx(sum(part.cost for part in apart), rel=1e-5)
    np.testing.assert_allclose(copies.split(together.pg), [part.pg for part in apart], atol=0.02)


@pytest.mark.parametrize("factor", [1, 1000])
@pytest.mark.parametrize("method", ["ac", "ipopt"])
def test_a_row_on_one_magnitude_is_a_voltage_limit(method, factor):
    copies, weight = stack([rebased(CASE, factor)]), sparse.eye_array(14, format="csr")[[3]]
    ours = opfnet.solve(copies.joined_by(copies.rows(np.array([0.0]), np.array([0.99]), vm=weight)), method=method)
    limited = opfnet.solve(CASE.edit("buses", 4, vm_max=0.99))
    assert ours.cost == pytest.approx(limited.cost, rel=1e-5) and ours.vm[3] == pytest.approx(0.99, abs=1e-5)
    assert ours.answers.point.row_dual[0, 0] == pytest.approx(limited.vm_price[3], rel=1e-2)


def test_a_ramp_and_a_shared_voltage_join_two_periods():
    copies = stack([CASE, LIGHT])
    ramp = sparse.csr_array(np.kron([[1, -1]], np.eye(5)[[0]]))
    same = sparse.csr_array(np.kron([[1, -1]], np.eye(14)[[3, 13]]))
    rows = copies.rows(np.array([-0.8]), np.array([0.8]), pg=ramp), copies.rows(np.zeros(2), np.zeros(2), vm=same)
    ours, theirs = (opfnet.solve(copies.joined_by(*rows), method=method) for method in ("ac", "ipopt"))
    assert ours.engine == "block" and ours.cost == pytest.approx(theirs.cost, rel=2e-6)
    pg, vm = copies.split(ours.pg), copies.split(ours.vm)
    assert pg[0, 0] - pg[1, 0] == pytest.approx(80, abs=1e-2)
    np.testing.assert_allclose(vm[0, [3, 13]], vm[1, [3, 13]], atol=1e-6)


def test_other_grids_are_no_copies():
    with pytest.raises(opfnet.InputError, match="expected copies of"):
        stack([CASE, opfnet.load_case("case30_ieee")])
