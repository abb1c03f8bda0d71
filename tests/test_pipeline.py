"""From scenarios to a sink: streams, interruptions, default base points and checked approximations."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.run import solving, starting

CASE = opfnet.load_case("case14_ieee")
DRAWS = opfnet.sample(CASE, 24, p=0.9, seed=1)


def parts(draws=DRAWS, stop=None):
    for k in range(6):
        if k == stop:
            raise KeyboardInterrupt
        yield draws[4 * k : 4 * k + 4]


@pytest.fixture
def solved_rows(monkeypatch):
    rows, fill = [], solving._fill
    monkeypatch.setattr(solving, "_fill", lambda *given: rows.append(given[-3].rows.start) or fill(*given))
    return rows


def assert_same_tables(ours, theirs):
    assert [path.name for path in sorted(ours.folder.iterdir())] == [
        path.name for path in sorted(theirs.folder.iterdir())
    ]
    for path in theirs.paths:
        frames = (saved.read(path.stem).drop(columns="time", errors="ignore") for saved in (ours, theirs))
        pd.testing.assert_frame_equal(*frames, check_exact=True)


def test_a_stream_gives_the_chunks_of_the_whole():
    draws = opfnet.sample(CASE, 2500, seed=2)
    costs = list(solving.prepare(CASE, draws, workers=2).stream(lambda chunk: chunk.summary["cost"]))
    assert len(costs) == 3
    pd.testing.assert_series_equal(pd.concat(costs), opfnet.solve(CASE, draws).summary["cost"], check_exact=True)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, [16, 20]),
        ({"format": "csv"}, [16, 20]),
        ({"draws": replace(DRAWS, pd=DRAWS.pd + 1e-9 * (np.arange(24) == 9)[:, None])}, [8, 12, 16, 20]),
        ({"case": CASE.replace(buses=CASE.buses.replace(vm_max=1.05))}, [0, 4, 8, 12, 16, 20]),
        ({"method": "dc"}, [0, 4, 8, 12, 16, 20]),
        ({"start": np.ones(14, complex)}, [0, 4, 8, 12, 16, 20]),
    ],
    ids=["same", "format", "demand", "case", "method", "start"],
)
def test_an_interrupted_run_is_taken_up_as_far_as_its_inputs_are_the_same(tmp_path, solved_rows, change, expected):
    with pytest.raises(KeyboardInterrupt):
        opfnet.solve(CASE, parts(stop=4), out=tmp_path / "stopped", workers=1)
    options = {"case": CASE, "workers": 1} | change
    draws = options.pop("draws", DRAWS)
    solved_rows.clear()
    resumed = opfnet.solve(scenarios=parts(draws), out=tmp_path / "stopped", **options)
    assert solved_rows == expected
    assert_same_tables(resumed, opfnet.solve(scenarios=parts(draws), out=tmp_path / "whole", **options))


def test_another_model_does_not_take_up_a_run(tmp_path, solved_rows, model14):
    for model, first in ((model14, 0), (model14, 8), (model14.rivals["linear"], 0)):
        solved_rows.clear()
        with pytest.raises(KeyboardInterrupt):
            opfnet.solve(CASE, parts(stop=first // 4 + 2), method="nn", model=model, out=tmp_path, workers=1)
        assert solved_rows[0] == first


def test_a_killed_run_is_taken_up_to_its_last_whole_chunk(tmp_path, solved_rows):
    program = """
import os, signal, opfnet
case = opfnet.load_case("case14_ieee")
draws = opfnet.sample(case, 24, p=0.9, seed=1)
parts = (draws[k : k + 4] if k < 16 else os.kill(os.getpid(), signal.SIGKILL) for k in range(0, 24, 4))
opfnet.solve(case, parts, out="killed", workers=1)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGKILL
    journal = next(tmp_path.glob("killed/*.unfinished/answers"))
    journal.write_bytes(journal.read_bytes()[:-100])
    resumed = opfnet.solve(CASE, parts(), out=tmp_path / "killed", workers=2)
    assert sorted(solved_rows) == [12, 16, 20]
    assert_same_tables(resumed, opfnet.solve(CASE, parts(), out=tmp_path / "whole"))


@pytest.mark.parametrize("method", ["qcac", "tangent"])
def test_no_scenario_starts_from_its_own_exact_optimum(method, monkeypatch):
    case = opfnet.load_case("case30_ieee").replace()
    exact = opfnet.solve(case)
    seeded = opfnet.solve(case, method=method, start=exact)
    with monkeypatch.context() as patch:
        patch.setattr(starting, "solve_exactly", None)
        own, formulated = opfnet.solve(case, method=method), opfnet.formulate(case, method=method).solve()
    assert own.iterations > 2 * seeded.iterations and own.violation < 1e-5
    assert [own.cost, formulated.cost] == pytest.approx([exact.cost] * 2, rel=1e-5)

    # The first is the case itself, and the second only eases a limit that does not bind.
    pg_max = np.outer([1, 1, 1], case.generators.pg_max)
    pg_max[1, 1] += 5
    scenarios = opfnet.Scenarios(pd=np.outer([1, 1, 0.95], case.pd), pg_max=pg_max)
    ours, around = (opfnet.solve(case, scenarios, method=method, start=start) for start in (None, exact))
    assert ours.cost[0] == pytest.approx(own.cost, rel=1e-9) and (ours.iterations[:2] > 2 * around.iterations[:2]).all()
    assert (ours.cost[2], ours.iterations[2]) == (around.cost[2], around.iterations[2])


@pytest.mark.parametrize("method", ["nn", "dc"])
def test_verify_finds_what_an_approximation_cannot_serve(method, model14):
    scenarios = opfnet.Scenarios(pd=[CASE.pd] * 2, qd=np.outer([1, 4], CASE.qd))
    options = {"method": method, "model": model14}
    assert opfnet.solve(CASE, scenarios, **options).solved.all()
    checked, exact = (
        opfnet.solve(CASE, scenarios, verify=True, **options),
        opfnet.solve(CASE, scenarios, method="ipopt"),
    )
    assert checked.status.tolist() == ["approximate", "infeasible"] and exact.solved.tolist() == [True, False]
    assert checked.unserved[1].sum() > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "junk"}, "format: expected one of csv, parquet"),
        ({"worker": 2}, "takes tolerance, got worker=2; did you mean workers"),
        ({"method": "qcac", "round": 2}, "takes solver, rounds, penalty, split, got round=2; did you mean rounds"),
    ],
)
def test_options_are_checked(options, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.solve(CASE, **options)
