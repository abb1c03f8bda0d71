import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.io.tables import files

CASE = opfnet.load_case("case14_ieee")
HOURS = pd.to_datetime(["2030-01-13 00:00", "2030-01-13 01:00"])
LOADS = pd.DataFrame({2: [20.5, 1022.25], 9: [30.0, -1.5]}, index=HOURS.rename("time"))
LONG = LOADS.rename_axis(columns="bus").stack().rename("pd").reset_index()


@pytest.fixture
def read(tmp_path):
    def read_text(text, case=CASE):
        (tmp_path / "loads.csv").write_text(text, newline="")
        return opfnet.read_scenarios(tmp_path / "loads.csv", case)

    return read_text


def assert_is_loads(scenarios, index=HOURS):
    expected = np.tile(CASE.pd, (2, 1))
    expected[:, [1, 8]] = LOADS
    assert list(scenarios.given()) == ["pd"]
    np.testing.assert_allclose(scenarios.pd, expected)
    assert list(scenarios.index) == list(index)


@pytest.mark.parametrize(
    "text",
    [
        "time,2,9\n2030-01-13 00:00,20.5,30\n2030-01-13 01:00,1022.25,-1.5\n",
        "\ufeff9;Timestamp;2\r\n30;13.01.2030 00:00;20,5\r\n-1,5;13.01.2030 01:00;1.022,25\r\n",
        "Loads, in MW;;\nExported;2030-02-01;\n\n;Bus 2;BUS_09\n"
        "2030-01-13T00:00;20.5;30\n;;\n2030-01-13T01:00;1022.25;-1.5",
        'Date,Time,P2 (MW),9 kW,\n1/13/2030,00:00, 20.5 ,3e4,\n1/13/2030,01:00,"1,022.25",−1500,\n',
        "sep=\t\nZeit\t2.0\tpd_9\n13/01/2030 00:00\t20,5\t30\n13/01/2030 01:00\t1 022,25\t-1,5\n",
        "note,time,2.0e+00,9.0e+00\n,2030-01-13 00:00,20.5,30\nchecked,2030-01-13 01:00,1022.25,-1.5\n",
        ",time,2,9\n0,2030-01-13 00:00,20.5,30\n1,2030-01-13 01:00,1022.25,-1.5\n",
        "MW,Bus,time\n-1.5,9,2030-01-13 01:00\n20.5,2,2030-01-13 00:00\n"
        "30,9,2030-01-13 00:00\n1022.25,2,2030-01-13 01:00",
    ],
)
def test_spellings_of_one_table(read, text):
    assert_is_loads(read(text))


def test_the_simplest_table(read):
    assert_is_loads(read("2,9\n20.5,30\n1022.25,-1.5\n"), [0, 1])
    assert read("Winter\n2\n3\n4\n").pd[:, 1].tolist() == [3, 4]


@pytest.mark.parametrize("frame", [LOADS.rename(columns=str), LONG], ids=["wide", "long"])
def test_parquet_and_xlsx(frame, tmp_path):
    frame.to_parquet(tmp_path / "loads.parquet")
    frame.to_excel(tmp_path / "loads.xlsx", startrow=2, startcol=1)
    for name in ("loads.parquet", "loads.xlsx"):
        assert_is_loads(opfnet.read_scenarios(tmp_path / name, CASE))


def test_worksheets_are_named_for_their_quantity(tmp_path):
    with pd.ExcelWriter(tmp_path / "year.xlsx") as book:
        pd.DataFrame({"Notes": ["from the meter archive"]}).to_excel(book, sheet_name="About", index=False)
        for name, frame in {"Sheet1": LOADS, "Q (MVAr)": LOADS / 2, "Pmax": LOADS[[2]]}.items():
            frame.to_excel(book, sheet_name=name)
    scenarios = opfnet.read_scenarios(tmp_path / "year.xlsx", CASE)
    assert (scenarios.pd[0, 1], scenarios.qd[0, 1], scenarios.pg_max[0, 1]) == (20.5, 10.25, 20.5)


