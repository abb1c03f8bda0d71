"""The block interior point beside its peers, on one core unless a row says otherwise.

python benchmarks/exact.py single | large | batches | verdicts | outages | light | startup
"""

import os
import resource
import subprocess
import sys
import tempfile
from itertools import product
from unittest.mock import patch

import numpy as np
from common import header, row, timed

import opfnet
from opfnet.methods import ipopt as with_ipopt

SEED = 20270102
QUIET = {"workers": 1, "progress": False}


def ipopt(case, scenarios=None, **options):
    """The solution, and the mean seconds inside Ipopt's own call: building the problem is not counted."""
    solution = opfnet.solve(case, scenarios, method="ipopt", **QUIET, **options)
    return solution, float(np.mean(solution.time))


def single():
    """Cold solves of a case that has been solved once; the whole call of `opfnet.solve`."""
    header("case", "ours, ms", "iterations", "Ipopt, ms", "ratio", "cost difference")
    ratios = []
    for name in ["14_ieee", "118_ieee", "300_ieee", "500_goc", "1354_pegase", "2869_pegase", "4917_goc", "9241_pegase"]:
        case = opfnet.load_case(f"case{name}")
        opfnet.solve(case)
        ours, seconds = timed(lambda case=case: opfnet.solve(case), 41 if case.n_bus < 2000 else 7)
        # On the largest case the tuned options take twice as long as Ipopt's defaults, which so are the yardstick.
        with patch.object(with_ipopt, "TUNED", with_ipopt.OPTIONS if case.n_bus > 9000 else with_ipopt.TUNED):
            theirs, slow = min((ipopt(case) for _ in range(3 if case.n_bus < 1500 else 1)), key=lambda pair: pair[1])
        row(case.name, 1e3 * seconds, ours.iterations, round(1e3 * slow), slow / seconds, ours.cost / theirs.cost - 1)
        ratios += [slow / seconds] * (case.n_bus >= 118)
    print(f"\ngeometric mean from 118 buses: {np.exp(np.log(ratios).mean()):.0f}")


def large():
    header("case", "first solve, s", "later solves, s", "iterations", "peak memory of the process, MB")
    for name in ("case13659_pegase", "case30000_goc", "case78484_epigrids"):
        case = opfnet.load_case(name)
        (_, first), (ours, later) = (timed(lambda case=case: opfnet.solve(case)) for _ in range(2))
        row(name, first, later, ours.iterations, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)


def batches():
    """Scenarios around the case's own demand start at its optimum. Those around 85% of it start cold."""
    columns = "ours, ms", "two cores", "Ipopt, ms", "ratio", "warm Ipopt, ms", "ratio", "worst cost difference"
    header("case", "demand", *columns)
    jobs = ("case118_ieee", 0.4, 0.15, 10_000, 30), ("case1354_pegase", 0.1, 0.1, 512, 4)
    jobs += (("case2000_goc", 0.05, 0.05, 128, 2),)
    for (name, p, q, n, few), level in product(jobs, (1.0, 0.85)):
        case = opfnet.load_case(name)
        draws = opfnet.sample(case, n, p=p, q=q, seed=SEED + 2)
        draws = opfnet.Scenarios(pd=level * draws.pd, qd=level * draws.qd)
        opfnet.solve(case, draws[:64], workers=2)
        one, seconds = timed(lambda: opfnet.solve(case, draws, **QUIET), 3)  # noqa: B023
        two, both = timed(lambda: opfnet.solve(case, draws, workers=2, progress=False))  # noqa: B023
        assert np.array_equal(one.pg, two.pg) and one.solved[:few].all()
        (theirs, cold), (_, warm) = ipopt(case, draws[:few]), ipopt(case, draws[:few], start=opfnet.solve(case))
        each, worst = seconds / n, abs(one.cost[:few] / theirs.cost - 1).max()
        peers = round(1e3 * cold), round(cold / each), round(1e3 * warm), round(warm / each)
        row(name, f"{level:.0%}", 1e3 * each, f"{seconds / both:.2f}x", *peers, worst)


