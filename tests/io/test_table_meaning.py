"""A table's numbers mean what its sheet, titles and units say, or it is refused."""

import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.discrete.commitment.demand import read_demand
from opfnet.io.tables.equipment import read_caps, read_shunts
from opfnet.studies.profiles import combine, step_hours

CASE = opfnet.load_case("case14_ieee")
HOURS = pd.date_range("2030-01-13", periods=3, freq="h", name="time")
LOADS = pd.DataFrame({2: [20.5, 22.25, 18.0], 9: [30.0, 1.5, 7.0]}, HOURS)


@pytest.fixture
def write(tmp_path):
    def write_text(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return write_text


@pytest.fixture
def read(write):
    return lambda text, case=CASE, **stated: opfnet.read_scenarios(write(text), case, **stated)


@pytest.fixture
def book(tmp_path):
    def write_book(sheets):
        with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name)
        return tmp_path / "book.xlsx"

    return write_book


def test_no_answer_depends_on_the_unit_or_on_where_it_stands(write, book):
    rng = np.random.default_rng(0)
    units = {"W": 1e6, "kW": 1e3, "KW": 1e3, "kilowatts": 1e3, "MW": 1, "GW": 1e-3, "kWh": 250, "MWh": 0.25}
    units |= {"kVAr": 1e3, "Mvar": 1}
    times = pd.date_range("2030-01-13", periods=5, freq="15min", name="time")
    for unit, factor in units.items():
        expected = pd.DataFrame(rng.uniform(1, 90, (5, 2)), times, pd.Index([2, 9], name="bus"))
        wide, options = factor * expected, dict(zip(("sep", "decimal"), rng.choice([",.", ";,", "\t,"]), strict=True))
        long, sep = wide.stack().rename("load").reset_index(), options["sep"]
        header, body = wide.to_csv(**options).split("\n", 1)
        texts = [
            wide.rename(columns=lambda bus, unit=unit: f"{bus} [{unit}]").to_csv(**options),
            f"Loads of 2030 in {unit}\n{header}\n{body}",
            f"Unit{sep}{unit}\n\n{header}\n{body}",
            f"# unit: {unit}\n{header}\n{body}",
            f"{header}\n{sep}{unit}{sep}({unit})\n{body}",
            f"{sep}{unit}{sep}{unit}\n{header}\n{body}",
            wide.assign(units=unit).to_csv(**options),
            long.assign(unit=unit).to_csv(index=False, **options),
        ]
        found = [opfnet.read_scenarios(write(text), CASE) for text in texts]
        found.append(opfnet.read_scenarios(write(f"{header}\n{body}"), CASE, unit=unit, **options))
        found.append(opfnet.read_scenarios(book({f"Load ({unit})": wide}), CASE))
        if "v" not in unit.lower():
            found.append(combine(CASE, wide, None, None, None, unit=unit)[0])
        for scenarios in found:
            values = scenarios.qd if "v" in unit.lower() else scenarios.pd
            np.testing.assert_allclose(values[:, [1, 8]], expected, err_msg=unit)


def test_units_may_differ_between_rows_and_between_columns(read):
    assert read("bus,pd,units\n2,500,kW\n3,7,MW\n").pd[0, 1:3].tolist() == [0.5, 7]
    for text in (
        "Loads in kW\nbus,P,Q\n2,500,250\n",
        "bus,P,Q\n,kW,kvar\n2,500,250\n",
        "in kW\n2,Q 2 (MVAr)\n500,0.25\n",
    ):
        assert (read(text).pd[0, 1], read(text).qd[0, 1]) == (0.5, 0.25)
    assert read("Region W, 110 kV, peak 250 MW, +10%\ntime,2\n1,5\n").pd[0, 1] == 5
    for text in ("Fall,2,Notiz\n7,5,neu\n", "Fall,2,Notiz,Quelle,Autor\n7,5,neu,EDM,Netzplanung\n"):
        assert read(text).pd[:, 1].tolist() == [5]
    assert read("time,pg_max 1 (%)\n1,50\n").pg_max[0, 0] == 170


