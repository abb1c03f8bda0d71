"""What learning costs and buys.

python benchmarks/learned.py starts [MODEL_OF_CASE1354] | prediction | generate | foreign PGLEARN_FOLDER OPFDATA_FILE
python benchmarks/learned.py outages | balancing | large | sensitivities | projection | unlabelled
"""

import resource
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import torch
from common import header, row, timed

import opfnet
from opfnet.grid.batch import make_batch
from opfnet.methods.ac.attempts import chunk_size

SEED = 20270102
QUIET = {"workers": 1, "progress": False}


def starts():
    """Exact batches of feasible draws on one core, from the default start and from a model, with inference counted.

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
        names = case.name, "learned" if way["model"] else "default", way["tolerance"] or ""
        errors = found.violation.max(), abs(found.cost / turns[0][0][0].cost - 1).max()
        row(*names, 1e3 * each, found.iterations.mean(), seconds[0] / each, ipopt / each, *errors)


def prediction():
    """Microseconds a scenario on one core: the prediction alone, and whole calls for a single scenario."""
    header("case", "in a chunk", "with outages", "alone", "solve nn", "solve cold", "learned", "at tolerance 1e-3")
    for name in ("case118_ieee__api", "case118_ieee", "case300_ieee"):
        model = opfnet.load_model(name)
        case, one = model.case, opfnet.generate(model.case, 1, p=0.1, split="test").scenarios
        chunks = [opfnet.sample(case, chunk_size(case), p=0.1, branch_outages=share) for share in (0, 1)]
        calls = [(partial(model.as_start.predict_batch, make_batch(case, some)), len(some)) for some in (*chunks, one)]
        ways = {"method": "nn", "model": model}, {}, {"model": model}, {"model": model, "tolerance": 1e-3}
        calls += [(partial(opfnet.solve, case, one, **way), 1) for way in ways]
        row(name, *(round(1e6 * timed(call, 201)[1] / n) for call, n in calls))


def scores(model, exact):
    """Median cost error in percent, median and mean violation, and the mean error of a unit in MW."""
    guess = opfnet.solve(exact.case, exact.scenarios, method="nn", model=model, **QUIET)
    errors = 100 * np.median(abs(guess.cost / exact.cost - 1)), np.median(guess.violation), guess.violation.mean()
    return *errors, abs(guess.pg - exact.pg).mean()


SCORES = "cost error, %", "violation", "mean violation", "pg error, MW"


def labelled(case, n, split="test", **spread):
    return opfnet.generate(case, n, split=split, progress=False, **spread)


def trained(*data, **options):
    """The model, and its seconds by the clock and of the processor."""
    began = time.process_time()
    model, seconds = timed(lambda: opfnet.train(*data, progress=False, **options))
    return model, round(seconds), round(time.process_time() - began)


def outages():
    """Single outages in new scenarios. A fifth of the branches is never out in the training of the second model."""
    shipped = opfnet.load_model("case118_ieee")
    case, held_back = shipped.case, np.random.default_rng(0).permutation(shipped.case.n_branch)[:37]
    known, tests = labelled(case, 20_000, "train", branch_outages=0.8).solution, labelled(case, 2000, branch_outages=1)
    model = trained(known[known.scenarios.branch_on[:, held_back].all(axis=1)])[0]
    is_known = tests.scenarios.branch_on[:, held_back].all(axis=1)
    header("trained on", "tested on", "scenarios", "balance", *SCORES)
    for each, exact, *names in (
        (shipped, tests.solution, "no outages", "all branches"),
        (model, tests.solution[is_known], "outages", "the same branches"),
        (model, tests.solution[~is_known], "outages", "other branches"),
    ):
        for which in ("none", "outages"):
            row(*names, len(exact), which, *scores(each.balanced(which), exact))


def balancing():
    """Microseconds of one core for a scenario, and iterations, with the shipped model."""
    model = opfnet.load_model("case118_ieee")
    header("scenarios", "start", "prediction", "ac", "iterations", "qcac", "its cost error, %", *SCORES[:2])
    for label, share in (("intact", 0), ("single outages", 1)):
        exact = labelled(model.case, 8 * chunk_size(model.case), branch_outages=share).solution
        solve, batch = (
            partial(opfnet.solve, model.case, exact.scenarios, **QUIET),
            make_batch(model.case, exact.scenarios),
        )
        for name, each in (("default", None), ("network", model.balanced("none")), ("balanced", model.balanced("all"))):
            calls = partial(solve, model=each), partial(solve, method="qcac", model=each)
            (ac, for_ac), (qcac, for_qcac) = (least(call, len(exact)) for call in calls)
            alone = least(partial(each.predict_batch, batch), len(exact))[1] if each else ""
            error, own = (
                100 * np.nanmedian(abs(qcac.cost / exact.cost - 1)),
                scores(each, exact)[:2] if each else ("", ""),
            )
            row(label, name, alone, for_ac, ac.iterations.mean(), for_qcac, error, *own)


def least(work, n):
    """The result, and the processor's microseconds for each of `n` in the best of three runs."""
    seconds = []
    for _ in range(3):
        began = time.process_time()
        result = work()
        seconds.append(time.process_time() - began)
    return result, round(1e6 * min(seconds) / n)


