"""Who does what in each scenario: the buses that set the angles, and the units that balance and hold voltages."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opfnet.grid.batch import Batch, island_references
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.flow.analysis import external_grids, wiring_of
from opfnet.methods.flow.set_points import as_quantities

SLACKS = ("reference", "shared")
UNLIMITED = 1e9  #: MW or p.u. that stand for an infinite limit wherever units share in proportion to theirs


class Rule(NamedTuple):
    """By default, the response to an outage."""

    slack: str = "shared"
    q_limits: bool = True
    keeps_angles: bool = False  #: every external grid is a reference, as no solution has said what it should give


class Roles(NamedTuple):
    """As in `Inputs`. Each array has a row for each scenario, or one for all."""

    anchor: Array
    is_swing: Array
    on: Array  #: (n, n_quantity) it runs
    lower: Array  #: (n, n_quantity) the limits that it keeps to
    upper: Array
    group: Array
    weight: Array
    is_limited: Array
    is_clipped: Array  #: (n, n_quantity) its set point gives way to its limits


def switched_on(case: Case, scenarios: Scenarios | None = None) -> Array:
    """(n or 1, n_quantity) whether each is in service in aligned scenarios. Its island may still be dead."""
    units, lines, live = case.generators, case.dc_lines, case.buses.in_service
    unit_on = units.in_service[None] if scenarios is None or scenarios.generator_on is None else scenarios.generator_on
    line_on = np.tile(lines.in_service & live[lines.bus_from] & live[lines.bus_to], (len(unit_on), 3))
    return np.hstack([np.tile(unit_on & live[units.bus], 2), line_on])


def anchors(case: Case, batch: Batch) -> Array:
    """(n or 1, n_bus) one reference for each island, though the case may name several in it."""
    network = network_of(case)
    if np.count_nonzero(network.is_reference) < 2:
        return batch.reference
    unnamed = replace(network, is_reference=np.zeros(case.n_bus, bool))
    return island_references(unnamed, batch.branch_on, batch.reference == np.arange(case.n_bus))


def assign_roles(case: Case, batch: Batch, on: Array, rule: Rule) -> Roles:
    wiring, anchor = wiring_of(case), anchors(case, batch)
    lower, upper = as_quantities(case, batch.lower), as_quantities(case, batch.upper)
    n = max(len(anchor), len(on), len(lower), len(upper))
    anchor = np.broadcast_to(anchor, (n, case.n_bus))
    lower, upper = (np.broadcast_to(limit, (n, len(wiring.bus))) for limit in (lower, upper))
    on = on & (anchor[:, wiring.bus] >= 0)
    is_swing, area, weight = _balancing(case, anchor, on, lower, upper, rule)
    held = _holding(case, anchor, on, upper - lower)
    is_limited = (held >= 0) & rule.q_limits & ~is_swing[:, wiring.bus]
    is_clipped, qg = is_limited.copy(), slice(case.n_gen, 2 * case.n_gen)
    is_clipped[:, qg] |= rule.q_limits & (held[:, qg] < 0)
    if rule.slack == "reference":
        lower, upper = np.where(weight != 0, -np.inf, lower), np.where(weight != 0, np.inf, upper)
        if (is_swing & (anchor != np.arange(case.n_bus))).any():  # the first reference may have lost its units
            swing = _most(is_swing * np.arange(1, case.n_bus + 1), anchor, case.n_bus).astype(int) - 1
            anchor = np.where(swing < 0, anchor, swing)
    return Roles(anchor, is_swing, on, lower, upper, np.where(weight != 0, area, held), weight, is_limited, is_clipped)


def _over_groups(reduce: np.ufunc, values: Array, group: Array, n_bus: int) -> Array:
    """(n, n_bus + 1) from `values` >= 0. The last column is for the group -1."""
    found = np.zeros((len(group), n_bus + 1))
    reduce.at(
        found.ravel(), (group % (n_bus + 1) + (n_bus + 1) * np.arange(len(group))[:, None]).ravel(), values.ravel()
    )
    return found


def _most(values: Array, group: Array, n_bus: int) -> Array:
    """For each member, the largest of the `values` in its group."""
    return np.take_along_axis(_over_groups(np.maximum, values.astype(float), group, n_bus), group, axis=1)


def _balancing(
    case: Case, anchor: Array, on: Array, lower: Array, upper: Array, rule: Rule
) -> tuple[Array, Array, Array]:
    """The swing buses, and each quantity's area and weight. Where no unit has a weight, the next best stand in."""
    network, wiring, units, n_bus = network_of(case), wiring_of(case), case.generators, case.n_bus
    pg, bus = slice(case.n_gen), wiring.bus[: case.n_gen]
    running, area = on[:, pg] & np.isnan(units.q_per_p), anchor[:, wiring.bus]
    is_swing = np.zeros(anchor.shape, bool)
    capacity = np.clip(upper[:, pg] * case.base_mva, 0, UNLIMITED)
    if rule.slack == "reference":
        at_reference = running & (network.is_reference[bus] | rule.keeps_angles & case.built(external_grids))
        scenario, unit = np.nonzero(at_reference)
        is_swing[scenario, bus[unit]] = True
        is_largest = capacity >= _most(capacity * running, area[:, pg], n_bus)
        running = np.where(_most(at_reference, area[:, pg], n_bus) > 0, at_reference, running & is_largest)
        area[:, pg] = np.where(at_reference, bus, area[:, pg])
    movable = running & (upper[:, pg] > lower[:, pg])
    weight = np.zeros(on.shape)
    weight[:, pg] = np.where(np.isnan(units.participation), capacity, units.participation) * movable
    for standing_in in (capacity * movable, movable, running):
        if not (lacking := running & (_most(weight[:, pg], area[:, pg], n_bus) == 0)).any():
            break
        weight[:, pg] = np.where(lacking, standing_in, weight[:, pg])
    if len(case.dc_lines):
        # An island without a generator lives on its DC lines.
        p = slice(2 * case.n_gen, 2 * case.n_gen + len(case.dc_lines))
        is_fed = _over_groups(np.maximum, 1.0 * (weight[:, pg] > 0), anchor[:, bus], n_bus) > 0
        for sign, end in ((1, wiring.bus[p]), (-1, wiring.second[p])):
            needed = on[:, p] & ~np.take_along_axis(is_fed, anchor[:, end], axis=1)
            weight[:, p], area[:, p] = (
                np.where(needed, sign, weight[:, p]),
                np.where(needed, anchor[:, end], area[:, p]),
            )
    return is_swing, area, weight


def _holding(case: Case, anchor: Array, on: Array, span: Array) -> Array:
    """The bus whose voltage each quantity holds, or -1. In an island where none would, the widest range does."""
    wiring, n_bus = wiring_of(case), case.n_bus
    island = anchor[:, wiring.bus]
    holds = on & (wiring.regulated >= 0) & (anchor[:, wiring.regulated] == island)
    held = np.where(holds, wiring.regulated, -1)
    able = on & ~wiring.is_active & (_most(holds, island, n_bus) == 0)
    able[:, case.n_gen : 2 * case.n_gen] &= np.isnan(case.generators.q_per_p)
    if able.any():
        rank = np.argsort(np.argsort(-np.minimum(span, UNLIMITED), axis=1, kind="stable")[:, ::-1], axis=1) + 1
        held = np.where(able & (rank == _most(rank * able, island, n_bus)), wiring.bus, held)
    return held
