"""PGLearn and OPFData."""

import gzip
import json

import h5py
import numpy as np
import pytest

import opfnet

QUADRATIC = opfnet.load_case("case24_ieee_rts")


def test_pglearn_is_written_and_read(tmp_path):
    case = opfnet.load_case("case89_pegase")  # it has taps, phase shifters and negative loads
    data = opfnet.generate(case, 15, p=0.3, branch_outages=0.5)
    folder = data.to_pglearn(tmp_path / "set")
    for file in [folder / "case.json", folder / "train/input.h5"]:
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    again = opfnet.load_dataset(folder, split="all")
    assert again.counts == data.counts and data.counts["infeasible"]
    np.testing.assert_allclose(opfnet.solve(again.case, again.scenarios).cost, data.solution.cost, rtol=1e-5)
    np.testing.assert_allclose(again.solution.rating_price, data.solution.rating_price, rtol=1e-5, atol=1e-6)
    with pytest.raises(opfnet.InputError, match="new or empty"):
        data.to_pglearn(folder)
    (folder / "train/ACOPF/dual.h5").write_text("")
    with pytest.raises(opfnet.InputError, match="damaged"):
        opfnet.load_dataset(folder)


def test_the_test_split_of_pglearn_stays_out_of_training(data14, tmp_path):
    folder = data14.to_pglearn(tmp_path / "set")
    train, test = opfnet.load_dataset(folder), opfnet.load_dataset(folder, split="test")
    np.testing.assert_allclose(train.scenarios.pd, data14.scenarios.pd[:480], rtol=1e-6)
    np.testing.assert_allclose(test.scenarios.pd, data14.scenarios.pd[480:], rtol=1e-6)
    model = opfnet.train(folder, hidden=())
    assert model.trained_on(train.scenarios).all() and not model.trained_on(test.scenarios).any()
    model.require_case(test.case)
    with pytest.raises(opfnet.InputError, match="expected the split 'validation', got only train, test"):
        opfnet.load_dataset(folder, split="validation")
    with pytest.raises(opfnet.InputError, match="expected the split 'train', but the file holds 'test'"):
        opfnet.load_dataset(test.save(tmp_path / "test.h5"), split="train")


@pytest.mark.parametrize("solved_with_c2", [True, False])
def test_the_case_has_the_costs_that_pglearns_labels_were_solved_with(tmp_path, solved_with_c2):
    cost = QUADRATIC.generators.cost
    case = QUADRATIC.replace(generators=QUADRATIC.generators.replace(cost=cost * [1, 1, solved_with_c2]))
    folder = opfnet.generate(case, 10, p=0.1, generator_outages=0.5).to_pglearn(tmp_path / "set")
    content = json.loads((folder / "case.json").read_text())
    content["data"]["c2"] = (cost[:, 2] * 1e4).tolist()
    (folder / "case.json").write_text(json.dumps(content))
    for split in ("train", "test"):
        data = opfnet.load_dataset(folder, split=split)
        np.testing.assert_allclose(opfnet.solve(data.case, data.scenarios).cost, data.solution.cost, rtol=1e-5)
    content["data"]["c1"] = (cost[:, 1] * 200).tolist()
    (folder / "case.json").write_text(json.dumps(content))
    with pytest.raises(opfnet.InputError, match="off that of its dispatch"):
        opfnet.load_dataset(folder)


def test_pglearn_solutions_that_do_not_fit_their_inputs_are_refused(data14, tmp_path):
    folder = data14.to_pglearn(tmp_path / "set")
    with h5py.File(folder / "train/input.h5", "r+") as file:
        file["pd"][100:110] = 0
    with pytest.raises(opfnet.InputError, match="breaks the equations"):
        opfnet.load_dataset(folder)


@pytest.mark.parametrize("n", [4, 20])
def test_what_is_written_meets_the_needs_of_ml4opf(tmp_path, n):
    """Its ACProblem opens both splits and `config`, and computes flows, balances and costs from `data` alone."""
    folder = opfnet.generate(QUADRATIC, n, p=0.1).to_pglearn(tmp_path / "set")
    content = json.loads((folder / "case.json").read_text())
    data = content["data"]
    assert content["config"]["OPF"]["ACOPF"]["type"] == "ACOPF"
    lists = {"bus_arcs_fr": "E", "bus_arcs_to": "E", "bus_gens": "G", "bus_loads": "L"}
    assert data["A"].keys() == data["Ag"].keys() == set("IJVMN")
    grid = {key: np.array(data[key], float) for key in data.keys() - {"case", "A", "Ag", *lists}}
    at_bus = {
        key: np.array([np.isin(np.arange(data[count]) + 1, own) for own in data[key]]).T for key, count in lists.items()
    }
    for split in ("train", "test"):
        got = {}
        for name in ("input", "ACOPF/primal", "ACOPF/dual", "ACOPF/meta"):
            with h5py.File(folder / split / f"{name}.h5") as file:
                assert all(item.dtype.kind in "fiuO" and len(item) >= 2 for item in file.values())
                got[name.removeprefix("ACOPF/")] = {key: item[()] for key, item in file.items()}
        primal, meta = got["primal"], got["meta"]
        assert set(meta["termination_status"]) == {b"LOCALLY_SOLVED"}
        assert {*meta["primal_status"], *meta["dual_status"]} == {b"FEASIBLE_POINT"}
        voltage = primal["vm"] * np.exp(1j * primal["va"])
        start, end = (voltage[:, grid[key].astype(int) - 1] for key in ("bus_fr", "bus_to"))
        y = {key: grid[f"g{key}"] + 1j * grid[f"b{key}"] for key in ("ff", "ft", "tf", "tt", "s")}
        leaving = (start * np.conj(y["ff"] * start + y["ft"] * end)) @ at_bus["bus_arcs_fr"]
        leaving += (end * np.conj(y["tf"] * start + y["tt"] * end)) @ at_bus["bus_arcs_to"]
        leaving += (got["input"]["pd"] + 1j * got["input"]["qd"]) @ at_bus["bus_loads"] + y["s"].conj() * primal[
            "vm"
        ] ** 2
        np.testing.assert_allclose((primal["pg"] + 1j * primal["qg"]) @ at_bus["bus_gens"], leaving, atol=1e-4)
        cost = (grid["c0"] + grid["c1"] * primal["pg"] + grid["c2"] * primal["pg"] ** 2).sum(axis=1)
        np.testing.assert_allclose(cost, meta["primal_objective_value"], rtol=1e-5)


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


def test_opfdata_is_split_by_its_numbers_or_by_folders(tmp_path):
    names = {
        "numbers": [
            "group_0/example_0",
            "group_17/example_269999",
            "group_18/example_270000",
            "group_19/example_285000",
        ],
        "folders": ["train/a", "train/b", "val/example_0", "Test/example_1"],
    }
    for root, files in names.items():
        for name, load in zip(files, [0.5, 0.6, 0.7, 0.8], strict=True):
            (file := tmp_path / root / f"{name}.json").parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(opfdata_sample(load, with_line=True)))
        sets = [opfnet.load_dataset(tmp_path / root, split=split) for split in (None, "validation", "test", "all")]
        assert [data.scenarios.pd[:, 1].tolist() for data in sets] == [[50, 60], [70], [80], [50, 60, 70, 80]]
        assert sets[0].case.difference(sets[2].case) is None
    with pytest.raises(opfnet.InputError, match="expected the split 'train', got only test"):
        opfnet.load_dataset(tmp_path / "numbers/group_19")
    assert opfnet.load_dataset(tmp_path / "numbers/group_19/example_285000.json").recipe["split"] == "test"
