"""What learning costs and buys.

python benchmarks/learned.py starts [MODEL_OF_CASE1354] | prediction | generate | foreign PGLEARN_FOLDER OPFDATA_FILE
"""

import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import header, row, timed

import opfnet
from opfnet.grid.batch import make_batch
from opfnet.methods.ac.attempts import chunk_size

SEED = 20270102
QUIET = {"workers": 1, "progress": False}


def starts():
    """Exact batches of feasible draws on one core, cold and from a model, with inference counted.

    The model of case1354_pegase is read from the file given. If there is none, it is trained and saved there.
    """
    case, spread = opfnet.load_case("case1354_pegase"), {"p": 0.1, "q": 0.1}
    path = Path(sys.argv[2] if len(sys.argv) > 2 else "case1354_pegase.safetensors")
    if not path.exists():
        data, labelling = timed(lambda: opfnet.generate(case, 3000, **spread, **QUIET))
        model, training = timed(lambda: opfnet.train(data, hidden=(128, 128), epochs=15, progress=False))
        print(f"labels {labelling:.0f} s, training {training:.0f} s, saved as {model.save(path)}")
    header("case", "start", "tolerance", "ms", "iterations", "gain", "over Ipopt", "violation", "cost difference")
    compare(opfnet.load_model("case118_ieee__api"), 1088, 20)
    compare(opfnet.load_model("case118_ieee"), 2176, 20)
    compare(opfnet.load_model(path), 192, 3, **spread)


def compare(model, n, few, **spread):
    case = model.case
    draws = opfnet.generate(case, n, seed=SEED, split="test", progress=False, **spread).scenarios
    ipopt = opfnet.solve(case, draws[:few], method="ipopt", **QUIET).time.mean()
    ways = [{"model": start, "tolerance": tolerance} for start in (None, model) for tolerance in (None, 1e-3)]
    # In turns, so that a slow spell of the machine falls on all four alike.
    turns = [[timed(partial(opfnet.solve, case, draws, **way, **QUIET)) for way in ways] for _ in range(5)]
    seconds = np.median([[each for _, each in turn] for turn in turns], axis=0) / n
    for way, (found, _), each in zip(ways, turns[0], seconds, strict=True):
        names = case.name, "learned" if way["model"] else "cold", way["tolerance"] or ""
        errors = found.violation.max(), abs(found.cost / turns[0][0][0].cost - 1).max()
        row(*names, 1e3 * each, found.iterations.mean(), seconds[0] / each, ipopt / each, *errors)


def prediction():
    """Microseconds a scenario on one core: the prediction alone, and whole calls for a single scenario."""
    header("case", "in a chunk", "with outages", "alone", "solve nn", "solve cold", "learned", "at tolerance 1e-3")
    for name in ("case118_ieee__api", "case118_ieee", "case300_ieee"):
        model = opfnet.load_model(name)
        case, one = model.case, opfnet.generate(model.case, 1, p=0.1, split="test").scenarios
        chunks = [opfnet.sample(case, chunk_size(case), p=0.1, branch_outages=share) for share in (0, 1)]
        calls = [(partial(model.predict_batch, make_batch(case, some)), len(some)) for some in (*chunks, one)]
        ways = {"method": "nn", "model": model}, {}, {"model": model}, {"model": model, "tolerance": 1e-3}
        calls += [(partial(opfnet.solve, case, one, **way), 1) for way in ways]
        row(name, *(round(1e6 * timed(call, 201)[1] / n) for call, n in calls))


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
    parts = {part.__name__: part for part in (starts, prediction, generate, foreign)}
    parts.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()
