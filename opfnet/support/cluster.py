"""Work in chunks on a Dask cluster. Only the client reads and writes files, so the workers need no shared disk."""

from __future__ import annotations

import pickle
import secrets
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, TypeVar

import opfnet
from opfnet.support.errors import InputError

try:
    import cloudpickle
    from distributed import Client, Future, KilledWorker, WorkerPlugin
except ImportError as error:
    raise InputError('scheduler: Dask is not installed; run pip install "opfnet[dask]"') from error

T = TypeVar("T")
R = TypeVar("R")

CONNECT_SECONDS = 10.0
POLL_SECONDS = 1.0  #: between counts of the workers
QUIET_SECONDS = 60.0  #: the longest wait without a word
AHEAD = 4  #: chunks in flight for each thread of the cluster


@contextmanager
def connected(scheduler: Any) -> Iterator[Client]:
    """The caller's own client, which stays open, or one that lasts for the block."""
    if isinstance(scheduler, Client):
        if scheduler.asynchronous or scheduler.status != "running":
            state = "asynchronous" if scheduler.asynchronous else scheduler.status
            raise InputError(f"scheduler: expected a running, blocking Client, got one that is {state}")
        yield scheduler
        return
    address = getattr(scheduler, "scheduler_address", scheduler)
    if not isinstance(address, str) or not address.strip():
        raise InputError(f"scheduler: expected an address such as tcp://host:8786, or a Dask Client, got {scheduler!r}")
    security = getattr(scheduler, "security", None)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False, security=security)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"scheduler: expected a Dask scheduler at {address}, but found none ({error})") from error
    with client:
        yield client


def on_cluster(client: Client, work: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """`map` on the workers. Each gets `work` once and keeps it, with all that its case has built.

    The scheduler runs the items of a lost worker again, and each result is handed over once, in order.
    """
    name, watch = f"opfnet-{secrets.token_hex(8)}", _Watch(client)
    plugin, task = _courier(name, opfnet.__version__, cloudpickle.dumps(work))
    waiting = enumerate(items)
    # Dask's logs keep the last thousand tasks with their arguments. So an item waits in a slot of the scheduler's
    # metadata, which is used again, and its task holds only the number of the slot.
    pending: deque[tuple[int, Future]] = deque()
    free_slots: list[int] = []
    try:
        with _explained(watch.address):
            client.register_plugin(plugin, name=name)
        while True:
            for k, item in islice(waiting, max(watch.window() - len(pending), 0)):
                slot = free_slots.pop() if free_slots else len(pending)
                with _explained(watch.address):
                    client.set_metadata([name, str(slot)], pickle.dumps(item, 5))
                    pending.append((slot, client.submit(task, slot, key=(name, k))))
            if not pending:
                return
            if (result := watch.result(pending[0][1])) is not None:
                slot, future = pending.popleft()
                future.release()
                free_slots.append(slot)
                yield pickle.loads(result)
    finally:
        if client.status == "running":
            with suppress(OSError, ValueError):  # the cluster may go at any time
                client.cancel([future for _, future in pending])
                client.set_metadata(name, {})
                client.unregister_worker_plugin(name)


class _Watch:
    """Follows the size of the cluster, and says why nothing arrives."""

    def __init__(self, client: Client) -> None:
        self.client, self.address = client, client.scheduler.address
        self.threads: int | None = None
        self.counted, self.heard = -float("inf"), time.monotonic()

    def window(self) -> int:
        """How many items to keep in flight."""
        if time.monotonic() - self.counted > POLL_SECONDS:
            with _explained(self.address):
                threads = sum(self.client.nthreads().values())
            if not threads and self.threads != 0:
                self._say("has no workers; waiting for one (Ctrl-C stops)")
            self.threads, self.counted = threads, time.monotonic()
        return AHEAD * (self.threads or 1)

    def result(self, future: Future) -> bytes | None:
        """None if it is not there yet."""
        with _explained(self.address):
            try:
                result = future.result(QUIET_SECONDS if future.done() else POLL_SECONDS)
            except TimeoutError:
                if future.status == "error":
                    raise
                if time.monotonic() - self.heard > QUIET_SECONDS:
                    self._say(f"has {self.threads} worker threads; still waiting for the next chunk")
                return None
        self.heard = time.monotonic()
        return result

    def _say(self, news: str) -> None:
        print(f"opfnet: the scheduler at {self.address} {news}", file=sys.stderr, flush=True)
        self.heard = time.monotonic()


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise InputError(
            f"scheduler: {error.allowed_failures + 1} workers died on the same chunk, the last at "
            f"{error.last_worker.address}; their logs say why, and too little memory is the usual reason"
        ) from error
    except ImportError as error:
        raise InputError(f"scheduler: {error}") from error
    except (CancelledError, OSError) as error:
        raise InputError(f"scheduler: the work at {address} was lost or cancelled ({error})") from error


def _courier(name: str, version: str, packed_work: bytes) -> tuple[WorkerPlugin, Callable[[int], bytes]]:
    """A plugin that holds the work on each worker, late ones too, and the task that calls it.

    Both are local, so they travel as code, and they carry only bytes. The scheduler thus needs no opfnet,
    and a worker without the right one can say so.
    """

    class Holder(WorkerPlugin):
        def setup(self, worker: Any) -> None:
            self.address, self.lock, self.abandoned = worker.address, threading.Lock(), threading.Event()
            self.work: Callable[[Any], Any] | None = None

        def teardown(self, worker: Any) -> None:
            self.abandoned.set()

        def run(self, item: bytes) -> bytes:
            with self.lock:
                self.work = self.work or self.unpack()
            from opfnet.support.parallel import stop_when

            with stop_when(self.abandoned):
                return pickle.dumps(self.work(pickle.loads(item)), 5)

        def unpack(self) -> Callable[[Any], Any]:
            try:
                found = __import__("opfnet").__version__
            except (ImportError, AttributeError):
                found = "none"
            if found != version:
                raise ImportError(f"expected opfnet {version} on every worker, but {self.address} has {found}")
            return pickle.loads(packed_work)

    def task(slot: int) -> bytes:
        from distributed import get_client, get_worker

        holder: Any = get_worker().plugins[name]
        return holder.run(get_client().get_metadata([name, str(slot)]))

    return Holder(), task
