"""The sums of a time series, as plain arrays. Its totals so need no DataFrame."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.methods.registry import METHODS
from opfnet.studies.labels import units_of
from opfnet.studies.linking import profile, ramp_excess
from opfnet.studies.periods import Plan
from opfnet.studies.shortfalls import SHORTFALLS
from opfnet.studies.tally import Tally, ratio
from opfnet.studies.time_series_tables import Grouped, Stored, absent_tables, by_area, by_fuel, by_store, stored_in

if TYPE_CHECKING:
    from opfnet.studies.commitment import Commitment


@dataclass(frozen=True, eq=False)
class Accounts:
    case: Case
    plan: Plan
    tally: Tally
    commitment: Commitment | None

    def totals(self, method: str) -> dict[str, Any]:
        columns, hours, absent = self.tally.columns, self.tally.hours, absent_tables(self.case)
        status, is_priced = columns["status"], ~np.isnan(columns["price"])
        decided, priced = status != "failed", (hours * columns["load"])[is_priced]

        def total(values: Array) -> float:
            return hours[decided] @ values[decided] if decided.any() else np.nan

        energies = dict.fromkeys(("load", "losses", "available", "curtailed"), "MW")
        energies |= {name: unit for name, (unit, _) in SHORTFALLS.items()}
        totals = {
            "case": self.case.name,
            "method": method,
            "periods": len(hours),
            "hours": hours.sum(),
            "cost": total(columns["cost"]),
            "cost_unit": units_of(self.case).total,
        }
        if not METHODS[method].is_exact:
            totals |= {"exact_cost": total(columns["exact_cost"]), "violation": np.fmax.reduce(columns["violation"])}
        totals |= {
            "price": ratio(priced @ columns["price"][is_priced], priced.sum()).item(),
            **{f"{name}_{unit.lower()}h": total(columns[name]) for name, unit in energies.items()},
            "congested_hours": total(columns["congested_branches"] > 0),
            "infeasible_hours": hours[status == "infeasible"].sum(),
            "failed_hours": hours[status == "failed"].sum(),
            "ramp_breaks": int(self.ramps[1].sum()),
            "ramp_excess_max": self.ramps[2].max(initial=0),
            "links": " and ".join(self.plan.linking.kinds),
        }
        if "penalty" in columns:
            totals["penalty"] = total(columns["penalty"])
        if self.commitment:
            totals["cost"] += self.commitment.switching_cost.sum()
            broken = self.commitment.violations(self.tally.wide["pg"])
            totals |= self.commitment.totals() | {"commitment_violations": len(broken)}
        if "storage" not in absent:
            totals |= {name: self.stores.columns[name].sum() for name in ("charged_mwh", "discharged_mwh")}
            totals["storage_earnings"] = self.stores.columns["earnings"].sum()
            totals |= self.stores.flat("discharged_mwh", "earnings")
        if "areas" not in absent:
            totals |= self.areas.flat("load_mwh", "generation_mwh", "cost", "price")
        return totals if "fuels" in absent else totals | self.fuels.flat("energy_mwh", "cost")

    @cached_property
    def ramps(self) -> tuple[Array, Array, Array]:
        return ramp_excess(self.case, self.plan.scenarios, self.tally.hours, self.tally.wide["pg"])

    @cached_property
    def stored(self) -> Stored:
        return stored_in(self.case, self.plan.linking, self.tally)

    @cached_property
    def units(self) -> dict[str, Array]:
        tally, units = self.tally, self.case.generators
        available, curtailed = np.full((2, len(units)), np.nan)
        available[self.plan.renewables], curtailed[self.plan.renewables] = (
            tally.sum("available"),
            tally.sum("curtailed"),
        )
        more = self.commitment.unit_columns() if self.commitment else {}
        return {
            "bus": self.case.buses.id[units.bus],
            "energy_mwh": tally.sum("pg"),
            "capacity_factor": ratio(tally.mean("pg"), units.pg_max),
            "cost": tally.sum("cost") + more.get("switching_cost", 0),
            "revenue": tally.sum("revenue"),
            "available_mwh": available,
            "curtailed_mwh": curtailed,
            "ramp_breaks": self.ramps[1],
            "ramp_excess_max": self.ramps[2],
        } | more

    @cached_property
    def stores(self) -> Grouped:
        return by_store(self.case, self.stored, self.tally)

    @property
    def areas(self) -> Grouped:
        return by_area(self.case, self.units, self.stores, self.tally)

    @property
    def fuels(self) -> Grouped:
        on = self.commitment.available if self.commitment else profile(self.case, self.plan.scenarios, "generator_on")
        return by_fuel(self.case, self.units, np.logical_or.reduce(on))

    @cached_property
    def without_storage(self) -> dict[str, float]:
        """The rise of each sum, over the periods that have a verdict both with storage and without."""
        ours = self.tally.columns
        theirs = self.plan.without_storage().run(False).columns if "storage" in self.plan.linking.kinds else ours
        return {name: float(np.nansum(self.tally.hours * (theirs[name] - ours[name]))) for name in ("cost", "unserved")}
