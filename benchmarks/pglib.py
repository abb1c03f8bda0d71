"""Solve every PGLib case, and hold the result against BASELINE.md.

python benchmarks/pglib.py [--least BUSES] [--most BUSES] [--method ipopt]
"""

import argparse

from common import baselines, header, row

import opfnet

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--least", type=int, default=0)
parser.add_argument("--most", type=int, default=10**6)
parser.add_argument("--method", default="ac")
arguments = parser.parse_args()

header("case", "status", "engine", "iterations", "seconds", "cost / baseline - 1", "violation")
results = []
for name, (buses, baseline) in baselines().items():
    if arguments.least <= buses <= arguments.most:
        solution = opfnet.solve(opfnet.load_case(name), method=arguments.method)
        excess = solution.cost / baseline - 1
        row(name, solution.status, solution.engine, solution.iterations, solution.time, excess, solution.violation)
        results.append((name, excess, solution.violation, solution.engine))

missed = [name for name, excess, violation, _ in results if not (excess <= 1e-4 and violation < 1e-6)]
print(f"\n{len(results) - len(missed)} of {len(results)} are optimal at most 1e-4 above the baseline; missed: {missed}")
print(f"by Ipopt: {sum(result[3] == 'ipopt' for result in results)}")
print(f"cost / baseline - 1 from {min(r[1] for r in results):.1e} to {max(r[1] for r in results):.1e}")
print(f"worst violation {max(r[2] for r in results):.1e} p.u.")
