"""Pairs of connected buses under any outages: their admittances, and the bus angles that best fit theirs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.equations import Equations, build_equations
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.kernel.ordering import order
from opfnet.support.compiling import cached


class Pairs(NamedTuple):
    """Every pair that a branch may join, in the order of `Equations`, and the network as compiled code takes it."""

    ends: Array  #: (2, n_pair) the lower bus row, and the higher
    of_branch: Array  #: (n_branch,) -1 for a branch from a bus to itself
    branch_ends: Array  #: (2, n_branch)
    own: Array
    mutual: Array
    size: Array  #: (n_branch,) of the mutual admittance
    vm_min: Array  #: (n_bus,)
    vm_max: Array
    va_reference: Array


def all_equations(case: Case) -> Equations:
    """With every branch closed."""
    network = network_of(case)
    return build_equations(network, network.ends[0] != network.ends[1], np.ones(case.n_bus, bool))


def pairs_of(case: Case) -> Pairs:
    return case.built(_build)


def _build(case: Case) -> Pairs:
    network, equations = network_of(case), case.built(all_equations)
    arrays = (
        np.stack([equations.pair_from, equations.pair_to]), equations.pair, network.ends, network.own, network.mutual,
        np.abs(network.mutual[0]), network.vm_min, network.vm_max, network.va_reference,
    )  # fmt: skip
    return Pairs(*(np.array(values, order="C") for values in arrays))


@cached
def row(values: Array, k: int) -> Array:
    """An array has a row for each scenario, or one for all."""
    return values[min(k, len(values) - 1)]


@cached
def admittances(pairs: Pairs, branch_on: Array) -> Array:
    """(n_pair,) of the branches that are on."""
    total = np.zeros(pairs.ends.shape[1])
    for b in range(len(branch_on)):
        if branch_on[b]:
            total[pairs.of_branch[b]] += pairs.size[b]
    return total


def fit_angles(case: Case, batch: Batch, across: Array) -> Array:
    """(n, n_bus) whose differences are nearest to `across` (n, n_pair), weighted by admittance. Exact if any fit."""
    va = np.empty((len(across), case.n_bus))
    _fit(pairs_of(case), *case.built(_elimination), batch.branch_on, batch.reference, np.ascontiguousarray(across), va)
    return va


def _elimination(case: Case) -> tuple[Array, ...]:
    ends = pairs_of(case).ends
    ordering = order(ends, case.n_bus)
    target = ordering.schedule(np.arange(0)).target
    return ordering.position, ordering.block(*ordering.position[ends]), ordering.start, ordering.row, target


@cached
def _fit(
    pairs: Pairs, position: Array, entry: Array, start: Array, below: Array, target: Array,
    branch_on: Array, references: Array, across: Array, va: Array,
) -> None:  # fmt: skip
    """Solve the weighted Laplacian by the kernel's schedule, with numbers in place of blocks."""
    n_bus = len(position)
    matrix, x = np.empty(len(below)), np.empty(n_bus)
    for k in range(len(va)):
        weight, reference = admittances(pairs, row(branch_on, k)), row(references, k)
        matrix[:], x[:] = 0.0, 0.0
        for p in range(len(weight)):
            if weight[p] > 0:
                i, j = position[pairs.ends[0, p]], position[pairs.ends[1, p]]
                matrix[start[i]] += weight[p]
                matrix[start[j]] += weight[p]
                matrix[entry[p]] -= weight[p]
                x[i] += weight[p] * across[k, p]
                x[j] -= weight[p] * across[k, p]
        for bus in range(n_bus):
            if reference[bus] < 0 or reference[bus] == bus:
                matrix[start[position[bus]]], x[position[bus]] = 1e30, 1e30 * pairs.va_reference[bus]
        _eliminate(start, below, target, matrix, x)
        for bus in range(n_bus):
            va[k, bus] = x[position[bus]]


@cached
def _eliminate(start: Array, below: Array, target: Array, matrix: Array, x: Array) -> None:
    update = 0
    for i in range(len(x)):
        first = start[i]
        for a in range(first + 1, start[i + 1]):
            share = matrix[a] / matrix[first]
            x[below[a]] -= share * x[i]
            for b in range(first + 1, a + 1):
                matrix[target[update]] -= share * matrix[b]
                update += 1
    for i in range(len(x) - 1, -1, -1):
        for a in range(start[i] + 1, start[i + 1]):
            x[i] -= matrix[a] * x[below[a]]
        x[i] /= matrix[start[i]]
