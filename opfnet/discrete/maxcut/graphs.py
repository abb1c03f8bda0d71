"""Graphs from matrices and files, and random ones."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opfnet.discrete.maxcut.matrices import MAX_VERTICES, MAX_WEIGHT, ROUNDING, square_matrix
from opfnet.io.sources import reading, text_of
from opfnet.support.errors import InputError, require_choice, require_count, require_number
from opfnet.support.files import PathLike

#: The weights that `random_graph` draws from. "real" is the standard normal distribution.
WEIGHTS = {"unit": [1], "sign": [-1, 1], "whole": range(-10, 11), "positive": range(1, 11), "real": None}


def random_graph(n_vertex: int, density: float = 0.5, *, weights: str = "unit", seed: int = 0) -> NDArray:
    """The symmetric weight matrix of a graph in which each edge exists with the probability `density`."""
    shape = (require_count("n_vertex", n_vertex, 1, MAX_VERTICES),) * 2
    choices = WEIGHTS[require_choice("weights", weights, WEIGHTS)]
    rng = np.random.default_rng(require_count("seed", seed, 0))
    drawn = rng.standard_normal(shape) if choices is None else rng.choice(choices, shape).astype(float)
    upper = np.triu(drawn * (rng.random(shape) < require_number("density", density, 0, 1)), 1)
    return upper + upper.T


def upper_weights(given: Any) -> NDArray:
    """Each edge once, above the diagonal, from a file or a symmetric or triangular matrix. A loop is never cut."""
    matrix = square_matrix("weights", read_graph(given) if isinstance(given, str | os.PathLike) else given)
    upper, lower = np.triu(matrix, 1), np.triu(matrix.T, 1)
    if upper.any() and lower.any():
        for i, j in np.argwhere(np.abs(upper - lower) > 64 * ROUNDING * np.abs(upper).max())[:1]:
            raise InputError(
                f"weights: expected a symmetric or a triangular matrix, got {upper[i, j]} at [{i}, {j}] "
                f"and {lower[i, j]} at [{j}, {i}]"
            )
    return upper if upper.any() else lower


def read_graph(source: PathLike) -> NDArray:
    """The symmetric weight matrix of an edge list: `n m`, then m lines `i j weight` with vertices from 1."""
    matrix = _read_entries(source, "an edge")
    np.fill_diagonal(matrix, 0)
    return matrix


def read_qubo(source: PathLike) -> NDArray:
    """The symmetric Q of a list like `read_graph`'s, in which `i j q` sets both Q[i, j] and Q[j, i]."""
    return _read_entries(source, "an entry")


def _read_entries(source: PathLike, entry: str) -> NDArray:
    with reading(source, [Path(source).suffix.lower()]) as path:  # Biq Mac's names end in .0, .1 and so on
        numbered = ((number, _fields(line)) for number, line in enumerate(text_of(path).splitlines(), 1))
        lines = ((number, fields) for number, fields in numbered if fields)
        n, m = _header(*next(lines, (1, [])))
        matrix, first_seen = np.zeros((n, n)), np.zeros((n, n), np.int32)
        for number, fields in lines:
            i, j, weight = _entry(number, fields, n, entry)
            if first_seen[i, j]:
                raise InputError(
                    f"line {number}: expected each pair once, got {i + 1} {j + 1} again after line {first_seen[i, j]}"
                )
            matrix[i, j] = matrix[j, i] = weight
            first_seen[i, j] = first_seen[j, i] = number
        if (found := np.count_nonzero(np.triu(first_seen))) != m:
            raise InputError(f"expected {m:,} lines after the first, as the first says, got {found:,}")
        return matrix


def _fields(line: str) -> list[str]:
    """Split at semicolons or blanks if they separate anything, and else at commas: 1,5 is never read as two numbers."""
    line = re.split("[#%]", line, maxsplit=1)[0].replace('"', " ").replace("−", "-").strip()
    fields = [field.strip(",") for field in line.replace(";", " ").split() if field.strip(",")]
    return fields if len(fields) != 1 or ";" in line else fields[0].split(",")


def _header(number: int, fields: list[str]) -> tuple[int, int]:
    if len(fields) != 2 or not all(field.isdecimal() and len(field) < 20 for field in fields):
        raise InputError(f"line {number}: expected the numbers of vertices and edges, got {' '.join(fields)[:60]!r}")
    return require_count(f"line {number}: vertices", int(fields[0]), 1, MAX_VERTICES), int(fields[1])


def _entry(number: int, fields: list[str], n: int, entry: str) -> tuple[int, int, float]:
    try:
        i, j, weight = map(float, [*fields, "1"] if len(fields) == 2 else fields)
    except ValueError:
        got = " ".join(fields)[:60]
        raise InputError(
            f"line {number}: expected {entry} as 'i j weight', with a decimal point if any, got {got!r}"
        ) from None
    if not all(end.is_integer() and 1 <= end <= n for end in (i, j)):
        raise InputError(f"line {number}: expected vertices from 1 to {n}, got {fields[0]} and {fields[1]}")
    if not abs(weight) <= MAX_WEIGHT:
        raise InputError(f"line {number}: expected a weight of size at most {MAX_WEIGHT:g}, got {fields[2]}")
    return int(i) - 1, int(j) - 1, weight
