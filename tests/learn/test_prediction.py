"""Compiled predictions against torch and dense algebra."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import opfnet
from opfnet.grid.batch import make_batch
from opfnet.learn.encoding import exponential
from opfnet.learn.layers import Layers
from opfnet.learn.starts import Starts
from opfnet.nn.projector import Projector, zero_injection_buses


@pytest.mark.parametrize("hidden", [(), (5,), (16,), (9, 24), (33, 7, 13)])
@pytest.mark.parametrize("n_input", [1, 8, 21])
def test_layers_of_any_shape_are_their_products(n_input, hidden):
    random, sizes = np.random.default_rng([n_input, *hidden]), (n_input, *hidden)
    shapes = {f"layers.{k}": (sizes[k + 1], sizes[k]) for k in range(len(hidden))}
    weights = {}
    for name, shape in (shapes | {"head": (11, n_input + sum(hidden[-1:]))}).items():
        weights |= {f"{name}.weight": random.normal(size=shape), f"{name}.bias": random.normal(size=shape[0])}
    for n in (0, 1, 2, 50):
        features = values = random.normal(size=(n, n_input)).astype(np.float32)
        for name in shapes:
            values = values @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
            values /= 1 + np.exp(-values)
        expected = np.hstack([features, values][: 1 + bool(hidden)]) @ weights["head.weight"].T + weights["head.bias"]
        np.testing.assert_allclose(
            Layers(weights)(features)[:, :11], expected, atol=1e-6 * abs(expected).max(initial=1)
        )


def test_the_exponential_is_right_over_its_range():
    x = np.linspace(-30, 30, 601)
    np.testing.assert_allclose([exponential(each) for each in x], np.exp(x), rtol=2e-8)


def test_predictions_with_outages_are_those_of_the_torch_module():
    model = opfnet.load_model("case300_ieee").balanced("none")
    batch = make_batch(model.case, opfnet.sample(model.case, 40, p=0.1, branch_outages=0.8, generator_outages=0.3))
    assert model.projection.void_rows(batch).any(axis=1).sum() > 10
    ours, theirs = model.predict_batch(batch)[0], Starts(model, "cpu").predict_batch(batch)[0]
    va, live = theirs.va.numpy(), batch.reference >= 0
    np.testing.assert_allclose(ours.va[live], (va - np.take_along_axis(va, batch.reference, 1))[live], atol=2e-6)
    np.testing.assert_allclose(ours.vm, theirs.vm, atol=1e-6)
    np.testing.assert_allclose(ours.injection, np.clip(theirs.injection.numpy(), batch.lower, batch.upper), atol=2e-5)
    np.testing.assert_allclose(ours.rating_dual, theirs.rating_dual.clip(0), rtol=1e-4, atol=1e-2)
    np.testing.assert_allclose(ours.price, theirs.price, rtol=1e-4, atol=1e-2)


def test_the_projection_of_far_voltages_with_outages_is_the_pseudoinverse():
    case, random = opfnet.load_case("case89_pegase"), np.random.default_rng(0)
    projector, on = Projector(case, zero_injection_buses(case)), random.random((6, case.n_branch)) > 0.03
    batch = make_batch(case, opfnet.Scenarios(branch_on=on))
    va, vm = random.normal(7, 0.3, (6, 89)), random.normal(1, 0.05, (6, 89))
    before = vm * np.exp(1j * va)
    projector.project_polar(va, vm, batch)
    for k in range(6):
        switched = np.r_[case.branches.bus_from[~on[k]], case.branches.bus_to[~on[k]]]
        kept = ~np.isin(projector.buses, switched) & (batch.reference[k, projector.buses] >= 0)
        rows = projector.admittance.toarray()[kept]
        expected = before[k] - np.linalg.pinv(rows) @ rows @ before[k]
        np.testing.assert_allclose(vm[k] * np.exp(1j * va[k]), expected, atol=1e-10)
    assert abs(va - 7).max() < np.pi


def test_a_prediction_does_not_depend_on_its_batch():
    model = opfnet.load_model("case118_ieee__api")
    draws = opfnet.sample(model.case, 53, branch_outages=0.5)
    together = model.predict(draws)
    for rows in (slice(0, 1), slice(47, 49), slice(52, 53)):
        np.testing.assert_equal(model.predict(draws[rows]), together.take(rows))


def test_a_change_to_the_torch_module_shows_in_the_predictions_of_a_model_and_its_copies():
    model = opfnet.load_model("case14_ieee")
    for _ in range(2):
        before = model.predict().price
        with torch.no_grad():
            model.network.head.bias += 1
        changed = model.predict().price
        assert (changed[0, :14] > before[0, :14]).all()
        model = pickle.loads(pickle.dumps(model))
        np.testing.assert_equal(model.predict().price, changed)


def test_solving_with_a_model_does_without_torch(root):
    program = (
        "import sys, opfnet; model = opfnet.load_model('case14_ieee');"
        "print(opfnet.solve(model.case, model=model).status, model, 'torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True, check=True)
    assert printed.stdout.startswith("optimal <Model") and printed.stdout.endswith("False\n")
