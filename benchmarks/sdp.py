"""The semidefinite relaxation by our own solver and by Clarabel, on one core.

python benchmarks/sdp.py                    # six cases, in about a minute
python benchmarks/sdp.py case1354_pegase    # or those that you name
"""

import argparse
import time

import opfnet

CASES = ["case14_ieee", "case57_ieee", "case118_ieee", "case118_ieee__api", "case162_ieee_dtc", "case300_ieee"]
REPEATS = 3


def timed(case, solver):
    """The solution and the best time. The first call also compiles the model."""
    seconds = []
    for _ in range(1 + REPEATS):
        began = time.process_time()
        found = opfnet.solve(case, method="sdp", solver=solver)
        seconds.append(time.process_time() - began)
    return found, min(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES)
    print("| Case | Gap to the AC cost | Answered by | Time | By Clarabel | Speed-up | Bound above Clarabel's |")
    print("|---|---|---|---|---|---|---|")
    for name in parser.parse_args().cases:
        case = opfnet.load_case(name)
        (ours, fast), (theirs, slow) = (timed(case, solver) for solver in ("block", "clarabel"))
        gap = 1 - ours.cost / opfnet.solve(case).cost
        print(
            f"| `{name}` | {gap:z.3%} | {ours.engine} | {1e3 * fast:,.0f} ms | {1e3 * slow:,.0f} ms "
            f"| {slow / fast:.1f} | {ours.cost / theirs.cost - 1:.0e} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
