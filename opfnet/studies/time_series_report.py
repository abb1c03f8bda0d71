"""The plots of a time series, and the body of its report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from opfnet.grid.tables import Array
from opfnet.report.document import Section
from opfnet.report.figures import BLUE, GREY, ORANGE, bars, canvas
from opfnet.report.network import colour_range, draw_network
from opfnet.results.reasons import branch_names
from opfnet.studies.labels import units_of
from opfnet.studies.shortfalls import SHORTFALLS, occurring

if TYPE_CHECKING:
    from opfnet.studies.time_series import TimeSeries

MOST_STEPS = 400  #: a longer series is drawn as the means and ranges of groups of periods
GREEN, RED = "#2c8c6b", "#b3261e"
CAPTIONS = {
    "power": "Load and renewable power",
    "prices": "{Price} over time",
    "duration": "{Price} duration",
    "congestion": "Hours at a limit",
    "network": "Mean {price} and highest loading",
    "unserved": "Unserved load",
    "surplus": "Power that has nowhere to go",
}


def figures(study: TimeSeries) -> dict[str, Figure]:
    periods, case, branches, unit = study.periods, study.case, study.branches, units_of(study.case)
    pictures = {"power": _power(periods)}
    if periods["price"].notna().any():
        pictures |= {"prices": _prices(periods, unit.price), "duration": _duration(periods, unit.price)}
    hours = branches["congested_hours"].set_axis(branch_names(case))
    if (hours > 0).any():
        pictures["congestion"] = bars(hours[hours > 0].nlargest(10), "hours")
    for name in ("unserved", "surplus"):
        if (periods[name] > 0).any():
            pictures[name], axes = canvas(9.6, 1.8)
            times, groups = _grouped(axes, periods[name])
            axes.fill_between(times, groups.max(), color=RED, lw=0.6, step="mid")
            axes.set(ylabel="MW, at most", ylim=(0, None))
    network = draw_network(case, study.buses["price_mean"], branches["loading_max"], bus_label=unit.price_label)
    return pictures | {"network": network}


def sections(study: TimeSeries) -> list[Section]:
    pictures, periods, branches, units = figures(study), study.periods, study.branches, study.generators
    unit, in_money = units_of(study.case), study.case.objective != "losses"
    words = {"price": unit.price_word, "Price": unit.price_word.capitalize()}
    who = [name for name in ("name", "fuel", "bus") if name in units]

    def shown(*names: str) -> dict[str, Figure]:
        return {CAPTIONS[name].format(**words): pictures[name] for name in names if name in pictures}

    congested = branches[branches["congested_hours"] > 0].sort_values("congested_hours", ascending=False)
    renewable = units.iloc[study.renewable_rows].sort_values("curtailed_mwh", ascending=False)
    unsolved = periods[periods["cause"] != ""].sort_values(list(SHORTFALLS), ascending=False)
    ramping = units[units["ramp_breaks"] > 0].sort_values("ramp_excess_max", ascending=False)
    grouping = f"Lines are means over {_group_size(len(periods))} periods at a time, and bands the range within them."
    body = [
        Section("Over time", grouping if len(periods) > MOST_STEPS else "", figures=shown("power", "prices")),
        Section(f"{words['Price']} and congestion", figures=shown("duration", "congestion", "network")),
        Section(
            "Congested branches",
            f"Loading is in percent. The rating's value is the {unit.total} that one more MVA would have saved in all.",
            congested,
            rows=10,
        ),
        Section("Curtailment", table=renewable[[*who, "available_mwh", "energy_mwh", "curtailed_mwh"]], rows=10),
        Section(
            "Periods that cannot be served",
            "The worst first, in MW and MVAr.",
            unsolved[["load", *occurring(unsolved), "cause", "reason"]],
            shown("unserved", "surplus"),
            rows=10,
        ),
        Section(
            "Ramps that are broken",
            "Each period is dispatched on its own, so these units move faster than they can: how often, and by how "
            "many MW at most. A dispatch that keeps to their ramps may cost more, or not serve all load.",
            ramping[[*who, "ramp_breaks", "ramp_excess_max"]],
            rows=10,
        ),
        Section(
            "Generators",
            "The largest producers." + (" Revenue is in $, at the price of the unit's bus." if in_money else ""),
            units.sort_values("energy_mwh", ascending=False)[
                [*who, "energy_mwh", "capacity_factor", *(["revenue"] if in_money else [])]
            ],
            rows=10,
        ),
    ]
    return [section for section in body if section.table is None or len(section.table)]


def _power(periods: pd.DataFrame) -> Figure:
    figure, axes = canvas(9.6, 2.6)
    _band(axes, periods["load"], "load", BLUE)
    if periods["available"].any():
        _band(axes, periods["available"] - periods["curtailed"], "renewable output", GREEN)
        _band(axes, periods["curtailed"], "curtailed", ORANGE)
    axes.set(ylabel="MW", ylim=(0, None))
    _legend(axes)
    return figure


def _prices(periods: pd.DataFrame, unit: str) -> Figure:
    figure, axes = canvas(9.6, 2.6)
    for column, label, colour in _PRICES:
        _band(axes, periods[column], label, colour)
    axes.set(ylabel=unit, ylim=_price_range(periods))
    _legend(axes)
    return figure


def _duration(periods: pd.DataFrame, unit: str) -> Figure:
    figure, axes = canvas(4.8, 3.0)
    for column, label, colour in _PRICES:
        ordered = periods[[column, "hours"]].dropna().sort_values(column, ascending=False)
        prices = ordered[column].to_numpy()
        axes.step(np.r_[0, ordered["hours"].cumsum()], np.r_[prices[:1], prices], color=colour, label=label, lw=1.2)
    axes.set(xlabel="hours at this or above", ylabel=unit, xlim=(0, None), ylim=_price_range(periods))
    _legend(axes)
    return figure


_PRICES = (
    ("price_max", "highest bus", ORANGE),
    ("price", "weighted by load", BLUE),
    ("price_min", "lowest bus", GREY),
)


def _price_range(periods: pd.DataFrame) -> tuple[float, float]:
    """Near the edge of feasibility prices grow without bound, and would flatten all the rest."""
    low, high = colour_range(periods[["price_min", "price", "price_max"]].to_numpy().ravel())
    return low - 0.08 * (high - low), high + 0.08 * (high - low)


def _band(axes: Axes, values: pd.Series, label: str, colour: str) -> None:
    times, groups = _grouped(axes, values)
    axes.fill_between(times, groups.min(), groups.max(), color=colour, alpha=0.18, lw=0)
    axes.plot(times, groups.mean(), color=colour, lw=1.1, label=label, marker="." if len(values) < 50 else "")


def _grouped(axes: Axes, values: pd.Series) -> tuple[Array, Any]:
    """Where each group of periods lies on the time axis, and the groups."""
    if isinstance(values.index, pd.DatetimeIndex):
        values = values.sort_index()
        times = values.index.tz_localize(None).to_numpy()
        axes.xaxis.axis_date()
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    else:
        counts = values.index.dtype.kind in "iuf" and values.index.is_monotonic_increasing
        times = values.index.to_numpy() if counts else np.arange(len(values))
        axes.set_xlabel("period")
    axes.margins(x=0.005)
    size = _group_size(len(values))
    return times[::size], values.groupby(np.arange(len(values)) // size)


def _group_size(n: int) -> int:
    """Whole days of hours where that fits, or the daily cycle would show as a beat."""
    size = -(-n // MOST_STEPS)
    return size if size <= 6 else -(-size // 24) * 24


def _legend(axes: Axes) -> None:
    axes.legend(frameon=False, fontsize=8.5, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
