"""The elements of a pandapower net that no dispatch controls: loads, motors, wards and shunts."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.network import sum_columns
from opfnet.grid.tables import Array, Shunts
from opfnet.io.cases.pandapower.model import PerUnitNet
from opfnet.io.cases.pandapower.tables import bus_rows, ids_of, is_controllable, optional, require, text


class Consumers(NamedTuple):
    """The rows of one table."""

    kind: str
    table: pd.DataFrame
    bus: Array
    demand: Array  #: (3, n) complex MVA at 1 p.u.; row k goes with the voltage to the power k
    shunt: Array  #: (n,) complex MVA at 1 p.u. of a further admittance, which pandapower's model holds already


def consumers(model: PerUnitNet) -> list[Consumers]:
    net = model.net
    load, motor = net.load[~is_controllable(net.load, "load")], net.motor
    electrical = motor.pn_mech_mw * motor.loading_percent / motor.efficiency_percent * motor.scaling
    wards = [(kind, net[kind]) for kind in ("ward", "xward")]
    drawn = [
        ("load", load, (load.p_mw + 1j * load.q_mvar) * load.scaling, 0),
        ("motor", motor, electrical * (1 + 1j * np.tan(np.arccos(motor.cos_phi.to_numpy(float)))), 0),
        *((kind, ward, ward.ps_mw + 1j * ward.qs_mvar, ward.pz_mw + 1j * ward.qz_mvar) for kind, ward in wards),
        ("shunt", net.shunt, 0, _shunt_power(net, optional(net.shunt, "step", 1.0))),
    ]
    for kind, sign in (("asymmetric_load", 1), ("asymmetric_sgen", -1)):
        phases = sum(net[kind][f"p_{phase}_mw"] + 1j * net[kind][f"q_{phase}_mvar"] for phase in "abc")
        drawn.append((kind, net[kind], sign * phases * net[kind].scaling, 0))
    of_p, of_q = (_shares(model, power) for power in "pq")
    found = []
    for kind, table, *powers in drawn:
        power, shunt = (np.where(table.in_service, np.asarray(values, complex), 0) for values in powers)
        require(table, kind, np.isfinite(power + shunt), "expected finite numbers as its power and scaling")
        bus = bus_rows(net, table)
        found.append(Consumers(kind, table, bus, power.real * of_p[:, bus] + 1j * power.imag * of_q[:, bus], shunt))
    return found


def demand(model: PerUnitNet) -> Array:
    """(3, n_bus) complex MVA at 1 p.u. of constant power, current and impedance."""
    parts = consumers(model)
    bus = np.concatenate([part.bus for part in parts])
    return sum_columns(np.hstack([part.demand for part in parts]), bus, len(model.node))


def shunts(net: Any) -> Shunts:
    """Those with a step to take. pandapower marks no shunt as switchable, and a fixed one is at step 1 of 1."""
    step, most = optional(net.shunt, "step", 1.0), optional(net.shunt, "max_step", 1.0)
    most = np.ceil(np.maximum(most, step))
    now, full = (-np.nan_to_num(_shunt_power(net, steps).imag) for steps in (step, most))
    kept = ((most > 1) | (step < most)) & (full != 0)
    table, mvar = net.shunt[kept], full[kept] / most[kept]
    return Shunts(
        id=ids_of(table, "shunt"),
        name=text(table, "name"),
        bus=bus_rows(net, table),
        mvar=mvar,
        steps=most[kept],
        position=np.round(now[kept] / mvar, 12),
        in_service=table.in_service,
    )


def _shares(model: PerUnitNet, power: str) -> Array:
    """(3, n_bus) of constant power, current and impedance: as in runpp, the plain mean over the loads at a bus."""
    load, n_bus = model.net.load, len(model.node)
    load = load[load.in_service.to_numpy(bool) & bool(model.options.voltage_depend_loads)]
    columns = [f"const_{law}_{power}_percent" for law in "iz"]
    if "const_z_percent" in load:
        columns = [name.replace(f"_{power}_", "_") for name in columns]
    shares = np.stack([optional(load, name, 0.0) for name in columns]) / 100
    require(load, "load", shares.sum(axis=0) <= 1 + 1e-12, f"expected at most 100 in {' plus '.join(columns)}")
    fixed = ~is_controllable(load, "load")
    require(load, "load", fixed | ~shares.any(axis=0), f"expected 0 in {' and '.join(columns)}, as it is controllable")
    node = model.node[bus_rows(model.net, load[fixed])]
    mean = sum_columns(shares[:, fixed], node, n_bus) / np.maximum(np.bincount(node, minlength=n_bus), 1)
    return np.vstack([1 - mean.sum(axis=0), mean])[:, model.node]


def _shunt_power(net: Any, step: Array) -> Array:
    """(n_shunt,) complex MVA that each draws at 1 p.u. with so many steps on."""
    table = net.shunt
    power = (table.p_mw + 1j * table.q_mvar).to_numpy(complex) * step
    if (tabled := optional(table, "step_dependency_table", False)).any():
        known = net.shunt_characteristic_table.astype({"id_characteristic": float, "step": float})
        wanted = pd.MultiIndex.from_arrays([optional(table, "id_characteristic_table", np.nan), step])
        found = known.set_index(["id_characteristic", "step"]).reindex(wanted)
        power = np.where(tabled, optional(found, "p_mw", np.nan) + 1j * optional(found, "q_mvar", np.nan), power)
    bus_kv = net.bus.vn_kv.to_numpy(float)[bus_rows(net, table)]
    return power * np.nan_to_num(bus_kv / optional(table, "vn_kv", np.nan), nan=1) ** 2
