import random
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import opfnet
from opfnet.grid.equations import admittance_matrix
from opfnet.grid.network import network_of

FAILING = Path(__file__).parents[2] / "cases" / "failing"
ORDER = (
    "bus load fixed_shunt generator branch switch transformer area dc vsc correction multi_terminal multi_section "
    "zone transfer owner facts switched_shunt gne induction substation"
)
BUSES = "1,'NORTH',220,3,7,8,1,1.02,3.0\n2,'SOUTH',110,1,7,9,1,0.98,-2.0\n3,'MILL',20"
NO_RATINGS = "0," * 9


def text(revision=33, flags="0,0", **sections):
    """A file with bare zeros between its sections. By default it has three buses and nothing else."""
    names = [name for name in ORDER.split() if revision >= 34 or name not in ("switch", "substation")]
    if revision < 31:
        names = [name for name in names[:-3] if name != "fixed_shunt"]
        names.insert(names.index("correction"), "switched_shunt")
    sections = {"bus": BUSES} | sections
    assert sections.keys() <= set(names)
    body = "".join(f"{sections[name]}\n0\n" if name in sections else "0\n" for name in names)
    return f"0,100,{revision},{flags},50\ntitle\n\n{body}Q\n"


@pytest.fixture
def load(tmp_path):
    def read(content=None, **parts):
        path = tmp_path / "grid.raw"
        path.write_bytes((content or text(**parts)).encode())
        return opfnet.load_case(path)

    return read


def failing(name):
    return opfnet.load_case(FAILING / name / "case.raw", objective="losses")


def admittances(case):
    return admittance_matrix(network_of(case), case.branches.in_service).toarray()


def assert_same(case, expected, but=()):
    ours, theirs = case.to_arrays(), expected.to_arrays()
    for key in theirs.keys() - set(but):
        np.testing.assert_array_equal(ours[key], theirs[key], key)


@pytest.mark.parametrize(
    ("name", "cost", "vm"),
    [
        ("raw_admittance_load", 58.60747, [1.0, 0.95577]),
        ("raw_idle_equipment", 61.31974, [1.0, 0.95356]),
        ("raw_impedance_correction", 81.87197, [1.0, 0.96743]),
        ("raw_late_sections_dropped", 61.12979, [1.0, 0.97782]),
        ("raw_rated_breaker", 61.31974, [1.0, 0.95356, 0.95356]),
        ("raw_revision_30_message", 61.07091, [1.1]),
        ("raw_section_comments", 61.31974, [1.0, 0.95356]),
        ("raw_solver_options", 61.31974, [1.0, 0.95356]),
        ("raw_star_leg_zero", 70.11410, [1.0, 0.98008, 0.97983]),
        ("raw_three_winding_status", 71.17191, [1.0, 0.95802, 0.90784]),
    ],
)
def test_the_optimum_is_that_of_an_independent_power_flow(name, cost, vm):
    solution = opfnet.solve(failing(name))
    assert solution.status == "optimal"
    assert solution.cost == pytest.approx(cost, abs=2e-5)
    np.testing.assert_allclose(solution.vm[: len(vm)], vm, atol=1e-5)


def test_a_current_rating_binds_where_the_same_power_rating_does_not(load):
    assert opfnet.solve(failing("raw_current_ratings")).status == "infeasible"
    in_mva = (FAILING / "raw_current_ratings" / "case.raw").read_text().replace("33, 1, 1", "33, 1, 0")
    assert opfnet.solve(opfnet.load_case(load(in_mva), objective="losses")).status == "optimal"


def test_a_negative_bus_only_marks_the_metered_end():
    case = failing("raw_metered_end")
    assert case.buses.id[case.branches.bus_to].tolist() == [2, 3]


def test_omitted_limits_have_the_defaults_of_the_format():
    units = failing("raw_omitted_limits").generators
    assert np.r_[units.pg_min, units.pg_max, units.qg_min, units.qg_max].tolist() == [-9999, 9999, -9999, 9999]


