"""The checker's one violation, told apart by kind."""

from __future__ import annotations

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import Network, network_of, sum_columns
from opfnet.grid.tables import Array
from opfnet.results.solution import Solution

#: What each kind is called in a report, and its unit. "other" is DC lines, reserves, interfaces and all other rows.
KINDS = {
    "p_balance": ("active balance", "MW"),
    "q_balance": ("reactive balance", "MVAr"),
    "vm": ("voltage limits", "p.u."),
    "pg": ("active limits", "MW"),
    "qg": ("reactive limits", "MVAr"),
    "rating": ("ratings", "MVA"),
    "angle": ("angle limits", "degrees"),
    "other": ("other limits", "MW"),
}


def entries_of(case: Case, name: str) -> Array:
    """(n_injection,) which are a part of a unit's "pg" or "qg"."""
    injections = network_of(case).injections
    return injections.spread(np.arange(injections.dispatch.shape[0]) // case.n_gen == ("pg", "qg").index(name))


def imbalance(network: Network, batch: Batch, point: Point, flow: Array | None = None) -> Array:
    """(n, 2 n_bus) P and Q that each live bus draws beyond what it is given, in p.u. It fills `flow` if given."""
    flow = np.empty((batch.n, 4 * network.n_branch)) if flow is None else flow
    check(network, batch, point, flow)
    own = network.shunt * point.vm**2 + network.current * point.vm
    ends = network.ends.ravel()
    sent = sum_columns(flow, np.r_[ends, network.n_bus + ends], 2 * network.n_bus)
    missing = batch.load + np.hstack([own.real, own.imag]) + sent - point.injection @ network.injections.supply.T
    return np.where(np.tile(batch.reference >= 0, 2), missing, 0)


def by_kind(solution: Solution) -> dict[str, Array]:
    """(n,) for each of KINDS: the worst element at the solution's voltages and dispatch, in p.u. or radians.

    The DC model's voltages count as 1 p.u., and the kinds that need its reactive power are NaN.
    """
    case, network, batch, point = solution.case, network_of(solution.case), solution.batch, solution.answers.point
    point = point._replace(vm=np.where(np.isnan(point.vm), np.clip(1, batch.vm_min, batch.vm_max), point.vm))
    flow = np.empty((batch.n, 4 * network.n_branch))
    p, q = np.hsplit(np.abs(imbalance(network, batch, point, flow)), 2)
    per_volt = np.where(np.tile(network.limits_current, 2), point.vm[:, network.ends.ravel()], 1)
    apparent, across = np.hypot(*np.hsplit(flow, 2)) / per_volt, -np.diff(point.va[:, network.ends], axis=1)[:, 0]
    is_hard = np.tile(np.isinf(case.branches.overload_penalty), 2)
    is_held = (batch.reference >= 0) & np.isinf(case.buses.voltage_penalty)
    units = _outside(point.injection, batch.lower, batch.upper)
    rows = _outside(network.rows.values(point.injection, flow, point.vm), batch.row_lower, batch.row_upper)
    kinds = {
        "p_balance": p,
        "q_balance": q,
        "vm": np.where(is_held, _outside(point.vm, batch.vm_min, batch.vm_max), 0),
        "pg": units[:, entries_of(case, "pg")],
        "qg": units[:, entries_of(case, "qg")],
        "rating": np.where(np.tile(batch.branch_on, 2) & is_hard, apparent - batch.rating, 0),
        "angle": np.where(batch.branch_on, _outside(across, network.angle_min, network.angle_max), 0),
        "other": np.hstack([units[:, ~(entries_of(case, "pg") | entries_of(case, "qg"))], rows]),
    }
    return {kind: values.max(axis=1, initial=0) for kind, values in kinds.items()}


def in_units(kind: str, values: Array, base_mva: float) -> Array:
    """From per unit to the unit of KINDS."""
    return values * {"p.u.": 1.0, "degrees": 180 / np.pi}.get(KINDS[kind][1], base_mva)


def _outside(values: Array, lower: Array, upper: Array) -> Array:
    return np.maximum(lower - values, values - upper)
