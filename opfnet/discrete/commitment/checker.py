"""An independent check of a plan. It walks through each unit's day and shares no logic with the model or `Plan`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import require_kind
from opfnet.support.errors import InputError, require_count

SLACK = 1e-4  #: MW


def violations(plan: Plan, limit: int | None = None) -> list[str]:
    """What the plan breaks or misstates, in words: nothing for a sound plan. Shortfall is allowed at its price."""
    units = require_kind("plan", plan, Plan).instance.units
    shape = len(units), plan.instance.periods
    if not (np.shape(plan.on) == np.shape(plan.pg) == shape and getattr(plan.on, "dtype", None) == np.bool_):
        return [f"on and pg are not arrays of booleans and of numbers with the shape {shape}"]
    found = [f"{name}, {fault}" for g, name in enumerate(units.name) for fault in _unit_faults(plan, g)]
    return found + list(_system_faults(plan)) + list(_revision_faults(plan, limit))


def require_sound(plan: Plan, limit: int | None = None) -> Plan:
    if found := violations(plan, limit):
        more = f" (and {len(found) - 1} more)" if found[1:] else ""
        raise InputError(f"expected a plan that the units can follow, got one in which {found[0]}{more}")
    return plan


def _unit_faults(plan: Plan, g: int) -> Iterator[str]:
    unit = plan.instance.units[g]
    low, high = unit.curve_pg[0], unit.curve_pg[-1]
    on, pg = [bool(unit.on_before), *plan.on[g].tolist()], [float(unit.pg_before), *plan.pg[g].tolist()]
    for t, reserve in enumerate(plan.reserve[g].tolist(), 1):
        rise = (pg[t] - low * on[t]) - (pg[t - 1] - low * on[t - 1])
        stops_next = plan.start < t < len(on) - 1 and not on[t + 1]  # reserve that was held stays held
        excess = {
            "is below its minimum": low * on[t] - pg[t],
            "holds a negative reserve": -reserve,
            "is above its maximum": pg[t] + reserve - high * on[t],
            "ramps up too fast": rise + reserve - unit.ramp_up,
            "ramps down too fast": -rise - unit.ramp_down,
            "starts too high": (not on[t - 1]) * (pg[t] + reserve - unit.start_limit),
            "stops from too high": (not on[t]) * (pg[t - 1] - unit.stop_limit),
            "holds too much reserve before a stop": stops_next * (pg[t] + reserve - unit.stop_limit),
            "must run": float(unit.must_run and not on[t]),
        }
        yield from (f"period {t}: {fault}" for fault, amount in excess.items() if not amount <= SLACK)
    for state, length in _runs(plan, g)[:-1]:
        if length < (least := unit.min_up if state else unit.min_down):
            yield f"is {'on' if state else 'off'} for {length} periods, not {least}"


def _runs(plan: Plan, g: int) -> list[tuple[bool, int]]:
    """Each spell on or off with its length, from the one that began before the day."""
    units = plan.instance.units
    spells = [(state, len(list(run))) for state, run in groupby([bool(units.on_before[g]), *plan.on[g].tolist()])]
    return [(spells[0][0], spells[0][1] - 1 + int(units.periods_before[g])), *spells[1:]]


def _system_faults(plan: Plan) -> Iterator[str]:
    day, cost = plan.instance, 0.0
    for t in range(day.periods):
        missing = day.demand[t] - plan.pg[:, t].sum() - plan.renewable[t]
        if not day.renewable_min[t] - SLACK <= plan.renewable[t] <= day.renewable_max[t] + SLACK:
            yield f"period {t + 1}: renewable output is out of its range"
        if not abs(missing - plan.shortfall[t]) <= SLACK:
            yield f"period {t + 1}: the balance is off by {missing - plan.shortfall[t]:g} MW"
        cost += plan.prices.energy * abs(missing)
        cost += plan.prices.reserve * max(day.reserve[t] - plan.reserve[:, t].sum(), 0)
    for g in range(len(day.units)):
        unit = day.units[g]
        cost += np.interp(plan.pg[g, plan.on[g]], unit.curve_pg, unit.curve_cost).sum()
        for idle in (length for state, length in _runs(plan, g)[:-1] if not state):
            cost += max(unit.start_cost[unit.start_lag <= idle], default=unit.start_cost[0])
    if not abs(cost - plan.cost) <= 1e-8 * max(abs(cost), 1):
        yield f"the cost is {cost:.2f}, not {plan.cost:.2f}"


def _revision_faults(plan: Plan, limit: int | None) -> Iterator[str]:
    if plan.reference is None:
        return
    moved = np.argwhere((plan.on != plan.reference.on) | ~(np.abs(plan.pg - plan.reference.pg) <= 1e-9)).tolist()
    for g, t in moved:
        if t < plan.start:
            yield f"{plan.instance.units.name[g]}, period {t + 1}: is changed in the past"
    if limit is not None and (count := len({g for g, _ in moved})) > require_count("limit", limit, 0):
        yield f"{count} units are re-declared, over the limit of {limit}"
