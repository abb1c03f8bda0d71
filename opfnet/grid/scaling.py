"""A case whose baseMVA is far from the size of its loads is solved on a base that fits them.

Tolerances, starts and barriers are all in per unit. They are right where a bus draws about 1 p.u., give or take.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from opfnet.grid.answers import Answers, Point
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case

F = TypeVar("F", bound=Callable)

ORDINARY = (3e-3, 30.0)  #: p.u.; the range of a bus's mean demand in which a case keeps its own base
FITTING = 0.3  #: p.u.; that demand on any other base


def on_fitting_base(solve: F) -> F:
    """For a function `solve(case, batch, answers, start, ...)`. Its `violation` stays in p.u. of the base it used."""

    @wraps(solve)
    def rebased(
        case: Case, batch: Batch, answers: Answers, start: Point | None = None, *more: Any, **named: Any
    ) -> None:
        fitting = case.built(_fitting)
        if fitting is None:
            return solve(case, batch, answers, start, *more, **named)
        factor = case.base_mva / fitting.base_mva
        solve(fitting, scaled_batch(batch, factor), answers, start and scaled_point(start, factor), *more, **named)
        answers.point.put(slice(None), scaled_point(answers.point, 1 / factor))
        for powers in (answers.flow, answers.shed, answers.imbalance):
            powers /= factor
        # The duals of an infeasible scenario are in p.u. of unserved load.
        for duals in answers.point.duals():
            duals[answers.is_infeasible()] /= factor

    return cast(F, rebased)


def fitting_case(case: Case) -> Case:
    """The case on the base on which it is solved."""
    return case.built(_fitting) or case


def _fitting(case: Case) -> Case | None:
    buses, units, branches = case.buses, case.generators, case.branches
    sizes = np.hypot(buses.pd + buses.pd_current, buses.qd + buses.qd_current)[buses.in_service]
    if not sizes.any():
        # Demand will come in scenarios. A branch typically carries a tenth of a radian.
        impedance = np.hypot(branches.r, branches.x)[branches.in_service]
        carried = 0.1 * case.base_mva / np.median(impedance) if len(impedance) else np.inf
        sizes = np.array([min(np.abs(units.pg_max).sum(), carried) / 10])
    typical = sizes[sizes > 0].mean() / case.base_mva if sizes.any() else 1.0
    if ORDINARY[0] <= typical <= ORDINARY[1] or not np.isfinite(typical):
        return None
    ratio = typical / FITTING
    changed = {name: getattr(branches, name) * ratio for name in ("r", "x")}
    changed |= {name: getattr(branches, name) / ratio for name in ("g_from", "b_from", "g_to", "b_to")}
    if rows := case.further_rows:
        rows = replace(rows, of_vm=rows.of_vm / ratio, lower=rows.lower / ratio, upper=rows.upper / ratio)
    return case.replace(base_mva=case.base_mva * ratio, branches=branches.replace(**changed), further_rows=rows)


def scaled_batch(batch: Batch, factor: float) -> Batch:
    names = "load", "lower", "upper", "row_lower", "row_upper", "stranded", "rating"
    powers = {name: getattr(batch, name) * factor for name in names}
    return batch._replace(**powers, cost=batch.cost / factor ** np.arange(batch.cost.shape[2]))


def scaled_point(point: Point, factor: float) -> Point:
    prices = {name: getattr(point, name) / factor for name in ("price", "rating_dual", "row_dual")}
    return point._replace(**prices, injection=point.injection * factor)