def agreement(label, ours, solved, costs):
    both = solved & ours.solved
    infeasible, by_ipopt = ours.status == "infeasible", int((ours.engine == "ipopt").sum())
    counts = (ours.solved, infeasible, ours.status == "failed", infeasible & solved, ours.solved & ~solved)
    row(label, *(int(mask.sum()) for mask in counts), by_ipopt, (ours.cost[both] / costs[both] - 1).max())


AGREEMENT = (
    "scenarios",
    "optimal",
    "infeasible",
    "failed",
    "only Ipopt solves",
    "only we solve",
    "by Ipopt",
    "cost above",
)


def verdicts():
    case, n = opfnet.load_case("case118_ieee__api"), int(sys.argv[2]) if sys.argv[2:] else 2000
    draws = opfnet.sample(case, n, seed=SEED)
    ours, (theirs, _) = opfnet.solve(case, draws, **QUIET), ipopt(case, draws)
    header(*AGREEMENT)
    agreement(f"{n} congested draws", ours, theirs.solved, theirs.cost)
    for label, rows in (("feasible", ours.solved), ("infeasible", ~ours.solved)):
        print(f"{label}: {1e3 * ours.time[rows].mean():.2f} ms; Ipopt {1e3 * theirs.time[rows].mean():.0f} ms")


def outages():
    """Ipopt gets a case from which the branch is deleted."""
    header(*AGREEMENT)
    for name in sys.argv[2:] or ("case118_ieee__sad", "case500_goc"):
        case = opfnet.load_case(name)
        on = (~np.eye(case.n_branch, dtype=bool) & case.branches.in_service)[case.branches.in_service]
        ours, costs = opfnet.solve(case, opfnet.Scenarios(branch_on=on), **QUIET), np.full(len(on), np.nan)
        for k, kept in enumerate(on):
            columns = {column: values[kept] for column, values in case.branches.columns().items()}
            costs[k] = ipopt(case.replace(branches=case.branches.replace(**columns)))[0].cost
        agreement(f"{len(on)} outages of {name}", ours, ~np.isnan(costs), costs)


def light():
    """Lightly loaded grids with varied costs and a unit out, beside the best of Ipopt and of two other starts.

    Those two are Ipopt's too, from voltages at the bottom and at the top of their ranges.
    """
    header("case", "draws", "feasible", "over 1% dearer", "wrongly infeasible", "failed", "over 1% cheaper", "ms")
    for name, n, least, most in (("case39_epri", 1500, 0.3, 0.6), ("case60_c", 300, 0.1, 0.4)):
        case, random = opfnet.load_case(name), np.random.default_rng(SEED)
        load, units = random.uniform(least, most, (n, 1)) * random.uniform(0.8, 1.2, (n, case.n_bus)), case.generators
        on = (np.arange(case.n_gen) != random.integers(0, case.n_gen, (n, 1))) | (random.random((n, 1)) < 0.3)
        cost = units.cost[:, 1] * random.uniform(0.5, 1.5, (n, case.n_gen))
        draws = opfnet.Scenarios(pd=case.pd * load, cost_linear=cost, generator_on=on)
        ours = opfnet.solve(case, draws, **QUIET)
        starts = None, case.buses.vm_min + 0j, case.buses.vm_max + 0j
        best = np.fmin.reduce([ipopt(case, draws, start=start)[0].cost for start in starts])
        counts = ours.solved | np.isfinite(best), ours.cost > 1.01 * best, np.isfinite(best) & ~ours.solved
        counts += ours.status == "failed", ours.cost < 0.99 * best
        row(name, n, *(int(mask.sum()) for mask in counts), 1e3 * ours.time.mean())


def startup():
    def seconds(words, repeats):
        call = [sys.executable, "-m", "opfnet", "solve", *words]
        return timed(lambda: subprocess.run(call, env=environment, check=True, capture_output=True), repeats)[1]

    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        header("first single solve, s", "later, s", "first batch after that, s")
        table = ["case14_ieee", "--loads", "cases/case14_loads.csv"]
        row(seconds(["case118_ieee"], 1), seconds(["case118_ieee"], 5), seconds(table, 1))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (single, large, batches, verdicts, outages, light, startup)}
    parts.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()
