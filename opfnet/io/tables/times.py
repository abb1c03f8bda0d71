"""The times that a table's label columns spell between them."""

from __future__ import annotations

import calendar
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array
from opfnet.io.tables.stamps import as_durations, read_numbers, read_text
from opfnet.io.tables.words import as_words
from opfnet.support.errors import InputError

#: The words that head a column of labels, by what it then counts. An earlier role outranks a later one.
_ROLES = {
    "second": r"seconds?|secs?|s|sekunden?",
    "minute": r"minutes?|mins?|minuten",
    "quarter hour": r"quarter hours?|viertelstunden?",
    "half hour": r"half hours?",
    "hour": r"hours?|hrs?|h|he|stunden?|heure|hora",
    "date": r"date|date ?time|time ?stamp|datum|zeitstempel|fecha|epoch|unix ?(time)?|ms",
    "day": r"days?|tag|jour",
    "week": r"weeks?|woche",
    "month": r"months?|monat|mois",
    "year": r"years?|jahr",
    "period": r"periods?|intervals?|(time ?)?steps?|(time ?)?slot|quarter",
    "time": r"time|t|zeit|uhrzeit|start|end|from|to",
    "index": r"index|snapshot|unnamed \d+",
    "name": r"scenario|sample",
}
_BESIDE = r"id|no|nr|name|number|utc|gmt|local|cet|cest|est|of|the|in|ending|beginning|settlement|delivery|trading"
_HEADING = re.compile(rf"(({'|'.join(_ROLES.values())}|{_BESIDE})( |$))+")
_SECONDS = {
    "week": 604_800,
    "day": 86_400,
    "hour": 3600,
    "half hour": 1800,
    "quarter hour": 900,
    "minute": 60,
    "second": 1,
}
_WITHIN = ("hour", "half hour", "quarter hour", "minute", "second")
_COUNTS = {"day": (24, 48, 72, 96, 144, 288, 1440), "hour": (2, 4, 6, 12, 60)}  #: of periods that fill one
_MONTHS = {name.lower(): k for names in (calendar.month_abbr, calendar.month_name) for k, name in enumerate(names) if k}
_WEEKDAYS = {name.lower() for name in (*calendar.day_abbr, *calendar.day_name)}
_NUMBER = r"-?\d{1,19}([.,]\d+)?([eE]([-+]?[01]?\d))?"
_LIKE_A_TIME = r"\d:\d\d|\d[-/.]\d+[-/.]\d|\d{4}[- ]?[qw]\d|^\d+\.? \w+\.? \d{4}$|\d{8}t\d|^\d\d/\d\d$"


class Times(NamedTuple):
    readings: list[pd.Index]  #: dates, or durations since some start; several if the day and the month may be swapped
    groups: Array | None = None  #: rows of different groups are not on one time line, as typical days are not


class _Parts(NamedTuple):
    dates: list[pd.Index]  #: the readings of a column of dates, with or without their times
    clock: pd.Index | None
    counts: dict[str | None, Array]  #: columns of numbers, by role
    names: list[pd.Index]
    words: Array | None  #: numbers what stands before the clock, if that is no date


def role_of(heading: str) -> str | None:
    """What a column of labels with this heading counts, or None if it is no such heading."""
    words = as_words(heading[:100])
    # Alone, these are as likely to be a bus or a note.
    if words in ("s", "min", "ms", "start", "end", "from", "to") or not _HEADING.fullmatch(words):
        return None
    words = words.partition(" of ")[0]  # the hour of the day is an hour
    return next((role for role, pattern in _ROLES.items() if re.search(rf"\b({pattern})\b", words)), None)


def times_of(parts: pd.DataFrame) -> Times | None:
    """From a column for each part of the labels, under its heading. None if they are mere numbers or names."""
    dates, clock, counts, names, words = _by_kind(parts)
    if (
        1 < len(parts) < 5
        and (dates or counts or clock is not None)
        and any(labels.is_unique and labels.dtype == object for labels in names)
    ):
        raise _unknown(parts)  # a few named moments, such as the peak and the night
    has_finer = clock is not None or bool(counts.keys() & {*_WITHIN, "period", "time"})
    if dates and dates[0].dtype.kind == "M" and (dates[0] != dates[0].normalize()).any():
        if counts.keys() & {"minute", "period"} and not names and not dates[0].is_unique:
            raise _unknown(parts)
        return Times(dates, _groups(names, dates[0]))
    dates = dates or _dates(counts, has_finer)
    if dates and has_finer and isinstance(dates[0], pd.PeriodIndex):
        dates = []  # a typical day of each month
    within = _within_day(clock, counts, dates[0] if dates else None) if has_finer else None
    if not dates and within is None:
        return _uncounted(counts, names, parts)
    coarse = [pd.Index(values) for role, values in counts.items() if role not in (*_WITHIN, "period", "time")]
    if dates:
        readings = dates if within is None else [days + within for days in dates]
        return Times(readings, _groups(names + coarse, readings[0]))
    if words is not None:
        if 2 * (words.max() + 1) > len(words):
            raise _unknown(parts)  # names such as "winter 18:00"
        return Times([within], words)
    groups = _groups(names + coarse, within)
    return Times([_past_midnight(within) if groups is None and clock is not None else within], groups)


