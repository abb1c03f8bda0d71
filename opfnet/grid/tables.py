"""The tables of a case and their columns, in MW, MVAr, degrees and $/h."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opfnet.grid.columns import Array, Label, Table, column, detail
from opfnet.grid.limit_tables import Constraints, EmissionCaps, Interfaces, Reserves


@dataclass(frozen=True, eq=False, kw_only=True)
class Buses(Table):
    """The demand, the shunt and the voltage limits at each node of the grid."""

    noun = "bus"
    pd: Array = column(0.0)  #: MW
    qd: Array = column(0.0)  #: MVAr
    pd_current: Array = column(0.0)  #: MW at 1 p.u. of further load that draws a constant current
    qd_current: Array = column(0.0)  #: MVAr at 1 p.u.
    gs: Array = column(0.0)  #: MW that the shunt draws at 1 p.u.
    bs: Array = column(0.0)  #: MVAr that the shunt injects at 1 p.u., with switched shunts as they stand
    vm_min: Array = column()  #: p.u.
    vm_max: Array = column()
    voltage_penalty: Array = column(np.inf)  #: $/h for each p.u. outside that range; infinite where it is hard
    is_reference: Array = column(False, bool)
    vm: Array = detail(1.0)  #: p.u.; the stored state
    va: Array = column(0.0)  #: degrees; the stored state, at which a reference bus is held
    base_kv: Array = column(np.nan)
    in_service: Array = column(True, bool)
    fused_to: Array = column(-1, int, rows_in="buses")  #: the bus that closed switches make this one a part of
    is_inner: Array = detail(False, bool)  #: a reader added it, as the star point of a transformer or an open end
    area: Array = detail(0, Label)  #: 0 or "" is none
    area_name: Array = detail("", str)
    zone: Array = detail(0, Label)
    zone_name: Array = detail("", str)
    x: Array = detail(np.nan)  #: longitude, or any coordinate that grows to the east
    y: Array = detail(np.nan)


@dataclass(frozen=True, eq=False, kw_only=True)
class Generators(Table):
    """A unit's cost is either a polynomial or, where its row of `cost_points` is not NaN, piecewise linear."""

    noun = "generator"
    bus: Array = column(dtype=int, rows_in="buses")
    pg_min: Array = column()  #: MW; limits may be infinite
    pg_max: Array = column()
    qg_min: Array = column()  #: MVAr
    qg_max: Array = column()
    cost: Array = column(np.zeros(3), ndim=2)  #: (n_gen, >= 3) $/h; column k multiplies pg**k
    cost_points: Array = column(np.zeros((0, 2)), ndim=3)  #: (n_gen, points, 2): MW and $/h, padded with NaN
    q_cost: Array = column(np.zeros(3), ndim=2)  #: as `cost`, of qg
    q_cost_points: Array = column(np.zeros((0, 2)), ndim=3)
    q_per_p: Array = column(np.nan)  #: qg = q_per_p * pg for a load at fixed power factor; NaN where qg is free
    capability: Array = column(np.zeros((0, 3)), ndim=3)  #: (n_gen, lines, 3): a·pg + b·qg <= c, padded with NaN
    in_service: Array = column(True, bool)
    pg: Array = detail(0.0)  #: MW; the set point
    qg: Array = detail(0.0)  #: MVAr
    vm: Array = detail(1.0)  #: p.u.; the voltage set point
    holds_voltage: Array = detail(True, bool)  #: in a power flow it keeps `vm`, and not `qg`
    regulated_bus: Array = detail(-1, int, rows_in="buses")  #: where it does so, if not at its own bus
    base_mva: Array = detail(np.nan)  #: of the machine
    ramp: Array = detail(np.inf)  #: MW an hour, up or down
    participation: Array = detail(np.nan)  #: its weight in sharing an imbalance; NaN is by pg_max
    start_cost: Array = detail(0.0)  #: $
    stop_cost: Array = detail(0.0)
    min_up: Array = detail(0.0)  #: hours for which it runs once started
    min_down: Array = detail(0.0)
    emission_rate: Array = detail(0.0)  #: t/MWh
    reserve_up_max: Array = detail(np.inf)  #: MW of reserve that it can deliver in time
    reserve_down_max: Array = detail(np.inf)
    reserve_up_cost: Array = detail(0.0)  #: $/h for each MW of reserve that it holds
    reserve_down_cost: Array = detail(0.0)
    fuel: Array = detail("", str)
    technology: Array = detail("", str)

    @property
    def is_piecewise(self) -> Array:
        return (~np.isnan(self.cost_points)).any(axis=(1, 2))


