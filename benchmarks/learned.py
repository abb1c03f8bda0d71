"""What learning costs and buys.

python benchmarks/learned.py starts | generate | foreign PGLEARN_FOLDER OPFDATA_FILE
"""

import resource
import sys
import tempfile
from pathlib import Path

from common import header, row, timed

import opfnet

SEED = 20270102
QUIET = {"workers": 1, "progress": False}


def starts():
    """Exact batches of feasible draws on one core, cold and from a model, with inference counted."""
    import torch

    torch.set_num_threads(1)
    header("case", "cold, ms", "iterations", "learned, ms", "iterations", "gain", "over Ipopt", "cost difference")
    compare("case118_ieee__api", opfnet.load_model("case118_ieee__api"), 1088, 30)
    compare("case118_ieee", opfnet.load_model("case118_ieee"), 2176, 30)
    case, spread = opfnet.load_case("case1354_pegase"), {"p": 0.1, "q": 0.1}
    data, labelling = timed(lambda: opfnet.generate(case, 3000, **spread, **QUIET))
    model, training = timed(lambda: opfnet.train(data, hidden=(128, 128), epochs=15, progress=False))
    saved = compare(case.name, model, 256, 4, **spread)
    print(
        f"\nlabels {labelling:.0f} s, training {training:.0f} s: paid for after {(labelling + training) / saved:,.0f}"
    )


def compare(name, model, n, few, **spread):
    case = opfnet.load_case(name)
    draws = opfnet.generate(case, n, seed=SEED, progress=False, **spread).scenarios
    cold, slow = timed(lambda: opfnet.solve(case, draws, **QUIET), 3)
    warm, fast = timed(lambda: opfnet.solve(case, draws, model=model, **QUIET), 3)
    ipopt = opfnet.solve(case, draws[:few], method="ipopt", **QUIET).time.mean()
    times = (1e3 * slow / n, cold.iterations.mean(), 1e3 * fast / n, warm.iterations.mean())
    row(name, *times, slow / fast, ipopt * n / fast, abs(warm.cost / cold.cost - 1).max())
    return (slow - fast) / n


def generate():
    case = opfnet.load_case("case118_ieee")
    opfnet.generate(case, 10)
    with tempfile.TemporaryDirectory() as folder:
        data, seconds = timed(lambda: opfnet.generate(case, 100_000, path=Path(folder) / "data.h5", progress=False))
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"{data}: {seconds:.1f} s, {memory} MB of memory, a file of {data.path.stat().st_size >> 20} MB")


def foreign():
    for path in sys.argv[2:]:
        data = opfnet.load_dataset(path)
        ours = opfnet.solve(data.case, data.scenarios)
        worst = abs(ours.cost / data.solution.cost - 1).max()
        print(f"{ours}; first cost {ours.cost[0]:.2f}; worst difference {worst:.1e}")
        if data.infeasible is not None:
            print("their infeasible samples:", opfnet.solve(data.case, data.infeasible))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (starts, generate, foreign)}
    parts.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()
