"""The DC network of one topology, with losses. Powers are in MW."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array


class Flows:
    """The reference buses hold their angles and take up what the others leave."""

    def __init__(self, case: Case, branch_on: Array, reference: Array) -> None:
        network, branches, n = network_of(case), case.branches, case.n_branch
        self.branch_on, self.references = branch_on, np.flatnonzero(reference == np.arange(case.n_bus))
        self.is_live = reference >= 0
        self._free = np.setdiff1d(np.flatnonzero(self.is_live), self.references)
        at = np.tile(np.arange(n), 2), network.ends.ravel()
        self.incidence = sparse.csr_array((np.repeat([1.0, -1.0], n), at), (n, case.n_bus))
        #: (n_reference, n_branch) 1 for the reference that makes up for a branch's losses
        self.bears = 1.0 * (reference[network.ends[0]] == self.references[:, None])
        self.resistance = branch_on * branches.r / case.base_mva
        reactance = branches.tap * np.where(branches.x == 0, np.abs(branches.r), branches.x)
        self.susceptance = np.divide(case.base_mva, reactance, out=np.zeros(n), where=branch_on)
        of_angles = sparse.diags_array(self.susceptance) @ self.incidence
        held = of_angles[:, self.references] @ network.va_reference[self.references]
        self._idle = held - self.susceptance * np.radians(branches.shift)
        self._of_free = sparse.csr_array(of_angles[:, self._free])
        self._factors = splu(sparse.csc_array(self.incidence[:, self._free].T @ self._of_free))

    def of(self, injection: Array) -> Array:
        """(n, n_branch) from what (n, n_bus) the buses inject."""
        rest = injection - self._idle @ self.incidence
        return self._idle + (self._of_free @ self._factors.solve(rest[:, self._free].T)).T

    def weights(self, of_flows: Array) -> Array:
        """(k, n_bus) how k weighted sums of the flows (k, n_branch) rise with each bus's injection."""
        weights = np.zeros((len(of_flows), len(self.is_live)))
        weights[:, self._free] = self._factors.solve(self._of_free.T @ of_flows.T).T
        return weights

    def losses(self, flow: Array) -> Array:
        """(n, n_bus) each end of a branch draws half of them."""
        return (self.resistance * flow**2 / 2) @ abs(self.incidence)
