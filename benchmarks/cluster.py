"""Dask beside local runs, with a worker killed midway, and peak memory: python benchmarks/cluster.py [kill] [memory]

It starts a scheduler and two worker processes on 127.0.0.1, and needs 3 GB in the temporary folder. Linux only.
"""

import os
import re
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from common import header, row, timed

import opfnet

CASE = "case14_ieee"
PART = 10_000


@contextmanager
def loopback_client():
    from distributed import Client, LocalCluster

    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", protocol="tcp://", **quiet) as cluster,
        Client(cluster) as client,
    ):
        yield client


def run(job, n, folder, scheduler=None):
    case = opfnet.load_case(CASE)
    if job == "generate":
        return opfnet.generate(case, n, path=Path(folder) / "data.h5", scheduler=scheduler, progress=False)
    parts = (opfnet.sample(case, PART, seed=seed) for seed in range(n // PART))
    return opfnet.solve(case, parts, out=folder, scheduler=scheduler, progress=False)


def columns(result):
    """Every stored column but the times."""
    if isinstance(result, opfnet.Dataset):
        for group in result.counts:
            yield from result.read(group).values()
    else:
        for path in result.paths:
            table = result.read(path.stem).reset_index().drop(columns="time", errors="ignore")
            yield from (values.to_numpy(str if values.dtype == object else None) for _, values in table.items())


def numbers(result):
    """The number of each draw or scenario."""
    if isinstance(result, opfnet.Dataset):
        return np.concatenate([result.read(group, names=["draw"])["draw"] for group in result.counts])
    return result.summary.index.to_numpy()


def kill_after(client, chunks, killed):
    """SIGKILL the busiest worker once the scheduler has seen this many chunks."""
    while client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) < chunks:
        time.sleep(0.02)
    pids = client.run(os.getpid)
    while not any((busy := client.processing()).values()):
        time.sleep(0.005)
    address = max(busy, key=lambda worker: len(busy[worker]))
    os.kill(pids[address], signal.SIGKILL)
    killed.append(address)


def kill(n=100_000):
    header("job", "scenarios", "workers killed", "lost", "doubled", "values compared", "values that differ in any bit")
    for job in ("generate", "solve"):
        with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
            with loopback_client() as client:
                killed = []
                killer = threading.Thread(target=kill_after, args=(client, 40, killed), daemon=True)
                killer.start()
                remote = run(job, n, there, client)
                gone = len(set(killed) - set(client.nthreads()))
            local = run(job, n, here)
            lost = len(np.setdiff1d(numbers(local), numbers(remote)))
            doubled = len(numbers(remote)) - len(np.unique(numbers(remote)))
            compared = differing = 0
            for ours, theirs in zip(columns(local), columns(remote), strict=True):
                bits = f"V{ours.itemsize}"
                compared, differing = compared + ours.size, differing + (ours.view(bits) != theirs.view(bits)).sum()
            row(job, f"{n:,}", gone, lost, doubled, f"{compared:,}", differing)


def peak(pid="self"):
    """The most resident memory that a process has had, MB."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


def in_new_process(work, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def as_client(job, n, scheduler):
    with tempfile.TemporaryDirectory() as folder:
        result, seconds = timed(lambda: run(job, n, folder, scheduler))
        assert len(result) == n
        return round(seconds), sum(path.stat().st_size for path in Path(folder).iterdir()) // 2**20, peak()


def as_scheduler(job, n):
    with loopback_client() as client:
        measured = in_new_process(as_client, job, n, client.scheduler.address)
        return *measured, max(map(peak, client.run(os.getpid).values())), peak()


def memory():
    header("job", "on", "scenarios", "seconds", "MB on disk", "peak MB: client", "largest worker", "scheduler")
    for job in ("generate", "solve"):
        for n in (100_000, 1_000_000):
            row(job, "Dask", f"{n:,}", *in_new_process(as_scheduler, job, n))
    for n in (100_000, 1_000_000):
        row("solve", "threads", f"{n:,}", *in_new_process(as_client, "solve", n, None), "", "")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["kill", "memory"]:
        {"kill": kill, "memory": memory}[name]()
