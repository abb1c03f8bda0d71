"""Hosting capacity: the most PV that a feeder takes without export. docs/planning.md states the problem."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.batch import case_of, live_buses, make_batch, require_live
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.io.cases import load_case
from opfnet.io.tables.equipment import read_caps
from opfnet.methods.ac.analysis import cold_start
from opfnet.report.document import Card, Section
from opfnet.results.reasons import explain
from opfnet.results.solution import Solution
from opfnet.run.formulating import formulate
from opfnet.run.solving import solve
from opfnet.studies.labels import labelled
from opfnet.studies.limits import Assumed, with_limits
from opfnet.studies.study import Study
from opfnet.support.errors import InputError, require_count, require_number
from opfnet.support.parallel import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Losses make room for PV, so QCAC's weights only have to outweigh that gain, and at 0.25 they equal it.
PENALTY = 0.3
SETTLED = 1e-6  #: the rounds end when the capacity changes by less than this share, and no violation is shrinking
PLAUSIBLE = 0.2  #: p.u. from 1; an answer with a voltage beyond this comes of limits that no grid has
USED = 1e-3  #: of its cap; a bus with less PV has none


class Estimate(NamedTuple):
    """One method's solution of the feeder with PV, whose cost is minus the capacity."""

    solution: Solution
    time: float
    history: tuple[float, ...] = ()  #: MW after each round


def hosting_capacity(
    case: Case,
    cap: Any,
    scenario: Scenarios | None = None,
    *,
    buses: Any = None,
    export: float = 0.0,
    vm_min: float | None = None,
    vm_max: float | None = None,
    rounds: int = 30,
    progress: bool | None = None,
) -> HostingCapacity:
    """The most PV, in total and at unity power factor, that the AC equations and the grid's limits allow.

    cap: MW at each bus; or MW by bus id or name, as a mapping, or a file or DataFrame with the columns bus and cap.
    buses: with one number as `cap`, the ids or names that may take PV; by default all but the reference.
    export: MW that may flow back through each reference bus.
    vm_min, vm_max: p.u., in place of the case's limits at each bus whose voltage is not fixed.
        Where neither sets one they are 0.9 and 1.1, and a branch without a limit keeps to its nameplate.
    rounds: how often QCAC may convexify from each of its two base points.
    """
    case, assumed = with_limits(case_of(case, scenario), vm_min, vm_max)
    feeder = _feeder(case, require_number("export", export))
    rounds, (rows, caps) = require_count("rounds", rounds, 1, 1000), _candidates(feeder, cap, buses)
    ids, limits = case.buses.id[rows], {"pg_min": 0.0, "pg_max": caps, "qg_min": 0.0, "qg_max": 0.0}
    with_pv = feeder.add("generators", [f"pv {id_}" for id_ in ids], bus=ids, cost_linear=-1, **limits)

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
    return HostingCapacity(case, rows, caps, export, {"ac": best, "qcac": qcac, "soc": soc}, assumed)


def _feeder(case: Case, export: float) -> Case:
    """The case without its own costs. The adjustable units of a reference bus share the allowed export."""
    case, network = load_case(case, objective="losses"), network_of(case)
    units, node = case.generators, network.node[case.generators.bus]
    adjustable = units.in_service & (units.pg_min < units.pg_max) & (units.pg_max > 0)
    grid = adjustable & (make_batch(case).reference[0, node] == node)
    if not grid.any():
        raise InputError(f"{case.name}: expected an adjustable generator at a reference bus as the supply, got none")
    share = export / np.maximum(np.bincount(node, grid)[node], 1)
    return case.replace(generators=units.replace(pg_min=np.where(grid, 0.0 - share, units.pg_min), cost=None))


