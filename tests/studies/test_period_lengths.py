"""How long a row lasts, however its time is spelled."""

import pickle

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.studies.profiles import combine, step_hours

CASE = opfnet.load_case("case14_ieee")
EXCEL = pd.Timestamp("1899-12-30")
DAY = pd.Timedelta(days=1)


def spelled(pattern):
    return lambda t: {"time": t.strftime(pattern)}


def calendar(t):
    return {"Year": t.year, "Month": t.month, "Day": t.day}


def minutes(t):
    return 60 * t.hour + t.minute


def period(t):
    return minutes(t) // (t[1] - t[0]).components.minutes + 1 if t[1].minute else t.hour + 1


def elapsed(t, unit):
    return (t - t[0]) / pd.Timedelta(1, unit)


#: Each gives columns of labels for whole days of times.
SPELLINGS = {
    "iso": spelled("%Y-%m-%dT%H:%M:%S"),
    "utc": spelled("%Y-%m-%d %H:%MZ"),
    "offset": spelled("%Y-%m-%d %H:%M+05:30"),
    "zone": spelled("%Y/%m/%d %H:%M CET"),
    "day first": spelled("%d/%m/%Y %H:%M"),
    "month first": spelled("%m/%d/%Y %I:%M %p"),
    "short year": spelled("%d.%m.%y %H:%M"),
    "month's name": spelled("%a, %d %B %Y %H:%M"),
    "foreign month": spelled("%d. März %Y %H:%M"),
    "compact": spelled("%Y%m%d%H%M"),
    "range": lambda t: {"time": t.strftime("%d.%m.%Y %H:%M - ") + (t + (t[1] - t[0])).strftime("%d.%m.%Y %H:%M")},
    "ends at 24:00": lambda t: {
        "date": t.strftime("%d.%m.%Y"),
        "time": [f"{m // 60:02}:{m % 60:02}" for m in minutes(t) + (t[1] - t[0]).seconds // 60],
    },
    "date and clock": lambda t: {"Uhrzeit": t.strftime("%H:%M"), "Datum": t.strftime("%d.%m.%Y")},
    "date and hours": lambda t: {"date": t.strftime("%m/%d/%Y"), "hour": (minutes(t) / 60).to_numpy().round(4)},
    "date and period": lambda t: {"Settlement Date": t.strftime("%d/%m/%Y"), "Settlement Period": period(t)},
    "split": lambda t: {"Minute": t.minute, **calendar(t), "Hour": t.hour},
    "no year": lambda t: {"Month": t.strftime("%b"), "Day": t.day, "Hour": t.hour, "Minute": t.minute},
    "period": lambda t: {**calendar(t), "Period": period(t)},
    "period from 0": lambda t: {"day": t.dayofyear + 400 * (t.year - 2020), "interval": period(t) - 1},
    "hours": lambda t: {"hour": elapsed(t, "h").to_numpy().round(2)},
    "hours without a unit": lambda t: {"time": elapsed(t, "h")},
    "minutes": lambda t: {"Time (min)": elapsed(t, "min").astype(int)},
    "seconds": lambda t: {"t_s": elapsed(t, "s").astype(int)},
    "unix": lambda t: {"timestamp": (t - pd.Timestamp(0)) // pd.Timedelta(1, "s")},
    "unix ms": lambda t: {"time": (t - pd.Timestamp(0)) // pd.Timedelta(1, "ms")},
    "serial": lambda t: {"time": (t - EXCEL) / DAY},
    "rounded serial": lambda t: {"Date": ((t - EXCEL) / DAY).to_numpy().round(4)},
}


def hours_of(source):
    return step_hours(None, combine(CASE, source, None, None, None)[0])


def saved(frame, folder, suffix=".csv", **options):
    path = folder / f"loads{suffix}"
    writer = {".xlsx": frame.to_excel, ".parquet": frame.rename(columns=str).to_parquet}
    writer.get(suffix, frame.to_csv)(path, index=False, **options)
    return path


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_no_energy_depends_on_how_the_times_are_spelled(spelling, tmp_path):
    rng = np.random.default_rng(list(SPELLINGS).index(spelling))
    for step in (15, rng.choice([10, 30, 60])):
        start = pd.Timestamp("2024-01-01") + int(rng.integers(1000)) * DAY
        times = pd.date_range(start, periods=rng.integers(1, 4) * 1440 // step, freq=f"{step}min")
        frame = pd.DataFrame({**SPELLINGS[spelling](times), 3: rng.uniform(50, 90, len(times)).round(2)})
        frame = frame.iloc[[np.s_[:], np.s_[::-1], rng.permutation(len(frame))][rng.integers(3)]]
        labels = [name for name in frame if name != 3]
        long = frame.rename(columns={3: "pd"}).assign(bus=3)
        sources = [
            saved(frame, tmp_path),
            saved(long, tmp_path, ".txt", sep=";", decimal=","),
            saved(frame, tmp_path, rng.choice([".xlsx", ".parquet"])),
            pickle.loads(pickle.dumps(opfnet.read_scenarios(tmp_path / "loads.csv", CASE))),
            frame,
            frame.set_index(labels)[3],
        ]
        for source in sources:
            scenarios = combine(CASE, source, None, None, None)[0]
            assert step_hours(None, scenarios) == pytest.approx(np.full(len(times), step / 60))
            assert scenarios.pd[:, 2].sum() == pytest.approx(frame[3].sum())


def span(start, n, freq, **options):
    return pd.date_range(start, periods=n, freq=freq, **options)


QUARTERS, HOURS = span("2026-01-05", 96, "15min"), span("2026-01-06", 24, "h")
MONTHS = [24 * days for days in (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)]


@pytest.mark.parametrize(
    ("labels", "hours"),
    [
        ({"time": QUARTERS.append(HOURS)}, [0.25] * 96 + [1] * 24),
        ({"time": (HOURS - 2 * DAY).append(QUARTERS)[::-1]}, [0.25] * 96 + [1] * 24),
        ({"time": (QUARTERS + pd.Timedelta("15min")).append(HOURS + pd.Timedelta("1h"))}, [0.25] * 96 + [1] * 24),
        ({"time": QUARTERS.append(HOURS + 90 * DAY)}, [0.25] * 96 + [1] * 24),
        ({"time": QUARTERS.delete([10, 12, 40, 41, 42])}, [0.25] * 91),
        ({"time": QUARTERS + pd.to_timedelta(np.arange(96) % 3, "s")}, [0.25] * 96),
        ({"date": span("2026-01-05", 20, "B").strftime("%d/%m/%Y")}, [24] * 20),
        ({"date": span("2026-02-02", 5, "D").strftime("%d/%m/%Y")}, [24] * 5),
        ({"date": span("2026-02-02", 5, "D").strftime("%m/%d/%Y")}, [24] * 5),
        ({"date": [46023, 46024, 46025]}, [24] * 3),
        ({"date": [20260131, 20260201]}, [24] * 2),
        ({"quarter hour": [1, 2, 3]}, [0.25] * 3),
        ({"day": [1, 2, 3]}, [24] * 3),
        ({"week": [1, 2, 3]}, [168] * 3),
        (calendar(span("2026-02-27", 4, "D")), [24] * 4),
        ({"time": span("2026-03-27", 5, "D", tz="Europe/Berlin")}, [24, 24, 23, 24, 24]),
        ({"time": span("2026-10-25", 25, "h", tz="Europe/Berlin")}, [1] * 25),
        ({"time": span("2026-03-29", 92, "15min", tz="Europe/Berlin").tz_localize(None)}, [0.25] * 92),
        ({"date": ["2026-10-25"] * 50 + ["2026-10-26"] * 48, "period": np.r_[1:51, 1:49]}, [0.5] * 98),
        ({"date": ["2026-01-05"] * 96 + ["2026-01-06"] * 7, "period": np.r_[1:97, 1:8]}, [0.25] * 103),
        ({"date": "2026-01-05", "hour": np.arange(8) // 4 + 1, "interval": np.arange(8) % 4 + 1}, [0.25] * 8),
        ({"date": "2026-01-05", "hour": [0, 30, 100, 130]}, [0.5] * 4),
        ({"date": span("2026-01-01", 12, "MS")}, MONTHS),
        ({"date": span("2026-01-01", 12, "ME")}, MONTHS),
        ({"month": span("2026-01-01", 12, "MS").strftime("%b %Y")}, MONTHS),
        ({"Year": 2026, "Month": np.arange(1, 13)}, MONTHS),
        ({"month": np.repeat([1, 7], 12), "hour": np.tile(np.arange(0, 24, 2), 2)}, [2] * 24),
        ({"scenario": np.repeat(["low", "high"], 96), "time": QUARTERS.append(QUARTERS)}, [0.25] * 192),
        ({"time": ["23:30", "23:45", "00:00", "00:15"]}, [0.25] * 4),
        ({"time": ["00:00-00:30", "00:30-01:00"]}, [0.5] * 2),
        ({"time": [1, 2, 3]}, [1] * 3),
        ({"Period": np.arange(1, 97)}, [1] * 96),
        ({"scenario": [0.8, 0.9, 1.0]}, [1] * 3),
        ({"scenario": ["-10%", "NA", "007"]}, [1] * 3),
    ],
)
def test_uneven_periods_gaps_days_and_months(labels, hours, tmp_path):
    frame = pd.DataFrame({**labels, 3: 50.0})
    assert hours_of(frame).tolist() == hours_of(saved(frame, tmp_path)).tolist() == hours


@pytest.mark.parametrize(
    "labels",
    [
        {"Year": 2026, "Month": 1, "Day": 5, "Period": np.arange(1, 9)},
        {"Year": 2026, "Month": 1, "Day": np.repeat([5, 6], [96, 24]), "Period": np.r_[1:97, 1:25]},
        {"date": span("2026-01-01", 12, "MS").strftime("%d/%m/%Y")},  # or twelve days of January
        {"time": QUARTERS[:5].append(QUARTERS[[8, 12]])},
        {"time": QUARTERS[1:2]},
        {"time": [0, 15, 30, 45]},
        {"time": [0, 0.25, 0.5, 0.75]},
        {"hour": [0, 100, 200]},
        {"hour": [0, 0.15, 0.30, 0.45, 1]},
        {"hour": [3, 18]},
        {"scenario": ["peak", "noon"], "hour": [18, 12]},
        {"time": ["15min", "30min"]},
        {"day": [1, 10**18]},
        {"month": [1, 2, 3]},
        {"scenario": ["January", "February"]},
        {"scenario": ["winter 18:00", "summer 12:00"]},
        {"Datum": ["1. März 2026", "2. März 2026"]},
    ],
)
def test_an_unknown_length_is_asked_for(labels, tmp_path):
    frame = pd.DataFrame({**labels, 3: 50.0})
    for source in (frame, saved(frame, tmp_path)):
        with pytest.raises(opfnet.InputError, match="hours="):
            hours_of(source)
        assert step_hours(0.5, combine(CASE, source, None, None, None)[0]).sum() == len(frame) / 2


def test_a_part_of_a_table_keeps_the_length_of_its_rows(tmp_path):
    scenarios = opfnet.read_scenarios(saved(pd.DataFrame({"minute": [0, 15, 30, 45], 3: 50.0}), tmp_path), CASE)
    study = opfnet.time_series(CASE, scenarios[1:])
    study.solution.to_csv(tmp_path / "out")
    assert study.totals()["hours"] == 0.75
    assert pd.read_csv(tmp_path / "out/summary.csv")["scenario"].tolist() == [15, 30, 45]


def test_an_hour_that_repeats_is_named_as_the_clock_change(tmp_path):
    times = span("2026-10-25", 25, "h", tz="Europe/Berlin").tz_localize(None)
    for labels in ({"time": times}, {"date": times.strftime("%d.%m.%Y"), "hour": times.hour}):
        frame = pd.DataFrame({**labels, 3: 50.0})
        assert hours_of(frame).sum() == 25
        with pytest.raises(opfnet.InputError, match=r"row 5: .*clock change.*UTC"):
            hours_of(saved(frame, tmp_path))


def test_availability_finds_its_times_in_another_spelling(tmp_path):
    wind = pd.DataFrame({1: np.arange(96.0)}, QUARTERS)[::-1]
    for spelling in ("day first", "period", "unix"):
        path = saved(pd.DataFrame({**SPELLINGS[spelling](QUARTERS), 3: 50.0}), tmp_path)
        assert combine(CASE, path, wind, None, None)[0].pg_max[:, 0].tolist() == list(range(96))


def test_split_time_columns_give_the_cost_that_matpower_does(root):
    folder = root / "cases/failing/timeseries_split_time_columns"
    totals = opfnet.time_series(opfnet.load_case(folder / "mycase.m"), folder / "loads.csv").totals()
    assert totals["hours"] == 2 and totals["cost"] == pytest.approx(2 * 3146.238667, rel=1e-6)
