"""A graph network that predicts strong branching's gains. One forward pass serves numpy, to solve, and torch."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opfnet.discrete.branching import stored
from opfnet.discrete.branching.graph import CANDIDATE_FEATURES, CONSTRAINT_FEATURES, VARIABLE_FEATURES, Graph
from opfnet.support.errors import InputError
from opfnet.support.files import PathLike

SHIPPED = Path(__file__).with_name("policy.safetensors")


def layer_shapes(width: int, rounds: int) -> dict[str, tuple[int, int]]:
    """Inputs and outputs of each linear layer. Its matrix has one more row, for the bias."""
    shapes = {"variables": (len(VARIABLE_FEATURES), width), "constraints": (len(CONSTRAINT_FEATURES), width)}
    shapes |= {f"{side}{k}_{part}": (width, width) for k in range(rounds) for side in "cv" for part in ("own", "heard")}
    head = {"head_own": (len(CANDIDATE_FEATURES), 2 * width), "head_heard": (width, 2 * width)}
    return shapes | head | {"hidden": (2 * width, width), "gains": (width, 2)}


def forward(weights: Mapping[str, Any], graph: Any, to_constraints: Any, to_variables: Any) -> Any:
    """(candidates, 2): the logarithms of the gains down and up, but for a constant of the node.

    A message is a node's state times the coefficient, so a half-round is one sparse product.
    """

    def linear(name: str, x: Any) -> Any:
        return x @ weights[name][:-1] + weights[name][-1]

    def relu(x: Any) -> Any:
        return x * (x > 0)

    def update(name: str, own: Any, heard: Any) -> Any:
        damped = heard / (1 + abs(heard)) ** 0.5  # degrees range from one to thousands
        return relu(linear(f"{name}_own", own) + linear(f"{name}_heard", damped))

    variables = relu(linear("variables", graph.variables))
    constraints = relu(linear("constraints", graph.constraints))
    for k in range(_rounds(weights)):
        constraints = update(f"c{k}", constraints, to_constraints(variables))
        variables = update(f"v{k}", variables, to_variables(constraints))
    head = update("head", graph.candidate_features, variables[graph.candidates])
    return linear("gains", relu(linear("hidden", head)))


def _rounds(weights: Mapping[str, Any]) -> int:
    return (len(weights) - len(layer_shapes(1, 0))) // 4


@dataclass(frozen=True, eq=False)
class Policy:
    """Call it on a `Graph` for a score of each candidate. The highest is the one to branch on."""

    weights: Mapping[str, np.ndarray] = field(repr=False)
    recipe: Mapping[str, Any] = field(default_factory=dict)  #: how it was trained, and how well it imitates

    def __call__(self, graph: Graph) -> np.ndarray:
        if not isinstance(graph, Graph):
            raise InputError(f'graph: expected the observation "graph", got {type(graph).__name__}')
        scores = forward(self.weights, graph, graph.edges.T.__matmul__, graph.edges.__matmul__).sum(axis=1)
        return np.where(graph.candidate_features[:, -1] > 0, scores, -np.inf)

    def save(self, path: PathLike) -> Path:
        return stored.POLICY.save(path, self.weights, recipe=json.dumps(self.recipe))


def load_policy(source: Policy | PathLike | None = None) -> Policy:
    """Open a policy's file, by default the shipped one. A Policy passes through."""
    if isinstance(source, Policy):
        return source
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(f"policy: expected a Policy or a path, got {type(source).__name__}")
    with stored.opened(stored.POLICY, SHIPPED if source is None else source) as (weights, recipe):
        expected = layer_shapes(weights["variables"].shape[1], _rounds(weights))
        if {name: (len(matrix) - 1, *matrix.shape[1:]) for name, matrix in weights.items()} != expected:
            raise ValueError("its layers do not fit together")
        return Policy(weights, recipe)