def one_grid(revision):
    """The same grid as each revision lays it out."""
    old, wide, node = revision < 31, NO_RATINGS * (revision >= 34), "0," * (revision == 35)
    shunt = {29: "2,1,1,1,0,' '", 30: "2,1,1,1,0,100,' '", 31: "2,1,1,1,0,100,' '", 35: "2,'1',1,0,1,1,1,0,0,100,' '"}
    own = ["0,0,", "1,15,", "0,0,"] if old else [""] * 3
    state = ["7,8,1.02,3,1", "7,9,.98,-2,1", "1,1,1,0,1"] if old else ["7,8,1,1.02,3", "7,9,1,.98,-2", "1,1,1,1,0"]
    starts = ["1,'NORTH',220,3,", "2,'SOUTH',110,1,", "3,'MILL',110,1,"]
    return text(
        revision,
        bus="\n".join(map("".join, zip(starts, own, state, strict=True))),
        load="2,'1',1,1,1,60,20,3,2,4,-1\n3,'1',0,1,1,9,9",
        **({} if old else {"fixed_shunt": "2,'1',1,1,15\n3,'1',0,5,5"}),
        generator=f"1,'G1',64,11,90,-80,1.02,2,{node}120,0,1,0.01,0.1,1.05,1,100,150,10",
        branch="2,3,'B',0.01,0.1,0.04," + "' '," * (revision >= 34) + f"70,80,90,{wide}0.001,0.01,0.002,-0.03,1",
        transformer=f"1,2,0,'1',1,1,1,0,0,2,'MAIN',1\n0,0.1,100\n1.05,0,0,50,0,0,{wide}1,2,{node}1.1,.9,1,1,17,0\n1,0",
        area="7,1,0,10,'COAST'",
        zone="8,'HILLS'\n0,'NOWHERE'",
        facts=f"{1 if old else repr('1')},3,0,1,0,0,1.01,40",
        switched_shunt=shunt.get(revision, "2,1,0,1,1,1,0,100,' '") + ",20," + "1," * (revision == 35) + "3,10",
    )


def test_a_case_keeps_what_the_file_holds(load):
    case = load(one_grid(33))
    buses, units, branches = case.buses, case.generators, case.branches
    assert (buses.name.tolist(), buses.area_name.tolist()) == (["NORTH", "SOUTH", "MILL"], ["COAST", "COAST", ""])
    assert (buses.zone.tolist(), buses.zone_name[0]) == ([8, 9, 1], "HILLS")
    assert (buses.vm.tolist(), buses.va.tolist()) == ([1.02, 0.98, 1], [3, -2, 0])
    demand = np.c_[buses.pd, buses.qd, buses.pd_current, buses.qd_current, buses.gs, buses.bs]
    assert demand.tolist() == [[0] * 6, [60, 20, 3, 2, 5, 34], [0] * 6]
    assert (units.name.tolist(), units.regulated_bus.tolist()) == (["1 unit G1", "1"], [1, -1])
    assert np.c_[units.pg, units.qg, units.vm, units.pg_max, units.qg_min].tolist() == [
        [64, 11, 1.02, 150, -80],
        [0, 0, 1.01, 0, -40],
    ]
    assert (units.base_mva[0], branches.name.tolist()) == (120, ["2-3 ckt B", "MAIN"])
    assert (branches.rating_from[0], branches.rating_b[0], branches.rating_c[0]) == (70, 80, 90)
    shunts = np.r_[branches.g_from[0], branches.b_from[0], branches.g_to[0], branches.b_to[0]]
    np.testing.assert_allclose(shunts, [0.001, 0.03, 0.002, -0.01])
    assert (branches.tap_min[1], branches.tap_max[1], branches.tap_step[1]) == pytest.approx((0.9, 1.1, 0.0125))
    assert np.c_[case.shunts.bus, case.shunts.mvar, case.shunts.steps, case.shunts.position].tolist() == [[1, 10, 3, 2]]
    assert not case.has_costs


@pytest.mark.parametrize("revision", [29, 30, 31, 32, 34, 35])
def test_every_revision_gives_the_same_case(load, revision):
    assert_same(load(one_grid(revision)), load(one_grid(33)))


