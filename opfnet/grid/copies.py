"""Copies of a grid as one case, so that rows can join them: periods, or the states before and after outages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from opfnet.grid.batch import with_rows
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.rows import Rows, joined, make_rows
from opfnet.grid.tables import TABLES, Array, Table
from opfnet.support.errors import InputError

#: The blocks of a case's quantities, and the table that each runs over.
QUANTITIES = {"pg": "generators", "qg": "generators", "dc_line_p": "dc_lines"}


@dataclass(frozen=True, eq=False)
class Copies:
    """Each table of `case` holds the rows of the first copy, then those of the second, and so on. Ids count from 0."""

    case: Case
    n: int

    def split(self, values: Array) -> Array:
        """(n, rows of one copy) from a field of the solution of `case`, such as `pg` or `vm`."""
        return values.reshape(self.n, -1)

    def rows(self, lower: Array, upper: Array, **weights: sparse.sparray) -> Rows:
        """Limits on weighted sums of `pg`, `qg` and `dc_line_p` in per unit, or of `vm`.

        Each weight has a column for every row of its table in `case`.
        """
        case, network = self.case, network_of(self.case)
        matrices, dispatch, first = {}, network.injections.dispatch, 0
        if "vm" in weights:
            matrices["of_vm"] = weights.pop("vm") @ sparse.eye_array(case.n_bus, format="csr")[network.node]
        of_injections = sparse.csr_array((len(lower), dispatch.shape[1]))
        for name, table in QUANTITIES.items():
            last = first + len(getattr(case, table))
            if name in weights:  # a DC line's entry is what it injects at its from bus
                of_injections += weights.pop(name) @ dispatch[first:last] * (-1 if table == "dc_lines" else 1)
            first = last
        if weights:
            raise TypeError(f"expected weights of vm, {', '.join(QUANTITIES)}; got {', '.join(weights)}")
        return make_rows(case, dispatch.shape[1], lower, upper, of_injections=of_injections, **matrices)

    def joined_by(self, *rows: Rows) -> Case:
        """The case to solve. The duals of these rows are the last of its `row_dual`."""
        return with_rows(self.case, joined(rows))


def stack(copies: Sequence[Case]) -> Copies:
    """The copies have the same elements, and may differ in demand, limits, costs and what is in service."""
    first = copies[0]
    sizes = {name: len(table) for name, table in first.tables().items()}
    for other in copies:
        if other.base_mva != first.base_mva or {name: len(table) for name, table in other.tables().items()} != sizes:
            raise InputError(f"expected copies of {first.name} with its elements and base, got {other!r}")
    tables = {name: _stacked([getattr(case, name) for case in copies], sizes) for name in TABLES}
    return Copies(first.replace(**tables), len(copies))


def _stacked(tables: list[Table], sizes: dict[str, int]) -> Table:
    columns = {"id": np.arange(sum(map(len, tables)))}
    for name, spec in type(tables[0]).specs().items():
        parts = [getattr(table, name) for table in tables]
        if spec.rows_in is not None:
            parts = [np.where(rows < 0, rows, rows + k * sizes[spec.rows_in]) for k, rows in enumerate(parts)]
        if spec.ndim > 1:
            filler = -1 if spec.rows_in else np.nan if spec.ndim == 3 else 0
            widest = max(part.shape[1] for part in parts)
            gaps = ([(0, 0), (0, widest - part.shape[1]), (0, 0)][: spec.ndim] for part in parts)
            parts = [np.pad(part, gap, constant_values=filler) for part, gap in zip(parts, gaps, strict=True)]
        columns.setdefault(name, np.concatenate(parts))
    return type(tables[0])(**columns)
