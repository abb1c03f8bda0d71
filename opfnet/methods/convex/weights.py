"""The base point of QCAC and of the tangent model, and their penalties, for the kernel and for CVXPY alike."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.methods.convex.costs import price_levels
from opfnet.methods.convex.pairs import Pairs, admittances, fit_angles, pairs_of, row
from opfnet.support.compiling import cached

# Weights in price levels. Those of drops are for each p.u. of a pair's admittance.
DROP_WEIGHT = 0.1
UNPRICED_DROP_WEIGHT = 0.7  #: where the base point has no prices to say which pairs need more
MARGIN = 4.0  #: a pair that gains from a loose cone pays this many times its predicted gain
EXCESS_WEIGHT = 2.5  #: of the square of the power in a drop, over the mean demand of a bus
RISE_WEIGHT = 0.1  #: of (u - 1)², times that demand
LEAST_DEMAND = 1e-3  #: p.u.


class Penalty(NamedTuple):
    """Factors on the default weights of an approximation."""

    factor: float = 1.0  #: on all of them
    damping: float | Array = 1.0  #: a further one, or one for each scenario, on those that only keep the step short


DEFAULT_PENALTY = Penalty()


class Base(NamedTuple):
    """A row for each scenario. Weights are in price levels."""

    level: Array  #: (n,) $/h for each p.u.
    va: Array  #: (n, n_bus) at the references of the scenario
    vm: Array  #: (n, n_bus) within its limits
    c: Array  #: (n, n_pair) V_from·conj(V_to)
    s: Array
    admittance: Array  #: (n, n_pair) 0 for a pair that is open
    drop_weight: Array  #: (n, n_pair)
    drop_price: Array  #: (n, n_pair) the slope of the Lagrangian in the drop, without the penalty; 0 without prices
    excess_weight: Array  #: (n,)
    rise_weight: Array  #: (n,)

    @classmethod
    def empty(cls, pairs: Pairs, level: Array) -> Base:
        by_bus = (np.empty((len(level), len(pairs.vm_min))) for _ in range(2))
        by_pair = (np.empty((len(level), pairs.ends.shape[1])) for _ in range(5))
        return cls(level, *by_bus, *by_pair, np.empty(len(level)), np.empty(len(level)))  # type: ignore[call-arg]


def is_priced(point: Point, batch: Batch) -> Array:
    """(n,) whether `point` has a price at every live bus."""
    unknown = np.isnan(point.price)
    known = ~(unknown & np.tile(batch.reference >= 0, 2)).any(axis=1) if unknown.any() else True
    return np.broadcast_to(known, batch.n)


def base_of(case: Case, batch: Batch, point: Point, has_drop: bool, penalty: Penalty) -> Base:
    """`point` has one row or a row for each scenario. Without `has_drop` the weights are the tangent model's."""
    pairs = pairs_of(case)
    base = Base.empty(pairs, price_levels(case, batch))
    given = (np.require(values, float, ["C", "W"]) for values in (point.va, point.vm, point.price, point.rating_dual))
    va, *others = given
    scenarios = batch.load, batch.branch_on, batch.reference, np.array(is_priced(point, batch))
    factors = float(penalty.factor), np.full(batch.n, penalty.damping, float), has_drop
    if _fill(pairs, (va, *others), scenarios, factors, base) > np.pi:  # the angles were wrapped
        across = np.angle(np.exp(1j * (base.va[:, pairs.ends[0]] - base.va[:, pairs.ends[1]])))
        wrapped = (np.abs(base.va[:, pairs.ends[0]] - base.va[:, pairs.ends[1]]) * (base.admittance > 0)).max(
            axis=1
        ) > np.pi
        va = np.where(wrapped[:, None], fit_angles(case, batch, across), base.va)
        _fill(pairs, (va, *others), scenarios, factors, base)
    return base


