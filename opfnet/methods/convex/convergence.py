"""Rounds of a convex approximation, each around the last solution, until they meet the AC optimality conditions.

The duals of a round are those of the AC problem but for two errors: the penalties pull towards the base point, and the
equations are linearised there. Both are about the prices times the step, so a short step without a violation means that
dispatch, cost and duals have all arrived. A small violation alone does not: it falls with the square of the step.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import Network
from opfnet.grid.tables import Array

MOST_ROUNDS = 100
STEP = 1e-5  #: p.u. and radians, of a bus's voltage magnitude and of the angle across a branch
FLOW_STEP = 1e-5  #: of the active power on a branch, over the largest such flow
NOISY_ROUNDS = 20  #: from here on ten times those will do: where the cost is flat, the solver's own error is a step
LEAST_DAMPING, MOST_DAMPING = 0.02, 1000.0


def step_between(network: Network, before: Answers, after: Answers) -> Array:
    """The change of each bus's voltage magnitude, and of the angle across each branch that carries power."""
    turn = np.subtract(*(after.point.va - before.point.va)[0, network.ends])
    carries = after.flow[0].reshape(4, network.n_branch).any(axis=0)
    return np.nan_to_num(np.r_[(after.point.vm - before.point.vm)[0], turn * carries])


def has_converged(network: Network, before: Answers, after: Answers, stiffness: float, leeway: float = 1.0) -> bool:
    """`stiffness` is the factor on the default penalties. Above 1 a step is short only because it was held back."""
    flow, earlier = (each.flow[0, : network.n_branch] for each in (after, before))
    shares = np.abs(flow - earlier) / max(np.abs(flow).max(initial=0), 1e-3)
    step = np.r_[step_between(network, before, after) / STEP, shares / FLOW_STEP]
    return bool(after.violation[0] <= FEASIBLE and np.abs(step).max() * max(stiffness, 1) <= leeway)


def converge(
    network: Network, found: Answers, next_round: Callable[[Answers, float], Answers], penalty: float
) -> tuple[Answers, bool]:
    """The last solution, and whether it has converged. `next_round` takes a solution and the damping.

    The damping is a factor on the penalties that only shorten a step. It falls while the steps keep their direction,
    and rises when they turn back or a slack stays open.
    """
    damping, least, last_step = 1.0, LEAST_DAMPING / max(penalty, 1), None
    floor = least
    for count in range(MOST_ROUNDS):
        following = next_round(found, damping)
        if following.status[0] != Status.APPROXIMATE:
            if damping >= 1:
                break
            damping = floor = 1.0
            continue
        if has_converged(network, found, following, penalty * damping, 1 if count < NOISY_ROUNDS else 10):
            return following, True
        step = step_between(network, found, following)
        # A linearisation errs by the change of a flow times the step. A violation far above that is an open slack.
        explained = np.abs(following.flow - found.flow).max(initial=0) * np.abs(step).max()
        if following.violation[0] > max(FEASIBLE, 10 * explained):
            if damping >= MOST_DAMPING:
                return following, False
            damping = floor = 2.5 * damping
        elif last_step is not None:
            alignment = step @ last_step / max(np.linalg.norm(step) * np.linalg.norm(last_step), 1e-300)
            floor = max(0.9 * floor, least)
            damping = float(
                np.clip(damping * (2.5 if alignment < -0.5 else 0.4 if alignment > 0.5 else 1), floor, MOST_DAMPING)
            )
        found, last_step = following, step
    return found, False
