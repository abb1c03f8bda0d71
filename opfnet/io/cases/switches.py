"""Connections without impedance: closed switches, bus ties, and star legs that come out as zero."""

from __future__ import annotations

import numpy as np

from opfnet.grid.tables import Branches, Buses
from opfnet.io.cases.groups import first_of_group
from opfnet.io.cases.rows import stacked, taken

#: p.u. for a branch that has no impedance of its own. With many ties of a tenth of this, conic solvers fail.
TIE_REACTANCE = 1e-5


def with_switches(buses: Buses, branches: Branches, closed: Branches) -> tuple[Buses, Branches]:
    """Fuse the buses of each closed switch, or append it to the branches where its flow or its impedance matters.

    That is so if it has a rating or a reactance, or if fusing would short a branch, as a capacitor's bypass does.
    """
    ends = np.stack([closed.bus_from, closed.bus_to])
    is_live = buses.in_service[ends].all(axis=0) & (ends[0] != ends[1])
    is_branch = is_live & (np.isfinite(closed.rating_from) | (closed.x != 0))
    group = first_of_group(len(buses), ends[:, is_live & ~is_branch])
    spans = group[np.c_[np.stack([branches.bus_from, branches.bus_to])[:, branches.in_service], ends[:, is_branch]]]
    is_branch |= is_live & np.isin(group[ends[0]], spans[0, spans[0] == spans[1]])
    group = first_of_group(len(buses), ends[:, is_live & ~is_branch])

    ties = closed.replace(id=branches.id.max(initial=0) + np.cumsum(is_branch))
    branches = stacked(branches, taken(ties, is_branch))
    # What rounding leaves of a star leg, as in 0.11 + 0.22 - 0.33, is no impedance either.
    is_tie = branches.in_service & (np.hypot(branches.r, branches.x) < 1e-12)
    branches = branches.replace(r=np.where(is_tie, 0, branches.r), x=np.where(is_tie, TIE_REACTANCE, branches.x))
    return buses.replace(fused_to=np.where(group == np.arange(len(buses)), -1, group)), branches
