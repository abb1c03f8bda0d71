"""What changes between solves of one case."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Table
from opfnet.support.drawing import Displayed
from opfnet.support.errors import InputError

HIGHEST_VM = 20.0  #: p.u.; a higher limit is in percent or in kV

#: For each quantity that a scenario may set, the table whose rows are its columns.
QUANTITIES = {
    "pd": "buses",
    "qd": "buses",
    "pg_min": "generators",
    "pg_max": "generators",
    "qg_min": "generators",
    "qg_max": "generators",
    "cost_linear": "generators",
    "cost_quadratic": "generators",
    "generator_on": "generators",
    "branch_on": "branches",
    "rating": "branches",
    "vm_min": "buses",
    "vm_max": "buses",
    "interface_min": "interfaces",
    "interface_max": "interfaces",
}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Scenarios(Displayed):
    """Arrays with a row for each scenario and a column for each row of the case's table.

    What is left out keeps the case's value, except that without `qd` each bus keeps its power factor.
    A DataFrame is matched by its column labels, which are the case's ids or names, and may name only some of them.
    In a plain array True leaves an element as the case has it. Only one that is named is put into service.
    """

    pd: Any = None  #: (n, n_bus) MW
    qd: Any = None  #: (n, n_bus) MVAr
    pg_min: Any = None  #: (n, n_gen) MW
    pg_max: Any = None
    qg_min: Any = None  #: (n, n_gen) MVAr
    qg_max: Any = None
    cost_linear: Any = None  #: (n, n_gen) $/MWh
    cost_quadratic: Any = None  #: (n, n_gen) $/MW²h
    generator_on: Any = None  #: (n, n_gen) False is an outage
    branch_on: Any = None  #: (n, n_branch)
    rating: Any = None  #: (n, n_branch) MVA. Where the ends' ratings differ it is the lower, and both keep their ratio
    vm_min: Any = None  #: (n, n_bus) p.u.
    vm_max: Any = None
    interface_min: Any = None  #: (n, n_interface) MW
    interface_max: Any = None
    index: Any = None  #: (n,) labels, such as timestamps
    labels: dict[str, Any] = field(default_factory=dict)  #: the column labels of quantities that came as DataFrames
    #: For a quantity, the ids whose values hold even against the case: True switches on, a linear cost replaces a curve
    named: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        labels = dict(self.labels)
        for name, given in self.given().items():
            if hasattr(given, "to_frame"):  # a Series is one scenario
                labels[name] = given.to_frame().index
            elif hasattr(given, "columns"):
                labels[name] = given.columns
                if self.index is None:
                    object.__setattr__(self, "index", getattr(self, name).index)
            object.__setattr__(self, name, _as_matrix(name, given))
        object.__setattr__(self, "labels", labels)
        counts = {name: len(values) for name, values in self.given().items()}
        if not counts:
            raise InputError(f"Scenarios: expected at least one of {', '.join(QUANTITIES)}, got none")
        if self.index is not None:
            object.__setattr__(self, "index", self.index if hasattr(self.index, "dtype") else np.array(self.index))
            counts["index"] = len(self.index)
        if len(set(counts.values())) > 1:
            raise InputError(f"Scenarios: expected the same number of rows in each, got {counts}")

    def given(self) -> dict[str, Array]:
        """The quantities that these scenarios set."""
        return {name: values for name in QUANTITIES if (values := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(next(iter(self.given().values())))

    def __getitem__(self, rows: Any) -> Scenarios:
        """The scenarios at a position, slice, list of positions or mask."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        index = None if self.index is None else self.index.take(np.arange(len(self))[rows])
        return replace(self, index=index, **{name: values[rows] for name, values in self.given().items()})

    def copy(self) -> Scenarios:
        copies: dict[str, Any] = {name: values.copy() for name, values in self.given().items()}
        return replace(self, **copies)

    def aligned(self, case: Case) -> Scenarios:
        """These scenarios with one column for each row of the case's tables, in the case's order."""
        changed: dict[str, Any] = {}
        named = dict(self.named)
        for name, values in self.given().items():
            table = getattr(case, QUANTITIES[name])
            columns = columns_of(name, self.labels[name], table) if name in self.labels else None
            if columns is not None:
                unnamed = reactive_demand(case, changed.get("pd", self.pd)) if name == "qd" else nominal(case, name)
                changed[name] = np.array(np.broadcast_to(unnamed, (len(self), len(table))))
                changed[name][:, columns], named[name] = values, table.id[columns]
            elif values.shape[1] != len(table):
                raise InputError(
                    f"{name}: expected {len(table)} columns, one for each {table.noun} of {case.name}, "
                    f"got shape {values.shape}"
                )
            elif name.endswith("_on") and values[:, out := ~(table.in_service | self.marks(name, table))].any():
                _require_unaware(name, values[:, out], table.id[out], table.noun)
                changed[name] = values & ~out
            elif name == "cost_linear" and table.is_piecewise.any():
                named[name] = table.id[self.marks(name, table) | values.any(axis=0)]
        is_same = not (self.labels or changed) and "cost_linear" not in named
        return self if is_same else replace(self, labels={}, named=named, **changed)

    def marks(self, name: str, table: Table) -> Array:
        """Which rows of `table` are named for a quantity."""
        marked = np.zeros(len(table), bool)
        if name in self.named and getattr(self, name) is not None:
            ids = np.atleast_1d(self.named[name])
            marked[np.isin(table.id, ids) if ids.dtype.kind == table.id.dtype.kind else table.rows_of(ids)] = True
        return marked

    def __repr__(self) -> str:
        return f"<Scenarios: {len(self)} of {', '.join(self.given())}>"


