"""From the optimum with continuous controls to one in whole steps. docs/controls.md describes the stages.

All scenarios of a batch go through each stage together, and all their candidates are solved side by side.
"""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.registry import Engine
from opfnet.methods.steps.positions import WHOLE, steps_of
from opfnet.methods.steps.slopes import cost_slopes

AT_ONCE = 8  #: candidates for a scenario in a round
MOVES = 12  #: rounds of the local search, at most
FEW = 12  #: controls between two steps, up to which branching has a chance to finish
BRANCHINGS = 40  #: rounds of it, at most


class Nodes(NamedTuple):
    """Ranges of positions, and the optimum within each."""

    scenario: Array  #: (n,)
    lowest: Array  #: (n, n_stepped)
    highest: Array
    position: Array
    cost: Array  #: (n,) infinite where no optimum was found

    def take(self, rows: Array) -> Nodes:
        return Nodes(*(values[rows] for values in self))


class Search:
    """`relaxed` has an optimum for each scenario. It ends where no more than the share `gap` of a cost is left."""

    def __init__(self, case: Case, batch: Batch, relaxed: Answers, gap: float, deadline: float) -> None:
        self.network, self.steps, self.batch, self.deadline = network_of(case), steps_of(case), batch, deadline
        self.best, self.cost = Answers.blank(self.network, batch.n), np.full(batch.n, np.inf)
        self.start = relaxed.point.take(np.arange(batch.n))
        position, self.margin = self.steps.positions(relaxed.point.setting), gap * np.abs(relaxed.cost)
        self.root = Nodes(np.arange(batch.n), 0 * position, 0 * position + self.steps.last, position, relaxed.cost)
        self.iterations = np.zeros(batch.n, int)
        self.is_unsure = np.zeros(batch.n, bool)  #: some candidate has neither an optimum nor a verdict

    def solve(self, engine: Engine, scenario: Array, lowest: Array, highest: Array) -> tuple[Nodes, Answers]:
        """Solve within these ranges. An optimum at which all controls are held may become the best."""
        steps, found = self.steps, Answers.blank(self.network, len(scenario))
        if len(scenario):
            batch, start = steps.within(self.batch.take(scenario), lowest, highest), self.start.take(scenario)
            start.setting[:] = np.clip(start.setting, batch.setting_lower, batch.setting_upper)
            engine(batch, found, start)
        np.add.at(self.iterations, scenario, found.iterations)
        self.is_unsure[scenario[found.status == Status.FAILED]] = True
        is_served = (found.status == Status.OPTIMAL) | (found.status == Status.APPROXIMATE)
        cost, position = np.where(is_served, found.cost, np.inf), steps.positions(found.point.setting)
        gains = np.flatnonzero((lowest == highest).all(axis=1) & (cost < self.cost[scenario]))
        gains = gains[_ranks(scenario[gains], cost[gains]) == 0]
        found.point.setting[gains[:, None], steps.column] = steps.settings(lowest[gains])
        self.best.put(scenario[gains], found.take(gains))
        self.start.put(scenario[gains], found.point.take(gains))
        self.cost[scenario[gains]] = cost[gains]
        return Nodes(scenario, lowest, highest, np.clip(position, lowest, highest), cost), found

    def round(self, engine: Engine, nodes: Nodes) -> Answers:
        return self.solve(engine, nodes.scenario, nodes.position.round(), nodes.position.round())[1]

    def promising(self, nodes: Nodes) -> Array:
        """Which are cheap enough to hold a better setting than the best so far, while there is time."""
        in_time = time.perf_counter() < self.deadline
        return in_time & (nodes.cost < (self.cost - self.margin)[nodes.scenario])

    def dive(self, engine: Engine) -> None:
        """Hold the half of the free controls that are nearest to a step, and let the others make up for it.

        Where that fails, hold fewer; and a single one goes to its other side.
        """
        nodes, share = self.root.take(self.root.scenario), np.full(self.batch.n, 0.5)
        while (is_open := self.promising(nodes) & (nodes.lowest < nodes.highest).any(axis=1)).any():
            nodes, share = nodes.take(is_open), share[is_open]
            n, is_free, nearest = len(share), nodes.lowest < nodes.highest, nodes.position.round()
            distance = np.where(is_free, np.abs(nodes.position - nearest), np.inf)
            rank, count = distance.argsort(axis=1).argsort(axis=1), (distance < WHOLE).sum(axis=1)
            count += np.ceil(share * (is_free.sum(axis=1) - count)).astype(int)
            is_held, is_last = rank < count[:, None], rank == count[:, None] - 1
            other = np.clip(nearest + is_last * np.sign(nodes.position - nearest), nodes.lowest, nodes.highest)
            ends = (
                np.vstack([np.where(is_held, nearest, end), np.where(is_held, other, end)])
                for end in (nodes.lowest, nodes.highest)
            )
            children = self.solve(engine, np.tile(nodes.scenario, 2), *ends)[0]
            children = children.take(np.arange(n) + n * (children.cost[n:] < children.cost[:n]))
            works = np.isfinite(children.cost)
            for ours, theirs in zip(nodes, children, strict=True):
                ours[works] = theirs[works]
            nodes.cost[~works & (share * is_free.sum(axis=1) <= 1)] = np.inf
            share = np.where(works, np.minimum(2 * share, 0.5), share / 4)

    def improve(self, engine: Engine) -> None:
        """Move by one step the controls on which the cost falls most steeply: each alone, then those that gain."""
        is_tried = np.zeros(self.root.position.shape, bool)
        for _ in range(MOVES):
            rows = np.flatnonzero(self.promising(self.root) & np.isfinite(self.cost))
            if not len(rows):
                return
            best, steps = self.best.take(rows), self.steps
            position, slope = steps.positions(best.point.setting).round(), cost_slopes(self.network, best)
            slope = slope[:, steps.column] * steps.size
            move = np.clip(position - np.sign(slope), 0, steps.last) - position
            hope = np.where(is_tried[rows], 0, -move * slope)
            k, control = np.nonzero(hope > self.margin[rows, None])
            chosen = _ranks(k, -hope[k, control]) < AT_ONCE
            if not len(k := k[chosen]):
                return
            control, moved = control[chosen], position[k]
            moved[np.arange(len(k)), control] += move[k, control]
            gain = best.cost[k] - self.solve(engine, rows[k], moved, moved)[0].cost
            is_tried[rows[k], control] = gain <= 0
            k, control, rank = k[gain > 0], control[gain > 0], _ranks(k[gain > 0], -gain[gain > 0])
            order = np.full(position.shape, AT_ONCE)
            order[k, control] = rank
            k, rank = k[rank > 0], rank[rank > 0]
            moved = position[k] + move[k] * (order[k] <= rank[:, None])
            self.solve(engine, rows[k], moved, moved)

    def branch(self, engine: Engine, chosen: Array) -> Array:
        """Branch and bound for the `chosen` scenarios. Return those whose tree is left unfinished."""
        nodes = self.root.take(chosen)
        for _ in range(BRANCHINGS):
            if not (is_open := self.promising(nodes) & (nodes.lowest < nodes.highest).any(axis=1)).any():
                break
            nodes = nodes.take(is_open)
            distance = np.abs(nodes.position - nodes.position.round())
            # Without any setting yet, the nodes that are nearest to one come first.
            order = np.where(np.isinf(self.cost[nodes.scenario]), (distance > WHOLE).sum(axis=1), nodes.cost)
            is_next = _ranks(nodes.scenario, order) < AT_ONCE // 2
            children = self.solve(engine, *_split(nodes.take(is_next)))[0]
            nodes = Nodes(*map(np.concatenate, zip(nodes.take(~is_next), children, strict=True)))
        return np.unique(nodes.scenario[nodes.cost < (self.cost - self.margin)[nodes.scenario]])

    def has_few_fractions(self) -> Array:
        return (np.abs(self.root.position - self.root.position.round()) > WHOLE).sum(axis=1) <= FEW


def _split(nodes: Nodes) -> tuple[Array, Array, Array]:
    """Two halves of each node, at the free control that is farthest from a step, and its rounding if that is near."""
    nearest, each = nodes.position.round(), np.arange(len(nodes.cost))
    distance = np.where(nodes.lowest < nodes.highest, np.abs(nodes.position - nearest), -1)
    at, is_whole = (each, distance.argmax(axis=1)), distance.max(axis=1) < WHOLE
    below, above = nodes.highest.copy(), nodes.lowest.copy()
    below[at] = np.minimum(np.floor(nodes.position[at]), nodes.highest[at] - 1)
    above[at] = below[at] + 1
    return (
        np.r_[nodes.scenario, nodes.scenario, nodes.scenario[is_whole]],
        np.vstack([nodes.lowest, above, nearest[is_whole]]),
        np.vstack([below, nodes.highest, nearest[is_whole]]),
    )


def _ranks(group: Array, values: Array) -> Array:
    """The place of each value among those of its group, from 0 for the least."""
    order, ranks = np.lexsort((values, group)), np.empty(len(group), int)
    ranks[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return ranks
