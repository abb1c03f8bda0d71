"""Limits on the difference of two nodes' u: the angle across a branch, or with `far_share` 0 a phase shift."""

from __future__ import annotations

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.network import Network
from opfnet.grid.tables import Array
from opfnet.kernel.graph import record, records
from opfnet.kernel.lanes import inlined, larger
from opfnet.kernel.limits import Aim, Move, Reach, advance_range, follow_range, push_range, start_range
from opfnet.kernel.memory import RANGE, Record, Work
from opfnet.kernel.nodes import diagonal
from opfnet.kernel.ordering import Ordering
from opfnet.kernel.problem import Problem
from opfnet.methods.dispatch import row_of

ANGLE = record("branch block near far", "far_share lower upper")
#: In the workspace: lowest <= slope·difference <= highest. Across an open branch that reads -1 <= 0 <= 1.
ANGLE_LIMITS = ("slope", "lowest", "highest", *RANGE)


def angles_of(ordering: Ordering, branch: Array, nodes: Array, lower: Array, upper: Array) -> Array:
    """`nodes` (2, n) are in the problem's numbers. Where both are the same, the limits are on its u alone."""
    near, far = ordering.position[nodes]
    return records(
        ANGLE, branch=branch, block=ordering.block(near, far), near=near, far=far, far_share=near != far,
        lower=lower, upper=upper,
    )  # fmt: skip


def not_implied(network: Network) -> Array:
    """(n_branch,) which have an angle limit that their rating does not already enforce."""
    widest = _widest_angle(network)
    middle = np.angle(-network.mutual[1] / np.where(network.mutual[0] == 0, 1, -network.mutual[0])) / 2
    is_soft = np.isfinite(network.overload_penalty) | np.isfinite(network.voltage_penalty)[network.ends].any(axis=0)
    widest[network.controls.branch] = widest[is_soft] = np.inf
    needed = (network.angle_min > middle - widest) | (network.angle_max < middle + widest)
    return needed & (network.ends[0] != network.ends[1])


def _widest_angle(network: Network) -> Array:
    """How far the ratings let the angle across each branch depart from its phase shift; infinite if they do not.

    An end's current is own·V + mutual·V', which is at least |mutual|·|V'|·|sin| of the angle between the two terms.
    """
    vm_min = network.vm_min[network.ends]
    with np.errstate(divide="ignore", invalid="ignore"):
        current = network.rating / np.where(network.limits_current, 1, vm_min)
        sine = current / (np.abs(network.mutual) * vm_min[::-1])
        shift = np.angle(network.mutual[1] / network.mutual[0]) / 2
        skew = np.abs(np.angle(-network.own / network.mutual * np.exp(1j * np.outer([-1, 1], shift))))
        return np.where(sine < 1, np.arcsin(sine) + skew, np.inf).min(axis=0)


@inlined
def load_angles(problem: Problem, batch: Batch, start: Point, k: int, work: Work) -> None:
    on, at, per_cost = row_of(batch.branch_on, k), row_of(start.va, k), 1 / work.control[0].cost_scale
    for a in range(len(work.angles)):
        angle, data = work.angles[a], problem.angles[a]
        slope = 1.0 * batch.branch_on[on, data.branch]
        limit_angle(angle, data.lower, data.upper, slope)
        start_range(angle, slope * data.far_share * start.angle_dual[at, data.branch] * per_cost)


@inlined
def limit_angle(angle: Record, lower: float, upper: float, slope: float) -> None:
    """In one lane. With a slope of 0 there is no limit."""
    angle.slope = slope
    angle.lowest = slope * max(lower, -2 * np.pi) if slope else -1.0
    angle.highest = slope * min(upper, 2 * np.pi) if slope else 1.0


@inlined
def store_angles(problem: Problem, work: Work, point: Point, k: int) -> None:
    for b in range(point.angle_dual.shape[1]):
        point.angle_dual[k, b] = 0.0
    for a in range(len(work.angles)):
        angle, data = work.angles[a], problem.angles[a]
        dual = angle.slope * data.far_share * (angle.high.z - angle.low.z)
        point.angle_dual[k, data.branch] += dual * work.control[0].cost_scale


@inlined
def assemble_angles(problem: Problem, work: Work, move: Move) -> None:
    control = work.control[0]
    gap, primal = control.gap, control.primal
    for k in range(len(work.angles)):
        angle, data = work.angles[k], problem.angles[k]
        near, far = work.nodes[data.near], work.nodes[data.far]
        slope = angle.slope
        value = slope * (near.x.u - data.far_share * far.x.u)
        pull, weight, product, broken = advance_range(angle, angle.lowest - value, value - angle.highest, move)
        gap, primal, pull, weight = gap + product, larger(broken, primal), slope * pull, slope * slope * weight
        near.residual.u += pull
        far.residual.u -= data.far_share * pull
        diagonal(problem, work, data.near).u.u += weight
        diagonal(problem, work, data.far).u.u += data.far_share * weight
        work.blocks[data.block].u.u -= data.far_share * weight
    control.gap, control.primal = gap, primal


@inlined
def push_angles(problem: Problem, work: Work, aim: Aim) -> None:
    for k in range(len(work.angles)):
        angle, data = work.angles[k], problem.angles[k]
        by_angle = angle.slope * push_range(angle, aim)
        work.nodes[data.near].step.u += by_angle
        work.nodes[data.far].step.u -= data.far_share * by_angle


@inlined
def follow_angles(problem: Problem, work: Work, aim: Aim, reach: Reach) -> Reach:
    for k in range(len(work.angles)):
        angle, data = work.angles[k], problem.angles[k]
        change = work.nodes[data.near].step.u - data.far_share * work.nodes[data.far].step.u
        reach = follow_range(angle, angle.slope * change, aim, reach)
    return reach
