"""The last word on every answer: its limits and balances, and its optimality conditions.

It shares only the network's coefficients with the solvers, and works in complex arithmetic where they do not.
"""

from __future__ import annotations

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.network import Network
from opfnet.grid.tables import Array
from opfnet.support.compiling import cached

FEASIBLE = 1e-6  #: p.u. or radians
STATIONARY = 1e-4  #: of the largest price, for each p.u. of admittance at a bus or at least one
COMPLEMENTARY = 1e-5  #: of the cost
SOFT_REACH = 0.1  #: p.u. by which a soft limit is taken to give way, if its dual is above its penalty


class Check(NamedTuple):
    """Each is (n,), and NaN if the values that it depends on are."""

    cost: Array  #: $/h, with the penalties of soft limits
    violation: Array  #: the worst broken limit or balance, p.u. or radians
    stationarity: Array  #: the largest gradient of the Lagrangian in a voltage, relative as STATIONARY is
    complementarity: Array  #: the sum of duals times the room left in their limits, relative to the cost
    concavity: Array  #: the share of the branches' losses, by their value at the prices, that earns money

    @property
    def feasible(self) -> Array:
        return self.violation <= FEASIBLE

    @property
    def optimal(self) -> Array:
        return self.feasible & (self.stationarity <= STATIONARY) & (self.complementarity <= COMPLEMENTARY)


def check(network: Network, batch: Batch, point: Point, flow: Array | None = None) -> Check:
    """Measure `point` against the AC problem, and write its branch flows to `flow` (n, 4 n_branch) if given."""
    flow = np.empty((batch.n, 4 * network.n_branch)) if flow is None else flow
    measures = np.empty((len(Check._fields), batch.n))
    if network not in _grids:
        _grids[network] = _grid(network)
    batch, point = Batch(*map(np.ascontiguousarray, batch)), Point(*map(np.ascontiguousarray, point))
    _measure(_grids[network], batch, point, flow, measures)
    return Check(*measures)


class CheckedGrid(NamedTuple):
    """A Network as compiled code can take it. A sparse matrix is its rows, columns and values."""

    shunt: Array
    current: Array
    voltage_penalty: Array
    va_reference: Array
    ends: Array
    own: Array
    mutual: Array
    limits_current: Array
    overload_penalty: Array
    angle_min: Array
    angle_max: Array
    supply: tuple[Array, Array, Array]
    of_injections: tuple[Array, Array, Array]
    of_flows: tuple[Array, Array, Array]
    of_vm: tuple[Array, Array, Array]
    controlled: Array
    bank_bus: Array
    per_step: Array
    nominal: Array  #: (n_setting,)


class Sums(NamedTuple):
    """The scratch of one scenario. A gradient's real part is in the logarithm of a magnitude, the other in an angle."""

    voltage: Array  #: (n_bus,) complex
    mismatch: Array  #: (2 n_bus,)
    gradient: Array  #: (n_bus,) complex
    stiffness: Array  #: (n_bus,) the largest admittance
    earned: Array  #: (n_injection,) from the balances and the rows
    row_value: Array  #: (n_row,)
    flow_price: Array  #: (2 n_branch,) complex; what the rows add to the prices of each end's P and Q
    turned: Array  #: (n_branch,) complex; the factor by which a setting changes the voltage behind the from end
    by_turn: Array  #: (n_branch,) complex; the gradient in that voltage


_grids: WeakKeyDictionary[Network, CheckedGrid] = WeakKeyDictionary()


def _grid(network: Network) -> CheckedGrid:
    def entries(matrix: Any) -> tuple[Array, Array, Array]:
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        return rows, matrix.indices.astype(np.int64), matrix.data.astype(float)

    rows, controls = network.rows, network.controls
    return CheckedGrid(
        **{
            name: np.ascontiguousarray(getattr(network, name)) for name in CheckedGrid._fields if hasattr(network, name)
        },
        supply=entries(network.injections.supply),
        of_injections=entries(rows.of_injections),
        of_flows=entries(rows.of_flows),
        of_vm=entries(rows.of_vm),
        controlled=controls.branch,
        bank_bus=controls.bank_bus,
        per_step=controls.per_step,
        nominal=controls.nominal,
    )


