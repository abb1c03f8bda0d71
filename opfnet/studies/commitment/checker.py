"""An independent check of a commitment. It walks through each unit's runs, and shares no logic with the model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array

SLACK = 1e-5  #: p.u., and hours


def violations(
    case: Case, units: Array, clock: Array, available: Array, on: Array, pg: Array, labels: Sequence[object]
) -> list[str]:
    """`clock` (n,) has the hour at which each row begins, and the other arrays are (n, n_gen).

    The first spell and the last may go on outside the profile, so they have no minimum length.
    """
    table, order, found, slack = case.generators, np.argsort(clock), [], SLACK * case.base_mva
    for g, name in zip(units, table.called(units), strict=True):
        faults = [(t, "runs during its outage") for t in np.flatnonzero(on[:, g] & ~available[:, g])]
        faults += [(t, "gives power while it is off") for t in np.flatnonzero(~on[:, g] & (np.abs(pg[:, g]) > slack))]
        spells = [np.array(list(rows)) for _, rows in groupby(order, on[:, g].__getitem__)]
        for spell, following in pairwise(spells[1:]):
            state, least = ("on", table.min_up[g]) if on[spell[0], g] else ("off", table.min_down[g])
            if (length := clock[following[0]] - clock[spell[0]]) < least - SLACK:
                faults.append((spell[0], f"is {state} for {length:g} h, not {least:g}"))
        for spell in (spell for spell in spells if on[spell[0], g]):
            excess = np.abs(np.diff(pg[spell, g])) - table.ramp[g] * np.diff(clock[spell])
            faults += [(spell[k + 1], f"ramps {excess[k]:.4g} MW too far") for k in np.flatnonzero(excess > slack)]
        found += [f"generator {name}, period {labels[int(t)]}: {fault}" for t, fault in faults]
    return found
