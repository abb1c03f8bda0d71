import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.results import saved as module
from opfnet.results import writing
from opfnet.results.saved import read_results


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case("case14_ieee")


@pytest.mark.parametrize("format", ["parquet", "csv", "xlsx"])
def test_streamed_tables_equal_those_in_memory(case, format, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "ROWS", 2000)
    monkeypatch.setattr(writing, "ROWS", 2000)
    draws = opfnet.sample(case, 1100, p=0.9, seed=1)
    result, saved = opfnet.solve(case, draws), opfnet.solve(case, draws, out=tmp_path, format=format)
    assert len(saved) == 1100 and saved.counts == result.summary["status"].value_counts().to_dict()
    for table in ("summary", "buses", "generators", "branches"):
        ours, theirs = (f.drop(columns="time", errors="ignore") for f in (saved.read(table), getattr(result, table)))
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True, check_dtype=False, check_categorical=False)
    np.testing.assert_array_equal(saved.read("binding")["relief"], result.binding["relief"])
    some = read_results(tmp_path).read("buses", ["vm"], scenarios=[3, 1099])
    pd.testing.assert_frame_equal(some, result.buses.loc[[3, 1099], ["vm"]], check_exact=True)


def test_parts_are_numbered_through_or_keep_their_labels(case, tmp_path):
    draws = opfnet.sample(case, 10)
    saved = opfnet.solve(case, (draws[rows] for rows in (slice(1), slice(1, 10))), out=tmp_path)
    pd.testing.assert_series_equal(saved.summary["cost"], opfnet.solve(case, draws).summary["cost"], check_exact=True)
    hours = pd.date_range("2030-01-01", periods=10, freq="h")
    timed = opfnet.Scenarios(pd=draws.pd, index=hours)
    saved = opfnet.solve(case, [timed[:4], timed[4:]], out=tmp_path)
    assert saved.summary.index.equals(hours)
    assert len(saved.read("generators", scenarios="2030-01-01 05:00")) == case.n_gen


def test_a_memory_mapped_array_and_a_refilled_one(case, tmp_path):
    demand = opfnet.sample(case, 20).pd
    np.save(tmp_path / "pd.npy", demand)
    expected = opfnet.solve(case, opfnet.Scenarios(pd=demand)).cost

    def refilled(buffer):
        for first in range(0, 20, 5):
            buffer[:] = demand[first : first + 5]
            yield opfnet.Scenarios(pd=buffer)

    for source in (opfnet.Scenarios(pd=np.load(tmp_path / "pd.npy", mmap_mode="r")), refilled(np.empty((5, 14)))):
        np.testing.assert_array_equal(opfnet.solve(case, source, out=tmp_path, workers=2).summary["cost"], expected)


def test_dc_lines_and_a_single_solve_are_read_back(root, tmp_path):
    case = opfnet.load_case(root / "cases/oddities/dc_line.m")
    saved = opfnet.solve(case, out=tmp_path)
    assert saved.read("dc_lines")["dc_line_p"].tolist() == opfnet.solve(case).dc_line_p.tolist()
    assert saved.read("buses").index.tolist() == case.buses.id.tolist()


def test_bad_input_is_named_and_leaves_earlier_results(case, tmp_path):
    draws = opfnet.sample(case, 4)
    saved = opfnet.solve(case, draws, out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for call, message in [
        (lambda: opfnet.solve(case, iter([draws])), "needs a folder as out="),
        (lambda: opfnet.solve(case, [], out=tmp_path), "at least one part"),
        (lambda: opfnet.solve(case, [draws, draws.pd], out=tmp_path), "part 1 .* got ndarray"),
        (lambda: opfnet.solve(case, [draws, opfnet.Scenarios(pd=case.pd, index=["a"])], out=tmp_path), "no index"),
        (lambda: opfnet.solve(case, draws, out=tmp_path, format="xls"), "one of csv, parquet"),
        (lambda: opfnet.solve(case, draws, out=tmp_path / "summary.parquet"), "cannot write"),
        (lambda: opfnet.solve(case, draws, out=True), "out: expected"),
        (lambda: saved.read("bus"), "one of summary, buses"),
        (lambda: saved.read("buses", ["volts"]), "one of pd, qd, vm"),
        (lambda: read_results(tmp_path / "elsewhere"), "expected a folder of results"),
    ]:
        with pytest.raises(opfnet.InputError, match=message):
            call()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    (tmp_path / "buses.parquet").write_text("junk")
    with pytest.raises(opfnet.InputError, match="damaged"):
        saved.read("buses")
