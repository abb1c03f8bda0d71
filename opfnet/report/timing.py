"""Running one method against the clock: on one core, after a warm-up, and within a time budget."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.answers import Answers
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.registry import METHODS
from opfnet.results.solution import Solution
from opfnet.run.solving import solve
from opfnet.support.parallel import progress_bar

GROWTH = 4  #: a call takes at most this many times the scenarios that its time is foreseen from


class Run(NamedTuple):
    """What a method solved in its time. The times in `solution` add up to the wall time of the calls."""

    rows: Array  #: positions among the scenarios that it was offered, in order
    solution: Solution

    def on(self, rows: Array) -> Solution:
        """The solution of some of its rows."""
        return self.solution[np.searchsorted(self.rows, rows)]


def run_timed(
    case: Case, scenarios: Scenarios, options: dict[str, Any], budget: float, label: str, progress: bool | None
) -> Run:
    """Solve with these options of `solve` until the scenarios or `budget` seconds are used up.

    A `start` has a row for each scenario, and its own time counts where that is known.
    Every method takes the scenarios in one random order. So a part is a fair sample, even of a time series,
    and a slower method's part lies within a faster one's.
    """
    n, method = len(scenarios), METHODS[options["method"]]
    order, answers = np.random.default_rng(0).permutation(n), Answers.blank(network_of(case), n)
    # Lanes are only as fast as they can be on a whole chunk. Ipopt and the conic solvers take one at a time.
    least = method.chunk_size(case) if method.chunk is None and "solver" not in options else 1

    def call(first: int, count: int) -> tuple[int, float]:
        stop = first + count if first + count + least <= n else n  # leaves no rest that would half fill the lanes
        rows = np.sort(order[first:stop])
        start = {"start": options["start"][rows]} if "start" in options else {}
        chosen, began = scenarios[rows], time.perf_counter()
        found = solve(case, chosen, workers=1, progress=False, **options | start).answers
        seconds, shares = time.perf_counter() - began, np.nan_to_num(found.time) + 1e-12
        before = np.nan_to_num(start["start"].time) if start else 0.0
        answers.put(rows, found._replace(time=before + seconds * shares / shares.sum()))
        return len(rows), seconds

    done, spent, count = 0, 0.0, least
    with progress_bar(label, n, progress) as advance:
        call(0, least)  # loads the code and sets the case up
        while done < n and count >= least:
            solved, seconds = call(done, count)
            advance(solved)
            done, spent = done + solved, spent + seconds
            count = int(min(GROWTH * done, (budget - spent) * done / spent))
    rows = np.sort(order[:done])
    return Run(rows, Solution(case, scenarios[rows], method.name, answers.take(rows)))


def speedup(run: Run, yardstick: Run | None) -> float:
    """The yardstick's time over that of `run`, on the scenarios that both got."""
    if yardstick is None:
        return np.nan
    rows = np.intersect1d(run.rows, yardstick.rows)
    return float(yardstick.on(rows).time.sum() / run.on(rows).time.sum())
