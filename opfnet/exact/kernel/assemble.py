"""Move to the next iterate, and build its residuals and KKT matrix.

The unknown for a magnitude is its relative change, dvm / vm, which makes every derivative of a flow a term of the flow.
Units and limits are condensed into the 4x4 blocks of their buses.
"""

from __future__ import annotations

from typing import NamedTuple

from opfnet.exact.kernel.lanes import Real, cos_sin, inlined, larger, largest, parts, quad, total
from opfnet.exact.kernel.limits import Move, advance
from opfnet.exact.kernel.memory import Record, Work
from opfnet.exact.kernel.model import Model, Settings

HELD = 1e20  #: on the diagonal, it keeps an unknown where it is
REGULAR = 1e-9  #: on the diagonal, it keeps a pivot that nothing else touches


class Terms(NamedTuple):
    """What one branch end adds, in the angle difference (a), its own magnitude (o) and the other end's (t)."""

    p: Real  #: the flow
    q: Real
    mutual_p: Real  #: its derivative in t, and, turned by 90°, in a
    mutual_q: Real
    p_by_own: Real
    q_by_own: Real
    a: Real  #: the gradient of the Lagrangian
    o: Real
    t: Real
    aa: Real  #: its Hessian, with the rating condensed
    ao: Real
    at: Real
    oo: Real
    ot: Real
    tt: Real
    h: Real  #: the rating
    product: Real


@inlined
def assemble(model: Model, settings: Settings, work: Work, any_fresh: bool) -> None:
    """Also leave the measures of the iterate in `work.control`."""
    control = work.control[0]
    steps = control.primal_step, control.dual_step
    move = Move(*steps, control.fresh, any_fresh, settings.barrier, settings.floor, settings.least_kept)
    zero = 0.0 * control.fresh
    control.gap = control.primal = control.dual = control.turnover = zero
    for index in model.schedule.fill:
        block = work.blocks[index]
        block.va.all = block.vm.all = block.p.all = block.q.all = quad(zero, zero, zero, zero)
    _buses(model, settings, work, move)
    _units(model, work, move)
    _branches(model, work, move)
    _angles(model, work, move)
    _measure(model, work)


@inlined
def _buses(model: Model, settings: Settings, work: Work, move: Move) -> None:
    control = work.control[0]
    gap, primal, zero = control.gap, control.primal, 0.0 * move.fresh
    elastic = quad(zero, zero, zero, zero)
    # Power that appears or vanishes at a price is the dual of a limit on the bus's price, so the steps change places.
    swapped = Move(move.dual, move.primal, move.fresh, move.any_fresh, move.barrier, move.floor, move.least_kept)
    for i in range(len(work.buses)):
        bus, data, block = work.buses[i], model.buses[i], work.blocks[model.schedule.start[i]]
        bus.x.all += bus.step.all * quad(move.primal, move.primal * bus.x.vm, move.dual, move.dual)
        va, vm, price_p, price_q = parts(bus.x.all)
        cos, sin = cos_sin(va)
        bus.real, bus.imag = vm * cos, vm * sin
        w = vm * vm
        shunt_p, shunt_q = data.shunt_p * w * bus.live, data.shunt_q * w * bus.live
        drawn_p, drawn_q = shunt_p + data.current_p * (vm * bus.live), shunt_q + data.current_q * (vm * bus.live)
        slope_p, slope_q = drawn_p + shunt_p, drawn_q + shunt_q
        by_shunt = 2 * (price_p * shunt_p + price_q * shunt_q)

        z_low, weight_low, product_low = advance(bus.low, data.vm_min - vm, move)
        z_high, weight_high, product_high = advance(bus.high, vm - data.vm_max, move)
        beyond = quad(price_p, price_q, -price_p, -price_q) - settings.elastic_price
        amounts, weights, products = advance(bus.elastic, beyond, swapped)
        short_p, short_q, excess_p, excess_q = parts(amounts)
        give_p, give_q, take_p, take_q = parts(weights)
        gap += product_low + product_high + total(products)
        primal = larger(larger(bus.low.h, bus.high.h), primal)
        elastic += amounts

        bus.residual.all = quad(
            zero,
            price_p * slope_p + price_q * slope_q + (z_high - z_low) * vm,
            bus.pd + drawn_p + (excess_p - short_p),
            bus.qd + drawn_q + (excess_q - short_q),
        )
        ridge = 0.02 * control.shift + REGULAR
        curvature = by_shunt + (weight_low + weight_high) * w + ridge + HELD * data.vm_held
        block.va.all = quad(ridge + HELD * (1 - bus.va_free), zero, zero, zero)
        block.vm.all = quad(zero, curvature, slope_p, slope_q)
        block.p.all = quad(zero, zero, -(give_p + take_p + 1e-12), zero)
        block.q.all = quad(zero, zero, zero, -(give_q + take_q + 1e-12))
    control.gap, control.primal, control.elastic = gap, primal, total(elastic)


