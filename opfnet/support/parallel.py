"""Work in chunks on threads, with a progress bar and a prompt answer to Ctrl-C."""

from __future__ import annotations

import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from opfnet.support.errors import require_count

T = TypeVar("T")
R = TypeVar("R")

MAX_WORKERS = 1024
_this_thread = threading.local()


class _Abandoned(Exception):
    """Ends a worker whose result nobody waits for any more."""


def checkpoint() -> None:
    """Call between steps of long work. It raises in a worker of `in_order` once the caller has left."""
    abandoned = getattr(_this_thread, "abandoned", None)
    if abandoned is not None and abandoned.is_set():
        raise _Abandoned


@contextmanager
def stop_when(abandoned: threading.Event) -> Iterator[None]:
    """Make `checkpoint` follow `abandoned` in a thread that is not ours."""
    _this_thread.abandoned = abandoned
    try:
        yield
    finally:
        del _this_thread.abandoned


@contextmanager
def uninterrupted() -> Iterator[list[Any]]:
    """Hold Ctrl-C back until the block ends. Long work should end early once the yielded list is not empty.

    An interrupt is dropped if it lands in a finaliser or in HiGHS's callback, and is a SystemError while numba returns.
    """
    handler, held = signal.getsignal(signal.SIGINT), list[Any]()
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield held
        return
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        handler(*held[0])


def count_workers(workers: int | None) -> int:
    """`workers`, or for None the cores that this process may use."""
    if workers is None:
        from joblib import cpu_count

        return cpu_count()
    return require_count("workers", workers, 1, MAX_WORKERS)


def in_order(work: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[R, None, None]:
    """`map` on threads. It runs only a few items ahead of the caller, so `items` may be endless."""
    if workers == 1:
        yield from map(work, items)
        return
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(workers, "opfnet", setattr, (_this_thread, "abandoned", abandoned))
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def behind(work: Callable[[T], R], workers: int, then: Callable[[R], Any] = id) -> Iterator[Callable[[T], None]]:
    """Yield a function that hands an item to threads, and waits only while all are busy.

    `then` gets the results in order, in the caller's thread; the last of them as the block ends.
    """
    pool, pending = ThreadPoolExecutor(workers, "opfnet"), deque[Future[R]]()

    def submit(item: T) -> None:
        pending.append(pool.submit(work, item))
        while pending and (len(pending) > workers or pending[0].done()):
            then(pending.popleft().result())

    try:
        yield submit
        while pending:
            then(pending.popleft().result())
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def progress_bar(label: str, total: int | None, show: bool | None, unit: str = " scenarios") -> Iterator[Callable]:
    """Yield a function that advances the bar. With `show` None, it appears once the work has taken two seconds."""
    if show is False:
        yield lambda steps: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit, delay=0 if show else 2, mininterval=0.5) as bar:
        yield bar.update
