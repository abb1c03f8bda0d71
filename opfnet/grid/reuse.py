"""Work that a case shares with its edited copies.

A step gets only the inputs that it names, and its result is used again only for equal inputs, so none can be stale.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

T = TypeVar("T")


class Reuse:
    """The latest result of each step. Nobody may change an input or a result afterwards."""

    def __init__(self) -> None:
        self._latest: dict[Callable, tuple[tuple, Any]] = {}

    def __call__(self, step: Callable[..., T], *inputs: Any) -> T:
        latest = self._latest.get(step)
        if latest is None or not _same(latest[0], inputs):
            latest = self._latest[step] = inputs, step(*inputs)
        return latest[1]


def only(whole: Any, names: str, **others: Any) -> Any:
    """A stand-in with these attributes alone. A step that reads another one fails."""
    return SimpleNamespace(**{name: getattr(whole, name) for name in names.split()}, **others)


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, np.ndarray):
        return a.shape == b.shape and a.dtype == b.dtype and a.tobytes() == b.tobytes()
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, sparse.csr_array):
        return _same(*((each.shape, each.indptr, each.indices, each.data) for each in (a, b)))
    if isinstance(a, SimpleNamespace) or is_dataclass(a):
        return all(_same(getattr(a, name), getattr(b, name)) for name in getattr(a, "__dataclass_fields__", vars(a)))
    return a == b
