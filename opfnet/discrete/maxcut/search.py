"""Branch and bound on a graph with whole weights. A gate decides where effort goes; only proved bounds prune."""

from __future__ import annotations

import heapq
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opfnet.discrete.maxcut import sdp
from opfnet.discrete.maxcut.cheap import mccormick_bound, update_row
from opfnet.discrete.maxcut.gates import Features, Gate, Progress
from opfnet.discrete.maxcut.nodes import Node, branching_pair, contract, forced_merger
from opfnet.discrete.maxcut.rounding import best_of_all, round_and_improve
from opfnet.support.parallel import uninterrupted

ENUMERATED = 12  # vertices up to which visiting every cut is cheaper than a bound
STEPS = 20  # of ascent in a round
PENALTY = 0.75  # of the augmented Lagrangian, in units of a node's scale
NEW_TRIANGLES = 6  # a vertex and round
ROOT_ROUNDS = 20
MAX_ROUNDS = 60  # at a node, whatever the gate says
CONVERGED = 0.002  # the fall of the gap in a round, and a tenth of the distance from dual to primal
QCP_SWEEPS = 4
RANK = 3.6  # of V, over the square root of n; with triangles, 2.3 is too few to prove most bounds
LEAST_ROW = 0.7  # see `sdp.revive`
QUEUE_BYTES = 250e6  # beyond this, the search goes depth first and its queue stops growing


class Subgraph(NamedTuple):
    """A node's problem: the largest offset - xᵀWx/4."""

    weights: NDArray
    offset: float
    cost: NDArray  #: -W/4 in units of the node's scale, as float32


