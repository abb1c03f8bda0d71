"""The adjoint of the power flow: how a quantity of a solved state grows with the power injected at each bus."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from opfnet.grid.answers import Point
from opfnet.grid.case import Case
from opfnet.grid.network import Network, network_of, sum_columns
from opfnet.grid.tables import Array
from opfnet.kernel.ordering import order


class Ties(NamedTuple):
    """The equations of fixed unknowns, as entries. Unknowns and balances are numbered kind·n_bus + bus."""

    state: Array
    unknown: Array
    balance: Array
    weight: Array


class FlowAdjoint:
    """For one case. Arrays with an axis of two kinds hold the angle and P, and then the magnitude and Q."""

    def __init__(self, case: Case) -> None:
        self.network = network = network_of(case)
        n_bus = case.n_bus
        position = order(network.ends, n_bus).position
        self.place = 2 * position + np.arange(2)[:, None]  #: (2, n_bus)
        self.pattern = _pattern(network.ends, self.place)
        ones, columns = np.ones(network.n_branch), np.arange(network.n_branch)
        self.at_end = [sparse.csr_array((ones, (end, columns)), (n_bus, network.n_branch)) for end in network.ends]

    def gradient(self, weight: Array, slopes: Array) -> tuple[Array, Array]:
        """Of Re(weight·power) over all ends: in the angle across each branch, and in each bus's magnitude."""
        terms = (weight[:, None, 0] * slopes[:, :, 0]).real + (weight[:, None, 1] * slopes[:, :, 1]).real
        return terms[:, 0], self.at_buses(terms[:, 1], terms[:, 2])

    def at_buses(self, at_from: Array, at_to: Array) -> Array:
        return (self.at_end[0] @ at_from.T + self.at_end[1] @ at_to.T).T

    def solve(self, slopes: Array, drawn: Array, fixed: Array, sides: Array, ties: Ties | None = None) -> Array:
        """(n, 2, n_bus, k) the prices of the balances that explain the gradients in `sides`, of the same shape.

        For an unknown that is `fixed` (n, 2, n_bus), `sides` has the price of its own balance, or the sum in `ties`.
        """
        place, n = self.place.ravel(), len(fixed)
        matrix = self._transposed_jacobian(slopes, drawn, fixed, ties is None)
        if ties is not None:
            at = (ties.state * len(place) + place[each] for each in (ties.unknown, ties.balance))
            matrix = matrix + sparse.csc_array((ties.weight, tuple(at)), matrix.shape)
        # All states are solved as one matrix.
        factors = splu(matrix, "NATURAL", diag_pivot_thresh=1e-3, relax=1, panel_size=1)
        ordered = sides.reshape(n, len(place), -1)[:, np.argsort(place)]
        return factors.solve(ordered.reshape(matrix.shape[0], -1)).reshape(ordered.shape)[:, self.place]

    def arriving(self, point: Point, branch_on: Array, reference: Array, holds: Array) -> Array:
        """(n, n_bus) the MW that its island's `reference` gives for one more at a bus, while some hold their voltage."""
        dead, is_reference = reference < 0, reference == np.arange(self.network.n_bus)
        setting = np.where(np.isnan(point.setting), self.network.controls.nominal, point.setting)
        slopes, drawn = slopes_at(self.network, point.va, point.vm, setting)
        fixed = np.stack([dead | is_reference, dead | holds], axis=1)
        sides = np.stack([is_reference, np.zeros(dead.shape)], axis=1)[..., None]
        return self.solve(slopes * branch_on[:, None, None], drawn, fixed, sides)[:, 0, :, 0]

    def _transposed_jacobian(self, slopes: Array, drawn: Array, fixed: Array, is_own: bool) -> sparse.csc_array:
        """The row of an unknown that is `fixed` is that of the identity if it `is_own`, and else empty."""
        n_state, size, (summing, rows, starts, diagonal) = len(fixed), self.place.size, self.pattern
        values = np.hstack([part.reshape(n_state, -1) for part in (slopes[:, 0], -slopes[:, 0], slopes[:, 1:], drawn)])
        fixed = fixed.reshape(n_state, -1)[:, np.argsort(self.place.ravel())]
        entries = (summing @ np.hstack([values.real, values.imag]).T).T * ~fixed[:, rows]
        # The trace keeps a state at the very nose of its curve from being singular.
        entries[:, diagonal] += fixed * is_own + 1e-10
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


def slopes_at(network: Network, va: Array, vm: Array, setting: Array | None = None) -> tuple[Array, Array]:
    """The derivatives of each end's power, (n, 3, 2, n_branch), in the angle across the branch and in the magnitudes at
    its from and to bus; and those of what each bus draws, (n, n_bus), in its magnitude."""
    va, vm = np.nan_to_num(va), np.where(vm > 0, vm, 1.0)
    voltage, size = (vm * np.exp(1j * va))[:, network.ends], vm[:, network.ends]
    own, shunt, controls = network.own * size, network.shunt, network.controls
    if setting is not None:
        (taps, shifts, positions), nominal = map(controls.split, (setting, controls.nominal))
        voltage[:, 0, controls.branch] *= nominal[0] / taps * np.exp(-1j * (shifts - nominal[1]))
        own[:, 0, controls.branch] *= (nominal[0] / taps) ** 2
        shunt = shunt - 1j * sum_columns((positions - nominal[2]) * controls.per_step, controls.bank_bus, network.n_bus)
    far = network.mutual * voltage * voltage[:, ::-1].conj()
    slopes = np.stack([far * [[1j], [-1j]], far / size[:, :1], far / size[:, 1:]], axis=1)
    for end in range(2):
        slopes[:, 1 + end, end] += 2 * own[:, end]
    return slopes, 2 * shunt * vm + network.current
