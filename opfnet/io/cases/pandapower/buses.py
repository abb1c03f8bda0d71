"""A pandapower net's buses, with the inner ones of its model: limits, references, islands, names and places."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array, Branches, Buses
from opfnet.io.cases.groups import first_of_group
from opfnet.io.cases.pandapower.loads import demand
from opfnet.io.cases.pandapower.model import PerUnitNet
from opfnet.io.cases.pandapower.tables import bus_rows, is_controllable, optional, require, stored, text

_INNER_VOLTAGE = (0.5, 1.5)  #: p.u.; only keeps a bus that the user never sees away from the collapsed solution


def buses(model: PerUnitNet, branches: Branches, xward_buses: Array) -> tuple[Buses, Array]:
    """The table, and which of its buses are in a section that has load and no slack.

    pandapower leaves such a section out. Here it stays in service, so that its load counts as unserved.
    """
    from pandapower.pypower import idx_bus

    net, node, n = model.net, model.node, len(model.node)
    n_inner, leads = n - len(net.bus), node == np.arange(n)
    supplied = model.bus[:, idx_bus.BUS_TYPE] != idx_bus.NONE
    usable = np.r_[net.bus.in_service.to_numpy(bool), np.ones(n_inner, bool)]
    ends = np.stack([branches.bus_from, branches.bus_to])
    island = first_of_group(n, node[ends[:, branches.in_service & usable[ends].all(axis=0)]])[node]
    power, current, impedance = drawn = demand(model)
    stranded = usable & ~supplied & np.isin(island, island[usable & (drawn.real.sum(axis=0) > 0)])
    vm_min, vm_max = _voltage_limits(model, xward_buses, supplied)
    details = _details(model)

    # Like runopp, hold one angle in each island: that of its first slack.
    slacks = [net.ext_grid[net.ext_grid.in_service], net.gen[net.gen.slack & net.gen.in_service]]
    bus = np.concatenate([bus_rows(net, table) for table in slacks])
    angle = np.concatenate([optional(table, "va_degree", 0.0) for table in slacks])
    chosen = np.unique(island[bus], return_index=True)[1]
    angle *= bool(model.options.calculate_voltage_angles)
    details["va"][bus[: len(slacks[0])]] = angle[: len(slacks[0])]  # a power flow holds that of every ext_grid
    details["va"][bus[chosen]] = angle[chosen]
    table = Buses(
        id=np.r_[net.bus.index, net.bus.index.max() + 1 + np.arange(n_inner)],
        pd=power.real,
        qd=power.imag,
        pd_current=current.real,
        qd_current=current.imag,
        gs=model.bus[:, idx_bus.GS] * leads + impedance.real,
        bs=model.bus[:, idx_bus.BS] * leads - impedance.imag,
        vm_min=vm_min,
        vm_max=vm_max,
        is_reference=np.isin(np.arange(n), bus[chosen]),
        base_kv=model.bus[:, idx_bus.BASE_KV],
        in_service=supplied | stranded,
        fused_to=np.where(leads, -1, node),
        is_inner=np.arange(n) >= len(net.bus),
        **details,
    )
    return table, stranded


def _voltage_limits(model: PerUnitNet, xward_buses: Array, supplied: Array) -> tuple[Array, Array]:
    """The buses' limits, narrowed by those of their generators. A set point that is held overrides both."""
    net = model.net
    vm_min, vm_max = (np.full(len(model.node), limit) for limit in _INNER_VOLTAGE)
    vm_min[: len(net.bus)] = optional(net.bus, "min_vm_pu", 0.0)
    vm_max[: len(net.bus)] = optional(net.bus, "max_vm_pu", 2.0)
    running = net.gen[net.gen.in_service]
    np.maximum.at(vm_min, bus_rows(net, running), optional(running, "min_vm_pu", 0.0))
    np.minimum.at(vm_max, bus_rows(net, running), optional(running, "max_vm_pu", np.inf))
    held = np.full(len(model.node), np.nan)
    for kind in ("ext_grid", "gen", "xward"):
        table = net[kind]
        bus = xward_buses if kind == "xward" else bus_rows(net, table)
        holds = table.in_service.to_numpy(bool) & supplied[bus] & ~is_controllable(table, kind)
        table, node = table[holds], model.node[bus[holds]]
        held[node] = np.where(np.isnan(held[node]), table.vm_pu, held[node])
        require(table, kind, np.isclose(held[node], table.vm_pu), "expected one voltage set point at its bus")
    fixed = held[model.node]
    return np.where(np.isnan(fixed), vm_min, fixed), np.where(np.isnan(fixed), vm_max, fixed)


def _details(model: PerUnitNet) -> dict[str, Array]:
    """Names, places and the stored state. An inner bus is named after its branch, and lies at the nearest bus."""
    net, n_own, n = model.net, len(model.net.bus), len(model.node)
    names, nearest = text(net.bus, "name").tolist() + [""] * (n - n_own), np.arange(n)
    vm, va = np.ones(n), np.zeros(n)
    vm[:n_own], va[:n_own] = stored(net, "bus", net.bus, "vm_pu", 1.0), stored(net, "bus", net.bus, "va_degree", 0.0)
    for run in model.runs:
        for end, side in enumerate(run.sides):
            bus = model.ends[end, run.rows]
            table, bus = run.table[bus >= n_own], bus[bus >= n_own]
            if len(table) and (run.bus_column(end) or end == 1):
                nearest[bus] = bus_rows(net, table, run.bus_column(end) or run.bus_column(0))
                vm[bus] = stored(net, run.kind, table, f"vm_{side}_pu", 1.0)
                va[bus] = stored(net, run.kind, table, f"va_{side}_degree", 0.0)
                for row, index in zip(bus, table.index, strict=True):
                    names[row] = f"{run.kind} {index} {'inner bus' if side == 'internal' else f'open {side} end'}"
    x, y = np.array([_place(geo) for geo in net.bus.get("geo", [None] * n_own)]).T[:, nearest]
    area, zone = _labels(net.bus, "area" if "area" in net.bus else "subnet"), _labels(net.bus, "zone")
    return {"name": np.array(names), "vm": vm, "va": va, "x": x, "y": y, "area": area[nearest], "zone": zone[nearest]}


def _labels(table: pd.DataFrame, name: str) -> Array:
    """Whole numbers if all are, else text."""
    words = text(table, name)
    numbers = np.where(words == "", "0", words)
    return numbers.astype(int) if (np.char.isdecimal(numbers) & (np.char.str_len(numbers) < 10)).all() else words


def _place(geo: Any) -> tuple[float, float]:
    """The middle of a GeoJSON point or busbar. As in pandapower's plots, a bus with anything else has no place."""
    try:
        points = np.array((json.loads(geo) if isinstance(geo, str) else geo)["coordinates"], float, ndmin=2)
        return points[:, 0].mean(), points[:, 1].mean()
    except (TypeError, ValueError, LookupError):
        return np.nan, np.nan