def nominal(case: Case, name: str) -> Array:
    """The case's own value of a quantity that scenarios may set."""
    table = getattr(case, QUANTITIES[name])
    if name.startswith("cost_"):
        return table.cost[:, 1 if name == "cost_linear" else 2]
    if name == "rating":
        return np.minimum(table.rating_from, table.rating_to)
    return table.in_service if name.endswith("_on") else getattr(table, name.replace("interface_", "p_"))


def end_ratings(case: Case, rating: Array) -> Array:
    """(..., 2, n_branch) MVA at the from and the to ends, for the quantity `rating` (..., n_branch)."""
    ends, lower = np.stack([case.branches.rating_from, case.branches.rating_to]), nominal(case, "rating")
    scaled = rating[..., None, :] * np.divide(ends, lower, out=np.ones(ends.shape), where=np.isfinite(lower))
    return np.where(rating[..., None, :] == lower, ends, scaled)


def reactive_demand(case: Case, pd: Array | None) -> Array:
    """The demand in MVAr that keeps each bus's power factor. A bus with no nominal MW keeps its MVAr.

    Where the MW change their sign, local generation outweighs the load, and the bus exports at unity power factor.
    """
    if pd is None:
        return case.qd[None]
    return case.qd * np.maximum(np.divide(pd, case.pd, out=np.ones(pd.shape), where=case.pd != 0), 0)


def case_in(case: Case, scenarios: Scenarios) -> Case:
    """The case as the first of some aligned scenarios changes it."""
    given = scenarios[0].given()
    value = {name: given[name][0] if name in given else nominal(case, name) for name in QUANTITIES}
    cost = case.generators.cost.copy()
    cost[:, 1], cost[:, 2] = value["cost_linear"], value["cost_quadratic"]
    replaced = scenarios.marks("cost_linear", case.generators)
    cost[replaced & case.generators.is_piecewise, 0] = 0.0
    points = np.where(replaced[:, None, None], np.nan, case.generators.cost_points)
    limits = {name: value[name] for name in ("pg_min", "pg_max", "qg_min", "qg_max")}
    qd, ends = given.get("qd", reactive_demand(case, given.get("pd")))[0], end_ratings(case, value["rating"])
    return case.replace(
        buses=case.buses.replace(pd=value["pd"], qd=qd, vm_min=value["vm_min"], vm_max=value["vm_max"]),
        generators=case.generators.replace(**limits, cost=cost, cost_points=points, in_service=value["generator_on"]),
        branches=case.branches.replace(in_service=value["branch_on"], rating_from=ends[0], rating_to=ends[1]),
        interfaces=case.interfaces.replace(p_min=value["interface_min"], p_max=value["interface_max"]),
    )


def _as_matrix(name: str, given: Any) -> Array:
    try:
        values = np.atleast_2d(np.asarray(given))
        if values.dtype.kind in "cmM":
            raise TypeError(f"they are {values.dtype}")
        values = values if values.dtype == bool and name.endswith("_on") else values.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: expected a table of real numbers ({error})") from error
    if values.ndim != 2:
        raise InputError(f"{name}: expected shape (scenarios, columns), got {values.shape}")
    if name.endswith("_on"):
        good, expected = (values == 0) | (values == 1), "True or False"
    elif name == "rating":
        good, expected = values > 0, "a positive rating (inf for none; branch_on opens a branch)"
    elif name.startswith("vm_"):
        good, expected = (values >= 0) & (values < HIGHEST_VM), "a voltage in p.u."
    elif name.endswith(("_min", "_max")):
        good, expected = values < np.inf if name.endswith("_min") else values > -np.inf, "a limit"
    else:
        good, expected = np.isfinite(values), "a finite number"
    if not good.all():
        row, col = np.argwhere(~good)[0]
        raise InputError(f"{name}[{row}, {col}] (scenario {row}): expected {expected}, got {values[row, col]}")
    return values.astype(bool, copy=False) if name.endswith("_on") else values


def _require_unaware(name: str, values: Array, ids: Array, noun: str) -> None:
    """An array that has most idle elements off was built from the case, and may well mean to switch on the others."""
    if values.mean() < 0.5:
        id_ = ids[values.any(axis=0)].tolist()[0]
        raise InputError(
            f"{name}: {noun} {id_} is out of service and True here. To switch it on, name it: "
            f"with a DataFrame whose columns are ids, or with named={{{name!r}: [{id_!r}]}}"
        )


def columns_of(name: str, labels: Any, table: Table) -> list[int] | None:
    """The row of `table` that each label names, or None for a DataFrame that was given no labels."""
    if list(map(str, labels)) == list(map(str, range(len(table)))) and set(table.id.tolist()) != set(range(len(table))):
        return None
    try:
        rows = table.rows_of(list(labels)).tolist()
    except InputError as error:
        raise InputError(f"{name}: as a column label, {error}") from error
    for row, count in Counter(rows).most_common(1):
        if count > 1:
            raise InputError(f"{name}: expected one column for {table.noun} {table.id[row]}, got {count}")
    return rows
