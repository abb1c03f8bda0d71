"""The block interior point on an NVIDIA GPU: the same kernel, with a thread for each lane."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opfnet.errors import InputError, extra, require_choice
from opfnet.parallel import count_workers

if TYPE_CHECKING:
    from opfnet.exact.gpu.card import Card
    from opfnet.grid.case import Case

DEVICES = ("cpu", "cuda")


def card_for(device: str, case: Case, n: int, workers: int | None, scheduler: Any) -> Card | None:
    """None for the device "cpu", else the GPU with a plan for `n` scenarios."""
    if require_choice("device", device, DEVICES) == "cpu":
        return None
    if scheduler is not None:
        raise InputError("expected device='cuda' or scheduler=, got both; a cluster's workers use their CPUs")
    extra("numba_cuda", "device='cuda'", "gpu")
    from numba import cuda

    if not cuda.is_available():
        raise InputError("device: 'cuda' needs an NVIDIA GPU and its driver, and none was found; use device='cpu'")
    import psutil

    from opfnet.exact.gpu.card import SIMULATED, STREAMS, Card, plan

    streams, on_host = STREAMS if workers is None else count_workers(workers), psutil.virtual_memory().available
    if SIMULATED:  # it runs one kernel at a time
        return Card(plan(case, n, 1, 1, on_host, on_host))
    context = cuda.current_context()
    context.deallocations.clear()
    free = context.get_memory_info().free
    sizes = plan(case, n, streams, context.device.MULTIPROCESSOR_COUNT, free, on_host)
    if not sizes.warps:
        raise InputError(f"{case.name} does not fit in the {free / 1e9:.1f} GB free on the GPU; use device='cpu'")
    return Card(sizes)
