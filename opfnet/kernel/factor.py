"""Factor and solve a symmetric indefinite matrix of 4x4 blocks, by a schedule that is fixed beforehand.

Pivoting happens only inside a diagonal block A: it is replaced by the rows of a T for which T·A·Tᵀ is diagonal.
Keeping T, and not the inverse of A, is what keeps the signs of later pivots right near the optimum.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.kernel.lanes import Mask, Quad, Real, inlined, larger, quad, select, total, with_sign
from opfnet.kernel.memory import Record, Work


class Schedule(NamedTuple):
    """Nodes are numbered in the order of their elimination. A column is its diagonal block and then those below."""

    start: np.ndarray  #: (n_node + 1,) first block of each column
    row: np.ndarray  #: (n_block,) node
    target: np.ndarray  #: the block that each product of two blocks in a column updates, in the order of `factor`
    fill: np.ndarray  #: the blocks that are cleared before an assembly


@inlined
def factor(schedule: Schedule, work: Work) -> None:
    """Factor in place, and count the negative eigenvalues."""
    blocks, control = work.blocks, work.control[0]
    negative = quad(control.negative, control.negative, control.negative, control.negative)
    negative = select(negative < 0, negative, 0.0)
    update = 0
    for k in range(len(work.nodes)):
        first, last = schedule.start[k], schedule.start[k + 1]
        diagonal = blocks[first]
        pivots = _diagonalise(diagonal)
        node = work.nodes[k]
        node.pivots.all = pivots
        negative += select(pivots < 0, 1.0, 0.0)
        for a in range(first + 1, last):
            block = blocks[a]
            columns = _columns(block)
            w0, w1 = _combine(columns, diagonal.u), _combine(columns, diagonal.v)
            w2, w3 = _combine(columns, diagonal.p), _combine(columns, diagonal.q)
            block.u.all, block.v.all, block.p.all, block.q.all = w0, w1, w2, w3
            scaled = w0 * node.pivots.u, w1 * node.pivots.v, w2 * node.pivots.p, w3 * node.pivots.q
            for b in range(first + 1, a + 1):
                _subtract_product(blocks[schedule.target[update]], scaled, blocks[b])
                update += 1
    control.negative = total(negative)


@inlined
def solve(schedule: Schedule, work: Work) -> None:
    """Replace the right-hand side in each node's `step` by the solution."""
    blocks, nodes = work.blocks, work.nodes
    for k in range(len(nodes)):
        x = nodes[k].step
        x.all = _dots(blocks[schedule.start[k]], x.all) * nodes[k].pivots.all
        for a in range(schedule.start[k] + 1, schedule.start[k + 1]):
            nodes[schedule.row[a]].step.all -= _combine(_columns(blocks[a]), x)
    for k in range(len(nodes) - 1, -1, -1):
        x = nodes[k].step
        remainder = x.all
        for a in range(schedule.start[k] + 1, schedule.start[k + 1]):
            remainder -= _dots(blocks[a], nodes[schedule.row[a]].step.all) * nodes[k].pivots.all
        x.all = remainder
        x.all = _combine(_columns(blocks[schedule.start[k]]), x)


@inlined
def _columns(block: Record) -> tuple[Quad, Quad, Quad, Quad]:
    return block.u.all, block.v.all, block.p.all, block.q.all


@inlined
def _combine(columns: tuple, weights: Record) -> Quad:
    return columns[0] * weights.u + columns[1] * weights.v + (columns[2] * weights.p + columns[3] * weights.q)


@inlined
def _dots(block: Record, x: Quad) -> Quad:
    return quad(total(block.u.all * x), total(block.v.all * x), total(block.p.all * x), total(block.q.all * x))


@inlined
def _subtract_product(target: Record, left: tuple, right: Record) -> None:
    """target -= left·rightᵀ"""
    a, b, c, d = left
    target.u.all = target.u.all - a * right.u.u - b * right.v.u - c * right.p.u - d * right.q.u
    target.v.all = target.v.all - a * right.u.v - b * right.v.v - c * right.p.v - d * right.q.v
    target.p.all = target.p.all - a * right.u.p - b * right.v.p - c * right.p.p - d * right.q.p
    target.q.all = target.q.all - a * right.u.q - b * right.v.q - c * right.p.q - d * right.q.q


