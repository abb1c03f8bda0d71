"""Lines, switching devices and transformers as the case's branches."""

from __future__ import annotations

from typing import Any

import numpy as np

from opfnet.grid.tables import Array, Branches, Buses
from opfnet.io.cases.psse.parser import RawFile
from opfnet.io.cases.psse.records import BusIndex, Records, number
from opfnet.io.cases.rows import stacked, taken

#: The STAT of a three-winding transformer at which only this winding is out.
_ALONE_OUT = {1: 4, 2: 2, 3: 3}


def lines(raw: RawFile, index: BusIndex) -> Branches:
    line = raw["branch"]
    if "NAME" in line:  # in a record of revision 33 a rating stands here, and every later field would be misread
        is_text = ["." not in token or np.isnan(number(token)) for token in line.tokens("NAME")]
        line.require(np.array(is_text, bool), "a name after B, as from revision 34 on", "NAME")
    half = line["B"] / 2
    return Branches(
        **_ends(line, index),
        **_ratings(line, "", raw.lines_limit_current),
        r=line["R"],
        x=line["X"],
        g_from=line["GI"],
        b_from=half + line["BI"],
        g_to=line["GJ"],
        b_to=half + line["BJ"],
        in_service=line.in_service(),
    )


def closed_switches(raw: RawFile, index: BusIndex) -> Branches:
    device = raw["switching device"]
    closed = device.where(device.code("STAT", (0, 1, 2)) > 0)  # 2 is stuck closed
    x = np.where(np.abs(closed["X"]) <= raw.zero_reactance, 0, closed["X"])
    return Branches(**_ends(closed, index), **_ratings(closed, "", raw.lines_limit_current), r=np.zeros(len(x)), x=x)


def two_windings(raw: RawFile, index: BusIndex) -> Branches:
    """PSS/E has a ratio on each side of the impedance. The second is moved through it, to the from end."""
    unit = raw["transformer"].where(index.rows(raw["transformer"], "K", optional=True) < 0)
    unit.require(unit["K"] == 0, "one bus of the bus section as K", "K")
    ends = _ends(unit, index)
    first, second = _Winding(unit, 1, index.base_kv[ends["bus_from"]]), _Winding(unit, 2, index.base_kv[ends["bus_to"]])
    impedance = _impedance(unit, "1-2", raw.base_mva) * first.correction(raw) * second.ratio**2
    return Branches(
        **ends,
        **_ratings(unit, "1", raw.transformers_limit_current),
        **first.columns(second.ratio),
        r=impedance.real,
        x=impedance.imag,
        **_at_from_bus(first.magnetising(raw.base_mva), first.ratio / second.ratio),
        in_service=unit.code("STAT", range(5)) > 0,
    )


def three_windings(raw: RawFile, index: BusIndex, buses: Buses) -> tuple[Buses, Branches]:
    """Each is three branches to a star point: a new bus, after `buses`, with no voltage limits to speak of."""
    unit = raw["transformer"].where(index.rows(raw["transformer"], "K", optional=True) >= 0)
    at = [index.rows(unit, field) for field in "IJK"]
    status, names, each = unit.code("STAT", range(5)), _names(unit, index, at), np.arange(len(unit))
    windings = [_Winding(unit, n + 1, index.base_kv[at[n]]) for n in range(3)]
    between = np.array([_impedance(unit, pair, raw.base_mva) for pair in ("1-2", "2-3", "3-1")])
    factors = np.array([winding.correction(raw) for winding in windings])
    corrects_pairs = unit.get("ZCOD", 0) == 1
    between = between * np.where(corrects_pairs, factors, 1)
    star = (between.sum(axis=0) / 2 - np.roll(between, -1, axis=0)) * np.where(corrects_pairs, 1, factors)
    iron = windings[0].magnetising(raw.base_mva)
    legs = [
        Branches(
            id=each,
            name=np.array([f"{name} winding {winding.n}" for name in names]),
            bus_from=rows,
            bus_to=len(buses) + each,
            **_ratings(unit, str(winding.n), raw.transformers_limit_current),
            **winding.columns(1.0),
            r=impedance.real,
            x=impedance.imag,
            **_at_from_bus(iron * (winding.n == 1), winding.ratio),
            in_service=(status > 0) & (status != _ALONE_OUT[winding.n]),
        )
        for winding, rows, impedance in zip(windings, at, star, strict=True)
    ]
    points = Buses(
        id=buses.id.max() + 1 + each,
        name=np.array([f"{name} star" for name in names]),
        **{place: getattr(buses, place)[at[0]] for place in ("area", "area_name", "zone", "zone_name", "x", "y")},
        vm_min=np.array(0.5),
        vm_max=np.array(1.5),
        vm=unit["VMSTAR"],
        va=unit["ANSTAR"],
        in_service=status > 0,
        is_inner=np.array(True),
    )
    return points, taken(stacked(*legs), (each[:, None] + len(unit) * np.arange(3)).ravel())


