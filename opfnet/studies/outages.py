"""Which outages a study takes, and what it calls them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opfnet.grid.batch import live_buses, make_batch
from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Table
from opfnet.methods.flow.outages import Outage
from opfnet.studies.inputs import rows_of
from opfnet.support.errors import InputError, require_choice

KINDS = Outage._fields


def chosen_rows(case: Case, given: dict[str, Any]) -> dict[str, Array]:
    """The rows to take out, for each table that has any."""
    units, lines = case.generators, case.dc_lines
    live = live_buses(case, make_batch(case))
    running = {
        "branches": make_batch(case).branch_on[0],
        "generators": units.in_service & live[units.bus],
        "dc_lines": lines.in_service & live[lines.bus_from] & live[lines.bus_to],
    }
    everything = all(ids is None for ids in given.values())
    chosen: dict[str, Array] = {}
    for kind, ids in given.items():
        table: Table = getattr(case, kind)
        if everything or (isinstance(ids, str) and ids.strip().lower() == "all"):
            rows = np.flatnonzero(running[kind])
        else:
            rows = rows_of(kind, () if ids is None else ids, table)
        if len(off := rows[~running[kind][rows]]):
            raise InputError(f"{table.noun} {table.id[off[0]]}: expected one in service, but it is out already")
        chosen |= {kind: rows} if len(rows) else {}
    if not chosen:
        raise InputError("expected at least one outage, got none")
    return chosen


def chosen_outages(case: Case, singles: dict[str, Any], together: Any = None) -> dict[str, Outage]:
    """By their labels, the single outages of `chosen_rows` and those of several elements.

    together: a list of dicts such as {"branches": [7, 8], "generators": 3}, or a dict of those by name.
    """
    outages: dict[str, Outage] = {}
    if together is None or any(ids is not None for ids in singles.values()):
        for kind, rows in chosen_rows(case, singles).items():
            table: Table = getattr(case, kind)
            for row, name in zip(rows.tolist(), table.called(rows), strict=True):
                outages[f"{table.noun} {name}"] = Outage(**{kind: (row,)})
    for name, given in _named(() if together is None else together):
        outage = one_outage(case, given)
        name = name or label_of(case, outage)
        if outages.setdefault(name, outage) != outage:
            raise InputError(f"outages: expected one called {name!r}, got two")
    if not outages:
        raise InputError("expected at least one outage, got none")
    return outages


def one_outage(case: Case, given: Any) -> Outage:
    if not isinstance(given, Mapping):
        raise InputError(f"outages: expected each as a dict such as {{'branches': [7, 8]}}, got {given!r}")
    ids = dict.fromkeys(KINDS, ()) | {require_choice("outages", kind, KINDS): ids for kind, ids in given.items()}
    return Outage(**{kind: tuple(rows.tolist()) for kind, rows in chosen_rows(case, ids).items()})


def label_of(case: Case, outage: Outage) -> str:
    """As in "branch 7 (A12) + generator 3"."""
    tables = (getattr(case, kind) for kind in KINDS)
    return " + ".join(
        f"{table.noun} {name}" for table, rows in zip(tables, outage, strict=True) for name in table.called(list(rows))
    )


def _named(together: Any) -> list[tuple[str, Any]]:
    if isinstance(together, Mapping):
        is_one = not any(isinstance(given, Mapping) for given in together.values()) and together.keys() <= set(KINDS)
        return [("", together)] if is_one and together else [(str(name), given) for name, given in together.items()]
    if isinstance(together, str) or not np.iterable(together):
        raise InputError(f"outages: expected a list of dicts such as {{'branches': [7, 8]}}, got {together!r}")
    return [("", given) for given in together]
