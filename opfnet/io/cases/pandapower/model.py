"""pandapower's own per-unit model of a net, as for its power flow. It has no public way to give all of it."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array
from opfnet.io.cases.pandapower.tables import options_of

#: For each run of branches that pandapower makes of a table, the names of its two ends.
_SIDES = {
    "line": [("from", "to")],
    "trafo": [("hv", "lv")],
    "trafo3w": [("hv", "internal"), ("internal", "mv"), ("internal", "lv")],
    "impedance": [("from", "to")],
    "xward": [("own", "internal")],
    "switch": [("from", "to")],
}


class Run(NamedTuple):
    """The branches that stand for one table, or for one winding of all three-winding transformers."""

    kind: str
    table: pd.DataFrame
    sides: tuple[str, str]
    rows: slice

    @property
    def winding(self) -> str:
        return self.sides[self.sides[0] == "internal"] if self.kind == "trafo3w" else ""

    def bus_column(self, end: int) -> str:
        """Empty for an inner bus."""
        if self.sides[end] == "internal":
            return ""
        return ("bus", "element")[end] if self.kind in ("xward", "switch") else f"{self.sides[end]}_bus"


class PerUnitNet:
    """Our buses are the net's, then the inner ones that pandapower adds. The net is left as it is."""

    def __init__(self, net: Any) -> None:
        from pandapower.converter.pypower import to_ppc

        self.net, self.options = net, options_of(net)
        work = self._work = copy.deepcopy(net)
        # Set points play no part in the conversion, yet it refuses two different ones at a bus.
        work.ext_grid["vm_pu"], work.ext_grid["va_degree"], work.gen["vm_pu"] = 1.0, 0.0, 1.0
        work["dcline"] = work.dcline.iloc[:0]
        with warnings.catch_warnings(action="ignore"):
            to_ppc(work, init="flat", mode="pf")  # sets the options, but returns only what is in service
        work._options.update(self.options._asdict(), voltage_depend_loads=False)
        bus, self.branch = self._convert()
        own = work._pd2ppc_lookups["bus"][net.bus.index]
        ends = self.branch[:, :2].astype(int).T
        node = np.r_[own, np.setdiff1d(ends, own)]
        first = np.zeros(len(bus), int)
        first[node[::-1]] = np.arange(len(node))[::-1]
        self.bus = bus[node]  #: pandapower's row for each of our buses
        self.node = first[node]  #: (n_bus,) the first of the buses that closed switches join each one to
        self.ends = first[ends]  #: (2, n_branch) node
        self.runs = list(self._runs())

    def branch_with(self, column: str, positions: dict[str, Array]) -> Array:
        """The branch matrix at other tap positions, for its ratios and shifts. A curve of vk may not reach so far."""
        before = {kind: self._work[kind] for kind in positions}
        for kind, values in positions.items():
            self._work[kind] = before[kind].assign(**{column: values}, tap_dependent_impedance=False)
        branch = self._convert()[1]
        self._work.update(before)
        return branch

    def _convert(self) -> tuple[Array, Array]:
        from pandapower.pd2ppc import _pd2ppc

        with warnings.catch_warnings(action="ignore"):
            ppc = _pd2ppc(self._work)[0]
        return ppc["bus"], ppc["branch"].real

    def _runs(self) -> Iterator[Run]:
        first = 0
        for kind in self._work._pd2ppc_lookups["branch"]:
            table = self.net.switch[self._work._impedance_bb_switches] if kind == "switch" else self.net[kind]
            for sides in _SIDES[kind]:
                yield Run(kind, table, sides, slice(first, first + len(table)))
                first += len(table)
