"""The words and units in which every report heads its columns and names its limits."""

from __future__ import annotations

from collections.abc import Mapping

from opfnet.grid.case import Case
from opfnet.report.wording import price_unit

#: By column or total. One that is missing here is its own name with spaces. A table may give a column another meaning.
HEADINGS = {
    # Where
    "bus_from": "From bus", "bus_to": "To bus", "DC line": "DC line", "shunt_name": "Shunt's name",
    # One state of the grid
    "pd": "Demand, MW", "qd": "Demand, MVAr", "pg": "Output, MW", "qg": "Output, MVAr", "vm": "Voltage, p.u.",
    "va": "Angle, degrees", "vm_min": "Lowest voltage, p.u.", "vm_max": "Highest voltage, p.u.",
    "vm_floor": "Lower limit, p.u.", "vm_ceiling": "Upper limit, p.u.", "p_from": "Flow at the from end, MW",
    "loading": "Loading, %", "loading_mean": "Mean loading, %", "loading_max": "Highest loading, %",
    "load": "Load, MW", "generation": "Generation, MW", "losses": "Losses, MW", "violation": "Violation, p.u.",
    "reserve_up": "Reserve up, MW", "reserve_down": "Reserve down, MW", "emissions": "Emissions, t/h",
    "price": "{Price}, {price}", "price_mean": "Mean {word}, {price}", "price_max": "Highest {word}, {price}",
    # What cannot be served
    "unserved": "Unserved, MW", "surplus": "Too much, MW", "surplus_q": "Too much, MVAr", "missing": "Missing, MW",
    "missing_q": "Missing, MVAr", "overload": "Above ratings, MVA", "size": "Size, MVA",
    # Sums over time
    "cost": "{Cost}, {total}", "revenue": "Revenue, {total}", "earnings": "Earnings, {total}",
    "load_mwh": "Load, MWh", "generation_mwh": "Generation, MWh", "energy_mwh": "Generation, MWh",
    "losses_mwh": "Losses, MWh", "available_mwh": "Available, MWh", "curtailed_mwh": "Curtailment, MWh",
    "unserved_mwh": "Unserved, MWh", "surplus_mwh": "Too much, MWh", "unserved_hours": "With unserved load, h",
    "congested_hours": "Congestion, h", "infeasible_hours": "Infeasible, h", "failed_hours": "Without a verdict, h",
    "rating_value": "Value of the rating, {total}/MVA", "capacity_factor": "Capacity factor, 0 to 1",
    "ramp_breaks": "Times a ramp is broken", "ramp_excess_max": "Largest excess, MW", "emissions_t": "Emissions, t",
    "hours": "Duration, h", "power": "Power, MW", "energy": "Energy, MWh", "capacity": "Capacity, MW",
    "charged_mwh": "Taken, MWh", "discharged_mwh": "Given, MWh", "storage_mwh": "From storage, net, MWh",
    "storage_earnings": "Earned by storage, {total}",
    # Outages
    "flow": "Carried before, MW", "base_cost": "{Cost} before any outage, {rate}", "cut_off": "Cut off, MW",
    "cost_increase": "Added {cost}, {rate}", "redispatch": "Re-dispatch, MW", "change": "Change, MW",
    "security_cost": "Cost of security, {rate}", "flows": "Power flows", "times": "Power flows beyond the limit",
    "violating": "Outages that break a limit", "islanding": "Outages that cut buses off",
    "unsolved": "Outages without a power flow", "where": "What is cut off", "bound": "Limit's value",
    # Redispatch
    "up": "Raised, MW", "down": "Lowered, MW", "up_mwh": "Raised, MWh", "down_mwh": "Lowered, MWh",
    "scheduled_mwh": "Scheduled, MWh", "other_cost": "Other costs, {total}", "units_moved": "Units that move",
    # Shunts and hosting
    "mvar": "One step, MVAr", "steps": "Steps in all", "on": "Steps on", "q": "Injected, MVAr",
    "cap": "Cap, MW", "pv": "PV placed, MW", "least": "Least capacity, MW", "most": "Most capacity, MW",
    "time": "Time, s", "seconds": "Time, s", "loss_percent": "Loss, %", "gap_percent": "Gap, %",
}  # fmt: skip
#: By kind of limit, what it is called and the unit in which it is eased.
LIMITS = {
    "rating": ("rating", "MVA"), "angle_max": ("largest angle", "degree"), "angle_min": ("smallest angle", "degree"),
    "vm_max": ("upper voltage limit", "p.u."), "vm_min": ("lower voltage limit", "p.u."),
    "pg_max": ("maximum output", "MW"), "pg_min": ("minimum output", "MW"), "export": ("export limit", "MW"),
    "qg_max": ("most reactive power", "MVAr"), "qg_min": ("least reactive power", "MVAr"),
    "p_max": ("upper flow limit", "MW"), "p_min": ("lower flow limit", "MW"),
    "capability": ("capability curve", "MVA"), "limit": ("emission cap", "t/h"), "requirement": ("requirement", "MW"),
    "reserve_up_max": ("most reserve up", "MW"), "reserve_down_max": ("most reserve down", "MW"),
    "upper": ("upper limit", "unit"), "lower": ("lower limit", "unit"),
}  # fmt: skip
#: The fields of a case that a planner edits most.
FIELDS = {
    "pd": "demand, MW", "qd": "demand, MVAr", "pg_min": "minimum output, MW", "pg_max": "maximum output, MW",
    "rating_from": "rating at the from end, MVA", "rating_to": "rating at the to end, MVA", "in_service": "in service",
    "vm_min": "lower voltage limit, p.u.", "vm_max": "upper voltage limit, p.u.", "bs": "shunt, MVAr",
}  # fmt: skip
#: For a table in which a row is one state of the grid, and not a sum over time.
RATES = {"cost": "{Cost}, {rate}", "other_cost": "Other costs, {rate}"}


def heading(name: object, case: Case | None, own: Mapping[str, str]) -> str:
    """In the units of the case's objective. `own` are the meanings in one table."""
    text = str(name)
    if text not in own and text not in HEADINGS:
        return (text[:1].upper() + text[1:]).replace("_", " ")
    words = {"total": "$", "rate": "$/h", "price": "$/MWh", "word": "price", "cost": "cost"}
    if case is not None and case.objective == "losses":
        words = {"total": "MWh", "rate": "MW", "price": price_unit(case), "word": "marginal supply"}
        words["cost"] = "generation"
    return (HEADINGS | dict(own))[text].format(**words, Price=words["word"].capitalize(), Cost=words["cost"].title())


def eased_in(limit: str) -> str:
    return LIMITS[limit][1] if limit in LIMITS else "unit"
