"""A case and its profiles in the layout of RTS-GMLC. The numbers are those of cases/two_areas, worked out by hand."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.studies.profiles import combine, step_hours

FOLDER = Path(__file__).parents[2] / "cases" / "two_areas"
LOAD, WIND, HYDRO = (FOLDER / f"DAY_AHEAD_{name}.csv" for name in ("regional_Load", "wind", "hydro"))


@pytest.fixture(scope="module")
def case():
    return opfnet.load_case(FOLDER)


def profile(case, loads, availability=None, during=None):
    return combine(case, loads, availability, None, None, during)[0]


def edited(tmp_path, name, old, new):
    folder = shutil.copytree(FOLDER, tmp_path / "grid")
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new))
    return folder


def test_the_tables_give_costs_times_emissions_and_storage(case):
    units, store = case.generators, case.storage
    np.testing.assert_allclose(units.cost_points[0, :3], [[100, 2600], [175, 4100], [250, 5750]])
    assert (units.start_cost[0], units.stop_cost[0], units.ramp[0], units.min_down[1]) == (4500, 100, 60, 3.5)
    assert units.emission_rate[0] == pytest.approx((1200 + 675 + 750) / 250 * 200 * 0.45359237e-3)
    assert units.name[~units.in_service].tolist() == ["102_CSP_1"]
    assert units.name[(units.pg_min == units.pg_max) & (units.pg_max > 0)].tolist() == ["103_HYDRO_1", "202_RTPV_1"]
    assert units.find("202_STORAGE_1") is None
    assert [*store.power, *store.energy, *store.energy_start, *store.efficiency] == pytest.approx([20, 80, 30, 0.9])
    assert (case.buses.x[0], case.buses.y[0], case.buses.area[3], case.buses.bs[4]) == (-114.6, 35.1, 2, 10)
    assert (case.branches.b_to[0], case.branches.tap[-1], case.branches.rating_c[3]) == (0.03, 1.01, 120)


def test_a_matpower_file_beside_them_gives_voltage_limits_and_dc_lines(case, tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "grid")
    linked = case.add("dc_lines", bus_from=101, bus_to=202, p_min=-30, p_max=30).edit("buses", 202, vm_max=1.08)
    opfnet.write_case(linked, folder / "grid.m")
    again = opfnet.load_case(folder)
    assert (again.dc_lines.bus_to.tolist(), again.dc_lines.p_max.tolist(), again.buses.vm_max[4]) == ([4], [30], 1.08)
    (folder / "dc_branch.csv").write_text("UID,From Bus,To Bus,MW Load\nDC1,102,201,45\n")
    assert opfnet.load_case(folder).dc_lines.p_min.tolist() == [-45]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("gen.csv", "201_CC_1,201", "201_CC_1,209", "gen.csv: row 3, column 'Bus ID': expected a bus"),
        ("gen.csv", "201_CT_1", "201_CC_1", "each once"),
        ("gen.csv", "6500,7000", "NA,7000", "'HR_incr_1': expected a heat rate"),
        ("gen.csv", ",20,81", ",15,81", "Pump Load MW"),
        ("gen.csv", ",20,81", ",20,0.81", "a percentage"),
        ("bus.csv", "MW Load", "Load", "one column named 'MW Load'"),
        ("storage.csv", "0.03,head", "0.03,tail", "head of 202_STORAGE_1"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, old, new, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.load_case(edited(tmp_path, name, old, new))


def test_the_folder_gives_loads_by_area_and_must_take_units(case):
    hours, load = profile(case, FOLDER), pd.read_csv(LOAD)
    np.testing.assert_allclose(hours.pd, np.c_[np.outer(load["1"], [0.3, 0.2, 0.5]), np.outer(load["2"], [0.6, 0.4])])
    assert hours.index.equals(pd.date_range("2020-07-06", periods=48, freq="h"))
    for limit in (hours.pg_min, hours.pg_max):
        np.testing.assert_array_equal(limit[:, 5], pd.read_csv(HYDRO)["103_HYDRO_1"])
    np.testing.assert_array_equal(hours.pg_max[:, 6], pd.read_csv(WIND)["102_WIND_1"])
    assert not hours.pg_min[:, 6].any()


@pytest.mark.parametrize(
    "text",
    [
        "hour,1,2\n1,100,500\n",
        "hour,2,1\n1,500,100\n",
        "hour;Area 1 (kW);load region 2\n1;100000;500\n",
        "hour,area,MW\n1,2,500\n1,1,100\n",
        "hour,zone 11,zone 12,zone 21\n1,50,50,500\n",
    ],
)
def test_spellings_of_demand_by_area(case, tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    np.testing.assert_allclose(opfnet.read_scenarios(tmp_path / "a.csv", case).pd, [[30, 20, 50, 300, 200]])


def test_a_number_that_may_be_a_bus_is_no_area(case, tmp_path):
    grid = opfnet.load_case("case5_pjm").edit("buses", area=[1, 1, 2, 2, 2])
    for name in ("loads.csv", "regional_loads.csv"):
        (tmp_path / name).write_text("hour,1,2\n1,10,20\n")
    assert opfnet.read_scenarios(tmp_path / "loads.csv", grid).pd[0, :3].tolist() == [10, 20, 300]
    with pytest.raises(opfnet.InputError, match="'area 1' or 'bus 1'"):
        opfnet.read_scenarios(tmp_path / "regional_loads.csv", grid)
    for header, message in (("1,101", "a bus"), ("area 1,area 3", "an area"), ("1,7", "a bus")):
        (tmp_path / "loads.csv").write_text(f"hour,{header}\n1,10,20\n")
        with pytest.raises(opfnet.InputError, match=f"expected {message} of"):
            opfnet.read_scenarios(tmp_path / "loads.csv", case)


def test_tables_in_any_order_and_cut_give_the_same_profile(case):
    whole, random = profile(case, LOAD, [WIND, HYDRO]), np.random.default_rng(0)
    load, wind, hydro = map(pd.read_csv, (LOAD, WIND, HYDRO))
    for _ in range(3):
        again = profile(case, [load[24:], load[:24]], [hydro.sample(frac=1, random_state=random), wind])
        assert again.index.equals(whole.index)
        for name, values in whole.given().items():
            np.testing.assert_allclose(getattr(again, name), values)
    for tables, message in (([WIND, WIND], "other columns"), ([WIND, wind.merge(hydro)], "in one table only")):
        with pytest.raises(opfnet.InputError, match=message):
            profile(case, LOAD, tables)
    with pytest.raises(opfnet.InputError, match="table 2: expected 48 rows"):
        profile(case, LOAD, [WIND, hydro[:24]])


def test_five_minute_periods(case, tmp_path):
    rows = "".join(f"2020,1,{1 + k // 288},{1 + k % 288},{100 + k},200\n" for k in range(576))
    (tmp_path / "REAL_TIME_regional_Load.csv").write_text("Year,Month,Day,Period,1,2\n" + rows)
    hours = profile(case, tmp_path / "REAL_TIME_regional_Load.csv", during="2020-01-02 00:00/2020-01-02 00:55")
    np.testing.assert_allclose(step_hours(None, hours), np.full(12, 1 / 12))
    assert hours.pd[0].sum() == pytest.approx(588)


def test_a_part_of_the_time(case):
    for during in ("2020-07-07", "2020-07-07/", ("2020-07-07", "2020-07-07 23:00"), slice(24, None)):
        assert profile(case, FOLDER, during=during).index.equals(pd.date_range("2020-07-07", periods=24, freq="h"))
    for during, message in (("2021", "rows from 2020-07-06"), ("7/6/2020", "dates as in"), ("soon", "dates as in")):
        with pytest.raises(opfnet.InputError, match=message):
            profile(case, FOLDER, during=during)
