"""The last word on every answer: its limits and balances, and its optimality conditions.

It shares only the network's coefficients with the solvers, and works in complex arithmetic where they do not.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.network import Network
from opfnet.grid.tables import Array

FEASIBLE = 1e-6  #: p.u. or radians
STATIONARY = 1e-4  #: of the largest price, for each p.u. of admittance at a bus or at least one
COMPLEMENTARY = 1e-5  #: of the cost


class Check(NamedTuple):
    """Each is (n,), and NaN if the values that it depends on are."""

    cost: Array  #: $/h
    violation: Array  #: the worst broken limit or balance, p.u. or radians
    stationarity: Array  #: the largest gradient of the Lagrangian in a voltage, relative as STATIONARY is
    complementarity: Array  #: the sum of duals times the room left in their limits, relative to the cost

    @property
    def feasible(self) -> Array:
        return self.violation <= FEASIBLE

    @property
    def optimal(self) -> Array:
        return self.feasible & (self.stationarity <= STATIONARY) & (self.complementarity <= COMPLEMENTARY)


def check(network: Network, batch: Batch, point: Point, flow: Array | None = None) -> Check:
    """Measure `point` against the AC problem, and write its branch flows to `flow` (n, 4 n_branch) if given."""
    injections = network.injections
    flow = np.empty((batch.n, 4 * network.n_branch)) if flow is None else flow
    measures = np.empty((4, batch.n))
    curves = injections.capability
    _measure(
        (network.shunt, network.current, network.vm_min, network.vm_max, network.va_reference),
        (network.ends, network.own, network.mutual, network.rating, network.limits_current),
        (network.angle_min, network.angle_max),
        (injections.row, injections.second_row, injections.second_share),
        (curves.indptr.astype(np.int64), curves.indices.astype(np.int64), curves.data),
        tuple(map(np.ascontiguousarray, batch)),
        tuple(map(np.ascontiguousarray, point)),
        flow,
        measures,
    )
    return Check(*measures)


compiled = njit(cache=True, nogil=True, error_model="numpy")


@compiled
def _measure(
    buses: tuple, branches: tuple, angles: tuple, feeds: tuple, curves: tuple,
    batch: tuple, point: tuple, flow: Array, measures: Array,
) -> None:  # fmt: skip
    n_bus = len(buses[0])
    voltage, mismatch, gradient = np.empty(n_bus, np.complex128), np.empty(2 * n_bus), np.empty(n_bus, np.complex128)
    stiffness, pull = np.empty(n_bus), np.empty(len(feeds[0]))
    loads, lowers, uppers, costs, curve_limits, branches_on, references, _ = batch
    for k in range(len(loads)):
        va, vm, injection, price = point[0][k], point[1][k], point[2][k], point[3][k]
        on, reference = _row(branches_on, k), _row(references, k)
        state = (voltage, mismatch, gradient, stiffness)
        at_buses = _check_buses(buses, loads[k], reference, va, vm, price, point[4][k], state)
        at_ends = _check_branches(branches, on, vm, price, point[5][k], flow[k], state)
        at_angles = _check_angles(branches[0], angles, on, va, point[6][k], gradient)
        at_curves = _check_curves(curves, _row(curve_limits, k), injection, point[7][k], pull)
        bounds = (_row(lowers, k), _row(uppers, k))
        cost, turnover, at_units = _check_injections(feeds, bounds, _row(costs, k), injection, price, pull, mismatch)
        violation = gap = steepest = 0.0
        for broken, slackness in (at_buses, at_ends, at_angles, at_curves, at_units):
            violation, gap = _worse(violation, broken), gap + slackness
        dearest = 1.0
        for i in range(n_bus):
            if reference[i] >= 0:
                violation = _worse(_worse(violation, abs(mismatch[i])), abs(mismatch[n_bus + i]))
                dearest = max(dearest, abs(price[i]), abs(price[n_bus + i]))
                in_angle = 0.0 if reference[i] == i else abs(gradient[i].imag)
                steepest = _worse(steepest, _worse(in_angle, abs(gradient[i].real)) / stiffness[i])
        measures[0, k], measures[1, k] = cost, violation
        measures[2, k], measures[3, k] = steepest / dearest, gap / max(turnover, 1e-2 * dearest)


@compiled
def _row(values: Array, k: int) -> Array:
    return values[min(k, len(values) - 1)]


@compiled
def _worse(a: float, b: float) -> float:
    """The larger, or NaN if either is."""
    return a if a > b or a != a else b


@compiled
def _check_range(value: float, lower: float, upper: float, dual: float) -> tuple[float, float]:
    """The violation, and the dual times the room on its side. Room counts up to 1, so a missing limit has no dual."""
    room = upper - value if dual > 0 else value - lower
    return _worse(lower - value, value - upper), abs(dual) * min(max(room, 0.0), 1.0)


@compiled
def _check_buses(
    buses: tuple, load: Array, reference: Array, va: Array, vm: Array, price: Array, dual: Array, state: tuple
) -> tuple[float, float]:
    """Start the sums in `state`. A gradient's real part is in log(vm), and its imaginary part in va."""
    shunt, current, vm_min, vm_max, va_reference = buses
    voltage, mismatch, gradient, stiffness = state
    n_bus, violation, gap = len(va), 0.0, 0.0
    for i in range(n_bus):
        if reference[i] < 0:
            continue
        voltage[i] = complex(vm[i] * np.cos(va[i]), vm[i] * np.sin(va[i]))
        drawn, slope = (shunt[i] * vm[i] + current[i]) * vm[i], (2 * shunt[i] * vm[i] + current[i]) * vm[i]
        mismatch[i], mismatch[n_bus + i] = load[i] + drawn.real, load[n_bus + i] + drawn.imag
        gradient[i] = price[i] * slope.real + price[n_bus + i] * slope.imag + dual[i] * vm[i]
        stiffness[i] = 1.0
        broken, slackness = _check_range(vm[i], vm_min[i], vm_max[i], dual[i])
        off_reference = abs(va[i] - va_reference[i]) if reference[i] == i else 0.0
        violation, gap = _worse(_worse(violation, broken), off_reference), gap + slackness
    return violation, gap


