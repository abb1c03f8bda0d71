"""Each kind of source shows its own names and areas, in results and in saved tables."""

import json
from pathlib import Path

import pandapower as pp
import pandas as pd
import pytest

import opfnet

CASES = Path(__file__).parents[2] / "cases"
NAMES = ["München", "Süd 2", "Œuvre, Est"]
AREAS = [7, 7, 8]


def matpower_text():
    names = "; ".join(f"'{name}'" for name in NAMES)
    added = f"mpc.bus_name = {{{names}}};\nmpc.bus(:, 7) = {AREAS}';\nmpc.gen_name = {{'Isar'; 'Lech'}};\n"
    return (CASES / "three_bus.m").read_text() + added


def psse_text():
    buses = "".join(f"{k + 1},'{NAMES[k]:12}',230,{1 if k else 3},{AREAS[k]}\n" for k in range(3))
    loads, unit = "2,'1',1,7,1,60,20\n3,'1',1,8,1,40,10\n", "1,'1',0,0,300,-300,1.0\n"
    lines, areas = "1,2,'1',0.01,0.1\n1,3,'1',0.01,0.1\n", "7,0,0,10,'Bayern'\n8,0,0,10,'Elsaß'\n"
    return "0,100,33\n\n\n" + "0\n".join([buses, loads, "", unit, lines, "", areas]) + "0\nQ\n"


def powermodels_text():
    document = json.loads((CASES / "failing/powermodels_switch_off/case.json").read_text())
    for key, name in zip("123", NAMES, strict=True):
        document["bus"][key]["name"] = name
    return json.dumps(document, ensure_ascii=False)


def pandapower_net():
    net = pp.create_empty_network()
    pp.create_buses(net, 3, 20.0, name=NAMES, area=AREAS, min_vm_pu=0.9, max_vm_pu=1.1)
    pp.create_ext_grid(net, 0, name="Netz")
    pp.create_lines(net, [0, 0], [1, 2], 2.0, "NA2XS2Y 1x95 RM/25 12/20 kV", name=["Kabel A", "Kabel B"])
    pp.create_loads(net, [1, 2], 1.0)
    return net


TEXTS = {".m": matpower_text, ".raw": psse_text, ".json": powermodels_text}


def saved(folder, suffix, encoding):
    path = folder / f"grid{suffix}"
    path.write_text(TEXTS[suffix](), encoding)
    return path


@pytest.mark.parametrize(
    ("kind", "others"),
    [
        (".m", {"generators.name": ["Isar", "Lech"]}),
        (".raw", {"buses.area_name": ["Bayern", "Bayern", "Elsaß"]}),
        ("net", {"generators.name": ["Netz"], "branches.name": ["Kabel A", "Kabel B"]}),
    ],
)
def test_names_and_areas_reach_results_and_saved_tables(tmp_path, kind, others):
    case = opfnet.load_case(pandapower_net() if kind == "net" else saved(tmp_path, kind, "utf-8"), objective="losses")
    result = opfnet.solve(case, opfnet.Scenarios(pd=pd.DataFrame({"Süd 2": [2.5]})))
    assert result.status.tolist() == ["optimal"] and result.buses.set_index("name").loc["Süd 2", "pd"] == 2.5
    result.to_csv(tmp_path / "csv")
    result.to_parquet(tmp_path / "parquet")
    for place, expected in ({"buses.name": NAMES, "buses.area": AREAS} | others).items():
        table, column = place.split(".")
        frames = [getattr(result, table), pd.read_csv(tmp_path / f"csv/{table}.csv")]
        frames += [opfnet.read_results(tmp_path / format).read(table) for format in ("csv", "parquet")]
        assert [frame[column].tolist() for frame in frames] == [expected] * 4, place


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize(
    ("encoding", "stated"), [("utf-8-sig", None), ("utf-8-sig", "utf-8"), ("cp1252", "cp1252"), ("utf-16", "utf-16")]
)
def test_names_are_read_in_the_stated_encoding(tmp_path, suffix, encoding, stated):
    assert opfnet.load_case(saved(tmp_path, suffix, encoding), encoding=stated).buses.name[:3].tolist() == NAMES


@pytest.mark.parametrize("suffix", TEXTS)
def test_bytes_that_are_not_utf_8_stay_visible_and_change_nothing_else(tmp_path, suffix):
    case = opfnet.load_case(saved(tmp_path, suffix, "cp1252"))
    assert case.buses.name[:3].tolist() == ["M<0xFC>nchen", "S<0xFC>d 2", "<0x8C>uvre, Est"]
    assert case.difference(opfnet.load_case(saved(tmp_path, suffix, "utf-8"))) is None


def test_the_encoding_holds_for_the_users_other_files_and_not_for_installed_ones(tmp_path):
    saved(tmp_path, ".m", "utf-16")
    for base, first_name in (("grid", "München"), ("pglib_opf_case5_pjm", "")):
        (tmp_path / "derived.m").write_text(f"function mpc = derived\nmpc = loadcase('{base}');\n", "utf-16")
        assert opfnet.load_case(tmp_path / "derived.m", encoding="utf-16").buses.name[0] == first_name


@pytest.mark.parametrize("encoding", ["cp9999", "utf-16", "hex", "", 1252])
def test_an_encoding_that_cannot_hold_is_refused(tmp_path, encoding):
    with pytest.raises(opfnet.InputError, match=r"grid\.raw: encoding: expected"):
        opfnet.load_case(saved(tmp_path, ".raw", "utf-8"), encoding=encoding)


def test_an_encoding_without_a_file_is_refused():
    with pytest.raises(opfnet.InputError, match="encoding: expected it with the path of a file"):
        opfnet.load_case("case5_pjm", encoding="cp1252")
