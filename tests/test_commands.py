import json

import pandas as pd
import pytest

import opfnet
from opfnet.cli import main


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
    assert "MW unserved" in printed and "pg_max" in printed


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


def test_run_does_the_whole_job(tmp_path):
    assert command("run", "case14_ieee", "-n", 200, "--tests", 5, "--epochs", 3, "--out", tmp_path) == 0
    assert "qcac (no projection)" in (tmp_path / "report.html").read_text()
    assert opfnet.load_model(tmp_path / "model.safetensors").recipe["scenarios"] == 200
