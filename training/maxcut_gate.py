"""Rebuild the shipped max-cut gate: python training/maxcut_gate.py"""

from itertools import product

from opfnet.discrete.maxcut import random_graph, train_gate
from opfnet.discrete.maxcut.learned import SHIPPED

# Sparse graphs are larger, because small ones are proved at the root.
SHAPES = [(110, 0.1), (100, 0.2), (80, 0.3), (60, 0.5), (75, 0.5), (90, 0.5), (70, 0.7), (65, 0.9), (85, 0.9)]
FIRST_SEED = 1000  # benchmarks/maxcut.py measures from seed 3000


def graphs() -> list:
    kinds = product(SHAPES, ("unit", "sign", "whole", "positive"))
    return [random_graph(*shape, weights=weights, seed=seed) for seed, (shape, weights) in enumerate(kinds, FIRST_SEED)]


if __name__ == "__main__":
    train_gate(graphs(), nodes=300).save(SHIPPED)
