"""The unit commitment model, in the order of docs/replanning.md.

Every constant in a unit's rows is multiplied by its variable `free`. At 1 the unit is planned. At 0 all its variables
vanish and its declared schedule stands in. This is the convex hull of the choice, so it needs no big M.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opfnet.discrete.commitment.instance import Instance, Units
from opfnet.discrete.commitment.mip import Builder, Mip, Term, shifted
from opfnet.grid.tables import Array
from opfnet.support.errors import require_number

TOLERANCE = 1e-5  #: MW


class Prices(NamedTuple):
    """$ for each MW and period."""

    energy: float = 5000.0  #: of demand that is not met, and of output that nobody takes
    reserve: float = 1000.0


PRICES = Prices()


class Declared(NamedTuple):
    """The schedules that stand unless a unit is re-declared."""

    pg: Array  #: (units, periods)
    reserve: Array  #: (units, periods)
    cost: Array  #: (units,)


class Variables(NamedTuple):
    free: Array  #: (units, 1)
    on: Array  #: (units, periods), as are the rest
    start: Array
    stop: Array
    pieces: Array  #: (pieces, units, periods), MW above pg_min
    reserve: Array


def commitment_mip(instance: Instance, demand: Any = None, units: Any = None, *, prices: Prices | None = PRICES) -> Mip:
    """The day-ahead MIP, for another `demand` or only some `units` if given. `prices=None` forbids shortfall."""
    instance = instance if demand is None else instance.with_demand(demand)
    instance = instance if units is None else instance.with_units(units)
    nothing = np.zeros((len(instance.units), instance.periods))
    rows = np.arange(len(nothing))
    return formulate(instance, Declared(nothing, nothing, nothing[:, 0]), rows, len(rows), prices)


def formulate(
    instance: Instance, declared: Declared, candidates: Array, limit: int, prices: Prices | None, offset: float = 0.0
) -> Mip:
    """At most `limit` of the `candidates` are planned anew. The other units are constants."""
    model, units = Builder(), instance.units[candidates]
    free = model.add(
        "free", np.ones((len(units), 1), bool), -declared.cost[candidates, None], len(units) <= limit, 1, True
    )
    x = _variables(model, units, free, instance.periods)
    _states(model, units, x)
    _minimum_times(model, units, x)
    _warm_starts(model, units, x)
    _output_limits(model, units, x)
    _ramps(model, units, x)
    output = [(units.pg_min[:, None], x.on), (1, x.pieces), (-declared.pg[candidates], free)]
    reserve = [(1, x.reserve), (-declared.reserve[candidates], free)]
    _system(model, instance, declared, output, reserve, prices)
    model.require(np.array([len(units) > limit]), (1, free), upper=limit)
    return model.build(offset + declared.cost.sum())


def require_prices(prices: Any) -> Prices:
    return Prices(
        *(require_number(f"price of {name}", getattr(prices, name, prices), 0, 1e7) for name in Prices._fields)
    )


def _variables(model: Builder, units: Units, free: Array, periods: int) -> Variables:
    always = np.ones((len(units), periods), bool)
    widths = units.widths.T[:, :, None]
    return Variables(
        free,
        model.add("on", always, units.curve_cost[:, :1], upper=1, integer=True),
        model.add("start", always, units.start_cost[:, -1:], upper=1, integer=True),
        model.add("stop", always, upper=1, integer=True),
        model.add("pieces", always & (widths > 0), units.slopes.T[:, :, None], upper=widths),
        model.add("reserve", always, upper=(units.pg_max - units.pg_min)[:, None]),
    )


def held_states(units: Units, periods: int) -> tuple[Array, Array]:
    """(units, periods): where a unit must be on, and where off, whatever the demand."""
    t, on = np.arange(periods), units.on_before[:, None]
    waiting = t < (np.where(units.on_before, units.min_up, units.min_down) - units.periods_before)[:, None]
    too_high = (t == 0) & (units.pg_before > units.stop_limit + TOLERANCE)[:, None]
    return units.must_run[:, None] | (on & (waiting | too_high)), ~on & waiting


def _states(model: Builder, units: Units, x: Variables) -> None:
    first = np.arange(x.on.shape[1]) == 0
    before = (first * units.on_before[:, None], x.free)
    model.require(x.on >= 0, before, (1, shifted(x.on, 1)), (1, x.start), (-1, x.stop), (-1, x.on), lower=0)
    on, off = held_states(units, len(first))
    model.require(on | off, (1, x.on), (-1.0 * on, x.free), lower=0)


def _minimum_times(model: Builder, units: Units, x: Variables) -> None:
    model.require(x.on >= 0, _window(x.start, 0, units.min_up), (-1, x.on))
    model.require(x.on >= 0, _window(x.stop, 0, units.min_down), (1, x.on), (-1, x.free))


def _window(columns: Array, first: Any, end: Array, sign: float = 1.0) -> Term:
    """For each unit, the sum over the periods that lie from `first` up to but not including `end` periods back."""
    lags = np.arange(min(end.max(initial=0), columns.shape[1]))
    return sign * ((lags[:, None] >= first) & (lags[:, None] < end))[:, :, None], shifted(columns, lags)


def _warm_starts(model: Builder, units: Units, x: Variables) -> None:
    """A start costs as a cold one, less the saving of a warmer kind if the unit stopped recently enough."""
    saving = (units.start_cost[:, -1:] - units.start_cost[:, :-1]).T[:, :, None]
    warm = model.add("warm_start", (saving > 0) & (x.on >= 0), -saving, upper=1)
    model.require(np.any(warm >= 0, axis=0), (1, warm), (-1, x.start))
    off_for = np.where(units.on_before, -np.inf, units.periods_before)[:, None] + np.arange(x.on.shape[1])
    for kind, columns in enumerate(warm):
        first, end = units.start_lag[:, kind] * (kind > 0), units.start_lag[:, kind + 1]
        stopped_before = (off_for >= first[:, None]) & (off_for < end[:, None])
        recent = _window(x.stop, np.maximum(first, units.min_down), end, -1)
        model.require(columns >= 0, (1, columns), recent, (-1.0 * stopped_before, x.free))


def _output_limits(model: Builder, units: Units, x: Variables) -> None:
    """Of output plus reserve, and of each piece. They are lower near a start or a stop."""
    span, brief = (units.pg_max - units.pg_min)[:, None], (units.min_up == 1)[:, None]
    first, last = _edges(units)
    stop_next = shifted(x.stop, -1)
    lags = np.arange(max(1, min(units.min_up.max(initial=0) - 1, x.on.shape[1])))
    lag = lags[:, None, None]
    climbing = np.maximum(span - first - lag * units.ramp_up[:, None], 0) * (lag < units.min_up[:, None] - 1 + brief)
    total = [(1, x.pieces), (1, x.reserve), (-span, x.on)]
    stopping = (units.pg_max - units.stop_limit)[:, None]
    # A unit that may start and stop at once needs a row for each.
    model.require(x.on >= 0, *total, (climbing, shifted(x.start, lags)), (stopping * ~brief, stop_next))
    model.require(brief & (stop_next >= 0), *total, (stopping, stop_next))
    tops, widths = (units.curve_pg[:, 1:] - units.curve_pg[:, :1]).T[:, :, None], units.widths.T[:, :, None]
    at_start, at_stop = np.clip(tops - first, 0, widths), np.clip(tops - last, 0, widths)
    at_stop = np.where(brief, np.maximum(at_stop - at_start, 0), at_stop)
    model.require(x.pieces >= 0, (1, x.pieces), (-widths, x.on), (at_start, x.start), (at_stop, stop_next))


def _edges(units: Units) -> tuple[Array, Array]:
    """(units, 1): the most MW above pg_min in the first period of a run, and in the last."""
    first = np.minimum(units.start_limit - units.pg_min, units.ramp_up)
    return first[:, None], np.minimum(units.stop_limit - units.pg_min, units.ramp_down)[:, None]


def _ramps(model: Builder, units: Units, x: Variables) -> None:
    span, up, down = (units.pg_max - units.pg_min)[:, None], units.ramp_up[:, None], units.ramp_down[:, None]
    first, last = _edges(units)
    before = (np.arange(x.on.shape[1]) == 0) * ((units.pg_before - units.pg_min) * units.on_before)[:, None]
    earlier, always = shifted(x.pieces, 1), x.on >= 0
    rise = [(1, x.pieces), (1, x.reserve), (-1, earlier), (-before, x.free)]
    model.require(always & (up < span), *rise, (-up, x.on), (up - first, x.start))
    fall = [(1, earlier), (before, x.free), (-1, x.pieces)]
    model.require(always & (down < span), *fall, (-down, x.on), (down, x.start), (-last, x.stop))


def _system(
    model: Builder, instance: Instance, declared: Declared, output: list[Term], held: list[Term], prices: Prices | None
) -> None:
    always = np.ones(instance.periods, bool)
    priced, (energy, reserve) = always & (prices is not None), prices or (0, 0)
    renewable = model.add("renewable", always, 0, instance.renewable_min, instance.renewable_max)
    slack = [(1, model.add("shortfall", priced, energy)), (-1, model.add("surplus", priced, energy))]
    rest = instance.demand - declared.pg.sum(axis=0)
    model.require(always, *output, (1, renewable), *slack, lower=rest, upper=rest)
    missing = model.add("reserve_shortfall", priced, reserve)
    model.require(always, *held, (1, missing), lower=instance.reserve - declared.reserve.sum(axis=0), upper=np.inf)