@compiled
def _check_branches(
    branches: tuple, on: Array, vm: Array, price: Array, duals: Array, flow: Array, state: tuple
) -> tuple[float, float]:
    ends, own, mutual, rating, limits_current = branches
    voltage, mismatch, gradient, stiffness = state
    n_bus, n_branch, violation, gap = len(vm), len(on), 0.0, 0.0
    for end in range(2):
        for b in range(n_branch):
            at = end * n_branch + b
            if not on[b]:
                flow[at] = flow[2 * n_branch + at] = 0.0
                continue
            i, j = ends[end, b], ends[1 - end, b]
            near, far = own[end, b] * (vm[i] * vm[i]), mutual[end, b] * voltage[i] * voltage[j].conjugate()
            power = near + far
            flow[at], flow[2 * n_branch + at] = power.real, power.imag
            mismatch[i] += power.real
            mismatch[n_bus + i] += power.imag
            size = np.sqrt(power.real**2 + power.imag**2)
            per_volt = 1 / vm[i] if limits_current[b] else 1.0
            broken, slackness = _check_range(size * per_volt, -np.inf, rating[end, b], duals[at])
            violation, gap = _worse(violation, broken), gap + slackness
            # The Lagrangian holds Re(weight·power), from the balance and from the rating.
            weight = complex(price[i], -price[n_bus + i]) + power.conjugate() * (duals[at] * per_volt / (size + 1e-300))
            moved = weight * far
            gradient[i] += (
                moved.conjugate() + 2 * (weight * near).real - limits_current[b] * duals[at] * size * per_volt
            )
            gradient[j] += moved
            stiffness[i] = max(stiffness[i], abs(mutual[end, b].real), abs(mutual[end, b].imag))
    return violation, gap


@compiled
def _check_angles(
    ends: Array, limits: tuple, on: Array, va: Array, dual: Array, gradient: Array
) -> tuple[float, float]:
    violation = gap = 0.0
    for b in range(len(on)):
        if on[b]:
            i, j = ends[0, b], ends[1, b]
            broken, slackness = _check_range(va[i] - va[j], limits[0][b], limits[1][b], dual[b])
            violation, gap = _worse(violation, broken), gap + slackness
            gradient[i] += complex(0.0, dual[b])
            gradient[j] -= complex(0.0, dual[b])
    return violation, gap


@compiled
def _check_curves(curves: tuple, limit: Array, injection: Array, dual: Array, pull: Array) -> tuple[float, float]:
    """Check the capability curves, and leave in `pull` their part of the Lagrangian's gradient."""
    starts, entries, weights = curves
    violation = gap = 0.0
    pull.fill(0.0)
    for line in range(len(limit)):
        value = 0.0
        for at in range(starts[line], starts[line + 1]):
            value += weights[at] * injection[entries[at]]
            pull[entries[at]] += weights[at] * dual[line]
        broken, slackness = _check_range(value, -np.inf, limit[line], dual[line])
        violation, gap = _worse(violation, broken), gap + slackness
    return violation, gap


@compiled
def _check_injections(
    feeds: tuple, bounds: tuple, cost: Array, injection: Array, price: Array, pull: Array, mismatch: Array
) -> tuple[float, float, tuple[float, float]]:
    """The cost, the sum of its terms' sizes, and the check. A bound's dual is whatever the prices leave unexplained."""
    row, second_row, second_share = feeds
    total = turnover = violation = gap = 0.0
    for j in range(len(injection)):
        value = slope = 0.0
        for power in range(cost.shape[1] - 1, -1, -1):
            slope = slope * injection[j] + value
            value = value * injection[j] + cost[j, power]
        total, turnover = total + value, turnover + abs(value)
        mismatch[row[j]] -= injection[j]
        mismatch[second_row[j]] -= second_share[j] * injection[j]
        earned = price[row[j]] + second_share[j] * price[second_row[j]]
        dual = earned - slope - pull[j] if bounds[0][j] < bounds[1][j] else 0.0
        broken, slackness = _check_range(injection[j], bounds[0][j], bounds[1][j], dual)
        violation, gap = _worse(violation, broken), gap + slackness
    return total, turnover, (violation, gap)
