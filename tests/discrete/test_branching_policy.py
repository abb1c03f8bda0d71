"""Generators, training, the learned rule, its files and its commands."""

import gzip
import json
from operator import mul
from pathlib import Path

import numpy as np
import pyscipopt
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from typer.testing import CliRunner

from opfnet import InputError
from opfnet.cli import app
from opfnet.discrete import branching
from opfnet.discrete.branching import GENERATORS, Policy, load_policy, load_samples, open_model, set_cover, solve

STORED = Path(__file__).with_name("stored")
SMALL = {
    "set_cover": {"n_rows": 150, "n_columns": 80, "density": 0.12},
    "auction": {"n_items": 30, "n_bids": 120},
    "facility_location": {"n_customers": 15, "n_facilities": 12},
    "independent_set": {"n_nodes": 60},
    "unit_commitment": {"n_units": 8, "periods": 10},
}
#: So that small instances branch.
WEAK = {
    "separating/maxroundsroot": 0,
    "separating/maxrounds": 0,
    "presolving/maxrounds": 0,
    "presolving/maxrestarts": 0,
}


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def highs_optimum(mip):
    rows = LinearConstraint(mip.matrix, mip.row_lower, mip.row_upper)
    found = milp(
        mip.cost,
        integrality=mip.integer,
        bounds=Bounds(mip.lower, mip.upper),
        constraints=rows,
        options={"mip_rel_gap": 0},
    )
    return found.fun + mip.offset


def cover(seed):
    return set_cover(seed, **SMALL["set_cover"])


@pytest.fixture(scope="module")
def samples():
    return branching.collect(map(cover, range(1000)), 300, settings=WEAK)


@pytest.mark.parametrize("family", GENERATORS)
def test_the_learned_rule_reaches_the_optimum_of_every_family(family):
    *instances, again = (GENERATORS[family](seed, **SMALL[family]) for seed in (1, 2, 3, 1))
    prints = [(one.matrix.data.tobytes(), one.matrix.indices.tobytes()) for one in (*instances, again)]
    assert len(set(prints)) == 3 and prints[0] == prints[3]
    results = [solve(instance, settings=WEAK, seed=1) for instance in instances]
    assert [result.objective for result in results] == pytest.approx(list(map(highs_optimum, instances)), rel=1e-6)
    assert sum(result.decisions for result in results) > 0


def test_training_imitates_strong_branching_on_other_instances(samples, tmp_path):
    unseen = branching.collect(map(cover, range(1000, 2000)), 80, settings=WEAK)
    policy = branching.train(samples, epochs=12, width=16)
    by_chance = np.mean([np.mean(gains.prod(axis=1)) / gains.prod(axis=1).max() for *_, gains in unseen])
    assert branching.agreement(policy, unseen).score > by_chance + 0.2
    assert branching.agreement(None, unseen).score > by_chance + 0.2
    loaded = load_policy(policy.save(tmp_path / "policy.safetensors"))
    np.testing.assert_array_equal(loaded(unseen[0].graph), policy(unseen[0].graph))


def test_samples_survive_their_file(samples, tmp_path):
    loaded = load_samples(branching.save_samples(samples[:5], tmp_path / "samples.safetensors"))
    for before, after in zip(samples[:5], loaded, strict=True):
        np.testing.assert_array_equal(load_policy()(before.graph), load_policy()(after.graph))
        np.testing.assert_array_equal(before.gains, after.gains)


def test_files_of_version_1_open():
    policy, (sample,) = load_policy(STORED / "policy_v1.safetensors"), load_samples(STORED / "samples_v1.safetensors")
    np.testing.assert_allclose(policy(sample.graph), policy.recipe["scores"], rtol=1e-4, atol=1e-5)
    with pytest.raises(InputError, match="expected an opfnet branching policy, got opfnet file of branching samples"):
        load_policy(STORED / "samples_v1.safetensors")
    with pytest.raises(InputError, match="damaged or other file"):
        load_policy(__file__)


def test_a_model_of_your_own_with_general_integers_and_a_maximum():
    def build():
        random, model = np.random.default_rng(0), pyscipopt.Model()
        model.hideOutput()
        model.setParams(WEAK)
        x = [model.addVar(f"x{j}", "I" if j % 4 else "C", lb=-3, ub=None if j % 2 else 9) for j in range(16)]
        for weights in random.integers(1, 40, (8, 16)).tolist():
            model.addCons(pyscipopt.quicksum(map(mul, weights, x)) <= 997)
        model.setObjective(pyscipopt.quicksum(int(random.integers(10, 30)) * one for one in x), "maximize")
        return model

    theirs, ours = build(), build()
    rule = branching.attach(ours)
    theirs.optimize()
    ours.optimize()
    assert ours.getObjVal() == pytest.approx(theirs.getObjVal()) and rule.decisions > 0 and rule.error is None


def test_an_exception_in_the_rule_reaches_the_caller():
    class Broken(Policy):
        def __call__(self, graph):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(cover(3), Broken({}), settings=WEAK)


@pytest.mark.parametrize("name", ["model.lp", "model.mps", "MODEL.MPS.GZ"])
def test_the_command_reads_lp_and_mps(tmp_path, name):
    open_model(cover(3)).writeProblem(str(written := tmp_path / f"a.{name.lower().split('.')[1]}"), verbose=False)
    (tmp_path / name).write_bytes((gzip.compress if name.endswith("GZ") else bytes)(written.read_bytes()))
    done = run("branch", tmp_path / name, "--json")
    result = json.loads(done.stdout)
    assert done.exit_code == 0 and result["objective"] == pytest.approx(highs_optimum(cover(3)))
    assert cover(3).cost @ [result["values"][f"x{j}"] for j in range(80)] == pytest.approx(result["objective"])
    assert run("branch", tmp_path / name, "--time-limit", 0).exit_code == 1


def test_the_commands_train_on_files_and_refuse_bad_ones(tmp_path):
    model, policy = tmp_path / "model.lp", tmp_path / "policy.safetensors"
    open_model(set_cover(1, n_rows=300, n_columns=150, density=0.1)).writeProblem(str(model), verbose=False)
    assert run("branch-train", model, "--out", policy, "-n", 12, "--epochs", 1, "--root-cuts").exit_code == 0
    assert run("branch", model, "--policy", policy, "--root-cuts").stdout.startswith("optimal: objective")
    (bad := tmp_path / "bad.lp").write_text("no model\n")
    assert "bad.lp: expected a model" in str(run("branch-train", model, bad, "--out", policy).exception)
    assert "one of set_cover" in str(run("branch-train", "knapsack", "--out", policy).exception)
    bad.write_text("Minimize\n x\nSubject To\n c: x >= 2\nBounds\n x <= 1\nEnd\n")
    done = run("branch", bad, "--json")
    assert (
        done.exit_code == 1 and json.loads(done.stdout).items() >= {"status": "infeasible", "objective": None}.items()
    )
