"""Share a GPU among the chunks of one solve: their sizes, their streams and their memory."""

from __future__ import annotations

import math
import threading
import time
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from opfnet.exact.analysis import build_model
from opfnet.exact.block import run_block, work_sizes
from opfnet.exact.gpu import simulated
from opfnet.exact.gpu.threads import ENDED, WARP, build_kernel
from opfnet.exact.kernel.control import STALLED
from opfnet.exact.kernel.memory import LAYOUTS, record_dtype
from opfnet.exact.kernel.model import Model, Settings
from opfnet.grid.answers import ENGINES, Answers, Point
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.parallel import checkpoint

SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
STREAMS = 8  #: a card runs this many queues side by side, and so works while the host checks other chunks
RESIDENT = 384  #: threads that a multiprocessor holds, at the kernel's 168 registers
TURNS = 3  #: scenarios in a chunk for each of its threads, so that a thread that ends early has a next one
FEW = 256  #: scenarios; a second attempt on fewer is quicker on the CPU, as one GPU thread is slow
STRAGGLING = 40  #: iterations, and one more for each 100 buses; a scenario that needs more would hold up its chunk
BLOCKS_IN_A_LAUNCH = 10_000  #: times rounds; Ctrl-C is noticed between launches
LEAST_GRID = 1 if SIMULATED else 128  #: numba warns of a launch with fewer blocks; the spare ones do nothing


class Plan(NamedTuple):
    streams: int
    warps: int  #: of each stream
    chunk: int  #: scenarios


