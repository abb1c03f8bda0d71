"""Terms that see a bus's magnitude and one other node: a row, a switched bank, or the give of a soft range."""

from __future__ import annotations

from opfnet.kernel.lanes import inlined, larger
from opfnet.kernel.limits import Aim, Move, Reach, advance, follow, push
from opfnet.kernel.memory import Work
from opfnet.kernel.nodes import couple, diagonal
from opfnet.kernel.problem import Problem


@inlined
def assemble_magnitudes(problem: Problem, work: Work) -> None:
    """A row holds weight·|V|."""
    for k in range(len(problem.magnitudes)):
        data = problem.magnitudes[k]
        bus, priced = work.nodes[data.bus], work.nodes[data.node]
        value, zero = data.weight * bus.x.v, 0.0 * bus.x.v
        priced.residual.p += value
        bus.residual.v += priced.x.p * value
        couple(work, data.link, (zero, zero, zero, zero), (zero, zero, value, zero))


@inlined
def assemble_banks(problem: Problem, work: Work) -> None:
    """A bank draws weight·(v - origin)·|V|² of Q. Its v runs from 1 with no step on to 2 with all."""
    for k in range(len(problem.banks)):
        data = problem.banks[k]
        bus, bank, block = work.nodes[data.bus], work.nodes[data.node], diagonal(problem, work, data.bus)
        whole, zero = data.weight * bus.live * (bus.x.v * bus.x.v), 0.0 * bus.x.v
        drawn, by_bank, price = whole * (bank.x.v - data.origin), whole * bank.x.v, bus.x.q
        bus.residual.q += drawn
        bus.residual.v += 2 * price * drawn
        bank.residual.v += price * by_bank
        block.v.v += 2 * price * drawn
        block.v.q += 2 * drawn
        couple(work, data.link, (zero, zero, zero, zero), (zero, 2 * price * by_bank, zero, by_bank))


@inlined
def assemble_soft(problem: Problem, work: Work, move: Move) -> None:
    """Charge each node that gives way for v - 1. A soft end of a range is weight·(|V| - limit) <= v - 1."""
    control = work.control[0]
    for k in range(len(work.charges)):
        node, price = work.nodes[problem.charges[k].node], work.charges[k].price
        node.residual.v += price * node.x.v
        control.turnover += price * abs(node.x.v - 1)
    for k in range(len(work.soft)):
        end, data = work.soft[k], problem.soft[k]
        bus, give = work.nodes[data.bus], work.nodes[data.node]
        by_bus, zero = data.weight * bus.x.v, 0.0 * bus.x.v
        h = by_bus - data.weight * end.at - (give.x.v - 1)
        z, weight, product = advance(end.limit, h, move)
        control.gap, control.primal = control.gap + product, larger(h, control.primal)
        bus.residual.v += z * by_bus
        give.residual.v -= z * give.x.v
        diagonal(problem, work, data.bus).v.v += weight * by_bus * by_bus
        diagonal(problem, work, data.node).v.v += weight * give.x.v * give.x.v
        couple(work, data.link, (zero, zero, zero, zero), (zero, -weight * by_bus * give.x.v, zero, zero))


@inlined
def push_soft(problem: Problem, work: Work, aim: Aim) -> None:
    for k in range(len(work.soft)):
        data, pushed = problem.soft[k], push(work.soft[k].limit, aim)
        bus, give = work.nodes[data.bus], work.nodes[data.node]
        bus.step.v -= pushed * data.weight * bus.x.v
        give.step.v += pushed * give.x.v


@inlined
def follow_soft(problem: Problem, work: Work, aim: Aim, reach: Reach) -> Reach:
    for k in range(len(work.soft)):
        data = problem.soft[k]
        bus, give = work.nodes[data.bus], work.nodes[data.node]
        reach = follow(work.soft[k].limit, data.weight * bus.x.v * bus.step.v - give.x.v * give.step.v, aim, reach)
    return reach
