"""Node-breaker data: where it places buses, and where its switches split or join them."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from opfnet.grid.tables import Array, Branches, Buses
from opfnet.io.cases.groups import first_of_group
from opfnet.io.cases.psse.parser import RawFile
from opfnet.io.cases.psse.records import BusIndex, Records
from opfnet.io.cases.rows import stacked, taken

#: For each type of terminal: the sections that may hold its equipment, their bus fields, and the field that names it.
_EQUIPMENT = {
    "L": (["load"], ["I"], "ID"),
    "F": (["fixed shunt"], ["I"], "ID"),
    "M": (["generator"], ["I"], "ID"),
    "S": (["switched shunt"], ["I"], "ID"),
    "I": (["induction machine"], ["I"], "ID"),
    "B": (["branch", "switching device"], ["I", "J"], "CKT"),
    "2": (["transformer"], ["I", "J", "K"], "CKT"),
    "3": (["transformer"], ["I", "J", "K"], "CKT"),
    "D": (["two-terminal DC line"], ["IPR", "IPI"], "NAME"),
    "V": (["VSC DC line"], ["IBUS1", "IBUS2"], "NAME"),
    "A": (["FACTS device"], ["I", "J"], "NAME"),
}


class _End(NamedTuple):
    """The field by which a record is attached to a bus."""

    records: Records
    field: str
    row: int


def apply_substations(raw: RawFile, index: BusIndex, buses: Buses) -> tuple[Buses, Branches]:
    """The buses, with a new one for each part that open switches cut off, and the closed switches between buses.

    The records of equipment on such a part are changed to name the new bus.
    """
    node, switch, terminal, station = (raw[name] for name in ("node", "substation switch", "terminal", "substation"))
    bus, is_live = index.rows(node, "I"), node.in_service()
    place = np.stack([station["LONG"], station["LATI"]])
    x, y = np.full((2, len(buses)), np.nan)
    x[bus], y[bus] = np.where(place.any(axis=0), place, np.nan)[:, [raw.substation_of[line] for line in node.lines]]
    buses = buses.replace(x=x, y=y)

    known = {key: row for row, key in enumerate(_node_keys(raw, node, "NI"))}

    def nodes_of(records: Records, field: str) -> Array:
        rows = np.array([known.get(key, -1) for key in _node_keys(raw, records, field)], int)
        records.require(rows >= 0, f"a node of its substation as {field}", field)
        return rows

    ends = np.stack([nodes_of(switch, "NI"), nodes_of(switch, "NJ")])
    ends = ends[:, (switch.code("STAT", (0, 1, 2)) > 0) & is_live[ends].all(axis=0)]
    is_within = bus[ends[0]] == bus[ends[1]]
    part, ties = first_of_group(len(node), ends[:, is_within]), ends[:, ~is_within]

    attached = _attached(raw, index, part[nodes_of(terminal, "NI")])
    weight = Counter({key: len(each) for key, each in attached.items()}) + Counter(part[ties].ravel().tolist())
    keeps_number = {bus[key]: key for key, _ in reversed(weight.most_common()) if is_live[key]}
    cut = np.array([key for key in sorted(weight) if keeps_number.get(bus[key]) != key], int)
    cut = cut[buses.in_service[bus[cut]]]
    added = _new_buses(buses, bus[cut], node.where(np.isin(np.arange(len(node)), cut)))
    for key, number in zip(cut, added.id, strict=True):
        for end in attached.get(key, ()):
            end.records.set(end.field, end.row, number)
    bus[cut] = len(buses) + np.arange(len(cut))
    (bus_from, bus_to), zero = bus[part[ties]], np.zeros(ties.shape[1])
    closed = Branches(id=ties[0], name=np.array("bus tie"), bus_from=bus_from, bus_to=bus_to, r=zero, x=zero)
    return stacked(buses, added), closed


def _new_buses(buses: Buses, origins: Array, node: Records) -> Buses:
    """One for each node, like the bus that it was a part of."""
    like = taken(buses, origins)
    return like.replace(
        id=buses.id.max() + 1 + np.arange(len(node)),
        name=[f"{name or bus} node {k}" for name, bus, k in zip(like.name, like.id, node.whole("NI"), strict=True)],
        is_reference=False,
        vm=np.where(np.isnan(node["VM"]), like.vm, node["VM"]),
        va=np.where(np.isnan(node["VA"]), like.va, node["VA"]),
        in_service=node.in_service(),
    )


def _node_keys(raw: RawFile, records: Records, field: str) -> list[tuple[int, int]]:
    return list(zip((raw.substation_of[line] for line in records.lines), records.whole(field).tolist(), strict=True))


def _attached(raw: RawFile, index: BusIndex, parts: Array) -> dict[int, list[_End]]:
    """The equipment in service on each part of a bus, given the part of each terminal."""
    terminal = raw["terminal"]
    kinds = [kind.upper() for kind in terminal.text("TYPE")]
    known = {kind: _ends_by_key(raw, index, kind) for kind in set(kinds) & set(_EQUIPMENT)}
    bus, details = index.rows(terminal, "I"), [terminal.text(field) for field in "ABC"]
    far = [index.rows(terminal, field, optional=True) for field in "AB"]
    attached: dict[int, list[_End]] = defaultdict(list)
    for row, kind in enumerate(kinds):
        count = {"B": 1, "2": 1, "3": 2}.get(kind, 0)  # of the buses at its other ends, which precede its circuit
        key = (bus[row], *sorted(rows[row] for rows in far[:count]), details[count][row].upper() or "1")
        attached[int(parts[row])] += known.get(kind, {}).get(key, [])
    return {part: ends for part, ends in attached.items() if ends}


def _ends_by_key(raw: RawFile, index: BusIndex, kind: str) -> dict[tuple, list[_End]]:
    sections, fields, label = _EQUIPMENT[kind]
    found = defaultdict(list)
    for records in map(raw.sections.__getitem__, sections):
        at = np.array([index.rows(records, field, optional=True) for field in fields]).T.tolist()
        names = records.text(label)
        for row in np.flatnonzero(records["STAT"] != 0).tolist():
            for k, field in enumerate(fields):
                others = sorted(bus for j, bus in enumerate(at[row]) if j != k and bus >= 0) if label == "CKT" else []
                found[at[row][k], *others, names[row].upper() or "1"].append(_End(records, field, row))
    return found
