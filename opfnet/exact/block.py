"""Run the kernel on some scenarios of a batch."""

from __future__ import annotations

from queue import Empty, SimpleQueue

import numpy as np

from opfnet.exact.analysis import build_model
from opfnet.exact.kernel.entry import run_kernel
from opfnet.exact.kernel.loop import IDLE
from opfnet.exact.kernel.memory import Work, allocate
from opfnet.exact.kernel.model import Model, Settings
from opfnet.grid.answers import ENGINES, Answers, Point
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.parallel import checkpoint

BLOCKS_BETWEEN_CHECKPOINTS = 1_000_000  #: about a tenth of a second


def run_block(
    case: Case, batch: Batch, rows: Array, start: Point, answers: Answers, settings: Settings, width: int
) -> Array:
    """Write the last iterate of each scenario in `rows` to `answers`, unchecked, and return how each ended."""
    sheds = settings.shed_price > 0
    model, spare = case.built(build_model, sheds), case.built(_spare_workspaces, sheds, width)
    try:
        work = spare.get_nowait()
    except Empty:
        work = allocate(work_sizes(model), width)
        work.control.view(float)[:width] = IDLE
    outcomes, taken = np.zeros(batch.n, np.int8), 0
    rounds = 1 + BLOCKS_BETWEEN_CHECKPOINTS // len(work.blocks)
    while taken >= 0:
        checkpoint()
        taken = run_kernel(width, model, settings, work, batch, start, answers, rows, outcomes, taken, rounds)
    spare.put(work)
    answers.engine[rows] = ENGINES.index("block")
    return outcomes[rows]


def work_sizes(model: Model) -> tuple[int, ...]:
    """The number of records in each array of a workspace."""
    return (*map(len, model[:4]), len(model.schedule.row), 1)


def _spare_workspaces(case: Case, sheds: bool, width: int) -> SimpleQueue[Work]:
    return SimpleQueue()
