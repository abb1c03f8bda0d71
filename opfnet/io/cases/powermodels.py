"""PowerModels' network data as JSON. Most of it is MATPOWER's tables by name, so it is read through them."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Branches, Buses, DcLines, Generators, Shunts, Storage
from opfnet.io.cases.matpower.ppc import PIECEWISE, POLYNOMIAL, case_from_tables
from opfnet.io.cases.rows import taken
from opfnet.io.cases.switches import with_switches
from opfnet.support.errors import InputError

Record = dict[str, Any]

_KINDS = ("bus", "load", "shunt", "gen", "branch", "dcline", "switch", "storage")


class _Components:
    """One kind of component, in the order of the indices. Powers come out in MW and angles in degrees."""

    def __init__(self, document: Record, kind: str, unit: float, degrees: float) -> None:
        given = document.get(kind) or {}
        if not isinstance(given, dict) or not all(isinstance(record, dict) for record in given.values()):
            raise InputError(f"{kind}: expected an object that holds one object for each index")
        keyed = {_index(kind, record.get("index", key)): record for key, record in given.items()}
        if len(keyed) < len(given):
            raise InputError(f"{kind}: expected indices that differ, got {len(given)} with only {len(keyed)} indices")
        self.kind, self.unit, self.degrees = kind, unit, degrees
        self.id = np.array(sorted(keyed), int)
        self.records = [keyed[index] for index in self.id.tolist()]

    def number(self, field: str, default: float | None = None, null: float | None = None) -> Array:
        """`null` is what JSON's null stands for. It is how an infinite limit is written."""
        values = [record.get(field, "nothing" if default is None else default) for record in self.records]
        null = default if null is None else null
        values = [null if value is None else value for value in values]
        for index, value in zip(self.id, values, strict=True):
            if not _is_number(value):
                raise InputError(f"{self.kind} {index}: expected a number as {field}, got {value!r:.40}")
        return np.array(values, float)

    def power(self, field: str, default: float | None = None) -> Array:
        return self.unit * self.number(field, default)

    def limits(self, low: str, high: str, default: float | None = None) -> Array:
        """(2, n) MW or MVAr."""
        return self.unit * np.stack([self.number(low, default, -np.inf), self.number(high, default, np.inf)])

    def angle(self, field: str) -> Array:
        return self.degrees * self.number(field, 0)

    def is_on(self, field: str = "status") -> Array:
        return self.number(field, 1) != 0

    def text(self, *fields: str) -> Array:
        """The first of `fields` that each record has."""
        return np.array([str(next(filter(None, map(each.get, fields)), "")).strip() for each in self.records], str)

    def rows(self, field: str, buses: Buses) -> Array:
        known, numbers = {number: row for row, number in enumerate(buses.id.tolist())}, self.number(field)
        rows = np.array([known.get(number, -1) for number in numbers.tolist()], int)
        self.require(rows >= 0, f"a bus that is in the bus table as {field}", numbers)
        return rows

    def require(self, good: Array, expected: str, got: Array) -> None:
        if not good.all():
            raise InputError(f"{self.kind} {self.id[np.argmin(good)]}: expected {expected}, got {got[~good][0]:.12g}")


def _index(kind: str, given: Any) -> int:
    if not (text := str(given).removesuffix(".0")).removeprefix("-").isdecimal() or len(text) > 15:
        raise InputError(f"{kind}: expected whole numbers as indices, got {given!r:.40}")
    return int(text)


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e300)


def read_case(document: Record, name: str) -> Case:
    if document.get("multinetwork") or "nw" in document or "conductors" in document:
        raise InputError("PowerModels multinetwork and multiconductor data are not supported")
    base, is_per_unit = document["baseMVA"], document.get("per_unit")
    if not (_is_number(base) and 0 < base < np.inf):
        raise InputError(f"baseMVA: expected a positive number, got {base!r:.40}")
    if is_per_unit not in (True, False):
        raise InputError('expected "per_unit": true for per unit and radians, or false for MW and degrees')
    scales = (base, 180 / np.pi) if is_per_unit else (1, 1)
    bus, load, shunt, gen, branch, line, switch, storage = (_Components(document, kind, *scales) for kind in _KINDS)
    with np.errstate(all="ignore"):  # NaN and infinite entries are named by the checks of the Case
        tables = {
            "baseMVA": base,
            "bus": _bus_table(bus),
            "gen": _gen_table(gen),
            "gencost": _cost_table(gen, gen.is_on("gen_status")),
            "branch": _branch_table(branch),
            "dcline": _dc_line_table(line),
            "dclinecost": _cost_table(line, np.zeros(len(line.id), bool)),
        }
        case = case_from_tables(tables, name, loads_keep_power_factor=False)
        buses = _buses(case.buses, bus, load, shunt, storage)
        buses, branches = with_switches(buses, _branches(case.branches, branch, buses), _closed(switch, buses))
        return case.replace(
            buses=buses,
            generators=_generators(case.generators, gen, buses),
            branches=branches,
            dc_lines=_dc_lines(case.dc_lines, line),
            shunts=_banks(shunt, buses),
            storage=_storage(storage, buses),
        )


