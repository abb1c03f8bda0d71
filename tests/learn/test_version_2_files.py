"""These files never change. They hold names, an interface that binds, outages and infeasible draws."""

from pathlib import Path

import numpy as np
import pytest

import opfnet

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def case(root):
    case = opfnet.load_case(root / "cases/three_bus.m")
    return case.add("interfaces", "export", branches=[1, 2], p_max=120)


def test_a_data_set_opens_whole(case):
    data = opfnet.load_dataset(STORED / "v2.h5")
    stored, anew = data.solution, opfnet.solve(case, data.scenarios)
    assert len(data) == 30 and (stored.status == "optimal").all() and data.case.difference(case) is None
    assert len(data.infeasible) > 0 and (opfnet.solve(case, data.infeasible).status == "infeasible").all()
    assert stored.buses.loc[0, ["name", "area"]].to_numpy().tolist() == [
        ["Nord", "CH"],
        ["Zürich", "CH"],
        ["Süd", "IT"],
    ]
    assert stored.generators.loc[0, "fuel"].tolist() == ["hydro", "gas"] and stored.interface_price.max() > 20
    for name in ("cost", "pg", "price", "interface_p", "interface_price"):
        np.testing.assert_allclose(getattr(stored, name), getattr(anew, name), rtol=1e-3, atol=0.05, err_msg=name)


def test_a_model_opens_whole_and_serves_its_case_without_the_names(case):
    model, scenarios = opfnet.load_model(STORED / "v2.safetensors"), opfnet.load_dataset(STORED / "v2.h5").scenarios
    assert model.case.generators.name.tolist() == ["Dam", "Turbine"] and model.trained_on(scenarios).all()
    predicted = np.hstack(model.predict(scenarios[:3]))
    np.testing.assert_allclose(predicted, np.loadtxt(STORED / "v2_predictions.txt"), rtol=1e-3, atol=1e-2)
    assert (opfnet.solve(case, scenarios, model=model).status == "optimal").all()
    with pytest.raises(opfnet.InputError, match="interfaces"):
        opfnet.solve(case.edit("interfaces", "export", p_max=130), model=model)
