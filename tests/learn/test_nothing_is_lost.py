"""Other files, other calls, a full disk, damage and copies."""

import copy
import gc
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import opfnet
from opfnet.learn.unfinished import Unfinished

CASE = opfnet.load_case("case14_ieee")
STORED = Path(__file__).parent / "stored"


def run(program, *arguments):
    """In a process of its own, which may crash or hang."""
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_no_file_of_another_kind_is_replaced(data14, model14, tmp_path):
    files = {"case": tmp_path / "grid.m", "data": data14.save(tmp_path / "d"), "model": model14.save(tmp_path / "m")}
    opfnet.write_case(CASE, files["case"])
    opfnet.train(data14, hidden=(4,), epochs=1, checkpoint=tmp_path / "c")
    files["checkpoint"] = tmp_path / "c"
    writers = [
        ("data", data14.save),
        ("data", lambda path: opfnet.generate(CASE, 5, path=path, overwrite=True)),
        ("model", model14.save),
        ("checkpoint", lambda path: opfnet.train(data14, hidden=(4,), epochs=1, checkpoint=path)),
    ]
    for own, write in writers:
        for kind in files.keys() - {own}:
            before = files[kind].read_bytes()
            with pytest.raises(opfnet.InputError, match="an opfnet"):
                write(files[kind])
            assert files[kind].read_bytes() == before
        write(files[own])
        (tmp_path / "reserved").write_bytes(b"")
        write(tmp_path / "reserved")
        assert (tmp_path / "reserved").stat().st_size


def test_a_model_gets_the_usual_mode_or_that_of_the_file_it_replaces(model14, tmp_path):
    (tmp_path / "usual").touch()
    path = model14.save(tmp_path / "m")
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode
    path.chmod(0o640)
    assert model14.save(path).stat().st_mode & 0o777 == 0o640


def test_a_damaged_data_set_can_be_overwritten(tmp_path):
    (path := tmp_path / "data.h5").write_bytes(bytes(5000))
    assert len(opfnet.generate(CASE, 5, path=path, overwrite=True)) == 5


def test_a_data_set_does_not_read_what_has_replaced_its_file(tmp_path):
    first = opfnet.generate(CASE, 5, path=tmp_path / "data.h5")
    opfnet.generate(CASE, 5, seed=1, path=tmp_path / "data.h5", overwrite=True)
    with pytest.raises(opfnet.InputError, match="has been replaced"):
        first.read()


def test_a_second_call_on_the_same_path_is_refused(tmp_path, monkeypatch):
    path, begun, go_on, write = tmp_path / "data.h5", threading.Event(), threading.Event(), Unfinished.write

    def waiting(self, blocks):
        begun.set()
        go_on.wait()
        write(self, blocks)

    monkeypatch.setattr(Unfinished, "write", waiting)
    program = """if True:
        import sys, opfnet
        try:
            opfnet.generate(opfnet.load_case("case14_ieee"), 20, path=sys.argv[1])
        except opfnet.InputError as error:
            print(error)"""
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(opfnet.generate, CASE, 20, path=path)
        try:
            assert begun.wait(60)
            with pytest.raises(opfnet.InputError, match="by another call"):
                opfnet.generate(CASE, 20, seed=1, path=path, overwrite=True)
            assert "by another call" in run(program, path)
        finally:
            go_on.set()
    np.testing.assert_equal(first.result().read(), opfnet.generate(CASE, 20).read())
    assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_ends_in_a_message_and_keeps_what_was_solved(tmp_path):
    program = """if True:
        import resource, sys, opfnet
        case = opfnet.load_case("case14_ieee")
        data = opfnet.generate(case, 2500)
        data.solution
        for limit, write in [
            (1_500_000, lambda: opfnet.generate(case, 2500, path=sys.argv[1] + "/data.h5")),
            (1_500_000, lambda: opfnet.generate(case, 2500)),
            (100_000, lambda: opfnet.generate(case, 2500, path=sys.argv[1] + "/not_a_block.h5")),
            (50_000, lambda: data.to_pglearn(sys.argv[1] + "/set")),
        ]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
            try:
                write()
            except opfnet.InputError as error:
                print(error)"""
    lines = run(program, tmp_path).splitlines()
    assert len(lines) == 4 and all("cannot write" in line for line in lines) and "scenarios are kept" in lines[0]
    assert [path.name for path in tmp_path.iterdir()] == ["data.h5.unfinished"]
    (block := tmp_path / "data.h5.unfinished/1.safetensors").write_bytes(block.read_bytes()[:-4096] + bytes(4096))
    renamed = CASE.edit("buses", 1, name="North")
    resumed = opfnet.generate(renamed, 2500, path=tmp_path / "data.h5")
    np.testing.assert_equal(resumed.read(), opfnet.generate(CASE, 2500).read())


