"""How long each row of a profile lasts."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array
from opfnet.io.tables.labels import parts_of
from opfnet.io.tables.times import times_of
from opfnet.support.errors import InputError

REGULAR = 0.75  #: the share of steps that must be periods; the others are gaps
RUN = 4  #: so many equal steps in a row are periods of their own length, whatever the others are
_HOUR = np.timedelta64(1, "h")


def period_hours(index: pd.Index) -> Array | None:
    """(n,) hours, or None if the labels are mere row numbers or names. Times that do not show it are refused."""
    if isinstance(index, pd.IntervalIndex) and index.length.dtype.kind == "m":
        return index.length.to_numpy() / _HOUR
    if len(index) == 1 and index.dtype.kind in "mM" and index.freq is not None:
        return np.array([(index[0] + index.freq - index[0]) / _HOUR])
    times = times_of(parts_of(index))
    if times is None:
        return None
    found, refusals = [], []
    for reading in times.readings:
        try:
            found.append(_by_group(reading, times.groups))
        except InputError as error:
            refusals.append(error)
    if not found:
        raise refusals[0]
    if any(not np.array_equal(hours, found[0]) for hours in found):
        raise InputError(f"dates such as {index[-1]!r} may start with the day or with the month")
    return found[0]


def _by_group(times: pd.Index, groups: Array | None) -> Array:
    if isinstance(times, pd.PeriodIndex):
        return ((times + 1).start_time - times.start_time).to_numpy() / _HOUR
    hours = np.empty(len(times))
    for rows in [np.arange(len(times))] if groups is None else pd.Series(groups).groupby(groups).indices.values():
        # A time that repeats, as when the clock is put back, lasts as long each time.
        codes, distinct = pd.factorize(times[rows], sort=True)
        hours[rows] = _rising(distinct)[codes]
    return hours


def _rising(times: pd.Index) -> Array:
    is_dated = times.dtype.kind == "M"
    clock = (times.tz_localize(None) - times.tz_localize(None).normalize() if is_dated else times).to_numpy() / _HOUR
    if len(times) == 1:
        if clock[0] % 1:
            raise InputError(f"one time, {times[0]}, does not show how long its row lasts")
        return np.ones(1)
    steps = (times[1:] - times[:-1]).to_numpy() / _HOUR
    if is_dated and steps.min() >= 27 * 24:
        with suppress(InputError):
            return _months(times.tz_localize(None))
    if np.median(steps) >= 5 / 60:  # a logger's clock is a few seconds off
        steps = np.diff(np.round(60 * (times - times[0]).to_numpy() / _HOUR)) / 60
    # Times from one step after midnight up to a midnight mark the ends of their periods.
    if clock[-1] % 24 == 0 and np.isclose(clock[0] % 24, steps[0]):
        return _lengths(steps[::-1], "hours")[::-1]
    return _lengths(steps, "hours")


def _months(times: pd.DatetimeIndex) -> Array:
    """Rows on the first, in the middle or on the last day of their months last whole months."""
    is_end = times.is_month_end.all()
    if not (is_end or (times.day == 1).all() or times.day.isin([14, 15, 16]).all()):
        raise InputError("the times are no months")
    month = times.to_numpy().astype("M8[M]")
    steps = np.diff(month).astype(float)
    lengths = (_lengths(steps[::-1], "months")[::-1] if is_end else _lengths(steps, "months")).astype(int)
    first = month + 1 - lengths if is_end else month
    return ((first + lengths).astype("M8[h]") - first.astype("M8[h]")) / _HOUR


def _lengths(steps: Array, unit: str) -> Array:
    """(len(steps) + 1,) a row lasts until the next one, but before a gap and at the end as long as the row before."""
    steps = steps.round(9)
    if steps.min() <= 0:
        raise InputError("some of the times are only seconds apart")
    starts = np.flatnonzero(np.r_[True, steps[1:] != steps[:-1]])
    runs = np.diff(np.r_[starts, len(steps)])
    run = np.repeat(runs, runs)
    values, counts = np.unique(steps, return_counts=True)
    usual = values[counts.argmax()] if values[0] != 23 or 24 not in values else 24.0
    is_period = (run >= RUN) | np.isin(steps, steps[run >= RUN].min(initial=usual))
    # A few equal steps, as between two chosen hours, show periods only if such periods are in use.
    if unit == "hours" and run.max() < RUN and usual != 168 and not np.isclose(24 / usual, round(24 / usual) or 1):
        raise InputError(f"the times are {usual:g} hours apart, and too few to show that they are periods")
    known = pd.Series(np.where(is_period, steps, np.nan))
    before, after = known.ffill().bfill().to_numpy(), known.bfill().ffill().to_numpy()
    # When the clock changes, a day has 23 or 25 hours.
    slack = np.where((before >= 23) & (unit == "hours"), 1.0, 0.0) + 1e-5
    is_period |= np.abs(steps - before) <= slack
    finest = np.fmin(before, after)
    is_gap = ~is_period & (steps > before) & (np.abs(steps - (steps / finest).round() * finest) <= slack + 1e-9 * steps)
    # Several equal gaps in a row, unless the same periods surround them, may as well be longer periods.
    inside = (known.ffill() == known.bfill()).to_numpy()
    if is_period.mean() < REGULAR or not (is_period | (is_gap & ((run == 1) | inside))).all():
        raise InputError(f"the times are from {steps.min():g} to {steps.max():g} {unit} apart")
    return np.r_[np.where(is_period, steps, before), before[-1]]
