"""What is replaced in a folder of results, and what is not."""

import json
import os
import random
import shutil
import stat
from datetime import timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.results import folders
from opfnet.results.layouts import TABLES
from opfnet.support import files

RELEASED = Path(__file__).parent / "released_results"
CASES = Path(__file__).parents[2] / "cases"
CASE, LINKED = opfnet.load_case("case5_pjm"), opfnet.load_case(CASES / "oddities/dc_line.m")
LATER_KINDS = (
    "changes",
    "screening",
    "secure dispatch",
    "bus capacities",
    "redispatch",
)  #: version 1 had none of these
FIVE = ["binding", "branches", "buses", "generators", "summary"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def labelled(labels, case=CASE):
    return opfnet.Scenarios(pd=np.outer(np.linspace(0.9, 1, len(labels)), case.pd), index=labels)


def test_a_folder_holds_one_run(tmp_path):
    (tmp_path / "notes.csv").write_text("mine")
    opfnet.solve(LINKED).to_csv(tmp_path)
    opfnet.solve(CASE).to_parquet(tmp_path)
    assert contents(tmp_path).keys() == {"notes.csv", "opfnet.json", *(f"{name}.parquet" for name in FIVE)}
    assert json.loads((tmp_path / "opfnet.json").read_text())["format_version"] == 3


def test_a_changed_table_stays_but_is_no_part_of_the_next_run(tmp_path):
    opfnet.solve(LINKED).to_csv(tmp_path)
    (tmp_path / "dc_lines.csv").write_text("annotated")
    saved = opfnet.solve(CASE, out=tmp_path, format="csv")
    assert sorted(path.stem for path in saved.paths) == FIVE and (tmp_path / "dc_lines.csv").read_text() == "annotated"


@pytest.mark.parametrize(
    ("name", "is_rerun", "reason"),
    [
        ("buses.csv", False, "not known as a result of solve"),
        ("buses.csv", True, "changed after it was written"),
        ("opfnet.json", False, "damaged or other file"),
        ("opfnet.lock", False, "not opfnet's"),
    ],
)
def test_a_users_file_is_refused_before_the_work(tmp_path, name, is_rerun, reason):
    if is_rerun:
        opfnet.solve(CASE).to_csv(tmp_path)
    (tmp_path / name).write_text("bus,pd\n1,2\n")
    before, parts = contents(tmp_path), iter([labelled([1])])
    with pytest.raises(opfnet.InputError, match=f"{name}: .*{reason}"):
        opfnet.solve(CASE, parts, out=tmp_path, format="csv")
    assert contents(tmp_path) == before and list(parts)


def test_studies_keep_to_their_own_files(tmp_path):
    pd.DataFrame({2: [290.0, 300.0]}).rename_axis("hour").to_csv(tmp_path / "prices.csv")
    before, day = contents(tmp_path), opfnet.time_series(CASE, tmp_path / "prices.csv")
    with pytest.raises(opfnet.InputError, match=r"prices\.csv"):
        day.save(tmp_path)
    assert contents(tmp_path) == before
    assert day.save(tmp_path / "day") == day.save(tmp_path / "day")
    assert set(day.tables()) <= set(TABLES["time series"])
    for save in (opfnet.solve(CASE).to_csv, opfnet.contingencies(CASE, branches=[1]).save):
        with pytest.raises(opfnet.InputError, match="it is a result of time series"):
            save(tmp_path / "day")


def test_a_copied_folder_is_still_ours_and_modes_and_links_stay(tmp_path):
    opfnet.solve(LINKED).to_csv(tmp_path / "first")
    folder = shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    (folder / "summary.csv").chmod(0o640)
    (folder / "buses.csv").symlink_to((folder / "buses.csv").rename(tmp_path / "elsewhere.csv"))
    opfnet.solve(CASE).to_csv(folder)
    assert stat.S_IMODE((folder / "summary.csv").stat().st_mode) == 0o640
    assert (folder / "buses.csv").is_symlink() and len(pd.read_csv(tmp_path / "elsewhere.csv")) == 5


def test_an_input_is_known_under_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grid.m").write_text("precious")
    Path("link.m").symlink_to("grid.m")
    os.link("grid.m", "twin.m")
    files.note_input(tmp_path / "grid.m")
    for name in ("grid.m", "link.m", "twin.m", f"../{tmp_path.name}/grid.m"):
        with pytest.raises(opfnet.InputError, match="read as an input"):
            opfnet.write_case(CASE, name)
    Path("grid.m").unlink()
    assert opfnet.load_case(opfnet.write_case(CASE, "grid.m")).n_bus == 5


def test_a_stored_file_gives_way_only_to_its_own_kind(tmp_path):
    (path := tmp_path / "stored").write_text("a model")
    files.note_input(path, "model")
    for kind in (None, "data set"):
        with pytest.raises(opfnet.InputError, match="read as an input"):
            files.written("other", path, kind)
    files.written("a better model", path, "model")
    assert path.read_text() == "a better model"


def test_a_device_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(opfnet.InputError, match="got a device"):
        files.written("text", tmp_path / "pipe")


def test_two_runs_at_once_are_refused(tmp_path):
    def parts():
        with pytest.raises(opfnet.InputError, match="another run is writing"):
            opfnet.solve(CASE).to_csv(tmp_path)
        yield labelled([1, 2])

    assert len(opfnet.solve(CASE, parts(), out=tmp_path)) == 2


def test_a_run_that_stops_among_its_moves_is_not_read_and_can_be_repeated(tmp_path, monkeypatch):
    opfnet.solve(LINKED).to_csv(tmp_path)
    moves = iter([shutil.move] * 2)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(folders.shutil, "move", lambda *paths: next(moves, lambda *_: exit())(*paths))
        opfnet.solve(CASE).to_csv(tmp_path)
    with pytest.raises(opfnet.InputError, match="run it again"):
        opfnet.read_results(tmp_path)
    opfnet.solve(CASE).to_csv(tmp_path)
    assert contents(tmp_path).keys() == {"opfnet.json", *(f"{name}.csv" for name in FIVE)}


@pytest.mark.parametrize(("edit", "message"), [((": 3,", ": 4,"), "upgrade"), (('"buses.', '"../buses.'), "damaged")])
def test_a_newer_or_damaged_manifest_is_refused(tmp_path, edit, message):
    opfnet.solve(CASE).to_csv(tmp_path)
    (tmp_path / "opfnet.json").write_text((tmp_path / "opfnet.json").read_text().replace(*edit))
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.read_results(tmp_path)


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_folder_of_version_1_opens_whole_and_can_be_written_again(tmp_path, format):
    saved = opfnet.read_results(folder := shutil.copytree(RELEASED / format, tmp_path / "results"))
    assert saved.summary.index.tolist() == ["-10%", "NA", "März"] and saved.counts == {"optimal": 2, "infeasible": 1}
    assert saved.summary["cost"].iloc[0] == 3314.957656201626 and len(saved.paths) == 6
    for path in saved.paths:
        stored = pd.read_parquet(RELEASED / "parquet" / f"{path.stem}.parquet").drop(columns="time", errors="ignore")
        ours = saved.read(path.stem).reset_index()[stored.columns]
        pd.testing.assert_frame_equal(ours.astype(str), stored.astype(str))
    (folder / f".0123abcd.buses.{format}").write_text("left by a killed run")
    opfnet.solve(CASE).to_csv(folder)
    assert contents(folder).keys() == {"opfnet.json", *(f"{name}.csv" for name in FIVE)}


@pytest.mark.parametrize("kind", sorted(TABLES.keys() - {"solve", *LATER_KINDS}))
def test_the_other_folders_of_version_1_are_known_by_their_kind(tmp_path, kind):
    folder = shutil.copytree(RELEASED / "beginnings" / kind.replace(" ", "_"), tmp_path / "results")
    names = list(contents(folder))
    with folders.claim(folder, kind, names):
        pass
    for other in TABLES.keys() - {kind}:
        for name in names:
            with pytest.raises(opfnet.InputError, match="not known as"), folders.claim(folder, other, [name]):
                pass


def random_labels():
    rng = random.Random(0)
    marks = [*"'\"=+-@%.,;0 7eä\t\r\n", "NA", "nan", "True"]
    return sorted({"".join(rng.choices(marks, k=rng.randrange(5))) for _ in range(300)})


@pytest.mark.parametrize("format", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize(
    "labels",
    [
        ["-10%", "+10%", "NA", "=x", "'=x", "März"],
        ["007", "1e3", "1.50"],
        random_labels(),
        [1.0, 2.5],
        pd.date_range("2030-10-27 01:00", periods=4, freq="h", tz="Europe/Berlin"),
        pd.date_range("2030-01-01", periods=2, freq="D", tz=timezone(timedelta(hours=-3.5)), unit="s"),
        pd.date_range("2030-01-01", periods=2, freq="D"),
        pd.to_timedelta(["-1h", "15min"]),
    ],
    ids=["text", "digits", "random", "floats", "zone", "offset", "days", "durations"],
)
def test_labels_survive(tmp_path, labels, format):
    saved = opfnet.solve(CASE, labelled(labels), out=tmp_path, format=format)
    assert saved.summary.index.tolist() == list(labels)
    assert str(saved.summary.index[-1]) == str(labels[-1])
    assert len(saved.read("buses", scenarios=[labels[1]])) == 5


def test_ids_and_names_stay_text_and_harmless_and_open_in_excel(tmp_path):
    ids = ["007", "NA", "=1+1", "-10%", "1"]
    case = CASE.replace(generators=CASE.generators.replace(id=ids, name=["Süd", "", "@x", "null", "-a"]))
    opfnet.solve(case).to_csv(tmp_path)
    units = opfnet.read_results(tmp_path).read("generators")
    assert units.index.tolist() == ids and units["name"].tolist() == case.generators.name.tolist()
    raw = pd.read_csv(tmp_path / "generators.csv", dtype=str, keep_default_na=False)
    assert raw["generator"].tolist() == ["007", "NA", "'=1+1", "-10%", "1"] and raw["name"][4] == "'-a"
    assert (tmp_path / "generators.csv").read_bytes().startswith(b"\xef\xbb\xbfgenerator,")
    assert (tmp_path / "buses.csv").read_bytes().startswith(b"bus,")