def test_revised_demand_takes_its_unit_and_its_order_from_the_table(write):
    day = SimpleNamespace(periods=3, demand=[0, 0, 0])
    for text in (
        "Forecast in GW\ntime,demand\n02/01/2030 00:00,3\n01/01/2030 23:00,2\n01/01/2030 22:00,1\n",
        "time,demand\n,kW\n23:00,1e6\n00:00,2e6\n01:00,3e6\n",
        "period,demand,unit\n1,1,GW\n2,2000,MW\n3,3,GW\n",
    ):
        assert read_demand(write(text), day) == pytest.approx([1000, 2000, 3000])
    with pytest.raises(opfnet.InputError, match="row of totals"):
        read_demand(write("period,demand\n1,1\n2,3\nMittel,2\n"), day)


def test_equipment_takes_its_unit_from_the_same_places(write):
    for text in ("Caps in kW\nbus,cap\n4,150\n", "bus,cap,unit\n4,150,kW\n", "bus,cap\n,W\n4,150000\n"):
        assert read_caps(write(text), CASE)[1] == pytest.approx([0.15])
    assert read_shunts(write("Banks (kvar)\nbus,size,steps\n4,2500,2\n"), CASE).mvar.tolist() == [2.5]
    with pytest.raises(opfnet.InputError, match="two ways"):
        read_caps(write("bus\tcap kW\n4\t1.500\n"), CASE)


@pytest.mark.parametrize(
    ("text", "stated", "message"),
    [
        ("time\t2 kW\t3 kW\n1\t21.700\t94.200\n", {}, "row 2, column '2 kW': .*two ways.*decimal="),
        ("Loads in kW\ntime;2;3\n1;21.700;94.200\n", {}, "two ways"),
        ("2\n1.200\n950\n", {}, "two ways"),
        ("2;3\n21,7;94,2\n", {"decimal": "."}, "stated decimal mark"),
        ("2,3\n21.7,94.2\n", {"decimal": ","}, "stated decimal mark"),
        ("2;3\n21;94\n", {"sep": ","}, "sep: .*which is ';'"),
        ("2 (MW),3\n21,94\n", {"unit": "kW"}, "stated unit kW, got MW in its heading"),
        ("Loads in kW\n2,3\n21,94\n", {"unit": "MW"}, "stated unit MW, got kW in the title"),
        ("branch_on 1\n1\n", {"unit": "kW"}, "values in kW"),
        ("scenario,2\nMärz,1\n", {"encoding": "cp1252"}, "which is UTF-8"),
        ("2\n1\n", {"encoding": "klingon"}, "encoding: expected a name"),
        ("2\n1\n", {"unit": "hp"}, "unit: expected W, kW"),
        ("2\n1\n", {"decimal": ";"}, "decimal: expected"),
        ("time,2 (MW)\n,kW\n1,5\n", {}, "one unit"),
        ("time,2,3\n,kW,A\n1,5,6\n", {}, "a unit of power, got 'A'"),
        ("bus,pd,units\n2,5,kW\n3,5,A\n", {}, "row 3, column 'units': expected a unit"),
        ("bus,load,units\n2,5,kW\n3,5,kvar\n", {}, "same quantity as kW"),
        ("Loads in kVA\ntime,2\n1,5\n", {}, "active power.*kVA"),
        ("Loads in p.u.\ntime,2\n1,0.5\n", {}, "active power.*p.u."),
        ("time,pg_max 1 (p.u.)\n1,0.5\n", {}, "base power or of pg_max"),
        ("Loads in kWh\nscenario,2\na,5\nb,6\n", {}, "energy"),
        ("Loads in 1000 kW\ntime,2\n1,5\n", {}, "expected its unit.*unit="),
        ("Prices in ct/kWh\ntime,cost_linear 1\n1,5\n", {}, r"expected \$/MWh"),
        ("Wind generation\ntime,2\n1,5\n", {}, "title speaks of generation"),
        ("Load factors\ntime,2\n1,0.5\n", {}, "title speaks of factors"),
        (",P,Q\ntime,2,3\n1,5,6\n", {}, "title speaks of pd and qd"),
    ],
)
def test_doubts_and_contradictions_are_refused(read, text, stated, message):
    with pytest.raises(opfnet.InputError, match=message):
        read(text, **stated)


