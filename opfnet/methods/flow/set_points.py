"""What the units are told before a power flow: the case's own set points, or those that reproduce a solution."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.flow.analysis import wiring_of


class SetPoints(NamedTuple):
    """In per unit. Each array has a row for each scenario, or one for all."""

    value: Array  #: (n, n_quantity); NaN has a unit that holds a voltage start from the middle of its range
    vm: Array  #: (n, n_quantity) the voltage that each would hold
    setting: Array  #: (n, 2 n_control) taps and shifts

    def take(self, rows: Array | slice) -> SetPoints:
        return SetPoints(*(values if len(values) == 1 else values[rows] for values in self))


def own_set_points(case: Case) -> SetPoints:
    """Units that hold a bus from afar share its reactive power as the file has it. The others go by their ranges."""
    units, lines, wiring = case.generators, case.dc_lines, wiring_of(case)
    qg = np.where(np.isnan(units.q_per_p), units.qg, 0)
    value = np.r_[units.pg, qg, -lines.p, lines.q_from, lines.q_to] / case.base_mva
    is_remote = np.isin(wiring.regulated, wiring.regulated[wiring.regulated != wiring.bus])
    value[(wiring.regulated >= 0) & ~is_remote] = np.nan
    ends = np.r_[lines.vm_from, lines.vm_to]
    ends = np.where(np.isnan(ends), case.buses.vm[np.r_[lines.bus_from, lines.bus_to]], ends)
    vm = np.r_[units.vm, units.vm, np.ones(len(lines)), ends]
    return SetPoints(value[None], vm[None], network_of(case).controls.nominal[None])


def set_points_at(case: Case, point: Point) -> SetPoints:
    """What a method does not give, as "dc" gives no reactive power, stays as the case has it."""
    wiring, own = wiring_of(case), case.built(own_set_points)
    vm = point.vm[:, np.where(wiring.regulated < 0, wiring.bus, wiring.regulated)]
    found = as_quantities(case, point.injection), vm, point.setting
    return SetPoints(*(np.where(np.isnan(theirs), ours, theirs) for theirs, ours in zip(found, own, strict=True)))


def as_quantities(case: Case, entries: Array) -> Array:
    """(n, n_quantity) from (n, n_injection): the segments of a piecewise cost add up."""
    return network_of(case).injections.totals(entries)
