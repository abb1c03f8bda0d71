"""Linear constraints on injections and branch flows, in per unit: capability curves, and then interfaces."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from opfnet.grid.case import Case
from opfnet.grid.injections import Injections
from opfnet.grid.tables import Array


@dataclass(frozen=True, eq=False)
class Rows:
    """lower <= of_injections @ injection + of_flows @ flow <= upper. A row holds while its element is in service."""

    of_injections: sparse.csr_array  #: (n_row, n_injection)
    of_flows: sparse.csr_array  #: (n_row, 4 n_branch) of p_from, p_to, q_from and q_to
    lower: Array  #: (n_row,) may be infinite
    upper: Array
    table: Array  #: (n_row,) the name of the table that holds each row's element
    element: Array  #: (n_row,) its row there

    def __len__(self) -> int:
        return len(self.lower)

    def of(self, table: str) -> Array:
        """The positions of the rows that belong to the elements of a table."""
        return np.flatnonzero(self.table == table)

    def values(self, injection: Array, flow: Array) -> Array:
        """(n, n_row)"""
        return injection @ self.of_injections.T + flow @ self.of_flows.T


def build_rows(case: Case, injections: Injections) -> Rows:
    parts = [part for build in (_capability, _interfaces) if (part := build(case, injections))]
    if not parts:
        nothing = (sparse.csr_array((0, width)) for width in (len(injections), 4 * case.n_branch))
        return Rows(*nothing, np.zeros(0), np.zeros(0), np.zeros(0, str), np.zeros(0, int))  # type: ignore[call-arg]
    columns = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
    matrices = {name: sparse.csr_array(sparse.vstack(columns.pop(name))) for name in ("of_injections", "of_flows")}
    for matrix in matrices.values():
        matrix.eliminate_zeros()
    return Rows(**matrices, **{name: np.concatenate(values) for name, values in columns.items()})


def _capability(case: Case, injections: Injections) -> Rows | None:
    unit, line = np.nonzero(~np.isnan(case.generators.capability[:, :, 0]))
    if not (n := len(unit)):
        return None
    of_p, of_q, limit = case.generators.capability[unit, line].T
    weights = injections.dispatch[unit] * of_p[:, None] + injections.dispatch[case.n_gen + unit] * of_q[:, None]
    flows = sparse.csr_array((n, 4 * case.n_branch))
    return Rows(weights, flows, np.full(n, -np.inf), limit / case.base_mva, np.full(n, "generators"), unit)


def _interfaces(case: Case, injections: Injections) -> Rows | None:
    interfaces, chosen = case.interfaces, np.flatnonzero(case.interfaces.in_service)
    if not (n := len(chosen)):
        return None
    lower, upper = (limit[chosen] / case.base_mva for limit in (interfaces.p_min, interfaces.p_max))
    flows = interface_sums(case)[chosen]
    return Rows(sparse.csr_array((n, len(injections))), flows, lower, upper, np.full(n, "interfaces"), chosen)


def interface_sums(case: Case) -> sparse.csr_array:
    """(n_interface, 4 n_branch) gives the flow of each interface, in service or not."""
    branches, weights = case.interfaces.branches, case.interfaces.weights
    row, member = np.nonzero(branches >= 0)
    return sparse.csr_array((weights[row, member], (row, branches[row, member])), (len(branches), 4 * case.n_branch))
