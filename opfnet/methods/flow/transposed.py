"""Solves with the transpose of the power flow's own Jacobian, for as many states at a time as there are lanes."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from opfnet.kernel.entry import source_digest
from opfnet.kernel.lanes import OPTIONS, inlined
from opfnet.kernel.memory import Record, all_lanes, count_lanes, lane
from opfnet.methods.flow.blocks import Square, factor, put, solve
from opfnet.methods.flow.equations import assemble, evaluate, sum_own
from opfnet.methods.flow.layout import HELD, Array, Grid, Work
from opfnet.methods.flow.response import switch_branches
from opfnet.support.compiling import cached

TRACE = 1e-10  #: on the diagonal: a controller's pivot, and what keeps a state at the nose of its curve regular


class Switched(NamedTuple):
    """As in `Inputs`."""

    branch_on: Array
    turn: Array
    switched: Array


class States(NamedTuple):
    """A row for each; those `switched` may have one for all. Nodes are the buses and then the remote controllers."""

    va: Array  #: (n, n_node)
    vm: Array
    switched: Switched
    fixed: Array  #: (n, 2, n_node) the angles, and the magnitudes, that are no unknowns
    ties: Array  #: (n, 2, n_tie) `share` and `sense`


@inlined
def _load(grid: Grid, plain: Work, work: Work, states: States, row: int) -> None:
    on, turn, switched = states.switched
    own: Any = Switched(on[min(row, len(on) - 1)], turn[min(row, len(turn) - 1)], switched[min(row, len(switched) - 1)])
    switch_branches(grid, plain, own, own.branch_on, True)
    for k in range(len(grid.nodes)):
        i, point, balance = grid.nodes[k].bus, plain.points[k], work.balances[k]
        point.va, point.vm = states.va[row, i], states.vm[row, i]
        plain.balances[k].hold_va = plain.balances[k].hold_vm = 0.0
        balance.hold_va = HELD if states.fixed[row, 0, i] else TRACE
        balance.hold_vm = HELD if states.fixed[row, 1, i] else TRACE
    for t in range(len(plain.ties)):
        plain.ties[t].share, plain.ties[t].sense = states.ties[row, 0, t], states.ties[row, 1, t]


@inlined
def _turned(block: Record) -> Square:
    return block.pa, block.qa, block.pv, block.qv


@inlined
def _transpose(grid: Grid, plain: Work, work: Work) -> None:
    for k in range(len(grid.nodes)):
        first, balance = grid.schedule.start[k], work.balances[k]
        pa, pv, qa, qv = _turned(plain.blocks[first].lower)
        put(work.blocks[first].lower, (pa + balance.hold_va, pv, qa, qv + balance.hold_vm))
        for at in range(first + 1, grid.schedule.start[k + 1]):
            put(work.blocks[at].lower, _turned(plain.blocks[at].upper))
            put(work.blocks[at].upper, _turned(plain.blocks[at].lower))


@inlined
def _add(total: Record, block: Record, price: Record) -> None:
    total.shared_a += block.pa * price.a + block.qa * price.v
    total.shared_v += block.pv * price.a + block.qv * price.v


@inlined
def _explain(grid: Grid, plain: Work, work: Work) -> None:
    """Add the gradient of the balances, each times its price, to `shared_a` and `shared_v`."""
    for k in range(len(grid.nodes)):
        first, own = grid.schedule.start[k], work.steps[k]
        _add(own, plain.blocks[first].lower, own)
        for at in range(first + 1, grid.schedule.start[k + 1]):
            other = work.steps[grid.schedule.row[at]]
            _add(own, plain.blocks[at].lower, other)
            _add(other, plain.blocks[at].upper, own)


@inlined
def _put_side(grid: Grid, work: Work, states: States, sides: Array, row: int, column: int) -> None:
    """Steps in a magnitude are relative."""
    for k in range(len(grid.nodes)):
        i, step = grid.nodes[k].bus, work.steps[k]
        step.a = sides[row, column, 0, i] * (HELD if states.fixed[row, 0, i] else 1.0)
        step.v = sides[row, column, 1, i] * (HELD if states.fixed[row, 1, i] else states.vm[row, i])
        step.shared_a = step.shared_v = 0.0


@inlined
def _take(grid: Grid, work: Work, states: States, found: Array, row: int, column: int) -> None:
    for k in range(len(grid.nodes)):
        i, step = grid.nodes[k].bus, work.steps[k]
        found[row, column, 0, i], found[row, column, 1, i] = step.a, step.v
        found[row, column, 2, i] = step.shared_v / states.vm[row, i]


class _Compiled:
    sources = tuple(Path(__file__).with_name(f"{name}.py") for name in ("layout", "blocks", "equations", "response"))


def _build() -> Callable:
    digest = source_digest(_Compiled)

    def transposed(grid: Grid, plain: Work, work: Work, states: States, sides: Array, found: Array) -> None:
        """`plain` keeps the Jacobian, and `work` gets the factors. Lanes that are left over repeat the last state."""
        width, last, wide, factors = count_lanes(work), len(sides) - 1, all_lanes(plain), all_lanes(work)
        for first in range(0, len(sides) if digest else 0, width):
            for k in range(width):
                _load(grid, lane(plain, k), lane(work, k), states, min(first + k, last))
            sum_own(grid, wide)
            evaluate(grid, wide)
            assemble(grid, wide, 0.0)
            _transpose(grid, wide, factors)
            factor(grid.schedule, factors)
            for column in range(sides.shape[1]):
                for k in range(width):
                    _put_side(grid, lane(work, k), states, sides, min(first + k, last), column)
                solve(grid.schedule, factors, False)
                _explain(grid, wide, factors)
                for k in range(min(width, last + 1 - first)):
                    _take(grid, lane(work, k), states, found, first + k, column)

    return cached(transposed, **OPTIONS)


solve_transposed = _build()
