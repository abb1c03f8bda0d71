"""The nearest problem that MATPOWER's tables can pose, and where it is not the same problem."""

from __future__ import annotations

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.network import sum_columns
from opfnet.grid.tables import Array, Generators, Table
from opfnet.grid.validation import refuse
from opfnet.io.cases.matpower.ppc import is_dispatchable_load


def reads_as_load(units: Generators) -> Array:
    return is_dispatchable_load(units.pg_min, units.pg_max, units.qg_min, units.qg_max)


def differences(case: Case, approximate: bool) -> list[str]:
    """What a MATPOWER user must be told. Unless `approximate`, whatever would change the optimum is refused."""
    notes = []
    for table, unlike, expected, written in _gaps(case):
        unlike = unlike & table.columns()["in_service"]
        if not approximate:
            refuse(table, unlike, f"{expected}, which an .m file cannot hold; with approximate=True {written}")
        if unlike.any():
            notes.append(f"not the original problem: {written} ({table.noun} rows affected: {unlike.sum()})")
    if case.interfaces.in_service.any():
        notes.append("MATPOWER limits the DC flows of the interfaces, where the original limits their AC flows")
    for table in (case.reserves, case.emission_caps, case.constraints):
        if table.in_service.any():
            notes.append(f"not the original problem: MATPOWER does not read the {table.noun}s in mpc.opfnet")
    if np.isfinite(np.r_[case.branches.overload_penalty, case.buses.voltage_penalty]).any():
        notes.append("not the original problem: the soft ratings and voltage limits are hard ones for MATPOWER")
    return notes


def _gaps(case: Case) -> list[tuple[Table, Array, str, str]]:
    """The rows that the format cannot hold, what it would need of them, and what can be written in their place."""
    buses, units, branches, interfaces = case.buses, case.generators, case.branches, case.interfaces
    rated = np.isfinite(branches.rating_from) | np.isfinite(branches.rating_to)
    uneven = (branches.g_from != 0) | (branches.g_to != 0) | (branches.b_from != branches.b_to)
    with np.errstate(all="ignore"):
        implied = (units.qg_min + units.qg_max) / units.pg_min
    only_p = (units.q_per_p == 0) & (units.qg_min == 0) & (units.qg_max == 0)
    tied = ~np.isnan(units.q_per_p) & ~only_p & ~(reads_as_load(units) & np.isclose(implied, units.q_per_p, 1e-9, 0))
    of_q, weight = units.capability[:, :, 1], abs(interfaces.weights)
    crowded = (of_q == 0).any(axis=1) | ((of_q > 0).sum(axis=1) > 1) | ((of_q < 0).sum(axis=1) > 1)
    weighted = (interfaces.branches >= 0) & ((weight == 0) | (weight != weight.max(axis=1, initial=0, keepdims=True)))
    return [
        (branches, branches.limits_current & rated, "no current limit",
         "current limits become MVA limits, unless the option opf.flow_lim is I"),
        (branches, branches.rating_from != branches.rating_to, "no second rating for the other end",
         "the lower rating holds at both ends"),
        (branches, uneven & rated, "no iron losses or unequal shunts within a rating",
         "iron losses become bus shunts, and no longer count towards ratings"),
        (branches, (branches.angle_min == 0) & (branches.angle_max == 0), "no angle range of 0 to 0",
         "an angle range of 0 to 0 becomes no limit"),
        (buses, (buses.pd_current != 0) | (buses.qd_current != 0), "no constant-current load",
         "constant-current loads draw their power at 1 p.u."),
        (units, tied, "no power factor but the one that its limits imply", "reactive power follows the limits alone"),
        (units, crowded, "no second capability line on one side", "further capability lines are left out"),
        (interfaces, weighted.any(axis=1), "no weights of different sizes", "only the signs of the weights count"),
    ]  # fmt: skip


def nearest(case: Case) -> Case:
    """With the same rows. Buses take up the odd shunts of branches, and all that closed switches join to them."""
    buses, branches, units, lines = case.buses, case.branches, case.generators, case.dc_lines
    joined = (buses.fused_to >= 0) & (buses.fused_to != np.arange(case.n_bus)) & buses.in_service
    node = np.where(joined, buses.fused_to, np.arange(case.n_bus))
    charging = (branches.b_from + branches.b_to) / 2
    on = branches.in_service & buses.in_service[branches.bus_from] & buses.in_service[branches.bus_to]
    at_from = (branches.g_from + 1j * (branches.b_from - charging)) / branches.tap**2
    at_to = branches.g_to + 1j * (branches.b_to - charging)
    ends = np.r_[branches.bus_from, branches.bus_to]
    shunt = sum_columns(np.r_[at_from * on, at_to * on] * case.base_mva, ends, case.n_bus)
    totals = {
        "pd": buses.pd + buses.pd_current, "qd": buses.qd + buses.qd_current,
        "gs": buses.gs + shunt.real, "bs": buses.bs + shunt.imag,
    }  # fmt: skip
    vm_min, vm_max, va, is_reference = map(np.copy, (buses.vm_min, buses.vm_max, buses.va, buses.is_reference))
    np.maximum.at(vm_min, node, buses.vm_min)
    np.minimum.at(vm_max, node, buses.vm_max)
    is_reference[node[buses.is_reference]], va[node[buses.is_reference]] = True, buses.va[buses.is_reference]
    rating = np.minimum(branches.rating_from, branches.rating_to)
    return case.replace(
        buses=buses.replace(
            **{name: sum_columns(values, node, case.n_bus) for name, values in totals.items()},
            pd_current=None, qd_current=None, vm_min=vm_min, vm_max=vm_max, va=va, is_reference=is_reference,
            fused_to=None, in_service=buses.in_service & ~joined,
        ),
        generators=units.replace(bus=node[units.bus]),
        branches=branches.replace(
            bus_from=node[branches.bus_from], bus_to=node[branches.bus_to], g_from=None, g_to=None, b_from=charging,
            b_to=charging, rating_from=rating, rating_to=rating, limits_current=None,
        ),
        dc_lines=lines.replace(bus_from=node[lines.bus_from], bus_to=node[lines.bus_to]),
    )  # fmt: skip
