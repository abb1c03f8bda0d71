"""A limit after an outage, as a linear function of the state before it.

One adjoint solve of the power flow after the outage gives the limited quantity's derivative in every injection. That is
dense. Written in the flows and voltages before the outage, the same derivative is nearly sparse: the limited quantity
itself, what the lost element carried, and terms that fade with the distance from it. docs/security.md derives this.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from opfnet.grid.answers import Point
from opfnet.grid.case import Case
from opfnet.grid.network import Network, network_of
from opfnet.grid.tables import Array
from opfnet.kernel.ordering import order

TERMS = 25  #: the most that a cut keeps of those that fade
SMALL = 1e-3  #: of its largest term; any less is left out
VOLTAGE_MOVE = 0.1  #: p.u. by which a voltage moves, for each p.u. by which a flow does


class After(NamedTuple):
    """The states after some outages, a row for each."""

    va: Array  #: (n, n_bus)
    vm: Array
    branch_on: Array  #: (n, n_branch)
    reference: Array  #: (n, n_bus) as in a Batch
    holds: Array  #: (n, n_bus) the bus still has the voltage that it had before
    share: Array  #: (n, n_bus) the weights with which the buses take up more of an imbalance
    forgets: Array  #: (n, n_injection) what it was before no longer matters, as it is lost or has run into a limit


class Adjoint:
    """For one case."""

    def __init__(self, case: Case) -> None:
        self.network = network = network_of(case)
        n_bus = case.n_bus
        position = order(network.ends, n_bus).position
        self.place = 2 * position + np.arange(2)[:, None]  #: (2, n_bus) of angle and P, then of magnitude and Q
        self.pattern = _pattern(network.ends, self.place)
        ones, columns = np.ones(network.n_branch), np.arange(network.n_branch)
        self.at_end = [sparse.csr_array((ones, (end, columns)), (n_bus, network.n_branch)) for end in network.ends]

    def carry_back(self, before: Point, after: After, state: Array, of_flows: Array, vm_weight: Array) -> Array:
        """From weights on the flows and magnitudes of `after[state]`, those on `before` that change alike.

        `state` rises, and `of_flows` is (n, P and Q, 2 ends, n_branch).
        The result has the matrices of Rows side by side.
        """
        network, n = self.network, len(state)
        ends, on = network.ends, after.branch_on[:, None]
        flow_weight = of_flows[:, 0] - 1j * of_flows[:, 1]
        (slopes, drawn), (slopes_before, drawn_before) = (_slopes(network, s.va, s.vm) for s in (after, before))
        slopes = slopes * on[:, None]

        by_angle, by_vm = self._gradient(flow_weight, slopes[state])
        by_angle = self._at_buses(by_angle, -by_angle)
        price = self._prices(after, slopes, drawn, state, np.stack([by_angle, by_vm + vm_weight], axis=1))
        at_bus = price[:, 0] - 1j * price[:, 1]

        by_angle, by_vm = self._gradient(at_bus[:, ends] - flow_weight, (slopes_before * on[:, None] - slopes)[state])
        by_vm += (at_bus * (drawn_before - drawn)[state]).real
        # An angle is no variable of a row, so the flow that follows it most closely stands in for it.
        turn = slopes_before[0, 0, 0]
        part = np.where(np.abs(turn.real) >= np.abs(turn.imag), 1, -1j)
        per_flow = by_angle / np.where(turn == 0, 1, (part * turn).real)
        by_vm -= self._at_buses(*(per_flow * (part * slopes_before[0, 1 + end, 0]).real for end in range(2)))

        flow_weight += at_bus[:, ends] * ~on[state]
        forgotten = -(price.reshape(n, 2 * network.n_bus) @ network.injections.supply) * after.forgets[state]
        largest = np.maximum(np.abs(flow_weight).max(axis=(1, 2)), VOLTAGE_MOVE * np.abs(vm_weight).max(axis=1))
        sizes = np.abs(np.hstack([per_flow, VOLTAGE_MOVE * by_vm, forgotten]))
        least = np.maximum(SMALL * largest, np.partition(sizes, -min(TERMS, sizes.shape[1]))[:, -TERMS:][:, 0])
        kept = np.split(sizes >= least[:, None], [network.n_branch, network.n_branch + network.n_bus], axis=1)
        flow_weight[:, 0] += kept[0] * per_flow * part
        of_flows = np.stack([flow_weight.real, -flow_weight.imag], axis=1).reshape(n, 4 * network.n_branch)
        return np.hstack([kept[2] * forgotten, of_flows, (vm_weight + kept[1] * by_vm) * (after.reference[state] >= 0)])

    def _gradient(self, weight: Array, slopes: Array) -> tuple[Array, Array]:
        """Of Re(weight·power) over all ends: in the angle across each branch, and in each bus's magnitude."""
        terms = (weight[:, None, 0] * slopes[:, :, 0]).real + (weight[:, None, 1] * slopes[:, :, 1]).real
        return terms[:, 0], self._at_buses(terms[:, 1], terms[:, 2])

    def _at_buses(self, at_from: Array, at_to: Array) -> Array:
        return (self.at_end[0] @ at_from.T + self.at_end[1] @ at_to.T).T

    def _prices(self, after: After, slopes: Array, drawn: Array, state: Array, gradient: Array) -> Array:
        """(n, 2, n_bus) the growth of each quantity with the P and Q injected at each bus, which the units balance."""
        n_state, n_bus = after.vm.shape
        dead, is_reference = after.reference < 0, after.reference == np.arange(n_bus)
        fixed = np.stack([dead | is_reference, dead | after.holds], axis=1)
        turn = np.arange(len(state)) - np.searchsorted(state, state)
        # All states are solved as one matrix. The last column is what reaches the reference of each injection.
        sides, at = np.zeros((n_state, 2 * n_bus, turn.max(initial=0) + 2)), (state[:, None, None], self.place)
        sides[*at, turn[:, None, None]] = gradient * ~fixed[state]
        sides[:, self.place[0], -1] = is_reference
        matrix = self._transposed_jacobian(slopes, drawn, fixed)
        factors = splu(matrix, "NATURAL", diag_pivot_thresh=1e-3, relax=1, panel_size=1)
        solved = factors.solve(sides.reshape(matrix.shape[0], -1)).reshape(sides.shape)
        price, arriving = solved[*at, turn[:, None, None]], solved[*at, -1]
        island = (np.arange(len(state))[:, None] * n_bus + np.maximum(after.reference[state], 0)).ravel()
        paid, carried = (
            np.bincount(island, (after.share[state] * values[:, 0]).ravel())[island] for values in (price, arriving)
        )
        level = np.divide(paid, carried, out=np.zeros(len(paid)), where=carried != 0)
        return price - level.reshape(-1, 1, n_bus) * arriving

    def _transposed_jacobian(self, slopes: Array, drawn: Array, fixed: Array) -> sparse.csc_array:
        """The row of an unknown that is `fixed` is that of the identity."""
        n_state, size, (summing, rows, starts, diagonal) = len(fixed), self.place.size, self.pattern
        values = np.hstack([part.reshape(n_state, -1) for part in (slopes[:, 0], -slopes[:, 0], slopes[:, 1:], drawn)])
        fixed = fixed.reshape(n_state, -1)[:, np.argsort(self.place.ravel())]
        entries = (summing @ np.hstack([values.real, values.imag]).T).T * ~fixed[:, rows]
        # The trace keeps a state at the very nose of its curve from being singular.
        entries[:, diagonal] += fixed + 1e-10
        copy = np.arange(n_state, dtype=np.int32)[:, None]
        indices, indptr = (rows + size * copy).ravel(), np.r_[np.int32(0), (starts[1:] + len(rows) * copy).ravel()]
        return sparse.csc_array((entries.ravel(), indices, indptr), (fixed.size, fixed.size))


