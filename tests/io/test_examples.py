"""The example files, as a user without a clone reaches them."""

import json

import numpy as np
import pytest

import opfnet
from opfnet.cli import main
from opfnet.io.examples import FOLDER


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["three_bus.m", "feeder.m", "three_winding.raw", "powermodels.json", "two_areas"])
def test_a_name_gives_the_case_of_its_file(name):
    assert opfnet.load_case(f"example:{name}").difference(opfnet.load_case(opfnet.example(name))) is None


def test_a_command_takes_the_names(capsys):
    with pytest.raises(SystemExit) as end:
        main(["timeseries", "example:two_areas", "--loads", "example:two_areas", "--during", "2020-07-07", "--json"])
    assert end.value.code in (0, 1)
    assert json.loads(capsys.readouterr().out)["hours"] == 24


def test_the_paths_of_a_clone_lead_to_the_same_files(root):
    case = opfnet.load_case("case14_ieee")
    ours, theirs = (
        opfnet.read_scenarios(path, case) for path in ("example:case14_loads.csv", root / "cases/case14_loads.csv")
    )
    np.testing.assert_array_equal(ours.pd, theirs.pd)


@pytest.mark.parametrize("name", ["three_bus", "../examples.py", ""])
def test_a_wrong_name_is_refused_with_the_list(name):
    with pytest.raises(opfnet.InputError, match=r"expected one of case14_loads\.csv, .*three_bus\.m"):
        opfnet.load_case(f"example:{name}")


def test_a_missing_file_is_not_taken_for_an_example():
    with pytest.raises(opfnet.InputError, match="No such file"):
        opfnet.read_scenarios("case14_loads.csv", opfnet.load_case("case14_ieee"))


def test_the_manual_lists_them(root):
    page = (root / "docs/first-steps.md").read_text("utf-8")
    assert [path.name for path in FOLDER.iterdir() if f"`{path.name}`" not in page] == []
