"""xlsx as an output format, and results that are written in parts."""

import resource
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

import opfnet
from opfnet.cli import app
from opfnet.results import layouts, writing

GRID = opfnet.load_case("case5_pjm")
NAMES = ["=1+1", "", "_x000D_ \x01", "http://example.com", "Süd"]
CASE = GRID.replace(generators=GRID.generators.replace(id=["007", "NA", "@x", "-10%", "1"], name=NAMES))


def hours(n, index=None):
    return opfnet.Scenarios(pd=np.outer(np.linspace(0.5, 1.8, n), CASE.pd), index=index)


@pytest.mark.parametrize("format", layouts.FORMATS)
def test_tables_written_in_parts_are_the_dataframes(format, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "ROWS", 20)
    case = CASE.add("constraints", "plant", pg=["007", "NA"], upper=150).edit("branches", 6, overload_penalty=20)
    solution = opfnet.solve(case, hours(23, pd.date_range("2030-01-01", periods=23, freq="12h")))
    assert set(solution.status) == {"optimal", "infeasible"}
    opfnet.write_results(solution, tmp_path, format)
    for name in ("summary", "buses", "generators", "branches", "constraints", "binding"):
        expected = getattr(solution, name).reset_index()
        expected = expected.astype({"id": str}) if name == "binding" else expected
        pd.testing.assert_frame_equal(
            opfnet.read_results(tmp_path).read(name).reset_index(), expected,
            check_exact=True, check_dtype=False, check_categorical=False,
        )  # fmt: skip


def test_writing_holds_less_than_the_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "ROWS", 5000)
    solution = opfnet.solve(GRID, hours(4))[np.arange(60_000) % 4]
    solution[:1].to_parquet(tmp_path)
    tracemalloc.start()
    try:
        solution.to_parquet(tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.5 * sum(values.nbytes for values in solution.answers.arrays())


def test_another_reader_finds_text_as_text_and_times_as_times(tmp_path):
    times = pd.date_range("2030-01-01", periods=2, freq="h")
    solution = opfnet.solve(CASE, hours(2, times))
    assert opfnet.write_results(solution, tmp_path, "xlsx") == [tmp_path / "solve.xlsx"]
    book = openpyxl.load_workbook(tmp_path / "solve.xlsx")
    assert book.sheetnames == ["summary", "buses", "generators", "branches", "binding", "opfnet"]
    assert not any(cell.data_type == "f" or cell.hyperlink for sheet in book for row in sheet for cell in row)
    assert [cell.value for cell in book["generators"][2][:5]] == [times[0], "007", "=1+1", 1, solution.pg[0, 0]]
    assert dict(zip(*book["opfnet"].values, strict=True)) == {"format": "opfnet results", "format_version": 3}


@pytest.mark.parametrize(
    "labels",
    [[2**60 + 1, 2], pd.to_datetime(["1850-01-01", "2030-01-01"]), pd.date_range("2030", periods=2, freq="1500ms")],
)
def test_labels_that_a_cell_would_round_survive(labels, tmp_path):
    assert opfnet.solve(CASE, hours(2, labels), out=tmp_path, format="xlsx").summary.index.tolist() == list(labels)


def test_infinite_limits_keep_their_sign(tmp_path):
    case = CASE.add("constraints", ["a", "b"], pg=[["007"], ["NA"]], lower=[-np.inf, 0], upper=[100, np.inf])
    opfnet.write_results(opfnet.solve(case), tmp_path, "xlsx")
    limits = opfnet.read_results(tmp_path).read("constraints", ["lower", "upper"])
    assert limits.to_numpy().tolist() == [[-np.inf, 100], [0, np.inf]]


def test_what_excel_cannot_hold_is_refused_and_the_earlier_results_stay(tmp_path, monkeypatch):
    opfnet.solve(CASE, hours(2), out=tmp_path, format="xlsx")
    with pytest.raises(opfnet.InputError, match="a cell of xlsx holds 32,767"):
        opfnet.solve(CASE, hours(1, ["x" * 40_000]), out=tmp_path, format="xlsx")
    with pytest.raises(opfnet.InputError, match="holds 1,048,575 rows, and the longest table needs 1,200,000"):
        opfnet.solve(CASE, hours(200_000), out=tmp_path, format="xlsx")
    monkeypatch.setattr(layouts, "SHEET_ROWS", 20)
    with pytest.raises(opfnet.InputError, match="holds 20 rows"):
        opfnet.solve(CASE, iter([hours(3)] * 2), out=tmp_path, format="xlsx")
    monkeypatch.setattr(layouts, "SHEET_COLUMNS", 5)
    with pytest.raises(opfnet.InputError, match="holds 5 columns"):
        opfnet.time_series(CASE, hours(2)).save(tmp_path / "study", "xlsx")
    assert len(opfnet.read_results(tmp_path)) == 2


def test_a_full_disk_is_one_line_and_leaves_nothing(tmp_path):
    solution = opfnet.solve(CASE, hours(200))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(opfnet.InputError, match=r"cannot write .*too large"):
            opfnet.write_results(solution, tmp_path, "xlsx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_damaged_workbook_is_refused(tmp_path):
    (path,) = opfnet.write_results(opfnet.solve(CASE), tmp_path, "xlsx")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(opfnet.InputError, match="damaged"):
        opfnet.read_results(tmp_path).read("buses")


def test_a_study_is_one_workbook(tmp_path):
    done = CliRunner().invoke(app, ["contingencies", "case5_pjm", "--out", str(tmp_path), "--format", "xlsx"])
    assert {path.name for path in tmp_path.iterdir()} == {"contingencies.xlsx", "opfnet.json", "report.html"}, done
    read = pd.read_excel(tmp_path / "contingencies.xlsx", "outages")
    np.testing.assert_allclose(read["cost"], opfnet.contingencies(GRID).tables()["outages"]["cost"])