def _candidates(case: Case, cap: Any, buses: Any) -> tuple[Array, Array]:
    """Rows of the bus table, and their caps in MW."""
    batch, node, inner = make_batch(case), network_of(case).node, case.buses.is_inner
    if isinstance(cap, Real):
        everywhere = np.flatnonzero(live_buses(case, batch) & (batch.reference[0, node] != node) & ~inner)
        rows = everywhere if buses is None else pd.unique(np.atleast_1d(case.buses.rows_of(buses)))
        caps = np.full(len(rows), require_number("cap", cap))
    elif buses is None:
        rows, caps = read_caps(cap, case)
    else:
        raise InputError("buses: expected it only with one number as cap, since a table of caps names its own buses")
    if not len(rows):
        raise InputError(f"{case.name}: expected a bus beside the reference to take PV, got none")
    require_live(case, batch, rows)
    refuse(case.buses, inner & np.isin(np.arange(case.n_bus), rows), "a bus for PV, not a star point or an open end")
    return rows, caps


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

    case: Case
    rows: Array  #: of the bus table: where PV may go
    caps: Array  #: MW
    export: float  #: MW
    estimates: dict[str, Estimate]
    assumed: Assumed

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
        columns = {"cap": self.caps, "pv": pv.pop("ac"), "vm": self.solution.vm[self.rows]} | pv
        return labelled(self.case.buses, columns, self.rows)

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
        return f"PV hosting capacity of {self.case.name}"

    @property
    def description(self) -> str:
        rule = f"at most {self.export:g} MW of export" if self.export else "no export"
        if not self.solved:
            return f"No amount of PV was found to meet the limits with {rule}."
        losses = np.sum(self.solution.p_from + self.solution.p_to)
        return (
            f"The most PV at unity power factor on {len(self.rows):,} buses, each within its cap, with {rule}. "
            "It holds for the placement shown, a local optimum of the exact AC problem; others may take less. "
            f"The branches then lose {losses:,.3g} MW."
        )

    def highlights(self) -> list[Card]:
        if not self.solved:
            return [Card(self.status, explain(self.solution)["reason"][0]), *self.assumed.cards()]
        error, used = self.methods["error"], (self.buses["pv"] > USED * self.buses["cap"]).sum()
        vm = self.solution.vm[~self.case.buses.is_inner]
        low, high = np.nanmin(vm), np.nanmax(vm)
        advice = ", which no grid allows: set vm_min and vm_max" if max(1 - low, high - 1) > PLAUSIBLE else ""
        return [
            Card(f"{self.capacity:,.5g}", "MW of PV, checked with the AC equations"),
            Card(f"{used:,} of {len(self.rows):,}", "buses take PV"),
            Card(f"{low:.2f}–{high:.2f}", "p.u. of voltage" + advice),
            self._loading_card(),
            *(Card(f"{error[m]:+z.2f}%", f"error of {m.upper()}") for m in ("qcac", "soc") if np.isfinite(error[m])),
            *self.assumed.cards(),
        ]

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
        pv[self.rows] = self.buses["pv"]
        return {
            "network": draw_network(self.case, pv, self.solution.loading, bus_label="PV, MW"),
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
        methods = {"capacity": "capacity, MW", "error": "error, %", "violation": "violation, p.u.", "time": "time, s"}
        buses = {"cap": "cap, MW", "pv": "PV, MW", "vm": "voltage, p.u.", "qcac": "QCAC, MW", "soc": "SOC, MW"}
        return [
            Section("Placement", figures={"PV and loading": figures["network"]}),
            Section(
                "Methods",
                "SOC is an upper bound. It can spend PV on losses that do not exist, which its violation shows.",
                self.methods.rename(columns=methods),
                {"QCAC by round": figures["rounds"], "Voltages and their limits": figures["voltages"]},
            ),
            Section(
                "Limits that bind",
                "The gain is in MW of PV for each MW, MVA, p.u. or degree by which a limit is eased."
                if len(self.limits)
                else "None but the caps.",
                self.limits,
            ),
            Section("Buses", "Those with the most PV come first.", self._ranked().rename(columns=buses)),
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
