"""The part of a report that shows the voltages, for the studies in which they are the cause."""

from __future__ import annotations

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.report.document import Section

CAUSES = "voltage", "reactive power"  #: of an infeasible scenario, which its voltages show


def voltage_section(case: Case, vm: Array, highest: Array | None = None, when: str = "") -> Section:
    """A map, and the buses by the room that they have left. With `highest`, `vm` is the lowest of each bus."""
    from opfnet.report.network import draw_network  # matplotlib is slow to import, and tables do without it

    buses = case.buses
    columns = {"vm": vm} if highest is None else {"vm_min": vm, "vm_max": highest}
    columns |= {"vm_floor": buses.vm_min, "vm_ceiling": buses.vm_max}
    below, above = vm - buses.vm_min, buses.vm_max - (vm if highest is None else highest)
    # An optimum holds many buses at their upper limit to spare losses. It is the low ones that tell of trouble.
    order = np.lexsort([below, np.minimum(np.minimum(below, above), 0).round(4)])
    table = pd.DataFrame(columns, pd.Index(buses.id, name="bus")).iloc[order[(~buses.is_inner & ~np.isnan(vm))[order]]]
    what = "voltage" if highest is None else "lowest voltage"
    picture = draw_network(case, vm, bus_label=f"{what}, p.u.", extremes=True)
    text = "Buses beyond a limit come first, then those nearest to their lower limit."
    formats = dict.fromkeys(columns, "{:.3f}".format)
    return Section("Voltages", text, table, {f"The {what} of each bus {when}".strip(): picture}, 8, formats)
