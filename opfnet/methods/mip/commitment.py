"""What each unit of a commitment may do, in the order of docs/commitment.md.

Every constant in a unit's rows is multiplied by its variable `free`. At 1 the unit is planned. At 0 all its variables
vanish, and a declared schedule can stand in. This is the convex hull of the choice, so it needs no big M.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.tables import Array
from opfnet.methods.mip.builder import Builder, Term, shifted
from opfnet.methods.mip.units import Units

TOLERANCE = 1e-5  #: MW
INSTANT = 1e-6  #: times that are closer than this are the same


class Horizon(NamedTuple):
    """Times are in the unit that the minimum times and the ramps are given in."""

    clock: Array  #: (periods + 1,) when each period begins, from 0, and when the last one ends
    before: float | None  #: how long before 0 the period before began; None if the units may begin in any state

    @classmethod
    def even(cls, periods: int) -> Horizon:
        return cls(np.arange(periods + 1.0), 1.0)

    @property
    def steps(self) -> Array:
        """(periods,) the time that a unit has for its move into each."""
        return np.r_[self.before or self.clock[1], np.diff(self.clock[:-1])]

    @property
    def follows(self) -> Array:
        """(periods,) whether the state before each is known."""
        return (self.clock[:-1] > 0) | (self.before is not None)

    def lags(self, longest: Array) -> tuple[Array, Array]:
        """The lags that may lie within these times, and (lags, 1, periods) how long ago each began."""
        begins, t = self.clock[:-1], np.arange(len(self.clock) - 1)
        lags = np.arange(max((t + 1 - np.searchsorted(begins, begins - longest.max(initial=0) + INSTANT)).max(), 1))
        return lags, (begins - begins[np.maximum(t - lags[:, None], 0)])[:, None] + INSTANT


class Costs(NamedTuple):
    """Each is by unit and period, or by unit alone with an axis of 1."""

    on: Array  #: at pg_min
    pieces: Array  #: for each MW, with the pieces on a first axis
    stop: Any = 0

    @classmethod
    def of(cls, units: Units) -> Costs:
        return cls(units.curve_cost[:, :1], units.slopes.T[:, :, None])


class Variables(NamedTuple):
    free: Array  #: (units, 1)
    on: Array  #: (units, periods), as are the rest
    start: Array
    stop: Array
    pieces: Array  #: (pieces, units, periods), MW above pg_min
    reserve: Array


def add_units(
    model: Builder, units: Units, free: Array, horizon: Horizon, costs: Costs, holds: Any = True
) -> Variables:
    """`holds` says which units may hold reserve."""
    x = _variables(model, units, free, horizon, costs, holds)
    _states(model, units, x, horizon)
    _minimum_times(model, units, x, horizon)
    _warm_starts(model, units, x, horizon)
    _output_limits(model, units, x, horizon)
    _ramps(model, units, x, horizon)
    return x


def _variables(model: Builder, units: Units, free: Array, horizon: Horizon, costs: Costs, holds: Any) -> Variables:
    always = np.ones((len(units), len(horizon.steps)), bool)
    widths = units.widths.T[:, :, None]
    return Variables(
        free,
        model.add("on", always, costs.on, upper=1, integer=True),
        model.add("start", always & horizon.follows, units.start_cost[:, -1:], upper=1, integer=True),
        model.add("stop", always & horizon.follows, costs.stop, upper=1, integer=True),
        model.add("pieces", always & (widths > 0), costs.pieces, upper=widths),
        model.add("reserve", always & holds, upper=(units.pg_max - units.pg_min)[:, None]),
    )


def _states(model: Builder, units: Units, x: Variables, horizon: Horizon) -> None:
    first, was_on = horizon.clock[:-1] == 0, units.on_before[:, None]
    changes = (1, shifted(x.on, 1)), (1, x.start), (-1, x.stop), (-1, x.on)
    model.require(x.start >= 0, (first * was_on, x.free), *changes, lower=0)
    left = np.where(units.on_before, units.min_up, units.min_down) - units.periods_before
    waiting = horizon.clock[:-1] + INSTANT < left[:, None]
    too_high = first & (units.pg_before > units.stop_limit + TOLERANCE)[:, None]
    on = units.must_run[:, None] | (was_on & (waiting | too_high))
    model.require(on | (~was_on & waiting), (1, x.on), (-1.0 * on, x.free), lower=0)


def _minimum_times(model: Builder, units: Units, x: Variables, horizon: Horizon) -> None:
    model.require(x.on >= 0, _window(x.start, horizon, 0, units.min_up), (-1, x.on))
    model.require(x.on >= 0, _window(x.stop, horizon, 0, units.min_down), (1, x.on), (-1, x.free))


def _window(columns: Array, horizon: Horizon, first: Any, end: Array, sign: float = 1.0) -> Term:
    """For each unit, the sum over the periods that began from `first` up to but not including `end` ago."""
    lags, ago = horizon.lags(end)
    return sign * ((ago >= np.reshape(first, (-1, 1))) & (ago < end[:, None])), shifted(columns, lags)


def _warm_starts(model: Builder, units: Units, x: Variables, horizon: Horizon) -> None:
    """A start costs as a cold one, less the saving of a warmer kind if the unit stopped recently enough."""
    saving = (units.start_cost[:, -1:] - units.start_cost[:, :-1]).T[:, :, None]
    warm = model.add("warm_start", (saving > 0) & (x.on >= 0), -saving, upper=1)
    model.require(np.any(warm >= 0, axis=0), (1, warm), (-1, x.start))
    off_for = np.where(units.on_before, -np.inf, units.periods_before)[:, None] + horizon.clock[:-1]
    for kind, columns in enumerate(warm):
        first, end = units.start_lag[:, kind] * (kind > 0), units.start_lag[:, kind + 1]
        stopped_before = (off_for >= first[:, None]) & (off_for < end[:, None])
        recent = _window(x.stop, horizon, np.maximum(first, units.min_down), end, -1)
        model.require(columns >= 0, (1, columns), recent, (-1.0 * stopped_before, x.free))


def _output_limits(model: Builder, units: Units, x: Variables, horizon: Horizon) -> None:
    """Of output plus reserve, and of each piece. They are lower near a start or a stop."""
    span, lengths = (units.pg_max - units.pg_min)[:, None], np.diff(horizon.clock)
    brief = units.min_up[:, None] < lengths + INSTANT
    first, last = _edges(units, horizon.steps), _edges(units, lengths, stopping=True)
    stop_next = shifted(x.stop, -1)
    lags, ago = horizon.lags(units.min_up)
    # Only a start that rules out a stop after this period counts, and the one in this period.
    counts = (ago + lengths < units.min_up[:, None]) | (lags == 0)[:, None, None]
    at_first = first[:, np.maximum(np.arange(len(lengths)) - lags[:, None], 0)].swapaxes(0, 1)
    climbing = np.maximum(span - at_first - (ago - INSTANT) * units.ramp_up[:, None], 0) * counts
    total = [(1, x.pieces), (1, x.reserve), (-span, x.on)]
    stopping = (units.pg_max - units.stop_limit)[:, None]
    # A unit that may start and stop at once needs a row for each.
    model.require(x.on >= 0, *total, (climbing, shifted(x.start, lags)), (stopping * ~brief, stop_next))
    model.require(brief & (stop_next >= 0), *total, (stopping, stop_next))
    tops, widths = (units.curve_pg[:, 1:] - units.curve_pg[:, :1]).T[:, :, None], units.widths.T[:, :, None]
    at_start, at_stop = np.clip(tops - first, 0, widths), np.clip(tops - last, 0, widths)
    at_stop = np.where(brief, np.maximum(at_stop - at_start, 0), at_stop)
    model.require(x.pieces >= 0, (1, x.pieces), (-widths, x.on), (at_start, x.start), (at_stop, stop_next))


def _edges(units: Units, steps: Array, stopping: bool = False) -> Array:
    """(units, periods): the most MW above pg_min in the first period of a run, or in the last."""
    limit, ramp = (units.stop_limit, units.ramp_down) if stopping else (units.start_limit, units.ramp_up)
    return np.minimum((limit - units.pg_min)[:, None], ramp[:, None] * steps)


def _ramps(model: Builder, units: Units, x: Variables, horizon: Horizon) -> None:
    span, steps = (units.pg_max - units.pg_min)[:, None], horizon.steps
    up, down = units.ramp_up[:, None] * steps, units.ramp_down[:, None] * steps
    first, last = _edges(units, steps), _edges(units, steps, stopping=True)
    before = (horizon.clock[:-1] == 0) * ((units.pg_before - units.pg_min) * units.on_before)[:, None]
    earlier = shifted(x.pieces, 1)
    rise = [(1, x.pieces), (1, x.reserve), (-1, earlier), (-before, x.free)]
    model.require(horizon.follows & (up < span), *rise, (-up, x.on), (up - first, x.start))
    fall = [(1, earlier), (before, x.free), (-1, x.pieces)]
    model.require(horizon.follows & (down < span), *fall, (-down, x.on), (down, x.start), (-last, x.stop))
