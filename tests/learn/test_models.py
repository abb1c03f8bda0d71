import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import opfnet
from opfnet.grid.batch import make_batch
from opfnet.learn.checkpoint import Progress
from opfnet.learn.model import SHIPPED, shipped_models

CASE = opfnet.load_case("case14_ieee")
STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("epochs", [0, 2])
def test_predictions_carry_no_current_at_zero_injection_buses(epochs):
    case = opfnet.load_case("case300_ieee")
    data = opfnet.generate(case, 30, p=0.05, q=0.05)
    model = opfnet.train(data, hidden=(8,), epochs=epochs)
    predicted = opfnet.solve(case, opfnet.sample(case, 5), method="nn", model=model)
    assert abs(model.projection.admittance @ predicted.voltage.T).max() < 1e-9


def test_an_outage_or_a_new_load_voids_a_row(model14):
    assert model14.projection.buses.tolist() == [6]
    pd, on = np.tile(CASE.pd, (4, 1)), np.ones((4, 20), bool)
    pd[1, 6], on[2, np.argmax(CASE.branches.bus_to == 6)], on[3, 0] = 5, False, False
    void = model14.projection.void_rows(make_batch(CASE, opfnet.Scenarios(pd=pd, branch_on=on)))
    assert void.ravel().tolist() == [False, True, True, False]


def test_training_learns_and_repeats_for_a_seed(data14, model14):
    unseen = opfnet.generate(CASE, 50, seed=9)
    network, linear = (
        (opfnet.solve(CASE, unseen.scenarios, method="nn", model=model).va - unseen.solution.va).std()
        for model in (model14, model14.rivals["linear"])
    )
    assert network < 0.8 * linear < 0.2 * unseen.solution.va.std(axis=0).mean()
    assert model14.history["validation"][-1] < model14.history["validation"][0] / 2
    assert opfnet.train(data14, hidden=(32, 32), epochs=20).history == model14.history
    assert opfnet.train(data14, hidden=(32, 32), epochs=20, seed=1).history != model14.history


def test_an_interrupted_training_goes_on_to_the_same_model(data14, model14, tmp_path, monkeypatch):
    options, end_epoch = {"hidden": (32, 32), "epochs": 20, "checkpoint": tmp_path / "state"}, Progress.end_epoch
    epochs_run = []

    def interrupting(self, *losses):
        end_epoch(self, *losses)
        epochs_run.append(self.epoch)
        if self.epoch == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "end_epoch", interrupting)
    with pytest.raises(KeyboardInterrupt):
        opfnet.train(data14, **options)
    np.testing.assert_allclose(opfnet.train(data14, **options).predict().vm, model14.predict().vm, atol=1e-9)
    assert epochs_run == list(range(1, 21))
    with pytest.raises(opfnet.InputError, match="checkpoint of other"):
        opfnet.train(data14, **options, seed=1)


def test_training_stops_early(data14):
    assert len(opfnet.train(data14, hidden=(8,), epochs=500, patience=1).history["training"]) < 500


def test_a_far_scenario_is_flagged_and_still_solved_exactly(model14):
    pd, on = np.outer([1, 0.3, 1, 5], CASE.pd), np.ones((4, 20), bool)
    on[2, 5] = False
    draws = opfnet.Scenarios(pd=pd, branch_on=on)
    warm, cold = opfnet.solve(CASE, draws, model=model14), opfnet.solve(CASE, draws)
    assert warm.extrapolating.tolist() == [False, True, True, True]
    assert warm.status.tolist() == cold.status.tolist()
    np.testing.assert_allclose(warm.cost, cold.cost, rtol=1e-5)


