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
    """For each scenario, the change of each bus's voltage magnitude and of the angle across each branch in use."""
    turned = after.point.va - before.point.va
    turn = turned[:, network.ends[0]] - turned[:, network.ends[1]]
    carries = after.flow.reshape(len(turn), 4, network.n_branch).any(axis=1)
    return np.nan_to_num(np.hstack([after.point.vm - before.point.vm, turn * carries]))


def has_converged(
    network: Network, before: Answers, after: Answers, stiffness: Array | float, leeway: float = 1.0
) -> Array:
    """`stiffness` is the factor on the default penalties. Above 1 a step is short only because it was held back."""
    flow, earlier = (each.flow[:, : network.n_branch] for each in (after, before))
    shares = np.abs(flow - earlier).max(axis=1, initial=0) / np.abs(flow).max(axis=1, initial=1e-3)
    step = np.maximum(np.abs(step_between(network, before, after)).max(axis=1) / STEP, shares / FLOW_STEP)
    return (after.violation <= FEASIBLE) & (step * np.maximum(stiffness, 1) <= leeway)


def converge(
    network: Network,
    found: Answers,
    next_round: Callable[[Array, Answers, Array], Answers],
    penalty: float,
    leeway: float = 1.0,
) -> Array:
    """Move each solution in `found` on to its last one, and return which have converged.

    `next_round` takes some rows, their solutions and their damping. That is a factor on the penalties that only shorten
    a step. It falls while the steps keep their direction, and rises when they turn back or a slack stays open.
    """
    n, least = len(found.status), LEAST_DAMPING / max(penalty, 1)
    converged, dampings, floors = np.zeros(n, bool), np.ones(n), np.full(n, least)
    last_steps, rows = (
        np.zeros((n, network.n_bus + network.n_branch)),
        np.flatnonzero(found.status == Status.APPROXIMATE),
    )
    for count in range(MOST_ROUNDS):
        if not len(rows):
            break
        before, damping = found.take(rows), dampings[rows]
        after = next_round(rows, before, damping)
        solved, step = after.status == Status.APPROXIMATE, step_between(network, before, after)
        allowed = leeway * (1 if count < NOISY_ROUNDS else 10)
        converged[rows] = solved & has_converged(network, before, after, penalty * damping, allowed)
        # A linearisation errs by the change of a flow times the step. A violation far above that is an open slack.
        explained = np.abs(after.flow - before.flow).max(axis=1, initial=0) * np.abs(step).max(axis=1)
        is_open = after.violation > np.maximum(FEASIBLE, 10 * explained)
        sizes = np.linalg.norm(step, axis=1) * np.linalg.norm(last_steps[rows], axis=1)
        alignment = (step * last_steps[rows]).sum(axis=1) / np.maximum(sizes, 1e-300)
        floors[rows] = np.select([~solved, is_open], [1.0, 2.5 * damping], np.maximum(0.9 * floors[rows], least))
        steered = damping * np.select([alignment < -0.5, alignment > 0.5], [2.5, 0.4], 1.0)
        dampings[rows] = np.where(~solved | is_open, floors[rows], np.clip(steered, floors[rows], MOST_DAMPING))
        found.put(rows[solved], after.take(solved))
        last_steps[rows[solved]] = step[solved]
        is_stuck = np.where(solved, is_open & (damping >= MOST_DAMPING), damping >= 1)
        rows = rows[~(converged[rows] | is_stuck)]
    return converged