@pytest.mark.parametrize(
    ("revision", "first_line"),
    [(29, "0, 100.0 / PSS/E-29.0"), (30, "0 100 / PSS(tm)E-30 RAW created by rawd30"), (29, "0,100"), (30, "0,100")],
)
def test_old_files_need_not_number_their_revision(load, revision, first_line):
    assert_same(load(first_line + "\n" + one_grid(revision).partition("\n")[2]), load(one_grid(33)))


@pytest.mark.parametrize("seed", range(10))
def test_spelling_changes_nothing(load, seed):
    rng, lines = random.Random(seed), one_grid(35).split("\n")
    written = ["@!IC,SBASE,REV", lines[0], "0 / a title, with 'quotes", "Q", "GENERAL, THRSHZ=0.0001", "0 / BEGIN LOAD"]
    for line in lines[3:]:
        fields = [field.replace("'", rng.choice("'\"")) for field in line.split(",")]
        written.append(rng.choice(["", "  "]) + rng.choice([",", " , ", " ", "\t"]).join(fields))
        written[-1] += rng.choice(["", " / it's 1, 2", "/END OF BUS DATA"])
        written += rng.choice([[], [""], ["@! I, 'NAME'"], ["  / a comment"]])
    assert_same(load(rng.choice(["\n", "\r\n"]).join(written) + "\x1a"), load(one_grid(35)))


def test_empty_fields_odd_names_and_buses_by_name(load):
    buses = "1,'O'NEIL, A/B',220,3\n2,'TWIN',110\n3,'TWIN',20\n4,'ABCDEFGHIJ12',110"
    case = load(bus=buses, branch="'TWIN        110.00','-twin 20',,,1.0D-1\n'ABCDEFGHIJ12110.00',1, ,0.01,0.2,,50")
    assert case.buses.name[0] == "O'NEIL, A/B"
    branches = case.branches
    assert (branches.bus_from.tolist(), branches.bus_to.tolist()) == ([1, 3], [2, 0])
    assert (branches.x.tolist(), branches.rating_from.tolist()) == ([0.1, 0.2], [np.inf, 50])


def test_a_q_closes_the_file_anywhere(load):
    assert load(f"0,100,33\n\n\n{BUSES}\n0\n2,'1',1,1,1,60,20\nQ\nnot read").pd.sum() == 60


def test_distributed_generation_counts_while_it_is_on(load):
    case = load(revision=34, load="2,'1',1,1,1,60,20,0,0,0,0,1,1,0,15,5,1\n3,'1',1,1,1,9,3,0,0,0,0,1,1,0,4,1,0")
    assert (case.pd.tolist(), case.qd.tolist()) == ([0, 45, 9], [0, 15, 3])


def test_wind_machines_take_their_limits_from_their_power_factor(load):
    record = "1,'{0}',40,7,99,-99,1,0,100,0,1,0,0,1,1,100,50,0,1,1,,,,,,,{0},{1}"
    units = load(generator="\n".join(record.format(*each) for each in enumerate([0.8, 0.8, 0.8, -0.8, 1]))).generators
    np.testing.assert_allclose([units.qg_min, units.qg_max], [[-99, -99, -30, -30, 7], [99, 99, 30, -30, 7]])
    assert units.holds_voltage.tolist() == [True, True, True, False, False]


