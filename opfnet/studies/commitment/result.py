"""The units that run, and what their starts and stops cost."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.report.document import Card, money
from opfnet.studies.commitment.checker import violations
from opfnet.studies.commitment.fleet import Fleet, ceilings


@dataclass(frozen=True, eq=False, repr=False)
class Commitment:
    """Arrays are (n, n_gen), with the rows of the profile."""

    case: Case
    scenarios: Scenarios  #: with `generator_on`, and a lower `pg_max` at the ends of each run
    units: Array  #: the rows of the units that were chosen from
    available: Array
    starts: Array
    stops: Array  #: in the first period off
    corrected: Array  #: (n,) the AC network could not dispatch a choice that the DC network allowed
    clock: Array  #: (n,) hours from the start of the earliest row to that of each
    _windows: Array

    @classmethod
    def of(cls, case: Case, given: Scenarios, fleet: Fleet, on: Array, corrected: Array, windows: Array) -> Commitment:
        """`on` (n_unit, n) and `corrected` are in the fleet's order of time."""
        back = np.argsort(fleet.order)
        available, pg_max = (fleet.profile(name)[back, : case.n_gen] for name in ("generator_on", "pg_max"))

        def spread(values: Array, others: Any = False) -> Array:
            whole = np.array(np.broadcast_to(others, available.shape))
            whole[:, fleet.units] = values.T[back]
            return whole

        before, tops = np.c_[on[:, 0], on[:, :-1]], spread(ceilings(on, on[:, 0], fleet.edge), np.inf)
        lowered = np.minimum(tops, pg_max) if (tops < pg_max).any() else given.pg_max
        scenarios = replace(given, generator_on=spread(on, available), pg_max=lowered)
        changes = spread(on & ~before), spread(before & ~on), corrected[back]
        return cls(case, scenarios, fleet.units, available, *changes, fleet.clock[back], windows)

    @property
    def on(self) -> Array:
        return self.scenarios.generator_on

    @cached_property
    def switching_cost(self) -> Array:
        """$."""
        return self.starts * self.case.generators.start_cost + self.stops * self.case.generators.stop_cost

    @property
    def running(self) -> pd.DataFrame:
        """A column for each unit that was chosen from."""
        ids = pd.Index(self.case.generators.id[self.units], name="generator")
        return pd.DataFrame(self.on[:, self.units], self._index, ids)

    @property
    def windows(self) -> pd.DataFrame:
        """$ on the DC network, with the look-ahead. From the same state, no choice there costs less than `bound`."""
        first, periods, cost, bound = self._windows.T
        columns = {"periods": periods.astype(int), "cost": cost, "bound": bound, "gap": _share(cost - bound, cost)}
        return pd.DataFrame(columns, self._index[first.astype(int)])

    @property
    def gap(self) -> float:
        """How far the bounds of all windows lie below their costs, as a share of those."""
        cost, bound = self._windows[:, 2:].T
        return float(_share((cost - bound).sum(), np.abs(cost).sum()))

    def violations(self, pg: Array) -> list[str]:
        """What a dispatch (n, n_gen) of these units breaks, in words."""
        return violations(self.case, self.units, self.clock, self.available, self.on, pg, self._index)

    def totals(self) -> dict[str, Any]:
        units = self.case.generators
        return {
            "starts": int(self.starts.sum()),
            "start_cost": float(self.starts.sum(axis=0) @ units.start_cost),
            "stop_cost": float(self.stops.sum(axis=0) @ units.stop_cost),
            "commitment_gap": self.gap,
            "ac_corrected_periods": int(self.corrected.sum()),
        }

    def cards(self) -> list[Card]:
        return [
            Card(money(self.switching_cost.sum()), f"of the cost is for {self.starts.sum():,} starts and their stops"),
            Card(f"{self.gap:.2%}", "gap of the commitment"),
        ]

    def period_columns(self) -> dict[str, Array]:
        counts = {"units_on": self.on[:, self.units], "starts": self.starts, "switching_cost": self.switching_cost}
        return {name: values.sum(axis=1) for name, values in counts.items()} | {"ac_corrected": self.corrected}

    def unit_columns(self) -> dict[str, Array]:
        counts = {"periods_on": self.on, "starts": self.starts, "switching_cost": self.switching_cost}
        return {name: values.sum(axis=0) for name, values in counts.items()}

    @property
    def description(self) -> str:
        return (
            f"The running units are chosen from {len(self.units):,}, in {len(self._windows):,} windows, on the DC "
            f"network with losses. In {self.corrected.sum():,} periods the AC network asked for other units. The "
            f"windows' lower bounds lie {self.gap:.2%} below their costs."
        )

    @cached_property
    def _index(self) -> pd.Index:
        labels = self.scenarios.index
        return (pd.RangeIndex(len(self.on)) if labels is None else pd.Index(labels)).rename("period")

    def __repr__(self) -> str:
        return f"<Commitment of {len(self.units)} units: {self.starts.sum():,} starts, gap {self.gap:.2%}>"


def _share(part: Any, whole: Any) -> Any:
    return part / np.maximum(np.abs(whole), 1)
