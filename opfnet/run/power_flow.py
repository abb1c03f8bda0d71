"""The voltages and flows that follow from given set points."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from opfnet.grid.answers import DUALS, ENGINES, Answers, Point, Status, point_widths
from opfnet.grid.batch import check_scenarios, make_batch, shed_ratio
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.flow import METHOD
from opfnet.methods.flow.layout import CONVERGED, DIVERGED, Outputs
from opfnet.methods.flow.roles import SLACKS, Roles, Rule, assign_roles, switched_on
from opfnet.methods.flow.set_points import own_set_points
from opfnet.methods.flow.solver import Start, Task, blank_outputs, chunk_size, make_task, solve_flows, stored_start
from opfnet.results.flows import Flow
from opfnet.results.solution import Solution
from opfnet.run.dispatching import Dispatch, checked_dispatch, less_storage, repeated, with_any_costs
from opfnet.run.pipeline import Workers
from opfnet.support.errors import InputError, require_choice
from opfnet.support.parallel import count_workers


def power_flow(
    case: Case,
    scenarios: Scenarios | None = None,
    *,
    dispatch: Any = None,
    pg: Any = None,
    qg: Any = None,
    vm: Any = None,
    slack: str = "reference",
    q_limits: bool = False,
    workers: int | None = None,
    progress: bool | None = None,
) -> Solution:
    """Solve the power flow of the case, or of each of its scenarios. Nothing is optimised, and no costs are needed.

    dispatch: a Solution, the path of a table of set points, or a dict of pg, qg and vm. By default the case's own.
    pg, qg, vm: MW, MVAr and p.u. for the generators, in place of those of `dispatch`: an array, a DataFrame or dict
        that names some of them, or the path of a table. All set points have one row, or one for each scenario.
    slack: "reference" has the units at the reference bus give whatever is missing. With "shared", all do so by their
        `participation`, each until it reaches a limit.
    q_limits: a unit lets go of its voltage at a reactive limit, and takes it up again if it can.
    workers, progress: as for `solve`.
    """
    case, rule = with_any_costs(case), checked_rule(slack, q_limits, dispatch)
    scenarios = None if scenarios is None else check_scenarios(case, scenarios).copy()
    given = checked_dispatch(case, dispatch, scenarios, pg=pg, qg=qg, vm=vm)
    return flows_at(given, for_each_dispatch(scenarios, given), rule, workers, progress)


def flows_at(
    given: Dispatch, scenarios: Scenarios | None, rule: Rule, workers: int | None = None, progress: bool | None = None
) -> Solution:
    """`power_flow` of checked arguments."""
    case = given.case
    n, size = 1 if scenarios is None else len(scenarios), chunk_size(case)
    outputs, shed, seconds = blank_outputs(case, n), np.zeros((n, case.n_bus)), np.empty(n)

    def work(first: int) -> tuple[int, None]:
        rows, began = slice(first, first + size), time.perf_counter()
        some = scenarios if scenarios is None or n <= size else scenarios[rows]
        _solve(given.take(rows), rule, some, Outputs(*(values[rows] for values in outputs)), shed[rows])
        seconds[rows] = (time.perf_counter() - began) / len(seconds[rows])
        return len(seconds[rows]), None

    if n <= size:  # a pool and a bar would take longer than many a flow
        count_workers(1 if workers is None else workers)
        work(0)
    else:
        deque(Workers(workers, None, progress).map(work, range(0, n, size), METHOD, n), 0)
    return Flow(case, scenarios, METHOD, _answers(case, outputs, shed, given.set_points.setting, seconds))


def checked_rule(slack: Any, q_limits: Any, dispatch: Any) -> Rule:
    if not isinstance(q_limits, bool | np.bool_):
        raise InputError(f"q_limits: expected True or False, got {q_limits!r}")
    return Rule(require_choice("slack", slack, SLACKS), bool(q_limits), not isinstance(dispatch, Solution))


def for_each_dispatch(scenarios: Scenarios | None, dispatch: Dispatch) -> Scenarios | None:
    """One scenario, or the case itself, is repeated for several rows of set points."""
    scenarios = less_storage(dispatch.case, scenarios, dispatch.storage)
    if dispatch.n == 1:
        return scenarios
    scenarios = repeated(Scenarios(pd=dispatch.case.pd) if scenarios is None else scenarios, dispatch.n)
    return scenarios if dispatch.index is None else replace(scenarios, index=dispatch.index)


def _solve(dispatch: Dispatch, rule: Rule, scenarios: Scenarios | None, outputs: Outputs, shed: Array) -> None:
    case, batch = dispatch.case, make_batch(dispatch.case, scenarios)
    if scenarios is not None and scenarios.given().keys() - {"pd", "qd"}:
        task = make_task(case, assign_roles(case, batch, switched_on(case, scenarios), rule), dispatch.set_points)
    elif dispatch.is_own:
        task = case.built(_own_task, rule)
    else:
        task = make_task(case, case.built(_own_roles, rule), dispatch.set_points)
    start = dispatch.start or (case.built(stored_start) if scenarios is None else case.built(_own_state, rule))
    solve_flows(case, batch, task, start, outputs)
    if batch.reference.min() < 0:
        pd, qd = np.hsplit(batch.stranded, 2)
        shed[:] = np.maximum(pd, 0)
        outputs.mismatch[:] += np.hstack([np.minimum(pd, 0), np.where(shed_ratio(pd, qd) == 0, qd, 0)])


def _answers(case: Case, outputs: Outputs, shed: Array, setting: Array, seconds: Array) -> Answers:
    """What a power flow does not give takes no memory: filling it would take longer than the flows themselves."""
    network, n = network_of(case), len(seconds)
    widths, injections = point_widths(network), network.injections
    is_split = len(injections) > outputs.quantities.shape[1]
    point = Point(
        outputs.va, outputs.vm, injections.split(outputs.quantities) if is_split else outputs.quantities,
        **{name: np.broadcast_to(np.nan, (n, widths[name])) for name in DUALS},
        setting=np.array(np.broadcast_to(setting, (n, widths["setting"]))),
    )  # fmt: skip
    status = np.where(outputs.outcome == CONVERGED, Status.CONVERGED, Status.FAILED).astype(np.int8)
    given: dict[str, Any] = {
        "point": point,
        "flow": outputs.flow,
        "shed": shed,
        "imbalance": outputs.mismatch,
        "status": status,
    }
    given |= {"engine": np.full(n, ENGINES.index("block"), np.int8), "iterations": outputs.iterations, "time": seconds}
    given["extrapolating"] = np.zeros(n, bool)
    return Answers(*(given.get(name, np.full(n, np.nan)) for name in Answers._fields))


def _own_roles(case: Case, rule: Rule) -> Roles:
    return assign_roles(case, make_batch(case), switched_on(case), rule)


def _own_task(case: Case, rule: Rule) -> Task:
    return make_task(case, case.built(_own_roles, rule), case.built(own_set_points))


def _own_state(case: Case, rule: Rule) -> Start | None:
    """Scenarios start from the case's own power flow, if it has one."""
    stored = case.built(stored_start)
    found = solve_flows(case, make_batch(case), case.built(_own_task, rule), stored)
    return stored if found.outcome[0] == DIVERGED else Start(found.va, found.vm, found.regime)
