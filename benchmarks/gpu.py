"""Exact batches on a GPU, transfers and checker included, beside the CPU in the same run.

python benchmarks/gpu.py [--json] [--case NAME:COUNT ...] [--seed S]
python benchmarks/gpu.py --bytes      needs no GPU
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import header, row, timed
from numba import cuda

import opfnet
from opfnet.grid.batch import make_batch
from opfnet.kernel.control import begin
from opfnet.kernel.factor import factor
from opfnet.kernel.gpu.simulated import Records
from opfnet.kernel.gpu.threads import WARP, own_lane
from opfnet.kernel.memory import record_dtype
from opfnet.kernel.newton import assemble, newton_step
from opfnet.methods.ac.analysis import build_problem, cold_start
from opfnet.methods.ac.attempts import COLD

CASES = ["case118_ieee:600000", "case1354_pegase:60000"]
COMPARED = 2000  #: scenarios that the CPU solves too


class Watched:
    """Memory that notes which numbers are read and written."""

    def __init__(self, size):
        self.values, self.read, self.written = np.zeros(size), [], []

    def __getitem__(self, where):
        self.read.extend(np.atleast_1d(where))
        return self.values[where]

    def __setitem__(self, where, values):
        self.written.extend(np.atleast_1d(where))
        self.values[where] = values


def traffic(case):
    """Bytes of one scenario's workspace, and those that an iteration moves at least and at most.

    At least: each of its four steps reads a number once and writes it once. At most: nothing is ever in a cache.
    """

    def with_attributes(parts):
        return parts._make(
            part.view(np.recarray) if getattr(part, "ndim", 0) and part.dtype.names else part for part in parts
        )

    model = with_attributes(build_problem(case, False))
    model = model._replace(graph=with_attributes(model.graph))
    shapes = [(size, record_dtype(layout, WARP)) for size, layout in zip(model.sizes(), model.layouts, strict=True)]
    work = model.layouts._make(Records(Watched(size * dtype.itemsize // 8), dtype, (size,)) for size, dtype in shapes)
    begin(work.control[0], 0)
    model.load(COLD, (make_batch(case), cold_start(case)), 0, work)
    wide, least, most = own_lane(work), 0, 0
    newton = (newton_step, model, wide)
    for step, *arguments in ((assemble, model, COLD, wide, True), (factor, model.graph.schedule, wide), newton, newton):
        logs = [log for records in work for log in (records.memory.read, records.memory.written)]
        for log in logs:
            log.clear()
        step(*arguments)
        least, most = least + sum(len(set(log)) for log in logs), most + sum(map(len, logs))
    return sum(size * dtype.itemsize for size, dtype in shapes) // WARP, 8 * least, 8 * most


def bandwidth():
    """Bytes read and written in a second by a large copy on the card."""
    source, target = (cuda.device_array(2**26) for _ in range(2))

    def copy():
        for _ in range(20):
            target.copy_to_device(source)
        cuda.synchronize()

    return 20 * 2 * source.nbytes / timed(copy, 5)[1]


def measure(name, count, seed, ceiling):
    case = opfnet.load_case(name)
    draws = opfnet.sample(case, count, p=0.1, q=0.1, seed=seed)
    some = draws[:: max(count // COMPARED, 1)]
    for device in ("cpu", "cuda"):
        opfnet.solve(case, draws[:8], device=device)
    cpu, cpu_seconds = timed(lambda: opfnet.solve(case, some, progress=False))
    gpu, seconds = timed(lambda: opfnet.solve(case, draws, device="cuda", progress=False))
    ours = gpu[:: max(count // COMPARED, 1)]
    difference, disagreeing = np.nanmax(np.abs(ours.cost / cpu.cost - 1)), (ours.status != cpu.status).sum()
    if disagreeing or not difference <= 1e-6:
        sys.exit(f"{name}: {disagreeing} verdicts differ from the CPU's, and costs by up to {difference:.1e}")
    floor = traffic(case)[1] * gpu.iterations.sum() / seconds / ceiling
    shares = f"{(gpu.status == 'optimal').mean():.1%}", f"{(gpu.engine == 'cuda').mean():.1%}"
    row(name, count, round(count / seconds), round(len(some) / cpu_seconds), difference, *shares, f"{floor:.0%}")
    return count / seconds


def training():
    """Train on the GPU, and compare what the model's file predicts on the CPU with the network on the GPU."""
    import torch

    from opfnet.learn.starts import Starts

    if not torch.cuda.is_available():
        print("\nTraining is not measured: this build of torch has no CUDA.")
        return
    case = opfnet.load_case("case118_ieee")
    model = opfnet.train(opfnet.generate(case, 5000, p=0.1, q=0.1, device="cuda"), epochs=20, device="cuda")
    with tempfile.TemporaryDirectory() as folder:
        loaded = opfnet.load_model(model.save(Path(folder) / "model.safetensors"))
    draws = opfnet.sample(case, 100_000, p=0.1, q=0.1, seed=1)
    there = Starts(model, "cuda").predict_batch(make_batch(case, draws[:1000]))[0]
    difference = np.abs(there.vm.numpy(force=True) - loaded.predict(draws[:1000]).vm).max()
    opfnet.solve(case, draws[:8], model=loaded, device="cuda")
    warm, seconds = timed(lambda: opfnet.solve(case, draws, model=loaded, device="cuda", progress=False))
    print(f"\nTrained on the GPU and loaded on the CPU, voltages differ by at most {difference:.1e} p.u.")
    print(f"With its starts: {len(draws) / seconds:,.0f} solves a second, {warm.iterations.mean():.1f} iterations.")
    if difference > 1e-5:
        sys.exit("the predictions differ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", nargs="+", default=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bytes", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    counts = {name: int(count or 10_000) for name, _, count in (entry.partition(":") for entry in options.case)}
    if options.bytes:
        header("Case", "Workspace, MB", "Moved in an iteration, MB, at least", "at most", "Iterations")
        for name in counts:
            case = opfnet.load_case(name)
            iterations = opfnet.solve(case, opfnet.sample(case, 100, p=0.1, q=0.1, seed=options.seed)).iterations.mean()
            row(name, *(size / 1e6 for size in traffic(case)), iterations)
        return
    if not cuda.is_available():
        sys.exit("no NVIDIA GPU was found; --bytes runs without one")
    ceiling = bandwidth()
    print(f"{cuda.get_current_device().name}: a copy moves {ceiling / 1e12:.2f} TB/s")
    header(
        "Case", "Scenarios", "GPU, a second", "CPU, all cores", "Cost difference", "Optimal", "On the GPU", "Bandwidth"
    )
    rates = {name: measure(name, count, options.seed, ceiling) for name, count in counts.items()}
    training()
    if options.json:
        print(json.dumps(rates))


if __name__ == "__main__":
    main()
