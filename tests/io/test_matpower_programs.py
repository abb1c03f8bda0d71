"""Case files that compute, build on others, or are old. Expected values are MATPOWER 8.1's, in Octave 10.3."""

import re
from pathlib import Path

import numpy as np
import pytest
from pypower.api import case9

import opfnet
from opfnet.io.cases.cost_curves import convex_points

CASES = Path(__file__).parents[2] / "cases"
PLAIN = (CASES / "oddities" / "plain.m").read_text()
DERIVED = {
    "mpc = case9;": 5296.6865,
    "mpc = loadcase(case9()); mpc = scale_load(1.2, mpc);": 7006.0181,
    "mpc = case30; mpc = scale_load([80 50 45], mpc, [], struct('scale', 'QUANTITY', 'pq', 'P'));": 520.9469,
    "mpc = loadcase('case9.m'); mpc.bus = scale_load(0.8, mpc.bus);": 3880.7220,
    "mpc = load2disp(case9, '', [5 7], 24); mpc = scale_load(1.3, mpc);": 1635.6787,
    "mpc = load2disp(case30pwl); o.which = 'DISPATCHABLE'; mpc = scale_load(0.9, mpc, [], o);": -846434.4301,
    "mpc = case9; mpc.gencost = modcost(modcost(mpc.gencost, [5 -9 20], 'SHIFT_X'), 2, 'SCALE_X');": 2104.8616,
    "mpc = case30pwl; mpc.gencost = modcost(modcost(mpc.gencost, 2), 7, 'SHIFT_F');": 11712.1357,
    "mpc = loadcase('t_case9_opf');": 6486.5317,
    "mpc = case9; mpc.gencost(2, 1:12) = [1 0 0 4 0 0 66.67 1400 133.33 2800 200 4200];": 5783.6593,
}


@pytest.fixture
def load(tmp_path):
    def load_text(text, **beside):
        for name, content in {"grid": text, **beside}.items():
            (tmp_path / f"{name}.m").parent.mkdir(exist_ok=True)
            (tmp_path / f"{name}.m").write_text(content)
        return opfnet.load_case(tmp_path / "grid.m")

    return load_text


@pytest.mark.parametrize("folder", sorted((CASES / "failing").glob("m_*")), ids=lambda folder: folder.name)
def test_a_reported_file_has_its_expected_cost(folder):
    expected = float(re.match(r"cost ([\d.]+)", (folder / "expected.txt").read_text())[1])
    (path,) = folder.glob("*.m")
    assert opfnet.solve(opfnet.load_case(path)).cost == pytest.approx(expected, rel=5e-6)


@pytest.mark.parametrize("body", DERIVED)
def test_a_derived_case_has_matpowers_optimum(load, body):
    assert opfnet.solve(load(f"function mpc = grid\n{body}")).cost == pytest.approx(DERIVED[body], rel=1e-5)


def test_functions_and_scripts_beside_the_file_come_first(load):
    files = {
        "case9": PLAIN,
        "heavier": "function mpc = heavier(mpc, mw)\nmpc.bus(1, 3) = mpc.bus(1, 3) + mw;",
        "settings": "define_constants; extra = 7;",
        "data/old": PLAIN,
    }
    plain = load(PLAIN)
    case = load("function mpc = grid\nsettings\nmpc = heavier(case9, extra * PV);", **files)
    assert (case.pd - plain.pd).tolist() == [14, 0, 0, 0, 0, 0]
    assert load("mpc = loadcase(fullfile('data', 'old.m'));").difference(plain) is None


def test_a_fault_in_another_file_names_both_lines(load, tmp_path):
    with pytest.raises(opfnet.InputError, match=r"grid.m: line 2: .*first.m: line 3: .*grid.m builds on itself"):
        load("function mpc = grid\nmpc = first;", first="function mpc = first\n\nmpc = loadcase('grid');")
    (tmp_path / "case9.mat").touch()
    with pytest.raises(opfnet.InputError, match=r"expected an \.m file, got case9\.mat"):
        load("mpc = loadcase('case9');")


