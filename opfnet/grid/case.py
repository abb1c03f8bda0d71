"""A grid as its owner describes it: every row of the file, in MW, MVAr, degrees and $/h."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from opfnet.grid.tables import TABLES, Array, Branches, Buses, DcLines, Generators, Interfaces, Shunts, Storage
from opfnet.grid.validation import validate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Case:
    """A checked, immutable grid. Solvers are built once for each Case object, so keep it between solves."""

    name: str
    base_mva: float
    buses: Buses
    generators: Generators
    branches: Branches
    dc_lines: DcLines = DcLines.empty()
    shunts: Shunts = Shunts.empty()
    storage: Storage = Storage.empty()
    interfaces: Interfaces = Interfaces.empty()
    has_costs: bool = True  #: False if the source gave none; solving it then needs another objective
    _built: dict[Hashable, Any] = field(default_factory=dict, init=False)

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

    def replace(self, **parts: Any) -> Case:
        """A checked copy, as in `case.replace(buses=case.buses.replace(vm_max=1.05))`."""
        return replace(self, **parts)

    def built(self, build: Callable[..., T], *options: Hashable) -> T:
        """`build(self, *options)`, computed on the first call and kept for the life of this case."""
        key = (build, *options)
        if key not in self._built:
            self._built[key] = build(self, *options)
        return self._built[key]

    def to_arrays(self) -> dict[str, Array]:
        """Every column under the name `table.column`, as numbers: text becomes rows of code points."""
        arrays = {"base_mva": np.array([self.base_mva], float), "has_costs": np.array([self.has_costs])}
        for table in TABLES:
            for name, values in getattr(self, table).columns().items():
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
        return cls(name=name, base_mva=float(arrays["base_mva"][0]), has_costs=has_costs, **tables)

    def difference(self, other: Case) -> str | None:
        """The first column in which `other` poses another problem, or None. Names and set points do not count."""
        ours, theirs = self.built(_identity), other.built(_identity)
        for key in ours | theirs:
            if key not in ours or key not in theirs or not _alike(ours[key], theirs[key]):
                return key
        return None

    def plot(self, *, positions: Any = None, ax: Axes | None = None) -> Figure:
        """The network, coloured by demand. `positions` gives x and y by bus id; by default they follow the topology."""
        from opfnet.report.plots import plot_case  # matplotlib is slow to import, and a plain solve does without it

        return plot_case(self, positions=positions, ax=ax)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_built": {}}

    def _repr_html_(self) -> str:
        from opfnet.report.displays import of_case

        return of_case(self).fragment()

    def __repr__(self) -> str:
        return f"<Case {self.name}: {self.n_bus} buses, {self.n_gen} generators, {self.n_branch} branches>"


def _identity(case: Case) -> dict[str, Array]:
    arrays = {"base_mva": np.array(case.base_mva), "has_costs": np.array(case.has_costs)}
    for table in (
        "buses",
        "generators",
        "branches",
        "dc_lines",
        *["interfaces"] * int(case.interfaces.in_service.any()),
    ):
        rows = getattr(case, table)
        arrays |= {f"{table}.{name}": getattr(rows, name) for name, spec in rows.specs().items() if spec.is_identity}
    return arrays | {"buses.va": case.buses.va * case.buses.is_reference}


def _alike(ours: Array, theirs: Array) -> bool:
    if ours.shape == theirs.shape and ours.dtype.kind == theirs.dtype.kind == "f":
        return np.allclose(ours, theirs, 1e-12, 0, equal_nan=True)
    return np.array_equal(ours, theirs)
