"""Buses that switches or branches join."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from opfnet.grid.tables import Array


def first_of_group(n_bus: int, ends: Array) -> Array:
    """For each bus, the first bus that it is joined to by the edges `ends`, (2, n_edge)."""
    graph = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(n_bus, n_bus))
    group = connected_components(graph, directed=False)[1]
    return np.unique(group, return_index=True)[1][group]
