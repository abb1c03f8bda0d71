"""The block interior point on an NVIDIA GPU: the same kernel, with a thread for each lane."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opfnet.support.errors import InputError, extra
from opfnet.support.parallel import count_workers

if TYPE_CHECKING:
    from opfnet.kernel.gpu.card import Card


def require_gpu() -> None:
    extra("numba_cuda", "device='cuda'", "gpu")
    from numba import cuda

    if not cuda.is_available():
        raise InputError("device: 'cuda' needs an NVIDIA GPU and its driver, and none was found; use device='cpu'")


def open_card(problem: Any, answer: int, n: int, workers: int | None) -> Card:
    """The GPU, with a plan for `n` scenarios whose answers take `answer` bytes each."""
    import psutil
    from numba import cuda

    from opfnet.kernel.gpu.card import SIMULATED, STREAMS, Card, plan

    streams, on_host = STREAMS if workers is None else count_workers(workers), psutil.virtual_memory().available
    if SIMULATED:  # it runs one kernel at a time
        return Card(plan(problem, answer, n, 1, 1, on_host, on_host))
    context = cuda.current_context()
    context.deallocations.clear()
    free = context.get_memory_info().free
    sizes = plan(problem, answer, n, streams, context.device.MULTIPROCESSOR_COUNT, free, on_host)
    if not sizes.warps:
        raise InputError(f"the case does not fit in the {free / 1e9:.1f} GB free on the GPU; use device='cpu'")
    return Card(sizes)
