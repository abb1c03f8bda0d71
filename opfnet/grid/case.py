"""A grid as its owner describes it: every row of the file, in MW, MVAr, degrees and $/h."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from opfnet.grid.editing import edited, extended
from opfnet.grid.groups import regrouped
from opfnet.grid.limit_tables import DIRECTIONS, Constraints, EmissionCaps, Interfaces, Reserves
from opfnet.grid.reuse import Reuse
from opfnet.grid.tables import TABLES, Array, Branches, Buses, DcLines, Generators, Shunts, Storage, Table
from opfnet.grid.validation import validate
from opfnet.support.drawing import Displayed, plot
from opfnet.support.errors import require_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from opfnet.grid.rows import Rows

T = TypeVar("T")

#: The tables of limits on sums, each with the details of the generators that it makes a part of the problem.
LIMITS = {
    "interfaces": (),
    "emission_caps": ("emission_rate",),
    "constraints": (),
    "reserves": tuple(f"reserve_{direction}_{name}" for direction in DIRECTIONS for name in ("max", "cost")),
}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Case(Displayed):
    """A checked, immutable grid. Solvers are built once for it, and a copy takes over what its edit leaves valid.

    name: for messages and reports.
    base_mva: the power that is 1 p.u.
    buses, generators, branches: the tables that every grid has.
    dc_lines, shunts, storage, interfaces, emission_caps, constraints, reserves: the others, by default empty.
    has_costs: False if the source gave none; solving then needs another objective.
    objective: "cost", or "losses" if each MW generated is priced at 1.
    controls: what a solve sets besides the dispatch, as `solve(..., controls=)` asks.
    further_rows: set only by opfnet's own studies.
    """

    name: str
    base_mva: float
    buses: Buses
    generators: Generators
    branches: Branches
    dc_lines: DcLines = DcLines.empty()
    shunts: Shunts = Shunts.empty()
    storage: Storage = Storage.empty()
    interfaces: Interfaces = Interfaces.empty()
    emission_caps: EmissionCaps = EmissionCaps.empty()
    constraints: Constraints = Constraints.empty()
    reserves: Reserves = Reserves.empty()
    has_costs: bool = True  #: False if the source gave none; solving it then needs another objective
    objective: str = "cost"  #: "losses" if each MW generated was priced at 1, so that a cost is in MW
    controls: tuple[str, ...] = ()  #: what a solve sets besides the dispatch, as `solve(..., controls=)` asked
    further_rows: Rows | None = None  #: what a study adds to its own working copy; it is in no file
    _built: dict[Hashable, Any] = field(default_factory=dict, init=False)
    _reuse: Reuse = field(default_factory=Reuse, init=False)

    def __post_init__(self) -> None:
        validate(self)

    @property
    def n_bus(self) -> int:
        return len(self.buses)

    @property
    def n_gen(self) -> int:
        return len(self.generators)

    @property
    def n_branch(self) -> int:
        return len(self.branches)

    @property
    def pd(self) -> Array:
        """(n_bus,) nominal demand, MW."""
        return self.buses.pd

    @property
    def qd(self) -> Array:
        """(n_bus,) nominal demand, MVAr."""
        return self.buses.qd

    @property
    def cost_unit(self) -> str:
        return "MW" if self.objective == "losses" else "$/h"

    def edit(self, table: str, ids: Any = None, /, **columns: Any) -> Case:
        """A checked copy in which some rows have new values, as in `case.edit("generators", [3, 7], ramp=60)`.

        ids: one id or name, or several; by default all rows.
        columns: a value, or one for each row. Buses, branches and generators are given by id or name here too.
        """
        table = require_choice("table", table, TABLES)
        return self._with_table(table, edited(self.tables(), table, ids, columns))

    def add(self, table: str, id: Any = None, **columns: Any) -> Case:
        """A checked copy with more rows, as in `case.add("branches", bus_from=69, bus_to=77, r=0.03, x=0.1)`.

        id: one or several. By default the rows get the next free numbers.
        columns: as for `edit`; those left out get their defaults.
        """
        table = require_choice("table", table, TABLES)
        return self._with_table(table, extended(self.tables(), table, id, columns))

    def _with_table(self, name: str, table: Table) -> Case:
        tables = self.tables() | {name: table}
        return self.replace(**tables | regrouped(self.tables(), tables))

    def tables(self) -> dict[str, Table]:
        return {table: getattr(self, table) for table in TABLES}

    def replace(self, **parts: Any) -> Case:
        """A checked copy, as in `case.replace(buses=case.buses.replace(vm_max=1.05))`."""
        case = replace(self, **parts)
        vars(case).update(_reuse=self._reuse)
        return case

    def with_rows(self, rows: Rows, known: Mapping[Callable, Any]) -> Case:
        """A copy with these further rows. `known` gives what some builders would make of it; see `batch.with_rows`."""
        case = copy(self)
        vars(case).update(further_rows=rows, _built={(build,): value for build, value in known.items()})
        return case

    def built(self, build: Callable[..., T], *options: Hashable) -> T:
        """`build(self, *options)`, computed on the first call and kept for the life of this case."""
        key = (build, *options)
        if key not in self._built:
            self._built[key] = build(self, *options)
        return self._built[key]

    def reused(self, step: Callable[..., T], *inputs: Any) -> T:
        """`step(*inputs)`, unless this case or one of its relatives by `replace` last ran it on equal inputs."""
        return self._reuse(step, *inputs)

    def to_arrays(self) -> dict[str, Array]:
        """Every column under the name `table.column`, as numbers: text becomes rows of code points."""
        arrays = {"base_mva": np.array([self.base_mva], float), "has_costs": np.array([self.has_costs])}
        arrays["minimises_losses"] = np.array([self.objective == "losses"])
        for table, rows in self.tables().items():
            for name, values in rows.columns().items():
                is_text = values.dtype.kind == "U"
                arrays[f"{table}.{name}"] = values[:, None].view(np.int32) if is_text else values
        return arrays

    @classmethod
    def from_arrays(cls, name: str, arrays: Mapping[str, Array]) -> Case:
        """The inverse of `to_arrays`. Tables and columns that a file of version 1 lacks get their defaults."""
        tables: dict[str, Any] = {}
        for table, kind in TABLES.items():
            columns = {key.partition(".")[2]: values for key, values in arrays.items() if key.startswith(f"{table}.")}
            for column, values in columns.items():
                if values.ndim > kind.specs()[column].ndim:
                    columns[column] = np.ascontiguousarray(values).view(f"U{values.shape[1]}")[:, 0]
            if table == "buses":  # version 1 told inner buses by their limits
                columns.setdefault("is_inner", (columns["vm_min"] == 0.5) & (columns["vm_max"] == 1.5))
            if columns:
                tables[table] = kind(**columns)
        has_costs = bool(arrays.get("has_costs", [True])[0])
        objective = "losses" if arrays.get("minimises_losses", [False])[0] else "cost"
        return cls(name=name, base_mva=float(arrays["base_mva"][0]), has_costs=has_costs, objective=objective, **tables)

    def difference(self, other: Case) -> str | None:
        """The first column in which `other` poses another problem, or None. Names and set points do not count."""
        ours, theirs = self.built(_identity), other.built(_identity)
        for key in ours | theirs:
            if key not in ours or key not in theirs or not _alike(ours[key], theirs[key]):
                return key
        return None

    def plot(self, *, positions: Any = None, ax: Axes | None = None) -> Figure:
        """The network, coloured by demand. `positions` gives x and y by bus id; by default they follow the topology."""
        return plot(self, positions=positions, ax=ax)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_built": {}, "_reuse": Reuse()}

    def __repr__(self) -> str:
        return f"<Case {self.name}: {self.n_bus} buses, {self.n_gen} generators, {self.n_branch} branches>"


def minimising_losses(case: Case) -> Case:
    """The case in which every MW generated costs 1."""
    free: dict[str, Any] = {"cost": None, "cost_points": None}
    others = dict.fromkeys(("q_cost", "q_cost_points", "reserve_up_cost", "reserve_down_cost"))
    generators = case.generators.replace(**free | {"cost": np.array([0, 1, 0])}, **others)
    dc_lines = case.dc_lines.replace(**free)
    return case.replace(generators=generators, dc_lines=dc_lines, has_costs=True, objective="losses")


def without_limits_on_sums(case: Case) -> Case:
    """The case with the same injections, in which no interface, cap, constraint or reserve requirement holds."""
    off = {name: getattr(case, name).replace(in_service=False) for name in LIMITS}
    return case.replace(**off | {"reserves": case.reserves.replace(requirement=0.0)})


def _identity(case: Case) -> dict[str, Array]:
    arrays = {"base_mva": np.array(case.base_mva), "has_costs": np.array(case.has_costs)}
    in_force = [table for table in LIMITS if getattr(case, table).in_service.any()]
    for table in ("buses", "generators", "branches", "dc_lines", *in_force):
        rows = getattr(case, table)
        arrays |= {f"{table}.{name}": getattr(rows, name) for name, spec in rows.specs().items() if spec.is_identity}
        arrays |= {f"generators.{name}": getattr(case.generators, name) for name in LIMITS.get(table, ())}
    return arrays | {"buses.va": case.buses.va * case.buses.is_reference}


def _alike(ours: Array, theirs: Array) -> bool:
    if ours.shape == theirs.shape and ours.dtype.kind == theirs.dtype.kind == "f":
        return np.allclose(ours, theirs, 1e-12, 0, equal_nan=True)
    return np.array_equal(ours, theirs)
