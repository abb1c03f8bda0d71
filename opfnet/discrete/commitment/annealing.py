"""Simulated annealing over which units are re-declared and when each is on. All the compiled code is here.

A recourse is the units that are `chosen`, one for each slot, and their `cells`, (slots, periods). It is priced by a
greedy dispatch that keeps every limit and ramp, so the best dispatch costs no more. Outputs are in MW above pg_min.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator

from opfnet.grid.tables import Array
from opfnet.support.compiling import cached

inlined = njit(inline="always", error_model="numpy")

FORESIGHT = 6  #: periods that the dispatch looks ahead, if a unit takes as long to climb


def _record(names: str) -> np.dtype:
    return np.dtype([(name, float) for name in names.split()])


UNIT = _record("low span up down start_top stop_top idle_cost must_run min_up min_down was_on before age")
DECLARED = _record("on pg reserve cost")
#: What the declared plan lacks with all renewable output taken, and how much of that may be curtailed.
PERIOD = _record("need reserve curtailable")
#: `top` bounds output plus reserve and `high` output alone. The rest is added to the period's when a unit is chosen.
CELL = _record("on top high need reserve cost")
PIECE = _record("slope bottom top slot")
SLOT = _record("up down pg most ready")


class Day(NamedTuple):
    units: Array  #: (units,) of UNIT
    pieces: Array  #: (units, pieces) of PIECE
    start_lag: Array  #: (units, kinds)
    start_cost: Array
    declared: Array  #: (units, periods) of DECLARED
    periods: Array  #: (periods,) of PERIOD
    energy_price: float
    reserve_price: float


@cached
def _settle(day: Day, g: int, wish: Array, cells: Array) -> None:
    """Fill a unit's cells. It follows `wish` as soon as its minimum times and its ramp down let it."""
    unit = day.units[g]
    on, age, lowest, last = unit.was_on > 0, unit.age, unit.before, min(unit.stop_top, unit.down)
    for t in range(len(cells)):
        cell, declared = cells[t], day.declared[g, t]
        cell.top, cell.cost = unit.span, -declared.cost
        if on and not (wish[t] or unit.must_run) and age >= unit.min_up and lowest <= last + 1e-9:
            on, age = False, 0.0
        elif not on and (wish[t] or unit.must_run) and age >= unit.min_down:
            kind = 0
            while kind + 1 < day.start_lag.shape[1] and age >= day.start_lag[g, kind + 1]:
                kind += 1
            on, age, cell.top, cell.cost = True, 0.0, unit.start_top, cell.cost + day.start_cost[g, kind]
        age, lowest = age + 1, max(lowest - unit.down, 0.0)
        cell.on, cell.top, cell.cost = on, cell.top * on, cell.cost + on * unit.idle_cost
        cell.need, cell.reserve = declared.pg - on * unit.low, declared.reserve
    high = unit.span
    for t in range(len(cells) - 1, -1, -1):
        if t + 1 < len(cells) and not cells[t + 1].on:
            cells[t].top = min(cells[t].top, unit.stop_top)
        high = cells[t].high = min(cells[t].top, high + unit.down)
    high = unit.before
    for t in range(len(cells)):
        cells[t].top = min(cells[t].top, high + unit.up)
        high = cells[t].high = min(cells[t].high, cells[t].top)


@cached
def _merit_order(day: Day, chosen: Array, order: Array) -> None:
    count = 0
    for j in range(len(chosen)):
        for piece in day.pieces[chosen[j]]:
            k = count
            while k and order[k - 1].slope > piece.slope:
                order[k] = order[k - 1]
                k -= 1
            order[k] = piece
            order[k].slot = j
            count += 1


@inlined
def _fill(order: Array, slots: Array, amount: float, ready: bool) -> float:
    """Raise the cheapest outputs by `amount` in all, each up to its `ready` or its `most`. Return the MW raised."""
    left = amount
    for k in range(len(order)):
        if left <= 0:
            break
        slot = slots[np.uint32(order[k].slot)]
        step = min(max(min(order[k].top, slot.ready if ready else slot.most) - slot.pg, 0.0), left)
        slot.pg += step
        left -= step
    return amount - left


@inlined
def _prepare(day: Day, cells: Array, order: Array, slots: Array, t: int, ahead: int, room: float) -> float:
    """Raise units whose ramp would otherwise fall short of demand and reserve `ahead` periods on. Return the MW."""
    lack, reserve = day.periods[t + ahead].need, day.periods[t + ahead].reserve
    for j in range(len(slots)):
        slot, cell = slots[j], cells[j, t + ahead]
        slot.ready = min(slot.most, cell.top - ahead * slot.up)
        lack += cell.need - min(cell.top, slot.pg + ahead * slot.up)
        reserve += cell.reserve
    return _fill(order, slots, min(lack + max(reserve, 0.0), room), True)


