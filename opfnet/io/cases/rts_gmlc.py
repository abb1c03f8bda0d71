"""A folder of tables in the layout of RTS-GMLC: bus.csv, gen.csv, branch.csv and storage.csv."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Branches, Buses, DcLines, Generators, Storage, Table
from opfnet.io.cases.cost_curves import convex_points
from opfnet.io.cases.matpower import files as matpower
from opfnet.io.sources import reading
from opfnet.io.tables.files import read_keyed_sheet
from opfnet.io.tables.sheet import Sheet
from opfnet.io.tables.words import as_words
from opfnet.support.errors import InputError

#: What the tables leave out, as the system's MATPOWER file has it.
BASE_MVA, BAND, CONVERTER_MVAR = 100.0, (0.95, 1.05), 9999.0
MUST_TAKE = ("HYDRO", "ROR", "RTPV")  #: the types of unit whose profile is their output
TONNES_A_POUND = 0.45359237e-3


class _Columns:
    """A sheet's columns by their headings."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self._words = sheet, list(map(as_words, sheet.header))

    def __contains__(self, heading: str) -> bool:
        return as_words(heading) in self._words

    def __getitem__(self, heading: str) -> Array:
        values = self.sheet.numbers([self._place(heading)])[:, 0]
        self.require(heading, np.isfinite(values), "a finite number")
        return values

    def gappy(self, heading: str) -> Array:
        """NaN for a cell that is empty or NA."""
        k, columns = self._place(heading), list(self.sheet.columns)
        is_gap = pc.match_substring_regex(self.sheet.text(k), r"(?i)^(#?n/?a|nan|)$")
        columns[k] = pc.if_else(is_gap, "0", self.sheet.text(k))
        return np.where(is_gap.to_numpy(), np.nan, replace(self.sheet, columns=columns).numbers([k])[:, 0])

    def text(self, heading: str) -> Array:
        return np.array(self.sheet.text(self._place(heading)).to_pylist())

    def labels(self, heading: str) -> Array:
        """Whole numbers if all are."""
        texts = pd.Series(self.text(heading))
        return self[heading] if texts.str.fullmatch(r"\d+([.,]0+)?").all() else texts.to_numpy(str)

    def keys(self, heading: str) -> Array:
        self.require(heading, ~pd.Index(self.text(heading)).duplicated(), "each once")
        return self.text(heading)

    def rows_in(self, table: Table, heading: str) -> Array:
        rows = [table.find(key) for key in self.labels(heading)]
        self.require(heading, [row is not None for row in rows], f"a {table.noun} of the case")
        return np.array(rows, int)

    def require(self, heading: str, good: Any, expected: str) -> None:
        self.sheet.require(self._place(heading), good, f"expected {expected}")

    def _place(self, heading: str) -> int:
        return self.sheet.only([k for k, words in enumerate(self._words) if words == as_words(heading)], repr(heading))


@contextmanager
def _table(path: Path, key: str) -> Iterator[_Columns]:
    with reading(path, (".csv",)) as file:
        yield _Columns(read_keyed_sheet(file, lambda heading: as_words(heading) == as_words(key), key))


def read_case(folder: Path) -> Case:
    """A MATPOWER file beside the tables gives what they lack: the voltage limits and the DC lines."""
    if missing := [name for name in ("bus.csv", "gen.csv", "branch.csv") if not (folder / name).is_file()]:
        raise InputError(f"{folder}: expected a case file, or a folder with RTS-GMLC's tables; it lacks {missing[0]}")
    beside = _matpower_case(folder)
    with _table(folder / "bus.csv", "Bus ID") as table:
        buses, holds_voltage = _buses(table, beside)
    with _table(folder / "branch.csv", "UID") as table:
        branches = _branches(table, buses)
    with _table(folder / "gen.csv", "GEN UID") as table:
        units, is_store = _units(table, buses, holds_voltage), np.char.upper(table.text("Unit Type")) == "STORAGE"
        stores = _stores(table, units, is_store)
    if is_store.any() or (folder / "storage.csv").is_file():
        with _table(folder / "storage.csv", "GEN UID") as table:
            stores |= _volumes(table, units, is_store)
    return Case(
        name=folder.resolve().name,
        base_mva=BASE_MVA,
        buses=buses,
        generators=units.replace(**{name: values[~is_store] for name, values in units.columns().items()}),
        branches=branches,
        dc_lines=_dc_lines(folder / "dc_branch.csv", buses, beside),
        storage=Storage(**stores) if is_store.any() else Storage.empty(),
    )


