"""Max-cut and QUBO, from a user's matrix or file to an answer with its proof."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from opfnet.discrete.maxcut.gates import AlwaysSolve, Gate, SkipRule
from opfnet.discrete.maxcut.graphs import read_qubo, upper_weights
from opfnet.discrete.maxcut.learned import load_gate
from opfnet.discrete.maxcut.matrices import multiples, square_matrix
from opfnet.discrete.maxcut.search import Search
from opfnet.support.errors import InputError, require_count, require_number
from opfnet.support.files import PathLike
from opfnet.support.parallel import progress_bar

GATES: dict[str, Callable[[], Gate]] = {"learned": load_gate, "rule": SkipRule, "always": AlwaysSolve}


@dataclass(frozen=True, kw_only=True)
class Effort:
    status: str  #: "optimal", or "time limit"
    nodes: int
    sdp_solves: int
    sdp_rounds: int
    seconds: float

    def _summary(self, name: str, value: float, bound: float, label: str, bits: NDArray) -> str:
        return (
            f"{self.status}: {name} {value:.15g}, bound {bound:.15g}\n"
            f"nodes {self.nodes:,}, SDP solves {self.sdp_solves:,}, {self.seconds:.2f} s\n"
            f"{label} {''.join(map(str, bits))}"
        )


@dataclass(frozen=True, kw_only=True)
class CutResult(Effort):
    cut: float
    bound: float  #: no cut weighs more
    sides: NDArray = field(repr=False)  #: (n_vertex,) of 0 and 1; the first vertex is on side 0

    def __str__(self) -> str:
        return self._summary("cut", self.cut, self.bound, "sides", self.sides)


@dataclass(frozen=True, kw_only=True)
class QuboResult(Effort):
    value: float
    bound: float  #: no x is better
    x: NDArray = field(repr=False)  #: (n,) of 0 and 1

    def __str__(self) -> str:
        return self._summary("value", self.value, self.bound, "x", self.x)


def solve_maxcut(
    weights: Any,
    *,
    time_limit: float | None = None,
    gate: str | PathLike | Gate = "learned",
    seed: int = 0,
    progress: bool | None = None,
) -> CutResult:
    """The heaviest cut of a graph, given as a symmetric or triangular matrix or as the path of an edge list.

    `time_limit` is in seconds. `gate` is "learned", "rule", "always", a gate's file or a `Gate`.
    """
    upper = upper_weights(weights)
    edges = multiples(upper)
    sides, steps, effort = _solve(edges.whole + edges.whole.T, time_limit, gate, seed, progress)
    cut = math.fsum(upper[sides[:, None] != sides])
    return CutResult(cut=cut, bound=edges.bound(cut, steps), sides=sides, **vars(effort))


def solve_qubo(
    q: Any,
    *,
    maximise: bool = False,
    time_limit: float | None = None,
    gate: str | PathLike | Gate = "learned",
    seed: int = 0,
    progress: bool | None = None,
) -> QuboResult:
    """The least, or the largest, xᵀQx over x in {0, 1}ⁿ. `q` is any square matrix, or the path of a list of entries."""
    matrix = square_matrix("q", read_qubo(q) if isinstance(q, str | os.PathLike) else q)
    sense = 1 if maximise else -1
    entries = multiples(sense * matrix)
    # With x_i = 1 where i is cut from an extra first vertex, 2·x_i·x_j = x_i + x_j - (1 if i is cut from j).
    pairs = entries.whole + entries.whole.T
    graph = np.pad(-pairs, (1, 0))
    graph[0, 1:] = graph[1:, 0] = pairs.sum(axis=1)
    np.fill_diagonal(graph, 0)
    sides, steps, effort = _solve(graph, time_limit, gate, seed, progress)
    x = sides[1:]
    value = math.fsum(matrix[np.outer(x, x) == 1])
    return QuboResult(value=value, bound=sense * entries.bound(sense * value, steps / 2) + 0.0, x=x, **vars(effort))


def _solve(
    graph: NDArray, time_limit: float | None, gate: str | PathLike | Gate, seed: int, progress: bool | None
) -> tuple[NDArray, float, Effort]:
    """Search each component of a graph with whole weights. Returns the sides, and how much a cut might gain on them."""
    chosen, rng = _gate(gate), np.random.default_rng(require_count("seed", seed, 0))
    began = time.monotonic()
    deadline = math.inf if time_limit in (None, math.inf) else began + require_number("time_limit", time_limit)
    _, labels = connected_components(graph != 0, directed=False)
    sizes = np.bincount(labels)
    sides, open_gap, counts = np.zeros(len(graph), int), 0.0, Counter[str]()
    with progress_bar("max-cut", None, progress, " nodes") as advance:
        for label in np.argsort(sizes)[np.count_nonzero(sizes == 1) :]:
            members = np.flatnonzero(labels == label)
            search = Search(graph[np.ix_(members, members)], chosen, rng, deadline)
            open_gap += search.run(advance) - search.best
            sides[members] = search.sides != search.sides[0]
            counts += search.counts
    effort = Effort(
        status="time limit" if open_gap else "optimal",
        seconds=time.monotonic() - began,
        **{name: counts[name] for name in ("nodes", "sdp_solves", "sdp_rounds")},
    )
    return sides, open_gap, effort


def _gate(gate: object) -> Gate:
    if isinstance(gate, Gate):
        return gate
    if isinstance(gate, str) and gate.strip().lower() in GATES:
        return GATES[gate.strip().lower()]()
    if isinstance(gate, str | os.PathLike) and os.path.exists(os.path.expanduser(gate)):
        return load_gate(gate)
    raise InputError(f"gate: expected one of {', '.join(GATES)}, a gate's file or a Gate, got {gate!r}")
