import json
import random
import re
from pathlib import Path

import numpy as np
import powerio
import pytest

import opfnet

ODDITIES = Path(__file__).parents[2] / "cases" / "oddities"
WINDING = "{},0,{},{},0,0,0,0,1.1,0.9,1.1,0.9,33,0,0,0,0\n"
THREE_WINDINGS = (
    "4,5,6,'1',1,1,1,0.001,-0.002,2,'T3',1,1,1\n0.01,0.1,100,0.02,0.2,100,0.015,0.15,100,1.0,0.0\n"
    + WINDING.format(1.02, 0, 100)
    + WINDING.format(0.98, 5, 80)
    + WINDING.format(1.0, 0, 60)
)


def converted(name, format):
    return powerio.emit(powerio.parse(ODDITIES / f"{name}.m"), format).text


def load(tmp_path, content, suffix=".json"):
    path = tmp_path / f"grid{suffix}"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return opfnet.load_case(path)


def before_end_of(section, records):
    text, count = re.subn(rf"(?m)^(?= *0 */ END OF {section})", records, converted("plain", "psse"))
    assert count == 1
    return text


@pytest.fixture
def document():
    return json.loads(converted("plain", "powermodels-json"))


@pytest.mark.parametrize(
    "name",
    [
        "angle_limit_binding",
        "branch_off",
        "bus_numbers_unordered",
        "capability_curve",
        "cubic_cost",
        "dc_line",
        "generator_off",
        "infinite_limits",
        "isolated_bus_with_generator",
        "mixed_costs",
        "phase_shifter",
        "shunts",
        "tap",
        "two_islands",
        "zero_rating",
    ],
)
def test_powermodels_json_has_the_optimum_of_its_m_file(name, tmp_path):
    expected = opfnet.solve(opfnet.load_case(ODDITIES / f"{name}.m")).cost
    assert opfnet.solve(load(tmp_path, converted(name, "powermodels-json"))).cost == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["branch_off", "generator_off", "phase_shifter", "shunts", "tap", "two_islands"])
def test_psse_raw_has_the_least_losses_of_its_m_file(name, tmp_path):
    # A PSS/E transformer has no line charging.
    text = re.sub(r"\t0.03(?=(\t\S+){3}\t(?!0\t0\t))", "\t0", (ODDITIES / f"{name}.m").read_text())
    original = load(tmp_path, text, ".m")
    case = load(tmp_path, powerio.emit(powerio.parse(tmp_path / "grid.m"), "psse").text, ".raw")
    assert not case.has_costs
    ours, expected = (opfnet.load_case(source, objective="losses") for source in (case, original))
    assert opfnet.solve(ours).cost == pytest.approx(opfnet.solve(expected).cost, rel=1e-7)


def test_powermodels_keeps_indices_and_leaves_out_what_is_off(document, tmp_path):
    document["gen"] = {
        str(k): unit | {"index": k} for k, unit in zip((10, 2, 7), document["gen"].values(), strict=True)
    }
    document["load"]["1"]["status"] = 0
    document["branch"]["1"] |= {"g_fr": 0.01, "b_to": 0.07}
    case = load(tmp_path, document)
    assert (case.generators.id.tolist(), case.buses.id[case.generators.bus].tolist()) == ([2, 7, 10], [2, 3, 1])
    assert case.pd.sum() == pytest.approx(165 - 48)
    assert (case.branches.g_from[0], case.branches.b_from[0], case.branches.b_to[0]) == (0.01, 0.015, 0.07)


def test_powermodels_current_ratings_and_switches(document, tmp_path):
    document["branch"]["7"]["c_rating_a"] = document["branch"]["7"].pop("rate_a")
    document["switch"] = {
        str(k): {"index": k, "f_bus": 2, "t_bus": bus, "state": state, "status": status}
        for k, (bus, state, status) in enumerate([(6, 1, 1), (4, 0, 1)], 1)
    }
    case = load(tmp_path, document)
    assert np.flatnonzero(case.branches.limits_current).tolist() == [6]
    assert case.branches.rating_from[6] == pytest.approx(55)
    assert case.buses.fused_to.tolist() == [-1, -1, -1, -1, -1, 1]