def test_other_quantities_and_what_is_left_out(read):
    scenarios = read("hour,3,4,Q 4,pg_max 2,branch_on 7,cost_linear gen 1\n5,47.1,1,2,inf,no,9\n2,0,1,2,30,1,8\n")
    assert list(scenarios.index) == [5, 2]
    assert scenarios.qd[0, [1, 2, 3]].tolist() == pytest.approx([CASE.qd[1], CASE.qd[2] / 2, 2])
    assert scenarios.pg_max[:, :2].tolist() == [[340, np.inf], [340, 30]]
    assert np.argwhere(~scenarios.branch_on).tolist() == [[0, 6]]
    assert scenarios.cost_linear[:, 0].tolist() == [9, 8]
    named = CASE.replace(generators=CASE.generators.replace(id=["ext_grid 0", "gen 0", "sgen 0", "sgen 1", "load 0"]))
    assert read("generator,pg_max\nsgen 1,7\ngen 0,8\n", named).pg_max.tolist() == [[340, 8, 0, 7, 0]]
    assert read("pg_max gen 0,pg_max load 0\n7,8\n", named).pg_max.tolist() == [[340, 7, 0, 0, 8]]
    with pytest.raises(opfnet.InputError, match="may mean a load's index"):
        read("load 2,load 3\n7,8\n", named)


