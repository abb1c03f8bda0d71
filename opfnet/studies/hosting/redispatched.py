"""What each bus takes alone if the other units make room: an exact AC-OPF for each bus and period."""

from __future__ import annotations

import sys

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.methods.ac.attempts import chunk_size
from opfnet.methods.ac.solver import solve_exactly
from opfnet.results.frames import NEAR
from opfnet.run.pipeline import Workers
from opfnet.studies.hosting.gauges import VOLTAGE, Limit
from opfnet.studies.hosting.search import CAP, COLLAPSE, CUT_OFF, FAILED, INFEASIBLE, NO_ROOM, OTHERS, Found
from opfnet.studies.hosting.sites import Sites
from opfnet.studies.inputs import widened, without_costs

FAINT = 1e-3  #: of the capacity; a limit that would give less if it were doubled does not bind


def with_redispatch(sites: Sites, profile: Scenarios | None, workers: Workers) -> Found:
    case, n_site = sites.with_units(), len(sites.rows)
    n, size = n_site * (1 if profile is None else len(profile)), chunk_size(case)

    def work(first: int) -> tuple[int, tuple[Array, Found]]:
        period, site = np.divmod(np.arange(first, min(first + size, n)), n_site)
        batch = make_batch(case, profile and widened(without_costs(case, profile[period[0] : period[-1] + 1]), case))
        batch, unit = batch.take(period - period[0]), sites.case.n_gen + site
        upper = np.array(np.broadcast_to(batch.upper, (batch.n, batch.upper.shape[1])), order="C")
        own = upper[np.arange(batch.n), unit]
        upper[:, sites.case.n_gen : case.n_gen], upper[np.arange(batch.n), unit] = 0.0, own
        batch, answers = batch._replace(upper=upper), Answers.blank(network_of(case), batch.n)
        # Prices near the unit are negative, which would call for many more starts.
        solve_exactly(case, batch, answers, None, lanes_for(sys.maxsize), any_optimum=True)
        sizes = np.where(answers.status == Status.OPTIMAL, answers.point.injection[np.arange(batch.n), unit], 0.0)
        limits = [_binding(sites, case, batch.row(k), answers.take(slice(k, k + 1)), unit[k]) for k in range(batch.n)]
        return batch.n, (site, Found(np.maximum(sizes, 0), period, np.fromiter(limits, object)))

    found = Found.capped(sites.caps / case.base_mva)
    for site, part in workers.map(work, range(0, n, size), "hosting capacity", n):
        for row, each in zip(site, zip(*part, strict=True), strict=True):
            if each[0] < found.size[row] and each[2] != OTHERS[CAP]:
                found.size[row], found.period[row], found.limit[row] = each
    return found


def _binding(sites: Sites, case: Case, scenario: Batch, answers: Answers, unit: int) -> Limit:
    """Several limits bind at an optimum. This is the one of which a share would give the most."""
    network, point, n_branch = network_of(case), answers.point, case.n_branch
    if scenario.reference[network.node[case.generators.bus[unit]]] < 0:
        return OTHERS[CUT_OFF]
    if answers.status[0] != Status.OPTIMAL:
        return OTHERS[INFEASIBLE if answers.status[0] == Status.INFEASIBLE else FAILED]
    pg, others = point.injection[0], slice(sites.case.n_gen)
    if pg[unit] > (1 - NEAR) * scenario.upper[unit]:
        return OTHERS[CAP]
    if (pg[others] - scenario.lower[others]).max() <= NEAR * pg[unit]:
        return OTHERS[NO_ROOM] if np.isinf(sites.export) else Limit("export")
    row_size = np.where(point.row_dual[0] > 0, scenario.row_upper, scenario.row_lower)
    gains = {
        "rating": point.rating_dual[0] * np.nan_to_num(scenario.rating, posinf=0),
        "vm": point.vm_dual[0] * VOLTAGE * (scenario.vm_min < scenario.vm_max),
        "angle": point.angle_dual[0] * np.abs(np.diff(point.va[0, network.ends], axis=0)[0]),
        "row": point.row_dual[0] * np.maximum(np.abs(np.nan_to_num(row_size, posinf=0, neginf=0)), pg[unit]),
    }
    kind = max(gains, key=lambda kind: np.abs(gains[kind]).max(initial=0))
    gain = gains[kind][at := int(np.abs(gains[kind]).argmax())]
    if abs(gain) < FAINT * -answers.cost[0]:
        return OTHERS[COLLAPSE]
    if kind == "row":
        return Limit("upper" if gain > 0 else "lower", str(network.rows.table[at]), int(network.rows.element[at]))
    name = kind if kind == "rating" else f"{kind}_{'max' if gain > 0 else 'min'}"
    return Limit(name, "buses", at) if kind == "vm" else Limit(name, "branches", at % n_branch)
