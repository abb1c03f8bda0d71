"""Linked periods as a textbook states them, for Ipopt. It reads only the case's tables, and works in MW and MWh."""

import casadi as ca
import numpy as np


def admittances(case):
    """Of the from ends and of the to ends, each (n_branch, n_bus), and where those ends are."""
    lines, buses = case.branches, np.eye(case.n_bus)
    series, tap = lines.in_service / (lines.r + 1j * lines.x), lines.tap * np.exp(1j * np.radians(lines.shift))
    at_from, at_to, charging = buses[lines.bus_from], buses[lines.bus_to], 1j * lines.b_from * lines.in_service
    of_from = ((series + charging) / abs(tap) ** 2)[:, None] * at_from - (series / tap.conj())[:, None] * at_to
    return (of_from, at_from), ((series + charging)[:, None] * at_to - (series / tap)[:, None] * at_from, at_to)


def mismatch(case, voltage, pg, qg, pd, qd):
    """(n, n_bus) MVA."""
    drawn = sum((voltage @ at.T * (voltage @ y.T).conj()) @ at for y, at in admittances(case)) * case.base_mva
    drawn += (case.buses.gs - 1j * case.buses.bs) * abs(voltage) ** 2 + pd + 1j * qd
    return abs(drawn - (pg + 1j * qg) @ np.eye(case.n_bus)[case.generators.bus])


def optimum(case, pd, hours=None, charges=None, pg_max=None):
    """The cost in $, and (n, n_bus) $/MWh. With `charges` (n, n_store), a store charges only where it is True."""
    n, units, stores, base = len(pd), case.generators, case.storage, case.base_mva
    hours, qd = np.ones(n) if hours is None else hours, case.qd * pd / np.where(case.pd == 0, 1, case.pd)
    model, cost, balances, before = ca.Opti(), 0, [], None
    first = level = np.where(np.isnan(stores.energy_start), stores.energy / 2, stores.energy_start)

    def variable(lower, upper):
        x = model.variable(len(lower))
        if len(lower):
            model.subject_to(model.bounded(lower, x, upper))
            model.set_initial(x, (lower + upper) / 2)
        return x

    for t in range(n):
        vm, va = variable(case.buses.vm_min, case.buses.vm_max), variable(*np.outer([-1, 1], ~case.buses.is_reference))
        pg = variable(units.pg_min, units.pg_max if pg_max is None else pg_max[t])
        qg, q = variable(units.qg_min, units.qg_max), variable(stores.qg_min, stores.qg_max)
        may = (True, True) if charges is None else (charges[t], ~charges[t])
        charge, discharge = (variable(0 * stores.power, stores.power * allowed) for allowed in may)
        of_units, of_stores = (ca.DM(np.eye(case.n_bus)[:, table.bus]) for table in (units, stores))
        p_left, q_left = of_units @ pg - case.buses.gs * vm**2, of_units @ qg + case.buses.bs * vm**2
        if len(stores):
            p_left, q_left = p_left + of_stores @ (discharge - charge), q_left + of_stores @ q
            level = level + hours[t] * (stores.efficiency * charge - discharge / stores.efficiency)
            model.subject_to(model.bounded(first if t == n - 1 else stores.energy_min, level, stores.energy))
        e, f = vm * ca.cos(va), vm * ca.sin(va)
        for y, at in admittances(case):
            g, b, at = (ca.sparsify(ca.DM(part)) for part in (y.real, y.imag, at))
            real, imag = g @ e - b @ f, g @ f + b @ e
            p, r = (at @ e) * real + (at @ f) * imag, (at @ f) * real - (at @ e) * imag
            model.subject_to(p**2 + r**2 <= (case.branches.rating_from / base) ** 2)
            p_left, q_left = p_left - base * at.T @ p, q_left - base * at.T @ r
        balances.append(p_left == pd[t])
        model.subject_to([balances[-1], q_left == qd[t]])
        if t and len(slow := np.flatnonzero(np.isfinite(units.ramp)).tolist()):
            most = units.ramp[slow] * hours[t - 1]
            model.subject_to(model.bounded(-most, (pg - before)[slow], most))
        cost, before = cost + hours[t] * ca.sum1(units.cost[:, 0] + (units.cost[:, 1] + units.cost[:, 2] * pg) * pg), pg
    model.minimize(cost)
    model.solver("ipopt", {"print_time": False, "expand": True}, {"print_level": 0, "sb": "yes", "tol": 1e-8})
    found = model.solve()
    return found.value(cost), np.abs([found.value(model.dual(balance)) for balance in balances]) / hours[:, None]
