import csv
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import opfnet

CASES = Path(__file__).parents[2] / "cases"


def failing(name):
    return opfnet.load_case(CASES / "failing" / f"powermodels_{name}" / "case.json")


@pytest.fixture
def load(tmp_path):
    def read(content):
        path = tmp_path / "grid.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return opfnet.load_case(path)

    return read


def written(case, per_unit=True):
    """The case by the conventions of PowerModels' manual."""
    unit, angle = (case.base_mva, np.pi / 180) if per_unit else (1, 1)
    buses, units, branches, lines = case.buses, case.generators, case.branches, case.dc_lines

    def records(**columns):
        rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
        return {str(k): dict(zip(columns, row, strict=True)) for k, row in enumerate(rows, 1)}

    document = {
        "baseMVA": case.base_mva,
        "per_unit": per_unit,
        "bus": records(
            bus_i=buses.id,
            bus_type=np.select([~buses.in_service, buses.is_reference], [4, 3], 1),
            vmin=buses.vm_min,
            vmax=buses.vm_max,
            va=buses.va * angle,
        ),
        "load": records(load_bus=buses.id, pd=buses.pd / unit, qd=buses.qd / unit),
        "shunt": records(shunt_bus=buses.id, gs=buses.gs / unit, bs=buses.bs / unit),
        "gen": records(
            gen_bus=buses.id[units.bus],
            gen_status=units.in_service * 1,
            **{f"{k}{side}": getattr(units, f"{k}g_{side}") / unit for k in "pq" for side in ("min", "max")},
            cost=(units.cost * unit ** np.arange(units.cost.shape[1]))[:, ::-1],
        ),
        "branch": records(
            f_bus=buses.id[branches.bus_from],
            t_bus=buses.id[branches.bus_to],
            br_status=branches.in_service * 1,
            br_r=branches.r,
            br_x=branches.x,
            b_fr=branches.b_from,
            b_to=branches.b_to,
            tap=branches.tap,
            shift=branches.shift * angle,
            rate_a=branches.rating_from / unit,
            angmin=branches.angle_min * angle,
            angmax=branches.angle_max * angle,
        ),
        "dcline": records(
            f_bus=buses.id[lines.bus_from],
            t_bus=buses.id[lines.bus_to],
            pminf=lines.p_min / unit,
            pmaxf=lines.p_max / unit,
            pmint=[None] * len(lines),
            pmaxt=[None] * len(lines),
            qminf=-lines.q_from_max / unit,
            qmaxf=-lines.q_from_min / unit,
            qmint=-lines.q_to_max / unit,
            qmaxt=-lines.q_to_min / unit,
            loss0=lines.loss / unit,
            loss1=lines.loss_share,
        ),
    }
    for record, points in zip(document["gen"].values(), units.cost_points, strict=True):
        if len(points := points[~np.isnan(points[:, 0])]):
            record |= {"model": 1, "cost": (points / [unit, 1]).ravel().tolist()}
    return document


def oddity(name):
    return opfnet.load_case(CASES / "oddities" / f"{name}.m")


@pytest.fixture
def document():
    return written(oddity("plain"))


