"""MATPOWER's DC model: no losses, no reactive power, and every voltage, also that of a load, at 1 p.u."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from opfnet.grid.answers import Answers, Point
from opfnet.grid.batch import Batch
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.methods.convex.model import UNLIMITED, ConvexModel, difference
from opfnet.methods.convex.program import Values


class Dc(ConvexModel):
    """p_from = (va_from - va_to - shift) / (x·tap)."""

    def add_network(self) -> None:
        network, branches, units, on = self.network, self.case.branches, self.case.generators, self.layout.branch_on
        refuse(branches, on & (branches.x == 0), "a non-zero reactance, which method 'dc' needs", "x")
        priced = units.q_cost.any(axis=1) | np.nan_to_num(units.q_cost_points[:, :, 1]).any(axis=1)
        refuse(units, units.in_service & priced, "no reactive cost, as method 'dc' has no reactive power")
        self.add_angles(network.va_reference)
        across = difference(network.ends, network.n_bus)
        susceptance = np.divide(1, branches.x * branches.tap, out=np.zeros(len(on)), where=on)
        self.flow = sparse.diags_array(susceptance) @ across @ self.va - susceptance * np.radians(branches.shift)
        self.add_balances(across.T @ self.flow + network.shunt.real + network.current.real)
        rating = np.where(on, network.rating.min(axis=0), np.inf)
        self.add_range("rating", self.flow, -rating, rating)
        self.add_rows(self.flow)
        if network.n_branch:
            self.outputs["flow"] = self.flow

    def write_network(self, outputs: Values, duals: Values, batch: Batch, answers: Answers) -> Point:
        network, point, n_gen = self.network, answers.point, self.case.n_gen
        flow = outputs.get("flow", np.zeros(0))
        point.va[0], answers.flow[0, : 2 * network.n_branch] = outputs["va"], np.r_[flow, -flow]
        point.angle_dual[0] = self.range_dual("angle", duals, network.n_branch)
        pressure = self.range_dual("rating", duals, network.n_branch)
        point.rating_dual[0] = np.maximum(np.r_[pressure, -pressure], 0)

        vm = np.clip(1, network.vm_min, network.vm_max)
        reactive = network.injections.row >= network.n_bus
        shared = self._share_reactive(vm * np.exp(1j * outputs["va"]), batch.row(0))
        implied = point._replace(vm=vm[None], injection=np.where(reactive, shared, point.injection))
        running = (batch.lower[0] != 0) | (batch.upper[0] != 0)
        running[n_gen : 2 * n_gen] |= running[:n_gen]
        point.injection[0, reactive & running] = np.nan
        return implied

    def _share_reactive(self, voltage: Array, scenario: Batch) -> Array:
        """The injections that come closest to each balance at `voltage`, all at the same share of their range."""
        row = self.network.injections.row
        by_current = self.network.current * np.abs(voltage) * self.live
        needed = self.equations.balance @ self.equations.lift(voltage) + scenario.load
        needed += np.r_[by_current.real, by_current.imag]
        lower, upper = np.clip([scenario.lower, scenario.upper], -UNLIMITED, UNLIMITED)
        floor, room = (np.bincount(row, values, len(needed)) for values in (lower, upper - lower))
        return lower + (upper - lower) * np.clip((needed - floor) / np.maximum(room, 1e-12), 0, 1)[row]