class _Winding:
    """Winding `n` of some transformers, whose buses have the base voltage `base_kv`."""

    def __init__(self, unit: Records, n: int, base_kv: Array) -> None:
        self.unit, self.n = unit, n
        code, given, nominal = unit.code("CW", (1, 2, 3)), unit[f"WINDV{n}"], unit[f"NOMV{n}"]
        needs_base = (code == 2) | ((nominal != 0) & ((code == 3) | ((unit["CM"] == 2) & (n == 1))))
        unit.require(~needs_base | (base_kv > 0), f"a base voltage at the bus of winding {n}, whose data is in kV")
        self.nominal = np.where((nominal == 0) | ~needs_base, 1, nominal / base_kv)  #: p.u. of the bus's base
        self.per_unit = np.select([code == 2, code == 3], [1 / base_kv, self.nominal], 1)  #: of WINDV, RMA and RMI
        self.default = np.where(code == 3, self.nominal, 1)
        self.ratio = np.where(given == 0, self.default, given * self.per_unit)

    def field(self, name: str) -> Array:
        return self.unit[f"{name}{self.n}"]

    def columns(self, other_ratio: Array | float) -> dict[str, Any]:
        """The tap and the shift, with their ranges where the control mode COD moves them."""
        mode, limits = np.abs(self.field("COD")), np.stack([self.field("RMI"), self.field("RMA")])
        ratios = np.where(np.isnan(limits), self.default * [[0.9], [1.1]], limits * self.per_unit) / other_ratio
        tap_min, tap_max = np.where(np.isin(mode, (1, 2)) & (ratios > 0).all(axis=0), np.sort(ratios, axis=0), np.nan)
        shift_min, shift_max = np.where(np.isin(mode, (3, 5)), np.sort(limits, axis=0), np.nan)
        steps = self.field("NTP") - 1
        return {
            "tap": self.ratio / other_ratio,
            "tap_min": tap_min,
            "tap_max": tap_max,
            "tap_step": np.where(steps > 0, np.nan_to_num((tap_max - tap_min) / steps), 0),
            "shift": self.field("ANG"),
            "shift_min": shift_min,
            "shift_max": shift_max,
        }

    def correction(self, raw: RawFile) -> Array:
        """The factor on the impedance at the present ratio or angle. Beyond a table's ends it stays as it is there."""
        table, factor = self.field("TAB"), np.ones(len(self.unit), complex)
        is_known = (table == 0) | np.isin(table, list(raw.corrections)) | (self.unit["STAT"] == 0)
        self.unit.require(is_known, f"an impedance correction table of this file as TAB{self.n}", f"TAB{self.n}")
        angle, moves_tap = self.field("ANG"), np.isin(np.abs(self.field("COD")), (1, 2))
        for key in raw.corrections.keys() & set(table.tolist()):
            (at, factors), rows = raw.corrections[key], table == key
            # A table does not say what it is a function of. Its span does, unless that fits a ratio that is controlled.
            by_angle = (at[0] <= 0) | (~moves_tap[rows] & (at[0] < 0.5 or at[-1] > 1.5))
            factor[rows] = np.interp(np.where(by_angle, angle[rows], self.ratio[rows]), at, factors)
        return factor

    def magnetising(self, base_mva: float) -> Array:
        """With CM = 2 the file gives the no-load loss in W and the exciting current, at the nominal voltage."""
        first, second = self.unit["MAG1"], self.unit["MAG2"]
        conductance, size = first / 1e6 / base_mva, second * _own_base(self.unit, "1-2", base_mva) / base_mva
        measured = (conductance - 1j * np.sqrt(np.maximum(size**2 - conductance**2, 0))) / self.nominal**2
        return np.where(self.unit.code("CM", (1, 2)) == 2, measured, first + 1j * second)


def _at_from_bus(admittance: Array, tap: Array) -> dict[str, Any]:
    """A branch's own shunt lies behind its tap."""
    return {"g_from": admittance.real * tap**2, "b_from": admittance.imag * tap**2}


def _own_base(unit: Records, pair: str, base_mva: float) -> Array:
    given = unit[f"SBASE{pair}"]
    return np.where(given == 0, base_mva, given)


def _impedance(unit: Records, pair: str, base_mva: float) -> Array:
    """Between two windings, on the system's base. With CZ = 3 the file gives the load loss in W and the magnitude."""
    code, r, x, own = unit.code("CZ", (1, 2, 3)), unit[f"R{pair}"], unit[f"X{pair}"], _own_base(unit, pair, base_mva)
    r = np.where(code == 3, r / 1e6 / own, r)
    expected = f"an impedance X{pair} of at least the resistance that the load loss R{pair} gives"
    unit.require((code != 3) | (np.abs(x) >= r), expected, f"X{pair}", f"R{pair}")
    x = np.where(code == 3, np.sign(x) * np.sqrt(x**2 - r**2), x)
    return (r + 1j * x) * np.where(code == 1, 1, base_mva / own)


def _ends(records: Records, index: BusIndex) -> dict[str, Any]:
    at = [index.rows(records, field) for field in "IJ"]
    return {"id": np.arange(len(records)), "name": _names(records, index, at), "bus_from": at[0], "bus_to": at[1]}


def _names(records: Records, index: BusIndex, at: list[Array]) -> list[str]:
    paths = map("-".join, zip(*(map(str, index.numbers[rows].tolist()) for rows in at), strict=True))
    parts = zip(records.text("NAME"), paths, records.text("CKT"), strict=True)
    return [name or f"{path} ckt {circuit or 1}" for name, path, circuit in parts]


def _ratings(records: Records, winding: str, are_currents: bool) -> dict[str, Any]:
    normal, short, emergency = (records[f"RAT{kind}{winding}"] for kind in "ABC")
    normal = np.where((normal == 0) | (normal >= 1e10), np.inf, normal)
    return {
        "rating_from": normal,
        "rating_to": normal,
        "limits_current": are_currents & np.isfinite(normal),
        "rating_b": np.where(short > 0, short, np.nan),
        "rating_c": np.where(emergency > 0, emergency, np.nan),
    }
