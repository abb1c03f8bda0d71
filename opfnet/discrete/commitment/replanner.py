"""Re-planning online: rank the units, plan the likeliest, and widen the choice while there is shortfall."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opfnet.discrete.commitment.exact import solve_mip
from opfnet.discrete.commitment.labels import Labels
from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import LIMIT, Problem, cheapest
from opfnet.discrete.commitment.rankers import LEARNED, RANKERS, Ranker
from opfnet.discrete.commitment.search import Recourses, search
from opfnet.grid.tables import Array
from opfnet.support.errors import InputError, require_choice, require_count

#: Candidates beyond the limit. The MIP's time grows fast with them, and the search's does not.
SPARE = {"search": 15, "mip": 3}
STEPS = 8_000  #: of the search from stored answers
STEPS_A_UNIT = 1_000  #: of one without them
MIP_SECONDS = 5.0  #: for each set of candidates


class Replanner:
    """Answers new demands for one day-ahead plan. `source` is its `Labels`, or just the `Plan` if there are none.

    `ranker` is a name, or a function from a `Problem` to a score for each unit. `solver` is "search" or "mip".
    """

    def __init__(
        self,
        source: Labels | Plan,
        ranker: str | Ranker | None = None,
        *,
        solver: str = "search",
        spare: int | None = None,
        steps: int | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(source, Labels | Plan):
            raise InputError(f"source: expected Labels or a Plan, got {type(source).__name__}")
        self.labels = source if isinstance(source, Labels) else Labels(source, LIMIT, ())
        self.reference, self.solver = self.labels.reference, require_choice("solver", solver, SPARE)
        self.seed = require_count("seed", seed, 0, 2**32 - 1)
        if callable(ranker):
            self.ranker, self._scores = "your ranker", ranker
        else:
            self.ranker = require_choice("ranker", ranker or ("recall" if self.labels else "size"), RANKERS)
            if self.ranker in LEARNED and not self.labels:
                raise InputError(f"ranker: expected labels for {self.ranker} to learn from, got none")
            self._scores = RANKERS[self.ranker](self.labels, self.seed)
        n_units = len(self.reference.on)
        if spare is None:  # size says too little to leave a unit out
            spare = n_units if (self.ranker, self.solver) == ("size", "search") else SPARE[self.solver]
        if steps is None:
            steps = STEPS if self.ranker in LEARNED else STEPS_A_UNIT * n_units
        self.spare, self.steps = require_count("spare", spare, 0), require_count("steps", steps, 0, 10**8)

    def plan(self, demand: Any, start: int = 0, limit: int | None = None) -> Plan:
        """The plan for `demand`, MW for the whole day, once `start` periods have passed."""
        return self.solve(Problem(self.reference, demand, start, self.labels.limit if limit is None else limit))

    def solve(self, problem: Problem) -> Plan:
        began, order = time.perf_counter(), np.argsort(-self._checked_scores(problem), kind="stable")
        count = problem.limit + self.spare
        best = self._among(problem, order[:count], None)
        while best.status == "shortfall" and 0 < count < len(order):
            count *= 2
            best = cheapest(best, self._among(problem, order[:count], best))
        return replace(best, seconds=time.perf_counter() - began)

    def ranking(self, problem: Problem) -> pd.Series:
        """The score of each unit, the likeliest first."""
        names = pd.Index(self.reference.instance.units.name, name="unit")
        return pd.Series(self._checked_scores(problem), names, name="score").sort_values(ascending=False, kind="stable")

    def _checked_scores(self, problem: Problem) -> Array:
        if not isinstance(problem, Problem) or problem.reference is not self.reference:
            raise InputError("problem: expected a Problem whose reference is this replanner's, got another")
        scores = np.asarray(self._scores(problem))
        if scores.shape != (len(self.reference.on),) or scores.dtype.kind not in "biuf" or np.isnan(scores).any():
            raise InputError(
                f"ranker: expected a number for each of {len(self.reference.on)} units, got {scores!r:.60}"
            )
        return scores.astype(float)

    def _among(self, problem: Problem, candidates: Array, earlier: Plan | None) -> Plan:
        if self.solver == "mip":
            return solve_mip(
                problem, candidates, time_limit=MIP_SECONDS, hint=earlier or problem.unchanged, progress=False
            )
        starts = self.labels.recourses if self.ranker in LEARNED else None
        if earlier is not None and earlier.changed.any():
            found = np.flatnonzero(earlier.changed), earlier.on[earlier.changed]
            stored = [(label.rows, label.on) for label in self.labels.solved if starts is not None]
            starts = Recourses.of([found, *stored], self.reference.instance.periods)
        return search(problem, candidates, starts, self.steps, self.seed)

    def __repr__(self) -> str:
        name = self.reference.instance.name
        return f"<Replanner for {name}: {self.ranker} and {self.solver}, {len(self.labels)} labels>"