def test_an_unfinished_run_of_version_1_is_refused_without_loss(tmp_path):
    (folder := tmp_path / "data.h5.unfinished").mkdir()
    files = {"recipe.json": b'{"n": null, "seed": 0, "block": 1024, "case": "0f"}', "0.safetensors": b"solved"}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    with pytest.raises(opfnet.InputError, match="another version of opfnet"):
        opfnet.generate(CASE, 5, path=tmp_path / "data.h5")
    assert {name: (folder / name).read_bytes() for name in files} == files
    assert len(opfnet.generate(CASE, 5, path=tmp_path / "data.h5", overwrite=True)) == 5


def test_a_zeroed_block_is_refused_or_harmless(tmp_path):
    """Zeros in a heap of text make HDF5 loop for ever, and a chunk of zeros has a right Fletcher checksum."""
    data = opfnet.generate(CASE, 300)
    program = """if True:
        import pathlib, sys, numpy as np, opfnet
        for source, name in zip(sys.argv[1::2], sys.argv[2::2]):
            path, refused = pathlib.Path(source, name), 0
            whole, good = path.read_bytes(), opfnet.load_dataset(source).read()
            heap, cost = whole.index(b"GCOL"), whole.find(good["cost"][:256].tobytes())
            spans = [(heap + 16 + skip, 512) for skip in (0, 32, 100)] + [(cost - 7, 2059)] * (cost > 0)
            spans += [(first, 4096) for first in np.random.default_rng(0).integers(len(whole) - 4096, size=8)]
            for first, size in spans:
                path.write_bytes(whole[:first] + bytes(size) + whole[first + size :])
                try:
                    np.testing.assert_equal(opfnet.load_dataset(source).read(), good)
                except opfnet.InputError:
                    refused += 1
            print(refused)"""
    sources = [data.save(tmp_path / "data.h5"), "", shutil.copy(STORED / "v1.h5", tmp_path), ""]
    counts = run(program, *sources, data.to_pglearn(tmp_path / "set"), "train/ACOPF/meta.h5").split()
    assert len(counts) == 3 and min(map(int, counts)) >= 3


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data))])
def test_a_copy_outlives_a_data_set_without_a_path(duplicate):
    data = opfnet.generate(CASE, 5)
    columns, other, paths = data.read(), duplicate(data), [data.path]
    del data
    gc.collect()
    np.testing.assert_equal(other.read(), columns)
    paths.append(other.path)
    del other
    gc.collect()
    assert not any(path.parent.exists() for path in paths)


def test_a_data_set_comes_back_from_a_process(tmp_path):
    program = """if True:
        import os, pickle, sys, opfnet
        data = opfnet.generate(opfnet.load_case("case14_ieee"), 5, workers=1)
        if os.fork() == 0:
            sys.exit()
        os.wait()
        open(sys.argv[1], "wb").write(pickle.dumps(data))"""
    run(program, tmp_path / "returned")
    np.testing.assert_equal(pickle.loads((tmp_path / "returned").read_bytes()).read(), opfnet.generate(CASE, 5).read())
