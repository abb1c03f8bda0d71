"""What a screening keeps of its power flows. Its size does not grow with the product of outages and periods."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.flow.outages import Before, States
from opfnet.results.reasons import flow_failure, listed
from opfnet.studies.screening_limits import NAMES, TOLERANCE, WORSE, Limits

MOST_KEPT = 50_000  #: violations of each kind
#: `measure`, `bound` and `before` are as in Limits.
VIOLATION = np.dtype(
    [(name, np.int32) for name in ("period", "outage", "limit", "kind")]
    + [(name, float) for name in ("measure", "bound", "before", "excess")]
)


class Islanding(NamedTuple):
    period: int
    buses: int
    load: float  #: MW
    generation: float
    where: str


class Failure(NamedTuple):
    period: int
    cause: str
    reason: str


class Findings(NamedTuple):
    """Of some outages in one period."""

    period: int
    outages: Array
    extremes: Array  #: (n, 3) the largest measure of each kind; NaN without a power flow
    violations: Array
    islanding: dict[int, Islanding]
    failures: dict[int, Failure]


def findings(
    limits: Limits, period: int, outages: Array, before: Before, intact: States, states: States, usual: Array | None
) -> Findings:
    """`usual` are the measures of the intact grid, unless it is that which `states` hold."""
    case, measures = before.case, limits.measure(states)
    measures[~states.converged] = np.nan
    threshold = limits.bound + TOLERANCE
    if usual is not None:
        threshold = np.where(usual > threshold, usual + np.take(WORSE, limits.kind), threshold)
    row, limit = np.divmod(np.flatnonzero(measures > threshold), len(threshold))
    found = np.zeros(len(row), VIOLATION)
    found["period"], found["outage"], found["limit"], found["kind"] = period, outages[row], limit, limits.kind[limit]
    found["measure"], found["before"] = measures[row, limit], (measures[0] if usual is None else usual)[limit]
    found["bound"] = limits.bound[limit]
    found["excess"] = found["measure"] - found["bound"]
    parts = np.hsplit(measures, [case.n_branch, case.n_branch + case.n_bus])
    extremes = np.column_stack([np.fmax.reduce(part, axis=1, initial=np.nan) for part in parts])
    islanding = {
        int(outages[k]): _islanding(period, before, intact, states.cut_off[k])
        for k in np.flatnonzero(states.cut_off.any(axis=1))
    }
    failures = {
        int(outages[k]): Failure(
            period, *flow_failure(case, states.batch.reference[k], states.vm[k], states.mismatch[k])
        )
        for k in np.flatnonzero(~states.converged)
    }
    return Findings(period, outages, extremes, found, islanding, failures)


def _islanding(period: int, before: Before, intact: States, cut_off: Array) -> Islanding:
    case, network = before.case, network_of(before.case)
    is_cut = cut_off[network.node] & case.buses.in_service
    load = before.batch.load[0, : case.n_bus] + network.current.real * intact.vm[0]
    generation = intact.quantities[0, : case.n_gen][is_cut[case.generators.bus]].sum()
    shown = is_cut & ~case.buses.is_inner
    where = listed("bus", case.buses.called(shown if shown.any() else is_cut))
    return Islanding(period, int(shown.sum()), load[cut_off].sum() * case.base_mva, generation * case.base_mva, where)


class Tally:
    """By limit, by outage and by period. Outage 0 is the intact grid."""

    def __init__(self, n_limit: int, n_outage: int, n_period: int) -> None:
        self.worst = np.zeros(n_limit, VIOLATION)  #: of each limit; its excess is 0 if it always holds
        self.times_broken = np.zeros(n_limit, int)
        self.extremes_by_outage = np.full((n_outage, len(NAMES)), np.nan)
        self.extremes_by_period = np.full((n_period, len(NAMES)), np.nan)
        #: The flows that were tried, break a limit, cut something off, and fail.
        self.counts_by_outage, self.counts_by_period = np.zeros((n_outage, 4), int), np.zeros((n_period, 4), int)
        self.islanding: dict[int, Islanding] = {}  #: by outage, in the period in which most is lost
        self.failures: dict[int, Failure] = {}  #: by outage, the first
        self._kept, self._held = [np.zeros(0, VIOLATION)], 0

    def add(self, found: Findings) -> None:
        rows, violations = found.outages, found.violations
        self.extremes_by_outage[rows] = np.fmax(self.extremes_by_outage[rows], found.extremes)
        self.extremes_by_period[found.period] = np.fmax.reduce([self.extremes_by_period[found.period], *found.extremes])
        marked = (rows, violations["outage"], list(found.islanding), list(found.failures))
        counts = np.column_stack([np.isin(rows, some) for some in marked])
        self.counts_by_outage[rows] += counts
        self.counts_by_period[found.period] += counts.sum(axis=0)
        for outage, cut in found.islanding.items():
            self.islanding[outage] = max(
                self.islanding.get(outage, cut), cut, key=lambda cut: cut.load + cut.generation
            )
        for outage, failure in found.failures.items():
            self.failures.setdefault(outage, failure)
        np.add.at(self.times_broken, violations["limit"], 1)
        worse = violations[violations["excess"] > self.worst["excess"][violations["limit"]]]
        worse = worse[np.argsort(-worse["excess"], kind="stable")]
        limits, first = np.unique(worse["limit"], return_index=True)
        self.worst[limits] = worse[first]
        self._kept.append(violations)
        self._held += len(violations) + 100  # many empty arrays weigh too
        if self._held > 10 * MOST_KEPT:
            self._kept, self._held = [self.violations()], 0

    def violations(self) -> Array:
        """The worst MOST_KEPT of each kind, in order."""
        ranked = worst_first(np.concatenate(self._kept))
        return np.concatenate([ranked[ranked["kind"] == kind][:MOST_KEPT] for kind in range(len(NAMES))])


def worst_first(violations: Array) -> Array:
    """Overloads, then low voltages, then high ones."""
    return violations[np.lexsort([violations["outage"], -violations["excess"], violations["kind"]])]
