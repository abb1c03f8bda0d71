"""What the AC network says of a commitment, and the cuts that follow where it cannot be dispatched."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import Batch, make_batch, shed_ratio
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.methods.ac.solver import solve_exactly
from opfnet.results.solution import Solution
from opfnet.studies.commitment.fleet import ceilings
from opfnet.studies.commitment.window import Window

MARGIN = 1.1, 0.1  #: a cut asks for this multiple of what is missing, and these MW more, as its slopes flatten
REMOTE = 0.1  #: of the highest price at a unit that could help; one with a lower price is left out of the cut
NO_LIMIT = 1e5  #: MW or MVAr
TOO_FAST = 1e-3  #: MW


class Review(NamedTuple):
    pg: Array  #: (n_gen, n) MW; NaN in a period without a verdict
    failed: Array  #: (n,) the period cannot be dispatched
    missing: Array  #: (n,) MW, or their worth in MVAr, that are missing or left over
    worth: Array  #: (n_unit, n) by how much a unit's running lowers that; negative if its minimum is in the way
    price: Array  #: (n_unit, n) by how much its next MW or MVAr does
    stores: Array  #: (4, n_store, n) the same for a store's next MW; its output, and the least and the most of that
    solution: Solution


def likely_flows(window: Window) -> tuple[Array, Array]:
    """MW (n, n_branch) and (n_output, n), if each unit could give any output at its mean cost at full load."""
    case, batch, units, injections = window.fleet.case, window.batch, window.fleet.units, window.injections
    is_theirs = np.isin(injections.quantity, units) & (np.arange(len(injections)) < injections.reserves.start)
    cost = batch.cost.repeat(window.n // len(batch.cost), axis=0)
    cost[:, is_theirs] = 0
    cost[:, is_theirs, 1] = case.base_mva * window.mean_costs[injections.quantity[is_theirs]].T
    answers = _solved(window, batch._replace(lower=np.where(is_theirs, 0, batch.lower), cost=cost))
    p_from, p_to, _, _ = np.hsplit(np.nan_to_num(case.base_mva * answers.flow), 4)
    return (p_from - p_to) / 2, np.nan_to_num(window.outputs_of(answers.point.injection))


def review(window: Window, on: Array, planned: Array, limits: tuple[Array, Array] | None = None) -> Review:
    """Dispatch each period on its own, with the units that are `on` and the stores at their `planned` outputs.

    `limits` (n_gen, n) stand in for pg_min and pg_max.
    """
    fleet, case = window.fleet, window.fleet.case
    low, high = map(np.array, limits or (window.profile("pg_min"), window.profile("pg_max")))
    low[fleet.stores.generator] = high[fleet.stores.generator] = planned[fleet.stores.generator]
    changes: dict[str, Any] = {"pg_min": low.T, "pg_max": high.T, "generator_on": _running(window, on).T}
    scenarios = replace(window.scenarios, **changes)
    batch = make_batch(case, scenarios)
    answers = _solved(window, batch)
    pg, failed = window.outputs_of(answers.point.injection)[: case.n_gen], answers.status != Status.OPTIMAL
    # The prices of an infeasible period are the slopes of what it lacks. An island without a unit has none.
    shed = np.c_[answers.shed, answers.shed * shed_ratio(*np.hsplit(batch.load, 2))]
    lacking = np.nan_to_num(answers.imbalance + shed) * failed[:, None]
    price = np.nan_to_num(answers.point.price) * lacking.any(axis=1, keepdims=True)
    price /= np.abs(price).max(axis=1, keepdims=True).clip(1e-300)
    price[:, : case.n_bus] += (batch.reference < 0) * batch.stranded.any(axis=1, keepdims=True)
    node = network_of(case).node[case.generators.bus]
    at, own = node[fleet.units], np.stack([fleet.units, case.n_gen + fleet.units])
    prices = price.T[np.stack([at, case.n_bus + at])]
    ends = [prices * limit[own].clip(-NO_LIMIT, NO_LIMIT) for limit in (window.lower, window.upper)]
    missing = case.base_mva * (price * lacking).sum(axis=1).clip(0)
    worth, solution = np.maximum(*ends).sum(axis=0), Solution(case, scenarios, "ac", answers)
    rows, power = fleet.stores.generator, fleet.stores.power[:, None]
    reach = np.maximum(window.lower[rows], -power), np.minimum(window.upper[rows], power)
    stores = np.stack([price.T[node[rows]], planned[rows], *reach])
    return Review(pg, failed, missing, worth, np.abs(prices).max(axis=0), stores, solution)


def review_plan(window: Window, on: Array, planned: Array) -> Review:
    """With the ramps too. A unit that breaks its ramp is held near its planned outputs, where it cannot."""
    fleet, state, n_gen = window.fleet, window.state, window.fleet.case.n_gen
    low, high, planned = window.profile("pg_min"), np.array(window.profile("pg_max")), planned[:n_gen]
    running, was_on = _running(window, on), on[:, 0] if state is None else state.on
    ran = np.c_[running[:, 0], running[:, :-1]]
    ran[fleet.units, 0] = was_on
    high[fleet.units] = np.minimum(high[fleet.units], ceilings(on, was_on, fleet.edge))
    before = planned[:, 0] if state is None else state.pg
    rise, fall = (np.where(running & ran, most, np.inf) for most in window.moves)
    # Two periods share the room that the plan leaves in a ramp, but the one before the window is past.
    step, share = np.diff(np.c_[before, planned]), np.where(np.arange(window.n) == 0, 1, 0.5)
    up, down, ends = (rise - step).clip(0) * share, (fall + step).clip(0) * share, np.full(n_gen, np.inf)
    top = np.clip(planned + np.minimum(up, np.c_[down[:, 1:], ends]), low, high)
    bottom = np.clip(planned - np.minimum(down, np.c_[up[:, 1:], ends]), low, high)
    held = np.zeros((n_gen, 1), bool)
    while True:
        found = review(window, on, planned, (np.where(held, bottom, low), np.where(held, top, high)))
        step = np.diff(np.c_[before, found.pg])
        too_fast = (np.maximum(step - rise, -step - fall) > TOO_FAST).any(axis=1, keepdims=True)
        if not (too_fast & ~held).any():
            return found._replace(pg=np.where(np.isnan(found.pg), planned, found.pg))
        held |= too_fast


def cuts_of(found: Review, on: Array) -> tuple[Array, Array, Array]:
    """The periods that other units or the stores can help, and for each a row: weights @ values >= least.

    The values are the period's column of `on` (n_unit, n), and then the outputs of the stores.
    """
    sign, (price, output, *ends) = np.where(on, -1, 1), found.stores
    gain = sign * found.worth
    lowest = REMOTE * np.where(gain > MARGIN[1], found.price, 0).max(axis=0, initial=0)
    gain, price = gain * (found.price >= lowest), price * (np.abs(price) >= np.maximum(lowest, REMOTE**2))
    worst, best = np.sort([price * (end - output) for end in ends], axis=0).sum(axis=1)
    most = gain.clip(0).sum(axis=0) + best
    at = np.flatnonzero(most > MARGIN[1] + 0.01 * found.missing)
    needed = np.minimum(MARGIN[0] * found.missing + MARGIN[1], 0.999 * most)
    # A unit is whole, so it need count for no more than it may have to make up for.
    gain = np.minimum(gain, needed - gain.clip(max=0).sum(axis=0) - worst)
    weights = np.r_[sign * gain, price][:, at] / needed[at]
    return at, weights.T, 1 + (weights * np.r_[on, output][:, at]).sum(axis=0)


def _running(window: Window, on: Array) -> Array:
    running = np.array(window.profile("generator_on"))
    running[window.fleet.units] = on
    return running


def _solved(window: Window, batch: Batch) -> Answers:
    answers = Answers.blank(network_of(window.fleet.case), batch.n)
    solve_exactly(window.fleet.case, batch, answers, None, lanes_for(batch.n))
    return answers