def _bus_table(bus: _Components) -> Array:
    state = [bus.number("area", 0), bus.number("vm", 1), bus.angle("va"), bus.number("base_kv", 0)]
    rest = [bus.number("zone", 0), bus.number("vmax"), bus.number("vmin")]
    return np.column_stack([bus.number("bus_i"), bus.number("bus_type"), np.zeros((len(bus.id), 4)), *state, *rest])


def _gen_table(gen: _Components) -> Array:
    """PowerModels scales the ramps, but leaves capability curves in MW and MVAr."""
    (pg_min, pg_max), (qg_min, qg_max) = gen.limits("pmin", "pmax"), gen.limits("qmin", "qmax")
    state = [gen.power("pg", 0), gen.power("qg", 0), qg_max, qg_min, gen.number("vg", 1), gen.number("mbase", 0)]
    curve = [gen.number(field, 0) for field in ("pc1", "pc2", "qc1min", "qc1max", "qc2min", "qc2max")]
    ramps = [gen.power(f"ramp_{kind}", 0) for kind in ("agc", "10", "30", "q")]
    on = gen.is_on("gen_status")
    return np.column_stack([gen.number("gen_bus"), *state, on, pg_max, pg_min, *curve, *ramps, gen.number("apf", 0)])


def _cost_table(parts: _Components, needs_one: Array) -> Array | None:
    """If any record has a cost, so must those of `needs_one`."""
    costs: list[Any] = [record.get("cost") for record in parts.records]
    if all(cost is None for cost in costs):
        return None
    for index, cost, needed in zip(parts.id, costs, needs_one, strict=True):
        if (needed or cost is not None) and not (isinstance(cost, list) and all(map(_is_number, cost))):
            raise InputError(f"{parts.kind} {index}: expected a list of numbers as its cost, got {cost!r:.40}")
    model, count = parts.number("model", POLYNOMIAL), np.array([len(cost or ()) for cost in costs])
    place, numbers = np.arange(count.max()), np.zeros((len(costs), count.max()))
    numbers[place < count[:, None]] = [value for cost in costs for value in cost or ()]
    is_curve = (model == PIECEWISE) & (count > 0)
    scale = np.where(is_curve[:, None], -(place % 2 == 0).astype(int), np.maximum(count[:, None] - 1 - place, 0))
    head = [np.where(count > 0, model, POLYNOMIAL), parts.number("startup", 0), parts.number("shutdown", 0)]
    return np.column_stack([*head, count / (1 + is_curve), numbers / float(parts.unit) ** scale])


def _branch_table(branch: _Components) -> Array:
    """A branch without impedance gets one once the switches are known."""
    r, x, power, current = (branch.number("br_r"), branch.number("br_x"), *_ratings(branch, "rate_a", "c_rating_a"))
    branch.require((power == 0) | (current == 0), "no current rating c_rating_a beside a power rating", current)
    ratings = [np.max(_ratings(branch, f"rate_{kind}", f"c_rating_{kind}"), axis=0) for kind in "abc"]
    ends = [branch.number("f_bus"), branch.number("t_bus")]
    series = [r, np.where((r == 0) & (x == 0), 1, x), np.zeros(len(x))]
    ratio = [branch.number("tap", 1), branch.angle("shift")]
    angles = [
        branch.degrees * branch.number(f"ang{side}", 0, sign * np.inf) for side, sign in (("min", -1), ("max", 1))
    ]
    return np.column_stack([*ends, *series, *ratings, *ratio, branch.is_on("br_status"), *angles])


def _ratings(parts: _Components, *fields: str) -> Array:
    """MVA, with 0 for none. PowerModels scales a current as it does a power."""
    ratings = np.array([parts.power(field, 0) for field in fields])
    return np.where(ratings == np.inf, 0, ratings)


def _dc_line_table(line: _Components) -> Array:
    """PowerModels counts the power that each end draws from its bus. MATPOWER does so for the from end's P alone."""
    flows = [line.power("pf", 0), *(-line.power(field, 0) for field in ("pt", "qf", "qt"))]
    reactive = [limit for end in "ft" for limit in 0 - line.limits(f"qmin{end}", f"qmax{end}", 0)[::-1]]
    start = [line.number("f_bus"), line.number("t_bus"), line.is_on("br_status")]
    middle = [line.number("vf", 1), line.number("vt", 1), np.zeros((len(line.id), 2))]
    return np.column_stack([*start, *flows, *middle, *reactive, line.power("loss0"), line.number("loss1")])


def _dc_lines(lines: DcLines, line: _Components) -> DcLines:
    """Both ends bound the power."""
    low, high = line.limits("pminf", "pmaxf")
    most, least = (lines.loss - line.limits("pmint", "pmaxt")) / (1 - lines.loss_share)
    return lines.replace(id=line.id, name=line.text("name"), p_min=np.fmax(low, least), p_max=np.fmin(high, most))


