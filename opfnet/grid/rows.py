"""Linear constraints in per unit: capability curves, then interfaces, then any further rows that a study gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from opfnet.grid.case import Case
from opfnet.grid.injections import Injections
from opfnet.grid.tables import Array

MATRICES = ("of_injections", "of_flows", "of_vm")


@dataclass(frozen=True, eq=False)
class Rows:
    """lower <= of_injections @ injection + of_flows @ flow + of_vm @ vm <= upper.

    A capability curve holds while its unit is in service. Only the exact methods take rows on `vm`.
    """

    of_injections: sparse.csr_array  #: (n_row, n_injection)
    of_flows: sparse.csr_array  #: (n_row, 4 n_branch) of p_from, p_to, q_from and q_to
    of_vm: sparse.csr_array  #: (n_row, n_bus) of buses that are live, and not fused to another
    lower: Array  #: (n_row,) may be infinite
    upper: Array
    table: Array  #: (n_row,) the name of the table that holds each row's element; "" for further rows
    element: Array  #: (n_row,) its row there

    def __len__(self) -> int:
        return len(self.lower)

    def of(self, table: str) -> Array:
        """The positions of the rows that belong to the elements of a table."""
        return np.flatnonzero(self.table == table)

    def values(self, injection: Array, flow: Array, vm: Array | None = None) -> Array:
        """(n, n_row). The rows of a case's own tables need no `vm`."""
        values = injection @ self.of_injections.T + flow @ self.of_flows.T
        return values + vm @ self.of_vm.T if self.of_vm.nnz else values


def make_rows(
    case: Case, n_injection: int, lower: Array, upper: Array, table: str = "", element: Any = -1, **weights: Any
) -> Rows:
    """`weights` are any of `of_injections`, `of_flows` and `of_vm`; the others are zero."""
    n, widths = len(lower), zip(MATRICES, (n_injection, 4 * case.n_branch, case.n_bus), strict=True)
    matrices = {name: sparse.csr_array(weights.get(name, (n, width))) for name, width in widths}
    for matrix in matrices.values():
        matrix.eliminate_zeros()
    return Rows(**matrices, lower=lower, upper=upper, table=np.full(n, table), element=np.broadcast_to(element, n))


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts := [part for part in parts if len(part)] or parts[:1]) == 1:
        return parts[0]
    columns = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
    matrices = {name: sparse.csr_array(sparse.vstack(columns.pop(name))) for name in MATRICES}
    return Rows(**matrices, **{name: np.concatenate(values) for name, values in columns.items()})


def build_rows(case: Case, injections: Injections) -> Rows:
    parts = [part for part in (_capability(case, injections), _interfaces(case, injections), case.further_rows) if part]
    return joined(parts or [make_rows(case, len(injections), np.zeros(0), np.zeros(0))])


def _capability(case: Case, injections: Injections) -> Rows | None:
    unit, line = np.nonzero(~np.isnan(case.generators.capability[:, :, 0]))
    if not (n := len(unit)):
        return None
    of_p, of_q, limit = case.generators.capability[unit, line].T
    weights = injections.dispatch[unit] * of_p[:, None] + injections.dispatch[case.n_gen + unit] * of_q[:, None]
    lower, upper = np.full(n, -np.inf), limit / case.base_mva
    return make_rows(case, len(injections), lower, upper, "generators", unit, of_injections=weights)


def _interfaces(case: Case, injections: Injections) -> Rows | None:
    interfaces, chosen = case.interfaces, np.flatnonzero(case.interfaces.in_service)
    if not len(chosen):
        return None
    lower, upper = (limit[chosen] / case.base_mva for limit in (interfaces.p_min, interfaces.p_max))
    return make_rows(case, len(injections), lower, upper, "interfaces", chosen, of_flows=interface_sums(case)[chosen])


def interface_sums(case: Case) -> sparse.csr_array:
    """(n_interface, 4 n_branch) gives the flow of each interface, in service or not."""
    branches, weights = case.interfaces.branches, case.interfaces.weights
    row, member = np.nonzero(branches >= 0)
    return sparse.csr_array((weights[row, member], (row, branches[row, member])), (len(branches), 4 * case.n_branch))
