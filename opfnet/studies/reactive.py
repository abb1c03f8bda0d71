"""Reactive dispatch: how many steps of each switched shunt to turn on. docs/planning.md states the problem."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from opfnet.grid.answers import Point
from opfnet.grid.batch import case_of
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.convex.integers import require_scip
from opfnet.report.document import Card, Section, figure
from opfnet.results.reasons import explain
from opfnet.results.solution import Solution
from opfnet.run.formulating import Formulation, formulate
from opfnet.run.solving import solve
from opfnet.studies.banks import Banks, banks_of
from opfnet.studies.labels import labelled
from opfnet.studies.limits import Assumed, with_limits
from opfnet.studies.study import Study
from opfnet.support.errors import require_number
from opfnet.support.parallel import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SETTLED = 1e-3  #: steps; the continuous shunts have converged when none moves more
MAX_PASSES = 10
TIE = 1e-6  #: costs that differ by less than this share are equal


class Plan(NamedTuple):
    """A choice of steps, and the exact AC-OPF with them. Without a choice, the steps are NaN."""

    steps: Array
    solution: Solution
    predicted: float = np.nan  #: the cost by the model that chose
    timed_out: bool = False
    time: float = np.nan


def reactive_dispatch(
    case: Case,
    shunts: Any = None,
    scenario: Scenarios | None = None,
    *,
    time_limit: float = 60.0,
    progress: bool | None = None,
) -> ReactiveDispatch:
    """Choose the steps of switched shunts for the least cost, and check them with the exact AC-OPF.

    shunts: a table file or DataFrame with the columns bus, mvar and steps, or rows of those three. `mvar` is what
        one step injects at 1 p.u., negative for a reactor. They come on top of what the case has.
        By default, the case's own switched shunts are set anew.
    time_limit: seconds for each of the two integer searches.
    """
    case, assumed = with_limits(case_of(case, scenario))
    shunts, time_limit = banks_of(case, shunts), require_number("time_limit", time_limit)
    require_scip()
    with progress_bar("reactive dispatch", 3, progress, " stages") as advance:
        continuous = _continuous(case, shunts)
        advance(1)
        plans = {}
        for method in ("qcac", "soc") if continuous.solution.status != "infeasible" else ():
            plans[method] = _by_integers(case, shunts, method, continuous, time_limit)
            advance(1)
    if continuous.solution.solved:
        plans["rounded"] = _checked(case, shunts, continuous.steps)
    if shunts.rows is not None:
        plans["present"] = _checked(case, shunts, shunts.present)
    plans["all off"] = _checked(case, shunts, np.zeros(len(shunts.bus)))
    return ReactiveDispatch(case, shunts, continuous, plans, assumed)


def _checked(case: Case, shunts: Banks, steps: Array) -> Plan:
    steps = np.where(shunts.is_stepless, steps.clip(0, shunts.steps), steps.round()) + 0.0
    return Plan(steps, solve(shunts.switched(case, steps)))


def _continuous(case: Case, shunts: Banks) -> Plan:
    """The AC-OPF with fractions of steps. Each shunt is a fixed part, and a condenser for the rest of its range.

    A pass moves the condensers' output into the fixed parts. The first, at the highest voltages, is a relaxation.
    """
    network, n = network_of(case), len(shunts.bus)
    steps, vm = np.zeros(n), network.vm_max[network.node]
    best, ids = None, [f"shunt {k + 1}" for k in range(n)]
    for _ in range(MAX_PASSES):
        each = shunts.mvar * vm[shunts.bus] ** 2
        low, high = np.sort([-steps * each, (shunts.steps - steps) * each], axis=0)
        limits = {"pg_min": 0.0, "pg_max": 0.0, "qg_min": low, "qg_max": high}
        found = solve(shunts.switched(case, steps).add("generators", ids, bus=case.buses.id[shunts.bus], **limits))
        if not found.solved:
            return best or Plan(np.full(n, np.nan), found)
        vm = found.vm
        move = found.qg[case.n_gen :] / (shunts.mvar * vm[shunts.bus] ** 2)
        steps = np.clip(steps + move, 0, shunts.steps)
        best = Plan(steps, found)
        if np.abs(move).max() < SETTLED:
            break
    assert best is not None
    return best


def _by_integers(case: Case, shunts: Banks, method: str, base: Plan, time_limit: float) -> Plan:
    began = time.perf_counter()
    # A stepless bank keeps its continuous optimum: times w, a free fraction would not be convex.
    held = np.where(shunts.is_stepless, base.steps if base.solution.solved else shunts.present, 0)
    bare = shunts.switched(case, held)
    model = formulate(bare, method=method, start=_as_start(bare, base.solution) if base.solution.solved else None)
    steps = _add_shunts(model, shunts._replace(steps=np.where(shunts.is_stepless, 0, shunts.steps)))
    found = model.solve(rounds=1, time_limit=time_limit)
    seconds = time.perf_counter() - began
    if not found.solved:
        return Plan(np.full(len(shunts.bus), np.nan), found, np.nan, model.timed_out, seconds)
    plan = _checked(case, shunts, held + np.asarray(steps.value).round())
    return plan._replace(predicted=found.cost, timed_out=model.timed_out, time=seconds)


def _as_start(case: Case, continuous: Solution) -> Solution:
    """The voltages and prices of the case with condensers, as a solution of the case without."""
    kept = {name: values for name, values in continuous.answers.point._asdict().items() if name != "injection"}
    point = Point.unknown(network_of(case), 1, **kept)
    return Solution(case, None, "ac", continuous.answers._replace(point=point))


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


@dataclass(frozen=True, eq=False, repr=False)
class ReactiveDispatch(Study):
    """The answer is the plan with the least exact AC cost; QCAC's, unless another is cheaper."""

    case: Case
    equipment: Banks
    continuous: Plan
    plans: dict[str, Plan]
    assumed: Assumed

    @cached_property
    def method(self) -> str | None:
        """Whose steps the answer has; None if no plan passed the AC check."""
        costs = {name: plan.solution.cost for name, plan in self.plans.items() if plan.solution.status == "optimal"}
        least = min(costs.values(), default=np.nan)
        return next((name for name, cost in costs.items() if cost <= least + TIE * abs(least)), None)

    @property
    def solution(self) -> Solution:
        """The exact AC-OPF with the chosen steps, which its `case` holds. Without a choice, the best account of why."""
        if self.method is not None:
            return self.plans[self.method].solution
        return self.plans.get("rounded", self.continuous).solution

    @property
    def status(self) -> str:
        """ "optimal" is of the dispatch for these steps. "infeasible" means that not even fractions of steps help."""
        if self.solved:
            return "optimal"
        return "infeasible" if self.continuous.solution.status == "infeasible" else "failed"

    @property
    def solved(self) -> bool:
        return self.method is not None

    @property
    def cost(self) -> float:
        """In the case's `cost_unit`: $/h or, for the least losses, the MW generated."""
        return self.solution.cost if self.solved else np.nan

    @property
    def steps(self) -> Array:
        """(n_shunt,) how many are on, in the order given."""
        return np.full(len(self.equipment.bus), np.nan) if self.method is None else self.plans[self.method].steps

    @cached_property
    def shunts(self) -> pd.DataFrame:
        """A row for each shunt: its size, the steps that are `on`, their MVAr `q`, and each method's steps."""
        bus, mvar, steps, _, rows = self.equipment
        vm = self.solution.vm[bus] if self.solved else np.nan
        kind = float if self.equipment.is_stepless.any() else "Int64"
        columns: dict[str, Any] = {} if rows is None else {"shunt": self.case.shunts.id[rows]}
        if rows is not None and (self.case.shunts.name != "").any():
            columns["shunt_name"] = self.case.shunts.name[rows]
        columns |= {"mvar": mvar, "steps": steps, "on": pd.array(self.steps, kind), "q": self.steps * mvar * vm**2 + 0}
        columns |= {"vm": vm, "continuous": self.continuous.steps.round(3)}
        columns |= {name: pd.array(plan.steps, kind) for name, plan in self.plans.items() if name != "all off"}
        return labelled(self.case.buses, columns, bus)

    @cached_property
    def methods(self) -> pd.DataFrame:
        """A row for each plan: its exact `status` and `cost`, its `excess` in percent, and the `predicted` cost."""
        rows = {
            name: (plan.solution.status, plan.solution.cost, plan.predicted, plan.timed_out, plan.time)
            for name, plan in (self.plans | {"continuous": self.continuous}).items()
        }
        frame = pd.DataFrame.from_dict(rows, "index", columns=["status", "cost", "predicted", "timed_out", "time"])
        frame.insert(2, "excess", 100 * (frame["cost"] - self.cost) / abs(self.cost or np.nan))
        return frame.rename_axis("method")

    @property
    def title(self) -> str:
        return f"Reactive dispatch of {self.case.name}"

    @property
    def description(self) -> str:
        late = [name for name, plan in self.plans.items() if plan.timed_out]
        note = f" The time limit ended the search of {' and '.join(late)} early." if late else ""
        if self.solved:
            return (
                "Each method chooses steps for the switched shunts, and the exact AC optimal power flow is solved with "
                f"those fixed. The cheapest plan is the answer, here that of {self.method}.{note}"
            )
        if self.status == "infeasible":
            return "No setting of the shunts serves the load, not even with fractions of steps."
        return f"No method found steps that pass the AC check.{note}"

    def highlights(self) -> list[Card]:
        if not self.solved:
            reason = explain(self.solution)["reason"][0] or "no steps pass the AC check"
            return [Card(self.status, reason), *self.assumed.cards()]
        (name, before), on = self._baseline, f"{self.steps.sum():.4g} of {self.equipment.steps.sum()}"
        if self.case.objective == "losses":
            cost = Card(f"{self.cost:,.6g}", "MW generated, checked with the AC equations")
            saving = Card(figure(before.cost - self.cost), f"MW of losses saved against {name}")
        else:
            cost = Card(f"{self.cost:,.2f}", "$/h, checked with the AC equations")
            saving = Card(f"{before.cost - self.cost:z,.2f}", f"$/h saved against {name}")
        return [
            cost,
            saving if before.solved else Card(before.status, f"with {name}"),
            Card(on, "steps on, as at present" if self.method == "present" else f"steps on, chosen by {self.method}"),
            *self.assumed.cards(),
        ]

    @property
    def _baseline(self) -> tuple[str, Solution]:
        """The case as it was given."""
        if "present" in self.plans:
            return "the present steps", self.plans["present"].solution
        return "all steps off", self.plans["all off"].solution

    def tables(self) -> dict[str, pd.DataFrame]:
        parts = ("buses", "generators", "branches") if self.solved else ("buses",)
        return {"shunts": self.shunts, "methods": self.methods} | {name: getattr(self.solution, name) for name in parts}

    def figures(self) -> dict[str, Figure]:
        from opfnet.report.network import draw_network
        from opfnet.studies import planning_plots as plots

        states = dict([self._baseline, ("chosen steps", self.solution)])
        return {
            "steps": plots.steps(self.shunts),
            "voltages": plots.voltages(self.case, states if self.solved else {"least load lost": self.solution}),
            "network": draw_network(self.case, self.solution.vm, self.solution.loading, bus_label="voltage, p.u."),
        }

    def sections(self) -> list[Section]:
        figures = self.figures()
        shunts = {"mvar": "MVAr a step", "q": "MVAr injected", "vm": "voltage, p.u."}
        cost, unit = "generated" if self.case.objective == "losses" else "AC cost", self.case.cost_unit
        methods = {"cost": f"{cost}, {unit}", "excess": "above the answer, %", "predicted": f"predicted, {unit}"}
        methods |= {"timed_out": "timed out", "time": "search, s"}
        return [
            Section(
                "Shunts",
                "A negative step is a reactor. The last columns are the steps that each method chose.",
                self.shunts.rename(columns=shunts),
                {"Steps by method": figures["steps"], "Voltages and their limits": figures["voltages"]},
                rows=100,
            ),
            Section(
                "Methods",
                "Continuous shunts may take fractions of a step, so their cost shows about how much other steps could "
                "still save. SOC predicts a lower bound, which often barely depends on the steps.",
                self.methods.rename(columns=methods),
            ),
            Section("Network", figures={"Voltages and loading": figures["network"]}),
        ]

    def totals(self) -> dict[str, Any]:
        return {
            "case": self.case.name,
            "status": self.status,
            "cost": self.cost,
            "cost_unit": self.case.cost_unit,
            "method": self.method,
            "bus": self.shunts.index.tolist(),
            "steps": self.shunts["on"].tolist() if self.solved else None,
            "costs": self.methods["cost"].to_dict(),
            "timed_out": bool(self.methods["timed_out"].any()),
        }
