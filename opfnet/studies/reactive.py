"""Reactive dispatch: how many steps of each switched shunt to turn on. docs/planning.md states the problem."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.grid.answers import Answers
from opfnet.grid.batch import case_of, make_batch
from opfnet.grid.case import Case
from opfnet.grid.controls import with_controls
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.registry import METHODS
from opfnet.methods.steps import in_whole_steps
from opfnet.report.changes import Compared
from opfnet.report.document import Card, Section, figure
from opfnet.report.headings import RATES
from opfnet.results.reasons import explain
from opfnet.results.solution import Solution
from opfnet.run.solving import solve
from opfnet.studies.banks import Banks, Plan, banks_of
from opfnet.studies.labels import labelled
from opfnet.studies.limits import Assumed, with_limits
from opfnet.studies.study import Study
from opfnet.support.errors import InputError, require_number
from opfnet.support.parallel import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TIE = 1e-6  #: costs that differ by less than this share are equal


def reactive_dispatch(
    case: Case,
    shunts: Any = None,
    scenario: Scenarios | None = None,
    *,
    controls: Any = None,
    compare: bool = False,
    time_limit: float = 60.0,
    progress: bool | None = None,
) -> ReactiveDispatch:
    """Choose the steps of switched shunts for the least cost of the exact AC-OPF.

    shunts: a table file or DataFrame with the columns bus, mvar and steps, or rows of those three. `mvar` is what
        one step injects at 1 p.u., negative for a reactor. They come on top of what the case has.
        By default, the case's own switched shunts are set anew.
    controls: "taps", "shifts" or both, which every plan then sets too, as in `solve`.
    compare: also let mixed-integer QCAC and SOC choose. That takes seconds, and needs the extra "discrete".
    time_limit: seconds for each search.
    """
    case = with_controls(case_of(case, scenario), controls)
    if shunts is not None and controls is not None and "shunts" in case.controls:
        raise InputError('controls: expected no "shunts" beside a table of them; case.add can put all into the case')
    case, assumed = with_limits(with_controls(case, [name for name in case.controls if name != "shunts"]))
    shunts, time_limit = banks_of(case, shunts), require_number("time_limit", time_limit)
    free, others = shunts.as_controls(case), ("qcac", "soc") if compare else ()
    if compare:
        from opfnet.methods.convex.integers import require_scip
        from opfnet.studies.reactive_convex import by_integers

        require_scip()
    with progress_bar("reactive dispatch", 1 + len(others), progress, " searches") as advance:
        relaxed = solve(free, continuous=True)
        continuous, plans = Plan(np.where(relaxed.solved, relaxed.shunt_position, np.nan), relaxed), {}
        if relaxed.solved:
            plans["search"] = _searched(case, shunts, relaxed, time_limit)
        advance(1)
        for method in others if relaxed.status != "infeasible" else ():
            plans[method] = by_integers(case, shunts, method, continuous, time_limit)
            advance(1)
    if relaxed.solved:
        plans["rounded"] = shunts.plan(case, continuous.steps)
    if shunts.rows is not None:
        plans["present"] = shunts.plan(case, shunts.present)
    plans["all off"] = shunts.plan(case, np.zeros(len(shunts.bus)))
    return ReactiveDispatch(case, shunts, continuous, plans, assumed)


def _searched(case: Case, shunts: Banks, relaxed: Solution, time_limit: float) -> Plan:
    free, began = relaxed.case, time.perf_counter()
    search = in_whole_steps(free, METHODS["ac"].engine("ac", free, 1), gap=TIE, deadline=began + time_limit)
    search(make_batch(free), answers := Answers.blank(network_of(free), 1), relaxed.answers.point)
    found, seconds = Solution(free, None, "ac", answers), time.perf_counter() - began
    plan = Plan(np.full(len(shunts.bus), np.nan), found)
    if found.solved:
        plan = shunts.plan(case, found.shunt_position, found)
    return plan._replace(predicted=found.cost, timed_out=seconds > time_limit, time=seconds)


@dataclass(frozen=True, eq=False, repr=False)
class ReactiveDispatch(Study):
    """The answer is the plan with the least exact AC cost: the search's, unless another is cheaper."""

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
        """ "optimal" is of the dispatch for these steps. "infeasible" means that no steps serve the load."""
        if self.solved:
            return "optimal"
        return "infeasible" if self.plans.get("search", self.continuous).solution.status == "infeasible" else "failed"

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
        note = f" The time limit cut short: {', '.join(late)}." if late else ""
        if self.solved:
            return (
                "The steps of the switched shunts with which the exact AC optimal power flow costs the least, as far "
                f"as a search finds. Other plans are shown beside it.{note}"
            )
        if self.status == "infeasible":
            fractions = "though fractions would" if self.continuous.solution.solved else "and nor do fractions"
            return f"No whole steps of the shunts serve the load, {fractions}."
        return f"No method found steps that pass the AC check.{note}"

    _COMPARED = Compared(
        {"totals": ("cost",), "shunts": ("on", "q"), "buses": ("vm", "price"), "generators": ("qg", "pg")},
        {"totals": RATES},
    )

    @property
    def _grid(self) -> Case:
        return self.case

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
            saving if before.solved else Card(before.status, f"with {name}"),
            cost,
            Card(on, "steps on, as at present" if np.array_equal(self.steps, self.equipment.present) else "steps on"),
            Card(f"{np.nanmin(self.solution.vm):.3f} to {np.nanmax(self.solution.vm):.3f}", "voltage, p.u."),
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
            "network": draw_network(
                self.case, self.solution.vm, self.solution.loading, bus_label="voltage, p.u.", extremes=True
            ),
        }

    def sections(self) -> list[Section]:
        figures = self.figures()
        shunts = {name: f"Steps: {name}" for name in ("continuous", *self.plans)}
        methods = {"excess": "Above the answer, %", "predicted": "Predicted, {rate}", "time": "Search, s"}
        return [
            Section(
                "Shunts",
                "A negative step is a reactor. The last columns are the steps that each method chose.",
                self.shunts,
                {"Steps by method": figures["steps"], "Voltages and their limits": figures["voltages"]},
                headings=shunts,
            ),
            Section(
                "Methods",
                "Continuous shunts may take fractions of a step, so their cost shows about how much other steps could "
                "still save."
                + " SOC predicts a lower bound, which barely depends on the steps."
                * ("soc" in self.plans),
                self.methods,
                headings=RATES | methods,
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
