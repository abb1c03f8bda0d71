"""The steps of switched shunts as mixed-integer QCAC or SOC chooses them, for comparison with the exact search."""

from __future__ import annotations

import time

import cvxpy as cp
import numpy as np
from scipy import sparse

from opfnet.grid.case import Case
from opfnet.grid.controls import with_controls
from opfnet.grid.network import network_of
from opfnet.run.formulating import Formulation, formulate
from opfnet.studies.banks import Banks, Plan


def by_integers(case: Case, shunts: Banks, method: str, base: Plan, time_limit: float) -> Plan:
    """`base` has the continuous steps, around whose optimum QCAC works."""
    began = time.perf_counter()
    # A stepless bank keeps its continuous optimum: times w, a free fraction would not be convex.
    held = np.where(shunts.is_stepless, base.steps if base.solution.solved else shunts.present, 0)
    bare = with_controls(shunts.switched(case, held), ())
    model = formulate(bare, method=method, start=base.solution if base.solution.solved else None)
    steps = _add_shunts(model, shunts._replace(steps=np.where(shunts.is_stepless, 0, shunts.steps)))
    found = model.solve(rounds=1, time_limit=time_limit)
    seconds = time.perf_counter() - began
    if not found.solved:
        return Plan(np.full(len(shunts.bus), np.nan), found, np.nan, model.timed_out, seconds)
    plan = shunts.plan(case, held + np.asarray(steps.value).round())
    return plan._replace(predicted=found.cost, timed_out=model.timed_out, time=seconds)


def _add_shunts(model: Formulation, shunts: Banks) -> cp.Expression:
    """Return the steps. They are written in binary digits, since a digit times w is exactly four inequalities."""
    case, network = model.case, network_of(model.case)
    digits = [(k, 2**d) for k, most in enumerate(shunts.steps.tolist()) for d in range(max(most.bit_length(), 1))]
    owner, worth = np.array(digits).T
    total = sparse.csr_array((worth, (owner, np.arange(len(owner)))))
    on, product = cp.Variable(len(owner), boolean=True), cp.Variable(len(owner))
    steps, bus = cp.Variable(len(shunts.bus), integer=True, bounds=[0, shunts.steps]), shunts.bus[owner]
    w, low, high = model.w(case.buses.id[bus]), *(vm[network.node[bus]] ** 2 for vm in (network.vm_min, network.vm_max))
    model.add(
        total @ on == steps,
        product >= cp.multiply(low, on),
        product <= cp.multiply(high, on),
        w - product >= cp.multiply(low, 1 - on),
        w - product <= cp.multiply(high, 1 - on),
    )
    model.inject(case.buses.id[shunts.bus], q=cp.multiply(shunts.mvar, total @ product))
    return steps