def test_pglibs_rule_for_loads_stays_with_its_own_units(load):
    base = opfnet.load_case("case89_pegase")
    assert load("mpc = pglib_opf_case89_pegase;").difference(base) is None
    box = PLAIN.replace("= plain", "= pglib_opf_box") + "mpc.gen(3, [4 5 9 10]) = [0 -2 0 -10];"
    ratios = load("mpc = load2disp(box, '', 4);", box=box).generators.q_per_p
    np.testing.assert_allclose(ratios, [np.nan, np.nan, np.nan, 17 / 69])


@pytest.mark.parametrize("form", ["outputs", "other names", "no version", "version 1", "dict"])
def test_results_of_version_1_are_no_limits(load, form):
    clean = case9()
    gen = np.c_[clean["gen"][:, :10], np.tile([0, 20, 1, 2], (3, 1))]
    branch = np.c_[clean["branch"][:, :11], np.tile([1, 2, -1, -2, 0, 0], (9, 1))]
    tables = {name: clean[name] for name in ("baseMVA", "bus")} | {"gen": gen, "branch": branch, "areas": [[1, 1]]}
    tables["gencost"] = clean["gencost"]
    body = "".join(
        f"mpc.{name} = {str(np.array(rows).tolist()).replace('],', '];')};\n" for name, rows in tables.items()
    )
    texts = {
        "outputs": f"function [{', '.join(tables)}] = old\n" + body.replace("mpc.", ""),
        "other names": f"function [my{', my'.join(tables)}] = old\n" + body.replace("mpc.", "my"),
        "no version": body,
        "version 1": body + "mpc.version = '1';",
    }
    case = opfnet.load_case(tables) if form == "dict" else load(texts[form])
    assert case.difference(opfnet.load_case(clean)) is None
    assert opfnet.load_case(tables | {"version": "2"}).branches.angle_max[0] == 2


def test_an_island_without_supply_has_unserved_load(load):
    solution = opfnet.solve(load(PLAIN + "mpc.branch([3 4 7], 11) = 0;"))
    assert solution.status == "infeasible"
    assert solution.unserved.tolist() == pytest.approx([0, 0, 0, 69, 0, 0], abs=1e-4)


def test_repeated_cost_points_change_nothing(load):
    def with_points(points):
        return load(
            PLAIN + f"mpc.gencost(2, 1:{4 + len(points.split())}) = [1 0 0 {len(points.split()) // 2} {points}];"
        )

    assert with_points("0 0 0 0 50 900 50 900 90 2000 90 2000").difference(with_points("0 0 50 900 90 2000")) is None
    assert not with_points("0 0 0 0 0 0").generators.cost_points[1, :, 1].any()
    for points in ("0 0 50 900 50 950 90 2000", "9 50 9 50"):
        with pytest.raises(opfnet.InputError, match="cost points in order of rising power"):
            with_points(points)
    for points in ("0 0 1 10 2 19", "0 0 33.33 1000 66.67 2000 100 2990", "0 0 50 1000.02 100 1999.51"):
        with pytest.raises(opfnet.InputError, match="a convex piecewise cost"):
            with_points(points)


def test_rounded_convex_curves_become_the_maximum_of_their_lines():
    rng, changed = np.random.default_rng(0), 0
    units = opfnet.load_case(case9())
    for _ in range(100):
        power = np.cumsum(rng.uniform(3, 40, (3, 6)), axis=1)
        slopes = rng.uniform(5, 60, (3, 1)) + np.cumsum(rng.choice([0, 0, 0, 2], (3, 6)), axis=1)
        printed = np.stack([power, np.cumsum(slopes * np.diff(power, prepend=0), axis=1)], axis=2).round(2)
        clean = convex_points(printed)
        units.replace(generators=units.generators.replace(cost_points=clean))  # which refuses a dent
        for (x, y), curve in zip(printed.transpose(0, 2, 1), clean, strict=True):
            curve = curve[~np.isnan(curve[:, 0])]
            if not np.array_equal(curve, np.c_[x, y]):
                changed += 1
                at = np.linspace(x[0], x[-1], 200)[:, None]
                highest = (y[1:] + np.diff(y) / np.diff(x) * (at - x[1:])).max(axis=1)
                np.testing.assert_allclose(np.interp(at[:, 0], *curve.T), highest, rtol=1e-9)
    assert changed > 100
