"""No GPU is needed: the kernel is compiled to PTX, and run in numba's simulator."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch

import opfnet
from opfnet.grid.answers import Answers
from opfnet.grid.batch import make_batch
from opfnet.grid.network import network_of
from opfnet.kernel.memory import record_dtype
from opfnet.kernel.problem import Trace
from opfnet.learn.starts import Starts
from opfnet.methods.ac.analysis import build_problem, cold_start
from opfnet.methods.ac.attempts import COLD
from opfnet.methods.ac.problem import Found

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="CUDA does not exist for macOS")


def python(*words, **environment):
    return subprocess.run(
        [sys.executable, *map(str, words)], env=os.environ | environment, capture_output=True, text=True
    )


def test_the_kernel_compiles_to_one_function_with_whole_loads(monkeypatch):
    from numba import cuda

    from opfnet.kernel.gpu.threads import WARP, build_kernel

    # numba asks for the card whenever it compiles a function that the kernel calls.
    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: hopper)
    case = opfnet.load_case("case5_pjm")
    problem, blank = build_problem(case, False), Answers.blank(network_of(case), 1)
    warps = problem.layouts._make(np.zeros((2, 2), record_dtype(layout, WARP)) for layout in problem.layouts)
    data = problem, COLD, warps, (make_batch(case), cold_start(case)), Found(blank.point, blank.shed, blank.imbalance)
    arguments = (*data, Trace.blank(1), np.zeros(2, np.int64), 1, True, 1)
    ptx, _ = cuda.compile_ptx(build_kernel(type(problem)), tuple(map(numba.typeof, arguments)), cc=(9, 0))
    assert ptx.count(".entry") == 1 and "atom.global.add" in ptx and not re.search(r"\.func|\.local", ptx)
    assert ptx.count("ld.global.f64") > 20 * ptx.count("ld.global.u8")  # unaligned records are read a byte at a time


def test_the_simulator_gives_the_answers_of_the_cpu(root):
    done = python(root / "tests/methods/on_simulator.py", root, NUMBA_ENABLE_CUDASIM="1")
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["refill", "stragglers", "packs", "starts", "generate"]


def test_without_a_gpu_the_command_says_so():
    done = python("-m", "opfnet", "solve", "case5_pjm", "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2 and "needs an NVIDIA GPU" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "options, message",
    [
        ({"device": "tpu"}, "one of cpu, cuda"),
        ({"device": "cuda", "method": "soc"}, "only 'ac'"),
        ({"device": "cuda", "scheduler": "tcp://127.0.0.1:1"}, "got both"),
    ],
)
def test_bad_devices_are_refused(options, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.solve(opfnet.load_case("case5_pjm"), **options)


@pytest.mark.parametrize("name", ["case118_ieee", "case1354_pegase"])
def test_plans_fit_the_memory_and_fill_a_large_card(name):
    from opfnet.kernel.gpu.card import plan

    case = opfnet.load_case(name)
    problem = build_problem(case, True)
    per_warp = sum(
        size * record_dtype(layout, 32).itemsize for size, layout in zip(problem.sizes(), problem.layouts, strict=True)
    )
    for memory in (1e6, 1e8, 4e9, 8e10):
        for n in (1, 1000, 10**6):
            streams, warps, chunk = plan(problem, 200 * case.n_bus, n, 8, 132, memory, 1e11)
            assert streams * warps * per_warp < memory and 1 <= chunk <= n and (warps > 0) == (memory > 1.5 * per_warp)
    assert streams * warps * 32 > 10_000


def test_a_large_grid_gets_a_warp_for_each_multiprocessor():
    from opfnet.kernel.gpu.card import plan

    case = opfnet.load_case("case9241_pegase")
    answer = sum(values.nbytes for values in Answers.allocate(network_of(case), 1).arrays())
    streams, warps, _ = plan(build_problem(case, True), answer, 10**6, 8, 132, 78 * 2**30, 120e9)
    assert streams * warps >= 132


def test_waiting_for_the_card_logs_nothing(monkeypatch, caplog):
    from cuda.bindings import driver
    from numba.cuda.cudadrv.driver import Event

    from opfnet.kernel.gpu import card

    replies = [(driver.CUresult.CUDA_SUCCESS,), *[(driver.CUresult.CUDA_ERROR_NOT_READY,)] * 3]
    monkeypatch.setattr(driver, "cuEventQuery", lambda handle: replies.pop())
    monkeypatch.setattr(Event, "record", lambda event, stream: None)
    monkeypatch.setattr(card.cuda, "event", lambda timing: Event(0))
    card._Stream._wait(SimpleNamespace(stream=None))
    assert not replies and not caplog.records


def test_starts_made_of_tensors_are_the_predictions():
    model = opfnet.load_model("case118_ieee")
    draws = opfnet.sample(model.case, 5, p=0.1)
    tensors, expected = Starts(model, "cpu").predict_batch(make_batch(model.case, draws))[0], model.predict(draws)
    turned = tensors.va.numpy() - expected.va
    np.testing.assert_allclose(turned - turned[:, :1], 0, atol=1e-6)  # two sums in single precision
    for name in ("vm", "price", "vm_dual"):
        values = getattr(expected, name)
        np.testing.assert_allclose(getattr(tensors, name).numpy(), values, rtol=1e-5, atol=1e-6 * abs(values).max())


def test_the_dense_projection_is_the_factored_one():
    layer = opfnet.load_model("case300_ieee").projection
    voltage = torch.randn(
        4, len(layer.factors.touched), dtype=torch.complex128, generator=torch.Generator().manual_seed(0)
    )
    np.testing.assert_allclose(layer.densely(voltage).numpy(), layer.project(voltage.numpy(), None), atol=1e-10)
