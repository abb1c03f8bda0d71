"""More starts, for scenarios that are likely to have several local optima.

Where a grid must get rid of power, mostly the reactive power of lightly loaded lines, prices are negative and losses
pay. The problem is then concave, with an optimum for each pattern of wasteful flows. `Check.concavity` shows it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.kernel.problem import Settings
from opfnet.methods.ac.attempts import COLD, CONCAVE, LARGE, SHEDDING, WARM, Attempts, for_size

#: What a scenario cannot serve, by its worth, as a multiple of its losses. Where other starts did find a solution, it
#: was below the first. Patience shrinks from there and ends at the second: no pattern of flows wastes so much more.
HOPEFUL, HOPELESS = 0.25, 2.0
AT_ONCE = 4  #: starts in a round
#: Of those, so many have all voltages at one level of their ranges. The others have each at its own, which finds more
#: optima of a small grid, but puts huge flows on the stiff branches of a large one.
LEVEL = 2
MOST_ROUNDS = 48
#: By the most buses, the rounds without a gain after which an optimum stands, and those after which a verdict does.
#: A round whose starts all confirm the optimum counts as four.
PATIENCE = {500: (12, 36), LARGE: (5, 8), np.inf: (1, 2)}
SAME = 1e-4  #: of the cost


class Style(NamedTuple):
    """A way to start. With other costs the problem is solved twice: with those, and from there with its own."""

    settings: Settings
    cost_spread: float = 0.0  #: of the logarithm of each cost
    reactive_spread: float = 0.0  #: of a cost on reactive power, in units of the dearest one


#: On the way from such a start prices run wild, and say nothing of feasibility.
UNDOUBTING = COLD._replace(doubtful_price=np.inf)
EASED = UNDOUBTING._replace(elastic_price=10.0, max_iterations=40)
STYLES = (
    Style(UNDOUBTING._replace(barrier=0.01)),
    Style(EASED, 0.7, 1.5),
    Style(UNDOUBTING._replace(barrier=3.0)),
    Style(EASED._replace(elastic_price=30.0), 0.3, 3.0),
    Style(EASED._replace(elastic_price=2.0), 0.7, 0.3),
)
TIGHTENED = WARM._replace(
    barrier=1e-3, elastic_start=1e-3, elastic_price=1e4, doubtful_price=np.inf, max_iterations=100, patience=40
)


def restart(attempts: Attempts, any_optimum: bool) -> None:
    """Replace each suspect answer by the cheapest optimum that other starts reach, or by the first if any will do."""
    if attempts.concavity.max() <= CONCAVE:
        return
    answers = attempts.answers
    is_open = answers.status == Status.INFEASIBLE if any_optimum else answers.status != Status.FAILED
    rows = np.flatnonzero(is_open & (attempts.concavity > CONCAVE))
    patience, quiet = _patience(attempts, rows), np.zeros(len(rows))
    goes_on = patience > 0
    for round_ in range(MOST_ROUNDS):
        rows, quiet, patience = rows[goes_on], quiet[goes_on], patience[goes_on]
        if not len(rows):
            return
        found = _one_round(attempts, rows, round_)
        costs, best = _costs(found).reshape(-1, AT_ONCE), _costs(answers)[rows]
        cheapest = costs.min(axis=1)
        gains = (cheapest < best) & ~np.isclose(cheapest, best, SAME, 0)
        is_confirmed = np.isclose(costs, best[:, None], SAME, 0).all(axis=1) & np.isfinite(best)
        for name in ("iterations", "time"):
            getattr(answers, name)[rows] += getattr(found, name).reshape(-1, AT_ONCE).sum(axis=1)
            getattr(found, name)[:] = np.repeat(getattr(answers, name)[rows], AT_ONCE)
        answers.put(rows[gains], found.take((AT_ONCE * np.arange(len(rows)) + costs.argmin(axis=1))[gains]))
        patience[gains] = _most_patience(attempts.case)[0]
        quiet = np.where(gains, 0, quiet + np.where(is_confirmed, 4, 1))
        goes_on = (quiet < patience) & ~(gains & any_optimum)


def _most_patience(case: Case) -> tuple[int, int]:
    return next(rounds for most, rounds in PATIENCE.items() if case.n_bus <= most)


def _patience(attempts: Attempts, rows: Array) -> Array:
    """The rounds without a gain that each is worth."""
    answers, network = attempts.answers, attempts.network
    voltage = (answers.point.vm[rows] * np.exp(1j * answers.point.va[rows]))[:, network.ends]
    of_p, of_q = np.hsplit(answers.point.price[rows], 2)
    price, lost = (of_p - 1j * of_q)[:, network.ends].mean(axis=1), np.abs(voltage[:, 0] - voltage[:, 1]) ** 2
    losses = (np.abs((price * network.mutual[0]).real) * lost * attempts.batch.take(rows).branch_on).sum(axis=1)
    elastic = np.abs(answers.imbalance[rows]).sum(axis=1) * SHEDDING.elastic_price / SHEDDING.shed_price
    lacking = (answers.shed[rows].sum(axis=1) + elastic) / np.maximum(losses, 1e-300)
    most = np.take(_most_patience(attempts.case), 1 * answers.is_infeasible()[rows])
    return most * (HOPEFUL / np.clip(lacking, HOPEFUL, HOPELESS)) ** 2 * (lacking <= HOPELESS)


def _costs(answers: Answers) -> Array:
    return np.where(answers.status == Status.OPTIMAL, answers.cost, np.inf)


def _one_round(attempts: Attempts, rows: Array, round_: int) -> Answers:
    """`AT_ONCE` answers for each of `rows`. The starts are the same for every scenario, wherever it stands."""
    case, network, cold = attempts.case, attempts.network, attempts.cold
    batch, style = attempts.batch.take(np.repeat(rows, AT_ONCE)), STYLES[round_ % len(STYLES)]
    of_buses, of_injections, normal = (np.tile(values, (len(rows), 1)) for values in case.built(_draws, round_))
    with np.errstate(invalid="ignore"):
        injection = batch.lower + of_injections * (batch.upper - batch.lower)
    start = Point(*(np.repeat(values, batch.n, axis=0) for values in cold))._replace(
        vm=np.clip(batch.vm_min + of_buses * (batch.vm_max - batch.vm_min), cold.vm - 0.1, cold.vm + 0.1),
        injection=np.where(np.isfinite(injection), injection, np.nan),
    )
    everything, settings = np.arange(batch.n), for_size(style.settings, case)
    again = Attempts(case, batch, Answers.blank(network, batch.n), attempts.width)
    if style.cost_spread:
        cost, dearest = batch.cost * np.exp(style.cost_spread * normal)[:, :, None], batch.cost[:, :, 1].max(axis=1)
        cost[:, :, 1] += style.reactive_spread * dearest[:, None] * normal * (network.injections.row >= case.n_bus)
        again.batch = batch._replace(cost=cost)
        again.run(everything, start, settings)
        again.batch, start, settings = batch, again.answers.point.take(everything), TIGHTENED
    again.attempt(everything, start, settings)
    return again.answers


def _draws(case: Case, round_: int) -> tuple[Array, ...]:
    """Where in their ranges voltages and injections start, and a normal number for each injection's cost."""
    random, injections = np.random.default_rng(round_), network_of(case).injections
    by_id, shape = np.argsort(np.argsort(case.buses.id)), (AT_ONCE, injections.dispatch.shape[0])
    of_buses, quantity = random.random((AT_ONCE, case.n_bus)), injections.quantity
    of_buses[:LEVEL] = of_buses[:LEVEL, :1]
    drawn = of_buses[:, by_id], random.random(shape)[:, quantity], random.normal(size=shape)[:, quantity]
    return tuple(map(np.ascontiguousarray, drawn))  # starts in another layout would compile the kernel again
