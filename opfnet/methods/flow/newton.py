"""Newton's method for as many scenarios at a time as there are lanes, and its compilation."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba.core import event

from opfnet.kernel.entry import Announcer, source_digest
from opfnet.kernel.lanes import OPTIONS, inlined
from opfnet.kernel.memory import all_lanes, count_lanes, lane
from opfnet.methods.flow import response
from opfnet.methods.flow.blocks import factor, solve
from opfnet.methods.flow.equations import assemble, evaluate, finish_step, move, set_right_sides, sum_own
from opfnet.methods.flow.layout import CONVERGED, DIVERGED, HELD, RUNNING, Grid, Inputs, Outputs, Work
from opfnet.methods.flow.response import scenario_of
from opfnet.support.compiling import cached

TOLERANCE = 1e-8  #: of a typical load, for each balance
NEARLY = 1e-2  #: of a typical load; with no larger mismatch, it is plain enough which units are at a limit
ROUGHLY = 1.0  #: and with no larger one, it can be guessed
GUESSES = 6  #: iterations in which that is done
WIDEST = 0.3  #: the largest relative step of a voltage
SHORTEST = 1e-3  #: share of a step, below which the mismatch will fall no further
FAST = 0.15  #: while each step cuts the mismatch to this share, the last factors are good enough
MOST_ITERATIONS = 200


class Settings(NamedTuple):
    patience: int  #: iterations without a switch of regime, after which a flow has diverged
    angles_first: bool = False  #: the first step leaves the magnitudes alone, as a DC power flow does
    descends: bool = False  #: steps are halved until the mismatch falls
    is_eager: bool = False  #: units switch on a guess, long before it is plain. That saves a third of the factors


@inlined
def _solve_lanes(grid: Grid, settings: Settings, work: Work, inputs: Inputs) -> None:
    width, wide, shares, steps = count_lanes(work), all_lanes(work), False, 0
    for k in range(width):
        progress = lane(work, k).progress[0]
        progress.patience, progress.last_norm, progress.may_switch = settings.patience, np.inf, 1
        shares |= progress.shares != 0
    is_stale = True
    while True:
        for k in range(width):
            _respond(grid, lane(work, k), scenario_of(lane(work, k), inputs))
        evaluate(grid, wide)
        backs = switched = running = False
        for k in range(width):
            backs |= _step_back(settings, lane(work, k))
        if not backs:
            for k in range(width):
                switched |= _judge(grid, settings, lane(work, k), scenario_of(lane(work, k), inputs))
                progress = lane(work, k).progress[0]
                if progress.outcome == RUNNING:
                    running, is_stale = True, is_stale | (progress.norm > FAST**2 * progress.last_norm)
            is_stale |= switched
            if not running:
                return
            if switched:
                continue
            angles_only = settings.angles_first and steps == 0
            if is_stale:
                assemble(grid, wide, HELD * angles_only)
                factor(grid.schedule, wide)
            set_right_sides(wide, shares)
            solve(grid.schedule, wide, shares)
            for k in range(width):
                if lane(work, k).progress[0].shares:
                    response.add_pickup_to_step(grid, lane(work, k), scenario_of(lane(work, k), inputs))
            finish_step(wide, shares)
            for k in range(width):
                _choose_length(lane(work, k), angles_only)
            is_stale, steps = angles_only or settings.descends, steps + 1
        move(wide)


@inlined
def _respond(grid: Grid, work: Work, inputs: Inputs) -> None:
    progress = work.progress[0]
    if progress.outcome == RUNNING:
        if progress.shares and (progress.move or not progress.iterations):
            response.move_pickup(grid, work, inputs)
            response.share_pickup(grid, work, inputs)
        if len(grid.controllers):
            response.control_remotely(grid, work, inputs)
    progress.move = 0.0


@inlined
def _step_back(settings: Settings, work: Work) -> bool:
    progress = work.progress[0]
    if not settings.descends or progress.outcome != RUNNING or progress.norm <= progress.last_norm:
        return False
    if progress.length < SHORTEST or progress.worst < 1:
        progress.patience = 0
        return False
    progress.length *= 0.5
    progress.move = -progress.length
    return True


@inlined
def _judge(grid: Grid, settings: Settings, work: Work, inputs: Inputs) -> bool:
    """End the lane if it is done. Return whether its regimes have changed."""
    progress = work.progress[0]
    if progress.outcome != RUNNING:
        return False
    is_finite, mismatch = progress.norm < np.inf, progress.worst * TOLERANCE
    is_guess = settings.is_eager and progress.iterations < GUESSES
    if is_finite and progress.may_switch and mismatch < (ROUGHLY if is_guess else NEARLY):
        margin = 10 * TOLERANCE + (0.0 if is_guess else mismatch)
        if response.switch_regimes(grid, work, inputs, margin * grid.size, not is_guess):
            progress.patience, progress.last_norm, progress.may_switch = settings.patience, np.inf, 0
            return True
        if progress.worst < 1:
            progress.outcome = CONVERGED
            return False
    if not is_finite or progress.patience <= 0 or progress.iterations >= MOST_ITERATIONS:
        progress.outcome = DIVERGED
    return False


@inlined
def _choose_length(work: Work, angles_only: bool) -> None:
    progress = work.progress[0]
    if progress.outcome == RUNNING:
        progress.length = progress.move = WIDEST / max(progress.widest, WIDEST)
        progress.last_norm, progress.may_switch = np.inf if angles_only else progress.norm, 1
        progress.iterations += 1
        progress.patience -= 1


@inlined
def _solve_queue(
    grid: Grid, settings: Settings, work: Work, inputs: Inputs, outputs: Outputs, queue: np.ndarray
) -> None:
    """Lanes that are left over repeat the last scenario."""
    width, rewired = count_lanes(work), len(inputs.branch_on) > 1 or len(inputs.turn) > 1
    for first in range(0, len(queue), width):
        for k in range(width):
            own = lane(work, k)
            before = inputs.branch_on[min(int(own.progress[0].scenario), len(inputs.branch_on) - 1)]
            own.progress[0].scenario, own.progress[0].move = queue[min(first + k, len(queue) - 1)], 0.0
            scenario = scenario_of(own, inputs)
            if rewired or not first:
                response.switch_branches(grid, own, scenario, before, not first)
            response.load(grid, own, scenario)
        if rewired or not first:
            sum_own(grid, all_lanes(work))
        _solve_lanes(grid, settings, work, inputs)
        for k in range(min(width, len(queue) - first)):
            response.store(grid, lane(work, k), scenario_of(lane(work, k), inputs), outputs)


class _Compiled:
    sources = tuple(
        Path(__file__).with_name(f"{name}.py") for name in ("layout", "blocks", "equations", "response", "newton")
    )


_kernels: dict[int, Callable] = {}
_building = threading.Lock()


def run(
    width: int, grid: Grid, settings: Settings, work: Work, inputs: Inputs, outputs: Outputs, queue: np.ndarray
) -> None:
    """Solve the scenarios in `queue`, with a workspace of `width` lanes."""
    if width not in _kernels:
        with _building:
            kernel = _kernels.get(width) or _build(width)
            with event.install_listener(
                "numba:compile", Announcer(kernel, f"power flow{' for batches' * (width > 1)}")
            ):
                kernel(grid, settings, work, inputs, outputs, queue[:0])
            _kernels[width] = kernel
    _kernels[width](grid, settings, work, inputs, outputs, queue)


def _build(width: int) -> Callable:
    digest = source_digest(_Compiled)

    def kernel(grid: Grid, settings: Settings, work: Work, inputs: Inputs, outputs: Outputs, queue: np.ndarray) -> None:
        if digest:
            _solve_queue(grid, settings, work, inputs, outputs, queue)

    kernel.__name__ = kernel.__qualname__ = f"power_flow_{width}"
    return cached(kernel, **OPTIONS)
