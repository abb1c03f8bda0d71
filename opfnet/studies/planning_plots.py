"""The pictures of the reactive dispatch and of the hosting capacity."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from opfnet.grid.case import Case
from opfnet.report.figures import BLUE, GREY, INK, ORANGE, canvas
from opfnet.results.solution import Solution

SIZE = 4.8, 3.0
LABELS = 12  #: on an axis of buses, at most


def steps(shunts: pd.DataFrame) -> Figure:
    """Each method's steps within the range of each shunt."""
    figure, axes = canvas(*SIZE)
    at = np.arange(len(shunts))
    axes.bar(at, shunts["steps"], 0.8, color="#e3e7ec", label="available")
    colours = {"search": ORANGE, "qcac": BLUE, "soc": "#7b52ab", "rounded": GREY}
    names = [name for name in colours if name in shunts]
    for k, name in enumerate(names):
        width, heights = 0.72 / len(names), shunts[name].to_numpy(float, na_value=np.nan)
        axes.bar(at - 0.36 + (k + 0.5) * width, heights, 0.92 * width, color=colours[name], label=name)
    axes.hlines(shunts["continuous"], at - 0.4, at + 0.4, color=INK, label="continuous")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return _by_bus(figure, axes, shunts.index.tolist(), "steps on")


def voltages(case: Case, states: Mapping[str, Solution]) -> Figure:
    """The voltage of each bus in each state, the last of which stands out."""
    figure, axes = canvas(*SIZE)
    at, size = np.arange(case.n_bus), 7 if case.n_bus < 100 else 3
    axes.fill_between(at, case.buses.vm_min, case.buses.vm_max, step="mid", color="#eef1f5", label="allowed")
    for (name, solution), colour in zip(states.items(), (GREY, ORANGE)[-len(states) :], strict=True):
        axes.plot(at, solution.vm, ".", color=colour, ms=size, mew=0, label=name)
    shown = np.concatenate([solution.vm for solution in states.values()])
    if np.isfinite(shown).any():  # a case may have 0 to 2 p.u. for no limits
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, np.nanmin(shown) - 0.1), min(high, np.nanmax(shown) + 0.1))
    return _by_bus(figure, axes, case.buses.id.tolist(), "voltage, p.u.")


def rounds(history: Sequence[float], exact: float) -> Figure:
    """QCAC's capacity after each round."""
    figure, axes = canvas(*SIZE)
    axes.plot(np.arange(len(history)) + 1, history, "o-", color=ORANGE, ms=4, label="qcac")
    axes.axhline(exact, color=INK, lw=1, label="exact")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set(xlabel="round", ylabel="PV, MW")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def ranking(capacity: pd.Series, kinds: pd.Series) -> Figure:
    """What each bus takes alone, from the least to the most, in the colour of the kind of limit that binds."""
    figure, axes = canvas(9.6, 2.6)
    order = np.argsort(capacity.to_numpy(), kind="stable")
    sizes, edges = capacity.replace(np.inf, np.nan).to_numpy()[order], np.arange(len(order) + 1) + 0.5
    for kind, colour in zip(kinds.value_counts().index, cycle((BLUE, ORANGE, GREY, INK, "#7b52ab", "#2e8b57"))):
        shown = np.where(kinds.to_numpy()[order] == kind, sizes, np.nan)
        axes.stairs(shown, edges, fill=True, color=colour, lw=0, label=f"limited by {kind}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="buses, the weakest first", ylabel="capacity, MW", xlim=edges[[0, -1]])
    figure.legend(loc="outside upper center", ncols=6, frameon=False, fontsize=8)
    return figure


def _by_bus(figure: Figure, axes: Axes, ids: list[object], label: str) -> Figure:
    every = -(-len(ids) // LABELS)
    axes.set_xticks(range(0, len(ids), every), list(map(str, ids[::every])), parse_math=False)
    axes.set(xlabel="bus", ylabel=label)
    figure.legend(loc="outside upper center", ncols=6, frameon=False, columnspacing=0.8, handlelength=1, fontsize=8)
    return figure
