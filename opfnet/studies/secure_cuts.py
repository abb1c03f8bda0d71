"""The cuts that stand for outages in the optimal power flow, and that problem's solve."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch, make_batch, with_rows
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.rows import MATRICES, make_rows
from opfnet.grid.scaling import on_fitting_base
from opfnet.grid.tables import Array
from opfnet.kernel.control import CONVERGED
from opfnet.kernel.entry import Runner
from opfnet.kernel.problem import Trace
from opfnet.methods.ac.analysis import build_problem, cold_start
from opfnet.methods.ac.attempts import COLD, WARM, for_size
from opfnet.methods.ac.problem import Found
from opfnet.studies.secure_outages import state_of

#: The weight of a cut in its row, and the price at which rows and balances give way, in units of the dearest unit's.
#: A cut gives way at their product. Where a balance would still go first, the next pair is tried.
ELASTIC = (0.1, 1e3), (1e-2, 1e4), (1e-3, 1e4)
ACTIVE = 0.1  #: the spring on active power, as a share of that on reactive power
FAR = 0.1  #: p.u.; where a cut is broken by more, the last answer's duals are a poor start
MOVED = WARM._replace(barrier=1e-2, floor=0.1, elastic_start=1e-3, max_iterations=120, patience=40)
CAREFUL = COLD._replace(primal_overshoot=0.95, dual_overshoot=0.95)


class Cuts(NamedTuple):
    """slopes @ state <= bound: an outage keeps a limit, as far as the slopes at some dispatch tell."""

    slopes: sparse.csr_array
    bound: Array
    margin: Array  #: by which the bound lies inside the limit
    outage: Array
    limit: Array
    dual: Array  #: $/h for each p.u., in the last solve
    idle: Array  #: the solves since it was last near its bound

    @classmethod
    def none(cls, answers: Answers) -> Cuts:
        numbers, counts = np.zeros(0), np.zeros(0, int)
        return cls(sparse.csr_array((0, len(state_of(answers)))), numbers, numbers, counts, counts, numbers, counts)

    def take(self, chosen: Array) -> Cuts:
        return self if chosen.all() else Cuts(*(values[chosen] for values in self))

    def then(self, other: Cuts) -> Cuts:
        slopes = sparse.vstack([self.slopes, other.slopes], "csr")
        return Cuts(slopes, *map(np.concatenate, zip(self[1:], other[1:], strict=True)))

    def excess(self, answers: Answers) -> Array:
        return self.slopes @ state_of(answers) - self.bound


def solve_with_cuts(case: Case, cuts: Cuts, last: Answers, spring: float) -> tuple[Case, Answers, Array]:
    """The case with the cuts as rows, its optimum, and the cuts' duals. Cuts that cannot hold give way.

    The cuts know nothing of curvature, and reactive power is next to free, so it would swing from round to round.
    `spring`, in $/h for each p.u. squared, holds it near the `last` answer's.
    """
    network, own, was = network_of(case), len(network_of(case).rows), last.point.injection[0]
    batch, first, is_near = make_batch(case), len(was), cuts.excess(last).max(initial=0) < FAR
    cost, reach = batch.cost.copy(), np.clip(np.maximum(batch.upper, -batch.lower)[0], 1, 100)
    springs = spring * np.where(network.injections.row >= case.n_bus, 1, ACTIVE) / reach
    cost[0, :, :3] += (springs * [was**2, -2 * was, np.ones(first)]).T
    for weight, elastic_price in ELASTIC:
        slopes, lower = weight * cuts.slopes, np.full(len(cuts.bound), -np.inf)
        parts = slopes[:, :first], slopes[:, first : -case.n_bus], slopes[:, -case.n_bus :]
        joined = with_rows(
            case, make_rows(case, first, lower, weight * cuts.bound, **dict(zip(MATRICES, parts, strict=True)))
        )
        start = last.point._replace(row_dual=np.r_[last.point.row_dual[0, :own], cuts.dual / weight][None])
        answers = Answers.blank(network_of(joined), 1)
        _solve(joined, make_batch(joined)._replace(cost=cost), answers, start, is_near, elastic_price)
        if answers.status[0] == Status.OPTIMAL:
            break
    answers.cost[:] -= springs @ (answers.point.injection[0] - was) ** 2
    return joined, answers, weight * answers.point.row_dual[0, own:]


@on_fitting_base
def _solve(case: Case, batch: Batch, answers: Answers, start: Point, is_near: bool, elastic_price: float) -> None:
    """The status tells of the case's own limits alone."""
    if batch.cost[:, :, 3:].any():  # the kernel does not know cubic costs
        from opfnet.methods.ipopt import solve_with_ipopt

        return solve_with_ipopt(case, batch, answers, start)
    network, runner, trace = network_of(case), Runner(build_problem(case, False), 1), Trace.blank(1)
    own = batch._replace(row_upper=np.where(network.rows.table == "", np.inf, batch.row_upper))
    # A row's dual grows only slowly, so for a higher price of giving way the costs are scaled down.
    share = (ELASTIC[0][1] / elastic_price) ** 3
    for settings in (WARM if is_near else MOVED, for_size(COLD, case), CAREFUL):
        inputs = batch, start if settings in (WARM, MOVED) else case.built(cold_start)
        found = Found(answers.point, answers.shed, answers.imbalance)
        priced = settings._replace(doubtful_price=np.inf, cost_weight=share, elastic_price=share * elastic_price)
        runner(priced, inputs, found, trace, np.zeros(1, int))
        answers.iterations[:] += trace.iterations
        if trace.outcome[0] == CONVERGED:
            break
    verdict = check(network, own, answers.point, answers.flow)
    if trace.outcome[0] == CONVERGED and verdict.feasible[0]:
        answers.status[0], answers.engine[0] = Status.OPTIMAL, ENGINES.index("block")
        answers.cost[:], answers.violation[:] = verdict.cost, verdict.violation
        answers.shed[:], answers.imbalance[:] = 0.0, 0.0
