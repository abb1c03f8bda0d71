"""The main loop. Each lane runs its own scenario, and takes the next from the queue when that ends."""

from __future__ import annotations

from typing import Any

import numpy as np

from opfnet.kernel.control import RUNNING, accept_step, begin, choose_target, has_minimum, outcome, reject_step
from opfnet.kernel.lanes import inlined
from opfnet.kernel.memory import Work, all_lanes, count_lanes, lane
from opfnet.kernel.newton import assemble, newton_step
from opfnet.kernel.problem import Problem, Settings, Trace, factor, load, store

IDLE = -1  #: the scenario of an empty lane


@inlined
def iterate(
    problem: Problem, settings: Settings, work: Work, inputs: Any, outputs: Any,
    trace: Trace, queue: np.ndarray, taken: int, rounds: int,
) -> int:  # fmt: skip
    """Run up to `rounds` iterations on the scenarios in `queue`, of which `taken` have had a lane already.

    Return the new `taken`, to be passed to the next call, or -1 once all scenarios have ended.
    """
    wide, lanes = all_lanes(work), count_lanes(work)
    for _ in range(rounds):
        any_fresh = any_busy = False
        for k in range(lanes):
            control = lane(work, k).control[0]
            control.fresh = 0.0
            if control.scenario == IDLE and taken < len(queue):
                begin(control, queue[taken])
                load(problem, settings, inputs, queue[taken], lane(work, k))
                taken, any_fresh = taken + 1, True
            any_busy |= control.scenario != IDLE
        if not any_busy:
            return -1
        one_round(problem, settings, work, wide, lanes, outputs, trace, any_fresh, taken < len(queue))
    return taken


@inlined
def one_round(
    problem: Problem, settings: Settings, work: Work, wide: Work, lanes: int,
    outputs: Any, trace: Trace, any_fresh: bool, waiting: bool,
) -> None:  # fmt: skip
    """One iteration of `lanes` lanes, which `wide` shows together. `waiting` says that the queue has more scenarios."""
    n_node = len(work.nodes)
    assemble(problem, settings, wide, any_fresh)
    busy = 0
    for k in range(lanes):
        busy += _goes_on(problem, settings, lane(work, k), outputs, trace)
    # Assembling again with full lanes costs less than factoring with half of them empty.
    if busy == 0 or (2 * busy <= lanes and waiting):
        return

    factor(problem, wide)
    any_convex = False
    for k in range(lanes):
        control = lane(work, k).control[0]
        any_convex |= control.scenario != IDLE and has_minimum(control, n_node)
    for is_corrector in range(2 * any_convex):
        for k in range(lanes * is_corrector):
            choose_target(lane(work, k).control[0], settings, problem.graph.n_limit)
        newton_step(problem, wide)
    for k in range(lanes):
        control = lane(work, k).control[0]
        if control.scenario == IDLE:
            control.primal_step = control.dual_step = 0.0
        elif has_minimum(control, n_node):
            accept_step(control, settings)
        else:
            reject_step(control)


@inlined
def _goes_on(problem: Problem, settings: Settings, work: Work, outputs: Any, trace: Trace) -> bool:
    """Judge the iterate of one lane, and empty the lane if its scenario has ended."""
    control = work.control[0]
    control.primal_step = control.dual_step = control.target = control.damping = control.negative = 0.0
    if control.scenario == IDLE:
        return False
    k, ended = int(control.scenario), outcome(control, settings, problem.graph.n_limit)
    control.rounds += 1
    if ended != RUNNING:
        store(problem, work, outputs, k)
        trace.outcome[k], trace.iterations[k] = ended, int(control.iterations)
        trace.rounds[k], trace.cost_scale[k] = control.rounds, control.cost_scale
        control.scenario = IDLE
    return ended == RUNNING
