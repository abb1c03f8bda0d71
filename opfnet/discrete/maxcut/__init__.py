"""Exact max-cut and QUBO: branch and bound on SDP bounds, with a learned gate that says when they are worth solving."""

from opfnet.discrete.maxcut.gates import AlwaysSolve, Features, Gate, Progress, SkipRule
from opfnet.discrete.maxcut.graphs import random_graph, read_graph, read_qubo
from opfnet.discrete.maxcut.learned import LearnedGate, load_gate
from opfnet.discrete.maxcut.solving import CutResult, QuboResult, solve_maxcut, solve_qubo
from opfnet.discrete.maxcut.training import train_gate

__all__ = [
    "AlwaysSolve",
    "CutResult",
    "Features",
    "Gate",
    "LearnedGate",
    "Progress",
    "QuboResult",
    "SkipRule",
    "load_gate",
    "random_graph",
    "read_graph",
    "read_qubo",
    "solve_maxcut",
    "solve_qubo",
    "train_gate",
]
