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

    u is eliminated together with the balance that depends on it more, here called a, and then v with the other, b.
    An unknown and its balance make a safe pivot, however small their own entries are.
    """
    crossed = abs(block.u.q) > abs(block.u.p)
    (au, bu), (av, bv) = _swap(crossed, block.u.p, block.u.q), _swap(crossed, block.v.p, block.v.q)
    (aa, bb), ab, uv = _swap(crossed, block.p.p, block.q.q), block.p.q, block.u.v
    (u0, a0, e0), (u1, a1, e1) = _pair(block.u.u, au, aa)

    v0, v1, b0, b1 = u0 * uv + a0 * av, u1 * uv + a1 * av, u0 * bu + a0 * ab, u1 * bu + a1 * ab
    of_v0, of_v1, of_b0, of_b1 = v0 * e0, v1 * e1, b0 * e0, b1 * e1
    vv, bv = block.v.v - of_v0 * v0 - of_v1 * v1, bv - of_b0 * v0 - of_b1 * v1
    (v2, b2, e2), (v3, b3, e3) = _pair(vv, bv, bb - of_b0 * b0 - of_b1 * b1)

    v_u, v_a = -(of_v0 * u0 + of_v1 * u1), -(of_v0 * a0 + of_v1 * a1)
    b_u, b_a = -(of_b0 * u0 + of_b1 * u1), -(of_b0 * a0 + of_b1 * a1)
    block.u.all, block.v.all = _row(crossed, u0, 0.0, a0, 0.0), _row(crossed, u1, 0.0, a1, 0.0)
    block.p.all = _row(crossed, v2 * v_u + b2 * b_u, v2, v2 * v_a + b2 * b_a, b2)
    block.q.all = _row(crossed, v3 * v_u + b3 * b_u, v3, v3 * v_a + b3 * b_a, b3)
    return quad(e0, e1, e2, e3)


@inlined
def _pair(first: Real, across: Real, second: Real) -> tuple[tuple[Real, Real, Real], tuple[Real, Real, Real]]:
    """For a symmetric 2x2 matrix, the two rows of a T that makes it diagonal, each with the inverse of its pivot.

    The first row picks the larger entry on the diagonal, and adds or subtracts the other row if `across` dominates.
    There are only selects, as each lane chooses for itself.
    """
    dominates = abs(across) > 2 * larger(abs(first), abs(second))
    share = select(dominates, with_sign(1.0, across * (first + second)), 0.0)
    x, y = _swap(abs(second) > abs(first), 1.0, share)
    at_first, at_second = first * x + across * y, across * x + second * y
    pivot = x * at_first + y * at_second
    inverse = 1 / pivot
    return (x, y, inverse), (-at_second * inverse, at_first * inverse, pivot / (first * second - across * across))


@inlined
def _row(crossed: Mask, u: Real, v: Real, a: Real, b: Real) -> Quad:
    p, q = _swap(crossed, a, b)
    return quad(u, v, p, q)


@inlined
def _swap(condition: Mask, a: Real, b: Real) -> tuple[Real, Real]:
    return select(condition, b, a), select(condition, a, b)
