"""What people call the elements of a case. One without a name goes by its buses."""

from __future__ import annotations

import re

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Table

TYPED = re.compile(r"[a-z]\w+ \d+")  #: an id such as "line 65" or "trafo 3" says what it is


def names_of(case: Case, table: Table) -> Array:
    """Each row's own name, or else "Abel – Adams" for a link and "at Abel" for a unit, with ids for nameless buses."""
    buses, columns = case.buses, table.columns()
    ids, is_named = buses.id.astype(str).astype(object), has_name(buses)
    if "bus_from" in columns:
        places = np.where(is_named, buses.name, ids)
        derived = places[columns["bus_from"]] + " – " + places[columns["bus_to"]]
    elif "bus" in columns and columns["bus"].ndim == 1:
        derived = "at " + np.where(is_named, buses.name, "bus " + ids)[columns["bus"]]
    else:
        derived = np.full(len(table), "", object)
    return np.where(has_name(table), table.name, derived)


def has_name(table: Table) -> Array:
    return (table.name != "") & (np.char.lower(table.name) != np.char.lower(table.id.astype(str)))


def called(case: Case, noun: str) -> dict[str, str]:
    """By the text of its id, how a sentence names each element of a kind: as in "85 (Abel – Adams)"."""
    return case.built(_called, noun)


def _called(case: Case, noun: str) -> dict[str, str]:
    table = next((table for table in case.tables().values() if table.noun == noun), None)
    pairs = () if table is None else zip(table.id.astype(str).tolist(), names_of(case, table), strict=True)
    return {id_: f"{id_} ({name})" if name else id_ for id_, name in pairs}


def element_name(case: Case, noun: str, id_: object) -> str:
    """As in "branch 85 (Abel – Adams)". What is of no kind of element, such as several outages, goes by its id."""
    if not any(table.noun == noun for table in case.tables().values()):
        return "" if id_ is None else str(id_)
    name = called(case, noun).get(str(id_), str(id_))
    return name if TYPED.fullmatch(str(id_)) else f"{noun} {name}"
