"""Which part of a split each scenario of a data set goes to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.scenarios import nominal
from opfnet.grid.tables import Array
from opfnet.learn.columns import Columns
from opfnet.support.errors import InputError, require_count, require_number

SWITCHES = ("branch_on", "generator_on")


def at_random(groups: Mapping[str, Columns], sizes: Sequence[Any], random: np.random.Generator) -> dict[str, Array]:
    """The part of each row of each group. An unsolved draw goes with the solved one that took its place."""
    solved = groups["solved"]["draw"]
    part = _dealt(len(solved), sizes, "solved scenarios", random)
    return {
        group: part[np.minimum(np.searchsorted(solved, columns["draw"]), len(solved) - 1)]
        for group, columns in groups.items()
    }


def by_outage(
    case: Case, groups: Mapping[str, Columns], sizes: Sequence[Any], random: np.random.Generator
) -> dict[str, Array]:
    """The elements are dealt out. A scenario goes to the last part that holds one which it has switched.

    So no part has seen the elements of a later one, even in a double outage. The intact grid goes to the first.
    """
    names = [name for name in SWITCHES if name in groups["solved"]]
    switched = {
        group: [np.nonzero(columns[name] != nominal(case, name)) for name in names] for group, columns in groups.items()
    }
    elements = [np.unique(element) for _, element in switched["solved"]]
    if not (count := sum(map(len, elements))):
        raise InputError('split by="outage": expected a data set with outages, got none; see branch_outages=')
    dealt = np.split(_dealt(count, sizes, "elements with an outage", random), np.cumsum(list(map(len, elements)))[:-1])
    parts = {group: np.zeros(len(columns["draw"]), int) for group, columns in groups.items()}
    for k, name in enumerate(names):
        part_of = np.zeros(len(nominal(case, name)), int)
        part_of[elements[k]] = dealt[k]
        for group, part in parts.items():
            rows, element = switched[group][k]
            np.maximum.at(part, rows, part_of[element])
    if empty := set(range(np.hstack(dealt).max() + 1)) - set(parts["solved"].tolist()):
        raise InputError(f"split: each outage of part {min(empty)} comes with one of a later part; make it larger")
    return parts


def _dealt(n: int, sizes: Sequence[Any], noun: str, random: np.random.Generator) -> Array:
    """The part of each of `n` things. What the sizes leave over is one more part."""
    if not sizes:
        raise InputError("split: expected the sizes of the parts, as in split(0.8) or split(900, 100), got none")
    if all(isinstance(size, Integral) for size in sizes):
        ends = np.cumsum([require_count("split: a count", size) for size in sizes])
        excess = ends[-1] - n
    else:
        shares = np.cumsum([require_number("split: a share", size, 0, 1) for size in sizes])
        ends, excess = np.rint(n * shares).astype(int), round(shares[-1] - 1, 9)
    counts = np.diff([0, *ends, *[n] * int(excess < 0)])
    if excess > 0 or not counts.all():
        raise InputError(f"split: expected sizes that fit the {n:,} {noun} and leave no part empty, got {list(sizes)}")
    return random.permutation(np.repeat(np.arange(len(counts)), counts))
