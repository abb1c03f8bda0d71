"""Ways in which demand may depart from its forecast."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import LIMIT, Problem, require_kind
from opfnet.support.errors import require_count, require_number

MAX_COUNT = 10_000


@dataclass(frozen=True)
class Variations:
    """Demand is its forecast times 1 + e, where e is a stationary AR(1) process that begins in a random period."""

    spread: float = 0.03  #: the standard deviation of e
    persistence: float = 0.95  #: its correlation from one period to the next
    latest: float = 0.5  #: the share of the day that may have passed
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("spread", "persistence", "latest"):
            object.__setattr__(self, name, require_number(name, getattr(self, name), 0, 1))
        object.__setattr__(self, "seed", require_count("seed", self.seed, 0))

    def draw(self, reference: Plan, count: int, limit: int = LIMIT) -> list[Problem]:
        """The first `count` of the seed's variations, which do not depend on `count`."""
        require_kind("reference", reference, Plan)
        return [self._one(reference, k, limit) for k in range(require_count("count", count, 1, MAX_COUNT))]

    def _one(self, reference: Plan, number: int, limit: int) -> Problem:
        random, day = np.random.default_rng([self.seed, number]), reference.instance
        start = max(int(random.integers(min(int(self.latest * day.periods) + 1, day.periods))), reference.start)
        error = random.normal(0, self.spread, day.periods)
        for t in range(1, day.periods):
            error[t] = self.persistence * error[t - 1] + np.sqrt(1 - self.persistence**2) * error[t]
        return Problem(reference, day.demand * np.maximum(1 + error, 0), start, limit)
