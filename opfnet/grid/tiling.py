"""One network repeated side by side as islands of a larger one, so that a whole batch is a single scenario of that.

An array that is laid out in parts, such as P and then Q, keeps its parts, and each holds one copy after the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.controls import Controls
from opfnet.grid.injections import Injections
from opfnet.grid.network import Network, network_of
from opfnet.grid.rows import Rows, crowded_packs
from opfnet.grid.tables import Array


def row_packs(case: Case) -> Array:
    """(n, 4) rows, padded with -1, that the kernel eliminates as one node. They may limit nothing but injections.

    A study may give a case others with its network.
    """
    return crowded_packs(network_of(case).rows)


@dataclass(frozen=True, eq=False)
class Tiling:
    one: Network
    weights: Array  #: (n,) of each copy's costs

    @property
    def n(self) -> int:
        return len(self.weights)

    @cached_property
    def network(self) -> Network:
        one = self.one
        arrays = {name: np.tile(values, self.n) for name, values in vars(one).items() if isinstance(values, np.ndarray)}
        arrays |= {name: self._counted_on(getattr(one, name), one.n_bus) for name in ("node", "ends")}
        for name in ("voltage_penalty", "overload_penalty"):
            arrays[name] = np.outer(self.weights, getattr(one, name)).ravel()
        return replace(one, **arrays, injections=self._injections(), rows=self._rows(), controls=self._controls())

    def batch(self, batch: Batch) -> Batch:
        """A batch of `n` scenarios as one."""
        first_bus = self.one.n_bus * np.arange(self.n)[:, None]
        reference = np.where(batch.reference < 0, -1, batch.reference + first_bus)
        batch = batch._replace(reference=reference, cost=batch.cost * self.weights[:, None, None])
        return Batch(*map(self._joined, Batch._fields, batch))

    def point(self, point: Point) -> Point:
        """A point with one row or `n` as one."""
        return Point(*map(self._joined, Point._fields, point))

    def split(self, name: str, values: Array) -> Array:
        """(n, columns of one copy) from the only row of a field of a Point or of Answers. Added rows are left out."""
        sizes = self._parts(name) or (values.shape[1] // self.n,)
        parts = np.split(values[0], self.n * np.cumsum(sizes))
        return np.hstack([part.reshape(self.n, size) for part, size in zip(parts, sizes, strict=False)])

    def repeated(
        self, matrix: sparse.csr_array, rows: Sequence[int] = (), columns: Sequence[int] = ()
    ) -> sparse.csr_array:
        """A matrix for each copy. `rows` and `columns` are the sizes of its parts, if it has several."""
        entries = matrix.tocoo()
        places = (
            self._places(sizes or (size,))[:, at].ravel()
            for sizes, size, at in zip((rows, columns), matrix.shape, (entries.row, entries.col), strict=True)
        )
        shape = self.n * matrix.shape[0], self.n * matrix.shape[1]
        return sparse.csr_array((np.tile(entries.data, self.n), tuple(places)), shape)

    def _parts(self, name: str) -> tuple[int, ...]:
        one = self.one
        if name in ("load", "stranded", "price", "imbalance"):
            return (one.n_bus,) * 2
        if name in ("rating", "rating_dual"):
            return (one.n_branch,) * 2
        if name.startswith("setting"):
            return len(one.controls), len(one.controls), len(one.controls.bank)
        return (len(one.rows),) if name == "row_dual" else ()

    def _joined(self, name: str, values: Array) -> Array:
        values = np.broadcast_to(values, (self.n, *values.shape[1:]))
        parts = np.split(values, np.cumsum(self._parts(name), dtype=int)[:-1], axis=1)
        return np.concatenate([part.reshape(-1, *values.shape[2:]) for part in parts])[None]

    def _places(self, sizes: Sequence[int]) -> Array:
        """(n, columns of one copy) where each goes."""
        firsts = np.cumsum([0, *sizes[:-1]]) * self.n
        parts = [
            first + np.arange(self.n * size).reshape(self.n, size) for first, size in zip(firsts, sizes, strict=True)
        ]
        return np.hstack(parts)

    def _counted_on(self, positions: Array, size: int) -> Array:
        return np.tile(positions, self.n) + np.repeat(size * np.arange(self.n), positions.shape[-1])

    def _injections(self) -> Injections:
        one, balances = self.one.injections, self._parts("load")
        alike = ("segment_start", "segment_end", "second_share")
        fields: dict[str, Any] = {name: np.tile(getattr(one, name), self.n) for name in alike}
        fields |= {name: self._places(balances)[:, getattr(one, name)].ravel() for name in ("row", "second_row")}
        return replace(
            one,
            quantity=self._counted_on(one.quantity, one.dispatch.shape[0]),
            cost=np.tile(one.cost, (self.n, 1)),
            supply=self.repeated(one.supply, rows=balances),
            dispatch=self.repeated(one.dispatch),
            **fields,
        )

    def _rows(self) -> Rows:
        one = self.one.rows
        return replace(
            one,
            of_injections=self.repeated(one.of_injections),
            of_flows=self.repeated(one.of_flows, columns=(self.one.n_branch,) * 4),
            of_vm=self.repeated(one.of_vm),
            **{name: np.tile(getattr(one, name), self.n) for name in ("lower", "upper", "table", "element")},
        )

    def _controls(self) -> Controls:
        one = self.one.controls
        settings = {
            name: self._joined("setting", getattr(one, name)[None])[0] for name in ("nominal", "lower", "upper")
        }
        branch, bus = self._counted_on(one.branch, self.one.n_branch), self._counted_on(one.bank_bus, self.one.n_bus)
        return Controls(branch, np.tile(one.bank, self.n), bus, np.tile(one.per_step, self.n), **settings)
