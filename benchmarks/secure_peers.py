"""What a secure dispatch is compared with: the extensive form, and PYPOWER's power flow. The tests use both too."""

import numpy as np
from pypower.makeYbus import makeYbus
from pypower.newtonpf import newtonpf
from pypower.ppoption import ppoption
from scipy import sparse

from opfnet.grid.copies import stack


def extensive_form(case, branches, rating, vm_margin):
    """The case with a copy of the grid for the outage of each of `branches`, joined to the intact one by rows.

    It has the smooth form of the response rule: units hold their voltage, share by pg_max, and reach no limit.
    """
    units, buses, lines = case.generators, case.buses, case.branches
    eased = case.replace(
        buses=buses.replace(vm_min=buses.vm_min - vm_margin, vm_max=buses.vm_max + vm_margin),
        generators=units.replace(cost=None, cost_points=None),
        branches=lines.replace(
            rating_from=rating * lines.rating_from, rating_to=rating * lines.rating_to, angle_min=None, angle_max=None
        ),
    )
    copies = stack([case, *(eased.edit("branches", id_, in_service=False) for id_ in branches)])
    change = np.hstack([-np.ones((len(branches), 1)), np.eye(len(branches))])
    moving = np.flatnonzero(units.in_service & (units.pg_max > units.pg_min))
    per_share = np.eye(case.n_gen)[moving] * units.pg_max.max() / units.pg_max[moving, None]
    shared = sparse.csr_array(sparse.kron(change, per_share[1:] - per_share[:-1]))
    held = sparse.csr_array(sparse.kron(change, np.eye(case.n_bus)[np.unique(units.bus[units.in_service])]))
    zeros = np.zeros(shared.shape[0]), np.zeros(held.shape[0])
    return copies.joined_by(copies.rows(zeros[0], zeros[0], pg=shared), copies.rows(zeros[1], zeros[1], vm=held))


def excess_by_pypower(solution, rating, vm_margin, branch=None, generator=None):
    """The most by which a rating or a voltage limit is exceeded after an outage that leaves the grid whole, in p.u.

    PYPOWER solves each flow. The loop around it shares the slack and switches buses between voltage and Q limit.
    """
    case, options = solution.case, ppoption(VERBOSE=0, PF_TOL=1e-10, PF_MAX_IT=30)
    buses, units, lines, base = case.buses, case.generators, case.branches, case.base_mva
    on, running = lines.in_service & (lines.id != branch), units.in_service & (units.id != generator)
    bus, link = np.zeros((case.n_bus, 13)), np.zeros((case.n_branch, 13))
    bus[:, 0], bus[:, 4], bus[:, 5] = np.arange(case.n_bus), buses.gs, buses.bs
    link[:, :5] = np.c_[lines.bus_from, lines.bus_to, lines.r, lines.x, 2 * lines.b_to]
    link[:, 8:11] = np.c_[lines.tap, lines.shift, on]
    y_bus, y_from, y_to = makeYbus(base, bus, link)

    def at_buses(values):
        return np.bincount(units.bus, np.where(running, values, 0), case.n_bus) / base

    share = np.where(np.isnan(units.participation), units.pg_max, units.participation) * running
    low, high, has_unit = at_buses(units.qg_min), at_buses(units.qg_max), at_buses(1.0) > 0
    slack, others = np.argmax(high - low), np.arange(case.n_bus) != np.argmax(high - low)
    voltage, demand, stuck, level = solution.voltage, (case.pd + 1j * case.qd) / base, np.zeros(case.n_bus), 0.0
    for _ in range(100):
        holds, wanted = has_unit & (stuck == 0), solution.pg + level * share
        given = at_buses(np.clip(wanted, units.pg_min, units.pg_max)) + 1j * np.where(stuck > 0, high, low) - demand
        start = np.where(holds, solution.vm, abs(voltage)) * voltage / abs(voltage)
        kinds = np.array([slack]), np.flatnonzero(holds & others), np.flatnonzero(~holds & others)
        voltage, converged, _ = newtonpf(y_bus, given, start, *kinds, options)
        if not converged:
            return np.inf
        made = voltage * (y_bus @ voltage).conj() + demand
        missing = (made - demand - given)[slack].real
        outside = 1.0 * (made.imag > high + 1e-7) - (made.imag < low - 1e-7)
        now = has_unit * others * np.where(holds, outside, stuck * (stuck * (abs(voltage) - solution.vm) <= 1e-9))
        if abs(missing) < 1e-8 and (now == stuck).all():
            break
        can_move = wanted < units.pg_max if missing > 0 else wanted > units.pg_min
        stuck, level = now, level + missing * base / (share @ can_move)
    else:
        return np.inf
    ends = (lines.bus_from, y_from, lines.rating_from), (lines.bus_to, y_to, lines.rating_to)
    above = [abs(voltage[at] * (y @ voltage).conj()) - rating * limit / base for at, y, limit in ends]
    outside = abs(voltage) - buses.vm_max - vm_margin, buses.vm_min - vm_margin - abs(voltage)
    # The slack bus is never switched, so it must not need to be.
    return np.r_[*above, *outside, made[slack].imag - high[slack], low[slack] - made[slack].imag].max()
