"""Committed weeks of RTS-GMLC, or its whole year, from the system's own files. It prints rows of docs/commitment.md.

python benchmarks/commitment.py FOLDER
python benchmarks/commitment.py FOLDER --year
"""

import argparse
import time

import pandas as pd

import opfnet

WEEKS = "2020-02-10", "2020-05-11", "2020-08-10", "2020-11-16"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="with bus.csv, gen.csv, branch.csv, storage.csv and the DAY_AHEAD files")
    parser.add_argument("--weeks", nargs="+", default=WEEKS, help="the first day of each")
    parser.add_argument("--year", action="store_true")
    parser.add_argument("--gap", type=float)
    arguments = parser.parse_args()
    folder, commit = arguments.folder, True if arguments.gap is None else {"gap": arguments.gap}
    opfnet.time_series(opfnet.load_case(folder), folder, during=slice(4), commit=True)  # loads the compiled code
    weeks = {f"week from {day}": (day, f"{pd.Timestamp(day) + pd.Timedelta(days=6):%F}") for day in arguments.weeks}
    print("| Period | Seconds | Cost, M$ | Starts | Gap | Hours with AC cuts | Hours without a dispatch | Violations |")
    print("|---" * 8 + "|")
    for name, during in ({"the year": None} if arguments.year else weeks).items():
        began = time.perf_counter()
        totals = opfnet.time_series(opfnet.load_case(folder), folder, during=during, commit=commit).totals()
        print(
            f"| {name} | {time.perf_counter() - began:.1f} | {totals['cost'] / 1e6:.2f} | {totals['starts']:,} "
            f"| {totals['commitment_gap']:.2%} | {totals['ac_corrected_periods']:,} "
            f"| {totals['infeasible_hours'] + totals['failed_hours']:g} | {totals['commitment_violations']} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
