"""The decisions of the interior point, made for one lane at a time."""

from __future__ import annotations

import math

from opfnet.kernel.lanes import inlined
from opfnet.kernel.memory import Record
from opfnet.kernel.problem import Settings

RUNNING, CONVERGED, DOUBTFUL, STALLED = range(4)

# Each is well inside the checker's.
GAP = 1e-6  #: of the objective
PRIMAL = 5e-7
DUAL = 5e-5  #: of the largest price
# For a solve that stops at a tolerance.
WIDEST_GAP = 1e-3  #: however large the tolerance, so that no point is feasible but dear
DUAL_PER_GAP = 500.0

FIRST_SHIFT = 2e-3
SETTLING = 6  #: iterations in which prices say nothing yet


@inlined
def begin(control: Record, scenario: int) -> None:
    control.scenario, control.fresh, control.iterations, control.rounds = scenario, 1.0, 0.0, 0.0
    control.primal_step = control.dual_step = control.shift = control.last_shift = control.length = 0.0
    control.rejected, control.best, control.best_at = 0.0, math.inf, 0.0


@inlined
def outcome(control: Record, settings: Settings, n_limit: int) -> int:
    if not math.isfinite(control.gap + control.turnover):
        return STALLED
    # A marginal cost that the prices do not explain is a saving that may be left, as the gap is.
    gap = max(control.gap, 0.2 * control.unexplained) / _objective_size(control, settings)
    dual = control.dual / _price_size(control)
    # The limits that are left out must not leave more of the gap to the others, whose duals would be less exact.
    error = max(gap / GAP * n_limit / (n_limit - control.dormant), control.primal / PRIMAL, dual / DUAL)
    unpaid = control.primal * control.price / _objective_size(control, settings)  # what a violation may save
    if error < settings.leeway or _is_near(control, settings, max(gap, dual / DUAL_PER_GAP, unpaid)):
        return CONVERGED
    if control.price > settings.doubtful_price and control.iterations > SETTLING:
        return DOUBTFUL
    if error < 0.9 * control.best:
        control.best, control.best_at = error, control.iterations
    out_of_patience = control.iterations - control.best_at > settings.patience
    if out_of_patience or control.iterations >= settings.max_iterations or control.shift > 1e12:
        return STALLED
    return RUNNING


@inlined
def _is_near(control: Record, settings: Settings, gap: float) -> bool:
    """Within the tolerance, if there is one. `primal` does not see elastic power, which flows only at a high price."""
    is_feasible = control.primal < settings.tolerance and control.price < settings.doubtful_price
    return is_feasible and gap <= min(settings.tolerance, WIDEST_GAP)


@inlined
def _price_size(control: Record) -> float:
    return max(control.price, 1 / control.cost_scale)


@inlined
def _objective_size(control: Record, settings: Settings) -> float:
    charge = settings.elastic_price * control.elastic if control.elastic > 1e-5 else 0.0
    return max(control.turnover + charge, 5e-3 * _price_size(control))


@inlined
def has_minimum(control: Record, n_node: int) -> bool:
    """Whether the Hessian is positive along the balances: only the prices may give negative pivots."""
    return control.negative <= 2 * n_node


@inlined
def choose_target(control: Record, settings: Settings, n_limit: int) -> None:
    """Mehrotra's rule, from how far the predictor got."""
    barrier = control.mean = control.gap / (n_limit - control.dormant)
    target = barrier * min(1.0, control.affine / control.gap) ** 3
    enough = 0.3 * max(GAP, 0.5 * min(settings.tolerance, WIDEST_GAP)) * _objective_size(control, settings) / n_limit
    # While the Hessian needs a shift the iterate is still travelling, and a barrier that collapses would jam the steps.
    while_shifted = min(barrier, 3 * control.shift * control.length**2)
    control.target = max(target, settings.leeway * enough, while_shifted)
    control.damping = 1.0


@inlined
def accept_step(control: Record, settings: Settings) -> None:
    """Of thousands of limits a few always block early. Stepping past those, which `advance` clips, saves iterations."""
    control.primal_step = min(1.0, settings.primal_overshoot * control.primal_step)
    control.dual_step = min(1.0, settings.dual_overshoot * control.dual_step)
    control.barrier = max(control.target, (1 - min(control.primal_step, control.dual_step)) * control.mean)
    control.iterations += 1
    if control.shift > 0:
        control.last_shift = control.shift
        control.shift = (
            0.7 * control.shift if control.rejected else 0.25 * control.shift * (control.shift > FIRST_SHIFT)
        )
    control.rejected = 0.0


@inlined
def reject_step(control: Record) -> None:
    """Stay, and try again with a more convex Hessian."""
    control.primal_step = control.dual_step = 0.0
    control.rejected = 1.0
    if control.shift > 0:
        control.shift *= 4
    else:
        control.shift = control.last_shift / 3 if control.last_shift > 0 else FIRST_SHIFT
