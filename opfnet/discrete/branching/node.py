"""A point at which SCIP waits for a decision, and the scores that its own rules would give there."""

from functools import cached_property
from typing import Any

import numpy as np

from opfnet.discrete.branching.native import Relaxation, read_relaxation

LEAST_GAIN = 1e-6  #: as in SCIP's product score, so that a side without gain does not hide the other
_NO_LIMIT = 2**31 - 1


class Node:
    """What an observation is computed from. It is valid until the solver moves on."""

    def __init__(self, model: Any, variables: list[Any]) -> None:
        self.model = model  #: the pyscipopt.Model
        self.variables = variables  #: the candidates
        self.positions = np.array([variable.getCol().getLPPos() for variable in variables], np.int64)

    @classmethod
    def fractional(cls, model: Any) -> "Node":
        """With the fractional variables of the highest branching priority as candidates."""
        variables, _, _, _, n_preferred, _ = model.getLPBranchCands()
        return cls(model, variables[:n_preferred])

    @cached_property
    def relaxation(self) -> Relaxation:
        return read_relaxation(self.model, self.positions)

    @property
    def fractions(self) -> np.ndarray:
        """How far each candidate lies above the integer below it."""
        return self.relaxation.columns.value[self.relaxation.candidates] % 1


def strong_gains(node: Node, which: np.ndarray) -> np.ndarray:
    """(which, 2): the rise of the LP's value down and up, at most up to the cutoff. SCIP's state does not change."""
    model, bounds = node.model, np.empty((len(which), 2))
    model.startStrongbranch()
    try:
        for k, candidate in enumerate(which):
            bounds[k] = model.getVarStrongbranch(node.variables[candidate], _NO_LIMIT, idempotent=True)[:2]
    finally:
        model.endStrongbranch()
    return np.maximum(np.minimum(bounds, model.getCutoffbound()) - model.getLPObjVal(), LEAST_GAIN)


def strong_branching(node: Node) -> np.ndarray:
    """The product of each candidate's two gains."""
    return strong_gains(node, np.arange(len(node.variables))).prod(axis=1)


def pseudocosts(node: Node) -> np.ndarray:
    """SCIP's pseudocost score of each candidate."""
    return np.array([node.model.getVarPseudocostScore(variable, variable.getLPSol()) for variable in node.variables])
