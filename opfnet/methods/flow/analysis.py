"""What is worked out once for a case: the order of its nodes, their constants, and what each quantity feeds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.network import Network, network_of
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.kernel.graph import records
from opfnet.kernel.ordering import Ordering, order
from opfnet.methods.flow.layout import BRANCH, NODE, QUANTITY, TIE, Grid
from opfnet.methods.flow.newton import TOLERANCE

ROUNDING = 4e-15  #: of the admittances at a bus: no balance can be computed more closely


class Wiring(NamedTuple):
    """For each quantity: pg and qg of the generators, then -p, q_from and q_to of the DC lines."""

    bus: Array  #: whose balance it feeds
    second: Array  #: the to bus of a DC line's p; else the same
    is_active: Array
    regulated: Array  #: the bus whose voltage it holds; -1 if it holds none


def wiring_of(case: Case) -> Wiring:
    return case.built(_wiring)


def _wiring(case: Case) -> Wiring:
    network, units, lines = network_of(case), case.generators, case.dc_lines
    injections, node, n = network.injections, network.node, network.injections.dispatch.shape[0]
    holds = units.holds_voltage & np.isnan(units.q_per_p)
    is_remote = (units.regulated_bus >= 0) & case.buses.in_service[units.regulated_bus]
    regulated = np.r_[
        np.full(case.n_gen, -1),
        np.where(holds, node[np.where(is_remote, units.regulated_bus, units.bus)], -1),
        np.full(len(lines), -1),
        np.where(np.isnan(lines.vm_from), -1, node[lines.bus_from]),
        np.where(np.isnan(lines.vm_to), -1, node[lines.bus_to]),
    ]
    bus = injections.row[:n] % case.n_bus
    holding = (regulated >= 0) & np.r_[np.tile(units.in_service, 2), np.tile(lines.in_service, 3)]
    is_torn = np.bincount(np.unique([bus[holding], regulated[holding]], axis=1)[0], minlength=case.n_bus) > 1
    torn = (holding & is_torn[bus] & (regulated != bus))[case.n_gen : 2 * case.n_gen]
    refuse(units, torn, "the same regulated_bus as the other units at its bus, which can hold only one voltage")
    return Wiring(bus, injections.second_row[:n] % case.n_bus, injections.row[:n] < case.n_bus, regulated)


def external_grids(case: Case) -> Array:
    """(n_gen,) those of pandapower. One in an island is its reference, but in a power flow each holds its angle."""
    return np.char.startswith(case.generators.id.astype(str), "ext_grid ")


def build_grid(case: Case) -> Grid:
    network, wiring, n_bus = network_of(case), wiring_of(case), case.n_bus
    remote = np.flatnonzero((wiring.regulated >= 0) & (wiring.regulated != wiring.bus))
    watched, of_unit = np.unique(wiring.regulated[remote], return_inverse=True)
    controllers = n_bus + np.arange(len(watched))
    tied = np.array([np.r_[watched, wiring.bus[remote]], np.r_[controllers, controllers[of_unit]]])
    tied, tie_of = np.unique(tied, axis=1, return_inverse=True)
    ordering = order(np.hstack([network.ends, tied]), n_bus + len(watched))
    position, size = ordering.position, _typical_load(case)

    stiffness = np.bincount(network.ends.ravel(), np.abs(network.mutual).ravel(), n_bus) + size
    angles, outside = network.va_reference.copy(), case.generators.bus[external_grids(case)]
    angles[network.node[outside]] = np.radians(case.buses.va[outside])
    nodes = np.zeros(len(position), NODE)
    nodes[position[:n_bus]] = records(
        NODE, shunt_p=network.shunt.real, shunt_q=network.shunt.imag, current_p=network.current.real,
        current_q=network.current.imag, per_tolerance=1 / (TOLERANCE * size + ROUNDING * stiffness),
        stiffness=stiffness, va_reference=np.where(network.is_reference, network.va_reference, angles),
    )  # fmt: skip
    nodes["bus"][position] = np.arange(len(position))
    nodes["per_tolerance"][position[controllers]] = 10 / TOLERANCE
    nodes["controller"][position[watched]] = position[controllers]
    nodes["tie"][position[watched]] = 1 + tie_of.ravel()[: len(watched)]

    n = len(wiring.bus)
    quantities = records(
        QUANTITY, bus=wiring.bus, node=position[wiring.bus], second=position[wiring.second], is_active=wiring.is_active,
        second_is_active=network.injections.second_row[:n] < n_bus, second_share=network.injections.second_share[:n],
    )  # fmt: skip
    quantities["tie"][remote] = 1 + tie_of.ravel()[len(watched) :]
    at_bus, at_controller = position[tied]
    ties = records(
        TIE, block=np.r_[0, ordering.block(at_bus, at_controller)], is_flipped=np.r_[0, at_bus < at_controller]
    )
    branches, slot = _branches(network, ordering)
    return Grid(
        ordering.schedule(branches["block"]), nodes, branches, quantities, ties, position[:n_bus].astype(np.uint32),
        position[controllers], slot, network.controls.branch, position[network.controls.bank_bus], size,
    )  # fmt: skip


def _branches(network: Network, ordering: Ordering) -> tuple[Array, Array]:
    """A branch from a node to itself is never on. It adds nothing to the diagonal, which is written after it."""
    ends = ordering.position[network.ends]
    blocks, near = ordering.block(*ends), ends.argmax(axis=0)
    rows = np.argsort(blocks, kind="stable")
    columns = {"source": rows, "starts_near": near[rows] == 0}
    for name, end in (("near", near[rows]), ("far", 1 - near[rows])):
        columns[name] = ends[end, rows]
        for kind in ("own", "mutual"):
            values = getattr(network, kind)[end, rows]
            columns |= {f"{kind}_{name}_p": values.real, f"{kind}_{name}_q": values.imag}
    branches = records(BRANCH, block=blocks[rows], is_first=np.diff(blocks[rows], prepend=-1) != 0, **columns)
    return branches, np.argsort(rows).astype(np.uint32)


def _typical_load(case: Case) -> float:
    """p.u. Newton's method knows no scale but its tolerances, which follow this and so suit any baseMVA."""
    network, sizes = network_of(case), np.hypot(case.pd, case.qd)[case.buses.in_service] / case.base_mva
    if sizes.any():
        return min(float(sizes[sizes > 0].mean()), 1.0)
    admittance = np.abs(network.mutual[0, case.branches.in_service])
    return min(0.01 * float(np.median(admittance)), 1.0) if len(admittance) else 1.0
