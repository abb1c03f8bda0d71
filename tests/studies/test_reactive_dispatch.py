import itertools
import json

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.cli import main
from opfnet.io.tables.equipment import read_shunts


def cost_with(case, shunts, steps, method="ac"):
    bs = case.buses.bs + sum(mvar * n * (case.buses.id == bus) for (bus, mvar, _), n in zip(shunts, steps, strict=True))
    return opfnet.solve(case.replace(buses=case.buses.replace(bs=bs)), method=method).cost


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case("case30_as__api")


@pytest.mark.parametrize(
    ("name", "shunts"),
    [
        ("case30_as__api", [(30, 2, 3), (21, 5, 3), (7, 8, 3), (12, -6, 3)]),
        ("case24_ieee_rts__api", [(6, 20, 2), (6, -15, 1), (3, 40, 5), (10, -30, 2)]),
    ],
)
def test_the_search_finds_the_best_of_all_steps_and_qcac_is_near(name, shunts):
    case = opfnet.load_case(name)
    study = opfnet.reactive_dispatch(case, shunts, compare=True)
    best = np.nanmin([cost_with(case, shunts, n) for n in itertools.product(*(range(s[2] + 1) for s in shunts))])
    costs = study.methods["cost"]
    assert study.method == "search" and study.cost == pytest.approx(best, rel=2e-6)
    assert costs["continuous"] <= best <= (1 + 1e-6) * costs["qcac"] <= 1.005 * best < costs["all off"]
    assert study.methods.loc["soc", "predicted"] <= best
    assert study.status == "optimal" and study.solution.violation < 1e-6
    assert study.cost == pytest.approx(cost_with(case, shunts, study.shunts["on"], "ipopt"), rel=1e-5)


def test_shunts_can_make_a_case_feasible_or_fail_to(root):
    case = opfnet.load_case(root / "cases/three_bus.m")
    starved = opfnet.Scenarios(qg_max=np.zeros((1, case.n_gen)))
    enough = opfnet.reactive_dispatch(case, {30: (20, 5)}, starved)
    assert enough.solved and enough.methods.loc["all off", "status"] == "infeasible"
    short = opfnet.reactive_dispatch(case, {30: (1, 2)}, starved)
    assert short.status == "infeasible" and np.isnan(short.cost) and short.totals()["steps"] is None
    assert "MW unserved" in short.to_html()


def test_without_time_the_rounded_steps_remain(case):
    shunts = [(30, 2, 3), (21, 5, 3), (7, 8, 3), (12, -6, 3)]
    study = opfnet.reactive_dispatch(case, shunts, time_limit=0, compare=True)
    assert study.cost == pytest.approx(study.methods.loc["rounded", "cost"]) and "time limit" in study.description
    assert study.methods.loc["qcac", "status"] == "failed"


def test_taps_can_be_set_too(case):
    case, shunts = case.edit("branches", [11, 36], tap_min=0.9, tap_max=1.1, tap_step=0.05), [(30, 2, 3), (21, 5, 3)]
    study = opfnet.reactive_dispatch(case, shunts, controls="taps")
    held = case.edit("branches", tap=study.solution.tap)
    assert study.cost == pytest.approx(cost_with(held, shunts, study.steps), rel=1e-6)
    assert study.cost < 0.999 * opfnet.reactive_dispatch(case, shunts).cost


def test_the_command_writes_tables_and_a_report(root, tmp_path, capsys):
    shunts = root / "cases/case30_shunts.csv"
    with pytest.raises(SystemExit, match="0"):
        main(["reactive", "case30_as__api", "--shunts", str(shunts), "--out", str(tmp_path), "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["steps"] == pd.read_csv(tmp_path / "shunts.csv")["on"].tolist()
    assert printed["steps"][:3] == [3, 2, 3]  # one or two steps of the reactor cost the same
    assert "3,473.86" in (tmp_path / "report.html").read_text()
    with pytest.raises(SystemExit, match="2"):
        main(["reactive", "case14_ieee", "--shunts", str(shunts)])
    assert "row 2, column 'bus'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "bus,mvar,steps\n30,2.5,3\n12,-6,1\n",
        "\ufeffShunts 2026\r\n\r\nName;Bus no;Step size (MVAr);Number of steps\r\nA;30;2,5;3\r\nB;12;-6;1\r\n",
        "Node\tkvar per step\tmax_step\tType\n30\t2500\t3\tCapacitor\nBus 12\t6000\t1\treactor\n",
    ],
)
def test_tables_are_read_as_people_save_them(case, tmp_path, text):
    (tmp_path / "shunts.csv").write_bytes(text.encode())
    assert [part.tolist() for part in read_shunts(tmp_path / "shunts.csv", case)] == [[29, 11], [2.5, -6], [3, 1]]