def plan(case: Case, n: int, streams: int, processors: int, card_bytes: float, host_bytes: float) -> Plan:
    """Sizes that fill the card and fit both memories. `warps` is 0 if not even one fits."""
    sizes = work_sizes(case.built(build_model, True))
    per_thread = sum(size * record_dtype(layout, 1).itemsize for size, layout in zip(sizes, LAYOUTS, strict=True))
    answer = sum(values.nbytes for values in Answers.allocate(network_of(case), 1).arrays())
    # On the card a scenario has its answer, and at most as much again in its data and start. The units are there twice.
    per_warp = WARP * (1.2 * per_thread + TURNS * 2 * answer)
    fitting = int(0.8 * card_bytes // per_warp)
    streams = max(min(streams, fitting, n // (4 * FEW)), 1)
    # Streams spend part of their time on the host, so together they ask for twice what the card holds.
    warps = min(fitting // streams, math.ceil(2 * processors * RESIDENT / (WARP * streams)))
    # A slow consumer lets finished chunks pile up to twice the number of streams.
    on_host = max(int(0.5 * host_bytes // ((2 * streams + 1) * answer)), WARP)
    chunk = max(min(TURNS * WARP * warps, on_host, math.ceil(n / streams)), 1)
    return Plan(streams, min(warps, math.ceil(chunk / WARP)), chunk)


class Card:
    """Its memory is freed with it."""

    def __init__(self, sizes: Plan) -> None:
        self.plan, self._local = sizes, threading.local()

    def run(
        self, case: Case, batch: Batch, rows: Array, start: Point, answers: Answers, settings: Settings, width: int
    ) -> Array:
        """As `run_block`, which with `width` lanes takes the stragglers. A start may be on the card already."""
        everything = len(rows) == batch.n and (rows == np.arange(batch.n)).all()
        outcomes, left = np.full(len(rows), STALLED, np.int8), np.ones(len(rows), bool)
        if everything or len(rows) >= FEW:
            if not hasattr(self._local, "stream"):
                self._local.stream = _Stream(self.plan)
            brief = settings._replace(max_iterations=min(settings.max_iterations, STRAGGLING + case.n_bus // 100))
            part = answers if everything else answers.take(rows)
            own = start if everything or len(start.va) == 1 else start.take(rows)
            model = case.built(build_model, settings.shed_price > 0)
            outcomes = self._local.stream.solve(model, brief, batch if everything else batch.take(rows), own, part)
            part.engine[:] = ENGINES.index("cuda")
            if not everything:
                answers.put(rows, part)
            left = (outcomes == STALLED) & (brief != settings)
        if left.any():
            outcomes[left] = run_block(case, batch, rows[left], start, answers, settings, width)
        return outcomes


class _Stream:
    """One host thread's queue on the card. It keeps its arrays, since freeing one would stall every queue."""

    def __init__(self, sizes: Plan) -> None:
        self.plan, self.stream = sizes, cuda.stream()
        self._arrays: dict[tuple, Any] = {}

    def solve(self, model: Model, settings: Settings, batch: Batch, start: Point, answers: Answers) -> Array:
        n, n_warp = batch.n, min(self.plan.warps, math.ceil(batch.n / WARP))
        results = {name: getattr(answers, name) for name in ("shed", "imbalance", "cost")}
        results |= answers.point._asdict()
        del results["capability_dual"]
        sums = {"time": answers.time, "iterations": answers.iterations, "outcomes": np.zeros(n, np.int8)}
        there = {name: self._array(name, values.shape, values.dtype) for name, values in results.items()}
        there |= {name: self._sent(name, values) for name, values in sums.items()}
        # What the kernel does not write stays on the host, and a number stands in for it.
        point = Point(*(there.get(name, 0) for name in Point._fields))
        counts = np.zeros(2, np.int64)
        counted = self._sent("counts", counts)
        arguments = (
            self._sent("model", model), settings, self._workspace(model), self._sent("batch", batch),
            self._sent("start", start), Answers(point, *(there.get(name, 0) for name in Answers._fields[1:])),
            there["outcomes"], counted, n_warp,
        )  # fmt: skip
        launch, rounds = (
            _kernel()[max(n_warp, LEAST_GRID), WARP, self.stream],
            BLOCKS_IN_A_LAUNCH // len(model.schedule.row),
        )
        fresh = True
        while counts[ENDED] < n:
            launch(*arguments, fresh, rounds + 1)
            self._wait()
            counted.copy_to_host(counts, self.stream)
            self.stream.synchronize()
            fresh = False
        for name, values in (results | sums).items():
            there[name].copy_to_host(values, self.stream)
        self.stream.synchronize()
        return sums["outcomes"]

    def _wait(self) -> None:
        """The driver's own wait spins, on a core that the checker needs."""
        if not SIMULATED:
            done = cuda.event(timing=False)
            done.record(self.stream)
            while not done.query():
                time.sleep(0.001)
        checkpoint()

    def _workspace(self, model: Model) -> tuple:
        arrays = []
        for size, layout in zip(work_sizes(model), LAYOUTS, strict=True):
            shape, dtype = (self.plan.warps, size), record_dtype(layout, WARP)
            arrays.append(simulated.workspace(shape, dtype) if SIMULATED else self._array("work", shape, dtype))
        return tuple(arrays)

    def _array(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        key = name, shape[1:], dtype
        if key not in self._arrays or len(self._arrays[key]) < shape[0] or 0 in shape:
            self._arrays[key] = cuda.device_array(shape, dtype, stream=self.stream)
        return self._arrays[key] if len(self._arrays[key]) == shape[0] else self._arrays[key][: shape[0]]

    def _sent(self, name: str, values: Any) -> Any:
        """An array, a tensor or a named tuple of them, on the card."""
        if isinstance(values, tuple):
            return type(values)(*(self._sent(f"{name}.{k}", part) for k, part in enumerate(values)))
        if hasattr(values, "__cuda_array_interface__") and 0 not in values.shape:
            return cuda.as_cuda_array(values)
        values = np.ascontiguousarray(values if isinstance(values, np.ndarray) else values.numpy(force=True))
        if SIMULATED and values.dtype.names:
            return values.view(np.recarray)
        array = self._array(name, values.shape, values.dtype)
        array.copy_to_device(values, self.stream)
        return array


@cache
def _kernel() -> Any:
    return cuda.jit(build_kernel(), cache=True)
