"""Tables that readers put together from parts."""

from typing import TypeVar

import numpy as np

from opfnet.grid.tables import Array, Table

T = TypeVar("T", bound=Table)


def taken(table: T, rows: Array) -> T:
    """The rows that a mask or a list picks."""
    return table.replace(**{name: values[rows] for name, values in table.columns().items()})


def stacked(first: T, *others: T) -> T:
    parts = (first, *others)
    return first.replace(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in first.specs()})


def numbered(table: T) -> T:
    return table.replace(id=np.arange(1, len(table) + 1))
