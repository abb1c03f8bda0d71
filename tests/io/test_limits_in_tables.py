"""Ratings, voltage limits and interface limits by scenario, as tables spell them."""

import numpy as np
import pandas as pd
import pytest

import opfnet


@pytest.fixture(scope="module")
def case():
    grid = opfnet.load_case("case5_pjm").edit("branches", name=["AB", "AD", "AE", "BC", "CD", "DE"])
    grid = grid.edit("buses", name=list("VWXYZ"), area=[1, 1, 2, 2, 2])
    return grid.add("interfaces", "West", branches=[1, 2], p_min=-900, p_max=900)


def read(case, tmp_path, text, **options):
    (tmp_path / "limits.csv").write_text(text)
    return opfnet.read_scenarios(tmp_path / "limits.csv", case, **options)


@pytest.mark.parametrize(
    ("quantity", "column", "values", "text"),
    [
        ("rating", 5, [180, 300], "hour,rating 6\n1,180\n2,300\n"),
        ("rating", 5, [180, 300], "hour,DE Rate_A (kVA),3\n1,180000,20\n2,300000,20\n"),
        ("rating", 5, [180, 300], "hour;rating line 6 [%]\n1;75\n2;125\n"),
        ("rating", 5, [180, np.inf], "Ratings in MVA\nhour,DE,AB\n1,180,9\n2,inf,9\n"),
        ("rating", 5, [180, 300], "Line,hour,Rating (MVA)\nDE,2,300\nDE,1,180\n"),
        ("rating", 5, [180, 300], "hour,branch,rating,unit\n1,6,180,MVA\n2,6,0.3,GVA\n"),
        ("rating", 5, [180, 300], "All in kW\nhour,load 2,rating 6\n1,5,180000\n2,5,300000\n"),
        ("vm_max", 2, [1.02, 1.04], "All in kW\nhour,load 2,Vmax X\n1,5,1.02\n2,5,1.04\n"),
        ("vm_min", 2, [0.97, 0.95], "hour,vm_min 3 (%)\n1,97\n2,95\n"),
        ("vm_min", 2, [0.97, 0.95], "hour,bus,vm_min (p.u.),max_vm_pu\n1,3,0.97,1.1\n2,3,0.95,1.1\n"),
        ("vm_min", 4, [0.97, 0.95], "hour,area,vmin\n1,2,0.97\n2,2,0.95\n"),
        ("interface_max", 0, [400, 350], "hour,interface_max West (GW)\n1,0.4\n2,0.35\n"),
        ("interface_min", 0, [-np.inf, -50], "hour,interface,p_min,max (MW)\n1,west,-inf,9\n2,west,-50,9\n"),
    ],
)
def test_spellings(case, tmp_path, quantity, column, values, text):
    np.testing.assert_allclose(getattr(read(case, tmp_path, text), quantity)[:, column], values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hour,rating 6 (MW)\n1,180\n", "apparent power"),
        ("hour,rating 6 (A)\n1,180\n", "a branch of"),
        ("Ratings in A\nhour,DE,AB\n1,180,9\n", "expected MVA"),
        ("hour,rating 6 (p.u.)\n1,1.8\n", "base power or of the rating"),
        ("hour,rating 6\n1,0\n", "row 2, column 'rating 6': expected a positive rating"),
        ("Limits (kV)\nhour,vm_max 1,vm_max 2\n1,0.42,0.42\n", "expected p.u."),
        ("hour,vm_max 1\n1,105\n", "row 2.*expected p.u."),
        ("hour,vm_max 1 (MW)\n1,1\n", "expected p.u. or %"),
        ("hour,interface_max East\n1,5\n", "an interface of"),
        ("hour,bus,rating\n1,2,5\n", "beside the column 'bus'"),
    ],
)
def test_refusals(case, tmp_path, text, message):
    with pytest.raises(opfnet.InputError, match=message):
        read(case, tmp_path, text)


def test_areas_by_name(case, tmp_path):
    named = case.edit("buses", area_name=["North"] * 2 + ["South"] * 3)
    for text in ("hour,South\n1,350\n", "Loads in MW\nhour,region,load\n1,South,350\n1,North,300\n"):
        np.testing.assert_allclose(read(named, tmp_path, text).pd, [[0, 300, 150, 200, 0]])


def test_a_workbook_of_limits_solves_as_the_edited_case_does(case, tmp_path):
    sheets = {"Ratings": {"DE": [150]}, "vm_max": {"Z": [1.03]}, "interface_max": {"West": [400]}}
    with pd.ExcelWriter(tmp_path / "limits.xlsx") as book:
        for name, columns in sheets.items():
            pd.DataFrame({"hour": [1], **columns}).to_excel(book, sheet_name=name, index=False)
    edited = case.edit("branches", "DE", rating=150).edit("buses", "Z", vm_max=1.03).edit("interfaces", p_max=400)
    cost = opfnet.solve(case, opfnet.read_scenarios(tmp_path / "limits.xlsx", case)).cost[0]
    assert cost == pytest.approx(opfnet.solve(edited).cost, rel=1e-6)
    assert cost > 1.01 * opfnet.solve(case).cost
