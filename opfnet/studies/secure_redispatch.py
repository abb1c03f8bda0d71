"""The optimal power flow after an outage, with each unit free or within reach of where it was."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scaling import on_fitting_base
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.methods.ac.attempts import RECOVERY, SHEDDING, Attempts
from opfnet.methods.flow.outages import States
from opfnet.methods.flow.set_points import as_quantities


class Corrections(NamedTuple):
    shortfall: Array  #: (n,) p.u. of load that is lost, or NaN without a verdict
    slopes: Array  #: (n, n_injection) its growth with each injection before the outage
    moved: Array  #: (n,) p.u. by which the units rise in all
    answers: Answers


def redispatched(case: Case, batch: Batch) -> Answers:
    """The cheapest dispatch, or the one that loses the least load. Load that is cut off does not count."""
    answers = Answers.blank(network_of(case), batch.n)
    if batch.n:
        # The kernel does not know cubic costs, and they have no say in whether load is lost.
        batch = batch._replace(cost=batch.cost[:, :, :3])
        _solve(case, Batch(*(np.array(values, order="C") for values in batch)), answers)
    return answers


@on_fitting_base
def _solve(case: Case, batch: Batch, answers: Answers, start: Point | None = None) -> None:
    """Most of these are infeasible, so it starts with the settings that can say so."""
    attempts, rows = Attempts(case, batch, answers, lanes_for(batch.n)), np.arange(batch.n)
    for settings in (SHEDDING, RECOVERY[0]):
        rows = attempts.attempt(rows, attempts.cold, settings)


def corrected(case: Case, before: Answers, states: States, chosen: Array, reach: Array) -> Corrections:
    """Re-dispatch each of `states[chosen]`, with each unit within `reach` of where it was and DC lines as they were.

    Where an outage takes power away, the units first share that as they do without a re-dispatch.
    """
    injections, batch, n_gen = network_of(case).injections, states.batch.take(chosen), case.n_gen
    was, lost = injections.dispatch @ before.point.injection[0], ~states.roles.on[chosen]
    room, is_active = np.full(len(was), np.inf), injections.row[: len(was)] < case.n_bus
    room[is_active], room[:n_gen] = 0.0, reach
    responds = ((lost & is_active & (was != 0)).any(axis=1) | states.cut_off[chosen].any(axis=1))[:, None]
    centre = np.where(responds & states.converged[chosen, None], states.quantities[chosen], was)
    lower, upper = as_quantities(case, batch.lower), as_quantities(case, batch.upper)
    low, high = np.clip(centre - room, lower, upper), np.clip(centre + room, lower, upper)
    answers = redispatched(case, batch._replace(lower=injections.split(low), upper=injections.split(high)))

    # The duals of an infeasible scenario are in p.u. of unserved load, for each p.u. by which a limit is eased.
    point = answers.point
    relief = (point.price @ injections.supply - point.row_dual @ network_of(case).rows.of_injections)[:, : len(was)]
    slopes = -relief * np.where(relief > 0, centre + room < upper, centre - room > lower) * ~lost
    shares = states.roles.weight[chosen] * (states.regime[chosen] == 0)
    passed_on = (slopes * shares).sum(axis=1) / np.maximum(shares.sum(axis=1), 1e-300)
    slopes[:, :n_gen] += passed_on[:, None] * lost[:, :n_gen]
    slopes = np.where((np.abs(slopes) > 1e-3) & answers.is_infeasible()[:, None], slopes, 0.0)
    per_shed = SHEDDING.elastic_price / SHEDDING.shed_price
    shortfall = answers.shed.sum(axis=1) + per_shed * np.abs(answers.imbalance).sum(axis=1)
    moved = (as_quantities(case, point.injection) - centre)[:, :n_gen].clip(0).sum(axis=1)
    shortfall[answers.status == Status.FAILED] = np.nan
    return Corrections(shortfall, injections.spread(slopes), moved, answers)
