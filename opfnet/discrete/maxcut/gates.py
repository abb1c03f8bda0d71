"""Gates decide how much SDP work a node gets. They change the time of a search, never its answer.

A gap is a value less the value that would prune, over the root mean square length of a row of the node's weights.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

MOST_APPROXIMATIONS = 3  # QCP updates in a row that a gate here will trust
LEAST_ROUNDS = 3  # of an SDP that is started; the children inherit them, so they pay even where they cannot prune


class Features(NamedTuple):
    """What is known of a node before its SDP."""

    qcp_gap: float
    root_gap: float  #: of the root's SDP value
    depth: int
    n_approximations: int  #: QCP updates since the last SDP, this node's included
    balance: float  #: geometric mean of the numbers of "same side" and "apart" branchings
    density: float  #: of the whole graph


class Progress(NamedTuple):
    """What is known after a round of the SDP that has not pruned the node."""

    gap: float  #: of the dual objective
    fall: float  #: of that gap since the last round, which may have been an ancestor's
    primal_gap: float
    rounds: int
    n_vertex: int


@runtime_checkable
class Gate(Protocol):
    def start(self, features: Features) -> bool:
        """Whether to start the node's SDP. Otherwise the node is split at once."""

    def go_on(self, progress: Progress) -> bool:
        """Whether to spend another round on it."""


@dataclass(frozen=True)
class AlwaysSolve:
    """Solve every node's SDP until it prunes or has converged, in at most `rounds` rounds."""

    rounds: int = 30

    def start(self, features: Features) -> bool:
        return True

    def go_on(self, progress: Progress) -> bool:
        return progress.rounds < self.rounds


@dataclass(frozen=True)
class SkipRule:
    """Skip a node whose QCP gap exceeds `skip_above`, and give up if `horizon` rounds like the last would not prune."""

    skip_above: float = 0.6
    horizon: float = 2.0
    rounds: int = 6

    def start(self, features: Features) -> bool:
        return features.qcp_gap <= self.skip_above or features.n_approximations > MOST_APPROXIMATIONS

    def go_on(self, progress: Progress) -> bool:
        hopeful = min(progress.gap, progress.primal_gap) < self.horizon * max(progress.fall, 0)
        return progress.rounds < LEAST_ROUNDS or (hopeful and progress.rounds < self.rounds)