def large():
    case, spread = opfnet.load_case("case1354_pegase"), {"p": 0.1, "q": 0.1}
    data = opfnet.load_dataset(sys.argv[2]) if sys.argv[2:] else labelled(case, 8000, "train", **spread)
    model, *seconds = trained(data)
    header("seconds", "of the processor", *SCORES)
    row(*seconds, *scores(model, labelled(case, 300, **spread).solution))


def sensitivities():
    case = opfnet.load_case("case118_ieee")
    exact = labelled(case, 2000).solution
    header("labels", "sensitivities", "seconds", *SCORES, "price error, $/MWh", "iterations of ac")
    for n, with_them in ((1000, False), (1000, True), (2000, False), (4000, False)):
        model, _, seconds = trained(labelled(case, n, "train"), sensitivities=with_them)
        guess, warm = (opfnet.solve(case, exact.scenarios, method=each, model=model, **QUIET) for each in ("nn", "ac"))
        row(n, with_them, seconds, *scores(model, exact), abs(guess.price - exact.price).mean(), warm.iterations.mean())


class Plain(torch.nn.Module):
    """A network as a user might write it: no least squares, and no way round its hidden layers."""

    def __init__(self, data):
        super().__init__()
        self.scaling, self.widths = opfnet.nn.Scaling(data), [data.case.n_bus] * 2 + [data.case.n_gen] * 2
        torch.manual_seed(0)
        sizes = 2 * data.case.n_bus, 128, 128, sum(self.widths)
        first, second, last = (torch.nn.Linear(*pair) for pair in pairwise(sizes))
        self.layers = torch.nn.Sequential(first, torch.nn.SiLU(), second, torch.nn.SiLU(), last)

    def forward(self, batch):
        given = self.scaling.encode(batch)
        vm, va, pg, qg = self.layers(torch.cat([given["pd"], given["qd"]], dim=1)).split(self.widths, dim=1)
        return self.scaling.decode(vm=vm, va=va, pg=pg, qg=qg)


def projection():
    """The last two columns are the median of the worst imbalance, at the zero-injection buses and at the others."""
    case, spread = opfnet.load_case("case89_pegase"), {"p": 0.1, "q": 0.1}
    exact, empty = labelled(case, 500, **spread).solution, np.isin(np.arange(89), opfnet.nn.Projection(case).buses)
    header("network", "labels", "projection", *SCORES[:2], "at those buses", "at the others")
    for kind, n in product(("built-in", "plain"), (100, 2000)):
        data = labelled(case, n, "train", **spread)
        for projects in (False, True):
            network = {"hidden": (128, 128)} if kind == "built-in" else {"network": Plain(data)}
            model = trained(data, projection=projects, epochs=min(100_000 // n, 300), **network)[0]
            for label, each in ((projects, model), ("balanced", model.balanced("all")))[: 2 - projects]:
                guess = opfnet.solve(case, exact.scenarios, method="nn", model=each, **QUIET)
                state = {name: getattr(guess, name) for name in ("vm", "va", "pg", "qg")}
                broken = opfnet.nn.Violations(case)(exact.scenarios.given(), **state)
                missed = broken["p_balance"].maximum(broken["q_balance"]).numpy() / case.base_mva
                row(
                    kind,
                    n,
                    label,
                    *scores(each, exact)[:2],
                    *(np.median(missed[:, at].max(axis=1)) for at in (empty, ~empty)),
                )


def unlabelled():
    case = opfnet.load_case("case118_ieee")
    model, _, seconds = trained(case, lambda seed: opfnet.sample(case, 4096, seed=seed))
    header("seconds", "balance", *SCORES)
    for which in ("none", "all"):
        row(seconds, which, *scores(model.balanced(which), labelled(case, 2000).solution))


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
    studies = outages, balancing, large, sensitivities, projection, unlabelled
    parts = {part.__name__: part for part in (starts, prediction, generate, foreign, *studies)}
    parts.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()
