"""Nodes at which strong branching has been asked, to learn from."""

import json
from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from opfnet.discrete.branching import stored
from opfnet.discrete.branching.environments import Branching
from opfnet.discrete.branching.graph import CANDIDATE_FEATURES, CONSTRAINT_FEATURES, VARIABLE_FEATURES, Graph, graph
from opfnet.discrete.branching.instances import PSEUDOCOST, Instance, Settings, require_settings
from opfnet.discrete.branching.node import Node, strong_gains
from opfnet.support.errors import InputError, require_count
from opfnet.support.files import PathLike
from opfnet.support.parallel import progress_bar, uninterrupted

MAX_SAMPLES = 100_000
#: Strong branching on this many candidates of many nodes teaches more than on all candidates of a few.
LABELS = 24


class Sample(NamedTuple):
    graph: Graph
    labelled: np.ndarray  #: some of the graph's candidates, by their place among those
    gains: np.ndarray  #: (labelled, 2), down and up


def collect(
    instances: Iterable[Instance],
    n_samples: int,
    *,
    per_instance: int = 50,
    settings: Settings | None = None,
    shuffle: bool = False,
    seed: int = 0,
    progress: bool | None = None,
) -> list[Sample]:
    """Up to `n_samples`, from one pass over `instances`, which may be endless. Use the settings of later solves.

    `shuffle` permutes each instance, so that one that comes again gives another tree.
    """
    n_samples, per_instance = (
        require_count("n_samples", n_samples, 1, MAX_SAMPLES),
        require_count("per_instance", per_instance),
    )
    if isinstance(instances, str) or not isinstance(instances, Iterable):
        raise InputError(f"instances: expected a list or an iterator, got {type(instances).__name__}")
    samples: list[Sample] = []
    environment = Branching(lambda node: node, settings={**PSEUDOCOST, **require_settings(settings)})
    barren = 0
    with environment, progress_bar("Strong branching", n_samples, progress, " samples") as advance:
        for instance, number in zip(instances, count(require_count("seed", seed, 0))):
            barren += 1
            episode = _ask_along(environment, instance, number, shuffle)
            for sample in islice(episode, min(per_instance, n_samples - len(samples))):
                samples.append(sample)
                advance(1)
                barren = 0
            if len(samples) == n_samples or barren == 200:
                break
    return samples


def _ask_along(environment: Branching, instance: Instance, seed: int, shuffle: bool) -> Iterator[Sample]:
    """Follow pseudocosts, as a learned rule strays too. The expert takes over at times, most often near the root."""
    random, step = np.random.default_rng(seed), environment.reset(instance, seed=seed if shuffle else None)
    while not step.done:
        node, action = step.observation, None
        if random.random() <= max(0.2, 0.8 ** node.model.getDepth()) and len(node.variables) > 1:
            sample = _ask(node, random)
            action = node.positions[sample.labelled[sample.gains.prod(axis=1).argmax()]]
            yield sample
        step = environment.step(action)


@uninterrupted()
def _ask(node: Node, random: np.random.Generator) -> Sample:
    seen = graph(node)
    weight = np.minimum(node.fractions, 1 - node.fractions) * seen.candidate_features[:, -1]
    labelled = random.choice(
        len(weight), min(int(np.count_nonzero(weight)), LABELS), replace=False, p=weight / weight.sum()
    )
    return Sample(seen, labelled, strong_gains(node, labelled))


def require_samples(samples: Iterable[Sample]) -> list[Sample]:
    listed = list(samples) if isinstance(samples, Iterable) else []
    if not listed or not all(isinstance(sample, Sample) for sample in listed):
        got = "none: SCIP may have solved every instance without branching" if samples == [] else f"{samples!r:.60}"
        raise InputError(f"samples: expected a list of samples from collect, got {got}")
    return listed


def save_samples(samples: Iterable[Sample], path: PathLike) -> Path:
    listed = require_samples(samples)
    arrays: dict[str, np.ndarray] = {}
    for k, (seen, labelled, gains) in enumerate(listed):
        edges = {"edges": seen.edges.data, "indices": seen.edges.indices, "indptr": seen.edges.indptr}
        parts = seen._asdict() | edges | {"labelled": labelled, "gains": gains}
        arrays |= {f"{k}/{name}": values for name, values in parts.items()}
    return stored.SAMPLES.save(path, arrays, recipe=json.dumps({"count": len(listed)}))


def load_samples(path: PathLike) -> list[Sample]:
    with stored.opened(stored.SAMPLES, path) as (arrays, recipe):
        names = (*Graph._fields, "indices", "indptr", "labelled", "gains")
        return [_sample(**{name: arrays[f"{k}/{name}"] for name in names}) for k in range(recipe["count"])]


def _sample(
    indices: np.ndarray, indptr: np.ndarray, labelled: np.ndarray, gains: np.ndarray, **parts: np.ndarray
) -> Sample:
    edges = csr_array((parts.pop("edges"), indices, indptr), (len(parts["variables"]), len(parts["constraints"])))
    edges.check_format()
    seen = Graph(edges=edges, **parts)
    shapes = seen.variables[seen.candidates].shape, seen.constraints.shape[1:], seen.candidate_features[labelled].shape
    n, k = len(seen.candidate_features), len(labelled)
    if shapes != ((n, len(VARIABLE_FEATURES)), (len(CONSTRAINT_FEATURES),), (k, len(CANDIDATE_FEATURES))):
        raise ValueError("its features have other shapes")
    if gains.shape != (k, 2) or not gains.min() > 0:
        raise ValueError("its gains are not two positive numbers for each label")
    return Sample(seen, labelled, gains)
