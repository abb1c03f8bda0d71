"""The pictures of a report. Each is a matplotlib Figure that pyplot knows nothing of."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from pandas import Series

from opfnet.grid.tables import Array

INK, BLUE, ORANGE, GREY = "#1d2733", "#1f66b3", "#c8600f", "#8793a1"
MAX_POINTS = 20_000  #: more only slow the drawing down
DPI = 170
LONGEST_LABEL = 42  #: characters


class Picture(Figure):
    """A Figure that Jupyter shows without pyplot."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return _as_png(self), {"width": round(self.get_figwidth() * 110)}


def distributions(samples: Mapping[str, Array], label: str, floor: float) -> Figure:
    """A strip of points and its median for each method, on a log scale. Failures are not drawn.

    Values below `floor` are drawn on a dashed line there, which the label of the axis explains.
    """
    figure, axes = canvas(4.8, 0.8 + 0.27 * len(samples))
    random = np.random.default_rng(0)
    for row, (name, values) in enumerate(samples.items()):
        shown = np.maximum(_thinned(values[np.isfinite(values)], MAX_POINTS // 20), floor)
        colour = ORANGE if name == "qcac" else BLUE
        axes.plot(shown, row + random.uniform(-0.25, 0.25, len(shown)), ".", color=colour, alpha=0.35, ms=4, mew=0)
        axes.plot(max(np.median(values), floor), row, "|", color=INK, ms=13, mew=1.6)
    if any((values < floor).any() for values in samples.values()):
        axes.axvline(floor, color=GREY, lw=0.8, ls="--")
        label += f"; values below {floor:g} are on the dashed line".replace("e-0", "e-")
    axes.set_yticks(range(len(samples)), list(samples), parse_math=False)
    axes.set(xscale="log", xlabel=label, ylim=(len(samples) - 0.5, -0.5))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(axis="x", color="#e3e7ec")
    return figure


def scatter(ours: Array, exact: Array, unit: str) -> Figure:
    """A method's dispatch against the optimum's, a point for each unit and scenario."""
    figure, axes = canvas(2.7, 2.5)
    axes.axline((exact.mean(),) * 2, slope=1, color=GREY, lw=0.8)
    axes.plot(*(_thinned(side.ravel(), MAX_POINTS) for side in (exact, ours)), ".", color=BLUE, alpha=0.3, ms=3, mew=0)
    axes.set(xlabel=f"AC optimum, {unit}", ylabel=f"method, {unit}")
    return figure


def bars(values: Series, unit: str) -> Figure:
    """A labelled bar for each value, from the top down."""
    figure, axes = canvas(4.8, 3.0)
    axes.barh(range(len(values)), values, color=BLUE, height=0.7)
    axes.set_yticks(range(len(values)), list(map(shortened, values.index)), parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.set(xlabel=unit, ylim=(max(len(values), 6) - 0.5, -0.5))
    return figure


def shortened(label: object) -> str:
    text = " ".join(str(label).split())
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"


def loss_curves(history: Mapping[str, Sequence[float]]) -> Figure:
    figure, axes = canvas(4.8, 2.8)
    for (name, loss), colour in zip(history.items(), (BLUE, ORANGE), strict=False):
        axes.plot(np.arange(1, len(loss) + 1), loss, color=colour, label=name, marker="." if len(loss) < 30 else "")
    axes.set(yscale="log", xlabel="epoch", ylabel="loss")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())
    axes.legend(frameon=False, fontsize=9)
    return figure


def as_data_uri(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(_as_png(figure)).decode()


def _as_png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=DPI, facecolor="white", pil_kwargs={"compress_level": 3})
    return image.getvalue()


def canvas(width: float, height: float) -> tuple[Figure, Axes]:
    """An empty picture in the reports' style; its size is in inches."""
    figure = Picture((width, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(color=GREY, labelcolor=INK, labelsize=8.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=INK, fontsize=9)
    return figure, axes


def _thinned(values: Array, most: int) -> Array:
    """At most `most` of the values, the same positions for the same length."""
    return values if len(values) <= most else values[np.random.default_rng(0).choice(len(values), most, replace=False)]
