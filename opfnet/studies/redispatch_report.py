"""The result of a redispatch: who moves by how much, what that costs, and which limits cause it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.report.changes import Compared, Side
from opfnet.report.document import Card, Section, figure
from opfnet.report.headings import LIMITS, RATES, eased_in
from opfnet.report.presenting import row_labels
from opfnet.report.voltages import CAUSES, voltage_section
from opfnet.results.binding import binding_limits
from opfnet.results.frames import has_soft_limits, scenario_index
from opfnet.results.names import element_name
from opfnet.results.reasons import explain
from opfnet.studies.bids import Redispatched
from opfnet.studies.labels import labelled, units_of
from opfnet.studies.limits import Assumed
from opfnet.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OF_UNITS = ("pg_", "qg_")  #: limits that bind in any dispatch, and cause no change
TRACE = 2e-6  #: of the largest output; an interior point leaves every unit about so far off its schedule
SHOWN = 12  #: bars in a figure
OF_LIMITS = {"hours": "Binds, h", "price": "Saved by easing it one unit, {rate}", "value": "Saved in all, {total}"}


@dataclass(frozen=True, eq=False, repr=False)
class Redispatch(Study):
    """Sums and tables count the hours that were solved."""

    solution: Redispatched
    hours: Array  #: (n,) how long each row lasts
    assumed: Assumed

    @property
    def change(self) -> Array:
        """MW by which each unit leaves its schedule, shaped as `solution.pg`; NaN in an hour that was not solved."""
        return self._change.reshape(np.shape(self.solution.pg))

    @property
    def cost(self) -> Any:
        """$/h of the bids that are taken up, as `solution.cost` is shaped."""
        cost = self._payments.sum(axis=1)
        return cost.item() if self.solution.scenarios is None else cost

    @cached_property
    def periods(self) -> pd.DataFrame:
        """A row for each hour. `other_cost` is that of reserves, soft limits, DC lines and reactive power."""
        solution, change, cost = self.solution, self._change, self._payments.sum(axis=1)
        columns = {"hours": self.hours, "status": solution.status, "cost": cost}
        columns |= {"up": np.maximum(change, 0).sum(axis=1), "down": np.maximum(-change, 0).sum(axis=1) + 0.0}
        columns["other_cost"] = np.where(self._has_other_costs, solution.cost - cost, 0 * cost)
        columns["unserved"] = np.atleast_2d(solution.unserved).sum(axis=1)
        columns |= {name: texts.to_numpy() for name, texts in explain(solution).items()}
        return pd.DataFrame(columns, scenario_index(solution).rename("period"))

    @cached_property
    def generators(self) -> pd.DataFrame:
        """A row for each unit, with its sums over the hours."""
        case, change = self.solution.case, self._change
        sums = {
            "scheduled_mwh": self.solution.bids.schedule + 0 * change,
            "up_mwh": np.maximum(change, 0),
            "down_mwh": np.maximum(-change, 0),
            "cost": self._payments,
        }
        columns = {name: self.hours @ np.nan_to_num(values) + 0.0 for name, values in sums.items()}
        return labelled(case.generators, {"bus": case.buses.id[case.generators.bus]} | columns)

    @cached_property
    def moves(self) -> pd.DataFrame:
        """A row for each hour and unit that moves: its MW, the price of the bid, and the $/h that it is paid."""
        solution, change = self.solution, self._change
        at = period, unit = np.nonzero(np.abs(change) > 0)
        values = {"schedule": solution.bids.schedule, "pg": solution.pg, "change": change, "price": self._prices}
        columns = {name: np.broadcast_to(each, change.shape)[at] for name, each in values.items()}
        table = labelled(solution.case.generators, columns | {"cost": self._payments[at]}, unit)
        return table.set_index([scenario_index(solution).rename("period")[period], table.index])

    @cached_property
    def limits(self) -> pd.DataFrame:
        """The limits that cause the change, the weightiest first.

        `price` is the mean $/h that one unit of easing would save while it binds, and `value` the sum of that in $.
        """
        rows, is_changed = [], (np.abs(self._change) > 0).any(axis=1)
        for limit in binding_limits(self.solution):
            hours = self.hours[limit.scenario] * is_changed[limit.scenario] * (not limit.name.startswith(OF_UNITS))
            bound, value, weight = (
                np.bincount(limit.row, hours * each) for each in (1, limit.value, limit.value * limit.size)
            )
            for k in np.flatnonzero(bound):
                where = limit.table.noun, limit.table.id[k].item(), limit.name, str(limit.table.name[k])
                rows.append((weight[k], *where, bound[k], value[k] / bound[k], value[k]))
        ranked = [row[1:] for row in sorted(rows, key=lambda row: -row[0])]
        table = pd.DataFrame(ranked, columns=["element", "id", "limit", "name", "hours", "price", "value"])
        table = table if (table["name"] != "").any() else table.drop(columns="name")
        return table.set_index(["element", "id", "limit"])

    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in ("periods", "generators", "limits", "moves")}

    def totals(self) -> dict[str, Any]:
        periods = self.periods
        sums = {"cost": "cost", "other_cost": "other_cost", "up_mwh": "up", "down_mwh": "down"}
        return {
            "case": self.solution.case.name,
            "periods": len(periods),
            **{name: int((periods["status"] == name).sum()) for name in ("optimal", "infeasible", "failed")},
            **{name: float((periods[column] * self.hours).sum()) for name, column in sums.items()},
            "units_moved": int((np.abs(self._change) > 0).any(axis=0).sum()),
            "limits": self.limits.reset_index().to_dict("records"),
        }

    @property
    def solved(self) -> bool:
        return bool(np.all(self.solution.solved))

    @property
    def title(self) -> str:
        return f"{self.solution.case.name}: redispatch of {self.hours.sum():,g} h"

    @property
    def description(self) -> str:
        return (
            "Each period's schedule is changed at the least cost of the bids, so that it covers the losses and keeps "
            "every limit. A unit is paid for more, and pays back for less. Periods are solved apart, without ramps "
            "or storage, and optima and verdicts are local."
        )

    _COMPARED = Compared(
        {
            "totals": ("cost", "up_mwh", "down_mwh", "infeasible"),
            "limits": ("value", "hours"),
            "generators": ("cost", "up_mwh", "down_mwh"),
            "periods": ("cost", "status"),
        },
        {"periods": RATES, "limits": OF_LIMITS, "totals": {"infeasible": "Infeasible periods"}},
    )

    def _side(self) -> Side:
        totals = self.totals() | {"hours": self.hours.sum()}
        caveat = f"the sums leave out {totals['periods'] - totals['optimal']:,} periods that were not solved"
        return super()._side()._replace(totals=totals, caveat=caveat * (not self.solved))

    @property
    def _grid(self) -> Case:
        return self.solution.case

    def highlights(self) -> list[Card]:
        totals, money = self.totals(), units_of(self.solution.case).total
        cards = [
            Card(f"{figure(totals['cost'])} {money}", "is what the redispatch costs, at the bids"),
            Card(f"{figure(totals['up_mwh'])} MWh", "raised"),
            Card(f"{figure(totals['down_mwh'])} MWh", "lowered"),
            Card(f"{totals['units_moved']:,}", "units move"),
        ]
        if self._has_other_costs:
            cards.append(Card(f"{figure(totals['other_cost'])} {money}", "of other costs"))
        for element, id_, limit in self.limits.index[:1]:
            cards.append(Card(element_name(self._grid, element, id_), f"is the main cause, by its {LIMITS[limit][0]}"))
        cards = cards if totals["optimal"] else []
        for status in (status for status in ("infeasible", "failed") if totals[status]):
            cards.append(Card(f"{totals[status]:,}", f"of {totals['periods']:,} periods {status}, and in no sum"))
        return cards + self.assumed.cards()

    def figures(self) -> dict[str, Figure]:
        from opfnet.report.figures import bars

        units = self.generators.set_axis(row_labels(self._grid, self.generators))
        moved = {name: units[f"{name}_mwh"][units[f"{name}_mwh"] > 0].nlargest(SHOWN) for name in ("up", "down")}
        pictures = {name: bars(values, "MWh") for name, values in moved.items() if len(values)}
        network = self.solution.plot()
        network.axes[0].set_title("", loc="left")
        return pictures | {"network": network}

    def sections(self) -> list[Section]:
        captions = {"up": "Raised most", "down": "Lowered most", "network": "After the change"}
        captions["network"] += ": the mean at each bus, and the highest loading" * (len(self.hours) > 1)
        periods, units = self.periods, self.generators
        volume, solved = units["up_mwh"] + units["down_mwh"], periods["status"] == "optimal"
        limits = self.limits.assign(unit=[eased_in(limit) for *_, limit in self.limits.index])
        dearest = periods[solved].sort_values("cost", ascending=False).iloc[:, :6].drop(columns="status")
        body = [
            Section("Overview", figures={captions[name]: picture for name, picture in self.figures().items()}),
            Section("Limits that cause it", "The weightiest first.", limits, headings=OF_LIMITS),
            Section("Units that move", "The most first.", units.iloc[np.argsort(-volume)[: (volume > 0).sum()]]),
            Section("Dearest periods", "", dearest[: len(dearest) * (len(periods) > 1)], rows=10, headings=RATES),
            Section("Periods that no bids can mend", "", periods.loc[~solved, "unserved":]),
        ]
        if periods["cause"].isin(CAUSES).any() or "vm_min" in limits.index.get_level_values("limit"):
            vm = np.atleast_2d(self.solution.vm)
            body.append(voltage_section(self._grid, np.fmin.reduce(vm), np.fmax.reduce(vm), "after the change"))
        return body

    @cached_property
    def _change(self) -> Array:
        schedule = self.solution.bids.schedule
        change = np.atleast_2d(self.solution.pg) - schedule
        change[np.abs(change) < TRACE * np.abs(schedule).max(axis=1, keepdims=True, initial=0)] = 0.0
        return np.where(np.atleast_1d(self.solution.solved)[:, None], change, np.nan)

    @property
    def _prices(self) -> Array:
        return np.where(self._change > 0, self.solution.bids.up, self.solution.bids.down)

    @property
    def _payments(self) -> Array:
        return self._change * self._prices + 0.0

    @property
    def _has_other_costs(self) -> bool:
        solution = self.solution
        return bool(solution._network.injections.cost.any() or has_soft_limits(solution.case))
