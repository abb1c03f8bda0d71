"""The states after outages at a fixed dispatch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, depth_first_order

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.flow.analysis import wiring_of
from opfnet.methods.flow.layout import CONVERGED
from opfnet.methods.flow.roles import Roles, Rule, assign_roles, switched_on
from opfnet.methods.flow.set_points import SetPoints, own_set_points, set_points_at
from opfnet.methods.flow.solver import Start, Task, make_task, solve_flows, start_at

RESPONSE = Rule()


class Outage(NamedTuple):
    """The rows that go out together."""

    branches: tuple[int, ...] = ()
    generators: tuple[int, ...] = ()
    dc_lines: tuple[int, ...] = ()


class States(NamedTuple):
    """A row for each outage, in per unit and radians. The first eight are as in `Outputs`."""

    va: Array
    vm: Array
    quantities: Array
    regime: Array
    mismatch: Array
    outcome: Array
    iterations: Array
    flow: Array
    cut_off: Array  #: (n, n_bus) the buses that the outage parts from the grid; they are dead
    batch: Batch  #: the loads, limits and branches after the outage
    roles: Roles

    @property
    def converged(self) -> Array:
        return self.outcome == CONVERGED


@dataclass(frozen=True, eq=False)
class Before:
    """A grid and its dispatch before any outage. Whatever an outage cuts off from the largest part trips."""

    case: Case
    set_points: SetPoints  #: one row
    rule: Rule = RESPONSE
    scenario: Scenarios | None = None  #: one, aligned

    @cached_property
    def batch(self) -> Batch:
        return make_batch(self.case, self.scenario)

    @cached_property
    def task(self) -> Task:
        return self._task(self.batch, switched_on(self.case, self.scenario))

    def is_plain(self, outage: Outage) -> bool:
        """It leaves every unit in its role, which makes it quicker. That holds for a chunk only if for all in it."""
        is_small = not (outage.generators or outage.dc_lines) and len(outage.branches) < 2
        return is_small and not any(self._bridges[row] for row in outage.branches)

    def after(self, outages: Sequence[Outage], start: Start | None) -> States:
        """Memory grows with the outages, so give a chunk at a time."""
        n, base = len(outages), self.batch
        if all(map(self.is_plain, outages)):
            branch_on = _less(base.branch_on[0], [outage.branches for outage in outages])
            batch, task = base._replace(load=np.repeat(base.load, n, axis=0), branch_on=branch_on), self.task
        else:
            scenarios, line_on = self._switched(outages)
            batch, on = make_batch(self.case, scenarios), switched_on(self.case, scenarios)
            for k in np.flatnonzero((line_on != self.case.dc_lines.in_service).any(axis=1)):
                case = _with_lines(self.case, line_on[k])
                batch = Batch(*(np.array(values) for values in _for_each(batch, n)))
                for ours, theirs in zip(batch, make_batch(case, scenarios[k]), strict=True):
                    ours[k] = theirs[0]
                on[k] = switched_on(case, scenarios[k])
            task = self._task(batch, on)
        outputs = solve_flows(self.case, batch, task, start)
        cut_off = np.broadcast_to((batch.reference < 0) & (base.reference >= 0), (n, self.case.n_bus))
        return States(*outputs, cut_off, Batch(*_for_each(batch, n)), Roles(*_for_each(task.roles, n)))

    def without(self, outage: Outage) -> tuple[Case, Scenarios]:
        """The case and its scenario once `outage` has happened."""
        scenario, line_on = self._switched([outage])
        return _with_lines(self.case, line_on[0]), scenario

    def _task(self, batch: Batch, on: Array) -> Task:
        return make_task(self.case, assign_roles(self.case, batch, on, self.rule), self.set_points)

    def _switched(self, outages: Sequence[Outage]) -> tuple[Scenarios, Array]:
        """A scenario for each, and (n, n_dc_line) the lines that stay on."""
        case, given = self.case, {} if self.scenario is None else self.scenario.given()
        lines, node = case.dc_lines, network_of(case).node
        branch_on = _less(given.get("branch_on", case.branches.in_service[None])[0], [out.branches for out in outages])
        unit_on = given.get("generator_on", case.generators.in_service[None])[0]
        unit_on = _less(unit_on, [out.generators for out in outages])
        line_on = _less(lines.in_service, [out.dc_lines for out in outages])
        for k, outage in enumerate(outages):
            if not self.is_plain(Outage(outage.branches)):
                is_cut = self._parted(branch_on[k] & self.batch.branch_on[0])
                unit_on[k] &= ~is_cut[node[case.generators.bus]]
                line_on[k] &= ~is_cut[node[lines.bus_from]] & ~is_cut[node[lines.bus_to]]
        same: dict[str, Any] = {
            name: np.broadcast_to(values, (len(outages), values.shape[1])) for name, values in given.items()
        }
        switches: dict[str, Any] = {"branch_on": branch_on, "generator_on": unit_on}
        if self.scenario is None:
            return Scenarios(**switches), line_on
        return replace(self.scenario, index=None, **same | switches), line_on

    def _parted(self, branch_on: Array) -> Array:
        """(n_bus,) which are outside the largest part of their island in which a unit holds a voltage."""
        case, island = self.case, self.task.roles.anchor[0]
        _, part = connected_components(_graph(network_of(case).ends[:, branch_on], case.n_bus), directed=False)
        roles = self.task.roles
        is_fed = np.isin(part, part[wiring_of(case).bus[(roles.group[0] >= 0) & (roles.weight[0] == 0)]])
        rank = (np.bincount(part)[part] * is_fed + 1) * case.n_bus - part
        best = np.zeros(case.n_bus + 1, int)
        np.maximum.at(best, island, rank)
        return (rank < best[island]) & (island >= 0)

    @cached_property
    def _bridges(self) -> Array:
        on = self.batch.branch_on[0]
        return (
            self.case.built(_own_bridges)
            if (on == make_batch(self.case).branch_on[0]).all()
            else _bridges(self.case, on)
        )


def after_outages(
    case: Case,
    dispatch: Point | SetPoints,
    outages: Sequence[Outage],
    rule: Rule = RESPONSE,
    start: Start | None = None,
) -> States:
    """`dispatch` has one row. A point is also the start."""
    if isinstance(dispatch, Point):
        start, dispatch = start or start_at(dispatch.va, dispatch.vm), set_points_at(case, dispatch)
    return Before(case, dispatch, rule).after(outages, start)


def without(case: Case, outage: Outage) -> tuple[Case, Scenarios]:
    return Before(case, case.built(own_set_points)).without(outage)


def _less(on: Array, rows: Sequence[tuple[int, ...]]) -> Array:
    on = np.repeat(on[None], len(rows), axis=0)
    for k, out in enumerate(rows):
        for row in out:
            on[k, row] = False
    return on


def _for_each(arrays: Sequence[Array], n: int) -> list[Array]:
    return [np.broadcast_to(values, (n, *values.shape[1:])) for values in arrays]


def _with_lines(case: Case, on: Array) -> Case:
    """Scenarios cannot switch a DC line."""
    return case if (on == case.dc_lines.in_service).all() else case.built(_lines_switched, tuple(on.tolist()))


def _lines_switched(case: Case, on: tuple[bool, ...]) -> Case:
    return case.replace(dc_lines=case.dc_lines.replace(in_service=on))


def _graph(ends: Array, n: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(n, n))


def _own_bridges(case: Case) -> Array:
    return _bridges(case, make_batch(case).branch_on[0])


def _bridges(case: Case, on: Array) -> Array:
    """(n_branch,) whose loss splits an island: in a depth-first tree, no other branch leaves the subtree below it."""
    n, ends = case.n_bus, network_of(case).ends
    roots = np.unique(connected_components(_graph(ends[:, on], n), directed=False)[1], return_index=True)[1]
    graph = _graph(np.hstack([ends[:, on], [np.full(len(roots), n), roots]]), n + 1)
    visited, parent = depth_first_order(graph, n, directed=False)
    depth = np.argsort(visited)
    upper, lower = np.where(depth[ends[0]] < depth[ends[1]], ends, ends[::-1])
    leaving = (np.bincount(lower[on], minlength=n + 1) - np.bincount(upper[on], minlength=n + 1)).tolist()
    for bus, above in zip(visited[:0:-1].tolist(), parent[visited[:0:-1]].tolist(), strict=True):
        leaving[above] += leaving[bus]
    return on & (np.array(leaving)[lower] == 1) & (parent[lower] == upper)
