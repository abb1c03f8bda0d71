"""The interior-point algebra of one inequality h(x) <= 0, with slack s and dual z.

With g the change of h along the step, the Newton equations give

    dz = push + weight·g        ds = -g - h - s + PROXIMAL·dz

so a limit adds weight·∇h·∇hᵀ to the KKT matrix and -push·∇h to the right-hand side.
"""

from __future__ import annotations

from typing import NamedTuple

from opfnet.kernel.lanes import Real, inlined, larger, select
from opfnet.kernel.memory import Record

#: Caps z / s. Without it, cancellation near the optimum fakes a wrong inertia.
PROXIMAL = 1e-7


class Move(NamedTuple):
    """How to get from the last iterate to this one."""

    primal: Real  #: step lengths
    dual: Real
    fresh: Real  #: 1 in a lane that has just been given a scenario, whose limits have a dual but no slack yet
    any_fresh: bool
    barrier: Real  #: the s·z of a limit that starts now
    floor: Real  #: as in Settings
    least_kept: float
    dormant_below: float


class Aim(NamedTuple):
    """What a Newton step aims at: s·z = target - damping·ds·dz, with the steps of the predictor.

    Where the predictor runs far past a limit, ds·dz says nothing of the shorter step that is taken, so it is curbed.
    """

    target: Real
    damping: Real  #: 0 for the predictor, and 1 for the corrector
    curb: Real  #: the least ds·dz, as a multiple of s·z


class Reach(NamedTuple):
    """What the limits say of a step: 1 over the longest lengths, and the sums that give s·z after it."""

    primal: Real
    dual: Real
    z_ds: Real
    s_dz: Real
    ds_dz: Real


@inlined
def advance(limit: Record, h: Real, move: Move) -> tuple[Real, Real, Real]:
    """Take the step and note the new `h`. Return the dual, the weight and s·z."""
    s = larger(move.least_kept * limit.s, limit.s + move.primal * limit.ds)
    z = larger(move.least_kept * limit.z, limit.z + move.dual * limit.dz)
    if move.any_fresh:
        given = larger(limit.z, move.barrier / move.floor)
        centred = larger(-h, move.barrier / given)
        fresh = move.fresh > 0
        s, z = select(fresh, centred, s), select(fresh, larger(limit.z, move.barrier / centred), z)
        limit.ds, limit.dz = select(fresh, 0.0, limit.ds), select(fresh, 0.0, limit.dz)
    inverse = 1 / (s + PROXIMAL * z)
    limit.h, limit.s, limit.z, limit.inverse = h, s, z, inverse
    return z, z * inverse, s * z


@inlined
def push(limit: Record, aim: Aim) -> Real:
    second_order = larger(aim.curb * (limit.s * limit.z), limit.ds * limit.dz)
    return (aim.target - aim.damping * second_order + limit.z * limit.h) * limit.inverse


@inlined
def follow(limit: Record, change: Real, aim: Aim, reach: Reach) -> Reach:
    """Find ds and dz for a step that changes h by `change`, and add them to `reach`."""
    s, z = limit.s, limit.z
    dz = push(limit, aim) + z * limit.inverse * change
    ds = PROXIMAL * dz - change - limit.h - s
    limit.ds, limit.dz = ds, dz
    z_ds, s_dz, per_product = z * ds, s * dz, -1 / (s * z)
    return Reach(
        larger(z_ds * per_product, reach.primal),
        larger(s_dz * per_product, reach.dual),
        reach.z_ds + z_ds,
        reach.s_dz + s_dz,
        reach.ds_dz + ds * dz,
    )


@inlined
def advance_range(pair: Record, below: Real, above: Real, move: Move) -> tuple[Real, Real, Real, Real]:
    """`advance` the `low` and the `high` limit of one value, which is `below` the one and `above` the other.

    Return their pull on the value, their weight, their s·z and their violation.
    """
    z_low, weight_low, product_low = advance(pair.low, below, move)
    z_high, weight_high, product_high = advance(pair.high, above, move)
    return z_high - z_low, weight_low + weight_high, product_low + product_high, larger(below, above)


@inlined
def push_range(pair: Record, aim: Aim) -> Real:
    """What the two add to the value's right-hand side."""
    return push(pair.low, aim) - push(pair.high, aim)


@inlined
def follow_range(pair: Record, change: Real, aim: Aim, reach: Reach) -> Reach:
    return follow(pair.high, change, aim, follow(pair.low, -change, aim, reach))


@inlined
def start_range(pair: Record, dual: float) -> None:
    """In one lane. A dual is positive at the top of a range and negative at its bottom."""
    pair.low.z, pair.high.z = max(-dual, 0.0), max(dual, 0.0)
