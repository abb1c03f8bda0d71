"""Periods that storage and ramps link: against tuned Ipopt, on a large grid, over a year, and in rolling windows.

python benchmarks/periods.py [ipopt] [day] [year] [month] [--rts FOLDER]; by default the first four
"""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import header, row, timed

import opfnet


def study_of(name, hours, batteries, ramp=None):
    """Batteries of 50 MW and 200 MWh at the largest loads, a daily cycle from 60% to 100%, and 5% of noise."""
    case = opfnet.load_case(name)
    level = 0.8 + 0.2 * np.sin(2 * np.pi * np.arange(hours) / 24)
    loads = opfnet.Scenarios(pd=level[:, None] * opfnet.sample(case, hours, p=0.05, seed=1).pd)
    buses = case.buses.id[np.argsort(-case.pd)[:batteries]]
    case = case.add("storage", bus=buses, power=50, energy=200, efficiency=0.95)
    return case if ramp is None else case.edit("generators", ramp=ramp * case.generators.pg_max), loads


def totals(case, loads, **options):
    return opfnet.time_series(case, loads, progress=False, **options).totals()


def against_ipopt():
    """Ipopt's time is that of its iterations alone, with the model built beforehand."""
    case, loads = study_of("case118_ieee", 48, 6, 0.2)
    peer = totals(case, loads, method="ipopt")
    _, slow = timed(lambda: totals(case, loads, method="ipopt"))
    ours, fast = timed(lambda: totals(case, loads), 5)
    _, fresh = timed(lambda: totals(case.replace(), loads), 5)
    found = f"cost within {abs(ours['cost'] / peer['cost'] - 1):.0e} of Ipopt's, which takes {slow:.2f} s"
    row("48 h of case118_ieee, 6 batteries, ramps", fast, f"{found}; {fresh:.3f} s with the analysis")


def large_day():
    case, loads = study_of("case1354_pegase", 24, 20, 0.2)
    totals(case, loads[:3])
    ours, seconds = timed(lambda: totals(case.replace(), loads))
    row("24 h of case1354_pegase, 20 batteries, ramps", seconds, f"{ours['ramp_breaks']} ramps broken")


def whole_year(folder):
    """In a process of its own, for the peak of its memory."""
    case, loads = (opfnet.load_case(folder), folder) if folder else study_of("case118_ieee", 8760, 10)
    totals(case, loads, during=slice(3))
    ours, seconds = timed(lambda: totals(case, loads, workers=2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    verdicts = f"{ours['infeasible_hours']:,.0f} h infeasible, {ours['failed_hours']:,.0f} h failed"
    return seconds, f"{peak:,.0f} MB on two cores; {verdicts}"


def year(folder=None):
    with ProcessPoolExecutor(1) as process:
        label = "a year of RTS-GMLC, all units on" if folder else "a year of case118_ieee, 10 batteries"
        row(label, *process.submit(whole_year, folder).result())


def month():
    case, loads = study_of("case118_ieee", 720, 10)
    rolled, seconds = timed(lambda: totals(case, loads))
    whole, without = totals(case, loads, window=np.inf)["cost"], totals(case, loads, linked=False)["cost"]
    lost = (rolled["cost"] - whole) / (without - whole)
    row(
        "720 h of case118_ieee, 10 batteries", seconds, f"windows lose {lost:.3%} of the {without - whole:,.0f} $ saved"
    )


def main():
    parts = {"year": year, "ipopt": against_ipopt, "day": large_day, "month": month}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rts", metavar="FOLDER", help="RTS-GMLC's tables and day-ahead profiles")
    options = parser.parse_args()
    header("Study", "Seconds", "Result")
    if options.rts:
        year(options.rts)
    for name in options.parts or (() if options.rts else parts):
        parts[name]()


if __name__ == "__main__":
    main()
