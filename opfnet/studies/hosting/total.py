"""Hosting capacity: the most PV that a feeder takes in total, at the best placement."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.ac.analysis import cold_start
from opfnet.report.changes import Compared
from opfnet.report.document import Card, Section, figure
from opfnet.report.headings import LIMITS, eased_in
from opfnet.results.reasons import explain
from opfnet.results.solution import Solution
from opfnet.run.formulating import formulate
from opfnet.run.solving import solve
from opfnet.studies.hosting.sites import Sites
from opfnet.studies.labels import labelled
from opfnet.studies.study import Study
from opfnet.support.parallel import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Losses make room for PV, so QCAC's weights only have to outweigh that gain, and at 0.25 they equal it.
PENALTY = 0.3
SETTLED = 1e-6  #: the rounds end when the capacity changes by less than this share, and no violation is shrinking
PLAUSIBLE = 0.2  #: p.u. from 1; an answer with a voltage beyond this comes of limits that no grid has
USED = 1e-3  #: of its cap; a bus with less PV has none
NO_CAPACITY = "This is where the optimum puts the PV, and not what each bus can take."


class Estimate(NamedTuple):
    """One method's solution of the feeder with PV, whose cost is minus the capacity."""

    solution: Solution
    time: float
    history: tuple[float, ...] = ()  #: MW after each round


def best_total(sites: Sites, rounds: int, progress: bool | None) -> HostingCapacity:
    with_pv = sites.with_units()

    with progress_bar("hosting capacity", 2 * rounds, progress, " rounds") as advance:
        began = time.perf_counter()
        soc = Estimate(solve(with_pv, method="soc"), time.perf_counter() - began)
        unloaded = with_pv.built(cold_start)
        starts = [unloaded.vm[0] * np.exp(1j * unloaded.va[0])]
        starts += [soc.solution.voltage] if soc.solution.solved else []
        tracks = [_by_qcac(with_pv, start, rounds, advance) for start in starts]
    qcac = max(tracks, key=lambda track: _merit(track.solution))._replace(time=sum(track.time for track in tracks))

    # The problem has many local optima, so the exact solver starts from its own point and from each of QCAC's.
    began = time.perf_counter()
    exact = [solve(with_pv), *(solve(with_pv, start=track.solution) for track in tracks if track.solution.solved)]
    best = Estimate(max(exact, key=_merit), time.perf_counter() - began)
    return HostingCapacity(sites, {"ac": best, "qcac": qcac, "soc": soc})


def _by_qcac(case: Case, start: Array, rounds: int, advance: Callable[[int], Any]) -> Estimate:
    """Convex solves only."""
    began, model = time.perf_counter(), formulate(case, start=start, penalty=PENALTY)
    found = model.solve(rounds=1)
    history = [-found.cost]
    while found.solved and len(history) < rounds and (following := model.refine()).solved:
        mending = following.violation > FEASIBLE and following.violation < 0.9 * found.violation
        moving = abs(following.cost - found.cost) > SETTLED * max(abs(found.cost), np.abs(case.pd).sum())
        found = following
        history.append(-found.cost)
        advance(1)
        if not (mending or moving):
            break
    advance(rounds + 1 - len(history))
    return Estimate(found, time.perf_counter() - began, tuple(history))


def _merit(solution: Solution) -> tuple[bool, float]:
    return solution.violation <= FEASIBLE and solution.solved, -solution.cost if solution.solved else -np.inf


