"""Max-cut: the Biq Mac library, and what the gates save.

    python benchmarks/maxcut.py library FOLDER [--time-limit 30] [--only g05_60 g05_80]
    python benchmarks/maxcut.py gates [--seed 0] [--count 3] [--folder FOLDER --only g05_60]

FOLDER holds rudy graphs of the Biq Mac library (https://biqmac.aau.at/biqmaclib.html) and optima.txt, with a name and
its optimum on each line. Run it on one core. Times are CPU seconds, after compilation.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import header, row

from opfnet.discrete.maxcut import AlwaysSolve, SkipRule, load_gate, random_graph, read_graph, solve_maxcut

FIRST_SEED = 3000  # the shipped gate was trained from seed 1000, and all gates were tuned from seed 2000
FAMILIES = [(60, 0.5, "unit"), (80, 0.5, "unit"), (80, 0.99, "sign"), (120, 0.1, "whole"), (80, 0.5, "real")]


def solved(graph, **options):
    began = time.process_time()
    return solve_maxcut(graph, progress=False, **options), time.process_time() - began


def library_files(folder, only):
    """By family, the path and the published optimum of each graph."""
    families = defaultdict(list)
    for name, optimum in map(str.split, (folder / "optima.txt").read_text().strip().splitlines()):
        if not only or Path(name).stem in only:
            families[Path(name).stem].append((folder / name, float(optimum)))
    return families


def library(given):
    header("Family", "Proved", "Optimum found", "Mean s", "Most s", "Mean nodes", "Largest gap left, %")
    for family, files in library_files(given.folder, given.only).items():
        results, seconds = zip(*(solved(path, time_limit=given.time_limit) for path, _ in files), strict=True)
        pairs = list(zip(results, (optimum for _, optimum in files), strict=True))
        if not all(result.cut <= optimum <= result.bound for result, optimum in pairs):
            raise SystemExit(f"{family}: a published optimum lies outside of cut and bound")
        proved, found = sum(one.status == "optimal" for one in results), sum(one.cut == best for one, best in pairs)
        nodes, gap = np.mean([one.nodes for one in results]), max(100 * (one.bound / one.cut - 1) for one in results)
        row(family, f"{proved} of {len(files)}", found, np.mean(seconds), max(seconds), round(nodes), float(gap))


def gates(given):
    if given.folder:
        files = library_files(given.folder, given.only)
        families = {family: [read_graph(path) for path, _ in members] for family, members in files.items()}
    else:
        seeds = range(FIRST_SEED + given.seed * given.count, FIRST_SEED + (given.seed + 1) * given.count)
        families = {
            f"{n} vertices, density {density}, {kind}": [random_graph(n, density, weights=kind, seed=k) for k in seeds]
            for n, density, kind in FAMILIES
        }
    ways = {"always": AlwaysSolve(), "cap": AlwaysSolve(4), "rule": SkipRule(), "learned": load_gate()}
    header("Graphs", "Always, mean s", "Four rounds save, %", "The rule saves, %", "The learned gate saves, %")
    totals = np.zeros(len(ways))
    for family, graphs in families.items():
        seconds = np.zeros(len(ways))
        for graph in graphs:
            results, times = zip(*(solved(graph, gate=gate) for gate in ways.values()), strict=True)
            if len({result.cut for result in results}) > 1:
                raise SystemExit(f"{family}: the gates' cuts differ")
            seconds += times
        row(family, seconds[0] / len(graphs), *100 * (1 - seconds[1:] / seconds[0]))
        totals += seconds
    row("all", totals[0] / sum(map(len, families.values())), *100 * (1 - totals[1:] / totals[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(required=True)
    first, second = parts.add_parser("library"), parts.add_parser("gates")
    first.add_argument("folder", type=Path)
    first.add_argument("--time-limit", type=float, default=30)
    second.add_argument("--folder", type=Path)
    second.add_argument("--seed", type=int, default=0)
    second.add_argument("--count", type=int, default=3)
    for part, run in ((first, library), (second, gates)):
        part.add_argument("--only", nargs="+", help="families")
        part.set_defaults(run=run)
    given = parser.parse_args()
    solved(random_graph(60, seed=1))
    given.run(given)


if __name__ == "__main__":
    main()
