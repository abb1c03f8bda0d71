"""A case in per unit and radians. Every bus and branch keeps its row; one that is out of service is an outage."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.controls import Controls, build_controls
from opfnet.grid.injections import Injections, build_injections
from opfnet.grid.rows import Rows, build_rows
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse


@dataclass(frozen=True, eq=False)
class Network:
    """The power that enters a branch at one end is own·|V|² + mutual·V·conj(V at the other end).

    Arrays of shape (2, n_branch) hold the from ends and then the to ends.
    """

    node: Array  #: (n_bus,) the bus that carries each bus's voltage and balance: itself unless it is fused
    shunt: Array  #: (n_bus,) complex; the power drawn is shunt·|V|²
    current: Array  #: (n_bus,) complex; constant-current loads draw current·|V|
    vm_min: Array  #: (n_bus,)
    vm_max: Array
    voltage_penalty: Array  #: (n_bus,) $/h for each p.u. outside that range; infinite where it is hard
    is_reference: Array  #: (n_bus,) the references that the case names
    va_reference: Array  #: (n_bus,) the angle that each bus has when it is a reference
    ends: Array  #: (2, n_branch) bus
    own: Array  #: (2, n_branch) complex
    mutual: Array  #: (2, n_branch) complex
    rating: Array  #: (2, n_branch) bound on |S|, or on |S| / |V| where `limits_current`; may be infinite
    limits_current: Array  #: (n_branch,)
    overload_penalty: Array  #: (n_branch,) $/h for each p.u. above the rating; infinite where it is hard
    angle_min: Array  #: (n_branch,) may be infinite
    angle_max: Array
    injections: Injections
    rows: Rows
    controls: Controls

    @property
    def n_bus(self) -> int:
        return len(self.node)

    @property
    def n_branch(self) -> int:
        return self.ends.shape[1]


def sum_columns(values: Array, into: Array, width: int) -> Array:
    """(..., width): column k of `values` is added to column `into[k]`."""
    total = np.zeros((width, *values.shape[:-1]), values.dtype)
    np.add.at(total, into, np.moveaxis(values, -1, 0))
    return np.moveaxis(total, 0, -1)


def network_of(case: Case) -> Network:
    return case.built(build_network)


def require_hard_limits(case: Case, who: str) -> None:
    for table, name in ((case.branches, "overload_penalty"), (case.buses, "voltage_penalty")):
        expected = f"hard limits, as {who} cannot model soft ones; the methods 'ac' and 'ipopt' can"
        refuse(table, np.isfinite(getattr(table, name)), expected, name)


def voltage_range(case: Case, vm_min: Array, vm_max: Array) -> tuple[Array, Array]:
    """From the buses' limits (..., n_bus): a bus also keeps those of the buses that are fused to it."""
    live, fused_to = case.buses.in_service, case.buses.fused_to
    vm_min, vm_max = np.where(live, np.maximum(vm_min, 0), 0.9), np.where(live, vm_max, 1.1)
    fused = np.flatnonzero(live & (fused_to >= 0))
    np.maximum.at(vm_min.T, fused_to[fused], vm_min.T[fused])
    np.minimum.at(vm_max.T, fused_to[fused], vm_max.T[fused])
    return vm_min, vm_max


def build_network(case: Case) -> Network:
    buses, branches = case.buses, case.branches
    rows = np.arange(case.n_bus)
    node = np.where(buses.fused_to < 0, rows, buses.fused_to)
    live = buses.in_service
    shunt = sum_columns(live * (buses.gs - 1j * buses.bs) / case.base_mva, node, case.n_bus)
    vm_min, vm_max = voltage_range(case, buses.vm_min, buses.vm_max)
    refuse(buses, vm_min > vm_max, "a voltage range that overlaps those of the buses fused to it", "vm_min", "vm_max")
    voltage_penalty = np.where(live, buses.voltage_penalty, np.inf)
    np.maximum.at(voltage_penalty, node[live], voltage_penalty[live])
    is_reference, va_reference = np.zeros(case.n_bus, bool), np.zeros(case.n_bus)
    references = np.flatnonzero(buses.is_reference & live)
    is_reference[node[references]], va_reference[node[references]] = True, np.radians(buses.va[references])

    ends = node[np.stack([branches.bus_from, branches.bus_to])]
    refuse(branches, branches.in_service & (ends[0] == ends[1]), "two buses that no closed switch joins")
    impedance = branches.r + 1j * branches.x
    series = np.divide(1, impedance, out=np.zeros(case.n_branch, complex), where=impedance != 0)
    ratio = branches.tap * np.exp(1j * np.radians(branches.shift))
    own = [
        (series + branches.g_from + 1j * branches.b_from) / branches.tap**2,
        series + branches.g_to + 1j * branches.b_to,
    ]
    injections = build_injections(case, node)
    return Network(
        node=node,
        shunt=shunt,
        current=sum_columns(live * (buses.pd_current + 1j * buses.qd_current) / case.base_mva, node, case.n_bus),
        vm_min=vm_min,
        vm_max=vm_max,
        voltage_penalty=np.where(node == rows, voltage_penalty, np.inf),
        is_reference=is_reference,
        va_reference=va_reference,
        ends=ends,
        own=np.conj(own),
        mutual=np.conj([-series / ratio.conj(), -series / ratio]),
        rating=np.stack([branches.rating_from, branches.rating_to]) / case.base_mva,
        limits_current=branches.limits_current.copy(),
        overload_penalty=branches.overload_penalty * case.base_mva,
        angle_min=np.radians(branches.angle_min),
        angle_max=np.radians(branches.angle_max),
        injections=injections,
        rows=build_rows(case, injections),
        controls=build_controls(case, node),
    )