def _pattern(ends: Array, place: Array) -> tuple[sparse.csr_array, Array, Array, Array]:
    """Of one transposed Jacobian: what sums the slopes into its entries, their rows, where each column starts among
    them, and which are on the diagonal."""
    n_bus, at = place.shape[1], place.ravel()
    unknown = np.r_[np.vstack([ends, n_bus + ends]).repeat(2, axis=0).ravel(), n_bus : 2 * n_bus]
    balance = np.r_[np.tile(ends.ravel(), 4), :n_bus]
    keys = at[np.r_[balance, n_bus + balance]] * len(at) + at[np.r_[unknown, unknown]]
    on_diagonal = np.arange(len(at)) * (len(at) + 1)
    distinct = np.union1d(keys, on_diagonal)
    summed = np.ones(len(keys)), (np.searchsorted(distinct, keys), np.arange(len(keys)))
    columns, rows = np.divmod(distinct, len(at))
    starts = np.searchsorted(columns, np.arange(len(at) + 1)).astype(np.int32)
    summing = sparse.csr_array(summed, (len(distinct), len(keys)))
    return summing, rows.astype(np.int32), starts, np.searchsorted(distinct, on_diagonal)


def _slopes(network: Network, va: Array, vm: Array) -> tuple[Array, Array]:
    """The derivatives of each end's power, (n, 3, 2, n_branch), in the angle across the branch and in the magnitudes at
    its from and to bus; and those of what each bus draws, (n, n_bus), in its magnitude."""
    va, vm = np.nan_to_num(va), np.where(vm > 0, vm, 1.0)
    voltage, size = (vm * np.exp(1j * va))[:, network.ends], vm[:, network.ends]
    far = network.mutual * voltage * voltage[:, ::-1].conj()
    slopes = np.stack([far * [[1j], [-1j]], far / size[:, :1], far / size[:, 1:]], axis=1)
    for end in range(2):
        slopes[:, 1 + end, end] += 2 * network.own[end] * size[:, end]
    return slopes, 2 * network.shunt * vm + network.current
