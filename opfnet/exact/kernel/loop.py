"""The main loop. Each lane runs its own scenario, and takes the next from the queue when that ends."""

from __future__ import annotations

from opfnet.exact.kernel.assemble import assemble
from opfnet.exact.kernel.control import RUNNING, accept_step, choose_target, has_minimum, outcome, reject_step
from opfnet.exact.kernel.factor import factor
from opfnet.exact.kernel.lanes import inlined
from opfnet.exact.kernel.memory import Work, all_lanes, count_lanes, lane
from opfnet.exact.kernel.model import Model, Settings
from opfnet.exact.kernel.newton import newton_step
from opfnet.exact.kernel.scenario import load, store
from opfnet.grid.answers import Answers, Point
from opfnet.grid.batch import Batch
from opfnet.grid.tables import Array

IDLE = -1  #: the scenario of an empty lane


@inlined
def iterate(
    model: Model, settings: Settings, work: Work, batch: Batch, start: Point, answers: Answers,
    queue: Array, outcomes: Array, taken: int, rounds: int,
) -> int:  # fmt: skip
    """Run up to `rounds` iterations on the scenarios in `queue`, of which `taken` have had a lane already.

    Return the new `taken`, to be passed to the next call, or -1 once all scenarios have their `outcomes`.
    """
    wide, lanes = all_lanes(work), count_lanes(work)
    for _ in range(rounds):
        any_fresh = any_busy = False
        for k in range(lanes):
            control = lane(work, k).control[0]
            control.fresh = 0.0
            if control.scenario == IDLE and taken < len(queue):
                load(model, settings, batch, start, queue[taken], lane(work, k))
                taken, any_fresh = taken + 1, True
            any_busy |= control.scenario != IDLE
        if not any_busy:
            return -1
        one_round(model, settings, work, wide, lanes, answers, outcomes, any_fresh, taken < len(queue))
    return taken


@inlined
def one_round(
    model: Model, settings: Settings, work: Work, wide: Work, lanes: int,
    answers: Answers, outcomes: Array, any_fresh: bool, waiting: bool,
) -> None:  # fmt: skip
    """One iteration of `lanes` lanes, which `wide` shows together. `waiting` says that the queue has more scenarios."""
    n_bus = len(work.buses)
    n_limit = 6 * n_bus + 2 * (len(work.units) + len(work.branches) + len(work.angles))
    assemble(model, settings, wide, any_fresh)
    busy = 0
    for k in range(lanes):
        control = lane(work, k).control[0]
        control.primal_step = control.dual_step = control.target = control.damping = control.negative = 0.0
        if control.scenario != IDLE:
            ended = outcomes[int(control.scenario)] = outcome(control, settings)
            control.factorisations += 1
            if ended != RUNNING:
                store(model, lane(work, k), answers)
                control.scenario = IDLE
        busy += control.scenario != IDLE
    # Assembling again with full lanes costs less than factoring with half of them empty.
    if busy == 0 or (2 * busy <= lanes and waiting):
        return

    factor(model.schedule, wide)
    any_convex = False
    for k in range(lanes):
        control = lane(work, k).control[0]
        any_convex |= control.scenario != IDLE and has_minimum(control, n_bus)
    for is_corrector in range(2 * any_convex):
        for k in range(lanes * is_corrector):
            choose_target(lane(work, k).control[0], settings, n_limit)
        newton_step(model, wide)
    for k in range(lanes):
        control = lane(work, k).control[0]
        if control.scenario == IDLE:
            control.primal_step = control.dual_step = 0.0
        elif has_minimum(control, n_bus):
            accept_step(control, settings)
        else:
            reject_step(control)
