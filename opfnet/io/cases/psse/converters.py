"""Two-terminal and VSC DC lines, held at their schedules. The DC side is in kV, kA and ohms."""

from __future__ import annotations

from typing import Any

import numpy as np

from opfnet.grid.tables import Array, Buses, DcLines
from opfnet.io.cases.psse.parser import RawFile
from opfnet.io.cases.psse.records import BusIndex, Records


def two_terminal(raw: RawFile, index: BusIndex, buses: Buses) -> DcLines:
    """The line holds VSCHD at the point that lies RCOMP from the inverter."""
    line = raw["two-terminal DC line"]
    mode, order, voltage = line.code("STAT", (0, 1, 2)), line["SETVL"], line["VSCHD"]
    resistance, compounding = line["RDC"], line["RCOMP"]
    # Converters from other formats leave a line without losses at 0 kV. Any voltage gives it the same powers.
    voltage = np.where((voltage == 0) & (mode == 1) & (resistance == 0), 1, voltage)
    # A positive order is the AC power at the rectifier, a negative one that at the inverter.
    beyond = np.where(order > 0, resistance + _resistance(line, "R"), _resistance(line, "I"))
    current = _current(np.abs(order), voltage, beyond - compounding)
    current = np.where(voltage - compounding * current < line["VCMOD"], np.abs(order) / voltage, current)
    current = np.where(mode == 2, np.abs(order) / 1000, current)
    at_inverter = voltage - compounding * current
    is_possible = np.isfinite(current) & (at_inverter > 0)
    line.require(is_possible | (mode == 0), "an order SETVL that the voltage VSCHD can carry", "SETVL", "VSCHD")
    current, at_inverter = np.where(is_possible, [current, at_inverter], 0)

    rectifier, inverter = index.rows(line, "IPR"), index.rows(line, "IPI")
    sent, q_from = _bridges(line, "R", at_inverter + resistance * current, current, buses.vm[rectifier])
    received, q_to = _bridges(line, "I", at_inverter, current, buses.vm[inverter])
    return DcLines(
        id=np.arange(len(line)),
        name=np.array(line.text("NAME")),
        bus_from=rectifier,
        bus_to=inverter,
        **_held("p", sent),
        **_held("q_from", -q_from),
        **_held("q_to", -q_to),
        loss_share=np.where(sent > 0, 1 - received / sent, 0),
        in_service=mode > 0,
    )


def _resistance(line: Records, end: str) -> Array:
    """Of a converter's transformers, on the way from the DC side to the AC side: so negative for the inverter."""
    return (2 if end == "R" else -2) * line[f"NB{end}"] * line[f"RC{end}"]


def _bridges(line: Records, end: str, voltage: Array, current: Array, vm: Array) -> tuple[Array, Array]:
    """The MW through the AC side of a line-commutated converter, and the MVAr that it draws at the AC voltage `vm`."""
    count = line[f"NB{end}"]
    inner = voltage + _resistance(line, end) * current
    drop = 3 / np.pi * count * (line[f"XC{end}"] - line[f"XCAP{end}"]) * current
    no_load = 3 * np.sqrt(2) / np.pi * count * vm * line[f"EBAS{end}"] * line[f"TR{end}"] / line[f"TAP{end}"]
    # Where the stored tap would take the firing or extinction angle past a limit, the tap changer holds it there.
    limits = np.radians(np.sort([line[f"ANMN{end}"], line[f"ANMX{end}"]], axis=0))
    start = np.clip(np.arccos(np.fmin((inner + drop) / no_load, 1)), *limits)
    finish = np.arccos(np.clip(np.cos(start) * (inner - drop) / (inner + drop), -1, 1))
    overlap = finish - start
    q_per_p = (2 * overlap + np.sin(2 * start) - np.sin(2 * finish)) / (np.cos(2 * start) - np.cos(2 * finish))
    return inner * current, inner * current * np.where(np.abs(overlap) > 1e-6, q_per_p, np.tan(start))


