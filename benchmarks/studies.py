"""Whole processes, from the command line to results on disk: a year of hours, and every single outage.

python benchmarks/studies.py [--year CASE] [--outages CASE] [--seed S] [--keep FOLDER]
python benchmarks/studies.py --memory CASE [--hours N ...]: the peak memory of time series of several lengths
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, row, timed

import opfnet


def write_year(case, folder, seed):
    """Loads with a daily and a yearly cycle and noise; two large, cheap units follow wind and sun."""
    random, times = np.random.default_rng(seed), pd.date_range("2025-01-01", periods=8760, freq="h", name="time")
    day, year = 2 * np.pi * times.hour.to_numpy() / 24, 2 * np.pi * times.dayofyear.to_numpy() / 365
    level = 0.88 - 0.15 * np.cos(day - 0.5) + 0.1 * np.cos(year)
    loads = level[:, None] * opfnet.sample(case, len(times), p=0.1, seed=seed).pd
    pd.DataFrame(loads, times, case.buses.id).to_csv(folder / "loads.csv", float_format="%.4f")
    units = pd.DataFrame({"price": case.generators.cost[:, 1], "size": case.generators.pg_max}, case.generators.id)
    wind, sun = units[units["size"] > 0].nsmallest(5, "price")["size"].nlargest(2).index
    gusts = pd.Series(random.normal(size=len(times))).ewm(span=48).mean().to_numpy()
    shares = {wind: np.clip(0.55 + 2 * gusts, 0, 1), sun: np.maximum(-np.cos(day), 0) * (0.8 - 0.2 * np.cos(year))}
    pd.DataFrame(shares, times).to_csv(folder / "availability.csv", float_format="%.4f")


def command(*words):
    """What the command prints as JSON, and the median of its seconds. The first of four runs may compile."""
    words = [sys.executable, "-m", "opfnet", *map(str, words), "--json"]
    subprocess.run(words, capture_output=True)
    done, seconds = timed(lambda: subprocess.run(words, capture_output=True, text=True), 3)
    if done.returncode > 1 or not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout), seconds


def peak_memory(name, n, seed):
    """MB of a time series: its loads, its tables, and the process at its peak."""
    case = opfnet.load_case(name)
    level = 0.9 - 0.05 * np.cos(2 * np.pi * np.arange(n) / 24)
    loads = np.random.default_rng(seed).uniform(0.99, 1.01, (n, case.n_bus))
    loads *= case.pd
    loads *= level[:, None]
    study = opfnet.time_series(case, opfnet.Scenarios(pd=loads), workers=2, progress=False)
    study.totals()
    tables = sum(table.memory_usage().sum() for table in study.tables().values())
    return loads.nbytes / 1e6, tables / 1e6, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def memory(name, lengths, seed):
    """The loads count twice, as the study keeps a copy."""
    header("Hours", "Loads, MB", "Tables, MB", "Peak, MB", "Peak without them, MB")
    for n in lengths:
        with ProcessPoolExecutor(1) as process:
            loads, tables, peak = process.submit(peak_memory, name, n, seed).result()
        row(f"{n:,}", *(f"{size:,.0f}" for size in (2 * loads, tables, peak, peak - 2 * loads - tables)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--year", default="case118_ieee")
    parser.add_argument("--outages", default="case1354_pegase")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--memory", metavar="CASE")
    parser.add_argument("--hours", type=int, nargs="+", default=[1095, 2190, 4380, 8760])
    options = parser.parse_args()
    if options.memory:
        return memory(options.memory, options.hours, options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        case = opfnet.load_case(options.year)
        write_year(case, folder, options.seed)
        header("Study", "Seconds", "Infeasible", "Failed", "Ipopt's solves alone, s, from 30")

        inputs = ["--loads", folder / "loads.csv", "--availability", folder / "availability.csv", "--per-unit"]
        totals, seconds = command("timeseries", options.year, *inputs, "--out", folder / "year")
        hours = opfnet.time_series(case, inputs[1], availability=inputs[3], per_unit=True).scenarios
        peer = opfnet.solve(case, hours[:: len(hours) // 30], method="ipopt").time.mean() * len(hours)
        row(f"8,760 hours of {options.year}", seconds, totals["infeasible_hours"], totals["failed_hours"], round(peer))

        totals, seconds = command("contingencies", options.outages, "--out", folder / "outages")
        case, n = opfnet.load_case(options.outages), len(totals["outages"])
        lost = np.random.default_rng(options.seed).choice(case.n_branch, 30)
        some = opfnet.Scenarios(branch_on=case.branches.in_service & (np.arange(case.n_branch) != lost[:, None]))
        peer = opfnet.solve(case, some, method="ipopt").time.mean() * n
        row(f"{n:,} outages of {options.outages}", seconds, totals["infeasible"], totals["failed"], round(peer))


if __name__ == "__main__":
    main()
