"""Giving reserves, emission caps and constraints to a case, and keeping them in its files."""

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet import InputError

PLAIN = opfnet.load_case("case24_ieee_rts")
GRID = PLAIN.edit("generators", emission_rate=0.5)
NEW_UNIT = {"pg_min": 0, "pg_max": 9, "qg_min": 0, "qg_max": 0}


def members(case, table="reserves"):
    return [case.generators.id[rows[rows >= 0]].tolist() for rows in getattr(case, table).generators]


def test_an_area_follows_the_case_and_a_list_does_not():
    case = GRID.add("reserves", ["two", "all"], area=[2, "*"], requirement=5).add(
        "reserves", generators=9, requirement=1
    )
    case = case.add("emission_caps", limit=1).add("generators", [40, 41], bus=[7, 1], **NEW_UNIT)
    assert members(case) == [[9, 10, 11, 40], case.generators.id.tolist(), [9]]
    assert members(case, "emission_caps") == [case.generators.id.tolist()]
    assert members(case.edit("generators", 9, bus=1))[0] == [10, 11, 40]
    assert members(case.edit("buses", 13, area=2))[0] == [9, 10, 11, 12, 13, 14, 40]
    listed = case.edit("reserves", "two", generators=[10]).add("generators", 42, bus=7, **NEW_UNIT)
    assert members(listed)[0] == [10] and members(listed.edit("reserves", "two", area=2.0))[0] == [9, 10, 11, 40, 42]


def test_weights_come_with_their_ids_or_beside_them():
    ways = [{"pg": {1: 2, 5: -1}}, {"pg": pd.Series({1: 2, 5: -1})}, {"pg": [1, 5], "pg_weights": [2, -1]}]
    first, *others = (GRID.add("constraints", "c", upper=9, **way) for way in ways)
    assert [first.difference(other) for other in others] == [None, None]
    case = first.add("constraints", ["d", "e"], pg=[{7: 3}, {1: 1, 2: 1, 3: 4}], upper=1)
    case = case.add("constraints", "f", pg=[8, 9], pg_weights=5, lower=0).edit("constraints", "c", pg_weights=[6, 7])
    assert case.constraints.pg_weights.tolist() == [[6, 7, 0], [3, 0, 0], [1, 1, 4], [5, 5, 0]]