def test_a_stated_mark_settles_thousands(read):
    text = "time\t2 kW\t3 kW\n1\t21.700\t94.200\n"
    assert read(text, decimal=",").pd[0, 1:3] == pytest.approx([21.7, 94.2])
    assert read(text, decimal=".", sep="tab").pd[0, 1:3] == pytest.approx([0.0217, 0.0942])
    assert read(text.replace("k", "M")).pd[0, 1:3].tolist() == [21.7, 94.2]  # 94,200 MW would be 200 times this grid
    assert read("2 3\n1.5  2\n", sep=" ").pd[0, 1:3].tolist() == [1.5, 2]


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1)])
def test_other_encodings_are_stated_and_never_garbled(write, encoding, line):
    path = write("scenario;2\r\nMai;1,5\r\nMärz;2,5\r\n", encoding)
    with pytest.raises(opfnet.InputError, match=f"line {line}: .*encoding="):
        opfnet.read_scenarios(path, CASE)
    assert list(opfnet.read_scenarios(path, CASE, encoding=encoding).index) == ["Mai", "März"]


def test_a_sheet_holds_what_its_name_says(book):
    scenarios = opfnet.read_scenarios(book({"Load 2030": LOADS, "Reactive load": LOADS / 2}), CASE)
    assert (scenarios.pd[0, 1], scenarios.qd[0, 1]) == (20.5, 10.25)
    assert list(opfnet.read_scenarios(book({"Q1": LOADS}), CASE).given()) == ["pd"]
    wind = LOADS[[2]]
    assert combine(CASE, None, book({"Wind": wind, "Solar": 2 * wind.set_axis([1], axis=1)}), None, None)[0].pg_max[
        0, :2
    ].tolist() == [41, 20.5]
    notes = pd.DataFrame({"About": ["All values are in kW"]}, ["note"])
    for sheets, message in [
        ({"Load": LOADS[[9]], "Wind": wind}, "sheet 'Wind': .*generation"),
        ({"Wind": wind.add_prefix("P ")}, "sheet 'Wind': .*generation"),
        ({"Wind": wind}, "sheet 'Wind': .*generation"),
        ({"Load": LOADS[[9]], "Erzeugung": wind}, "sheet 'Erzeugung': .*one of several"),
        ({"Load": LOADS, "Notes": notes}, "kW in the note"),
    ]:
        with pytest.raises(opfnet.InputError, match=message):
            opfnet.read_scenarios(book(sheets), CASE)


@pytest.mark.parametrize(
    ("labels", "heading", "word", "statistic"),
    [
        (HOURS, "time", "Average", "mean"),
        (HOURS.strftime("%d.%m.%Y %H:%M"), "Zeit", "Écart-type", "std"),
        ([1, 2, 3], "hour", "Summe", "sum"),
        ([1, 2, 3], "Uur", "Gemiddelde", "mean"),
        ([1, 2, 3], "scenario", "Max", "max"),
        (["s1", "s2", "s3"], "scenario", "Keskiarvo", "mean"),
        (["winter", "spring", "summer"], "scenario", "Mittelwert", "mean"),
        (["winter", "spring", "summer"], "scenario", "Yhteensä", "sum"),
    ],
)
def test_rows_that_sum_up_others_are_not_solved(read, labels, heading, word, statistic):
    frame = LOADS.set_axis(pd.Index(labels, object, name=heading))
    frame.loc[word] = frame.agg(statistic).round(2)
    for text in (frame.to_csv(), frame.rename_axis(columns="bus").stack().rename("pd").to_csv()):
        with pytest.raises(opfnet.InputError, match=f"row of totals.*{word}"):
            read(text)
    with pytest.raises(opfnet.InputError, match=f"{word}.*row of totals"):
        combine(CASE, frame, None, None, None)