def test_dates_with_two_readings_stay_text_and_offsets_are_honoured(read):
    assert list(read("date,2\n01/02/2030,1\n01/03/2030,2\n").index) == ["01/02/2030", "01/03/2030"]
    index = read("time,2\n2030-10-27T02:00+02:00,1\n2030-10-27T02:00+01:00,2\n").index
    assert index[1] - index[0] == pd.Timedelta(hours=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2,99\n1,2\n", "column 2: expected a bus of case14_ieee .*got '99'"),
        ("time,98,99\n1,2,3\n2,3,4\n", "got '98'"),
        ("a,b\n1,2\n2,3\n", "got 'b'"),
        ("21.7,94.2\n1,2\n3,4\n", "got '21.7'"),
        ("2,3,total\n1,2,3\n", "got 'total'"),
        ("2,3,bus 2\n1,2,3\n", "pd of bus 2, got duplicates in columns 1 and 3"),
        ("2,3\n\n1,2\n,2\n", "row 4, column '2': expected a number, got an empty cell"),
        ("2,3\n1,2\n1\n", "row 3, column '3': expected a number, got an empty cell"),
        ("2,3\n1,n/a\n", "row 2, column '3': expected a number, got 'n/a'"),
        ("2,3\n1,NaN\n", "row 2, column '3'"),
        ("2,3\n1,inf\n", "expected a finite number"),
        ("hour,,3\n1,2,3\n", "expected a header"),
        (",3\n1.5,2\n", "expected a header"),
        ("two,3\n1.5,2\n", "got 'two'"),
        ("2,,3\n1,2,3\n", "expected a header"),
        ("2,3\n21,7,94,2\n", "row 2: expected 2 cells .*decimal commas"),
        ("2\n3,5\n4\n", "row 2: expected 1 cells .*decimal commas"),
        ("2;3\n1.234;987\n", "row 2, column '2': .*two ways"),
        ("2;3;4\n1,5;2,5;3.5\n", "column '4': .*decimal mark"),
        ("hour,2\n1,5\n1,6\n", r"row 3: expected each scenario once, got a duplicate of row 2 \(1\)"),
        ("hour,2\n1,5\n,6\n", "row 3, column 'hour'.*empty cell"),
        ("hour,2\n1,5\nTotal,5\n", "row of totals"),
        ("hour,bus,pd\n1,2,5\n1,77,6\n", "row 3, column 'bus': expected a bus .*'77'"),
        ("hour,bus,pd\n1,2,5\n1,2,6\n", "duplicate of row 2"),
        ("hour,bus,pd\n1,2,5\n1,3,6\n2,2,5\n", "a row for bus 3 in every scenario, got none in scenario 2"),
        ("hour,bus,pg_max\n1,2,5\n", "one of pd, qd, vm_min, vm_max, got 'pg_max'"),
        ("branch_on 1\n2\n", "1 for on or 0 for off"),
        ("2,3\n", "got none"),
        ("\n,,\n", "only empty rows"),
        ("", "empty"),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(opfnet.InputError, match=f"loads.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize("name", ["loads.xlsx", "loads.parquet", "loads.pkl"])
def test_damaged_and_missing_files(tmp_path, name):
    with pytest.raises(opfnet.InputError, match="No such file"):
        opfnet.read_scenarios(tmp_path / name, CASE)
    (tmp_path / name).write_text("2,3\n1,2\n")
    with pytest.raises(opfnet.InputError, match=f"{name}: expected"):
        opfnet.read_scenarios(tmp_path / name, CASE)


def test_size_limit(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_CELLS", 5)
    with pytest.raises(opfnet.InputError, match="at most 5 cells"):
        read("2,3\n" + "1,2\n" * 3)


def test_generated_tables_read_back(read):
    rng = np.random.default_rng(0)
    for _ in range(60):
        buses, n = rng.permutation(CASE.buses.id)[: rng.integers(1, 15)], rng.integers(1, 6)
        wide = pd.DataFrame(rng.normal(0, 500, (n, len(buses))).round(rng.integers(6)), columns=buses)
        frame = wide.rename_axis(index="hour", columns="bus")
        frame = (
            frame.stack().rename("P").sample(frac=1, random_state=rng) if rng.random() < 0.5 else frame
        ).reset_index()
        separator, decimal = rng.choice([",.", ";,", "\t."])
        text = frame.sample(frac=1, axis=1, random_state=rng).to_csv(index=False, sep=separator, decimal=decimal)
        text = rng.choice(["", "Loads of 2030\n", "Loads; by bus, in MW\n\n"]) + text.replace("\n", "\n\n", 2)
        np.testing.assert_array_equal(read(text).pd[:, buses - 1], wide, err_msg=text)


def test_mangled_tables_load_or_get_one_line(read):
    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        text = rng.choice([LOADS.to_csv(), LONG.to_csv(sep=";", decimal=",")])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice([*',;"\n.-e9 :\0²', "", "bus", "1e999"]) + text[at + rng.randrange(6) :]
        try:
            outcomes.add(type(read(text)))
        except opfnet.InputError as error:
            assert "\n" not in str(error)
            outcomes.add(type(error))
    assert outcomes == {opfnet.Scenarios, opfnet.InputError}


@pytest.mark.parametrize(("format", "read_back"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_the_example_day_goes_from_table_to_results(tmp_path, format, read_back):
    day = opfnet.read_scenarios(Path(__file__).parents[2] / "cases" / "case14_loads.csv", CASE)
    solution = opfnet.solve(CASE, day)
    tables = {path.stem: read_back(path) for path in getattr(solution, f"to_{format}")(tmp_path / "out")}
    assert list(tables) == ["summary", "buses", "generators", "branches", "binding"]
    assert tables["summary"].status.tolist() == ["optimal"] * 24
    assert pd.to_datetime(tables["summary"].scenario).tolist() == list(day.index)
    np.testing.assert_allclose(tables["buses"].pivot(index="scenario", columns="bus", values="vm"), solution.vm)
    np.testing.assert_allclose(tables["generators"].pg, solution.pg.ravel())


def test_results_of_one_case_with_a_dc_line(tmp_path):
    solution = opfnet.solve(opfnet.load_case(Path(__file__).parents[2] / "cases" / "oddities" / "dc_line.m"))
    solution.to_csv(tmp_path)
    assert pd.read_csv(tmp_path / "buses.csv").columns[0] == "bus"
    assert pd.read_csv(tmp_path / "dc_lines.csv").dc_line_p[0] == pytest.approx(solution.dc_line_p[0])
    with pytest.raises(opfnet.InputError, match="cannot write"):
        solution.to_csv(tmp_path / "buses.csv")


def test_labels_stay_text_in_csv(tmp_path):
    labels = ["=1+1", 'a,"b"\nc', "-5"]
    opfnet.solve(CASE, opfnet.Scenarios(pd=np.tile(CASE.pd, (3, 1)), index=labels)).to_csv(tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv").scenario.tolist() == ["'=1+1", *labels[1:]]
