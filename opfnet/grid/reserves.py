"""The reserves that units hold. Each is an injection that feeds no balance, and shares its unit's range by a row."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from opfnet.grid.case import Case
from opfnet.grid.limit_tables import DIRECTIONS
from opfnet.grid.tables import Array

if TYPE_CHECKING:
    from opfnet.grid.batch import Batch
    from opfnet.grid.network import Network

HEADROOM = "headroom"  #: stands for the table of the rows pg ± reserve; their element is the unit
NO_LIMIT = 1e3  #: p.u.; keeps such a row finite, as a compiled convex model needs it in every scenario
LOOSE = 1.25  #: a bound that the rows imply is eased by this factor, so that it never takes their price


class Holders(NamedTuple):
    """The units of the requirements in service: first those that hold reserve upwards, and then downwards."""

    unit: Array  #: (n_holder,)
    sign: Array  #: 1 or -1
    most: Array  #: p.u. that it can deliver; may be infinite
    useful: Array  #: p.u.; the largest requirement that it serves
    price: Array  #: $/h for each p.u.
    serves: sparse.csr_array  #: (n_reserve, n_holder) 1 where it counts for a row of `case.reserves`


def build_holders(case: Case) -> Holders:
    reserves, units = case.reserves, case.generators
    if not reserves.in_service.any():
        none = np.zeros(0)
        return Holders(np.zeros(0, int), none, none, none, none, sparse.csr_array((len(reserves), 0)))
    members = reserves.sums(case.n_gen).toarray() * reserves.in_service[:, None]
    serves = np.hstack([members * (reserves.direction == direction)[:, None] for direction in DIRECTIONS])
    most, price = (
        np.concatenate([getattr(units, f"reserve_{direction}_{name}") for direction in DIRECTIONS])
        for name in ("max", "cost")
    )
    at = np.flatnonzero(serves.any(axis=0))
    useful = (serves[:, at] * reserves.requirement[:, None]).max(axis=0)
    return Holders(
        at % case.n_gen, np.where(at < case.n_gen, 1.0, -1.0), most[at] / case.base_mva, useful / case.base_mva,
        price[at] * case.base_mva, sparse.csr_array(serves[:, at]),
    )  # fmt: skip


def reserve_limits(holders: Holders, pg_min: Array, pg_max: Array) -> tuple[Array, Array, Array]:
    """From the units' limits (n, n_gen) in p.u., the top of each reserve, and the range of its row."""
    low, high = (np.clip(limit[:, holders.unit], -NO_LIMIT, NO_LIMIT) for limit in (pg_min, pg_max))
    top = np.minimum(holders.most, LOOSE * np.minimum(high - low, holders.useful))
    # Without a reserve the row would only repeat the unit's own limit.
    ease, is_up = 1.0 * (top == 0), holders.sign > 0
    return top, np.where(is_up, -np.inf, low - ease), np.where(is_up, high + ease, np.inf)


def deliverable(network: Network, batch: Batch, injection: Array) -> Array:
    """(n, n_holder) each holder's headroom, up to what it can deliver."""
    injections, holders = network.injections, network.injections.holders
    low, pg, high = (injections.totals(values)[:, holders.unit] for values in (batch.lower, injection, batch.upper))
    return np.clip(np.where(holders.sign > 0, high - pg, pg - low), 0, holders.most)


def fill_reserves(network: Network, batch: Batch, injection: Array) -> None:
    """Set the reserves of a dispatch that has none. The dearest are given up first, as far as all requirements allow.

    That is the cheapest choice unless two groups overlap without one lying within the other.
    """
    injections, holders, rows = network.injections, network.injections.holders, network.rows
    if not len(holders.unit):
        return
    held = np.minimum(deliverable(network, batch, injection), batch.upper[:, injections.reserves])
    at = rows.of("reserves")
    serves = holders.serves[rows.element[at]].toarray()
    spare = np.maximum(held @ serves.T - batch.row_lower[:, at], 0)
    for k in np.argsort(-holders.price, kind="stable")[: np.count_nonzero(holders.price)]:
        given_up = np.minimum(held[:, k], spare[:, serves[:, k] > 0].min(axis=1))
        held[:, k] -= given_up
        spare -= np.outer(given_up, serves[:, k])
    injection[:, injections.reserves] = held
