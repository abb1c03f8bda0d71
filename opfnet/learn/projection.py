"""The fixed last layer: no current enters the grid at a bus with neither load nor generator."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu

from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.equations import admittance_matrix
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.support.compiling import cached

MOST_DENSE = 30_000_000  #: entries of a basis on a GPU; a larger projection is done on the host


def injecting(case: Case, batch: Batch) -> Array:
    """(n, n_bus) whether a bus has demand or a running unit, or is dead and so has no equation."""
    network, running = network_of(case), (batch.lower != 0) | (batch.upper != 0)
    fed = (batch.load != 0) | (running @ abs(network.injections.supply.T) != 0)
    return fed[:, : case.n_bus] | fed[:, case.n_bus :] | (network.current != 0) | (batch.reference < 0)


def zero_injection_buses(case: Case) -> Array:
    """The rows of the buses at which nothing injects in the case itself."""
    return np.flatnonzero(~injecting(case, make_batch(case))[0])


class Projection(torch.nn.Module):
    """The orthogonal projection of complex voltages onto Y_z·v = 0, where Y_z is Ybus's rows of `buses`.

    It keeps Y_z·Y_zᴴ as sparse factors, works in double precision, and has no weights to train.
    """

    def __init__(self, case: Case, buses: Array | None = None) -> None:
        super().__init__()
        self.case, self.buses = case, zero_injection_buses(case) if buses is None else buses
        network, self._branch_on = network_of(case), make_batch(case).branch_on
        self.admittance = admittance_matrix(network, self._branch_on[0])[self.buses]  #: Y_z
        lengths = np.sqrt((abs(self.admittance) ** 2).sum(axis=1))
        self._rows = sparse.csr_array(self.admittance / lengths[:, None])
        self._columns = sparse.csr_array(self._rows.conj().T)
        self._factors = _Factors(self._rows @ self._columns) if len(self.buses) else None
        self._bases: dict[torch.device, torch.Tensor] = {}
        self._touches = sparse.csr_array(
            (np.ones(network.ends.size), (np.tile(np.arange(network.n_branch), 2), network.ends.ravel())),
            shape=(network.n_branch, network.n_bus),
        )[:, self.buses]

    def void_rows(self, batch: Batch) -> Array:
        """(n, len(buses)) the rows that a scenario voids, by an injection or by switching a branch at the bus."""
        return injecting(self.case, batch)[:, self.buses] | ((batch.branch_on != self._branch_on) @ self._touches != 0)

    def forward(self, voltage: torch.Tensor, void: Array | None = None) -> torch.Tensor:
        """Project (n, n_bus) complex voltages, leaving out the rows that are `void` in each scenario."""
        voltage, fits = voltage.to(torch.complex128), len(self.buses) * self.case.n_bus <= MOST_DENSE
        if voltage.is_cuda and fits and (void is None or not void.any()):
            return self.densely(voltage)
        return _Project.apply(voltage, self, void)

    def densely(self, voltage: torch.Tensor) -> torch.Tensor:
        """The projection with no void rows, by an orthonormal basis of Y_z's rows that is kept on the device."""
        if voltage.device not in self._bases:
            with torch.inference_mode(False):
                columns = torch.from_numpy(self._columns.toarray()).to(voltage.device)
                self._bases[voltage.device] = torch.linalg.qr(columns).Q
        basis = self._bases[voltage.device]
        return voltage - voltage @ basis.conj() @ basis.T

    def project(self, voltage: Array, void: Array | None) -> Array:
        if self._factors is None:
            return voltage
        columns = voltage.T
        for _ in range(2):  # the second pass removes what squaring the condition number left
            weights = self._factors.solve(self._rows @ columns)
            for k in [] if void is None else np.flatnonzero(void.any(axis=1)):
                weights[:, k] = self._without(weights[:, k], np.flatnonzero(void[k]))  # type: ignore[index]
            columns = columns - self._columns @ weights
        return np.ascontiguousarray(columns.T)

    def _without(self, weights: Array, rows: Array) -> Array:
        """The weights of the projection that lacks `rows`: theirs are 0, and their own equations go free."""
        assert self._factors is not None
        units = np.zeros((len(weights), len(rows)), complex)
        units[rows, np.arange(len(rows))] = 1
        responses = self._factors.solve(units)
        return weights - responses @ np.linalg.solve(responses[rows], weights[rows])


class _Factors:
    """Sparse LU factors. SuperLU's own solve wakes BLAS threads, which then spin against torch's for the cores."""

    def __init__(self, matrix: sparse.sparray) -> None:
        factors = splu(sparse.csc_array(matrix))
        self.row_order, self.column_order = np.argsort(factors.perm_r), factors.perm_c
        self.triangles = [
            (strict.indptr, strict.indices, strict.data, 1 / whole.diagonal(), order)
            for whole, strict, order in (
                (factors.L, sparse.tril(factors.L, -1, "csc"), np.arange(matrix.shape[0])),
                (factors.U, sparse.triu(factors.U, 1, "csc"), np.arange(matrix.shape[0])[::-1].copy()),
            )
        ]

    def solve(self, columns: Array) -> Array:
        columns = np.ascontiguousarray(columns[self.row_order], complex)
        for triangle in self.triangles:
            _substitute(*triangle, columns)
        return columns[self.column_order]


@cached
def _substitute(start: Array, row: Array, value: Array, per_diagonal: Array, order: Array, columns: Array) -> None:
    for i in order:
        for k in range(columns.shape[1]):
            columns[i, k] *= per_diagonal[i]
        for at in range(start[i], start[i + 1]):
            for k in range(columns.shape[1]):
                columns[row[at], k] -= value[at] * columns[i, k]


class _Project(torch.autograd.Function):
    """An orthogonal projection is its own adjoint, so a gradient is projected as the voltages are."""

    @staticmethod
    def forward(context: Any, voltage: torch.Tensor, layer: Projection, void: Array | None) -> torch.Tensor:
        context.layer, context.void = layer, void
        return torch.from_numpy(layer.project(voltage.numpy(force=True), void)).to(voltage.device)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _Project.apply(gradients[0], context.layer, context.void), None, None
