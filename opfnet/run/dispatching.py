"""The set points that a user gives a power flow: a solution, or values by scenario as arrays, frames or files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import opfnet
from opfnet.grid.answers import Status
from opfnet.grid.case import Case, minimising_losses
from opfnet.grid.network import network_of
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios, reactive_demand
from opfnet.grid.tables import Array
from opfnet.methods.flow.analysis import wiring_of
from opfnet.methods.flow.set_points import SetPoints, own_set_points, set_points_at
from opfnet.methods.flow.solver import Start, start_at
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError, require_choice

SET_POINTS = "pg", "qg", "vm"
PLAUSIBLE = 0.5, 1.5  #: p.u.; a voltage beyond is in kV or percent


@dataclass(frozen=True, eq=False, repr=False)
class WithStorage(Solution):
    """Of linked periods. What storage gives is taken off the demand of its `scenarios`."""

    gross: Scenarios  #: as they were given

    def __getitem__(self, rows: Any) -> Solution:
        return replace(super().__getitem__(rows), gross=self.gross[rows])  # type: ignore[call-arg]


class Dispatch(NamedTuple):
    case: Case  #: with the controls that a solution has set
    set_points: SetPoints
    start: Start | None  #: a solution's voltages
    index: Any  #: the labels of the rows, if they have any
    is_own: bool  #: these are the case's set points
    storage: Array | None = None  #: (2, n, n_bus) MW and MVAr of stores, which the scenarios' demand lacks

    @property
    def n(self) -> int:
        return max(map(len, self.set_points))

    def take(self, rows: Array | slice) -> Dispatch:
        if self.n == 1:
            return self
        start = self.start
        start = start if start is None or len(start.va) == 1 else Start(start.va[rows], start.vm[rows])
        return self._replace(set_points=self.set_points.take(rows), start=start)


def with_any_costs(case: Case) -> Case:
    """A power flow needs no costs. In a case that has none, its "cost" is the MW generated."""
    has_some = require_case(case).has_costs or network_of(case).injections.cost.any()
    return case if has_some else case.built(minimising_losses)


def checked_dispatch(case: Case, dispatch: Any, scenarios: Scenarios | None, **given: Any) -> Dispatch:
    """`given` are any of SET_POINTS, which replace those of `dispatch`. `scenarios` are aligned."""
    given = {name: values for name, values in given.items() if values is not None}
    if isinstance(dispatch, Solution):
        found = _of_solution(case, dispatch)._replace(storage=storage_beside(dispatch, scenarios))
    else:
        found = Dispatch(case, case.built(own_set_points), None, None, dispatch is None and not given)
        more = {} if dispatch is None else _by_name(case, dispatch)
        for name in more.keys() & given.keys():
            raise InputError(f"{name}: expected it once, got it in dispatch= too")
        given |= more
    counts = {"dispatch": found.n} | ({} if scenarios is None else {"scenarios": len(scenarios)})
    indexes = {"scenarios": None if scenarios is None else scenarios.index, "dispatch": found.index}
    columns = {}
    for name, values in given.items():
        columns[name], indexes[name] = by_unit(case, name, values)
        counts[name] = len(columns[name])
    if len(set(counts.values()) - {1}) > 1:
        several = " and ".join(f"{count:,} in {name}" for name, count in counts.items() if count > 1)
        raise InputError(f"expected one row of set points, or one for each scenario, got {several}")
    index = common_index({name: index for name, index in indexes.items() if index is not None and len(index) > 1})
    set_points = found.set_points
    for name, values in columns.items():
        set_points = _replaced(case, set_points, name, values, scenarios)
    return found._replace(set_points=set_points, index=index)


def _of_solution(case: Case, solution: Solution) -> Dispatch:
    """It may be a solution of the case before an edit, such as other ratings or a branch more."""
    theirs, point = solution.case, solution.answers.point
    for name in ("buses", "generators", "dc_lines", *["branches"] * bool(theirs.controls)):
        if not np.array_equal(getattr(case, name).id, getattr(theirs, name).id):
            raise InputError(
                f"dispatch: expected a solution of {case.name}, got one of {theirs.name} with other {name}"
            )
    for row in np.flatnonzero((solution.answers.status == Status.FAILED) | np.isnan(point.injection[:, 0]))[:1]:
        which = "it" if solution.scenarios is None else f"scenario {row}"
        raise InputError(f"dispatch: expected a solution with a dispatch, but {which} has none; take s[s.solved]")
    found, n = set_points_at(theirs, point), len(solution)
    value = found.value * (theirs.base_mva / case.base_mva)
    if theirs.controls:
        case = case.built(_with_settings_of, theirs)
    setting = found.setting if theirs.controls else network_of(case).controls.nominal[None]
    wiring = wiring_of(case)
    vm = np.atleast_2d(solution.vm)[:, np.where(wiring.regulated < 0, wiring.bus, wiring.regulated)]
    # The DC model's voltages are all 1 by assumption, and no set points.
    vm = np.where(np.isnan(vm) | np.isnan(np.atleast_2d(solution.qg)[:, :1]), case.built(own_set_points).vm, vm)
    index = None if solution.scenarios is None or n == 1 else solution.scenarios.index
    return Dispatch(case, SetPoints(value, vm, setting), start_at(point.va, point.vm), index, False)


def storage_beside(solution: Solution, scenarios: Scenarios | None) -> Array | None:
    """What the stores of a time series give, if `scenarios` are the loads that it was given. See `Dispatch.storage`."""
    if not isinstance(solution, WithStorage):
        return None
    net, gross, given = (_demand(solution.case, each) for each in (solution.scenarios, solution.gross, scenarios))
    for theirs, storage in ((net, None), (gross, gross - net)):
        if given.shape[1] in (1, theirs.shape[1]) and np.allclose(given[0], theirs[0], 1e-9, 1e-9):
            return storage
    raise InputError(
        "scenarios: expected the loads of the time series or its solution.scenarios, as its dispatch rests on storage. "
        "For others, change solution.scenarios, whose demand is net of storage, and give the set points as arrays"
    )


def less_storage(case: Case, scenarios: Scenarios | None, storage: Array | None) -> Scenarios | None:
    if storage is None:
        return scenarios
    scenarios = Scenarios(pd=case.pd) if scenarios is None else scenarios
    (pd, qd), n = _demand(case, scenarios) - storage, max(len(scenarios), storage.shape[1])
    return replace(repeated(scenarios, n), pd=pd.repeat(n // len(pd), 0), qd=qd.repeat(n // len(pd), 0))


def repeated(scenarios: Scenarios, n: int) -> Scenarios:
    """With `n` rows, from as many or from one."""
    return scenarios if len(scenarios) == n else replace(scenarios, index=None)[np.zeros(n, int)]


def _demand(case: Case, scenarios: Scenarios | None) -> Array:
    """(2, n or 1, n_bus)"""
    given = {} if scenarios is None else scenarios.given()
    qd = given["qd"] if "qd" in given else reactive_demand(case, given.get("pd"))
    return np.stack(np.broadcast_arrays(given.get("pd", case.pd[None]), qd))


def require_no_controls(case: Case, who: str) -> None:
    """The case of a solution keeps the `controls` that it was solved with."""
    if case.controls:
        raise InputError(f"controls: {who} cannot set {' or '.join(case.controls)}; give it the case without them")


def _with_settings_of(case: Case, other: Case) -> Case:
    names = [f"{kind}_{end}" for kind in ("tap", "shift") for end in ("min", "max")]
    branches = case.branches.replace(**{name: getattr(other.branches, name) for name in names})
    # What the banks inject is counted from where they stand, so they are the other case's too.
    switched = {"shunts": other.shunts} if "shunts" in other.controls else {}
    return case.replace(branches=branches, controls=other.controls, **switched)


def _by_name(case: Case, dispatch: Any) -> dict[str, Any]:
    if isinstance(dispatch, str | os.PathLike):
        return opfnet.read_dispatch(dispatch, case)
    if isinstance(dispatch, Mapping):
        return {require_choice("dispatch", name, SET_POINTS): values for name, values in dispatch.items()}
    if hasattr(dispatch, "columns") and (named := [name for name in SET_POINTS if name in dispatch.columns]):
        if dispatch.index.nlevels > 1:  # as a solution's table; unstacking would sort its scenarios
            return {name: dispatch[name].unstack().loc[dispatch.index.unique(0)] for name in named}
        return {name: dispatch[name] for name in named}
    if not np.iterable(dispatch):
        raise InputError(f"dispatch: expected a Solution, set points or the path of a table, got {dispatch!r}")
    return {"pg": dispatch}


def by_unit(case: Case, name: str, given: Any) -> tuple[Array, Any]:
    """(n, n_gen) with NaN for a unit that is not named, and the labels of the rows. Columns match as in Scenarios."""
    if isinstance(given, str | os.PathLike):
        found = opfnet.read_dispatch(given, case, quantity=name)
        if list(found) != [name]:
            raise InputError(
                f"{name}: expected a table of {name} alone, got {' and '.join(found)}; give it as dispatch="
            )
        given = found[name]
    named = {"labels": {"cost_quadratic": list(given)}} if isinstance(given, Mapping) else {}
    given = np.column_stack(np.broadcast_arrays(*given.values())) if named else given
    given = np.full(case.n_gen, given) if np.ndim(given) == 0 else given
    try:
        rows = Scenarios(cost_quadratic=given, **named).aligned(case)  # any finite number for each generator
    except InputError as error:
        raise InputError(str(error).replace("cost_quadratic", name)) from error
    if not len(rows):
        raise InputError(f"{name}: expected at least one row, got none")
    is_named = rows.marks("cost_quadratic", case.generators) if rows.named else True
    return np.where(is_named, rows.cost_quadratic, np.nan), rows.index


def common_index(indexes: dict[str, Any]) -> Any:
    """Rows go together by position, so labels that say otherwise are refused. Positions themselves say nothing."""
    telling = {name: index for name, index in indexes.items() if not np.array_equal(index, np.arange(len(index)))}
    for name, index in list(telling.items())[1:]:
        first, labels = next(iter(telling.items()))
        for row in np.flatnonzero(np.asarray(index, object) != np.asarray(labels, object))[:1]:
            if str(index[row]) != str(labels[row]):
                raise InputError(f"{name}: expected the row {labels[row]} where {first} have it, got {index[row]}")
    return next(iter((telling or indexes).values()), None)


def _replaced(case: Case, set_points: SetPoints, name: str, values: Array, scenarios: Scenarios | None) -> SetPoints:
    units, n_gen = case.generators, case.n_gen
    is_given, held = ~np.isnan(values), wiring_of(case).regulated[n_gen : 2 * n_gen]
    is_partial = not is_given.all()
    ever_on = units.in_service | (False if scenarios is None else scenarios.marks("generator_on", units))

    def reject(bad: Array, expected: str) -> None:
        for row, unit in np.argwhere(bad & is_given)[:1]:
            where = f"{name} of generator {units.called([unit])[0]}" + f" in scenario {row}" * (len(values) > 1)
            raise InputError(f"{where}: expected {expected}, got {values[row, unit]:g}")

    # Values for all units at once may hold those that have no use, as a solution's do.
    if name == "vm":
        reject(is_partial & (held < 0), "none, as it keeps its qg; case.edit can set holds_voltage")
        reject(ever_on & ((values < PLAUSIBLE[0]) | (values > PLAUSIBLE[1])), "a voltage in p.u.")
        holding = np.flatnonzero((held >= 0) & ever_on & is_given[0])
        of_bus = np.full((len(values), case.n_bus + 1), np.nan)
        of_bus[:, held[holding]] = values[:, holding]
        reject(ever_on & (np.abs(of_bus[:, held] - values) > 1e-9), "the same as for the other units at its bus")
        vm = of_bus[:, wiring_of(case).regulated]
        vm[:, n_gen : 2 * n_gen] = np.where(held < 0, values, vm[:, n_gen : 2 * n_gen])
        return set_points._replace(vm=np.where(np.isnan(vm), set_points.vm, vm))
    reject(~ever_on & (values != 0) & (values != getattr(units, name)), "0, as it is out of service")
    if name == "qg":
        reject(is_partial & (held >= 0), "none, as it holds a voltage; case.edit can clear holds_voltage")
        reject(is_partial & ~np.isnan(units.q_per_p), "none, as its power factor is fixed")
        values = np.where(np.isnan(units.q_per_p), values, 0)
    value = np.array(
        np.broadcast_to(set_points.value, (max(len(values), len(set_points.value)), set_points.value.shape[1]))
    )
    columns = slice(n_gen) if name == "pg" else slice(n_gen, 2 * n_gen)
    value[:, columns] = np.where(is_given, values / case.base_mva, value[:, columns])
    return set_points._replace(value=value)