@pytest.mark.parametrize(("cw", "cz", "cm"), list(product((1, 2, 3), (1, 2, 3), (1, 2))))
@pytest.mark.parametrize("count", [2, 3])
def test_a_transformer_is_the_same_in_every_unit(load, count, cw, cz, cm):
    rng, base_kv = np.random.default_rng([count, cw, cz, cm]), np.array([220, 110, 20])
    ratio, nominal, own = rng.uniform(0.9, 1.1, 3), base_kv * rng.uniform(0.9, 1.1, 3), rng.uniform(30, 300, 3)
    angle = rng.uniform(-30, 30, 3) * [1, count - 2, 1]
    legs, iron = rng.uniform(0.001, 0.01, 3) + 1j * rng.uniform(0.05, 0.2, 3), 0.002 - 0.01j

    between = (legs + np.roll(legs, -1)) * (1 if cz == 1 else own / 100)
    pairs = np.c_[between.real * own * 1e6, abs(between), own] if cz == 3 else np.c_[between.real, between.imag, own]
    rated = iron * (nominal[0] / base_kv[0]) ** 2
    magnetising = (iron.real, iron.imag) if cm == 1 else (rated.real * 1e8, abs(rated) * 100 / own[0])
    scale = [np.ones(3), base_kv, base_kv / nominal][cw - 1]
    windings = np.c_[ratio * scale, nominal, angle, np.zeros((3, 3)), np.ones((3, 2)), 1.2 * scale, 0.8 * scale]
    rows = [[1, 2, 3 * (count - 2), 1, cw, cz, cm, *magnetising], pairs.ravel(), *windings[:count]]
    case = load(transformer="\n".join(",".join(map(str, row)) for row in rows))

    # A star of admittances behind ideal transformers, with its centre eliminated.
    y, turns = 1 / legs[:count], (ratio * np.exp(1j * np.radians(angle)))[:count]
    expected = (np.diag(y) - np.outer(y, y) / y.sum()) / np.outer(turns.conj(), turns)
    expected[0, 0] += iron
    ours = admittances(case)
    ours = ours[:2, :2] if count == 2 else ours[:3, :3] - np.outer(ours[:3, 3], ours[3, :3]) / ours[3, 3]
    np.testing.assert_allclose(ours, expected, rtol=1e-9)
    np.testing.assert_allclose(case.branches.tap_max, 1.2 / (ratio[1] if count == 2 else 1))


@pytest.mark.parametrize(("status", "legs"), [*enumerate([[0, 0, 0], [1, 1, 1], [1, 0, 1], [1, 1, 0], [0, 1, 1]])])
def test_the_status_of_three_windings(load, status, legs):
    case = load(transformer=f"1,2,3,'1',1,1,1,0,0,2,' ',{status}\n0,.1,100,0,.2,100,0,.15,100,0.97,-4\n1\n1\n1")
    assert case.branches.in_service.tolist() == legs
    assert case.branches.name[2] == "1-2-3 ckt 1 winding 3"
    buses = case.buses
    assert (buses.id[3], buses.vm[3], buses.va[3], buses.area[3], buses.in_service[3]) == (4, 0.97, -4, 7, status > 0)
    assert buses.is_inner.tolist() == [False, False, False, True]


def test_impedance_correction_by_angle_and_by_complex_factors(load):
    record = "1,2,0,'{}'\n0,0.1\n{},0,{},0,0,0," + NO_RATINGS + "{},0,0,25,-25,1,1,33,{}\n1"
    units = [("A", 1, 15, 3, 1), ("B", 1, -50, 0, 1), ("C", 1.05, 15, 0, 2)]
    first = "1,-30,1.6,0,-20,1.3,0,-10,1.1,0,0,1,0,5,1,0,10,1.1,0\n20,1.3,0,0,0,0"
    tables = f"{first}\n2,1.0,1,0,1.1,1.2,0.2,0,0,0"
    branches = load(revision=35, transformer="\n".join(record.format(*u) for u in units), correction=tables).branches
    np.testing.assert_allclose(branches.r + 1j * branches.x, 0.1j * np.array([1.2, 1.6, 1.1 + 0.1j]))
    np.testing.assert_array_equal([branches.shift_min, branches.shift_max], [[-25, *[np.nan] * 2], [25, *[np.nan] * 2]])


