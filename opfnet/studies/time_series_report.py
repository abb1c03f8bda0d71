"""The plots of a time series, and the body of its report."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from opfnet.grid.tables import Array
from opfnet.report.document import Section
from opfnet.report.figures import BLUE, GREY, INK, ORANGE, bars, canvas
from opfnet.report.network import colour_range, draw_network
from opfnet.report.presenting import row_labels
from opfnet.report.voltages import CAUSES, voltage_section
from opfnet.results.frames import NEAR
from opfnet.studies.labels import units_of
from opfnet.studies.shortfalls import SHORTFALLS, occurring
from opfnet.studies.time_series_tables import absent_tables, fuels_of

if TYPE_CHECKING:
    from opfnet.studies.time_series import TimeSeries

MOST_STEPS = 400  #: a longer series is drawn as the means and ranges of groups of periods
GREEN, RED = "#2c8c6b", "#b3261e"
#: By a word in the fuel's name.
FUELS = {
    "nuclear": "#8e6bb8", "coal": "#5b5550", "lignite": "#8a6d4b", "oil": "#a8433a", "gas": "#e39b5b", "ng": "#e39b5b",
    "hydro": "#4a8fd0", "wind": "#7cc4b0", "solar": "#f2cf4a", "storage": "#d1569b", "other": "#b9c2cc",
}  # fmt: skip
SPARE = "#6b8e23", "#3d5a80", "#c9a0dc", "#b08968", "#00a6a6", "#ef8a8a"
CAPTIONS = {
    "power": "Load and renewable power",
    "fuels": "Dispatch by fuel",
    "storage": "All units together",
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
    if (case.generators.fuel != "").any():
        pictures["fuels"] = _stack(study)
    if len(case.storage):
        pictures["storage"] = _storage(study)
    if periods["price"].notna().any():
        pictures |= {"prices": _prices(periods, unit.price), "duration": _duration(periods, unit.price)}
    if len(hours := branches["congested_hours"][branches["congested_hours"] > 0].nlargest(10)):
        pictures["congestion"] = bars(hours.set_axis(row_labels(case, hours)), "hours")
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
    return [
        Section("Over time", grouping if len(periods) > MOST_STEPS else "", figures=shown("fuels", "power", "prices")),
        *_storage_sections(study, shown("storage") if study.discharge.to_numpy().any() else {}),
        *_totals_sections(study),
        Section(f"{words['Price']} and congestion", figures=shown("duration", "congestion", "network")),
        Section(
            "Congested branches",
            "The rating's value is what one more MVA would have saved in all.",
            congested,
            rows=10,
        ),
        Section("Curtailment", table=renewable[[*who, "available_mwh", "energy_mwh", "curtailed_mwh"]], rows=10),
        Section(
            "Periods that cannot be served",
            "The worst first.",
            unsolved[["load", *occurring(unsolved), "cause", "reason"]],
            shown("unserved", "surplus"),
            rows=10,
        ),
        *_voltage_sections(study),
        Section(
            "Ramps that are broken",
            "Their limits in the input, or a period that cannot be served, make these units move faster than they can."
            if study.links
            else "These units move faster than they can, as each period is dispatched on its own or as their limits "
            "force them to. A dispatch that keeps to their ramps may cost more, or not serve all load.",
            ramping[[*who, "ramp_breaks", "ramp_excess_max"]],
            rows=10,
        ),
        Section(
            "Generators",
            "The largest producers." + (" Revenue is at the price of the unit's bus." if in_money else ""),
            units.sort_values("energy_mwh", ascending=False)[
                [*who, "energy_mwh", "capacity_factor", *(["cost", "revenue"] if in_money else [])]
            ],
            rows=10,
        ),
    ]


def _voltage_sections(study: TimeSeries) -> Iterator[Section]:
    """Where a voltage limits what can be served, or sinks to its limit."""
    low, high, buses = study.buses["vm_min"].to_numpy(), study.buses["vm_max"].to_numpy(), study.case.buses
    if study.periods["cause"].isin(CAUSES).any() or ((low < buses.vm_min + NEAR) & (buses.vm_min < buses.vm_max)).any():
        yield voltage_section(study.case, low, high, "in any period")


def _storage_sections(study: TimeSeries, pictures: dict[str, Figure]) -> Iterator[Section]:
    if len(study.case.storage):
        text = (
            "A unit earns what it gives less what it takes, at the prices of its bus. The saving is the cost "
            "without all storage less that with it, and puts no price on unserved load. A cycle is a unit's whole "
            "range of energy, once."
        )
        yield Section("Storage", text, study.storage.sort_values("earnings", ascending=False), pictures, rows=10)


def _totals_sections(study: TimeSeries) -> Iterator[Section]:
    for name, title in (("fuels", "By fuel"), ("areas", "By area")):
        if name not in absent_tables(study.case):
            table = getattr(study, name)
            yield Section(title, table=table.loc[:, (table != 0).any()])


def _stack(study: TimeSeries) -> Figure:
    """The steadiest fuel at the bottom. What units and stores draw is below the axis."""
    figure, axes = canvas(9.6, 3.4)
    periods, fuels = study.periods, fuels_of(study.case)
    output = study.dispatch.loc[:, fuels != "storage"].T.groupby(fuels[fuels != "storage"]).sum().T
    output = output.loc[:, output.abs().max() > 1e-4 * periods["load"].abs().max()]
    output = output[(output.std() / output.abs().mean()).sort_values().index]
    if len(study.case.storage):
        output["storage"] = periods["discharge"] - periods["charge"]
    (times, load), spare = _grouped(axes, periods["load"]), cycle(SPARE)
    colours = [
        next((c for word, c in FUELS.items() if word in str(fuel).lower()), None) or next(spare) for fuel in output
    ]
    if len(output.columns):
        above, below = (
            _grouped(axes, part)[1].mean().to_numpy().T for part in (output.clip(lower=0), output.clip(upper=0))
        )
        axes.stackplot(
            times, above, colors=colours, labels=[str(fuel)[:24].replace("$", r"\$") for fuel in output], lw=0
        )
        axes.stackplot(times, below, colors=colours, lw=0)
    axes.plot(times, load.mean(), color=INK, lw=1.1, label="load")
    axes.set(ylabel="MW")
    _legend(axes, 10 if len(output.columns) < 10 else 6)
    return figure


def _storage(study: TimeSeries) -> Figure:
    """All units together."""
    figure, axes = canvas(9.6, 2.6)
    periods = study.periods
    for values, label, colour in (
        (periods["discharge"], "discharge, MW", GREEN),
        (-periods["charge"], "charge, MW", ORANGE),
    ):
        times, groups = _grouped(axes, values)
        axes.fill_between(times, groups.mean(), color=colour, label=label, lw=0, step="mid", alpha=0.8)
    _band(axes, periods["stored"], "stored, MWh", BLUE)
    axes.set(ylabel="MW and MWh")
    _legend(axes)
    return figure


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
    _price_axis(axes, periods, unit)
    _legend(axes)
    return figure


def _duration(periods: pd.DataFrame, unit: str) -> Figure:
    figure, axes = canvas(4.8, 3.0)
    for column, label, colour in _PRICES:
        ordered = periods[[column, "hours"]].dropna().sort_values(column, ascending=False)
        prices = ordered[column].to_numpy()
        axes.step(np.r_[0, ordered["hours"].cumsum()], np.r_[prices[:1], prices], color=colour, label=label, lw=1.2)
    axes.set(xlabel="hours at this or above", xlim=(0, None))
    _price_axis(axes, periods, unit)
    _legend(axes)
    return figure


_PRICES = (
    ("price_max", "highest bus", ORANGE),
    ("price", "weighted by load", BLUE),
    ("price_min", "lowest bus", GREY),
)


def _price_axis(axes: Axes, periods: pd.DataFrame, unit: str) -> None:
    """Near the edge of feasibility prices grow without bound, and would flatten all the rest."""
    prices = periods[["price_min", "price", "price_max"]].to_numpy().ravel()
    low, high = colour_range(prices)
    low, high, least, most = low - 0.08 * (high - low), high + 0.08 * (high - low), np.nanmin(prices), np.nanmax(prices)
    beyond = f"\nin all, {least:,.4g} to {most:,.4g}" if least < low or most > high else ""
    axes.set(ylabel=unit + beyond, ylim=(low, high))


def _band(axes: Axes, values: pd.Series, label: str, colour: str) -> None:
    times, groups = _grouped(axes, values)
    axes.fill_between(times, groups.min(), groups.max(), color=colour, alpha=0.18, lw=0)
    axes.plot(times, groups.mean(), color=colour, lw=1.1, label=label, marker="." if len(values) < 50 else "")


def _grouped(axes: Axes, values: pd.Series | pd.DataFrame) -> tuple[Array, Any]:
    """Where each group of periods lies on the time axis, and the groups."""
    if isinstance(values.index, pd.DatetimeIndex):
        values = values.sort_index()
        times = values.index.tz_localize(None).to_numpy()
        axes.xaxis.axis_date()
        axes.xaxis.get_offset_text().set(fontsize=8.5, color=INK)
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


def _legend(axes: Axes, columns: int = 3) -> None:
    axes.legend(
        frameon=False,
        fontsize=8.5,
        ncols=columns,
        columnspacing=1.2,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        borderaxespad=0,
    )
