"""The kernel as a function that Python can call: compiled once a machine, and kept in numba's cache."""

from __future__ import annotations

import hashlib
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

from opfnet.exact.kernel.lanes import OPTIONS
from opfnet.exact.kernel.loop import iterate

_kernels: dict[int, Callable] = {}
_building = threading.Lock()


def run_kernel(width: int, *arguments: Any) -> int:
    """`loop.iterate` for a workspace of `width` lanes."""
    if width not in _kernels:
        with _building:
            if width not in _kernels:
                kernel = _build(width)
                with event.install_listener("numba:compile", _Announcer(kernel, width)):
                    kernel(*arguments[:-1], 0)
                _kernels[width] = kernel
    return _kernels[width](*arguments)


def source_digest() -> int:
    """numba's cache notices changes only in a function's own file and closure, so the closure holds this."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return int(hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:15], 16)


def _build(width: int) -> Callable:
    digest = source_digest()

    def kernel(
        model: Any, settings: Any, work: Any, batch: Any, start: Any, answers: Any,
        queue: Any, outcomes: Any, taken: int, rounds: int,
    ) -> int:  # fmt: skip
        return iterate(model, settings, work, batch, start, answers, queue, outcomes, taken, rounds) if digest else -1

    # Cached code is linked by name, and the names that numba gives record types are not unique across processes.
    kernel.__name__ = kernel.__qualname__ = f"kernel_{width}"
    return njit(cache=True, nogil=True, **OPTIONS)(kernel)


class _Announcer(event.Listener):
    """Says so when the kernel is compiled rather than read from the cache."""

    def __init__(self, kernel: Callable, width: int) -> None:
        self.kernel, self.purpose = kernel, "single solves" if width == 1 else "batches"

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"] is self.kernel:
            print(f"opfnet: compiling the solver for {self.purpose}, once for this machine ...", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass
