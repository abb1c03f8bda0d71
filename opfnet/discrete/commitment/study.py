"""One re-planning, from a day and a demand to tables, plots and a report."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.discrete.commitment import comparison
from opfnet.discrete.commitment.checker import require_sound
from opfnet.discrete.commitment.demand import read_demand
from opfnet.discrete.commitment.exact import GAP, TIME_LIMIT, plan_day, stopping
from opfnet.discrete.commitment.instance import Instance
from opfnet.discrete.commitment.labels import Labels, load_labels, shipped_labels
from opfnet.discrete.commitment.plan import Plan
from opfnet.discrete.commitment.problem import Problem
from opfnet.discrete.commitment.reading import json_file, load_instance, renewable_units
from opfnet.discrete.commitment.replanner import Replanner
from opfnet.io.cases import load_case
from opfnet.report.document import Card, Section, figure, money
from opfnet.studies.study import Study
from opfnet.support.errors import InputError, require_count
from opfnet.support.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from opfnet.results.solution import Solution

MOST_DRAWN = 30  #: units


def replan(
    day: PathLike | Instance | Plan | Labels,
    demand: Any,
    *,
    case: Any = None,
    start: int = 0,
    limit: int | None = None,
    periods: int | None = None,
    compare: bool = False,
    time_limit: float = TIME_LIMIT,
    progress: bool | None = None,
    **options: Any,
) -> Replanning:
    """Re-plan `day`, which may also be a name or a file, for `demand`, a file or MW. `options` are `Replanner`'s.

    `case` is a network, or what `load_case` reads, on which the plan must then have an AC dispatch.
    `compare` adds the losses, for which the full MIP gets `time_limit` seconds.
    """
    stopping(GAP, time_limit)
    source = _opened(day, periods)
    demand = read_demand(demand, _instance(source), start)
    network = None
    if case is not None:
        if compare:
            raise InputError("compare: expected it without a case, as the other methods know no network")
        from opfnet.discrete.commitment.network import OnNetwork

        network = OnNetwork(load_case(case), _instance(source), demand, start, renewable_units(day, _instance(source)))
    if isinstance(source, Instance):
        idle = np.zeros((len(source.units), source.periods))
        Replanner(Plan(source, idle > 0, idle), **options)  # refuses bad options before the long solve
        require_count("limit", limit or 0, 0)
        source = plan_day(source, progress=progress)
    replanner = Replanner(source, **options)
    limit = replanner.labels.limit if limit is None else limit
    problem = Problem(replanner.reference, demand, start, limit)
    losses = None
    if compare:
        losses = comparison.compare(replanner, [problem], time_limit=time_limit, progress=progress).loc[0]
    plan, dispatch = replanner.solve(problem), None
    if network is not None:
        plan, dispatch = network.mended(problem, plan, problem.rows(replanner.ranking(problem).index[:limit]))
    return Replanning(problem, require_sound(plan, limit), losses, dispatch)


def _opened(day: Any, periods: int | None) -> Instance | Plan | Labels:
    """A name gives the shipped labels if there are any for these periods."""
    if isinstance(day, Instance | Plan | Labels):
        source = day
    elif shipped_labels(day):
        source = load_labels(day)
        if periods not in (None, source.reference.instance.periods):
            return load_instance(day, periods)
    elif _holds_labels(day):
        source = load_labels(day)
    else:
        return load_instance(day, periods)
    if periods not in (None, own := _instance(source).periods):
        raise InputError(f"periods: expected the day's own {own}, got {periods!r}")
    return source


def _holds_labels(source: Any) -> bool:
    if not str(source).lower().endswith(".json"):
        return False
    with json_file(source) as content:
        return isinstance(content, dict) and "format_version" in content


def _instance(source: Instance | Plan | Labels) -> Instance:
    if isinstance(source, Instance):
        return source
    return (source.reference if isinstance(source, Labels) else source).instance


@dataclass(frozen=True, eq=False, repr=False)
class Replanning(Study):
    problem: Problem
    plan: Plan
    losses: pd.DataFrame | None  #: a row for each method, if they were compared
    dispatch: Solution | None = None  #: with a case, that of the running units in each period to come, in AC

    @property
    def schedule(self) -> pd.DataFrame:
        return self.plan.schedule

    @cached_property
    def units(self) -> pd.DataFrame:
        """What changes for each re-declared unit."""
        new, old = self.plan, self.problem.reference
        columns = {
            "periods_on_before": old.on.sum(axis=1),
            "periods_on": new.on.sum(axis=1),
            "energy_change": (new.pg - old.pg).sum(axis=1),
            "cost_change": (new.unit_costs - old.unit_costs).sum(axis=1),
        }
        return pd.DataFrame(columns, new.schedule.index)[new.changed].sort_values("energy_change", ascending=False)

    @cached_property
    def periods(self) -> pd.DataFrame:
        """MW."""
        plan = self.plan
        columns = {
            "forecast": self.problem.reference.instance.demand,
            "demand": plan.instance.demand,
            "thermal": plan.pg.sum(axis=0),
            "renewable": plan.renewable,
            "shortfall": plan.shortfall,
            "reserve": plan.reserve.sum(axis=0),
            "reserve_shortfall": plan.reserve_shortfall,
        }
        table = pd.DataFrame(columns, plan.schedule.columns.rename("period")).round(5) + 0.0
        if (ac := self.dispatch) is None:
            return table
        checked = {"ac_status": ac.status, "ac_losses": (ac.p_from + ac.p_to).sum(axis=1), "ac_reason": ac.reason}
        return table.join(pd.DataFrame(checked, table.index[self.problem.start :]))

    @property
    def title(self) -> str:
        return f"Re-planning {self.plan.instance.name}"

    @property
    def description(self) -> str:
        problem, day = self.problem, self.plan.instance
        ahead = problem.change[problem.start :]
        is_met = self.plan.status == "solved"
        missed = "Demand and reserve are met." if is_met else "The plan falls short of demand or reserve."
        if self.dispatch is not None:
            share = f"{self.dispatch.solved.sum()} of the {len(ahead)} periods to come"
            missed += f" On {self.dispatch.case.name}, the running units have an AC dispatch in {share}."
        return (
            f"From period {problem.start + 1} of {day.periods}, demand lies {ahead.min():+,.0f} to {ahead.max():+,.0f} "
            f"MW from its forecast, and at most {problem.limit} of {len(day.units)} units may be re-declared. {missed} "
            "The plan has passed the checker, and is not proved to be the cheapest."
        )

    @property
    def solved(self) -> bool:
        return self.plan.status == "solved" and (self.dispatch is None or bool(self.dispatch.solved.all()))

    def totals(self) -> dict[str, Any]:
        plan, ahead = self.plan, self.periods.iloc[self.problem.start :]
        totals = {
            "status": plan.status,
            "cost": plan.cost,
            "day_ahead_cost": self.problem.reference.cost,
            "unchanged_cost": self.problem.unchanged.cost,
            "redeclared": plan.redeclared,
            "limit": self.problem.limit,
            "shortfall": float(ahead["shortfall"].abs().sum()),
            "reserve_shortfall": float(ahead["reserve_shortfall"].sum()),
            "seconds": plan.seconds,
        }
        if self.dispatch is not None:
            totals["ac_infeasible_periods"] = int((~self.dispatch.solved).sum())
        if self.losses is not None:
            totals |= self.losses.loc[comparison.OURS, ["loss_percent", "gap_percent"]].astype(float).to_dict()
        return totals

    def highlights(self) -> list[Card]:
        totals = self.totals()
        cards = [
            Card(money(totals["cost"]), "cost of the day"),
            Card(money(totals["cost"] - totals["day_ahead_cost"]), "change from the day-ahead plan"),
            Card(f"{len(totals['redeclared'])} of {totals['limit']}", "units re-declared"),
            Card(figure(totals["shortfall"]), "MW of demand missed, over all periods"),
        ]
        if totals["reserve_shortfall"]:
            cards.append(Card(figure(totals["reserve_shortfall"]), "MW of reserve missed, over all periods"))
        if self.dispatch is not None:
            cards.append(Card(f"{totals['ac_infeasible_periods']}", "periods without an AC dispatch"))
        if self.losses is not None:
            cards.append(Card(f"{totals['loss_percent']:.3f}%", "loss to the best plan found"))
        return cards

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"schedule": self.schedule.rename(columns=str), "units": self.units, "periods": self.periods}
        return tables if self.losses is None else tables | {"losses": self.losses}

    def figures(self) -> dict[str, Figure]:
        return {"schedule": self._draw_schedule(), "demand": self._draw_demand()}

    def sections(self) -> list[Section]:
        pictures, rows = self.figures(), self.plan.instance.periods
        caption = "Each re-declared unit's change of output. A dot marks a period in which it is now on, a cross off."
        ahead = self.schedule.loc[self.units.index, self.problem.start + 1 :].round()
        units = [
            Section("Re-declared units", "Energy in MW times periods, cost in $.", self.units, rows=MOST_DRAWN),
            Section(figures={caption: pictures["schedule"]}),
            Section("Their new schedules", "MW by period.", ahead, rows=MOST_DRAWN),
        ]
        lost = "Loss is to the cheapest of these plans. Gap is to the full MIP's bound, which no plan can beat."
        short = "MW. Shortfall is negative where output cannot be lowered enough."
        return [
            Section(figures={"Demand": pictures["demand"]}),
            *(units if len(ahead) else []),
            *([] if self.losses is None else [Section("Losses", lost, self.losses)]),
            Section("Periods", short, self.periods, rows=rows),
        ]

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nRe-declared: {', '.join(self.units.index) or 'none'}"

    def _draw_demand(self) -> Figure:
        from opfnet.report.figures import BLUE, GREY, ORANGE, canvas

        picture, axes = canvas(9.6, 2.6)
        table = self.periods
        edges = np.arange(len(table) + 1) + 0.5
        axes.axvspan(0.5, self.problem.start + 0.5, color="#eef1f4", lw=0)
        axes.stairs(table["forecast"], edges, baseline=None, color=GREY, label="forecast")
        axes.stairs(table["demand"], edges, baseline=None, color=BLUE, lw=1.5, label="revised")
        if self.plan.status != "solved":
            served = table["demand"] - table["shortfall"]
            axes.stairs(table["demand"], edges, baseline=served, fill=True, color=ORANGE, label="missed")
        axes.set(xlabel="period; the past is shaded", ylabel="MW", xlim=edges[[0, -1]])
        axes.legend(frameon=False, fontsize=9)
        return picture

    def _draw_schedule(self) -> Figure:
        from opfnet.report.figures import INK, canvas

        new, old = self.plan, self.problem.reference
        largest = self.units.loc[self.units.index.isin(self.units["energy_change"].abs().nlargest(MOST_DRAWN).index)]
        rows = new.schedule.index.get_indexer(largest.index)
        change = (new.pg - old.pg)[rows] if len(rows) else np.zeros((1, new.instance.periods))
        picture, axes = canvas(9.6, 1.0 + 0.24 * max(len(rows), 3))
        most, extent = max(np.abs(change).max(), 1), (0.5, change.shape[1] + 0.5, len(change) - 0.5, -0.5)
        image = axes.imshow(change, "RdBu_r", aspect="auto", vmin=-most, vmax=most, extent=extent)
        for marker, cells in (("o", new.on & ~old.on), ("X", old.on & ~new.on)):
            row, period = np.nonzero(cells[rows])
            axes.plot(period + 1, row, marker, color=INK, mec="white", mew=0.7, ms=6)
        axes.set_yticks(range(len(rows)), [name[:40] for name in largest.index], parse_math=False)
        axes.set(xlabel="period")
        picture.colorbar(image, label="MW", pad=0.01).ax.tick_params(labelsize=8.5)
        return picture