@cached
def _measure(grid: CheckedGrid, batch: Batch, point: Point, flow: Array, measures: Array) -> None:
    n_bus, n_branch = len(grid.shunt), len(grid.limits_current)
    sums = Sums(
        np.empty(n_bus, np.complex128), np.empty(2 * n_bus), np.empty(n_bus, np.complex128), np.empty(n_bus),
        np.empty(point.injection.shape[1]), np.empty(point.row_dual.shape[1]),
        np.zeros(2 * n_branch, np.complex128), np.ones(n_branch, np.complex128), np.zeros(n_branch, np.complex128),
    )  # fmt: skip
    for k in range(len(batch.load)):
        va, vm, injection, price = point.va[k], point.vm[k], point.injection[k], point.price[k]
        on, reference = _row(batch.branch_on, k), _row(batch.reference, k)
        _apply_rows_and_settings(grid, point.row_dual[k], point.setting[k], sums)
        ranges = _row(batch.vm_min, k), _row(batch.vm_max, k)
        load, duals = batch.load[k], point.vm_dual[k]
        at_buses, for_buses = _check_buses(grid, load, reference, ranges, va, vm, price, duals, sums)
        rating, duals = _row(batch.rating, k), point.rating_dual[k]
        at_ends, for_ends, concavity = _check_branches(grid, on, rating, vm, price, duals, flow[k], sums)
        at_angles = _check_angles(grid, on, va, point.angle_dual[k], sums)
        ranges = _row(batch.setting_lower, k), _row(batch.setting_upper, k)
        at_settings = _check_settings(grid, on, reference, ranges, point.setting[k], vm, price, sums)
        ranges = _row(batch.row_lower, k), _row(batch.row_upper, k)
        at_rows = _check_rows(grid, ranges, injection, flow[k], vm, point.row_dual[k], sums)
        bounds = _row(batch.lower, k), _row(batch.upper, k)
        cost, turnover, at_units = _check_injections(grid, bounds, _row(batch.cost, k), injection, price, sums)
        cost, turnover = cost + (for_buses + for_ends), turnover + (for_buses + for_ends)
        violation = gap = steepest = 0.0
        for broken, slackness in (at_buses, at_ends, at_angles, at_settings, at_rows, at_units):
            violation, gap = _worse(violation, broken), gap + slackness
        dearest, mismatch, gradient = 1.0, sums.mismatch, sums.gradient
        for i in range(n_bus):
            if reference[i] >= 0:
                violation = _worse(_worse(violation, abs(mismatch[i])), abs(mismatch[n_bus + i]))
                dearest = max(dearest, abs(price[i]), abs(price[n_bus + i]))
                in_angle = 0.0 if reference[i] == i else abs(gradient[i].imag)
                steepest = _worse(steepest, _worse(in_angle, abs(gradient[i].real)) / sums.stiffness[i])
        measures[0, k], measures[1, k], measures[4, k] = cost, violation, concavity
        measures[2, k], measures[3, k] = steepest / dearest, gap / max(turnover, 1e-2 * dearest)


@cached
def _row(values: Array, k: int) -> Array:
    return values[min(k, len(values) - 1)]


@cached
def _worse(a: float, b: float) -> float:
    """The larger, or NaN if either is."""
    return a if a > b or a != a else b


@cached
def _check_range(value: float, lower: float, upper: float, dual: float) -> tuple[float, float]:
    """The violation, and the dual times the room on its side. Room counts up to 1, so a missing limit has no dual."""
    room = upper - value if dual > 0 else value - lower
    return _worse(lower - value, value - upper), abs(dual) * min(max(room, 0.0), 1.0)


@cached
def _check_soft(beyond: float, penalty: float, dual: float) -> tuple[float, float]:
    """The gap of a limit that is passed by `beyond`, and its charge. Its dual is the penalty there, and never more."""
    unpaid = max(penalty - dual, 0.0) * max(beyond, 0.0) + max(dual - penalty, 0.0) * SOFT_REACH
    return abs(dual) * min(max(-beyond, 0.0), 1.0) + unpaid, penalty * _worse(beyond, 0.0)


@cached
def _apply_rows_and_settings(grid: CheckedGrid, row_dual: Array, setting: Array, sums: Sums) -> None:
    n_end, n_control = len(sums.flow_price), len(grid.controlled)
    rows, flows, weights = grid.of_flows
    for column in flows:
        sums.flow_price[column % n_end] = 0.0
    for at in range(len(rows)):
        sums.flow_price[flows[at] % n_end] += (
            weights[at] * row_dual[rows[at]] * (1.0 + 0j if flows[at] < n_end else -1j)
        )
    nominal = grid.nominal
    for c in range(n_control):
        shift = setting[n_control + c] - nominal[n_control + c]
        sums.turned[grid.controlled[c]] = nominal[c] / setting[c] * complex(np.cos(shift), -np.sin(shift))


