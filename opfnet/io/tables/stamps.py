"""One column of dates, times or both, as text or as a program's count of seconds or days."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opfnet.grid.tables import Array
from opfnet.support.errors import InputError

_HINT = r"(?i)\d[^\w%]+\w|\d{8}|\dh\d|\d[ap]m|[a-z]\W+\d{4}"  #: that any time or date has
_ISO = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
# Of a range such as 00:00 - 00:15 the start counts, so the clock ends before a second date.
_HALVES = r"^(?P<date>.*?)(?:(?:^|[ t_,]+)(?P<clock>\d{1,4}(?:[:h]\d\d| ?[ap]\.?m).*?)(?:(?: - |–| to |/\d{4}-).*)?)?$"
_CLOCK = (
    r"^(?P<hour>\d{1,4})(?:[:h](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?)? ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?\(?(?P<zone>z|utc|gmt|(?:utc|gmt)?[-+]\d\d?(?::?\d\d)?|[a-z]{1,4}[tz]|uhr|h)?\)? ?$"
)
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? (?=.*\d{4})"
_YEAR = r"(?:19|20|21)\d\d"
#: The formats that may fit a date, by its shape once its marks are spaces.
_DATES = {
    r"\d{4} \d\d? \d\d?": ("%Y %m %d",),
    r"\d\d? \d\d? \d{4}": ("%d %m %Y", "%m %d %Y"),
    r"\d\d? \d\d? \d\d": ("%d %m %y", "%m %d %y", "%y %m %d"),
    r"\d\d? [a-z]{3} \d{4}": ("%d %b %Y",),
    r"\d\d? [a-z]{3} \d\d": ("%d %b %y",),
    r"[a-z]{3} \d\d? \d{4}": ("%b %d %Y",),
    r"\d{4} [a-z]{3} \d\d?": ("%Y %b %d",),
    rf"{_YEAR}\d{{4}}": ("%Y%m%d",),
}
_MONTHS = {rf"{_YEAR} \d\d": "%Y %m", rf"\d\d {_YEAR}": "%m %Y", r"[a-z]{3} \d{4}": "%b %Y"}
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_UNIX = 3e8, 4.2e9  #: seconds; 1979 to 2103
_SERIALS = 20_000, 80_000  #: a spreadsheet's days; 1954 to 2119
_GRIDS = 3600, 1800, 900, 600, 300, 60  #: seconds; the steps in which tables come


def read_text(texts: pd.Index) -> tuple[list[pd.Index], Array | None]:
    """Every way to read all the texts as times, and the words before the clock if those are no dates."""
    if not re.search(_HINT, texts[0]) or len(texts[0]) > 100:
        return [], None
    if re.fullmatch(_ISO, texts[0]) and texts.str.fullmatch(_ISO).all():
        with suppress(ValueError, OverflowError):
            return [pd.to_datetime(texts, format="ISO8601")], None
    # A year has few distinct dates and few distinct times of day, and each is read once.
    halves = pc.extract_regex(pc.utf8_lower(pa.array(texts, pa.string())), _HALVES)
    if halves.null_count:
        return [], None
    (day, dates), (time, clocks) = (pd.factorize(halves.field(name).to_pandas()) for name in ("date", "clock"))
    parts = clocks.str.extract(_CLOCK)
    has_clock = parts["hour"].notna()
    if (has_clock != (clocks != "")).any():
        return [], None
    if days := _days(dates):
        zones = parts["zone"].to_numpy()[time]
        return [_zoned(reading[day] + _clock(parts)[time], zones) for reading in days], None
    if not has_clock.any():
        return [months[day] for months in _months(dates)], None
    return ([_clock(parts)[time]], day if len(dates) > 1 else None) if has_clock.all() else ([], None)


def read_numbers(values: Array, whole_days: bool) -> pd.DatetimeIndex | None:
    """Dates without marks, Unix times, or a spreadsheet's serials, which are whole only with `whole_days`."""
    low, high, is_whole = values.min(), values.max(), (values % 1 == 0).all()
    digits = len(f"{low:.0f}")
    if is_whole and digits in _COMPACT and 1900 <= low // 10 ** (digits - 4) <= high // 10 ** (digits - 4) < 2200:
        with suppress(ValueError):
            return pd.to_datetime(pd.Index(values.astype(np.int64).astype(str)), format=_COMPACT[digits])
    for ticks in (1, 1e3, 1e6, 1e9):
        if _UNIX[0] * ticks <= low and high <= _UNIX[1] * ticks:
            return pd.to_datetime(np.round(values / ticks).astype(np.int64), unit="s")
    if _SERIALS[0] <= low and high <= _SERIALS[1] and (whole_days or not is_whole):
        return pd.Timestamp("1899-12-30") + as_durations(values, 86_400)
    return None


