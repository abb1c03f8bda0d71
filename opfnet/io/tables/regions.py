"""Demand by area or zone, which its buses share as they share the case's own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.scenarios import QUANTITIES
from opfnet.grid.tables import Array, Buses
from opfnet.io.tables.headings import REGIONS, key_table, parse, region_key, row_of
from opfnet.io.tables.times import role_of
from opfnet.io.tables.words import as_words
from opfnet.support.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class Areas(Buses):
    noun = "area"


@dataclass(frozen=True, eq=False, kw_only=True)
class Zones(Buses):
    noun = "zone"


class Regions(NamedTuple):
    case: Case
    table: Buses  #: a row for each area or zone, with its demand
    of_bus: Array  #: (n_bus,) its row there; -1 for a bus that has none or is out of service

    @property
    def view(self) -> Case:
        """The case with these in place of its buses. It serves to read headings, and cannot be solved."""
        view = copy(self.case)
        vars(view).update(buses=self.table, _built={})
        return view

    def spread(self, quantity: str, rows: Sequence[int], values: Array) -> tuple[Array, Array]:
        """The rows of the buses, and their values, from (n, rows) values. A voltage limit holds at each bus."""
        column = np.full(len(self.table) + 1, -1)
        column[rows] = np.arange(len(rows))
        buses = np.flatnonzero(column[self.of_bus] >= 0)
        if quantity not in ("pd", "qd"):
            return buses, values[:, column[self.of_bus[buses]]]
        own, total = getattr(self.case.buses, quantity), getattr(self.table, quantity)
        for row in np.array(rows)[(total[rows] == 0) & values.any(axis=0)]:
            raise InputError(
                f"{self.table.noun} {self.table.id[row]}: expected some {quantity} in the case, "
                "by which its buses would share that of the table; give it by bus"
            )
        share = own[buses] / np.where(total == 0, 1, total)[self.of_bus[buses]]
        return buses, values[:, column[self.of_bus[buses]]] * share


def regions_in(case: Case, header: Sequence[str], caption: str = "") -> Regions | None:
    """The areas or zones that the headings speak of, or None if they speak of buses. `caption` is the table's name.

    A bare id or name is that of a bus wherever there is such a bus. Bare ids of areas must list them all.
    """
    headings = [text for text in header if text and not role_of(text)]
    if any(map(key_table, headings)):
        return None
    parsed = [parse(text) for text in headings if not region_key(text)]
    elements = [each.element for each in parsed if QUANTITIES.get(each.quantity or "", "buses") == "buses"]
    for kind, words in REGIONS.items():
        if not any(elements) and kind in map(region_key, headings):
            return _regions(case, kind)
        called = [text for text in elements if re.match(rf"({words}) ", as_words(text))]
        if called and all(case.buses.find(text) is None for text in called):
            return _regions(case, kind)
    for kind, words in REGIONS.items():
        if len(elements) > 2 * len(np.unique(getattr(case.buses, kind))):
            continue
        regions = _regions(case, kind)
        rows = {row_of(regions.table, text) for text in elements if text}
        is_named = not any(text.isdecimal() for text in elements)
        if not rows or None in rows or not (is_named or len(rows) >= max(int(np.count_nonzero(regions.table.pd)), 2)):
            continue
        buses = [text for text in elements if text and row_of(case.buses, text) is not None]
        if not buses:
            return regions
        if re.search(rf"\b(({words})s?|regional|zonal)\b", as_words(caption)):
            raise InputError(
                f"expected headings such as '{kind} {buses[0]}' or 'bus {buses[0]}', as {buses[0]} may be either"
            )
    return None


def _regions(case: Case, kind: str) -> Regions:
    buses, labels = case.buses, getattr(case.buses, kind)
    has_one = buses.in_service & ~np.isin(labels.astype(str), ("0", ""))
    ids, first, rows = np.unique(labels[has_one], return_index=True, return_inverse=True)
    of_bus = np.full(case.n_bus, -1)
    of_bus[has_one] = rows
    pd, qd = (np.bincount(rows, demand[has_one], len(ids)) for demand in (buses.pd, buses.qd))
    names = getattr(buses, f"{kind}_name")[has_one][first]
    table = (Areas if kind == "area" else Zones)(id=ids, name=names, pd=pd, qd=qd, vm_min=0.0, vm_max=0.0)  # type: ignore[arg-type]
    return Regions(case, table, of_bus)
