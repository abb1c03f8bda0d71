"""The search for a secure dispatch: screen the outages, add a cut for each limit that one breaks, solve, and repeat."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.studies.secure_cuts import Cuts, solve_with_cuts
from opfnet.studies.secure_outages import COLLAPSE, RATINGS, TOLERANCE, Breaches, Outcomes, state_of

MOST_ROUNDS = 100
#: A cut aims inside its limit, so that the rounds end on the safe side: by as much as costs GAP, within this range.
MARGINS = 5 * TOLERANCE, 6e-3
GAP = 5e-4  #: of the cost
SPRING = 0.01  #: of the median price, in the first round
CAUTION = 1.3  #: margins and springs grow by this factor in a round, and fall back when new outages turn up
PATIENCE = 2  #: rounds in which an outage's cuts cannot hold, after which it is given up
NEAR = 0.02  #: p.u.
IDLE = 3  #: rounds in which a cut is not NEAR its bound, after which it is dropped
#: All outages are screened again once the watched ones hold or, while the last such screen found an excess above GROSS
#: p.u., once theirs has fallen to the share SETTLED of it.
GROSS, SETTLED = 0.5, 0.03
WATCHED = 3  #: so many of the worst outages of each limit are screened in every round
MANY = 30  #: the most outages of one limit that get their first cut in a round
EACH = 4  #: the most limits of one outage that get their first cut in a round


class Search:
    """`run` leaves the dispatch in `answers`, and in `breaches` what a screen of all outages finds at it."""

    def __init__(self, case: Case, outcomes: Outcomes, plain: Answers) -> None:
        """`plain` is the optimum without outages."""
        self.case, self.outcomes, self.answers, self.cuts = case, outcomes, plain, Cuts.none(plain)
        self.joined = case  #: with the cuts as rows
        self.given_up, self.strikes = np.zeros(len(outcomes), bool), np.zeros(len(outcomes))
        self.price = max(float(np.median(np.abs(plain.point.price[0, : case.n_bus]))), 1e-6)
        self.losses = np.zeros(outcomes.n_limit, int)  #: the outages that were given up over each limit
        self.breaches = Breaches.joined([])
        self.rounds, self.caution = 0, 1.0

    def run(self, advance: Callable[[int], None]) -> None:
        outcomes, everything = self.outcomes, np.arange(len(self.outcomes))
        watched, worst_of_all = everything[:0], np.inf
        while True:
            strained = self.cuts.take(self.cuts.excess(self.answers) > self.cuts.margin + TOLERANCE)
            watched, least = watched[~self.given_up[watched]], outcomes.least.copy()
            broken, whole = outcomes.screen(self.answers, watched), None
            if not len(strained.bound) and broken.worst() <= SETTLED * worst_of_all * (worst_of_all > GROSS):
                whole = Breaches.joined([broken, outcomes.screen(self.answers, np.setdiff1d(everything, watched))])
                broken = whole.take(~self.given_up[whole.outage])
                new = np.setdiff1d(broken.worst_of_limits(WATCHED * self._depth()).outage, watched)
                watched, worst_of_all = np.union1d(watched, new), broken.worst()
                self.caution **= 0.5 if len(new) else 1
            self._give_up(strained, broken.outage[broken.limit == COLLAPSE], outcomes.least < 0.5 * least)
            broken = broken.take(~self.given_up[broken.outage])
            cuts, room = self._renewed(broken)
            is_tight = room <= 0.5 * self._allowance() or self.rounds > MOST_ROUNDS / 3
            if whole is not None and not len(broken.outage) and is_tight:
                break
            if self.rounds == MOST_ROUNDS or not self._solve(cuts):
                break
            advance(1)
        self.breaches = outcomes.screen(self.answers, everything) if whole is None else whole

    def _depth(self) -> Array:
        """How many outages of each limit get a cut at once. It rises where they turn out hopeless one after another."""
        return np.where(np.arange(len(self.losses)) < RATINGS, MANY, np.clip(self.losses**2, 1, MANY))

    def _allowance(self) -> float:
        """$/h that safety margins may cost."""
        return self.caution**0.5 * GAP * abs(self.answers.cost[0])

    def _give_up(self, cuts: Cuts, collapsed: Array, improves: Array) -> None:
        """At once where not even a free re-dispatch helps, and else after some rounds, or more while it `improves`."""
        strained, suspects = np.unique(cuts.outage), np.union1d(cuts.outage, collapsed)
        self.given_up[suspects] = self.outcomes.are_hopeless(self.answers, suspects)
        # A hopeless outage has bent this dispatch, so less is held against the others.
        self.strikes[strained] += np.where(improves[strained] | self.given_up[strained].any(), 0.5, 1.0)
        self.strikes[np.setdiff1d(collapsed, strained)] += 0.25
        # An outage that some dispatch survived may only be in the way of those that none did, so they go first.
        out = suspects[self.strikes[suspects] >= PATIENCE]
        never = out[self.outcomes.least[out] > TOLERANCE]
        self.given_up[never if len(never) else out] = True
        if self.given_up[suspects].any():  # stiff springs would keep the dispatch where those outages pulled it
            self.caution = 1.0
        lost = np.unique(self.outcomes.keys(cuts.outage, cuts.limit)[self.given_up[cuts.outage]])
        self.losses += np.bincount(lost % len(self.losses), minlength=len(self.losses))

    def _renewed(self, broken: Breaches) -> tuple[Cuts, float]:
        """The cuts for the next solve, and the $/h that the room beyond their margins is worth."""
        outcomes, answers = self.outcomes, self.answers
        cuts = self.cuts.take((self.cuts.idle < IDLE) & ~self.given_up[self.cuts.outage])
        first = broken.worst_of_limits(self._depth()).worst_of_outages(EACH)
        old = outcomes.keys(cuts.outage, cuts.limit)
        again = (cuts.excess(answers) > -MARGINS[0]) | np.isin(old, outcomes.keys(broken.outage, broken.limit))
        if not len(wanted := np.union1d(outcomes.keys(first.outage, first.limit), old[again])):
            return cuts, 0.0
        (outage, limit, excess), slopes = outcomes.linearised(answers, wanted)
        keys = outcomes.keys(outage, limit)
        is_renewed, at = np.isin(old, keys), np.searchsorted(keys, old)
        dual = np.bincount(at[is_renewed], cuts.dual[is_renewed], len(keys))
        margin = self._margins(limit, dual, excess)

        # The limits are not convex. An old cut stays only if here it asks for less than the new one does.
        outdated = is_renewed & (cuts.excess(answers) > np.r_[excess + 0.5 * margin, 0][at])
        outdated |= (cuts.limit == COLLAPSE) & np.isin(cuts.outage, outage)
        cuts = cuts._replace(dual=cuts.dual * ~is_renewed).take(~outdated)
        bound = slopes @ state_of(answers) - excess - margin
        new = Cuts(slopes, bound, margin, outage, limit, dual, np.zeros(len(keys), int))
        return cuts.then(new), float(dual @ np.maximum(-excess - margin, 0))

    def _margins(self, limit: Array, dual: Array, excess: Array) -> Array:
        """A cheap limit gets more, as the dispatch wanders most where that costs little."""
        least, most = (self.caution * end for end in MARGINS)
        roots = np.sqrt(dual.clip(0))
        affordable = self._allowance() / np.maximum(roots * roots.sum(), 1e-300)
        affordable = np.where(dual > 0, affordable, np.minimum(excess, MARGINS[1]))
        return np.clip(affordable, least, most) * self.outcomes.size[limit]

    def _solve(self, cuts: Cuts) -> bool:
        """Where there is no optimum, the outages that ask the most are given up."""
        spring = SPRING * self.price * self.caution**2
        joined, answers, dual = solve_with_cuts(self.case, cuts, self.answers, spring)
        if answers.status[0] != Status.OPTIMAL:
            if not (excess := cuts.excess(self.answers)).max(initial=0) > 0:
                return False
            self.given_up[cuts.outage[excess >= 0.5 * excess.max()]] = True
            return self._solve(cuts.take(~self.given_up[cuts.outage]))
        self.cuts = cuts._replace(dual=dual, idle=np.where(cuts.excess(answers) > -NEAR, 0, cuts.idle + 1))
        self.joined, self.answers, self.rounds = joined, answers, self.rounds + 1
        self.caution = min(CAUTION * self.caution, 10.0)
        return True
