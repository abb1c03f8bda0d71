"""From an interior point to the optimum itself, where each limit either holds exactly or has no dual.

The barrier that is left at convergence makes a limit with a small slack and a small dual act as a spring. The values
hardly notice, but their derivatives do.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.tables import Array
from opfnet.kernel.nodes import HELD
from opfnet.methods.gradients.system import NEWTON, STOP, WIDTH, Lanes
from opfnet.support.compiling import cached

#: From an optimum, towards a barrier so low that few limits are in doubt.
CLOSER = NEWTON._replace(
    barrier=1e-10, floor=1e-5, elastic_start=0.0, least_kept=1e-3, primal_overshoot=3.0, dual_overshoot=3.0,
    leeway=1e-2, max_iterations=3,
)  # fmt: skip
MOST_ROUNDS = 40
NEAR = 1e-4  #: p.u.; a point with a larger violation is no optimum
EXACT = 1e-8  #: one more Newton step from this error leaves only rounding
PAST = 1e-10  #: a slack or a dual may be this far below 0
NONE = 1e-60  #: the slack of an active limit and the dual of another. The kernel divides by both
LEAST_DUAL = 1e-14  #: of an active limit
NO_SLACK = 1e-7  #: p.u. or radians
NO_PRICE = 1e-5  #: of the dearest marginal cost
NO_DUAL = 1e-8  #: of the highest price
#: The least curvature of a unit in the factors. Its step is a difference over that, which would lose digits.
UNIT_RIDGE = 1e-7


class Limits(NamedTuple):
    """Rows of the memory."""

    h: Array
    s: Array
    z: Array
    ds: Array
    dz: Array
    inverse: Array


def polish(lanes: Lanes) -> Array:
    """(WIDTH,) whether each lane, which is near an optimum, has reached it. The problem stores what they have."""
    memory, control, limits = lanes.memory, lanes.control, Limits(**lanes.system.limit)
    level, prices = _level(lanes), lanes.system.unknowns.value[lanes.system.prices]
    # Where free power is spilled, the prices are only the barrier's, and would bend a problem that is flat.
    memory[prices] *= control["price"] >= NO_PRICE
    _choose(memory, limits, level)
    length, is_exact = np.zeros(WIDTH), np.zeros(WIDTH, bool)
    is_open = np.maximum(control["primal"], control["elastic"]) < NEAR
    for _ in range(MOST_ROUNDS * is_open.any()):
        lanes.round(length)
        is_open &= (control["rejected"] == 0) & (control["scenario"] >= 0)
        error = np.maximum(control["primal"], 1e-2 * control["dual"] / level)
        _step(memory, limits, is_open, length, error)
        is_exact |= is_open & (length == 1) & (error < EXACT)
        if not (is_open := is_open & ~is_exact).any():
            break
    lanes.round(length, STOP)
    return is_exact


def _level(lanes: Lanes) -> Array:
    """The size of the duals that matter."""
    return np.where(lanes.control["price"] < NO_PRICE, 1.0, lanes.control["price"])


def state_of(lanes: Lanes) -> tuple[Array, Array]:
    """(WIDTH, n_unknown) the polished values, and (WIDTH, n_limit) the limits that have neither a slack nor a dual.

    Those count as active.
    """
    system, memory = lanes.system, lanes.memory
    values = memory[system.unknowns.value]
    duals = values[system.first_limit :]
    is_weak = (memory[system.limit["h"]] > -NO_SLACK) & (duals < NO_DUAL * _level(lanes))
    duals[is_weak] = np.maximum(duals[is_weak], LEAST_DUAL)
    return values.T, is_weak.T


def factor_at(lanes: Lanes, rows: Array, state: Array, cost_weight: float) -> Array:
    """Leave the factors of the KKT matrix at the `state` of these scenarios, but for the ridge that is returned."""
    system, memory = lanes.system, lanes.memory
    lanes.solve(rows, STOP._replace(cost_weight=cost_weight))
    _restore(memory, system.unknowns.value, Limits(**system.limit), state, rows)
    quadratic, inverse = (system.slots.units[name].astype(int) for name in ("quadratic", "inverse"))
    ridge, added = system.ridge[:, None].repeat(WIDTH, axis=1), np.maximum(0.5 * UNIT_RIDGE - memory[quadratic], 0)
    ridge[system.units] += 2 * added
    memory[quadratic] += added
    lanes.round(0.0)
    memory[inverse] = np.maximum(memory[inverse], 1 / HELD)  # so that a residual can move a fixed unit too
    return ridge


@cached
def _mark(memory: Array, limits: Limits, i: int, lane: int, is_active: bool, dual: float) -> None:
    memory[limits.s[i], lane] = NONE if is_active else 1.0
    memory[limits.z[i], lane] = max(dual, LEAST_DUAL) if is_active else NONE
    memory[limits.ds[i], lane] = memory[limits.dz[i], lane] = 0.0


@cached
def _choose(memory: Array, limits: Limits, level: Array) -> None:
    for i in range(len(limits.h)):
        for lane in range(WIDTH):
            dual = memory[limits.z[i], lane]
            _mark(memory, limits, i, lane, dual > level[lane] * memory[limits.s[i], lane], dual)


@cached
def _restore(memory: Array, values: Array, limits: Limits, state: Array, rows: Array) -> None:
    first = len(values) - len(limits.h)
    for lane in range(WIDTH):
        for i in range(first):
            memory[values[i], lane] = state[rows[lane], i]
        for i in range(len(limits.h)):
            dual = state[rows[lane], first + i]
            _mark(memory, limits, i, lane, dual >= LEAST_DUAL, dual)


@cached
def _room(memory: Array, limits: Limits, i: int, lane: int) -> tuple[bool, float, float]:
    """Whether a limit is active. Then its dual, or else its slack, and how the step changes that."""
    if memory[limits.s[i], lane] < 0.5:
        return True, memory[limits.z[i], lane], memory[limits.dz[i], lane]
    h = memory[limits.h[i], lane]
    return False, -h, memory[limits.ds[i], lane] + h + 1


@cached
def _step(memory: Array, limits: Limits, is_open: Array, length: Array, error: Array) -> None:
    """Go as far as the first limit that changes sides, and change it. Add the slacks of active limits to `error`."""
    for lane in range(WIDTH):
        length[lane] = is_open[lane]
    for i in range(len(limits.h)):
        for lane in range(WIDTH):
            is_active, room, change = _room(memory, limits, i, lane)
            if room + change < -PAST:
                length[lane] = min(length[lane], room / -change if room > 0 else 0.0)
            if is_active:
                error[lane] = max(error[lane], abs(memory[limits.h[i], lane]))
    for i in range(len(limits.h)):
        for lane in range(WIDTH):
            is_active, room, change = _room(memory, limits, i, lane)
            left = room + length[lane] * change
            changes = is_open[lane] and room + change < -PAST and left < PAST
            _mark(memory, limits, i, lane, is_active != changes, left if is_active else 0.0)