def test_novelty_grades_demands_outages_costs_and_limits(data14, model14):
    assert 0.9 < model14.novelty(data14.scenarios).max() <= 1
    scaled = model14.novelty(opfnet.Scenarios(pd=np.outer([1, 0.9, 0.7, 0.5, 0.3], CASE.pd), qd=[CASE.qd] * 5))
    assert scaled[0] < 0.1 and scaled[1] < 1 and scaled[3] > 1.5 and (np.diff(scaled) > 0.2).all()
    out = opfnet.Scenarios(branch_on=[~np.isin(np.arange(20), [3, 6, 17][:count]) for count in range(4)])
    assert model14.novelty(out).round().tolist() == [0, 2, 3, 4]
    units, buses = CASE.generators, CASE.buses
    for name, usual in (("cost_linear", units.cost[:, 1]), ("pg_max", units.pg_max), ("vm_max", buses.vm_max),
                        ("rating", CASE.branches.rating_from), ("vm_min", buses.vm_min)):  # fmt: skip
        draws = opfnet.Scenarios(**{name: np.outer([1, 0.99, 0.95], usual)})
        same, near, far = model14.novelty(draws)
        assert same < 0.1 and 1.5 < near < far
        assert opfnet.solve(CASE, draws, method="nn", model=model14).extrapolating.tolist() == [False, True, True]


def test_two_outages_are_novel_to_a_model_of_single_ones():
    model = opfnet.train(opfnet.generate(CASE, 200, p=0.05, branch_outages=1), hidden=())
    on = np.ones((2, 20), bool)
    on[:, 5] = on[1, 16] = False
    assert model.novelty(opfnet.Scenarios(branch_on=on)) == pytest.approx([1, 2])


def test_ratings_and_interfaces_that_vary_in_the_data_are_inputs():
    case, random = (
        opfnet.load_case("case30_ieee").add("interfaces", "out", branches=[1, 2], p_max=300),
        np.random.default_rng(0),
    )
    rating = np.tile(case.branches.rating_from, (60, 1))
    rating[:, 0] = random.uniform(125, 135, 60)
    for draws in (opfnet.Scenarios(rating=rating), opfnet.Scenarios(interface_max=random.uniform(210, 217, (60, 1)))):
        exact = opfnet.solve(case, draws)
        seen, unseen = exact[exact.solved][10:], exact[exact.solved][:10]
        guess = opfnet.solve(case, unseen.scenarios, method="nn", model=opfnet.train(seen, hidden=()))
        assert abs(guess.pg - unseen.pg)[:, 0].mean() < 0.1 * exact.pg[:, 0].std() and not guess.extrapolating.any()


def test_a_saved_model_is_the_same_and_refuses_another_case(model14, tmp_path):
    again = opfnet.load_model(model14.save(tmp_path / "m"))
    np.testing.assert_equal(again.predict(), model14.predict())
    np.testing.assert_equal(again.rivals["linear"].predict(), model14.rivals["linear"].predict())
    with pytest.raises(opfnet.InputError, match="another case"):
        opfnet.solve(opfnet.load_case("case14_ieee__sad"), model=again)


def test_damaged_models_are_refused(model14, data14, tmp_path):
    path = model14.save(tmp_path / "m")
    whole = path.read_bytes()
    for content in (b"", whole[:-100], whole[:-1] + bytes([whole[-1] ^ 1]), data14.path.read_bytes()):
        path.write_bytes(content)
        with pytest.raises(opfnet.InputError, match="damaged"):
            opfnet.load_model(path)


@pytest.mark.parametrize(
    "options",
    [{"hidden": 5}, {"epochs": -1}, {"device": "tpu"}, {"validation": 2}, {"balance": "some"}, {"sensitivities": 3}],
)
def test_bad_options_are_refused(data14, options):
    with pytest.raises(opfnet.InputError, match=next(iter(options))):
        opfnet.train(data14, **options)


def test_an_unknown_option_is_refused_with_the_known_ones(data14):
    with pytest.raises(opfnet.InputError, match=r"train takes seed, hidden, .* got epoch=1; did you mean epochs"):
        opfnet.train(data14, epoch=1)
    with pytest.raises(opfnet.InputError, match=r"generate takes p, q, .* did you mean workers"):
        opfnet.generate(CASE, 5, worker=1)


