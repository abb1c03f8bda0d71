"""Single and batch solves of this checkout beside those of another, on one core and in turns.

python benchmarks/beside.py FOLDER      a checkout of another commit, as from `git worktree add`
LARGE=1 python benchmarks/beside.py FOLDER      the largest cases
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from common import header, row, timed

JOBS = [("case14_ieee", 1), ("case118_ieee", 1), ("case300_ieee", 1), ("case1354_pegase", 1), ("case9241_pegase", 1)]
JOBS += [("case118_ieee", 2000), ("case118_ieee__api", 400), ("case300_ieee", 400), ("case1354_pegase", 64)]
if os.environ.get("LARGE"):
    JOBS = [("case30000_goc", 1), ("case9241_pegase", 16)]


def milliseconds():
    import opfnet

    for name, n in JOBS:
        case = opfnet.load_case(name)
        draws = None if n == 1 else opfnet.sample(case, n, p=0.4 if "118" in name else 0.1, q=0.1, seed=20270104)

        def solve(case=case, draws=draws):
            opfnet.solve(case, draws, workers=1, progress=False)

        solve()
        yield 1e3 * min(timed(solve)[1] for _ in range(max(30_000 // (n * case.n_bus), 2))) / n


def of_checkout(folder):
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return json.loads(subprocess.check_output([sys.executable, __file__], env=environment))


if __name__ == "__main__" and len(sys.argv) == 1:
    print(json.dumps(list(milliseconds())))
elif __name__ == "__main__":
    turns = [[of_checkout(folder) for folder in (Path(__file__).parents[1], sys.argv[1])] for _ in range(2)]
    header("case", "scenarios", "this, ms each", "other, ms each", "ratio")
    for k, job in enumerate(JOBS):
        ours, theirs = (min(turn[side][k] for turn in turns) for side in range(2))
        row(*job, ours, theirs, ours / theirs)
