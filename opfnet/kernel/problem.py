"""What the kernel asks of a problem, and what it is told besides.

A problem is a named tuple of arrays that are the same for every scenario. Its field `graph` is a `Graph`, and it has
the functions below as methods; the last two it may leave as they are. Its workspace is a named tuple of record
arrays that starts with `nodes`, `units`, `blocks`, `control` and `elastic`. `layouts` gives the fields of their
records, and `sizes()` their lengths.

The kernel handles the nodes and the units. The problem adds the terms that join nodes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opfnet.kernel import factor as blocks
from opfnet.kernel.lanes import Real, method
from opfnet.kernel.limits import Aim, Move, Reach
from opfnet.kernel.memory import Record, Work

Problem = Any


class Settings(NamedTuple):
    """Costs and prices are in units of the scenario's dearest marginal cost, divided by `cost_weight`."""

    cost_weight: float = 1.0
    elastic_price: float = 1e3  #: of what appears or vanishes in a balance; if infinite, balances are rigid
    shed_price: float = 0.0  #: of a demand that is not met; at 0 nothing is shed
    doubtful_price: float = 900.0  #: a higher price at any node suggests infeasibility, and ends the solve
    barrier: float = 0.1  #: the least s·z at the start
    floor: float = 0.7  #: the least slack at the start, of a limit without a dual
    elastic_start: float = 5e-3
    primal_overshoot: float = 1.5  #: the longest step, as a multiple of the way to the nearest limit
    dual_overshoot: float = 2.0
    least_kept: float = 0.05  #: the share of a slack or dual that is left after a step, however far that goes
    curb: float = 3.0  #: times s·z, the most that the corrector adds to what a limit aims at
    dormant_below: float = -np.inf  #: a problem may leave out a limit until its h rises above this
    tolerance: float = 0.0  #: if above 0, the violation at which to stop early
    leeway: float = 1.0  #: a factor on the error that counts as converged; at 0 the solve goes on
    max_iterations: int = 250
    patience: int = 60  #: iterations without progress after which to give up


class Trace(NamedTuple):
    """How the loop ended for each scenario."""

    outcome: np.ndarray  #: a constant of `control`
    iterations: np.ndarray
    rounds: np.ndarray  #: passes of the loop, those with a rejected step included
    cost_scale: np.ndarray  #: the unit of cost in `Settings`

    @classmethod
    def blank(cls, n: int) -> Trace:
        return cls(np.zeros(n, np.int8), np.zeros(n, np.int32), np.zeros(n), np.zeros(n))


class Drawn(NamedTuple):
    """What a node takes from its own balances."""

    p: Real
    q: Real
    p_by_v: Real  #: derivatives in the relative change of v
    q_by_v: Real
    slope: Real  #: the derivative of the two, each times its price, and of any cost of v
    curvature: Real  #: the second derivative


@method
def load(problem: Problem, settings: Settings, inputs: Any, k: int, work: Work) -> None:
    """Put scenario `k` and its start into the lane that `work` shows, and set the control's `cost_scale`."""


@method
def at_node(problem: Problem, data: Record, node: Record) -> Drawn:  # type: ignore[empty-body]
    """Called for each node once it has moved."""


@method
def assemble_terms(problem: Problem, work: Work, move: Move) -> None:
    """Advance the problem's own limits, and add its terms to the residuals, the blocks, `gap` and `primal`.

    It may count the limits that it leaves out in `dormant`, and give the size of the last step as `length`.
    """


@method
def push_terms(problem: Problem, work: Work, aim: Aim) -> None:
    """Add what those limits push to the right-hand side in the nodes' `step`."""


@method
def follow_terms(problem: Problem, work: Work, aim: Aim, reach: Reach) -> Reach:  # type: ignore[empty-body]
    """Let those limits follow the nodes' `step`."""


@method
def store(problem: Problem, work: Work, outputs: Any, k: int) -> None:
    """Write the iterate of a lane to row `k` of `outputs`."""


@method
def factor(problem: Problem, work: Work) -> None:
    """Factor the blocks in place, and count the negative eigenvalues in the control."""
    blocks.factor(problem.graph.schedule, work)


@method
def solve(problem: Problem, work: Work) -> None:
    """Replace the right-hand side in the nodes' `step` by the solution."""
    blocks.solve(problem.graph.schedule, work)