@pytest.mark.parametrize(("code", "expected"), [(0, [0.2, 0.1, 0.1]), (1, [0.2, 0.2, 0.0])])
def test_three_windings_correct_a_leg_or_a_pair(load, code, expected):
    head = f"1,2,3,'1',1,1,1,0,0,2,' ',1,{'0,' * 8}' ',{code}\n0,.2,100,0,.2,100,0,.2,100"
    unit = f"{head}\n1,0,0,0,0,0,{NO_RATINGS}0,0,0,1.1,.9,1,1,33,1\n1\n1"
    case = load(revision=35, transformer=unit, correction="1,0.9,2,0,1.1,2,0,0,0,0")
    np.testing.assert_allclose(case.branches.x, expected, atol=2e-5)


def test_transformers_and_lines_each_have_their_kind_of_rating(load):
    parts = {"branch": "2,3,'1',0,0.1,0,50", "transformer": "1,2\n0,0.1\n1,0,0,80\n1"}
    assert load(flags="1,0", **parts).branches.limits_current.tolist() == [False, True]
    assert load(flags="-1,1", **parts).branches.limits_current.tolist() == [True, False]


def test_switching_devices(load):
    def switch(x=0.0001, rating=0, status=1):
        return f"2,3,'@1',{x},{rating},0,0,{NO_RATINGS}{status},1,1,2,'CB'"

    fused = load(revision=35, switch=switch())
    assert (fused.buses.fused_to.tolist(), fused.n_branch) == ([-1, -1, 1], 0)
    opened = load(revision=35, switch=switch(status=0))
    assert (opened.buses.fused_to.max(), opened.n_branch) == (-1, 0)
    assert load(revision=35, switch=switch(x=0.002)).branches.x.tolist() == [0.002]
    bypass = load(revision=35, switch=switch(), branch="2,3,'1',0,-0.05")
    assert (bypass.branches.name.tolist(), admittances(bypass)[1, 2].imag > 1e4) == (["2-3 ckt 1", "CB"], True)
    tight = (FAILING / "raw_rated_breaker" / "case.raw").read_text().replace("0.0001,400", "0.0001,60")
    assert opfnet.solve(opfnet.load_case(load(tight), objective="losses")).status == "infeasible"


def test_a_line_without_impedance_carries_power_without_a_drop(load):
    case = load(load="2,'1',1,1,1,60,20", generator="1", branch="1,2,'1',0,0,0,100")
    solution = opfnet.solve(opfnet.load_case(case, objective="losses"))
    assert solution.cost == pytest.approx(60)
    assert solution.vm[0] == pytest.approx(solution.vm[1], abs=1e-5)


@pytest.mark.parametrize(
    ("any_order", "total", "position"),
    [(0, 55, [0, 2, 1]), (0, -30, [2, 0, 0]), (0, 30, [0, 1.5, 0]), (1, 30, [0, 0, 2]), (0, 0, [0, 0, 0])],
)
def test_switched_shunts_by_block(load, any_order, total, position):
    case = load(
        switched_shunt=f"2,1,{any_order},1,1,1,0,100,' ',{total},2,-15,2,20,3,15,0,0\n3,1,0,0,1,1,0,100,' ',9,1,9"
    )
    assert case.shunts.position.tolist() == [*position, 0]
    assert (case.buses.bs.tolist(), case.shunts.in_service.tolist()) == ([0, total, 0], [True, True, True, False])


def bridge(kv, ohms, current, angle):
    """The DC kV and the AC MVAr of a six-pulse bridge, from the waveform of one phase's current."""
    phase = np.linspace(0, 2 * np.pi, 200_000, endpoint=False)

    def commutated(since):
        rising = kv / (np.sqrt(2) * ohms) * (np.cos(angle) - np.cos(np.clip(since, angle, np.pi)))
        return np.minimum(rising, current)

    def valve(since):
        return commutated(since) - commutated(since - 2 * np.pi / 3)

    since = phase - np.pi / 6
    wave = valve(since % (2 * np.pi)) - valve((since - np.pi) % (2 * np.pi))
    p, q = (np.sqrt(6) * kv * np.mean(wave * part) for part in (np.sin(phase), -np.cos(phase)))
    return p / current, q