def _by_kind(parts: pd.DataFrame) -> _Parts:
    found = _Parts([], None, {}, [], None)
    for heading, column in parts.items():
        role, labels = role_of(str(heading)), pd.Index(column)
        numbers = _numbers(labels, role)
        readings, words = _stamps(labels) if numbers is None else (_counted_stamps(numbers, role), None)
        if not readings and numbers is not None and role not in ("name", *found.counts):
            found.counts[role] = numbers
        elif not readings:
            found.names.append(labels)
        elif readings[0].dtype.kind == "m":
            found = found._replace(clock=readings[0], words=words) if found.clock is None else found
        elif not found.dates or readings[0].nunique() > found.dates[0].nunique():
            found = found._replace(dates=readings)
        if readings and isinstance(readings[0], pd.PeriodIndex):
            found.names.append(readings[0])
    return found


def _stamps(labels: pd.Index) -> tuple[list[pd.Index], Array | None]:
    """As `read_text`, for labels that may be times already."""
    if labels.dtype.kind in "mM" or isinstance(labels, pd.PeriodIndex):
        if labels.hasnans:
            raise InputError(f"row {np.argmax(labels.isna()) + 1} has no time")
        return [labels], None
    codes, distinct = pd.factorize(labels.astype(str).str.strip())
    readings, words = read_text(pd.Index(distinct))
    return [reading[codes] for reading in readings], None if words is None else words[codes]


def _counted_stamps(numbers: Array, role: str | None) -> list[pd.Index]:
    if role == "name" or (role in ("year", "month", "week", "hour", "minute") and numbers.min() < 1e7):
        return []
    stamps = read_numbers(numbers, whole_days=role in ("date", "day"))
    # Seeds and serial numbers may be as large as Unix times, but do not fall on whole minutes.
    if stamps is None or (role not in ("date", "time", "second") and stamps.second.to_numpy().any()):
        return []
    return [stamps]


def _numbers(labels: pd.Index, role: str | None) -> Array | None:
    if labels.dtype.kind in "iuf":
        return labels.to_numpy(float) if np.isfinite(labels).all() else None
    if labels.dtype.kind in "mM" or (role != "month" and not re.fullmatch(_NUMBER, str(labels[0]).strip())):
        return None
    codes, texts = pd.factorize(labels.astype(str))
    texts = texts.str.strip().str.lower()
    if texts.isin(_MONTHS).all():
        return texts.map(_MONTHS).to_numpy(float)[codes]
    return texts.str.replace(",", ".").to_numpy(float)[codes] if texts.str.fullmatch(_NUMBER).all() else None


def _dates(counts: dict[str | None, Array], has_finer: bool) -> list[pd.Index]:
    """From columns of years, months, weeks and days. Without a year, they are durations since some start."""
    year, month, week, day = (counts.get(role) for role in ("year", "month", "week", "day"))

    def dates(year: Any, month: Any, day: Any) -> pd.DatetimeIndex:
        fields = pd.DataFrame({"year": year + 2000 * (year < 100), "month": month, "day": day})
        try:
            return pd.DatetimeIndex(pd.to_datetime(fields))
        except (ValueError, OverflowError) as error:
            raise InputError("the years, months and days are no dates of the calendar") from error

    if day is None:
        if week is not None and not has_finer:
            return [as_durations(week, _SECONDS["week"])]
        return [] if year is None or month is None else [dates(year, month, 1).to_period("M")]
    if month is not None and year is not None:
        return [dates(year, month, day)]
    if month is not None:
        some_year = 2000 if ((month == 2) & (day == 29)).any() else 2001
        return [dates(some_year, month, day) - pd.Timestamp(some_year, 1, 1)]
    if year is not None and week is None:
        return [dates(year, 1, 1) + as_durations(day - 1, _SECONDS["day"])]
    return [as_durations(day if week is None else 7 * week + day, _SECONDS["day"])]


