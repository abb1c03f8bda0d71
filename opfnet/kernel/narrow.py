"""Factor and solve for a convex problem whose nodes use only u and p. Its blocks are 2x2: an eighth of the work.

A diagonal block is replaced by its inverse, and the others stay as the elimination leaves them.
"""

from __future__ import annotations

from opfnet.kernel.lanes import Real, inlined
from opfnet.kernel.memory import Record, Work
from opfnet.kernel.problem import Problem


def factor(problem: Problem, work: Work) -> None:
    schedule, blocks, update = problem.graph.schedule, work.blocks, 0
    for k in range(len(work.nodes)):
        first = schedule.start[k]
        pivot = blocks[first]
        per_determinant = 1 / (pivot.u.u * pivot.p.p - pivot.u.p * pivot.u.p)
        pivot.u.u, pivot.p.p = pivot.p.p * per_determinant, pivot.u.u * per_determinant
        pivot.u.p = pivot.p.u = -pivot.u.p * per_determinant
        for a in range(first + 1, schedule.start[k + 1]):
            uu, up = _times(pivot, blocks[a].u.u, blocks[a].p.u)
            pu, pp = _times(pivot, blocks[a].u.p, blocks[a].p.p)
            for b in range(first + 1, a + 1):
                target = blocks[schedule.target[update]]
                (a_u, a_p), (b_u, b_p) = _times(blocks[b], uu, up), _times(blocks[b], pu, pp)
                target.u.u, target.p.u = target.u.u - a_u, target.p.u - a_p
                target.u.p, target.p.p = target.u.p - b_u, target.p.p - b_p
                update += 1


def solve(problem: Problem, work: Work) -> None:
    schedule, blocks, nodes = problem.graph.schedule, work.blocks, work.nodes
    for k in range(len(nodes)):
        x = nodes[k].step
        x.u, x.p = _times(blocks[schedule.start[k]], x.u, x.p)
        x.v = x.q = 0.0 * x.u
        for a in range(schedule.start[k] + 1, schedule.start[k + 1]):
            later, (u, p) = nodes[schedule.row[a]].step, _times(blocks[a], x.u, x.p)
            later.u, later.p = later.u - u, later.p - p
    for k in range(len(nodes) - 1, -1, -1):
        x = nodes[k].step
        u = p = 0.0 * x.u
        for a in range(schedule.start[k] + 1, schedule.start[k + 1]):
            block, later = blocks[a], nodes[schedule.row[a]].step
            u, p = u + block.u.u * later.u + block.u.p * later.p, p + block.p.u * later.u + block.p.p * later.p
        u, p = _times(blocks[schedule.start[k]], u, p)
        x.u, x.p = x.u - u, x.p - p


@inlined
def _times(block: Record, u: Real, p: Real) -> tuple[Real, Real]:
    return block.u.u * u + block.p.u * p, block.u.p * u + block.p.p * p
