"""The limits that every study keeps to, also where the case sets none."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios, nominal
from opfnet.grid.validation import refuse
from opfnet.methods.steps import has_steps
from opfnet.report.document import Card
from opfnet.support.errors import InputError, require_number

SUPPLY_BAND = 0.9, 1.1  #: p.u.; what EN 50160 allows a supply voltage
NO_BAND = 0.0, 2.0  #: p.u.; how pandapower says that a bus has no limit


class Assumed(NamedTuple):
    """How many elements a study holds to limits that the case does not set."""

    buses: int
    branches: int
    band: tuple[float, float] = SUPPLY_BAND  #: of those buses, with the side that the user has given

    def cards(self) -> list[Card]:
        band = f"{self.band[0]:g} to {self.band[1]:g} p.u."
        labels = f"buses without voltage limits keep to {band}", "branches without a limit keep to their nameplates"
        return [Card(f"{count:,}", label) for count, label in zip(self[:2], labels, strict=True) if count]


def with_limits(case: Case, vm_min: float | None = None, vm_max: float | None = None) -> tuple[Case, Assumed]:
    """The case with nameplates for the ratings that it lacks, and SUPPLY_BAND for the voltage limits that it lacks.

    vm_min, vm_max: p.u., in place of the case's limits at each bus whose voltage is not fixed.
    """
    buses, branches, network = case.buses, case.branches, network_of(case)
    low, high = network.vm_min[network.node], network.vm_max[network.node]
    free = buses.in_service & ~buses.is_inner & (low < high)
    band, unlimited = {}, np.zeros(case.n_bus, bool)
    sides = ("vm_min", vm_min, low <= NO_BAND[0]), ("vm_max", vm_max, high >= NO_BAND[1])
    for (name, given, lacking), safe in zip(sides, SUPPLY_BAND, strict=True):
        if given is None:
            band[name] = np.where(free & lacking, safe, getattr(buses, name))
            unlimited |= free & lacking
        else:
            band[name] = np.where(free, require_number(name, given, 0, 2), getattr(buses, name))
    expected = f"both voltage limits, as the one given lies outside the {SUPPLY_BAND} p.u. that a study assumes"
    refuse(buses, unlimited & (band["vm_min"] > band["vm_max"]), expected)

    plates = np.stack([branches.nameplate_from, branches.nameplate_to])
    unrated = np.isinf(network.rating).all(axis=0) & np.isfinite(plates)
    kept = SUPPLY_BAND[0] if vm_min is None else vm_min, SUPPLY_BAND[1] if vm_max is None else vm_max
    assumed = Assumed(int(unlimited.sum()), int(unrated.any(axis=0).sum()), kept)
    if not (assumed.buses or assumed.branches) and vm_min is None and vm_max is None:
        return case, assumed  # the same object, which keeps its solvers
    rating_from, rating_to = np.where(unrated, plates, [branches.rating_from, branches.rating_to])
    rated = branches.replace(rating_from=rating_from, rating_to=rating_to)
    return case.replace(buses=buses.replace(**band), branches=rated), assumed


def within(limited: Case, case: Case, scenarios: Scenarios) -> Scenarios:
    """Aligned scenarios for `limited`: where they only repeat a limit of `case`, the study's own holds."""
    limits: dict[str, Any] = {
        name: np.where(values == nominal(case, name), nominal(limited, name), values)
        for name, values in scenarios.given().items()
        if name in ("rating", "vm_min", "vm_max") and limited is not case
    }
    return replace(scenarios, **limits) if limits else scenarios


def with_hard_limits(case: Case) -> Case:
    """For a question that has no cost to weigh a penalty against."""
    if np.isinf(np.r_[case.branches.overload_penalty, case.buses.voltage_penalty]).all():
        return case
    buses, branches = case.buses.replace(voltage_penalty=np.inf), case.branches.replace(overload_penalty=np.inf)
    return case.replace(buses=buses, branches=branches)


def require_no_steps(case: Case, study: str) -> None:
    if has_steps(case):
        raise InputError(
            f"controls: {study} cannot set {' or '.join(case.controls)} in whole steps, as the case of a solve with "
            "controls= asks. Give it the case itself, with the settings that you want to hold"
        )
