"""A limit after an outage, as a linear function of the state before it.

One adjoint solve of the power flow after the outage gives the limited quantity's derivative in every injection. That is
dense. Written in the flows and voltages before the outage, the same derivative is nearly sparse: the limited quantity
itself, what the lost element carried, and terms that fade with the distance from it. docs/security.md derives this.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.tables import Array
from opfnet.methods.flow.adjoint import FlowAdjoint, slopes_at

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


class Adjoint(FlowAdjoint):
    """For one case."""

    def carry_back(self, before: Point, after: After, state: Array, of_flows: Array, vm_weight: Array) -> Array:
        """From weights on the flows and magnitudes of `after[state]`, those on `before` that change alike.

        `state` rises, and `of_flows` is (n, P and Q, 2 ends, n_branch).
        The result has the matrices of Rows side by side.
        """
        network, n = self.network, len(state)
        ends, on = network.ends, after.branch_on[:, None]
        flow_weight = of_flows[:, 0] - 1j * of_flows[:, 1]
        (slopes, drawn), (slopes_before, drawn_before) = (slopes_at(network, s.va, s.vm) for s in (after, before))
        slopes = slopes * on[:, None]

        by_angle, by_vm = self.gradient(flow_weight, slopes[state])
        by_angle = self.at_buses(by_angle, -by_angle)
        price = self._prices(after, state, np.stack([by_angle, by_vm + vm_weight], axis=1))
        at_bus = price[:, 0] - 1j * price[:, 1]

        by_angle, by_vm = self.gradient(at_bus[:, ends] - flow_weight, (slopes_before * on[:, None] - slopes)[state])
        by_vm += (at_bus * (drawn_before - drawn)[state]).real
        # An angle is no variable of a row, so the flow that follows it most closely stands in for it.
        turn = slopes_before[0, 0, 0]
        part = np.where(np.abs(turn.real) >= np.abs(turn.imag), 1, -1j)
        per_flow = by_angle / np.where(turn == 0, 1, (part * turn).real)
        by_vm -= self.at_buses(*(per_flow * (part * slopes_before[0, 1 + end, 0]).real for end in range(2)))

        flow_weight += at_bus[:, ends] * ~on[state]
        forgotten = -(price.reshape(n, 2 * network.n_bus) @ network.injections.supply) * after.forgets[state]
        largest = np.maximum(np.abs(flow_weight).max(axis=(1, 2)), VOLTAGE_MOVE * np.abs(vm_weight).max(axis=1))
        sizes = np.abs(np.hstack([per_flow, VOLTAGE_MOVE * by_vm, forgotten]))
        least = np.maximum(SMALL * largest, np.partition(sizes, -min(TERMS, sizes.shape[1]))[:, -TERMS:][:, 0])
        kept = np.split(sizes >= least[:, None], [network.n_branch, network.n_branch + network.n_bus], axis=1)
        flow_weight[:, 0] += kept[0] * per_flow * part
        of_flows = np.stack([flow_weight.real, -flow_weight.imag], axis=1).reshape(n, 4 * network.n_branch)
        return np.hstack([kept[2] * forgotten, of_flows, (vm_weight + kept[1] * by_vm) * (after.reference[state] >= 0)])

    def _prices(self, after: After, state: Array, gradient: Array) -> Array:
        """(n, 2, n_bus) the growth of each quantity with the P and Q injected at each bus, which the units balance."""
        n_state, n_bus = after.vm.shape
        dead, is_reference = after.reference < 0, after.reference == np.arange(n_bus)
        fixed = np.stack([dead | is_reference, dead | after.holds], axis=1)
        turn = np.arange(len(state)) - np.searchsorted(state, state)
        # The last column is what reaches the reference of each injection.
        sides = np.zeros((n_state, turn.max(initial=0) + 2, 2, n_bus))
        sides[state, turn], sides[:, -1, 0] = gradient * ~fixed[state], is_reference
        solved = self.solve(after.va, after.vm, after.branch_on, fixed, sides)
        price, arriving = solved[state, turn, :2], solved[state, -1, :2]
        island = (np.arange(len(state))[:, None] * n_bus + np.maximum(after.reference[state], 0)).ravel()
        paid, carried = (
            np.bincount(island, (after.share[state] * values[:, 0]).ravel())[island] for values in (price, arriving)
        )
        level = np.divide(paid, carried, out=np.zeros(len(paid)), where=carried != 0)
        return price - level.reshape(-1, 1, n_bus) * arriving
