"""The network equations as sparse linear maps of the lifted vector (w, c, s).

w = |V|² for each bus, and c + js = V_from·conj(V_to) for each connected pair of buses. Every model states

    balance @ (w, c, s) + load = supply @ injection

and differs from the others only in how (w, c, s) follow from voltages.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from opfnet.grid.network import Network
from opfnet.grid.tables import Array


@dataclass(frozen=True, eq=False)
class Equations:
    """Parallel and reversed branches share a pair, which runs from the lower bus row to the higher."""

    pair_from: Array  #: (n_pair,) bus
    pair_to: Array
    angle_min: Array  #: (n_pair,) the tightest limits of its branches on va_from - va_to; may be infinite
    angle_max: Array
    pair: Array  #: (n_branch,) the pair of each branch; -1 for one that is off
    sign: Array  #: (n_branch,) 1 if the branch runs as its pair does, else -1
    flow: sparse.csr_array  #: (4 n_branch, n_bus + 2 n_pair) gives p_from, p_to, q_from, q_to; 0 if off
    incidence: sparse.csr_array  #: (2 n_bus, 4 n_branch) adds flows up into the P and then the Q balances
    shunt: sparse.csr_array  #: (2 n_bus, n_bus + 2 n_pair) what shunts draw
    balance: sparse.csr_array  #: (2 n_bus, n_bus + 2 n_pair) incidence @ flow + shunt

    @property
    def n_pair(self) -> int:
        return len(self.pair_from)

    def lift(self, voltage: Array) -> Array:
        """(..., n_bus + 2 n_pair) from complex voltages (..., n_bus)."""
        product = voltage[..., self.pair_from] * voltage[..., self.pair_to].conj()
        return np.concatenate([np.abs(voltage) ** 2, product.real, product.imag], axis=-1)


def build_equations(network: Network, branch_on: Array, bus_on: Array) -> Equations:
    """The equations of one topology, given as masks (n_branch,) and (n_bus,)."""
    n_bus, n_branch = network.n_bus, network.n_branch
    on = np.flatnonzero(branch_on)
    ends = network.ends[:, on]
    keys, pair_of = np.unique(ends.min(axis=0) * n_bus + ends.max(axis=0), return_inverse=True)
    n_pair = len(keys)
    pair = np.full(n_branch, -1)
    pair[on] = pair_of
    sign = np.where(network.ends[0] < network.ends[1], 1, -1)
    angle_min, angle_max = np.full(n_pair, -np.inf), np.full(n_pair, np.inf)
    np.maximum.at(angle_min, pair_of, np.where(sign > 0, network.angle_min, -network.angle_max)[on])
    np.minimum.at(angle_max, pair_of, np.where(sign > 0, network.angle_max, -network.angle_min)[on])

    mutual, turn = network.mutual[:, on], np.outer([1j, -1j], sign[on])
    values = np.stack([network.own[:, on], mutual, turn * mutual])
    rows = np.broadcast_to(np.stack([on, n_branch + on]), values.shape)
    columns = np.stack(np.broadcast_arrays(ends, n_bus + pair_of, n_bus + n_pair + pair_of))
    width = n_bus + 2 * n_pair
    flow = _real_above_imaginary(values, rows, columns, (2 * n_branch, width))
    shunt = _real_above_imaginary(network.shunt * bus_on, np.arange(n_bus), np.arange(n_bus), (n_bus, width))
    fed = np.r_[network.ends.ravel(), n_bus + network.ends.ravel()]
    incidence = sparse.csr_array((np.ones(len(fed)), (fed, np.arange(len(fed)))), shape=(2 * n_bus, len(fed)))
    balance = sparse.csr_array(incidence @ flow + shunt)
    return Equations(keys // n_bus, keys % n_bus, angle_min, angle_max, pair, sign, flow, incidence, shunt, balance)


def admittance_matrix(network: Network, branch_on: Array) -> sparse.csr_array:
    """Ybus (n_bus, n_bus): the currents that leave the buses are Ybus @ V."""
    ends, buses = network.ends[:, branch_on], np.arange(network.n_bus)
    values = np.r_[network.own[:, branch_on].ravel(), network.mutual[:, branch_on].ravel(), network.shunt]
    rows, columns = np.r_[ends.ravel(), ends.ravel(), buses], np.r_[ends.ravel(), ends[::-1].ravel(), buses]
    return sparse.csr_array((values.conj(), (rows, columns)), shape=(len(buses), len(buses)))


def _real_above_imaginary(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    matrix = sparse.csr_array((values.ravel(), (rows.ravel(), columns.ravel())), shape=shape)
    stacked = sparse.csr_array(sparse.vstack([matrix.real, matrix.imag]))
    stacked.eliminate_zeros()
    return stacked
