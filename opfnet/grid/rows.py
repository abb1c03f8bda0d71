"""Linear constraints in per unit: capability curves, the limits on sums, headroom, and any that a study gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from opfnet.grid.case import LIMITS, Case
from opfnet.grid.injections import Injections
from opfnet.grid.limit_tables import OF_DISPATCH, OF_FLOWS, summing
from opfnet.grid.reserves import HEADROOM, reserve_limits
from opfnet.grid.reuse import only
from opfnet.grid.tables import Array

MATRICES = ("of_injections", "of_flows", "of_vm")
CROWDED = 8  #: rows on one unit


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
    of_tables = [_limited(case, injections, table) for table in LIMITS]
    every = _capability(case, injections), *of_tables, _headroom(case, injections), case.further_rows
    parts = [part for part in every if part]
    if parts:
        return joined(parts)
    return case.reused(make_rows, only(case, "n_bus n_branch"), len(injections), np.zeros(0), np.zeros(0))


def crowded_packs(rows: Rows) -> Array:
    """(n, 4), padded with -1: the case's own limits on injections alone that share a unit with many others.

    A unit joins each pair of its rows, so eliminating them one by one takes the cube of their number.
    """
    at = np.flatnonzero(np.isin(rows.table, list(LIMITS)) & (np.diff(rows.of_flows.indptr) == 0))
    if len(at) < CROWDED:
        return np.zeros((0, 4), int)
    feeds = 1 * (rows.of_injections[at] != 0)
    crowds = sparse.csr_array(feeds.multiply(feeds.sum(axis=0)))
    busiest, is_crowded = crowds.argmax(axis=1), crowds.max(axis=1).toarray().ravel() >= CROWDED
    groups = [at[is_crowded & (busiest == unit)] for unit in np.unique(busiest[is_crowded])]
    padded = [np.pad(group, (0, -len(group) % 4), constant_values=-1) for group in groups]
    return np.concatenate([at[:0], *padded]).reshape(-1, 4)


def _capability(case: Case, injections: Injections) -> Rows | None:
    unit, line = np.nonzero(~np.isnan(case.generators.capability[:, :, 0]))
    if not (n := len(unit)):
        return None
    of_p, of_q, limit = case.generators.capability[unit, line].T
    weights = injections.dispatch[unit] * of_p[:, None] + injections.dispatch[case.n_gen + unit] * of_q[:, None]
    lower, upper = np.full(n, -np.inf), limit / case.base_mva
    return make_rows(case, len(injections), lower, upper, "generators", unit, of_injections=weights)


class Sums(NamedTuple):
    """What the rows of a table limit, whether in service or not. Times baseMVA, a sum is in the unit of its limits."""

    of_injections: sparse.csr_array
    of_flows: sparse.csr_array
    lower: Array  #: in the table's own unit, such as MW or t/h
    upper: Array
    size: Array  #: the row is the sum over this, so that its tolerance and its elastic price are those of a MW


def sums_of(case: Case, injections: Injections, table: str) -> Sums:
    """For one of the tables in `LIMITS`."""
    rows, n_flow, (n_quantity, n_injection) = getattr(case, table), 4 * case.n_branch, injections.dispatch.shape
    of_injections, of_flows = (sparse.csr_array((len(rows), width)) for width in (n_injection, n_flow))
    ones, unlimited = np.ones(len(rows)), np.full(len(rows), np.inf)
    if table == "interfaces":
        return Sums(of_injections, summing(rows.branches, rows.weights, n_flow), rows.p_min, rows.p_max, ones)
    if table == "reserves":
        of_injections = sparse.hstack([of_injections[:, : injections.reserves.start], injections.holders.serves], "csr")
        return Sums(of_injections, of_flows, np.where(rows.requirement > 0, rows.requirement, -np.inf), unlimited, ones)
    if table == "emission_caps":
        of_quantities = summing(rows.generators, case.generators.emission_rate[rows.generators], n_quantity)
        lower, upper = -unlimited, rows.limit
    else:
        of_quantities, of_flows = _terms(case, OF_DISPATCH, n_quantity), _terms(case, OF_FLOWS, n_flow)
        lower, upper = rows.lower, rows.upper
    weights, size = sparse.hstack([of_quantities, of_flows], "coo"), np.zeros(len(rows))
    np.maximum.at(size, weights.row, np.abs(weights.data))
    return Sums(of_quantities @ injections.dispatch, of_flows, lower, upper, np.where(size > 0, size, 1))


def _terms(case: Case, names: Sequence[str], width: int) -> sparse.csr_array:
    """The constraints' weights of these fields, side by side. A DC line's quantity is what it injects, which is -p."""
    table, first = case.constraints, 0
    total = sparse.csr_array((len(table), width))
    for name in names:
        weights = getattr(table, table.weighted[name]) * (-1 if name == "dc_line_p" else 1)
        total += summing(getattr(table, name), weights, width, first)
        first += len(getattr(case, str(table.specs()[name].rows_in)))
    return total


def _limited(case: Case, injections: Injections, table: str) -> Rows | None:
    chosen = np.flatnonzero(getattr(case, table).in_service)
    if not len(chosen):
        return None
    sums = sums_of(case, injections, table)
    lower, upper = ((limit / sums.size)[chosen] / case.base_mva for limit in (sums.lower, sums.upper))
    weights = {name: (sparse.diags_array(1 / sums.size) @ getattr(sums, name))[chosen] for name in MATRICES[:2]}
    return make_rows(case, len(injections), lower, upper, table, chosen, **weights)


def _headroom(case: Case, injections: Injections) -> Rows | None:
    """pg + reserve <= pg_max, or pg - reserve >= pg_min. A batch has the limits of its scenarios."""
    holders, units, shape = injections.holders, case.generators, (len(injections.holders.unit), len(injections))
    if not shape[0]:
        return None
    own = sparse.diags_array(holders.sign, offsets=injections.reserves.start, shape=shape)
    _, (lower,), (upper,) = reserve_limits(holders, *np.stack([[units.pg_min], [units.pg_max]]) / case.base_mva)
    weights = injections.dispatch[holders.unit] + own
    return make_rows(case, len(injections), lower, upper, HEADROOM, holders.unit, of_injections=weights)