@cached
def _check_buses(
    grid: CheckedGrid, load: Array, reference: Array, ranges: tuple,
    va: Array, vm: Array, price: Array, dual: Array, sums: Sums,
) -> tuple[tuple[float, float], float]:  # fmt: skip
    """Start the sums. Return the check and the penalties."""
    n_bus, violation, gap, charged, (lowest, highest) = len(va), 0.0, 0.0, 0.0, ranges
    for i in range(n_bus):
        if reference[i] < 0:
            continue
        sums.voltage[i] = complex(vm[i] * np.cos(va[i]), vm[i] * np.sin(va[i]))
        by_shunt, by_current = grid.shunt[i] * (vm[i] * vm[i]), grid.current[i] * vm[i]
        drawn, slope = by_shunt + by_current, 2 * by_shunt + by_current
        sums.mismatch[i], sums.mismatch[n_bus + i] = load[i] + drawn.real, load[n_bus + i] + drawn.imag
        sums.gradient[i] = price[i] * slope.real + price[n_bus + i] * slope.imag + dual[i] * vm[i]
        sums.stiffness[i] = 1.0
        broken, slackness = _check_range(vm[i], lowest[i], highest[i], dual[i])
        if grid.voltage_penalty[i] < np.inf:
            above, charge_above = _check_soft(vm[i] - highest[i], grid.voltage_penalty[i], max(dual[i], 0.0))
            below, charge_below = _check_soft(lowest[i] - vm[i], grid.voltage_penalty[i], max(-dual[i], 0.0))
            broken, slackness, charged = -vm[i], above + below, charged + charge_above + charge_below
        off_reference = abs(va[i] - grid.va_reference[i]) if reference[i] == i else 0.0
        violation, gap = _worse(_worse(violation, broken), off_reference), gap + slackness
    return (violation, gap), charged


@cached
def _check_branches(
    grid: CheckedGrid, on: Array, rating: Array, vm: Array, price: Array, duals: Array, flow: Array, sums: Sums
) -> tuple[tuple[float, float], float, float]:
    """The check, the penalties, and the concavity."""
    ends, own, mutual, mismatch, gradient = grid.ends, grid.own, grid.mutual, sums.mismatch, sums.gradient
    n_bus, n_branch, violation, gap, earning, valued = len(vm), len(on), 0.0, 0.0, 0.0, 1e-300
    charged = 0.0
    for b in range(n_branch):
        if not on[b]:
            flow[b] = flow[n_branch + b] = flow[2 * n_branch + b] = flow[3 * n_branch + b] = 0.0
            continue
        voltages, gain = (sums.voltage[ends[0, b]] * sums.turned[b], sums.voltage[ends[1, b]]), 0.0
        # A soft rating is stretched at both ends alike, so its overload and its dual are in p.u. of the lower one.
        least, overload, pressure = min(rating[b], rating[n_branch + b]), -np.inf, 0.0
        is_soft = grid.overload_penalty[b] < np.inf and least < np.inf
        for end in range(2):
            at, i, j, voltage = end * n_branch + b, ends[end, b], ends[1 - end, b], voltages[end]
            near = own[end, b] * (voltage.real**2 + voltage.imag**2)
            far = mutual[end, b] * voltage * voltages[1 - end].conjugate()
            power = near + far
            flow[at], flow[2 * n_branch + at] = power.real, power.imag
            mismatch[i] += power.real
            mismatch[n_bus + i] += power.imag
            size = np.sqrt(power.real**2 + power.imag**2)
            per_volt = 1 / vm[i] if grid.limits_current[b] else 1.0
            if is_soft and rating[at] < np.inf:
                beyond, dual = (size * per_volt / rating[at] - 1) * least, duals[at] * rating[at] / least
                overload, pressure, gap = _worse(overload, beyond), pressure + dual, gap - dual * beyond
            else:
                broken, slackness = _check_range(size * per_volt, -np.inf, rating[at], duals[at])
                violation, gap = _worse(violation, broken), gap + slackness
            # The Lagrangian holds Re(weight·power), from the balance, the rows and the rating.
            weight = complex(price[i], -price[n_bus + i]) + sums.flow_price[at]
            gain += (weight * far).real
            weight += power.conjugate() * (duals[at] * per_volt / (size + 1e-300))
            by_other = weight * far
            by_own = by_other.conjugate() + 2 * (weight * near).real
            sums.by_turn[b] = by_own if end == 0 else sums.by_turn[b] + by_other
            gradient[i] += by_own - grid.limits_current[b] * duals[at] * size * per_volt
            gradient[j] += by_other
            sums.stiffness[i] = max(sums.stiffness[i], abs(mutual[end, b].real), abs(mutual[end, b].imag))
        if is_soft:
            slackness, charge = _check_soft(overload, grid.overload_penalty[b], pressure)
            gap, charged = gap + pressure * overload + slackness, charged + charge
        drop = voltages[0] - voltages[1]
        gain *= drop.real**2 + drop.imag**2
        earning, valued = earning + max(gain, 0.0), valued + abs(gain)
    return (violation, gap), charged, earning / valued


