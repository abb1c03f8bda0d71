"""How long the windows of a linked time series are, and how far they look ahead."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.case import Case
from opfnet.studies.linking import Linking
from opfnet.support.errors import InputError, require_number

DAY, WEEK = 24, 168  #: hours
USUAL = 200_000  #: buses in all periods of a window, unless it is chosen; a bus takes about 3 kB
LARGEST = 2_000_000


class Horizon(NamedTuple):
    """In periods."""

    window: int  #: whose answers are kept
    look_ahead: int
    has_seams: bool  #: any state can be reached from any other within the look-ahead


def choose_horizon(case: Case, linking: Linking, window: Any, look_ahead: Any) -> Horizon:
    """`window` and `look_ahead` are in hours, or None for what suits the stores, the ramps and the size of the grid."""
    n, hour, most = len(linking.hours), linking.hours.mean(), max(USUAL // case.n_bus, 6)
    filling, climbing = _slowest(case, linking)

    def periods(hours: float) -> int:
        return int(np.ceil(min(hours / hour - 1e-6, n)))

    if look_ahead is None:
        ahead = min(max(periods(min(max(DAY, 3 * filling, climbing), WEEK)), 4), most // 3)
    else:
        ahead = periods(require_number("look_ahead", look_ahead))
    if window is not None:
        kept = n if window == np.inf else max(periods(require_number("window", window, 1e-3)), 1)
    elif n <= min(max(periods(WEEK), WEEK), most):
        kept = n
    else:
        kept = max(min(3 * max(ahead, periods(DAY)), most - ahead), ahead, 1)
    if linking.kinds and (size := min(kept + ahead, n)) > 1 and size * case.n_bus > LARGEST:
        raise InputError(
            f"window: expected at most {LARGEST // case.n_bus:,} periods with the look-ahead, as {case.name} has "
            f"{case.n_bus:,} buses, got {size:,}"
        )
    return Horizon(kept, ahead, bool(ahead > 1 and ahead * hour >= max(2 * filling, climbing)))


def _slowest(case: Case, linking: Linking) -> tuple[float, float]:
    """The most hours that a store takes to fill, and that a unit takes to climb its range or the whole demand."""
    stores, units = case.storage, case.generators
    moving = linking.stores[stores.power[linking.stores] > 0]
    filling = (stores.energy - stores.energy_min)[moving] / (stores.power * stores.efficiency)[moving]
    limited = np.isfinite(linking.moves).any(axis=0)
    span = np.minimum(units.pg_max - units.pg_min, np.abs(case.pd).sum() or np.inf)[limited]
    return filling.max(initial=0), (span / np.maximum(units.ramp[limited], 1e-9)).max(initial=0)