@pytest.mark.parametrize("order", ["at the rectifier", "at the inverter", "current"])
def test_a_two_terminal_line_has_its_losses_and_reactive_demand(load, order):
    current, (sending, q_from) = 1.2, bridge(1.02 * 220 * 0.9 / 1.05, 12, 1.2, np.radians(14))
    receiving, q_to = bridge(0.98 * 110 * 1.72, 11, current, np.radians(19))
    sent, received, ohms = 2 * sending * current, 2 * receiving * current, 2 * (sending - receiving) / current
    mode, setting = {"at the rectifier": (1, sent), "at the inverter": (1, -received), "current": (2, 1200)}[order]
    head = f"'LINK',{mode},{ohms},{setting},{sending + receiving},0,{ohms / 2}"
    lines = load(dc=f"{head}\n1,2,30,5,0,12,220,0.9,1.05\n2,2,30,15,0,11,110,1.72").dc_lines
    assert 0 < sent - received < 0.1 * sent
    ours = [lines.p_min, lines.p_max, lines.p * (1 - lines.loss_share) - lines.loss, lines.q_from_max, lines.q_to_min]
    np.testing.assert_allclose(np.ravel(ours), [sent, sent, received, -2 * q_from, -2 * q_to], rtol=1e-6)


def test_a_vsc_line_has_its_losses_and_ratings(load):
    # At 1 kA, 200 kV falls to 195 kV. The converters lose 0.5 + 1.5 MW and, at least, 3 MW.
    ends = "1,1,1,200,1.03,500,1.5,0,205,0,1,100,-20\n2,2,2,192,0.8,100,0.1,3000"
    lines = load(vsc=f"'LIGHT',1,5\n{ends}\n'OFF',0,5\n{ends}").dc_lines
    assert (lines.name.tolist(), lines.in_service.tolist()) == (["LIGHT", "OFF"], [True, False])
    assert (lines.p_min[0], lines.p_max[0], lines.loss[0]) == pytest.approx((202, 202, 10))
    assert (lines.q_from_min[0], lines.q_from_max[0]) == pytest.approx((-20, np.sqrt(205**2 - 202**2)))
    assert (lines.q_to_min[0], lines.q_to_max[0], lines.vm_from[0]) == pytest.approx((144, 144, 1.03))


def substation(coupler, tie=0):
    """Bus 2 has two bars: one with a line and a load, and one with a transformer, a line and a load."""
    nodes = "1,'A',2,1\n2,'B',2,1\n3,'C',2,1\n4,'D',3,1"
    switches = f"1,2,'1',' ',2,{coupler}\n2,3,'1',' ',2,1\n3,4,'1',' ',2,{tie}"
    terminals = "2,1,'B',1,'1 '\n2,1,'L','1 '\n2,2,'B',1,'2 '\n2,3,'L','2 '\n2,3,'2',1,'T'"
    return text(
        35,
        load="2,'1',1,1,1,60\n2,'2',1,1,1,25",
        branch="1,2,'1',0,0.1\n2,1,'2',0,0.1",
        transformer="1,2,0,'T'\n0,0.1\n1\n1",
        substation=f"5,'YARD',48.1,11.6,0.1\n{nodes}\n0\n{switches}\n0\n{terminals}\n0",
    )


def test_switches_in_a_substation_split_and_join_buses(load):
    whole, split = load(substation(coupler=1)), load(substation(coupler=0))
    assert (whole.pd.tolist(), whole.buses.x[1], whole.buses.y[2]) == ([0, 85, 0], 11.6, 48.1)
    assert (split.pd.tolist(), split.buses.name[3]) == ([0, 25, 0, 60], "SOUTH node 1")
    assert (split.branches.bus_from.tolist(), split.branches.bus_to.tolist()) == ([0, 1, 0], [3, 0, 1])
    assert load(substation(coupler=1, tie=1)).buses.fused_to.tolist() == [-1, -1, 1]


