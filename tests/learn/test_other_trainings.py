"""Users' own networks, large grids, sensitivities, and training without labels."""

import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import opfnet
from opfnet.grid.batch import check_scenarios, make_batch
from opfnet.grid.scenarios import QUANTITIES, nominal
from opfnet.learn import trainer
from opfnet.learn.checkpoint import Progress
from opfnet.learn.own import quantities_of

CASE = opfnet.load_case("case14_ieee")
STORED = Path(__file__).parent / "stored"


class Small(torch.nn.Module):
    def __init__(self, source, width=32, dropout=0.0):
        super().__init__()
        case = getattr(source, "case", source)
        self.scaling, self.widths = opfnet.nn.Scaling(source), [case.n_bus] * 2 + [case.n_gen] * 2
        with torch.random.fork_rng():
            torch.manual_seed(0)
            first, last = torch.nn.Linear(2 * case.n_bus, width), torch.nn.Linear(width, sum(self.widths))
        self.layers = torch.nn.Sequential(first, torch.nn.SiLU(), torch.nn.Dropout(dropout), last)

    def forward(self, batch):
        given = self.scaling.encode(batch)
        vm, va, pg, qg = self.layers(torch.cat([given["pd"], given["qd"]], dim=1)).split(self.widths, dim=1)
        return self.scaling.decode(vm=vm, va=va, pg=pg, qg=qg)


@pytest.fixture(scope="module")
def unseen():
    return opfnet.generate(CASE, 60, split="test").solution


@pytest.fixture(scope="module")
def own(data14):
    return opfnet.train(data14, network=Small(data14), epochs=30, learning_rate=0.03)


def guessed(model, exact):
    return opfnet.solve(exact.case, exact.scenarios, method="nn", model=model)


def error(model, exact):
    """Of the angles, relative to their spread."""
    return (guessed(model, exact).va - exact.va).std() / exact.va.std(axis=0).mean()


def test_an_own_network_learns_and_its_model_predicts_just_what_it_returns(own, unseen):
    assert abs(guessed(own, unseen).pg - unseen.pg)[:, 0].mean() < 0.2 * unseen.pg[:, 0].std()
    assert isinstance(own.network, Small) and own.recipe["network"] == "Small"
    given = {name: torch.tensor(values).float() for name, values in unseen.scenarios.given().items()}
    guess, returned = guessed(own, unseen), own.network(given)
    np.testing.assert_allclose(guess.vm, returned["vm"].detach(), atol=1e-6)
    np.testing.assert_allclose(guess.pg[:, 0], returned["pg"].detach()[:, 0], atol=1e-3)
    assert np.isnan(guess.price).all() and own.trained_on(unseen.scenarios).sum() == 0


def test_its_model_works_wherever_a_model_does(own, unseen):
    draws = unseen.scenarios[:8]
    np.testing.assert_allclose(opfnet.solve(CASE, draws, model=own).cost, unseen.cost[:8], rtol=1e-5)
    np.testing.assert_allclose(opfnet.solve(CASE, draws, method="qcac", model=own).cost, unseen.cost[:8], rtol=2e-3)
    assert guessed(own.balanced("all"), unseen).violation.mean() < 0.5 * guessed(own, unseen).violation.mean()
    np.testing.assert_equal(pickle.loads(pickle.dumps(own)).predict(draws), own.predict(draws))
    assert "Small" in own._repr_html_() and len(opfnet.compare(CASE, draws, model=own, methods=["nn"]).table)


def test_it_is_saved_as_weights_and_needs_its_module_to_open(own, model14, unseen, tmp_path):
    path = own.save(tmp_path / "own")
    again = opfnet.load_model(path, network=Small(CASE))
    np.testing.assert_equal(again.predict(unseen.scenarios), own.predict(unseen.scenarios))
    for file, network, message in (
        (path, None, r"network=Small\("),
        (path, Small(CASE, 5), "like the one that was trained .*size mismatch"),
        (model14.save(tmp_path / "built in"), Small(CASE), "built-in"),
    ):
        with pytest.raises(opfnet.InputError, match=message):
            opfnet.load_model(file, network=network)


def test_files_of_version_3_open_whole():
    """These files never change. Their data vary a rating and hold outages."""
    built_in = opfnet.load_model(STORED / "v3.safetensors")
    case = built_in.case
    own = opfnet.load_model(STORED / "v3_own.safetensors", network=Small(case, 4))
    draws = opfnet.Scenarios(rating=[[190, 160, 200]] * 2, branch_on=[[True] * 3, [True, True, False]])
    predicted = np.hstack([*built_in.predict(draws), *own.predict(draws), built_in.novelty(draws)[:, None]])
    np.testing.assert_allclose(predicted, np.loadtxt(STORED / "v3_predictions.txt"), rtol=1e-3, atol=1e-3)


def test_a_network_with_dropout_goes_on_from_a_checkpoint_to_the_same_weights(data14, tmp_path, monkeypatch):
    def trained(**options):
        return opfnet.train(data14, network=Small(data14, dropout=0.2), epochs=3, **options).predict().va

    def interrupting(self, *losses, end_epoch=Progress.end_epoch):
        end_epoch(self, *losses)
        if self.epoch == 2:
            raise KeyboardInterrupt

    state, expected = torch.get_rng_state(), trained()
    monkeypatch.setattr(Progress, "end_epoch", interrupting)
    with pytest.raises(KeyboardInterrupt):
        trained(checkpoint=tmp_path / "state")
    np.testing.assert_equal(trained(checkpoint=tmp_path / "state"), expected)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda out: out["vm"], "to return a dict"),
        (lambda out: out | {"cost": out["pg"]}, "got the keys"),
        (lambda out: {"vm": out["vm"]}, "Small returns: expected va, pg, qg"),
        (lambda out: out | {"pg": out["vm"]}, "a column for each generator"),
        (lambda out: {name: each.detach() for name, each in out.items()}, "no gradient"),
    ],
)
def test_a_network_that_breaks_the_protocol_is_refused(data14, change, message):
    network = Small(data14)
    network.register_forward_hook(lambda _, __, out: change(out))
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.train(data14, network=network)


