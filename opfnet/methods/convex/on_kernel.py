"""One convex solve of a batch on the block kernel."""

from __future__ import annotations

import numpy as np

from opfnet.grid.answers import DUALS, ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch, has_own_limits, make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import FEASIBLE
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.kernel.control import CONVERGED, DOUBTFUL
from opfnet.kernel.entry import Runner
from opfnet.kernel.problem import Settings, Trace
from opfnet.methods.ac.analysis import cold_start
from opfnet.methods.angles import not_implied
from opfnet.methods.convex.bounds import dual_bound
from opfnet.methods.convex.cuts import Cuts, cuts_of
from opfnet.methods.convex.lifted import Relaxed, build_lifted, require_no_constant_current
from opfnet.methods.convex.linear import build_dc, measure_dc, require_dc, write_flows
from opfnet.methods.convex.pairs import all_equations, fit_angles, pairs_of
from opfnet.methods.convex.weights import Base, Penalty, base_of, is_priced
from opfnet.methods.verdicts import measure

COLD = Settings(elastic_start=0.0, max_iterations=100, patience=25)
COLD_DC = Settings(
    elastic_price=np.inf, barrier=0.3, primal_overshoot=1.2, dual_overshoot=1.2, least_kept=0.01,
    max_iterations=100, patience=25,
)  # fmt: skip
WARM = COLD._replace(
    barrier=1e-4, floor=1e-2, primal_overshoot=3.0, dual_overshoot=3.0, least_kept=0.02, elastic_start=0.0,
    max_iterations=30, patience=8,
)  # fmt: skip
#: For prices of up to a million times the dearest unit. What then still needs elastic power has no solution.
CAREFUL = COLD._replace(
    cost_weight=1e-3, elastic_price=1e3, doubtful_price=np.inf, barrier=0.1, elastic_start=0.1,
    primal_overshoot=0.95, dual_overshoot=0.95, max_iterations=200, patience=40,
)  # fmt: skip
TIGHT = 1.8e-5  #: of the cost; a dual bound that is further below it is sought again


def can_solve(case: Case, batch: Batch, method: str) -> Array:
    """(n,) The kernel takes no cost above the square and no row on flows, and its cuts are fixed."""
    network = network_of(case)
    if method == "dc":
        require_dc(case, batch.branch_on.max(axis=0))
    else:
        require_no_constant_current(case)
    fits = ~(
        batch.cost[:, :, 3:].any(axis=(1, 2)) | (batch.cost[:, :, 2] < 0).any(axis=1) | bool(network.rows.of_flows.nnz)
    )
    if method == "soc":
        fits = fits & ~has_own_limits(case, batch, ("vm_min", "vm_max"))
        for others, setting in case.built(_uneven_limits):
            fits = fits & (batch.branch_on[:, setting].any(axis=1) | ~batch.branch_on[:, others].any(axis=1))
    return np.broadcast_to(fits, batch.n)


def _uneven_limits(case: Case) -> list[tuple[Array, Array]]:
    """Wherever parallel branches differ in an angle limit: those whose limit is wider, and those that set it."""
    network, equations = network_of(case), case.built(all_equations)
    pair, groups = equations.pair, []
    own = np.where(equations.sign > 0, [network.angle_min, network.angle_max], [-network.angle_max, -network.angle_min])
    for limits, of_pair in zip(own, (equations.angle_min, equations.angle_max), strict=True):
        wider = (pair >= 0) & (limits != np.r_[of_pair, 0][pair])
        groups += [
            (np.flatnonzero(wider & (pair == p)), np.flatnonzero(~wider & (pair == p))) for p in np.unique(pair[wider])
        ]
    return groups