def _buses(buses: Buses, bus: _Components, load: _Components, shunt: _Components, storage: _Components) -> Buses:
    """Storage draws its standing losses even when it is idle."""

    def total(parts: _Components, field: str, default: float | None = None) -> Array:
        drawn = np.where(parts.is_on(), parts.power(field, default), 0)
        return np.bincount(parts.rows(f"{parts.kind}_bus", buses), drawn, len(buses))

    return buses.replace(
        name=bus.text("name", "bus_name"),
        pd=total(load, "pd") + total(storage, "p_loss", 0),
        qd=total(load, "qd") + total(storage, "q_loss", 0),
        gs=total(shunt, "gs"),
        bs=total(shunt, "bs"),
        is_inner=[_source(record)[:1] == ["transformer"] for record in bus.records],
        x=np.fmax(bus.number("lon", np.nan), bus.number("longitude", np.nan)),
        y=np.fmax(bus.number("lat", np.nan), bus.number("latitude", np.nan)),
    )


def _generators(units: Generators, gen: _Components, buses: Buses) -> Generators:
    names = _names(gen, [f"{number} unit" for number in buses.id[units.bus]])
    return units.replace(id=gen.id, name=names, fuel=gen.text("fuel"), technology=gen.text("type"))


def _branches(branches: Branches, branch: _Components, buses: Buses) -> Branches:
    ends = buses.id[np.c_[branches.bus_from, branches.bus_to]].tolist()
    places = [f"{first}-{second} ckt" for first, second in ends]
    return branches.replace(
        id=branch.id,
        name=_names(branch, places),
        x=branch.number("br_x"),
        **{f"{part}_{end}": branch.number(f"{part}_{end[:2]}", 0) for part in "gb" for end in ("from", "to")},
        limits_current=_ratings(branch, "c_rating_a")[0] != 0,
        **{f"tap_{side}": branch.number(f"tm_{side}", np.nan) for side in ("min", "max")},
        **{f"shift_{side}": branch.degrees * branch.number(f"ta_{side}", np.nan) for side in ("min", "max")},
    )


def _closed(switch: _Components, buses: Buses) -> Branches:
    power, current = _ratings(switch, "thermal_rating", "current_rating")
    is_closed = switch.is_on() & switch.is_on("state")
    switch.require(~is_closed | (power == 0) | (current == 0), "no current_rating beside a thermal_rating", current)
    rating = np.where(power + current == 0, np.inf, power + current)
    at_from, at_to = switch.rows("f_bus", buses), switch.rows("t_bus", buses)
    switches = Branches(
        id=switch.id,
        name=np.array([name or f"switch {index}" for name, index in zip(switch.text("name"), switch.id, strict=True)]),
        bus_from=at_from,
        bus_to=at_to,
        r=np.array(0),
        x=np.array(0),
        rating_from=rating,
        rating_to=rating,
        limits_current=current != 0,
    )
    return taken(switches, is_closed)


def _banks(shunt: _Components, buses: Buses) -> Shunts:
    """A shunt that may be switched off."""
    on, mvar = shunt.is_on(), shunt.power("bs")
    bus = shunt.rows("shunt_bus", buses)
    banks = Shunts(id=shunt.id, name=shunt.text("name"), bus=bus, mvar=mvar, position=on, in_service=on)
    return taken(banks, (shunt.number("dispatchable", 0) != 0) & (mvar != 0))


def _storage(storage: _Components, buses: Buses) -> Storage:
    """A case has one rating and one efficiency for both ways: the lesser rating, and the same round trip."""
    ratings = [storage.power(f"{kind}_rating", np.inf) for kind in ("charge", "discharge", "thermal")]
    power = np.min(ratings, axis=0)
    storage.require(np.isfinite(power), "a charge_rating or a discharge_rating", power)
    qg_max, qg_min = 0 - storage.limits("qmin", "qmax", 0)  # of what it draws
    return Storage(
        id=storage.id,
        name=storage.text("name"),
        bus=storage.rows("storage_bus", buses),
        power=power,
        energy=storage.power("energy_rating"),
        energy_start=storage.power("energy", np.nan),
        efficiency=np.sqrt(storage.number("charge_efficiency", 1) * storage.number("discharge_efficiency", 1)),
        qg_min=qg_min,
        qg_max=qg_max,
        in_service=storage.is_on(),
    )


def _source(record: Record) -> list:
    source = record.get("source_id")
    return source if isinstance(source, list) else []


def _names(parts: _Components, places: list[str]) -> list[str]:
    """Its own, or else its place and then its id or circuit in the PSS/E file that it came from, or a count."""
    names, seen = [], Counter[str]()
    for name, place, record in zip(parts.text("name").tolist(), places, parts.records, strict=True):
        seen[place] += 1
        key = next((part.strip() for part in _source(record)[1:] if isinstance(part, str)), seen[place])
        names.append(name or f"{place} {key}")
    return names