@inlined
def _units(model: Model, work: Work, move: Move) -> None:
    control = work.control[0]
    gap, primal, dual, turnover = control.gap, control.primal, control.dual, control.turnover
    unexplained = 0.0 * move.fresh
    for j in range(len(work.units)):
        unit, data = work.units[j], model.units[j]
        bus, block = work.buses[data.bus], work.blocks[model.schedule.start[data.bus]]
        x = unit.x = unit.x + move.primal * unit.step
        z_low, weight_low, product_low = advance(unit.low, unit.lower - x, move)
        z_high, weight_high, product_high = advance(unit.high, x - unit.upper, move)
        # A concave cost keeps its gradient but not its curvature, which would spoil the count of negative pivots.
        inverse = unit.inverse = unit.free / (2 * larger(unit.quadratic, 0.0) + weight_low + weight_high + REGULAR)
        earned = data.p * bus.x.p + unit.q * bus.x.q
        bus.residual.p -= data.p * x
        bus.residual.q -= unit.q * x
        block.p.p -= data.p * data.p * inverse
        block.p.q -= data.p * unit.q * inverse
        block.q.q -= unit.q * unit.q * inverse
        if data.share != 0:
            other = work.buses[data.other]
            earned += data.share * other.x.p
            other.residual.p -= data.share * x
            work.blocks[model.schedule.start[data.other]].p.p -= data.share * data.share * inverse
            work.blocks[data.block].p.p -= data.share * inverse
        unit.residual = unit.free * (unit.linear + 2 * unit.quadratic * x - earned - z_low + z_high)
        gap += product_low + product_high
        primal = larger(larger(unit.low.h, unit.high.h), primal)
        dual, unexplained = larger(abs(unit.residual), dual), unexplained + abs(unit.residual)
        turnover += abs(unit.constant + (unit.linear + unit.quadratic * x) * x)
    control.gap, control.primal, control.dual, control.turnover = gap, primal, dual, turnover
    control.unexplained = unexplained


@inlined
def _branches(model: Model, work: Work, move: Move) -> None:
    control = work.control[0]
    gap, primal, zero = control.gap, control.primal, 0.0 * move.fresh
    for b in range(len(work.branches)):
        branch, data = work.branches[b], model.branches[b]
        near, far = work.buses[data.near.bus], work.buses[data.far.bus]
        c = branch.on * (near.real * far.real + near.imag * far.imag)
        s = branch.on * (near.imag * far.real - near.real * far.imag)
        n = _end(branch.near, data.near, near, (branch.on, c, s), data.limits_current, move)
        f = _end(branch.far, data.far, far, (branch.on, c, -s), data.limits_current, move)
        gap += n.product + f.product
        primal = larger(larger(n.h, f.h), primal)

        # Negative prices make losses a gain, and the Hessian concave. The shift stiffens such branches most, where
        # one on the diagonal alone would hold back the whole grid.
        spring = control.shift * (50 * larger(n.t + f.t, 0.0) + 10 * abs(n.a - f.a))
        angle, by_near, by_far = n.aa + f.aa + spring, n.ao - f.at, n.at - f.ao
        near.residual.all += quad(n.a - f.a, n.o + f.t, n.p, n.q)
        far.residual.all += quad(f.a - n.a, f.o + n.t, f.p, f.q)
        _add_diagonal(work.blocks[model.schedule.start[data.near.bus]], n, angle, by_near, n.oo + f.tt + spring)
        _add_diagonal(work.blocks[model.schedule.start[data.far.bus]], f, angle, -by_far, f.oo + n.tt + spring)
        block = work.blocks[data.block]
        by_va, by_vm = (
            quad(-angle, -by_near, n.mutual_q, -n.mutual_p),
            quad(by_far, n.ot + f.ot - spring, n.mutual_p, n.mutual_q),
        )
        by_p, by_q = quad(f.mutual_q, f.mutual_p, zero, zero), quad(-f.mutual_p, f.mutual_q, zero, zero)
        if not data.is_first:
            by_va, by_vm, by_p, by_q = (
                by_va + block.va.all,
                by_vm + block.vm.all,
                by_p + block.p.all,
                by_q + block.q.all,
            )
        block.va.all, block.vm.all, block.p.all, block.q.all = by_va, by_vm, by_p, by_q
    control.gap, control.primal = gap, primal


