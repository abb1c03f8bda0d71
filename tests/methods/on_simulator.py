"""Run by test_gpu.py in a process of its own, as numba chooses its simulator on import."""

import sys

import numpy as np

import opfnet
from opfnet.kernel.gpu import card
from opfnet.learn import starts
from opfnet.methods.ac.analysis import build_problem
from opfnet.methods.registry import Method


def compare(case, scenarios, **options):
    cpu, gpu = (opfnet.solve(case, scenarios, device=device, progress=False, **options) for device in ("cpu", "cuda"))
    assert (cpu.status == gpu.status).all()
    for name in ("served_cost", "vm", "price", "unserved", "loading"):
        np.testing.assert_allclose(getattr(gpu, name), getattr(cpu, name), rtol=1e-6, atol=1e-6, err_msg=name)
    return cpu, gpu


case = opfnet.load_case(f"{sys.argv[1]}/cases/three_bus.m")
card.FEW, card.BLOCKS_IN_A_LAUNCH, full_plan = 2, 30, card.plan
card.STAGED = 200  # so that copies go in pieces
card.plan = lambda *arguments: full_plan(*arguments)._replace(warps=1)
cpu, gpu = compare(case, opfnet.sample(case, 36, p=0.3, branch_outages=0.2, seed=1))
assert (gpu.engine == "cuda").all() and (gpu.iterations == cpu.iterations).all()
assert set(gpu.status) == {"optimal", "infeasible"}
print("refill")

card.STRAGGLING = 1
assert (compare(case, opfnet.sample(case, 3, p=0.1))[1].engine == "block").all()
card.STRAGGLING = 40
print("stragglers")

limited = case.edit("branches", 1, overload_penalty=20).edit("buses", 20, voltage_penalty=1e4)
limited = limited.edit("branches", 2, tap_min=0.95, tap_max=1.05)
for k in range(8):
    limited = limited.add("constraints", pg={1: 1, 2: 0.1 * k}, upper=2000)
assert len(build_problem(limited, False).graph.guests)
cpu, gpu = compare(limited, opfnet.sample(case, 3, p=0.1), controls="taps")
assert (gpu.engine == "cuda").all() and (gpu.iterations == cpu.iterations).all()
print("packs")

model = opfnet.load_model("case14_ieee")
opfnet.Model.on_gpu = lambda model: starts.Starts(model, "cpu")
cpu, gpu = compare(model.case, opfnet.sample(model.case, 3, p=0.1), model=model)
assert (gpu.engine == "cuda").all() and (gpu.iterations == cpu.iterations).all()
print("starts")

Method.chunk_size = lambda method, case: 3
cpu, gpu = (opfnet.generate(case, 5, p=0.1, device=device, progress=False).solution for device in ("cpu", "cuda"))
np.testing.assert_array_equal(gpu.scenarios.pd, cpu.scenarios.pd)
np.testing.assert_allclose(gpu.cost, cpu.cost, rtol=1e-6)
print("generate")
