"""How much memory a solver may still take. Clarabel ends the whole process when it gets none, so we ask first."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from opfnet.support.parallel import checkpoint

#: A container's limit, in versions 2 and 1 of Linux's control groups.
CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))

_running: list[int] = []  #: the bytes of each solve that is under way
_changed = threading.Condition()


def free_memory() -> int:
    """Bytes: the least that the machine, a container and `ulimit -v` leave to this process."""
    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    limits = [path.read_text().strip() for path in CONTAINER_LIMITS if path.exists()]
    free += [int(limit) - used.rss for limit in limits if limit != "max"]
    if psutil.LINUX and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(limit - used.vms)
    return max(min(free), 0)


@contextmanager
def reserved(size: int) -> Iterator[None]:
    """Wait until `size` bytes fit beside the solves of other threads, which may not have taken their share yet."""
    with _changed:
        while size and any(_running) and size + sum(_running) > free_memory():
            _changed.wait(0.1)
            checkpoint()
        _running.append(size)
    try:
        yield
    finally:
        with _changed:
            _running.remove(size)
            _changed.notify_all()