def _within_day(clock: pd.Index | None, counts: dict[str | None, Array], days: pd.Index | None) -> pd.Index | None:
    """The time since midnight, or since the start if there are no days."""
    if clock is not None:
        return clock
    within, finest = None, "day"
    for role in filter(counts.__contains__, _WITHIN):
        values, seconds = counts[role], _SECONDS[role]
        if role == "hour" and 100 <= np.ptp(values) <= 2400 and (values % 100 < 60).all() and not (values % 5).any():
            if days is None:
                raise InputError("the hours may be times of day, such as 0100")
            values, seconds = values // 100 * 60 + values % 100, 60
        if (days is not None or within is not None) and values.max() * seconds > 25 / 24 * _SECONDS[finest]:
            raise InputError(f"the {role}s count up to {values.max():g}, which is more than one {finest} has")
        durations = as_durations(values, seconds)
        within, finest = durations if within is None else within + durations, role
    period = counts.get("period", counts.get("time"))
    if period is None or finest not in _COUNTS or (within is None and days is None):
        return within
    whole: Any = days if within is None else within if days is None else days + within
    if whole.is_unique and (within is not None or np.ptp(period) == len(period) - 1 > 0):
        return within  # the periods only number the rows
    if within is None and (period % 1).any():
        return _fractions(period)
    shares = _shares(period, pd.factorize(whole, sort=True)[0], finest)
    durations = pd.to_timedelta((shares * _SECONDS[finest]).round(), unit="s")
    return durations if within is None else within + durations


def _shares(period: Array, whole: Array, name: str) -> Array:
    """How much of its day or hour has passed when each period starts. Only one that is complete can show it."""
    period = period - (period.min() > 0)
    counts = pd.Series(period).groupby(whole).agg(["max", "nunique"])
    last = counts["max"].to_numpy() + 1
    ended = (counts["nunique"].to_numpy() == last) | (np.arange(len(last)) < len(last) - 1)
    usual = np.unique(last[ended & np.isin(last, _COUNTS[name])])
    # A day on which the clock is put back has an hour more.
    if len(usual) != 1 or last.max() > usual[0] + usual[0] // 24 or period.min() < 0:
        got = " and ".join(f"{count:g}" for count in np.unique(last)[-3:])
        raise InputError(f"the periods of one {name} count up to {got}, which does not show how long they are")
    return period / usual[0]


def _fractions(values: Array) -> pd.Index:
    """Fractions without a unit are hours or days if they fill whole days as such."""
    for unit in ("hour", "day"):
        steps = np.diff(np.unique(durations := as_durations(values, _SECONDS[unit]))) / np.timedelta64(1, "h")
        span = steps.sum() + steps.min(initial=24)
        if len(steps) and steps.min() <= 1 and span % 24 < 1e-6 and (unit == "hour" or span == 24):
            return durations
    raise InputError("the times are fractions of no known unit, such as a column named hour would give them")


def _uncounted(counts: dict[str | None, Array], names: list[pd.Index], parts: pd.DataFrame) -> Times | None:
    """Labels that give no days and no hours are fractions, row numbers or names, unless they look like times."""
    for role, values in counts.items():
        if (values % 1).any():
            durations = _fractions(values)
            return Times([durations], _groups(names, durations))
        is_row_number = np.diff(np.unique(values)).min(initial=np.inf) in (1, np.inf) and values.min() < 20_000
        if role in ("year", "month", "week") or (role in ("time", "date") and not is_row_number):
            raise _unknown(parts)
    for labels in names:
        texts = labels.astype(str).str.lower()
        is_calendar = role_of(str(labels.name)) in ("date", "day", "week", "month", "year")
        is_calendar |= role_of(str(labels.name)) in ("time", *_WITHIN) and bool(texts.str.match(r"\d").all())
        is_calendar |= bool(len(texts) > 1 and texts.str.strip("0123456789-. ").isin([*_MONTHS, *_WEEKDAYS]).all())
        if is_calendar or 2 * texts.str.contains(_LIKE_A_TIME).sum() > len(texts):
            raise _unknown(parts)
    return None


def _groups(names: list[pd.Index], times: pd.Index) -> Array | None:
    """Names that merely number the rows, or that go with times which never repeat, divide nothing."""
    names = [labels for labels in names if not labels.is_unique]
    return None if not names or times.is_unique else pd.factorize(pd.MultiIndex.from_arrays(names))[0]


def _past_midnight(clock: pd.Index) -> pd.Index:
    """Times of day that run through midnight, forwards or backwards, go on into the next day."""
    day = pd.Timedelta(days=1)
    for sign in (1, -1):
        steps = (sign * (clock[1:] - clock[:-1])) % day
        if len(steps) and (steps > pd.Timedelta(0)).all() and steps.to_numpy().sum() < day:
            return clock[0] + sign * pd.TimedeltaIndex(np.r_[np.timedelta64(0), steps.to_numpy().cumsum()])
    return clock


def _unknown(parts: pd.DataFrame) -> InputError:
    shown = " and ".join(repr(" ".join(map(str, row))[:40]) for row in parts.iloc[:2].itertuples(index=False))
    return InputError(f"labels such as {shown} do not show how long a row lasts")
