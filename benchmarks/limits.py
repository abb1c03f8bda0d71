"""What each kind of limit adds to a solve: `python benchmarks/limits.py [CASE ...]`. Times are of one core's CPU."""

import sys
import time
from functools import partial

import numpy as np
from common import header, row

import opfnet

CASES = ("case300_ieee", "case1354_pegase")


def best(work, repeats):
    """The result and the least CPU time, after a first call that builds the solver."""
    result, seconds = work(), []
    for _ in range(repeats):
        began = time.process_time()
        work()
        seconds.append(time.process_time() - began)
    return result, min(seconds)


def kinds(case, draws):
    """Cases and scenarios whose limits cut into the plain optimum."""
    plain, units, branches, random = opfnet.solve(case), case.generators, case.branches, np.random.default_rng(0)
    yield "none", case, draws

    heavy = np.argsort(-np.abs(plain.p_from) * (plain.loading < 99))[:20]
    members = dict(zip(branches.id[heavy], np.sign(plain.p_from[heavy]), strict=True))
    yield (
        "an interface of 20 branches",
        case.add("interfaces", branches=members, p_max=0.99 * abs(plain.p_from[heavy]).sum()),
        draws,
    )

    rate = 0.3 + 0.7 * random.random(case.n_gen)
    emitting = case.edit("generators", emission_rate=rate)
    yield "an emission cap on all units", emitting.add("emission_caps", limit=0.99 * rate @ plain.pg), draws

    free = np.flatnonzero((plain.pg > units.pg_min + 10) & (plain.pg > 10))
    hub, others = free[0], free[1:51]
    pairs = [{units.id[hub]: 1, units.id[k]: 1} for k in others]
    limited = case.add("constraints", list(range(len(pairs))), pg=pairs, upper=plain.pg[hub] + plain.pg[others] - 2)
    yield "up to 50 constraints that share a unit", limited, draws

    most = 0.1 * (units.pg_max - units.pg_min)
    spare = np.minimum(units.pg_max - plain.pg, most).sum()
    offered = case.edit("generators", reserve_up_max=most, reserve_up_cost=random.random(case.n_gen))
    yield "a reserve on all units", offered.add("reserves", requirement=spare + 0.2 * (most.sum() - spare)), draws

    congested = branches.id[plain.loading > 95]
    yield "soft ratings on the full branches", case.edit("branches", congested, overload_penalty=5), draws
    yield "all ratings soft", case.edit("branches", overload_penalty=1000), draws
    yield "all voltage limits soft", case.edit("buses", voltage_penalty=1e5), draws

    rating = branches.rating_from * (1 + 0.1 * random.random((len(draws), case.n_branch)))
    yield "ratings by scenario", case, opfnet.Scenarios(pd=draws.pd, qd=draws.qd, rating=rating)


def timed(case):
    """For each kind of limit, the ms of a single solve, those of a scenario in a batch, and how many are optimal."""
    draws = opfnet.sample(case, 128 if case.n_bus < 1000 else 32, p=0.01, q=0.01, seed=0)
    market = opfnet.solve(case.edit("branches", rating=np.inf), draws)
    runs = {label: (partial(opfnet.solve, each), hours) for label, each, hours in kinds(case, draws)}
    runs["`redispatch` of a dispatch without ratings"] = partial(opfnet.redispatch, case), market
    for label, (call, hours) in runs.items():
        (_, alone), (found, together) = best(partial(call, hours[0]), 5), best(partial(call, hours, workers=1), 3)
        optimal = np.count_nonzero(getattr(found, "solution", found).status == "optimal")
        yield label, 1e3 * alone, 1e3 * together / len(draws), optimal / len(draws)


def main(names):
    header("Limits", *(f"{what}, {name}" for name in names for what in ("Single", "Batch")), "Optimal")
    plain, *others = zip(*(timed(opfnet.load_case(name)) for name in names), strict=True)
    for cells in others:
        ratios = (f"{ours[k] / base[k]:.1f}" for ours, base in zip(cells, plain, strict=True) for k in (1, 2))
        row(cells[0][0], *ratios, f"{min(each[3] for each in cells):.0%}")


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
