"""The adjoint of the power flow: how a quantity of a solved state grows with the power injected at each bus."""

from __future__ import annotations

import sys

import numpy as np
from scipy import sparse

from opfnet.grid.answers import Point
from opfnet.grid.case import Case
from opfnet.grid.network import Network, network_of
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.methods.flow.analysis import build_grid
from opfnet.methods.flow.solver import switched_by, workspace
from opfnet.methods.flow.transposed import States, Switched, solve_transposed


class FlowAdjoint:
    """For one case. Arrays with an axis of two kinds hold the angle and P, and then the magnitude and Q."""

    def __init__(self, case: Case) -> None:
        self.case, self.grid, self.network = case, case.built(build_grid), network_of(case)
        ones, columns, shape = np.ones(case.n_branch), np.arange(case.n_branch), (case.n_bus, case.n_branch)
        self.at_end = [sparse.csr_array((ones, (end, columns)), shape) for end in self.network.ends]

    def gradient(self, weight: Array, slopes: Array) -> tuple[Array, Array]:
        """Of Re(weight·power) over all ends: in the angle across each branch, and in each bus's magnitude."""
        terms = (weight[:, None, 0] * slopes[:, :, 0]).real + (weight[:, None, 1] * slopes[:, :, 1]).real
        return terms[:, 0], self.at_buses(terms[:, 1], terms[:, 2])

    def at_buses(self, at_from: Array, at_to: Array) -> Array:
        return (self.at_end[0] @ at_from.T + self.at_end[1] @ at_to.T).T

    def solve(
        self, va: Array, vm: Array, branch_on: Array, fixed: Array, sides: Array,
        setting: Array | None = None, ties: Array | None = None,
    ) -> Array:  # fmt: skip
        """The prices of the balances that explain the gradients in `sides` (n, k, 2, n_bus).

        For an unknown that is `fixed` (n, 2, n_bus), `sides` has the price of its own balance. The result has a third
        kind: the gradient of the priced balances in each magnitude. With `ties`, as in `States`, the remote
        controllers follow the buses in `fixed`, `sides` and the result.
        """
        (n, k, _, given), n_node, width = sides.shape, len(self.grid.nodes), lanes_for(sys.maxsize)

        def for_nodes(values: Array, of_controllers: float) -> Array:
            more = np.full((*values.shape[:-1], n_node - values.shape[-1]), of_controllers, values.dtype)
            return np.require(np.concatenate([values, more], axis=-1) if more.size else values, None, ["C", "W"])

        nominal = self.network.controls.nominal[None]
        setting = nominal if setting is None else np.where(np.isnan(setting), nominal, setting)
        switched = Switched(*(np.array(each, order="C") for each in (branch_on, *switched_by(self.case, setting))))
        is_known = (vm > 0) & np.isfinite(va) & np.isfinite(vm)
        states = States(
            for_nodes(np.where(is_known, va, 0.0), 0.0), for_nodes(np.where(is_known, vm, 1.0), 1.0), switched,
            for_nodes(fixed, True), np.zeros((n, 2, len(self.grid.ties))) if ties is None else ties,
        )  # fmt: skip
        found = np.empty((n, k, 3, n_node))
        with workspace(self.case, width) as plain, workspace(self.case, width) as work:
            solve_transposed(self.grid, plain, work, states, for_nodes(sides, 0.0), found)
        return found[..., :given]

    def arriving(self, point: Point, branch_on: Array, reference: Array, holds: Array) -> Array:
        """(n, n_bus) the MW that its island's `reference` gives for one more at a bus, with some voltages held."""
        dead, is_reference = reference < 0, reference == np.arange(self.network.n_bus)
        fixed = np.stack([dead | is_reference, dead | holds], axis=1)
        sides = np.stack([is_reference, np.zeros(dead.shape)], axis=1)[:, None]
        return self.solve(point.va, point.vm, branch_on, fixed, sides, point.setting)[:, 0, 0]


def slopes_at(network: Network, va: Array, vm: Array) -> tuple[Array, Array]:
    """The derivatives of each end's power, (n, 3, 2, n_branch), in the angle across the branch and in the magnitudes at
    its from and to bus; and those of what each bus draws, (n, n_bus), in its magnitude."""
    va, vm = np.nan_to_num(va), np.where(vm > 0, vm, 1.0)
    voltage, size = (vm * np.exp(1j * va))[:, network.ends], vm[:, network.ends]
    far = network.mutual * voltage * voltage[:, ::-1].conj()
    slopes = np.stack([far * [[1j], [-1j]], far / size[:, :1], far / size[:, 1:]], axis=1)
    for end in range(2):
        slopes[:, 1 + end, end] += 2 * network.own[end] * size[:, end]
    return slopes, 2 * network.shunt * vm + network.current