def voltage_sourced(raw: RawFile, index: BusIndex, buses: Buses) -> DcLines:
    """One converter (TYPE 2) feeds DCSET MW into its bus, and the other (TYPE 1) holds DCSET kV."""
    line = raw["VSC DC line"]
    kind = np.array([line.code(f"TYPE{n}", (0, 1, 2)) for n in (1, 2)])
    on, carries = line.in_service() & kind.any(axis=0), kind.all(axis=0)
    line.require(~(on & carries) | (kind[0] != kind[1]), "one converter of TYPE 1 and one of TYPE 2", "TYPE1", "TYPE2")
    setting, fixed, per_current, least = (_both(line, name) for name in ("DCSET", "ALOSS", "BLOSS", "MINLOSS"))
    voltage, order = ((setting * (kind == code)).sum(axis=0) * carries for code in (1, 2))

    current = np.zeros(len(line))  # towards the converter of TYPE 2
    for _ in range(20):  # losses depend a little on the current that they add to
        loss = np.maximum(fixed + 1000 * per_current * np.abs(current), least) / 1000 * (kind > 0)
        current = np.where(carries, _current(order + (loss * (kind == 2)).sum(axis=0), voltage, -line["RDC"]), 0)
    line.require(np.isfinite(current) | ~on, "a power that the DC voltage can carry, as DCSET", "DCSET1", "DCSET2")
    fed = np.nan_to_num(np.where(carries & (kind == 2), order, -voltage * current - loss))
    ends: dict[str, Any] = {}
    for k, side in enumerate(("from", "to")):
        ends |= _ac_side(line, k + 1, side, fed[k], index, buses)
    return DcLines(
        id=np.arange(len(line)),
        name=np.array(line.text("NAME")),
        **ends,
        **_held("p", -fed[0]),
        loss=-fed.sum(axis=0),
        in_service=on,
    )


def _ac_side(line: Records, n: int, side: str, fed: Array, index: BusIndex, buses: Buses) -> dict[str, Any]:
    """A converter holds a voltage (MODE 1) with the MVAr that its ratings leave, or a power factor (MODE 2)."""
    bus, setting, works = index.rows(line, f"IBUS{n}"), line[f"ACSET{n}"], line[f"TYPE{n}"] > 0
    holds = line.code(f"MODE{n}", (0, 1, 2)) == 1
    ratings = np.stack([line[f"SMAX{n}"], np.sqrt(3) * buses.vm[bus] * buses.base_kv[bus] * line[f"IMAX{n}"] / 1000])
    spare = np.sqrt(np.maximum(np.where(ratings > 0, ratings, np.inf).min(axis=0) ** 2 - fed**2, 0))
    is_idle = ~works | (line["STAT"] == 0)
    line.require(holds | is_idle | (setting != 0) & (np.abs(setting) <= 1), f"a power factor as ACSET{n}", f"ACSET{n}")
    limits = np.where(holds, [line[f"MINQ{n}"], line[f"MAXQ{n}"]], fed * q_per_p(setting))
    low, high = np.clip(limits, -spare, spare) * works
    remote = index.rows(line, f"REMOT{n}", optional=True)
    # A case has no place for a converter's remote bus, so its own keeps the voltage that served it.
    vm = np.where((remote < 0) | (remote == bus), setting, buses.vm[bus])
    return {
        f"bus_{side}": bus,
        f"q_{side}": np.clip(0, low, high),
        f"q_{side}_min": low,
        f"q_{side}_max": high,
        f"vm_{side}": np.where(holds & works, vm, np.nan),
    }


def q_per_p(power_factor: Array) -> Array:
    """At a negative power factor, Q opposes P."""
    return np.where(power_factor == 0, 0, np.sqrt(np.maximum(1 - power_factor**2, 0)) / power_factor)


def _current(power: Array, voltage: Array, resistance: Array) -> Array:
    """At which (voltage + resistance·current)·current is `power`."""
    return np.where(power == 0, 0, 2 * power / (voltage + np.sqrt(voltage**2 + 4 * resistance * power)))


def _both(line: Records, field: str) -> Array:
    return np.stack([line[f"{field}1"], line[f"{field}2"]])


def _held(quantity: str, value: Array) -> dict[str, Any]:
    return {quantity: value, f"{quantity}_min": value, f"{quantity}_max": value}
