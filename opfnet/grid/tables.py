"""The tables of a case: their columns, in MW, MVAr, degrees and $/h, and the one lookup of rows by id or name."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from opfnet.support.errors import InputError

Array = np.ndarray


class Label:
    """The type of a column that holds whole numbers or text, whichever its owner uses."""


class Column(NamedTuple):
    default: Any  #: fills each row when none is given; None if the column is required
    dtype: type
    ndim: int
    rows_in: str | None  #: the table whose rows it holds, with -1 for none
    is_identity: bool  #: it changes the optimum of one period, so a model or data set is tied to it


def column(default: Any = None, dtype: type = float, ndim: int = 1, rows_in: str | None = None) -> Any:
    return field(default=None, metadata={"column": Column(default, dtype, ndim, rows_in, True)})


def detail(default: Any, dtype: type = float, ndim: int = 1, rows_in: str | None = None) -> Any:
    """A column that is no part of a case's identity."""
    return field(default=None, metadata={"column": Column(default, dtype, ndim, rows_in, False)})


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """Read-only columns of equal length. A scalar is repeated down its column."""

    noun: ClassVar[str]
    id: Array = column(dtype=Label)  #: how the owner's file numbers or names each row
    name: Array = detail("", str)

    def __post_init__(self) -> None:
        for name, spec in self.specs().items():
            given = getattr(self, name)
            given = spec.default if given is None else given
            if given is None:
                raise InputError(f"{self.noun} table: the column {name} is required")
            try:
                values = _typed(given, spec.dtype)
                shape = (values.size if name == "id" else len(self), *values.shape[values.ndim - spec.ndim + 1 :])
                if values.shape != shape or values.flags.writeable or not values.flags.owndata:
                    values = np.array(np.broadcast_to(values, shape), order="C")
            except (TypeError, ValueError) as error:
                raise InputError(f"{self.noun} column {name}: expected {np.size(self.id)} rows ({error})") from error
            self._freeze(name, values)

    def _freeze(self, name: str, values: Array) -> None:
        values.flags.writeable = False
        object.__setattr__(self, name, values)

    @classmethod
    @cache
    def specs(cls) -> dict[str, Column]:
        return {each.name: each.metadata["column"] for each in fields(cls)}

    @classmethod
    def empty(cls) -> Self:
        required = {name: spec for name, spec in cls.specs().items() if spec.default is None}
        return cls(**{name: np.zeros((0,) * spec.ndim) for name, spec in required.items()})

    def __len__(self) -> int:
        return len(self.id)

    def columns(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self.specs()}

    def replace(self, **columns: Any) -> Self:
        """A copy with some columns changed. Buses and branches are given by row here, and by id in `Case.edit`."""
        for name in columns.keys() - self.specs().keys():
            raise InputError(f"expected a {self.noun} column, one of {', '.join(self.specs())}; got {name}")
        return replace(self, **columns)

    def find(self, key: Any) -> int | None:
        """The row whose id or else whose name is `key`, in any letter case. A name that rows share is refused."""
        text = _spelling(key)
        for known, spelled in zip(self._lookups, (text, text, text.casefold(), text.casefold()), strict=True):
            if rows := known.get(spelled):
                if len(rows) > 1:
                    ids = ", ".join(map(str, self.id[rows[:4]]))
                    raise InputError(f"expected one {self.noun} called {text!r}, got {len(rows)}: use the ids {ids}")
                return rows[0]
        return None

    def rows_of(self, keys: Any) -> Array:
        """The row of one id or name, without an axis, or those of several."""

        def row(key: Any) -> int:
            if (found := self.find(key)) is None:
                examples = ", ".join(map(str, self.id[:3])) or "none, as the case has none"
                kind = "id or name" if (self.name != "").any() else "id"
                raise InputError(
                    f"expected the {kind} of a {self.noun}, such as {examples}, got the unknown {_spelling(key)!r}"
                )
            return found

        return np.array(row(keys) if isinstance(keys, str) or not np.iterable(keys) else list(map(row, keys)), int)

    def called(self, rows: Any) -> list[str]:
        """How a sentence names each of `rows`: as in "101 (Abel)", or by its id alone."""
        pairs = zip(self.id[rows].tolist(), self.name[rows].tolist(), strict=True)
        return [f"{id_} ({name})" if name and name != str(id_) else str(id_) for id_, name in pairs]

    @cached_property
    def _lookups(self) -> list[dict[str, list[int]]]:
        """Rows by id and by name, as spelled and then in one letter case."""
        lookups: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(4)]
        for k, values in enumerate((self.id, self.name)):
            for row, key in enumerate(values.tolist()):
                # Among ids that are numbers, a name that is one would be taken for the id of another row.
                if (text := _spelling(key)) and not (k and text.isdecimal() and self.id.dtype.kind == "i"):
                    lookups[k][text].append(row)
                    lookups[k + 2][text.casefold()].append(row)
        return lookups