UNSUPPORTED = {
    "facts": ("'UPFC',2,3,{}", "FACTS device 2 3 UPFC: series FACTS devices in service"),
    "induction": ("3,'M1',{},1,2", "induction machine 3 M1: induction machines in service"),
    "multi_terminal": ("'RING',1,1,1,{}\n1,2\n1,1\n0,1", "multi-terminal DC line RING: .* in service"),
    "gne": ("'BOX','MODEL',1,2,11,0,1\n{},1,2\n0,0,0,0,0,0,0,0,0,0\n0\n'A'", "GNE device BOX: .* in service"),
}


@pytest.mark.parametrize("section", UNSUPPORTED)
def test_equipment_without_a_model_is_refused_only_in_service(load, section):
    record, message = UNSUPPORTED[section]
    shunt = {"switched_shunt": "2,1,0,1,1,1,0,100,' ',20,1,20"}
    assert_same(load(**shunt, **{section: record.format(0)}), load(**shunt))
    with pytest.raises(opfnet.InputError, match=rf"line \d+, {message}"):
        load(**{section: record.format(1)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(36), "revision 29 to 35 .* got revision 36"),
        ("0,100 / PSS/E-26\n\n\n1,'A'\n0\nQ", "got revision 26"),
        ("1" + text()[1:], "not changes to another"),
        (text(load="2").partition("2\n0\n")[0] + "2\n0\n0\n", "more generator data.*cut short"),
        (text(transformer="1,2\n0,0.1").partition("0.1")[0], "more transformer data.*cut short"),
        (text(load="77,'A'"), "line 8, load 77 A: expected one bus of the bus section as I, got 77"),
        (text(load="2,'A',1,1,1,much"), "load 2 A: expected a number as PL, got much"),
        (text(branch="1,2,'1',0.1"), "branch 1 2 1: expected a number as X, got nothing"),
        (text(34, branch="1,2,'1',0,0.1,0,100.0,0,0"), "expected a name after B"),
        (text(transformer="1,2,9\n0,0.1\n1\n1\n1"), "as K, got 9"),
        (text(transformer="1,2\n0,0.1\n1,0,0,0,0,0,0,0,1,1,1,1,33,4\n1"), "table of this file as TAB1, got 4"),
        (text(bus="1\n2", transformer="1,2,0,'1',2\n0,0.1\n220\n110"), "a base voltage at the bus of winding 1"),
        (text(dc="'L',1,50,-900,100,0,50\n1,1,9,5,0,1,220\n2,1,9,5,0,1,110"), "DC line L: .* VSCHD can carry"),
        (text(owner="2,1,0,1,1,1,0,100,' ',20,1,20"), "owner section.*missing"),
        (text().replace("Q", "2,1,0,1"), "expected Q after the 19 sections"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_refusals(load, content, message):
    with pytest.raises(opfnet.InputError, match=message):
        load(content)


@pytest.mark.parametrize("kind", ["equipment", "converters", "substation"])
def test_mangled_files_load_or_get_one_line(load, kind):
    converters = text(
        dc="'L',1,5,100,500\n1,2,20,5,0,5,220\n2,2,20,15,0,5,110",
        vsc="'V',1,5\n1,1,1,200\n2,2,2,50,0.9",
        transformer="1,2,3,'1',2,3,2,100,0.01\n9,.1,90,9,.2,90,9,.15,90\n220,0,0,0,0,0,1,0,230,200,1,1,9,1\n110\n20",
        correction="1,0.9,1.2,1.1,1.3",
        **{section: record.format(0) for section, (record, _) in UNSUPPORTED.items()},
    )
    clean = {"equipment": one_grid(35), "converters": converters, "substation": substation(0, 1)}[kind]
    rng, words, outcomes = random.Random(0), [word.span() for word in re.finditer(r"[^,\n]+", clean)], set()
    for _ in range(80):
        start, end = rng.choice(words)
        scrap = rng.choice(["", "0", "-1", "2", "1e308", "nan", "inf", "'", "'x'", "Q", "/", "\n", "9" * 20, "1,1"])
        try:
            outcomes.add(type(load(clean[:start] + scrap + clean[end:])))
        except opfnet.InputError as error:
            assert "\n" not in str(error)
            outcomes.add(type(error))
    assert outcomes == {opfnet.Case, opfnet.InputError}
