"""Share a GPU among the chunks of one solve: their sizes, their streams and their memory."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from opfnet.kernel.control import STALLED
from opfnet.kernel.entry import Runner
from opfnet.kernel.gpu import simulated
from opfnet.kernel.gpu.threads import ENDED, WARP, build_kernel
from opfnet.kernel.memory import Work, record_dtype
from opfnet.kernel.problem import Problem, Settings, Trace
from opfnet.support.parallel import checkpoint

SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
STREAMS = 8  #: a card runs this many queues side by side, and so works while the host checks other chunks
RESIDENT = 384  #: threads that a multiprocessor holds, at the kernel's 168 registers
TURNS = 3  #: scenarios in a chunk for each of its threads, so that a thread that ends early has a next one
SHARE = 0.95  #: of the card's free memory
STAGED = 1 << 24  #: bytes of a stream's pinned memory, through which its copies go
FEW = 256  #: scenarios; a second attempt on fewer is quicker on the CPU, as one GPU thread is slow
STRAGGLING = 40  #: iterations, and one more for each 100 nodes; a scenario that needs more would hold up its chunk
BLOCKS_IN_A_LAUNCH = 10_000  #: times rounds; Ctrl-C is noticed between launches
LEAST_GRID = 1 if SIMULATED else 128  #: numba warns of a launch with fewer blocks; the spare ones do nothing


class Plan(NamedTuple):
    streams: int
    warps: int  #: of each stream
    chunk: int  #: scenarios


def plan(
    problem: Problem, answer: int, n: int, streams: int, processors: int, card_bytes: float, host_bytes: float
) -> Plan:
    """Sizes that fill the card and fit both memories, for answers of `answer` bytes. `warps` is 0 if not one fits."""
    parts = zip(problem.sizes(), problem.layouts, strict=True)
    sizes = problem.layouts._make(size * record_dtype(layout, 1).itemsize for size, layout in parts)
    # The first attempts keep units of their own, which lack the one at each node that sheds load.
    per_thread = sum(sizes) + sizes.units * max(1 - len(problem.graph.nodes) / len(problem.graph.units), 0)
    # Where memory is short, a warp for each multiprocessor is worth more than a next scenario for each thread.
    for turns in range(TURNS, 0, -1):
        # On the card a scenario has its answer, and at most as much again in its data and start.
        fitting = int(SHARE * card_bytes // (WARP * (per_thread + turns * 2 * answer)))
        if fitting >= processors + streams:
            break
    streams = max(min(streams, fitting, n // (4 * FEW)), 1)
    # Streams spend part of their time on the host, so together they ask for twice what the card holds.
    warps = min(fitting // streams, math.ceil(2 * processors * RESIDENT / (WARP * streams)))
    # A slow consumer lets finished chunks pile up to twice the number of streams.
    on_host = max(int(0.5 * host_bytes // ((2 * streams + 1) * answer)), WARP)
    chunk = max(min(turns * WARP * warps, on_host, math.ceil(n / streams)), 1)
    return Plan(streams, min(warps, math.ceil(chunk / WARP)), chunk)


class Card:
    """Its memory is freed with it."""

    def __init__(self, sizes: Plan) -> None:
        self.plan, self._local = sizes, threading.local()

    def run(
        self, runner: Runner, settings: Settings, inputs: Any, outputs: Any, trace: Trace, queue: np.ndarray
    ) -> np.ndarray:
        """As `runner`, which takes the stragglers. Return the part of `queue` that the card has finished.

        An array of `inputs` has a row for each scenario or one for all, and may be on the card already.
        """
        n, problem = len(trace.outcome), runner.problem
        everything, left = np.array_equal(queue, np.arange(n)), np.ones(len(queue), bool)
        if everything or len(queue) >= FEW:
            if not hasattr(self._local, "stream"):
                self._local.stream = _Stream(self.plan)
            most = min(settings.max_iterations, STRAGGLING + len(problem.graph.nodes) // 100)
            brief, results = settings._replace(max_iterations=most), (outputs, trace)
            if everything:
                self._local.stream.solve(problem, brief, inputs, results)
            else:
                some_inputs, some = _each(
                    lambda _, values: values[queue] if len(values) == n else values, (inputs, results)
                )
                self._local.stream.solve(problem, brief, some_inputs, some)
                for whole, part in zip(_leaves(results), _leaves(some), strict=True):
                    whole[queue] = part
            left = (trace.outcome[queue] == STALLED) & (brief != settings)
        if left.any():
            runner(settings, inputs, outputs, trace, queue[left])
        return queue[~left]


def _each(function: Callable[[str, Any], Any], nested: Any, name: str = "") -> Any:
    """The same tuples, with `function(its place, array)` for each array."""
    if not isinstance(nested, tuple):
        return function(name, nested) if hasattr(nested, "shape") else nested
    parts = [_each(function, part, f"{name}.{k}") for k, part in enumerate(nested)]
    return type(nested)(*parts) if hasattr(nested, "_fields") else tuple(parts)


def _leaves(nested: Any) -> list[Any]:
    return [leaf for part in nested for leaf in _leaves(part)] if isinstance(nested, tuple) else [nested]


class _Stream:
    """One host thread's queue on the card. It keeps its arrays, since freeing one would stall every queue."""

    def __init__(self, sizes: Plan) -> None:
        self.plan, self.stream = sizes, cuda.stream()
        self._arrays: dict[tuple, Any] = {}
        self._pinned = cuda.pinned_array(STAGED, np.uint8)

    def solve(self, problem: Problem, settings: Settings, inputs: Any, results: tuple[Any, Trace]) -> None:
        n, counts = len(results[1].outcome), np.zeros(2, np.int64)
        n_warp, counted = min(self.plan.warps, math.ceil(n / WARP)), self._sent("counts", counts)
        there = _each(lambda name, values: self._array(name, values.shape, values.dtype), results, "results")
        data, given = _each(self._sent, (problem, inputs))
        arguments = data, settings, self._workspace(problem), given, *there, counted, n_warp
        launch = _kernel(problem.__class__)[max(n_warp, LEAST_GRID), WARP, self.stream]
        rounds, fresh = BLOCKS_IN_A_LAUNCH // len(problem.graph.schedule.row), True
        while counts[ENDED] < n:
            launch(*arguments, fresh, rounds + 1)
            self._wait()
            self._fetch(counted, counts)
            fresh = False
        for source, target in zip(_leaves(there), _leaves(results), strict=True):
            self._fetch(source, target)

    def _fetch(self, source: Any, target: np.ndarray) -> None:
        for rows, staged in self._pieces(target):
            source[rows].copy_to_host(staged, self.stream)
            self.stream.synchronize()
            target[rows] = staged

    def _pieces(self, values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Rows, and pinned memory of their shape. Only copies with such memory overlap with other streams' work."""
        if not values.size:
            return
        if (per_row := values.nbytes // len(values)) > len(self._pinned):
            self._pinned = cuda.pinned_array(per_row, np.uint8)
        for first in range(0, len(values), step := len(self._pinned) // per_row):
            part = values[rows := slice(first, first + step)]
            yield rows, self._pinned[: part.nbytes].view(part.dtype).reshape(part.shape)

    def _wait(self) -> None:
        """The driver's own wait spins, on a core that the checker needs, and numba's query logs each no as an error."""
        if not SIMULATED:
            from cuda.bindings import driver

            done = cuda.event(timing=False)
            done.record(self.stream)
            while driver.cuEventQuery(done.handle)[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
                time.sleep(0.001)
        checkpoint()

    def _workspace(self, problem: Problem) -> Work:
        arrays = []
        for k, (size, layout) in enumerate(zip(problem.sizes(), problem.layouts, strict=True)):
            shape, dtype = (self.plan.warps, size), record_dtype(layout, WARP)
            arrays.append(simulated.workspace(shape, dtype) if SIMULATED else self._array(f"work.{k}", shape, dtype))
        return type(problem.layouts)(*arrays)

    def _array(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        key = name, shape[1:], dtype
        if key not in self._arrays or len(self._arrays[key]) < shape[0] or 0 in shape:
            self._arrays[key] = cuda.device_array(shape, dtype, stream=self.stream)
        return self._arrays[key] if len(self._arrays[key]) == shape[0] else self._arrays[key][: shape[0]]

    def _sent(self, name: str, values: Any) -> Any:
        """An array or a tensor, on the card."""
        if hasattr(values, "__cuda_array_interface__") and 0 not in values.shape:
            return cuda.as_cuda_array(values)
        values = np.ascontiguousarray(values if isinstance(values, np.ndarray) else values.numpy(force=True))
        if SIMULATED and values.dtype.names:
            return values.view(np.recarray)
        array = self._array(name, values.shape, values.dtype)
        for rows, staged in self._pieces(values):
            staged[:] = values[rows]
            array[rows].copy_to_device(staged, self.stream)
            self.stream.synchronize()
        return array


@cache
def _kernel(kind: type) -> Any:
    return cuda.jit(build_kernel(kind), cache=True)
