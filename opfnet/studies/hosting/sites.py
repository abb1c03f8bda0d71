"""The buses that may take a new unit, and the terms on which they do."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.batch import live_buses, make_batch, require_live
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.io.cases import load_case
from opfnet.io.tables.equipment import read_caps
from opfnet.run.dispatching import with_any_costs
from opfnet.studies.limits import Assumed, require_no_steps, with_hard_limits, with_limits
from opfnet.support.errors import InputError, require_number

LOWEST_FACTOR = 0.1


class Sites(NamedTuple):
    case: Case  #: with the limits that the study keeps to
    assumed: Assumed
    rows: Array  #: of the bus table
    caps: Array  #: MW; may be infinite
    power_factor: float  #: negative where the unit absorbs reactive power
    supply: Array  #: (n_gen,) the adjustable units at the reference buses
    export: float  #: MW through each reference bus; may be infinite

    @property
    def q_per_p(self) -> float:
        return math.tan(math.acos(self.power_factor)) if abs(self.power_factor) < 1 else 0.0

    @property
    def factor_in_words(self) -> str:
        if not self.q_per_p:
            return "unity power factor"
        verb = "supplying" if self.power_factor > 0 else "absorbing"
        return f"a power factor of {abs(self.power_factor):g}, {verb} reactive power"

    @property
    def export_in_words(self) -> str:
        if math.isinf(self.export):
            return "no limit on export"
        return f"at most {self.export:g} MW of export" if self.export else "no export"

    def with_units(self) -> Case:
        """The case with a unit at each site, which earns 1 for each MW. No other costs anything.

        The adjustable units of a reference bus share the allowed export.
        """
        case, ids = load_case(self.case, objective="losses"), self.case.buses.id[self.rows]
        units, node = case.generators, network_of(self.case).node[case.generators.bus]
        share = self.export / np.maximum(np.bincount(node, self.supply)[node], 1)
        pg_min = np.where(self.supply & np.isfinite(share), 0.0 - share, units.pg_min)
        limits = {"pg_min": 0.0, "pg_max": self.caps, "qg_min": -np.inf, "qg_max": np.inf, "q_per_p": self.q_per_p}
        limits |= {"reserve_up_max": 0.0, "reserve_down_max": 0.0}
        free = case.replace(generators=units.replace(pg_min=pg_min, cost=None))
        return free.add("generators", [f"pv {id_}" for id_ in ids], bus=ids, cost_linear=-1, **limits)


def checked_sites(
    case: Case, cap: Any, buses: Any, export: float | None, power_factor: Any, vm_min: Any, vm_max: Any
) -> Sites:
    """A `cap` or an `export` of None is no limit."""
    if not (isinstance(power_factor, Real) and LOWEST_FACTOR <= abs(float(power_factor)) <= 1):
        raise InputError(
            f"power_factor: expected {LOWEST_FACTOR} to 1 for a unit that supplies reactive power, or -{LOWEST_FACTOR} "
            f"to -1 for one that absorbs it, got {power_factor!r}"
        )
    limited, assumed = with_limits(with_hard_limits(with_any_costs(case)), vm_min, vm_max)
    require_no_steps(limited, "hosting_capacity")
    units, node = limited.generators, network_of(limited).node[limited.generators.bus]
    adjustable = units.in_service & (units.pg_min < units.pg_max) & (units.pg_max > 0)
    supply = adjustable & (make_batch(limited).reference[0, node] == node)
    if export is not None and not supply.any():
        raise InputError(f"{case.name}: expected an adjustable generator at a reference bus as the supply, got none")
    export = math.inf if export is None else require_number("export", export)
    return Sites(limited, assumed, *_candidates(limited, cap, buses), float(power_factor), supply, export)


def _candidates(case: Case, cap: Any, buses: Any) -> tuple[Array, Array]:
    """Rows of the bus table, and their caps in MW."""
    batch, node, inner = make_batch(case), network_of(case).node, case.buses.is_inner
    if isinstance(cap, Scenarios):
        raise InputError("cap: expected MW, got Scenarios; give those as scenario=")
    if cap is None or isinstance(cap, Real):
        everywhere = np.flatnonzero(live_buses(case, batch) & (batch.reference[0, node] != node) & ~inner)
        rows = everywhere if buses is None else pd.unique(np.atleast_1d(case.buses.rows_of(buses)))
        caps = np.full(len(rows), np.inf if cap is None else require_number("cap", cap))
    elif buses is None:
        rows, caps = read_caps(cap, case)
    else:
        raise InputError("buses: expected it only with one number as cap, since a table of caps names its own buses")
    if not len(rows):
        raise InputError(f"{case.name}: expected a bus beside the reference to take PV, got none")
    require_live(case, batch, rows)
    refuse(case.buses, inner & np.isin(np.arange(case.n_bus), rows), "a bus for PV, not a star point or an open end")
    return rows, caps