@cached
def _fill(pairs: Pairs, point: tuple, scenarios: tuple, factors: tuple, base: Base) -> float:
    """Return the widest angle across a pair."""
    loads, branches_on, references, priced = scenarios
    factor, dampings, has_drop = factors
    n_bus, widest = base.va.shape[1], 0.0
    voltage = np.empty(n_bus, np.complex128)
    for k in range(len(loads)):
        on, va, vm = row(branches_on, k), row(point[0], k), row(point[1], k)
        price, rating_dual = row(point[2], k), row(point[3], k)
        demand = _place(pairs, va, vm, row(references, k), loads[k], base, k, voltage)
        admittance, drop_price = base.admittance[k], base.drop_price[k]
        admittance[:], drop_price[:] = admittances(pairs, on), 0.0
        if priced[k]:
            _price_drops(pairs, on, voltage, price, rating_dual, 1 / base.level[k], drop_price)
        for p in range(len(admittance)):
            i, j = pairs.ends[0, p], pairs.ends[1, p]
            product = voltage[i] * voltage[j].conjugate()
            base.c[k, p], base.s[k, p], weight = product.real, product.imag, 0.0
            if admittance[p] > 0:
                widest = max(widest, abs(base.va[k, i] - base.va[k, j]))
                # A drop draws reactive power, whose price is the least certain part of a prediction.
                reactive = 0.5 * (abs(price[n_bus + i]) + abs(price[n_bus + j])) / base.level[k]
                weight = dampings[k] * (DROP_WEIGHT + reactive if priced[k] else UNPRICED_DROP_WEIGHT) * admittance[p]
                # A drop that costs money is kept on its cone by the model's own losses, and one that pays must be
                # outweighed. The tangent model has no losses of second order, so its penalty stands for them.
                weight += MARGIN * max(-drop_price[p], 0.0) if has_drop else max(drop_price[p], 0.0)
            base.drop_weight[k, p] = factor * weight
        base.excess_weight[k] = factor * EXCESS_WEIGHT / demand
        base.rise_weight[k] = factor * dampings[k] * RISE_WEIGHT * demand
    return widest


@cached
def _place(
    pairs: Pairs, va: Array, vm: Array, reference: Array, load: Array, base: Base, k: int, voltage: Array
) -> float:
    """Turn each island to its reference and bring the magnitudes within limits. Return the mean demand of a bus."""
    n_bus, total, n_live = len(va), 0.0, 0
    for i in range(n_bus):
        origin = reference[i] if reference[i] >= 0 else i
        angle = pairs.va_reference[origin] + (_or(va[i], 0.0) - _or(va[origin], 0.0))
        size = min(max(_or(vm[i], 1.0), pairs.vm_min[i], 0.1), pairs.vm_max[i])
        base.va[k, i], base.vm[k, i], voltage[i] = angle, size, complex(size * np.cos(angle), size * np.sin(angle))
        if reference[i] >= 0:
            total, n_live = total + np.sqrt(load[i] ** 2 + load[n_bus + i] ** 2), n_live + 1
    return max(total / max(n_live, 1), LEAST_DEMAND)


@cached
def _or(value: float, default: float) -> float:
    return value if value == value else default


@cached
def _price_drops(
    pairs: Pairs, on: Array, voltage: Array, price: Array, rating_dual: Array, per_level: float, slope: Array
) -> None:
    """A drop lowers Re z, and with it each end's mutual term, by half as much."""
    n_bus, n_branch = len(voltage), len(on)
    for b in range(n_branch):
        for end in range(2 * on[b]):
            i, j = pairs.branch_ends[end, b], pairs.branch_ends[1 - end, b]
            far = pairs.mutual[end, b] * voltage[i] * voltage[j].conjugate()
            weight, dual = complex(price[i], -price[n_bus + i]), rating_dual[end * n_branch + b]
            if dual > 0:
                power = pairs.own[end, b] * (voltage[i].real ** 2 + voltage[i].imag ** 2) + far
                weight += power.conjugate() * (dual / max(np.sqrt(power.real**2 + power.imag**2), 1e-9))
            slope[pairs.of_branch[b]] -= 0.5 * per_level * (weight * far).real
