"""Taps, shifts and shunts: python benchmarks/controls.py [speed|enumeration|large]

speed        continuous taps and an interface, beside tuned Ipopt and beside the same case without them
enumeration  whole steps beside the best of all settings
large        whole steps of many taps beside continuous ones
"""

import itertools
import sys
import time

import numpy as np
from common import header, row

import opfnet
from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import make_batch
from opfnet.grid.controls import with_controls
from opfnet.grid.network import network_of
from opfnet.kernel.entry import lanes_for
from opfnet.methods.ac.solver import solve_exactly
from opfnet.methods.steps.positions import steps_of

QUIET = {"workers": 1, "progress": False}
LARGE = ("case300_ieee", 0.02, 256), ("case1354_pegase", 0.05, 48)  # the spread of loads, and how many draws


def best_time(work, repeats):
    """The result, and the least seconds of processor time."""
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        result = work()
        seconds.append(time.process_time() - began)
    return result, min(seconds)


def with_taps(case, step=0.0, most=None):
    transformers = case.branches.id[case.branches.tap != 1][:most]
    return case.edit("branches", transformers, tap_min=0.9, tap_max=1.1, tap_step=step)


def with_interface(case):
    """Over the three branches that carry the most, at 95% of what they carry without it."""
    flow = opfnet.solve(case, controls="taps").p_from
    rows = np.argsort(-np.abs(flow))[:3]
    limit = 0.95 * np.abs(flow[rows]).sum()
    return case.add("interfaces", "heavy", branches=case.branches.id[rows], weights=np.sign(flow[rows]), p_max=limit)


def speed():
    header("Case", "Taps", "Saved by taps", "Cost beside Ipopt's", "× Ipopt's speed", "Time in a batch")
    for name, spread, n in LARGE:
        plain = opfnet.load_case(name)
        saved = 1 - opfnet.solve(with_taps(plain), controls="taps").cost / opfnet.solve(plain).cost
        case = with_controls(with_interface(with_taps(plain)), "taps")
        ours, one = best_time(lambda: opfnet.solve(case), 8)  # noqa: B023
        theirs, slow = best_time(lambda: opfnet.solve(case, method="ipopt"), 2)  # noqa: B023
        assert ours.interface_price[0] > 0
        draws = opfnet.sample(plain, n, p=spread, q=spread, seed=0)
        draws = draws[opfnet.solve(plain, draws, **QUIET).solved & opfnet.solve(case, draws, **QUIET).solved]
        each, without = (best_time(lambda: opfnet.solve(c, draws, **QUIET), 3)[1] for c in (case, plain))  # noqa: B023
        ratios = f"{ours.cost / theirs.cost - 1:.0e}", round(slow / one), f"{each / without:.1f}"
        row(f"`{name}`", len(network_of(case).controls), f"{saved:.2%}", *ratios)


def enumerated(case):
    """The cost at every setting, from cold starts; NaN where there is no optimum."""
    steps = steps_of(case)
    positions = np.array(list(itertools.product(*(range(int(last) + 1) for last in steps.last))), float)
    batch = steps.within(make_batch(case).take(np.zeros(len(positions), int)), positions, positions)
    found = Answers.blank(network_of(case), batch.n)
    solve_exactly(case, batch, found, None, lanes_for(batch.n))
    return np.where(found.status == Status.OPTIMAL, found.cost, np.nan)


def small_cases():
    def shunts(case, *rows):
        bus, mvar, steps = np.array(rows).T
        return case.add("shunts", bus=bus, mvar=mvar, steps=steps)

    def shifts(case, ids, step):
        return case.edit("branches", ids, shift_min=-2 * step, shift_max=2 * step, shift_step=step)

    load = opfnet.load_case
    yield with_taps(load("case14_ieee__api"), 0.025), "taps"
    yield with_taps(load("case30_ieee__api"), 0.05), "taps"
    yield with_taps(load("case39_epri__api"), 0.05, 4), "taps"
    yield shifts(load("case30_ieee"), [1, 11, 15, 36], 3), "shifts"
    yield shunts(load("case30_as__api"), (30, 2, 3), (21, 5, 3), (7, 8, 3), (12, -6, 3)), "shunts"
    yield shunts(with_taps(load("case57_ieee"), 0.05, 2), (31, 3, 3), (25, 4, 3)), "taps,shunts"
    mixed = shifts(with_taps(load("case24_ieee_rts__api"), 0.05, 2), [23], 4)
    yield shunts(mixed, (3, 40, 3)), "taps,shifts,shunts"


def enumeration():
    header("Case", "Controls", "Settings", "Feasible", "Within 0.05%", "Best, $/h", "Ours", "Continuous")
    for case, controls in small_cases():
        costs = enumerated(case := with_controls(case, controls))
        ours, best = opfnet.solve(case), np.nanmin(costs)
        counts = len(costs), np.isfinite(costs).sum(), (costs <= 1.0005 * best).sum()
        shares = (f"{cost / best - 1:+z.3%}" for cost in (ours.cost, ours.continuous_cost))
        row(f"`{case.name}`", controls.replace(",", ", "), *counts, f"{best:,.1f}", *shares)


def large():
    header("Case", "Steps of a tap", "Above continuous", "Worst of 8 draws", "Time over continuous")
    for (name, spread, _), step in itertools.product(LARGE, (0.00625, 0.025)):
        case = with_controls(with_taps(opfnet.load_case(name), step), "taps")
        draws = opfnet.sample(case, 8, p=spread, q=spread, seed=0)
        relaxed = best_time(lambda: opfnet.solve(case, continuous=True), 3)[1]  # noqa: B023
        ours, one = best_time(lambda: opfnet.solve(case), 2)  # noqa: B023
        many = opfnet.solve(case, draws, **QUIET)
        shares = (f"{np.max(s.cost / s.continuous_cost - 1):.3%}" for s in (ours, many))
        row(f"`{name}`", round(0.2 / step), *shares, f"{one / relaxed:.1f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "enumeration", "large"):
        {"speed": speed, "enumeration": enumeration, "large": large}[part]()
