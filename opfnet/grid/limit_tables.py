"""The tables of limits on sums: interfaces, emission caps, reserve requirements, and any linear constraint."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from opfnet.grid.columns import Array, Table, column, detail
from opfnet.support.errors import InputError

EVERYWHERE = "*"  #: the area of a group of all units
DIRECTIONS = ("up", "down")
#: What a constraint may sum, in the order of a case's quantities and then of its flows.
OF_DISPATCH = ("pg", "qg", "dc_line_p", "dc_line_q_from", "dc_line_q_to")
OF_FLOWS = ("p_from", "p_to", "q_from", "q_to")


def _members(table: str) -> Any:
    """(n, most members), padded with -1."""
    return column(np.zeros(0), int, 2, table)


def _weights() -> Any:
    """As wide as the members, or one for all."""
    return column(np.ones(1), ndim=2)


def summing(members: Array, weights: Array | float, width: int, first: int = 0) -> sparse.csr_array:
    """(n, width) from padded members, whose columns start at `first`."""
    row, place = np.nonzero(members >= 0)
    values = np.broadcast_to(weights, members.shape)[row, place]
    return sparse.csr_array((values, (row, first + members[row, place])), (len(members), width))


def as_members(chosen: Array) -> Array:
    """Padded members from a mask (n, rows of their table)."""
    members = np.argsort(~chosen, axis=1, kind="stable")[:, : chosen.sum(axis=1).max(initial=0)]
    return np.where(np.take_along_axis(chosen, members, axis=1), members, -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Table):
    weighted: ClassVar[dict[str, str]]  #: for each column of members, that of their weights

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, of_weights in self.weighted.items():
            self._freeze(of_weights, self.fitted(name, getattr(self, name), getattr(self, of_weights)))

    @classmethod
    def fitted(cls, name: str, members: Array, weights: Array) -> Array:
        """A weight for each of the `members` of the column `name`, and 0 for their padding."""
        if weights.shape[1] not in (1, members.shape[1]):
            noun = "branch" if cls.specs()[name].rows_in == "branches" else f"entry of {name}"
            raise InputError(f"{cls.noun} {cls.weighted[name]}: expected one for each {noun}, got {weights.shape[1]}")
        return np.where(members >= 0, weights, 0.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Interfaces(Weighted):
    """Limits on the sum of weights·p_from over some branches."""

    noun = "interface"
    weighted: ClassVar = {"branches": "weights"}
    branches: Array = column(dtype=int, ndim=2, rows_in="branches")  #: (n, most branches), padded with -1
    weights: Array = _weights()  #: -1 counts a branch the other way
    p_min: Array = column(-np.inf)  #: MW
    p_max: Array = column(np.inf)
    in_service: Array = column(True, bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class Constraints(Weighted):
    """Limits on a weighted sum of the fields of a solution that have these names, in MW and MVAr."""

    noun = "constraint"
    weighted: ClassVar = {name: f"{name}_weights" for name in (*OF_DISPATCH, *OF_FLOWS)}
    pg: Array = _members("generators")
    pg_weights: Array = _weights()
    qg: Array = _members("generators")
    qg_weights: Array = _weights()
    dc_line_p: Array = _members("dc_lines")
    dc_line_p_weights: Array = _weights()
    dc_line_q_from: Array = _members("dc_lines")
    dc_line_q_from_weights: Array = _weights()
    dc_line_q_to: Array = _members("dc_lines")
    dc_line_q_to_weights: Array = _weights()
    p_from: Array = _members("branches")
    p_from_weights: Array = _weights()
    p_to: Array = _members("branches")
    p_to_weights: Array = _weights()
    q_from: Array = _members("branches")
    q_from_weights: Array = _weights()
    q_to: Array = _members("branches")
    q_to_weights: Array = _weights()
    lower: Array = column(-np.inf)
    upper: Array = column(np.inf)
    in_service: Array = column(True, bool)

    def counts(self, *names: str) -> Array:
        """(n,) whether each has a term in any of these fields."""
        return np.count_nonzero(np.hstack([getattr(self, self.weighted[name]) for name in names]), axis=1) > 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Groups(Table):
    """Each row is about some units. Those of an `area` are kept listed too, as the case changes."""

    generators: Array = _members("generators")
    area: Array = detail("", str)  #: its number or name, or EVERYWHERE; "" where the units were listed
    in_service: Array = column(True, bool)

    def sums(self, n_gen: int) -> sparse.csr_array:
        """(n, n_gen) 1 for each unit of a group."""
        return summing(self.generators, 1.0, n_gen)


@dataclass(frozen=True, eq=False, kw_only=True)
class EmissionCaps(Groups):
    """Limits on the sum of emission_rate·pg."""

    noun = "emission cap"
    limit: Array = column()  #: t/h


@dataclass(frozen=True, eq=False, kw_only=True)
class Reserves(Groups):
    """What some units together must be able to add, or to take back. A unit's reserve counts in all its groups."""

    noun = "reserve"
    requirement: Array = column()  #: MW
    direction: Array = column("up", str)
