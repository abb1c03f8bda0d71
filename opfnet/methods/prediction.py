"""The method "nn", and what the other methods ask of a model."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array


class Predictor(Protocol):
    """What `model=` takes."""

    def require_case(self, case: Case) -> None:
        """Refuse a case that it cannot predict."""

    def predict_batch(self, batch: Batch) -> tuple[Point, Array]:
        """The predicted optima, and whether each scenario is unlike the training data."""

    @property
    def as_start(self) -> Predictor:
        """Itself, or one that leaves out what a solver does better."""

    def on_gpu(self) -> Predictor:
        """Itself, or one whose predictions are made on a GPU and stay there."""


def accept(case: Case, batch: Batch, answers: Answers, predicted: Point | None) -> None:
    """Take a prediction as the answer."""
    assert predicted is not None
    answers.point.put(slice(None), predicted)
    verdict = check(network_of(case), batch, predicted, answers.flow)
    answers.cost[:], answers.violation[:] = verdict.cost, verdict.violation
    answers.status[:] = np.where(np.isfinite(answers.cost + answers.violation), Status.APPROXIMATE, Status.FAILED)
    answers.engine[:], answers.time[:] = ENGINES.index("network"), 0.0
