import gzip
import json
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest

import opfnet

CASE = opfnet.load_case("case14_ieee")


def assert_same(ours, theirs):
    for group in ("solved", "infeasible", "failed"):
        np.testing.assert_equal(ours.read(group), theirs.read(group))


def test_labels_are_optima_and_infeasible_draws_are_kept_apart():
    case = opfnet.load_case("case118_ieee__api")
    data = opfnet.generate(case, 40, seed=1)
    assert len(data) == 40 and 0.05 < data.feasible_share < 0.25
    assert (data.solution.status == "optimal").all()
    np.testing.assert_array_equal(opfnet.solve(case, data.scenarios).cost, data.solution.cost)
    assert (opfnet.solve(case, data.infeasible).status == "infeasible").all()
    assert sorted([*data.read()["draw"], *data.read("infeasible")["draw"]]) == list(range(data.drawn))
    assert not np.isin(opfnet.sample(case, 50, seed=1).pd[:, 0], data.infeasible.pd[:, 0]).any()


def test_no_training_seed_and_no_sample_reaches_the_test_draws():
    tests = [opfnet.generate(CASE, 8, seed=seed, split="test").scenarios.pd[:, 1] for seed in (0, 1, 2**32)]
    others = [opfnet.generate(CASE, 8, seed=seed).scenarios.pd[:, 1] for seed in (0, 1, 2, 2**32)]
    others += [opfnet.sample(CASE, 8, seed=seed).pd[:, 1] for seed in (0, 1, 2**32, 2**64, 2**128, 2**160)]
    assert len(np.unique(tests)) == 24 and not np.isin(tests, others).any()
    with pytest.raises(opfnet.InputError, match="split: expected one of train, test"):
        opfnet.generate(CASE, 8, split="validation")


def test_a_killed_run_goes_on_to_the_same_data(tmp_path):
    path, n = tmp_path / "data.h5", 40_000
    program = f"import opfnet; opfnet.generate(opfnet.load_case('case14_ieee'), {n}, path={str(path)!r}, workers=1)"
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        while process.poll() is None and not (tmp_path / "data.h5.unfinished/2.safetensors").exists():
            time.sleep(0.005)
        process.kill()
    assert not path.exists()
    with pytest.raises(opfnet.InputError, match="unfinished run of other data"):
        opfnet.generate(CASE, n, path=path, seed=1)
    assert_same(opfnet.generate(CASE, n, path=path, workers=3), opfnet.generate(CASE, n, workers=1))
    assert list(tmp_path.iterdir()) == [path]


def test_other_data_are_replaced_only_on_request(tmp_path):
    path = tmp_path / "data.h5"
    opfnet.generate(CASE, 20, path=path)
    with pytest.raises(opfnet.InputError, match="holds other data"):
        opfnet.generate(CASE, 30, path=path)
    assert len(opfnet.generate(CASE, 20, path=path)) == 20
    assert len(opfnet.generate(CASE, 30, path=path, overwrite=True)) == 30


def test_it_gives_up_with_a_reason():
    with pytest.raises(opfnet.InputError, match=r"only 0 of .* MW unserved.* bind most often"):
        opfnet.generate(CASE.replace(buses=CASE.buses.replace(pd=3 * CASE.pd)), 10)


@pytest.mark.parametrize("name", ["dc_line", "piecewise_cost", "dispatchable_load", "isolated_bus_with_generator"])
def test_every_feature_is_stored_and_learned(root, name):
    case = opfnet.load_case(root / f"cases/oddities/{name}.m")
    draws = opfnet.sample(case, 60, p=0.1, branch_outages=0.3, generator_outages=0.2)
    solution = opfnet.solve(case, draws)
    data, solved = opfnet.Dataset.from_solution(solution), solution[solution.solved]
    assert (data.solution.status == "optimal").all()
    np.testing.assert_allclose(data.solution.qg, solved.qg, atol=1e-9)
    warm = opfnet.solve(case, data.scenarios, model=opfnet.train(data, hidden=(8,), epochs=2))
    np.testing.assert_allclose(warm.cost, solved.cost, rtol=1e-5)


