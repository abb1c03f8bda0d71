import subprocess
import sys
import time

import h5py
import numpy as np
import pandas as pd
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


def test_stored_scenarios_keep_their_meaning(root, tmp_path):
    case = opfnet.load_case(root / "cases/oddities/piecewise_cost.m")
    case = case.add(
        "branches", [98, 99], bus_from=case.buses.id[0], bus_to=case.buses.id[1], r=0.01, x=0.1, in_service=False
    )
    free = case.generators.id[case.generators.is_piecewise][0]
    draws = opfnet.Scenarios(
        branch_on=pd.DataFrame({99: [True, False, True]}), cost_linear=pd.DataFrame({free: [0.0, 0.0, 0.0]})
    )
    solution = opfnet.solve(case, draws)
    data = opfnet.load_dataset(opfnet.Dataset.from_solution(solution).save(tmp_path / "data.h5"))
    assert data.solution.status.tolist() == ["optimal"] * 3 and solution.cost[0] != solution.cost[1]
    np.testing.assert_allclose(opfnet.solve(case, data.scenarios).cost, solution.cost, rtol=1e-9)


def test_stored_outages_do_not_close_a_branch_that_was_opened_later():
    draws = opfnet.generate(CASE, 5, p=0.05, branch_outages=0.01).scenarios
    assert not opfnet.solve(CASE.edit("branches", 20, in_service=False), draws).p_from[:, 19].any()


def test_version_1_scenarios_close_branches_and_turn_the_mvar_as_they_were_solved(root):
    """The file never changes. Its scenarios close an open branch, and give a load negative MW and no MVAr."""
    data = opfnet.load_dataset(root / "tests/learn/stored/v1_own_scenarios.h5")
    assert len(data) == 4 and (data.solution.status == "optimal").all()
    np.testing.assert_allclose(opfnet.solve(data.case, data.scenarios).cost, data.solution.cost, rtol=1e-6)


def test_the_call_that_made_a_file_of_version_1_opens_it_and_draws_the_same(root):
    old = opfnet.load_dataset(root / "tests/learn/stored/v1.h5")
    options = {name: value for name, value in old.recipe.items() if name != "block"}
    assert opfnet.generate(old.case, path=old.path, **options).recipe == old.recipe
    np.testing.assert_equal(opfnet.generate(old.case, **options).scenarios.given(), old.scenarios.given())
