"""The one way from scenarios to chunks to workers to a sink: memory, a folder, or the sums of a study."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opfnet.grid.answers import Answers, Point
from opfnet.grid.batch import Batch, check_scenarios, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError
from opfnet.support.parallel import count_workers, in_order, progress_bar

T = TypeVar("T")
R = TypeVar("R")

#: `map`, as `in_order` does it. Close the result to abandon what is still in flight.
Spread = Callable[[Callable[[Any], Any], Iterable[Any]], Generator[Any, None, None]]


@contextmanager
def _spreading(workers: int | None, scheduler: Any) -> Iterator[Spread]:
    """Yield `in_order` on `workers` threads or, given a Dask scheduler, its like on that cluster."""
    if scheduler is None:
        yield partial(in_order, workers=count_workers(workers))
        return
    if workers is not None:
        raise InputError("expected workers= or scheduler=, got both; a cluster sets its own threads")
    from opfnet.support.cluster import connected, on_cluster

    with connected(scheduler) as client:
        yield partial(on_cluster, client)


class Workers(NamedTuple):
    """Where work runs, and whether it shows a bar; as the arguments of `solve`."""

    threads: int | None = None
    scheduler: Any = None
    progress: bool | None = None

    def map(
        self, work: Callable[[T], tuple[int, R]], items: Iterable[T], label: str, total: int | None
    ) -> Generator[R, None, None]:
        """The results in order. `work` gives each with its steps towards `total`.

        It runs only a few items ahead, so `items` may be endless. Close the generator to abandon those in flight.
        """
        with (
            _spreading(self.threads, self.scheduler) as spread,
            progress_bar(label, total, self.progress) as advance,
            closing(spread(work, items)) as results,
        ):
            for steps, result in results:
                advance(steps)
                yield result


class Chunk(NamedTuple):
    """Some scenarios, with all that a worker needs to solve them."""

    rows: slice  #: among all scenarios
    scenarios: Scenarios | None  #: None is the case itself
    start: Point | None
    known: Answers | None = None  #: of an earlier run; the chunk is then not solved again

    @property
    def n(self) -> int:
        return self.rows.stop - self.rows.start


@dataclass(frozen=True)
class Pipeline:
    """Scenarios, and how to solve a chunk of them. Its methods are the sinks."""

    case: Case
    method: str
    fill: Callable[[Chunk, Batch, Answers], None]  #: solves a chunk into blank answers
    parts: Iterable[Scenarios | None]  #: aligned with the case
    n: int | None  #: of scenarios, if that is known beforehand
    start: Point | None  #: one row for all scenarios, or a row for each
    size: int  #: of a chunk
    workers: Workers
    #: As text and as arrays, what the answers depend on beside the case, the scenarios and the start.
    inputs: Callable[[], tuple[str, dict[str, Array]]] = lambda: ("", {})

    def chunks(self) -> Iterator[Chunk]:
        """Copies, as the caller may refill a part. Scenarios without labels get their position among all."""
        done = 0
        for part in self.parts:
            if part is None:
                yield Chunk(slice(0, 1), None, self.start)
                continue
            for first in range(0, len(part), self.size):
                some = part[first : first + self.size].copy()
                rows = slice(done, done := done + len(some))
                labels = np.arange(rows.start, rows.stop) if some.index is None else some.index.copy()
                yield Chunk(rows, replace(some, index=labels), self._start_of(rows))

    def stream(
        self, digest: Callable[[Solution], R], chunks: Iterable[Chunk] | None = None
    ) -> Generator[R, None, None]:
        """`digest` of each solved chunk, in order. It runs on the worker, and only a few chunks are held at a time."""
        case, method, fill = self.case, self.method, self.fill  # `work` travels to a cluster; `parts` must not

        def work(chunk: Chunk) -> tuple[int, R]:
            answers = chunk.known
            if answers is None:
                answers = Answers.blank(network_of(case), chunk.n)
                fill(chunk, make_batch(case, chunk.scenarios), answers)
            return chunk.n, digest(Solution(case, chunk.scenarios, method, answers))

        return self.workers.map(work, self.chunks() if chunks is None else chunks, method, self.n)

    def gather(self) -> Solution:
        """The solution of the only part. Threads write their answers in place."""
        (whole,), n, size, workers = self.parts, self.n or 1, self.size, self.workers
        answers, firsts = Answers.allocate(network_of(self.case), n), range(0, n, size)

        def work(first: int) -> tuple[int, None]:
            rows = slice(first, min(first + size, n))
            chunk = Chunk(rows, whole if whole is None or n <= size else whole[rows], self._start_of(rows))
            part = answers if n <= size else answers.take(rows)
            part.clear()
            self.fill(chunk, make_batch(self.case, chunk.scenarios), part)
            return chunk.n, None

        if workers.scheduler is not None:
            with closing(self.stream(lambda solution: solution.answers)) as solved:
                for first, part in zip(firsts, solved, strict=True):
                    answers.put(slice(first, first + size), part)
        elif n <= size:  # a pool and a bar would take longer than many a solve
            count_workers(1 if workers.threads is None else workers.threads)
            work(0)
        else:
            for _ in workers.map(work, firsts, self.method, n):
                pass
        return Solution(self.case, whole, self.method, answers)

    def _start_of(self, rows: slice) -> Point | None:
        return self.start and self.start.of(rows)


def checked_parts(case: Case, parts: Iterable[Scenarios]) -> Iterator[Scenarios]:
    """Each part aligned with the case, as it is drawn from `parts`."""
    first_kind = None
    for k, part in enumerate(parts):
        try:
            part = check_scenarios(case, part)
        except InputError as error:
            raise InputError(f"part {k} of the scenarios: {error}") from error
        kind = _kind_of_labels(part)
        first_kind = first_kind or kind
        if kind != first_kind:
            raise InputError(f"part {k} of the scenarios: expected {first_kind} as in part 0, got {kind}")
        yield part
    if first_kind is None:
        raise InputError("scenarios: expected at least one part, got none")


def _kind_of_labels(part: Scenarios) -> str:
    """All parts share one column of labels in each file."""
    if part.index is None:
        return "no index"
    return f"an index of {'text' if part.index.dtype.kind in 'OU' else part.index.dtype}"