def as_durations(values: Array, seconds: float) -> pd.TimedeltaIndex:
    """Counts of so many `seconds`. Rounded ones, as 0.33 for 20 minutes, are put back on their grid."""
    exact = values * seconds
    if np.abs(exact).max() > _UNIX[1] * 2:
        raise InputError(f"the times count up to {np.abs(values).max():g}, which is centuries")
    decimals = next((k for k in range(10) if np.allclose(values, values.round(k), rtol=1e-15, atol=0)), 10)
    error = 0.5001 * 10.0**-decimals * seconds
    if seconds >= 60 and decimals and np.abs(exact - (exact / 60).round() * 60).max() > 1e-3:
        for grid in _GRIDS:
            snapped = (exact / grid).round() * grid
            if 2 * error < grid and np.abs(snapped - exact).max() <= error:
                return pd.to_timedelta(snapped, unit="s")
    return pd.to_timedelta(exact.round(), unit="s")


def _spaced(dates: pd.Index) -> pd.Index:
    dates = dates.str.replace(_WEEKDAY, "", regex=True).str.replace(r"[-/., ]+", " ", regex=True).str.strip()
    return dates.str.replace(r"\b([a-z]{3})[a-z]+", r"\1", regex=True)


def _days(dates: pd.Index) -> list[pd.DatetimeIndex]:
    spaced = _spaced(dates)
    found: list[pd.DatetimeIndex] = []
    formats = next((formats for shape, formats in _DATES.items() if spaced.str.fullmatch(shape).all()), ())
    for spelling in formats:
        # Dates with points start with the day, and a short year leads only before dashes.
        if (spelling.startswith("%m") and "." in dates[0]) or (spelling.startswith("%y") and "-" not in dates[0]):
            continue
        with suppress(ValueError, OverflowError):
            days = pd.to_datetime(spaced, format=spelling)
            found += [] if any(days.equals(other) for other in found) else [days]
    return found


def _months(texts: pd.Index) -> list[pd.Index]:
    spaced = _spaced(texts)
    for shape, spelling in _MONTHS.items():
        if spaced.str.fullmatch(shape).all():
            with suppress(ValueError, OverflowError):
                return [pd.to_datetime(spaced, format=spelling).to_period("M")]
    return []


def _clock(parts: pd.DataFrame) -> pd.TimedeltaIndex:
    hour, minute, second = (
        parts[name].fillna("0").str.replace(",", ".").to_numpy(float) for name in ("hour", "minute", "second")
    )
    hour = np.where(parts["half"].notna(), hour % 12 + 12 * (parts["half"] == "p"), hour)
    return pd.to_timedelta(3600 * hour + 60 * minute + second, unit="s")


def _zoned(times: pd.DatetimeIndex, zones: Array) -> pd.DatetimeIndex:
    """With one offset they keep it, and with several they become UTC. A zone's name gives no offset."""
    codes, names = pd.factorize(zones, use_na_sentinel=False)
    matches = [re.fullmatch(r"(?=.)(?:z|utc|gmt)?(?:([-+])(\d\d?):?(\d\d)?)?", str(name)) for name in names]
    # Many offsets are none, but the ends of ranges.
    if len(names) > 3 or not all(matches):
        return times
    parts = [match.groups("0") for match in matches if match]
    minutes = np.array([(-1 if sign == "-" else 1) * (60 * int(hour) + int(minute)) for sign, hour, minute in parts])
    if np.abs(minutes).max() > 14 * 60 or (minutes % 15).any() or 0 < np.ptp(minutes) < 60:
        return times
    in_utc = (times - pd.to_timedelta(minutes[codes], unit="min")).tz_localize("UTC")
    return in_utc if np.ptp(minutes) else in_utc.tz_convert(timezone(timedelta(minutes=int(minutes[0]))))
