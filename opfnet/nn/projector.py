"""The projection onto voltages at which no current enters the grid at a bus with neither load nor generator."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.equations import admittance_matrix
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.kernel.lanes import cos_sin
from opfnet.support.compiling import cached


def injecting(case: Case, batch: Batch) -> Array:
    """(n, n_bus) whether a bus has demand or a running unit, or is dead and so has no equation."""
    return _void(batch, _causes(case, np.arange(case.n_bus)), False)


def zero_injection_buses(case: Case) -> Array:
    """The rows of the buses at which nothing injects in the case itself."""
    return np.flatnonzero(~injecting(case, make_batch(case))[0])


class Entries(NamedTuple):
    """A sparse matrix. Its indices are unsigned, which spares compiled code the test for negative ones."""

    row: Array
    column: Array
    value: Array

    @classmethod
    def of(cls, matrix: sparse.sparray) -> Entries:
        """Column by column."""
        entries = sparse.csc_array(matrix).tocoo()
        return cls(entries.row.astype(np.uint32), entries.col.astype(np.uint32), entries.data)


class Causes(NamedTuple):
    """What may void the rows of `buses`."""

    buses: Array
    has_current: Array
    units: Entries  #: a row for each of the buses, and a column for each injection
    branches: Entries  #: likewise
    branch_on: Array  #: in the case itself


class Factors(NamedTuple):
    """Y_z with rows of length 1, and Y_z·Y_zᴴ as L·D·Lᴴ, in which a row's number is its `place`."""

    touched: Array  #: the buses that are the columns of `rows`; the projection moves no other
    place: Array
    rows: Entries
    lower: Entries  #: L without its diagonal of ones
    per_pivot: Array


