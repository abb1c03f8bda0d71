"""What gradients cost, and how closely they agree with differences.

    python benchmarks/gradients.py

Times are processor time on one core, the best of three, for scenarios with each load up to 2% from the case's.
"""

import time

import numpy as np
import torch
from common import header, row

import opfnet

BATCHES = {"case118_ieee": 256, "case1354_pegase": 32}
STEP = 1e-4  # MW


def seconds(work):
    began = time.process_time()
    result = work()
    return result, time.process_time() - began


def passes(layer, plain, scenarios):
    """Seconds of the plain solve, the forward pass, and the backward pass from the dispatch and the voltages."""
    pd, qd = (torch.tensor(values, requires_grad=True) for values in (scenarios.pd, scenarios.qd))
    out, forward = seconds(lambda: layer(pd, qd))
    assert out.has_gradient.all()
    loss = out.pg.square().sum() + out.vm.sum()
    return seconds(plain)[1], forward, seconds(loss.backward)[1]


def times():
    header("Layer", "Case", "Forward / plain solve", "Backward / forward")
    for kind, options in (("OptimalPowerFlow", {}), ("Qcac", {"method": "qcac"}), ("PowerFlow", None)):
        for name, n in BATCHES.items():
            case = opfnet.load_case(name)
            scenarios, layer = opfnet.sample(case, n, p=0.02, q=None), getattr(opfnet.nn, kind)(case, workers=1)

            def plain(case=case, scenarios=scenarios, options=options):
                run = opfnet.power_flow if options is None else opfnet.solve
                return run(case, scenarios, workers=1, progress=False, **options or {})

            best = np.min([passes(layer, plain, scenarios) for _ in range(4)][1:], axis=0)
            row(f"`{kind}`", name, f"{best[1] / best[0]:.1f}", f"{best[2] / best[1]:.2f}")


def errors():
    """Of dpg/dpd at up to 118 buses, relative to its largest entry."""
    header("Case", "Differences of the layer", "Differences of `solve`")
    for name in ("case118_ieee", "case118_ieee__api", "case1354_pegase"):
        case = opfnet.load_case(name)
        solution, buses = opfnet.solve(case), np.arange(0, case.n_bus, 1 if case.n_bus < 200 else 40)
        ours = solution.sensitivity("pg")
        moved = STEP * np.eye(case.n_bus)[buses]
        pd, qd = case.pd + np.vstack([moved, -moved]), np.tile(case.qd, (2 * len(buses), 1))
        found = (
            opfnet.nn.OptimalPowerFlow(case)(pd, qd).pg.numpy(),
            opfnet.solve(case, opfnet.Scenarios(pd=pd, qd=qd)).pg,
        )
        slopes = [np.subtract(*np.split(pg, 2)).T / (2 * STEP) for pg in found]
        row(name, *(f"{np.abs(each - ours[:, buses]).max() / np.abs(slopes[0]).max():.0e}" for each in slopes))


if __name__ == "__main__":
    torch.set_num_threads(1)
    times()
    errors()