def test_powermodels_dc_line_limits_hold_at_both_ends(tmp_path):
    document = json.loads(converted("dc_line", "powermodels-json"))
    line = document["dcline"]["1"]
    del line["mp_pmin"], line["mp_pmax"]
    line |= {"pminf": -0.3, "pmaxf": 0.4, "pmint": -0.191, "pmaxt": 0.5}
    lines = load(tmp_path, document).dc_lines
    assert (lines.p_min[0], lines.p_max[0], lines.loss[0]) == pytest.approx((-30, 20, 0.5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.update(multinetwork=True), "multinetwork"),
        (lambda data: data.update(storage={"1": {"index": 1, "storage_bus": 4, "status": 1}}), "storage"),
        (lambda data: data["load"]["1"].update(load_bus=77), "77"),
        (lambda data: data["load"]["1"].update(pd="much"), "much|pd"),
        (lambda data: data["load"]["1"].update(pd=None), "load 1: .*pd"),
        (lambda data: data["gen"]["2"].pop("pmax"), "gen 2: .*pmax"),
        (lambda data: data["branch"]["2"].pop("br_x"), "branch 2: .*br_x"),
        (lambda data: data.pop("baseMVA"), "other JSON"),
    ],
)
def test_powermodels_refusals(document, tmp_path, change, message):
    change(document)
    with pytest.raises(opfnet.InputError, match=message):
        load(tmp_path, document)


def test_a_three_winding_transformer_has_its_measured_impedances(tmp_path):
    case = load(tmp_path, before_end_of("TRANSFORMER", THREE_WINDINGS), ".raw")
    branches = case.branches
    star = (branches.r + 1j * branches.x)[-3:]
    np.testing.assert_allclose(star + np.roll(star, -1), [0.01 + 0.1j, 0.02 + 0.2j, 0.015 + 0.15j])
    assert case.buses.id[[*branches.bus_from[-3:], *branches.bus_to[-3:]]].tolist() == [4, 5, 6, 7, 7, 7]
    assert (branches.tap[-3:].tolist(), branches.rating_from[-3:].tolist()) == ([1.02, 0.98, 1], [100, 80, 60])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: before_end_of("LOAD", "6,'1',1,1,1,0,0,5,1,0,0,1,1,0\n"), "load at bus 6: constant current"),
        (lambda: before_end_of("FACTS", "'F',5,0,1,0,0,1.0,50,0,0.9,1.1,1,0,0.05,100,1,0,0,0,0,''\n"), "FACTS"),
        (lambda: "0, 100.0 / PSS/E-29\n" + converted("plain", "psse").partition("\n")[2], "revision 32 to 35"),
        (lambda: converted("plain", "psse").partition("END OF BRANCH")[0], "cut short"),
    ],
)
def test_psse_refusals(tmp_path, text, message):
    with pytest.raises(opfnet.InputError, match=message):
        load(tmp_path, text(), ".raw")


@pytest.mark.parametrize(("format", "suffix"), [("psse", ".raw"), ("powermodels-json", ".json")])
def test_mangled_files_load_or_get_one_line(tmp_path, format, suffix):
    rng, text, outcomes = random.Random(0), converted("dc_line", format), set()
    words = [word.span() for word in re.finditer(r'"\w+"|-?[\d.]+', text)]
    for _ in range(300):
        start, end = rng.choice(words)
        scrap = rng.choice(["", "0", "-1", "1e308", "null", '"x"', "[]", "{}", "\n", "99999999999999999999"])
        try:
            outcomes.add(type(load(tmp_path, text[:start] + scrap + text[end:], suffix)))
        except opfnet.InputError as error:
            assert "\n" not in str(error)
            outcomes.add(type(error))
    assert outcomes == {opfnet.Case, opfnet.InputError}
