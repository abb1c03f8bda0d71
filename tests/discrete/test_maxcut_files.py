"""Max-cut's files, refusals, gates and command."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from typer.testing import CliRunner

from opfnet import InputError
from opfnet.cli import app
from opfnet.discrete.maxcut import (
    Features,
    Progress,
    load_gate,
    random_graph,
    read_graph,
    solve_maxcut,
    solve_qubo,
    train_gate,
)

FROZEN = Path(__file__).with_name("stored") / "maxcut_gate_v1.json"
CLEAN = "4 3\n1 2 1.5\n2 3 -2\n4 1 1\n"
MATRIX = np.array([[0, 1.5, 0, 1], [1.5, 0, -2, 0], [0, -2, 0, 0], [1, 0, 0, 0]])


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "graph.0").write_bytes(text.encode())
        return path

    return write


def run(*arguments):
    return CliRunner().invoke(app, ["maxcut", *map(str, arguments)])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", " \r\n\r\n"),
        "# a graph\n" + CLEAN.replace(" ", "\t").replace("-2", "−2e0 % light"),
        "4,3,\n1,2,1.5\n,,\n2, 3, -2\n4,1\n",
        '4;3;\n"1";"2";"1.5"\n2.0;3.0;-2\n4;1;+1\n;;',
        "4 4\n1 2 1.5\n2 3 -2\n4 1\n3 3 9",
    ],
)
def test_edge_lists_as_people_save_them(file, text):
    np.testing.assert_array_equal(read_graph(file(text)), MATRIX)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("1 2 1\n2 3 1", "line 1: expected the numbers of vertices and edges"),
        ("9999999 0", "from 1 to 2,000"),
        (CLEAN[:-6], "expected 3 lines after the first, as the first says, got 2"),
        (CLEAN + "2 1 1.5", "line 5: expected each pair once, got 2 1 again after line 2"),
        (CLEAN.replace("4 1 1", "0 1 1"), "line 4: expected vertices from 1 to 4, got 0 and 1"),
        (CLEAN.replace("1.5", "1,5"), "line 2: .* decimal point"),
        (CLEAN.replace("1.5", "nan"), "line 2: expected a weight"),
    ],
)
def test_bad_files_are_refused(file, text, message):
    with pytest.raises(InputError, match=f"graph.0: .*{message}"):
        read_graph(file(text))


def test_matrices_of_any_kind_give_one_answer():
    for given in (MATRIX, MATRIX.tolist(), np.triu(MATRIX), np.tril(MATRIX), scipy.sparse.coo_array(MATRIX)):
        result = solve_maxcut(given)
        assert (result.cut, result.bound, result.sides.tolist()) == (2.5, 2.5, [0, 1, 1, 1])


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ([[0, 1], [2, 0]], {}, r"symmetric or a triangular matrix, got 1.0 at \[0, 1\]"),
        ([[0, 1], [2]], {}, "rows of different lengths"),
        (np.ones((2, 3)), {}, r"shape \(2, 3\)"),
        (scipy.sparse.eye(10**6), {}, "1 to 2,000 rows"),
        ([[0, np.inf], [0, 0]], {}, r"weights\[0, 1\]"),
        (1j * MATRIX, {}, "real numbers"),
        (MATRIX, {"time_limit": -1}, "time_limit"),
        (MATRIX, {"gate": "svm"}, "gate: expected one of learned, rule, always"),
        (MATRIX, {"gate": __file__}, "expected an opfnet max-cut gate"),
    ],
)
def test_bad_arguments_are_refused(weights, options, message):
    with pytest.raises(InputError, match=message):
        solve_maxcut(weights, **options)


def test_a_trained_gate_survives_its_file(tmp_path):
    gate = train_gate([random_graph(85, seed=seed) for seed in (1, 2)], nodes=60)
    gate.save(tmp_path / "gate.json")
    graph = random_graph(60, seed=4)
    fresh, loaded = solve_maxcut(graph, gate=gate), solve_maxcut(graph, gate=tmp_path / "gate.json")
    assert (fresh.bound, fresh.sdp_rounds) == (loaded.bound, loaded.sdp_rounds)
    assert fresh.bound == solve_maxcut(graph, gate="always").cut
    with pytest.raises(InputError, match="give more or larger graphs"):
        train_gate([MATRIX])


def test_a_gate_of_version_1_opens():
    gate = load_gate(FROZEN)
    assert gate.start(Features(-1.0, 1.0, 6, 1, 3.0, 0.5)) and not gate.start(Features(1.0, 1.5, 1, 1, 0.0, 0.5))
    assert gate.go_on(Progress(0.0, 0.1, 0.0, 2, 60)) and not gate.go_on(Progress(1.0, 0.01, 1.0, 3, 60))


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": "99"}, "upgrade opfnet"), ({"during": {}}, "damaged")]
)
def test_other_gate_files_are_refused(file, change, message):
    with pytest.raises(InputError, match=message):
        load_gate(file(json.dumps(json.loads(FROZEN.read_text()) | change)))


def test_the_command(file):
    done = run(file(CLEAN), "--json")
    assert done.exit_code == 0
    assert json.loads(done.stdout).items() >= {"cut": 2.5, "bound": 2.5, "sides": [0, 1, 1, 1]}.items()
    assert run(file("2 3\n1 1 -3\n2 2 -2\n1 2 2"), "--qubo").stdout.startswith("optimal: value -3, bound -3")
    assert json.loads(run(file(CLEAN), "--qubo", "--maximise", "--json").stdout)["value"] == 5
    assert solve_qubo(file(CLEAN)).value == -4
    edges = np.argwhere(np.triu(random_graph(70))) + 1
    stopped = run(file(f"70 {len(edges)}\n" + "\n".join(f"{i} {j}" for i, j in edges)), "--time-limit", 0)
    assert stopped.exit_code == 1 and stopped.stdout.startswith("time limit: cut")
    assert isinstance(run(file(CLEAN), "--maximise").exception, InputError)
