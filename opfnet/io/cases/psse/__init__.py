"""PSS/E raw files. docs/psse.md says how each kind of equipment is modelled."""

from __future__ import annotations

from itertools import product

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Buses, Generators, Shunts
from opfnet.io.cases.psse import branches, converters
from opfnet.io.cases.psse.parser import RawFile, parse
from opfnet.io.cases.psse.records import BusIndex
from opfnet.io.cases.psse.substations import apply_substations
from opfnet.io.cases.rows import numbered, stacked
from opfnet.io.cases.switches import with_switches
from opfnet.support.errors import InputError

SWING, ISOLATED = 3, 4


def read_case(text: str, name: str) -> Case:
    with np.errstate(all="ignore"):  # formulas run on every row, and also on those whose codes choose another
        raw = parse(text)
        buses = _buses(raw)
        buses, ties = apply_substations(raw, _index(buses), buses)
        index = _index(buses)
        _refuse_unsupported(raw, index, buses)
        buses = _with_loads_and_shunts(raw, index, buses)
        stars, legs = branches.three_windings(raw, index, buses)
        all_buses, all_branches = with_switches(
            stacked(buses, stars),
            numbered(stacked(branches.lines(raw, index), branches.two_windings(raw, index), legs)),
            stacked(branches.closed_switches(raw, index), ties),
        )
        dc_lines = stacked(converters.two_terminal(raw, index, buses), converters.voltage_sourced(raw, index, buses))
        return Case(
            name=name,
            base_mva=float(raw.base_mva),
            buses=all_buses,
            generators=numbered(stacked(_machines(raw, index), _compensators(raw, index))),
            branches=all_branches,
            dc_lines=numbered(dc_lines),
            shunts=_banks(raw, index),
            has_costs=False,
        )


def _index(buses: Buses) -> BusIndex:
    return BusIndex(buses.id, buses.name.tolist(), buses.base_kv)


def _refuse_unsupported(raw: RawFile, index: BusIndex, buses: Buses) -> None:
    for section in ("FACTS device", "induction machine", "multi-terminal DC line", "GNE device"):
        records, kind = raw[section], section
        counts = records["STAT"] != 0
        if "I" in records:
            counts &= buses.in_service[index.rows(records, "I")]
        if section == "FACTS device":
            counts, kind = counts & _is_series(raw), "series FACTS device"
        if counts.any():
            records.refuse(int(np.argmax(counts)), f"{kind}s in service are not supported")


def _is_series(raw: RawFile) -> Array:
    return np.array([text.strip("0.") != "" for text in raw["FACTS device"].text("J")], bool)


def _buses(raw: RawFile) -> Buses:
    bus = raw["bus"]
    if not len(bus):
        raise InputError("expected bus records after the three lines of the heading, got none")
    kind = bus["IDE"]
    bus.require(np.isin(np.abs(kind), (1, 2, SWING, ISOLATED)), "bus type 1, 2, 3 or 4 as IDE", "IDE")
    places: dict[str, Array] = {}
    for section in ("area", "zone"):
        names = dict(zip(raw[section].whole("NUMBER").tolist(), raw[section].text("NAME"), strict=True))
        numbers = bus.whole(section.upper())
        places |= {section: numbers, f"{section}_name": np.array([names.get(key, "") for key in numbers.tolist()])}
    return Buses(
        id=bus.whole("NUMBER"),
        name=np.array(bus.text("NAME")),
        vm_min=bus.get("NVLO", 0.9),
        vm_max=bus.get("NVHI", 1.1),
        is_reference=kind == SWING,
        vm=bus["VM"],
        va=bus["VA"],
        base_kv=bus["BASKV"],
        in_service=kind != ISOLATED,
        **places,
    )


def _with_loads_and_shunts(raw: RawFile, index: BusIndex, buses: Buses) -> Buses:
    """YQ, unlike QL and IQ, is positive for a load that injects, as a shunt's BL is."""

    def total(section: str, values: Array) -> Array:
        return np.bincount(at[section], np.where(on[section], values, 0), len(buses))

    at = {section: index.rows(raw[section], "I") for section in ("load", "fixed shunt", "switched shunt")}
    on = {section: raw[section].in_service() for section in at}
    load, fixed = raw["load"], raw["fixed shunt"]
    generates = load.get("DGENM", 0) != 0
    own_g, own_b = (np.pad(raw["bus"].get(field, 0), (0, len(buses) - len(raw["bus"]))) for field in ("GL", "BL"))
    switched = total("switched shunt", raw["switched shunt"]["BINIT"])
    return buses.replace(
        pd=total("load", load["PL"] - generates * load.get("DGENP", 0)),
        qd=total("load", load["QL"] - generates * load.get("DGENQ", 0)),
        pd_current=total("load", load["IP"]),
        qd_current=total("load", load["IQ"]),
        gs=own_g + total("fixed shunt", fixed["GL"]) + total("load", load["YP"]),
        bs=own_b + total("fixed shunt", fixed["BL"]) + switched + total("load", load["YQ"]),
    )