@cached
def _check_angles(grid: CheckedGrid, on: Array, va: Array, dual: Array, sums: Sums) -> tuple[float, float]:
    violation = gap = 0.0
    for b in range(len(on)):
        if on[b]:
            i, j = grid.ends[0, b], grid.ends[1, b]
            broken, slackness = _check_range(va[i] - va[j], grid.angle_min[b], grid.angle_max[b], dual[b])
            violation, gap = _worse(violation, broken), gap + slackness
            sums.gradient[i] += complex(0.0, dual[b])
            sums.gradient[j] -= complex(0.0, dual[b])
    return violation, gap


@cached
def _check_settings(
    grid: CheckedGrid, on: Array, reference: Array, ranges: tuple, setting: Array, vm: Array, price: Array, sums: Sums
) -> tuple[float, float]:
    """Also add the steps of banks that differ from the nominal ones.

    A higher tap or shift lowers the voltage behind it, so the dual of its range is the gradient in that voltage.
    """
    violation, gap, n_control, n_bus = 0.0, 0.0, len(grid.controlled), len(vm)
    for at in range(len(setting)):
        lower, upper, dual = ranges[0][at], ranges[1][at], 0.0
        if at < 2 * n_control:
            b = grid.controlled[at % n_control]
            if on[b]:
                dual = sums.by_turn[b].real / setting[at] if at < n_control else sums.by_turn[b].imag
        elif reference[grid.bank_bus[at - 2 * n_control]] >= 0:
            i = grid.bank_bus[at - 2 * n_control]
            per_step, more = grid.per_step[at - 2 * n_control] * vm[i] ** 2, setting[at] - grid.nominal[at]
            sums.mismatch[n_bus + i] -= per_step * more
            sums.gradient[i] -= 2 * price[n_bus + i] * per_step * more
            dual = price[n_bus + i] * per_step
        broken, slackness = _check_range(setting[at], lower, upper, dual if lower < upper else 0.0)
        violation, gap = _worse(violation, broken), gap + slackness
    return violation, gap


@cached
def _check_rows(
    grid: CheckedGrid, ranges: tuple, injection: Array, flow: Array, vm: Array, dual: Array, sums: Sums
) -> tuple[float, float]:
    """Also start what the injections earn."""
    sums.row_value[:], sums.earned[:] = 0.0, 0.0
    rows, columns, weights = grid.of_injections
    for at in range(len(rows)):
        sums.row_value[rows[at]] += weights[at] * injection[columns[at]]
        sums.earned[columns[at]] -= weights[at] * dual[rows[at]]
    rows, columns, weights = grid.of_flows
    for at in range(len(rows)):
        sums.row_value[rows[at]] += weights[at] * flow[columns[at]]
    rows, columns, weights = grid.of_vm
    for at in range(len(rows)):
        sums.row_value[rows[at]] += weights[at] * vm[columns[at]]
        sums.gradient[columns[at]] += weights[at] * vm[columns[at]] * dual[rows[at]]
    violation = gap = 0.0
    for r in range(len(dual)):
        broken, slackness = _check_range(sums.row_value[r], ranges[0][r], ranges[1][r], dual[r])
        violation, gap = _worse(violation, broken), gap + slackness
    return violation, gap


@cached
def _check_injections(
    grid: CheckedGrid, bounds: tuple, cost: Array, injection: Array, price: Array, sums: Sums
) -> tuple[float, float, tuple[float, float]]:
    """The cost, the sum of its terms' sizes, and the check. A bound's dual is whatever the prices leave unexplained."""
    balances, columns, shares = grid.supply
    for at in range(len(balances)):
        sums.mismatch[balances[at]] -= shares[at] * injection[columns[at]]
        sums.earned[columns[at]] += shares[at] * price[balances[at]]
    total = turnover = violation = gap = 0.0
    for j in range(len(injection)):
        value = slope = 0.0
        for power in range(cost.shape[1] - 1, -1, -1):
            slope = slope * injection[j] + value
            value = value * injection[j] + cost[j, power]
        total, turnover = total + value, turnover + abs(value)
        dual = sums.earned[j] - slope if bounds[0][j] < bounds[1][j] else 0.0
        broken, slackness = _check_range(injection[j], bounds[0][j], bounds[1][j], dual)
        violation, gap = _worse(violation, broken), gap + slackness
    return total, turnover, (violation, gap)