@cached
def _price(day: Day, chosen: Array, cells: Array, order: Array, slots: Array) -> float:
    """$ above the declared costs of the units. `order` and `slots` are scratch."""
    _merit_order(day, chosen, order)
    total, foresight = 0.0, 0
    for j in range(len(slots)):
        unit = day.units[chosen[j]]
        slots[j].up, slots[j].down, slots[j].pg = unit.up, unit.down, unit.before
        foresight = max(foresight, int(min(unit.span / (unit.up + 1e-6), FORESIGHT)))
    for t in range(len(day.periods)):
        now = day.periods[t]
        need, reserve, given, reach = now.need, now.reserve, 0.0, 0.0
        for j in range(len(slots)):
            slot, cell = slots[j], cells[j, t]
            top = min(cell.top, slot.pg + slot.up)
            slot.most, slot.pg = min(top, cell.high), max(slot.pg - slot.down, 0.0)
            need, reserve, given, reach = need + cell.need, reserve + cell.reserve, given + slot.pg, reach + top
            total += cell.cost
        most = max(need, min(need + now.curtailable, reach - reserve))
        for ahead in range(min(foresight, len(day.periods) - 1 - t), 0, -1):
            given += _prepare(day, cells, order, slots, t, ahead, most - given)
        given += _fill(order, slots, need - given, False)
        total += day.energy_price * max(need - given, given - need - now.curtailable, 0.0)
        total += day.reserve_price * max(reserve - reach + given, 0.0)
        for k in range(len(order)):
            piece = order[k]
            total += piece.slope * max(min(slots[np.uint32(piece.slot)].pg, piece.top) - piece.bottom, 0.0)
    return total


@inlined
def _below(random: Generator, count: int) -> int:
    return int(random.random() * count)


@inlined
def _paint(random: Generator, wish: Array, state: bool) -> None:
    """Set a random spell, which may reach either end of the day."""
    middle, length = _below(random, len(wish)), 1 + int(random.random() ** 2 * len(wish))
    wish[max(middle - length // 2, 0) : middle + (length + 1) // 2] = state


@inlined
def _shift(random: Generator, wish: Array, was_on: bool) -> bool:
    """Move a start or a stop by a period or two, if there is one."""
    first = _below(random, len(wish))
    for k in range(len(wish)):
        t = (first + k) % len(wish)
        if wish[t] != (wish[t - 1] if t else was_on):
            length = 1 + (random.random() < 0.2)
            if random.random() < 0.5:
                wish[max(t - length, 0) : t] = wish[t]
            else:
                wish[t : t + length] = not wish[t]
            return True
    return False


@cached
def _move(day: Day, candidates: Array, chosen: Array, cells: Array, wish: Array, random: Generator) -> None:
    """Change one slot: shift or redraw a spell of its unit, or give it to another candidate."""
    j, draw = _below(random, len(chosen)), random.random()
    g = candidates[int(random.random() ** 1.5 * len(candidates))]  # the better ranks come up more often
    for t in range(len(wish)):
        wish[t] = cells[j, t].on > 0
    if draw < 0.5 and _shift(random, wish, day.units[chosen[j]].was_on > 0):
        g = chosen[j]
    elif g in chosen and random.random() < 0.3:
        g = chosen[j]
        _paint(random, wish, random.random() < 0.5)
    else:
        for _ in range(5):
            g = candidates[int(random.random() ** 1.5 * len(candidates))] if g in chosen else g
        g, draw = chosen[j] if g in chosen else g, random.random()
        model = j if draw < 0.7 else _below(random, len(chosen))
        for t in range(len(wish)):  # the newcomer keeps its own hours, or departs from them as the model does
            departs = draw >= 0.45 and cells[model, t].on != day.declared[chosen[model], t].on
            wish[t] = (cells[model, t].on if departs else day.declared[g, t].on) > 0
        if draw < 0.2:
            _paint(random, wish, not wish[_below(random, len(wish))])
    chosen[j] = g
    _settle(day, g, wish, cells[j])


@inlined
def _copy(chosen: Array, cells: Array, to_chosen: Array, to_cells: Array) -> None:
    for j in range(len(chosen)):
        to_chosen[j] = chosen[j]
        for t in range(cells.shape[1]):
            to_cells[j, t] = cells[j, t]


@inlined
def _scratch(day: Day, slots: int) -> tuple[Array, Array, Array]:
    return (
        np.empty((slots, len(day.periods)), CELL),
        np.empty(slots * day.pieces.shape[1], PIECE),
        np.empty(slots, SLOT),
    )


@cached
def prices(day: Day, chosen: Array, on: Array) -> Array:
    """Of each recourse of `chosen`, (recourses, slots), and `on`, (recourses, slots, periods)."""
    cells, order, slots = _scratch(day, chosen.shape[1])
    found = np.empty(len(chosen))
    for k in range(len(chosen)):
        for j in range(len(slots)):
            _settle(day, chosen[k, j], on[k, j], cells[j])
        found[k] = _price(day, chosen[k], cells, order, slots)
    return found


@cached
def anneal(day: Day, candidates: Array, best: Array, on: Array, heats: Array, random: Generator) -> float:
    """Take a step at each of `heats`, in $. `best` and `on` become the cheapest recourse met. Return its price."""
    tried, order, slots = _scratch(day, len(best))
    chosen, trial, cells, wish = best.copy(), best.copy(), np.empty_like(tried), np.empty(on.shape[1], np.bool_)
    for j in range(len(best)):
        _settle(day, best[j], on[j], tried[j])
    price = least = np.inf
    for step in range(-1, len(heats)):
        if step >= 0:
            _copy(chosen, cells, trial, tried)
            for _ in range(1 + (random.random() < 0.35)):
                _move(day, candidates, trial, tried, wish, random)
        new = _price(day, trial, tried, order, slots)
        if step < 0 or new < price - heats[step] * np.log(random.random()):
            price = new
            _copy(trial, tried, chosen, cells)
        if new < least:
            least = new
            for j in range(len(best)):
                best[j] = trial[j]
                for t in range(len(wish)):
                    on[j, t] = tried[j, t].on > 0
    return least
