"""The states after outages at a fixed dispatch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.methods.flow.analysis import wiring_of
from opfnet.methods.flow.layout import CONVERGED
from opfnet.methods.flow.roles import Roles, Rule, anchors, assign_roles, switched_on
from opfnet.methods.flow.set_points import SetPoints, as_quantities, set_points_at
from opfnet.methods.flow.solver import Start, solve_flows

RESPONSE = Rule()


class Outage(NamedTuple):
    """The rows that go out together."""

    branches: tuple[int, ...] = ()
    generators: tuple[int, ...] = ()
    dc_lines: tuple[int, ...] = ()


class States(NamedTuple):
    """A row for each outage, in per unit and radians. The first seven are as in `Outputs`."""

    va: Array
    vm: Array
    quantities: Array
    regime: Array
    mismatch: Array
    outcome: Array
    iterations: Array
    flow: Array  #: (n, 4 n_branch) p_from, p_to, q_from, q_to
    cut_off: Array  #: (n, n_bus) the buses that the outage parts from the grid; they are dead
    batch: Batch  #: the loads, limits and branches after the outage
    roles: Roles

    @property
    def converged(self) -> Array:
        return self.outcome == CONVERGED


def after_outages(
    case: Case,
    dispatch: Point | SetPoints,
    outages: Sequence[Outage],
    rule: Rule = RESPONSE,
    start: Start | None = None,
    width: int | None = None,
) -> States:
    """`dispatch` has one row. A point is also the start. Memory grows with the outages, so give a chunk at a time."""
    network = network_of(case)
    if isinstance(dispatch, Point):
        start, dispatch = start or Start(dispatch.va, dispatch.vm), set_points_at(case, dispatch)
    batch, on, cut_off = outage_batch(case, outages)
    roles = assign_roles(case, batch, on, rule)
    outputs = solve_flows(case, batch, roles, dispatch, start, width or lanes_for(len(outages)))
    point = Point.unknown(
        network, batch.n, va=outputs.va, vm=outputs.vm, injection=network.injections.split(outputs.quantities),
        setting=np.repeat(dispatch.setting, batch.n, axis=0),
    )  # fmt: skip
    flow = np.empty((batch.n, 4 * case.n_branch))
    check(network, batch, point, flow)
    return States(*outputs, flow, cut_off, batch, roles)


def outage_batch(case: Case, outages: Sequence[Outage]) -> tuple[Batch, Array, Array]:
    """The batch, the quantities that are on, and the buses that are cut off. Of a split island the largest part lives."""
    n, base = len(outages), make_batch(case)
    batch = Batch(*(np.repeat(values, n, axis=0) for values in base))
    on, cut_off = np.repeat(switched_on(case), n, axis=0), np.zeros((n, case.n_bus), bool)
    for k, outage in enumerate(outages):
        after, scenario = without(case, outage)
        for ours, theirs in zip(batch, make_batch(after, scenario), strict=True):
            ours[k] = theirs[0]
        on[k], cut_off[k] = switched_on(after, scenario), (batch.reference[k] < 0) & (base.reference[0] >= 0)
    return batch, on, cut_off


def without(case: Case, outage: Outage) -> tuple[Case, Scenarios]:
    """The case and its scenario in which `outage` has happened, and whatever it cuts off has tripped."""
    branch_on, unit_on = case.branches.in_service.copy(), case.generators.in_service.copy()
    branch_on[list(outage.branches)] = unit_on[list(outage.generators)] = False
    wiring, lines = wiring_of(case), case.dc_lines
    before = anchors(case, make_batch(case))[0]
    after = anchors(case, make_batch(case, Scenarios(branch_on=branch_on, generator_on=unit_on)))[0]
    size = np.bincount(after[after >= 0], minlength=case.n_bus)[after] * (after >= 0)
    rank = size * case.n_bus - after
    best = np.zeros(case.n_bus, int)
    np.maximum.at(best, before, rank)
    cut = (rank < best[before]) | (after < 0)
    unit_on &= ~cut[wiring.bus[: case.n_gen]]
    node = network_of(case).node
    line_on = lines.in_service & ~cut[node[lines.bus_from]] & ~cut[node[lines.bus_to]]
    line_on[list(outage.dc_lines)] = False
    if (line_on != lines.in_service).any():  # scenarios cannot switch one
        case = case.replace(dc_lines=lines.replace(in_service=line_on))
    return case, Scenarios(branch_on=branch_on, generator_on=unit_on)
