"""Compiled functions, kept in numba's cache wherever one can be written."""

from collections.abc import Callable
from typing import Any

from numba import njit


def cached(function: Callable, **options: Any) -> Callable:
    """Compile `function` on first use. It releases the GIL, and divides by zero as numpy does."""
    options.setdefault("error_model", "numpy")
    try:
        return njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # numba found no folder that it can write to, so each process compiles
        return njit(nogil=True, **options)(function)