@dataclass
class Search:
    """`graph` is symmetric and connected, with a zero diagonal and whole weights whose sizes sum to less than 2⁵²."""

    graph: NDArray
    gate: Gate
    rng: np.random.Generator
    deadline: float = math.inf  #: on the clock of `time.monotonic`

    def __post_init__(self) -> None:
        n, whole = len(self.graph), self.graph.astype(np.int64)
        # A cut is a sum of degrees less twice the inner edges, so every cut is a multiple of this.
        self.step = int(np.gcd(np.gcd.reduce(whole.sum(axis=1)), 2 * np.gcd.reduce(whole, axis=None))) or 1
        self.density = np.count_nonzero(whole) / max(n * (n - 1), 1)
        self.sides, self.best = np.zeros(n, bool), 0.0
        self.root_estimate = math.inf
        self.counts: Counter[str] = Counter()

    @property
    def target(self) -> float:
        """The least value of a better cut."""
        return self.best + self.step

    def run(self, advance: Callable[[int], object] = lambda nodes: None) -> float:
        """Search until the deadline, best bound first. Returns a bound on every cut; `sides` is worth `best`."""
        with uninterrupted() as self.interrupts:
            return self.explore(advance)

    def explore(self, advance: Callable[[int], object]) -> float:
        n = len(self.graph)
        vectors = self.rng.standard_normal((4 * math.ceil(RANK * n**0.5 / 4), n), np.float32)
        vectors /= np.linalg.norm(vectors, axis=0)
        root = Node(np.arange(0, 2 * n, 2), vectors, np.empty((0, 3), np.int16), np.empty(0, np.float32))
        most_queued = QUEUE_BYTES / (vectors.nbytes + 200 * n)
        queue: list[tuple[float, int, Node]] = []
        dive = [root]
        while queue or dive:
            node = dive.pop() if dive else heapq.heappop(queue)[-1]
            if node.bound >= self.target:
                self.counts["nodes"] += 1
                for side, child in enumerate(self.visit(node)):
                    if len(queue) < most_queued:
                        heapq.heappush(queue, (-child.bound, -2 * self.counts["nodes"] - side, child))
                    else:
                        dive.append(child)
                advance(1)
            if self.out_of_time():
                break
        bound = max([self.best, *(node.bound for node in dive), *(node.bound for *_, node in queue)])
        return bound // self.step * self.step

    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline or bool(self.interrupts)

    def visit(self, node: Node) -> list[Node]:
        """Bound a node, and return its children if it may still hold a better cut."""
        node, problem = self.reduced(node)
        if len(problem.weights) <= ENUMERATED:
            self.offer(node, problem, *best_of_all(problem.weights))
            return []
        node.bound = min(node.bound, mccormick_bound(problem.weights, problem.offset, node.row, self.target))
        if node.bound < self.target:
            return []
        if node.estimate == math.inf:
            self.solve_root(node, problem)
        else:
            self.solve_if_worthwhile(node, problem)
        if node.bound < self.target:
            return []
        self.round(node, problem, moves=len(problem.weights) // 2)
        i, j = branching_pair(node.vectors, node.triangles, node.multipliers)
        return [node.child(i, j, apart) for apart in (False, True)]

    def reduced(self, node: Node) -> tuple[Node, Subgraph]:
        """Make the mergers that cannot lose, and scale what is left."""
        while True:
            weights, offset = contract(self.graph, node.codes, node.vectors.shape[1])
            merger, merges = forced_merger(weights)
            if not merges or (len(weights) > ENUMERATED and self.out_of_time()):
                break
            node = node.merged(merger)
        scale = math.sqrt(np.vdot(weights, weights)) / (4 * len(weights)) or 1.0
        # Once the heavy edges are merged away, their multipliers would drown the light ones.
        node.multipliers *= node.scale / scale if node.scale < 4 * scale else 0
        node.scale = scale
        return node, Subgraph(weights, offset, (weights * (-0.25 / scale)).astype(np.float32))

    def solve_root(self, node: Node, problem: Subgraph) -> None:
        """Round the plain SDP for a first cut, which is usually the best, then add triangles."""
        n = len(problem.weights)
        for attempt in range(n // 3):
            if attempt < 2:
                sdp.ascend(problem.cost, node.vectors, node.triangles, node.multipliers, PENALTY, STEPS)
            self.round(node, problem, moves=5 * n)
            if self.out_of_time():
                break
        self.solve_sdp(node, problem, lambda progress: progress.rounds < ROOT_ROUNDS)
        self.root_estimate = node.estimate

    def solve_if_worthwhile(self, node: Node, problem: Subgraph) -> None:
        if self.gate.start(self.features(node, problem)):
            self.solve_sdp(node, problem, self.gate.go_on)
        else:
            node.n_skipped += 1

    def features(self, node: Node, problem: Subgraph) -> Features:
        """Update the merged row of the inherited solution, and describe the node."""
        value = update_row(problem.cost, node.vectors, node.triangles, node.row, QCP_SWEEPS)
        return Features(
            qcp_gap=self.gap(problem.offset + node.scale * value, node),
            root_gap=self.gap(self.root_estimate, node),
            depth=node.n_same + node.n_apart,
            n_approximations=node.n_skipped + 1,
            balance=math.sqrt(node.n_same * node.n_apart),
            density=self.density,
        )

    def gap(self, value: float, node: Node) -> float:
        """How far a value is from pruning, in units of the root mean square length of a row of W."""
        return (value - self.target) / (4 * node.scale * math.sqrt(node.vectors.shape[1]))

    def solve_sdp(self, node: Node, problem: Subgraph, go_on: Callable[[Progress], bool]) -> None:
        """Alternate ascent and separation until the node is pruned or `go_on` gives up. Lowers `node.bound`."""
        n, rounds, before = len(problem.weights), 0, self.gap(min(node.estimate, node.bound), node)
        self.counts["sdp_solves"] += 1
        while True:
            # Where only the proof is missing, let V come to rest. That may be at a saddle, so not for long.
            settling = before < 0 and rounds % 4 > 0
            if not settling:
                sdp.revive(node.vectors, LEAST_ROW)
            x, diagonal, dual, primal = sdp.ascend(
                problem.cost, node.vectors, node.triangles, node.multipliers, PENALTY, 2 * STEPS if settling else STEPS
            )
            rounds += 1
            node.estimate, node.n_skipped = problem.offset + node.scale * dual, 0
            room = self.target - node.estimate
            if room > 0 and self.certify(node, problem, diagonal, 0.99 * room) and node.bound < self.target:
                break
            gap = self.gap(node.estimate, node)
            progress = Progress(gap, before - gap, self.gap(problem.offset + node.scale * primal, node), rounds, n)
            converged = max(abs(progress.fall), abs(gap - progress.primal_gap) / 10) < CONVERGED
            if converged or rounds >= MAX_ROUNDS or self.out_of_time() or not go_on(progress):
                shift = 0.1 * n * node.scale
                while node.estimate + shift < node.bound and not self.certify(node, problem, diagonal, shift):
                    shift *= 2
                break
            node.triangles, node.multipliers = sdp.separate(x, node.triangles, node.multipliers, NEW_TRIANGLES * n)
            before = gap
        self.counts["sdp_rounds"] += rounds

    def certify(self, node: Node, problem: Subgraph, diagonal: NDArray, shift: float) -> bool:
        """Try to prove the bound `node.estimate + shift`."""
        bound = sdp.certify(
            problem.weights, problem.offset, node.triangles, node.multipliers, diagonal, node.scale, shift
        )
        node.bound = min(node.bound, bound)
        return bound < math.inf

    def round(self, node: Node, problem: Subgraph, moves: int) -> None:
        heights = self.rng.standard_normal(len(node.vectors), np.float32) @ node.vectors
        self.offer(node, problem, *round_and_improve(problem.weights, heights, moves))

    def offer(self, node: Node, problem: Subgraph, x: NDArray, value: float) -> None:
        if problem.offset + value > self.best:
            self.sides, self.best = node.sides(x), problem.offset + value
