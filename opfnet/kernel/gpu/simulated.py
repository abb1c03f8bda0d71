"""Record arrays as compiled code sees them, for numba's CUDA simulator, which runs the kernel as plain Python."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opfnet.kernel.gpu.threads import WARP
from opfnet.kernel.memory import QUAD


@dataclass(frozen=True)
class Records:
    """An array of records, of one or two dimensions, over flat memory."""

    memory: np.ndarray  #: floats
    dtype: np.dtype
    shape: tuple[int, ...]
    first: int = 0  #: position in `memory`
    quads: bool = False

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, k: int) -> Any:
        if not 0 <= k < len(self):
            raise IndexError(k)
        first = self.first + int(k) * int(np.prod(self.shape[1:])) * self.dtype.itemsize // 8
        if len(self.shape) > 1:
            return replace(self, shape=self.shape[1:], first=first)
        return Record(self.memory, self.dtype, first, self.quads)

    def moved(self, lanes: int) -> Records:
        return replace(self, first=self.first + lanes)

    def with_quads(self) -> Records:
        return replace(self, quads=True)


class Record:
    """Fields are attributes, and reading one copies it."""

    def __init__(self, memory: np.ndarray, dtype: np.dtype, first: int, quads: bool) -> None:
        vars(self).update(_memory=memory, _dtype=dtype, _first=first, _quads=quads)

    def _find(self, name: str) -> Any:
        """The position or positions of a field of numbers, or a nested record."""
        kind, offset = (None, 0) if name == "all" else self._dtype.fields[name]
        first = self._first + offset // 8
        if kind is None or (self._quads and kind.names == QUAD):
            return first + WARP * np.arange(4)
        return first if kind.names is None else Record(self._memory, kind, first, self._quads)

    def __getattr__(self, name: str) -> Any:
        found = self._find(name)
        return found if isinstance(found, Record) else self._memory[found]

    def __setattr__(self, name: str, value: Any) -> None:
        self._memory[self._find(name)] = value


def workspace(shape: tuple[int, int], dtype: np.dtype) -> Records:
    """Filled with NaN, since the memory of a real card holds anything."""
    return Records(np.full(shape[0] * shape[1] * dtype.itemsize // 8, np.nan), dtype, shape)