@pytest.mark.parametrize("per_unit", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        "angle_limit_binding",
        "branch_off",
        "bus_numbers_unordered",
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
def test_the_optimum_is_that_of_matpower(load, name, per_unit):
    rows = csv.DictReader((CASES / "oddities" / "expected.tsv").read_text().splitlines(), delimiter="\t")
    expected = next(float(row["cost"]) for row in rows if row["case"] == name)
    assert opfnet.solve(load(written(oddity(name), per_unit))).cost == pytest.approx(expected, rel=1e-6)


def test_a_capability_curve_is_in_mw_even_in_a_file_in_per_unit(load, document):
    document["gen"]["3"] |= {"pc1": 0, "pc2": 360, "qc1min": 45, "qc1max": 70, "qc2min": 50, "qc2max": 55}
    np.testing.assert_allclose(load(document).generators.capability, oddity("capability_curve").generators.capability)


def test_a_dc_line_bounds_the_reactive_power_that_it_draws():
    lines = failing("dcline_q").dc_lines
    assert np.r_[lines.q_from_min, lines.q_from_max, lines.q_to_min, lines.q_to_max] == pytest.approx([0, 30, 0, 10])


def test_infinity_is_read():
    # pandapower's interior-point method stops about 1e-5 above the optimum.
    assert opfnet.solve(failing("json_infinity")).cost == pytest.approx(130.8179, rel=2e-5)


def test_keys_stand_in_for_missing_indices():
    case = failing("no_index")
    assert (case.generators.id.tolist(), case.buses.id[case.generators.bus].tolist()) == ([2, 7, 10], [2, 3, 1])


def test_a_file_must_say_whether_it_is_in_per_unit():
    with pytest.raises(opfnet.InputError, match="per_unit"):
        failing("no_per_unit")


def test_a_switch_that_is_out_of_service_joins_nothing():
    assert (failing("switch_off").buses.fused_to == -1).all()


def test_switches_and_current_ratings(load, document):
    document["branch"]["7"]["c_rating_a"] = document["branch"]["7"].pop("rate_a")
    document["switch"] = {
        "1": {"f_bus": 2, "t_bus": 6, "state": 1},
        "2": {"f_bus": 2, "t_bus": 4, "state": 0},
        "3": {"f_bus": 3, "t_bus": 5, "state": 1, "thermal_rating": 0.4},
    }
    case = load(document)
    assert case.buses.fused_to.tolist() == [-1, -1, -1, -1, -1, 1]
    assert np.flatnonzero(case.branches.limits_current).tolist() == [6]
    assert case.branches.rating_from[6:] == pytest.approx([55, 200, 40])
    assert (case.branches.id[-1], case.branches.name[-1]) == (9, "switch 3")


def test_what_is_off_is_left_out_and_branch_ends_differ(load, document):
    document["load"]["3"]["status"] = 0
    document["branch"]["1"] |= {"g_fr": 0.01, "b_to": 0.07}
    case = load(document)
    assert case.pd.sum() == pytest.approx(165 - 48)
    assert (case.branches.g_from[0], case.branches.b_from[0], case.branches.b_to[0]) == (0.01, 0.015, 0.07)


def test_dc_line_limits_hold_at_both_ends(load):
    document = written(oddity("dc_line"))
    document["dcline"]["1"] |= {"pminf": -0.3, "pmaxf": 0.4, "pmint": -0.191, "pmaxt": 0.5}
    lines = load(document).dc_lines
    assert (lines.p_min[0], lines.p_max[0], lines.loss[0]) == pytest.approx((-30, 20, 0.5))


def test_a_case_keeps_what_the_file_holds(load, document):
    document["bus"]["2"] |= {"name": "SOUTH ", "area": 7, "zone": 3, "vm": 1.02, "va": np.pi / 36, "lat": 48, "lon": 11}
    document["bus"]["6"]["source_id"] = ["transformer", 1, 2, 3, "1 "]
    document["gen"]["1"] |= {"pg": 0.8, "vg": 1.03, "mbase": 250, "ramp_30": 0.2, "startup": 900, "fuel": "coal"}
    document["gen"]["2"]["source_id"] = ["generator", 2, "G7"]
    document["branch"]["1"] |= {"rate_b": 2.2, "tm_min": 0.9, "tm_max": 1.1, "ta_max": np.pi / 18, "ta_min": 0}
    document["shunt"]["4"] |= {"bs": 0.3, "dispatchable": True}
    case = load(document)
    buses, units, branches = case.buses, case.generators, case.branches
    assert (buses.name[1], buses.area[1], buses.zone[1], buses.x[1], buses.y[1]) == ("SOUTH", 7, 3, 11, 48)
    assert (buses.vm[1], buses.va[1], buses.is_inner.argmax()) == pytest.approx((1.02, 5, 5))
    assert (units.name.tolist(), units.fuel[0]) == (["1 unit 1", "2 unit G7", "3 unit 1"], "coal")
    held = (units.pg[0], units.vm[0], units.base_mva[0], units.ramp[0], units.start_cost[0])
    assert held == pytest.approx((80, 1.03, 250, 40, 900))
    assert (branches.rating_b[0], branches.tap_min[0], branches.shift_max[0]) == pytest.approx((220, 0.9, 10))
    assert (branches.name[0], case.shunts.mvar.tolist(), case.shunts.bus.tolist()) == ("1-2 ckt 1", [30], [3])


def test_storage(load, document):
    ratings = {"charge_rating": 0.5, "discharge_rating": 0.7, "thermal_rating": 1.0, "energy_rating": 2.0}
    rest = {"energy": 0.2, "charge_efficiency": 0.81, "discharge_efficiency": 1, "qmin": -0.5, "qmax": 0.7}
    document["storage"] = {"4": {"storage_bus": 3, "p_loss": 0.01, **ratings, **rest}}
    case = load(document)
    unit = case.storage
    held = np.r_[unit.id, unit.bus, unit.power, unit.energy, unit.energy_start, unit.efficiency, unit.qg_min]
    assert held == pytest.approx([4, 2, 50, 200, 20, 0.9, -70])
    assert case.pd.sum() == pytest.approx(166)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.update(multinetwork=True), "multinetwork"),
        (lambda data: data["load"]["1"].update(load_bus=77), "load 1: .*77"),
        (lambda data: data["load"]["1"].update(pd="much"), "load 1: .*pd, got 'much'"),
        (lambda data: data["load"]["1"].update(pd=None), "load 1: .*pd"),
        (lambda data: data["load"]["1"].update(index=2), "indices that differ"),
        (lambda data: data["gen"]["2"].pop("pmax"), "gen 2: .*pmax"),
        (lambda data: data["gen"]["2"].pop("cost"), "gen 2: .*cost"),
        (lambda data: data["branch"]["2"].pop("br_x"), "branch 2: .*br_x"),
        (lambda data: data["branch"]["2"].update(c_rating_a=1), "branch 2: .*c_rating_a"),
        (lambda data: data.pop("baseMVA"), "other JSON"),
    ],
)
def test_refusals(load, document, change, message):
    change(document)
    with pytest.raises(opfnet.InputError, match=message):
        load(document)


def test_mangled_files_load_or_get_one_line(load):
    rng, text, outcomes = random.Random(0), json.dumps(written(oddity("dc_line"))), set()
    words = [word.span() for word in re.finditer(r'"\w+"|-?[\d.]+', text)]
    for _ in range(300):
        start, end = rng.choice(words)
        scrap = rng.choice(["", "0", "-1", "1e308", "null", '"x"', "[]", "{}", "NaN", "99999999999999999999"])
        try:
            outcomes.add(type(load(text[:start] + scrap + text[end:])))
        except opfnet.InputError as error:
            assert "\n" not in str(error)
            outcomes.add(type(error))
    assert outcomes == {opfnet.Case, opfnet.InputError}
