"""Power flows for a batch: from a start, and from other starts where that fails."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.kernel.memory import allocate
from opfnet.methods.ac.analysis import cold_start
from opfnet.methods.flow.analysis import ROUNDING, build_grid, wiring_of
from opfnet.methods.flow.layout import CONVERGED, DIVERGED, LAYOUTS, Grid, Inputs, Outputs, Work
from opfnet.methods.flow.newton import Settings, run
from opfnet.methods.flow.roles import UNLIMITED, Roles
from opfnet.methods.flow.set_points import SetPoints
from opfnet.support.parallel import checkpoint

WARM, COLD = Settings(15, is_eager=True), Settings(20, angles_first=True)
CAREFUL = Settings(30, descends=True)


class Start(NamedTuple):
    """Each array has a row for each scenario, or one for all."""

    va: Array  #: (n, n_bus)
    vm: Array
    regime: Array | None = None  #: (n, n_quantity) as in `Outputs`; by default all voltages are held


class Task(NamedTuple):
    """All of a batch's power flows but their loads and starts, so that batches which differ in those can share it."""

    roles: Roles
    arrays: tuple[Array, ...]  #: the fields of `Inputs` from `turn` to `is_limited`


def solve_flows(case: Case, batch: Batch, task: Task, start: Start | None, into: Outputs | None = None) -> Outputs:
    """A flow that does not converge ends where its mismatch would fall no further."""
    grid, outputs, queue = case.built(build_grid), into or blank_outputs(case, batch.n), np.arange(batch.n)
    # One flow alone also gets all lanes: that costs it less than a second compilation would.
    width, cold = lanes_for(sys.maxsize), case.built(_cold)
    attempts = [(cold, COLD), (cold, CAREFUL._replace(angles_first=True))]
    if start is not None:
        attempts = [(start, WARM), (cold, COLD), (start, CAREFUL)]
    with workspace(case, width) as work:
        for (va, vm, regime), settings in attempts:
            checkpoint()
            if settings is not attempts[0][1]:
                outputs.mismatch[queue] = 0.0
            regime = np.zeros((1, len(grid.quantities)), np.int8) if regime is None else regime
            load, on, *first = map(_plain, (batch.load, batch.branch_on, va, vm, regime))
            run(width, grid, settings, work, Inputs(load, on, *task.arrays, *first), outputs, queue)
            if not len(queue := queue[outputs.outcome[queue] == DIVERGED]):
                break
    outputs.outcome[np.broadcast_to(batch.reference.max(axis=1) < 0, batch.n)] = DIVERGED  # nothing is running
    return outputs


def sharpen(case: Case, batch: Batch, task: Task, outputs: Outputs) -> None:
    """Take converged flows on until only rounding is left, so that the least change of an input shows in them."""
    finer, width = blank_outputs(case, batch.n), lanes_for(sys.maxsize)
    rows, start = np.flatnonzero(outputs.outcome == CONVERGED), (outputs.va, outputs.vm, outputs.regime)
    inputs = Inputs._make([_plain(batch.load), _plain(batch.branch_on), *task.arrays, *start])
    with workspace(case, width) as work:
        run(width, case.built(_finest_grid), Settings(15), work, inputs, finer, rows)
    rows = rows[finer.outcome[rows] == CONVERGED]
    for ours, theirs in zip(outputs, finer, strict=True):
        ours[rows] = theirs[rows]


def _finest_grid(case: Case) -> Grid:
    grid = case.built(build_grid)
    nodes = grid.nodes.copy()
    nodes["per_tolerance"] = 1 / (ROUNDING * np.maximum(nodes["stiffness"], 1.0))
    return grid._replace(nodes=nodes)


def chunk_size(case: Case) -> int:
    """Enough scenarios to hide the Python around them, and few enough for their answers to stay in cache."""
    return int(np.clip(32_768 // case.n_bus // 8 * 8, 16, 1024))


def _plain(values: Array) -> Array:
    """Any other kind of array would be compiled for anew."""
    return values if values.flags.carray else values.copy()


def blank_outputs(case: Case, n: int) -> Outputs:
    n_bus, n_quantity = case.n_bus, len(wiring_of(case).bus)
    return Outputs(
        np.empty((n, n_bus)), np.empty((n, n_bus)), np.empty((n, n_quantity)), np.empty((n, n_quantity), np.int8),
        np.zeros((n, 2 * n_bus)), np.empty(n, np.int8), np.zeros(n, np.int32), np.empty((n, 4 * case.n_branch)),
    )  # fmt: skip


def make_task(case: Case, roles: Roles, set_points: SetPoints) -> Task:
    lower, upper, value = roles.lower, roles.upper, set_points.value
    is_bounded = np.isfinite(lower) & np.isfinite(upper)
    middle = np.clip((np.where(is_bounded, lower, 0) + np.where(is_bounded, upper, 0)) / 2, lower, upper)
    value = np.where(np.isnan(value), middle, value)
    holds = (roles.group >= 0) & (roles.weight == 0)
    value = np.where(roles.is_clipped, np.clip(value, lower, upper), value) * roles.on
    # Units without any room still have to share what they give past their limits.
    least, most = np.where(holds, 1e-14, 0), np.where(holds, UNLIMITED, np.inf)
    rise, fall = np.clip(upper - value, least, most), np.clip(value - lower, least, most)
    turn, switched = switched_by(case, set_points.setting)
    arrays = (
        turn, switched, roles.anchor.astype(np.int32), roles.is_swing, value, rise, fall,
        roles.group.astype(np.int32), roles.weight, set_points.vm, roles.is_limited,
    )  # fmt: skip
    return Task(roles, tuple(map(_plain, arrays)))


def switched_by(case: Case, setting: Array) -> tuple[Array, Array]:
    """The `turn` and `switched` of `Inputs`."""
    controls = network_of(case).controls
    (taps, shifts, positions), nominal = controls.split(setting), controls.split(controls.nominal)
    return nominal[0] / taps * np.exp(-1j * (shifts - nominal[1])), (positions - nominal[2]) * controls.per_step


def stored_start(case: Case) -> Start | None:
    """The state in the case's file, unless that is flat."""
    buses = case.buses
    is_usable = np.ptp(buses.va[buses.in_service]) > 0
    return start_at(np.radians(buses.va)[None], buses.vm[None]) if is_usable else None


def start_at(va: Array, vm: Array) -> Start:
    """A method may leave voltages open, and a file may have none at a dead bus."""
    return Start(np.nan_to_num(va), np.where(vm > 0, vm, 1.0))


def _cold(case: Case) -> Start:
    point = case.built(cold_start)
    return Start(point.va, point.vm)


def _spare(case: Case, width: int) -> SimpleQueue[Work]:
    return SimpleQueue()


@contextmanager
def workspace(case: Case, width: int) -> Iterator[Work]:
    """Each thread gets its own, and hands it on."""
    grid, spare = case.built(build_grid), case.built(_spare, width)
    try:
        work = spare.get_nowait()
    except Empty:
        sizes = dict.fromkeys(("points", "balances", "steps", "areas", "holds"), len(grid.nodes))
        sizes |= {"switches": len(grid.branches), "blocks": len(grid.schedule.row), "ties": len(grid.ties)}
        work = allocate(LAYOUTS, Work(**sizes, given=len(grid.quantities), progress=1, control=1), width)
    yield work
    spare.put(work)
