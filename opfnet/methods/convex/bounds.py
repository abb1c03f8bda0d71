"""A lower bound on the AC optimum from any duals of the SOC relaxation, however inexact.

The bound is the least value of the Lagrangian over the boxes and the cones, which has a closed form. So it is valid
whatever the duals are, and only less tight for poor ones. Without the costs, a value above 0 proves infeasibility.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import Network, network_of
from opfnet.grid.tables import Array
from opfnet.methods.convex.cuts import Cuts
from opfnet.methods.convex.pairs import Pairs, pairs_of, row
from opfnet.support.compiling import cached


def dual_bound(case: Case, batch: Batch, found: Any, cuts: Cuts, with_cost: bool) -> Array:
    """(n,) $/h, from the duals in `found`, a `Relaxed`. Its voltages and flows only choose tangents."""
    network, point, rows = network_of(case), found.point, network_of(case).rows
    cost = batch.cost if with_cost else 0 * batch.cost[:1]
    price = _bounded(network, batch, cost, point.price * np.tile(batch.reference >= 0, 2))
    row_dual = np.where(np.isinf(np.where(point.row_dual > 0, batch.row_upper, batch.row_lower)), 0, point.row_dual)
    limits = np.where(row_dual > 0, batch.row_upper, np.where(row_dual < 0, batch.row_lower, 0))
    earned = price @ network.injections.supply - row_dual @ rows.of_injections
    total = (price * batch.load).sum(axis=1) - (row_dual * limits).sum(axis=1)
    _add_injections(batch, cost, np.ascontiguousarray(earned), total)
    grid = network.shunt, batch.rating, network.limits_current
    _add_network(
        pairs_of(case),
        grid,
        cuts,
        batch.branch_on,
        price,
        point.vm,
        found.flow,
        point.rating_dual,
        found.cut_dual,
        total,
    )
    return np.where(np.isnan(total), -np.inf, total)


def _bounded(network: Network, batch: Batch, cost: Array, price: Array) -> Array:
    """Prices at which no unit without a limit would run off to infinity."""
    for limit, sign in ((batch.upper, 1), (batch.lower, -1)):
        if np.isinf(limit).any():
            ceiling = np.where(np.isinf(limit) & (cost[:, :, 2] == 0), sign * cost[:, :, 1], np.inf)
            signed = np.ascontiguousarray(sign * price.T)
            np.minimum.at(signed, network.injections.row, np.broadcast_to(ceiling, (batch.n, limit.shape[1])).T)
            price = np.ascontiguousarray(sign * signed.T)
    return price


@cached
def _add_injections(batch: Batch, cost: Array, earned: Array, total: Array) -> None:
    for k in range(len(total)):
        terms = row(cost, k)
        lowers, uppers = row(batch.lower, k), row(batch.upper, k)
        for j in range(len(lowers)):
            slope, x = terms[j, 1] - earned[k, j], 0.0
            if terms[j, 2] > 0:
                x = -0.5 * slope / terms[j, 2]
            elif slope != 0:
                x = -np.inf if slope > 0 else np.inf
            x = min(max(x, lowers[j]), uppers[j])
            total[k] += terms[j, 0] + (slope + terms[j, 2] * x) * x


@cached
def _add_network(
    pairs: Pairs, grid: tuple, cuts: Cuts, branch_on: Array,
    price: Array, vm: Array, flow: Array, rating_dual: Array, cut_dual: Array, total: Array,
) -> None:  # fmt: skip
    shunt, ratings, limits_current = grid
    n_bus, n_branch = len(shunt), len(limits_current)
    of_w, of_product = np.empty(n_bus), np.empty(pairs.ends.shape[1], np.complex128)  # Re(of_product·(c + js)) counts
    for k in range(len(total)):
        on, rating = row(branch_on, k), row(ratings, k)
        of_w[:], of_product[:] = price[k, :n_bus] * shunt.real + price[k, n_bus:] * shunt.imag, 0.0
        for b in range(n_branch):
            for end in range(2 * on[b]):
                i, j, at = pairs.branch_ends[end, b], pairs.branch_ends[1 - end, b], end * n_branch + b
                weight, dual = complex(price[k, i], -price[k, n_bus + i]), rating_dual[k, at]
                if dual > 0 and np.isfinite(rating[at]):
                    # |S| is at least its part along any direction, and √w at most its tangent.
                    dual /= vm[k, i] if limits_current[b] else 1.0  # from the limit on |S| / |V|
                    power = complex(flow[k, at], -flow[k, 2 * n_branch + at])
                    weight += power * (dual / (np.sqrt(power.real**2 + power.imag**2) + 1e-300))
                    total[k] -= dual * rating[at] * (0.5 * vm[k, i] if limits_current[b] else 1.0)
                    of_w[i] -= limits_current[b] * dual * rating[at] * 0.5 / vm[k, i]
                of_w[i] += (weight * pairs.own[end, b]).real
                mutual = weight * pairs.mutual[end, b]
                of_product[pairs.of_branch[b]] += mutual if i < j else mutual.conjugate()
        for c in range(len(cuts.pair)):
            dual, p = max(cut_dual[k, c], 0.0), cuts.pair[c]
            total[k] += dual * cuts.least[c]
            of_product[p] -= dual * complex(cuts.of_c[c], -cuts.of_s[c])
            of_w[pairs.ends[0, p]] -= dual * cuts.of_from[c]
            of_w[pairs.ends[1, p]] -= dual * cuts.of_to[c]
        for p in range(len(of_product)):
            # |c + js| is at most √(w_from·w_to), and that is at most its tangent.
            i, j, half = (
                pairs.ends[0, p],
                pairs.ends[1, p],
                0.5 * np.sqrt(of_product[p].real ** 2 + of_product[p].imag ** 2),
            )
            of_w[i] -= half * vm[k, j] / vm[k, i]
            of_w[j] -= half * vm[k, i] / vm[k, j]
        for i in range(n_bus):
            total[k] += of_w[i] * (pairs.vm_min[i] if of_w[i] > 0 else pairs.vm_max[i]) ** 2
