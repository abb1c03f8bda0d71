"""A picture of a grid, with a value at each bus and the loading of each branch in colour."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from scipy.spatial import KDTree

from opfnet.grid.case import Case
from opfnet.grid.sampling import require_case
from opfnet.grid.tables import Array, Table
from opfnet.report.callouts import draw_callouts
from opfnet.report.document import figure
from opfnet.report.figures import GREY, INK, canvas
from opfnet.report.positions import positions_of, stretch_of
from opfnet.report.wording import price_unit
from opfnet.results.frames import AT_RATING
from opfnet.support.errors import InputError

LABELLED = 150  #: buses; a larger grid has no room for ids and names
LONGEST_NAME = 24  #: characters
LARGEST_MARKER = 18.0  #: points
FEW = 0.3  #: of the buses
NO_VALUE, MAGENTA = "#d5dae0", "#b80d8e"
# Orange against the blue of the buses, each from light to dark, stays readable with every kind of colour blindness.
BRANCH_COLOURS = LinearSegmentedColormap.from_list(
    "loading", [(0, "#ecd5b5"), (0.5, "#eda656"), (0.8, "#d2620c"), (1, "#7f1d04")]
).with_extremes(bad="#a9b2bd")
#: How each special kind of link is drawn: its colour, its width over that of a plain branch, and its dashes.
STYLES: dict[str, tuple[Any, float, Any]] = {
    "at its rating": (to_rgba("#e8400c", 0.4), 5.5, "solid"),
    "DC line": ("#7b52ab", 1.2, (0, (4, 1, 1, 1))),
    "closed switch": (INK, 0.6, "solid"),
    "out of service": (GREY, 0.8, (0, (1, 1.5))),
    "outage": (MAGENTA, 1.1, (0, (2.5, 1.5))),
}


def draw_network(
    case: Case,
    bus_values: Any = None,
    loading: Any = None,
    *,
    bus_label: str | None = None,
    marked: Any = None,
    positions: Any = None,
    ax: Axes | None = None,
    title: str = "",
    centred: bool = False,
    extremes: bool = False,
) -> Figure:
    """Draw the buses and branches under a `title`. Squares are buses with a generator, and what is NaN is grey.

    bus_values: (n_bus,) in the order of the case's rows. `bus_label` says what they are; by default prices.
    loading: (n_branch,) percent of the rating.
    marked: rows of the branch table to draw as outages, or a mask of them.
    positions: x and y by bus id or name, as a mapping or a DataFrame with two columns; or "topology". By default the
        case's own coordinates if its buses have them, and else the topology.
    ax: axes of your own to draw in.
    centred: colour the values by their sign, as for changes.
    extremes: low values matter as much as high ones, as of voltages. A large grid then names its lowest bus too.
    """
    values = _column("bus_values", bus_values, require_case(case).buses)
    percent, outages = _column("loading", loading, case.branches), _mask(marked, case.n_branch)
    points = positions_of(case, positions)
    if ax is None:
        ax = canvas(*((6.9, 4.4) if case.n_bus <= 40 else (9.6, 6.4)))[1]
    elif not isinstance(ax, Axes):
        raise InputError(f"ax: expected matplotlib Axes, got {type(ax).__name__}")
    size, per_unit = _frame(ax, points)
    bus_scale, branch_scale = _bus_scale(values, centred, extremes), ScalarMappable(Normalize(0, 100), BRANCH_COLOURS)
    keys = _draw_links(ax, case, points, percent, branch_scale, outages, size)
    keys = _draw_buses(ax, case, points, values, bus_scale, size) + keys
    if case.n_bus <= LABELLED:
        _draw_names(ax, case, points, size, per_unit)
    else:
        draw_callouts(ax, case, points, per_unit, values, percent, centred or extremes)
    bus_label = f"price, {price_unit(case)}" if bus_label is None else bus_label
    bars = [(bus_scale, values, bus_label), (branch_scale, percent, "loading, % of rating")]
    _draw_bars(ax, [bar for bar in bars if not np.isnan(bar[1]).all()])
    placing: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 4, "borderaxespad": 0}
    ax.legend(handles=keys, frameon=False, fontsize=8.5, labelcolor=INK, **placing)
    ax.set_title(title, loc="left", color=INK, fontsize=10, parse_math=False)
    return ax.figure.figure  # the root, also of a subfigure


def colour_range(values: Array) -> tuple[float, float]:
    """The ends of a colour scale. They leave out a few values that lie far from all the others."""
    ordered = np.sort(values[np.isfinite(values)])
    if not len(ordered):
        return 0.0, 1.0
    low, high = ordered[0], ordered[-1]
    noise = 1e-4 * abs(np.median(ordered)) or 1e-9
    if len(ordered) >= 8:
        few = int(np.ceil(0.02 * len(ordered)))
        bottom, top = ordered[few], ordered[-1 - few]
        if (span := top - bottom) > noise:
            low, high = low if low >= bottom - span else bottom, high if high <= top + span else top
    return (low, high) if high - low > noise else (low - 100 * noise, high + 100 * noise)


def _bus_scale(values: Array, centred: bool, extremes: bool) -> ScalarMappable:
    """A few amounts among grey buses, such as lost load, are measured from zero and get only strong colours."""
    known, (low, high) = values[~np.isnan(values)], colour_range(values)
    if centred:
        most = max(-low, high)
        return ScalarMappable(Normalize(-most, most), colormaps["RdBu_r"].with_extremes(bad=NO_VALUE))
    few = 0 < len(known) < FEW * len(values) and known.min() > 0
    colours = ListedColormap(colormaps["YlGnBu"](np.linspace(0.4 if few else 0.06, 0.95, 256)))
    return ScalarMappable(Normalize(0 if few and not extremes else low, high), colours.with_extremes(bad=NO_VALUE))


def _column(name: str, given: Any, table: Table) -> Array:
    if given is None:
        return np.full(len(table), np.nan)
    expected = f"{name}: expected {len(table)} numbers, one for each {table.noun}"
    try:
        values = np.asarray(given).astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected} ({error})") from error
    if values.shape != (len(table),):
        raise InputError(f"{expected}, got shape {values.shape}")
    return np.clip(values, -1e30, 1e30)


def _mask(marked: Any, n_branch: int) -> Array:
    rows = np.array([] if marked is None else list(marked) if isinstance(marked, Iterable) else [marked])
    if rows.dtype == bool and rows.shape == (n_branch,):
        return rows
    if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_branch):
        raise InputError(f"marked: expected rows of the branch table, from 0 to {n_branch - 1}, got {marked!r}")
    return np.isin(np.arange(n_branch), rows)


def _frame(axes: Axes, points: Array) -> tuple[float, Array]:
    """Fit the axes around the buses. Return the diameter that markers have room for, and the units, in points."""
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.03 * (high - low).max() or 1.0
    if len(points) < 10:
        margin *= 4
    axes.update_datalim([low - margin, high + margin])
    axes.margins(0)
    stretch = np.array([1, stretch_of(points)])
    axes.set_aspect(stretch[1], adjustable="datalim")
    axes.set_axis_off()
    room = np.array(axes.bbox.size) * 72 / axes.figure.dpi
    distinct = np.unique(points, axis=0) * stretch
    nearest = np.quantile(KDTree(distinct).query(distinct, 2)[0][:, 1], 0.3, method="lower")
    least = np.clip(0.3 * np.sqrt(room.prod() / len(points)), 1.5, 5)  # below this, no colour can be told
    per_unit = float((room / ((high - low + 2 * margin) * stretch)).min())
    return float(np.clip(0.72 * nearest * per_unit, least, LARGEST_MARKER)), per_unit * stretch


def _draw_links(
    axes: Axes, case: Case, points: Array, percent: Array, scale: ScalarMappable, outages: Array, size: float
) -> list[Line2D]:
    """Branches, DC lines and switches. Returns the entries of the legend."""
    branches, dc_lines, live = case.branches, case.dc_lines, case.buses.in_service
    fused = np.flatnonzero(case.buses.fused_to >= 0)
    first = np.concatenate([branches.bus_from, dc_lines.bus_from, fused])
    second = np.concatenate([branches.bus_to, dc_lines.bus_to, case.buses.fused_to[fused]])
    kind = np.repeat(["branch", "DC line", "closed switch"], [len(branches), len(dc_lines), len(fused)]).astype(object)
    on = np.concatenate([branches.in_service, dc_lines.in_service, np.ones(len(fused), bool)])
    kind[~(on & live[first] & live[second])] = "out of service"
    kind[np.flatnonzero(outages)] = "outage"
    paths, width = _paths(points, first, second), float(np.clip(size / 8, 0.35, 1.6))

    rows = np.flatnonzero(kind == "branch")
    rows = rows[np.argsort(np.nan_to_num(percent[rows]), kind="stable")]  # the most loaded lie on top
    widths = width * (1 + 1.1 * np.clip(np.nan_to_num(percent[rows]) / 100, 0, 1) ** 2)
    colours = scale.to_rgba(percent[rows])
    axes.add_collection(LineCollection(list(paths[rows]), colors=colours, lw=widths, gid="branch"), autolim=False)
    kind[rows[percent[rows] >= AT_RATING]] = "at its rating"
    keys, layer = [], 1.9 if size > 5 else 4  # a crowd of small buses would hide what lies below it
    for name, (colour, thickness, dashes) in STYLES.items():
        if (chosen := kind == name).any():
            style: dict[str, Any] = {"color": colour, "linewidth": thickness * max(width, 0.9), "linestyle": dashes}
            ends = "round" if dashes == "solid" else "butt"
            lines = LineCollection(list(paths[chosen]), capstyle=ends, zorder=layer, gid=name, **style)
            axes.add_collection(lines, autolim=False)
            keys.append(Line2D([], [], label=name, marker="X" if name == "outage" else "", ms=9, mec="white", **style))
    middles = paths[kind == "outage"][:, 1:3].mean(axis=1)
    axes.plot(*middles.T, "X", color=MAGENTA, ms=np.clip(1.6 * size, 6, 11), mec="white", mew=0.5, zorder=5)
    return keys


def _paths(points: Array, first: Array, second: Array) -> Array:
    """(n, 4, 2) the corners of each link. Parallel ones bend apart."""
    low, high = np.minimum(first, second), np.maximum(first, second)
    _, pair, count = np.unique(low * len(points) + high, return_inverse=True, return_counts=True)
    rank = np.argsort(np.argsort(pair, kind="stable")) - (np.cumsum(count) - count)[pair]
    along = points[high] - points[low]
    length = np.hypot(*along.T)
    spacing = 0.16 * np.minimum(np.median(length) / np.maximum(length, 1e-300), 1) if len(length) else 0
    aside = (along[:, ::-1] * [1, -1]) * (spacing * (rank - (count[pair] - 1) / 2))[:, None]
    corners = [0 * along, 0.25 * along + aside, 0.75 * along + aside, along]
    return points[low, None] + np.stack(corners, axis=1)


def _draw_buses(
    axes: Axes, case: Case, points: Array, values: Array, scale: ScalarMappable, size: float
) -> list[Line2D]:
    """Markers and ids. Returns the entries of the legend."""
    live, units, known = case.buses.in_service, case.generators, ~np.isnan(values)
    generating = np.isin(np.arange(case.n_bus), units.bus[units.in_service]) & live
    fill = np.where(live[:, None], scale.to_rgba(values), to_rgba("white"))
    sizes = np.where(known & (known.sum() < min(FEW * case.n_bus, 100)), max(size, 8), size)  # lest they get lost
    keys = []
    for name, chosen, shape in (("bus", ~generating, "o"), ("with a generator", generating, "s")):
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(known[rows], kind="stable")]
        edge = min(sizes.min() / 14, 0.9) * (1.5 if shape == "s" else 0.7)
        edges = np.where(live[rows, None], to_rgba(INK), to_rgba(NO_VALUE))
        x, y = points[rows].T
        axes.scatter(x, y, sizes[rows] ** 2, fill[rows], marker=shape, ec=edges, lw=edge, zorder=3, gid=name)
        if len(rows):
            keys.append(Line2D([], [], ls="", marker=shape, ms=7, mfc="white", mec=INK, mew=0.8, label=name))
    if case.n_bus <= LABELLED and size >= 10:
        _draw_ids(axes, case.buses.id.astype(str), points, fill[:, :3] @ [0.3, 0.59, 0.11] < 0.55, size)
    return keys


def _draw_ids(axes: Axes, ids: Array, points: Array, dark: Array, size: float) -> None:
    """Inside the markers if they fit, else above them."""
    font = min(8.5, 1.45 * size / max(*map(len, ids), 2.4))
    inside = font >= 4.5
    style: dict[str, Any] = {"ha": "center", "parse_math": False, "in_layout": False, "zorder": 4}
    for id_, (x, y), on_dark in zip(ids, points, dark, strict=True):
        if inside:
            axes.text(x, y, id_, va="center_baseline", size=font, color="white" if on_dark else INK, **style)
        else:
            above = (0, size / 2 + 2)
            axes.annotate(id_, (x, y), above, textcoords="offset points", size=min(size / 2, 8), color=INK, **style)


def _draw_names(axes: Axes, case: Case, points: Array, size: float, per_unit: Array) -> None:
    """Below the markers, buses with a generator first. One that would cover another name or a bus is left out."""
    buses, centres = case.buses, points * per_unit
    named = np.flatnonzero((buses.name != "") & (buses.name != buses.id.astype(str)) & ~buses.is_inner)
    font = 8.0 if case.n_bus <= 40 else 6.5
    taken = np.hstack([centres, np.full(centres.shape, size / 3)])  # boxes: the middle, half the width and height
    style: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False, "in_layout": False, "zorder": 4}
    style |= {"size": font, "color": INK, "path_effects": [withStroke(linewidth=1.6, foreground="white")]}
    for row in named[np.argsort(~np.isin(named, case.generators.bus), kind="stable")]:
        name, below = " ".join(buses.name[row].split())[:LONGEST_NAME], (0, -(size + font) / 2 - 1)
        box = np.r_[centres[row] + below, 0.33 * font * len(name), 0.6 * font]
        if not (np.abs(taken[:, :2] - box[:2]) < taken[:, 2:] + box[2:]).all(axis=1).any():
            taken = np.vstack([taken, box])
            axes.annotate(name, points[row], below, textcoords="offset points", **style)


def _draw_bars(axes: Axes, bars: list[tuple[ScalarMappable, Array, str]]) -> None:
    """A pointed end tells that values lie beyond it, and the label gives the farthest."""
    for k, (scale, values, label) in enumerate(bars):
        low, high = scale.get_clim()
        least, most = np.nanmin(values), np.nanmax(values)
        below, above = least < low - 0.005 * (high - low), most > high + 0.005 * (high - low)
        beyond = [
            f"{word} {figure(value)}" for word, value, out in (("min", least, below), ("max", most, above)) if out
        ]
        place = axes.inset_axes((1.01, 0.3 if len(bars) == 1 else 0.55 - 0.52 * k, 0.02, 0.42))
        extend = ("neither", "min", "max", "both")[below + 2 * above]
        ticks: dict[str, Any] = {"ticks": MaxNLocator(5), "format": ScalarFormatter(useOffset=False)}
        bar = axes.figure.colorbar(scale, cax=place, extend=extend, **ticks)
        bar.set_label("\n".join([label, ", ".join(beyond)]).strip(), color=INK, size=8.5, parse_math=False)
        place.spines["outline"].set_visible(False)
        place.tick_params(color=GREY, labelcolor=INK, labelsize=8)
