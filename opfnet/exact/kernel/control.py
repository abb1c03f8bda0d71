"""The decisions of the interior point, made for one lane at a time."""

from __future__ import annotations

import math

from opfnet.exact.kernel.lanes import inlined
from opfnet.exact.kernel.memory import Record
from opfnet.exact.kernel.model import Settings

RUNNING, CONVERGED, NEEDS_ELASTIC, STALLED = range(4)


@inlined
def _size(control: Record, settings: Settings) -> float:
    """What the gap is relative to: the objective, with a floor for one that is nearly zero."""
    floor = 1e-3 * max(control.price, 1 / control.cost_scale)
    return max(control.turnover + settings.elastic_price * control.elastic * (control.elastic > 1e-5), floor)


@inlined
def outcome(control: Record, settings: Settings) -> int:
    if not math.isfinite(control.gap + control.turnover):
        return STALLED
    gap = control.gap / (settings.tolerance * _size(control, settings))
    dual = control.dual / (100 * settings.tolerance * max(control.price, 1e-2 * settings.cost_weight))
    error = max(gap, dual, control.primal / settings.feasible)
    if error <= 1:
        return CONVERGED
    penalty = settings.elastic_price * control.elastic
    if settings.give_up_elastic and control.gap < 0.1 * penalty and control.primal < 0.1 * control.elastic:
        return NEEDS_ELASTIC
    if error < 0.9 * control.best:
        control.best, control.best_at = error, control.iterations
    out_of_patience = control.iterations - control.best_at > settings.patience
    if out_of_patience or control.iterations >= settings.max_iterations or control.shift > 1e10:
        return STALLED
    return RUNNING


@inlined
def has_minimum(control: Record, n_bus: int) -> bool:
    """Whether the Hessian is positive along the balances: only the prices may give negative pivots."""
    return control.negative <= 2 * n_bus


@inlined
def choose_target(control: Record, settings: Settings, n_limit: int) -> None:
    """Mehrotra's rule, from how far the predictor got, with floors that keep the barrier from collapsing."""
    barrier = control.gap / n_limit
    target = barrier * min(1.0, (control.affine / control.gap) ** 3)
    enough = 0.3 * settings.tolerance * _size(control, settings) / n_limit
    while_infeasible = min(0.3 * barrier, 1e-3 * control.primal)
    while_shifted = min(barrier, 3 * control.shift * control.moved**2)
    control.target = max(target, enough, while_infeasible, while_shifted)
    reached = control.primal_step * control.dual_step
    control.damping = reached if reached < 0.1 else 1.0


@inlined
def accept_step(control: Record, settings: Settings) -> None:
    if control.primal_step < 1:
        control.primal_step *= settings.to_boundary
    if control.dual_step < 1:
        control.dual_step *= settings.to_boundary
    control.moved = control.primal_step * control.length
    control.iterations += 1
    if control.shift > 0:
        control.last_shift, control.shift = control.shift, 0.0


@inlined
def reject_step(control: Record, settings: Settings) -> None:
    """Stay, and try again with a more convex Hessian."""
    control.primal_step = control.dual_step = 0.0
    if control.shift > 0:
        control.shift *= 3
    else:
        control.shift = control.last_shift / 3 if control.last_shift > 0 else 1e-3
