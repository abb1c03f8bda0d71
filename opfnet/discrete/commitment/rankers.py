"""Ways to say which units are worth re-declaring. A ranker gives each unit a score, and higher is likelier."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opfnet.discrete.commitment.features import unit_features
from opfnet.discrete.commitment.labels import Labels
from opfnet.discrete.commitment.problem import Problem
from opfnet.discrete.commitment.search import reprice
from opfnet.grid.tables import Array
from opfnet.methods.mip.highs import Highs
from opfnet.support.errors import extra

Ranker = Callable[[Problem], Array]

HALF_LIFE = 4  #: places, after which a stored answer counts half as much
TREES = 60


def recall(labels: Labels, seed: int) -> Ranker:
    """Price every stored answer under the new demand, and let the cheapest vote for their units."""
    order = np.argsort(-labels.redeclared.sum(axis=0), kind="stable")
    return lambda problem: _votes(labels, reprice(problem, labels.recourses, order), HALF_LIFE)


def nearest(labels: Labels, seed: int) -> Ranker:
    """The units of the stored variation with the nearest change of demand, then those of the next."""
    changes = np.array([label.problem.change for label in labels.solved])
    return lambda problem: _votes(labels, np.linalg.norm(changes - problem.change, axis=1), 0.9)


def adaboost(labels: Labels, seed: int) -> Ranker:
    extra("sklearn", "AdaBoost", "discrete")
    from opfnet.discrete.commitment.boosting import boosted

    return _classifier(labels, boosted(seed))


def forest(labels: Labels, seed: int) -> Ranker:
    trees = extra("sklearn.ensemble", "The forest", "discrete").ExtraTreesClassifier
    return _classifier(labels, trees(TREES, min_samples_leaf=2, max_features=0.5, random_state=seed))


def lp(labels: Labels, seed: int) -> Ranker:
    """How far the LP relaxation of the full MIP re-declares each unit."""

    def scores(problem: Problem) -> Array:
        mip = problem.mip()
        x = Highs(mip, relaxed=True).solve().x
        return np.zeros(len(problem.rows())) if x is None else mip.values("free", x)[:, 0].round(6)

    return scores


def size(labels: Labels, seed: int) -> Ranker:
    return lambda problem: problem.reference.instance.units.pg_max


def random(labels: Labels, seed: int) -> Ranker:
    """A problem always gets the same draw."""
    return lambda problem: np.random.default_rng([seed, *problem.demand.view(np.uint64)]).random(len(problem.rows()))


LEARNED = {make.__name__: make for make in (recall, adaboost, forest, nearest)}
RANKERS = LEARNED | {make.__name__: make for make in (lp, size, random)}


def _votes(labels: Labels, distances: Array, half_life: float) -> Array:
    return 0.5 ** (np.arange(len(labels)) / half_life) @ labels.redeclared[np.argsort(distances, kind="stable")]


def _classifier(labels: Labels, model: Any) -> Ranker:
    """One sample for each variation and unit."""
    chosen = labels.redeclared
    if chosen.all() or not chosen.any():
        return lambda problem: np.zeros(chosen.shape[1])
    model.fit(np.vstack([unit_features(label.problem) for label in labels.solved]), chosen.ravel())
    return lambda problem: model.predict_proba(unit_features(problem))[:, 1]