@dataclass(frozen=True, eq=False, repr=False)
class HostingCapacity(Study):
    """The answer is the best local optimum of the exact AC problem. QCAC and SOC are measured against it."""

    sites: Sites
    estimates: dict[str, Estimate]

    @property
    def case(self) -> Case:
        return self.sites.case

    @property
    def solution(self) -> Solution:
        """The exact solution. Its case has a generator "pv <bus>" for each bus, which costs -1 for each MW."""
        return self.estimates["ac"].solution

    @property
    def status(self) -> str:
        return self.solution.status

    @property
    def solved(self) -> bool:
        return self.status == "optimal"

    @property
    def capacity(self) -> float:
        """MW."""
        return 0.0 - self.solution.cost

    @cached_property
    def buses(self) -> pd.DataFrame:
        """A row for each bus that may take PV: its `cap`, its `pv` and `vm` in the answer, and the others' PV. MW."""
        pv = {
            name: found.pg[self.case.n_gen :].round(6) + 0 if found.solved else np.nan
            for name, (found, *_) in self.estimates.items()
        }
        columns = {"cap": self.sites.caps, "pv": pv.pop("ac"), "vm": self.solution.vm[self.sites.rows]} | pv
        return labelled(self.case.buses, columns, self.sites.rows)

    @cached_property
    def methods(self) -> pd.DataFrame:
        """A row for each method: its `capacity` in MW, its `error` in percent, and its worst AC `violation` in p.u."""
        rows = {
            name: (found.status, 0.0 - found.cost, found.violation, len(history) or 1, seconds)
            for name, (found, seconds, history) in self.estimates.items()
        }
        frame = pd.DataFrame.from_dict(rows, "index", columns=["status", "capacity", "violation", "rounds", "time"])
        frame.insert(2, "error", 100 * (frame["capacity"] - self.capacity) / (self.capacity or np.nan))
        return frame.rename_axis("method")

    @cached_property
    def limits(self) -> pd.DataFrame:
        """The limits that bind, but for the caps. `gain` is MW of PV for each MW, MVA, p.u. or degree of easing."""
        binding, units = self.solution.binding, self.solution.case.generators
        of_unit = binding["element"] == "generator"
        own = ~(of_unit & binding["id"].isin(units.id[self.case.n_gen :]))
        supply = units.id[units.bus == self.solution.batch.reference[0][units.bus]]
        names = binding["limit"].mask(of_unit & binding["id"].isin(supply) & (binding["limit"] == "pg_min"), "export")
        frame = binding.assign(limit=names, gain=binding["price"])[own & self.solved]
        frame = frame.sort_values(["limit", "gain"], ascending=[True, False])
        return frame.filter(["element", "id", "name", "limit", "gain"]).reset_index(drop=True)

    @property
    def title(self) -> str:
        return f"PV hosting capacity of {self.case.name}, in total at best"

    @property
    def description(self) -> str:
        rule = self.sites.export_in_words
        if not self.solved:
            return f"No amount of PV was found to meet the limits with {rule}."
        losses = np.sum(self.solution.p_from + self.solution.p_to)
        return (
            f"A best case: the most PV in total, if it could be placed at will among {len(self.sites.rows):,} buses, "
            f"each within its cap, at {self.sites.factor_in_words} and with {rule}. Other placements take less. "
            "A bus that gets none here is not full: what each can take alone is another question, which each=True "
            f"(--each) answers. The branches lose {losses:,.3g} MW at this local optimum of the exact AC problem."
        )

    _COMPARED = Compared({"totals": ("capacity",), "buses": ("pv", "vm"), "branches": ("loading", "p_from")})

    @property
    def _grid(self) -> Case:
        return self.case

    def highlights(self) -> list[Card]:
        if not self.solved:
            return [Card(self.status, explain(self.solution)["reason"][0]), *self.sites.assumed.cards()]
        used = (self.buses["pv"] > USED * self.buses["cap"]).sum()
        vm = self.solution.vm[~self.case.buses.is_inner]
        low, high = np.nanmin(vm), np.nanmax(vm)
        advice = ", which no grid allows: set vm_min and vm_max" if max(1 - low, high - 1) > PLAUSIBLE else ""
        return [
            Card(f"{self.capacity:,.5g} MW", "of PV in total, at the best placement"),
            Card(f"{used:,} of {len(self.sites.rows):,}", "buses get PV there; the others are not full (see --each)"),
            Card(f"{low:.2f}–{high:.2f}", "p.u. of voltage" + advice),
            self._loading_card(),
            *self._limit_cards(),
            *self.sites.assumed.cards(),
        ]

    def _limit_cards(self) -> list[Card]:
        """The limits that hold the PV back, but for those of the other units."""
        limits = self.limits["limit"]
        counts = limits[~limits.str.startswith(("pg_", "qg_"))].value_counts()
        kinds = ", ".join(f"{n:,} × {LIMITS[str(limit)][0]}" for limit, n in counts.items())
        return [Card(f"{counts.sum():,}", f"limits hold it back: {kinds}")] if kinds else []

    def _loading_card(self) -> Card:
        closed = self.solution.batch.branch_on[0]
        unrated = (closed & np.isinf(network_of(self.case).rating).all(axis=0)).sum()
        if unrated == closed.sum():
            return Card("no ratings", "in the case, so the loading of its branches is not limited")
        others = f"; {unrated:,} branches have no rating" if unrated else ""
        return Card(f"{self.solution.loading.max():.0f}%", "the highest loading" + others)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"buses": self.buses, "methods": self.methods, "limits": self.limits, "branches": self.solution.branches}

    def figures(self) -> dict[str, Figure]:
        from opfnet.report.network import draw_network
        from opfnet.studies import planning_plots as plots

        pv = np.full(self.case.n_bus, np.nan)
        pv[self.sites.rows] = self.buses["pv"]
        return {
            "network": draw_network(self.case, pv, self.solution.loading, bus_label="PV placed, MW"),
            "voltages": plots.voltages(self.case, {"with PV" if self.solved else "nearest state": self.solution}),
            "rounds": plots.rounds(self.estimates["qcac"].history, self.capacity),
        }

    def sections(self) -> list[Section]:
        figures = self.figures()
        if not self.solved:
            shown = {"Voltages and their limits": figures["voltages"], "Loading": figures["network"]}
            return [
                Section("The nearest state", "The one in which the least power is missing or left over.", None, shown)
            ]
        limits = self.limits.assign(unit=self.limits["limit"].map(eased_in))
        return [
            Section("The best placement", NO_CAPACITY, figures={"PV and loading": figures["network"]}),
            Section(
                "Limits that bind",
                "" if len(limits) else "None but the caps.",
                limits if len(limits) else None,
                {"Voltages and their limits": figures["voltages"]},
                formats={"gain": figure},
                headings={"gain": "More PV by easing it one unit, MW"},
            ),
            Section(
                "Buses",
                f"Those with the most PV come first. {NO_CAPACITY}",
                self._ranked().drop(columns=["qcac", "soc"]),
            ),
            Section(
                "How the convex methods compare",
                "SOC is an upper bound. It can spend PV on losses that do not exist, which its violation shows.",
                self.methods,
                {"QCAC by round": figures["rounds"]},
                headings={"error": "Error, %"},
            ),
        ]

    def _ranked(self) -> pd.DataFrame:
        return self.buses.sort_values("pv", ascending=False, kind="stable")

    def totals(self) -> dict[str, Any]:
        return {
            "case": self.case.name,
            "status": self.status,
            "capacity": self.capacity,
            "capacities": self.methods["capacity"].to_dict(),
            "bus": self.buses.index.tolist(),
            "pv": self.buses["pv"].tolist(),
        }