def _machines(raw: RawFile, index: BusIndex) -> Generators:
    """A step-up transformer in the record (RT, XT, GTAP) is for dynamics: PG and QG enter bus I as they stand."""
    unit = raw["generator"]
    bus, mode, limits = index.rows(unit, "I"), unit.code("WMOD", range(5)), np.stack([unit["QB"], unit["QT"]])
    qg = np.where(mode == 4, unit["QG"], unit["PG"] * converters.q_per_p(unit["WPF"]))
    implied = np.where(mode == 2, np.abs(qg) * [[-1], [1]], qg)
    # PSS/E writes the limits that WMOD implies into QB and QT, rounded to three decimals.
    qg_min, qg_max = np.where((mode < 2) | np.isclose(implied, limits, 1e-3, 2e-3).all(axis=0), limits, implied)
    at_load_bus = np.isin(bus, np.flatnonzero(np.abs(raw["bus"]["IDE"]) == 1))
    return Generators(
        id=np.arange(len(unit)),
        name=np.array(
            [f"{number} unit {key or 1}" for number, key in zip(index.numbers[bus], unit.text("ID"), strict=True)]
        ),
        bus=bus,
        pg_min=unit["PB"],
        pg_max=unit["PT"],
        qg_min=qg_min,
        qg_max=qg_max,
        in_service=unit.in_service(),
        pg=unit["PG"],
        qg=np.where(mode < 3, unit["QG"], qg_max),
        vm=unit["VS"],
        holds_voltage=(mode < 3) & ~at_load_bus,
        regulated_bus=_remote(index.rows(unit, "IREG", optional=True), bus),
        base_mva=np.where(unit["MBASE"] > 0, unit["MBASE"], raw.base_mva),
        technology=np.where(mode > 0, "renewable", ""),
    )


def _compensators(raw: RawFile, index: BusIndex) -> Generators:
    """A shunt FACTS device is a unit of reactive power alone."""
    device = raw["FACTS device"].where(~_is_series(raw))
    bus = index.rows(device, "I")
    return Generators(
        id=np.arange(len(device)),
        name=np.array(device.text("NAME")),
        bus=bus,
        pg_min=np.array(0),
        pg_max=np.array(0),
        qg_min=-device["SHMX"],
        qg_max=device["SHMX"],
        in_service=device["STAT"] != 0,
        vm=device["VSET"],
        regulated_bus=_remote(index.rows(device, "REMOT", optional=True), bus),
        technology=np.array("STATCOM"),
    )


def _remote(regulated: Array, own: Array) -> Array:
    return np.where(regulated == own, -1, regulated)


def _banks(raw: RawFile, index: BusIndex) -> Shunts:
    """One row for each block of a switched shunt. The first block without steps or size ends its list."""
    shunt, blocks = raw["switched shunt"], range(1, 9)
    steps = np.column_stack([shunt.whole(f"N{k}") for k in blocks])
    mvar = np.column_stack([shunt[f"B{k}"] for k in blocks])
    is_given = np.logical_and.accumulate((steps > 0) & (mvar != 0), axis=1)
    is_usable = is_given & np.column_stack([shunt.get(f"S{k}", 1) != 0 for k in blocks])
    position = _positions(shunt["BINIT"], np.where(is_usable, steps, 0), mvar, shunt.get("ADJM", 0) == 1)
    row, block = np.nonzero(is_given)
    bus, keys, on = index.rows(shunt, "I")[row], shunt.text("ID"), shunt.in_service()[row] & is_usable[row, block]
    numbers = index.numbers[bus]
    return Shunts(
        id=np.arange(1, len(row) + 1),
        name=np.array(
            [f"{number} shunt {keys[k] or 1} block {j + 1}" for number, k, j in zip(numbers, row, block, strict=True)]
        ),
        bus=bus,
        mvar=mvar[row, block],
        steps=steps[row, block],
        position=position[row, block] * on,
        in_service=on,
    )


def _positions(total: Array, steps: Array, mvar: Array, in_any_order: Array) -> Array:
    """The steps that are on, (n, blocks), so that they add up to `total`. Blocks of its sign come on in their order."""
    size = steps * np.abs(mvar) * (mvar * total[:, None] > 0)
    used = np.clip(np.abs(total)[:, None] - (size.cumsum(axis=1) - size), 0, size)
    position = np.where(used > 0, used / np.abs(mvar), 0)
    is_whole = np.abs(position - position.round()) * np.abs(mvar) < 0.01  # BINIT is written with two decimals
    position = np.where(is_whole, position.round(), position)
    for k in np.flatnonzero(in_any_order & ~is_whole.all(axis=1) & ((steps + 1.0).prod(axis=1) <= 10_000)):
        choices = np.array(list(product(*(range(most + 1) for most in steps[k]))))
        if (fits := np.abs(choices @ mvar[k] - total[k]) < 0.01).any():
            position[k] = min(choices[fits], key=np.sum)
    return position
