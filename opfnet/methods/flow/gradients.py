"""Gradients of solved power flows in their demand and their set points, in per unit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.methods.flow.adjoint import FlowAdjoint, slopes_at
from opfnet.methods.flow.layout import CONVERGED, Grid, Inputs, Outputs
from opfnet.methods.flow.roles import UNLIMITED
from opfnet.methods.flow.solver import Task


class Weights(NamedTuple):
    """Of the sum whose gradient is sought."""

    va: Array  #: (n, n_bus)
    vm: Array
    quantities: Array  #: (n, n_quantity) as in `Outputs`
    flow: Array | None  #: (n, 4 n_branch)


class Gradients(NamedTuple):
    load: Array  #: (n, 2 n_bus)
    value: Array  #: (n, n_quantity)
    vm: Array  #: (n, n_bus) of the voltage at which a bus is held


class Linearised:
    """Some power flows, with each unit in the regime that it ended in. `given` are the set points of `task`.

    A group of units answers for an angle or a magnitude. What it adds to its set points is an unknown in place of that.
    """

    def __init__(self, case: Case, batch: Batch, task: Task, given: Array, found: Outputs) -> None:
        self.adjoint, self.batch, self.found, self.roles = case.built(FlowAdjoint), batch, found, task.roles
        self.supply = self.adjoint.network.injections.supply[:, : given.shape[1]]
        grid, roles, n, n_bus = self.adjoint.grid, task.roles, batch.n, case.n_bus
        self.is_solved = (found.outcome == CONVERGED)[:, None]
        self.keeps, part = _responses(task, given, found)
        # The members of all groups: their scenario, their quantity, and their place in (n, 2, n_node).
        self.is_member = is_member = (part != 0) & self.is_solved
        row, member, bus, part = (
            np.broadcast_to(values, part.shape)[is_member]
            for values in (np.arange(n)[:, None], np.arange(part.shape[1]), roles.group, part)
        )
        self.row, self.member, self.is_active = row, member, (grid.quantities["is_active"] > 0)[member]
        self.controller = _controllers(grid)
        is_remote, n_node = ~self.is_active & (self.controller[bus] >= 0), len(grid.nodes)
        self.at = 2 * n_node * row + np.where(is_remote, self.controller[bus], bus + n_node * ~self.is_active)
        self.part = part / np.bincount(self.at, np.abs(part))[self.at]

        self.fixed = np.ones((n, 2, n_node), bool)
        self.fixed[:, :, :n_bus] = ((batch.reference < 0) | ~self.is_solved)[:, None]
        self.fixed.ravel()[self.at] = ~is_remote
        self.ties, row, member, bus = (
            np.zeros((n, 2, len(grid.ties))),
            row[is_remote],
            member[is_remote],
            bus[is_remote],
        )
        own, units = grid.nodes["tie"][grid.position[bus]], grid.quantities[member]
        np.add.at(self.ties, (row, 0, np.where(units["bus"] == bus, own, units["tie"])), self.part[is_remote])
        self.ties[row, 1, own] = found.vm[row, bus]
        self.sign = np.where(is_remote, 1.0, -1.0)

    def gradients(self, weights: Weights) -> Gradients:
        """By one adjoint solve. 0 for a flow that did not converge."""
        adjoint, found, batch, (n, n_bus) = self.adjoint, self.found, self.batch, weights.va.shape
        by_va, by_vm = weights.va, weights.vm
        if weights.flow is not None:
            of_flows, state = weights.flow.reshape(n, 2, 2, -1), np.where(self.is_solved, [found.va, found.vm], 1.0)
            of_flows = (of_flows[:, 0] - 1j * of_flows[:, 1]) * batch.branch_on[:, None]
            across, more = adjoint.gradient(of_flows, slopes_at(adjoint.network, *state)[0])
            by_va, by_vm = by_va + adjoint.at_buses(across, -across), by_vm + more
        of_members = self.sign * self.part * weights.quantities[self.is_member]
        sides = np.bincount(self.at, of_members, self.fixed.size).reshape(self.fixed.shape).astype(float, copy=False)
        sides[:, 0, :n_bus] += by_va * ~self.fixed[:, 0, :n_bus]
        sides[:, 1, :n_bus] += by_vm * ~self.fixed[:, 1, :n_bus]
        solved = self._solve(sides, weights.quantities)
        price, is_held = solved[:, :2, :n_bus].reshape(n, -1), self.fixed[:, 1, :n_bus] & (batch.reference >= 0)
        by_target = np.where(is_held & self.is_solved, by_vm - solved[:, 2, :n_bus], 0.0)
        watched = np.flatnonzero(self.controller >= 0)
        by_target[:, watched] = solved[:, 0, self.controller[watched]] * ~self.fixed[:, 0, self.controller[watched]]
        by_value = np.where(self.is_solved, self.keeps * (weights.quantities + price @ self.supply), 0.0)
        return Gradients(-price, by_value, by_target)

    def _solve(self, sides: Array, of_quantities: Array) -> Array:
        """(n, 3, n_node). Where units share an island's imbalance, its prices rise until that is worth nothing."""
        roles, found, (n, _, n_node), n_bus = self.roles, self.found, sides.shape, self.found.va.shape[1]
        shares = (roles.anchor == np.arange(n_bus)) & ~roles.is_swing & self.is_solved
        columns = [sides]
        if shares.any():
            columns.append(np.zeros(sides.shape))
            columns[1][:, 0, :n_bus] = shares
        state = found.va, found.vm, self.batch.branch_on
        solved = self.adjoint.solve(*state, self.fixed, np.stack(columns, axis=1), ties=self.ties)
        if len(columns) == 1:
            return solved[:, 0]
        row, member, at, part = (values[self.is_active] for values in (self.row, self.member, self.at, self.part))
        anchor = np.zeros((n, n_node), int)
        anchor[:, :n_bus] = np.maximum(roles.anchor, 0)
        anchor[:, self.controller[self.controller >= 0]] = anchor[:, :n_bus][:, self.controller >= 0]
        anchor, (prices, arriving) = anchor + 2 * n_node * np.arange(n)[:, None], solved.transpose(1, 0, 2, 3)

        def worth(prices: Array, beside: Array | float) -> Array:
            earned = beside + prices[:, :2, :n_bus].reshape(n, -1) @ self.supply
            return np.bincount(at, part * earned[row, member], sides.size)[anchor]

        # An island that lives on DC lines takes its prices from the other end, so those must be known first.
        fed, island = self.supply.tocsc()[:, member].tocoo(), anchor.ravel()
        is_own = island[row[fed.col] * n_node + fed.row % n_bus] == at[fed.col]
        own = arriving[row[fed.col], fed.row // n_bus, fed.row % n_bus] * fed.data * part[fed.col] * is_own
        carried = np.bincount(at[fed.col], own, sides.size)[anchor]
        for _ in range(1 + len(self.adjoint.case.dc_lines) * (not is_own.all())):
            level = np.divide(worth(prices, of_quantities), carried, out=np.zeros(carried.shape), where=carried != 0)
            prices = prices - level[:, None] * arriving
        return prices


def _controllers(grid: Grid) -> Array:
    """(n_bus,) the node, by its own number, that holds each bus from afar; else -1."""
    buses = grid.nodes[grid.position]
    return np.where(buses["tie"] > 0, grid.nodes["bus"][buses["controller"]].astype(int), -1)


def _responses(task: Task, given: Array, found: Outputs) -> tuple[Array, Array]:
    """Each (n, n_quantity): how a quantity follows its own set point, and its weight in what its group adds."""
    roles, first = task.roles, Inputs._fields.index("turn")
    told = dict(zip(Inputs._fields[first:], task.arrays, strict=False))
    added, is_free = found.quantities - told["value"], found.regime == 0
    holds, room = (roles.group >= 0) & (roles.weight == 0), np.where(added > 0, told["rise"], told["fall"])
    # A unit that takes a share of its room goes the same share of the way from any set point.
    has_room = (room > 1e-12) & (room < UNLIMITED)
    used = np.divide(np.abs(added), room, out=np.zeros(room.shape), where=has_room)
    keeps = np.where(holds, 1 - used, is_free | ~has_room) * (told["value"] == given) * roles.on
    return keeps, np.where(holds, room, roles.weight) * is_free