@dataclass(frozen=True, eq=False, kw_only=True)
class Branches(Table):
    """Pi sections behind an ideal transformer at the from end, in per unit."""

    noun = "branch"
    bus_from: Array = column(dtype=int, rows_in="buses")
    bus_to: Array = column(dtype=int, rows_in="buses")
    r: Array = column()
    x: Array = column()
    g_from: Array = column(0.0)  #: the shunt at each end; half of a line's charging is in each b
    b_from: Array = column(0.0)
    g_to: Array = column(0.0)
    b_to: Array = column(0.0)
    tap: Array = column(1.0)
    shift: Array = column(0.0)  #: degrees
    rating_from: Array = column(np.inf)  #: MVA
    rating_to: Array = column(np.inf)
    limits_current: Array = column(False, bool)  #: the ratings hold at 1 p.u. and scale with the voltage
    overload_penalty: Array = column(np.inf)  #: $/h for each MVA above the rating; infinite where it is hard
    angle_min: Array = column(-np.inf)  #: degrees, of va_from - va_to
    angle_max: Array = column(np.inf)
    in_service: Array = column(True, bool)
    rating_b: Array = detail(np.nan)  #: MVA for a short time; NaN if the source gives none
    rating_c: Array = detail(np.nan)  #: MVA in an emergency
    nameplate_from: Array = detail(np.nan)  #: MVA that the equipment is built for, where the source sets no limit
    nameplate_to: Array = detail(np.nan)
    tap_min: Array = detail(np.nan)  #: NaN where the tap is fixed
    tap_max: Array = detail(np.nan)
    tap_step: Array = detail(0.0)  #: the size of one step from tap_min; 0 is continuous
    tap_inverted: Array = detail(False, bool)  #: the changer is at the to end, so its steps are equal in 1 / tap
    shift_min: Array = detail(np.nan)  #: degrees; likewise
    shift_max: Array = detail(np.nan)
    shift_step: Array = detail(0.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class DcLines(Table):
    """A line takes p from its from bus and delivers p - loss - loss_share·p. Each end injects its own q."""

    noun = "DC line"
    bus_from: Array = column(dtype=int, rows_in="buses")
    bus_to: Array = column(dtype=int, rows_in="buses")
    p_min: Array = column(0.0)  #: MW
    p_max: Array = column(0.0)
    q_from_min: Array = column(0.0)  #: MVAr
    q_from_max: Array = column(0.0)
    q_to_min: Array = column(0.0)
    q_to_max: Array = column(0.0)
    loss: Array = column(0.0)  #: MW
    loss_share: Array = column(0.0)
    cost: Array = column(np.zeros(3), ndim=2)  #: as a generator's, of p
    cost_points: Array = column(np.zeros((0, 2)), ndim=3)
    in_service: Array = column(True, bool)
    p: Array = detail(0.0)  #: MW; the set points
    q_from: Array = detail(0.0)  #: MVAr
    q_to: Array = detail(0.0)
    vm_from: Array = detail(np.nan)  #: p.u. that the end holds in a power flow; NaN if it keeps its q
    vm_to: Array = detail(np.nan)


@dataclass(frozen=True, eq=False, kw_only=True)
class Shunts(Table):
    """Banks of equal steps that can be switched. What they inject as they stand is in their bus's `bs` already."""

    noun = "shunt"
    bus: Array = detail(None, int, rows_in="buses")
    mvar: Array = detail(None)  #: that one step injects at 1 p.u.; negative for a reactor
    steps: Array = detail(1, int)  #: the most that can be on
    position: Array = detail(0.0)  #: the steps that are on; a fraction for a bank that is set continuously
    in_service: Array = detail(True, bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class Storage(Table):
    """It must end at least as full as it starts, so in a period on its own it is idle."""

    noun = "storage unit"
    bus: Array = detail(None, int, rows_in="buses")
    power: Array = detail(None)  #: MW of charge or discharge, at the grid
    energy: Array = detail(None)  #: MWh
    efficiency: Array = detail(1.0)  #: each way
    energy_min: Array = detail(0.0)  #: MWh
    energy_start: Array = detail(np.nan)  #: MWh; NaN is half full
    qg_min: Array = detail(0.0)  #: MVAr
    qg_max: Array = detail(0.0)
    generator: Array = detail(-1, int, rows_in="generators")  #: the unit that stands for it in a single period, if any
    in_service: Array = detail(True, bool)


TABLES: dict[str, type[Table]] = {
    "buses": Buses,
    "generators": Generators,
    "branches": Branches,
    "dc_lines": DcLines,
    "shunts": Shunts,
    "storage": Storage,
    "interfaces": Interfaces,
    "emission_caps": EmissionCaps,
    "constraints": Constraints,
    "reserves": Reserves,
}