class KernelSolve:
    """Fills blank answers. What it leaves failed may still have a solution."""

    def __init__(self, case: Case, batch: Batch, answers: Answers, method: str, width: int) -> None:
        self.case, self.batch, self.answers, self.method = case, batch, answers, method
        self.network, self.runner = network_of(case), case.built(_runner, method, width)
        self.trace, self.cold = Trace.blank(batch.n), case.built(cold_start)
        self.base: tuple[Base, ...] = (case.built(_flat_base),) if method == "soc" else ()
        widths = (2 * pairs_of(case).ends.shape[1], len(case.built(_cuts).pair)) if method == "soc" else (0, 0)
        extras = np.empty(batch.n), *(np.empty((batch.n, width)) for width in widths)
        self.found = Relaxed(answers.point, answers.flow, answers.shed, *extras)

    def first(self, base: Point | None, penalty: Penalty) -> Array:
        """Try the quick settings, and return the rows that are still open. The prices of `base` also give a start."""
        rows = np.arange(self.batch.n)
        if base is not None:
            self.base = (base_of(self.case, self.batch, base, self.method == "qcac", penalty),)
            priced = is_priced(base, self.batch)
            rows = np.r_[rows[~priced], self._warmly(rows[priced], _with_duals(base))]
        elif (
            self.method == "soc" and self.runner.width > 1 and (nominal := self.case.built(_nominal, self.runner.width))
        ):
            flat, (start, self.base) = self.base, nominal
            rows, self.base = self._warmly(rows, start), flat
        self.attempt(rows, self.cold, COLD_DC if self.method == "dc" else COLD)
        return np.flatnonzero(self.answers.status == Status.FAILED)

    def _warmly(self, rows: Array, start: Point) -> Array:
        """Return the rows for which a cold start may do better."""
        left = self.attempt(rows, start, WARM._replace(elastic_price=np.inf))
        return left[self.trace.outcome[left] != DOUBTFUL]

    def carefully(self, rows: Array) -> Array:
        return self.attempt(rows, self.cold, CAREFUL)

    def attempt(self, rows: Array, start: Point, settings: Settings) -> Array:
        if not len(rows):
            return rows
        answers, trace = self.answers, self.trace
        self.runner(settings, (self.batch, start, *self.base), self.found, trace, rows)
        answers.iterations[rows] += trace.iterations[rows]
        answers.engine[rows] = ENGINES.index("block")
        converged, is_elastic = trace.outcome[rows] == CONVERGED, self.found.elastic[rows] > 10 * FEASIBLE
        self._finish(rows[converged & ~is_elastic])
        if self.method == "soc":
            self._refute(rows[answers.status[rows] == Status.FAILED])
        elif self.method == "dc" and settings is CAREFUL:
            answers.status[rows[converged & is_elastic]] = Status.INFEASIBLE
        return rows[answers.status[rows] == Status.FAILED]

    def _part(self, rows: Array) -> tuple[Batch, Answers, Relaxed]:
        if len(rows) == self.batch.n and (np.diff(rows) > 0).all():
            return self.batch, self.answers, self.found
        answers = self.answers.take(rows)
        extras = (values[rows] for values in (self.found.elastic, self.found.product, self.found.cut_dual))
        return self.batch.take(rows), answers, Relaxed(answers.point, answers.flow, answers.shed, *extras)

    def _finish(self, rows: Array) -> None:
        """Complete the answers of rows that have converged, and give a status to those that stand."""
        if not len(rows):
            return
        case, network, (batch, answers, found) = self.case, self.network, self._part(rows)
        answers.status[:] = Status.APPROXIMATE
        if self.method == "dc":
            write_flows(case, batch, answers)
            measure_dc(case, batch, answers)
        elif self.method == "soc":
            c, s = np.hsplit(found.product, 2)
            answers.point.va[:], answers.point.angle_dual[:] = fit_angles(case, batch, np.arctan2(s, c)), np.nan
            measure(network, batch, answers)
            bound, size = dual_bound(case, batch, found, case.built(_cuts), True), np.abs(answers.cost)
            size = np.maximum(size, 1e-2 * np.abs(answers.point.price).max(axis=1))
            answers.status[:] = np.where(answers.cost - bound <= TIGHT * size, Status.BOUND, Status.FAILED)
            answers.cost[:] = bound
        else:
            measure(network, batch, answers)
            answers.status[_breaks_angles(case, batch, answers)] = Status.FAILED
        if answers is not self.answers:
            self.answers.put(rows, answers)

    def _refute(self, rows: Array) -> None:
        """Call those rows infeasible whose duals prove it."""
        if len(rows):
            batch, _, found = self._part(rows)
            excess = dual_bound(self.case, batch, found, self.case.built(_cuts), False)
            self.answers.status[rows[excess > FEASIBLE * np.abs(found.point.price).max(axis=1)]] = Status.INFEASIBLE


def _with_duals(base: Point) -> Point:
    """A start must have every dual."""
    known = {name: np.nan_to_num(duals) for name in DUALS if np.isnan((duals := getattr(base, name)).sum())}
    return Point(*(np.require(values, float, ["C", "W"]) for values in base._replace(**known)))


def _breaks_angles(case: Case, batch: Batch, answers: Answers) -> Array:
    """Limits that a rating enforces in the AC problem are left out. Far from the base point that may not be so."""
    network, rows = network_of(case), np.flatnonzero(answers.violation > FEASIBLE)
    left_out = case.built(_left_out)
    va, (start, end) = answers.point.va[rows], network.ends[:, left_out]
    angle = va[:, start] - va[:, end]
    outside = (angle > network.angle_max[left_out] + FEASIBLE) | (angle < network.angle_min[left_out] - FEASIBLE)
    return rows[(outside & batch.take(rows).branch_on[:, left_out]).any(axis=1)] if outside.any() else rows[:0]


def _left_out(case: Case) -> Array:
    network = network_of(case)
    return np.flatnonzero(~not_implied(network) & (np.isfinite(network.angle_min) | np.isfinite(network.angle_max)))


def _cuts(case: Case) -> Cuts:
    return cuts_of(network_of(case), case.built(all_equations))


def _flat_base(case: Case) -> Base:
    return base_of(case, make_batch(case), case.built(cold_start), True, Penalty(0.0))


def _nominal(case: Case, width: int) -> tuple[Point, tuple[Base]] | None:
    """The relaxation's solution for the case itself, from which a batch needs two thirds of the iterations."""
    solve = KernelSolve(case, make_batch(case), Answers.blank(network_of(case), 1), "soc", width)
    solve.attempt(np.arange(1), solve.cold, COLD)
    if solve.answers.status[0] != Status.BOUND:
        return None
    point, (c, s) = _with_duals(solve.answers.point), map(np.array, np.hsplit(solve.found.product, 2))
    return point, (solve.base[0]._replace(vm=point.vm, c=c, s=s),)


def _runner(case: Case, method: str, width: int) -> Runner:
    if method == "dc":
        return Runner(case.built(build_dc), width)
    if method == "soc":
        return Runner(build_lifted(case, True, None, case.built(_cuts)), width)
    return Runner(build_lifted(case, method == "qcac", np.flatnonzero(not_implied(network_of(case))), None), width)
