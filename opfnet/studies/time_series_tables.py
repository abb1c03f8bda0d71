"""The results of a time series by storage unit, by area and by fuel."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.network import sum_columns
from opfnet.grid.scenarios import Scenarios, reactive_demand
from opfnet.grid.tables import Array
from opfnet.studies.labels import labelled
from opfnet.studies.linking import Linking, energy_start, profile
from opfnet.studies.tally import Tally, ratio

if TYPE_CHECKING:
    from opfnet.studies.time_series import TimeSeries

OTHER = "other"  #: the fuel of a unit that names none


class Stored(NamedTuple):
    """(n, n_storage) in MW, MVAr and, at the end of each period, MWh."""

    charge: Array
    discharge: Array
    q: Array
    stored: Array


def absent_tables(case: Case) -> list[str]:
    """Those that would tell nothing about this case."""
    absent = ["storage", "stored", "charge", "discharge"] * (not len(case.storage))
    return (
        absent
        + ["areas"] * (len(np.unique(case.buses.area)) < 2)
        + ["fuels"] * (case.generators.fuel == "").all().item()
    )


def stored_in(case: Case, linking: Linking, tally: Tally) -> Stored:
    """A store that the study did not run follows its generator, if it has one."""
    table, order = case.storage, linking.order
    output = np.where(table.generator >= 0, tally.wide["pg"][:, table.generator], 0.0)
    drawn = np.where(output > 0, output / table.efficiency, output * table.efficiency)
    stored, q = np.empty(output.shape), np.zeros(output.shape)
    stored[order] = energy_start(case) - np.nancumsum(drawn[order] * linking.hours[:, None], axis=0)
    if len(linking.stores):
        for values, name in ((output, "output"), (q, "q"), (stored, "energy")):
            values[:, linking.stores] = tally.course[name]
    return Stored(np.maximum(-output, 0) + 0.0, np.maximum(output, 0) + 0.0, q, stored)


def with_storage(case: Case, scenarios: Scenarios, stored: Stored) -> Scenarios:
    """The scenarios whose demand holds what the stores without a generator draw."""
    own = case.storage.generator < 0
    if not own.any():
        return scenarios
    drawn = ((stored.charge - stored.discharge)[:, own], -stored.q[:, own])
    pd_, qd = (sum_columns(values, case.storage.bus[own], case.n_bus) for values in drawn)
    usual = reactive_demand(case, scenarios.pd) if scenarios.qd is None else scenarios.qd
    return replace(scenarios, pd=profile(case, scenarios, "pd") + pd_, qd=usual + qd)


def by_store(case: Case, stored: Stored, hours: Array, price: Array) -> pd.DataFrame:
    table, given = case.storage, hours @ stored.discharge
    columns = {
        "bus": case.buses.id[table.bus],
        "power": table.power,
        "energy": table.energy,
        "charged_mwh": hours @ stored.charge,
        "discharged_mwh": given,
        "cycles": ratio(given / table.efficiency, table.energy - table.energy_min),
        "earnings": hours @ np.nan_to_num((stored.discharge - stored.charge) * price[:, table.bus]),
    }
    return labelled(table, columns)


def by_area(study: TimeSeries, tally: Tally) -> pd.DataFrame:
    """What an area generates beyond its load goes into other areas, and into the losses of branches and shunts."""
    buses, units, stores = study.case.buses, study.case.generators, study.case.storage
    areas, first, area = np.unique(buses.area, return_index=True, return_inverse=True)

    def total(values: Array | pd.Series, bus: Array | slice = slice(None)) -> Array:
        return np.bincount(area[bus], np.asarray(values, float), len(areas))

    generating = ~np.isin(np.arange(len(units)), stores.generator)
    columns = {"name": buses.area_name[first]} if (buses.area_name != "").any() else {}
    columns |= {
        "load_mwh": total(tally.sum("demand")),
        "generation_mwh": total(tally.sum("pg") * generating, units.bus),
        "storage_mwh": total(study.storage["discharged_mwh"] - study.storage["charged_mwh"], stores.bus),
        "curtailed_mwh": total(study.generators["curtailed_mwh"].fillna(0), units.bus),
        "unserved_mwh": total(tally.sum("unserved")),
        "cost": total(study.generators["cost"], units.bus),
        "price": ratio(total(tally.sum("payment")), total(tally.sum("paying"))),
    }
    return pd.DataFrame(columns, pd.Index(areas, name="area"))


def fuels_of(case: Case) -> Array:
    """(n_gen,) that of a unit which stands for a store is "storage"."""
    fuels = np.where(case.generators.fuel == "", OTHER, case.generators.fuel).astype(object)
    fuels[case.storage.generator[case.storage.generator >= 0]] = "storage"
    return fuels


def by_fuel(study: TimeSeries) -> pd.DataFrame:
    """The largest producer first."""
    units, results = study.case.generators, study.generators
    fuels, fuel = np.unique(fuels_of(study.case), return_inverse=True)
    energy, is_on = results["energy_mwh"].to_numpy(), profile(study.case, study.scenarios, "generator_on").any(axis=0)
    each = {
        "capacity": np.where(is_on, units.pg_max, 0),
        "energy_mwh": energy,
        "curtailed_mwh": results["curtailed_mwh"].fillna(0),
        "cost": results["cost"],
        "revenue": results["revenue"],
        **({"emissions_t": np.maximum(energy, 0) * units.emission_rate} if units.emission_rate.any() else {}),
    }
    sums = {name: np.bincount(fuel, values, len(fuels)) for name, values in each.items()}
    return pd.DataFrame(sums, pd.Index(fuels, name="fuel")).sort_values("energy_mwh", ascending=False)
