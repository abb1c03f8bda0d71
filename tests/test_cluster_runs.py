"""Against a real scheduler and worker processes, all on 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
import weakref

import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import opfnet
from opfnet.cli import main
from opfnet.learn.columns import GROUPS
from opfnet.methods.ac.attempts import chunk_size
from opfnet.results.saved import read_results
from opfnet.support import cluster


def loopback_cluster(n_workers):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="module")
def client():
    with loopback_cluster(2) as workers, Client(workers, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case("case14_ieee")


def assert_same_answers(ours, theirs):
    for a, b in zip(ours.answers._replace(time=0).arrays(), theirs.answers._replace(time=0).arrays(), strict=True):
        np.testing.assert_array_equal(a, b)


def assert_same_data(ours, theirs):
    assert ours.recipe == theirs.recipe
    for group in GROUPS:
        np.testing.assert_equal(ours.read(group), theirs.read(group))


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError


def kill_a_busy_worker(client):
    wait_until(lambda: any(client.processing().values()))
    address = max((busy := client.processing()), key=lambda worker: len(busy[worker]))
    psutil.Process(client.run(os.getpid, workers=[address])[address]).kill()
    return address


def assert_nothing_is_left(client):
    wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    metadata = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.task_metadata)
    assert not any(slots for name, slots in metadata.items() if name.startswith("opfnet"))
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [name for names in plugins.values() for name in names if name.startswith("opfnet")]


def test_answers_equal_local_ones(client, case):
    draws = opfnet.sample(case, 2500, p=0.9, branch_outages=0.1, seed=1)
    local = opfnet.solve(case, draws)
    assert set(local.status) == {"optimal", "infeasible"}
    assert_same_answers(opfnet.solve(case, draws, scheduler=client.scheduler.address), local)
    warm = opfnet.solve(case, draws, start=local, scheduler=client)
    assert_same_answers(warm, opfnet.solve(case, draws, start=local))
    assert opfnet.solve(case, scheduler=client).cost == opfnet.solve(case).cost
    assert_nothing_is_left(client)


def test_a_model_and_a_convex_method_travel(client, case):
    draws, options = opfnet.sample(case, 12, seed=2), {"method": "qcac", "model": opfnet.load_model("case14_ieee")}
    assert_same_answers(opfnet.solve(case, draws, scheduler=client, **options), opfnet.solve(case, draws, **options))
    with pytest.raises(opfnet.InputError, match="rounds: expected"):
        opfnet.solve(case, draws, scheduler=client, rounds=0, **options)


def test_each_worker_keeps_what_it_has_built(client, case):
    def build(case):
        return uuid.uuid4()

    assert len(set(cluster.on_cluster(client, lambda _: case.built(build), range(40)))) <= 2


def test_commands_take_a_scheduler(client, case, root, tmp_path, capsys):
    def command(*words):
        with pytest.raises(SystemExit) as ended:
            main([*map(str, words), "--scheduler", client.scheduler.address])
        return ended.value.code

    loads = root / "cases/case14_loads.csv"
    local = opfnet.solve(case, opfnet.read_scenarios(loads, case))
    code = command("solve", "case14_ieee", "--loads", loads, "--out", tmp_path, "--json")
    printed = json.loads(capsys.readouterr().out)
    assert code == (0 if local.solved.all() else 1) and printed["scenario"] == list(map(str, local.summary.index))
    np.testing.assert_array_equal(np.array(printed["cost"], float), local.cost)
    assert command("generate", "case14_ieee", "-n", 50, "--out", tmp_path / "data.h5") == 0
    assert_same_data(opfnet.load_dataset(tmp_path / "data.h5"), opfnet.generate(case, 50))


def test_ctrl_c_cancels_a_bounded_window_and_keeps_earlier_files(client, case, tmp_path):
    earlier = opfnet.solve(case, opfnet.sample(case, 5), out=tmp_path).summary
    in_flight = []

    def parts():
        for seed in range(30):
            in_flight.append(len(client.futures))
            yield opfnet.sample(case, 10, seed=seed)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        opfnet.solve(case, parts(), out=tmp_path, scheduler=client)
    assert 1 < max(in_flight) <= 2 * cluster.AHEAD
    assert_nothing_is_left(client)
    assert not list(tmp_path.glob(".*"))
    pd.testing.assert_frame_equal(read_results(tmp_path).summary, earlier)


def test_ctrl_c_in_a_finaliser_still_stops_generate(client, case, tmp_path, monkeypatch):
    def resize(*arguments, resize=h5py.Dataset.resize, **options):
        resize(*arguments, **options)
        weakref.finalize(set(), signal.raise_signal, signal.SIGINT)

    monkeypatch.setattr(h5py.Dataset, "resize", resize)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            opfnet.generate(case, 5000, path=tmp_path / "data.h5", scheduler=client)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_nothing_is_left(client)


@pytest.mark.parametrize(("fault", "found"), [("version", "0.0.0"), ("absent", "none")])
def test_a_worker_with_the_wrong_opfnet_is_named(client, case, fault, found):
    def swap(dask_worker):
        other = None
        if fault == "version":
            other = type(sys)("opfnet")
            other.__version__ = "0.0.0"
        dask_worker.real_opfnet, sys.modules["opfnet"] = __import__("opfnet"), other

    client.run(swap)
    try:
        with pytest.raises(opfnet.InputError, match=rf"expected opfnet \S+ on every worker, but tcp:\S+ has {found}"):
            opfnet.generate(case, 10, scheduler=client)
    finally:
        client.run(lambda dask_worker: sys.modules.update(opfnet=dask_worker.real_opfnet))


def test_solve_loses_and_doubles_nothing_when_a_worker_is_killed(client, case, tmp_path):
    draws, killed = opfnet.sample(case, 30 * 256, seed=3), []

    def parts():
        for k in range(30):
            if k == 15:
                killed.append(kill_a_busy_worker(client))
            yield draws[256 * k : 256 * (k + 1)]

    saved, local = opfnet.solve(case, parts(), out=tmp_path, scheduler=client), opfnet.solve(case, draws)
    assert killed[0] not in client.nthreads()
    pd.testing.assert_frame_equal(
        saved.summary.drop(columns="time"), local.summary.drop(columns="time"), check_exact=True
    )
    pd.testing.assert_frame_equal(saved.read("buses"), local.buses, check_exact=True)


def test_generate_loses_and_doubles_nothing_when_a_worker_is_killed(client, case, tmp_path):
    n, killed = 20 * chunk_size(case), []

    def kill_midway():
        wait_until((tmp_path / "data.h5.unfinished/2.safetensors").exists)
        killed.append(kill_a_busy_worker(client))

    killer = threading.Thread(target=kill_midway)
    killer.start()
    data = opfnet.generate(case, n, seed=4, path=tmp_path / "data.h5", scheduler=client)
    killer.join()
    assert killed[0] not in client.nthreads()
    assert_same_data(data, opfnet.generate(case, n, seed=4))


def test_an_empty_cluster_is_waited_for_aloud(case, capsys):
    with loopback_cluster(0) as workers:
        threading.Timer(0.5, workers.scale, [1]).start()
        assert opfnet.solve(case, scheduler=workers).status == "optimal"
    assert "has no workers; waiting" in capsys.readouterr().err


def test_a_scheduler_that_goes_away_is_an_error(case, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with loopback_cluster(0) as workers:
        threading.Timer(0.5, workers.close).start()
        with pytest.raises(opfnet.InputError, match=r"scheduler: the work at .* was lost"):
            opfnet.solve(case, scheduler=workers.scheduler_address)


def test_bad_schedulers_are_refused_before_anything_is_written(case, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        for options, message in [
            ({"scheduler": address}, f"expected a Dask scheduler at {address}"),
            ({"scheduler": ""}, "expected an address"),
            ({"scheduler": 8786}, "expected an address"),
            ({"scheduler": address, "workers": 2}, "got both"),
        ]:
            with pytest.raises(opfnet.InputError, match=message):
                opfnet.generate(case, 10, path=tmp_path / "data.h5", **options)
    assert not list(tmp_path.iterdir())


def test_dask_is_needed_only_for_a_scheduler(tmp_path):
    script = """
import sys
sys.modules["distributed"] = sys.modules["dask"] = None
import opfnet
case = opfnet.load_case("case5_pjm")
print(opfnet.solve(case, out="results").counts)
opfnet.solve(case, scheduler="tcp://127.0.0.1:1")
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "'optimal': 1" in ended.stdout and "InputError" in ended.stderr and "opfnet[dask]" in ended.stderr
