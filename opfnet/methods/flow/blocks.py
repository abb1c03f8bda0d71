"""LU of a matrix of 2x2 blocks whose pattern is symmetric, by the kernel's schedule.

Each place of the schedule holds the block below the diagonal and its mirror above. A diagonal block is in `lower`.
After `factor` that is its inverse, and each upper block has been multiplied by it.
"""

from __future__ import annotations

from opfnet.kernel.factor import Schedule
from opfnet.kernel.lanes import Real, inlined
from opfnet.kernel.memory import Record
from opfnet.methods.flow.layout import Work

Square = tuple[Real, Real, Real, Real]


@inlined
def entries(block: Record) -> Square:
    return block.pa, block.pv, block.qa, block.qv


@inlined
def put(block: Record, values: Square) -> None:
    block.pa, block.pv, block.qa, block.qv = values


@inlined
def _less_product(c: Square, a: Square, b: Square) -> Square:
    return (
        c[0] - a[0] * b[0] - a[1] * b[2], c[1] - a[0] * b[1] - a[1] * b[3],
        c[2] - a[2] * b[0] - a[3] * b[2], c[3] - a[2] * b[1] - a[3] * b[3],
    )  # fmt: skip


@inlined
def _times(a: Square, x: Real, y: Real) -> tuple[Real, Real]:
    return a[0] * x + a[1] * y, a[2] * x + a[3] * y


@inlined
def _less(a: Real, v: Real, block: Square, x: Real, y: Real) -> tuple[Real, Real]:
    return a - block[0] * x - block[1] * y, v - block[2] * x - block[3] * y


@inlined
def factor(schedule: Schedule, work: Work) -> None:
    blocks, update = work.blocks, 0
    for k in range(len(work.steps)):
        first, last = schedule.start[k], schedule.start[k + 1]
        pa, pv, qa, qv = entries(blocks[first].lower)
        scale = 1 / (pa * qv - pv * qa)
        inverse = qv * scale, -pv * scale, -qa * scale, pa * scale
        put(blocks[first].lower, inverse)
        for a in range(first + 1, last):
            lower, upper = entries(blocks[a].lower), entries(blocks[a].upper)
            (pa, qa), (pv, qv) = _times(inverse, upper[0], upper[2]), _times(inverse, upper[1], upper[3])
            upper = pa, pv, qa, qv
            put(blocks[a].upper, upper)
            for b in range(first + 1, a):
                target = blocks[schedule.target[update]]
                put(target.lower, _less_product(entries(target.lower), lower, entries(blocks[b].upper)))
                put(target.upper, _less_product(entries(target.upper), entries(blocks[b].lower), upper))
                update += 1
            target = blocks[schedule.target[update]]
            put(target.lower, _less_product(entries(target.lower), lower, upper))
            update += 1


@inlined
def solve(schedule: Schedule, work: Work, both: bool) -> None:
    """Replace the right-hand side in `a` and `v` by the solution, and with `both` that in `shared_a` and `shared_v`."""
    blocks, steps = work.blocks, work.steps
    for k in range(len(steps)):
        first, x = schedule.start[k], steps[k]
        inverse = entries(blocks[first].lower)
        a, v = _times(inverse, x.a, x.v)
        x.a, x.v = a, v
        if both:
            x.shared_a, x.shared_v = _times(inverse, x.shared_a, x.shared_v)
        for at in range(first + 1, schedule.start[k + 1]):
            y, block = steps[schedule.row[at]], entries(blocks[at].lower)
            y.a, y.v = _less(y.a, y.v, block, a, v)
            if both:
                y.shared_a, y.shared_v = _less(y.shared_a, y.shared_v, block, x.shared_a, x.shared_v)
    for k in range(len(steps) - 1, -1, -1):
        x = steps[k]
        a, v = x.a, x.v
        for at in range(schedule.start[k] + 1, schedule.start[k + 1]):
            y, block = steps[schedule.row[at]], entries(blocks[at].upper)
            a, v = _less(a, v, block, y.a, y.v)
            if both:
                x.shared_a, x.shared_v = _less(x.shared_a, x.shared_v, block, y.shared_a, y.shared_v)
        x.a, x.v = a, v