@pytest.mark.parametrize("name", ["dc_line", "piecewise_cost", "generator_off", "capability_curve"])
def test_a_network_gets_the_quantities_of_its_scenarios(root, name):
    case = opfnet.load_case(root / f"cases/oddities/{name}.m").add("interfaces", "one", branches=[1], p_max=500)
    random = np.random.default_rng(0)
    given = {name: nominal(case, name) for name in QUANTITIES}
    for name, usual in given.items():
        draw = random.random((6, len(usual)))
        given[name] = usual & (draw > 0.1) if name.endswith("_on") else usual * (1 + 0.02 * draw)
    batch = make_batch(case, check_scenarios(case, opfnet.Scenarios(**given)))
    found = {name: np.broadcast_to(values, given[name].shape) for name, values in quantities_of(case, batch).items()}
    for name, values in given.items():
        used = (
            found["generator_on"]
            if QUANTITIES[name] == "generators"
            else found["branch_on"]
            if name == "branch_on"
            else ...
        )
        np.testing.assert_allclose(found[name][used], values[used], atol=1e-9, err_msg=name)
    for ours, theirs in zip(make_batch(case, check_scenarios(case, opfnet.Scenarios(**found))), batch, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_large_network_learns_in_a_small_basis(monkeypatch):
    case = opfnet.load_case("case118_ieee")
    data, exact = opfnet.generate(case, 1500), opfnet.generate(case, 100, split="test").solution
    monkeypatch.setattr(trainer, "LARGE", 0)
    models = opfnet.train(data, hidden=(64, 64), epochs=20), opfnet.train(data, hidden=())
    network, linear = (abs(guessed(model, exact).pg - exact.pg).mean() for model in models)
    assert network < 0.7 * linear


@pytest.mark.parametrize("hidden", [(), (16,)])
def test_sensitivities_make_up_for_labels(hidden):
    """Twelve labels cannot show what each of 84 demands does."""
    case, spread = opfnet.load_case("case57_ieee"), {"p": 0.01, "q": 0.01}
    few, exact = opfnet.generate(case, 12, **spread), opfnet.generate(case, 30, split="test", **spread).solution
    with_them, without = (opfnet.train(few, hidden=hidden, epochs=10, sensitivities=each) for each in (True, False))
    assert error(with_them, exact) < 0.3 * error(without, exact)


def test_without_labels_the_dispatch_becomes_cheap_and_nearly_feasible():
    case, seeds = opfnet.load_case("case30_ieee"), []
    exact = opfnet.generate(case, 50, p=0.1, q=0.1, split="test").solution

    def sampler(seed):
        seeds.append(seed)
        return opfnet.sample(case, 640, p=0.1, q=0.1, seed=seed)

    before, after = (opfnet.train(case, sampler, hidden=(32,), epochs=epochs) for epochs in (0, 30))
    assert np.median(guessed(after, exact).violation) < 0.01
    assert np.median(abs(guessed(after, exact).cost / exact.cost - 1)) < 0.01
    assert abs(guessed(after, exact).pg - exact.pg).mean() < 0.5 * abs(guessed(before, exact).pg - exact.pg).mean()
    assert after.recipe["scenarios"] == 31 * 640 and after.trained_on(sampler(seeds[-1])).all()


def test_an_own_network_learns_without_labels(unseen):
    draws = opfnet.sample(CASE, 640, seed=5)
    before, after = (opfnet.train(CASE, draws, network=Small(CASE), epochs=n, learning_rate=0.02) for n in (0, 30))
    assert np.median(guessed(after, unseen).violation) < 0.25 * np.median(guessed(before, unseen).violation)
    assert not after.recipe["labels"]


def test_what_cannot_be_trained_is_refused(data14):
    draws = opfnet.sample(CASE, 20)
    for arguments, options, message in (
        ((CASE,), {}, "with a case its scenarios"),
        ((data14, draws), {}, "only with a case"),
        ((CASE, draws), {"sensitivities": True}, "sensitivities"),
        ((CASE, lambda seed: draws.pd), {}, "expected opfnet.Scenarios"),
        ((data14,), {"network": Small}, "a torch module"),
        ((data14,), {"network": Small(CASE), "hidden": (4,)}, "got both"),
    ):
        with pytest.raises(opfnet.InputError, match=message):
            opfnet.train(*arguments, **options)


def test_in_jupyter_one_widget_shows_the_loss(data14, monkeypatch, capsys):
    import IPython.display

    shown = []

    def display(first, display_id):
        shown.append(first.data)
        return SimpleNamespace(update=lambda later: shown.append(later.data))

    monkeypatch.setattr(sys.modules["IPython"], "get_ipython", lambda: SimpleNamespace(kernel=None))
    monkeypatch.setattr(IPython.display, "display", display)
    loss = opfnet.train(data14, hidden=(4,), epochs=3, progress=True).history["validation"][-1]
    assert "epoch 0 of 3" in shown[0] and "epoch 3 of 3" in shown[-1] and f"validation loss {loss:.4g}" in shown[-1]
    assert shown[-1].count("<polyline") == 2 and not capsys.readouterr().err
