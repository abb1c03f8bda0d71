"""Power flows for a batch: from a start, from other starts where that fails, and then before the checker."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch, shed_ratio
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.scaling import on_fitting_base
from opfnet.grid.tables import Array
from opfnet.kernel.memory import allocate
from opfnet.methods.ac.analysis import cold_start
from opfnet.methods.flow.analysis import build_grid
from opfnet.methods.flow.layout import CONVERGED, DIVERGED, LAYOUTS, Inputs, Outputs, Work
from opfnet.methods.flow.newton import Settings, run
from opfnet.methods.flow.roles import UNLIMITED, Roles
from opfnet.methods.flow.set_points import SetPoints
from opfnet.support.parallel import checkpoint

WARM, COLD = Settings(12), Settings(20, angles_first=True)
CAREFUL = Settings(30, descends=True)


class Start(NamedTuple):
    """Each array has a row for each scenario, or one for all."""

    va: Array  #: (n, n_bus)
    vm: Array
    regime: Array | None = None  #: (n, n_quantity) as in `Outputs`; by default all voltages are held


def solve_flows(
    case: Case, batch: Batch, roles: Roles, set_points: SetPoints, start: Start | None, width: int, into: Outputs | None = None
) -> Outputs:
    """A flow that does not converge ends where its mismatch would fall no further."""
    grid, n, n_quantity = case.built(build_grid), batch.n, roles.on.shape[1]
    outputs = into or blank_outputs(case, n)
    cold = case.built(_cold)
    inputs, queue = _inputs(case, batch, roles, set_points), np.arange(n)
    attempts = [(cold, COLD), (cold, CAREFUL._replace(angles_first=True))]
    if start is not None:
        attempts = [(start, WARM), (cold, COLD), (start, CAREFUL)]
    with _workspace(case, width) as work:
        for (va, vm, regime), settings in attempts:
            checkpoint()
            regime = np.zeros((1, n_quantity), np.int8) if regime is None else regime
            arrays = (np.require(values, requirements="CW") for values in (*inputs, va, vm, regime))
            run(width, grid, settings, work, Inputs(*arrays), outputs, queue)
            if not len(queue := queue[outputs.outcome[queue] == DIVERGED]):
                break
    return outputs


def blank_outputs(case: Case, n: int) -> Outputs:
    n_bus, n_quantity = case.n_bus, network_of(case).injections.dispatch.shape[0]
    return Outputs(
        np.empty((n, n_bus)), np.empty((n, n_bus)), np.empty((n, n_quantity)), np.empty((n, n_quantity), np.int8),
        np.empty((n, 2 * n_bus)), np.empty(n, np.int8), np.zeros(n, np.int32),
    )  # fmt: skip


def fill_answers(
    case: Case, batch: Batch, roles: Roles, set_points: SetPoints, start: Start | None, width: int, answers: Answers
) -> Outputs:
    """Solve into blank `answers`."""
    network, point, began = network_of(case), answers.point, time.perf_counter()
    is_plain = len(network.injections) == roles.on.shape[1]
    into = blank_outputs(case, batch.n)._replace(
        va=point.va, vm=point.vm, mismatch=answers.imbalance, iterations=answers.iterations,
        **({"quantities": point.injection} if is_plain else {}),
    )  # fmt: skip
    outputs = solve_flows(case, batch, roles, set_points, start, width, into)
    if not is_plain:
        point.injection[:] = network.injections.split(outputs.quantities)
    point.setting[:], answers.shed[:] = set_points.setting, 0.0
    answers.status[:] = np.where(outputs.outcome == CONVERGED, Status.CONVERGED, Status.FAILED)
    answers.engine[:] = ENGINES.index("block")
    buses = np.arange(case.n_bus)
    judged = answers._replace(shed=np.empty(0), imbalance=np.empty(0))  # these need no change of base
    _judge(case, batch._replace(reference=np.where(roles.is_swing, buses, roles.anchor)), judged, point)
    if batch.reference.min() < 0:
        stranded = np.broadcast_to(batch.stranded, answers.imbalance.shape)
        pd, qd = np.hsplit(stranded, 2)
        answers.shed[:] = np.maximum(pd, 0)
        answers.imbalance[:] += np.hstack([np.minimum(pd, 0), np.where(shed_ratio(pd, qd) == 0, qd, 0)])
        answers.violation[:] = np.maximum(answers.violation, np.abs(stranded).max(axis=1))
        answers.status[np.broadcast_to(batch.reference.max(axis=1) < 0, batch.n)] = Status.FAILED
    answers.time[:] = (time.perf_counter() - began) / batch.n
    return outputs


@on_fitting_base
def _judge(case: Case, batch: Batch, answers: Answers, point: Point) -> None:
    if point is not answers.point:
        answers.point.put(slice(None), point)
    verdict = check(network_of(case), batch, point, answers.flow)
    answers.cost[:], answers.violation[:] = verdict.cost, verdict.violation


def _inputs(case: Case, batch: Batch, roles: Roles, set_points: SetPoints) -> tuple[Array, ...]:
    """The fields of `Inputs` before the start."""
    lower, upper, value = roles.lower, roles.upper, set_points.value
    is_bounded = np.isfinite(lower) & np.isfinite(upper)
    middle = np.clip((np.where(is_bounded, lower, 0) + np.where(is_bounded, upper, 0)) / 2, lower, upper)
    value = np.where(np.isnan(value), middle, value)
    holds = (roles.group >= 0) & (roles.weight == 0)
    value = np.where(holds, np.clip(value, lower, upper), value) * roles.on
    # Units without any room still have to share what they give past their limits.
    least, most = np.where(holds, 1e-14, 0), np.where(holds, UNLIMITED, np.inf)
    rise, fall = np.clip(upper - value, least, most), np.clip(value - lower, least, most)
    (taps, shifts), nominal = np.hsplit(set_points.setting, 2), np.hsplit(network_of(case).controls.nominal, 2)
    turn = nominal[0] / taps * np.exp(-1j * (shifts - nominal[1]))
    return (
        batch.load, batch.branch_on, turn, roles.anchor.astype(np.int32), roles.is_swing, value, rise, fall,
        roles.group.astype(np.int32), roles.weight, set_points.vm, roles.is_limited,
    )  # fmt: skip


def _cold(case: Case) -> Start:
    point = case.built(cold_start)
    return Start(point.va, point.vm)


def _spare(case: Case, width: int) -> SimpleQueue[Work]:
    return SimpleQueue()


@contextmanager
def _workspace(case: Case, width: int) -> Iterator[Work]:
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
