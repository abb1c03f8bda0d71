"""The optimality conditions of a kernel problem as one vector of unknowns, and a workspace that Python can reach.

The unknowns are the nodes' four, the units' outputs, any of the problem's own, and the dual of every limit.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.tables import Array
from opfnet.kernel.entry import kernel_for, lanes_for
from opfnet.kernel.limits import PROXIMAL
from opfnet.kernel.loop import IDLE
from opfnet.kernel.memory import ALIGNMENT, CONTROL, FOUR, LIMIT, Work, record_dtype
from opfnet.kernel.nodes import REGULAR
from opfnet.kernel.problem import Problem, Settings, Trace
from opfnet.support.parallel import checkpoint

WIDTH = lanes_for(3)  #: one scenario also gets all lanes, which costs it less than a second compilation would
ENDLESS = 1 << 30

#: Settings with which each round is one Newton step on the limits that are marked as active.
NEWTON = Settings(elastic_price=1e7, doubtful_price=np.inf, leeway=0.0, max_iterations=ENDLESS, patience=ENDLESS)
#: With these, a round only assembles and stores.
STOP = NEWTON._replace(max_iterations=0)


class Slots(NamedTuple):
    """Rows of the memory, for each unknown or for each limit."""

    value: Array
    step: Array
    residual: Array


class Own(NamedTuple):
    """A variable that a problem condenses itself: the fields `name`, `name_step` and `name_residual` of `records`."""

    records: str
    name: str
    ridge: Array


class System:
    """The memory of a workspace is a matrix with a column for each lane. Threads may share a system."""

    def __init__(self, problem: Problem, *own: Own) -> None:
        self.problem, self._spare = problem, SimpleQueue[Lanes]()
        memory, self.slots = _workspace(problem)  # each field of `slots` holds the number of its own row
        memory[:] = np.arange(len(memory))[:, None]
        nodes, units, regular = self.slots.nodes, self.slots.units, np.full(len(problem.graph.nodes), REGULAR)
        softness = problem.graph.nodes["softness"]
        parts: list[tuple[Array, ...]] = [
            (nodes["x"][name], nodes["step"][name], nodes["residual"][name], ridge)
            for name, ridge in zip(FOUR, (regular, regular, -softness, -softness), strict=True)
        ]
        parts.append((units["x"], units["step"], units["residual"], np.full(len(units), REGULAR)))
        for records, name, ridge in own:
            parts.append((*(getattr(self.slots, records)[name + end] for end in ("", "_step", "_residual")), ridge))
        limits = np.hstack([found for records in self.slots for found in _limits(records)]).astype(np.int64)
        self.limit = dict(zip(LIMIT, limits, strict=True))
        parts.append((self.limit["z"], self.limit["dz"], self.limit["h"], np.full(limits.shape[1], -PROXIMAL)))
        *rows, self.ridge = map(np.concatenate, zip(*parts, strict=True))  #: what the kernel adds to the diagonal
        self.unknowns = Slots(*(values.astype(np.int64) for values in rows))
        self.first_limit = len(self.ridge) - limits.shape[1]
        self.prices = slice(2 * len(nodes), 4 * len(nodes))
        self.units = slice(4 * len(nodes), 4 * len(nodes) + len(units))
        self.control = {name: int(self.slots.control[name][0]) for name in CONTROL}
        self._unknown_at = np.full(len(memory), -1)
        self._unknown_at[self.unknowns.value] = np.arange(len(self.ridge))

    def unknown(self, values: Array) -> Array:
        """The numbers of the unknowns in a field of `slots`, such as `slots.units["x"]`."""
        return self._unknown_at[values.astype(np.int64)]

    @contextmanager
    def lanes(self, inputs: Any, outputs: Any, trace: Trace) -> Iterator[Lanes]:
        """A workspace for one thread. The arguments are those of the problem's `load` and `store`."""
        try:
            lanes = self._spare.get_nowait()
        except Empty:
            lanes = Lanes(self)
        lanes.arguments = inputs, outputs, trace
        yield lanes
        lanes.arguments = ()
        self._spare.put(lanes)


class Lanes:
    """Runs the compiled kernel a round at a time, so that derivatives need no second compilation of it."""

    def __init__(self, system: System) -> None:
        self.system, self.arguments = system, tuple[Any, ...]()
        self.memory, self.work = _workspace(system.problem)
        self.control = {name: self.memory[row] for name, row in system.control.items()}
        self.rows = np.zeros(WIDTH, np.int64)

    def solve(self, rows: Array, settings: Settings) -> None:
        """Load a scenario into each lane and run them all to their end, where they stay."""
        self.rows, self.control["scenario"][:] = rows, IDLE
        self._run(settings, 0, ENDLESS)

    def round(self, length: Array | float, settings: Settings = NEWTON) -> None:
        """Go `length` along the last step, assemble, factor and find the next."""
        control = self.control
        control["scenario"][:], control["shift"][:], control["rejected"][:] = self.rows, 0.0, 0.0
        control["primal_step"][:] = control["dual_step"][:] = length
        self._run(settings, WIDTH, 1)

    def _run(self, settings: Settings, taken: int, rounds: int) -> None:
        checkpoint()
        arguments = self.system.problem, settings, self.work, *self.arguments, self.rows
        kernel_for(WIDTH, arguments)(*arguments, taken, rounds)


def groups(rows: Array) -> Array:
    """(any, WIDTH): the last scenario fills the lanes that are left."""
    return np.r_[rows, rows[-1:].repeat(-len(rows) % WIDTH)].reshape(-1, WIDTH)


def _workspace(problem: Problem) -> tuple[Array, Work]:
    """A workspace in one piece of memory, and that memory."""
    dtypes = [record_dtype(layout, WIDTH) for layout in problem.layouts]
    sizes = [size * dtype.itemsize for size, dtype in zip(problem.sizes(), dtypes, strict=True)]
    starts = np.cumsum([0, *(size + -size % ALIGNMENT for size in sizes)])
    raw = np.zeros(starts[-1] + ALIGNMENT, np.uint8)
    raw = raw[-raw.ctypes.data % ALIGNMENT :][: starts[-1]]
    arrays = (np.ndarray(size, dtype, raw, start) for size, dtype, start in zip(problem.sizes(), dtypes, starts))  # noqa: B905
    return raw.view(float).reshape(-1, WIDTH), type(problem.layouts)(*arrays)


def _limits(records: Array) -> Iterator[Array]:
    """Each (len(LIMIT), any): the fields of the limits in some records, however deep."""
    names = records.dtype.names or ()
    if names != LIMIT:
        for name in names:
            yield from _limits(records[name])
    elif several := records["h"].dtype.names:
        yield from (np.stack([records[name][one] for name in LIMIT]) for one in several)
    else:
        yield np.stack([records[name] for name in LIMIT])
