"""The network's rows in a window: balances with losses, and the limits that solutions have come near."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from opfnet.grid.network import network_of
from opfnet.grid.reserves import HEADROOM
from opfnet.grid.tables import Array
from opfnet.studies.commitment.flows import Flows
from opfnet.studies.commitment.window import Window

NEAR = 0.9  #: of its limit; the next solution may well break it
BROKEN = 1e-3  #: MW
FAINT = 1e-5  #: a smaller weight only makes a row dense


class Linear(NamedTuple):
    """lower <= matrix @ x <= upper, in the variables of the window's MIP."""

    matrix: sparse.csr_array
    lower: Array
    upper: Array


class DcNetwork:
    """The limits are those of the branches, and then the case's rows. One on reactive power is left to the AC check."""

    def __init__(self, window: Window) -> None:
        case, batch, n = window.fleet.case, window.batch, window.n
        network, base, self.window = network_of(case), case.base_mva, window
        topology = np.hstack([np.broadcast_to(v, (n, v.shape[1])) for v in (batch.branch_on, batch.reference)])
        _, first, self.kind = np.unique(topology, axis=0, return_index=True, return_inverse=True)
        self.flows = [Flows(case, batch.row(t).branch_on, batch.row(t).reference) for t in first]
        self.supply = network.injections.supply[: case.n_bus][:, window.entries]
        is_live = np.stack([flows.is_live for flows in self.flows])[self.kind]
        self.demand = base * (batch.load[:, : case.n_bus] + is_live * (network.shunt + network.current).real)
        self.about = np.zeros((n, case.n_branch))  #: the flows at which the losses are linearised
        rows, m = network.rows, case.n_branch
        of_entries = rows.of_injections[:, window.entries]
        self.of_flows = sparse.vstack([sparse.eye_array(m), rows.of_flows[:, :m] - rows.of_flows[:, m : 2 * m]], "csr")
        self.of_outputs = sparse.vstack([sparse.csr_array((m, len(window.entries))), of_entries], "csr")
        reactive = [of_entries[:, ~window.is_active], rows.of_flows[:, 2 * m :], rows.of_vm]
        is_active = abs(sparse.hstack(reactive)).sum(axis=1) == 0
        # The headroom of a unit that is switched depends on its state, so the window has those rows.
        is_active &= ~((rows.table == HEADROOM) & np.isin(rows.element, window.fleet.units))
        rating = base * np.minimum(*np.hsplit(batch.rating, 2))
        susceptance = np.stack([flows.susceptance for flows in self.flows])[self.kind]
        shift = np.radians(case.branches.shift)
        at_angles = (
            np.where(susceptance == 0, 1, susceptance)
            * (np.stack([network.angle_min, network.angle_max]) - shift)[:, None]
        )
        #: (2, n, n_limit) the most that minus each sum may be, and the sum
        self.limits = np.stack([
            np.c_[
                np.where(susceptance == 0, np.inf, np.minimum(rating, (sign * at_angles).max(axis=0))),
                np.broadcast_to(np.where(is_active, sign * base * bound, np.inf), (n, len(rows))),
            ]
            for sign, bound in ((-1, batch.row_lower), (1, batch.row_upper))
        ])  # fmt: skip
        self.watched = np.zeros(self.limits.shape, bool)

    def flow(self, output: Array) -> Array:
        """(n, n_branch) from (n_output, n)."""
        flow = np.empty(self.about.shape)
        for flows, periods in self._topologies():
            drawn = self.demand[periods] + flows.losses(self.about[periods])
            flow[periods] = flows.of((self.supply @ output[:, periods]).T - drawn)
        return flow

    def balances(self) -> Linear:
        """One for each reference bus and period. A flow that leaves `about` changes the losses along their tangent."""
        parts, idle, columns = [], self._idle(), self.window.mip.columns
        for flows, periods in self._topologies():
            k, t = (values.ravel() for values in np.meshgrid(np.arange(len(flows.references)), periods))
            bus, marginal = flows.references[k], flows.bears[k] * 2 * flows.resistance * self.about[t]
            of_flows = -flows.incidence.T[flows.references].toarray()[k] - marginal
            drawn = self.demand[t, bus] + flows.losses(self.about)[t, bus] - (marginal * self.about[t]).sum(axis=1)
            side = drawn - (of_flows * idle[t]).sum(axis=1)
            slacks = (1, columns["shortfall"][k, t]), (-1, columns["surplus"][k, t])
            parts.append(Linear(self._matrix(flows, t, self.supply[bus], of_flows, *slacks), side, side))
        return joined(parts)

    def start_from(self, flow: Array, output: Array) -> None:
        """Linearise the losses at a likely dispatch, and watch the limits that it comes near."""
        self.about = flow
        self.watched |= self._beyond(flow, output, NEAR)
        # Without flows a row is short, and is likely to bind.
        self.watched |= np.isfinite(self.limits) & (np.diff(self.of_flows.indptr) == 0)

    def watch(self, output: Array) -> bool:
        """Whether these outputs break a limit that is not watched. If so, watch all that they come near."""
        flow = self.flow(output)
        if is_broken := (self._beyond(flow, output, 1.0) & ~self.watched).any():
            self.watched |= self._beyond(flow, output, NEAR)
        return bool(is_broken)

    def rows(self, chosen: Array) -> Linear:
        """Of the limits that are `chosen`, in the shape of `watched`."""
        parts, idle, excess = [], self._idle(), self.window.mip.columns["excess"]
        for flows, periods in self._topologies():
            side, t, limit = np.nonzero(chosen[:, periods])
            t, sign = periods[t], 2.0 * side[:, None] - 1
            of_flows = sign * self.of_flows[limit].toarray()
            matrix = self._matrix(flows, t, self.of_outputs[limit] * sign, of_flows, (-1, excess[limit, t]))
            upper = self.limits[side, t, limit] - (of_flows * idle[t]).sum(axis=1)
            parts.append(Linear(matrix, np.full(len(t), -np.inf), upper))
        return joined(parts)

    def _beyond(self, flow: Array, output: Array, share: float) -> Array:
        sums = flow @ self.of_flows.T + (self.of_outputs @ output).T
        limits = np.where(np.isinf(self.limits), np.nan, self.limits)
        return np.stack([-sums, sums]) > limits - (1 - share) * np.abs(limits) + BROKEN

    def _topologies(self) -> Iterator[tuple[Flows, Array]]:
        return ((flows, np.flatnonzero(self.kind == k)) for k, flows in enumerate(self.flows))

    def _idle(self) -> Array:
        return self.flow(np.zeros((self.supply.shape[1], self.window.n)))

    def _matrix(
        self, flows: Flows, t: Array, of_outputs: sparse.sparray, of_flows: Array, *slacks: tuple[int, Array]
    ) -> sparse.csr_array:
        through = flows.weights(of_flows) @ self.supply
        weights = of_outputs.toarray() + through * (np.abs(through) > FAINT)
        weights *= ((self.window.low != 0) | (self.window.high != 0))[:, t].T
        columns = np.column_stack([self.window.mip.columns["output"][:, t].T, *(own for _, own in slacks)])
        weights = np.column_stack([weights, *(np.full(len(t), sign) for sign, _ in slacks)])
        return scattered(weights, columns, len(self.window.mip.cost))


def scattered(weights: Array, columns: Array, width: int) -> sparse.csr_array:
    """Rows from their weights and the columns of those, which have the same shape."""
    row, place = np.nonzero(weights)
    at = row.astype(np.int32), columns[row, place].astype(np.int32)
    return sparse.csr_array((weights[row, place], at), (len(weights), width))


def joined(parts: list[Linear]) -> Linear:
    matrices, lower, upper = zip(*parts, strict=True)
    return Linear(sparse.vstack(matrices, "csr"), np.concatenate(lower), np.concatenate(upper))