def _matpower_case(folder: Path) -> Case | None:
    files = sorted(folder.glob("*.m"))
    if len(files) > 1:
        raise InputError(f"{folder}: expected one .m file at most, got {files[0].name} and {files[1].name}")
    if not files:
        return None
    with reading(files[0], (".m",)) as path:
        return matpower.read_case(path, path.stem, None)


def _buses(table: _Columns, beside: Case | None) -> tuple[Buses, Array]:
    """And whether the units at each hold its voltage."""
    table.keys("Bus ID")
    ids, kind = table.labels("Bus ID"), np.char.upper(table.text("Bus Type"))
    table.require("Bus Type", np.isin(kind, ("PQ", "PV", "REF")), "PQ, PV or Ref")
    band = np.tile(BAND, (len(ids), 1))
    for row, id_ in enumerate(ids):
        if beside and (theirs := beside.buses.find(id_)) is not None:
            band[row] = beside.buses.vm_min[theirs], beside.buses.vm_max[theirs]
    numbers = {"pd": "MW Load", "qd": "MVAR Load", "gs": "MW Shunt G", "bs": "MVAR Shunt B", "base_kv": "BaseKV"}
    buses = Buses(
        id=ids,
        name=table.text("Bus Name"),
        **{name: table[heading] for name, heading in (numbers | {"vm": "V Mag", "va": "V Angle"}).items()},
        vm_min=band[:, 0],
        vm_max=band[:, 1],
        is_reference=kind == "REF",
        **{name: table.labels(name) for name in ("area", "zone") if name in table},
        **{name: table.gappy(heading) for name, heading in (("x", "lng"), ("y", "lat")) if heading in table},
    )
    return buses, kind != "PQ"


def _branches(table: _Columns, buses: Buses) -> Branches:
    names, ratio = table.keys("UID"), table["Tr Ratio"]
    rating, long_term, short_term = (table[f"{kind} Rating"] for kind in ("Cont", "LTE", "STE"))
    return Branches(
        id=np.arange(1, len(names) + 1),
        name=names,
        bus_from=table.rows_in(buses, "From Bus"),
        bus_to=table.rows_in(buses, "To Bus"),
        r=table["R"],
        x=table["X"],
        b_from=table["B"] / 2,
        b_to=table["B"] / 2,
        tap=np.where(ratio == 0, 1, ratio),
        rating_from=np.where(rating == 0, np.inf, rating),
        rating_to=np.where(rating == 0, np.inf, rating),
        rating_b=np.where(long_term == 0, np.nan, long_term),
        rating_c=np.where(short_term == 0, np.nan, short_term),
    )


def _units(table: _Columns, buses: Buses, holds_voltage: Array) -> Generators:
    """A solar thermal plant is off, as its output follows from heat that the tables do not give."""
    names, bus, kind = table.keys("GEN UID"), table.rows_in(buses, "Bus ID"), np.char.upper(table.text("Unit Type"))
    pg_max, price, ramp = table["PMax MW"], table["Fuel Price $/MMBTU"], table["Ramp Rate MW/Min"]
    for heading in ("Min Up Time Hr", "Min Down Time Hr"):
        table.require(heading, table[heading] >= 0, "0 hours or more")
    power, heat = _heat_curves(table, pg_max)
    cost = heat * price[:, None] + power * table["VOM"][:, None]
    points = np.where((np.nan_to_num(cost) != 0).any(axis=1)[:, None, None], np.dstack([power, cost]), np.nan)
    # One point is an average heat rate, which then holds from 0 MW.
    is_single = (~np.isnan(points[:, :, 0])).sum(axis=1) == 1
    points[is_single, 1], points[is_single, 0] = points[is_single, 0], 0
    full_load = np.fmax.reduce(heat, axis=1) / np.maximum(np.fmax.reduce(power, axis=1), 1e-9)
    return Generators(
        id=np.arange(1, len(names) + 1),
        name=names,
        bus=bus,
        pg_min=np.where(np.isin(kind, MUST_TAKE), pg_max, table["PMin MW"]),
        pg_max=pg_max,
        qg_min=table["QMin MVAR"],
        qg_max=table["QMax MVAR"],
        cost_points=convex_points(points, kind != "CSP"),
        in_service=kind != "CSP",
        pg=table["MW Inj"],
        qg=table["MVAR Inj"],
        vm=table["V Setpoint p.u."],
        holds_voltage=holds_voltage[bus],
        ramp=np.where(ramp == 0, np.inf, 60 * ramp),
        start_cost=table["Start Heat Cold MBTU"] * price + table["Non Fuel Start Cost $"],
        stop_cost=table["Non Fuel Shutdown Cost $"],
        min_up=table["Min Up Time Hr"],
        min_down=table["Min Down Time Hr"],
        emission_rate=np.nan_to_num(table.gappy("Emissions CO2 Lbs/MMBTU")) * full_load * TONNES_A_POUND,
        fuel=table.text("Fuel"),
        technology=table.text("Unit Type"),
    )


