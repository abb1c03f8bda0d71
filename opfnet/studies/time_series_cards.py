"""The headline of a time series."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from opfnet.grid.checker import FEASIBLE
from opfnet.report.changes import Compared
from opfnet.report.document import Card, figure, money
from opfnet.report.headings import RATES
from opfnet.results.names import element_name
from opfnet.studies.shortfalls import SHORTFALLS

if TYPE_CHECKING:
    from opfnet.studies.time_series import TimeSeries

COMPARED = Compared(
    {
        "totals": ("cost", "price", "congested_hours", "curtailed_mwh", "unserved_mwh", "losses_mwh"),
        "branches": ("congested_hours", "loading_max"),
        "generators": ("energy_mwh", "curtailed_mwh"),
        "buses": ("price_mean", "unserved_mwh"),
        "storage": ("discharged_mwh", "earnings"),
        "fuels": ("energy_mwh", "cost"),
        "areas": ("generation_mwh", "price"),
        "periods": ("cost", "unserved"),
    },
    {"periods": RATES, "totals": {"price": "Mean {word}, {price}"}},
)


def cards(study: TimeSeries) -> list[Card]:
    totals = study.totals()
    cards = [
        *_cost_cards(study, totals),
        *_storage_cards(study, totals),
        Card(_hours(totals["congested_hours"]), f"with a branch at its limit{_most_congested(study)}"),
    ]
    if totals["available_mwh"] > 0:
        share = totals["curtailed_mwh"] / totals["available_mwh"]
        cards.append(Card(f"{figure(totals['curtailed_mwh'])} MWh", f"curtailed: {share:.1%} of renewable energy"))
    if totals.get("penalty", 0) > 0:
        cards.append(Card(money(totals["penalty"]), "of the cost is for passing soft limits"))
    cards += (study.commitment.cards() if study.commitment else []) + _verdict_cards(study, totals)
    if totals["ramp_breaks"]:
        most = figure(totals["ramp_excess_max"])
        cards.append(Card(f"{totals['ramp_breaks']:,}", f"times a unit breaks its ramp limit, by up to {most} MW"))
    return cards + study.assumed.cards()


def _most_congested(study: TimeSeries) -> str:
    hours = study.branches["congested_hours"]
    return f", most of all {element_name(study.case, 'branch', hours.idxmax())}" if hours.any() else ""


def _cost_cards(study: TimeSeries, totals: dict[str, Any]) -> list[Card]:
    load, in_money = f"for {figure(totals['load_mwh'])} MWh of load", study.case.objective != "losses"
    amount = money if in_money else lambda value: f"{figure(value)} MWh"
    if in_money:
        first, second = "cost", Card(f"{figure(totals['price'])} $/MWh", "mean price, weighted by load")
    else:
        first = "generated" + (" by units that are not renewable" if len(study.renewable_rows) else "")
        second = Card(amount(totals["losses_mwh"]), "lost in the branches")
    cards = [Card(amount(totals["cost"]), f"{first}, {load}"), second]
    if "exact_cost" in totals:
        cards.insert(1, Card(amount(totals["exact_cost"]), f"by the exact method, in place of {study.method}"))
        if replaced := study.hours[study.periods["status"] == "optimal"].sum():
            cards.append(Card(_hours(replaced), f"are the exact method's, as {study.method} has no usable answer"))
        if totals["violation"] > FEASIBLE:
            cards.append(Card(f"{figure(totals['violation'])} p.u.", f"the worst AC violation of {study.method}"))
    return cards


def _verdict_cards(study: TimeSeries, totals: dict[str, Any]) -> list[Card]:
    infeasible, cards = study.periods[study.periods["status"] == "infeasible"], []
    if len(infeasible):
        causes = infeasible.groupby("cause")["hours"].sum().sort_values(ascending=False)
        named = ", ".join(f"{_hours(hours)} by {cause}" for cause, hours in causes.items())
        cards.append(Card(_hours(totals["infeasible_hours"]), f"infeasible: {named}"))
        for name, (unit, what) in SHORTFALLS.items():
            amount = totals[f"{name}_{unit.lower()}h"]
            if amount > 0 or (np.isnan(amount) and name == "unserved"):
                value = "unknown" if np.isnan(amount) else f"{figure(amount)} {unit}h"
                cards.append(Card(value, f"{what}, in {_hours(infeasible['hours'][infeasible[name] != 0].sum())}"))
    if totals["failed_hours"]:
        cards.append(Card(_hours(totals["failed_hours"]), "without a verdict, and left out of every sum"))
    return cards or [Card("0 MWh", "unserved, in 0 infeasible hours")]


def _storage_cards(study: TimeSeries, totals: dict[str, Any]) -> list[Card]:
    if not totals.get("discharged_mwh", 0) + totals.get("charged_mwh", 0) > 0:
        return []
    cards, in_money = [], study.case.objective != "losses"
    if "storage_saving" in totals:
        saved, served = totals["storage_saving"], totals["served_by_storage_mwh"]
        share = f", {saved / (totals['cost'] + saved):.2%} of the cost without it" if totals["cost"] + saved > 0 else ""
        cards.append(
            Card(money(saved), f"saved by storage{share}")
            if in_money
            else Card(f"{figure(saved)} MWh", "saved by storage")
        )
        if served > 0:
            cards.append(Card(f"{figure(served)} MWh", "of load that only storage can serve"))
    given = f"for {figure(totals['discharged_mwh'])} MWh that it gives"
    return [*cards, Card(money(totals["storage_earnings"]), f"earned by storage, {given}")] if in_money else cards


def _hours(hours: float) -> str:
    return "– h" if np.isnan(hours) else f"{hours:,g} h"
