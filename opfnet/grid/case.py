"""A grid as its owner describes it: every row of the file, in MW, MVAr, degrees and $/h."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from opfnet.errors import InputError
from opfnet.grid.validation import validate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Array = np.ndarray
T = TypeVar("T")


def column(default: Any = None, dtype: type = float, ndim: int = 1) -> Any:
    """Declare a table column. `default` fills each row when none is given; without one the column is required."""
    return field(default=None, metadata={"default": default, "dtype": dtype, "ndim": ndim})


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """Read-only columns of equal length. A scalar is repeated down its column."""

    noun: ClassVar[str]
    id: Array  #: the user's own name for each row: whole numbers or text

    def __post_init__(self) -> None:
        ids = np.array(self.id)
        self._freeze("id", ids.astype(np.int64 if ids.dtype.kind in "iuf" else str))
        for spec in fields(self)[1:]:
            given = getattr(self, spec.name)
            given = spec.metadata["default"] if given is None else given
            if given is None:
                raise InputError(f"{self.noun} table: the column {spec.name} is required")
            try:
                values = np.asarray(given, dtype=spec.metadata["dtype"])
                row_shape = values.shape[values.ndim - spec.metadata["ndim"] + 1 :]
                self._freeze(spec.name, np.broadcast_to(values, (len(self), *row_shape)).copy())
            except (TypeError, ValueError) as error:
                raise InputError(f"{self.noun} column {spec.name}: expected {len(self)} rows ({error})") from error

    def _freeze(self, name: str, values: Array) -> None:
        values.flags.writeable = False
        object.__setattr__(self, name, values)

    def __len__(self) -> int:
        return len(self.id)

    def columns(self) -> dict[str, Array]:
        return {spec.name: getattr(self, spec.name) for spec in fields(self)}

    def rows_of(self, ids: Any) -> Array:
        """The row of one id, without an axis, or those of several, as a user types them."""
        known = {str(id_): row for row, id_ in enumerate(self.id.tolist())}
        known = {name.lower(): row for name, row in known.items()} | known

        def row(id_: Any) -> int:
            name = str(id_).strip().removesuffix(".0")
            found = known.get(name, known.get(name.lower()))
            if found is None:
                examples = ", ".join(map(str, self.id[:3]))
                raise InputError(f"expected the id of a {self.noun}, such as {examples}, got the unknown {name!r}")
            return found

        return np.array(row(ids) if isinstance(ids, str) or not np.iterable(ids) else list(map(row, ids)), int)

    def replace(self, **columns: Any) -> Self:
        """A copy with some columns changed."""
        return replace(self, **columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class Buses(Table):
    noun = "bus"
    pd: Array = column(0.0)  #: MW
    qd: Array = column(0.0)  #: MVAr
    gs: Array = column(0.0)  #: MW that the shunt draws at 1 p.u.
    bs: Array = column(0.0)  #: MVAr that the shunt injects at 1 p.u.
    vm_min: Array = column()  #: p.u.
    vm_max: Array = column()
    is_reference: Array = column(False, bool)
    va: Array = column(0.0)  #: degrees; the angle at which a reference bus is held
    base_kv: Array = column(np.nan)
    in_service: Array = column(True, bool)
    fused_to: Array = column(-1, int)  #: row of the bus that closed switches make this one a part of, or -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Generators(Table):
    """A unit's cost is either a polynomial or, where its row of `cost_points` is not NaN, piecewise linear."""

    noun = "generator"
    bus: Array = column(dtype=int)  #: row in the bus table
    pg_min: Array = column()  #: MW; limits may be infinite
    pg_max: Array = column()
    qg_min: Array = column()  #: MVAr
    qg_max: Array = column()
    cost: Array = column(np.zeros(3), ndim=2)  #: (n_gen, >= 3) $/h; column k multiplies pg**k
    cost_points: Array = column(np.zeros((0, 2)), ndim=3)  #: (n_gen, points, 2): MW and $/h, padded with NaN
    q_cost: Array = column(np.zeros(3), ndim=2)  #: as `cost`, of qg
    q_cost_points: Array = column(np.zeros((0, 2)), ndim=3)
    q_per_p: Array = column(np.nan)  #: qg = q_per_p * pg for a load at fixed power factor; NaN where qg is free
    capability: Array = column(np.zeros((0, 3)), ndim=3)  #: (n_gen, lines, 3): a·pg + b·qg <= c, padded with NaN
    in_service: Array = column(True, bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class Branches(Table):
    """Pi sections behind an ideal transformer at the from end, in per unit."""

    noun = "branch"
    bus_from: Array = column(dtype=int)  #: row in the bus table
    bus_to: Array = column(dtype=int)
    r: Array = column()
    x: Array = column()
    g_from: Array = column(0.0)  #: the shunt at each end; half of a line's charging is in each b
    b_from: Array = column(0.0)
    g_to: Array = column(0.0)
    b_to: Array = column(0.0)
    tap: Array = column(1.0)
    shift: Array = column(0.0)  #: degrees
    rating_from: Array = column(np.inf)  #: MVA
    rating_to: Array = column(np.inf)
    limits_current: Array = column(False, bool)  #: the ratings hold at 1 p.u. and scale with the voltage
    angle_min: Array = column(-np.inf)  #: degrees, of va_from - va_to
    angle_max: Array = column(np.inf)
    in_service: Array = column(True, bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class DcLines(Table):
    """A line takes p from its from bus and delivers p - loss - loss_share·p. Each end injects its own q."""

    noun = "DC line"
    bus_from: Array = column(0, int)
    bus_to: Array = column(0, int)
    p_min: Array = column(0.0)  #: MW
    p_max: Array = column(0.0)
    q_from_min: Array = column(0.0)  #: MVAr
    q_from_max: Array = column(0.0)
    q_to_min: Array = column(0.0)
    q_to_max: Array = column(0.0)
    loss: Array = column(0.0)  #: MW
    loss_share: Array = column(0.0)
    cost: Array = column(np.zeros(3), ndim=2)  #: as a generator's, of p
    cost_points: Array = column(np.zeros((0, 2)), ndim=3)
    in_service: Array = column(True, bool)


TABLES: dict[str, type[Table]] = {"buses": Buses, "generators": Generators, "branches": Branches, "dc_lines": DcLines}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Case:
    """A checked, immutable grid. Solvers are built once for each Case object, so keep it between solves."""

    name: str
    base_mva: float
    buses: Buses
    generators: Generators
    branches: Branches
    dc_lines: DcLines = field(default_factory=lambda: DcLines(id=np.arange(0)))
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
        """Every column under the name `table.column`, as numbers: text ids become rows of code points."""
        arrays = {"base_mva": np.array([self.base_mva], float), "has_costs": np.array([self.has_costs])}
        for table in TABLES:
            for name, values in getattr(self, table).columns().items():
                is_text = values.dtype.kind == "U"
                arrays[f"{table}.{name}"] = values[:, None].view(np.int32) if is_text else values
        return arrays

    @classmethod
    def from_arrays(cls, name: str, arrays: Mapping[str, Array]) -> Case:
        """The inverse of `to_arrays`."""
        tables: dict[str, Any] = {}
        for table, kind in TABLES.items():
            columns = {key.partition(".")[2]: values for key, values in arrays.items() if key.startswith(f"{table}.")}
            if columns["id"].ndim == 2:
                columns["id"] = np.ascontiguousarray(columns["id"]).view(f"U{columns['id'].shape[1]}")[:, 0]
            tables[table] = kind(**columns)
        has_costs = bool(arrays.get("has_costs", [True])[0])
        return cls(name=name, base_mva=float(arrays["base_mva"][0]), has_costs=has_costs, **tables)

    def difference(self, other: Case) -> str | None:
        """The first column in which `other` is another case, or None. Names of cases do not count."""
        theirs = other.to_arrays()
        for key, ours in self.to_arrays().items():
            if ours.shape != theirs[key].shape or not np.allclose(ours, theirs[key], 1e-12, 0, equal_nan=True):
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
