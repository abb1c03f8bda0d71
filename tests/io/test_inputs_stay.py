"""From Python too, what was read is not written over."""

import shutil

import pytest

import opfnet


def test_no_writer_replaces_the_case_file_or_a_table(root, tmp_path, model14, data14):
    grid, loads = (shutil.copy(root / "cases" / name, tmp_path) for name in ("three_bus.m", "case14_loads.csv"))
    case, day = opfnet.load_case(grid), opfnet.time_series(model14.case, loads)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(opfnet.InputError, match="read as an input"):
        opfnet.write_case(opfnet.solve(case), grid)
    for write in (model14.save, data14.save, day.to_html):
        for path in (grid, loads):
            with pytest.raises(opfnet.InputError, match="read as an input"):
                write(path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_case_that_we_wrote_can_be_read_and_written_again(tmp_path):
    for name in ("case5_pjm", "case14_ieee"):
        case = opfnet.load_case(name)
        assert opfnet.load_case(opfnet.write_case(case, tmp_path / "own.m")).n_bus == case.n_bus