def test_shipped_models_follow_their_recipes_and_save_iterations(root):
    recipes = tomllib.loads((root / "training/recipes.toml").read_text())
    assert shipped_models() == sorted(recipes)
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 15e6
    for name, recipe in recipes.items():
        case, model = opfnet.load_case(name), opfnet.load_model(name)
        assert (model.recipe["scenarios"], model.recipe["hidden"]) == (
            recipe["generate"]["n"],
            recipe["train"]["hidden"],
        )
        cold = opfnet.solve(case, opfnet.sample(case, 20, p=0.05, q=None, seed=10))
        cold = cold[cold.solved]
        warm = opfnet.solve(case, cold.scenarios, model=model)
        np.testing.assert_allclose(warm.cost, cold.cost, rtol=1e-5)
        flat = opfnet.solve(case, cold.scenarios, start=np.ones(case.n_bus, complex))
        assert warm.iterations.mean() < 0.75 * flat.iterations.mean()


def test_files_of_format_version_1_open_whole():
    """These files never change. They hold outages, infeasible draws and a piecewise cost."""
    data, model = opfnet.load_dataset(STORED / "v1.h5"), opfnet.load_model(STORED / "v1.safetensors")
    assert len(data) == 30 and len(data.infeasible) > 0 and (data.solution.status == "optimal").all()
    np.testing.assert_allclose(opfnet.solve(data.case, data.scenarios).cost, data.solution.cost, rtol=1e-5)
    predicted = np.hstack(model.predict(data.scenarios[:3]))
    np.testing.assert_allclose(predicted, np.loadtxt(STORED / "v1_predictions.txt"), rtol=1e-3, atol=1e-2)


def test_a_file_of_version_1_accepts_its_case_with_other_names_and_coordinates():
    case = CASE.edit("buses", name=[f"Bus {k}" for k in range(14)], x=np.arange(14), y=1.0).edit("generators", ramp=5)
    assert opfnet.solve(case, model=opfnet.load_model("case14_ieee")).status == "optimal"


def test_a_model_keeps_its_names_and_its_predictions_from_version_1_to_2(tmp_path):
    old = opfnet.load_model(STORED / "v1.safetensors")
    named = replace(old, case=old.case.edit("buses", old.case.buses.id[0], name="Zürich Süd", area="CH"))
    again = opfnet.load_model(named.save(tmp_path / "m"))
    assert (again.case.buses.name[0], again.case.buses.area[0]) == ("Zürich Süd", "CH")
    np.testing.assert_equal(again.predict(), old.predict())


def test_a_model_knows_its_training_scenarios(data14, model14, tmp_path):
    unseen = opfnet.generate(CASE, 50, seed=3, split="test").scenarios
    on = np.tile(np.arange(20) != 5, (600, 1))
    for model in (model14, opfnet.load_model(model14.save(tmp_path / "m"))):
        assert model.trained_on(data14.scenarios).all() and not model.trained_on(unseen).any()
        assert not model.trained_on(replace(data14.scenarios, branch_on=on)).any()
    shipped = opfnet.load_model("case14_ieee")
    shipped.require_unseen(opfnet.generate(CASE, 50, split="test").scenarios)
    with pytest.raises(opfnet.InputError, match="trained on 50 of the 50 scenarios"):
        shipped.require_unseen(opfnet.generate(CASE, 50).scenarios)


def test_a_constant_current_load_is_an_injection_and_part_of_the_physics():
    data = opfnet.generate(CASE.edit("buses", 7, pd_current=12, qd_current=5), 20)
    assert not len(opfnet.train(data, hidden=()).projection.buses)
    state = {name: getattr(data.solution, name) for name in ("vm", "va", "pg", "qg")}
    assert opfnet.nn.Violations(data.case).worst(data.scenarios.given() | state).max() < 1e-6


def test_a_checkpoint_of_the_same_draws_with_other_labels_is_refused(tmp_path):
    tighter = CASE.edit("generators", 1, pg_max=260)
    options = {"hidden": (4,), "epochs": 1, "checkpoint": tmp_path / "state"}
    opfnet.train(opfnet.generate(CASE, 20, p=0.05), **options)
    with pytest.raises(opfnet.InputError, match="checkpoint of other"):
        opfnet.train(opfnet.generate(tighter, 20, p=0.05), **options)