def _heat_curves(table: _Columns, pg_max: Array) -> tuple[Array, Array]:
    """(n_gen, points) MW and MMBTU an hour, padded with NaN. Heat rates are in BTU/kWh."""
    power, heat = [pg_max * table["Output_pct_0"]], [pg_max * table["Output_pct_0"] * table["HR_avg_0"] / 1000]
    while f"Output_pct_{len(power)}" in table or len(power) == 1:
        heading, rate = f"HR_incr_{len(power)}", table.gappy(f"HR_incr_{len(power)}")
        top = pg_max * table.gappy(f"Output_pct_{len(power)}")
        table.require(f"Output_pct_{len(power)}", ~(top > 0) | (top > power[-1]), "more than the point before")
        table.require(heading, ~(top > 0) | ~np.isnan(rate), "a heat rate")
        power.append(np.where(top > 0, top, np.nan))
        heat.append(heat[-1] + (power[-1] - power[-2]) * rate / 1000)
    return np.column_stack(power), np.column_stack(heat)


def _stores(table: _Columns, units: Generators, is_store: Array) -> dict[str, Any]:
    if not is_store.any():
        return {}
    round_trip = table["Storage Roundtrip Efficiency"]
    table.require("Pump Load MW", ~is_store | (table["Pump Load MW"] == units.pg_max), "PMax MW, for a storage unit")
    table.require("Storage Roundtrip Efficiency", ~is_store | ((round_trip > 1) & (round_trip <= 100)), "a percentage")
    shared = {name: getattr(units, name)[is_store] for name in ("name", "bus", "qg_min", "qg_max")}
    efficiency = np.sqrt(round_trip[is_store] / 100)
    return shared | {"id": np.arange(1, is_store.sum() + 1), "power": units.pg_max[is_store], "efficiency": efficiency}


def _volumes(table: _Columns, units: Generators, is_store: Array) -> dict[str, Array]:
    """Of the storage units. The reservoirs of hydro plants are behind their profiles already."""
    owner, is_head = table.rows_in(units, "GEN UID"), np.char.lower(table.text("position")) == "head"
    rows = []
    for unit in np.flatnonzero(is_store):
        if len(heads := np.flatnonzero(is_head & (owner == unit))) != 1:
            raise InputError(f"expected one row for the head of {units.name[unit]}, got {len(heads)}")
        rows.append(heads[0])
    return {"energy": 1000 * table["Max Volume GWh"][rows], "energy_start": 1000 * table["Initial Volume GWh"][rows]}


def _dc_lines(path: Path, buses: Buses, beside: Case | None) -> DcLines:
    if path.is_file():
        with _table(path, "UID") as table:
            names, most = table.keys("UID"), table["MW Load"]
            ends = {"bus_from": table.rows_in(buses, "From Bus"), "bus_to": table.rows_in(buses, "To Bus")}
        ranges: dict[str, Any] = dict.fromkeys(("q_from_min", "q_to_min"), -CONVERTER_MVAR)
        ranges |= dict.fromkeys(("q_from_max", "q_to_max"), CONVERTER_MVAR)
        return DcLines(id=np.arange(1, len(names) + 1), name=names, p_min=-most, p_max=most, **ends, **ranges)
    if beside is None:
        return DcLines.empty()
    try:
        lines, ids = beside.dc_lines, beside.buses.id
        return lines.replace(**{end: buses.rows_of(ids[getattr(lines, end)]) for end in ("bus_from", "bus_to")})
    except InputError as error:
        raise InputError(f"{beside.name}.m, at an end of a DC line: {error} in bus.csv") from error
