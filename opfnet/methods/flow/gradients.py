"""Gradients of solved power flows in their demand and their set points, in per unit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.flow.adjoint import FlowAdjoint, Ties, slopes_at
from opfnet.methods.flow.layout import CONVERGED, Inputs, Outputs
from opfnet.methods.flow.roles import UNLIMITED
from opfnet.methods.flow.solver import Task


class Weights(NamedTuple):
    """Of the sum whose gradient is sought."""

    va: Array  #: (n, n_bus)
    vm: Array
    quantities: Array  #: (n, n_quantity) as in `Outputs`
    flow: Array  #: (n, 4 n_branch)


class Gradients(NamedTuple):
    load: Array  #: (n, 2 n_bus)
    value: Array  #: (n, n_quantity)
    vm: Array  #: (n, n_bus) of the voltage at which a bus is held


def gradients_of(case: Case, batch: Batch, task: Task, given: Array, found: Outputs, weights: Weights) -> Gradients:
    """By one adjoint solve, with each unit in the regime that it ended in. 0 for a flow that did not converge.

    `given` are the set points from which `task` was made.
    """
    network, adjoint, n, n_bus = network_of(case), case.built(FlowAdjoint), batch.n, case.n_bus
    is_solved, supply = (found.outcome == CONVERGED)[:, None], network.injections.supply[:, : given.shape[1]]
    is_live = (batch.reference >= 0) & is_solved
    keeps, part, stands_for = _responses(task, given, found, n_bus)
    state, quantity = np.nonzero(part * is_solved)
    fixed = np.tile(~is_live, 2)
    dead_state, dead = np.nonzero(fixed)
    fixed[state, stands_for[state, quantity]] = True

    slopes, drawn = slopes_at(network, np.where(is_live, found.va, 0), np.where(is_live, found.vm, 1))
    slopes *= batch.branch_on[:, None, None]
    of_flows = weights.flow.reshape(n, 2, 2, -1)
    of_flows = of_flows[:, 0] - 1j * of_flows[:, 1]
    by_angle, by_vm = adjoint.gradient(of_flows, slopes)
    sides = np.hstack([weights.va + adjoint.at_buses(by_angle, -by_angle), weights.vm + by_vm]) * ~fixed

    # A fixed unknown gives way to what its units add, which feeds their balances.
    moved, at = part[state, quantity], stands_for[state, quantity]
    np.add.at(sides, (state, at), -moved * weights.quantities[state, quantity])
    fed = supply.tocsc()[:, quantity].tocoo()
    entries = state[fed.col], at[fed.col], fed.row, moved[fed.col] * fed.data
    ties = Ties(*map(np.concatenate, zip(entries, (dead_state, dead, dead, np.ones(len(dead))), strict=True)))
    price = adjoint.solve(slopes, drawn, fixed.reshape(n, 2, -1), sides[..., None], ties)[..., 0]

    at_bus = price[:, 0] - 1j * price[:, 1]
    by_vm = weights.vm + adjoint.gradient(of_flows - at_bus[:, network.ends], slopes)[1] - (at_bus * drawn).real
    price = price.reshape(n, -1)
    by_value = np.where(is_solved, keeps * (weights.quantities + price @ supply), 0.0)
    return Gradients(-price, by_value, by_vm * (fixed[:, n_bus:] & is_live))


def _responses(task: Task, given: Array, found: Outputs, n_bus: int) -> tuple[Array, Array, Array]:
    """Each (n, n_quantity): how a quantity follows its own set point, its part in what its group adds, and the
    unknown that the group holds for that."""
    roles, first = task.roles, Inputs._fields.index("turn")
    told = dict(zip(Inputs._fields[first:], task.arrays, strict=False))
    added, is_free = found.quantities - told["value"], found.regime == 0
    balances, holds = roles.weight != 0, (roles.group >= 0) & (roles.weight == 0)
    room = np.where(added > 0, told["rise"], told["fall"])
    # A unit that takes a share of its room goes the same share of the way from any set point.
    has_room = (room > 1e-12) & (room < UNLIMITED)
    used = np.divide(np.abs(added), room, out=np.zeros(room.shape), where=has_room)
    keeps = np.where(holds, 1 - used, is_free | ~has_room) * (told["value"] == given) * roles.on
    part = np.where(balances, roles.weight, np.where(holds, room, 0)) * is_free
    stands_for = np.broadcast_to(np.maximum(roles.group, 0) + n_bus * holds, part.shape)
    total = np.zeros((len(part), 2 * n_bus))
    np.add.at(total, (np.arange(len(part))[:, None], stands_for), np.abs(part))
    return keeps, part / np.maximum(np.take_along_axis(total, stands_for, axis=1), 1e-300), stands_for
