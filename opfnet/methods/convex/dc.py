"""MATPOWER's DC model: no losses, no reactive power, and every voltage, also that of a load, at 1 p.u."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from opfnet.grid.answers import Answers
from opfnet.grid.batch import Batch
from opfnet.methods.convex.linear import measure_dc, require_dc, susceptances
from opfnet.methods.convex.model import ConvexModel, difference
from opfnet.methods.convex.program import Values


class Dc(ConvexModel):
    """p_from = (va_from - va_to - shift) / (x·tap)."""

    def add_network(self) -> None:
        network, branches, on = self.network, self.case.branches, self.layout.branch_on
        require_dc(self.case, on)
        self.add_angles(network.va_reference)
        across = difference(network.ends, network.n_bus)
        susceptance = susceptances(self.case) * on
        self.flow = sparse.diags_array(susceptance) @ across @ self.va - susceptance * np.radians(branches.shift)
        self.add_balances(across.T @ self.flow + network.shunt.real + network.current.real)
        rating = np.where(on, network.rating.min(axis=0), np.inf)
        self.add_range("rating", self.flow, -rating, rating)
        self.add_rows(self.flow)
        if network.n_branch:
            self.outputs["flow"] = self.flow

    def write_network(self, outputs: Values, duals: Values, batch: Batch, answers: Answers) -> None:
        network, point = self.network, answers.point
        flow = outputs.get("flow", np.zeros(0))
        point.va[0], answers.flow[0, : 2 * network.n_branch] = outputs["va"], np.r_[flow, -flow]
        point.angle_dual[0] = self.range_dual("angle", duals, network.n_branch)
        pressure = self.range_dual("rating", duals, network.n_branch)
        point.rating_dual[0] = np.maximum(np.r_[pressure, -pressure], 0)
        measure_dc(self.case, batch, answers)