@inlined
def _diagonalise(block: Record) -> Quad:
    """Replace a block, of which the lower triangle counts, by the rows of T. Return the inverse diagonal.

    Each stage moves the row with the dominant entry to the front. If that entry is off the diagonal, its other row is
    added, which does the work of a 2x2 pivot. There are only selects, as each lane chooses for itself.
    """
    a00, a10, a20, a30 = block.u.u, block.u.v, block.u.p, block.u.q
    a11, a21, a31, a22, a32, a33 = block.v.v, block.v.p, block.v.q, block.p.p, block.p.q, block.q.q
    one = select(a00 > a00, a00, 1.0)
    t0, t1, t2, t3 = (
        quad(one, 0.0, 0.0, 0.0),
        quad(0.0, one, 0.0, 0.0),
        quad(0.0, 0.0, one, 0.0),
        quad(0.0, 0.0, 0.0, one),
    )

    best = _weight(a00, a10, a20, a30)
    w1, w2, w3 = _weight(a11, a10, a21, a31), _weight(a22, a20, a21, a32), _weight(a33, a30, a31, a32)
    move, best = w1 > best, larger(w1, best)
    (a00, a11), (a20, a21), (a30, a31) = _swap(move, a00, a11), _swap(move, a20, a21), _swap(move, a30, a31)
    t0, t1 = _swap(move, t0, t1)
    move, best = w2 > best, larger(w2, best)
    (a00, a22), (a10, a21), (a30, a32) = _swap(move, a00, a22), _swap(move, a10, a21), _swap(move, a30, a32)
    t0, t2 = _swap(move, t0, t2)
    move = w3 > best
    (a00, a33), (a10, a31), (a20, a32) = _swap(move, a00, a33), _swap(move, a10, a31), _swap(move, a20, a32)
    t0, t3 = _swap(move, t0, t3)
    x1, x2, x3 = _partner(a00, (a10, a20, a30), (a11, a22, a33))
    b10 = a10 + x1 * a11 + x2 * a21 + x3 * a31
    b20 = a20 + x1 * a21 + x2 * a22 + x3 * a32
    b30 = a30 + x1 * a31 + x2 * a32 + x3 * a33
    t0 = t0 + x1 * t1 + x2 * t2 + x3 * t3
    e0 = 1 / (a00 + x1 * (a10 + b10) + x2 * (a20 + b20) + x3 * (a30 + b30))
    l1, l2, l3 = b10 * e0, b20 * e0, b30 * e0
    a11, a21, a31 = a11 - l1 * b10, a21 - l2 * b10, a31 - l3 * b10
    a22, a32, a33 = a22 - l2 * b20, a32 - l3 * b20, a33 - l3 * b30
    t1, t2, t3 = t1 - l1 * t0, t2 - l2 * t0, t3 - l3 * t0
    block.u.all = t0

    best, w2, w3 = _weight(a11, a21, a31, a31), _weight(a22, a21, a32, a32), _weight(a33, a31, a32, a32)
    move, best = w2 > best, larger(w2, best)
    (a11, a22), (a31, a32), (t1, t2) = _swap(move, a11, a22), _swap(move, a31, a32), _swap(move, t1, t2)
    move = w3 > best
    (a11, a33), (a21, a32), (t1, t3) = _swap(move, a11, a33), _swap(move, a21, a32), _swap(move, t1, t3)
    x2, x3, _ = _partner(a11, (a21, a31, a31), (a22, a33, a33))
    b21, b31 = a21 + x2 * a22 + x3 * a32, a31 + x2 * a32 + x3 * a33
    t1 = t1 + x2 * t2 + x3 * t3
    e1 = 1 / (a11 + x2 * (a21 + b21) + x3 * (a31 + b31))
    l2, l3 = b21 * e1, b31 * e1
    a22, a32, a33 = a22 - l2 * b21, a32 - l3 * b21, a33 - l3 * b31
    t2, t3 = t2 - l2 * t1, t3 - l3 * t1
    block.v.all = t1

    move = abs(a33) > abs(a22)
    (a22, a33), (t2, t3) = _swap(move, a22, a33), _swap(move, t2, t3)
    x3, _, _ = _partner(a22, (a32, a32, a32), (a33, a33, a33))
    b32 = a32 + x3 * a33
    t2 = t2 + x3 * t3
    e2 = 1 / (a22 + x3 * (a32 + b32))
    l3 = b32 * e2
    block.p.all, block.q.all = t2, t3 - l3 * t2
    return quad(e0, e1, e2, 1 / (a33 - l3 * b32))


@inlined
def _weight(diagonal: Real, a: Real, b: Real, c: Real) -> Real:
    return larger(abs(diagonal), 0.5 * larger(abs(a), larger(abs(b), abs(c))))


@inlined
def _swap(condition: Mask, a: Real, b: Real) -> tuple[Real, Real]:
    return select(condition, b, a), select(condition, a, b)


@inlined
def _partner(diagonal: Real, column: tuple, diagonals: tuple) -> tuple[Real, Real, Real]:
    """How much of each other row to add to the pivot's: ±1 of the first whose entry dominates, else nothing."""
    a, b, c = abs(column[0]), abs(column[1]), abs(column[2])
    own = 2 * abs(diagonal)
    first = select(a >= larger(own, larger(b, c)), with_sign(1.0, column[0] * (diagonal + diagonals[0])), 0.0)
    second = select(b > a, with_sign(1.0, column[1] * (diagonal + diagonals[1])), 0.0)
    third = select(c > larger(own, larger(a, b)), with_sign(1.0, column[2] * (diagonal + diagonals[2])), 0.0)
    return first, select(b >= larger(own, c), second, 0.0), third
