"""A commitment for one window: from its LP relaxation, from MIPs over what that leaves open, and from AC checks."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation

from opfnet.grid.tables import Array
from opfnet.methods.mip.highs import Answer, Highs
from opfnet.studies.commitment.network import DcNetwork, Linear, joined, scattered
from opfnet.studies.commitment.review import Review, cuts_of, likely_flows, review, review_plan
from opfnet.studies.commitment.window import CUTS, SLACKS, Window

WHOLE = 1e-5  #: a state that is so close to 0 or 1 is that
AT_ONCE = 1e-3  #: MW of charge beside as much discharge
EARLY_ROUNDS = 3  #: of cuts from the relaxation, which are cheap as they need no MIP
QUICK = 3.0  #: hours; a unit with so short a minimum time may stand in for a fraction of a large one
ROUNDING = 0.3  #: of the gap, for the small MIPs that round the relaxation
LEAST_TIME = 0.5  #: seconds for one of those, whatever the limit
CENT = 0.01  #: $


class Choice(NamedTuple):
    x: Array
    objective: float  #: $, with the prices of whatever gives way
    cost: float  #: without them
    on: Array  #: (n_unit, n)
    found: Review

    @property
    def rank(self) -> tuple[int, float]:
        return int(self.found.failed.sum()), self.objective

    def repeats(self, other: Choice) -> bool:
        return np.array_equal(self.on, other.on) and np.allclose(self.found.stores[1], other.found.stores[1])


class Search:
    def __init__(self, window: Window, time_limit: float) -> None:
        self.time_limit, self._rounding_time = time_limit, 0.0
        self.window, self.mip, self.network = window, window.mip, DcNetwork(window)
        self.bound = -np.inf  #: below it the model, with its cuts so far, has no objective
        self.corrected = np.zeros(window.n, bool)  #: the periods that have a cut
        self._on, self._cuts = self.mip.columns["on"], list[Linear]()
        self._in_the_way, self._integer = (
            np.zeros(len(self._on), bool),
            np.isin(np.arange(len(self.mip.cost)), self._on),
        )
        self._lp, self._in_lp = Highs(self.mip, relaxed=True), np.zeros_like(self.network.watched)

    def run(self, gap: float, spare: float) -> Choice | None:
        """It may end `spare` $ further from its bound than `gap`. None if the units cannot follow their own limits."""
        if (relaxed := self._relaxation()) is None:
            return None
        allowed = gap * abs(self._cost(relaxed)) + CENT
        if (best := self._mended(self._rounded(relaxed, False, ROUNDING * allowed), allowed)) is None:
            return None
        is_open, until = self._fractions(relaxed), time.thread_time() + self.time_limit
        is_quick = self.window.fleet.case.generators.min_up[self.window.fleet.units, None] <= QUICK
        wider = binary_dilation(is_open, np.ones((1, 3))) | (is_quick & is_open.any(axis=0))
        wider |= best.on != (self.mip.values("on", relaxed.solution) > 0.5)
        for is_free, share in ((wider, ROUNDING), (np.ones_like(wider), 1.0)):
            if best.objective <= (target := self.bound + allowed + spare) or time.thread_time() >= until:
                break
            stopping = {"mip_abs_gap": share * (allowed + spare), "objective_target": target}
            answer = self._whole(best.on & ~is_free, best.on | is_free, stopping, best.x, until)
            self.bound = max(self.bound, answer.bound) if is_free.all() else self.bound
            if answer.objective < best.objective - CENT and (other := self._mended(answer, allowed)):
                best = min(best, other, key=lambda choice: choice.rank)
        return best

    def _relaxation(self) -> Answer | None:
        """With the losses linearised at its own flows, and with the cuts for its units, all rounded up."""
        network, values = self.network, self.mip.values
        network.start_from(*likely_flows(self.window))
        first = self._lp.add_rows(*network.balances())
        if (relaxed := self._relaxed()).x is None:
            return None
        network.about = network.flow(values("output", relaxed.solution))
        self._lp.release(first)
        self._lp.add_rows(*network.balances())
        relaxed = self._relaxed()
        on = np.zeros(0, bool)
        for _ in range(EARLY_ROUNDS):
            before, on = on, values("on", relaxed.solution) > WHOLE
            if np.array_equal(on, before) or not self._cut(
                review(self.window, on, values("output", relaxed.solution)), on, relaxed.solution
            ):
                break
            relaxed = self._relaxed()
        self.bound = relaxed.objective
        return relaxed

    def _mended(self, answer: Answer, allowed: float) -> Choice | None:
        """More units where the AC network needs them. One that runs stays on, unless it has been in the way."""
        choices: list[Choice] = []
        while answer.x is not None:
            on, output = self.mip.values("on", answer.x) > 0.5, self.mip.values("output", answer.x)
            found = review_plan(self.window, on, output)
            choices.append(Choice(answer.x, answer.objective, self._cost(answer), on, found))
            if (len(choices) > 1 and choices[-1].repeats(choices[-2])) or not self._cut(found, on, answer.x):
                break
            self.bound = max(self.bound, self._relaxed().objective)
            kept = on & ~self._in_the_way[:, None]
            answer = self._rounded(self._relaxed(kept), kept, ROUNDING * allowed)
        # Of those that fail as seldom the last lacks least, and only its objective counts all cuts.
        return min(reversed(choices), key=lambda choice: choice.rank[0], default=None)

    def _cut(self, found: Review, on: Array, x: Array) -> bool:
        """Whether there are periods that other units would help. Where `x` itself falls short, it has done its best."""
        known = np.vstack([self.mip.values(name, x) * self._is_hard(name) for name in SLACKS[:3]]).sum(axis=0)
        at, weights, least = cuts_of(found, on)
        at, weights, least = (values[known[at] <= found.missing[at] / 2 + AT_ONCE] for values in (at, weights, least))
        if not len(at) or len(self._cuts) == CUTS:
            return False
        self.corrected[at] = True
        self._in_the_way |= (weights[:, : len(on)] < 0).any(axis=0)
        stores = self.mip.columns["output"][self.window.fleet.stores.generator]
        columns = np.c_[self._on[:, at].T, stores[:, at].T, self.mip.columns["unmet"][len(self._cuts), at]]
        matrix = scattered(np.c_[weights, np.ones(len(at))], columns, len(self.mip.cost))
        self._cuts.append(Linear(matrix, least, np.full(len(at), np.inf)))
        self._lp.add_rows(*self._cuts[-1])
        return True

    def _relaxed(self, kept: Any = False) -> Answer:
        """With the units on where they are `kept`."""
        self._lp.restrict(self._on.ravel(), (np.zeros(self._on.shape) + kept).ravel(), np.ones(self._on.size))
        while True:
            self._lp.add_rows(*self.network.rows(self.network.watched & ~self._in_lp))
            self._in_lp, answer = self.network.watched.copy(), self._lp.solve()
            if answer.x is None or not self.network.watch(self.mip.values("output", answer.x)):
                return answer

    def _fractions(self, relaxed: Answer) -> Array:
        return np.abs(self.mip.values("on", relaxed.solution) - 0.5) < 0.5 - WHOLE

    def _rounded(self, relaxed: Answer, kept: Any, allowed: float) -> Answer:
        """Each state that is whole stays, unless the others then cannot be rounded, or only with a shortfall."""
        is_on, is_open = self.mip.values("on", relaxed.solution) > 0.5, self._fractions(relaxed)
        began = time.thread_time()
        until = began + max(self.time_limit - self._rounding_time, LEAST_TIME)
        answer = self._whole(is_on & ~is_open, is_on | is_open, {"mip_abs_gap": allowed}, None, until)
        if answer.x is None or self._lacks(answer) > 2 * self._lacks(relaxed) + allowed:
            answer = self._whole(
                is_on & kept, np.ones_like(is_on), {"mip_abs_gap": allowed / ROUNDING}, answer.x, until
            )
        self._rounding_time += time.thread_time() - began
        return answer

    def _whole(
        self, lower: Array, upper: Array, stopping: dict[str, float], hint: Array | None, until: float
    ) -> Answer:
        """The MIP with `on` in this range. It is solved again if it breaks a limit, or a store burns energy."""
        mip, on = self.mip, self._on.ravel()
        while True:
            rows = joined([self.network.balances(), self.network.rows(self.network.watched), *self._cuts])
            solver = Highs(
                replace(mip.with_rows(*rows), integer=self._integer), options=stopping | {"mip_rel_gap": 0.0}
            )
            solver.restrict(on, 1.0 * lower.ravel(), 1.0 * upper.ravel())
            if hint is not None:
                solver.start_from(on, hint[on].round())
            answer = solver.solve(until)
            if (hint := answer.x) is None:
                return answer
            at_once = np.minimum(mip.values("charge", hint), mip.values("discharge", hint)) > AT_ONCE
            at_once &= ~self._integer[mip.columns["charging"]]
            self._integer[mip.columns["charging"][at_once.any(axis=1)]] = True
            if not self.network.watch(mip.values("output", hint)) and not at_once.any():
                return answer

    def _lacks(self, answer: Answer) -> float:
        """$ for the rows that give way, as they may be far more than the cost."""
        columns = np.concatenate([self.mip.columns[name][self._is_hard(name)] for name in SLACKS])
        return float(self.mip.cost[columns] @ answer.solution[columns])

    def _is_hard(self, slack: str) -> Array:
        """A soft rating has a price of its own, which is a cost like any other."""
        return self.mip.cost[self.mip.columns[slack]] >= self.window.dear

    def _cost(self, answer: Answer) -> float:
        return answer.objective - self._lacks(answer)