@pytest.mark.parametrize(
    "labels",
    [["-10%", "NA", "007"], ["007", "008", "010"], ["1.1", "1.10", "1.2"], ["min", "mean", "max"], ["1", "2", "peak"]],
)
def test_names_are_scenarios_and_keep_their_spelling(read, labels):
    frame = LOADS.set_axis(pd.Index(labels, name="scenario"))
    assert list(read(frame.to_csv()).index) == labels


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_demand_and_labels_survive_a_round_trip_through_results(tmp_path, format):
    rng = np.random.default_rng(1)
    names = ["-10%", "+5 MW", "=a", "@b", "NA", "nan", "007", "März", 'a,"b"', "1e3", "None"]
    for index in (pd.Index(rng.permutation(names)), HOURS, pd.Index([3, 10, 200])):
        demand = CASE.pd * rng.uniform(0.8, 1, (len(index), CASE.n_bus))
        opfnet.write_results(opfnet.solve(CASE, opfnet.Scenarios(pd=demand, index=index)), tmp_path / format, format)
        path, columns = tmp_path / format / f"buses.{format}", ["scenario", "bus", "pd"]
        if format == "csv":
            pd.read_csv(path, dtype=str, keep_default_na=False)[columns].to_csv(tmp_path / "back.csv", index=False)
        else:
            pd.read_parquet(path)[columns].to_parquet(tmp_path / "back.parquet")
        back = opfnet.read_scenarios(tmp_path / f"back.{format}", CASE)
        assert list(back.index) == list(index)
        np.testing.assert_allclose(back.pd, demand)


def test_elements_are_found_by_name(read, write):
    buses = ["Abel", "Adams", "Q Street", "Bus 9", "Twin", "Twin", "Süd W", *[""] * 7]
    case = CASE.replace(
        buses=CASE.buses.replace(name=buses),
        generators=CASE.generators.replace(name=["101_CT_1", "101_CT_2", "309_WIND_1", "", ""]),
        branches=CASE.branches.replace(name=["A-1", *[""] * 19]),
    )
    scenarios = read("ABEL,Adams (kW),Q Street,Q Abel,Süd W,pg_max 101_CT_2,branch_on A-1\n1,2000,3,4,5,6,0\n", case)
    assert scenarios.pd[0, [0, 1, 2, 6]].tolist() == [1, 2, 3, 5] and scenarios.qd[0, 0] == 4
    assert scenarios.pg_max[0, 1] == 6 and not scenarios.branch_on[0, 0]
    assert read("Bus name,load\nadams,7\n3,8\n", case).pd[0, 1:3].tolist() == [7, 8]
    assert combine(case, None, write("time,101_CT_2\n1,50\n"), None, None)[0].pg_max[0, 1] == 50
    assert read_caps({"Adams": 2}, case)[0].tolist() == [1]
    for text, message in [
        ("time,Twin\n1,2\n", "use the ids 5, 6"),
        ("time,Bus 9\n1,2\n", "name of bus 4 and may also mean bus 9"),
        ("Abell,Adams\n7,2\n9,3\n4,1\n", "got 'Abell'"),
        ("time,Abel,Adams\n1,n/a,2\n", "column 'Abel': expected a number"),
    ]:
        with pytest.raises(opfnet.InputError, match=message):
            read(text, case)


def test_numbers_that_are_names_are_not_mixed_with_ids(read):
    case = CASE.replace(buses=CASE.buses.replace(id=np.arange(14), name=CASE.buses.id.astype(str)))
    assert read("2,13\n7,8\n", case).pd[0, [2, 13]].tolist() == [7, 8]
    with pytest.raises(opfnet.InputError, match="got 14, which is the name of bus 13"):
        read("2,14\n7,8\n", case)


