"""The learned gate: two support vector machines, and their file. Using one needs no scikit-learn."""

from __future__ import annotations

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from opfnet.discrete.maxcut.gates import LEAST_ROUNDS, MOST_APPROXIMATIONS, Features, Progress
from opfnet.support.files import PathLike
from opfnet.support.stored import JsonFormat

GATE = JsonFormat("max-cut gate", 1)
MOST_ROUNDS = 8
SHIPPED = Path(__file__).with_name("gate.json")


@dataclass(frozen=True, eq=False)
class Classifier:
    """An SVM with a Gaussian kernel. It says yes where Σ coefficient·exp(-|point/widths - support|²) >= threshold."""

    low: NDArray  #: (n_feature,) a point is clipped to the range of the training data, beyond which the kernel fades
    high: NDArray
    widths: NDArray
    supports: NDArray  #: (n_support, n_feature)
    coefficients: NDArray
    threshold: float

    def score(self, point: tuple[float, ...] | NDArray) -> float:
        offsets = self.supports - np.minimum(np.maximum(point, self.low), self.high) / self.widths
        return float(self.coefficients @ np.exp(-np.einsum("ij,ij->i", offsets, offsets)))

    def accepts(self, point: tuple[float, ...]) -> bool:
        return self.score(point) >= self.threshold


@dataclass(frozen=True, eq=False, repr=False)
class LearnedGate:
    """Each classifier predicts whether the SDP will prune the node: one before it starts, one after each round."""

    before: Classifier
    during: Classifier

    def start(self, features: Features) -> bool:
        return features.n_approximations > MOST_APPROXIMATIONS or self.before.accepts(features)

    def go_on(self, progress: Progress) -> bool:
        return progress.rounds < LEAST_ROUNDS or (progress.rounds < MOST_ROUNDS and self.during.accepts(progress))

    def save(self, path: PathLike) -> None:
        """Write the gate as JSON."""
        GATE.save(path, {name: vars(classifier) for name, classifier in vars(self).items()})


def load_gate(source: PathLike = SHIPPED) -> LearnedGate:
    """Read a saved gate, by default the shipped one."""
    with GATE.open(source) as content:
        return LearnedGate(
            _classifier(content["before"], Features._fields), _classifier(content["during"], Progress._fields)
        )


def _classifier(content: dict, features: tuple[str, ...]) -> Classifier:
    arrays = {field.name: np.array(content[field.name], float) for field in fields(Classifier)}
    n, m = len(features), arrays["coefficients"].size
    if [array.shape for array in arrays.values()] != [(n,), (n,), (n,), (m, n), (m,), ()]:
        raise ValueError(f"the arrays do not fit {n} features and {m} support vectors")
    if not all(np.isfinite(array).all() for array in arrays.values()) or not arrays["widths"].all():
        raise ValueError("a number is not finite, or a width is 0")
    threshold = float(arrays.pop("threshold"))
    return Classifier(**arrays, threshold=threshold)
