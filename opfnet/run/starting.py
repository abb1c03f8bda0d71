"""Starts and base points: the user's, or by default one that does not give away the scenario's own optimum."""

from __future__ import annotations

from typing import Any

import numpy as np

from opfnet.grid.answers import Answers, Point, Status, point_widths
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.ac.analysis import cold_start
from opfnet.methods.ac.solver import solve_exactly
from opfnet.methods.prediction import Predictor
from opfnet.methods.registry import METHODS, Engine, Method
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError

ALIKE = 1e-3  #: violation and complementarity within which a point is as good as a scenario's optimum


def require_model(model: Any, case: Case) -> None:
    """Refuse whatever is neither None nor a model of `case`."""
    if model is not None:
        if not hasattr(model, "require_case"):
            raise InputError(f"model: expected one from opfnet.train or opfnet.load_model, got {model!r}")
        model.require_case(case)


def checked_start(case: Case, method: Method, model: Predictor | None, start: Any, n: int) -> Point | None:
    """Check `model` and `start`, and return the latter as a point if the method has a use for it."""
    if model is not None and start is not None:
        raise InputError("expected model= or start=, got both")
    require_model(model, case)
    if model is None and method.needs_model:
        raise InputError(f"method {method.name!r} needs model=, from opfnet.train or opfnet.load_model")
    if start is None or not method.takes_start:
        return None
    point = _from_solution(case, start) if isinstance(start, Solution) else _from_voltages(case, start)
    network = network_of(case)
    fitting = {
        name: values for name, values in point._asdict().items() if values.shape[1] == point_widths(network)[name]
    }
    if not {"va", "injection", "angle_dual"} <= fitting.keys() or len(point.va) not in (1, n):
        raise InputError(
            f"start: expected 1 or {n} rows for the {case.n_bus} buses of {case.name}, got {point.va.shape}"
        )
    return Point.unknown(network, len(point.va), **fitting)  # it may come from the case with other rows or controls


def _from_solution(case: Case, start: Solution) -> Point:
    """It may be of the case with other reserves."""
    point, ours, theirs = start.answers.point, network_of(case).injections, network_of(start.case).injections
    if len(ours) == len(theirs):
        return point
    unknown = np.full((len(start), len(ours.holders.unit)), np.nan)
    return point._replace(injection=np.hstack([point.injection[:, : theirs.reserves.start], unknown]))


def given_start(
    case: Case, method: str, model: Predictor | None, start: Any, n: int, batch: Batch | None = None
) -> Point | None:
    """The start or base point for `batch`, by default the case itself, unless it is the model's to predict."""
    facts, own = METHODS[method], make_batch(case)
    point = checked_start(case, facts, model, start, n)
    if point is not None or model is not None or not facts.needs_base:
        return point
    if batch is None or batch is own:
        return _default_base(case, facts, own, None)[0]
    return _default_base(case, facts, batch, case.built(nominal_optimum))[0]


def around_default_base(case: Case, method: Method, engine: Engine) -> Engine:
    """`engine` for when its point is the nominal optimum or None. The rounds towards another base count as its work."""

    def solve(batch: Batch, answers: Answers, nominal: Point | None) -> None:
        base, iterations, seconds = _default_base(case, method, batch, nominal)
        engine(batch, answers, base)
        answers.iterations[:] += iterations
        answers.time[:] += seconds

    return solve


def _default_base(case: Case, method: Method, batch: Batch, nominal: Point | None) -> tuple[Point, Array, Array]:
    """A base point for each scenario, and the iterations and seconds that it took.

    It is `nominal`, except where that is the scenario's own optimum. There the method works its way from flat
    voltages, with its default options: the published split, for one, would stall far from any optimum.
    """
    network = network_of(case)
    iterations, seconds = np.zeros(batch.n, np.int32), np.zeros(batch.n)
    base, is_own = (nominal or _flat(case)).take(np.zeros(batch.n, int)), np.full(batch.n, True)
    if nominal is not None:
        verdict = check(network, batch, base)
        is_own = np.maximum(verdict.violation, verdict.complementarity) <= ALIKE
    if len(rows := np.flatnonzero(is_own)):
        found = Answers.blank(network, len(rows))
        method.engine(method.name, case, 1, rounds="auto")(batch.take(rows), found, _flat(case))
        iterations[rows], seconds[rows] = found.iterations, found.time
        base.put(rows, _flat(case))
        reached = np.isfinite(found.cost) & ~found.is_infeasible()
        base.put(rows[reached], found.point.take(reached))
    return base, iterations, seconds


def _flat(case: Case) -> Point:
    """As flat as taps and phase shifters allow."""
    cold = case.built(cold_start)
    return _without_duals(case, cold.va, cold.vm)


def nominal_optimum(case: Case) -> Point:
    """For a case that cannot serve its own load, this is the state in which it serves the most."""
    answers = Answers.blank(network_of(case), 1)
    solve_exactly(case, make_batch(case), answers, None, 1)
    if answers.status[0] == Status.FAILED:
        raise InputError(f"{case.name} has no optimum of its own to use as a base point: give model= or start=")
    if answers.status[0] == Status.INFEASIBLE:
        return _from_voltages(case, Solution(case, None, "ac", answers).voltage)
    return answers.point


def _from_voltages(case: Case, voltages: Any) -> Point:
    voltages = np.atleast_2d(voltages)
    if voltages.dtype.kind != "c" or voltages.ndim != 2 or voltages.shape[1] != case.n_bus:
        raise InputError(
            f"start: expected a Solution or complex voltages for {case.n_bus} buses, "
            f"got {voltages.dtype} of shape {voltages.shape}"
        )
    voltages = np.where(make_batch(case).reference[:, network_of(case).node] < 0, 1, voltages)
    if not (np.isfinite(voltages) & (voltages != 0)).all():
        raise InputError("start: expected finite, non-zero voltages, got others")
    return _without_duals(case, np.angle(voltages), np.abs(voltages))


def _without_duals(case: Case, va: Array, vm: Array) -> Point:
    return Point.unknown(network_of(case), len(va), va=va, vm=vm)
