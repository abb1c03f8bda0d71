"""The kernel as Python calls it: compiled once a machine for each kind of problem, and kept in numba's cache."""

from __future__ import annotations

import hashlib
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba.core import event

from opfnet.kernel.lanes import OPTIONS
from opfnet.kernel.loop import IDLE, iterate
from opfnet.kernel.memory import Work, allocate
from opfnet.kernel.problem import Problem, Settings, Trace
from opfnet.support.compiling import cached
from opfnet.support.parallel import checkpoint

BLOCKS_BETWEEN_CHECKPOINTS = 1_000_000  #: about a tenth of a second

_kernels: dict[tuple[type, int], Callable] = {}
_building = threading.Lock()


def lanes_for(n: int) -> int:
    """The number of lanes for `n` scenarios. It depends on no chunk or worker, so neither do the answers."""
    return 1 if n < 3 else _register_width()


@cache
def _register_width() -> int:
    return 8 if get_host_cpu_features().get("avx512f") else 4


class Runner:
    """Solves one problem in `width` lanes. Threads may share it; it keeps a workspace for each."""

    def __init__(self, problem: Problem, width: int) -> None:
        self.problem, self.width, self._spare = problem, width, SimpleQueue[Work]()

    def __call__(self, settings: Settings, inputs: Any, outputs: Any, trace: Trace, queue: np.ndarray) -> None:
        """Write the last iterate of each scenario in `queue` to `outputs`, and how it ended to `trace`."""
        try:
            work = self._spare.get_nowait()
        except Empty:
            work = allocate(self.problem.layouts, self.problem.sizes(), self.width)
            work.control.view(float)[: self.width] = IDLE
        arguments = self.problem, settings, work, inputs, outputs, trace, queue
        kernel = kernel_for(self.width, arguments)
        taken, rounds = 0, 1 + BLOCKS_BETWEEN_CHECKPOINTS // len(work.blocks)
        while taken >= 0:
            checkpoint()
            taken = kernel(*arguments, taken, rounds)
        self._spare.put(work)


def kernel_for(width: int, arguments: tuple) -> Callable:
    """`iterate`, compiled for its first seven `arguments`."""
    return _kernels.get((type(arguments[0]), width)) or _first_kernel(width, arguments)


def source_digest(kind: type) -> int:
    """numba's cache notices changes only in a function's own file and closure, so the closure holds this."""
    sources = sorted({*Path(__file__).parent.glob("*.py"), *kind.sources})  # type: ignore[attr-defined]
    return int(hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:15], 16)


def _first_kernel(width: int, arguments: tuple) -> Callable:
    kind = type(arguments[0])
    with _building:
        if (kind, width) not in _kernels:
            kernel = _build(kind, width)
            with event.install_listener(
                "numba:compile", Announcer(kernel, f"{kind.title}{' for batches' * (width > 1)}")
            ):
                kernel(*arguments, 0, 0)
            _kernels[kind, width] = kernel
    return _kernels[kind, width]


def _build(kind: type, width: int) -> Callable:
    digest = source_digest(kind)

    def kernel(
        problem: Any,
        settings: Any,
        work: Any,
        inputs: Any,
        outputs: Any,
        trace: Any,
        queue: Any,
        taken: int,
        rounds: int,
    ) -> int:
        return iterate(problem, settings, work, inputs, outputs, trace, queue, taken, rounds) if digest else -1

    # Cached code is linked by name, and the names that numba gives record types are not unique across processes.
    kernel.__name__ = kernel.__qualname__ = f"{kind.__name__}_{width}"
    return cached(kernel, **OPTIONS)


class Announcer(event.Listener):
    """Says so when a kernel is compiled rather than read from the cache."""

    def __init__(self, kernel: Callable, title: str) -> None:
        self.kernel, self.title = kernel, title

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"] is self.kernel:
            print(f"opfnet: compiling the {self.title}, once for this machine ...", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass
