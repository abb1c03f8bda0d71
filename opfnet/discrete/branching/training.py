"""Imitation of strong branching."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from opfnet.discrete.branching.graph import Graph
from opfnet.discrete.branching.policy import Policy, forward, layer_shapes, load_policy
from opfnet.discrete.branching.samples import Sample, require_samples
from opfnet.support.errors import require_count
from opfnet.support.files import PathLike
from opfnet.support.parallel import progress_bar

BATCH = 8
SHARPNESS = 4.0  #: the expert's preference for a candidate is its score to this power


class Agreement(NamedTuple):
    """Among the labelled candidates of a sample."""

    best: float  #: how often the policy picks one with the expert's best score
    score: float  #: the mean of its pick's score over the best


def agreement(policy: Policy | PathLike | None, samples: Iterable[Sample]) -> Agreement:
    policy, shares = load_policy(policy), []
    for seen, labelled, gains in require_samples(samples):
        scores = gains.prod(axis=1)
        shares.append(scores[policy(seen)[labelled].argmax()] / scores.max())
    return Agreement(float(np.mean(np.array(shares) > 0.999)), float(np.mean(shares)))


def train(
    samples: Iterable[Sample],
    *,
    epochs: int = 15,
    width: int = 32,
    rounds: int = 2,
    start: Policy | PathLike | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Policy:
    """Fit a new network, or go on from the policy `start`, whose width and rounds then apply."""
    samples, random = require_samples(samples), np.random.default_rng(require_count("seed", seed, 0))
    shapes = layer_shapes(require_count("width", width, 2, 1024), require_count("rounds", rounds, 0, 16))
    initial = _initial(shapes, random) if start is None else load_policy(start).weights
    weights = {name: torch.tensor(matrix, dtype=torch.float32, requires_grad=True) for name, matrix in initial.items()}
    order = random.permutation(len(samples))
    batches = [_batch([samples[k] for k in order[first : first + BATCH]]) for first in range(0, len(order), BATCH)]
    steps = require_count("epochs", epochs, 1, 100_000) * len(batches)
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=0.02, fused=True)
    with progress_bar("Training", steps, progress, " steps") as advance:
        for step, k in enumerate(np.concatenate([random.permutation(len(batches)) for _ in range(epochs)])):
            optimiser.param_groups[0]["lr"] = 4e-3 * min((step + 1) / 50, 1) * (1 - step / steps)
            optimiser.zero_grad()
            _loss(weights, batches[k]).backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimiser.step()
            advance(1)
    recipe = {"samples": len(samples), "epochs": epochs, "seed": seed}
    return Policy({name: matrix.detach().numpy() for name, matrix in weights.items()}, recipe)


def _initial(shapes: dict[str, tuple[int, int]], random: np.random.Generator) -> dict[str, np.ndarray]:
    return {name: random.uniform(-1, 1, (n_in + 1, n_out)) / np.sqrt(n_in) for name, (n_in, n_out) in shapes.items()}


class _Batch(NamedTuple):
    """Samples as one graph whose only candidates are the labelled ones."""

    graph: Graph
    filled: np.ndarray  # (samples, most labels)
    log_gains: np.ndarray  # (samples, most labels, 2)


def _batch(samples: Sequence[Sample]) -> _Batch:
    graphs = [sample.graph for sample in samples]
    firsts = np.cumsum([0, *(len(one.variables) for one in graphs)])
    joint = Graph(
        np.vstack([one.variables for one in graphs]),
        np.vstack([one.constraints for one in graphs]),
        sparse.block_diag([one.edges for one in graphs], "csr"),
        np.hstack(
            [first + one.candidates[labelled] for first, (one, labelled, _) in zip(firsts, samples, strict=False)]
        ),
        np.vstack([one.candidate_features[labelled] for one, labelled, _ in samples]),
    )
    counts = np.array([len(sample.labelled) for sample in samples])
    filled = np.arange(counts.max()) < counts[:, None]
    log_gains = np.zeros((*filled.shape, 2), np.float32)
    # The floor keeps gains next to zero, whose size is noise, from ruling the loss.
    log_gains[filled] = np.vstack([np.log(gains / np.mean(gains.max(axis=1)) + 0.01) for _, _, gains in samples])
    return _Batch(joint, filled, log_gains)


def _loss(weights: dict[str, Any], batch: _Batch) -> Any:
    """The cross-entropy with the expert's preferences, plus the squared error of the gains, which has more to teach."""
    edges, filled, target = batch.graph.edges, torch.from_numpy(batch.filled), torch.from_numpy(batch.log_gains)
    tensors = Graph._make(part if part is edges else torch.from_numpy(part) for part in batch.graph)
    flat = forward(weights, tensors, partial(_SparseProduct.apply, edges.T), partial(_SparseProduct.apply, edges))
    predicted = torch.zeros_like(target).index_put((filled,), flat)
    error = predicted - target
    error = (error - error.sum(dim=(1, 2), keepdim=True) / (2 * filled.sum(dim=1))[:, None, None])[filled]
    logits, preferred = ((SHARPNESS * gains.sum(dim=2)).masked_fill(~filled, -1e4) for gains in (predicted, target))
    return torch.nn.functional.cross_entropy(logits, preferred.softmax(dim=1)) / 4 + error.square().mean()


class _SparseProduct(torch.autograd.Function):
    """A constant scipy matrix times a tensor. Torch's own would convert the transpose at every step."""

    @staticmethod
    def forward(context: Any, matrix: Any, x: torch.Tensor) -> torch.Tensor:
        context.matrix = matrix
        return torch.from_numpy(matrix @ x.numpy(force=True))

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, torch.from_numpy(context.matrix.T @ gradients[0].numpy())