@inlined
def _add_diagonal(block: Record, end: Terms, aa: Real, ao: Real, oo: Real) -> None:
    block.va.all += quad(aa, ao, -end.mutual_q, end.mutual_p)
    block.vm.all += quad(0.0, oo, end.p_by_own, end.q_by_own)


@inlined
def _end(end: Record, data: Record, bus: Record, lifted: tuple, limits_current: float, move: Move) -> Terms:
    """The rating is h = |S|² / rating² - 1, with vm² in place of the 1 if it limits the current."""
    on, c, s = lifted
    w = bus.x.vm * bus.x.vm
    own_p, own_q = data.own_p * (w * on), data.own_q * (w * on)
    mutual_p, mutual_q = data.mutual_p * c - data.mutual_q * s, data.mutual_q * c + data.mutual_p * s
    p, q = own_p + mutual_p, own_q + mutual_q
    p_by_own, q_by_own = p + own_p, q + own_q

    allowance = limits_current * w
    h = (p * p + q * q) * data.per_rating - allowance - (1 - limits_current)
    z, weight, product = advance(end.limit, h, move)
    slope_p, slope_q = 2 * data.per_rating * p, 2 * data.per_rating * q
    by_angle = end.by_angle = slope_q * mutual_p - slope_p * mutual_q
    by_own = end.by_own = slope_p * p_by_own + slope_q * q_by_own - 2 * allowance
    by_other = end.by_other = slope_p * mutual_p + slope_q * mutual_q

    value_p, value_q = bus.x.p + z * slope_p, bus.x.q + z * slope_q
    along, across = value_p * mutual_p + value_q * mutual_q, value_q * mutual_p - value_p * mutual_q
    own = 2 * (value_p * own_p + value_q * own_q - z * allowance)
    bend = 2 * data.per_rating * z
    round_ = bend * (mutual_p * mutual_p + mutual_q * mutual_q)
    weighted_angle, weighted_own = weight * by_angle, weight * by_own
    return Terms(
        p, q, mutual_p, mutual_q, p_by_own, q_by_own, across, own + along, along,
        round_ - along + weighted_angle * by_angle,
        across + bend * (mutual_p * q_by_own - mutual_q * p_by_own) + weighted_angle * by_own,
        across + weighted_angle * by_other,
        own + bend * (p_by_own * p_by_own + q_by_own * q_by_own) + weighted_own * by_own,
        along + bend * (mutual_p * p_by_own + mutual_q * q_by_own) + weighted_own * by_other,
        round_ + weight * by_other * by_other,
        h, product,
    )  # fmt: skip


@inlined
def _angles(model: Model, work: Work, move: Move) -> None:
    control = work.control[0]
    gap, primal = control.gap, control.primal
    for k in range(len(work.angles)):
        angle, data = work.angles[k], model.angles[k]
        near, far = work.buses[data.near], work.buses[data.far]
        difference = near.x.va - far.x.va
        # Across an open branch both limits read -1 <= 0.
        z_low, weight_low, product_low = advance(angle.low, angle.on * (data.lower + 1 - difference) - 1, move)
        z_high, weight_high, product_high = advance(angle.high, angle.on * (difference - data.upper + 1) - 1, move)
        gap += product_low + product_high
        primal = larger(larger(angle.low.h, angle.high.h), primal)
        pull, weight = angle.on * (z_high - z_low), angle.on * (weight_low + weight_high)
        near.residual.va += pull
        far.residual.va -= pull
        work.blocks[model.schedule.start[data.near]].va.va += weight
        work.blocks[model.schedule.start[data.far]].va.va += weight
        work.blocks[data.block].va.va -= weight
    control.gap, control.primal = gap, primal


@inlined
def _measure(model: Model, work: Work) -> None:
    control = work.control[0]
    zero = 0.0 * control.fresh
    worst, dearest = quad(control.dual, zero, control.primal, zero), quad(zero, zero, zero, zero)
    for i in range(len(work.buses)):
        bus = work.buses[i]
        worst = larger(abs(bus.residual.all) * quad(bus.va_free, 1.0 - model.buses[i].vm_held, 1.0, 1.0), worst)
        dearest = larger(abs(bus.x.all), dearest)
    in_va, in_vm, in_p, in_q = parts(worst)
    control.dual, control.primal = larger(in_va, in_vm), larger(in_p, in_q)
    control.price = largest(dearest * quad(0.0, 0.0, 1.0 + zero, 1.0))
