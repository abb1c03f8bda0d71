"""Training a gate on graphs like those that it will meet."""

from __future__ import annotations

import math
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np

from opfnet.discrete.maxcut.gates import LEAST_ROUNDS, MOST_APPROXIMATIONS, Progress, SkipRule
from opfnet.discrete.maxcut.graphs import upper_weights
from opfnet.discrete.maxcut.learned import Classifier, LearnedGate
from opfnet.discrete.maxcut.matrices import multiples
from opfnet.discrete.maxcut.nodes import Node
from opfnet.discrete.maxcut.search import Search, Subgraph
from opfnet.support.errors import InputError, extra, require_count
from opfnet.support.parallel import progress_bar

TRIAL_ROUNDS = 10  # a node counts as pruned by its SDP if this many rounds do it
HORIZON = 4  # further rounds that cost about as much as splitting the node
SKIP_CHANCE = 0.25
RECALL_BEFORE, RECALL_DURING = 8, 1  # see `fit`; to skip a node that could be pruned costs two nodes
MOST_SAMPLES = 4000  # for one SVM, whose cost at every node grows with them
GAMMA = 0.1  # of the kernel, for features of unit variance
LEAST_SAMPLES = 5  # of each label

Samples = list[tuple[tuple[float, ...], bool]]


class _Recorder(Search):
    """Labels each node by a trial solve on a copy. It skips some nodes at random, to meet chains of QCP updates."""

    before: Samples
    during: Samples
    nodes_left: int

    def solve_if_worthwhile(self, node: Node, problem: Subgraph) -> None:
        features = self.features(node, problem)
        trial, seen = deepcopy(node), list[Progress]()

        def record(progress: Progress) -> bool:
            seen.append(progress)
            return progress.rounds < TRIAL_ROUNDS

        self.solve_sdp(trial, problem, record)
        pruned = trial.bound < self.target
        self.before.append((features, pruned))
        known = seen[LEAST_ROUNDS - 1 : None if pruned else -HORIZON]
        self.during += [(progress, pruned and len(seen) - progress.rounds < HORIZON) for progress in known]
        if features.n_approximations <= MOST_APPROXIMATIONS and self.rng.random() < SKIP_CHANCE:
            node.n_skipped += 1
        elif pruned:
            node.bound = trial.bound
        else:
            self.solve_sdp(node, problem, self.gate.go_on)

    def out_of_time(self) -> bool:
        return self.counts["nodes"] >= self.nodes_left or super().out_of_time()


def train_gate(graphs: Iterable[Any], *, nodes: int = 200, seed: int = 0, progress: bool | None = None) -> LearnedGate:
    """Fit a gate to the searches of `graphs` (matrices or paths), each stopped after `nodes` nodes."""
    extra("sklearn.svm", "Training a gate", "discrete")
    rng = np.random.default_rng(require_count("seed", seed, 0))
    before, during = collect(graphs, require_count("nodes", nodes), rng, progress)
    return LearnedGate(fit(before, RECALL_BEFORE, rng), fit(during, RECALL_DURING, rng))


def collect(
    graphs: Iterable[Any], nodes: int, rng: np.random.Generator, progress: bool | None
) -> tuple[Samples, Samples]:
    """The labelled `Features` and `Progress` of every search."""
    before: Samples = []
    during: Samples = []
    with progress_bar("labelling", None, progress, " nodes") as advance:
        for graph in graphs:
            whole = multiples(upper_weights(graph)).whole
            recorder = _Recorder(whole + whole.T, SkipRule(), rng)
            recorder.before, recorder.during, recorder.nodes_left = before, during, nodes
            recorder.run(advance)
    return before, during


def fit(samples: Samples, recall_weight: float, rng: np.random.Generator) -> Classifier:
    """Fit an SVM, and move its threshold to the largest recall_weight·(true positive rate) - (false positive rate)."""
    from sklearn.metrics import roc_curve
    from sklearn.svm import SVC

    points, labels = np.array([point for point, _ in samples]), np.array([label for _, label in samples], bool)
    if min(labels.sum(), (~labels).sum()) < LEAST_SAMPLES:
        raise InputError(
            f"graphs: expected searches in which the SDP prunes at least {LEAST_SAMPLES} times and fails as often, "
            f"got {labels.sum()} and {(~labels).sum()}; give more or larger graphs"
        )
    low, high = np.quantile(points, [0.002, 0.998], axis=0)
    points = np.clip(points, low, high)
    widths = np.where(high > low, points.std(axis=0), 1) / math.sqrt(GAMMA)
    points /= widths
    some = rng.permutation(len(labels))[:MOST_SAMPLES]
    svm = SVC(gamma=1).fit(points[some], labels[some])
    false_rate, true_rate, thresholds = roc_curve(labels, svm.decision_function(points) - svm.intercept_[0])
    best = 1 + np.argmax((recall_weight * true_rate - false_rate)[1:])  # the first threshold is infinite
    return Classifier(low, high, widths, svm.support_vectors_.round(5), svm.dual_coef_[0], float(thresholds[best]))
