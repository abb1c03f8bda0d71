"""The results of a time series by storage unit, by area and by fuel."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.results.frames import descriptions
from opfnet.studies.linking import Linking, energy_start
from opfnet.studies.tally import Tally, ratio

OTHER = "other"  #: the fuel of a unit that names none


class Stored(NamedTuple):
    """(n, n_storage) in MW, MVAr and, at the end of each period, MWh."""

    charge: Array
    discharge: Array
    q: Array
    stored: Array


class Grouped(NamedTuple):
    """A table before it is a DataFrame, which takes longer to make than many a study."""

    noun: str
    ids: Array
    columns: dict[str, Array]

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns, pd.Index(self.ids, name=self.noun))

    def flat(self, *names: str) -> dict[str, float]:
        """As in "fuel.Coal.cost"."""
        prefix = self.noun.split()[0]
        return {f"{prefix}.{id_}.{name}": self.columns[name][k] for k, id_ in enumerate(self.ids) for name in names}


def absent_tables(case: Case, is_committed: bool = False) -> list[str]:
    """Those that would tell nothing about this case."""
    present = dict.fromkeys(("storage", "stored", "charge", "discharge"), len(case.storage) > 0) | {
        "areas": len(np.unique(case.buses.area)) > 1,
        "fuels": bool((case.generators.fuel != "").any()),
        "commitment": is_committed,
    }
    return [name for name in present if not present[name]]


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


def by_store(case: Case, stored: Stored, tally: Tally) -> Grouped:
    table, hours, price = case.storage, tally.hours, tally.wide["price"]
    given = hours @ stored.discharge
    columns = {
        "bus": case.buses.id[table.bus],
        "power": table.power,
        "energy": table.energy,
        "charged_mwh": hours @ stored.charge,
        "discharged_mwh": given,
        "cycles": ratio(given / table.efficiency, table.energy - table.energy_min),
        "earnings": hours @ np.nan_to_num((stored.discharge - stored.charge) * price[:, table.bus]),
    }
    return Grouped(table.noun, table.id, descriptions(table) | columns)


def by_area(case: Case, units: dict[str, Array], stores: Grouped, tally: Tally) -> Grouped:
    """What an area generates beyond its load goes into other areas, and into the losses of branches and shunts."""
    buses, at = case.buses, case.generators.bus
    areas, first, area = np.unique(buses.area, return_index=True, return_inverse=True)

    def total(values: Array, bus: Array | slice = slice(None)) -> Array:
        return np.bincount(area[bus], values, len(areas))

    generates = ~np.isin(np.arange(case.n_gen), case.storage.generator)
    columns = {"name": buses.area_name[first]} if (buses.area_name != "").any() else {}
    columns |= {
        "load_mwh": total(tally.sum("demand")),
        "generation_mwh": total(units["energy_mwh"] * generates, at),
        "storage_mwh": total(stores.columns["discharged_mwh"] - stores.columns["charged_mwh"], case.storage.bus),
        "curtailed_mwh": total(np.nan_to_num(units["curtailed_mwh"]), at),
        "unserved_mwh": total(tally.sum("unserved")),
        "cost": total(units["cost"], at),
        "price": ratio(total(tally.sum("payment")), total(tally.sum("paying"))),
    }
    return Grouped("area", areas, columns)


def fuels_of(case: Case) -> Array:
    """(n_gen,) that of a unit which stands for a store is "storage"."""
    fuels = np.where(case.generators.fuel == "", OTHER, case.generators.fuel)
    return np.where(np.isin(np.arange(case.n_gen), case.storage.generator), "storage", fuels)


def by_fuel(case: Case, units: dict[str, Array], ever_on: Array) -> Grouped:
    """The largest producer first."""
    (fuels, fuel), table = np.unique(fuels_of(case), return_inverse=True), case.generators
    each = {
        "capacity": np.where(ever_on, table.pg_max, 0),
        "energy_mwh": units["energy_mwh"],
        "curtailed_mwh": np.nan_to_num(units["curtailed_mwh"]),
        "cost": units["cost"],
        "revenue": units["revenue"],
    }
    if table.emission_rate.any():
        each["emissions_t"] = units["energy_mwh"] * table.emission_rate
    sums = {name: np.bincount(fuel, values, len(fuels)) for name, values in each.items()}
    order = np.argsort(-sums["energy_mwh"], kind="stable")
    return Grouped("fuel", fuels[order], {name: values[order] for name, values in sums.items()})
