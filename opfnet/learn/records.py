"""Rows of a data set in any order. HDF5 reads a whole chunk of each column for one row, so rows are kept once read."""

from __future__ import annotations

import mmap
from collections.abc import Callable

import numpy as np

from opfnet.grid.tables import Array
from opfnet.learn.columns import Columns

KEPT_BYTES = 2 << 30
BLOCK_BYTES = 8 << 20


class Records:
    """Memory that forked workers share, so what one has read serves the others and those of the next epoch.

    It takes no room until it is written. Workers that fill a block at once write the same bytes, and need no lock.
    """

    def __init__(self, n: int, size: int) -> None:
        self.n, self.size = n, min(size, KEPT_BYTES)
        self.memory = mmap.mmap(-1, self.size + self.size // BLOCK_BYTES + 1)
        self.record: np.dtype | None = None

    def take(self, rows: Array, read: Callable[[slice | Array], Columns]) -> Columns:
        """The columns at positions. `read` gives those of a slice, or of rising positions."""
        if self.record is None:
            self.record = np.dtype([(name, first.dtype, first.shape[1:]) for name, first in read(slice(1)).items()])
        names, width = self.record.names or (), self.record.itemsize
        kept = np.frombuffer(self.memory, self.record, min(self.n, self.size // width))
        is_filled, step = np.frombuffer(self.memory, bool, offset=self.size), -(-BLOCK_BYTES // width)

        def fill(records: Array, columns: Columns) -> Array:
            for name in names:
                records[name] = columns[name]
            return records

        fits, found = rows < len(kept), np.empty(len(rows), self.record)
        blocks = rows[fits] // step
        for block in np.unique(blocks[~is_filled[blocks]]):
            part = slice(block * step, min((block + 1) * step, len(kept)))
            fill(kept[part], read(part))
            is_filled[block] = True
        if fits.all():
            found = kept.take(rows)
        else:
            rising, order = np.unique(rows[~fits], return_inverse=True)
            found[fits], found[~fits] = kept[rows[fits]], fill(np.empty(len(rising), self.record), read(rising))[order]
        return {name: found[name].copy() for name in names}
