"""A good plan among some candidate units in milliseconds: anneal the choices, then dispatch them exactly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opfnet.discrete.commitment import annealing
from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import Problem, cheapest
from opfnet.grid.tables import Array
from opfnet.methods.mip.highs import Highs
from opfnet.support.parallel import checkpoint, uninterrupted

ROUNDS = ((8, 0.3), (4, 0.3), (2, 0.1))  #: the recourses that go on, and their heat in mean costs of a unit's period
COOLING = 0.03  #: within a round


class Recourses(NamedTuple):
    """Choices of units and of the periods in which they are on."""

    rows: Array  #: (recourses, slots); -1 for an empty slot
    on: Array  #: (recourses, slots, periods of the whole day)

    @classmethod
    def of(cls, choices: Sequence[tuple[Array, Array]], periods: int) -> Recourses:
        shape = len(choices), max((len(rows) for rows, _ in choices), default=0)
        padded = cls(np.full(shape, -1), np.zeros((*shape, periods), bool))
        for k, (rows, on) in enumerate(choices):
            padded.rows[k, : len(rows)], padded.on[k, : len(rows)] = rows, on
        return padded


class _Walker(NamedTuple):
    price: float
    rows: Array
    on: Array


@uninterrupted()
def _prices(day: annealing.Day, rows: Array, on: Array) -> Array:
    return annealing.prices(day, rows, on)


def search(problem: Problem, candidates: Array, starts: Recourses | None, steps: int, seed: int = 0) -> Plan:
    """`candidates` are rows, the likeliest first. The cheapest `starts` compete in rounds that share `steps`."""
    if not problem.limit or not len(candidates):
        return problem.unchanged
    day, random, reference = _compiled_day(problem), np.random.default_rng(seed), problem.reference
    scale = abs(reference.unit_costs.sum()) / max(reference.on.sum(), 1)

    def walk(start: _Walker, heats: Array) -> _Walker:
        checkpoint()
        rows, on = start.rows.copy(), start.on.copy()
        return _Walker(annealing.anneal(day, candidates, rows, on, heats, random), rows, on)

    if starts is None:
        starts = Recourses.of([(candidates[:1], reference.on[candidates[:1]])], reference.instance.periods)
    rows, on = _fitted(problem, starts, candidates)
    walkers = list(map(_Walker, _prices(day, rows, on).tolist(), rows, on))
    for count, heat in ROUNDS:
        heats, leaders = scale * heat * np.geomspace(1, COOLING, steps // (count * len(ROUNDS))), _leaders(walkers)
        walkers = [walk(leaders[k % len(leaders)], heats) for k in range(count)]
    return cheapest(problem.unchanged, _dispatched(problem, _leaders(walkers)[0]))


def reprice(problem: Problem, recourses: Recourses, order: Array) -> Array:
    """What each recourse would cost, but for a constant, with its empty slots filled from `order`."""
    return _prices(_compiled_day(problem), *_fitted(problem, recourses, order))


def by_size(problem: Problem, rows: Array) -> Array:
    """An order that needs no learning: the largest units first."""
    return rows[np.argsort(-problem.reference.instance.units.pg_max[rows], kind="stable")]


def _leaders(walkers: list[_Walker]) -> list[_Walker]:
    """By price, and each price once."""
    return sorted({round(walker.price, 6): walker for walker in walkers}.values(), key=lambda walker: walker.price)


def _fitted(problem: Problem, starts: Recourses, candidates: Array) -> tuple[Array, Array]:
    """Full slots for the periods to come: a start's units that are candidates, then the likeliest as declared."""
    each = np.arange(len(starts.rows))[:, None]
    slot = np.full((len(each), len(problem.reference.on) + 1), -1)
    slot[each, starts.rows] = np.arange(starts.rows.shape[1])
    rows = candidates[np.argsort(slot[:, candidates] < 0, axis=1, kind="stable")[:, : problem.limit]]
    on, slots = problem.reference.on[rows], slot[each, rows]
    known = np.nonzero(slots >= 0)
    on[known] = starts.on[known[0], slots[known]]
    return np.ascontiguousarray(rows), np.ascontiguousarray(on[:, :, problem.start :])


def _dispatched(problem: Problem, walker: _Walker) -> Plan:
    """With the walker's units and hours fixed, the MIP is an LP."""
    mip = problem.mip(walker.rows)
    solver, on = Highs(mip, relaxed=True), walker.on[np.argsort(walker.rows)].ravel().astype(float)
    solver.restrict(mip.columns["on"].ravel(), on, on)
    x = solver.solve().x
    return problem.unchanged if x is None else problem.plan(mip, x, walker.rows)


def _compiled_day(problem: Problem) -> annealing.Day:
    rest, plan, future = problem.rest, problem.reference, np.s_[:, problem.start :]
    units, low = rest.units, rest.units.pg_min
    levels = units.curve_pg - low[:, None]
    return annealing.Day(
        _records(
            annealing.UNIT,
            low=low,
            span=units.pg_max - low,
            up=units.ramp_up,
            down=units.ramp_down,
            start_top=units.start_limit - low,
            stop_top=units.stop_limit - low,
            idle_cost=units.curve_cost[:, 0],
            must_run=units.must_run,
            min_up=units.min_up,
            min_down=units.min_down,
            was_on=units.on_before,
            before=(units.pg_before - low) * units.on_before,
            age=units.periods_before,
        ),
        _records(annealing.PIECE, slope=units.slopes, bottom=levels[:, :-1], top=levels[:, 1:], slot=0),
        units.start_lag.astype(float, order="C"),
        units.start_cost.astype(float, order="C"),
        _records(
            annealing.DECLARED,
            on=plan.on[future],
            pg=plan.pg[future],
            reserve=plan.reserve[future],
            cost=plan.unit_costs[future],
        ),
        _records(
            annealing.PERIOD,
            need=rest.demand - rest.renewable_max - plan.pg[future].sum(axis=0),
            reserve=rest.reserve - plan.reserve[future].sum(axis=0),
            curtailable=rest.renewable_max - rest.renewable_min,
        ),
        *map(float, plan.prices),
    )


def _records(kind: np.dtype, **columns: Any) -> Array:
    table = np.zeros(np.shape(next(iter(columns.values()))), kind)
    for name, values in columns.items():
        table[name] = values
    return table
