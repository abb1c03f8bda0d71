"""Everything that a dispatch chooses, as one vector of boxed variables with separable costs, in per unit.

The vector starts with pg and qg of each generator, then p, q_from and q_to of each DC line: the "quantities".
A quantity with a piecewise cost is the sum of its own entry and one more, after those, for each later segment.
Last come the units' reserves, which are no part of any quantity and feed no balance.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from opfnet.grid.case import Case
from opfnet.grid.reserves import Holders, build_holders
from opfnet.grid.reuse import only
from opfnet.grid.tables import Array


@dataclass(frozen=True, eq=False)
class Injections:
    quantity: Array  #: (n_injection,) the quantity that each entry is a part of; for a reserve, its unit's pg
    segment_start: Array  #: (n_injection,) the stretch of its quantity that each entry covers
    segment_end: Array
    cost: Array  #: (n_injection, >= 3) $/h; column k multiplies the entry to the power k
    row: Array  #: (n_injection,) the balance that each entry feeds: P of bus i is i, its Q is n_bus + i
    second_row: Array  #: (n_injection,) another balance that it feeds, as a DC line or a fixed power factor does
    second_share: Array  #: (n_injection,) by how much; 0 for most
    supply: sparse.csr_array  #: (2 n_bus, n_injection) the two above as a matrix
    dispatch: sparse.csr_array  #: (n_quantity, n_injection) gives pg, qg and the DC lines' -p, q_from and q_to
    holders: Holders  #: of the reserves

    def __len__(self) -> int:
        return len(self.quantity)

    @property
    def reserves(self) -> slice:
        return slice(len(self) - len(self.holders.unit), len(self))

    def split(self, quantities: Array) -> Array:
        """The entries (..., n_injection) that add up to `quantities` (..., n_quantity) at the least cost.

        The reserves are 0, unless they follow the quantities.
        """
        start, end, n = self.segment_start, self.segment_end, self.dispatch.shape[0]
        entries = np.clip(quantities[..., self.quantity], start, end) - np.clip(0, start, end)
        if quantities.shape[-1] > n:
            entries[..., self.reserves] = quantities[..., n:]
        return entries

    def totals(self, entries: Array) -> Array:
        """The inverse: (..., n_quantity), which may be a view. A qg that is tied to its pg stays 0."""
        n, last = self.dispatch.shape[0], self.reserves.start
        if last == n:
            return entries if len(self) == n else np.ascontiguousarray(entries[..., :n])
        totals = entries[..., :n].copy()
        np.add.at(totals.T, self.quantity[n:last], entries[..., n:last].T)
        return totals

    def spread(self, weights: Array) -> Array:
        """Weights of the entries (..., n_injection) that give the same sum as `weights` of the quantities."""
        return weights[..., self.quantity] * (np.arange(len(self)) < self.reserves.start)


def build_injections(case: Case, node: Array) -> Injections:
    """`node` gives the bus whose balance each bus belongs to."""
    units = only(case.generators, "bus q_per_p cost q_cost cost_points q_cost_points")
    return case.reused(_build, only(case, "dc_lines base_mva n_bus n_gen", generators=units), node, build_holders(case))


def _build(case: Case, node: Array, holders: Holders) -> Injections:
    units, lines, base, n_bus, n_gen = case.generators, case.dc_lines, case.base_mva, case.n_bus, case.n_gen
    at_unit, at_from, at_to = node[units.bus], node[lines.bus_from], node[lines.bus_to]
    row = np.concatenate([at_unit, n_bus + at_unit, at_from, n_bus + at_from, n_bus + at_to])
    q_per_p = np.nan_to_num(units.q_per_p)
    second_row, second_share = row.copy(), np.zeros(len(row))
    dc_power = 2 * n_gen + np.arange(len(lines))
    second_row[:n_gen], second_share[:n_gen] = n_bus + at_unit, q_per_p
    second_row[dc_power], second_share[dc_power] = at_to, lines.loss_share - 1

    # A DC line's entry is what it injects at its from bus, which is -p.
    dc_cost = lines.cost * (-1.0) ** np.arange(lines.cost.shape[1])
    polynomials = [units.cost, units.q_cost, dc_cost, np.zeros((2 * len(lines), 3))]
    width = max(part.shape[1] for part in polynomials)
    cost = np.vstack([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in polynomials])
    curves = {
        first + int(k): points[k][~np.isnan(points[k, :, 0])]
        for first, points in (
            (0, units.cost_points),
            (n_gen, units.q_cost_points),
            (2 * n_gen, lines.cost_points[:, ::-1] * [-1, 1]),
        )
        for k in np.flatnonzero((~np.isnan(points[:, :, 0])).sum(axis=1) > 1)
    }
    quantity, start, end, cost = _segments(cost, curves)

    cost, first = cost * float(base) ** np.arange(width), len(quantity)
    quantity, none = np.r_[quantity, holders.unit], np.zeros(len(holders.unit))
    cost = np.vstack([cost, np.outer(holders.price, np.arange(width) == 1)])

    entries = np.arange(len(quantity))
    parts = sparse.csr_array((np.ones(first), (quantity[:first], entries[:first])), shape=(len(row), len(entries)))
    dispatch = (sparse.eye_array(len(row)) + _diagonal_below(q_per_p, n_gen, len(row))) @ parts
    row, second_row, second_share = row[quantity], second_row[quantity], second_share[quantity]
    second_row[first:], second_share[first:] = row[first:], -1.0  # a reserve takes back all that it feeds
    supply = sparse.csr_array(
        (np.r_[np.ones(len(entries)), second_share], (np.r_[row, second_row], np.r_[entries, entries])),
        shape=(2 * n_bus, len(entries)),
    )
    supply.eliminate_zeros()
    return Injections(
        quantity, np.r_[start / base, none], np.r_[end / base, none], cost,
        row, second_row, second_share, supply, sparse.csr_array(dispatch), holders,
    )  # fmt: skip


def _diagonal_below(values: Array, offset: int, size: int) -> sparse.csr_array:
    columns = np.flatnonzero(values)
    return sparse.csr_array((values[columns], (columns + offset, columns)), shape=(size, size))


def _segments(cost: Array, curves: dict[int, Array]) -> tuple[Array, Array, Array, Array]:
    """Turn each piecewise curve, (points, 2), into entries of constant slope. The outer segments have no end."""
    n = len(cost)
    quantity, start, end, costs = [np.arange(n)], [np.full(n, -np.inf)], [np.full(n, np.inf)], [cost]
    for k, points in curves.items():
        power, price = points.T
        slope = np.diff(price) / np.diff(power)
        at_zero = min(np.searchsorted(power[1:], 0), len(slope) - 1)
        pieces = np.zeros((len(slope), cost.shape[1]))
        pieces[:, 1] = cost[k, 1] + slope
        pieces[0, 0] = cost[k, 0] + price[at_zero] - slope[at_zero] * power[at_zero]
        ends = np.r_[power[1:-1], np.inf]
        cost[k], end[0][k] = pieces[0], ends[0]
        quantity.append(np.full(len(slope) - 1, k))
        start.append(ends[:-1])
        end.append(ends[1:])
        costs.append(pieces[1:])
    return np.concatenate(quantity), np.concatenate(start), np.concatenate(end), np.vstack(costs)