def test_a_table_closes_only_the_branches_that_it_names(read):
    case = CASE.edit("branches", [7, 8], in_service=False)
    flows = opfnet.solve(case, read("hour,branch_on 7\n1,1\n2,0\n", case)).p_from[:, 6:8]
    assert (np.nan_to_num(flows) != 0).tolist() == [[True, False], [False, False]]


def test_shares_are_never_taken_for_mw(write):
    for shares in ([0.2, 0.9, 1.06], [0.2, 0.9, 0.5, 0.7, 45]):
        with pytest.raises(opfnet.InputError, match="per_unit=True or False"):
            combine(CASE, None, pd.DataFrame({1: shares}), None, None)

    def available(text, per_unit=None):
        return combine(CASE, None, write(text), per_unit, None)[0].pg_max[0, 0]

    assert available("time,1\n1,1.06\n", True) == pytest.approx(1.06 * 340)
    assert available("time,1 (p.u.)\n1,0.5\n", True) == available("Wind in %\ntime,1\n1,50\n") == 170
    assert available("time,1 (MW)\n1,0.5\n") == available("time,1\n1,0.5\n", False) == 0.5
    with pytest.raises(opfnet.InputError, match="got MW in its heading"):
        available("time,1 (MW)\n1,0.5\n", True)


def test_stated_options_are_used_or_refused(write):
    path = write("time;2\n1;21.700\n")
    scenarios = combine(CASE, path, pd.DataFrame({1: [0.5]}), True, None, unit="kW", decimal=",", sep=";")[0]
    assert (scenarios.pd[0, 1], scenarios.pg_max[0, 0]) == (21.7, 170)
    with pytest.raises(opfnet.InputError, match="sep: expected it with the path"):
        combine(CASE, LOADS, None, None, None, sep=";")


def test_availability_of_a_unit_that_is_off_does_not_vanish(root):
    folder = root / "cases/failing/timeseries_availability_of_off_unit"
    case, loads, wind = opfnet.load_case(folder / "mycase.m"), folder / "loads.csv", folder / "wind.csv"
    for arguments in (
        {"loads": loads, "availability": wind},
        {"loads": opfnet.Scenarios(pg_max=pd.DataFrame({3: [9]}))},
    ):
        with pytest.raises(opfnet.InputError, match=r'generator 3 .*case.edit\("generators", 3, in_service=True\)'):
            opfnet.time_series(case, **arguments)
    running = case.edit("generators", 3, in_service=True)
    assert opfnet.time_series(running, loads, availability=wind).totals()["available_mwh"] == 95
    switched = opfnet.Scenarios(generator_on=pd.DataFrame({3: [True, True]}))
    assert opfnet.time_series(case, switched, availability=wind).totals()["available_mwh"] == 95
    assert opfnet.time_series(case, loads, availability=pd.DataFrame({3: [0, 0]})).solved


def test_mangled_tables_give_periods_or_one_line(write):
    rng, outcomes = random.Random(0), set()
    samples = [
        "Loads in kWh\nYear,Month,Day,Hour,Minute,2\n2030,1,5,0,0,7\n2030,1,5,0,15,8\n2030,1,5,0,30,9\n",
        "Datum;Zeit;2;Q 2\n;;kW;kvar\n05.01.30;23:30;1,5;2\n05.01.30;24:00;2,5;1\n",
        "time,bus,load,unit\n1/5/2030 1:00 PM+01:00,2,7,kW\n1/5/2030 2:00 PM+01:00,2,8,MW\n",
        "date\tperiod\t2\n46023\t47\t1.25\n46023\t48\t2\n46024\t1\t3\n",
    ]
    for _ in range(150):
        text = rng.choice(samples)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice([*",;\n.-e9 :²%W/0", "", "999999", "day"]) + text[at + rng.randrange(4) :]
        try:
            hours = step_hours(None, opfnet.read_scenarios(write(text), CASE))
            outcomes.add(bool((np.isfinite(hours) & (hours > 0)).all()))
        except opfnet.InputError as error:
            outcomes.add("refused" if "\n" not in str(error) else str(error))
    assert outcomes == {True, "refused"}
