"""Learning inside SCIP's branch and bound: environments, instance generators and a learned branching rule."""

from typing import Any

from opfnet.discrete.branching.environments import Branching, Configuring, PrimalSearch, Step
from opfnet.discrete.branching.generators import (
    GENERATORS,
    auction,
    facility_location,
    independent_set,
    set_cover,
    unit_commitment,
)
from opfnet.discrete.branching.graph import CANDIDATE_FEATURES, CONSTRAINT_FEATURES, VARIABLE_FEATURES, Graph
from opfnet.discrete.branching.instances import PSEUDOCOST, ROOT_CUTS, open_model
from opfnet.discrete.branching.node import Node
from opfnet.discrete.branching.policy import Policy, load_policy
from opfnet.discrete.branching.samples import Sample, collect, load_samples, save_samples
from opfnet.discrete.branching.solving import Result, attach, solve

__all__ = [
    "CANDIDATE_FEATURES", "CONSTRAINT_FEATURES", "GENERATORS", "PSEUDOCOST", "ROOT_CUTS", "VARIABLE_FEATURES",
    "Branching", "Configuring", "Graph", "Node", "Policy", "PrimalSearch", "Result", "Sample", "Step",
    "agreement", "attach", "auction", "collect", "facility_location", "independent_set", "load_policy", "load_samples",
    "open_model", "save_samples", "set_cover", "solve", "train", "unit_commitment",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Only training needs torch, which takes seconds to import."""
    if name not in ("agreement", "train"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from opfnet.discrete.branching import training

    return getattr(training, name)
