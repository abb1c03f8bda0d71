"""Rows in packs of four. A row has one unknown, its price, so a block between two rows would hold a single number.

A host's u, v and q do nothing, and stand for the prices of up to three guests while the system is solved. A guest's own
node is then joined to no other. A product of blocks serves 16 pairs of rows, and eliminating a host serves 64.
"""

from __future__ import annotations

from opfnet.kernel.lanes import inlined, quad
from opfnet.kernel.memory import Work
from opfnet.kernel.nodes import diagonal
from opfnet.kernel.problem import Problem

U, V = 0, 1  #: slots; a guest in neither is in q


@inlined
def pack_blocks(problem: Problem, work: Work) -> None:
    """A negative pivot in place of a host's u or v is one too many, so the guest's own turns positive."""
    graph = problem.graph
    for k in range(len(graph.guests)):
        guest = graph.guests[k]
        own, block = diagonal(problem, work, guest.node), diagonal(problem, work, guest.host)
        if guest.slot == U:
            block.u.u, own.p.p = own.p.p, -own.p.p
        elif guest.slot == V:
            block.v.v, own.p.p = own.p.p, -own.p.p
        else:
            block.q.q = own.p.p
    for k in range(len(graph.packed)):
        data = graph.packed[k]
        block, inverse = work.blocks[data.block], work.units[data.unit].inverse
        rows = quad(data.row_u * inverse, data.row_v * inverse, data.row_p * inverse, data.row_q * inverse)
        block.u.all -= rows * data.column_u
        block.v.all -= rows * data.column_v
        block.p.all -= rows * data.column_p
        block.q.all -= rows * data.column_q


@inlined
def pack_steps(problem: Problem, work: Work) -> None:
    for k in range(len(problem.graph.guests)):
        guest = problem.graph.guests[k]
        own, step = work.nodes[guest.node].step, work.nodes[guest.host].step
        if guest.slot == U:
            step.u = own.p
        elif guest.slot == V:
            step.v = own.p
        else:
            step.q = own.p


@inlined
def unpack_steps(problem: Problem, work: Work) -> None:
    for k in range(len(problem.graph.guests)):
        guest = problem.graph.guests[k]
        own, step = work.nodes[guest.node].step, work.nodes[guest.host].step
        if guest.slot == U:
            own.p, step.u = step.u, 0.0 * step.u
        elif guest.slot == V:
            own.p, step.v = step.v, 0.0 * step.v
        else:
            own.p, step.q = step.q, 0.0 * step.q