def test_frames_and_workbooks_are_read(case, tmp_path):
    frame = pd.DataFrame({"bus": [30.0, 12.0], "mvar": [2.5, -6], "steps": [3, 1], "in service": [True, False]})
    frame.to_excel(tmp_path / "shunts.xlsx")
    for source in (frame, frame.set_index("bus"), tmp_path / "shunts.xlsx"):
        assert [part.tolist() for part in read_shunts(source, case)] == [[29, 11], [2.5, -6], [3, 0]]


@pytest.mark.parametrize(
    ("shunts", "message"),
    [
        ([(31, 1, 1)], "expected a bus of case30_as__api, got '31'"),
        ([(30, 1, 1.5)], "whole number"),
        ([(30, 0, 1)], "MVAr of one step"),
        ([(30, 1)], r"rows of \(bus, mvar, steps\)"),
        ([], "at least one row"),
        (pd.DataFrame({"bus": [30], "q_mvar": [5], "step": [1], "max_step": [3]}), "one column named mvar"),
    ],
)
def test_bad_shunts_are_named(case, shunts, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.reactive_dispatch(case, shunts)


def test_a_case_s_own_shunts_are_set_anew(case):
    shunts, present = [(30, 2, 3), (21, 5, 3), (12, -6, 3)], [2, 1, 0]
    bus, mvar, steps = np.array(shunts).T
    own = case.edit("buses", bus, bs=case.buses.bs[bus - 1] + mvar * present)
    own = own.add("shunts", bus=bus, mvar=mvar, steps=steps, position=present, name=["C1", "C2", "L1"])
    study = opfnet.reactive_dispatch(own.add("shunts", bus=7, mvar=8, steps=3, in_service=False))
    best = np.nanmin([cost_with(case, shunts, n) for n in itertools.product(range(4), repeat=3)])
    costs, on = study.methods["cost"], study.shunts["on"].tolist()
    assert study.cost == pytest.approx(cost_with(case, shunts, on, "ipopt"), rel=1e-5) and study.cost < 1.005 * best
    assert costs["present"] == pytest.approx(opfnet.solve(own).cost) and "the present steps" in repr(study)
    assert costs["all off"] == pytest.approx(opfnet.solve(case).cost)
    assert study.solution.case.shunts.position.tolist() == [*on, 0]
    assert study.shunts["shunt_name"].tolist() == ["C1", "C2", "L1"]
    with pytest.raises(opfnet.InputError, match="no switched shunt in service of its own"):
        opfnet.reactive_dispatch(case)


def test_a_bank_between_two_steps_is_set_continuously(case):
    own = case.edit("buses", 30, bs=10).add("shunts", bus=[30, 21], mvar=[40, 5], steps=[1, 3], position=[0.25, 0])
    study = opfnet.reactive_dispatch(own)
    scan = [cost_with(case, [(30, 40, 1), (21, 5, 3)], (x, n)) for x in np.arange(0, 0.5, 0.025) for n in range(4)]
    assert 0 < study.steps[0] < 1 and study.steps[1] % 1 == 0 and study.cost < 1.001 * np.nanmin(scan)
    assert study.cost == pytest.approx(cost_with(case, [(30, 40, 1), (21, 5, 3)], study.steps, "ipopt"), rel=1e-5)
    assert "<img" in opfnet.reactive_dispatch(own, time_limit=0, compare=True).to_html()
