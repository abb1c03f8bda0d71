"""Ridge regression from sums of products, with the ridge that suits the held-out rows."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

from opfnet.grid.tables import Array

FREE = 100.0  #: a feature that is this much larger hardly feels the ridge
JUDGES = 512  #: columns of the targets that choose the ridge

Pairs = Iterable[tuple[Tensor, Tensor]]


def with_intercept(features: Tensor) -> Tensor:
    return torch.nn.functional.pad(features, (0, 1), value=1.0)


def regress(seen: Pairs, held_out: Pairs, free: Array, kind: torch.dtype = torch.float64) -> tuple[Tensor, Tensor]:
    """The weight (n_target, n_feature) and the bias, from parts of features `with_intercept` and of targets.

    The features at `free` are spared the ridge. Shrinking the answer to the total demand would bias every cost.
    """
    gram, moment, n = _products(seen, kind)
    scale = torch.ones(len(gram), 1, dtype=gram.dtype)
    scale[[*free.tolist(), -1]] = FREE
    judges = slice(None, None, -(-moment.shape[1] // JUDGES))
    held_gram, held_moment, _ = _products(((features, targets[:, judges]) for features, targets in held_out), kind)
    sizes, axes = torch.linalg.eigh(scale * gram * scale.T)
    axes = scale * axes
    along, held_gram, held_moment = axes.T @ moment[:, judges], axes.T @ held_gram @ axes, axes.T @ held_moment

    def error(ridged: Tensor) -> float:
        fit = along / ridged[:, None]
        return float((fit * (held_gram @ fit - 2 * held_moment)).sum())

    best = min((sizes.clamp(min=0) + n * 10.0**power for power in range(-8, 1)), key=error)
    fit = (axes / best @ axes.T).to(kind) @ moment.to(kind)
    return fit[:-1].T.float(), fit[-1].float()


def _products(pairs: Pairs, kind: torch.dtype) -> tuple[Tensor, Tensor, int]:
    gram = moment = torch.zeros((), dtype=torch.float64)
    n = 0
    for features, targets in pairs:
        features, targets = features.cpu().to(kind), targets.cpu().to(kind)
        gram, moment, n = (
            (features.T @ features).double() + gram,
            (features.T @ targets).double() + moment,
            n + len(features),
        )
    return gram, moment, n