class Projector:
    """The orthogonal projection onto Y_z·v = 0, where Y_z is Ybus's rows of `buses`, in double precision."""

    def __init__(self, case: Case, buses: Array) -> None:
        self.buses, self.causes = buses, _causes(case, buses)
        self.admittance = admittance_matrix(network_of(case), self.causes.branch_on)[buses]  #: Y_z
        lengths, touched = np.sqrt((abs(self.admittance) ** 2).sum(axis=1)), np.unique(self.admittance.indices)
        rows = sparse.csr_array(self.admittance / lengths[:, None])[:, touched]
        # The matrix is positive definite, so its diagonal serves as pivots.
        lu = splu(sparse.csc_array(rows @ rows.conj().T), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        place, lower = lu.perm_r.astype(np.uint32), Entries.of(sparse.tril(lu.L, -1))
        rows = Entries.of(rows[np.argsort(place)])
        self.factors = Factors(touched.astype(np.uint32), place, rows, lower, 1 / lu.U.diagonal().real)

    def void_rows(self, batch: Batch) -> Array:
        """(n, len(buses)) the rows that a scenario voids, by an injection or by switching a branch at the bus."""
        return _void(batch, self.causes, True)

    def project(self, voltage: Array, void: Array | None) -> Array:
        """Complex voltages (n, n_touched), projected without the rows that are `void` in each scenario."""
        void = np.zeros((1, len(self.buses)), bool) if void is None else void
        moved = np.array(voltage, order="C")
        _project_all(self.factors, moved, np.array(np.broadcast_to(void, (len(moved), len(self.buses))), order="C"))
        return moved

    def project_polar(self, va: Array, vm: Array, batch: Batch) -> None:
        """Project the voltages of `batch` in place. An angle stays in its turn of the circle."""
        _project_polar(self.factors, va, vm, self.void_rows(batch))


def _causes(case: Case, buses: Array) -> Causes:
    network, n_bus = network_of(case), case.n_bus
    supply, branch = abs(sparse.csr_array(network.injections.supply)), np.tile(np.arange(network.n_branch), 2)
    touches = sparse.csr_array((np.ones(len(branch)), (network.ends.ravel(), branch)), (n_bus, network.n_branch))
    units, branches = Entries.of(supply[buses] + supply[n_bus + buses]), Entries.of(touches[buses])
    on = make_batch(case).branch_on[0].copy()
    return Causes(buses.astype(np.int64), network.current[buses] != 0, units, branches, on)


@cached
def _void(batch: Batch, causes: Causes, by_switching: bool) -> Array:
    buses, units, branches = causes.buses, causes.units, causes.branches
    void, n_bus = np.empty((len(batch.load), len(buses)), np.bool_), batch.reference.shape[1]
    for k in range(len(void)):
        load, reference = batch.load[k], batch.reference[min(k, len(batch.reference) - 1)]
        lower, upper = batch.lower[min(k, len(batch.lower) - 1)], batch.upper[min(k, len(batch.upper) - 1)]
        on = batch.branch_on[min(k, len(batch.branch_on) - 1)]
        for z, i in enumerate(buses):
            void[k, z] = load[i] != 0 or load[n_bus + i] != 0 or reference[i] < 0 or causes.has_current[z]
        for at, j in enumerate(units.column):
            void[k, units.row[at]] |= lower[j] != 0 or upper[j] != 0
        for at, b in enumerate(branches.column):
            void[k, branches.row[at]] |= by_switching and on[b] != causes.branch_on[b]
    return void


@cached
def _project_all(factors: Factors, voltages: Array, void: Array) -> None:
    for k in range(len(void)):
        _project(factors, voltages[k], void[k])


@cached
def _project_polar(factors: Factors, va: Array, vm: Array, void: Array) -> None:
    touched = factors.touched
    cos, sin, voltage = np.empty(len(touched)), np.empty(len(touched)), np.empty(len(touched), np.complex128)
    for k in range(len(void)):
        for t, i in enumerate(touched):
            cos[t] = va[k, i]
        for t in range(len(touched)):
            cos[t], sin[t] = cos_sin(cos[t])
        for t, i in enumerate(touched):
            voltage[t] = complex(vm[k, i] * cos[t], vm[k, i] * sin[t])
        _project(factors, voltage, void[k])
        for t, i in enumerate(touched):
            turned = voltage[t] * complex(cos[t], -sin[t])
            va[k, i] += _angle(turned)
            vm[k, i] = math.sqrt(turned.real**2 + turned.imag**2)


@cached
def _angle(z: complex) -> float:
    """The projection turns a voltage so little that a series nearly always gives the angle to the last digit."""
    if abs(z.imag) < 0.01 * z.real:
        x = z.imag / z.real
        return x * (1 - x * x * (1 / 3 - x * x * (1 / 5 - x * x / 7)))
    return math.atan2(z.imag, z.real)


@cached
def _project(factors: Factors, voltage: Array, void: Array) -> None:
    """One scenario's voltages at the touched buses, in place. The weight of a void row is held at 0."""
    rows, weights = factors.rows, np.empty(len(void), np.complex128)
    freed, responses = _responses(factors, void)
    for _ in range(2):  # the second pass removes what squaring the condition number left
        weights[:] = 0
        for at in range(len(rows.row)):
            weights[rows.row[at]] += rows.value[at] * voltage[rows.column[at]]
        _solve(factors, weights)
        _cancel(weights, freed, responses)
        for at in range(len(rows.row)):
            voltage[rows.column[at]] -= rows.value[at].conjugate() * weights[rows.row[at]]


@cached
def _responses(factors: Factors, void: Array) -> tuple[Array, Array]:
    """The places of the void rows, and for each the change of the weights that only void equations notice.

    It is 1 at the row's own place, and 0 at those of the void rows before it.
    """
    freed, count = np.empty(len(void), np.uint32), 0
    for z in range(len(void)):
        freed[count] = factors.place[z]
        count += void[z]
    responses = np.zeros((count, len(void)), np.complex128)
    for f in range(count):
        response = responses[f]
        response[freed[f]] = 1
        _solve(factors, response)
        _cancel(response, freed, responses[:f])
        per_own = 1 / response[freed[f]].real
        for z in range(len(response)):
            response[z] *= per_own
    return freed, responses


@cached
def _cancel(weights: Array, freed: Array, responses: Array) -> None:
    for f in range(len(responses)):
        amount = weights[freed[f]]
        for z in range(len(weights)):
            weights[z] -= amount * responses[f, z]


@cached
def _solve(factors: Factors, x: Array) -> None:
    lower = factors.lower
    for at in range(len(lower.row)):
        x[lower.row[at]] -= lower.value[at] * x[lower.column[at]]
    for z in range(len(x)):
        x[z] *= factors.per_pivot[z]
    for at in range(len(lower.row) - 1, -1, -1):
        x[lower.column[at]] -= lower.value[at].conjugate() * x[lower.row[at]]