def test_damage_and_later_versions_are_refused(data14, tmp_path):
    whole, path = data14.path.read_bytes(), tmp_path / "data.h5"
    flipped = bytearray(whole)
    flipped[whole.index(data14.read()["vm"][100].tobytes())] ^= 1
    for content in (b"", whole[: len(whole) // 2], flipped):
        path.write_bytes(content)
        with pytest.raises(opfnet.InputError, match="damaged"):
            opfnet.load_dataset(path).read()
    with h5py.File(data14.save(path), "r+") as file:
        file.attrs["format_version"] = "999"
    with pytest.raises(opfnet.InputError, match="upgrade opfnet"):
        opfnet.load_dataset(path)


def test_pglearn_is_written_and_read(tmp_path):
    case = opfnet.load_case("case89_pegase")  # it has taps, phase shifters and negative loads
    data = opfnet.generate(case, 15, p=0.3, branch_outages=0.5)
    folder = data.to_pglearn(tmp_path / "set")
    for file in [folder / "case.json", folder / "train/input.h5"]:
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    again = opfnet.load_dataset(folder)
    assert again.counts == data.counts and data.counts["infeasible"]
    np.testing.assert_allclose(opfnet.solve(again.case, again.scenarios).cost, data.solution.cost, rtol=1e-5)
    np.testing.assert_allclose(again.solution.rating_price, data.solution.rating_price, rtol=1e-5, atol=1e-6)
    with pytest.raises(opfnet.InputError, match="new or empty"):
        data.to_pglearn(folder)
    (folder / "train/ACOPF/dual.h5").write_text("")
    with pytest.raises(opfnet.InputError, match="damaged"):
        opfnet.load_dataset(folder)


def opfdata_sample(load, with_line):
    """Two buses, joined by a lossless transformer and perhaps a lossless line. Power costs 1,000 $/h a p.u."""

    def edge(senders, receivers, features=()):
        return {"senders": senders, "receivers": receivers, "features": features}

    nodes = {
        "bus": [[1, 3, 1, 1], [1, 1, 0.9, 1.1]],
        "generator": [[100, 0, 0, 3, 0, -2, 2, 1, 0, 1000, 5]],
        "load": [[load, 0.1]],
        "shunt": [[0.2, 0.0]],
    }
    edges = {
        "ac_line": edge([0], [1], [[-0.5, 0.5, 0.01, 0.01, 0, 0.1, 2, 2, 2]]) if with_line else edge([], []),
        "transformer": edge([0], [1], [[-0.5, 0.5, 0, 0.2, 1.5, 1, 1, 0.98, 0.01, 0, 0]]),
        "generator_link": edge([0], [0]),
        "load_link": edge([0], [1]),
        "shunt_link": edge([0], [1]),
    }
    return {
        "grid": {"nodes": nodes, "edges": edges, "context": [[[100.0]]]},
        "solution": {"nodes": {"bus": [[0, 1], [-0.1, 1.01]], "generator": [[load, 0]]}},
        "metadata": {"objective": 1000 * load + 5},
    }


def test_opfdata_is_read_with_missing_branches_as_outages(tmp_path):
    for k, load in enumerate([0.5, 0.7, 0.9]):
        (tmp_path / f"example_{k}.json").write_text(json.dumps(opfdata_sample(load, with_line=k > 0)))
    data = opfnet.load_dataset(tmp_path)
    assert data.scenarios.branch_on.tolist() == [[False, True], [True, True], [True, True]]
    assert data.case.buses.bs.tolist() == [0, 20] and data.case.branches.tap.tolist() == [1, 0.98]
    assert data.case.branches.rating_from.tolist() == [200, 150] and data.solution.vm[0, 1] == 1.01
    np.testing.assert_allclose(opfnet.solve(data.case, data.scenarios).cost, data.solution.cost, rtol=1e-5)
    (tmp_path / "example_1.json").write_text("{}")
    with pytest.raises(opfnet.InputError, match=r"example_1\.json"):
        opfnet.load_dataset(tmp_path)
