"""Derivatives of QCAC, also in its base voltages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of, sum_columns
from opfnet.grid.tables import Array
from opfnet.methods.ac.analysis import cold_start
from opfnet.methods.convex.lifted import Relaxed, build_lifted
from opfnet.methods.convex.on_kernel import CAREFUL, COLD, WARM
from opfnet.methods.convex.pairs import pairs_of
from opfnet.methods.convex.weights import Base, Penalty, base_of
from opfnet.methods.gradients.derivatives import Derivatives
from opfnet.methods.gradients.maps import Maps
from opfnet.methods.gradients.optimum import Optimum
from opfnet.methods.gradients.products import Map, map_of, picking, stacked
from opfnet.methods.gradients.system import Own, System

LEEWAY = 1e-3  #: so that few limits are in doubt when the polish begins


class QcacMaps(Maps):
    """The optima around `voltages`. Penalties are those of the case itself at `typical`, so no input moves them."""

    power = 2

    def __init__(self, case: Case, batch: Batch, voltages: Point, typical: Point, penalty: float) -> None:
        network, n, own = network_of(case), batch.n, make_batch(case)
        switched = own._replace(load=own.load.repeat(n, axis=0), branch_on=batch.branch_on, reference=batch.reference)
        weights, around = (base_of(case, switched, point, True, Penalty(penalty)) for point in (typical, voltages))
        self.base: Base = weights._replace(va=around.va, vm=around.vm, c=around.c, s=around.s)
        self.is_inside = self.base.vm == voltages.vm  #: a base magnitude beyond the case's range is moved into it
        answers, spare = Answers.blank(network, n), Answers.allocate(network, n)
        found, scratch = (
            Relaxed(each.point, each.flow, each.shed, np.empty(n), np.empty((n, 0)), np.empty((n, 0)))
            for each in (answers, spare)
        )
        cold = case.built(cold_start)
        warm = Point(*(np.where(np.isnan(ours), theirs, ours) for ours, theirs in zip(typical, cold, strict=True)))
        optimum = Optimum(case.built(_system), n, (batch, warm, self.base), found, scratch)
        is_served = ~batch.stranded.any(axis=1) & (batch.reference.max(axis=1) >= 0)
        rows = np.flatnonzero(np.broadcast_to(is_served, n))
        for start, settings in ((warm, WARM), (cold, COLD), (cold, CAREFUL)):
            optimum.inputs = batch, start, self.base
            rows = optimum.reach(rows, settings._replace(leeway=LEEWAY))
        answers.cost[:], answers.status[optimum.is_exact] = (
            check(network, batch, answers.point).cost,
            Status.APPROXIMATE,
        )
        super().__init__(case, batch, answers, optimum)

    def seen_by_base(self) -> list[Map]:
        """The unknowns in whose residuals the base appears, in the order of `by_base`."""
        slots, problem, unknown, network = self.system.slots, self.system.problem, self.system.unknown, self.network
        drops = slots.pairs["drop"][np.argsort(problem.pairs["source"])]
        branch = np.flatnonzero(pairs_of(self.case).of_branch >= 0)
        ranges = ((problem.angles["branch"], slots.angles), (np.arange(self.n_bus), self.buses))
        return [
            *(self.of(self.buses["x"][name]) for name in ("u", "v", "p", "q")),
            map_of(network.n_branch, (branch, unknown(drops[pairs_of(self.case).of_branch[branch]]), 1.0)),
            map_of(2 * network.n_branch, *((at, unknown(duals), 1.0) for duals, at in self.rated_ends())),
            *(
                map_of(size, (at, unknown(limits["high"]["z"]), 1.0), (at, unknown(limits["low"]["z"]), -1.0))
                for size, (at, limits) in zip((network.n_branch, self.n_bus), ranges, strict=True)
            ),
        ]

    def by_base(self, step: Sequence[Array]) -> tuple[Array, Array]:
        """How the Lagrangian's gradient in the base's angles and log-magnitudes changes along a step.

        With u = w / w₀ and the change of angle as unknowns, the base is only in flows, shunts and ranges. The power
        into an end is O + T. Turning its base by an angle adds j·T, and raising it adds 2·O + T there and T opposite.
        """
        network, point, base, n = self.network, self.point, self.base, self.batch.n
        turn, rise, d_p, d_q, d_drop, d_dual, d_angle, d_range = step
        here, there, on = network.ends.ravel(), network.ends[::-1].ravel(), np.tile(self.batch.branch_on, 2)
        voltage, w = base.vm * np.exp(1j * base.va), point.vm**2
        d_u, (p, q) = rise * w / base.vm**2, np.hsplit(self.answers.flow, 2)
        power, own = p + 1j * q, network.own.ravel() * w[:, here] * on
        d_z = 0.5 * (d_u[:, here] + d_u[:, there] - np.tile(d_drop, 2)) + 1j * (turn[:, here] - turn[:, there])
        d_own, d_mutual = own * rise[:, here], on * network.mutual.ravel() * voltage[:, here] * voltage[:, there].conj()
        d_mutual *= d_z

        dual, per_rating = np.zeros((n, 2 * network.n_branch)), 2 / self.batch.rating**2
        for duals, at in self.rated_ends():
            dual[:, at] = self.value(duals)
        price, d_price = (
            np.subtract(*np.hsplit(point.price / self.scale * np.repeat([1, 1j], self.n_bus), 2)),
            d_p - 1j * d_q,
        )
        value = price[:, here] + per_rating * dual * power.conj()
        d_value = d_price[:, here] + per_rating * (d_dual * power + dual * (d_own + d_mutual)).conj()
        of_mutual, of_own = d_value * (power - own) + value * d_mutual, (d_value * own + value * d_own).real
        of_own -= np.tile(network.limits_current, 2) * w[:, here] * (d_dual + dual * rise[:, here])

        def at_buses(at_own: Array, at_other: Array) -> Array:
            return (picking(here, self.n_bus).T @ at_own.T + picking(there, self.n_bus).T @ at_other.T).T

        by_turn = np.hstack([d_angle, np.zeros(d_angle.shape)]) - of_mutual.imag
        range_dual = self.value(self.buses["high"]["z"]) - self.value(self.buses["low"]["z"])
        by_size = 2 * w * (((d_price + price * rise) * network.shunt).real + d_range + range_dual * rise)
        return at_buses(by_turn, -by_turn), by_size + at_buses(2 * of_own + of_mutual.real, of_mutual.real)


class QcacDerivatives(Derivatives):
    """Its inputs may also be "vm" and "va", the base voltages."""

    def input(self, name: str) -> Map:
        return stacked(self.maps.seen_by_base()) if name == "base" else super().input(name)

    def gradients(self, weights: Mapping[str, Array], to: Sequence[str]) -> dict[str, Array]:
        others, maps, n_bus = [name for name in to if name not in ("vm", "va")], self.maps, self.case.n_bus
        if len(others) == len(to):
            return super().gradients(weights, to)
        found = super().gradients(weights, [*others, "base"])
        by_angle, by_size = maps.by_base(
            np.hsplit(found.pop("base"), np.cumsum([m.size for m in maps.seen_by_base()])[:-1])
        )
        # The voltages that come out move with the base even if the unknowns stay.
        by_angle += sum_columns(np.degrees(weights.get("va", np.zeros(n_bus))), self.network.node, n_bus)
        by_size += sum_columns(weights.get("vm", np.zeros(n_bus)), self.network.node, n_bus) * maps.point.vm
        is_counted = maps.is_live & maps.optimum.is_exact[:, None]
        by_angle = np.where(is_counted, by_angle, 0.0)
        # Each island's base is turned until its reference has its own angle.
        reference = np.broadcast_to(np.maximum(maps.batch.reference, 0), by_angle.shape)
        np.subtract.at(by_angle, (np.arange(self.n)[:, None], reference), by_angle.copy())
        return found | {
            "va": np.radians(by_angle),
            "vm": np.where(is_counted & maps.is_inside, by_size / maps.base.vm, 0),
        }


def _system(case: Case) -> System:
    network = network_of(case)
    is_limited = (np.isfinite(network.angle_min) | np.isfinite(network.angle_max)) & (
        network.ends[0] != network.ends[1]
    )
    problem = build_lifted(case, True, np.flatnonzero(is_limited), None)
    return System(problem, Own("pairs", "drop", problem.pairs["ridge"]))
