import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.cli import main
from opfnet.methods.ac.attempts import Attempts


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, words)))
    return ended.value.code


def test_solve_prints_json(capsys):
    assert command("solve", "case5_pjm", "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["status"] == "optimal" and printed["cost"] == pytest.approx(17551.89, rel=1e-6)


def test_solve_takes_a_table_and_exits_1_if_a_row_is_infeasible(tmp_path, capsys):
    (tmp_path / "loads.csv").write_text("2,3\n20,90\n20,900\n")
    assert command("solve", "case14_ieee", "--loads", tmp_path / "loads.csv", "--out", tmp_path, "--json") == 1
    printed = json.loads(capsys.readouterr().out)
    assert printed["cost"][1] is None and printed["unserved"][1] > 500
    assert pd.read_csv(tmp_path / "summary.csv")["status"].tolist() == ["optimal", "infeasible"]


def test_solve_says_why_a_case_is_infeasible(tmp_path, capsys):
    case = opfnet.load_case("case14_ieee")
    opfnet.write_case(case.replace(buses=case.buses.replace(pd=2 * case.pd)), tmp_path / "heavy.m")
    assert command("solve", tmp_path / "heavy.m") == 1
    printed = capsys.readouterr().out
    assert "MW unserved at" in printed and "Limited by pg_max" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("solve case118_iee", "did you mean case118_ieee"),
        ("solve case14_ieee --method best", "one of ac"),
        ("solve case14_ieee --loads missing.csv", "missing.csv"),
        ("solve case14_ieee --model junk.h5", "opfnet model"),
        ("solve case14_ieee --model case30_ieee", "another case"),
        ("solve case14_ieee --method dc --model case30_ieee", "another case"),
        ("solve case14_ieee --out junk.h5", "cannot write"),
        ("train case14_ieee --data junk.h5 --out m", "opfnet data set"),
        ("generate case14_ieee -n 5 --out junk.h5", "opfnet data set"),
        ("generate case14_ieee -n 0 --out d.h5", "whole number"),
        ("run case14_ieee --p 40", "a fraction"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk.h5").write_text("precious")
    assert command(*words.split()) == 2
    errors = capsys.readouterr().err
    assert message in errors and errors.count("\n") == 1
    assert (tmp_path / "junk.h5").read_text() == "precious"


def test_generate_train_and_compare(tmp_path):
    data, model = tmp_path / "data.h5", tmp_path / "model.safetensors"
    assert command("generate", "case5_pjm", "-n", 200, "--out", data, "--p", 0.2) == 0
    assert command("train", "case5_pjm", "--data", data, "--out", model, "--epochs", 5, "--hidden", 16) == 0
    options = ["--model", model, "--tests", 5, "--p", 0.2, "--methods", "qcac,soc", "--out", tmp_path]
    assert command("compare", "case5_pjm", *options) == 0
    assert pd.read_csv(tmp_path / "report.csv")["method"].tolist() == ["qcac", "soc"]
    assert command("compare", "case5_pjm", "--tests", 5, "--methods", "sdp", "--time-budget", 0, "--out", tmp_path) == 0
    assert pd.read_csv(tmp_path / "report.csv")["scenarios"].tolist() == [1]


def test_run_does_the_whole_job(tmp_path):
    assert command("run", "case14_ieee", "-n", 200, "--tests", 5, "--epochs", 3, "--out", tmp_path) == 0
    assert "qcac (no projection)" in (tmp_path / "report.html").read_text()
    assert opfnet.load_model(tmp_path / "model.safetensors").recipe["scenarios"] == 200
    report, model = (tmp_path / "report.csv").read_text(), tmp_path / "model.safetensors"
    assert command("compare", "case14_ieee", "--model", model, "--tests", 2, "--methods", "nn", "--out", tmp_path) == 0
    assert (tmp_path / "report.csv").read_text() != report
    assert (
        command("run", "case14_ieee", "-n", 100, "--tests", 2, "--epochs", 1, "--methods", "nn", "--out", tmp_path) == 0
    )
    assert opfnet.load_model(model).recipe["scenarios"] == 100


@pytest.mark.parametrize(
    "words",
    [
        "solve case14_ieee --loads a/buses.csv --out a",
        "solve case14_ieee --loads a/buses.csv --out link --repair",
        "reactive case30_as__api --shunts a/shunts.csv --out a",
        "hosting cases/feeder.m --cap a/buses.csv --out a/../a",
        "timeseries case14_ieee --loads cases/case14_loads.csv --out a",
        "contingencies case14_ieee --out a",
        "replan rts_gmlc/2020-07-06 a/periods.csv --out a",
        "replan-labels rts_gmlc/2020-07-06 --out a",
        "compare case14_ieee --out a",
        "run case14_ieee --out b",
        "train a/grid.m --out link/grid.m",
        "train case14_ieee --data a/data.h5 --out link/data.h5",
        "train a --out a/data.h5",
        "train case14_ieee --checkpoint a/new --out link/new",
        "generate a/grid.m --out a/grid.m --overwrite",
        "branch-train b/model.safetensors --out b/model.safetensors",
    ],
)
def test_no_command_replaces_an_input_or_a_users_file(words, root, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder in "ab":
        Path(folder).mkdir()
    Path("link").symlink_to("a")
    Path("cases").symlink_to(root / "cases")
    for name in ("buses.csv", "prices.csv", "periods.csv", "report.html", "data.h5", "../b/model.safetensors"):
        Path("a", name).write_text("2,3\n20,90\n")
    shutil.copy("cases/case30_shunts.csv", "a/shunts.csv")
    shutil.copy("cases/three_bus.m", "a/grid.m")
    before = {path: path.read_bytes() for path in Path().glob("[ab]/*")}
    monkeypatch.setattr(Attempts, "run", None)  # the refusal comes before any solve
    assert command(*words.split()) == 2
    assert re.search("cannot write|--out: expected", capsys.readouterr().err)
    assert {path: path.read_bytes() for path in Path().glob("[ab]/*")} == before


def test_a_command_runs_again_over_its_own_results_unless_it_reads_them(tmp_path, capsys):
    for words in [("solve", "case5_pjm"), ("contingencies", "case5_pjm", "--generators", 1)] * 2:
        assert command(*words, "--out", tmp_path) == 0
    assert command("timeseries", "case5_pjm", "--loads", tmp_path / "buses.csv", "--out", tmp_path) == 2
    assert "read as an input" in capsys.readouterr().err
    assert command("solve", "case5_pjm", "--out", tmp_path) == 0


def test_a_prediction_for_what_cannot_be_served_exits_1(tmp_path, capsys):
    (tmp_path / "loads.csv").write_text("scenario,2,3\nusual,21.7,94.2\nhuge,21.7,94200\n")
    words = ("solve", "case14_ieee", "--method", "nn", "--model", "case14_ieee")
    assert command(*words) == 0 and "the demand can be served" in capsys.readouterr().out
    assert command(*words, "--loads", tmp_path / "loads.csv", "--out", tmp_path) == 1
    assert re.search(r"huge: [\d,.]+ MW unserved at bus", capsys.readouterr().out)
    assert opfnet.read_results(tmp_path).counts == {"approximate": 1, "infeasible": 1}


def test_a_grossly_wrong_prediction_exits_1_and_can_be_repaired(tmp_path, capsys):
    model = opfnet.load_model("case14_ieee")
    for weights in model.network.parameters():
        weights.data *= 30
    words = ("solve", "case14_ieee", "--method", "nn", "--model", model.save(tmp_path / "bad.safetensors"))
    assert command(*words) == 1
    printed = capsys.readouterr().out
    assert "failed" in printed and "p.u. from AC-feasible" in printed and "unserved" not in printed
    assert command(*words, "--repair") == 0


@pytest.mark.parametrize("method", ["qcac", "soc", "dc"])
def test_a_convex_method_exits_0_on_a_feasible_case(method):
    assert command("solve", "case5_pjm", "--method", method) == 0


def test_losses_are_not_printed_as_money(capsys):
    assert command("solve", "case5_pjm", "--objective", "losses") == 0
    printed = capsys.readouterr().out
    assert "$" not in printed and 1000 < float(re.search(r"([\d.]+) MW generated", printed)[1]) < 1010


def test_a_table_is_read_as_the_user_says(tmp_path, capsys):
    (tmp_path / "loads.csv").write_text("scenario|2\nMärz|21.700,5\n", encoding="cp1252")
    stated = ("--sep", "|", "--decimal", ",", "--unit", "kW", "--encoding", "cp1252")
    assert command("solve", "case14_ieee", "--loads", tmp_path / "loads.csv", *stated, "--out", tmp_path) == 0
    assert opfnet.read_results(tmp_path).read("buses").loc[("März", 2), "pd"] == pytest.approx(21.7005)
    assert command("contingencies", "case14_ieee", "--unit", "kW") == 2
    assert "--unit: expected it with --loads" in capsys.readouterr().err


def test_compare_never_draws_what_train_drew(tmp_path, monkeypatch):
    drawn, generate = [], opfnet.generate
    monkeypatch.setattr(opfnet, "generate", lambda *a, **k: drawn.append(generate(*a, **k)) or drawn[-1])
    assert command("train", "case5_pjm", "-n", 50, "--epochs", 1, "--seed", 1, "--out", tmp_path / "m") == 0
    assert command("compare", "case5_pjm", "--tests", 5, "--methods", "ac", "--out", tmp_path) == 0
    assert not np.isin(drawn[1].scenarios.pd[:, 1], drawn[0].scenarios.pd[:, 1]).any()
