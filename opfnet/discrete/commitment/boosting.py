"""AdaBoost as Rachelson, Ben Abbes and Diemer use it: each round keeps the best of a tree, an SVM and a rule."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import AdaBoostClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from opfnet.discrete.commitment.features import RULES
from opfnet.grid.tables import Array

ROUNDS = 40
TREE_DEPTH = 4
SVM_SAMPLES = 400  #: drawn by their weights
SVM_SHARE = 1 / 3  #: of the features


class BestOfThree(ClassifierMixin, BaseEstimator):
    """The weak learner. After `fit`, `family_` says which kind had the least weighted error."""

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, x: Array, y: Array, sample_weight: Array) -> Self:
        self.classes_, random = np.unique(y), np.random.default_rng(self.random_state)
        tree = DecisionTreeClassifier(max_depth=TREE_DEPTH, random_state=self.random_state)
        learners = [("tree", tree.fit(x, y, sample_weight).predict)]
        learners += [("rule", lambda x, k=k: x[:, k] > 0) for k in range(len(RULES))]
        some = random.choice(len(y), SVM_SAMPLES, p=sample_weight / sample_weight.sum())
        if len(np.unique(y[some])) > 1:
            columns = random.choice(x.shape[1], int(SVM_SHARE * x.shape[1]), replace=False)
            svm = make_pipeline(FunctionTransformer(lambda x: x[:, columns]), StandardScaler(), SVC())
            learners.append(("svm", svm.fit(x[some], y[some]).predict))
        self.family_, self.learner_ = min(learners, key=lambda learner: sample_weight @ (learner[1](x) != y))
        return self

    def predict(self, x: Array) -> Array:
        return self.learner_(x)


def boosted(seed: int) -> Any:
    return AdaBoostClassifier(BestOfThree(), n_estimators=ROUNDS, random_state=seed)