@pytest.mark.parametrize(
    ("table", "columns", "words"),
    [
        ("reserves", {"area": 9, "requirement": 1}, "area: expected one that has generators, such as 1, 2"),
        ("reserves", {"area": 1, "generators": [1], "requirement": 1}, "or its area, got both"),
        ("reserves", {"area": 1}, "needs requirement"),
        ("reserves", {"generators": [], "requirement": 1}, "at least one generator"),
        ("reserves", {"generators": [1, 1], "requirement": 1}, "each generator once"),
        ("reserves", {"generators": [99], "requirement": 1}, "unknown '99'"),
        ("reserves", {"requirement": -1}, "0 or more"),
        ("reserves", {"requirement": 1, "direction": "both"}, "'up' or 'down'"),
        ("emission_caps", {"limit": np.nan}, "a limit in t/h"),
        ("constraints", {"upper": 1}, "a term in pg"),
        ("constraints", {"pg": [1], "lower": 2, "upper": 1}, "lower at or below upper"),
        ("constraints", {"pg": [1, 2, 3], "pg_weights": [1, 2]}, "one for each entry of pg"),
        ("constraints", {"qg": [1], "pg_weights": [1, 2]}, "one for each entry of pg"),
        ("constraints", {"pg": {1: 2}, "pg_weights": 3}, "weights of pg once"),
        ("constraints", {"pg": {1: np.inf}}, "a finite number"),
        ("generators", {"bus": 1, "reserve_up_cost": -1, **NEW_UNIT}, "0 or more"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(table, columns, words):
    with pytest.raises(InputError, match=words):
        GRID.add(table, **columns)


def test_a_cap_needs_emission_rates():
    with pytest.raises(InputError, match="first give them rates"):
        PLAIN.add("emission_caps", limit=100)


def test_a_column_counts_for_the_identity_only_where_a_limit_reads_it():
    offered = GRID.edit("generators", reserve_up_max=5)
    assert PLAIN.difference(offered.add("reserves", requirement=1, in_service=False)) is None
    assert PLAIN.difference(PLAIN.add("reserves", requirement=1)).startswith("reserves.")
    ours, theirs = (case.add("reserves", requirement=1) for case in (GRID, offered))
    assert ours.difference(theirs) == "generators.reserve_up_max"
    capped = GRID.add("emission_caps", limit=1)
    assert capped.difference(capped.edit("generators", 1, emission_rate=1)) == "generators.emission_rate"


@pytest.mark.parametrize("seed", range(3))
def test_every_column_survives_a_case_file_and_stored_arrays(tmp_path, seed):
    random = np.random.default_rng(seed)

    def terms(n):
        return {int(id_) + 1: random.normal() for id_ in random.choice(n, random.integers(1, 4), replace=False)}

    names = ("emission_rate", "min_up", "min_down", "reserve_up_max", "reserve_down_max", "reserve_down_cost")
    case = (
        GRID.edit("generators", **{name: random.random(GRID.n_gen) for name in names})
        .edit("branches", 5, overload_penalty=30)
        .edit("buses", 6, voltage_penalty=1e4)
        .add("reserves", ["it's", "b"], area=[1, 4], requirement=random.random(2), direction=["up", "down"])
        .add("emission_caps", name="CO₂", generators=list(terms(33)), limit=7, in_service=bool(seed))
    )
    for field in ("pg", "qg", "p_to", "q_from")[seed:]:
        case = case.add("constraints", **{field: terms(33)}, p_from=terms(38), upper=random.normal())
    path = opfnet.write_case(case, tmp_path / "own.m")
    assert "warning('own: not the original problem: MATPOWER does not read the reserves" in path.read_text("utf-8")
    for again in (opfnet.load_case(path), opfnet.Case.from_arrays("own", case.to_arrays())):
        for name, table in case.tables().items():
            np.testing.assert_equal(getattr(again, name).columns(), table.columns())


def test_a_file_with_extras_of_version_1_opens(tmp_path):
    text = opfnet.write_case(PLAIN.edit("buses", 3, area_name="Hill"), tmp_path / "new.m").read_text()
    assert "mpc.opfnet.version = 2;" in text
    (tmp_path / "old.m").write_text(text.replace("opfnet.version = 2", "opfnet.version = 1"))
    assert opfnet.load_case(tmp_path / "old.m").buses.area_name[2] == "Hill"


def with_matpower_reserves(folder, *lines):
    text = ["function mpc = held", "mpc = t_case30_userfcns;", *lines, "mpc = toggle_reserves(mpc, 'on');"]
    (folder / "held.m").write_text("\n".join(text))
    return opfnet.load_case(folder / "held.m")


def test_matpower_reserves_have_the_published_answer(tmp_path):
    """The reserves and prices are those that MATPOWER 8.1 expects in its test t_runopf_w_res."""
    found = opfnet.solve(with_matpower_reserves(tmp_path))
    np.testing.assert_allclose(found.reserve_up, [25, 15, 0, 0, 19.3906, 0.6094], atol=2e-3)
    np.testing.assert_allclose(found.reserve_price, [2, 3.5], atol=1e-3)


def test_matpower_offers_may_skip_units_and_are_capped_by_the_ramp(tmp_path):
    offers = "mpc.reserves = struct('zones', [0 1 0 0 1 1], 'req', 9, 'cost', [1; 2; 3], 'qty', [4; 5; 6]);"
    units = with_matpower_reserves(tmp_path, offers, "mpc.gen(:, 18) = [0 0 0 0 9 2];").generators
    assert units.reserve_up_cost.tolist() == [0, 1, 0, 0, 2, 3] and units.reserve_up_max[[1, 4, 5]].tolist() == [
        4,
        5,
        2,
    ]
    for line, words in (("cost = [1; 2]", "reserves.cost"), ("req = 1", "reserves.zones"), ("zones(1) = 2", "0 or 1")):
        with pytest.raises(InputError, match=words):
            with_matpower_reserves(tmp_path, f"mpc.reserves.{line};")
