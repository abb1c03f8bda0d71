"""What a classifier knows of a unit in a re-planning problem, and the rules of thumb that follow from it."""

from __future__ import annotations

import numpy as np

from opfnet.discrete.commitment.problem import Problem
from opfnet.grid.tables import Array

BLOCKS = 6  #: parts of the day, each with its mean change of demand

#: The first columns of `unit_features`. Where one is positive, an operator would think of the unit.
RULES = ("can_rise", "can_fall", "could_start", "could_stop", "switches", "marginal")


def unit_features(problem: Problem) -> Array:
    """(units, features): the `RULES`, then the unit and its declared schedule, then the change of demand."""
    plan, ahead = problem.reference, np.s_[:, problem.start :]
    units, on, pg, change = plan.instance.units, plan.on[ahead], plan.pg[ahead], problem.change[problem.start :]
    more, less = change.clip(0), (-change).clip(0)
    low, high = units.pg_min[:, None], units.pg_max[:, None]
    above, below = on * (high - pg), on * (pg - low)
    switches = plan.on != np.column_stack([units.on_before, plan.on[:, :-1]])
    rules = (
        np.minimum(above, more),
        np.minimum(below, less),
        ~on * (more >= low) * np.minimum(high, more),
        on * (less >= low) * ~units.must_run[:, None] * np.minimum(pg, less),
        switches[ahead],
        np.minimum(above, below) > 1e-3,
    )
    full_cost = units.curve_cost[:, -1] / np.maximum(units.pg_max, 1e-3)
    own = units.pg_max, units.pg_min, full_cost, units.slopes.max(axis=1, initial=0), units.start_cost[:, -1]
    declared = on.mean(axis=1), above.mean(axis=1), below.mean(axis=1), units.min_up, np.arange(len(units))
    blocks = [part.sum() / max(len(part), 1) for part in np.array_split(problem.change, BLOCKS)]
    peak = change[plan.instance.demand[problem.start :].argmax()]
    shared = [problem.start, change.mean(), change.max(), change.min(), peak, *blocks]
    return np.column_stack([*(rule.sum(axis=1) for rule in rules), *own, *declared, np.tile(shared, (len(units), 1))])