def _spelling(key: Any) -> str:
    """Spreadsheets and float columns turn the id 7 into 7.0, and fixed-width files pad names."""
    text = " ".join(str(key).split())
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdecimal() else text


def _typed(given: Any, dtype: type) -> Array:
    if dtype is not Label:
        return np.asarray(given, dtype=dtype)
    values = np.asarray(given)
    values = np.array(values.tolist()) if values.dtype == object else values
    is_whole = values.dtype.kind in "iu" or (values.dtype.kind == "f" and (values % 1 == 0).all())
    return values.astype(np.int64 if is_whole else str, copy=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Buses(Table):
    noun = "bus"
    pd: Array = column(0.0)  #: MW
    qd: Array = column(0.0)  #: MVAr
    pd_current: Array = column(0.0)  #: MW at 1 p.u. of further load that draws a constant current
    qd_current: Array = column(0.0)  #: MVAr at 1 p.u.
    gs: Array = column(0.0)  #: MW that the shunt draws at 1 p.u.
    bs: Array = column(0.0)  #: MVAr that the shunt injects at 1 p.u., with switched shunts as they stand
    vm_min: Array = column()  #: p.u.
    vm_max: Array = column()
    voltage_penalty: Array = column(np.inf)  #: $/h for each p.u. outside that range; infinite where it is hard
    is_reference: Array = column(False, bool)
    vm: Array = detail(1.0)  #: p.u.; the stored state
    va: Array = column(0.0)  #: degrees; the stored state, at which a reference bus is held
    base_kv: Array = column(np.nan)
    in_service: Array = column(True, bool)
    fused_to: Array = column(-1, int, rows_in="buses")  #: the bus that closed switches make this one a part of
    is_inner: Array = detail(False, bool)  #: a reader added it, as the star point of a transformer or an open end
    area: Array = detail(0, Label)  #: 0 or "" is none
    area_name: Array = detail("", str)
    zone: Array = detail(0, Label)
    zone_name: Array = detail("", str)
    x: Array = detail(np.nan)  #: longitude, or any coordinate that grows to the east
    y: Array = detail(np.nan)


@dataclass(frozen=True, eq=False, kw_only=True)
class Generators(Table):
    """A unit's cost is either a polynomial or, where its row of `cost_points` is not NaN, piecewise linear."""

    noun = "generator"
    bus: Array = column(dtype=int, rows_in="buses")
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
    pg: Array = detail(0.0)  #: MW; the set point
    qg: Array = detail(0.0)  #: MVAr
    vm: Array = detail(1.0)  #: p.u.; the voltage set point
    holds_voltage: Array = detail(True, bool)  #: in a power flow it keeps `vm`, and not `qg`
    regulated_bus: Array = detail(-1, int, rows_in="buses")  #: where it does so, if not at its own bus
    base_mva: Array = detail(np.nan)  #: of the machine
    ramp: Array = detail(np.inf)  #: MW an hour, up or down
    participation: Array = detail(np.nan)  #: its weight in sharing an imbalance; NaN is by pg_max
    start_cost: Array = detail(0.0)  #: $
    stop_cost: Array = detail(0.0)
    min_up: Array = detail(0.0)  #: hours for which it runs once started
    min_down: Array = detail(0.0)
    emission_rate: Array = detail(0.0)  #: t/MWh
    fuel: Array = detail("", str)
    technology: Array = detail("", str)

    @property
    def is_piecewise(self) -> Array:
        return (~np.isnan(self.cost_points)).any(axis=(1, 2))


@dataclass(frozen=True, eq=False, kw_only=True)
class Branches(Table):
    """Pi sections behind an ideal transformer at the from end, in per unit."""

    noun = "branch"
    bus_from: Array = column(dtype=int, rows_in="buses")
    bus_to: Array = column(dtype=int, rows_in="buses")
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
    overload_penalty: Array = column(np.inf)  #: $/h for each MVA above the rating; infinite where it is hard
    angle_min: Array = column(-np.inf)  #: degrees, of va_from - va_to
    angle_max: Array = column(np.inf)
    in_service: Array = column(True, bool)
    rating_b: Array = detail(np.nan)  #: MVA for a short time; NaN if the source gives none
    rating_c: Array = detail(np.nan)  #: MVA in an emergency
    nameplate_from: Array = detail(np.nan)  #: MVA that the equipment is built for, where the source sets no limit
    nameplate_to: Array = detail(np.nan)
    tap_min: Array = detail(np.nan)  #: NaN where the tap is fixed
    tap_max: Array = detail(np.nan)
    tap_step: Array = detail(0.0)  #: the size of one step from tap_min; 0 is continuous
    shift_min: Array = detail(np.nan)  #: degrees; likewise
    shift_max: Array = detail(np.nan)
    shift_step: Array = detail(0.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class DcLines(Table):
    """A line takes p from its from bus and delivers p - loss - loss_share·p. Each end injects its own q."""

    noun = "DC line"
    bus_from: Array = column(dtype=int, rows_in="buses")
    bus_to: Array = column(dtype=int, rows_in="buses")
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
    p: Array = detail(0.0)  #: MW; the set points
    q_from: Array = detail(0.0)  #: MVAr
    q_to: Array = detail(0.0)
    vm_from: Array = detail(np.nan)  #: p.u. that the end holds in a power flow; NaN if it keeps its q
    vm_to: Array = detail(np.nan)


@dataclass(frozen=True, eq=False, kw_only=True)
class Shunts(Table):
    """Banks of equal steps that can be switched. What they inject as they stand is in their bus's `bs` already."""

    noun = "shunt"
    bus: Array = detail(None, int, rows_in="buses")
    mvar: Array = detail(None)  #: that one step injects at 1 p.u.; negative for a reactor
    steps: Array = detail(1, int)  #: the most that can be on
    position: Array = detail(0.0)  #: the steps that are on; a fraction for a bank that is set continuously
    in_service: Array = detail(True, bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class Storage(Table):
    """It must end at least as full as it starts, so in a period on its own it is idle."""

    noun = "storage unit"
    bus: Array = detail(None, int, rows_in="buses")
    power: Array = detail(None)  #: MW of charge or discharge, at the grid
    energy: Array = detail(None)  #: MWh
    efficiency: Array = detail(1.0)  #: each way
    energy_min: Array = detail(0.0)  #: MWh
    energy_start: Array = detail(np.nan)  #: MWh; NaN is half full
    qg_min: Array = detail(0.0)  #: MVAr
    qg_max: Array = detail(0.0)
    generator: Array = detail(-1, int, rows_in="generators")  #: the unit that stands for it in a single period, if any
    in_service: Array = detail(True, bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class Interfaces(Table):
    """Limits on the sum of weights·p_from over some branches."""

    noun = "interface"
    branches: Array = column(dtype=int, ndim=2, rows_in="branches")  #: (n, most branches), padded with -1
    weights: Array = column(np.ones(1), ndim=2)  #: as wide, or one for all; -1 counts a branch the other way
    p_min: Array = column(-np.inf)  #: MW
    p_max: Array = column(np.inf)
    in_service: Array = column(True, bool)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights.shape[1] not in (1, self.branches.shape[1]):
            raise InputError(f"interface weights: expected one for each branch, got {self.weights.shape[1]}")
        self._freeze("weights", np.where(self.branches >= 0, self.weights, 0.0))


TABLES: dict[str, type[Table]] = {
    "buses": Buses,
    "generators": Generators,
    "branches": Branches,
    "dc_lines": DcLines,
    "shunts": Shunts,
    "storage": Storage,
    "interfaces": Interfaces,
}
