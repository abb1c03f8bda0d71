"""On a map that has no room for every name, those of the few buses and branches that stand out."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.report.figures import INK, shortened
from opfnet.results.names import element_name

BRANCHES = 5  #: that are named, at most
LOADED = 90  #: percent; a branch below this is not named
APART = 40  #: points; of branches nearer than this, only the most loaded is named
FONT = 7.5  #: points
#: Points from its element at which a name is tried, the nearest first.
OFFSETS = [(side * 14, rise * step) for step in (16, 32, 48, 64) for rise in (1, -1) for side in (1, -1)]


def draw_callouts(
    axes: Axes, case: Case, points: Array, per_unit: Array, values: Array, loading: Array, lowest: bool
) -> None:
    """The most loaded branches, and the bus with the highest value or also that with the `lowest`."""
    branches = case.branches
    notes: list[tuple[Array, str]] = []
    for row in np.argsort(-np.nan_to_num(loading), kind="stable")[: np.sum(loading >= LOADED)]:
        middle = (points[branches.bus_from[row]] + points[branches.bus_to[row]]) / 2
        if len(notes) < BRANCHES and all(np.hypot(*(middle - place) * per_unit) > APART for place, _ in notes):
            notes.append((middle, f"{shortened(element_name(case, 'branch', branches.id[row]))}: {loading[row]:.0f}%"))
    if (known := np.flatnonzero(~np.isnan(values) & ~case.buses.is_inner)).size:
        ranked = known[np.argsort(values[known], kind="stable")]
        for row in dict.fromkeys(ranked[[-1, 0][: 1 + lowest]]):
            notes.append(
                (points[row], f"{shortened(element_name(case, 'bus', case.buses.id[row]))}: {values[row]:,.4g}")
            )
    taken, centre = np.zeros((0, 4)), (points[:, 0].min() + points[:, 0].max()) / 2
    box_style = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": "none", "alpha": 0.88}
    arrow = {"arrowstyle": "-", "color": INK, "lw": 0.6, "shrinkA": 0, "shrinkB": 1}
    for place, text in notes:
        half = np.array([0.29 * FONT * len(text), 0.8 * FONT])
        for across, up in OFFSETS:
            offset = np.array([(across + np.sign(across) * half[0]) * (1 if place[0] < centre else -1), up])
            box = np.r_[place * per_unit + offset, half]  # the middle, half the width and half the height
            if not (np.abs(taken[:, :2] - box[:2]) < taken[:, 2:] + half).all(axis=1).any():
                taken = np.vstack([taken, box])
                style = {"ha": "center", "va": "center", "size": FONT, "color": INK, "zorder": 6, "bbox": box_style}
                note = axes.annotate(text, tuple(place), tuple(offset), textcoords="offset points", arrowprops=arrow)
                note.set(parse_math=False, in_layout=False, **style)
                break
